"""One trial: the turns that it takes, and the figures that they add up to."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...agent.timing.prefetch import PrefetchInfo
from ...agent.timing.readings import Reference, Slice, Teardown, Warmup
from ...agent.timing.requests import (
    Close,
    Open,
    ReadHoldings,
    TimeReference,
    TimeSlice,
)
from ...core.model import Trial
from ...errors import LoaderError
from ...runner.handle import Subject, TrialHandle
from ...stats import projection
from ...system.usage import Usage, total
from ..common.bucket_use import BucketUse
from ..common.drifting import Course
from .budget import Budget
from .sets import order
from .turns import rest, turn_batches

_REFERENCE_S = 0.002
_SHORTEST_PIECE_S = 0.015
"""The reference loop follows this much of the loader's time, and so takes a sixth of a trial."""
_TURNS_ON_TRUST = 16
_LEAST_TIMED_SHARE = 0.25
_LOOKS_AT_HOLDINGS = 24
_BEARABLE_WARM_UP_S = 1.0
"""A warm-up is cut short only if it would take longer than this, and than the trial's time."""
_BEARABLE_WITHOUT_A_BUDGET_S = 10.0


@dataclass(frozen=True)
class TrialRun:
    """All that one trial showed."""

    trial: Trial
    warmup: Warmup
    steady: Slice
    teardown: Teardown
    usage: Usage
    """What was used during its turns."""
    course: Course
    bucket_use: BucketUse | None = None


