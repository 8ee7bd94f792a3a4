"""Each case over the commits, with its steps; then bisections."""

import math
from collections import Counter
from dataclasses import replace

from ....core import units
from ....stats.steps import MIN_CHANGE
from .. import cells
from ..bisections import bisection_cards
from ..blocks import Block, Card, Cards, Cell, Fields, HtmlTable, Row, Section, Tags
from ..changes import RECENT_POINTS, Change, broke, chart_id, commit_range, trend_of
from ..history_charts import history_chart, sparkline, tone_of
from ..identity import page_of
from ..points import Point
from ..repository import Repository
from ..series import Collected, Series

_TABLE_ROWS = 10
_FIRST_LINES = 10
_FIRST_OF_THE_REST = 3
"""Longer lists are folded, since a suite has 70 cases and a phone shows six lines."""
_SEARCHED_POINTS = 100


def blocks(collected: Collected) -> list[Block]:
    drawn = sorted(filter(has_history, collected.series), key=_changed_first)
    cards = {series: history_card(series, collected.repository) for series in drawn}
    replaced = collected.replaced
    steps = [(s, change) for s in drawn if s not in replaced for change in trend_of(s).changes]
    steps.sort(key=lambda pair: pair[0].points[pair[1].position].date, reverse=True)
    intro = (
        "Changed cases come first; open a line for its chart and commits. Higher is faster. "
        f"A step must reach {MIN_CHANGE:.0%} and stand clear of the noise."
    )
    older = "Newer libraries, or a newer revision of the workload, have started a new series."
    current = [card for series, card in cards.items() if series not in replaced]
    former = [card for series, card in cards.items() if series in replaced]
    return [
        Cards("History", current, intro, "list", first=_FIRST_LINES),
        changes_table("Every step", steps, collected.repository),
        replace(bisection_cards(collected), first=_FIRST_OF_THE_REST),
        Cards("Replaced series", former, older, "list", first=_FIRST_OF_THE_REST),
    ]


def changes_table(
    title: str, steps: list[tuple[Series, Change]], repository: Repository, intro: str = ""
) -> HtmlTable:
    rows = []
    for series, change in steps:
        label = series.result.label
        link = f"history.html#{chart_id(series)}"
        date = f"{series.points[change.position].date:%Y-%m-%d}"
        basis = trend_of(series).basis
        commits = commit_range(series, change)
        shown = [
            Cell(label, cells.conditions(series.conditions).text, "name", link=link),
            _badge(change),
            Cell(commits, date, "name"),
            _commit(series.points[change.position], repository),
        ]
        export: Fields = {"case": label, "speed_ratio": change.ratio, "commits": commits}
        export |= {"date": date, "read_from": basis}
        export |= cells.exported_conditions(series.conditions)
        rows.append(Row(shown, cells.tags([series]), export))
    columns = ["Case", "Speed", "Commits", "First seen at"]
    return HtmlTable(title, columns, rows, intro, on_loader_pages=False, first=_FIRST_LINES)


def has_history(series: Series) -> bool:
    return len(series.points) > 1 and any(point.samples_per_s for point in series.points)


def history_card(series: Series, repository: Repository) -> Card:
    trend = trend_of(series)
    notes = [_change_note(series, change, repository) for change in trend.changes]
    gaps = Counter(point.status for point in series.points if point.status != "ok")
    for status, count in gaps.items():
        last = next(point for point in reversed(series.points) if point.status == status)
        reason = f": {series.result.reason}" if last is series.last else ""
        sentence = f"{cells.counted(count, 'time')}, last at {last.name}{reason}"
        notes.append((cells.status(status), sentence))
    rows = [_row(series, index, repository) for index in _listed(series)]
    columns = ["Commit", "Date", "Samples/s", "First batch", "Peak memory"]
    columns += ["Paired cost"] * (trend.basis == "paired cost")
    conditions = cells.conditions(series.conditions, cells.counted(len(series.points), "point"))
    outcome = _outcome(series)
    export = cells.exported(series)
    export |= {"points": len(series.points), "history": outcome.text}
    export |= {"read_from": trend.basis, "detectable_drop": trend.detectable}
    return Card(
        series.result.label,
        conditions,
        _tags(series),
        history_chart(series, repository),
        notes=notes,
        tables=[HtmlTable("The latest commits, and those around each step", columns, rows)],
        id=chart_id(series),
        link=page_of(series.loader),
        exports=[export],
        strip=[
            Cell(series.result.label, conditions.text, "name"),
            Cell("", sparkline=sparkline(series)),
            outcome,
            cells.throughput(series),
        ],
    )


