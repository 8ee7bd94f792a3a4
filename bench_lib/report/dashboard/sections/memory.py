"""Throughput against the peak memory of the whole process tree."""

from ....core import units
from .. import cells, charts, gains
from ..blocks import Block, Card, Cards, Section
from ..comparable import ComparableGroup, comparable_groups, method
from ..identity import page_of
from ..lineup import Lineup, line_up
from ..series import Collected, Series


def blocks(collected: Collected) -> list[Block]:
    groups = comparable_groups(s for s in collected.current if s.ok and _bytes(s))
    lineups = {group: line_up(series) for group, series in groups.items()}
    cards = (_card(group, lineup) for group, lineup in lineups.items() if len(lineup.ranked) > 1)
    intro = (
        "Every way to load the same batches, the fastest first. Peak memory counts the workers, "
        "and shared pages once. A grey case is beaten by another on both counts."
    )
    return [Cards("Speed and memory", cells.once_each(cards), intro)]


def _bytes(series: Series) -> int:
    return series.result.peak_memory_bytes or 0


def _card(group: ComparableGroup, lineup: Lineup) -> Card:
    ranked = lineup.ranked
    beaten = [any(_bytes(r) <= _bytes(s) for r in ranked[:i]) for i, s in enumerate(ranked)]
    marker = {"marker": {"color": ["--mass" if lost else "--c0" for lost in beaten]}}
    rates = charts.bars([case.rate.value for case in ranked]) | marker
    rates["error_x"] = charts.error_bars([case.rate for case in ranked], "--text")
    memory = charts.bars([_bytes(case) / 1e6 for case in ranked]) | marker | {"xaxis": "x2"}
    chart = charts.rows(
        [rates, memory],
        [f"{method(s)}: {units.rate(s.rate.value)}, {units.size(_bytes(s))}" for s in ranked],
        xaxis=charts.RATE_AXIS | {"domain": [0, 0.56], "nticks": 4},
        xaxis2={"title": {"text": "peak memory, MB"}, "domain": [0.64, 1], "nticks": 3},
    )
    return Card(
        group.title,
        gains.subtitle(lineup),
        cells.tags(lineup.cases),
        chart,
        notes=gains.notes([lineup], method),
        tables=[gains.figures([lineup], method)],
        link=f"{page_of(group.loader)}#speed-and-memory",
        exports=[gains.exported(case) for case in lineup.cases],
    )


SECTION = Section("memory", "Memory", "What does the speed cost in memory?", blocks)
