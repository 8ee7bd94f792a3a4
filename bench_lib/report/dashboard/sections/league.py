"""The latest finished league of each workload on each machine, and any later one cut short."""

from dataclasses import replace
from typing import NamedTuple

from ....core import units
from ....core.buckets import Shaping
from ....core.labels import format_label, parse_label
from ....core.model import Record, Standing
from ...league_text import FETCHES, by_workload, ceiling_ratio, cost_texts, harm_text
from .. import cells, charts
from ..blocks import Block, Card, Cards, Cell, Chart, Fields, HtmlTable, Row, Section
from ..identity import page_of
from ..points import created
from ..series import Collected, grouped

_COLUMNS = ["Library", "Fetching", "Over the baseline", "Samples/s", "Baseline's samples/s"]
_COSTS = ["First batch", "Peak memory", "CPU per 1,000", "Conversion"]
_LOCAL, _BUCKET, _FAULTS = "", " from a bucket", " from a bucket with faults"
_INTROS = {
    _LOCAL: (
        "Each library delivers the same samples at its best setting from one small search. It is "
        "ranked by its ratio to the stock DataLoader with no workers, with which it was "
        "interleaved. The dashed line is a plain copy. A league on 2 cores says little about 64."
    ),
    _BUCKET: (
        "The same files, read from a simulated S3 bucket. The baseline reads from it too. "
        "These figures cannot be set beside those of another league."
    ),
    _FAULTS: (
        "The bucket refuses some requests and cuts some replies short. A library that then loses "
        "or repeats samples, or stops, is invalid. The baseline meets the same faults."
    ),
}
_SAID_IN_WORDS = {"storage", "fetch", "s3_errors", "s3_resets"}
"""The settings of a league from a bucket that its title and subtitle give in words."""


class _League(NamedTuple):
    """One workload's standings in one record, the best first."""

    record: Record
    standings: list[Standing]
    finished: bool

    @property
    def baseline(self) -> str:
        return self.standings[0].baseline

    @property
    def bucket(self) -> Shaping | None:
        return next((standing.s3 for standing in self.standings if standing.s3), None)

    @property
    def storage(self) -> str:
        if self.bucket is None:
            return _LOCAL
        return _FAULTS if self.bucket.has_faults else _BUCKET


def blocks(collected: Collected) -> list[Block]:
    leagues = [league for record in collected.records_of(Standing) for league in _leagues(record)]
    shown = []
    for newest, *older in grouped(
        leagues, lambda league: (league.baseline, league.bucket, league.record.environment.machine)
    ).values():
        shown += [newest, *([] if newest.finished else [o for o in older if o.finished][:1])]
    finished = grouped((league for league in shown if league.finished), lambda s: s.storage)
    found = [
        Cards(
            f"League{storage}",
            [_card(collected, league) for league in finished[storage]],
            intro,
            "grid" if storage == _LOCAL else "full",
        )
        for storage, intro in _INTROS.items()
        if storage in finished
    ]
    cut_short = [_card(collected, league) for league in shown if not league.finished]
    intro = "These were interrupted, so they have no leader. `dlbench league` resumes the last."
    return [*found, Cards("Unfinished leagues", cut_short, intro)]


def _leagues(record: Record) -> list[_League]:
    """Split a record by workload. Workloads run in turn, so only the last can be cut short."""
    stored = record.entries_of(Standing)
    standings = [replace(s, ratio=None) if s.ran_apart else s for s in stored]
    planned = record.planned or len(standings)
    groups = {name: sorted(group, key=_rank) for name, group in by_workload(standings).items()}
    *earlier, last = groups
    whole = len(standings) >= planned or any(len(groups[last]) >= len(groups[e]) for e in earlier)
    return [_League(record, group, whole or name != last) for name, group in groups.items()]


def _rank(standing: Standing) -> tuple[float, float]:
    """Sort by the ratio, and those that have none by their rate."""
    return -(standing.ratio.value if standing.ratio else 0), -(standing.samples_per_s or 0)


def _card(collected: Collected, league: _League) -> Card:
    record, group, finished = league
    environment = record.environment
    cores = cells.counted(environment.usable_cores, "core")
    ceiling = ceiling_ratio(group)
    notes = [(cells.status(s.status), f"{s.label}: {s.reason}") for s in group if s.reason]
    warned = [(text, s.library) for s in group for text in cells.first_sentences(s.warnings)]
    for text, alike in grouped(warned, lambda pair: pair[0]).items():
        libraries = ", ".join(dict.fromkeys(library for _, library in alike))
        notes.append((cells.badge("warning", "warn"), f"{libraries}: {text}"))
    if not finished:
        done = f"It stopped after {len(record.entries)} of {record.planned} entries."
        notes.insert(0, (cells.badge("unfinished", "warn"), done))
    tags = cells.entry_tags(collected, record, group[0], " ".join(s.label for s in group))
    faults = league.storage == _FAULTS
    about = [f"{created(record):%Y-%m-%d}", environment.cpu, cores, cells.bucket(league.bucket)]
    title = _title(league)
    columns = [*_COLUMNS, *_COSTS]
    if faults:
        columns.insert(1, "Samples under faults")
    return Card(
        title,
        Cell(" · ".join(filter(None, about))),
        tags,
        # Under faults the lost samples matter most, and a card without a chart shows its table.
        _chart(group, ceiling) if finished and not faults else None,
        _leader(group, ceiling) if finished else "",
        list(FETCHES.values()),
        notes,
        [HtmlTable(f"Standings and costs of {title}", columns, [_row(s, faults) for s in group])],
        link=f"{page_of(tags.loader)}#league{league.storage.replace(' ', '-')}",
        exports=[_exported(league, standing) for standing in group],
    )


