"""All that one process records of one of the script's loaders."""

import json
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import IterableDataset

from ...errors import UsageError
from ...introspect.batches import walk
from ...introspect.counting import SampleCounter
from ...introspect.parallelism import data_parallel_rank, rank_and_world_size
from ...introspect.torch_internals import run_uncompiled
from ..profile.contents import describe_fields
from ..profile.readings import Batches
from . import span_ring, step_log
from .evidence import EvidenceKeeper, says_it_draws_at_random, says_it_shuffles
from .excerpt import ExcerptWatch
from .fetch_watch import FetchWatch, WatchNote
from .folder import create_numbers, write_whole
from .limit import in_training_thread
from .pacing import FIRST_BATCHES, Pacer
from .readings import Snapshot, Window
from .span_ring import COLLATE, CONSUMER, FETCH, STEP, WAIT, SpanRing
from .sparse_recorder import SparseRecorder
from .step_log import LAST_ARRIVAL, LAST_STEP_END, SAMPLES, StepLog

STARTED, DELIVERED, ENDED = range(3)
"""What came of a wait: an iterator, a batch, or the end of the epoch."""

_SNAPSHOT_EVERY_S = 10.0
_SOONEST_SNAPSHOT_S = 0.25
_DESCRIBED_BATCHES = 4
_MOST_DESCRIBED_BYTES = 8e6


