"""A lock between processes, which a killed holder releases."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of a file or folder that exists."""
    writable = path.is_file() and os.access(path, os.W_OK)  # NFS locks no other file exclusively.
    descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A fork may hold a copy of the descriptor.
        os.close(descriptor)
