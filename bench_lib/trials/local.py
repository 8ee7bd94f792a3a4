"""A trial in this very process, for pytest-benchmark and for loaders that are already live."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..timing.readings import Closing
from ..timing.resources import ProcessTree
from ..timing.stopwatch import Stopwatch
from .failures import classify
from .handle import Reading, TrialHandle
from .targets import Build


class _LocalTrial:
    def __init__(self, build: Build) -> None:
        self._stopwatch = Stopwatch(build)
        self.tree = ProcessTree(os.getpid())
        self.watch_memory = False
        self.closed = False

    def order(self, name: str, reading: type[Reading], **arguments: Any) -> Reading:
        self.closed = name == "close"
        with _classified():
            answer: Reading = getattr(self._stopwatch, name)(**arguments)
        return answer


@contextmanager
def local_trial(prepare: Callable[[], Build]) -> Iterator[TrialHandle]:
    with _classified():
        trial = _LocalTrial(prepare())
    try:
        yield trial
    finally:
        if not trial.closed:
            with suppress(Exception):  # The error that brought us here is the one to report.
                trial.order("close", Closing)


@contextmanager
def _classified() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise classify(error) from None