class OpenTrial:
    """A trial whose loader is warmed up, and the turns that it has taken."""

    def __init__(
        self,
        subject: Subject,
        handle: TrialHandle,
        seconds: float,
        known: PrefetchInfo | None = None,
        walk_s: float = 0,
    ) -> None:
        """Open the loader, for turns of about `seconds` in all.

        `known` is what an earlier trial found out. Its epoch is walked if that fits in `walk_s`.
        """
        options = subject.options
        bearable_s = _BEARABLE_WARM_UP_S if options.budget else _BEARABLE_WITHOUT_A_BUDGET_S
        self.subject = subject
        self.handle = handle
        self.seconds = seconds
        self.warmup = handle.request(
            Open(
                walk_s,
                known,
                bearable_s=max(seconds, bearable_s),
                will_pause=not subject.has_bucket,
            )
        )
        self.steady = Slice()
        self.turns = 0
        self.spent_s = 0.0
        """The time of its turns, with emptying the queue before each and filling it after."""
        self.course = Course(self.warmup.prefetch.round)
        self._reference = Reference()
        self._piece = Slice()
        self._turn_usages: list[Usage] = []

    @property
    def work(self) -> tuple[int, float]:
        if not self.steady.samples:
            raise LoaderError("the loader's batches hold no samples")
        return self.steady.samples, self.steady.seconds

    @property
    def pace_s(self) -> float:
        """The mean time of a batch."""
        if batches := self.steady.batches:
            return self.steady.seconds / batches
        return self.warmup.pace_s

    def short_turn(self, core: int | None, whole_epochs: bool) -> TimeSlice:
        """Return the request for its next turn among others."""
        prefetch = self.warmup.prefetch
        batches = turn_batches(prefetch, self.pace_s, self.seconds)
        if whole_epochs or self.warmup.whole_epochs or prefetch.stall_s:
            return TimeSlice(batches * self.pace_s, whole_epochs=whole_epochs, core=core)
        # Turns of one length could fall in step with a loader that reads a block now and then.
        batches += prefetch.round * order.randrange(2)
        return TimeSlice(batches * self.pace_s, core=core, batches=batches)

    def take_turn(self, request: TimeSlice, pause: bool, figures: bool) -> bool:
        """Time a slice. With `pause`, wait for the loader to fall quiet, and return if it did.

        With `figures`, also gather what `close` needs beyond the rate.
        """
        # Trials in one process share its counters, so there each turn is metered by itself.
        before = self.handle.tree.usage() if figures and self.subject.in_process else None
        start = time.monotonic()
        timed = self.handle.request(request)
        quiet = pause and self._falls_quiet(timed)
        self.steady += timed
        self.turns += 1
        if figures:
            self._follow_course(timed, with_reference=quiet and not self.subject.case.ranks)
        self.spent_s += time.monotonic() - start
        if before:
            self._turn_usages.append(self.handle.tree.usage().since(before))
        return quiet

    def forget_turns(self) -> None:
        """Drop what has been timed so far."""
        self.steady = Slice()
        self.course = Course(self.warmup.prefetch.round)
        self._piece = Slice()

    def read_holdings(self, done: float) -> None:
        """Note what the loader holds, if that is due after the share `done` of its time."""
        # Built-in cases are known not to leak, and their suites have no time to spare.
        looks = self.course.holdings
        if not self.subject.case.built_in and len(looks) <= done * _LOOKS_AT_HOLDINGS:
            looks.append((self.steady.delivered, self.handle.request(ReadHoldings())))

    def own_usage(self, own: Usage, everyone: Sequence[Usage]) -> Usage:
        """Return what its turns used, given each trial's usage over all the turns of the set."""
        if turns := self._turn_usages:
            return Usage(
                sum(turn.wall_s for turn in turns),
                sum(turn.cpu_s for turn in turns),
                total(turn.other_cpu_s for turn in turns),
                total(turn.disk_read_bytes for turn in turns),
                sum(turn.page_faults for turn in turns),
                sum(turn.throttled_s for turn in turns),
            )
        other_s = own.other_cpu_s
        if other_s is not None:
            other_s -= sum(usage.cpu_s for usage in everyone) - own.cpu_s
            other_s *= self.spent_s / own.wall_s
        throttled_s = own.throttled_s * self.spent_s / own.wall_s
        return replace(own, wall_s=self.spent_s, other_cpu_s=other_s, throttled_s=throttled_s)

    def close(self, usage: Usage) -> TrialRun:
        """Let go of the loader, and sum the trial up. `usage` is that of its turns."""
        teardown = self.handle.request(Close())
        warmup = self.warmup
        steady = self.steady
        reference = self._reference
        samples, timed_s = self.work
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
            epoch_projected=epoch_s != warmup.epoch_s and not steady.whole_epochs,
            step_s=steady.step_s or None,
            reference_s=reference.seconds / reference.passes if reference.passes else None,
            cpu_s_per_1000_samples=1000 * max(usage.cpu_s - reference.cpu_s, 0) / steady.delivered,
            peak_memory_bytes=self.handle.tree.peak_memory_bytes,
            peak_shared_bytes=self.handle.tree.peak_shared_bytes,
            rank_rates=tuple(samples / seconds for samples, seconds in steady.by_rank),
        )
        return TrialRun(trial, warmup, steady, teardown, usage, self.course)

    def _falls_quiet(self, timed: Slice) -> bool:
        # Looking takes a good part of a short turn, so a lone thread is mostly trusted to stop.
        if timed.one_thread and self.turns % _TURNS_ON_TRUST:
            return True
        return rest(self.handle, self.warmup)

    def _follow_course(self, timed: Slice, with_reference: bool) -> None:
        """Join short turns into pieces, and follow each piece with the reference loop."""
        self._piece = self._piece + timed if self._piece.seconds else timed
        if self._piece.seconds < _SHORTEST_PIECE_S and self.turns > 1:
            return
        loop = Reference()
        if with_reference:
            loop = self.handle.request(TimeReference(_REFERENCE_S))
        self._reference += loop
        self.course.add(self._piece, loop)
        self._piece = Slice()


def time_for_turns(budget: Budget) -> float:
    """Return the time for the turns of trials that are open. A slow start cannot take it all."""
    return max(budget.left_s, _LEAST_TIMED_SHARE * budget.seconds)


def _projected_epoch_s(warmup: Warmup, steady: Slice, teardown: Teardown) -> float | None:
    if warmup.epoch_samples is None:
        return None
    # Stopping workers mid-epoch is the nearest thing to an epoch's end that was seen.
    edges_s = teardown.turnover_s or warmup.first_batch_s - warmup.build_s + teardown.shutdown_s
    pace_s = steady.seconds / steady.samples
    return projection.epoch_seconds(
        warmup.epoch_samples, pace_s, 0 if steady.whole_epochs else edges_s
    )
