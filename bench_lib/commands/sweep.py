"""`run` of several cases: their trials are spread over the whole run, and a sweep's interleaved.

Each case first has a *survey*, a trial alone on the machine. That gives its memory, and shows
whether it can be paused and which others fit beside it. Then each round gives it one trial.
"""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from ..agent.timing.readings import Slice
from ..core import catalogue
from ..core.model import Result
from ..core.options import FEWEST_TRIALS, TARGET_BUDGET_S
from ..errors import UsageError
from ..runner.handle import Subject
from ..stats import intervals
from ..system.awake import cores_kept_awake
from ..system.capacity import available_memory_bytes
from ..system.shared_memory import free_shared_bytes
from .common import conditions
from .common.entries import CASE_ERRORS, with_error
from .common.lineup import DroppedOutError, Entrant, run_lineup
from .common.trial_run import TrialRun, run_trial
from .common.turns import queues_stay_full
from .run import WALK_SHARE, first_trial, new_result, with_figures, with_precheck

_MOST_ALIVE = 10
"""With more in one set, a case's turns would lie far from its baseline's."""
_MEMORY_MARGIN = 1.5
_BUILT_IN_SURVEY_S = 0.1
"""Built-in cases reach their peak memory at once."""


@dataclass(eq=False)
class _Member:
    """A case of a group, and what it has shown so far."""

    subject: Subject
    result: Result
    """Without figures, and with the error if there was one."""
    surveys: list[TrialRun] = field(default_factory=list)
    runs: list[TrialRun] = field(default_factory=list)
    baseline_work: list[intervals.Work] = field(default_factory=list)
    """What the baseline did beside each of `runs`."""
    apart_because: str | None = None

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    @property
    def turns(self) -> tuple[Slice, int]:
        """The sum and the number of its turns so far."""
        return sum((run.steady for run in self.runs), Slice()), sum(run.slices for run in self.runs)


