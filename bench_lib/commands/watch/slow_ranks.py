"""Finds the rank that holds the others back, and why."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from ...core.model import Cause
from ...core.units import duration, first_few
from ...core.watched import SLOW_RANK, STALLING_RANKS, LoaderReport, WatchedRank
from ..diagnose.profile import gain_without

_FEWEST_BATCHES = 8
_NOTABLE_SHARE = 0.1
"""Of a step. Ranks that do the same work on one busy machine differ by a few percent."""
_FACTOR = 1.5
"""Where all ranks wait long, a tenth more is chance, and the loader is the fault of all."""
_LEAST_LOST_S = 0.5
_LEAST_LATE_S = 0.002
"""Under either, a busy machine alone may have done it."""
_LARGER = 1.25
"""Batches that are this much larger explain a rank's lag. Uneven last batches do not get there."""
_STAGES = {
    "fetch_waiting": ("waiting for reads", "Look at the disk, mount or network that it reads by."),
    "fetch_computing": ("computing samples", "Spread costly samples over the ranks, by a shuffle."),
    "collation": ("collating", "Spread long samples over the ranks, by a shuffle."),
    "wrapper": ("in the wrapper around it", "Look for work that only this rank does there."),
    "core_wait": (
        "waiting for a free core",
        "Look for other work on its node, and at the cores that it is bound to.",
    ),
}


class _Lag(NamedTuple):
    """Ranks that take longer than the rest over one part of a step, the slowest first."""

    ranks: list[WatchedRank]
    seconds: float
    usual_s: float


def slow_ranks(loader: LoaderReport, ranks: Sequence[WatchedRank]) -> Iterator[Cause | str]:
    """Yield the finding, if there is one, and a line for what could not be compared."""
    if len(ranks) < 2 or loader.role == "validation" or loader.in_thread:
        return
    ranks = [rank for rank in ranks if rank.batches >= _FEWEST_BATCHES and rank.span_s]
    if len(ranks) < 2:
        yield f"A slow rank: it takes {_FEWEST_BATCHES} batches from each of two ranks."
    elif lag := _lag(ranks, _wait_s):
        yield _finding(lag, ranks, "waits", "for a batch", *_why_it_waits(lag.ranks[0], ranks))
    elif stalls := _stalls(ranks):
        yield stalls
    else:
        yield from _in_the_step(ranks)


def _in_the_step(ranks: Sequence[WatchedRank]) -> Iterator[Cause | str]:
    subject = "A rank with a slow step"
    shares = [rank.data_parallel_rank for rank in ranks if rank.data_parallel_rank is not None]
    if any(rank.forward_s is None or rank.after_backward_s is None for rank in ranks):
        yield f"{subject}: it takes a backward pass, and an optimizer that is not compiled."
        return
    if len(set(shares)) < len(shares):
        yield f"{subject}: ranks that split the model do different work."
        return
    before = _lag(ranks, lambda rank: rank.forward_s or 0.0)
    after = _lag(ranks, lambda rank: rank.after_backward_s or 0.0)
    if before and after and before.ranks[0] is not after.ranks[0]:
        yield (
            f"{subject}: rank {before.ranks[0].rank} takes longer before the backward pass, and "
            f"rank {after.ranks[0].rank} after it. Either may be waiting for the other."
        )
    elif before:
        why = _larger_batches(before.ranks[0], ranks) or (
            "Its loader is not the cause.",
            "Even out the lengths of samples over the ranks. If they are even, look at its device "
            "and at other work on its node.",
        )
        yield _finding(before, ranks, "takes", "from a batch to its backward pass", *why)
    elif after:
        fix = "Look for what only it does at each step, such as logging or saving."
        where = "from the backward pass to asking for a batch"
        yield _finding(after, ranks, "takes", where, "Its loader is not the cause.", fix)
    else:
        yield f"{subject}, within the backward pass: there, ranks also wait for each other."


