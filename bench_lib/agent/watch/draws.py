"""Times each draw from a DataLoader or a batch function, and profiles some of them.

What runs for every batch is kept short and flat: after a training step the CPU's caches are cold,
and each call costs several times what it does in a tight loop.
"""

from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Any

from ...introspect.hooks import IteratorHook
from .consumer_stacks import ConsumerStacks
from .fetch_watch import FetchWatch, WatchNote
from .guard import guarded
from .waits import WaitTimer
from .watched_loader import DELIVERED, ENDED, STARTED, WatchedLoader

Noted = Callable[[], tuple[Any, Any]]
"""Gives a batch, and the note that came with it."""


class Draws:
    """Draws batches for one loader. It never keeps the script from getting one."""

    _fetch_watch: FetchWatch | None = None
    _fetches_here = True
    _batch_size: int | None = None

    def __init__(self, loader: WatchedLoader, waits: WaitTimer, stacks: ConsumerStacks) -> None:
        self._loader = loader
        self._waits = waits
        self._stacks = stacks
        self._profiles = True
        self._epoch = loader.log.epoch
        self._samples = 0
        """In this iterator's epoch. The script may start another before it is over."""

    def of_function(self, call: Callable[[], Any]) -> Any:
        return self.next_batch(lambda: (call(), None))

    def next_batch(self, draw: Noted) -> Any:
        waits, loader = self._waits, self._loader
        if waits.off:
            return draw()[0]
        thread = waits.thread
        wrapped = thread.draws is not None and waits.within_a_wait()
        event = None if wrapped else waits.open()
        self._profiles = profiles = loader.pacer.take() or not loader.recorder.position
        if self._fetch_watch:
            self._fetch_watch.profiles = profiles
            self.sees_indices = profiles or loader.evidence.wants_indices
        outcome = None
        thread.drawing = True
        asked = perf_counter()
        try:
            batch, sent = guarded(self._profile, draw, waits.on_fault) if profiles else draw()
            outcome = DELIVERED
        except StopIteration:
            outcome = ENDED
            if self._fetch_watch:
                loader.log.set_samples(self._epoch, self._samples)
            raise
        finally:
            thread.drawing = False
            arrived = perf_counter()
            if outcome is not None and not waits.off:
                try:
                    if outcome == DELIVERED and not profiles:
                        samples, profile_note = self._receive(batch, sent)
                        loader.recorder.unprofiled.append((asked, arrived, samples, profile_note))
                    elif not profiles:
                        loader.recorder.end_epoch()
                    if self._fetches_here and loader.recorder.position > 1:
                        loader.pacer.saw(arrived - asked)
                except Exception as error:
                    waits.on_fault(error)
                if wrapped:
                    waits.add_draw((loader, outcome, asked, arrived))
                else:
                    waits.close(loader, outcome, asked, event)
        return batch

    def _profile(self, draw: Noted) -> None:
        recorder = self._loader.recorder

        def noted() -> tuple[Any, Any]:
            batch, sent = draw()
            recorder.samples, profile_note = self._receive(batch, sent)
            return batch, profile_note

        with self._stacks if self._fetches_here else nullcontext():
            batch = recorder.next_batch(noted)
        self._loader.describe(batch)

    def _receive(self, batch: Any, sent: Any) -> tuple[int, Any]:
        """Take in a batch and its note. Return its samples, and the profile of its fetch if any."""
        if isinstance(sent, str):
            raise RuntimeError(f"in a fetch: {sent}")
        known, profile_note = self._batch_size, None
        if sent is not None:
            note = WatchNote(*sent)
            self._loader.add_note(note, self._epoch)
            known, profile_note = note.samples, note.profile_note
        samples = self._loader.add_fetched(batch, known)
        self._samples += samples
        return samples, profile_note


class LoaderHook(Draws, IteratorHook):
    """Draws for one iterator of a DataLoader."""

    def __init__(
        self, loader: WatchedLoader, waits: WaitTimer, stacks: ConsumerStacks, dataloader: Any
    ) -> None:
        super().__init__(loader, waits, stacks)
        self.fetch_hook = self._fetch_watch = loader.fetch_hook_for(dataloader)
        self._fetches_here = not dataloader.num_workers
        self._batch_size = dataloader.batch_size
        self._note_start()

    def sampler_started(self, seconds: float) -> None:
        self._loader.recorder.sampler_started(seconds)

    def restart(self) -> None:
        if not self._waits.off:
            try:
                self._loader.recorder.restart()
                self._loader.begin_epoch()
                self._note_start()
            except Exception as error:
                self._waits.on_fault(error)

    def next_index(self, draw: Callable[[], Any]) -> Any:
        if (self._profiles or self._loader.evidence.wants_indices) and not self._waits.off:
            return guarded(self._watch_index, draw, self._waits.on_fault)
        return draw()

    def _watch_index(self, draw: Callable[[], Any]) -> None:
        indices = self._loader.recorder.next_index(draw) if self._profiles else draw()
        if self._loader.evidence.wants_indices:
            self._loader.evidence.add_indices(indices)

    def _note_start(self) -> None:
        self._profiles = self.sees_indices = True
        self._epoch = self._loader.log.epoch
        self._samples = 0
        if self._waits.within_a_wait():
            now = perf_counter()
            self._waits.add_draw((self._loader, STARTED, now, now))
