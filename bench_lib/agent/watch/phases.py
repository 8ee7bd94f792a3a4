"""Times the parts of a step before and after its backward pass, on a job with several ranks.

Ranks wait for each other in the backward pass, so their whole steps are equally long. The one that
is late shows in the parts around it.
"""

from time import perf_counter
from typing import Any

from .device_clock import DeviceClock
from .step_log import AFTER_BACKWARD, FORWARD, LAST_ARRIVAL, StepLog


class Phases:
    def __init__(self, device: DeviceClock | None) -> None:
        self.log: StepLog | None = None
        """That of the batch whose step is open."""
        self._device = device
        self._backward_end: tuple[float, Any] | None = None

    def before_backward(self) -> None:
        if (log := self.log) and not self._backward_end:
            arrival = self._device and self._device.last_arrival(log)
            self._add(log, FORWARD, log.numbers[LAST_ARRIVAL], arrival)

    def after_backward(self) -> None:
        if self.log:
            self._backward_end = perf_counter(), self._device and self._device.mark()

    def end_step(self) -> None:
        if self.log and self._backward_end:
            self._add(self.log, AFTER_BACKWARD, *self._backward_end)
        self.log = self._backward_end = None

    def _add(self, log: StepLog, phase: int, began: float, event: Any) -> None:
        if self._device and event is not None:
            self._device.add_phase(log, log.place_of(phase), event)
        else:
            log.numbers[log.place_of(phase)] = perf_counter() - began
