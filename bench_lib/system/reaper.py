"""Ends a trial's processes, however they detached themselves, and frees their shared memory."""

import ctypes
import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

from . import procfs
from .shared_memory import remove_segments

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_JANITORS = (b"multiprocessing.resource_tracker", b"torch_shm_manager")
"""Helpers that unlink their clients' shared memory and then exit, if they are left to."""
_JANITOR_GRACE_S = 3.0


def adopt_orphans() -> None:
    """Make descendants that lose their parent children of this process, not of init."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap(spare: Collection[int]) -> dict[int, int]:
    """Kill every child not in `spare`, with all below it. Returns their exit codes by pid.

    This process adopts orphans, so killing its children until none is left reaches them all.
    """
    exit_codes, started_at = {}, {}
    grace_ends = time.monotonic() + _JANITOR_GRACE_S
    while doomed := _children() - set(spare):
        for pid in doomed:
            started_at[pid] = procfs.started_at(pid)
            if not _is_janitor(pid) or time.monotonic() > grace_ends:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                exit_codes[pid] = os.waitstatus_to_exitcode(status)
        time.sleep(0.002)
    for pid in exit_codes:
        remove_segments(pid, started_at[pid])
    return exit_codes


def descendants(spare: Collection[int]) -> list[int]:
    """Return the running processes below this one, except janitors and those in `spare`."""
    children = procfs.children_by_parent()
    found = [pid for pid in children.get(os.getpid(), []) if pid not in spare]
    for pid in found:
        found += children.get(pid, [])
    return [pid for pid in found if is_running(pid) and not _is_janitor(pid)]


def wait_until_gone(pids: Collection[int], limit_s: float) -> None:
    deadline = time.monotonic() + limit_s
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)


def bury_orphans(spare: Collection[int]) -> None:
    """Collect the adopted processes that have exited, as init would."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in spare:
                return
            os.waitpid(ended.si_pid, 0)


def is_running(pid: int) -> bool:
    try:
        return not procfs.status(pid).zombie
    except OSError:
        return False


def _children() -> set[int]:
    return set(procfs.children_by_parent().get(os.getpid(), []))


def _is_janitor(pid: int) -> bool:
    command = procfs.command_line(pid)
    return any(name in command for name in _JANITORS)
