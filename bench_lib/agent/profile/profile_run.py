"""Runs a loader as it is under a `LoaderRecorder`, and reports all that `diagnose` judges."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...introspect import torch_internals
from ...introspect.batches import is_array, walk
from ...introspect.hooks import hooked
from ...introspect.loaders import forget_workers, length_of, only_dataloader
from ...introspect.sizes import Contents
from ...system.cores import allowed_cores
from ...system.process_tree import ProcessTree
from ..dispatcher import Dispatcher
from ..forks import OWN_THREAD
from ..timing.clocks import own_threads
from ..timing.device_meter import device_meter
from ..timing.epoch_run import EpochTiming, time_epoch, with_planned_samples
from ..timing.late_costs import FEWEST_SAMPLES, late_costs
from ..timing.readings import PositionCost
from ..timing.stream import Segment, Stream
from .contents import describe_fields
from .device_times import with_device_times
from .readings import RawProfile
from .recorder import LoaderRecorder
from .watch_length import WatchLength

_KEPT_EPOCHS = 12
_KEPT_BATCHES = 12
_KEPT_BYTES = 128e6
_INTERVAL_S = 0.04
_LONGEST_TAKE_S = 0.25
_COUNT_THREADS_EVERY_S = 0.05
_COUNTING_SHARE = 0.02
"""Counting holds the interpreter's lock, so it may take only this much of the time."""
_MOST_STRIDE = 16
"""A rank reads every so many indices."""
_SOAK_FROM_S = 10.0
_FEATURES = (torch_internals.HOOKS, torch_internals.EARLY_END, torch_internals.PINNING)


def profile_loader(trial: Dispatcher, length: WatchLength, without_workers: bool) -> RawProfile:
    meter = trial.part(device_meter)
    counter = trial.new_counter()
    recorder = LoaderRecorder(
        count=lambda batch: counter.count(stream.loader, batch),
        timed_outside=True,
        alone=True,
        interval_s=_INTERVAL_S,
    )
    max_workers = 0 if without_workers else None
    # It is built under the hooks, since a wrapper such as `itertools.cycle` starts it at once.
    with (
        closing(recorder),
        hooked(recorder.on_start, max_workers),
        closing(Stream(trial.build, counter, trial.heartbeat)) as stream,
    ):
        meter.before_first_batch(stream.loader)
        stream.observer = recorder
        forget_workers(stream.loader)
        raw = _watch(stream, recorder, length)
        note = recorder.last_note
        batch_s = raw.recording.totals.opening_s / raw.recording.totals.epochs
        kept = [stream.last_batch]
        if not length.cut_short and batch_s < max(length.most_seconds, 2):
            first_s = stream.begin_epoch().seconds
            raw = _with_reopening(raw, first_s)
            kept = _kept_batches(stream, min(length.seconds / 3, 2))
            stream.abandon()
        missing = filter(None, (feature.unavailable() for feature in _FEATURES))
        return replace(
            raw,
            length=length_of(stream.loader),
            batches=with_device_times(describe_fields(kept), kept, stream.loader, raw.stock),
            late_costs=_late_costs(stream, raw, note.indices if note else [], length),
            cut_short=length.cut_short,
            notes=(*missing, *(note.removesuffix(".") for note in counter.notes)),
            source_notes=tuple(getattr(trial.build, "notes", ())),
        )


def _watch(stream: Stream, recorder: LoaderRecorder, length: WatchLength) -> RawProfile:
    """Run the loader's epochs, and return their profile with what the process tree used."""
    tree = ProcessTree(os.getpid())
    witnesses = _Witnesses()
    follow = partial(_follow, stream, recorder, length, witnesses)
    # Short epochs soon repeat themselves, so outside a soak test they get half the time.
    soak = length.seconds > _SOAK_FROM_S
    epochs: list[EpochTiming] = []
    with _counting_threads(tree) as threads:
        before = tree.usage()
        while True:
            epochs.append(time_epoch(stream, length.seconds, follow=follow))
            enough = len(epochs) >= _KEPT_EPOCHS
            del epochs[1 : -_KEPT_EPOCHS + 1]
            early_s = 0 if soak else length.seconds / (1 if enough else 2)
            if not (epochs[-1].ended and length.goes_on(recorder, early_s)):
                break
        used = tree.usage().since(before)
    raw = recorder.profile()
    epochs[0] = with_planned_samples(epochs[0], stream.loader)
    totals = raw.recording.totals
    other_s = used.other_cpu_s
    return replace(
        raw,
        epochs=epochs,
        tree_cpu_s=max(used.cpu_s - threads.own_s, 0) / (totals.batches + totals.epochs),
        busy_threads=threads.total / threads.looks if threads.looks else 1,
        other_cpu_share=other_s and max(other_s, 0) / used.wall_s / len(allowed_cores()),
        throttled=(used.throttled_s, used.wall_s),
        keeps_batches=not epochs[0].ended and witnesses.all_alive(),
    )


