"""Judges a setting by a whole training run, worked out from its first seconds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean

from ...agent.timing.epoch_run import EpochRun, EpochTiming
from ...agent.timing.requests import RunEpochs
from ...core.catalogue import WORKER_KEYS
from ...core.model import Case, Estimate
from ...core.options import EPOCHS
from ...core.settings import Settings
from ...errors import LoaderError
from ...runner.handle import Subject
from ...stats import projection
from ...stats.intervals import Work, pooled_rate, ratio_estimate
from ..engine.budget import Budget
from ..engine.sets import Rule, run_sets, shuffled
from .bucket_use import BucketUse, bucket_use, requests_of

TARGET_UTILISATION = 0.95
"""The share of the time that a well-fed accelerator is busy."""
_UNSEEN_EPOCH_S = 600.0
"""Stands for an epoch with no length, whose end was not reached."""
_MOST_PAIRS = 16


@dataclass(frozen=True)
class ProjectedRun:
    """A whole run of one setting. Times are in seconds."""

    work: Work
    busy: float
    """The steps' share of the time after the first batch."""
    peak_memory_bytes: int | None
    epoch_run: EpochRun
    took_s: float
    """What it cost to find out."""
    bucket_use: BucketUse | None = None


@dataclass(eq=False)
class Variant:
    """The loader with some settings changed, and its runs so far."""

    changes: Settings
    subject: Subject
    runs: list[ProjectedRun] = field(default_factory=list)

    @property
    def work(self) -> list[Work]:
        return [run.work for run in self.runs]

    @property
    def rate(self) -> float:
        return pooled_rate(self.work)

    @property
    def busy(self) -> float:
        return fmean(run.busy for run in self.runs)

    @property
    def bucket_uses(self) -> list[BucketUse]:
        return [run.bucket_use for run in self.runs if run.bucket_use]

    @property
    def in_flight(self) -> float | None:
        """The mean number of its open requests, if it has a bucket."""
        requests = requests_of(self.bucket_uses)
        return requests.in_flight if requests else None

    @property
    def stock(self) -> Settings:
        return self.runs[0].epoch_run.stock

    @property
    def collate(self) -> str:
        return self.runs[0].epoch_run.collate

    @property
    def workers(self) -> int:
        shown = self.stock if self.runs else {}
        return int((self.subject.case.settings | shown).get("num_workers") or 0)


def with_changes(subject: Subject, changes: Settings) -> Subject:
    settings = subject.case.settings | changes
    if changes.get("num_workers") == 0:
        settings = {key: value for key, value in settings.items() if key not in WORKER_KEYS}
    return replace(subject, case=Case(subject.case.target, settings))


def epoch_seconds(epoch: EpochTiming, samples: float) -> float:
    """Return the time from the epoch's first batch to its end, if it holds `samples`."""
    samples = epoch.samples if epoch.ended else samples
    return projection.epoch_seconds(samples, epoch.pace_s, epoch.end_s, epoch.samples, epoch.rest_s)


def samples_in_an_epoch(epoch: EpochTiming, length: int | None) -> float | None:
    if epoch.ended:
        return epoch.samples
    return epoch.planned_samples or projection.epoch_samples(length, epoch.batches, epoch.samples)


def assumed_samples(epoch: EpochTiming) -> float:
    return max(_UNSEEN_EPOCH_S / epoch.pace_s, 2 * epoch.samples)


class Projector:
    """Projects whole runs of one loader's settings, which share the length of its epoch."""

    def __init__(self, epochs: int = EPOCHS) -> None:
        self.epochs = epochs
        self.assumed = False
        """The epoch's length is unknown, and taken to be long."""
        self._epoch_samples: float | None = None

    def run(self, subject: Subject, seconds: float, repeat: bool = True) -> ProjectedRun:
        """Run a trial for about `seconds`, or with `repeat` off for one epoch at most."""
        options = subject.options
        start = time.monotonic()
        with subject.start() as trial:
            trial.watch_memory = True
            before = trial.tree.usage()
            seen = trial.request(RunEpochs(seconds, repeat))
            use = bucket_use(trial.tree, before, sum(epoch.samples for epoch in seen.epochs))
            trial.tree.sample_memory()
        first = seen.epochs[0]
        later = seen.epochs[1:] or seen.epochs
        if not first.samples:
            raise LoaderError("the loader's batches hold no samples")
        samples = self._samples(first, seen.length)
        each_s = seen.restart_s + fmean(epoch_seconds(epoch, samples) for epoch in later)
        training_s = epoch_seconds(first, samples) + (self.epochs - 1) * each_s
        step_s = fmean(epoch.step_s or options.step_time or 0 for epoch in seen.epochs)
        steps_s = self.epochs * samples * first.batches / first.samples * step_s
        work = self.epochs * samples, seen.build_s + first.first_s + training_s
        busy = min(steps_s / training_s, 1)
        memory = trial.tree.peak_memory_bytes
        return ProjectedRun(work, busy, memory, seen, time.monotonic() - start, use)

    def confirm(
        self,
        variant: Variant,
        baseline: Variant,
        budget: Budget,
        trial_s: float,
        is_settled: Callable[[Estimate], bool],
    ) -> tuple[Estimate, Variant, Variant]:
        """Run fresh trials of both in pairs. Return the ratio, and both with those runs.

        Slices, as `compare` takes them, would leave out the edges of epochs, which count here.
        """
        after, before = (replace(side, runs=[]) for side in (variant, baseline))

        def run_pair(_: Budget) -> None:
            for side in shuffled([after, before]):
                side.runs.append(self.run(side.subject, trial_s))

        def ratio(alpha: float) -> Estimate:
            return ratio_estimate(after.work, before.work, alpha)

        rule = Rule(most=_MOST_PAIRS, is_settled=lambda alpha: is_settled(ratio(alpha)))
        return ratio(run_sets("confirming", run_pair, budget, rule)), after, before

    def _samples(self, epoch: EpochTiming, length: int | None) -> float:
        known = samples_in_an_epoch(epoch, length)
        if known and (self.assumed or not self._epoch_samples):
            self._epoch_samples = known
            self.assumed = False
        elif not self._epoch_samples:
            self._epoch_samples = assumed_samples(epoch)
            self.assumed = True
        return known or self._epoch_samples
