"""Passes each order of a trial to the part that carries it out."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from ..model import Case
from ..timing.rehearsal import rehearse
from ..timing.stopwatch import Stopwatch
from .targets import Build, expectation

_HEARTBEAT_S = 0.1


class Servant:
    def __init__(
        self, case: Case, build: Build, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self._case, self._build, self._heartbeat = case, build, heartbeat
        self._stopwatch = Stopwatch(build, heartbeat)
        self._next_heartbeat = 0.0
        self._held = ExitStack()

    def obey(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == "rehearse":
            return rehearse(self._build, self._heartbeat, self._held, **arguments)
        if name == "release":
            return self._held.close()
        if name == "examine":
            from ..probe.examiner import examine

            return examine(self._build, self._heartbeat, **arguments)
        part: object
        if name in ("check_names", "run_check"):
            from .. import conformance

            part = conformance
        else:
            part = self._stopwatch if hasattr(Stopwatch, name) else self._witness
        return getattr(part, name)(**arguments)

    @cached_property
    def _witness(self) -> Any:
        from ..witness.witness import Witness

        return Witness(self._build, partial(expectation, self._case), self._beat_if_due)

    def _beat_if_due(self) -> None:
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._heartbeat()
            self._next_heartbeat = now + _HEARTBEAT_S
