"""How far a loader works ahead of its consumer, read from it or found by measurement.

A paused loader fills its queue, and the batches in it then arrive for free. They have to be
taken off before a slice is timed.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any

from ...introspect.loaders import dataloaders_in, hint
from ...system.threads import queued_seconds
from .stream import Segment, Stream

_LONGEST_PAUSE_S = 2.0
_SURE_PAUSE_S = 0.1
"""What a shorter pause shows may be a moment's noise, and has to be confirmed."""
_CONFIRMATIONS = 3
_QUEUED_IF_FASTER_THAN = 0.75
"""A batch counts as queued while the pace stays under this share of the steady one."""


@dataclass(frozen=True)
class PrefetchInfo:
    workers: int | None = None
    """None where the loader holds no DataLoader, and is no built-in one that says."""
    depth: int = 0
    """How many batches it prepares during a pause."""
    bottomless: bool = False
    """It never stops working ahead, so it cannot be paused."""
    stays_full: bool = False
    """Its workers are ahead of the consumer anyway, so a pause gives it no head start."""
    stall_s: float | None = None
    """Set if it delivers in bursts: the stall after each. See `bursts`."""
    too_slow: bool = False
    """Its batches are too slow for the budget, so it is neither probed, paused nor drained."""

    @property
    def round(self) -> int:
        return self.workers or 1

    @property
    def drain(self) -> int:
        """Batches to discard after a pause. Twice the depth, as the queue refills meanwhile."""
        if self.too_slow:
            return 0
        return self.round if self.stays_full else 2 * self.depth + (self.workers or 0)

    @property
    def refill(self) -> int:
        """The most batches that it goes on to make once it is paused."""
        return 0 if self.stays_full else self.depth

    @property
    def pausable(self) -> bool:
        return not (self.bottomless or self.too_slow)

    @property
    def shortest_steady_epoch(self) -> int:
        """An epoch that fits in the queue has no steady state, even if that is not drained."""
        return max(self.drain + 4 * self.round, self.depth + 1)


def declared_prefetch(loader: Any) -> PrefetchInfo:
    """Read the workers and the queue's depth from the DataLoaders in `loader`."""
    dataloaders = dataloaders_in(loader)
    if not dataloaders:
        depth = hint(loader, "depth")
        return PrefetchInfo() if depth is None else PrefetchInfo(0, depth)
    return PrefetchInfo(
        workers=sum(inner.num_workers for inner in dataloaders),
        depth=max(inner.num_workers * (inner.prefetch_factor or 0) for inner in dataloaders),
    )


def may_hide_a_queue(loader: Any) -> bool:
    """Return False for a stock DataLoader that asks for each sample, with no thread beside it."""
    from torch.utils.data import DataLoader, IterableDataset

    if type(loader) is not DataLoader or isinstance(loader.dataset, IterableDataset):
        return True
    return not loader.num_workers and threading.active_count() > 1


def measured_prefetch(
    stream: Stream,
    declared: PrefetchInfo,
    waits_ns: list[int],
    sleep: Callable[[float], None] = time.sleep,
) -> PrefetchInfo:
    """Pause the loader, ever longer, and see how many batches then beat its steady pace."""
    pace_s = max(sum(waits_ns) / len(waits_ns), 1) / 1e9
    pause_s = max(0.01, 4 * pace_s, min(2 * max(waits_ns) / 1e9, _LONGEST_PAUSE_S))
    while True:
        probe = partial(_batches_ready_after, stream, pause_s, pace_s, declared.drain, sleep)
        depth = probe()
        if stream.between_epochs:  # The epoch's end cut the count short.
            depth = max(depth, probe())
        filled = depth < pause_s / pace_s / 2 or stream.between_epochs
        if filled or pause_s >= max(_LONGEST_PAUSE_S, 32 * pace_s):
            break
        pause_s *= 3
    if depth <= declared.drain:
        return declared
    if pause_s < _SURE_PAUSE_S and not _shows_again(stream, pause_s, declared.drain, sleep):
        return declared
    return replace(declared, depth=depth, bottomless=not filled)


def _shows_again(
    stream: Stream, pause_s: float, expected: int, sleep: Callable[[float], None]
) -> bool:
    """Return whether more than `expected` batches are ready after every further pause.

    Cold caches or a busy core slow the warm-up, so the pace is measured afresh each time.
    """
    pace_s = math.inf
    for _ in range(_CONFIRMATIONS):
        pace_s = min(pace_s, _unpaused_pace_s(stream, pause_s))
        probe = partial(_batches_ready_after, stream, pause_s, pace_s, expected, sleep)
        if probe() <= expected and not (stream.between_epochs and probe() > expected):
            return False
    return True


def _unpaused_pace_s(stream: Stream, seconds: float) -> float:
    """Return the time between batches, without what was spent waiting for a core."""
    taken = Segment(0, 0, 0.0)
    queued_s = 0.0
    for _ in range(2):  # The present epoch may be all but over.
        if stream.between_epochs:
            stream.begin_epoch()
        before_s = queued_seconds()
        taken = stream.take(seconds=seconds)
        queued_s = queued_seconds() - before_s
        if not stream.between_epochs:
            break
    return max(taken.seconds - queued_s, taken.seconds / 10) / max(taken.batches, 1)


def _batches_ready_after(
    stream: Stream, pause_s: float, pace_s: float, expected: int, sleep: Callable[[float], None]
) -> int:
    if stream.between_epochs:
        stream.begin_epoch()
    naps = math.ceil(pause_s / 0.1)
    for _ in range(naps):
        sleep(pause_s / naps)
        stream.heartbeat()
    waits: list[int] = []
    stream.take(seconds=pause_s, waits=waits)
    if _queued(waits, pace_s) > expected and not stream.between_epochs:
        # A machine that has sped up looks like a queue too, but it does not run dry.
        later: list[int] = []
        stream.take(seconds=pause_s, waits=later)
        if later and not stream.between_epochs:
            pace_s = min(pace_s, fmean(later[len(later) // 2 :]) / 1e9)
        waits += later
    return _queued(waits, pace_s)


def _queued(waits: list[int], pace_s: float) -> int:
    allowance_ns = _QUEUED_IF_FASTER_THAN * pace_s * 1e9
    lead = list(accumulate((allowance_ns - wait for wait in waits), initial=0.0))
    return lead.index(max(lead))
