"""The requests that time a loader, and how ranks keep in step through them.

Ranks are timed by counts of batches. Slices that ended by the clock would leave one rank waiting
in a collective for another that has stopped.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing import active_children
from typing import Self

from ...errors import InvalidError
from ...system.descriptors import open_descriptors
from ...system.memory import resident_bytes
from ...system.usage import total
from ..dispatcher import Dispatcher
from ..requests import Lockstep, Request
from .epoch_run import EpochRun, merged_runs, run_epochs
from .prefetch import PrefetchInfo
from .readings import DeviceUse, Holdings, LateCosts, Reference, Slice, Teardown, Warmup
from .stopwatch import Stopwatch

_SHORTEST_RANK_SLICE_S = 0.1
"""In less, ranks that share a core would take turns, and each seem to have it to itself."""


@dataclass(frozen=True)
class Open(Request[Warmup]):
    """Build the loader and warm it up. Walk its first epoch if that fits in `walk_s`."""

    time_limit = "build"

    walk_s: float
    known_prefetch: PrefetchInfo | None = None
    """Finding a hidden queue takes time, so an earlier trial's finding is passed on."""
    in_step: bool = False
    bearable_s: float | None = None
    """A loader whose warm-up would take longer takes the fewest batches instead."""
    will_pause: bool = True
    """If not, no time is spent on finding a hidden queue."""

    def serve(self, trial: Dispatcher) -> Warmup:
        stopwatch = trial.part(_stopwatch)
        return stopwatch.open(
            self.walk_s,
            trial.case.built_in,
            self.known_prefetch,
            self.in_step,
            self.bearable_s,
            self.will_pause,
        )

    def for_ranks(self, lockstep: Lockstep) -> Self:
        return replace(self, in_step=True)

    def merge(self, replies: Sequence[Warmup], lockstep: Lockstep) -> Warmup:
        _check_level([rank.epoch_batches for rank in replies])
        lockstep.pace_s = max(rank.pace_s for rank in replies)
        lockstep.round = replies[0].prefetch.round
        sizes = [rank.epoch_samples or 0 for rank in replies]
        return replace(
            replies[0],
            build_s=max(rank.build_s for rank in replies),
            first_batch_s=max(rank.first_batch_s for rank in replies),
            pace_s=lockstep.pace_s,
            epoch_s=max(rank.epoch_s or 0 for rank in replies) or None,
            epoch_samples=sum(sizes) if all(sizes) else None,
            delivered=sum(rank.delivered for rank in replies),
        )


@dataclass(frozen=True)
class TimeSlice(Request[Slice]):
    """Time about `seconds` of an open loader; see `Stopwatch.slice`."""

    seconds: float
    step_s: float | None = None
    whole_epochs: bool = False
    core: int | None = None
    batches: int | None = None

    def serve(self, trial: Dispatcher) -> Slice:
        stopwatch = trial.part(_stopwatch)
        return stopwatch.slice(
            self.seconds, self.step_s, self.whole_epochs, self.core, self.batches
        )

    def for_ranks(self, lockstep: Lockstep) -> Self:
        batch_s = max(lockstep.pace_s, self.step_s or 0)
        rounds = max(self.seconds, _SHORTEST_RANK_SLICE_S) / batch_s / lockstep.round
        return replace(self, batches=max(1, round(rounds)) * lockstep.round, core=None)

    def merge(self, replies: Sequence[Slice], lockstep: Lockstep) -> Slice:
        _check_level([rank.epoch_batches for rank in replies])
        lockstep.pace_s = max(rank.seconds / rank.batches for rank in replies)
        summed = sum(replies, Slice())
        seconds = summed.samples / (sum(rank.samples / rank.seconds for rank in replies) or 1)
        return replace(
            summed,
            seconds=seconds,
            step_s=seconds * summed.step_s / summed.seconds,
            training_s=seconds * summed.training_s / summed.seconds,
            ended_ahead=min(rank.ended_ahead for rank in replies),
            by_rank=tuple((rank.samples, rank.seconds) for rank in replies),
        )


@dataclass(frozen=True)
class FinishEpoch(Request[None]):
    """Draw the rest of the open loader's epoch, so that nothing of it is left in flight."""

    def serve(self, trial: Dispatcher) -> None:
        trial.part(_stopwatch).finish_epoch()


@dataclass(frozen=True)
class TimeReference(Request[Reference]):
    """Run the reference loop for about `seconds`."""

    seconds: float

    def serve(self, trial: Dispatcher) -> Reference:
        from .reference import time_reference

        return time_reference(self.seconds)


@dataclass(frozen=True)
class ReadHoldings(Request[Holdings]):
    """Read the memory and the descriptors of the trial's process and its workers."""

    def serve(self, trial: Dispatcher) -> Holdings:
        pids = [os.getpid(), *(child.pid for child in active_children() if child.pid)]
        return Holdings(total(map(resident_bytes, pids)), total(map(open_descriptors, pids)))


@dataclass(frozen=True)
class TimeLateSamples(Request[LateCosts]):
    """Time a few samples from the rest of the open loader's epoch, for about `seconds`."""

    seconds: float

    def serve(self, trial: Dispatcher) -> LateCosts:
        return LateCosts(trial.part(_stopwatch).late_costs(self.seconds))


@dataclass(frozen=True)
class Close(Request[Teardown]):
    """Let go of the open loader, which stops its workers."""

    time_limit = "shutdown"

    def serve(self, trial: Dispatcher) -> Teardown:
        return trial.part(_stopwatch).close()

    def merge(self, replies: Sequence[Teardown], lockstep: Lockstep) -> Teardown:
        uses = [rank.device for rank in replies if rank.device]
        copies = [rank.copy for rank in replies if rank.copy]
        return replace(
            max(replies, key=lambda rank: rank.shutdown_s),
            device=_summed(uses) if uses else None,
            copy=max(copies, key=lambda copy: copy.own_s, default=None),
        )


@dataclass(frozen=True)
class RunEpochs(Request[EpochRun]):
    """Build the loader, and run it without a pause for about `seconds`."""

    time_limit = "build"

    seconds: float
    repeat: bool = True
    """Begin another epoch if one ends in that time."""

    def serve(self, trial: Dispatcher) -> EpochRun:
        return run_epochs(trial, self.seconds, self.repeat)

    def merge(self, replies: Sequence[EpochRun], lockstep: Lockstep) -> EpochRun:
        return merged_runs(replies)


def _stopwatch(trial: Dispatcher) -> Stopwatch:
    from .device_meter import device_meter

    meter = trial.part(device_meter)
    stopwatch = Stopwatch(trial.build, trial.heartbeat, counter=trial.new_counter(), meter=meter)
    trial.cleanup.callback(stopwatch.release)
    return stopwatch


def _summed(ranks: Sequence[DeviceUse]) -> DeviceUse:
    return DeviceUse(
        context_s=max(rank.context_s or 0 for rank in ranks) or None,
        context_bytes=total(rank.context_bytes for rank in ranks),
        pinned_bytes=total(rank.pinned_bytes for rank in ranks),
        device_bytes=total(rank.device_bytes for rank in ranks),
    )


def _check_level(batches: list[int | None]) -> None:
    if len(set(batches)) > 1:
        fewest = min(count for count in batches if count is not None)
        raise InvalidError(
            f"uneven-ranks: rank {batches.index(fewest)} runs dry after {fewest:,} batches while "
            "another goes on, so training would hang"
        )
