"""Times the script's own `next()`, however many wrappers lie between it and a DataLoader.

The outermost timed call opens a `_Wait`. The DataLoaders that are drawn from within it say whose
wait it was.
"""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from .copy_window import CopyWindow
from .device_clock import DeviceClock
from .folder import STOP_NOW
from .limit import Limit, in_training_thread
from .phases import Phases
from .step_log import BATCHES, STOPPED, WRAPPER_S
from .watched_loader import DELIVERED, ENDED, STARTED, WatchedLoader

_MOST_DRAWS_IN_A_WAIT = 256

Draw = tuple[WatchedLoader, int, float, float]
"""A loader, the outcome, and when it was asked and when it answered."""


class Source:
    """Remembers which loader a wrapper draws from, for calls that it answers from a buffer."""

    loader: WatchedLoader | None = None


class _Thread(threading.local):
    draws: list[Draw] | None = None
    """Those within the open wait. None if there is no such wait."""
    drawing = False
    """It is within a loader, where any other is only part of the fetch."""

    def __init__(self) -> None:
        self.in_background = not in_training_thread()


class WaitTimer:
    def __init__(self, limit: Limit, any_loader_ends: bool, on_fault: Callable[[Exception], None]):
        self.off = False
        self.optimizer_stepped = False
        self.device = DeviceClock(torch.cuda) if torch.backends.cuda.is_built() else None
        self.window: CopyWindow | None = None
        self.phases: Phases | None = None
        self._limit = limit
        self._most_steps = limit.steps
        self._any_loader_ends = any_loader_ends
        self.on_fault = on_fault
        self.thread = _Thread()
        self._since_optimizer: list[WatchedLoader] = []
        self._optimizer_steps = 0
        self._batches = 0
        self._validation_batches = 0

    def timed(self, call: Callable[[], Any], outcome: int, source: Source) -> Any:
        """Return `call()`, which gives an iterator or a batch. May end the script at its limit."""
        thread = self.thread
        if self.off or thread.draws is not None or thread.drawing:
            return call()
        event = self.open()
        draws: list[Draw] = []
        thread.draws = draws
        asked = perf_counter()
        try:
            result = call()
        except StopIteration:
            if thread.draws is draws:
                self._close_wrapper(draws, ENDED, asked, event, source)
            raise
        finally:
            still_open = thread.draws is draws
            thread.draws = None
        if still_open:
            self._close_wrapper(draws, outcome, asked, event, source)
        return result

    def open(self) -> Any:
        """Begin a wait, and return the event that marks this on the device, if there is one."""
        try:
            if self.optimizer_stepped:
                self.credit_optimizer_step()
            # Asking after an event from there would break a CUDA graph that is being captured.
            if self.thread.in_background:
                return None
            if self.phases and self.phases.log:
                self.phases.end_step()
            return self.device and self.device.mark()
        except Exception as error:
            self.on_fault(error)
            return None

    def within_a_wait(self) -> bool:
        """Return whether a wrapper's wait is open. One that turns out to train is dropped."""
        draws = self.thread.draws
        if draws is not None and (self.optimizer_stepped or len(draws) > _MOST_DRAWS_IN_A_WAIT):
            self.thread.draws = None
            self._close_each(draws)
            draws.clear()
        return self.thread.draws is not None

    def is_drawing(self) -> bool:
        return self.thread.drawing

    def add_draw(self, draw: Draw) -> None:
        if (draws := self.thread.draws) is not None:
            draws.append(draw)

    def credit_optimizer_step(self) -> None:
        """Find out which loaders train: the last one drawn from, and any that feed every step."""
        self.optimizer_stepped = False
        self._optimizer_steps += 1
        for loader in self._since_optimizer:
            regular = loader.last_optimizer_step == self._optimizer_steps - 1
            if not loader.trains and (regular or loader is self._since_optimizer[-1]):
                loader.trains = True
                loader.others_drawn = self._validation_batches
                loader.log.mark_as_training()
                loader.find_share()
            loader.last_optimizer_step = self._optimizer_steps
            loader.optimizer_stepped = True
        self._since_optimizer.clear()

    def close(
        self, loader: WatchedLoader, outcome: int, asked: float, event: Any, arrived: float = 0.0
    ) -> None:
        """Record a wait that has ended, or end the script if its batch lies past the limit."""
        if self.off:
            return
        try:
            if self.thread.in_background and not loader.in_thread:  # The iterator was handed on.
                loader.in_thread, loader.next_snapshot = True, 0.0
            numbers = loader.log.numbers
            within_limit = outcome != DELIVERED or numbers[BATCHES] < self._most_steps[0]
            if within_limit or not self._ends(loader):
                if asked > loader.next_snapshot:
                    loader.write_snapshot()
                arrived = arrived or perf_counter()  # The script has waited for the watcher too.
                self._record(loader, outcome, asked, arrived)
                if self.device and event is not None:
                    self.device.add_wait(loader.log, event, outcome == DELIVERED)
                if self.window and not self.window.over:
                    self.window.after_wait(loader, outcome == DELIVERED)
                return
            if not numbers[STOPPED]:
                loader.end_step(asked, self._is_plain(loader))
                numbers[STOPPED] = 1
                if self.window:
                    self.window.after_wait(loader, delivered=False)
                loader.write_snapshot()
        except Exception as error:
            self.on_fault(error)
            return
        self._limit.stop(may_end_thread=False)

    def _close_wrapper(
        self, draws: list[Draw], outcome: int, asked: float, event: Any, source: Source
    ) -> None:
        loader = source.loader = draws[0][0] if draws else source.loader
        if loader is None:
            return
        from_a_thread = loader.in_thread and not self.thread.in_background
        if from_a_thread and all(draw[1] == STARTED for draw in draws):
            return  # The thread that drew the batch has counted it.
        several = len(draws) > 1 and len({draw[0] for draw in draws}) > 1
        if several or (self.optimizer_stepped and not loader.in_thread):
            source.loader = None
            self._close_each(draws)
            return
        if outcome == DELIVERED and loader.log.numbers[BATCHES]:
            inner_s = sum([draw[3] - draw[2] for draw in draws])
            loader.log.numbers[WRAPPER_S] += perf_counter() - asked - inner_s
        self.close(loader, outcome, asked, event)

    def _close_each(self, draws: list[Draw]) -> None:
        """Let each draw speak for itself, in a wrapper that joins loaders or that trains."""
        for loader, outcome, asked, arrived in draws:
            self.close(loader, outcome, asked, None, arrived)

    def _record(self, loader: WatchedLoader, outcome: int, asked: float, arrived: float) -> None:
        loader.add_wait(outcome, asked, arrived, self._is_plain(loader))
        if outcome != DELIVERED:
            return
        self._batches += 1
        self._validation_batches += not loader.trains
        loader.others_drawn = self._validation_batches if loader.trains else self._batches
        if loader in self._since_optimizer:
            self._since_optimizer.remove(loader)
        if torch.is_grad_enabled():
            self._since_optimizer.append(loader)
            if not loader.in_thread:
                self._limit.batches += 1
                if self.phases:
                    self.phases.log = loader.log

    def _is_plain(self, loader: WatchedLoader) -> bool:
        """Return whether the loader's open step has held no pass over another loader."""
        return loader.others_drawn == (self._validation_batches if loader.trains else self._batches)

    def _ends(self, loader: WatchedLoader) -> bool:
        """Return whether it is this loader's batches that the limit counts."""
        if loader.in_thread and self._limit.counts_steps:  # It is ahead of the training.
            return False
        if self._limit.tries:  # The script may validate on its way out.
            return bool(loader.log.numbers[STOPPED]) or loader.trains
        if loader.trains or self._any_loader_ends or self._most_steps[0] == STOP_NOW:
            return True
        # With no optimizer there is no training to wait for, as in a script that only predicts.
        return not self._limit.awaits_optimizer()
