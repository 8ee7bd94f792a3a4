"""For each loader, the fastest way to load its batches, with its gain and its costs."""

from dataclasses import replace

from ...core import units
from . import cells, gains
from .blocks import Cell, HtmlTable, Row
from .comparable import ComparableGroup, comparable_groups, method
from .identity import page_of
from .lineup import Lineup, gain, line_up, paired_gains
from .series import SOURCES, Collected, Series, grouped

_FEWEST_RIVALS_OF_A_VARIANT = 3
_COSTS = {
    "peak_memory_bytes": units.size,
    "cpu_s_per_1000_samples": units.duration,
    "first_batch_s": units.duration,
}


def fastest_table(collected: Collected) -> HtmlTable:
    columns = ["Loader", "Fastest way", "Samples/s", "Gain"]
    columns += ["Peak memory", "CPU time", "First batch"]
    intro = "Only cases that deliver the same batches compete. CPU time is for 1,000 samples."
    rows = []
    loaders = grouped(_still_ranked(collected), lambda s: (s.loader, s.conditions.machine))
    for series in loaders.values():
        sources = grouped(series, lambda s: s.conditions.source)
        fullest = min(sources.values(), key=_most_telling_first)
        for measured in sources.values():
            groups = comparable_groups(measured)
            has_plain = any(map(_plain, groups))
            for group, rivals in groups.items():
                fewest = 2 if group.conditions.bucket else _FEWEST_RIVALS_OF_A_VARIANT
                contested = sum(s.ok for s in rivals) >= fewest
                if _plain(group) or contested or not has_plain:
                    rows.append(_row(group, line_up(rivals), spare=measured is not fullest))
    return HtmlTable("Fastest for each workload", columns, rows, intro)


def _most_telling_first(measured: list[Series]) -> tuple[object, ...]:
    source = measured[0].conditions.source
    return not any(map(gain, measured)), -len(measured), SOURCES.index(source)


def _still_ranked(collected: Collected) -> list[Series]:
    """Drop each older ranking that is partly replaced, since it may have lost its winner."""
    groups = comparable_groups(collected.series)
    kept = []
    for alike in grouped(
        groups, lambda group: (group.title, group.conditions.unversioned)
    ).values():
        latest = max(alike, key=lambda group: max(s.last.date for s in groups[group]))
        for group in alike:
            if group is latest or collected.replaced.isdisjoint(groups[group]):
                kept += groups[group]
    return kept


def _plain(group: ComparableGroup) -> bool:
    return not group.variant and not group.conditions.step_time_s


def _row(group: ComparableGroup, lineup: Lineup, spare: bool) -> Row:
    best = (lineup.ranked or lineup.cases)[0]
    name = Cell(group.title, gains.subtitle(lineup).text, "name", link=page_of(group.loader))
    tags = replace(cells.tags(lineup.cases), shown="by-source" if spare else "always")
    export = gains.exported(best)
    if not lineup.ranked:
        way = Cell("none can be ranked", method(best), "prose", "quiet")
        return Row([name, way, cells.throughput(best), *[cells.ABSENT] * 4], tags, export)
    costs = []
    for key, write in _COSTS.items():
        usual = getattr(best.baseline, key, None)
        note = f"baseline {cells.number(usual, write).text}" if usual else ""
        costs.append(cells.number(getattr(best.result, key), write, note))
    unranked = [
        f"{'Failed an audit' if case.last.fault else 'Too noisy to rank'}: {method(case)}."
        for case in lineup.cases
        if case.ok and not case.rankable
    ]
    warnings = [*unranked, *gains.left_out(lineup, method)]
    way = Cell(method(best), _standing(lineup), "prose", warnings=warnings)
    return Row([name, way, cells.throughput(best), _gain(lineup, best), *costs], tags, export)


def _standing(lineup: Lineup) -> str:
    """Say how many it beat, and which of them not for certain."""
    best, *others = lineup.ranked
    if not others:
        return ""

    def is_close(case: Series) -> bool:
        ours, theirs = paired_gains(best, case) or (best.rate, case.rate)
        return theirs.high >= ours.low

    doubts = {
        "within noise of": [case for case in others if is_close(case)],
        "not interleaved with": [case for case in others if not paired_gains(best, case)],
    }
    parts = [f"best of {len(others) + 1}"]
    for words, cases in doubts.items():
        if cases:
            more = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
            parts.append(f"{words} {method(cases[0])}{more}")
    return "; ".join(parts)


def _gain(lineup: Lineup, best: Series) -> Cell:
    """Show the best case's gain or, where it is the baseline, the next case's ratio over it."""
    behind = [case for case in lineup.ranked[1:] if gain(case) and case.baseline is best.result]
    if best.result.ratio or not behind:
        cell = gains.gain_cell(lineup, best)
        rivals = [case.result.label for case in (*lineup.cases, *lineup.left_out)]
        if gain(best) and best.result.baseline not in rivals:
            return replace(cell, note=f"{cell.note}, of another variant")
        return cell
    note = f"{method(behind[0])}: {gains.gain_text(behind[0])}"
    return Cell("is the baseline", note, "number", "quiet")
