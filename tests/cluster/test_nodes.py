"""One report from several nodes: two agents of torchrun, and tasks of a real Slurm."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.watching import SCRIPTS, codes, finish, on_loopback, start_watch, variables_for_watch

LOOP = SCRIPTS / "cluster_loop.py"


def two_agents(folder, *arguments, flags=()):
    """Return each node's exit code, and what each printed."""
    lines = []
    for node in (1, 0):
        command = [sys.executable, "-m", "bench_lib", "watch", "--json", *flags, "--", "torchrun"]
        command += ["--nnodes", 2, "--node-rank", node, "--master-addr", "127.0.0.1", LOOP]
        line = shlex.join(map(str, [*command, *arguments]))
        lines.append(f"({line} >out{node} 2>err{node}; echo $? >code{node}) &")
    command = [*on_loopback(), "sh", "-c", " ".join([*lines, "wait"])]
    subprocess.run(command, cwd=folder, env=variables_for_watch(), timeout=600, check=True)
    read = [
        [(folder / f"{name}{n}").read_text() for n in (0, 1)] for name in ("code", "out", "err")
    ]
    return list(map(int, read[0])), *read[1:]


def srun(folder, *arguments, options=()):
    if os.getuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "srun", "munged"))):
        pytest.skip("needs Slurm and munge, and root to start them")
    prefix = [Path(__file__).with_name("slurm.sh"), "srun", "--ntasks", "2", *options]
    return start_watch(folder, *arguments, prefix=prefix)


def saved(folder):
    return [path for path in (folder / "results").rglob("*") if not path.is_dir()]


def finding(loader, code):
    return next(finding for finding in loader["findings"] if finding["code"] == code)


@pytest.mark.slow
def test_two_agents_give_one_report_with_what_neither_sees_alone(tmp_path):
    exits, printed, _ = two_agents(
        tmp_path, "--same-data", "--slow", "forward", "--api-key", "s3cr3tw0rd"
    )
    assert (exits, printed[1]) == ([1, 0], "")
    run = json.loads(printed[0])
    [loader] = run["loaders"]
    assert [(r["rank"], r["node"], r["batches"]) for r in loader["ranks"]] == [
        (0, 0, 24),
        (1, 1, 24),
    ]
    assert (run["nodes"], run["silent_nodes"], codes(loader)[0]) == (2, [], "duplicate-samples")
    assert finding(loader, "slow-rank")["message"].startswith("Rank 1, on node 1, holds the others")
    [only] = saved(tmp_path)
    assert "s3cr3tw0rd" not in only.read_text()


@pytest.mark.slow
def test_seconds_end_two_agents_at_one_step_and_only_the_first_is_live(tmp_path):
    flags = ["--seconds", "6", "--live"]
    exits, printed, said = two_agents(tmp_path, "--steps", 10**9, flags=flags)
    run = json.loads(printed[0])
    assert (exits, run["stopped_by"], run["signals"]) == ([0, 0], "seconds", [])
    first, second = run["loaders"][0]["ranks"]
    assert first["batches"] == second["batches"]
    assert ["dlbench: batch " in text for text in said] == [True, False]


@pytest.mark.cluster
def test_srun_gives_one_report_that_names_the_slow_rank_and_its_cause(tmp_path):
    run = finish(srun(tmp_path, "--", "python", LOOP, "--slow", "reads"))
    assert (run["code"], run["nodes"], run["silent_nodes"], len(saved(tmp_path))) == (0, 2, [], 1)
    slow = finding(run["loaders"][0], "slow-rank")
    assert slow["counts"]["rank"] == 1
    assert "waiting for reads" in slow["message"]


@pytest.mark.cluster
def test_a_task_that_stays_silent_is_named(tmp_path):
    unwatched = f'[ "$SLURM_PROCID" = 0 ] && exec "$@" || exec python {LOOP}'
    run = finish(srun(tmp_path, "--", "python", LOOP, options=["sh", "-c", unwatched, "-"]))
    assert (run["code"], len(saved(tmp_path))) == (0, 1)
    assert run["silent_nodes"] == [{"node": 1, "fate": "never answered"}]


@pytest.mark.cluster
def test_tasks_that_are_jobs_of_their_own_each_report(tmp_path):
    process = srun(tmp_path, "--", "python", SCRIPTS / "plain_loop.py")
    process.communicate(timeout=600)
    runs = [json.loads(path.read_text()) for path in saved(tmp_path)]
    assert [(run["nodes"], run["warnings"]) for run in runs] == [(None, [])] * 2
