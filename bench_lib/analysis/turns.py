"""Taking turns on a machine: how long a turn lasts, and when the next may start."""

import time

from ..errors import LoaderError
from ..timing.readings import Opening, Slice
from ..trials.handle import TrialHandle

SHORTEST_TURN_S = 0.02
LONGEST_SLICE_S = 1.0
"""A slice keeps its waits in a list, so this bounds a trial's memory."""
_QUIET_LIMIT_S = 1.0


def turn_seconds(opening: Opening, span_s: float) -> float:
    """As short as can be, but long enough that emptying the queue is not most of the time."""
    drain_s = opening.pipeline.drain * opening.pace_s
    return max(SHORTEST_TURN_S, min(3 * drain_s, span_s / 4, LONGEST_SLICE_S))


def rest(trial: TrialHandle, opening: Opening) -> bool:
    """Wait while the loader fills its queue and falls quiet. False if it does not."""
    refill_s = opening.pipeline.depth * opening.pace_s
    time.sleep(refill_s)  # Workers that wait on I/O look quiet before they are.
    return trial.tree.wait_until_quiet(_QUIET_LIMIT_S + 3 * refill_s)


def work_of(timed: Slice) -> tuple[int, float]:
    if not timed.samples:
        raise LoaderError("the loader's batches hold no samples")
    return timed.samples, timed.seconds
