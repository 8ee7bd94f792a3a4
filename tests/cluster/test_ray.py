"""Ray Train and Ray Data, on a real local Ray."""

import pytest

from tests.watching import SCRIPTS, codes, line_of, on_loopback, watch

pytestmark = pytest.mark.cluster
SCRIPT = SCRIPTS / "ray_train.py"


@pytest.fixture(autouse=True)
def _needs_ray():
    pytest.importorskip("ray")


def test_train_workers_are_watched_and_leave_at_the_limit_with_no_failure(tmp_path):
    run = watch(tmp_path, "--steps", 20, "--", "python", SCRIPT, "loader", prefix=on_loopback())
    assert (run["exit_code"], run["stopped_by"], run["own"]) == (0, "steps", {"finished": True})
    assert sorted(path.name for path in tmp_path.glob("left-*")) == ["left-0", "left-1"]
    [loader] = run["loaders"]
    assert (loader["name"], loader["in_thread"]) == (line_of(SCRIPT, "= DataLoader("), False)
    assert [(rank["rank"], rank["batches"]) for rank in loader["ranks"]] == [(0, 20), (1, 20)]
    assert (loader["slowest_rank"], "slow-collate" in codes(loader)) == (1, True)


def test_ray_datas_iterators_are_watched_to_their_last_batch(tmp_path):
    run = watch(tmp_path, "--", "python", SCRIPT, "ray-data", prefix=on_loopback())
    assert (run["code"], run["warnings"]) == (0, [])
    [loader] = run["loaders"]  # Not the batches that Ray walks by itself, in to_pandas.
    assert loader["name"] == line_of(SCRIPT, "iter_torch_batches") + " (Ray Data)"
    assert (loader["role"], loader["samples"], len(loader["fields"])) == ("training", 640, 1)
    epochs = [[(e["batches"], e["ended"]) for e in rank["epochs"]] for rank in loader["ranks"]]
    assert epochs == [[(20, True)] * 2] * 2