def _listed(series: Series) -> list[int]:
    """Return the points of a card's table, newest first. Only a mouse reaches a chart's."""
    latest = range(len(series.points))[-_TABLE_ROWS:]
    suspects = (range(change.before, change.after + 1) for change in trend_of(series).changes)
    return sorted(set(latest).union(*suspects), reverse=True)


def _changed_first(series: Series) -> tuple[object, ...]:
    trend = trend_of(series)
    worst = min((change.ratio for change in trend.changes), default=math.inf)
    return -(trend.drop or 0), not broke(series), worst, trend.detectable is None


def _tags(series: Series) -> Tags:
    tags = cells.tags([series])
    names = " ".join(point.name for point in series.points[-_SEARCHED_POINTS:])
    return replace(tags, text=f"{tags.text} {names}")


def _outcome(series: Series) -> Cell:
    """Say in a few words what changed, or how small a change could have been seen."""
    trend = trend_of(series)
    if trend.changes:
        change = trend.loss or trend.changes[-1]
        others = len(trend.changes) - 1
        note = commit_range(series, change)
        note += f", and {cells.counted(others, 'other step')}" if others else ""
        note += "" if change.recent else f", over {RECENT_POINTS} points ago"
        return replace(_badge(change), note=note)
    if trend.detectable is None:
        paired = trend.basis == "paired cost" and len(series.points) - 1 in trend.speeds
        return cells.badge("not checked", note="too noisy" if paired else "no paired figures")
    return cells.badge("no step", note=f"a drop of {trend.detectable:.0%} would usually show")


def _badge(change: Change) -> Cell:
    size = abs(change.ratio - 1)
    text = f"▼ {size:.0%} slower" if change.ratio < 1 else f"▲ {size:.0%} faster"
    return cells.badge(text, tone_of(change))


def _change_note(series: Series, change: Change, repository: Repository) -> tuple[Cell, str]:
    commit = series.points[change.position].commit
    subject = repository.subjects.get(commit or "")
    sentences = [f"{commit_range(series, change)}, read from the {trend_of(series).basis}."]
    sentences += [f"First seen at “{subject}”."] if subject else []
    return _badge(change), " ".join(sentences)


def _commit(point: Point, repository: Repository) -> Cell:
    subject = repository.subjects.get(point.commit or "", "")
    return Cell(point.name, subject, "name", link=repository.link(point.commit))


def _row(series: Series, index: int, repository: Repository) -> Row:
    point, trend = series.points[index], trend_of(series)
    cost = point.paired_cost.value if point.paired_cost else None
    paired = cells.number(cost, "{:.3g}".format, "another anchor" * (index not in trend.speeds))
    rate = point.samples_per_s
    shown = (
        cells.number(rate, units.rate, cells.interval(rate)) if rate else cells.status(point.status)
    )
    warnings = cells.first_sentences(cells.warnings_of(point.result)) if point.result else []
    return Row(
        [
            _commit(point, repository),
            Cell(f"{point.date:%Y-%m-%d}", style="number"),
            replace(shown, warnings=[*filter(None, [point.fault]), *warnings]),
            cells.number(point.first_batch_s, units.duration),
            cells.number(point.peak_memory_bytes, units.size),
            *[paired] * (trend.basis == "paired cost"),
        ]
    )


SECTION = Section(
    "history", "History", "How has each case changed over the commits?", blocks, in_menu=True
)
