"""A process set in which every side is a whole trial, with all the figures that `run` gives.

A comparison's sides take equal turns. Here each takes the shortest that it can, so that one case
with a deep queue does not make the others' turns coarse.
"""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ...agent.timing.prefetch import PrefetchInfo
from ...agent.timing.requests import Open, TimeSlice
from ...errors import UsageError
from ...runner.handle import Subject, TrialHandle
from ...system.usage import Usage, total
from .entries import CASE_ERRORS
from .trial_run import OpenTrial, TrialRun
from .turns import on_one_core, rest, turn_seconds

_SHORTEST_TURN_S = 0.01
"""In less, refilling the caches would lower the rate itself, and not only cancel in a ratio."""
_REFERENCE_EVERY_S = 0.05


@dataclass(frozen=True)
class Entrant:
    """A case in a line-up, with what an earlier trial found out about it."""

    subject: Subject
    prefetch: PrefetchInfo
    walk_s: float = 0


class DroppedOutError(Exception):
    """An entrant failed, or would not pause. The message says which, and the set is void."""

    def __init__(self, entrant: Entrant, reason: str) -> None:
        super().__init__(reason)
        self.entrant = entrant


def run_lineup(entrants: Sequence[Entrant], seconds: float, order: random.Random) -> list[TrialRun]:
    """Open a trial of each entrant, and interleave about `seconds` of each.

    The trials have no memory figures: their pages are shared with each other.
    """
    with ExitStack() as stack:
        handles = {}
        for place in order.sample(range(len(entrants)), len(entrants)):
            with _blaming(entrants[place]):
                handles[place] = stack.enter_context(entrants[place].subject.start())
        opened = {}
        for place, handle in handles.items():
            with _blaming(entrants[place]):
                opened[place] = _Side(entrants[place], handle, seconds)
        sides = [opened[place] for place in sorted(opened)]
        before = [side.tree.usage() for side in sides]
        with on_one_core(not entrants[0].subject.in_process) as core:
            _take_turns(sides, order, core)
        used = [side.tree.usage().since(start) for side, start in zip(sides, before, strict=True)]
        runs = []
        for side, usage in zip(sides, used, strict=True):
            with _blaming(side.entrant):
                run = side.trial.close(side.own_usage(usage, used))
            trial = replace(run.trial, peak_memory_bytes=None, peak_shared_bytes=None)
            runs.append(replace(run, trial=trial))
        return runs


class _Side:
    """An open trial, and the time that its turns have taken."""

    def __init__(self, entrant: Entrant, handle: TrialHandle, seconds: float) -> None:
        warmup = handle.request(Open(entrant.walk_s, entrant.prefetch))
        self.entrant = entrant
        self.tree = handle.tree
        self.trial = OpenTrial(entrant.subject, handle, warmup)
        self._seconds = seconds
        self._turn_s = max(turn_seconds(warmup, seconds), _SHORTEST_TURN_S)
        self._next_reference_s = 0.0
        self._turn_usages: list[Usage] = []
        self.spent_s = 0.0
        self.last_turn_s = self._turn_s
        """With emptying the queue before it, and waiting for the queue to fill after it."""
        self._settle()

    @property
    def due_s(self) -> float:
        """The middle of its next turn, on a clock that runs only during its own turns."""
        return self.spent_s + self.last_turn_s / 2

    @property
    def finished(self) -> bool:
        return bool(self.spent_s) and self.due_s >= self._seconds

    def take_turn(self, core: int | None) -> None:
        subject = self.entrant.subject
        # Trials in one process share its counters, so there each turn is metered by itself.
        before = self.tree.usage() if subject.in_process else None
        start = time.monotonic()
        timed = self.trial.handle.request(TimeSlice(self._turn_s, core=core))
        self._settle()
        with_reference = self.spent_s >= self._next_reference_s and not subject.case.ranks
        if with_reference:
            self._next_reference_s = self.spent_s + _REFERENCE_EVERY_S
        self.trial.add(timed, with_reference)
        self.last_turn_s = time.monotonic() - start
        self.spent_s += self.last_turn_s
        if before:
            self._turn_usages.append(self.tree.usage().since(before))
        else:
            self.trial.read_holdings(self.spent_s / self._seconds)

    def own_usage(self, own: Usage, everyone: Sequence[Usage]) -> Usage:
        """Return what its turns used, given each tree's usage over all the turns of the set."""
        if turns := self._turn_usages:
            return Usage(
                sum(turn.wall_s for turn in turns),
                sum(turn.cpu_s for turn in turns),
                total(turn.other_cpu_s for turn in turns),
                total(turn.disk_read_bytes for turn in turns),
                sum(turn.page_faults for turn in turns),
            )
        other_s = own.other_cpu_s
        if other_s is not None:
            other_s -= sum(usage.cpu_s for usage in everyone) - own.cpu_s
            other_s *= self.spent_s / own.wall_s
        return replace(own, wall_s=self.spent_s, other_cpu_s=other_s)

    def _settle(self) -> None:
        if not rest(self.trial.handle, self.trial.warmup):
            raise DroppedOutError(self.entrant, "it keeps working while paused")


def _take_turns(sides: list[_Side], order: random.Random, core: int | None) -> None:
    """Keep the sides level in time: several short turns of one go with a long one of another."""
    while waiting := [side for side in sides if not side.finished]:
        horizon_s = min(side.spent_s + side.last_turn_s for side in waiting)
        due = [side for side in waiting if side.due_s <= horizon_s]
        for side in order.sample(due, len(due)):
            with _blaming(side.entrant):
                side.take_turn(core)


@contextmanager
def _blaming(entrant: Entrant) -> Iterator[None]:
    try:
        yield
    except (*CASE_ERRORS, UsageError) as error:
        raise DroppedOutError(entrant, f"it failed beside the others ({error})") from None
