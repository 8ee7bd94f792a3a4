"""Gives each side of a comparison one more trial: in turns with the baseline, where it can."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ...agent.timing.readings import Slice, Warmup
from ...core import catalogue
from ...runner.handle import Subject
from ...stats.intervals import Work
from ...system.capacity import available_memory_bytes
from ...system.shared_memory import free_shared_bytes
from .budget import Budget
from .sets import order, shuffled
from .side import RESTLESS, Side
from .trials import OpenTrial, TrialRun, time_for_turns
from .turns import alternate, on_one_core, rest

_MOST_ALIVE = 10
"""With more in one set, a side's turns would lie far from the baseline's."""
_MEMORY_MARGIN = 1.5
_TURNS_PER_OPENING = 2.5
"""A set's turns last this many times as long as opening it did, so that most time is measured."""
_LONGEST_FORCED_EPOCH_S = 2.0
_FEWEST_TURNS_AHEAD = 6
_SHARE_AHEAD = 2 / 3


class _VoidSetError(Exception):
    """A side has dropped out or been set apart. Its processes may be spinning beside the rest."""


class Lineup:
    """Sides that are measured together. The first is the baseline."""

    def __init__(self, sides: Sequence[Side], *, figures: bool, alike: bool) -> None:
        """With `figures`, each trial gives all that `run` reports, and not only its rate.

        With `alike`, the ratio goes before the rates: short turns and whole epochs are for all
        sides or none, so that what they cost cancels.
        """
        self.sides = list(sides)
        self.baseline = self.sides[0]
        self._figures = figures
        self._alike = alike
        self._round_began = 0.0
        for side in self.sides:
            side.apart_because = side.apart_because or _why_apart(side.subject)

    @property
    def live(self) -> list[Side]:
        return [side for side in self.sides if not side.error]

    def run_round(self, budget: Budget, enough_s: float | None = None) -> None:
        """Give each side that has not dropped out one more trial.

        With `enough_s`, a side's turns end after about that long, even if the budget has more.
        """
        self._round_began = time.monotonic()
        for side in self.live:
            side.subject.before_set()
        due = self.live
        while others := [side for side in due if self._can_take_turns(side)]:
            try:
                done = self._run_set(shuffled(others), due, budget, enough_s)
            except _VoidSetError:
                done = []
            due = [side for side in due if not (side in done or side.error)]
        if self._figures or not self.baseline.error:
            self._run_one_by_one(due, budget, enough_s)

    def _can_take_turns(self, side: Side) -> bool:
        baseline = self.baseline
        obstacle = side.apart_because or baseline.apart_because or baseline.error
        return side is not baseline and not obstacle

    def _run_set(
        self, others: list[Side], due: list[Side], budget: Budget, enough_s: float | None
    ) -> list[Side]:
        """Interleave the baseline with as many of the others as fit. Return those that ran."""
        queue = others[: _MOST_ALIVE - 1]
        queue.insert(order.randrange(2), self.baseline)
        budget = budget.share(_weight_of(queue) / _weight_of({*due, self.baseline}))
        with ExitStack() as stack:
            trials = self._open(queue, budget, stack)
            seconds = time_for_turns(budget)
            if enough_s:
                opening_s = time.monotonic() - self._round_began
                wanted_s = max(enough_s * len(trials), _TURNS_PER_OPENING * opening_s)
                seconds = min(seconds, wanted_s)
            runs = self._take_turns(trials, Budget(seconds))
        work = {}
        for side, trial in trials.items():
            with self._blaming(side):
                work[side] = trial.work
        for side, trial in trials.items():
            if side in due:
                _book(side, trial.steady, trial.turns, runs.get(side), work[self.baseline])
        return list(trials)

    def _open(self, queue: list[Side], budget: Budget, stack: ExitStack) -> dict[Side, OpenTrial]:
        """Open a trial of each side that there is room for."""
        short_turns = self._alike and all(map(_queue_stays_full, queue))
        trials: dict[Side, OpenTrial] = {}
        for side in queue:
            if trials and not _has_room(side, trials):
                if len(trials) > 1:
                    continue
                [apart] = {side, *trials} - {self.baseline}
                apart.apart_because = "the two do not fit in memory together"
                raise _VoidSetError
            known = side.known_prefetch(short_turns)
            seconds = budget.seconds * side.weight / _weight_of(queue)
            with self._blaming(side):
                handle = stack.enter_context(side.subject.start())
                trials[side] = OpenTrial(side.subject, handle, seconds, known, side.walk_s)
                side.record_opening(trials[side].warmup, budget)
                if side.apart_because or not rest(handle, trials[side].warmup):
                    side.apart_because = side.apart_because or RESTLESS
                    raise _VoidSetError
                if side.room is None:
                    tree = handle.tree
                    tree.sample_memory()
                    side.room = tree.peak_memory_bytes or 0, tree.peak_shared_bytes or 0
        return trials

    def _take_turns(self, trials: dict[Side, OpenTrial], budget: Budget) -> dict[Side, TrialRun]:
        """Let the trials alternate, and return their figures if those are wanted."""
        whole_epochs = self._time_whole_epochs()
        in_process = self.baseline.subject.in_process

        def take_turn(side: Side, core: int | None) -> None:
            trial = trials[side]
            with self._blaming(side):
                request = trial.short_turn(core, whole_epochs)
                if not trial.take_turn(request, pause=True, figures=self._figures):
                    side.apart_because = RESTLESS
                    raise _VoidSetError
                if self._figures and not in_process:
                    trial.read_holdings(budget.share_spent)

        metered = trials if self._figures else {}
        before = {side: trial.handle.tree.usage() for side, trial in metered.items()}
        with on_one_core(not in_process) as core:
            alternate({partial(take_turn, side, core): side.weight for side in trials}, budget)
        used = {side: trials[side].handle.tree.usage().since(before[side]) for side in metered}
        runs = {}
        for side, trial in metered.items():
            with self._blaming(side):
                run = trial.close(trial.own_usage(used[side], list(used.values())))
            # Trials that are alive together share pages, so their memory says nothing.
            unshared = replace(run.trial, peak_memory_bytes=None, peak_shared_bytes=None)
            runs[side] = replace(run, trial=unshared)
        return runs

    def _run_one_by_one(self, due: list[Side], budget: Budget, enough_s: float | None) -> None:
        """Run whole trials, and pair each with the baseline's of this round."""
        runs = {}
        waiting = shuffled(due)
        while waiting:
            part = budget.share(waiting[-1].weight / _weight_of(waiting))
            side = waiting.pop()
            if enough_s and side.warmup:
                part = part.part(enough_s + (1 + _TURNS_PER_OPENING) * side.warmup.first_batch_s)
            with side.guarded():
                runs[side] = side.run_alone(part, self._time_whole_epochs())
        beside: Work | None = None
        if self.baseline in runs:
            beside = runs[self.baseline].trial.samples, runs[self.baseline].trial.seconds
        elif not self.baseline.error:
            beside = self.baseline.work[-1]
        for side, run in runs.items():
            _book(side, run.steady, 1, run, beside)

    def _time_whole_epochs(self) -> bool:
        """Return whether all sides are timed by the epoch, since one has no steady state."""
        warmups = [side.warmup for side in self.live if side.warmup]
        needed = self._alike and any(warmup.whole_epochs for warmup in warmups)
        return needed and all(map(_has_brief_epochs, warmups))

    @contextmanager
    def _blaming(self, side: Side) -> Iterator[None]:
        """Make the set void if the side fails in it."""
        with side.guarded():
            yield
        if side.error and side.survey:
            # It ran by itself before, so it gets that chance again: it may hold a lock or a port.
            side.apart_because = f"it failed beside the others ({side.error})"
            side.error = None
            raise _VoidSetError
        if side.error:
            raise _VoidSetError


