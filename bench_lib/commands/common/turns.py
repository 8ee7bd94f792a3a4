"""Taking turns on a machine: how long a turn lasts, and when the next may start."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...agent.timing.readings import Slice, Warmup
from ...errors import LoaderError
from ...runner.handle import TrialHandle
from ...system.cores import allowed_cores, current_core, run_on

USUAL_TURN_S = 0.02
_SHORTEST_TURN_S = 0.004
_BATCHES_IN_A_SHORT_TURN = 25
LONGEST_SLICE_S = 1.0
"""A slice keeps its waits in a list, so this bounds a trial's memory."""
_QUIET_LIMIT_S = 1.0
_FEWEST_TURNS_AHEAD = 6
_SHARE_AHEAD = 2 / 3


def turn_seconds(warmup: Warmup, span_s: float) -> float:
    """As short as can be, but long enough that emptying the queue is not most of the time."""
    drain_s = warmup.prefetch.drain * warmup.pace_s
    short_s = max(_SHORTEST_TURN_S, min(_BATCHES_IN_A_SHORT_TURN * warmup.pace_s, USUAL_TURN_S))
    return max(short_s, min(1.5 * drain_s, span_s / 4, LONGEST_SLICE_S))


def queues_stay_full(sides: Iterable[tuple[Slice, int]]) -> bool:
    """Whether no side's queue needs emptying, given the sum and the number of its turns so far.

    That allows far shorter turns. They are for all sides or none: what a pause costs them cancels
    only if their pauses are alike.
    """
    return all(
        total.ended_ahead >= max(_FEWEST_TURNS_AHEAD, _SHARE_AHEAD * turns)
        for total, turns in sides
    )


@contextmanager
def on_one_core(wanted: bool) -> Iterator[int | None]:
    """Keep this thread on its core, and name the core for trials to start their turns on.

    Shared cores differ in speed, and a virtual one that idles between two turns may come back
    as another.
    """
    if not wanted:
        yield None
        return
    allowed = allowed_cores()
    core = current_core()
    run_on({core})
    try:
        yield core
    finally:
        run_on(allowed)


def rest(trial: TrialHandle, warmup: Warmup) -> bool:
    """Wait while the loader fills its queue and falls quiet. False if it does not."""
    refill_s = 0 if warmup.whole_epochs else warmup.prefetch.refill * warmup.pace_s
    if refill_s:
        time.sleep(refill_s)  # Workers that wait on I/O look quiet before they are.
    return trial.tree.wait_until_quiet(_QUIET_LIMIT_S + 3 * refill_s)


def work_of(timed: Slice) -> tuple[int, float]:
    if not timed.samples:
        raise LoaderError("the loader's batches hold no samples")
    return timed.samples, timed.seconds
