"""`dlbench watch` as it is typed, on real scripts."""

import json
import os
import signal
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.helpers import bare_environment, wait_for
from tests.watching import (
    SCRIPTS,
    codes,
    finish,
    line_of,
    on_loopback,
    start_watch,
    survivors,
    watch,
)

PLAIN = SCRIPTS / "plain_loop.py"
ENDLESS = """
import os, pathlib, signal, sys, time, torch
from torch.utils.data import DataLoader
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
try:
    for step, batch in enumerate(DataLoader(range(10**8), 4, num_workers=1), 1):
        weight.sum().backward()
        optimizer.step()
        time.sleep(0.005)
        if step == 20:
            pathlib.Path("ready").touch()
            if "kill" in sys.argv:
                os.kill(os.getpid(), signal.SIGKILL)
finally:
    pathlib.Path("cleaned-up").touch()
"""
COUNTS_SIGNALS = """
import pathlib, signal, sys, time
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
pathlib.Path("ready").touch()
while not got:
    time.sleep(0.01)
time.sleep(1)
sys.exit(40 + len(got))
"""


def script(folder, source):
    (folder / "train.py").write_text(dedent(source))
    return "train.py"


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_plain_loop_trains_bit_for_bit_and_is_seen_inside_its_worker(tmp_path, start_method):
    flags = ["--workers", "1", "--start-method", start_method, "--sample-delay", "0.004"]
    flags += ["--epochs", "2" if start_method == "fork" else "1", "--step-delay", "0.01"]
    alone = subprocess.run([sys.executable, PLAIN, *flags], capture_output=True, check=True)
    run = watch(
        tmp_path, "--trace", "t.json", "--", "python", PLAIN, *flags, "--api-key", "hunter2"
    )
    for key in ("losses", "draws"):
        assert run["own"][key] == json.loads(alone.stdout)[key]
    assert (run["code"], run["exit_code"], run["warnings"]) == (0, 0, [])
    training, validation = run["loaders"]
    assert (training["name"], training["role"]) == (line_of(PLAIN, "train_loader ="), "training")
    assert (validation["which"], validation["role"]) == ("2", "validation")
    assert (
        training["samples"] == 8 * training["batches"] == (256 if start_method == "fork" else 128)
    )
    assert training["stages"]["fetch_waiting"] > 8 * 0.003
    assert training["step_s"] > 0.01
    assert run["next_command"].startswith("dlbench tune --script ")
    [saved] = (tmp_path / "results" / "watched").iterdir()
    assert "hunter2" not in saved.read_text()
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {"consumer", "worker 0"} <= {e["args"]["name"] for e in events if e["ph"] == "M"}
    assert {e["name"] for e in events if e["ph"] == "X"} == {"wait", "step", "fetch", "collate"}


@pytest.mark.slow
def test_a_get_batch_loop_in_an_environment_without_dlbench(tmp_path):
    bare_environment(tmp_path / "env")
    command = [tmp_path / "env/bin/python", "-m", "get_batch_loop", "--batch-delay", "0.002"]
    variables = {"PYTHONPATH": f"{SCRIPTS}"}
    (tmp_path / "bench_lib").symlink_to(SCRIPTS.parents[1] / "bench_lib")
    run = watch(
        tmp_path, "--loader", "get_batch", "--steps", 25, "--", *command, variables=variables
    )
    seen = [(loader["name"], loader["batches"], loader["samples"]) for loader in run["loaders"]]
    assert seen == [("get_batch('train')", 25, 100), ("get_batch('val') without gradients", 2, 8)]
    assert (run["code"], run["stopped_by"]) == (0, "steps")


@pytest.mark.slow
def test_with_no_loader_seen_it_names_the_flag_and_still_stops(tmp_path):
    run = watch(tmp_path, "--steps", 5, "python", SCRIPTS / "get_batch_loop.py", "--steps", 10**9)
    assert (run["code"], run["loaders"], run["stopped_by"]) == (0, [], "steps")
    assert "--loader get_batch" in run["warnings"][0]


@pytest.mark.slow
def test_seconds_end_the_job_cleanly_and_leave_no_process(tmp_path):
    source = "import subprocess; subprocess.Popen(['sleep', '600'])" + ENDLESS
    process = start_watch(tmp_path, "--seconds", 0.5, "--", "python", script(tmp_path, source))
    run = finish(process)
    assert (run["code"], run["stopped_by"], survivors(process)) == (0, "seconds", [])
    assert run["loaders"][0]["batches"] > 0
    assert (tmp_path / "cleaned-up").exists()


@pytest.mark.slow
def test_a_killed_job_is_reported_up_to_its_last_batch(tmp_path):
    run = watch(tmp_path, "--", "python", script(tmp_path, ENDLESS), "kill")
    assert (run["code"], run["exit_code"], run["loaders"][0]["batches"]) == (137, 137, 20)


