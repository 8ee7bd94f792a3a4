"""What a timeline shows over time: growth, a slowdown, or a head start that runs out.

The agent reads these to decide whether to watch on. `stats.drift` says which of them is a fault.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise, takewhile
from typing import Literal

from ...core.profile import Interval
from ...stats import drift, trends
from .recording import joined

Gauge = Literal[
    "memory_bytes",
    "descriptors",
    "worker_memory_bytes",
    "worker_private_bytes",
    "worker_descriptors",
]

_SETTLING_SHARE = 0.1
_FREE_SHARE = 0.15
"""A batch that arrives in this share of the steady pace was ready before it was asked for."""
_SHORTEST_HEAD_START = 12
_FAINTEST_SLOWDOWN = 1.25
"""Below what `stats.drift` calls a slowdown, so that the agent watches on as one develops."""


@dataclass(frozen=True)
class Climb:
    """A gauge that was still rising when the run, or its epoch, ended."""

    rise: float
    per_batch: float
    level: float
    """Its last reading."""
    batches: int
    """Delivered up to then: in the epoch if it `resets`, and else in the run."""
    seconds: float
    resets: bool
    """It falls back when an epoch begins."""
    lasting_rise: float
    """What it would have risen by at the pace that it kept up to the end."""


@dataclass(frozen=True)
class Slowdown:
    factor: float
    """In the cost of a sample, with the machine's own drift divided out."""
    first_s: float
    last_s: float
    """The cost of a sample in the first and the last fifth."""


def climb_of(timeline: Sequence[Interval], gauge: Gauge) -> Climb | None:
    """Return how a gauge keeps rising, within each epoch or over the whole run."""
    epochs = [list(part) for _, part in groupby(timeline, lambda interval: interval.epoch)]
    for epoch, following in pairwise(epochs):
        found = _climb(epoch, gauge, resets=True)
        after = _points(following, gauge)
        if found and after and min(y for _, y in after[:3]) < found.level - found.rise / 2:
            return found
    return _climb(timeline, gauge, resets=False)


def climb_in_an_epoch(timeline: Sequence[Interval], gauge: Gauge) -> Climb | None:
    """Return the largest climb within one epoch, for workers that last no longer."""
    epochs = [list(part) for _, part in groupby(timeline, lambda interval: interval.epoch)]
    climbs = (_climb(epoch, gauge, resets=len(epochs) > 1) for epoch in epochs)
    return max(filter(None, climbs), key=lambda climb: climb.rise, default=None)


def rise_of(timeline: Sequence[Interval], gauge: Gauge) -> float:
    """Return how far a gauge ended above its first reading."""
    points = _points(timeline, gauge)
    return points[-1][1] - points[0][1] if points else 0.0


