"""`--log-to`, with each tracker's real client and a local store, and no network."""

import re

import pytest

from tests.watching import SCRIPTS, on_loopback, watch

pytestmark = pytest.mark.cluster
SECRET = "s3cr3tw0rd"
JOB = ["--steps", 32, "--", "python", SCRIPTS / "plain_loop.py", "--epochs", 9, "--api-key", SECRET]


def logged(folder, target, **variables):
    pytest.importorskip(target.partition(":")[0])
    run = watch(folder, "--log-to", target, *JOB, prefix=on_loopback(), variables=variables)
    assert (run["code"], run["loaders"][0]["batches"]) == (0, 32)
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    return run


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def test_tensorboard(tmp_path):
    assert logged(tmp_path, "tensorboard:runs/a")["warnings"] == []
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    last = EventAccumulator(str(tmp_path / "runs/a")).Reload().Tensors("dlbench/wait_share")[-1]
    assert last.step == 32
    assert 0 < make_ndarray(last.tensor_proto) <= 1


def test_wandb_offline_gets_a_run_of_its_own(tmp_path):
    folders = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text(
        "[default]\nmode = offline"
    )  # As `wandb offline` does.
    (tmp_path / "config-defaults.yaml").write_text("token: {value: in-the-config}")
    run = logged(tmp_path, "wandb", WANDB_RUN_ID="thejobs", **folders)
    assert (run["warnings"], run["signals"]) == ([], [])
    assert not (tmp_path / "wandb/latest-run").exists()
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert "thejobs" not in file.name
    assert b"dlbench/wait_share" in file.read_bytes()
    assert not re.search(b"plain_loop|in-the-config", file.read_bytes())


def test_mlflow(tmp_path):
    store = f"sqlite:///{tmp_path}/mlflow.db"
    assert logged(tmp_path, "mlflow", MLFLOW_TRACKING_URI=store)["warnings"] == []
    from mlflow import MlflowClient

    client = MlflowClient(store)
    [run] = client.search_runs([client.get_experiment_by_name("dlbench").experiment_id])
    assert (run.info.status, list(run.data.tags)) == ("FINISHED", ["mlflow.runName"])
    last = client.get_metric_history(run.info.run_id, "dlbench/wait_share")[-1]
    assert last.step == 32
    assert 0 < last.value <= 1


def test_a_tracker_that_fails_is_a_warning_without_its_password(tmp_path):
    run = logged(tmp_path, "mlflow", MLFLOW_TRACKING_URI="nothing://me:p4ssw0rd9@localhost/x")
    [warning] = run["warnings"]
    assert warning.startswith("--log-to mlflow failed")
    assert "p4ssw0rd9" not in warning + run["stderr"]
