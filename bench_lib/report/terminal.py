"""Results and comparisons as tables for a terminal."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..core.labels import split_label
from ..core.model import Comparison, Result
from ..core.wording import Wording, as_flags, option
from .figures import (
    METRICS,
    NOT_AUDITED,
    RATIO,
    Metric,
    bucket_text,
    comparison_notes,
    comparison_rows,
)

WIDE = 120
"""The width used where there is no terminal to ask."""
_MOST_CASES_SIDE_BY_SIDE = 4
_MOST_CASES_NAMED = 3
_CASE_WIDTH = 30
_STYLES = {"faster": "blue", "better": "blue", "slower": "red", "worse": "red", "failed": "red"}


@dataclass(frozen=True)
class _FittedToWidth:
    """A view that is built once the console's width is known."""

    build: Callable[[int], RenderableType]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.build(options.max_width)


def results_view(results: Sequence[Result], wording: Wording = as_flags) -> RenderableType:
    """Show a few results side by side with every figure, or more of them with a row each."""
    return _FittedToWidth(partial(_results_view, results, wording))


def _results_view(results: Sequence[Result], wording: Wording, width: int) -> RenderableType:
    measured = [result for result in results if result.status == "ok"]
    metrics = [f for f in METRICS if any(f.text(result) for result in measured)]
    baselines = {result.baseline for result in measured}
    ratio = replace(RATIO, text=lambda r: "baseline" if r.label in baselines else RATIO.text(r))
    metrics = [ratio if metric is RATIO else metric for metric in metrics]
    parts: list[RenderableType] = []
    if len(measured) > _MOST_CASES_SIDE_BY_SIDE:
        metrics = _that_fit(metrics, measured, width)
        parts.append(_row_each(results, metrics))
    elif measured:
        parts.append(_column_each(measured, metrics))
    shown = [metric.text(result) or "" for metric in metrics for result in measured]
    keys = {
        "* more workers than cores on offer": any(result.above_cores for result in measured),
        f"~ projected, because an epoch takes longer than {option('budget')}": any(
            text.startswith("~") for text in shown
        ),
        "Measured in this process, so the figures include its other memory and state.": any(
            result.in_process for result in measured
        ),
    }
    own = [result for result in measured if ":" in result.case]
    elsewhere = {r.baseline for r in measured if r.ratio} - {result.label for result in measured}
    keys |= {f"The baseline {label} is not shown.": True for label in sorted(map(str, elsewhere))}
    keys[NOT_AUDITED] = not all(result.audited or result.audit_verdict for result in own)
    keys["Audited, and found sound."] = bool(own) and all(result.audited for result in own)
    parts += [Text(wording(key), "dim") for key, applies in keys.items() if applies]
    notes = [(r.label, f"{r.status}: {r.reason}") for r in results if r.reason]
    notes += [(result.label, bucket_text(result.s3)) for result in measured if result.s3]
    notes += [(result.label, warning) for result in results for warning in result.warnings]
    return Group(*parts, *notes_view(notes, [result.label for result in measured]))


def comparisons_view(
    comparisons: Sequence[Comparison], wording: Wording = as_flags
) -> RenderableType:
    """Show comparisons with one baseline as a table, followed by their notes."""
    if not comparisons:
        return Group()
    table = plain_table("case", "", "baseline", "this case", "change (95% interval)", "verdict")
    for comparison in comparisons:
        target, pairs = split_label(comparison.label)
        name = f"{target} [{','.join(pairs)}]" if pairs else target
        name += comparison.side.removeprefix(comparison.label)
        for *cells, verdict in comparison_rows(comparison):
            table.add_row(Text(name), *cells, Text(verdict, _STYLES.get(verdict, "")))
            name = ""
    first = comparisons[0]
    where = ", measured in this process" if first.in_process else ""
    where += "; audited" if all(comparison.audited for comparison in comparisons) else ""
    heading = Text(f"Baseline: {first.baseline}; threshold {100 * first.threshold:g}%{where}")
    notes = [(c.side, note) for c in comparisons for note in comparison_notes(c, wording)]
    return Group(heading, table, *notes_view(notes, [first.side] * (len(comparisons) == 1)))


