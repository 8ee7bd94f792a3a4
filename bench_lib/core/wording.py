"""Lets a message name an option, a setting or a command before it is known who reads it.

`option`, `setting` and `command` return a term: a marked piece of text that holds the name for
both kinds of reader. So a message stays a string, which can be joined, raised and sent as JSON.
The front end chooses with `as_flags` or `as_keywords`, which touch nothing but the terms.
A message that only the command line can reach needs no terms.
"""

import dataclasses
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

from ..errors import UsageError

Wording: TypeAlias = Callable[[str], str]
Data = TypeVar("Data")
_Parameters = ParamSpec("_Parameters")

# Unicode reserves these code points for a program's own use, so users' text has none.
_START, _OR, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_TERM = re.compile(f"{_START}(?P<flags>.*?){_OR}(?P<keywords>.*?){_END}", re.DOTALL)


def term(flags: str, keywords: str) -> str:
    """Name something as the command line does, and as Python does."""
    return f"{_START}{flags}{_OR}{keywords}{_END}"


def option(name: str, value: object = None) -> str:
    """Name a keyword of the Python interface, and its flag. The value True is a switch."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return term(flag, f"`{name}`")
    if value is True:
        return term(flag, f"{name}=True")
    return term(f"{flag} {value}", f"{name}={value}")


def setting(key: str, *values: str | int, placeholder: str = "") -> str:
    """Name a setting with a value, a sweep of values, or a placeholder such as `NAME`."""
    typed = ",".join(map(str, values)) or placeholder
    if len(values) > 1:
        literal = repr(list(values))
    elif values:
        literal = repr(values[0])
    else:
        literal = placeholder or "..."
    return term(f"--set {key}={typed}", f"settings={{{key!r}: {literal}}}")


def command(name: str) -> str:
    """Name a command, and the function of the same name."""
    return term(f"`dlbench {name}`", f"`bench_lib.{name}`")


def as_flags(data: Data) -> Data:
    """Word the terms in a text, or anywhere in a result, for the command line and stored files."""
    worded: Data = _worded(data, "flags")
    return worded


def as_keywords(data: Data) -> Data:
    """Word the terms in a text, or anywhere in a result, for a caller in Python."""
    worded: Data = _worded(data, "keywords")
    return worded


def for_python(function: Callable[_Parameters, Data]) -> Callable[_Parameters, Data]:
    """Word what `function` returns, and any `UsageError` that it raises, with keywords."""

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> Data:
        try:
            return as_keywords(function(*arguments, **keywords))
        except UsageError as error:
            error.args = as_keywords(error.args)
            raise

    return call


def _worded(data: Any, reader: str) -> Any:
    """Return a worded copy, or `data` itself if it holds no term."""
    if isinstance(data, str):
        return _TERM.sub(lambda found: found[reader], data) if _START in data else data
    if isinstance(data, list | tuple):
        changes = _changes(dict(enumerate(data)), reader)
        if changes:
            return type(data)(changes.get(place, item) for place, item in enumerate(data))
    elif isinstance(data, dict):
        if changes := _changes(data, reader):
            return data | changes
    elif dataclasses.is_dataclass(data) and not isinstance(data, type):
        fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
        if changes := _changes(fields, reader):
            return dataclasses.replace(data, **changes)
    return data


def _changes(parts: dict[Any, Any], reader: str) -> dict[Any, Any]:
    worded = {key: _worded(part, reader) for key, part in parts.items()}
    return {key: part for key, part in worded.items() if part is not parts[key]}


def in_words(name: str) -> str:
    """Name a field within a sentence, where `.` for a bare tensor would not be understood."""
    if name in ("", "."):
        return "the batch"
    return f"field {name}" if name.replace(".", "").isdigit() else name
