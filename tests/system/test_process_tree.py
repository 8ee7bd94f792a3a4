import mmap
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from bench_lib.system import cores, procfs
from bench_lib.system.memory import memory_sizes, summed_mappings
from bench_lib.system.process_tree import ProcessTree
from tests.helpers import wait_for

FAMILY = """
import os, sys, time
while time.process_time() < 0.05: pass
if os.fork() == 0:
    held = b"x" * 30_000_000
    print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def family(tmp_path):
    """A parent and its child, both asleep, under a name that is hard to parse."""
    python = tmp_path / "a) R 1 (b"
    python.symlink_to(sys.executable)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", FAMILY], executable=python, **pipes) as parent:
        parent.stdout.readline()
        yield psutil.Process(parent.pid)


def test_it_reads_what_psutil_reads(family):
    tree = ProcessTree(family.pid)
    processes = [family, *family.children()]
    assert tree.wait_until_quiet(limit_s=60)
    assert tree.members() == [process.pid for process in processes]
    assert tree.running_threads() == 0
    usage = tree.usage()
    assert usage.cpu_s == pytest.approx(sum(sum(p.cpu_times()[:4]) for p in processes))
    assert usage.disk_read_bytes == sum(p.io_counters().read_bytes for p in processes)
    assert procfs.status(family.pid).core == family.cpu_num()
    tree.sample_memory()
    assert 30e6 < tree.peak_memory_bytes < sum(p.memory_info().rss for p in processes)
    assert summed_mappings(family.pid)["Anonymous"] == memory_sizes(family.pid)["Anonymous"]


def test_the_cores_are_as_busy_as_psutil_says():
    def busy_s():
        times = psutil.cpu_times(percpu=True)
        mine = [times[core] for core in os.sched_getaffinity(0)]
        return sum(t.user + t.nice + t.system + t.steal for t in mine)

    assert busy_s() - 1e-6 <= cores.busy_seconds() <= busy_s() + 1e-6


def test_a_root_that_has_died_is_not_alive_before_it_is_waited_for(family):
    tree = ProcessTree(family.pid)
    assert tree.alive
    family.send_signal(signal.SIGKILL)
    wait_for(lambda: not tree.alive)
    assert family.status() == psutil.STATUS_ZOMBIE


def test_it_counts_page_faults_as_the_kernel_does():
    tree = ProcessTree(os.getpid())
    before, own_before = tree.usage(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with mmap.mmap(-1, 5000 * mmap.PAGESIZE) as pages:
        pages.write(bytes(len(pages)))
    own = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - own_before
    assert 0 < own <= tree.usage().since(before).page_faults < before.page_faults + own
