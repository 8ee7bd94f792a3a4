"""The stack sampler, collector's clock and gauges of a process, which all recorders in it share."""

import gc
import os
import threading
import time
from typing import Any, NamedTuple

from ...stats.drift import SETTLING_BATCHES
from ...system.cores import allowed_cores
from ...system.descriptors import open_descriptors
from ...system.heap import free_heap_bytes
from ...system.memory import memory_sizes, resident_bytes
from .stack_sampler import StackSampler

_OLDEST_GENERATION = 2
_FETCHES_WITH_CORES = 64
_GAUGES_EVERY_S = 0.05
_PAGE_WALK_SHARE = 0.02
"""Reading private memory walks the page tables, so it may take only this much of the time."""


class Gauges(NamedTuple):
    """What a worker holds."""

    resident_bytes: int | None
    private_bytes: int | None
    descriptors: int | None
    cores: list[int] | None
    """Those that it may run on. A long list, so only its first readings have it."""
    free_heap_bytes: int | None = None
    """What malloc keeps for reuse. It is read only while the heap may still be settling."""


class Instruments:
    def __init__(self) -> None:
        self.sampler = StackSampler()
        self.gc_s = 0.0
        """The CPU time of all garbage collections so far."""
        self.full_collections = 0
        self.fetches = 0
        self.carried_s = 0.0
        """`Clocks.carried` at the end of the last fetch."""
        self.main_thread = threading.main_thread().ident
        self._users = 0
        self._gc_began_s = 0.0
        self._next_gauges = 0.0
        self._gauged_fetches = 0
        self._next_page_walk = 0.0
        self._shared_bytes = 0

    def start(self, stacks: bool) -> None:
        """Time the garbage collector, and sample stacks if asked, until as many `stop` calls."""
        if not self._users:
            self.fetches = 0
        self._users += 1
        if self._on_collection not in gc.callbacks:
            gc.callbacks.append(self._on_collection)
        if stacks:
            self.sampler.start()

    def stop(self) -> None:
        self._users -= 1
        if self._users <= 0 and self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)
            self.sampler.stop()

    def enter_stage(self, stage: str | None) -> str | None:
        """Name the stage for the stacks that are sampled from now on. Returns the one before."""
        if threading.get_ident() != self.main_thread:
            return None
        before = self.sampler.stage
        self.sampler.stage = stage
        return before

    def gauges_if_due(self, now: float) -> Gauges | None:
        """Read a worker's gauges now and then, and more often in its first batches."""
        if now < self._next_gauges and self.fetches < 1.1 * self._gauged_fetches:
            return None
        self._next_gauges = now + _GAUGES_EVERY_S
        self._gauged_fetches = self.fetches
        pid = os.getpid()
        resident = resident_bytes(pid)
        if resident and now >= self._next_page_walk:
            began_s = time.thread_time()
            if sizes := memory_sizes(pid):
                self._shared_bytes = resident - sizes["Private_Dirty"] + sizes.get("Pss_Shmem", 0)
            self._next_page_walk = now + (time.thread_time() - began_s) / _PAGE_WALK_SHARE
        cores = [*allowed_cores()] if self.fetches < _FETCHES_WITH_CORES else None
        private = resident - self._shared_bytes if resident and self._shared_bytes else None
        free = free_heap_bytes() if self.fetches < SETTLING_BATCHES else None
        return Gauges(resident, private, open_descriptors(pid), cores, free)

    def _on_collection(self, phase: str, info: dict[str, Any]) -> None:
        if phase == "start":
            self._gc_began_s = time.thread_time()
            self.sampler.collecting = True
        else:
            self.gc_s += time.thread_time() - self._gc_began_s
            self.full_collections += info["generation"] == _OLDEST_GENERATION
            self.sampler.collecting = False


_current: list[Instruments] = []


def instruments() -> Instruments:
    """Return this process's instruments. A forked child gets new ones, which are not started."""
    if not _current:
        _current.append(Instruments())
    return _current[0]


def _forget_the_parents() -> None:
    while _current:
        callback = _current.pop()._on_collection
        if callback in gc.callbacks:
            gc.callbacks.remove(callback)


os.register_at_fork(after_in_child=_forget_the_parents)


def time_yardstick() -> float:
    """Time about 20 µs of fixed work, to tell a slowing machine from a slowing loader."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        sum(number * number % 7 for number in range(400))
        times.append(time.perf_counter() - start)
    return min(times)
