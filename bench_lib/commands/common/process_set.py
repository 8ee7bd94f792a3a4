"""One process set: a fresh trial of each side, their slices interleaved in random order."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from ...agent.timing.readings import Slice, Warmup
from ...agent.timing.requests import Open, TimeSlice
from ...runner.handle import Subject, TrialHandle
from ...stats.intervals import Work
from ...system.capacity import available_memory_bytes
from ..audit.precheck import Precheck
from .entries import CASE_ERRORS
from .turns import LONGEST_SLICE_S, on_one_core, queues_stay_full, rest, turn_seconds, work_of

_FEWEST_ROUNDS = 2
_MEMORY_MARGIN = 1.5
_LONGEST_FORCED_EPOCH_S = 2.0


@dataclass(eq=False)
class Contender:
    """One side of a comparison, and what it has shown so far."""

    subject: Subject
    work: list[Work] = field(default_factory=list)
    """One item for each process set."""
    total: Slice = field(default_factory=Slice)
    turns: int = 0
    warmup: Warmup | None = None
    precheck: Precheck = field(default_factory=Precheck)
    error: Exception | None = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A side that fails drops out, and the others go on."""
        try:
            yield
        except CASE_ERRORS as error:
            self.error = error


class CannotInterleaveError(Exception):
    """The sides cannot be alive at the same time. The message says why."""


Span = Callable[[list[Warmup]], float]
"""How long a set lasts, which may depend on what its loaders turn out to be."""


def run_interleaved(contenders: list[Contender], span: Span, order: random.Random) -> None:
    _note_full_queues(contenders)
    with ExitStack() as stack:
        live: dict[Contender, tuple[TrialHandle, Warmup]] = {}
        for contender in order.sample(contenders, len(contenders)):
            _check_room_beside([trial for trial, _ in live.values()])
            with contender.guarded():
                live[contender] = trial, warmup = _open(contender, stack)
                _settle(contender, trial, warmup)
        if len(live) < 2 or contenders[0] not in live:
            return
        warmups = [warmup for _, warmup in live.values()]
        seconds = span(warmups)
        whole_epochs = _time_whole_epochs(warmups)
        turn_s = max(turn_seconds(warmup, seconds / len(live)) for warmup in warmups)
        timed = dict.fromkeys(live, Slice())
        core = stack.enter_context(on_one_core(not contenders[0].subject.in_process))
        deadline = time.monotonic() + seconds
        rounds = 0
        while rounds < _FEWEST_ROUNDS or time.monotonic() < deadline:
            rounds += 1
            for contender in order.sample(list(live), len(live)):
                trial, warmup = live[contender]
                with contender.guarded():
                    timed[contender] += trial.request(
                        TimeSlice(turn_s, whole_epochs=whole_epochs, core=core)
                    )
                    _settle(contender, trial, warmup)
                if contender.error:
                    return  # Its processes may be spinning beside the others: start afresh.
    for contender, total in timed.items():
        _book(contender, total, rounds)


def run_one_by_one(contenders: list[Contender], span: Span, order: random.Random) -> None:
    """The coarsest turns: only one side is alive at a time."""
    timed: dict[Contender, Slice] = {}
    for contender in order.sample(contenders, len(contenders)):
        with contender.guarded(), ExitStack() as stack:
            trial, _ = _open(contender, stack)
            warmups = [other.warmup for other in contenders if other.warmup]
            seconds = span(warmups) / len(contenders)
            whole_epochs = _time_whole_epochs(warmups)
            total = Slice()
            slice_s = min(seconds, LONGEST_SLICE_S)
            deadline = time.monotonic() + seconds
            while not total.seconds or time.monotonic() + slice_s / 2 < deadline:
                total += trial.request(TimeSlice(slice_s, whole_epochs=whole_epochs))
            timed[contender] = total
    if contenders[0] in timed:
        for contender, total in timed.items():
            _book(contender, total, turns=1)


def _note_full_queues(contenders: list[Contender]) -> None:
    all_full = queues_stay_full((side.total, side.turns) for side in contenders)
    for side in contenders:
        if side.warmup:
            prefetch = replace(side.warmup.prefetch, stays_full=all_full)
            side.warmup = replace(side.warmup, prefetch=prefetch)


def _open(contender: Contender, stack: ExitStack) -> tuple[TrialHandle, Warmup]:
    with ExitStack() as attempt:  # A trial that fails to open is ended at once.
        trial = attempt.enter_context(contender.subject.start())
        known = contender.warmup.prefetch if contender.warmup else None
        contender.warmup = trial.request(Open(walk_s=0, known_prefetch=known))
        stack.push(attempt.pop_all())
    return trial, contender.warmup


def _settle(contender: Contender, trial: TrialHandle, warmup: Warmup) -> None:
    if warmup.prefetch.bottomless or not rest(trial, warmup):
        raise CannotInterleaveError(f"{contender.subject.case.label} keeps working while paused")


def _check_room_beside(trials: list[TrialHandle]) -> None:
    if trials:
        trials[-1].tree.sample_memory()
        largest = max(trial.tree.peak_memory_bytes or 0 for trial in trials)
        if _MEMORY_MARGIN * largest > available_memory_bytes():
            raise CannotInterleaveError("the loaders do not fit in memory together")


def _time_whole_epochs(warmups: list[Warmup]) -> bool:
    """If one side has no steady state, all are timed by the epoch, unless that takes too long."""
    return any(warmup.whole_epochs for warmup in warmups) and all(
        warmup.whole_epochs
        or (warmup.epoch_batches or float("inf")) * warmup.pace_s < _LONGEST_FORCED_EPOCH_S
        for warmup in warmups
    )


def _book(contender: Contender, timed: Slice, turns: int) -> None:
    with contender.guarded():
        contender.work.append(work_of(timed))
        contender.total += timed
        contender.turns += turns
