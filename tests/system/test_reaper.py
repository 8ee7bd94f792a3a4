"""Reaping frees what a process left in shared memory, and nothing of anybody else's."""

import os
import subprocess
import sys
import time

import pytest

from bench_lib.system import procfs, reaper, shared_memory


@pytest.mark.parametrize("prefix", ["torch", "ldshm", "__KMP_REGISTERED_LIB"])
def test_only_the_segments_of_a_process_itself_are_freed(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path)
    others = procfs.children_by_parent().get(os.getpid(), [])
    before_it_began = time.time() - 2
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        own = tmp_path / f"{prefix}_{child.pid}_1"
        older = tmp_path / f"{prefix}_{child.pid}_2"
        of_another_pid = tmp_path / f"{prefix}_{child.pid}0_1"
        for segment in (own, older, of_another_pid):
            segment.touch()
        os.utime(older, (before_it_began, before_it_began))
        assert child.pid in reaper.reap(spare=others)
    assert set(tmp_path.iterdir()) == {older, of_another_pid}
