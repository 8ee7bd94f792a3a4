"""The project's one timing loop, over the epochs of one loader."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, Protocol, runtime_checkable

from ...errors import LoaderError
from ...introspect.batch_shapes import LAYOUT_ERRORS
from ...introspect.counting import SampleCounter
from ...introspect.loaders import hint, is_one_shot, pinning_note

FOREVER_S = 1e9
_HEARTBEAT_NS = 100_000_000
_END = object()


@dataclass(frozen=True)
class Segment:
    """Consecutive batches of one epoch."""

    batches: int
    samples: int
    seconds: float
    step_s: float = 0.0
    end_wait_s: float | None = None
    """Set if the epoch ended: the wait between its last batch and the end of iteration."""
    length: int = 0
    """For the built-in audio and video, the samples' lengths without their padding."""

    def __add__(self, later: "Segment") -> "Segment":
        return Segment(
            self.batches + later.batches,
            self.samples + later.samples,
            self.seconds + later.seconds,
            self.step_s + later.step_s,
            later.end_wait_s,
            self.length + later.length,
        )


class Observer(Protocol):
    """Sees each batch of a stream being drawn."""

    def begin_epoch(self) -> None: ...
    def timed(self, draw: Callable[[], Any]) -> Any: ...


@runtime_checkable
class QueuedStep(Protocol):
    """A step that only queues work on a device, so the host's time in it says nothing."""

    def take_busy_s(self) -> float: ...


