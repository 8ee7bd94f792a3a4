"""The latest result of every series, and everything that has no figure."""

from dataclasses import replace

from ....core import units
from ....core.model import Result
from ...figures import METRICS, RATIO
from .. import cells
from ..blocks import Block, Cell, HtmlTable, Row, Section
from ..comparable import comparable_groups
from ..identity import page_of
from ..series import Collected, Series, grouped

_FIRST_ROWS = 10


def blocks(collected: Collected) -> list[Block]:
    rows = []
    for rivals in comparable_groups(collected.series).values():
        for alike in grouped(rivals, lambda s: s.last.code).values():
            ranked = sorted((s for s in alike if s.rankable), key=lambda s: -s.rate.value)
            fastest = ranked[0].rate.value if len(ranked) > 1 else None
            for series in [*ranked, *(s for s in alike if not s.rankable)]:
                rows.append(_row(series, fastest, series in collected.replaced))
    columns = ["Case", "Samples/s", "Paired ratio", "p99 wait", "First batch", "CPU time"]
    columns += ["Peak memory"]
    intro = (
        "Bars compare cases that deliver the same batches, on one commit and under the same "
        "conditions. CPU time is for 1,000 samples, workers included."
    )
    missing = sorted((s for s in collected.current if not s.ok), key=lambda s: s.result.status)
    reasons = [_reason(series) for series in missing]
    return [
        HtmlTable("Latest results", columns, rows, intro, first=_FIRST_ROWS),
        HtmlTable("Without a figure", ["Case", "Status", "Reason"], reasons, first=_FIRST_ROWS),
        _files("Skipped files", collected.skipped, "The rest of the site was built without these."),
        _files(
            "Left out of asv's site",
            collected.dropped_by_asv,
            "asv leaves these out without saying so.",
        ),
    ]


def _name(series: Series, replaced: bool = False) -> Cell:
    remark = "replaced" if replaced else ""
    conditions = cells.conditions(series.conditions, series.last.name, remark)
    return Cell(series.result.label, conditions.text, "name", link=page_of(series.loader))


def _every_figure(result: Result) -> str:
    """List each figure that the terminal prints but the row's own ratio, and the warnings."""
    texts = {metric.title: metric.text(result) for metric in METRICS if metric is not RATIO}
    width = max(map(len, texts))
    lines = [f"{title:{width}}  {', '.join(t.splitlines())}" for title, t in texts.items() if t]
    return "\n\n".join(["\n".join(lines), *cells.warnings_of(result)])


def _row(series: Series, fastest: float | None, replaced: bool) -> Row:
    result = series.result
    costs = [
        cells.number(result.wait_s.p99 if result.wait_s else None, units.duration),
        cells.number(result.first_batch_s, units.duration),
        cells.number(result.cpu_s_per_1000_samples, units.duration),
        cells.number(result.peak_memory_bytes, units.size),
    ]
    shown = [
        replace(_name(series, replaced), detail=_every_figure(result) if series.ok else ""),
        cells.throughput(series, fastest),
        cells.paired_ratio(result),
        *(costs if series.ok else [cells.ABSENT] * len(costs)),
    ]
    return Row(shown, cells.tags([series]), cells.exported(series))


def _reason(series: Series) -> Row:
    result = series.result
    reason = Cell(
        result.reason or "no reason was stored", style="prose", detail=result.detail or ""
    )
    shown = [_name(series), cells.status(result.status), reason]
    return Row(shown, cells.tags([series]), cells.exported(series))


def _files(title: str, reasons: dict[str, str], intro: str) -> HtmlTable:
    rows = [
        Row([Cell(name, style="name"), Cell(why, style="prose")]) for name, why in reasons.items()
    ]
    return HtmlTable(title, ["File", "Reason"], rows, intro)


SECTION = Section("results", "All results", "What was measured?", blocks, in_menu=True)
