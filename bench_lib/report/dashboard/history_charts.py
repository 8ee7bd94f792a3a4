"""A series over the commits, as a small line and as a full chart."""

from typing import Any

from . import charts
from .blocks import Chart, Sparkline, Tone
from .changes import Change, trend_of
from .points import Point
from .repository import Repository
from .series import Series

_SPARK_POINTS = 60
_SPARK_LEAST_SPAN = 0.6
"""Of the highest value, so that a steady case looks flat."""
_TICKS = 3
_MARKED_POINTS = 100
_HEADROOM = 1.5
"""asv's interval on a time can end near zero. As a rate, that would flatten the line."""
_SUBJECT_LENGTH = 60


def tone_of(change: Change) -> Tone:
    return "good" if change.ratio > 1 else "bad"


def sparkline(series: Series) -> Sparkline:
    """Draw the latest of its paired speeds, or else of its rates. Higher is faster."""
    trend = trend_of(series)
    speeds = dict(list(trend.speeds.items())[-_SPARK_POINTS:])
    first = min(speeds)
    width = max(max(speeds) - first, 1)
    top = max(speeds.values())
    bottom = min(speeds.values())
    span = max(top - bottom, _SPARK_LEAST_SPAN * top)
    places = [
        f"{100 * (index - first) / width:.1f},{50 + 90 * ((top + bottom) / 2 - speed) / span:.0f}"
        for index, speed in speeds.items()
    ]
    marks = [
        (round(100 * (change.position - 0.5 - first) / width, 1), tone_of(change))
        for change in trend.changes
        if change.position > first
    ]
    return Sparkline(" ".join(places), marks)


def history_chart(series: Series, repository: Repository) -> Chart:
    """Draw the rate with its intervals, and under it the cost that steps are read from."""
    points = series.points
    trend = trend_of(series)
    rates = [point.samples_per_s for point in points]
    line = _line([rate.value if rate else None for rate in rates], 0) | {
        "text": [_caption(point, repository) for point in points],
        "customdata": [[charts.short(r.low), charts.short(r.high)] if r else None for r in rates],
        "hovertemplate": (
            "%{text}<br>%{y:.3~s} samples/s (%{customdata[0]:.3~s} to %{customdata[1]:.3~s})"
            "<extra></extra>"
        ),
    }
    if len(points) <= _MARKED_POINTS:
        line["error_y"] = charts.error_bars(rates, "--mass") | {"width": 0}
    ticks = sorted({round((i + 0.5) * len(points) / _TICKS - 0.5) for i in range(_TICKS)})
    ticks = [tick for tick in ticks if 0 <= tick < len(points)]
    top = _HEADROOM * max(rate.value for rate in rates if rate)
    steps = [(change, f"--{tone_of(change)}") for change in trend.changes]
    layout: dict[str, Any] = {
        "xaxis": {"tickvals": ticks, "ticktext": [points[i].name for i in ticks]}
        | {"title": {"text": "commit" if points[-1].commit else "date"}}
        | {"ticks": "outside", "showgrid": False, "zeroline": False},
        "yaxis": charts.RATE_AXIS | {"autorangeoptions": {"clipmax": charts.short(top)}},
        "shapes": [charts.band(c.before, c.after, colour) for c, colour in steps],
        "annotations": [
            charts.caption(c.position - 0.5, _step_caption(c, points), colour)
            for c, colour in steps
        ],
        "dragmode": "zoom",
    }
    data = [line]
    if trend.basis == "paired cost":
        costs = [1 / trend.speeds[i] if i in trend.speeds else None for i in range(len(points))]
        hover = "%{text}<br>%{y:.3~g} times the anchor's time for a sample<extra></extra>"
        data.append(_line(costs, 2) | {"yaxis": "y2", "hovertemplate": hover})
        layout["xaxis"] |= {"anchor": "y2"}
        layout["yaxis"] |= {"domain": [0.5, 1]}
        title = {"text": "paired cost: time<br>over the anchor's"}
        layout["yaxis2"] = {"title": title, "domain": [0, 0.41], "rangemode": "tozero"}
    links = [repository.link(point.commit) for point in points] if repository.commit_url else []
    return charts.chart(data, 340 if len(data) > 1 else 260, **layout) | {"links": links}


def _step_caption(change: Change, points: list[Point]) -> str:
    return f"{change.ratio - 1:+.0%} on {points[change.before].name}"


def _caption(point: Point, repository: Repository) -> str:
    subject = repository.subjects.get(point.commit or "", "")
    if len(subject) > _SUBJECT_LENGTH:
        subject = f"{subject[: _SUBJECT_LENGTH - 1]}\N{HORIZONTAL ELLIPSIS}"
    heading = f"{point.name}, {point.date.date()}" if point.commit else point.name
    return f"{heading}<br>{charts.text(subject)}" if subject else heading


def _line(values: list[float | None], style: int) -> dict[str, Any]:
    few = len(values) <= _MARKED_POINTS
    marker = charts.marker(style, size=7 if few else 2)
    return {
        "y": [charts.short(value) for value in values],
        "mode": "lines+markers" if few or None in values else "lines",
        "marker": marker,
        "line": {"color": marker["color"], "width": 1.5 if few else 1},
    }
