"""What is known of each loader on each machine, in a few words for each command."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from ...core.model import Audit, Diagnosis
from ...core.watched import WatchedRun
from ..audit_text import verdict_of
from . import cells
from .blocks import Cell
from .changes import checked_series, since, trend_of
from .identity import reading_order
from .jobs import bad_ending, wait_share
from .points import created
from .repository import Repository
from .series import Collected, Series, count_cases, grouped


@dataclass
class Facts:
    """One loader on one machine."""

    series: list[Series] = field(default_factory=list)
    dates: list[datetime] = field(default_factory=list)
    outcomes: dict[str, Cell] = field(default_factory=dict)
    """A badge for each of `TOPICS` that there is something to say about."""


TOPICS = ("History", "Audit", "Diagnosis", "Watched")


def facts_of(collected: Collected) -> dict[tuple[str, str], Facts]:
    """Return the facts by loader and machine, in the order in which loaders are listed."""
    facts: dict[tuple[str, str], Facts] = defaultdict(Facts)
    for key, own in grouped(collected.current, lambda s: (s.loader, s.conditions.machine)).items():
        history = _history(own, collected.repository)
        facts[key] = Facts(own, [s.last.date for s in own], {"History": history})
    audits = {}
    for record in reversed(collected.records):
        for entry in record.entries:
            loader = collected.loader_of(entry)
            known = facts[loader, record.environment.machine]
            known.dates.append(created(record))
            if isinstance(entry, Audit):
                audits[loader] = audit_outcome(entry)
            elif isinstance(entry, Diagnosis):
                known.outcomes["Diagnosis"] = _diagnosis(entry)
    jobs = grouped(
        collected.latest(WatchedRun),
        lambda pair: (collected.loader_of(pair[1]), pair[0].environment.machine),
    )
    for key, pairs in jobs.items():
        facts[key].outcomes["Watched"] = _watched([run for _, run in pairs])
    for failure in collected.failed_audits:
        audits[failure.identity.loader] = cells.badge("faulty", "bad", ", ".join(failure.errors))
    for (loader, _), known in facts.items():
        if loader in audits:
            known.outcomes["Audit"] = audits[loader]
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


def _watched(runs: list[WatchedRun]) -> Cell:
    """Speak of the worst of a script's jobs."""
    if endings := [ending for run in runs if (ending := bad_ending(run))]:
        return min(endings, key=lambda ending: ending.tone != "bad")
    shares = [share for run in runs if (share := wait_share(run)) is not None]
    if not shares:
        return cells.badge("wait unknown")
    note = f"the worst of {len(runs)} jobs" if len(runs) > 1 else ""
    return cells.badge(f"waited {max(shares):.1%}", note=note)
