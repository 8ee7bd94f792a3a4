"""Keeps a small virtual machine's cores from halting while loaders with workers are timed.

The host gives a halted core to other guests, and may take milliseconds to give it back. Workers
and their consumer wake each other several times a batch, so that delay is most of their noise.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from . import cgroups, procfs
from .cores import allowed_cores

_MOST_CORES = 4
"""On more, most of the spinning would be on cores that no loader uses."""
_SPIN = """
import os, sys, time
parent, autogroup = int(sys.argv[1]), sys.argv[2]
# Sessions share the cores evenly, whatever their threads' policies, unless this is set.
while os.path.exists(autogroup):
    try:
        with open(autogroup, "w") as file:
            file.write("19")
        break
    except BlockingIOError:  # The kernel takes ten such changes a second.
        time.sleep(0.1)
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
*others, core = os.sched_getaffinity(0)
leader = os.getpid()
for other in others:
    if os.fork() == 0:
        parent, core = leader, other
        break
os.sched_setaffinity(0, {core})
while os.getppid() == parent:
    os.sched_yield()
"""


@contextmanager
def cores_kept_awake() -> Iterator[None]:
    """Where it helps, spin on each core at a priority that gives way to any other work."""
    if not _helps():
        yield
        return
    autogroup = procfs.ROOT / "self" / "autogroup"
    command = [sys.executable, "-I", "-S", "-c", _SPIN, str(os.getpid()), str(autogroup)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as spinner:
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(spinner.pid, signal.SIGKILL)


def _helps() -> bool:
    """Only a guest has time stolen. Under a quota, spinning would use up the loaders' share."""
    is_guest = psutil.cpu_times().steal > 0
    return is_guest and len(allowed_cores()) <= _MOST_CORES and not any(cgroups.cpu_quotas())
