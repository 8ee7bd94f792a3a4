"""Each case over torch's releases, against the oldest release on the same Python."""

from ...core import units
from ...core.model import Estimate, Record, Release
from ..figures import CHECK_TITLES, check_unit
from . import cells, charts
from .blocks import Card, Cards, Cell, Chart, Fields, HtmlTable, Row
from .identity import page_of
from .series import Collected, grouped


def release_cards(collected: Collected) -> Cards:
    latest: dict[object, tuple[Record, list[Release]]] = {}
    for record in collected.records_of(Release):
        series = grouped(record.entries_of(Release), lambda r: (r.label, r.baseline, _python(r)))
        for key, releases in series.items():
            place = key, record.environment.machine
            # A newer run that was cut short does not hide a longer one.
            if place not in latest or len(releases) > len(latest[place][1]):
                latest[place] = record, releases
    intro = (
        "Each release was interleaved with the oldest one on the same Python. "
        "Whiskers are the intervals."
    )
    return Cards(
        "Releases of torch", [_card(collected, *found) for found in latest.values()], intro
    )


def _python(release: Release) -> str:
    return release.baseline_interpreter.python if release.baseline_interpreter else ""


def _name(release: Release) -> str:
    return release.interpreter.name if release.interpreter else ""


def _card(collected: Collected, record: Record, releases: list[Release]) -> Card:
    first = next((release for release in releases if release.ratio), releases[0])
    notes = [(cells.status(r.status), f"{_name(r)}: {r.reason}") for r in releases if r.reason]
    notes += cells.notes("step", (" ".join(r.explanation) for r in releases if r.explanation))
    warnings = cells.first_sentences(text for r in releases for text in r.warnings)
    notes += cells.notes("warning", dict.fromkeys(warnings), "warn")
    tags = cells.entry_tags(collected, record, first)
    return Card(
        first.label,
        Cell(f"Python {_python(first)} · {cells.origin(record).text}"),
        tags,
        _chart(first.baseline, releases),
        notes=notes,
        tables=[_table(first, releases)],
        link=page_of(tags.loader),
        exports=[_exported(record, release) for release in releases],
    )


def _chart(baseline: str, releases: list[Release]) -> Chart | None:
    measured = {_name(release): release.ratio for release in releases if release.ratio}
    if not measured:
        return None
    ratios = {baseline: Estimate(1, 1, 1)} | measured
    line = {
        "x": [charts.text(name.removeprefix("torch ")) for name in ratios],
        "y": [charts.short(ratio.value) for ratio in ratios.values()],
        "error_y": charts.error_bars(list(ratios.values()), "--c0"),
        "mode": "lines+markers",
        "marker": charts.marker(0),
        "line": {"color": "--c0", "width": 2},
        **charts.hover([f"{name}: {cells.ratio(ratio)}" for name, ratio in ratios.items()]),
    }
    title = {"text": charts.text(f"rate over {baseline}")}
    xaxis = {"type": "category", "tickangle": "auto"}
    return charts.chart([line], 220, xaxis=xaxis, yaxis={"title": title, "rangemode": "tozero"})


def _table(first: Release, releases: list[Release]) -> HtmlTable:
    def ratio(estimate: Estimate | None) -> Cell:
        note = cells.interval(estimate, units.ratio) if estimate else ""
        return cells.number(estimate, cells.ratio, note)

    oldest = [
        Cell(first.baseline, style="name"),
        cells.number(first.baseline_samples_per_s, units.rate),
    ]
    bases = [cells.number(check.base, check_unit(check)) for check in first.checks]
    rows = [Row([*oldest, cells.ABSENT, cells.ABSENT, *bases])]
    for release in releases:
        heads = {check.metric: check.head for check in release.checks}
        shown = [
            Cell(_name(release), style="name"),
            cells.number(release.samples_per_s, units.rate),
            ratio(release.ratio),
            ratio(release.step),
            *(cells.number(heads.get(check.metric), check_unit(check)) for check in first.checks),
        ]
        rows.append(Row(shown))
    costs = [CHECK_TITLES[check.metric].capitalize() for check in first.checks]
    columns = ["Release", "Samples/s", "Over the oldest", "Over the one before", *costs]
    return HtmlTable("Figures", columns, rows)


def _exported(record: Record, release: Release) -> Fields:
    heads: dict[str, float | None] = {check.metric: check.head for check in release.checks}
    return {
        "case": release.label,
        "release": _name(release),
        "baseline": release.baseline,
        "python": _python(release),
        "status": release.status,
        "samples_per_s": release.samples_per_s,
        **cells.exported_estimate("ratio", release.ratio),
        **cells.exported_estimate("step", release.step, "step_"),
        **{metric: heads.get(metric) for metric in CHECK_TITLES},
        **cells.exported_origin(record),
    }