def slowdown(timeline: Sequence[Interval]) -> Slowdown | None:
    """Return how the cost of a sample rises, over the whole run or within each long epoch."""
    timeline = timeline[_free_intervals(timeline) :] if head_start(timeline) else timeline
    if found := _slowdown(timeline):
        return found
    epochs = [list(part) for _, part in groupby(timeline, lambda interval: interval.epoch)]
    # The last epoch may have been cut short. A trend that the others do not repeat is chance.
    within = [_slowdown(epoch) for epoch in epochs[:-1]]
    repeated = [found for found in within if found]
    if not repeated or len(repeated) <= len(within) / 2:
        return None
    return sorted(repeated, key=lambda found: found.factor)[(len(repeated) - 1) // 2]


def settled(timeline: Sequence[Interval]) -> Interval:
    """Return the run without its first tenth, in which a buffer may have hidden the real pace.

    An interval ends when a batch arrives, so this runs from the end of one stall to another.
    """
    later = timeline[_settling_intervals(timeline) :] or timeline
    whole = joined(later)
    free_s = _FREE_SHARE * whole.seconds / (whole.batches or 1)
    free = list(takewhile(lambda i: i.seconds < i.batches * free_s, reversed(later)))
    # The run may have ended within a burst. A longer free stretch is a loader that has sped up.
    in_a_burst = 0 < sum(interval.batches for interval in free) < whole.batches / 2
    return joined(later[: -len(free)]) if in_a_burst else whole


def head_start(timeline: Sequence[Interval]) -> int:
    """Return how many batches a loader had ready at the start, in a run with no step."""
    if not timeline or not (settling := _settling_intervals(timeline)) < len(timeline):
        return 0
    later = settled(timeline)
    early = joined(timeline[:settling])
    lead = early.batches - early.seconds * later.batches / later.seconds
    free = sum(interval.batches for interval in timeline[: _free_intervals(timeline)])
    # A loader that only computes more as it goes has no buffer.
    idles = later.computing_s + later.gc_s < later.seconds / 2
    return free if idles and min(free, lead) >= max(_SHORTEST_HEAD_START, free / 4) else 0


def _settling_intervals(timeline: Sequence[Interval]) -> int:
    reached = list(accumulate(interval.seconds for interval in timeline))
    return 1 + sum(seconds < _SETTLING_SHARE * reached[-1] for seconds in reached)


def _free_intervals(timeline: Sequence[Interval]) -> int:
    later = settled(timeline)
    free_s = _FREE_SHARE * later.seconds / later.batches
    batches = accumulate(interval.batches for interval in timeline)
    seconds = accumulate(interval.seconds for interval in timeline)
    # By running sums, so that one hiccup among the free batches does not end them.
    so_far = list(zip(batches, seconds, strict=True))[: _settling_intervals(timeline)]
    count = max((n for n, (b, s) in enumerate(so_far, 1) if s < b * free_s), default=0)
    paid = takewhile(lambda i: i.seconds > i.batches * free_s, reversed(timeline[:count]))
    return count - len(list(paid))


def _points(timeline: Sequence[Interval], gauge: Gauge) -> list[trends.Point]:
    batches = accumulate(interval.batches for interval in timeline)
    readings = (getattr(interval, gauge) for interval in timeline)
    return [(x, y) for x, y in zip(batches, readings, strict=True) if y is not None]


def _climb(timeline: Sequence[Interval], gauge: Gauge, resets: bool) -> Climb | None:
    points = _points(timeline, gauge)
    if not (growth := trends.steady_growth(points)):
        return None
    batches, level = points[-1]
    seconds = sum(interval.seconds for interval in timeline)
    lasting = drift.lasting_pace(points) * (batches - points[0][0])
    return Climb(growth.rise, growth.slope, level, int(batches) + 1, seconds, resets, lasting)


def _slowdown(timeline: Sequence[Interval]) -> Slowdown | None:
    if len(timeline) < trends.FEWEST_POINTS:
        return None
    cuts = trends.equal_parts([interval.seconds for interval in timeline], drift.PARTS)
    parts = [joined(timeline[cut]) for cut in cuts]
    if not all(part.samples and part.batches >= 3 for part in parts):
        return None
    # A stream waits for its first shard before its first batch, so only later parts have stalls.
    stalls = any(interval.asleep_s < interval.computing_s for interval in timeline[cuts[-1]])
    if stalls and parts[0].asleep_s < parts[0].computing_s:
        parts = [replace(part, asleep_s=0) for part in parts]
    # Only computing follows the machine's speed.
    computes = parts[-1].computing_s > parts[-1].asleep_s
    costs = [
        drift.Part(
            part.samples,
            part.batches,
            part.computing_s + part.asleep_s,
            part.reference_s if computes else None,
        )
        for part in parts
    ]
    factor = drift.slowdown(costs)
    if factor <= _FAINTEST_SLOWDOWN:
        return None
    first, *_, last = costs
    return Slowdown(factor, first.seconds / first.samples, last.seconds / last.samples)
