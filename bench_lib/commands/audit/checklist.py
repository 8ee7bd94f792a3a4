"""The audit's checks and what became of each. One stays unchecked until a judge says otherwise."""

from collections.abc import Collection
from dataclasses import replace

from ...core.model import AuditVerdict, Coverage, Finding
from ...core.wording import option
from ...errors import unknown_name

STORAGE_FAULTS = "storage-faults"
DELIVERY_CHECKS = {
    "duplicate-samples": "repeats",
    "missing-samples": "losses",
    "unsteady-epochs": "steady epochs",
    "swallowed-errors": "caught errors",
    "uneven-ranks": "the ranks' lengths",
    "unlike-datasets": "the ranks' datasets",
    "wrong-content": "changes by workers or ranks",
    "mutated-samples": "edits to stored samples",
    "reused-buffer": "reused buffers",
    "non-finite-values": "non-finite values",
    "frozen-shuffle": "the shuffle",
    "replayed-epoch": "replayed passes",
    "poor-mixing": "the mixing of classes",
    "repeated-randomness": "random draws",
    "bad-resume": "resuming",
    "slow-resume": "the cost of resuming",
    STORAGE_FAULTS: "the bucket's faults",
}
CONTENT_CHECKS = {
    "end-token-masked": "end tokens",
    "doubled-special-token": "special tokens",
    "shifted-labels": "the labels' shift",
    "empty-labels": "empty labels",
    "padding-in-loss": "padding",
    "out-of-vocabulary": "the vocabulary",
    "packing-boundaries": "packing",
    "lost-tokens": "lost tokens",
    "mixed-scales": "scales",
    "blended-classes": "blended classes",
    "misaligned-targets": "boxes and masks",
    "constant-labels": "constant labels",
    "blank-inputs": "blank inputs",
    "mixture-drift": "the mixture",
}
CHECKS = DELIVERY_CHECKS | CONTENT_CHECKS
"""Each code, with the words for it in a headline."""
CHANGED_DATA = "changed-data"
_NOTES = "padded-samples", "needs-set-epoch", "partial-epoch", "weak-shuffle"
AN_ID_FIELD = option("id_field")
MORE_BUDGET = f"a larger {option('budget')}"


class Checklist:
    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self.coverage: dict[str, Coverage] = dict.fromkeys(CHECKS, "unchecked")
        self._findings: list[Finding] = []
        self._gaps: dict[str, tuple[str, str | None]] = {}

    def report(self, *findings: Finding | None) -> None:
        """Record findings. A code that has one already keeps it, unless the new one is graver."""
        for finding in filter(None, findings):
            same = [known for known in self._findings if known.code == finding.code]
            if same and same[0].severity_order <= finding.severity_order:
                continue
            self._findings = [*(f for f in self._findings if f not in same), finding]
            if finding.severity != "note":
                self.coverage[finding.code] = "failed"

    def passed(self, *codes: str) -> None:
        self._settle(codes, "passed")

    def not_applicable(self, *codes: str) -> None:
        self._settle(codes, "not-applicable")

    def skip(self, *codes: str, why: str, settled_by: str | None = None) -> None:
        """Say why checks could not be made, and which flag would allow them."""
        for code in codes:
            self._gaps.setdefault(code, (why, settled_by))

    def failed(self, code: str) -> bool:
        return self.coverage[code] == "failed"

    @property
    def findings(self) -> tuple[Finding, ...]:
        findings = (unless_ignored(finding, self._ignored) for finding in self._findings)
        return tuple(sorted(findings, key=lambda finding: finding.severity_order))

    @property
    def accepted(self) -> list[str]:
        """The codes that failed, and that the user accepts."""
        return [code for code in self._ignored if self.coverage.get(code) == "failed"]

    @property
    def open_codes(self) -> list[str]:
        unchecked = [code for code, state in self.coverage.items() if state == "unchecked"]
        return [code for code in unchecked if code not in self._ignored]

    @property
    def verdict(self) -> AuditVerdict:
        if any(finding.severity != "note" for finding in self.findings):
            return "faulty"
        return "incomplete" if self.open_codes else "sound"

    @property
    def settling_flags(self) -> list[str]:
        flags = (self._gaps.get(code, ("", None))[1] for code in self.open_codes)
        return list(dict.fromkeys(filter(None, flags)))

    def unchecked(self) -> tuple[str, ...]:
        """Return a sentence for each reason why checks were left open."""
        by_gap: dict[tuple[str, str | None], list[str]] = {}
        for code in self.open_codes:
            gap = self._gaps.get(code, ("another fault hides them", None))
            by_gap.setdefault(gap, []).append(CHECKS[code])
        return tuple(
            f"{_capitalised(listed(subjects))}: {why}." + (f" Give {flag}." if flag else "")
            for (why, flag), subjects in by_gap.items()
        )

    def _settle(self, codes: tuple[str, ...], state: Coverage) -> None:
        for code in codes:
            if self.coverage[code] == "unchecked":
                self.coverage[code] = state


def known_codes(codes: Collection[str] | None) -> tuple[str, ...]:
    """Return the codes that the user accepts. Raises `UsageError` for one that does not exist."""
    known = [*CHECKS, CHANGED_DATA, *_NOTES]
    for code in codes or ():
        if code not in known:
            raise unknown_name("code", code, known)
    return tuple(dict.fromkeys(codes or ()))


def unless_ignored(finding: Finding, ignored: Collection[str]) -> Finding:
    """Return the finding as a note if the user accepts it."""
    if finding.code not in ignored or finding.severity == "note":
        return finding
    return replace(finding, severity="note", message=f"Ignored: {finding.message}")


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
