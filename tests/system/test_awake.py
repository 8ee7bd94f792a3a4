import os
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from bench_lib.system import awake, cgroups
from bench_lib.system.cores import allowed_cores

KILLED_INSIDE = """
import time
from bench_lib.system import awake
awake._helps = lambda: True
with awake.cores_kept_awake():
    time.sleep(60)
"""


def eventually(find):
    deadline = time.monotonic() + 30
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def spinners(parent):
    found = parent.children(recursive=True)
    with suppress(psutil.NoSuchProcess):
        return [child for child in found if "SCHED_IDLE" in "".join(child.cmdline())]
    return []


def one_on_each_core(parent):
    found = spinners(parent)
    places = sorted(spinner.cpu_affinity() for spinner in found)
    return found if places == [[core] for core in sorted(allowed_cores())] else None


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_each_core_gets_a_spinner_that_gives_way_until_the_block_ends(monkeypatch):
    monkeypatch.setattr(awake, "_helps", lambda: True)
    with awake.cores_kept_awake():
        found = eventually(lambda: one_on_each_core(psutil.Process()))
        assert {os.sched_getscheduler(spinner.pid) for spinner in found} == {os.SCHED_IDLE}
    assert eventually(lambda: all(map(has_ended, found)))


def test_no_spinner_outlives_a_killed_dlbench():
    with subprocess.Popen([sys.executable, "-c", KILLED_INSIDE]) as process:
        try:
            found = eventually(lambda: one_on_each_core(psutil.Process(process.pid)))
        finally:
            process.kill()
    assert eventually(lambda: all(map(has_ended, found)))


@pytest.mark.parametrize(
    ("stolen_s", "cores", "quotas", "spins"),
    [(1, 2, [], True), (0, 2, [], False), (1, 64, [], False), (1, 2, [2.0], False)],
)
def test_only_a_small_guest_without_a_quota_spins(monkeypatch, stolen_s, cores, quotas, spins):
    monkeypatch.setattr(psutil, "cpu_times", lambda: SimpleNamespace(steal=stolen_s))
    monkeypatch.setattr(awake, "allowed_cores", lambda: set(range(cores)))
    monkeypatch.setattr(cgroups, "cpu_quotas", lambda: quotas)
    before = set(psutil.Process().children())
    with awake.cores_kept_awake():
        assert bool(set(psutil.Process().children()) - before) == spins
