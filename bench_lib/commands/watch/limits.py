"""Finds out when `--steps` or `--seconds` is reached, and sets the step at which the job leaves."""

import sys
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...agent.watch.folder import (
    FIRST_STEP_AT,
    STEPS,
    STOP_NOW,
    State,
    WatchRequest,
    read_numbers,
    read_states,
)
from ...agent.watch.step_log import BATCHES, FIRST_ARRIVAL, LAST_ARRIVAL, STOPPED, TRAINS, StepLog
from .monitor import Monitor

LimitName = Literal["steps", "seconds"]

LOOK_EVERY_S = 0.1
_START_FACTOR = 10
_LEAST_START_S = 30.0
"""With `--seconds`, a job may take this long, or that many times the limit, to its first step."""
_START_S = 600.0
"""The same with `--steps` alone. Large models take minutes to load."""
_NOTICE_S = 30.0
"""After this long, a user wonders why a limit of a few steps has not ended the job."""
_STOPPED = (State.DUE, State.LEAVING, State.CAUGHT, State.JOINING, State.REFUSING, State.WAITING)


class _Count(NamedTuple):
    """The batches of one loader, or the training steps of one process."""

    first_at: float
    steps: float
    step_s: float


class Limits:
    """`most_steps[0]` is the number of steps after which the job's processes leave."""

    def __init__(
        self, folder: Path, request: WatchRequest, most_steps: Any, monitor: Monitor
    ) -> None:
        self.reached: LimitName | None = None
        self.stopping_s: float | None = None
        """How long the job should take to get to the limit. None if it takes no steps."""
        self._folder = folder
        self._request = request
        self._most_steps = most_steps
        self._monitor = monitor
        self._began = time.perf_counter()
        self._start_s = _START_S
        if request.seconds:
            self._start_s = max(_LEAST_START_S, _START_FACTOR * request.seconds)
        self._noticed = False
        self._never_began = False

    def check(self) -> None:
        logs = self._logs()
        steps = self._steps()
        counts = [_batches(log) for log in logs] or steps
        seconds = self._request.seconds
        now = time.perf_counter()
        if self.was_met():
            self.reached = "steps"
            self.stopping_s = 2 * max((count.step_s for count in counts), default=0.0)
        elif seconds and counts:
            first_at = min(count.first_at for count in counts + steps)
            if now > first_at + seconds or self._monitor.is_time_up:
                self.reached = "seconds"
                self._ask_to_stop(logs, steps)
        elif not steps:
            # Batches past the limit are those of a job that has an optimizer and never uses it.
            counted = [log for log in logs if log.numbers[BATCHES] <= self._most_steps[0]]
            if counted:
                self._began = max(self._began, *(log.numbers[LAST_ARRIVAL] for log in counted))
            self._check_start(now - self._began, has_batches=bool(logs))

    def was_met(self) -> bool:
        """Return whether one of the job's processes has come to the limit."""
        return bool(read_states(self._folder, *_STOPPED))

    def stepping_processes(self) -> set[int]:
        """Return the processes that have drawn batches or trained."""
        files = [*self._folder.glob("*.steps"), *self._folder.glob("*.progress")]
        return {int(path.stem.partition("-")[0]) for path in files}

    def warnings(self) -> tuple[str, ...]:
        """Say what the limit went by, if that was not batches."""
        if self._never_began:
            return (
                f"The job took no training step in {self._start_s:g} s, so it was ended. With "
                f"--seconds S, it has {_START_FACTOR} x S to get to its first.",
            )
        at_a_batch = any(log.numbers[STOPPED] for log in self._logs())
        if self.reached == "steps" and not at_a_batch:
            return (
                "No batch was seen to reach the training loop, so --steps counted optimizer "
                "steps or, failing those, backward passes.",
            )
        return ()

    def _check_start(self, idle_s: float, has_batches: bool) -> None:
        name: LimitName = "seconds" if self._request.seconds else "steps"
        if idle_s > self._start_s:
            self.reached = name
            self._never_began = True
            self._most_steps[0] = STOP_NOW
            self.stopping_s = 0.0 if has_batches else None
        elif idle_s > _NOTICE_S and not self._noticed:
            self._noticed = True
            print(
                f"dlbench: --{name} has had no training step to count for {_NOTICE_S:g} s. "
                f"Without one, the job is ended after {self._start_s:g} s.",
                file=sys.stderr,
            )

    def _ask_to_stop(self, logs: list[StepLog], steps: list[_Count]) -> None:
        """Have all ranks leave at the same step, so that none is left waiting in a collective."""
        training = [_batches(log) for log in logs if log.numbers[TRAINS]] or steps
        ahead = max(training, key=lambda count: count.steps, default=None)
        agreed = ahead and self._monitor.agree_on(ahead.steps + 2, ahead.step_s)
        if not ahead or not (agreed or len(self.stepping_processes()) > 1):
            self._most_steps[0] = STOP_NOW
            counts = [_batches(log) for log in logs] or steps
            self.stopping_s = 2 * max(count.step_s for count in counts)
            return
        last = agreed or ahead.steps + 2 + int(LOOK_EVERY_S / max(ahead.step_s, 1e-6))
        self._most_steps[0] = min(self._most_steps[0], last)
        self.stopping_s = 2 * max(last - ahead.steps, 1) * ahead.step_s

    def _logs(self) -> list[StepLog]:
        logs = (StepLog(read_numbers(path)) for path in self._folder.glob("*.steps"))
        return [log for log in logs if log.numbers[BATCHES]]

    def _steps(self) -> list[_Count]:
        now = time.perf_counter()
        counts = []
        for numbers in map(read_numbers, self._folder.glob("*.progress")):
            if steps := numbers[STEPS]:
                first_at = numbers[FIRST_STEP_AT]
                counts.append(_Count(first_at, steps, (now - first_at) / steps))
        return counts


def _batches(log: StepLog) -> _Count:
    batches = log.numbers[BATCHES]
    return _Count(log.numbers[FIRST_ARRIVAL], batches, log.span_s / batches)
