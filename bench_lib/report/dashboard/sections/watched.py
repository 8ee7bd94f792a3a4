"""The latest watched run of each command."""

from dataclasses import replace
from typing import Any

from ....core.model import Record
from ....core.units import duration
from ....core.watched import LoaderReport, WatchedRank, WatchedRun
from ...contents_text import FIELD_COLUMNS, field_row
from ...diagnosis_text import gain_lines
from ...watch_text import WATCHED_STAGES, answer, detail_lines, ending_text, summary_of, title_of
from .. import cells, charts
from ..blocks import Block, Card, Cards, Cell, Chart, Fields, HtmlTable, Row, Section
from ..identity import page_of
from ..jobs import bad_ending, wait_share
from ..series import Collected

_LEGEND = ["step", "wait"]
_RANK_COLUMNS = ["Rank", "Batches", "First", "Step", "Wait", "Waiting"]


def blocks(collected: Collected) -> list[Block]:
    jobs = sorted(collected.latest(WatchedRun), key=lambda pair: -(wait_share(pair[1]) or 0))
    cards = [card for job in jobs for card in _cards(collected, *job)]
    intro = (
        "The latest run of each command, the longest wait first. "
        "A chart is of the rank that waits most."
    )
    return [Cards("Watched runs", cards, intro, "wide")]


def _cards(collected: Collected, record: Record, run: WatchedRun) -> list[Card]:
    """Return a card for each loader. The first also has what is known of the whole run."""
    tags = cells.entry_tags(collected, record, run)
    blank = Card(
        collected.name_of(run), cells.origin(record), tags, None, link=page_of(tags.loader)
    )
    first, *others = [_loader_card(blank, record, loader) for loader in run.loaders] or [blank]
    first = replace(
        first,
        summary=" ".join(filter(None, [answer(run), ending_text(run), first.summary])),
        notes=[*cells.notes("warning", run.warnings, "warn"), *first.notes],
        transcript=cells.transcript(record, [run]),
    )
    return [_with_ending(card, run) for card in (first, *others)]


def _with_ending(card: Card, run: WatchedRun) -> Card:
    """Mark a job that ended badly in the title, since a phone shows the notes under the chart."""
    if (ending := bad_ending(run)) is None:
        return card
    sentence = f"The job ended {ending.note}, so its figures may not be those of a whole run."
    notes = [(replace(ending, note=""), sentence), *card.notes]
    return replace(card, title=f"{card.title}: {ending.text}", notes=notes)


def _loader_card(blank: Card, record: Record, loader: LoaderReport) -> Card:
    notes = [cells.finding_note(cause, gain_lines(cause)) for cause in loader.findings]
    notes += cells.notes("seen", detail_lines(loader))
    notes += cells.notes("unchecked", loader.unchecked)
    total = sum(loader.stages.values())
    stages = [
        Row(
            [
                Cell(WATCHED_STAGES.get(stage, stage), style="name"),
                cells.number(seconds, duration),
                Cell(f"{seconds / total:.0%}", style="number", bar=seconds / total),
            ]
        )
        for stage, seconds in loader.stages.items()
        if total
    ]
    fields = [Row([Cell(text) for text in field_row(field)]) for field in loader.fields]
    exports: list[Fields] = [
        {
            "command": blank.title,
            "loader": loader.name,
            "rank": rank.rank,
            "batches": rank.batches,
            "first_batch_s": rank.first_batch_s,
            "step_s": rank.step_s,
            "wait_share": rank.wait_share,
            "device_wait_share": rank.device_wait_share,
            "transfer_s": loader.transfer.seconds_per_step if loader.transfer else None,
            "findings": " ".join(finding.code for finding in loader.findings),
            **cells.exported_origin(record),
        }
        for rank in loader.ranks
    ]
    return replace(
        blank,
        chart=_over_time(loader),
        summary=f"{title_of(loader)}: {summary_of(loader)}",
        legend=_LEGEND,
        notes=notes,
        tables=[
            HtmlTable("Stages", ["Stage", "For one batch", "Share"], stages),
            HtmlTable("Ranks", _RANK_COLUMNS, [_rank_row(rank) for rank in loader.shown_ranks()]),
            HtmlTable("Fields", [name.capitalize() for name in FIELD_COLUMNS], fields),
        ],
        exports=exports,
    )


def _rank_row(rank: WatchedRank) -> Row:
    return Row(
        [
            Cell(str(rank.rank), style="name"),
            cells.number(rank.batches, "{:,}".format),
            cells.number(rank.first_batch_s, duration),
            cells.number(rank.step_s, duration),
            cells.number(rank.wait_s / (rank.batches - 1) if rank.batches > 1 else None, duration),
            cells.number(rank.wait_share, "{:.1%}".format),
        ]
    )


def _over_time(loader: LoaderReport) -> Chart | None:
    """Draw the step and the wait of the rank that waits most."""
    ranks = sorted(loader.ranks, key=lambda rank: rank.rank != loader.slowest_rank)
    periods = ranks[0].timeline[1:] if ranks else ()
    if not periods:
        return None
    series: list[list[float | None]] = [[p.step_s for p in periods], [p.wait_s for p in periods]]
    data: list[dict[str, Any]] = [
        {
            "x": [charts.short(period.end_s) for period in periods],
            "y": [None if value is None else charts.short(1000 * value) for value in values],
            "mode": "lines+markers",
            "marker": charts.marker(index, size=5),
            "line": {"color": f"--c{index}", "width": 1.5},
            **charts.hover([f"{name}: {duration(value or 0)}" for value in values]),
        }
        for index, (name, values) in enumerate(zip(_LEGEND, series, strict=True))
    ]
    return charts.chart(
        data,
        xaxis={"title": {"text": "seconds since the first batch"}},
        yaxis={"title": {"text": "ms for a batch"}, "rangemode": "tozero"},
    )


SECTION = Section("watched", "Watched", "How long does a real training run wait for data?", blocks)
