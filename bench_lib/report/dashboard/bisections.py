"""Saved bisections: the commits that each measured, and the one that it blames."""

from dataclasses import replace

from ...core.model import BisectedCommit, Bisection, Record
from . import cells
from .blocks import Card, Cards, Cell, Fields, HtmlTable, Row
from .causes import cause_notes
from .identity import page_of
from .series import Collected


def bisection_cards(collected: Collected) -> Cards:
    cards = [
        _card(collected, record, bisection)
        for record in collected.records_of(Bisection)
        for bisection in record.entries_of(Bisection)
    ]
    intro = "A commit is named only if fresh trials show it slower than its parent. Newest first."
    return Cards("Bisections", cards, intro)


def _card(collected: Collected, record: Record, bisection: Bisection) -> Card:
    notes = [(cells.status(bisection.status), bisection.reason)] if bisection.reason else []
    notes += cause_notes(bisection.causes)
    notes += cells.notes("warning", bisection.warnings, "warn")
    rows = [_row(collected, bisection, commit) for commit in bisection.commits]
    export: Fields = {
        "case": bisection.label,
        "good": bisection.good,
        "bad": bisection.bad,
        "culprit": bisection.culprit,
        "candidates": " ".join(bisection.candidates),
        **cells.exported_estimate("ratio", bisection.ratio),
    }
    hashes = " ".join([bisection.good, bisection.bad, *bisection.candidates])
    tags = cells.entry_tags(collected, record, bisection, hashes)
    ends = f"{bisection.bad[:8]} over {bisection.good[:8]}"
    overall = f"{ends}: {cells.ratio(bisection.overall_ratio)}." if bisection.overall_ratio else ""
    return Card(
        bisection.label,
        replace(cells.origin(record), detail=bisection.detail or ""),
        tags,
        None,
        " ".join(filter(None, [bisection.headline, overall])),
        notes=notes,
        tables=[HtmlTable("Commits", ["Commit", "Rough ratio", "Outcome"], rows)],
        link=page_of(tags.loader),
        exports=[export | cells.exported_origin(record)],
        transcript=cells.transcript(record, [bisection]),
    )


def _row(collected: Collected, bisection: Bisection, commit: BisectedCommit) -> Row:
    outcome = Cell("")
    if commit.hash == bisection.culprit:
        ratio = f"{cells.ratio(bisection.ratio)} over its parent" if bisection.ratio else ""
        outcome = cells.badge("culprit", "bad", ratio)
    elif commit.skipped:
        outcome = cells.badge("skipped", note=commit.skipped)
    elif commit.hash in bisection.candidates:
        outcome = cells.badge("candidate", "warn")
    link = collected.repository.link(commit.hash)
    against = f"over {commit.against[:8]}" if commit.against else ""
    name = Cell(commit.hash[:8], commit.subject, "name", link=link)
    return Row([name, cells.number(commit.ratio, cells.ratio, against), outcome])
