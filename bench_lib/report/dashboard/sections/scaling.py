"""Throughput over the number of workers."""

from typing import Any

from ....core import units
from .. import cells, charts, gains
from ..blocks import Block, Card, Cards, Section
from ..comparable import ComparableGroup, group_of, method, sweeps
from ..identity import page_of
from ..lineup import Lineup, gain, line_up
from ..series import Collected, Series, grouped

_KEY = "num_workers"


def blocks(collected: Collected) -> list[Block]:
    intro = (
        "Cases on one line differ only in num_workers, and are of one commit. "
        "Whiskers are the intervals."
    )
    return [Cards("Workers", cards(collected), intro)]


def cards(collected: Collected) -> list[Card]:
    counted = (s for s in collected.current if _workers(s) is not None)
    lines = [line_up(group) for group in sweeps(counted, _KEY)]
    lines.sort(key=lambda line: line.cases[0].backend not in ("torch", None))  # Stock's colour.
    most = len(charts.SYMBOLS)
    made = []
    alike = grouped(lines, lambda line: (group_of(line.cases[0]), line.cases[0].last.code))
    for (group, _), some in alike.items():
        made += [_card(group, some[i : i + most]) for i in range(0, len(some), most)]
    return cells.once_each(made)


def _workers(series: Series) -> int | None:
    """Return the number of workers that was given, or else the number that the loader had."""
    count = (series.result.settings | series.given).get(_KEY, series.result.workers)
    return count if isinstance(count, int) else None


def _name(series: Series) -> str:
    built_with = "" if _KEY in series.given or series.backend else f" ({_KEY}={_workers(series)})"
    return method(series) + built_with


def _card(group: ComparableGroup, lines: list[Lineup]) -> Card:
    everything = [case for line in lines for case in line.cases]
    drawn = [line for line in lines if line.ranked]
    chart = None
    if any(len(line.ranked) > 1 for line in drawn):
        counts = sorted({_workers(case) or 0 for case in everything})
        cores = group.conditions.cores
        marked = [cores] if cores and cores <= 2 * counts[-1] else []
        chart = charts.chart(
            [_trace(index, line) for index, line in enumerate(drawn)],
            220,
            xaxis={"title": {"text": "workers"}, "tickvals": counts},
            yaxis=charts.RATE_AXIS,
            shapes=[charts.vertical_line(count) for count in marked],
            annotations=[charts.caption(count, cells.counted(count, "core")) for count in marked],
        )
    return Card(
        group.title,
        gains.subtitle(lines[0]),
        cells.tags(everything),
        chart,
        _summary(drawn),
        legend=[method(line.cases[0], without=_KEY) for line in drawn] if len(drawn) > 1 else [],
        notes=gains.notes(lines, _name),
        tables=[gains.figures(lines, _name)],
        link=f"{page_of(group.loader)}#workers",
        exports=[gains.exported(case) for case in everything],
    )


def _summary(lines: list[Lineup]) -> str:
    """Give the gain of the first line's fastest case that has workers and a ratio."""
    for case in (case for line in lines for case in line.ranked):
        if _workers(case) and gain(case):
            return f"{_name(case)}: {gains.gain_text(case)}."
    return ""


def _trace(index: int, line: Lineup) -> dict[str, Any]:
    marker = charts.marker(index)
    cases = sorted(line.ranked, key=lambda case: _workers(case) or 0)
    return {
        "x": [_workers(case) for case in cases],
        "y": [charts.short(case.rate.value) for case in cases],
        "error_y": charts.error_bars([case.rate for case in cases], marker["color"]),
        "mode": "lines+markers",
        "marker": marker,
        "line": {"color": marker["color"], "width": 2},
        **charts.hover([f"{_name(s)}: {units.rate(s.rate.value)} samples/s" for s in cases]),
    }


SECTION = Section("scaling", "Workers", "How far do more workers help?", blocks)
