"""Notes the errors that a loader catches and the warnings that it logs, while it makes a batch."""

import inspect
import logging
import queue
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ...introspect.handlers import Action, handler_of
from ...introspect.user_code import CodePlace, is_users_file
from .readings import Incident, IncidentKind

_MOST_PLACES = 32
_MOST_HELD = 256
"""An exception keeps its frames alive, so older ones are judged and let go."""
_LONGEST_TEXT = 200
_NEVER_ERRORS = (StopIteration, StopAsyncIteration, GeneratorExit, ImportError, queue.Empty)
_ENDS_OF_DATA = (EOFError, IndexError)
_AN_END = re.compile("End|Stop|Done|Exhaust|Finish")
_SAMPLE_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")
_ASKED_FOR = (
    *(LookupError, AttributeError, TypeError, ArithmeticError),
    *(FileNotFoundError, FileExistsError, EOFError),
)
"""Code often tries a thing and catches one of these, in place of asking first."""
_ABOUT_THE_CODE = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)
_OWN_FOLDER = f"{Path(__file__).parents[2]}/"


@dataclass
class _Raised:
    """An exception, at the outermost frame that it has reached."""

    error: BaseException
    code: CodeType
    line: int
    logged: bool = False
    run_again: bool = False
    """Its line was run again before its function returned."""


class IncidentLog:
    def __init__(self) -> None:
        self._incidents: dict[tuple[str, str], Incident] = {}
        self._raised: dict[int, _Raised] = {}
        """The latest exceptions, by their id."""
        self._latest: dict[FrameType, _Raised] = {}
        """The last exception of each running frame that has met one."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Trace this thread, and hear the warnings of all. They are counted, and not shown."""
        tracer, make_record = sys.gettrace(), logging.getLogRecordFactory()

        def noted_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
            record = make_record(*arguments, **keywords)
            if record.levelno >= logging.WARNING:
                self._heard(record.pathname, record.lineno, _message_of(record))
            return record

        with warnings.catch_warnings():
            warnings.simplefilter("always", append=True)  # The user's own filters go first.
            warnings.showwarning = self._on_warning
            logging.setLogRecordFactory(noted_record)
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(tracer)
                logging.setLogRecordFactory(make_record)
                self._settle(keep=0)
                self._latest.clear()

    def add(self, incident: Incident) -> None:
        if known := self._incidents.get(incident.key):
            self._incidents[incident.key] = known.with_more(incident.count)
        elif len(self._incidents) < _MOST_PLACES:
            self._incidents[incident.key] = incident

    @property
    def incidents(self) -> list[Incident]:
        return list(self._incidents.values())

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "line" and (latest := self._latest.get(frame)):
            latest.run_again |= frame.f_lineno == latest.line
        elif event == "return" and frame in self._latest:
            del self._latest[frame]
            frame.f_trace_lines = False
        if event != "exception" or issubclass(argument[0], _NEVER_ERRORS):
            return
        error = argument[1]
        handled = self._raised.get(id(error.__context__))
        is_new = id(error) not in self._raised
        if handled and is_new and handled.code is frame.f_code:  # Its handler raises another.
            del self._raised[id(handled.error)]
        raised = self._raised.setdefault(id(error), _Raised(error, frame.f_code, frame.f_lineno))
        raised.code, raised.line = frame.f_code, frame.f_lineno
        self._latest[frame] = raised
        frame.f_trace_lines = True
        self._settle(keep=_MOST_HELD)

    def _settle(self, keep: int) -> None:
        """Judge the oldest exceptions, which got no further."""
        while len(self._raised) > keep:
            raised = self._raised.pop(next(iter(self._raised)))
            if kind := _kind_of(raised):
                text = _shortened(f"{type(raised.error).__name__}: {raised.error}")
                self.add(Incident(kind, _place(raised.code.co_filename, raised.line), text))

    def _on_warning(
        self, message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        if not issubclass(category, _ABOUT_THE_CODE):
            self._heard(filename, lineno, str(message))

    def _heard(self, file: str, line: int, text: str) -> None:
        if raised := self._raised.get(id(sys.exception())):
            raised.logged = True  # It is shown once, as that exception.
        elif not (file.startswith(_OWN_FOLDER) or "/torch/utils/data/" in file):
            self.add(Incident("logged", _place(file, line), _shortened(text)))


def _kind_of(raised: _Raised) -> IncidentKind | None:
    """Return what became of an exception, or None if it is how the code works."""
    error, file, was_logged = raised.error, raised.code.co_filename, raised.logged
    own = is_users_file(file)
    # A library loses samples in the generators of a pipeline. Its other handlers are its affair.
    in_a_pipeline = _is_a_library(file) and raised.code.co_flags & inspect.CO_GENERATOR
    if not (own or in_a_pipeline or was_logged):
        return None
    handler = handler_of(file, raised.line, tuple(k.__name__ for k in type(error).__mro__))
    if handler is None:
        return "logged" if was_logged else None
    if handler.action == "retries":
        return "retried" if raised.run_again else "replaced"
    if handler.action == "tries elsewhere":
        return "retried"
    loses = handler.action in ("skips", "ends")
    if not own:
        return (
            "skipped"
            if loses and (was_logged or handler.broad)
            else "logged"
            if was_logged
            else None
        )
    if was_logged or handler.broad or not _is_control_flow(error, raised.code, handler.action):
        return "skipped" if loses else "replaced"
    return "expected"


def _is_control_flow(error: BaseException, code: CodeType, action: Action) -> bool:
    """Judge an exception that the user's own code catches by name."""
    if action == "ends" and (
        isinstance(error, _ENDS_OF_DATA) or _AN_END.search(type(error).__name__)
    ):
        return True
    if not (isinstance(error, _ASKED_FOR) or type(error) is ValueError):
        return False
    if action == "substitutes":
        return isinstance(error, LookupError)
    # A helper's None may be a value. In these places, it is a sample that does not come.
    gives_samples = code.co_flags & inspect.CO_GENERATOR or code.co_name in _SAMPLE_METHODS
    return action == "falls back" or not gives_samples


@cache
def _is_a_library(file: str) -> bool:
    in_stdlib = file.startswith(sysconfig.get_path("stdlib")) and "-packages/" not in file
    return not (in_stdlib or file.startswith((_OWN_FOLDER, "<")))


def _place(file: str, line: int) -> str:
    _, installed, within = file.rpartition("-packages/")
    return f"{within}:{line}" if installed else str(CodePlace(file, line, line))


def _message_of(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError):  # Its arguments do not fit, which logging itself survives.
        return str(record.msg)


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[: _LONGEST_TEXT - 3]}..."
