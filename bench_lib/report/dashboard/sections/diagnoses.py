"""The latest saved diagnosis and tuning of each case."""

from collections import defaultdict
from dataclasses import replace

from ....core.model import Diagnosis, Record, Tuning
from ....core.profile import Frame, StackProfile
from ....core.units import rate, size
from ...diagnosis_text import STAGES, gain_lines, pace_text, seen_text, step_text
from ...needs_text import needs_text
from ...tuning_text import attempt_name, outcome_lines
from .. import cells
from ..blocks import Block, Card, Cards, Cell, Fields, HtmlTable, Row, Section
from ..flame import flame_boxes
from ..identity import page_of
from ..series import Collected
from ..timelines import stage_chart, timeline_chart, timeline_exports, timeline_table

_MOST_LINES = 10


def blocks(collected: Collected) -> list[Block]:
    latest = [(_blank(collected, r, d), r, d) for r, d in collected.latest(Diagnosis)]
    diagnoses = [_diagnosis_card(*found) for found in latest]
    flames = [
        _flame_card(card, d.profile) for card, _, d in latest if d.profile and d.profile.stacks
    ]
    timelines = [_timeline_card(card, d) for card, _, d in latest if len(d.timeline) > 1]
    tunings = [_tuning_card(_blank(collected, r, t), r, t) for r, t in collected.latest(Tuning)]
    flame_intro = (
        "Sampled stacks of the process and its workers. Each call stands under its caller, as "
        "wide as its CPU time. Your own code is orange, and libraries are grey. Choose a call "
        "to zoom in."
    )
    return [
        Cards(
            "Diagnoses",
            diagnoses,
            "Where the time of one batch goes, and each fault, the costliest first.",
            "wide",
        ),
        Cards("Flame graphs", flames, flame_intro, "wide"),
        Cards(
            "Over time", timelines, "The rate, memory and descriptors. A dotted line is a worker."
        ),
        Cards("Tunings", tunings, "Settings are judged by whole epochs."),
    ]


def _blank(collected: Collected, record: Record, entry: Diagnosis | Tuning) -> Card:
    """Return a card with only its heading."""
    origin = cells.origin(record).text
    if entry.simulated_latency_s:
        origin += " · simulated latency"
    codes = [cause.code for cause in entry.findings] if isinstance(entry, Diagnosis) else []
    tags = cells.entry_tags(collected, record, entry, " ".join(codes))
    subtitle = Cell(origin, detail=entry.detail or "")
    return Card(entry.label, subtitle, tags, None, link=page_of(tags.loader))


def _diagnosis_card(card: Card, record: Record, diagnosis: Diagnosis) -> Card:
    notes = [cells.finding_note(cause, gain_lines(cause)) for cause in diagnosis.findings]
    if diagnosis.reason:
        notes.insert(0, (cells.status(diagnosis.status), diagnosis.reason))
    elif not notes:
        notes.append((cells.badge("no findings", "good"), seen_text(diagnosis)))
    elif diagnosis.watched:
        notes.append((cells.badge("seen"), seen_text(diagnosis)))
    notes[:0] = cells.notes("warning", diagnosis.warnings, "warn")
    notes += cells.notes("unchecked", diagnosis.unchecked)
    notes += cells.notes("predicted", [needs_text(diagnosis.needs)] if diagnosis.needs else [])
    export: Fields = {
        "case": diagnosis.label,
        "status": diagnosis.status,
        "samples_per_s": diagnosis.samples_per_s,
        "accelerator_utilisation": diagnosis.accelerator_utilisation,
        "findings": " ".join(cause.code for cause in diagnosis.findings),
        **cells.exported_origin(record),
    }
    stages = diagnosis.stages.items()
    return replace(
        card,
        chart=stage_chart(
            {name: diagnosis.stages[name] for name in diagnosis.stage_shares}, STAGES
        ),
        summary=" ".join(filter(None, [step_text(diagnosis), pace_text(diagnosis)])),
        notes=notes,
        exports=[export | {"stage": name, "seconds": s} for name, s in stages or [(None, None)]],
        transcript=cells.transcript(record, [diagnosis]),
    )


def _flame_card(card: Card, profile: StackProfile) -> Card:
    boxes = flame_boxes(profile)
    exports: list[Fields] = [
        {"case": card.title, "call": box.text, "depth": box.depth, "share": box.width}
        for box in boxes
    ]
    return replace(card, flame=boxes, tables=[_hottest_lines(profile)], exports=exports)


def _hottest_lines(profile: StackProfile) -> HtmlTable:
    """List the lines in which most CPU time was sampled, not counting what they call."""
    spent: dict[tuple[str, Frame], float] = defaultdict(float)
    for stack in profile.stacks:
        if stack.frames:
            spent[stack.stage, profile.frames[stack.frames[-1]]] += stack.seconds
    total = sum(stack.seconds for stack in profile.stacks)
    rows = [
        Row(
            [
                Cell(frame.function, f"{frame.file}:{frame.line}", "name"),
                Cell(stage),
                Cell(f"{seconds / total:.0%}", style="number", bar=seconds / total),
            ]
        )
        for (stage, frame), seconds in sorted(spent.items(), key=lambda pair: -pair[1])[
            :_MOST_LINES
        ]
        if seconds
    ]
    return HtmlTable("Hottest lines", ["Line", "Stage", "CPU time"], rows)


def _timeline_card(card: Card, diagnosis: Diagnosis) -> Card:
    timeline = diagnosis.timeline
    return replace(
        card,
        chart=timeline_chart(timeline),
        tables=[timeline_table(timeline)],
        exports=[{"case": diagnosis.label, **line} for line in timeline_exports(timeline)],
    )


def _tuning_card(card: Card, record: Record, tuning: Tuning) -> Card:
    rows = [
        Row(
            [
                Cell(attempt_name(attempt), attempt.rejected or "", "name"),
                cells.number(attempt.samples_per_s, rate),
                cells.number(attempt.accelerator_utilisation, "{:.0%}".format),
                cells.number(attempt.peak_memory_bytes, size),
                cells.number(attempt.trials, str),
            ]
        )
        for attempt in tuning.tried
    ]
    exports: list[Fields] = [
        {
            "case": tuning.label,
            "setting": attempt_name(attempt),
            "samples_per_s": attempt.samples_per_s,
            "accelerator_utilisation": attempt.accelerator_utilisation,
            "peak_memory_bytes": attempt.peak_memory_bytes,
            "rejected": attempt.rejected,
            **cells.exported_origin(record),
        }
        for attempt in tuning.tried
    ]
    first, *others = outcome_lines(tuning)
    return replace(
        card,
        summary=" ".join([f"{first.removesuffix('.')}.", *others]),
        notes=cells.notes("warning", tuning.warnings, "warn"),
        tables=[HtmlTable("Searched", ["Setting", "Samples/s", "Busy", "Memory", "Trials"], rows)],
        exports=exports,
        transcript=cells.transcript(record, [tuning]),
    )


SECTION = Section("diagnoses", "Diagnoses", "Why is a loader slow, and what mends it?", blocks)
