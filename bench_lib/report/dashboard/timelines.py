"""A recorded profile as charts: its stages, and its rate, memory and descriptors over time."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ...agent.profile.recording import joined
from ...core.profile import Interval
from ...core.units import duration, rate, size
from ...stats.trends import equal_parts
from . import cells, charts
from .blocks import Chart, Fields, HtmlTable, Row

_POINTS = 48
_ROWS = 8


def stage_chart(stages: dict[str, float], titles: dict[str, str]) -> Chart | None:
    """Draw each stage's share of the time of one batch."""
    if not (total := sum(stages.values())):
        return None
    names = [
        f"{titles.get(stage, stage)}: {duration(seconds)}, {seconds / total:.0%}"
        for stage, seconds in stages.items()
    ]
    axis = {"title": {"text": "share of a batch's time"}, "tickformat": ".0%", "range": [0, 1]}
    return charts.rows([charts.bars([s / total for s in stages.values()])], names, xaxis=axis)


def timeline_exports(timeline: Sequence[Interval]) -> list[Fields]:
    return [asdict(point) for point in _resampled(timeline, _POINTS)]


def timeline_chart(timeline: Sequence[Interval]) -> Chart:
    """Draw three panels over one time axis. A dotted line is a worker."""
    points = _resampled(timeline, _POINTS)
    times = [charts.short(point.end_s) for point in points]

    def line(values: list[Any], axis: str, name: str, colour: int, dash: str = "solid") -> Any:
        return {
            "type": "scatter",
            "mode": "lines",
            "x": times,
            "y": list(map(charts.short, values)),
            "yaxis": axis,
            "name": name,
            "line": {"color": f"--c{colour}", "dash": dash},
        }

    lines = [
        line([_rate(point) for point in points], "y", "samples/s", 0),
        line([point.memory_bytes for point in points], "y2", "main process", 1),
        line([point.worker_memory_bytes for point in points], "y2", "a worker", 1, "dot"),
        line([point.descriptors for point in points], "y3", "main process", 2),
        line([point.worker_descriptors for point in points], "y3", "a worker", 2, "dot"),
    ]

    def panel(title: str, low: float, high: float) -> dict[str, Any]:
        return charts.RATE_AXIS | {"title": {"text": title}, "domain": [low, high]}

    return charts.chart(
        [drawn for drawn in lines if any(drawn["y"])],
        380,
        xaxis={"title": {"text": "seconds since the start"}, "anchor": "y3"},
        yaxis=panel("samples/s", 0.7, 1),
        yaxis2=panel("memory, bytes", 0.35, 0.63),
        yaxis3=panel("open files", 0, 0.28),
    )


def timeline_table(timeline: Sequence[Interval]) -> HtmlTable:
    rows = [
        Row(
            [
                cells.number(point.end_s, duration),
                cells.number(_rate(point), rate),
                cells.number(point.memory_bytes, size),
                cells.number(point.worker_memory_bytes, size),
                cells.number(point.descriptors, "{:,}".format),
            ]
        )
        for point in _resampled(timeline, _ROWS)
    ]
    return HtmlTable("Figures", ["Until", "Samples/s", "Memory", "A worker", "Descriptors"], rows)


def _resampled(timeline: Sequence[Interval], count: int) -> list[Interval]:
    """Join the intervals into parts of like length, since the first ones are very short."""
    cuts = equal_parts([interval.seconds for interval in timeline], count)
    return [joined(timeline[cut]) for cut in cuts]


def _rate(interval: Interval) -> float | None:
    return interval.samples / interval.seconds if interval.seconds else None
