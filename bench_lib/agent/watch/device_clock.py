"""Measures how long a CUDA device idles while the host waits, with no synchronisation.

An event is queued before each wait and one after it. While the device still has earlier work, it
passes both at once; so the time between them is the time for which it had run dry.
"""

from collections import deque
from typing import Any, NamedTuple

from .step_log import DEVICE_SPAN_S, DEVICE_WAIT_S, WAITING, StepLog

_MOST_PENDING = 1024


class _Stretch(NamedTuple):
    """The time between two events, which is to be logged once the device has passed them."""

    log: StepLog
    place: int | None
    began: Any
    ended: Any
    last_wait: Any = None
    """If it is a wait, the event that ended the one before."""


class DeviceClock:
    """`cuda` is the module `torch.cuda`."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self.device: int | None = None
        """The one that the script uses, once it does."""
        self._marks = 0
        self._pending: deque[_Stretch] = deque(maxlen=_MOST_PENDING)
        self._last: dict[StepLog, Any] = {}

    def mark(self) -> Any:
        """Queue an event on the stream that the script uses. None if it uses no device."""
        cuda = self._cuda
        if self.device is None:
            if not cuda.is_initialized():
                return None
            self._marks += 1
            if self._marks & (self._marks - 1) == 0:
                self.device = self._device_in_use()
        if self.device is None or self._is_capturing():
            return None
        event = cuda.Event(enable_timing=True)
        event.record(cuda.current_stream(self.device))
        return event

    def add_wait(self, log: StepLog, asked: Any, delivered: bool) -> None:
        """End the wait that began at the event `asked`, and log those the device has passed."""
        if (arrived := self.mark()) is None:
            return
        if (before := self._last.get(log)) is not None:
            place = log.place_of(WAITING) if delivered else None
            self._pending.append(_Stretch(log, place, asked, arrived, before))
        self._last[log] = arrived
        self.collect()

    def add_phase(self, log: StepLog, place: int, began: Any) -> None:
        """End a part of a step that began at this event."""
        if (ended := self.mark()) is not None:
            self._pending.append(_Stretch(log, place, began, ended))

    def last_arrival(self, log: StepLog) -> Any:
        return self._last.get(log)

    def restart(self) -> None:
        """Leave the open step out, as the watcher has held it up."""
        self._last.clear()

    def collect(self) -> None:
        pending = self._pending
        while pending and all(event is None or event.query() for event in pending[0][2:]):
            log, place, began, ended, last_wait = pending.popleft()
            seconds = max(began.elapsed_time(ended), 0) / 1000
            if place is not None:
                log.numbers[place] = seconds
            if last_wait is not None:
                log.numbers[DEVICE_WAIT_S] += seconds
                log.numbers[DEVICE_SPAN_S] += max(last_wait.elapsed_time(ended), 0) / 1000

    def _device_in_use(self) -> int | None:
        """An event on any other device would create a context there."""
        reserved = {n: self._cuda.memory_reserved(n) for n in range(self._cuda.device_count())}
        device = max(reserved, key=reserved.__getitem__)
        return device if reserved[device] else None

    def _is_capturing(self) -> bool:
        current = self._cuda.current_device() == self.device
        return bool(current and self._cuda.is_current_stream_capturing())