class CaseGroup:
    """Cases that are measured together. The first is the baseline of the others."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        *,
        apart_because: str | None = None,
        reports_baseline: bool = True,
        same_case: bool = False,
    ) -> None:
        """`apart_because` is a reason why they cannot be alive together.

        Without `reports_baseline`, the first is only a yardstick: it is not checked, and has no
        result. With `same_case` they are revisions of one case, and the time goes to their ratio:
        no epoch is walked, full queues get short turns, and workers get cores that stay awake.
        """
        self._members = [
            _Member(subject, new_result(subject), apart_because=apart_because)
            for subject in subjects
        ]
        self._baseline = self._members[0]
        self._reported = self._members if reports_baseline else self._members[1:]
        options = subjects[-1].options
        budget = options.budget or TARGET_BUDGET_S
        self._seconds = budget / options.trials
        self._walk_s = 0 if same_case else WALK_SHARE * budget / FEWEST_TRIALS
        self._same_case = same_case
        self._order = random.Random()
        self.trials = options.trials
        self.rounds = 0
        self.spent_s = 0.0

    @property
    def title(self) -> str:
        """What its next round does."""
        others = len(self._members) - 1
        beside = f" and {others} more" if others else ""
        return f"{self._baseline.result.label}{beside}, trial {self.rounds + 1} of {self.trials}"

    def run_round(self) -> Iterator[Result]:
        """Give each case one more trial, and yield the results that this changes."""
        start = time.monotonic()
        if not self.rounds:
            # A yardstick comes last: it is not needed if nothing else runs.
            for member in dict.fromkeys([*self._reported, self._baseline]):
                self._survey(member)
                if not member.ok and member in self._reported:
                    yield self._result(member)
        running = [member for member in self._reported if member.ok]
        if running:
            awake = self._same_case and running[0].surveys[0].warmup.prefetch.workers
            with cores_kept_awake() if awake else nullcontext():
                self._run_trials()
        self.rounds += 1
        self.spent_s += time.monotonic() - start
        yield from map(self._result, running)

    def finish(self) -> list[Result]:
        """Run the rounds that are left, and return every result."""
        while self.rounds < self.trials:
            list(self.run_round())
        return self.results()

    def results(self) -> list[Result]:
        """Return the results as they stand. There must have been a round."""
        return [self._result(member) for member in self._reported]

    def _survey(self, member: _Member) -> None:
        if not any(other.ok for other in self._reported):
            return
        subject = member.subject
        if self._same_case and subject.case.built_in and member not in self._reported:
            # Its settings decide how it prefetches, so one survey serves every revision.
            member.surveys = self._reported[0].surveys
            member.apart_because = self._reported[0].apart_because
            return
        most_s = _BUILT_IN_SURVEY_S if subject.case.built_in else math.inf
        with self._guarded(member):
            if member in self._reported:
                member.result = with_precheck(member.result, subject)
            survey = first_trial(subject, min(self._seconds, most_s), self._walk_s)
            member.surveys.append(survey)
            member.apart_because = member.apart_because or _why_apart(subject, survey)

    def _run_trials(self) -> None:
        baseline = self._baseline
        while lineup := self._next_lineup():
            short = self._same_case and queues_stay_full(member.turns for member in lineup)
            entrants = [self._entrant(member, short) for member in lineup]
            try:
                base, *runs = run_lineup(entrants, self._seconds, self._order)
            except DroppedOutError as error:
                # It ran alone before, so it gets that chance again: it may hold a lock or a port.
                place = [entrant is error.entrant for entrant in entrants].index(True)
                lineup[place].apart_because = str(error)
                continue
            if self._is_due(baseline):
                baseline.runs.append(base)
            for member, run in zip(lineup[1:], runs, strict=True):
                _book(member, run, base)
        for member in filter(self._is_due, self._members):
            with self._guarded(member):
                walk_s = self._walk_of(member)
                run = run_trial(member.subject, self._seconds, walk_s, member.surveys)
                paired = baseline.ok and member is not baseline
                _book(member, run, baseline.runs[-1] if paired else None)

    def _entrant(self, member: _Member, short_turns: bool) -> Entrant:
        prefetch = replace(member.surveys[0].warmup.prefetch, stays_full=short_turns)
        return Entrant(member.subject, prefetch, self._walk_of(member))

    def _next_lineup(self) -> list[_Member]:
        """Return the baseline and the next cases that fit beside it, or nothing."""
        baseline, *others = self._members
        if not baseline.ok or baseline.apart_because:
            return []
        waiting = [other for other in others if self._is_due(other) and not other.apart_because]
        lineup = [baseline]
        for member in self._order.sample(waiting, len(waiting)):
            if not _fit_together([baseline, member]):
                member.apart_because = "the two do not fit in memory together"
            elif len(lineup) < _MOST_ALIVE and _fit_together([*lineup, member]):
                lineup.append(member)
        return lineup if len(lineup) > 1 else []

    def _is_due(self, member: _Member) -> bool:
        return member.ok and len(member.runs) <= self.rounds

    def _walk_of(self, member: _Member) -> float:
        """An epoch that the survey could walk is walked as often as an interval needs."""
        walkable = member.surveys[0].warmup.epoch_s is not None
        return self._walk_s if walkable and self.rounds < FEWEST_TRIALS else 0

    @contextmanager
    def _guarded(self, member: _Member) -> Iterator[None]:
        """A case that fails drops out. Wrong usage ends the command, unless it is a yardstick's."""
        try:
            yield
        except (*CASE_ERRORS, UsageError) as error:
            if isinstance(error, UsageError) and member in self._reported:
                raise
            member.result = with_error(error, member.result)

    def _result(self, member: _Member) -> Result:
        baseline = self._baseline
        result = _summed_up(member) if member.ok else member.result
        if member is not baseline:
            result = replace(result, baseline=baseline.result.label)
        if member is not baseline and member.ok:
            result = _with_ratio(result, member, baseline)
        if member.ok and self.rounds < self.trials:
            stopped = f"The run stopped after {self.rounds} of its {self.trials} rounds of trials."
            result = replace(result, warnings=(*result.warnings, stopped))
        return result