def _lag(ranks: Sequence[WatchedRank], seconds_of: Callable[[WatchedRank], float]) -> _Lag | None:
    slowest, *others = sorted(ranks, key=seconds_of, reverse=True)
    seconds = seconds_of(slowest)
    # The lower middle one, so that of two nodes the slow one does not set the standard.
    usual_s = seconds_of(others[len(others) // 2])
    if seconds < _FACTOR * usual_s or not _is_notable(seconds - usual_s, slowest, slowest.batches):
        return None
    alike = [rank for rank in others if seconds_of(rank) > (seconds + usual_s) / 2]
    return _Lag([slowest, *alike], seconds, usual_s)


def _is_notable(late_s: float, rank: WatchedRank, steps: int) -> bool:
    least_s = max(_NOTABLE_SHARE * rank.batch_s, _LEAST_LATE_S, _LEAST_LOST_S / steps)
    return late_s > least_s


def _wait_s(rank: WatchedRank) -> float:
    return rank.idle_share * rank.batch_s


def _why_it_waits(slow: WatchedRank, ranks: Sequence[WatchedRank]) -> tuple[str, str]:
    """Return the cause and its fix, by the stage that costs it most beyond the other ranks."""
    if larger := _larger_batches(slow, ranks):
        return larger
    others = [rank for rank in ranks if rank is not slow]
    usual = {stage: _lower_median([r.stages.get(stage, 0.0) for r in others]) for stage in _STAGES}
    stage = max(usual, key=lambda stage: slow.stages.get(stage, 0.0) - usual[stage])
    seconds = slow.stages.get(stage, 0.0)
    if seconds - usual[stage] < _NOTABLE_SHARE * _wait_s(slow):
        return (
            "No stage of its loader was seen to cost more than on the others.",
            "Look for rare stalls and slow starts of epochs, with --trace.",
        )
    words, fix = _STAGES[stage]
    return f"Its loader spends {duration(seconds)} {words}, against {duration(usual[stage])}.", fix


def _larger_batches(slow: WatchedRank, ranks: Sequence[WatchedRank]) -> tuple[str, str] | None:
    own = (slow.samples or 0) / slow.batches
    usual = _lower_median([(r.samples or 0) / r.batches for r in ranks if r is not slow])
    if not usual or own < _LARGER * usual:
        return None
    cause = f"Its batches hold {own:,.0f} samples, against {usual:,.0f}."
    return cause, "Give the ranks batches of one size."


def _lower_median(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


def _finding(
    lag: _Lag, ranks: Sequence[WatchedRank], verb: str, part: str, cause: str, fix: str
) -> Cause:
    slow, *alike = lag.ranks
    node = "" if slow.node is None else f", on node {slow.node},"
    message = (
        f"Rank {slow.rank}{node} holds the others back: it {verb} {duration(lag.seconds)} {part}, "
        f"against their {duration(lag.usual_s)}. {cause}"
    )
    if alike:
        message += f" Nearly as slow: rank {first_few(sorted(rank.rank for rank in alike))}"
        together = slow.node is not None and all(rank.node == slow.node for rank in alike)
        message += ", on the same node." if together else "."
    gain = gain_without((lag.seconds - lag.usual_s) / slow.batch_s)
    counts = {"rank": slow.rank, "slow_ranks": len(lag.ranks), "ranks": len(ranks)}
    return Cause(SLOW_RANK, "warning", message, fix, counts, estimated_gain=gain)


def _stalls(ranks: Sequence[WatchedRank]) -> Cause | None:
    """Find ranks that take turns at being late, so that the job waits more than any of them."""
    first = max(rank.batches - len(rank.recent_waits_s) for rank in ranks)
    steps = min(rank.batches for rank in ranks) - first
    if steps < _FEWEST_BATCHES:
        return None
    starts = (first - rank.batches + len(rank.recent_waits_s) for rank in ranks)
    waits = np.array([r.recent_waits_s[n : n + steps] for r, n in zip(ranks, starts, strict=True)])
    held_s, own_s = float(waits.max(axis=0).mean()), float(waits.mean(axis=1).max())
    if held_s < _FACTOR * own_s or not _is_notable(held_s - own_s, ranks[0], steps):
        return None
    return Cause(
        STALLING_RANKS,
        "warning",
        f"Ranks take turns at holding the others back. In the last {steps} steps, the latest rank "
        f"of each waited {duration(held_s)} for its batch, and no one rank more than "
        f"{duration(own_s)} on average.",
        "Give each rank more in reserve, with more workers or a higher prefetch_factor, and look "
        "at the slowest samples.",
        {"steps": steps, "ranks": len(ranks)},
        estimated_gain=gain_without(held_s / median(rank.batch_s for rank in ranks)),
    )