class WatchedLoader:
    def __init__(self, stem: Path, name: str, which: str, is_function: bool, trace: bool) -> None:
        self.log = StepLog(create_numbers(stem.with_suffix(".steps"), step_log.SIZE))
        self.recorder = SparseRecorder(timed_outside=is_function)
        self.pacer = Pacer()
        self.evidence = EvidenceKeeper()
        self.trains = False
        self.last_optimizer_step = -1
        """The number of the last optimizer step that followed one of its batches."""
        self.optimizer_stepped = False
        """It has done so since the last batch."""
        self.others_drawn = 0
        """A count of the other loaders' batches, as of its own last one."""
        self.in_generator: str | None = None
        self.library: str | None = None
        self.window: Window | None = None
        self.trace_file = stem.with_suffix(".trace")
        self._stem = stem
        self.name = name
        self._which = which
        self._is_function = is_function
        self._spans = None
        if trace:
            self._spans = SpanRing(create_numbers(stem.with_suffix(".spans"), span_ring.SIZE))
        self._counter: SampleCounter | None = SampleCounter()
        self._undelivered: deque[int] = deque()
        self._batches = Batches()
        self._first_batches: list[Any] | None = []
        self._batch_bytes = 0
        self._shuffles: bool | None = None
        self.in_thread = not in_training_thread()
        self.rank, self.world_size = rank_and_world_size()
        self._data_parallel_rank: int | None = None
        self._draws_at_random = False
        self._dropped_tail = 0
        self._rebuilt = False
        self._dataloader: Callable[[], Any] = lambda: None
        self._dataset: Callable[[], Any] | None = None
        """Both are weak, so that the script frees them when it would have."""
        self._excerpt = ExcerptWatch(stem.with_suffix(".excerpt"), self.rank)
        self.next_snapshot = 0.0
        self.write_snapshot()

    def fetch_hook_for(self, dataloader: Any) -> FetchWatch:
        """Take on a DataLoader that starts an iterator."""
        self.recorder.on_start(dataloader)
        self._excerpt.on_start(dataloader)
        self.begin_epoch()
        self._dataloader = weakref.ref(dataloader)
        if self._shuffles is None:
            self._study(dataloader)
        elif self._dataset and self._dataset() is not dataloader.dataset:
            self._rebuilt = True
        sampling = self.evidence.sampling_for(dataloader, self.world_size)
        first = FIRST_BATCHES // max(dataloader.num_workers, 1) * (len(self.evidence.epochs) == 1)
        return FetchWatch(dataloader, sampling, Pacer(max(first, 4)), self._spans is not None)

    def find_share(self) -> None:
        """Find its data-parallel rank: at its start, and again once the model is surely built."""
        if self.world_size == 1:  # The script may have looked at a batch before it joined a group.
            self.rank, self.world_size = rank_and_world_size()
        if not self._is_function:
            found = data_parallel_rank(self._dataloader())
            self._data_parallel_rank = self._data_parallel_rank if found is None else found

    def begin_epoch(self) -> None:
        self._undelivered.clear()
        self.log.begin_epoch()
        self.evidence.begin_epoch()

    def add_fetched(self, batch: Any, samples: int | None) -> int:
        """Return the samples of a batch that leaves the DataLoader, and keep them to deliver."""
        if samples is None:
            samples = self._count(batch)
        self._undelivered.append(samples)
        return samples

    def add_note(self, note: WatchNote, epoch: int) -> None:
        if note.fingerprints or note.slowest:
            self.evidence.add_note(note, epoch)
        if self._spans:
            lane = CONSUMER if note.worker is None else note.worker
            self._spans.add(FETCH, lane, note.began, note.fetched)
            self._spans.add(COLLATE, lane, note.fetched, note.collated)

    def add_wait(self, outcome: int, asked: float, arrived: float, plain: bool) -> None:
        """Record one wait of the script's, and the step that it ends."""
        log = self.log
        if self._spans:
            if log.numbers[LAST_STEP_END] < log.numbers[LAST_ARRIVAL]:
                self._spans.add(STEP, CONSUMER, log.numbers[LAST_ARRIVAL], asked)
            self._spans.add(WAIT, CONSUMER, asked, arrived)
        self.end_step(asked, plain and outcome != STARTED)
        undelivered = self._undelivered
        if outcome == DELIVERED:
            samples = undelivered.popleft() if undelivered else 0
            while len(undelivered) > 1:  # The wrapper joins batches, and may hold one back.
                samples += undelivered.popleft()
            log.add_batch(asked, arrived, samples)
        else:
            log.add_wait(arrived - asked)
        if outcome == ENDED:
            log.numbers[SAMPLES] += sum(undelivered)
            undelivered.clear()
            log.end_epoch()

    def end_step(self, now: float, plain: bool) -> None:
        self.log.end_step(now, plain, self.optimizer_stepped or not self.trains)
        self.optimizer_stepped = False

    def skip(self, seconds: float) -> None:
        """Keep time that the watcher itself spent out of the figures."""
        self.log.skip(seconds)
        self.recorder.skip(seconds)

    def write_snapshot(self) -> None:
        """Write what the step log does not hold, often at first and then every few seconds."""
        run_uncompiled(self._write_snapshot)  # A draw may lie within a compiled function.

    def _write_snapshot(self) -> None:
        self.recorder.catch_up()
        snapshot = Snapshot(
            name=self.name,
            which=self._which,
            rank=self.rank,
            world_size=self.world_size,
            profile=replace(self.recorder.profile(), batches=self._batches),
            is_function=self._is_function,
            counts_samples=self._counter is not None,
            shuffles=bool(self._shuffles),
            in_thread=self.in_thread,
            in_generator=self.in_generator,
            epochs=self.evidence.epochs,
            slowest_samples=self.evidence.slowest_samples(self.rank),
            data_parallel_rank=self._data_parallel_rank,
            draws_at_random=self._draws_at_random,
            dropped_tail=self._dropped_tail,
            rebuilt=self._rebuilt,
            library=self.library,
            window=self.window,
            batch_bytes=self._batch_bytes,
        )
        write_whole(self._stem.with_suffix(".json"), json.dumps(snapshot, default=vars).encode())
        self._excerpt.write()
        wait_s = min(max(self.log.span_s, _SOONEST_SNAPSHOT_S), _SNAPSHOT_EVERY_S)
        self.next_snapshot = perf_counter() + wait_s

    def describe(self, batch: Any) -> None:
        """Hold the first few batches, if they are small and on the host, to see what is in them."""
        if self._excerpt.open:
            with suppress(Exception):  # The report then says that its contents were not read.
                self._excerpt.add(batch, self.recorder.samples or 0)
        if (first_batches := self._first_batches) is None:
            return
        self._first_batches = None
        tensors = [node for _, node in walk(batch) if isinstance(node, torch.Tensor)]
        if not all(tensor.is_cpu for tensor in tensors):
            return
        first_batches.append(batch)
        with suppress(Exception):  # A batch may be of any type, and the timing needs none of this.
            size = sum(tensor.nbytes for tensor in tensors)
            self._batch_bytes = max(self._batch_bytes, size)
            small = size < _MOST_DESCRIBED_BYTES
            if small and len(first_batches) < _DESCRIBED_BATCHES:
                self._first_batches = first_batches
            elif small:
                self._batches = describe_fields(first_batches)

    def _study(self, dataloader: Any) -> None:
        self._shuffles = says_it_shuffles(dataloader)
        self._draws_at_random = says_it_draws_at_random(dataloader)
        self.find_share()
        if not isinstance(dataloader.dataset, IterableDataset):
            return
        self._dataset = weakref.ref(dataloader.dataset)
        if dataloader.drop_last:  # Each worker of a stream drops a tail of its own.
            self._dropped_tail = (dataloader.batch_size - 1) * max(dataloader.num_workers, 1)

    def _count(self, batch: Any) -> int:
        try:
            return self._counter.count(None, batch) if self._counter else 0
        except (UsageError, TypeError):
            self._counter = None
            return 0
