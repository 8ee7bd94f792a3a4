"""Profiles each fetch where it happens, and sends what it cost along with the batch."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from ..timing.fetch_timer import FetchTimer
from .clues import fetch_with_clues
from .instruments import instruments

MOST_INDICES = 32


class ProfileNote(NamedTuple):
    """What one batch cost to make, in seconds. It travels as a plain tuple, which is quicker."""

    worker: int | None
    first: bool
    """It is the first batch of its process, which may have had files to open."""
    computing_s: float
    waiting_s: float
    collating_s: float
    queued_s: float
    """Waiting for a core, which is in none of the three above."""
    carrying_s: float
    """The CPU time that the worker has spent on sending batches since its last note."""
    gc_s: float
    """The part of computing and collating that went on garbage collection."""
    full_collections: int
    thread_s: float
    """The CPU time of the fetching thread, with that of these clocks."""
    samples: int
    indices: list[int]
    stacks: dict[str, float] | None
    gauges: tuple[Any, ...] | None
    """A worker's `Gauges`, now and then."""
    clues: dict[str, Any] | None
    """The fields of `Clues` that one of the process's first fetches showed."""


class FetchProfiler(FetchTimer):
    """Gives each batch a `ProfileNote`.

    With `alone`, the process does nothing but load, so the CPU time of all its threads counts.
    Otherwise a fetch in the consumer counts for no more than the time that it took.
    """

    def __init__(self, stacks: bool, alone: bool) -> None:
        self._stacks = stacks
        self._alone = alone
        self._read_whole: set[Any] = set()
        self._keyframes: list[int] = []

    def start(self) -> None:
        if get_worker_info():
            instruments().start(self._stacks)

    def fetch(self, indices: Any, fetch: Callable[[], Any]) -> tuple[Any, Any]:
        meters = instruments()
        worker = get_worker_info()
        in_worker = worker is not None
        gc_s = meters.gc_s
        full_collections = meters.full_collections
        clues = None
        outer_stage = meters.enter_stage("fetch")
        try:
            if meters.fetches < 2:  # A dataset may import its library only as it is first read.
                watched = partial(fetch_with_clues, fetch, self._read_whole, self._keyframes)
                (batch, clues), clocks = super().fetch(indices, watched)
            else:
                batch, clocks = super().fetch(indices, fetch)
        finally:
            meters.enter_stage(outer_stage)
        start, fetched, done = clocks
        computing_s = max(fetched.cpu - start.cpu, 0.0)
        collating_s = max(done.cpu - fetched.cpu, 0.0) + done.asleep_since(fetched)
        if not (in_worker or self._alone):
            computing_s = min(computing_s, fetched.wall - start.wall)
            collating_s = min(collating_s, done.wall - fetched.wall)
        carrying_s = max(done.carried - meters.carried_s, 0.0)
        meters.carried_s = done.carried
        meters.fetches += 1
        first = meters.fetches == 1
        gauges = meters.gauges_if_due(done.wall) if in_worker and not first else None
        return batch, (
            worker.id if worker else None,
            first,
            computing_s,
            fetched.asleep_since(start),
            collating_s,
            done.queued - start.queued,
            carrying_s,
            min(meters.gc_s - gc_s, computing_s + collating_s),
            meters.full_collections - full_collections,
            done.thread_cpu - start.thread_cpu,
            len(indices) if isinstance(indices, list | range) else 1,
            _plain_indices(indices),
            meters.sampler.hand_over(),
            tuple(gauges) if gauges else None,
            clues,
        )

    def collate(self, samples: Any, collate: Callable[[Any], Any]) -> Any:
        instruments().enter_stage("collate")
        return super().collate(samples, collate)


def _plain_indices(indices: Any) -> list[int]:
    """Return the first few as integers. A stream has none, and other keys are left out."""
    listed = indices if isinstance(indices, list | tuple | range) else [indices]
    try:
        return list(map(operator.index, islice(listed, MOST_INDICES)))
    except (TypeError, ValueError, RuntimeError):
        return []
