"""Tries the settings that may mend a fault, audits the best, and measures its gain afresh."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from ...core.model import Estimate, Remedy
from ...core.settings import Settings, format_settings
from ...core.wording import option
from ...errors import LoaderError, UnsupportedError, UsageError
from ...runner.handle import Subject
from ..common.advice import line_to_paste
from ..common.projector import Projector, Variant, with_changes
from ..common.safety import AuditCheck
from ..engine.budget import Budget

_WORTHWHILE = 1.1
_TRIAL_S = 0.6
_STEPPING_S = 3.0
_CONFIRMING_S = 9.0
_CONFIRMING_TRIALS = 6
"""The fewest that give an interval."""
_OVERRUN = 0.1
"""A confirmation that has become possible may run past the budget by this share of it."""


@dataclass
class Outcome:
    remedy: Remedy | None = None
    disproved: bool = False
    """Every setting ran, and none gained."""
    remarks: list[str] = field(default_factory=list)
    refuted: set[str] = field(default_factory=set)
    """The settings that were tried, and either gained nothing or did harm."""


class FixValidator:
    def __init__(self, subject: Subject, budget: Budget) -> None:
        self.subject = subject
        self._budget = budget
        self._grace_s = _OVERRUN * budget.seconds
        self._projector = Projector()
        self._audit_check = AuditCheck(subject, budget)
        self._outcomes: dict[str, Outcome] = {}

    @property
    def seconds_left(self) -> float:
        return self._budget.left_s

    @cached_property
    def given(self) -> Variant:
        """The loader as it is, after one trial."""
        seconds = _TRIAL_S
        if self.subject.options.step_time:
            seconds = min(_STEPPING_S, max(self.seconds_left / 2, _TRIAL_S))
        return Variant({}, self.subject, [self._projector.run(self.subject, seconds)])

    def steady_rate(self) -> float:
        """Return the samples a second with no step, and without the profile's clocks."""
        if self.subject.options.step_time:
            run = self._projector.run(self.subject.with_options(step_time=None), _TRIAL_S)
        else:
            run = self.given.runs[0]
        return 1 / fmean(epoch.pace_s for epoch in run.epoch_run.epochs)

    def validate(self, trials: list[Settings]) -> Outcome:
        """Try the settings, and return the best. Those that two faults share are tried once."""
        if repr(trials) not in self._outcomes:
            self._outcomes[repr(trials)] = self._validated(trials)
        return self._outcomes[repr(trials)]

    def gain_of(self, other: Subject, name: Settings) -> tuple[Estimate | None, list[str]]:
        """Return the confirmed gain of another loader in this one's place, or else why not."""
        outcome = Outcome()
        variant = None if self._is_too_late(name, outcome) else self._tried(name, outcome, other)
        if variant and variant.rate <= _WORTHWHILE * self.given.rate:
            outcome.remarks.append(f"{format_settings(name)} gained nothing.")
        elif variant and self._can_confirm(variant, outcome):
            # It is the last to be tried, so on a noisy machine it may go on for longer.
            if (ratio := self._confirmed(variant, 3 * _CONFIRMING_S)).low > 1:
                return ratio, []
            outcome.remarks.append(f"The gain of {format_settings(name)} was not confirmed.")
        return None, outcome.remarks

    def _validated(self, trials: list[Settings]) -> Outcome:
        outcome = Outcome()
        tried = []
        for changes in trials:
            if self._is_too_late(changes, outcome):
                break
            if variant := self._tried(changes, outcome, with_changes(self.subject, changes)):
                tried.append(variant)
        hopeful = [variant for variant in tried if variant.rate > _WORTHWHILE * self.given.rate]
        outcome.disproved = len(tried) == len(trials) and not hopeful
        # A setting that gains only beside another is not refuted, and its lone trial is no news.
        promising = {key for variant in hopeful for key in variant.changes}
        for variant in tried:
            if promising.isdisjoint(variant.changes):
                outcome.refuted |= variant.changes.keys()
                outcome.remarks.append(f"{format_settings(variant.changes)} gained nothing.")
        for variant in sorted(hopeful, key=lambda variant: -variant.rate):
            if not self._can_confirm(variant, outcome):
                break
            if faults := self._audit_check.added_faults(variant.subject):
                outcome.remarks.append(
                    f"Do not set {format_settings(variant.changes)}: {', '.join(faults)}."
                )
                outcome.refuted |= variant.changes.keys()
                continue
            ratio = self._confirmed(variant, _CONFIRMING_S)
            if ratio.low > 1:
                line = line_to_paste(variant.changes, self.given.stock, self.given.collate)
                caveat = self._audit_check.caveat(variant.subject)
                outcome.remedy = Remedy(variant.changes, line, ratio, caveat is None, caveat)
                outcome.refuted -= variant.changes.keys()
            else:
                outcome.disproved = ratio.value < _WORTHWHILE
                outcome.refuted |= variant.changes.keys()
                outcome.remarks.append(
                    f"The gain of {format_settings(variant.changes)} was not confirmed."
                )
            break
        return outcome

    def _confirmed(self, variant: Variant, seconds: float) -> Estimate:
        budget = self._budget.part(seconds)
        ratio, *_ = self._projector.confirm(
            variant, self.given, budget, _TRIAL_S, lambda ratio: ratio.low > _WORTHWHILE
        )
        return ratio

    def _is_too_late(self, changes: Settings, outcome: Outcome) -> bool:
        if too_late := self.seconds_left <= 0:
            outcome.remarks.append(
                f"The budget ran out before {format_settings(changes)} could be tried."
            )
        return too_late

    def _tried(self, changes: Settings, outcome: Outcome, subject: Subject) -> Variant | None:
        self._budget.announce(f"trying {format_settings(changes)}")
        try:
            return Variant(changes, subject, [self._projector.run(subject, _TRIAL_S)])
        except UsageError:
            outcome.remarks.append(
                f"To have {format_settings(changes)} tried, take it as an argument."
            )
        except (LoaderError, UnsupportedError) as error:
            outcome.remarks.append(f"{format_settings(changes)} did not run: {error}.")
        return None

    def _can_confirm(self, variant: Variant, outcome: Outcome) -> bool:
        """Return whether there is time for the fewest trials. If not, say what one showed."""
        needed_s = _CONFIRMING_TRIALS * fmean(side.runs[0].took_s for side in (variant, self.given))
        if needed_s < self.seconds_left + self._grace_s:
            return True
        outcome.remarks.append(
            f"In one short trial, {format_settings(variant.changes)} was "
            f"{variant.rate / self.given.rate:.1f} times as fast. It is not audited or confirmed, "
            f"which takes about {needed_s - min(self.seconds_left, 0):.0f} s more of "
            f"{option('budget')}."
        )
        return False
