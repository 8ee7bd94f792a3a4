"""How each command's entry begins, and how it ends if the loader gives no figure."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ...agent.simulation import DescribeSimulation
from ...core import catalogue
from ...core.buckets import Shaping
from ...core.model import Entry
from ...errors import InvalidError, LoaderError, UnsupportedError
from ...runner.handle import Subject, as_one_rank

Kind = TypeVar("Kind", bound=Entry)

CASE_ERRORS = (UnsupportedError, InvalidError, LoaderError)
"""What ends one case and lets the others go on. Wrong usage ends the command."""


def new_entry(kind: type[Kind], subject: Subject, **fields: Any) -> Kind:
    case = subject.case
    settings = catalogue.all_settings(case)
    fields |= {"in_process": subject.in_process, "simulated_latency_s": _simulated_latency(subject)}
    if subject.has_bucket:
        fields["s3"] = Shaping.of(case.settings)
    return kind(case.target, case.label, settings, "ok", **fields)


def _simulated_latency(subject: Subject) -> float | None:
    """Return the latency that dlbench adds. Only a trial can tell if the function takes it."""
    if not (latency := subject.case.settings.get("latency")):
        return None
    if subject.case.built_in:
        return float(latency)
    with suppress(*CASE_ERRORS), as_one_rank(subject).start() as trial:
        return trial.request(DescribeSimulation()).latency_s
    return None


def with_error(error: Exception, entry: Kind) -> Kind:
    if isinstance(error, LoaderError):
        return replace(entry, status="failed", reason=str(error), detail=error.detail or None)
    if isinstance(error, InvalidError):
        return replace(entry, status="invalid", reason=str(error))
    return replace(entry, status="unsupported", reason=str(error))