def _follow(
    stream: Stream,
    recorder: LoaderRecorder,
    length: WatchLength,
    witnesses: "_Witnesses",
    workers: int,
) -> Segment:
    """Take batches a few at a time, so that a leak cannot reach its limit between two looks."""
    taken = Segment(0, 0, 0.0)
    while length.goes_on(recorder) or not taken.batches:
        batches = workers * (1 + taken.batches // (20 * workers))
        recorder.forgive_pause()
        taken += stream.take(seconds=_LONGEST_TAKE_S, batches=batches, multiple=workers)
        if stream.between_epochs:
            break
        witnesses.add_if_due(stream.last_batch, taken.batches)
    return taken


class _Witnesses:
    """Weak references into a few batches, ever further apart, to see whether they are freed."""

    def __init__(self) -> None:
        self._references: list[weakref.ref[Any]] = []
        self._due = 1

    def add_if_due(self, batch: Any, position: int) -> None:
        if position >= self._due:
            self._due = 2 * position
            array = next((node for _, node in walk(batch) if is_array(node)), None)
            with suppress(TypeError):
                self._references.append(weakref.ref(array))

    def all_alive(self) -> bool:
        return len(self._references) > 3 and all(ref() is not None for ref in self._references)


def _with_reopening(raw: RawProfile, seconds: float) -> RawProfile:
    totals = raw.recording.totals
    totals = replace(
        totals, reopenings=totals.reopenings + 1, reopening_s=totals.reopening_s + seconds
    )
    return replace(raw, recording=replace(raw.recording, totals=totals))


def _kept_batches(stream: Stream, seconds: float) -> list[Any]:
    kept = [stream.last_batch]
    held = Contents()
    deadline = time.monotonic() + seconds
    while len(kept) < _KEPT_BATCHES and held.bytes < _KEPT_BYTES and time.monotonic() < deadline:
        if not stream.take(batches=1).batches:
            break
        kept.append(stream.last_batch)
        held.add(stream.last_batch, 1)
    return kept


def _late_costs(
    stream: Stream, raw: RawProfile, latest_indices: list[int], length: WatchLength
) -> list[PositionCost]:
    dataloader = only_dataloader(stream.loader)
    epoch = raw.epochs[0]
    affordable = FEWEST_SAMPLES * epoch.pace_s < length.most_seconds
    if dataloader is None or epoch.ended or not affordable:
        return []
    # Whatever its sampler, it reads in order if its indices rise and have kept pace with the run.
    if not latest_indices or latest_indices != sorted(latest_indices):
        return []
    next_index = latest_indices[-1] + 1
    batch_size = epoch.samples / epoch.batches
    if not epoch.samples / 2 - batch_size <= next_index <= _MOST_STRIDE * epoch.samples:
        return []
    return late_costs(dataloader, next_index, min(length.seconds / 2, 3), stream.heartbeat)


@dataclass
class _ThreadCounts:
    total: int = 0
    looks: int = 0
    own_s: float = 0.0
    """The CPU time that counting took."""


@contextmanager
def _counting_threads(tree: ProcessTree) -> Iterator[_ThreadCounts]:
    """Count the tree's running threads now and then."""
    counts = _ThreadCounts()
    done = threading.Event()

    def count() -> None:
        pause_s = _COUNT_THREADS_EVERY_S
        while not done.wait(pause_s):
            counts.total += tree.running_threads()
            counts.looks += 1
            counts.own_s = time.thread_time()
            pause_s = max(_COUNT_THREADS_EVERY_S, counts.own_s / counts.looks / _COUNTING_SHARE)

    thread = threading.Thread(target=count, name=OWN_THREAD, daemon=True)
    thread.start()
    assert thread.ident
    own_threads.add(thread.ident)
    try:
        yield counts
    finally:
        own_threads.discard(thread.ident)
        done.set()
        thread.join()
