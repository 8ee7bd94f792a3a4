"""Whether a change of settings makes a loader deliver the wrong data, or run out of room."""

from dataclasses import replace

from ...core.catalogue import without_shaping
from ...core.model import Audit
from ...core.settings import Settings
from ...runner.handle import Subject
from ..audit.audit import audit_subject
from ..audit.checklist import CHANGED_DATA, CHECKS, DELIVERY_CHECKS, listed
from ..contents.changes import ValueCheck
from ..engine.budget import Budget

SAFE_SHARE = 0.5
"""Of the free shared memory and of the descriptors: a queue that may take more is a risk."""
DEFAULT_PREFETCH = 2
_AUDIT_BUDGET_S = 3.0
_READING_S = 0.5
_WORSENED = ("duplicate-samples", "mutated-samples")
"""More workers make more copies, and workers that last keep more edits."""


class AuditCheck:
    """Audits changed loaders within a small budget, and holds them against the loader as given."""

    def __init__(self, given: Subject, budget: Budget) -> None:
        self._budget = budget
        self._given = given
        self._audits: dict[str, Audit] = {}
        self._values = ValueCheck(given, _READING_S)
        self._values_left_out: set[str] = set()

    def added_faults(self, changed: Subject) -> list[str]:
        """Return the codes of the faults that the change adds, or makes worse."""
        audit = self._audit(changed)
        if audit.samples is None:
            return [f"the audit did not run: {audit.reason}"]
        # A rare fault of contents may show in one short audit only. The values settle those.
        added = [
            code
            for code in _faults(audit)
            if code in DELIVERY_CHECKS
            and (code in _WORSENED or code not in _faults(self._audit(self._given)))
        ]
        if added:
            return added
        self._budget.announce("comparing the values")
        found = self._values.changes_in(changed)
        if found.unchecked:
            self._values_left_out.add(changed.case.label)
        return [f"{CHANGED_DATA} ({how})" for how in found.changes.values()][:1]

    def caveat(self, changed: Subject) -> str | None:
        """Return why a change that adds no fault cannot be called audited, or None if it can."""
        audit = self._audits.get(changed.case.label)
        values = ["some of its values"] * (changed.case.label in self._values_left_out)
        if audit is None or (audit.verdict == "sound" and not values):
            return None
        if audit.verdict == "faulty":
            return f"the loader has {listed(_faults(audit))} with or without it"
        unchecked = [CHECKS[code] for code, state in audit.coverage.items() if state == "unchecked"]
        return f"a short audit found no fault, but left out {listed(unchecked + values)}"

    def _audit(self, subject: Subject) -> Audit:
        if (label := subject.case.label) not in self._audits:
            self._budget.announce("auditing")
            subject = replace(subject, case=without_shaping(subject.case))
            self._audits[label] = audit_subject(subject, budget=Budget(_AUDIT_BUDGET_S))
        return self._audits[label]


def queued_batches(settings: Settings, epoch_batches: int | None) -> int:
    """Return how many batches a DataLoader with these settings holds in a full queue."""
    workers, each = settings.get("num_workers"), settings.get("prefetch_factor")
    queued = int(workers or 0) * int(each or DEFAULT_PREFETCH)
    return min(queued, epoch_batches or queued)


def _faults(audit: Audit) -> list[str]:
    return list(dict.fromkeys(f.code for f in audit.findings if f.severity != "note"))
