"""Runs beside each fetch, in a worker or the consumer, and sends what it saw with the batch."""

import operator
from collections.abc import Callable, Iterator
from itertools import compress
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, Subset, get_worker_info

from ...introspect.hooks import FetchHook
from ..profile.fetch_profiler import FetchProfiler, ProfileNote
from .fingerprints import fingerprint
from .guard import describe_fault, guarded
from .pacing import Pacer

MOST_FINGERPRINTS = 1024
"""Of an epoch. A stride alone has no end, where the dataset has no length."""
_NOTABLE_FETCH_S = 0.001
_SLOW_FACTOR = 3
_SURELY_SLOW_S = 0.015
"""In a fetch that is not profiled, less may have gone on waiting for a core."""


class WatchNote(NamedTuple):
    """It travels as a plain tuple, which is quicker."""

    profile_note: Any
    """The fields of a `ProfileNote`, if the fetch was profiled."""
    worker: int | None
    samples: int | None
    began: float
    fetched: float
    collated: float
    slowest: tuple[int, float] | None
    """The index and seconds of a slow sample."""
    fingerprints: list[tuple[int | None, tuple[int, ...]]]
    """With the sample's index, if it has one."""


class Sampling(NamedTuple):
    """Which samples of an epoch to fingerprint: the first ones, and every index of a stride."""

    first: int = 0
    stride: int | None = None
    epochs: int = 0


class _TimedIndices(list[Any]):
    """Notes the time whenever the fetcher moves on to the next index."""

    moments: list[float]

    def __iter__(self) -> Iterator[Any]:
        self.moments = []
        # A generator would say this more plainly, at three times the cost for each sample.
        always = map(operator.not_, map(self.moments.append, iter(perf_counter, None)))
        return compress(super().__iter__(), always)


