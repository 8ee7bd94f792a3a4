"""What is known of each loader on each machine, in a few words for each command."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

from ...core.model import AnyEntry, Audit, Diagnosis, Record
from ...core.watched import WatchedRun
from ..audit_text import verdict_of
from . import cells
from .blocks import Cell
from .changes import checked_series, since, trend_of
from .identity import reading_order
from .jobs import bad_ending, wait_share
from .points import created
from .repository import Repository
from .series import Collected, Series, count_cases, grouped, machine_of


@dataclass
class Facts:
    """One loader on one machine."""

    series: list[Series] = field(default_factory=list)
    dates: list[datetime] = field(default_factory=list)
    outcomes: dict[str, Cell] = field(default_factory=dict)
    """A badge for each of `TOPICS` that there is something to say about."""


TOPICS = ("History", "Audit", "Diagnosis", "Watched")
_TONES = ("bad", "warn", "quiet", "good")


def facts_of(collected: Collected) -> dict[tuple[str, str], Facts]:
    """Return the facts by loader and machine, in the order in which loaders are listed."""
    facts: dict[tuple[str, str], Facts] = defaultdict(Facts)
    for key, own in grouped(collected.current, lambda s: (s.loader, s.conditions.machine)).items():
        history = _history(own, collected.repository)
        facts[key] = Facts(own, [s.last.date for s in own], {"History": history})
    for record in collected.records:
        for entry in record.entries:
            known = facts[collected.loader_of(entry), record.environment.machine]
            known.dates.append(created(record))
    jobs = sorted(collected.latest(WatchedRun), key=lambda pair: -(wait_share(pair[1]) or 0))
    worst = {
        "Audit": _worst(collected, collected.latest(Audit), audit_outcome),
        "Diagnosis": _worst(collected, collected.latest(Diagnosis), _diagnosis),
        "Watched": _worst(collected, jobs, _watched),
    }
    for failure in collected.failed_audits:
        faulty = cells.badge("faulty", "bad", ", ".join(failure.errors))
        worst["Audit"][failure.identity.loader, ""] = faulty
    for (loader, machine), known in facts.items():
        for topic, found in worst.items():
            if outcome := found.get((loader, machine)) or found.get((loader, "")):
                known.outcomes[topic] = outcome
    return dict(sorted(facts.items(), key=lambda item: reading_order(item[0][0])))


def audit_outcome(audit: Audit) -> Cell:
    if audit.samples is None:
        return cells.status(audit.status, audit.reason or "")
    codes = ", ".join(finding.code for finding in audit.findings if finding.severity != "note")
    verdict = verdict_of(audit)
    if verdict == "incomplete":
        return cells.badge(verdict, note=codes)
    return cells.badge(verdict, "bad" if verdict == "faulty" else "good", codes)


def _history(series: list[Series], repository: Repository) -> Cell:
    worst = max(series, key=lambda s: trend_of(s).drop or 0)
    if drop := trend_of(worst).drop:
        return cells.badge(f"{drop:.0%} slower", "bad", f"{worst.result.label}, {since(worst)}")
    if checked := checked_series(series, repository):
        cases = cells.counted(count_cases(series), "case")
        return cells.badge("no drop seen", note=f"in {count_cases(checked):,} of {cases}")
    return cells.badge("not checked")


def _diagnosis(diagnosis: Diagnosis) -> Cell:
    if diagnosis.status != "ok":
        return cells.status(diagnosis.status)
    codes = [cause.code for cause in diagnosis.findings]
    serious = any(cause.severity != "note" for cause in diagnosis.findings)
    text = cells.counted(len(codes), "finding") if codes else "nothing found"
    return cells.badge(text, "warn" if serious else "quiet", ", ".join(codes))


def _watched(run: WatchedRun) -> Cell:
    share = wait_share(run)
    return bad_ending(run) or cells.badge(
        "wait unknown" if share is None else f"waited {share:.1%}"
    )


def _worst(
    collected: Collected, latest: list[tuple[Record, AnyEntry]], outcome: Callable[[AnyEntry], Cell]
) -> dict[tuple[str, str], Cell]:
    """Return the worst outcome for each loader and machine. Of equals, the first is taken."""
    found = {}
    groups = grouped(latest, lambda pair: (collected.loader_of(pair[1]), machine_of(*pair)))
    for key, pairs in groups.items():
        entry = min((entry for _, entry in pairs), key=lambda e: _TONES.index(outcome(e).tone))
        cell = outcome(entry)
        which = f"({collected.name_of(entry)}, the worst of {len(pairs)})" * (len(pairs) > 1)
        found[key] = replace(cell, note=f"{cell.note} {which}".strip())
    return found
