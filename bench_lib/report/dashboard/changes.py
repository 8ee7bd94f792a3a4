"""What a series' paired costs show: its steps, and how small a drop they could show."""

import hashlib
from dataclasses import dataclass
from math import inf, prod
from typing import Literal
from weakref import WeakKeyDictionary

from ...stats.steps import MIN_CHANGE, detectable_drop, find_steps
from .points import Point
from .repository import Repository
from .series import Series, grouped

RECENT_POINTS = 30
_WIDEST_CHECK = 0.5
"""A series in which half of the speed could go unseen has not been checked."""


@dataclass(frozen=True)
class Change:
    """A step in a series' speed."""

    ratio: float
    """Speed after over speed before."""
    before: int
    after: int
    position: int
    until: int
    """Indices of points: the two that bracket it, its likeliest place, and its anchor's last."""
    recent: bool
    remaining: float
    """The speed at `until` over that before it, or 1 if noise could explain the difference."""


@dataclass(frozen=True)
class Trend:
    """What a series' history shows. Raw timings are drawn, and never judged."""

    basis: Literal["paired cost", "raw timing"]
    speeds: dict[int, float]
    """The figures of that basis and one anchor, by the index of their point. Higher is faster."""
    changes: list[Change]
    """Oldest first."""
    detectable: float | None
    """The loss of speed that would usually show at the last point. None if that is not checked."""

    @property
    def loss(self) -> Change | None:
        """The recent drop of which most remains. A later gain mends one; an earlier does not."""
        drops = [c for c in self.changes if c.recent and c.ratio < 1 and c.remaining < 1]
        return min(filter(self._stands, drops), key=lambda change: change.remaining, default=None)

    def _stands(self, drop: Change) -> bool:
        """Say whether the steps under later anchors fall short of mending it."""
        later = prod(change.ratio for change in self.changes if change.position > drop.until)
        return drop.remaining * later <= 1 / (1 + MIN_CHANGE)

    @property
    def drop(self) -> float | None:
        """The share of its speed that it has lost since before `loss`."""
        return 1 - self.loss.remaining if self.loss else None


# Several pages ask, and detection is the slowest part of a build.
_found: WeakKeyDictionary[Series, Trend] = WeakKeyDictionary()


def trend_of(series: Series) -> Trend:
    if series not in _found:
        _found[series] = _detect(series.points)
    return _found[series]


def checked_series(series: list[Series], repository: Repository) -> list[Series]:
    """Return those in which a slowdown could show, at the latest commit for which there are any."""
    judged = [s for s in series if trend_of(s).detectable]
    ends = [s.last for s in judged]
    latest = max(
        ends, key=lambda p: (repository.order.get(p.commit or "", -inf), p.date), default=None
    )
    return [s for s in judged if latest and s.last.commit == latest.commit]


def since(series: Series) -> str:
    """Name the baseline of a series' drop, and its end if later commits are not paired with it."""
    loss = trend_of(series).loss
    assert loss is not None, "only a drop has a baseline"
    start, end = series.points[loss.before], series.points[loss.until]
    return f"since {start.name}" if end is series.last else f"from {start.name} to {end.name}"


def broke(series: Series) -> bool:
    """Say whether a case once gave a figure, and its last measurement failed or was invalid."""
    failing = series.result.status in ("failed", "invalid")
    return failing and any(point.status == "ok" for point in series.points)


def chart_id(series: Series) -> str:
    """Return the name by which links reach a series' chart. It is the same in every build."""
    source, machine, *others, asv_machine, bucket = series.conditions
    conditions = (source, asv_machine or machine, *others, *filter(None, [bucket]))
    identity = repr((series.result.label, conditions)).encode()
    return f"series-{hashlib.sha256(identity).hexdigest()[:10]}"


def commit_range(series: Series, change: Change) -> str:
    before = series.points[change.before]
    after = series.points[change.after]
    if before.commit and before.name == after.name:
        return f"within {after.name}"
    return f"{before.name}..{after.name}"


def _detect(points: list[Point]) -> Trend:
    rates = {i: p.samples_per_s.value for i, p in enumerate(points) if p.samples_per_s}
    trend = Trend("raw timing", rates, [], None)
    costs = {i: point.paired_cost for i, point in enumerate(points) if point.paired_cost}
    recent = list(costs)[-RECENT_POINTS:]
    # A new anchor moves every cost, so each anchor's are judged apart.
    by_anchor = grouped(costs, lambda index: costs[index].series).values()
    for places in sorted((places for places in by_anchor if len(places) > 1), key=max):
        speeds = [1 / costs[index].value for index in places]
        errors = [costs[index].error for index in places]
        steps = find_steps(speeds, errors)
        changes = trend.changes + [
            Change(
                step.ratio,
                places[step.last_before],
                places[step.first_after],
                places[step.position],
                places[-1],
                places[step.position] in recent,
                step.remaining,
            )
            for step in steps
        ]
        changes.sort(key=lambda change: change.position)
        drop = detectable_drop(speeds, errors, steps[-1].position if steps else 0)
        detectable = drop if places[-1] == len(points) - 1 and drop < _WIDEST_CHECK else None
        trend = Trend("paired cost", dict(zip(places, speeds, strict=True)), changes, detectable)
    return trend
