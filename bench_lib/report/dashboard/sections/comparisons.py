"""Saved `compare` and `gate` results."""

from dataclasses import replace

from ....core import units
from ....core.model import Comparison, Estimate, Record
from ...figures import CHECK_TITLES, comparison_notes, comparison_rows
from .. import cells, charts
from ..blocks import Block, Card, Cards, Cell, Chart, Fields, HtmlTable, Row, Section, Tone
from ..causes import cause_notes
from ..points import created
from ..series import Collected, grouped

_CHARTED = 24
_TONES: dict[str, Tone] = {"faster": "good", "better": "good", "slower": "bad", "worse": "bad"}


def blocks(collected: Collected) -> list[Block]:
    records = collected.records_of(Comparison)
    cards = [
        _card(collected, record, group)
        for record in records[:_CHARTED]
        for group in grouped(record.entries_of(Comparison), collected.loader_of).values()
    ]
    rows = [_row(collected, record, c) for record in records for c in record.entries_of(Comparison)]
    intro = (
        "A ratio is of sides timed in interleaved slices, so the machine's swings cancel. "
        "A verdict of faster or slower needs the whole 95% interval outside the shaded threshold. "
        "Newest first."
    )
    columns = [
        "Case",
        "Baseline",
        "Baseline's samples/s",
        "Samples/s",
        "Ratio",
        "Verdict",
        "Measured",
    ]
    return [Cards("Comparisons", cards, intro), HtmlTable("Every comparison", columns, rows)]


def _ratio(comparison: Comparison) -> Estimate | None:
    return None if comparison.ran_apart else comparison.ratio


def _verdict(comparison: Comparison, note: str = "") -> Cell:
    if comparison.verdict is None:
        return cells.status(comparison.status, note)
    return Cell(comparison.verdict, note, "badge", _TONES.get(comparison.verdict, "quiet"))


def _remark(comparison: Comparison) -> str:
    remarks = [comparison.reason]
    if comparison.verdict == "inconclusive" and comparison.detectable:
        remarks.append(f"a change of {comparison.detectable:.1%} would have shown")
    if comparison.in_process:
        remarks.append("measured in process")
    remarks.append(cells.bucket(comparison.s3))
    return "; ".join(filter(None, remarks))


def _card(collected: Collected, record: Record, group: list[Comparison]) -> Card:
    notes = []
    rows = []
    for comparison in group:
        rates = ""
        if comparison.samples_per_s and comparison.baseline_samples_per_s:
            ours = units.rate(comparison.samples_per_s)
            rates = f": {ours} samples/s against {units.rate(comparison.baseline_samples_per_s)}"
        notes.append((_verdict(comparison), f"{comparison.side}{rates}."))
        notes += map(cells.finding_note, comparison.findings)
        notes += cause_notes(comparison.causes)
        notes += cells.notes("unchecked", comparison.unchecked)
        for measure, base, head, change, verdict in comparison_rows(comparison):
            badge = cells.badge(verdict, _TONES.get(verdict, "quiet"))
            name = Cell(measure, comparison.side if len(group) > 1 else "", "name")
            figures = [Cell(text, style="number") for text in (base, head, change)]
            if measure == "samples/s" and comparison.ran_apart:
                figures[-1] = cells.NOT_INTERLEAVED
            rows.append(Row([name, *figures, badge]))
            if verdict == "worse":
                notes.append((badge, f"{measure.capitalize()}: {base} before, {head} after."))
    notes += cells.notes("note", dict.fromkeys(n for c in group for n in comparison_notes(c)))
    columns = ["Measure", "Baseline", "This case", "Change", "Verdict"]
    return Card(
        f"Against {group[0].baseline}",
        cells.origin(record),
        cells.entry_tags(collected, record, group[0]),
        _chart(group),
        notes=notes,
        tables=[HtmlTable("Figures", columns, rows)],
        transcript=cells.transcript(record, group),
    )


def _chart(group: list[Comparison]) -> Chart | None:
    measured = [(c, ratio) for c in group if (ratio := _ratio(c))]
    if not measured:
        return None
    data = []
    for row, (comparison, ratio) in enumerate(measured):
        colour = f"--{_TONES.get(comparison.verdict or '', 'quiet')}"
        point = {"x": [ratio.value - 1], "y": [-row], "marker": {"color": colour, "size": 10}}
        hover = charts.hover([f"{cells.interval(ratio, cells.percent)} on {comparison.baseline}"])
        data.append(point | hover | {"error_x": charts.error_bars([ratio], colour)})
    threshold = group[0].threshold
    return charts.rows(
        data,
        [f"{c.side}: {cells.ratio(ratio)} over {c.baseline}" for c, ratio in measured],
        xaxis={
            "title": {"text": "change in samples/s against the baseline"},
            "tickformat": "+.1~%",
            "zeroline": False,
        },
        shapes=[charts.band(-threshold, threshold, "--quiet")],
    )


def _row(collected: Collected, record: Record, comparison: Comparison) -> Row:
    ratio = _ratio(comparison)
    date = f"{created(record):%Y-%m-%d}"
    worse = ", ".join(CHECK_TITLES[c.metric] for c in comparison.checks if c.verdict == "worse")
    faults = [finding.code for finding in comparison.new_faults]
    remark = "; ".join(filter(None, [_remark(comparison), worse and f"worse: {worse}", *faults]))
    shown = [
        Cell(comparison.side, style="name", detail=comparison.detail or ""),
        Cell(comparison.baseline, style="name"),
        cells.number(comparison.baseline_samples_per_s, units.rate),
        replace(
            cells.number(comparison.samples_per_s, units.rate),
            warnings=cells.first_sentences(comparison.warnings),
        ),
        cells.NOT_INTERLEAVED if comparison.ran_apart else cells.ratio_cell(ratio),
        _verdict(comparison, remark),
        Cell(date, f"{record.command} {cells.commit_name(record)}", "number"),
    ]
    export: Fields = {
        "case": comparison.side,
        "baseline": comparison.baseline,
        "verdict": comparison.verdict or comparison.status,
        **cells.exported_estimate("ratio", ratio),
        "samples_per_s": comparison.samples_per_s,
        "baseline_samples_per_s": comparison.baseline_samples_per_s,
        "remark": remark,
        **cells.exported_origin(record),
    }
    return Row(shown, cells.entry_tags(collected, record, comparison), export)


SECTION = Section("comparisons", "Comparisons", "Which differences are real?", blocks, in_menu=True)