class Stream:
    """Draws batches from a loader, epoch after epoch, and times them.

    `heartbeat` is called now and then while batches arrive, to tell slow from hung.
    """

    def __init__(
        self,
        build: Callable[[], Iterable[Any]],
        counter: SampleCounter,
        heartbeat: Callable[[], None] = lambda: None,
        clock: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        self.heartbeat = heartbeat
        self.clock = clock
        self._build = build
        self._counter = counter
        self._iterator: Iterator[Any] | None = None
        self._next_heartbeat = 0
        self._used = False
        self._restarts = False
        """Calling `iter` on the iterator, as `islice` does, may start the epoch again."""
        self._position = 0
        self.loader: Any = self._built()
        # In a gate the storage is another revision's, which may lack the field.
        storage = hint(self.loader, "storage")
        self.length_unit: tuple[str, float] | None = getattr(storage, "length_unit", None)
        self.observer: Observer | None = None
        self.last_batch: Any = None
        self.epoch_batches: int | None = None
        """The length of the last epoch that was walked to its end."""

    @property
    def between_epochs(self) -> bool:
        return self._iterator is None

    @property
    def iterator(self) -> Iterator[Any] | None:
        return self._iterator

    @property
    def notes(self) -> list[str]:
        """Sentences on which loader this is, and on what could not be run or counted."""
        of_the_source = getattr(self._build, "notes", ())
        return [*of_the_source, *filter(None, [pinning_note(self.loader)]), *self._counter.notes]

    @property
    def position(self) -> int:
        """How many batches this epoch has delivered."""
        return self._position

    def count(self, batch: Any) -> int:
        """Return the samples in the latest batch."""
        return self._counter.count(self.loader, batch)

    def on_any_rank(self, condition: bool) -> bool:
        """Return whether `condition` holds on any rank that keeps in step with this stream."""
        return condition

    def begin_epoch(self) -> Segment:
        """Start an epoch and wait for its first batch."""
        self._counter.begin_epoch(self.loader)
        if not self._used:
            self.heartbeat()  # The loader is built, so from here a batch's time limit applies.
        start = self.clock()
        if self.observer:
            self.observer.begin_epoch()
        batch = self._first_batch()
        if batch is _END and self._used:  # A one-shot iterator is made again for each epoch.
            self.loader = self._built()
            batch = self._first_batch()
        if batch is _END:
            raise LoaderError(
                "the loader is used up after one pass; give a function that makes it anew"
                if self._used
                else "the loader is empty: it delivered no batch"
            )
        _synchronise_device()
        seconds = (self.clock() - start) / 1e9
        self._used = True
        self._position = 1
        self.last_batch = batch
        self._beat(self.clock())
        length = int(batch["length"].sum()) if self.length_unit else 0
        return Segment(1, self._counter.count_next(self.loader, batch), seconds, length=length)

    def take(
        self,
        *,
        seconds: float = FOREVER_S,
        batches: int | None = None,
        multiple: int = 1,
        waits: list[int] | None = None,
        step: Callable[[], None] | None = None,
    ) -> Segment:
        """Take batches until `seconds` have passed, `batches` have come, or the epoch ends.

        When time is up it goes on to a `multiple` of batches, since workers deliver in rounds.
        Each wait is appended to `waits`, in nanoseconds. `step` runs after each batch.
        """
        with self._counter.observing():
            return self._take(seconds, batches, multiple, waits, step)

    def _take(
        self,
        seconds: float,
        batches: int | None,
        multiple: int,
        waits: list[int] | None,
        step: Callable[[], None] | None,
    ) -> Segment:
        assert self._iterator is not None and self._counter.fast is not None
        clock = self.clock
        count = self._counter.fast
        record = deque[int](maxlen=0).append if waits is None else waits.append
        # Hold one batch while the next is fetched, as a training loop does, and no more.
        batch, self.last_batch = self.last_batch, None
        taken = samples = length = step_ns = 0
        has_lengths = self.length_unit is not None
        end_wait_s = None
        queued = step if isinstance(step, QueuedStep) else None
        _synchronise_device()
        if queued:
            queued.take_busy_s()  # Earlier steps are no part of this segment.
        start = previous = clock()
        deadline = start + int(seconds * 1e9)
        alarm = min(deadline, self._next_heartbeat)
        for taken, batch in enumerate(islice(self._source(self._iterator), batches), 1):
            now = clock()
            record(now - previous)
            try:
                samples += count(batch)
            except LAYOUT_ERRORS:
                samples += self.count(batch)
            if has_lengths:  # It stays a tensor, since reading one would wait for its device.
                length += batch["length"].sum()
            if step:
                step()
                arrived, now = now, clock()
                step_ns += now - arrived
            previous = now
            if now >= alarm:
                if now >= deadline and taken % multiple == 0:
                    break
                self._beat(now)
                alarm = min(deadline, self._next_heartbeat)
        else:
            if taken != batches:
                self._iterator = None
                end_wait_s = (clock() - previous) / 1e9
                self.epoch_batches = self._position + taken
        before_sync = clock()
        if _synchronise_device():
            previous += clock() - before_sync
        self._position += taken
        self.last_batch = batch
        step_s = queued.take_busy_s() if queued else step_ns / 1e9
        # The last steps may have run during the wait at the epoch's end.
        taken_s = max((previous - start) / 1e9, step_s)
        return Segment(taken, samples, taken_s, step_s, end_wait_s, int(length))

    def abandon(self) -> float:
        """Let go of this epoch. Returns the seconds that took."""
        start = self.clock()
        self._iterator = None
        return (self.clock() - start) / 1e9

    def close(self) -> float:
        """Let go of the loader, which stops its workers. Returns the seconds that took."""
        self._counter.stop()
        start = self.clock()
        self._iterator = self.loader = self.last_batch = None
        return (self.clock() - start) / 1e9

    def _first_batch(self) -> Any:
        with self._counter.observing():
            self._iterator = iterator = iter(self.loader)
            self._restarts = not is_one_shot(iterator)
            return next(self._source(iterator), _END)

    def _source(self, iterator: Iterator[Any]) -> Iterator[Any]:
        if self.observer:
            return map(self.observer.timed, repeat(iterator.__next__))
        return map(next, repeat(iterator)) if self._restarts else iterator

    def _built(self) -> Iterable[Any]:
        with self._counter.observing():  # Some wrappers start their DataLoader at once.
            return self._build()

    def _beat(self, now: int) -> None:
        if now >= self._next_heartbeat:
            self.heartbeat()
            self._next_heartbeat = now + _HEARTBEAT_NS


def _synchronise_device() -> bool:
    """Wait for queued device work, if this process has used a device."""
    torch = sys.modules.get("torch")
    used = [d for d in (torch.cuda, torch.xpu) if d.is_initialized()] if torch else []
    for device in used:
        device.synchronize()
    return bool(used)
