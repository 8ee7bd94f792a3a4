"""Changes of level in a history of paired figures: asv's detector proposes, and a test thins.

Unpaired figures are not judged. A shared machine drifts by more than a regression, and for many
commits at a time, which no test can tell from a step.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median

from asv.step_detect import solve_potts_approx
from scipy.special import stdtr, stdtrit

MIN_CHANGE = 0.05

_FALSE_STEP_CHANCE = 0.001
"""For one series. A suite has near a hundred, and a false step in any of them is a headline."""
_POWER = 0.8
_PENALTY_IN_NOISE = 2.0
_RANGE_SLACK_IN_NOISE = 2.5
_NOISE_FLOOR = 0.01
_FEWEST_FOR_A_SCATTER = 6
_FREEDOM_OF_AN_ERROR = 3
"""A paired figure's error comes from four pairs of processes, or more."""
_SD_PER_MEAN_DEVIATION = math.sqrt(math.pi / 2)


@dataclass(frozen=True)
class Step:
    """A change of level in a series."""

    last_before: int
    first_after: int
    """Indices that bracket the change. They are further apart where noise blurs its place."""
    position: int
    """The likeliest first index of the new level."""
    ratio: float
    """The new level over the old."""
    remaining: float
    """The last level of the series over the old one, or 1 if noise could explain that."""


def find_steps(values: Sequence[float], errors: Sequence[float]) -> list[Step]:
    """Return the well-supported steps in a series of positive figures, oldest first.

    `errors` are their standard errors, as shares of them. One figure is enough for a level.
    """
    if len(values) < 2:
        return []
    logs = [math.log(value) for value in values]
    noise = _noise(logs, errors)
    errors = [max(error, noise) for error in errors]
    # The fit is slow to start a level at the very end, which is where it matters most.
    levels = [*_levels(logs[:-1], noise), [len(logs) - 1]]
    while len(levels) > 1:
        doubts = [_doubt(logs, errors, *pair) for pair in pairwise(levels)]
        if max(doubts) <= _FALSE_STEP_CHANCE:
            break
        weakest = doubts.index(max(doubts))
        levels[weakest : weakest + 2] = [levels[weakest] + levels[weakest + 1]]
    steps = []
    for before, after in pairwise(levels):
        remains = _doubt(logs, errors, before, levels[-1]) <= _FALSE_STEP_CHANCE
        ratio = math.exp(_shift(logs, before, after))
        remaining = math.exp(_shift(logs, before, levels[-1])) if remains else 1.0
        steps.append(Step(*_place(logs, before, after), ratio, remaining))
    return steps


def detectable_drop(values: Sequence[float], errors: Sequence[float], since: int) -> float:
    """Return the share that the last figure must truly lose to be a step four times in five.

    `since` is the first index of its level. There must be two figures or more.
    """
    noise = _noise([math.log(value) for value in values], errors)
    *earlier, last = (max(error, noise) for error in errors)
    error = _error_between(earlier[since:] or [last], [last])
    freedom = _FREEDOM_OF_AN_ERROR * len(values)
    needed = -float(stdtrit(freedom, _FALSE_STEP_CHANCE / 2 / (len(values) - 1)))
    least = max(needed * error, math.log1p(MIN_CHANGE))
    return -math.expm1(-least - float(stdtrit(freedom, _POWER)) * error)


def _noise(logs: list[float], errors: Sequence[float]) -> float:
    """Return about one standard deviation of a figure, whatever steps the series has."""
    # What a process set cannot see, such as a fork server's layout, shows between commits.
    # The last figure is left out, so that a drop there does not raise its own bar.
    jumps = [abs(b - a) for a, b in pairwise(logs[:-1])]
    seen = median(jumps) if len(logs) >= _FEWEST_FOR_A_SCATTER else 0
    return max(median(errors), seen, _NOISE_FLOOR)


def _levels(logs: list[float], noise: float) -> list[list[int]]:
    """Return the indices of each level that asv's detector proposes."""
    # asv's own search for the penalty takes twelve times as long as one fit.
    penalty = _PENALTY_IN_NOISE * noise * math.log(len(logs))
    ends, _, _ = solve_potts_approx(logs, [1.0] * len(logs), gamma=penalty)
    return [list(range(a, b)) for a, b in pairwise([0, *ends])]


def _shift(logs: list[float], before: list[int], after: list[int]) -> float:
    return median(logs[i] for i in after) - median(logs[i] for i in before)


def _error_between(*levels: list[float]) -> float:
    """Return the standard error of the difference of two levels, given their figures' errors."""
    return math.hypot(*(math.hypot(*errors) / len(errors) for errors in levels))


def _doubt(logs: list[float], errors: list[float], before: list[int], after: list[int]) -> float:
    """Return the chance of such a step from noise alone; above 1 if it is too small to matter."""
    change = abs(_shift(logs, before, after))
    smallest = math.log1p(MIN_CHANGE)
    if change < smallest:
        return 2 - change / smallest
    error = _error_between([errors[i] for i in before], [errors[i] for i in after])
    chance = 2 * float(stdtr(_FREEDOM_OF_AN_ERROR * len(logs), -change / error))
    return min(1.0, (len(logs) - 1) * chance)


def _place(logs: list[float], before: list[int], after: list[int]) -> tuple[int, int, int]:
    """Return the indices that bracket a step, and its likeliest position."""
    old, new = median(logs[i] for i in before), median(logs[i] for i in after)
    deviations = [abs(logs[i] - old) for i in before] + [abs(logs[i] - new) for i in after]
    noise = _SD_PER_MEAN_DEVIATION * sum(deviations) / max(len(deviations) - 2, 1)
    span = range(before[0], after[-1])
    misfits = list(accumulate(abs(logs[i] - old) - abs(logs[i] - new) for i in span))
    best = min(misfits)
    limit = best + _RANGE_SLACK_IN_NOISE * noise
    plausible = [i for i, misfit in zip(span, misfits, strict=True) if misfit <= limit]
    return plausible[0], plausible[-1] + 1, span[misfits.index(best)] + 1
