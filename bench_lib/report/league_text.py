"""A league as tables for a terminal, and the parts of it that the dashboard shares."""

from collections.abc import Iterable
from statistics import median

from rich.console import Group, RenderableType
from rich.text import Text

from ..core.model import Standing
from ..core.units import duration, rate, ratio, size
from .figures import bucket_text
from .terminal import notes_view, plain_table

FETCHES = {"sample": "per sample", "batch": "whole batch"}


def by_workload(standings: Iterable[Standing]) -> dict[str, list[Standing]]:
    """Group standings by their baseline, with the fastest first in each group."""
    groups: dict[str, list[Standing]] = {}
    for standing in standings:
        groups.setdefault(standing.baseline, []).append(standing)
    return {
        baseline: sorted(group, key=lambda s: -s.ratio.value if s.ratio else 0)
        for baseline, group in groups.items()
    }


def ceiling_ratio(group: list[Standing]) -> float | None:
    """Return the rate of a plain copy of the batches, over the baseline's rate."""
    ratios = [
        standing.ceiling_samples_per_s / standing.baseline_samples_per_s
        for standing in group
        if standing.ceiling_samples_per_s and standing.baseline_samples_per_s
    ]
    return median(ratios) if ratios else None


def cost_texts(standing: Standing) -> list[str]:
    """Return the first batch, peak memory, CPU for 1,000 samples and conversion as text."""
    costs = [
        (standing.first_batch_s, duration),
        (standing.peak_memory_bytes, size),
        (standing.cpu_s_per_1000_samples, duration),
        (standing.conversion_s, duration),
    ]
    return ["" if value is None else write(value) for value, write in costs]


def league_view(standings: Iterable[Standing]) -> RenderableType:
    """Show each workload's standings, in one table for each way of fetching."""
    parts: list[RenderableType] = []
    for baseline, group in by_workload(standings).items():
        ceiling = ceiling_ratio(group)
        limit = f"; a plain copy is x {ratio(ceiling)}" if ceiling else ""
        parts.append(Text(f"\nAgainst {baseline}{limit}", "bold"))
        parts += [Text(bucket_text(bucket), "dim")] if (bucket := group[0].s3) else []
        for fetch, title in FETCHES.items():
            titles = "setting", "samples/s", "ratio (95% interval)", "first batch", "memory"
            last = "under faults" if has_faults(group[0]) else "conversion"
            table = plain_table(title, *titles, "CPU per 1,000", last)
            for standing in (standing for standing in group if standing.fetch == fetch):
                table.add_row(f"{standing.library} {standing.version or ''}", *_cells(standing))
            parts += [table, Text()]
        notes = [(s.label, f"{s.status}: {s.reason}") for s in group if s.reason]
        parts += notes_view(notes + [(s.label, warning) for s in group for warning in s.warnings])
    return Group(*parts)


def has_faults(standing: Standing) -> bool:
    return bool(standing.s3 and standing.s3.has_faults)


def harm_text(standing: Standing) -> str:
    """Say what a bucket's faults did to a library's epoch."""
    harms = [f"{standing.lost_samples:,} lost"] if standing.lost_samples else []
    harms += [f"{standing.repeated_samples:,} repeated"] if standing.repeated_samples else []
    harms += ["stops"] * standing.stopped_by_faults
    return ", ".join(harms) or ("unchecked" if standing.lost_samples is None else "0 lost")


def _cells(standing: Standing) -> list[str]:
    *costs, conversion = cost_texts(standing)
    last = harm_text(standing) if has_faults(standing) else conversion
    if standing.ratio is None or standing.samples_per_s is None:
        return [standing.status, "", "", *costs, last]
    speed = rate(standing.samples_per_s), f"x {ratio(standing.ratio)}"
    return [standing.chosen, *speed, *costs, last]