def in_rounds(groups: Sequence[CaseGroup]) -> list[CaseGroup]:
    """Return the order in which to run the groups' rounds.

    Each case's trials then span the whole run, so that its interval includes the machine's drift.
    """
    most = max(group.trials for group in groups)
    return [group for number in range(most) for group in groups if number < group.trials]


def _book(member: _Member, run: TrialRun, base: TrialRun | None) -> None:
    if base:
        member.baseline_work.append((base.trial.samples, base.trial.seconds))
        ratio = base.trial.seconds_per_sample / run.trial.seconds_per_sample
        run = replace(run, trial=replace(run.trial, ratio=ratio))
    member.runs.append(run)


def _why_apart(subject: Subject, survey: TrialRun) -> str | None:
    if subject.options.step_time:
        return "a pause would fill its queue, which hides the waits of a training step"
    if catalogue.is_cold(subject.case):
        return "a cold case evicts files that the others read"
    if survey.warmup.prefetch.too_slow:
        return "its batches are too slow to take turns"
    return "it keeps working while paused" if survey.warmup.prefetch.bottomless else None


def _fit_together(members: Sequence[_Member]) -> bool:
    """Whether there is room for all of them, with their prefetch queues full."""
    trials = [member.surveys[0].trial for member in members]
    memory = sum(trial.peak_memory_bytes or 0 for trial in trials)
    shared = sum(trial.peak_shared_bytes or 0 for trial in trials)
    if shared and _MEMORY_MARGIN * shared > free_shared_bytes():
        return False
    return _MEMORY_MARGIN * memory <= available_memory_bytes()


def _summed_up(member: _Member) -> Result:
    """Return the figures of its trials, with what only the survey could measure."""
    [survey] = member.surveys
    first, *later = member.runs
    first = replace(first, course=replace(first.course, late_costs=survey.course.late_costs))
    if first.trial.peak_memory_bytes is None:
        memory = survey.trial.peak_memory_bytes
        shared = survey.trial.peak_shared_bytes
        trial = replace(first.trial, peak_memory_bytes=memory, peak_shared_bytes=shared)
        first = replace(first, trial=trial)
    # A run that is stopped after one round has only the survey to make an interval with.
    runs = [first, *later] if later else [survey, first]
    if any(run.trial.epoch_s and not run.trial.epoch_projected for run in later[:2]):
        runs = [_without_projection(run) for run in runs]
    return with_figures(member.result, runs, member.subject.case.built_in)


def _without_projection(run: TrialRun) -> TrialRun:
    """Where some trials walked the epoch, the others' projections would only blur the figure."""
    if not run.trial.epoch_projected:
        return run
    return replace(run, trial=replace(run.trial, epoch_s=None, epoch_projected=False))


def _with_ratio(result: Result, member: _Member, baseline: _Member) -> Result:
    if not baseline.ok:
        why = f"{baseline.result.status}: {baseline.result.reason}"
        warning = f"There is no ratio, since the baseline has no figure ({why})."
        return replace(result, warnings=(*result.warnings, warning))
    if len(member.runs) < 2:
        return result
    work = [(run.trial.samples, run.trial.seconds) for run in member.runs]
    ratio = intervals.ratio_estimate(work, member.baseline_work, intervals.ALPHA)
    warnings = [conditions.NO_MEASUREMENT] if ratio.too_wide else []
    if member.apart_because:
        warnings.append(conditions.not_interleaved("The case", member.apart_because))
    elif baseline.apart_because:
        warnings.append(conditions.not_interleaved("The baseline", baseline.apart_because))
    if result.whole_epochs != baseline.runs[0].steady.whole_epochs:
        warnings.append(conditions.UNLIKE_EPOCHS)
    return replace(result, ratio=ratio, warnings=(*dict.fromkeys((*result.warnings, *warnings)),))
