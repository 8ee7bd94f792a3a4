import pytest

from bench_lib.store.asv_dropped import dropped
from tests.report.dashboard.synthetic import commit, save_asv


def test_each_lost_file_has_its_reason(tmp_path):
    revised = save_asv(tmp_path, 0, {"a/b": 1.0}, version="1.0")
    rebased, cut, _kept = (save_asv(tmp_path, index, {"a/b": 1.0}) for index in (1, 2, 3))
    cut.write_text("{")
    lost = dropped(tmp_path / "asv", {commit(0), commit(2), commit(3)})
    assert set(lost) == {revised, rebased, cut}
    assert "revised" in lost[revised]
    assert "not on the branch" in lost[rebased]
    assert "damaged" in lost[cut]


@pytest.mark.parametrize("name", ["machine.json", "benchmarks.json"])
def test_a_missing_index_file_is_named(tmp_path, name):
    save_asv(tmp_path, 0, {"a/b": 1.0})
    next(tmp_path.rglob(name)).unlink()
    ((path, reason),) = dropped(tmp_path / "asv", {commit(0)}).items()
    assert name in f"{path} {reason}"
