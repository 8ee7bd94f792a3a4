"""Tries the settings that may mend a fault, audits the best, and measures its gain afresh."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from ...errors import LoaderError, UnsupportedError, UsageError
from ...model import Remedy
from ...settings import Settings, format_settings
from ...trials.handle import Subject
from ..advice import line_to_paste
from ..safety import Guard
from ..whole_runs import Rehearser, Setup, with_changes

_WORTHWHILE = 1.1
_TRIAL_S, _STEPPING_S, _CONFIRMING_S = 0.6, 3.0, 9.0
_AUDIT_S = 6.0


@dataclass
class Outcome:
    remedy: Remedy | None = None
    disproved: bool = False
    """Every setting ran, and none gained."""
    remarks: list[str] = field(default_factory=list)


class Clinic:
    def __init__(self, subject: Subject, deadline: float) -> None:
        self._subject, self._deadline = subject, deadline
        self._rehearser, self._guard = Rehearser(), Guard(subject)
        self._outcomes: dict[str, Outcome] = {}

    @cached_property
    def given(self) -> Setup:
        seconds = _STEPPING_S if self._subject.options.step_time else _TRIAL_S
        return Setup({}, self._subject, [self._rehearser.run(self._subject, seconds)])

    def steady_rate(self) -> float:
        """With no step, and without the examination's own overhead."""
        if self._subject.options.step_time:
            run = self._rehearser.run(self._subject.with_options(step_time=None), _TRIAL_S)
        else:
            run = self.given.runs[0]
        return 1 / fmean(lap.pace_s for lap in run.rehearsal.laps)

    def treat(self, trials: list[Settings]) -> Outcome:
        """Two faults may call for the same settings, which are then tried once."""
        if repr(trials) not in self._outcomes:
            self._outcomes[repr(trials)] = self._treated(trials)
        return self._outcomes[repr(trials)]

    def _treated(self, trials: list[Settings]) -> Outcome:
        outcome, tried = Outcome(), []
        for changes in trials:
            if self._has_time(outcome, changes) and (setup := self._tried(changes, outcome)):
                tried.append(setup)
        hopeful = [setup for setup in tried if setup.rate > _WORTHWHILE * self.given.rate]
        outcome.disproved = len(tried) == len(trials) and not hopeful
        outcome.remarks += [
            f"{format_settings(s.changes)} gained nothing." for s in tried if s not in hopeful
        ]
        for setup in sorted(hopeful, key=lambda setup: -setup.rate):
            if not self._has_time(outcome, setup.changes):
                break
            if faults := self._guard.added_faults(setup.subject):
                outcome.remarks.append(
                    f"Do not set {format_settings(setup.changes)}: {', '.join(faults)}."
                )
                continue
            seconds = min(_CONFIRMING_S, self._deadline - time.monotonic())
            ratio, *_ = self._rehearser.confirm(
                setup, self.given, seconds, _TRIAL_S, lambda ratio: ratio.low > _WORTHWHILE
            )
            if ratio.low > 1:
                line = line_to_paste(setup.changes, self.given.stock)
                outcome.remedy = Remedy(setup.changes, line, ratio)
            else:
                outcome.disproved = ratio.value < _WORTHWHILE
                outcome.remarks.append(
                    f"The gain of {format_settings(setup.changes)} was not confirmed."
                )
            break
        return outcome

    def _tried(self, changes: Settings, outcome: Outcome) -> Setup | None:
        subject = with_changes(self._subject, changes)
        try:
            return Setup(changes, subject, [self._rehearser.run(subject, _TRIAL_S)])
        except UsageError:
            outcome.remarks.append(
                f"To have {format_settings(changes)} tried, take it as an argument."
            )
        except (LoaderError, UnsupportedError) as error:
            outcome.remarks.append(f"{format_settings(changes)} did not run: {error}.")
        return None

    def _has_time(self, outcome: Outcome, changes: Settings) -> bool:
        """For an audit and the fewest pairs of trials, which cannot be cut short."""
        if time.monotonic() + _AUDIT_S + 6 * self.given.runs[0].took_s < self._deadline:
            return True
        outcome.remarks.append(f"Trying {format_settings(changes)} needs a larger --budget.")
        return False
