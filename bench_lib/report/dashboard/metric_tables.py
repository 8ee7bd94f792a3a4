"""A table of cases with some of the figures that the terminal prints."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..figures import METRICS
from . import cells
from .blocks import Cell, Fields, HtmlTable, Row
from .identity import page_of
from .series import SOURCES, Series, grouped

_BY_TITLE = {metric.title: metric for metric in METRICS}


def metric_table(
    title: str,
    intro: str,
    series: Sequence[Series],
    metrics: Iterable[str],
    export: Callable[[Series], Fields] = lambda _: {},
) -> HtmlTable:
    """Give each case a row. `metrics` are titles in `METRICS`; one that no case has is left out."""
    texts = {name: [_BY_TITLE[name].text(s.result) for s in series] for name in metrics}
    texts = {name: column for name, column in texts.items() if any(column)}
    spare = _spare(series)
    rows = []
    for case, *figures in zip(series, *texts.values(), strict=True):
        note = cells.conditions(case.conditions, case.last.name).text
        shown = [
            Cell(case.result.label, note, "name", link=page_of(case.loader)),
            cells.throughput(case),
            cells.paired_ratio(case.result),
            *(Cell(text, style="number") if text else cells.ABSENT for text in figures),
        ]
        tags = replace(cells.tags([case]), shown="by-source" if case in spare else "always")
        rows.append(Row(shown, tags, cells.exported(case) | export(case)))
    headings = [name[0].upper() + name[1:] for name in texts]
    return HtmlTable(title, ["Case", "Samples/s", "Paired ratio", *headings], rows, intro)


def _spare(series: Sequence[Series]) -> set[Series]:
    """Return the series of a case that a more detailed source has too, on the same machine."""
    spare: set[Series] = set()
    for alike in grouped(series, lambda s: (s.result.label, s.conditions.machine)).values():
        best = min((s.conditions.source for s in alike), key=SOURCES.index)
        spare.update(s for s in alike if s.conditions.source != best)
    return spare
