"""A lineup in words: each gain, the table under its chart, and what it leaves out."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from ...core import units
from . import cells
from .blocks import Cell, Fields, HtmlTable, Row
from .lineup import Lineup, gain, paired_gains
from .series import Series

Namer = Callable[[Series], str]


def gain_text(case: Series, baseline: str = "") -> str:
    """Write its gain, as in `x 1.36 (1.33 to 1.39) over torch, defaults`, or else nothing."""
    if (ratio := gain(case)) is None:
        return ""
    noise = "; within noise" * cells.within_noise(ratio)
    return f"{cells.ratio(ratio)} over {baseline or cells.baseline_name(case.result)}{noise}"


def gain_cell(lineup: Lineup, case: Series) -> Cell:
    if not case.rankable:
        return cells.ABSENT
    if case.result.ratio:
        return cells.paired_ratio(case.result)
    if lineup.is_baseline(case):
        return Cell("the baseline", style="number", tone="quiet")
    return cells.NOT_INTERLEAVED if len(lineup.ranked) > 1 else cells.ABSENT


def subtitle(lineup: Lineup) -> Cell:
    case = lineup.cases[0]
    return cells.conditions(case.conditions, case.last.name)


def notes(lineups: list[Lineup], name: Namer) -> list[tuple[Cell, str]]:
    """Return what a reader of a chart of these lineups must know."""
    found = cells.caveats([case for lineup in lineups for case in lineup.cases], name)
    found += cells.notes("other code", (s for lineup in lineups for s in left_out(lineup, name)))
    if any(not paired_gains(*pair) for lineup in lineups for pair in pairwise(lineup.ranked)):
        drift = "Some of these were timed apart, and the machine's speed may have drifted between."
        found += cells.notes("not interleaved", [drift])
    return found


def left_out(lineup: Lineup, name: Namer) -> list[str]:
    """Say which cases were last measured on other code, if any."""
    if not lineup.left_out:
        return []
    cases = "; ".join(f"{name(series)} at {series.last.name}" for series in lineup.left_out)
    return [f"Not compared, as it is not of {lineup.cases[0].last.name}: {cases}."]


def figures(lineups: list[Lineup], name: Namer) -> HtmlTable:
    """Return the table that is folded under a chart of throughput."""
    rows = [
        Row(
            [
                Cell(name(case), style="name"),
                replace(cells.throughput(case), warnings=()),
                gain_cell(lineup, case),
                cells.number(case.result.peak_memory_bytes, units.size),
            ]
        )
        for lineup in lineups
        for case in lineup.cases
        if case.ok
    ]
    return HtmlTable("Figures", ["Case", "Samples/s", "Gain", "Peak memory"], rows)


def exported(case: Series) -> Fields:
    ratio = gain(case)
    return cells.exported(case) | {
        "baseline": case.result.baseline if ratio else None,
        **cells.exported_estimate("gain", ratio, "gain_"),
    }