@pytest.mark.slow
def test_ctrl_c_gives_a_report(tmp_path):
    process = start_watch(tmp_path, "--", "python", script(tmp_path, ENDLESS))
    wait_for((tmp_path / "ready").exists, limit_s=300)
    os.killpg(process.pid, signal.SIGINT)
    run = finish(process)
    # Python exits with 130, or with 1 if one of torch's exit handlers has run.
    assert run["code"] == run["exit_code"] != 0
    assert "KeyboardInterrupt" in run["stderr"]
    assert run["loaders"][0]["batches"] >= 20


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_script_gets_a_signal_once_whether_it_is_sent_to_dlbench_or_the_group(tmp_path, send):
    process = start_watch(tmp_path, "--", "python", script(tmp_path, COUNTS_SIGNALS))
    wait_for((tmp_path / "ready").exists)
    send(process.pid, signal.SIGINT)
    assert finish(process)["code"] == 41


@pytest.mark.slow
def test_a_script_without_torch_keeps_its_input_code_and_sitecustomize(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("ran = True")
    source = """
        import json, sys, sitecustomize
        loaded = [name for name in sys.modules if "dlbench." in name or name == "torch"]
        print(json.dumps({"input": input(), "ran": sitecustomize.ran, "loaded": loaded}))
        sys.exit(7)
    """
    path = {"PYTHONPATH": f"{site}:{SCRIPTS.parents[1]}"}
    command = ["--", "python", script(tmp_path, source)]
    run = finish(start_watch(tmp_path, *command, variables=path, stdin=subprocess.PIPE), "typed\n")
    assert run["own"] == {"input": "typed", "ran": True, "loaded": []}
    assert (run["code"], run["exit_code"]) == (7, 7)


@pytest.mark.slow
def test_torchrun_ranks_that_read_the_same_samples(tmp_path):
    command = ["torchrun", "--nproc-per-node", 2, PLAIN, "--no-sampler", "--epochs", 1000]
    process = start_watch(tmp_path, "--steps", 40, "--", *command, prefix=on_loopback())
    run = finish(process)
    training = run["loaders"][0]
    assert [(rank["rank"], rank["batches"]) for rank in training["ranks"]] == [(0, 40), (1, 40)]
    assert codes(training)[0] == "duplicate-samples"
    assert (run["code"], run["exit_code"], survivors(process)) == (1, 0, [])


@pytest.mark.slow
def test_accelerate_on_two_ranks(tmp_path):
    path = SCRIPTS / "accelerate_loop.py"
    # With --cpu, accelerate's launcher would start one process.
    command = ["accelerate", "launch", "--multi_gpu", "--num_processes", 2, path, "--workers", 1]
    run = watch(tmp_path, "--", *command, prefix=on_loopback())
    assert (run["code"], run["own"]["ranks"]) == (0, 2)
    training = run["loaders"][0]
    assert training["name"] == line_of(path, "train_loader = DataLoader")
    assert (training["batches"], training["samples"], len(training["ranks"])) == (32, 256, 2)
    assert not {"duplicate-samples", "frozen-shuffle", "uneven-ranks"} & set(codes(training))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give the job to watch"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--loader", "train.py", "--", "true"], "--loader takes"),
        (["--seconds", "0", "--", "true"], "--seconds must be above 0"),
        (["--trace", "missing/t.json", "--", "true"], "cannot write the trace"),
        (["--log-to", "tensorboard", "--", "true"], "--log-to takes tensorboard:DIR"),
        (["--log-to", "wandb:x", "--", "true"], "--log-to takes"),
        (["--log-to", "comet", "--", "true"], "--log-to takes"),
        (["--live", "--merge", "a.json", "b.json"], "--merge runs nothing"),
        (["--merge", "a.json", "b.json"], "a.json: cannot be read"),
    ],
)
def test_wrong_usage_names_its_cause(dlbench_here, arguments, cause):
    done = dlbench_here("watch", *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


FAST_PATH = """
import json, sys, numpy as np, torch
from bench_lib.loading import ArrayBatches, BatchLoader
def noisy(batch):
    return batch["x"] + torch.rand(1)
rows = ArrayBatches({"x": np.arange(64.0)})
loader = BatchLoader(rows, 8, shuffle=True, transform=noisy, num_workers=int(sys.argv[1]))
torch.manual_seed(0)
drawn = [[*batch.tolist(), torch.rand(1).item()] for _ in range(2) for batch in loader]
print(json.dumps({"drawn": drawn}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_batch_loader_is_seen_unchanged_under_the_line_that_made_it(tmp_path, workers):
    command = [sys.executable, script(tmp_path, FAST_PATH), workers]
    alone = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    run = watch(tmp_path, "--", *command)
    seen = [(loader["name"], loader["batches"], loader["samples"]) for loader in run["loaders"]]
    assert seen == [("train.py:7", 16, 128)]
    assert run["own"] == json.loads(alone.stdout)


def test_a_job_that_fails_at_once_gets_no_advice_and_its_folder_is_stored(tmp_path, dlbench_here):
    for parent in "ab":
        (folder := tmp_path / parent / "vision").mkdir(parents=True)
        command = "watch", "--results", tmp_path / "results", sys.executable, "-c", "1 / 0"
        assert dlbench_here(*command, cwd=folder).returncode == 1
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("results/watched/*.json")]
    assert runs[0]["warnings"] == ["The job failed before it drew a batch from a DataLoader."]
    assert [run["folder"][5:] for run in runs] == [">/vision"] * 2
    assert runs[0]["folder"] != runs[1]["folder"]
