"""Ends the script from within, between two steps, so that its own clean-up runs.

`WaitTimer` ends it at a batch. Where no watched loader feeds the training, this counts optimizer
steps instead, and with no optimizer to count, backward passes. Where only some ranks draw batches,
`LastStep` has all of them leave before the same optimizer step.
"""

import atexit
import gc
import multiprocessing
import os
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ...system.reaper import is_running
from ...system.threads import in_main_thread
from .folder import FIRST_STEP_AT, STEPS, State, create_numbers, read_states, write_state
from .last_step import LastStep

_MOST_TRIES = 3
"""A script may catch the exit once or twice on its way out. One that does so more often loops."""
_MOST_ACCUMULATED = 1024
"""An optimizer that has not stepped in this many backward passes is not in use."""
_MOST_STEPS_ON_A_BATCH = 100
"""GANs and PPO take a few steps on each batch. Past this many, no other batch is expected."""
_LOOK_EVERY_S = 0.05


class LimitReached(SystemExit):
    """What the script gets at the limit. Its code is 0."""


_thread = threading.local()


def train_in_this_thread() -> None:
    """Have this thread count as the main one does, since a framework runs the script in it."""
    _thread.trains = True


def in_training_thread() -> bool:
    return in_main_thread() or hasattr(_thread, "trains")


def is_torchruns_rank() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and multiprocessing.parent_process() is None


class Limit:
    """`steps[0]` is the number of steps after which the script is ended."""

    def __init__(self, folder: Path, steps: Any) -> None:
        self.steps = steps
        self.batches = 0
        """Those that the main thread has drawn with gradients on."""
        self._batches_at_last_step = 0
        self.steps_are_compiled = False
        """The compiler has swallowed the optimizer's hooks."""
        self.tries = 0
        self._folder = folder
        self._pid = os.getpid()
        self._optimizer_steps: dict[int, int] = {}
        """By the optimizer's id, since the last batch."""
        self._backward_passes = 0
        self._accumulated = 0
        """Backward passes since the last optimizer step."""
        self._has_optimizer: bool | None = None
        self._progress: Any = None
        self._exiting = False
        self._last_step = LastStep(folder, steps)

    @property
    def counts_steps(self) -> bool:
        return self._progress is not None

    def before_optimizer_step(self, optimizer: Any) -> None:
        self._has_optimizer = True
        self._accumulated = 0
        self._forget_if_fed()
        done = self._optimizer_steps.get(id(optimizer), 0)
        self._optimizer_steps[id(optimizer)] = done + 1
        self._report(done + 1)
        self._last_step.note_work(self.batches > 0)
        if self._is_past(done):
            self.stop(may_end_thread=True)
        if self._last_step.is_past(optimizer):
            self._leave(may_end_thread=True)

    def before_backward(self) -> None:
        self._forget_if_fed()
        done = self._backward_passes
        self._backward_passes += 1
        self._accumulated += 1
        self._last_step.note_work(self.batches > 0)
        if self.steps_are_compiled or not self._has_optimizer:
            self._report(done + 1)
        if self._is_past(done) and (self.steps_are_compiled or not self.awaits_optimizer()):
            self.stop(may_end_thread=True)

    def awaits_optimizer(self) -> bool:
        """Return whether the script has an optimizer that can be expected to step."""
        if self.steps_are_compiled:
            return True
        if self._has_optimizer is None:
            kinds = set(map(type, gc.get_objects()))
            self._has_optimizer = any(issubclass(kind, torch.optim.Optimizer) for kind in kinds)
        return self._has_optimizer and self._accumulated <= _MOST_ACCUMULATED

    def stop(self, may_end_thread: bool) -> None:
        """End the script at this process's limit, unless other ranks need it to go on a little."""
        can_agree = bool(self._has_optimizer) and not self.steps_are_compiled
        if self.tries or not self._last_step.puts_off(can_agree):
            self._leave(may_end_thread)

    def _leave(self, may_end_thread: bool) -> None:
        """Raise `LimitReached`, unless the script is already cleaning up.

        A thread that only prefetches must go on, since the main one would wait for it for ever.
        """
        if self._is_leaving():
            return
        if not in_training_thread():
            if not self.tries:
                self._tell(State.DUE)
            if may_end_thread:
                raise LimitReached(0)
            return
        if not self.tries and in_main_thread():
            # This runs before Python waits for the script's threads, and `atexit` only after.
            threading._register_atexit(self._on_main_thread_end)  # type: ignore[attr-defined]
        self.tries += 1
        raise self._new_exit()

    def wait_for_other_ranks(self) -> None:
        """Outlast the ranks that are still saving, since torchrun kills them if this one fails."""
        busy = State.LEAVING, State.CAUGHT, State.JOINING, State.INTERRUPTED
        if not is_torchruns_rank() or self._pid not in read_states(self._folder, *busy):
            return
        self._tell(State.WAITING)
        while any(map(is_running, read_states(self._folder, *busy))):
            time.sleep(_LOOK_EVERY_S)
        self._tell(State.LEAVING)

    def _new_exit(self) -> LimitReached:
        error = LimitReached(0)
        if self.tries > _MOST_TRIES:
            self._tell(State.REFUSING)
        else:
            self._tell(State.LEAVING)
            weakref.finalize(error, self._on_exit_dropped, self.tries).atexit = False
        return error

    def _on_exit_dropped(self, tries: int) -> None:
        if tries == self.tries and not self._exiting and os.getpid() == self._pid:
            self._tell(State.CAUGHT)

    def _is_leaving(self) -> bool:
        """Return whether the script is in its exit handlers, or in the clean-up after the limit."""
        error = sys.exception()
        while error is not None and not isinstance(error, LimitReached):
            error = error.__context__
        return error is not None or not threading.current_thread().is_alive()

    def _is_past(self, done: int) -> bool:
        """Return whether this many steps since the last batch are past the limit."""
        most_steps: float = self.steps[0]
        if 0 < self.batches <= most_steps:
            return done >= max(most_steps, _MOST_STEPS_ON_A_BATCH)
        # A step on a fresh batch is always finished: the next draw is the better place to stop.
        return done >= max(most_steps, 1)

    def _forget_if_fed(self) -> None:
        if self.batches != self._batches_at_last_step:
            self._batches_at_last_step = self.batches
            self._optimizer_steps.clear()
            self._backward_passes = 0

    def _report(self, steps: int) -> None:
        if self._progress is None:
            try:
                self._progress = create_numbers(self._folder / f"{self._pid}.progress", 2)
            except OSError:
                self._progress = [0.0, 0.0]
            self._progress[FIRST_STEP_AT] = time.perf_counter()
        self._progress[STEPS] = steps

    def _on_main_thread_end(self) -> None:
        if os.getpid() == self._pid:  # A child that the clean-up forked inherits this call.
            self._exiting = True
            self._tell(State.JOINING)
            atexit.register(self._tell, State.LEAVING)

    def _tell(self, state: State) -> None:
        with suppress(OSError):
            write_state(self._folder, self._pid, state)
