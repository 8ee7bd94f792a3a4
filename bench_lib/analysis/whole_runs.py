"""Judges a setting by a whole training run, worked out from a short rehearsal of it."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeVar

from ..catalogue import WORKER_KEYS
from ..errors import CannotPinError, LoaderError
from ..model import Case, Estimate
from ..settings import Settings
from ..timing.rehearsal import Lap, Rehearsal
from ..trials.handle import Subject
from ..trials.options import EPOCHS
from .intervals import ALPHA, Work, alpha_by_look, pooled_rate, ratio_estimate

FED = 0.95
"""The share of the time that a well-fed accelerator is busy."""
_UNSEEN_EPOCH_S = 600.0
"""Stands for an epoch with no length, whose end was not reached."""
_FEWEST_PAIRS, _MOST_PAIRS = 3, 16
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Run:
    """A whole run of one setting. Times are in seconds."""

    work: Work
    busy: float
    """The steps' share of the time after the first batch."""
    peak_memory_bytes: int
    rehearsal: Rehearsal
    took_s: float
    """What it cost to find out."""


@dataclass(eq=False)
class Setup:
    """The loader with some settings changed, and its runs so far."""

    changes: Settings
    subject: Subject
    runs: list[Run] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return pooled_rate([run.work for run in self.runs])

    @property
    def busy(self) -> float:
        return fmean(run.busy for run in self.runs)

    @property
    def stock(self) -> Settings:
        return self.runs[0].rehearsal.stock

    @property
    def workers(self) -> int:
        shown = self.stock if self.runs else {}
        return int((self.subject.case.settings | shown).get("num_workers") or 0)


def with_changes(subject: Subject, changes: Settings) -> Subject:
    settings = subject.case.settings | changes
    if changes.get("num_workers") == 0:
        settings = {key: value for key, value in settings.items() if key not in WORKER_KEYS}
    return replace(subject, case=Case(subject.case.target, settings))


def unpinned_if_need_be(
    subject: Subject, attempt: Callable[[Subject], _Found]
) -> tuple[Subject, _Found]:
    """The subject that could run here, and what `attempt` found on it."""
    try:
        return subject, attempt(subject)
    except CannotPinError:
        unpinned = with_changes(subject, {"pin_memory": False})
        return unpinned, attempt(unpinned)


def epoch_seconds(lap: Lap, epoch_samples: float) -> float:
    """From its first batch to its end."""
    unseen = 0 if lap.ended else max(epoch_samples - lap.samples, 0)
    return lap.rest_s + unseen * lap.pace_s + lap.end_s


def samples_in_an_epoch(lap: Lap, length: int | None) -> float | None:
    if lap.ended:
        return lap.samples
    return length and length * lap.samples / lap.batches


def assumed_samples(lap: Lap) -> float:
    return max(_UNSEEN_EPOCH_S / lap.pace_s, 2 * lap.samples)


class Rehearser:
    def __init__(self, epochs: int = EPOCHS) -> None:
        self.epochs = epochs
        self.assumed = False
        """The epoch's length is unknown, and taken to be long."""
        self._epoch_samples: float | None = None

    def run(self, subject: Subject, seconds: float) -> Run:
        options, start = subject.options, time.monotonic()
        with subject.start() as trial:
            trial.watch_memory = True
            seen = trial.order(
                "rehearse", Rehearsal, seconds=seconds, step_s=options.step_time, **options.counting
            )
            trial.tree.sample_memory()
        first, later = seen.laps[0], seen.laps[1:] or seen.laps
        if not first.samples:
            raise LoaderError("the loader's batches hold no samples")
        samples = self._samples(first, seen.length)
        each_s = seen.restart_s + fmean(epoch_seconds(lap, samples) for lap in later)
        training_s = epoch_seconds(first, samples) + (self.epochs - 1) * each_s
        step_s = fmean(lap.step_s or options.step_time or 0 for lap in seen.laps)
        steps_s = self.epochs * samples * first.batches / first.samples * step_s
        work = self.epochs * samples, seen.build_s + first.first_s + training_s
        busy, memory = min(steps_s / training_s, 1), trial.tree.peak_memory_bytes
        return Run(work, busy, memory, seen, time.monotonic() - start)

    def confirm(
        self,
        setup: Setup,
        baseline: Setup,
        seconds: float,
        trial_s: float,
        settled: Callable[[Estimate], bool],
    ) -> tuple[Estimate, Setup, Setup]:
        """Fresh trials of both in pairs, for about `seconds`. Returns the ratio and their runs.

        Slices, as `compare` takes them, would leave out the edges of epochs, which count here.
        """
        pair_s = sum(min(run.took_s for run in side.runs) for side in (setup, baseline))
        pairs = max(_FEWEST_PAIRS, min(int(seconds / pair_s), _MOST_PAIRS))
        sides = [replace(side, runs=[]) for side in (setup, baseline)]
        looks = alpha_by_look(pairs, ALPHA)
        deadline = time.monotonic() + 1.1 * seconds
        for done in range(1, pairs + 1):
            for side in random.sample(sides, 2):
                side.runs.append(self.run(side.subject, trial_s))
            late = done >= _FEWEST_PAIRS and time.monotonic() > deadline
            if done in looks or late:
                alpha = looks[pairs if late else done]
                ratio = ratio_estimate(_works(sides[0].runs), _works(sides[1].runs), alpha)
                if late or settled(ratio):
                    break
        return ratio, sides[0], sides[1]

    def _samples(self, lap: Lap, length: int | None) -> float:
        known = samples_in_an_epoch(lap, length)
        if known and (self.assumed or not self._epoch_samples):
            self._epoch_samples, self.assumed = known, False
        elif not self._epoch_samples:
            self._epoch_samples, self.assumed = assumed_samples(lap), True
        return known or self._epoch_samples


def _works(runs: Sequence[Run]) -> list[Work]:
    return [run.work for run in runs]
