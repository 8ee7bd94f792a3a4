"""The recorder of `diagnose`, for a run in which only some batches are profiled."""

from collections.abc import Callable
from typing import Any

from ..profile.fetch_profiler import ProfileNote
from ..profile.recorder import LoaderRecorder
from ..timing.clocks import Clocks

_INTERVAL_S = 1.0


class SparseRecorder(LoaderRecorder):
    """Counts every batch. One that was not profiled is taken to cost what the last such one did."""

    def __init__(self, timed_outside: bool) -> None:
        super().__init__(
            count=lambda _: self.samples,
            timed_outside=timed_outside,
            consumer_stacks=False,
            ask_length=False,
            interval_s=_INTERVAL_S,
        )
        self.samples = 0
        """In the batch that is being profiled."""
        self.unprofiled: list[tuple[float, float, int, Any]] = []
        """When each was asked for and arrived, its samples, and its worker's `ProfileNote`."""
        self._last_cost = (0.0, 0.0)
        self._timed_cpu_s = 0.0
        self._timed_batches = 0

    def timed(self, draw: Callable[[], Any]) -> Any:
        self.catch_up()
        note = self.last_note
        cpu_s = self.totals.consumer_s
        batch = super().timed(draw)
        if self.position > 1:
            self._timed_cpu_s += self.totals.consumer_s - cpu_s
            self._timed_batches += 1
            if note is not None and note is self.last_note:
                self._repeat_last_cost()
        return batch

    def next_batch(self, draw: Callable[[], tuple[Any, Any]]) -> Any:
        """Draw a batch and profile it, from a DataLoader or a function."""
        if self._timed_outside:
            return self.timed(lambda: draw()[0])
        return super().next_batch(draw)

    def catch_up(self) -> None:
        """Record the unprofiled batches. Doing so for many at once keeps the CPU's caches warm."""
        cpu_s = self._timed_cpu_s / (self._timed_batches or 1)
        for asked, arrived, samples, note in self.unprofiled:
            if note is None:
                self._repeat_last_cost()
            else:
                self._add_note(ProfileNote(*note))
            self._add_delivery(samples, arrived - self._arrived, arrived - asked, cpu_s)
            self._arrived = arrived
            self.position += 1
        self._longest_epoch = max(self._longest_epoch, self.position)
        self.unprofiled.clear()

    def skip(self, seconds: float) -> None:
        """Take time that the watcher itself spent out of the open step."""
        self.catch_up()
        self._arrived += seconds

    def end_epoch(self) -> None:
        """Note that an unprofiled draw found the loader to have run out."""
        self.catch_up()
        self._ended_epochs += 1

    def restart(self) -> None:
        self.catch_up()
        super().restart()

    def _add_note(self, note: ProfileNote) -> None:
        super()._add_note(note)
        if not note.first:
            self._last_cost = note.computing_s + note.collating_s - note.gc_s, note.waiting_s

    def _add_unopened(self, start: Clocks, gc_s: float) -> None:
        computing_s, asleep_s = self.timeline.computing_s, self.timeline.asleep_s
        super()._add_unopened(start, gc_s)
        self._last_cost = self.timeline.computing_s - computing_s, self.timeline.asleep_s - asleep_s

    def _repeat_last_cost(self) -> None:
        self.timeline.computing_s += self._last_cost[0]
        self.timeline.asleep_s += self._last_cost[1]