def _book(side: Side, steady: Slice, turns: int, run: TrialRun | None, beside: Work | None) -> None:
    side.work.append((steady.samples, steady.seconds))
    side.steady += steady
    side.turns += turns
    if beside:
        side.baseline_work.append(beside)
    if run:
        side.runs.append(run)


def _weight_of(sides: list[Side] | set[Side]) -> float:
    return sum(side.weight for side in sides)


def _why_apart(subject: Subject) -> str | None:
    if subject.options.step_time:
        return "a pause would fill its queue, which hides the waits of a training step"
    if subject.has_bucket:
        return "a pause would let its requests finish untimed"
    if subject.case.built_in and catalogue.backend_of(subject.case).has_servers:
        return "its servers cannot be paused"
    if catalogue.is_cold(subject.case):
        return "a cold case evicts files that the others read"
    return None


def _has_room(side: Side, alive: dict[Side, OpenTrial]) -> bool:
    """Return whether the side fits beside those that are alive. A new one may be as large."""
    memory, shared = side.room or max(other.room or (0, 0) for other in alive)
    if shared and _MEMORY_MARGIN * shared > free_shared_bytes():
        return False
    return _MEMORY_MARGIN * memory <= available_memory_bytes()


def _queue_stays_full(side: Side) -> bool:
    """Return whether its workers are ahead anyway, so that its queue needs no emptying."""
    return side.steady.ended_ahead >= max(_FEWEST_TURNS_AHEAD, _SHARE_AHEAD * side.turns)


def _has_brief_epochs(warmup: Warmup) -> bool:
    if warmup.whole_epochs:
        return True
    return 0 < (warmup.epoch_batches or 0) * warmup.pace_s < _LONGEST_FORCED_EPOCH_S
