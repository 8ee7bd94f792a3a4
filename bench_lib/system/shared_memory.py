"""The shared memory through which workers hand over their tensors."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from . import procfs

FOLDER = Path("/dev/shm")
_LINK_PREFIXES = (f"{FOLDER}/", "/memfd:")
_OPENMP_MARK = "__KMP_REGISTERED_LIB"
_NAMED_BY_PID = ("torch", "ldshm", _OPENMP_MARK)
"""Those of torch, LitData and OpenMP, which a process that is killed leaves behind."""
_CLOCK_SLACK_S = 0.05
"""The kernel dates files and processes by ticks of up to 10 ms."""
_SPARED_SHARE = 1 / 8
_MOST_SPARED_BYTES = 2**28


def free_shared_bytes() -> int:
    """Return how much more shared memory can be allocated."""
    return shutil.disk_usage(FOLDER).free


def can_make_segments() -> bool:
    """Return whether this system has the shared memory that `new_segment_file` uses."""
    return sys.platform == "linux" and os.access(FOLDER, os.W_OK)


def new_segment_file(nbytes: int) -> IO[bytes]:
    """Return a file in shared memory that has no name, and so cannot outlive its users.

    Its pages are reserved, so a write cannot end in a bus error. Raises `OSError` if it would
    leave too little for others: multiprocessing's locks need shared memory too.
    """
    usage = shutil.disk_usage(FOLDER)
    # A tmpfs without a limit gives its size as 0.
    if usage.total and usage.free - nbytes < min(_SPARED_SHARE * usage.total, _MOST_SPARED_BYTES):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(FOLDER))
    file = tempfile.TemporaryFile(dir=FOLDER, buffering=0)  # noqa: SIM115
    try:
        os.posix_fallocate(file.fileno(), 0, nbytes)
    except OSError:
        file.close()
        raise
    return file


def held_segments(pid: int) -> Iterator[tuple[int, int]]:
    """Yield the inode and size in bytes of each segment that a process has a descriptor for."""
    for descriptor in (procfs.ROOT / f"{pid}/fd").iterdir():
        with suppress(OSError):
            if str(descriptor.readlink()).startswith(_LINK_PREFIXES):
                status = descriptor.stat()
                yield status.st_ino, status.st_blocks * 512


def is_openmp_mark(path: Path) -> bool:
    """Return whether LLVM's OpenMP made this for a process. The pid's next owner takes it over."""
    return path.parent == FOLDER and path.name.startswith(_OPENMP_MARK)


def remove_segments(pid: int, started_at: float) -> None:
    """Unlink the named segments that libraries made in a process that has ended.

    An older one of that pid is another's: pids are reused, and containers may share this folder.
    """
    for prefix in _NAMED_BY_PID:
        for segment in FOLDER.glob(f"{prefix}_{pid}_*"):
            with suppress(OSError):
                if segment.stat().st_mtime >= started_at - _CLOCK_SLACK_S:
                    segment.unlink()
