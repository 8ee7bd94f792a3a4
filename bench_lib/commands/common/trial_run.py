"""One trial from start to end, alone on the machine."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...agent.timing.readings import Reference, Slice, Teardown, Warmup
from ...agent.timing.requests import (
    Close,
    Open,
    ReadHoldings,
    TimeLateSamples,
    TimeReference,
    TimeSlice,
)
from ...core.model import Trial
from ...runner.handle import Subject, TrialHandle
from ...stats import projection
from ...system.usage import Usage
from .drifting import Course
from .turns import LONGEST_SLICE_S, USUAL_TURN_S, rest, turn_seconds, work_of

_REFERENCE_S = 0.006
_PROBING_SHARE = 0.25
_LOOKS_AT_HOLDINGS = 24


@dataclass(frozen=True)
class TrialRun:
    trial: Trial
    warmup: Warmup
    steady: Slice
    teardown: Teardown
    usage: Usage
    """What was used while the slices ran."""
    course: Course
    slices: int = 0


class OpenTrial:
    """A trial whose loader is warmed up, and the slices that have been timed of it."""

    def __init__(self, subject: Subject, handle: TrialHandle, warmup: Warmup) -> None:
        self.subject = subject
        self.handle = handle
        self.warmup = warmup
        self.steady = Slice()
        self._slices = 0
        self.course = Course(warmup.prefetch.round)
        self._reference = Reference()

    def add(self, timed: Slice, with_reference: bool) -> None:
        """Book a slice. The reference loop may follow it only once the loader is quiet."""
        loop = self.handle.request(TimeReference(_REFERENCE_S)) if with_reference else Reference()
        self.steady += timed
        self._slices += 1
        self._reference += loop
        self.course.add(timed, loop)

    def read_holdings(self, done: float) -> None:
        """Note what the loader holds, if that is due after the share `done` of its time."""
        # Built-in cases are known not to leak, and their suites have no time to spare.
        looks = self.course.holdings
        if not self.subject.case.built_in and len(looks) <= done * _LOOKS_AT_HOLDINGS:
            looks.append((self.steady.delivered, self.handle.request(ReadHoldings())))

    def close(self, usage: Usage) -> TrialRun:
        """Let go of the loader, and sum the trial up. `usage` is that of its slices."""
        teardown = self.handle.request(Close())
        warmup = self.warmup
        steady = self.steady
        reference = self._reference
        samples, timed_s = work_of(steady)
        epoch_s = warmup.epoch_s
        if epoch_s is None or self.subject.options.step_time:
            epoch_s = _projected_epoch_s(warmup, steady, teardown)
        trial = Trial(
            samples=samples,
            seconds=timed_s,
            build_s=warmup.build_s,
            first_batch_s=warmup.first_batch_s,
            shutdown_s=teardown.shutdown_s,
            turnover_s=teardown.turnover_s,
            epoch_s=epoch_s,
            epoch_samples=warmup.epoch_samples,
            epoch_projected=epoch_s != warmup.epoch_s,
            step_s=steady.step_s or None,
            reference_s=reference.seconds / reference.passes if reference.passes else None,
            cpu_s_per_1000_samples=1000 * max(usage.cpu_s - reference.cpu_s, 0) / steady.delivered,
            peak_memory_bytes=self.handle.tree.peak_memory_bytes,
            peak_shared_bytes=self.handle.tree.peak_shared_bytes,
            rank_rates=tuple(samples / seconds for samples, seconds in steady.by_rank),
        )
        return TrialRun(trial, warmup, steady, teardown, usage, self.course, self._slices)


def run_trial(
    subject: Subject,
    seconds: float,
    walk_s: float,
    earlier: Sequence[TrialRun] = (),
    on_open: Callable[[Warmup], object] = lambda _: None,
    probes: bool = False,
) -> TrialRun:
    """Run one trial for about `seconds`, of which up to `walk_s` go on walking the first epoch.

    With `probes`, the first trial also times late samples of an epoch that it could not walk.
    """
    known_prefetch = earlier[0].warmup.prefetch if earlier else None
    with subject.start() as handle:
        handle.watch_memory = True
        warmup = handle.request(Open(walk_s, known_prefetch, budget_s=seconds))
        on_open(warmup)
        handle.watch_memory = False
        handle.tree.sample_memory()
        trial = OpenTrial(subject, handle, warmup)
        before = handle.tree.usage()
        _take_slices(trial, max(seconds / 2, seconds - warmup.warm_up_s))
        usage = handle.tree.usage().since(before)
        handle.tree.sample_memory()
        if probes and not earlier and warmup.epoch_s is None:
            late = handle.request(TimeLateSamples(_PROBING_SHARE * seconds))
            trial.course.late_costs = [cost.seconds for cost in late.costs]
        return trial.close(usage)


def _take_slices(trial: OpenTrial, seconds: float) -> None:
    """Alternate slices with the reference loop, where the loader can be paused for it."""
    warmup = trial.warmup
    step_s = trial.subject.options.step_time
    pausable = warmup.prefetch.pausable and not (step_s or trial.subject.case.ranks)
    if step_s:
        turn_s = seconds  # Each slice starts with an empty queue, as training does only once.
    else:
        turn_s = turn_seconds(warmup, seconds) if pausable else min(seconds, LONGEST_SLICE_S)
    turn_s = max(turn_s, USUAL_TURN_S)
    start = time.monotonic()
    while not trial.steady.seconds or time.monotonic() + turn_s / 2 < start + seconds:
        timed = trial.handle.request(TimeSlice(turn_s, step_s))
        pausable = pausable and rest(trial.handle, warmup)
        trial.add(timed, with_reference=pausable)
        trial.read_holdings((time.monotonic() - start) / seconds)
        trial.handle.tree.sample_memory_if_due()


def _projected_epoch_s(warmup: Warmup, steady: Slice, teardown: Teardown) -> float | None:
    if warmup.epoch_samples is None:
        return None
    # Stopping workers mid-epoch is the nearest thing to an epoch's end that was seen.
    edges_s = teardown.turnover_s or warmup.first_batch_s - warmup.build_s + teardown.shutdown_s
    pace_s = steady.seconds / steady.samples
    return projection.epoch_seconds(
        warmup.epoch_samples, pace_s, 0 if steady.whole_epochs else edges_s
    )
