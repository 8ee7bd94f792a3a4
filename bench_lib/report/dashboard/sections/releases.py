"""Each case over torch's releases, against the oldest release on the same Python."""

import math
from collections import Counter
from dataclasses import replace

from ....core import units
from ....core.model import Estimate, Record, Release
from ...figures import CHECK_TITLES, check_unit
from .. import cells, charts
from ..blocks import (
    Block,
    Card,
    Cards,
    Cell,
    Chart,
    Fields,
    Headline,
    Headlines,
    HtmlTable,
    Row,
    Section,
    Tags,
    Tone,
)
from ..identity import page_of
from ..series import Collected, grouped

_TONES: dict[str | None, Tone] = {"slower": "bad", "faster": "good"}
_FIRST_ROWS = 8
_FIRST_CARDS = 4


def blocks(collected: Collected) -> list[Block]:
    latest: dict[object, tuple[Record, list[Release]]] = {}
    for record in collected.records_of(Release):
        stored = map(_if_interleaved, record.entries_of(Release))
        series = grouped(stored, lambda r: (r.label, r.baseline, _python(r)))
        for key, releases in series.items():
            place = key, record.environment.machine
            # A newer run that was cut short does not hide a longer one.
            if place not in latest or len(releases) > len(latest[place][1]):
                latest[place] = record, releases
    found = sorted(latest.values(), key=lambda pair: _slower_first(pair[1][-1]))
    intro = (
        "The newest release against the oldest on the same Python, with which it was interleaved. "
        "Slower cases come first."
    )
    columns = ["Case", "Newest release", "Verdict", "Ratio", "Largest clear step"]
    rows = [_summary(collected, *pair) for pair in found]
    cards = [_card(collected, *pair) for pair in found]
    by_machine = grouped(found, lambda pair: pair[0].environment.machine)
    return [
        Headlines([_headline(m, [r[-1] for _, r in some]) for m, some in by_machine.items()]),
        HtmlTable("Releases of torch", columns, rows, intro, first=_FIRST_ROWS),
        Cards("Each release", cards, "Whiskers are the intervals.", first=_FIRST_CARDS),
    ]


def _if_interleaved(release: Release) -> Release:
    return replace(release, ratio=None, step=None, verdict=None) if release.ran_apart else release


def _verdict(release: Release) -> str:
    return release.verdict or ("not judged" if release.status == "ok" else release.status)


def _slower_first(newest: Release) -> tuple[bool, bool]:
    return newest.verdict != "slower", newest.verdict != "faster"


def _headline(machine: str, newest: list[Release]) -> Headline:
    """Count the verdicts of each case's newest release."""
    counts = Counter(map(_verdict, newest))
    title = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    pairs = dict.fromkeys(f"{_name(r)} against {r.baseline} on Python {_python(r)}" for r in newest)
    text = f"Of {cells.counted(len(newest), 'comparison')}: {'; '.join(pairs)}."
    tone: Tone = "warn" if counts["slower"] else "quiet"
    return Headline(title, text, tone, tags=Tags("", machine, "", shown="unfiltered"))


def _summary(collected: Collected, record: Record, releases: list[Release]) -> Row:
    newest = releases[-1]
    tags = cells.entry_tags(collected, record, newest)
    verdict = cells.badge(_verdict(newest), _TONES.get(newest.verdict, "quiet"))
    shown = [
        Cell(newest.label, f"Python {_python(newest)}", "name", link=page_of(tags.loader)),
        Cell(_name(newest)),
        verdict,
        cells.ratio_cell(newest.ratio, f"over {newest.baseline}"),
        _largest_step(releases),
    ]
    return Row(shown, tags, _exported(record, newest))


def _largest_step(releases: list[Release]) -> Cell:
    """Show the largest change from one release to the next that is surely over the threshold."""
    steps = [(release, release.step) for release in releases if release.step]
    clear = [(r, s) for r, s in steps if s.high < 1 - r.threshold or s.low > 1 + r.threshold]
    if not clear:
        return cells.ABSENT
    release, step = max(clear, key=lambda pair: abs(math.log(pair[1].value)))
    return cells.ratio_cell(step, f"{_name(release)} over {release.previous or release.baseline}")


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
        **charts.hover([f"{name} over {baseline}: {cells.ratio(r)}" for name, r in ratios.items()]),
    }
    title = {"text": charts.text(f"times {baseline}'s rate")}
    xaxis = {"type": "category", "tickangle": "auto", "title": {"text": "release of torch"}}
    return charts.chart([line], 260, xaxis=xaxis, yaxis={"title": title, "rangemode": "tozero"})


def _table(first: Release, releases: list[Release]) -> HtmlTable:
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
            cells.ratio_cell(release.ratio),
            cells.ratio_cell(release.step),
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


SECTION = Section("releases", "Releases", "Is a newer torch faster?", blocks, in_menu=True)
