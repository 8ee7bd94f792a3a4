"""Follows a running job from a thread: shows its figures, and keeps in touch with other nodes.

A slow file system or a full pipe then holds up only this thread, and never a signal for the job.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ...agent.watch.guard import describe_fault
from .meeting import BEAT_S, Meeting
from .membership import membership
from .progress import Pace, Tallies, Tally
from .trackers import Tracker

_SHOW_EVERY_S = 5.0
"""Often enough to follow by eye, and seldom enough to leave the job's own output readable."""
_LOOK_EVERY_S = 0.25
_LAST_UPLOAD_S = 60.0
"""For trackers to send what they still hold. MLflow may first have to create its database."""
_HURRIED_UPLOAD_S = 5.0
"""The same after a failure or a signal, when a scheduler waits, or will soon kill dlbench."""
_NOTICE_S = 2 * BEAT_S
"""Within this time, every node has seen the step that one of them chose for `--seconds`."""


class Monitor:
    """`results` is the folder in which nodes may meet, or None if nothing is to be written."""

    def __init__(
        self, folder: Path, results: Path | None, live: bool, log_to: Sequence[str]
    ) -> None:
        self.meeting: Meeting | None = None
        self.is_time_up = False
        """Another node has reached `--seconds`."""
        self.trackers = [Tracker(target) for target in dict.fromkeys(log_to)]
        self._folder = folder
        self._results = results
        self._live = live
        self._tallies = Tallies(folder)
        self._began = self._moved = time.monotonic()
        self._pace = Pace()
        self._fault: str | None = None
        self._job_ended = threading.Event()
        self._closed = threading.Event()
        self._caught_up = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def agree_on(self, step: float, step_s: float) -> float | None:
        """Return a step at which all nodes can stop, or None if this one has all the ranks."""
        if not (self.meeting and self._has_other_nodes(self._tallies.read())):
            return None
        return self.meeting.agree_on(math.ceil(step + _NOTICE_S / max(step_s, 1e-6)))

    def end_job(self, in_a_hurry: Callable[[], bool]) -> list[str]:
        """Send the last figures, and return warnings about what failed. The beats go on."""
        ended = time.monotonic()
        self._job_ended.set()
        self._caught_up.wait(_HURRIED_UPLOAD_S)
        trackers, self.trackers = self.trackers, []
        for tracker in trackers:
            tracker.end()
        while any(tracker.process.poll() is None for tracker in trackers):
            if time.monotonic() - ended > (_HURRIED_UPLOAD_S if in_a_hurry() else _LAST_UPLOAD_S):
                break
            time.sleep(_LOOK_EVERY_S)
        return list(filter(None, [self._fault, *(tracker.close() for tracker in trackers)]))

    def close(self) -> None:
        self._closed.set()
        self._job_ended.set()
        for tracker in self.trackers:  # The job could not start.
            tracker.close()
        if self._thread.is_alive():
            self._thread.join(BEAT_S)
        if self.meeting:
            self.meeting.leave()

    def _follow(self) -> None:
        next_beat, next_show = 0.0, self._began + _SHOW_EVERY_S
        while not self._closed.is_set():
            now = time.monotonic()
            is_last = self._job_ended.is_set() and not self._caught_up.is_set()
            try:
                self._join()
                if self.meeting and (now >= next_beat or is_last):
                    next_beat = now + BEAT_S
                    self.meeting.beat(self._tallies.read())
                    self.is_time_up = self.meeting.last_step() is not None
                if (now >= next_show or is_last) and not self._caught_up.is_set():
                    next_show = now + _SHOW_EVERY_S
                    self._show(is_last)
            except Exception as error:  # The other nodes count on the next beat.
                fault = f"dlbench could not always follow the running job. {describe_fault(error)}"
                self._fault = self._fault or fault
            if is_last:
                self._caught_up.set()
            (self._closed if self._caught_up.is_set() else self._job_ended).wait(_LOOK_EVERY_S)

    def _join(self) -> None:
        if self._results and not self.meeting and (member := membership(self._folder)):
            self.meeting = Meeting(self._results, member, self._began)

    def _show(self, is_last: bool) -> None:
        if not (self._live or self.trackers):
            return
        tallies = self._tallies.read()
        if self.meeting and (self._has_other_nodes(tallies) or not tallies):
            if self.meeting.member.node:
                return
            tallies += [tally for tally in self.meeting.others_tallies() if tally.world_size > 1]
        if figures := self._pace.figures(tallies):
            self._moved = time.monotonic()
            values = {key: value for key, value in figures._asdict().items() if value is not None}
            step = values.pop("batches")
            for tracker in self.trackers:
                tracker.send(step, values)
        if self._live and not is_last:
            idle = f"no training batch for {time.monotonic() - self._moved:.0f} s"
            with suppress(OSError):
                sys.stderr.write(f"dlbench: {figures.line() if figures else idle}\n")

    @staticmethod
    def _has_other_nodes(tallies: Sequence[Tally]) -> bool:
        return any(tally.world_size > len(tallies) for tally in tallies)