class FetchWatch(FetchHook):
    """Profiles some fetches, times each sample, and fingerprints a few.

    Sending a note costs the consumer time, so a full batch with nothing to tell has none. After a
    fault of its own it only passes batches on, and each note is the fault's text.
    """

    def __init__(self, dataloader: Any, sampling: Sampling, pacer: Pacer, trace: bool) -> None:
        self.profiles = False
        """Whether to profile the next fetch. Without workers, the consumer sets it."""
        self._profiler = FetchProfiler(stacks=True, alone=False)
        self._pacer = pacer if dataloader.num_workers else None
        self._batched = dataloader.batch_sampler is not None
        self._batch_size = dataloader.batch_size
        self._by_sample = _reads_one_by_one(dataloader.dataset)
        self._sampling = sampling
        self._trace = trace
        self._fault: str | None = None
        self._unprofiled = 0
        self._starts = 0
        self._left = 0
        self._taken = 0
        self._stride: int | None = None
        self._indices: Any = None
        self._fingerprints: list[tuple[int | None, tuple[int, ...]]] = []
        self._warm = False
        self._usual_s = 0.0

    def start(self) -> None:
        self._starts += 1
        sampled = self._starts <= self._sampling.epochs
        self._left = self._sampling.first if sampled else 0
        self._stride = self._sampling.stride if sampled else None
        try:
            self._profiler.start()
        except Exception as error:
            self._on_fault(error)

    def indices(self, indices: Any) -> Any:
        timed = self._by_sample and type(indices) is list
        self._fetched_by = _TimedIndices(indices) if timed else indices
        return self._fetched_by

    def fetch(self, indices: Any, fetch: Callable[[], Any]) -> tuple[Any, Any]:
        if self._fault:
            return fetch(), self._fault
        if self._pacer:
            self.profiles = self._pacer.take()
        self._indices = indices
        self._samples: int | None = None
        self._profile_note: ProfileNote | None = None
        began = self._fetched = perf_counter()
        batch = guarded(self._profile, fetch, self._on_fault) if self.profiles else fetch()
        try:
            note = self._note(began, perf_counter())
        except Exception as error:
            self._on_fault(error)
        return batch, self._fault or note

    def collate(self, samples: Any, collate: Callable[[Any], Any]) -> Any:
        if self._fault:
            return collate(samples)
        self._fetched = perf_counter()
        try:
            if self._batched:
                self._samples = len(samples if isinstance(samples, list) else self._indices)
            if self._left or self._stride:
                began_s = thread_time()
                self._take_fingerprints(samples)
                self._own_s = thread_time() - began_s
            if self.profiles:
                self._profiler.collate(samples, lambda _: None)  # Only to mark the stage.
        except Exception as error:
            self._on_fault(error)
        return collate(samples)

    def _profile(self, fetch: Callable[[], Any]) -> None:
        self._own_s = 0.0
        note = ProfileNote(*self._profiler.fetch(self._indices, fetch)[1])
        computing_s = max(note.computing_s - self._own_s, 0.0)  # Fingerprints are not its cost.
        self._profile_note = note._replace(
            carrying_s=note.carrying_s / (self._unprofiled + 1),
            computing_s=computing_s,
            # A collection that they set off has gone with them, and must not be taken off again.
            gc_s=min(note.gc_s, computing_s + note.collating_s),
        )

    def _note(self, began: float, done: float) -> tuple[Any, ...] | None:
        times = self._profile_note
        self._unprofiled = 0 if times else self._unprofiled + 1
        if self._pacer and self._warm:
            self._pacer.saw(done - began)
        slowest = self._slowest(times) if self._fetched - began > _NOTABLE_FETCH_S else None
        self._warm = True
        fingerprints = self._fingerprints
        full = self._samples == self._batch_size
        if full and not (times or slowest or fingerprints or self._trace):
            return None
        self._fingerprints = []
        worker = info.id if (info := get_worker_info()) else None
        moments = began, self._fetched, done
        return times and tuple(times), worker, self._samples, *moments, slowest, fingerprints

    def _take_fingerprints(self, samples: Any) -> None:
        indices = self._indices
        if not self._batched:
            samples, indices = [samples], [indices]
        if not isinstance(samples, list):
            return
        stride = self._stride
        for sample, key in zip(samples, indices, strict=False):
            index = as_index(key)
            if self._left or (stride and index is not None and index % stride == 0):
                self._left = max(self._left - 1, 0)
                self._fingerprints.append((index, fingerprint(sample)))
                self._taken += 1
        if self._taken >= MOST_FINGERPRINTS:
            self._stride = None

    def _slowest(self, times: ProfileNote | None) -> tuple[int, float] | None:
        """Return the index and seconds of a sample that took far longer than the others."""
        moments = [*getattr(self._fetched_by, "moments", ()), self._fetched]
        if len(moments) < 2 or len(moments) != len(self._indices) + 1:
            return None
        seconds = list(map(operator.sub, moments[1:], moments))
        if not self._warm:  # A process's first sample may have had files to open.
            seconds[0] = 0.0
        longest = max(seconds)
        usual_s = (sum(seconds) - longest) / (len(seconds) - 1 or 1) or self._usual_s
        self._usual_s = min(longest, 2 * usual_s) if usual_s else longest
        # Neither waiting for a core nor collecting garbage is the sample's doing.
        own_s = longest - times.queued_s - times.gc_s if times else longest
        if own_s < max(_SLOW_FACTOR * usual_s, _NOTABLE_FETCH_S if times else _SURELY_SLOW_S):
            return None
        index = as_index(self._indices[seconds.index(longest)])
        return None if index is None or not usual_s else (index, own_s)

    def _on_fault(self, error: Exception) -> None:
        self._fault = describe_fault(error)


def as_index(key: Any) -> int | None:
    """Return a sampler's key as an integer, or None if it is of another kind."""
    try:
        return operator.index(key)
    except (TypeError, RuntimeError):
        return None


def _reads_one_by_one(dataset: Any) -> bool:
    """Return whether only torch's own code walks a batch's indices, reading a sample for each."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return not isinstance(dataset, IterableDataset) and not getattr(dataset, "__getitems__", None)
