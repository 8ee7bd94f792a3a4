"""How each command's entry begins, and how it ends if the loader gives no figure."""

from dataclasses import replace
from typing import Any, TypeVar

from .. import catalogue
from ..errors import InvalidError, LoaderError, UnsupportedError
from ..model import Entry
from ..trials.handle import Subject

Kind = TypeVar("Kind", bound=Entry)

SETBACKS = (UnsupportedError, InvalidError, LoaderError)
"""What ends one case and lets the others go on. Wrong usage ends the command."""


def begun(kind: type[Kind], subject: Subject, **fields: Any) -> Kind:
    case = subject.case
    settings = catalogue.all_settings(case)
    return kind(case.target, case.label, settings, "ok", in_process=subject.in_process, **fields)


def ended_by(setback: Exception, entry: Kind) -> Kind:
    if isinstance(setback, LoaderError):
        return replace(entry, status="failed", reason=str(setback), detail=setback.detail or None)
    if isinstance(setback, InvalidError):
        return replace(entry, status="invalid", reason=str(setback))
    return replace(entry, status="unsupported", reason=str(setback))
