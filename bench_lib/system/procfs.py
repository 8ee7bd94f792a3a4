"""Reads /proc: each process's parent, state, CPU time, page faults and disk reads."""

import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/proc")
TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Status(NamedTuple):
    """The fields of /proc/PID/stat that dlbench uses."""

    zombie: bool
    cpu_s: float
    """Its own CPU time, and that of the children that it has waited for."""
    core: int
    """The core on which it last ran."""
    page_faults: int
    """Its minor page faults, and those of the children that it has waited for."""


def status(pid: int) -> Status:
    """Return a process's status. Raises `OSError` if it is gone."""
    fields = _stat_fields(str(pid))
    ticks = sum(map(int, fields[11:15]))
    return Status(
        zombie=fields[0] == b"Z",
        cpu_s=ticks / TICKS_PER_S,
        core=int(fields[36]),
        page_faults=int(fields[7]) + int(fields[8]),
    )


def started_at(pid: int) -> float:
    """Return when a process began, as `time.time` would. Raises `OSError` if it is gone."""
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted_at + int(_stat_fields(str(pid))[19]) / TICKS_PER_S


def children_by_parent() -> dict[int, list[int]]:
    """Return the pids of all processes, grouped by the pid of their parent."""
    children = defaultdict(list)
    for name in os.listdir(ROOT):  # noqa: PTH208
        if name.isdigit():
            with suppress(OSError):
                children[int(_stat_fields(name)[1])].append(int(name))
    return children


def command_line(pid: int) -> bytes:
    """Return a process's arguments, separated by NULs; nothing if it is gone."""
    try:
        return (ROOT / f"{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def opened_path(descriptor: int) -> Path:
    """Return the path of what this process has open under a descriptor."""
    return (ROOT / f"self/fd/{descriptor}").readlink()


def running_threads(pid: int) -> int:
    """Count the threads of a process that run or wait for a core, except the calling one."""
    running = 0
    caller = str(threading.get_native_id())
    with suppress(OSError):
        for thread in os.listdir(f"{ROOT}/{pid}/task"):  # noqa: PTH208
            running += thread != caller and _stat_fields(f"{pid}/task/{thread}")[0] == b"R"
    return running


def disk_read_bytes(pid: int) -> int | None:
    """Return the bytes that a process has read from storage, or None if they are not shown."""
    return _io_count(pid, "read_bytes")


def written_bytes(pid: int) -> int | None:
    """Return the bytes that a process has passed to `write`, or None if they are not shown."""
    return _io_count(pid, "wchar")


def requested_bytes() -> int:
    """Return the bytes that this process has got from `read`, cached or not; 0 if not shown."""
    with suppress(OSError, ValueError, IndexError), (ROOT / "self/io").open("rb", 0) as file:
        return int(file.read(200).split()[1])
    return 0


def _io_count(pid: int, wanted: str) -> int | None:
    with suppress(OSError):
        for line in (ROOT / f"{pid}/io").read_text().splitlines():
            name, _, count = line.partition(":")
            if name == wanted:
                return int(count)
    return None


def _stat_fields(folder: str) -> list[bytes]:
    """Return the fields after the command's name, which may itself hold spaces and brackets."""
    # This runs for every process between turns, where making a Path would double its cost.
    with open(f"{ROOT}/{folder}/stat", "rb", buffering=0) as file:  # noqa: PTH123
        fields = file.read().rpartition(b") ")[2].split()
    if not fields:
        raise ProcessLookupError(f"{folder} ended while it was read")
    return fields
