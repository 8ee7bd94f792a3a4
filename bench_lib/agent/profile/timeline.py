"""Builds a run's timeline, which halves its resolution whenever it is full."""

import os
import time
from collections.abc import Collection
from statistics import fmean

from ...core.profile import Interval
from ...stats.drift import SETTLING_BATCHES
from ...system.descriptors import open_descriptors
from ...system.heap import free_heap_bytes
from ...system.memory import resident_bytes
from .instruments import Gauges, time_yardstick
from .recording import MOST_INTERVALS, halved


class Timeline:
    """The caller adds to the sums, and calls `close_interval` whenever it `is_due`."""

    def __init__(self, interval_s: float) -> None:
        self.intervals: list[Interval] = []
        self._interval_s = interval_s
        self._earlier_batches = 0
        self.begin()

    def begin(self) -> None:
        """Count the time from now."""
        self._began = time.perf_counter()
        self._due = self._began + self._interval_s
        self._open_interval()

    def is_due(self, now: float) -> bool:
        """Return whether the open interval is over. The first are short, to show a quick change."""
        enough = self.batches > 3 + self._earlier_batches // 10
        return enough or (self.batches > 0 and now >= self._due)

    def close_interval(self, now: float, epoch: int, workers: Collection[Gauges]) -> None:
        self.intervals.append(self.current(now, epoch, workers))
        if len(self.intervals) >= MOST_INTERVALS:
            self.intervals = halved(self.intervals)
            self._interval_s *= 2
        self._due = now + self._interval_s
        self._earlier_batches += self.batches
        self._open_interval()

    def current(self, now: float, epoch: int, workers: Collection[Gauges]) -> Interval:
        """Return the open interval as it stands, with the sizes as they are now."""
        pid = os.getpid()
        settling = self._earlier_batches < SETTLING_BATCHES
        return Interval(
            end_s=now - self._began,
            epoch=epoch,
            batches=self.batches,
            samples=self.samples,
            seconds=self.seconds,
            wait_s=self.wait_s,
            computing_s=self.computing_s,
            asleep_s=self.asleep_s,
            gc_s=self.gc_s,
            reference_s=time_yardstick(),
            memory_bytes=resident_bytes(pid),
            descriptors=open_descriptors(pid),
            worker_memory_bytes=_mean([worker.resident_bytes for worker in workers]),
            worker_private_bytes=_mean([worker.private_bytes for worker in workers]),
            worker_descriptors=max((worker.descriptors or 0 for worker in workers), default=None),
            free_heap_bytes=free_heap_bytes() if settling else None,
            worker_free_heap_bytes=_mean([worker.free_heap_bytes for worker in workers]),
        )

    def _open_interval(self) -> None:
        self.batches = 0
        self.samples = 0
        self.seconds = 0.0
        self.wait_s = 0.0
        self.computing_s = 0.0
        self.asleep_s = 0.0
        self.gc_s = 0.0


def _mean(sizes: list[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return round(fmean(known)) if known else None
