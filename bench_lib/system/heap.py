"""Reads the C heap, and gives a forked process a layout of its own."""

import ctypes
import gc
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_BLOCKS = 2000
_LARGEST_BLOCK_BITS = 11


class _MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 8),
        ("fordblks", ctypes.c_size_t),
        ("keepcost", ctypes.c_size_t),
    )


@cache
def _mallinfo2() -> Any:
    if function := getattr(ctypes.CDLL(None), "mallinfo2", None):
        function.restype = _MallocInfo
    return function


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the collector while millions of objects are read that all stay alive."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def free_heap_bytes() -> int | None:
    """Return what this process has freed and malloc keeps. None without glibc 2.33 or later."""
    return int(read().fordblks) if (read := _mallinfo2()) else None


def shuffle_heap() -> None:
    """Leave a random pattern of small used and free blocks in the C heap. It takes under 1 MB.

    Where small blocks fall decides whether malloc reuses a large batch's memory or faults in new
    pages, which moves a rate by a third and peak memory by 100 MB. The forks of one process would
    all share its luck, and an interval over them would not show it.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    chance = random.Random()
    sizes = (int(2 ** chance.uniform(4, _LARGEST_BLOCK_BITS)) for _ in range(_BLOCKS))
    blocks = [libc.malloc(size) for size in sizes]
    for block in chance.sample(blocks, chance.randrange(_BLOCKS)):
        libc.free(block)
