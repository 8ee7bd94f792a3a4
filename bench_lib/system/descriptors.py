"""File descriptors: how many a process may hold, and how much a pipe holds."""

import os
import sys


def most_descriptors() -> int:
    """Return how many files this process may have open at once."""
    import resource  # Windows lacks it, and `bench_lib.loading` imports this module.

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def allow_all_descriptors() -> None:
    """Raise this process's limit on open files as far as it may."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def open_descriptors(pid: int) -> int | None:
    """Return how many files a process has open, or None if that is not shown."""
    folder = f"/proc/{pid}/fd"
    try:
        # Since Linux 6.2 the folder's size is the count, which saves listing it.
        return os.stat(folder).st_size or len(os.listdir(folder))  # noqa: PTH116, PTH208
    except OSError:
        return None


def widen_pipe(descriptor: int, size_bytes: int) -> None:
    """Set the capacity of a pipe, on Linux. Raises `OSError` if the kernel refuses."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size_bytes)
