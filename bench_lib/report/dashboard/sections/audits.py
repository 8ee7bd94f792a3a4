"""The latest saved audit of each case, and what it found in the batches."""

from dataclasses import replace

from ....core.model import Audit, Record
from ...audit_text import delivery_text, shuffle_text, verdict_of
from ...contents_text import FIELD_COLUMNS, field_row, share_lines
from .. import cells
from ..blocks import Block, Card, Cards, Cell, Fields, HtmlTable, Row, Section
from ..facts import audit_outcome
from ..identity import page_of
from ..series import Collected


def blocks(collected: Collected) -> list[Block]:
    audits = sorted(collected.latest(Audit), key=lambda pair: (verdict_of(pair[1]), pair[1].label))
    intro = "A loader that repeats or loses samples looks faster than it is. Faults come first."
    cards = [(_card(collected, record, audit), audit) for record, audit in audits]
    contents = [_contents_card(card, audit) for card, audit in cards if audit.fields]
    about = "The fields of the batches. A fault in them is a finding of the audit, above."
    return [Cards("Audits", [card for card, _ in cards], intro), Cards("Contents", contents, about)]


def _card(collected: Collected, record: Record, audit: Audit) -> Card:
    outcome = audit_outcome(audit)
    notes = [(cells.badge(outcome.text, outcome.tone), audit.headline or audit.reason or "")]
    notes += map(cells.finding_note, audit.findings)
    notes += cells.notes("unchecked", audit.unchecked)
    notes += cells.notes("warning", audit.warnings, "warn")
    lines = [delivery_text(audit), shuffle_text(audit)] if audit.samples is not None else []
    export: Fields = {
        "case": audit.label,
        "status": audit.status,
        "verdict": verdict_of(audit),
        "findings": " ".join(finding.code for finding in audit.findings),
        "samples": audit.samples,
        "digest": audit.digest,
    }
    tags = cells.entry_tags(collected, record, audit)
    return Card(
        audit.label,
        replace(cells.origin(record), detail=audit.detail or ""),
        tags,
        None,
        " ".join(f"{line}." for line in lines if line),
        notes=notes,
        link=page_of(tags.loader),
        exports=[export | cells.exported_origin(record)],
        transcript=cells.transcript(record, [audit]),
    )


def _contents_card(card: Card, audit: Audit) -> Card:
    fields = [field_row(field) for field in audit.fields]
    rows = [
        Row([Cell(name, style="name"), Cell(role), *(Cell(text, style="number") for text in rest)])
        for name, role, *rest in fields
    ]
    return Card(
        card.title,
        Cell(card.subtitle.text),
        card.tags,
        None,
        " ".join(share_lines(audit)),
        tables=[HtmlTable("Fields", [column.capitalize() for column in FIELD_COLUMNS], rows)],
        link=card.link,
        exports=[
            {"case": audit.label, **dict(zip(FIELD_COLUMNS, field, strict=True))}
            for field in fields
        ],
    )


SECTION = Section("audits", "Audits", "Does each loader deliver what it should?", blocks)