def as_text(view: RenderableType) -> str:
    """Render a view as plain text."""
    return _recorded(view).export_text().rstrip()


def as_html(view: RenderableType) -> str:
    """Render a view as HTML, for a notebook."""
    page = '<pre style="line-height: 1.3">{code}</pre>'
    return _recorded(view).export_html(inline_styles=True, code_format=page)


def _recorded(view: RenderableType) -> Console:
    console = Console(file=io.StringIO(), record=True, width=WIDE, force_jupyter=False)
    console.print(view)
    return console


def plain_table(first: str, *others: str | Text) -> Table:
    """Return an empty table with these columns, all but the first aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for title in others:
        table.add_column(title, justify="right", overflow="fold")
    return table


def _column_each(results: list[Result], metrics: list[Metric]) -> Table:
    table = plain_table("", *(Text(f"{r.case}\n{_settings(r)}".strip()) for r in results))
    for metric in metrics:
        table.add_row(metric.title, *(metric.text(result) or "-" for result in results))
    return table


def _row_each(results: Sequence[Result], metrics: list[Metric]) -> Table:
    table = plain_table("case", *(_stacked(metric.title) for metric in metrics))
    for column in table.columns[1:]:
        column.no_wrap = True
    for case, section in _sections(results):
        table.add_row(Text(case, "bold"))
        for result in section:
            other = "" if result.case == case else result.case
            name = Padding.indent(Text(f"{other} {_settings(result)}".strip() or "defaults"), 2)
            if result.status == "ok":
                table.add_row(name, *(metric.text(result) or "-" for metric in metrics))
            else:
                table.add_row(name, "", Text(result.status, _STYLES.get(result.status, "dim")))
    return table


def _sections(results: Sequence[Result]) -> list[tuple[str, list[Result]]]:
    """Group each baseline with its cases, and the rest by target. Each is headed by a target."""
    baselines = {result.baseline for result in results}
    sections: dict[tuple[bool, str], list[Result]] = {}
    for result in results:
        swept = bool(result.baseline) or result.label in baselines
        name = (result.baseline or result.label) if swept else result.case
        sections.setdefault((swept, name), []).append(result)
    ordered = (sorted(section, key=lambda r: bool(r.baseline)) for section in sections.values())
    return [(section[0].case, section) for section in ordered]


def _that_fit(metrics: list[Metric], results: list[Result], width: int) -> list[Metric]:
    kept = set()
    left = width - _CASE_WIDTH
    for metric in sorted(metrics, key=lambda metric: metric.rank):
        cells = [*_stacked(metric.title).split("\n"), *(metric.text(r) or "" for r in results)]
        left -= 2 + max(map(len, cells))
        if left >= 0 or metric.rank == 0:
            kept.add(metric)
    return [metric for metric in metrics if metric in kept]


def _stacked(title: str) -> str:
    return "\n".join(title.rsplit(" ", 1))


def _settings(result: Result) -> str:
    changed = ", ".join(split_label(result.label)[1])
    return f"{changed} *".strip() if result.above_cores else changed


def notes_view(notes: Iterable[tuple[str, str]], measured: Sequence[str] = ()) -> list[Text]:
    """Show each message once, with a few of the cases that it concerns.

    `measured` are the labels of all the cases that have figures.
    """
    labels: dict[str, list[str]] = {}
    for label, message in notes:
        labels.setdefault(message, []).append(label)
    if len(measured) == 1 and all(names == [*measured] for names in labels.values()):
        return [Text(f"\n{message}") for message in labels]  # The table above names the one case.
    return [
        Text.assemble(f"\n{message}\n", (_concerning(names, measured), "dim"))
        for message, names in labels.items()
    ]


def _concerning(names: list[str], measured: Sequence[str]) -> str:
    if len(names) > 1 and set(names) == set(measured):
        return f"  all {len(names)} measured cases"
    if len(names) > _MOST_CASES_NAMED:
        return f"  {names[0]} and {len(names) - 1} other cases"
    return "\n".join(f"  {name}" for name in names)
