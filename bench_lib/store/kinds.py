"""The table of result kinds. Commands, storage, printing and the dashboard follow from it."""

from dataclasses import dataclass

from ..core.model import (
    Audit,
    Bisection,
    Comparison,
    Diagnosis,
    Entry,
    Release,
    Result,
    Standing,
    Tuning,
)
from ..core.watched import WatchedRun


@dataclass(frozen=True)
class Kind:
    """What one command stores, and what shows it.

    The view and the page are given by name, so that they are imported only when they are needed.
    """

    entry_type: type[Entry]
    folder: str
    """Its folder under `results/`."""
    list_key: str | None
    """The JSON key that lists its entries. With None it has one, whose keys stand at the top."""
    view: str
    """`module:function` in report/. It takes the list of entries, or the only entry."""
    page: str | None
    """Its module in report/dashboard/sections/. With None it feeds the pages of series."""


COMMAND_KINDS = {
    "run": Kind(Result, "runs", "results", "terminal:results_view", None),
    "compare": Kind(
        Comparison, "comparisons", "comparisons", "terminal:comparisons_view", "comparisons"
    ),
    "gate": Kind(Comparison, "comparisons", "comparisons", "gate_text:gate_view", "comparisons"),
    "bisect": Kind(Bisection, "bisections", None, "bisection_text:bisection_view", "history"),
    "audit": Kind(Audit, "audits", None, "audit_text:audit_view", "audits"),
    "diagnose": Kind(Diagnosis, "diagnoses", None, "diagnosis_text:diagnosis_view", "diagnoses"),
    "tune": Kind(Tuning, "diagnoses", None, "tuning_text:tuning_view", "diagnoses"),
    "watch": Kind(WatchedRun, "watched", None, "watch_text:watch_view", "watched"),
    "league": Kind(Standing, "league", "standings", "league_text:league_view", "league"),
}
"""By the name of the command, which is the function `NAME` in `cli/NAME.py`."""

KINDS = COMMAND_KINDS | {
    "pytest": COMMAND_KINDS["run"],
    "releases": Kind(Release, "releases", "releases", "releases_text:releases_view", "releases"),
}
"""By a record's `command`. pytest's records are stored inside pytest-benchmark's own files."""
