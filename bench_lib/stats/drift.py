"""The one judge of whether a loader slows down or leaks, for `run`, `diagnose` and `watch`.

Each judge takes a figure from every process that was observed, and all of them must show the
change. A loader repeats its trend in fresh trials, and a noisy machine does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

PARTS = 5
"""A run is judged in fifths: enough to tell a trend from a spike, and each is a long mean."""
_NOTABLE_SLOWDOWN = 1.8
"""For what was seen only once, which a busy spell of the machine may have caused."""
_REPEATED_SLOWDOWN = 1.3
"""For what several trials, or several rounds of late samples, agree on. It is less often chance."""
_FALLS_BACK = 0.75
"""A part this much cheaper than the one before shows a spike, not a trend."""
_LEAKED_BYTES = 16e6
"""A process's allocator and caches warm up by a few million."""
_LEAKED_DESCRIPTORS = 16
"""Batches on their way from workers hold a few, so the count moves without a leak."""
SETTLING_BATCHES = 500
"""A healthy model's heap was seen to spread by 400 MB of free blocks, for up to 150 batches."""
_LAST_SHARES = (1.0, 2 / 3, 0.4)
"""Of a run: all of it for one with few readings, and less for a leak that begins late."""
_STRETCHES = 3
"""An allocator takes a large block once or twice as it settles, and seldom three times running."""


@dataclass(frozen=True)
class Part:
    """One of the `PARTS` of a run."""

    samples: float
    batches: int
    seconds: float
    reference_s: float | None
    """What fixed work took meanwhile. None if the loader does not follow the machine's speed."""


def slowdown(parts: Sequence[Part]) -> float:
    """Return by what factor a loader got slower, beyond what the machine did. It is 1 if not."""
    if len(parts) < PARTS - 1 or any(min(p.samples, p.batches, p.seconds) <= 0 for p in parts):
        return 1.0
    seconds = [part.seconds for part in parts]
    references = [part.reference_s for part in parts if part.reference_s]
    if len(references) == len(parts):
        machine = [max(reference / references[0], 1) for reference in references]
        seconds = [spent / factor for spent, factor in zip(seconds, machine, strict=True)]
    by_sample = [spent / part.samples for spent, part in zip(seconds, parts, strict=True)]
    by_batch = [spent / part.batches for spent, part in zip(seconds, parts, strict=True)]
    # Batches that change in size move only one of the two.
    return min(_lasting_rise(by_sample), _lasting_rise(by_batch))


def judge_slowdown(factors: Sequence[float]) -> float | None:
    """Return the middle one of the processes' `slowdown`s, if the loader slows down."""
    least = _REPEATED_SLOWDOWN if len(factors) > 1 else _NOTABLE_SLOWDOWN
    return median_low(factors) if min(factors) > least else None


def judge_late_samples(late_s: Sequence[float], first_s: float, reached_s: float) -> list[float]:
    """Return what a sample will cost at each place of `late_s`, or nothing if it stays cheap.

    `late_s` are the costs from where the run ended to the epoch's end. In the run, a sample cost
    `first_s` at first and `reached_s` at last.
    """
    if not late_s or late_s[-2] <= late_s[0] or late_s[-1] <= _REPEATED_SLOWDOWN * late_s[0]:
        return []
    # The late samples were only fetched, one at a time, so only their differences carry over.
    costs = [max(reached_s + seconds - late_s[0], 0) for seconds in late_s]
    return costs if costs[-1] > _NOTABLE_SLOWDOWN * first_s else []


def leaks_memory(rises: Sequence[float], in_batches: float = 0) -> bool:
    """Say whether these rises are a leak, where batches may rightly hold `in_batches` bytes."""
    return min(rises) > _LEAKED_BYTES + in_batches


def lasting_pace(points: Sequence[tuple[float, float]]) -> float:
    """Return the slope that readings keep up in every stretch to the end, or 0."""
    # What is given back later, as gradients are, was not leaked.
    points = [(x, min(y for _, y in points[place:])) for place, (x, _) in enumerate(points)]
    pace = 0.0
    for share in _LAST_SHARES:
        start = points[-1][0] - share * (points[-1][0] - points[0][0])
        later = points[-max(sum(x >= start for x, _ in points), _STRETCHES + 1) :]
        ends = [later[(len(later) - 1) * n // _STRETCHES] for n in range(_STRETCHES + 1)]
        slopes = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(ends) if x1 > x0]
        pace = max(pace, min(slopes, default=0.0))
    return pace


def leaks_descriptors(rises: Sequence[float]) -> bool:
    return min(rises) > _LEAKED_DESCRIPTORS


def _lasting_rise(costs: Sequence[float]) -> float:
    """Return the last cost over the first, if the last two show the rise and none falls back."""
    factor = costs[-1] / costs[0]
    falls_back = any(after < _FALLS_BACK * before for before, after in pairwise(costs))
    lasting = costs[-2] / costs[0] > factor**0.5
    return factor if factor > 1 and lasting and not falls_back else 1.0
