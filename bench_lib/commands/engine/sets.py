"""The one loop that measures set after set, until there is an answer or the budget ends."""

import logging
import random
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ...core.options import FEWEST_TRIALS
from ...core.units import long_duration
from ...stats.intervals import ALPHA, early_alpha, final_alpha
from .budget import Budget

_Item = TypeVar("_Item")
_TOLERATED_OVERRUN = 0.2
_LEAST_SHARE = 0.25
"""Of an even share. A set that must run gets this much, even if earlier ones took it all."""
_NOTICEABLE_S = 2.0
_log = logging.getLogger(__name__)

order = random.Random()
"""Not the global generator, which a live loader may draw from."""


@dataclass(frozen=True)
class Rule:
    """Says when to stop."""

    fewest: int = FEWEST_TRIALS
    """This many sets run, whatever the budget."""
    most: int = sys.maxsize
    alpha: float = ALPHA
    """The error rate of all looks at the data together."""
    is_settled: Callable[[float], bool] = lambda alpha: False
    """Returns whether the sets so far give an answer at this error rate."""


class NothingLeftError(Exception):
    """A set raises this to end the loop."""


def run_sets(stage: str, run_set: Callable[[Budget], object], budget: Budget, rule: Rule) -> float:
    """Run sets until the rule or the budget ends them. Return the error rate of the answer.

    Each set gets as much of the budget as leaves enough for those that must follow.
    """
    sets = 0
    while sets < rule.most:
        budget.announce(stage)
        part = budget.share(1 / max(rule.fewest - sets, 1))
        if sets < rule.fewest:
            part.seconds = max(part.seconds, _LEAST_SHARE * budget.seconds / rule.fewest)
        began = time.monotonic()
        try:
            run_set(part)
        except NothingLeftError:
            break
        sets += 1
        if sets < rule.fewest:
            _announce_overrun(budget.whole, (rule.fewest - sets) * part.spent_s, part)
            continue
        if budget.left_s < (time.monotonic() - began) / 2:
            break
        if (alpha := early_alpha(sets, rule.alpha)) and rule.is_settled(alpha):
            return alpha
    return final_alpha(sets, rule.alpha)


def shuffled(items: Iterable[_Item]) -> list[_Item]:
    """Return the items in random order, so that going first favours none."""
    listed = list(items)
    return order.sample(listed, len(listed))


def _announce_overrun(whole: Budget, needed_s: float, last_set: Budget) -> None:
    """Say once that the fewest sets will not fit, if the last one could not be made shorter."""
    tolerated_s = max(_TOLERATED_OVERRUN * whole.seconds, _NOTICEABLE_S)
    overrun = last_set.left_s < 0 and needed_s > whole.left_s + tolerated_s
    if overrun and not whole.overrun_announced:
        whole.overrun_announced = True
        _log.warning(
            "The budget of %s cannot be kept: the fewest trials take at least %s more.",
            long_duration(whole.seconds),
            long_duration(needed_s),
        )