def _title(league: _League) -> str:
    target, settings = parse_label(league.baseline)
    if league.bucket:
        settings = {key: value for key, value in settings.items() if key not in _SAID_IN_WORDS}
    return format_label(target.removesuffix("/torch"), settings) + league.storage


def _leader(group: list[Standing], ceiling: float | None) -> str:
    best, *others = group
    if best.ratio is None:
        if best.status != "ok" or not best.samples_per_s:
            return ""
        return (
            f"{best.library}, {FETCHES[best.fetch]}, had the highest rate: "
            f"{units.rate(best.samples_per_s)} samples/s. "
            "The entries were not interleaved, so they have no ratios."
        )
    text = f"{best.library} leads, {FETCHES[best.fetch]}, at {cells.ratio(best.ratio.value)}"
    text += f" over {best.baseline}"
    text += f", and {best.ratio.value / ceiling:.1%} of a plain copy." if ceiling else "."
    rivals = (s for s in others if s.library != best.library)
    close = dict.fromkeys(s.library for s in rivals if s.ratio and s.ratio.high >= best.ratio.low)
    text += f" Within noise of it: {', '.join(close)}." if close else ""
    apart = dict.fromkeys(s.library for s in others if s.status == "ok" and not s.ratio)
    return text + (f" Not interleaved, so not ranked: {', '.join(apart)}." if apart else "")


def _chart(group: list[Standing], ceiling: float | None) -> Chart | None:
    libraries = list(dict.fromkeys(standing.library for standing in group if standing.ratio))
    if not libraries:
        return None
    data = []
    for place, fetch in enumerate(FETCHES):
        shown = [(s, s.ratio) for s in group if s.ratio and s.fetch == fetch]
        lines = [f"{s.chosen}: {cells.ratio(ratio.value)} over {s.baseline}" for s, ratio in shown]
        points = {
            "x": [charts.short(ratio.value) for _, ratio in shown],
            "y": [-libraries.index(s.library) - 0.14 * place for s, _ in shown],
            "mode": "markers",
            "marker": charts.marker(place),
            "error_x": charts.error_bars([ratio for _, ratio in shown], f"--c{place}"),
        }
        data.append(points | charts.hover(lines))
    if ceiling:  # As a trace, so that the axis reaches it.
        line = {"color": "--quiet", "dash": "dash", "width": 1.5}
        limit = {"x": [ceiling] * 2, "y": [-len(libraries), 1], "mode": "lines", "line": line}
        copy = f"a plain copy: {cells.ratio(ceiling)} over {group[0].baseline}"
        data.append(limit | charts.hover([copy] * 2))
    stripes = [charts.stripe(row) for row in range(0, len(libraries), 2)]
    title = {"text": "times the stock DataLoader's rate"}
    axis = {"type": "log", "title": title, "dtick": 1, "tickformat": "~g"}
    return charts.rows(data, libraries, xaxis=axis, shapes=[charts.vertical_line(1), *stripes])


def _row(standing: Standing, faults: bool) -> Row:
    tried = [f"{name}: {units.rate(rate)} samples/s" for name, rate in standing.tried.items()]
    shown = [
        Cell(standing.library, standing.version or "", "name"),
        *([_harm(standing)] if faults else []),
        Cell(
            FETCHES[standing.fetch], standing.chosen, detail="\n".join([*tried, *standing.warnings])
        ),
        _ratio(standing),
        cells.number(
            standing.samples_per_s, units.rate, "whole epochs" if standing.whole_epochs else ""
        ),
        cells.number(standing.baseline_samples_per_s, units.rate),
        *(Cell(text, style="number") if text else cells.ABSENT for text in cost_texts(standing)),
    ]
    return Row(shown)


def _ratio(standing: Standing) -> Cell:
    if standing.ratio:
        return cells.ratio_cell(standing.ratio)
    if standing.status == "ok":
        return cells.badge("not interleaved")
    return cells.status(standing.status)


def _harm(standing: Standing) -> Cell:
    harmed = standing.lost_samples or standing.repeated_samples or standing.stopped_by_faults
    return cells.badge(harm_text(standing), "bad" if harmed else "quiet")


def _exported(league: _League, standing: Standing) -> Fields:
    return {
        "case": standing.label,
        "library": standing.library,
        "version": standing.version,
        "fetch": standing.fetch,
        "status": standing.status,
        "baseline": standing.baseline,
        **cells.exported_estimate("ratio", standing.ratio),
        "baseline_samples_per_s": standing.baseline_samples_per_s,
        "samples_per_s": standing.samples_per_s,
        "ceiling_samples_per_s": standing.ceiling_samples_per_s,
        "first_batch_s": standing.first_batch_s,
        "peak_memory_bytes": standing.peak_memory_bytes,
        "cpu_s_per_1000_samples": standing.cpu_s_per_1000_samples,
        "conversion_s": standing.conversion_s,
        "lost_samples": standing.lost_samples,
        "repeated_samples": standing.repeated_samples,
        "stopped_by_faults": str(standing.stopped_by_faults).lower(),
        "finished": str(league.finished).lower(),
        **cells.exported_origin(league.record),
    }


SECTION = Section(
    "league", "League", "Which loader library is fastest, and at what cost?", blocks, in_menu=True
)
