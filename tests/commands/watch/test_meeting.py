"""Nodes that meet in a real folder. Each has a `Meeting` in this process."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench_lib.agent.watch.folder import write_node
from bench_lib.commands.watch import meeting
from bench_lib.commands.watch.meeting import Meeting
from bench_lib.commands.watch.membership import Membership, membership
from bench_lib.commands.watch.nodes import as_met, merge_nodes
from bench_lib.core.watched import WatchedRun
from bench_lib.errors import UsageError
from bench_lib.report.watch_text import answer, ending_text

NODE = WatchedRun("job", "job", {}, "ok")
SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "2",
    "SLURM_STEP_NUM_TASKS": "4",
}
TORCHRUN = {"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2", "MASTER_ADDR": "head", "MASTER_PORT": "1"}


@pytest.fixture
def join(tmp_path, monkeypatch):
    monkeypatch.setattr(meeting, "_UNANNOUNCED_S", 0.0)
    monkeypatch.setattr(meeting, "_LOOK_EVERY_S", 0.01)

    def join(node, nodes=3, done=True):
        joined = Meeting(tmp_path, Membership("job", node, nodes), time.monotonic() - 100)
        if done:
            joined.own_result.touch()
        return joined

    return join


def age(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then), follow_symlinks=False)


def names(gathered):
    return [path.name for path in gathered.results]


def test_the_lowest_node_waits_and_reports_and_nothing_is_left(join, tmp_path):
    nodes = [join(0), join(1), join(2, done=False)]

    def end(node):
        node.own_result.touch()
        if gathered := node.gather(lambda: 300):
            node.clear(gathered)
        node.leave()
        return gathered

    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(end, nodes)
    assert (names(first), first.silent, others) == (["0.json", "1.json", "2.json"], {}, [None] * 2)
    assert list(tmp_path.iterdir()) == []


def test_the_next_node_reports_if_the_first_has_died(join, monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "gpu01")
    age(join(0, done=False).folder / "0.alive", 90)
    gathered = join(1).gather(lambda: 300)
    assert gathered.silent == {0: "stopped answering", 2: "never answered"}
    assert gathered.hosts[0] == "gpu01"


def test_a_node_that_ends_late_reports_on_all(join):
    first, late = join(0, 2), join(1, 2, done=False)
    gathered = first.gather(lambda: 0)
    assert gathered.silent == {1: "had not finished"}
    first.clear(gathered)
    first.leave()
    late.own_result.touch()
    assert names(late.gather(lambda: 300)) == ["0.taken.json", "1.json"]


def test_a_node_that_cannot_wait_leaves_its_part(join):
    join(0, done=False)
    assert (node := join(1)).gather(lambda: 0) is None
    assert node.own_result.exists()


def test_an_earlier_runs_files_are_not_taken(join):
    earlier = join(1, 2)
    earlier.agree_on(5)
    for path in earlier.folder.iterdir():
        age(path, 200)
    node = join(0, 2)
    assert (node.agree_on(80), node.gather(lambda: 300).silent) == (80, {1: "never answered"})


def test_the_first_step_that_is_proposed_holds_for_all(join):
    one, other = join(0), join(1)
    assert [other.last_step(), one.agree_on(40), other.agree_on(44)] == [None, 40, 40]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM | TORCHRUN, (2, 4)),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (SLURM | {"SLURM_PTY_PORT": "9"}, None),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),
        (TORCHRUN, (1, 2)),
        (TORCHRUN | {"GROUP_WORLD_SIZE": "1"}, None),
        (SLURM | TORCHRUN | {"TORCHELASTIC_RUN_ID": "a", "RANK": "9", "WORLD_SIZE": "16"}, (9, 16)),
    ],
    ids=["srun", "one task", "a shell", "a batch script", "torchrun", "one agent", "as a rank"],
)
def test_the_launcher_says_which_node_this_is(tmp_path, monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    write_node(tmp_path)
    member = membership(tmp_path)
    assert (member and member[1:]) == expected
    assert "head" not in str(member)


def test_silent_nodes_are_named_and_counted_in_the_headline():
    silent = dict.fromkeys(range(2, 14), "never answered") | {20: "had not finished"}
    run = as_met(NODE, 128, silent)
    assert answer(run).endswith("This leaves out 13 of 128 nodes.")
    assert ending_text(run) == (
        "Nodes 2, 3, 4, 5, 6, 7, 8, 9 and 4 more never answered. Node 20 had not finished."
    )
    with pytest.raises(UsageError, match="one is of several"):
        merge_nodes([run, NODE])


def test_nodes_that_shared_no_folder_are_not_silent_once_merged():
    alone = [as_met(NODE, 2, {other: "never answered"}) for other in (1, 0)]
    assert "--results in a shared folder" in ending_text(alone[0])
    assert ending_text(merge_nodes(alone)) is None
