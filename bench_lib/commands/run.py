"""`run`: every figure of each case, from trials that are spread over the whole run.

In a run of several, each case first has a *survey*, a trial alone on the machine. That gives its
memory, and shows whether it can be paused. Then each round gives it one trial, in turns with the
baseline.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean

from ..core import catalogue
from ..core.model import Result
from ..core.options import FEWEST_TRIALS, TARGET_BUDGET_S
from ..runner.handle import Subject
from ..stats import intervals
from ..system.awake import cores_kept_awake
from .audit.precheck import checks_at_once, precheck
from .common import conditions
from .common.entries import new_entry, with_error
from .common.figures import with_figures
from .engine.budget import Budget, Progress, silent
from .engine.lineup import Lineup
from .engine.sets import Rule, run_sets
from .engine.side import Side
from .engine.trials import TrialRun

_WALK_SHARE = 0.2
"""Of a case's budget, for walking one epoch. Three trials do that."""
_BUILT_IN_SURVEY_S = 0.1
"""Built-in cases reach their peak memory at once."""
_WEIGHT_WITH_WORKERS = 2.0
_WEIGHTS = (0.5, 2.5)
"""The least and the most time that a case gets for its noise, beside the mean."""


class Sweep:
    """Cases that are measured together. The first is the baseline of the others."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        *,
        apart_because: str | None = None,
        reports_baseline: bool = True,
        revisions: bool = False,
    ) -> None:
        """`apart_because` is a reason why they cannot be alive together.

        Without `reports_baseline`, the first is only a yardstick: it is not checked, and has no
        result. With `revisions` they are versions of one case, and the time goes to their ratio.
        """
        self.sides = [Side(subject, apart_because=apart_because) for subject in subjects]
        self.sides[0].optional = not reports_baseline
        self.reported = [side for side in self.sides if not side.optional]
        self.trials = subjects[-1].options.trials
        self.rounds = 0
        self._case_s = subjects[-1].options.budget or TARGET_BUDGET_S
        self._revisions = revisions
        self._lineup = Lineup(self.sides, figures=True, alike=revisions)
        self._results = {side: _new_result(side.subject) for side in self.reported}

    @property
    def round_s(self) -> float:
        """The seconds that it is due in a round, if the budget is as planned."""
        if all(side.error for side in self.reported):
            return 0
        return sum(side.weight for side in self._lineup.live) * self._case_s / self.trials

    def check(self, side: Side) -> None:
        """Check what a case delivers. One that delivers the wrong data drops out."""
        with side.guarded():
            found = precheck(side.subject)
            self._results[side] = replace(
                self._results[side],
                audited=found.audited,
                audit_verdict=found.verdict,
                warnings=found.warnings,
            )

    def survey(self, budget: Budget) -> None:
        """Run each case by itself."""
        # A yardstick comes last: it is not needed if nothing else runs.
        for side in dict.fromkeys([*self.reported, *self.sides]):
            if side.error or not self.round_s:
                continue
            seconds = self._case_s / (self.trials + 1)
            if side.subject.case.built_in:
                seconds = min(seconds, _BUILT_IN_SURVEY_S)
            elif not self._revisions:
                side.walk_s = _WALK_SHARE * self._case_s  # Its memory may grow all epoch long.
            if self._revisions and side not in self.reported and side.subject.case.built_in:
                # Its settings decide how it prefetches, so one survey serves every revision.
                twin = self.reported[0]
                side.survey, side.room = twin.survey, twin.room
                side.warmup, side.apart_because = twin.warmup, twin.apart_because
                continue
            with side.guarded():
                side.survey = side.run_alone(budget.part(seconds))
                if side.survey.warmup.prefetch.workers and not self._revisions:
                    side.weight = _WEIGHT_WITH_WORKERS

    def run_round(self, budget: Budget) -> None:
        """Give each case one more trial."""
        for side in self.sides:
            side.walk_s = self._walk_s(side)
        if self.round_s:
            warmup = self.sides[-1].warmup
            awake = self._revisions and warmup and warmup.prefetch.workers
            with cores_kept_awake() if awake else nullcontext():
                self._lineup.run_round(budget)
        self.rounds += 1

    def results(self) -> list[Result]:
        """Return the results as they stand, of the cases that have one yet."""
        known = (s for s in self.reported if s.error or len(s.runs) + bool(s.survey) > 1)
        return [self._result(side) for side in known]

    def _walk_s(self, side: Side) -> float:
        """Return the time for a walk. An epoch is walked as often as an interval needs."""
        earlier = side.runs[:1]
        if side.survey and not side.subject.case.built_in:
            earlier = [side.survey]
        walkable = all(run.warmup.epoch_s is not None for run in earlier)
        if self._revisions or not walkable or self.rounds >= FEWEST_TRIALS:
            return 0
        return _WALK_SHARE * self._case_s

    def _result(self, side: Side) -> Result:
        baseline = self.sides[0]
        result = self._results[side]
        if side is not baseline:
            result = replace(result, baseline=baseline.subject.case.label)
        if side.error:
            return with_error(side.error, result)
        runs = _with_ratios(side) if side is not baseline else side.runs
        result = with_figures(result, _with_survey(runs, side.survey), side.subject.case.built_in)
        if side is not baseline:
            result = _with_ratio(result, side, baseline)
        if len(side.runs) < self.trials:
            stopped = f"The run stopped after {len(side.runs)} of its {self.trials} trials."
            result = replace(result, warnings=(*result.warnings, stopped))
        return result


def run_sweeps(
    sweeps: Sequence[Sweep],
    progress: Progress = silent,
    after_round: Callable[[list[Result]], object] = lambda _: None,
) -> list[Result]:
    """Measure the cases of all sweeps within the sum of their budgets, and return the results.

    A round visits every sweep, so that each case's interval includes the machine's drift.
    A loader that fails gives a result with that status. Only wrong usage raises.
    `after_round` gets a sweep's results as they stand, and at a Ctrl-C too.
    """

    def planned_s() -> float:
        return sum(sweep.round_s * sweep.trials for sweep in sweeps)

    budget = Budget(planned_s(), progress)
    rounds = max(sweep.trials for sweep in sweeps)

    def report(sweep: Sweep) -> None:
        if known := sweep.results():
            after_round(known)

    def run_round(part: Budget) -> None:
        waiting = [sweep for sweep in sweeps if sweep.rounds < sweep.trials]
        stage = f"round {waiting[0].rounds + 1} of {rounds}"
        _favour_the_noisy([side for sweep in waiting for side in sweep.sides[1:]])
        for place, sweep in enumerate(waiting):
            part.announce(f"{stage}: {sweep.sides[0].subject.case.target}")
            if not sweep.rounds and (len(sweeps) > 1 or len(sweep.sides) > 1):
                before_s = part.spent_s
                sweep.survey(budget)
                # All rounds pay for it alike.
                part.seconds += (part.spent_s - before_s) * (rounds - 1) / rounds
            waiting_s = sum(later.round_s for later in waiting[place:])
            sweep.run_round(part.share(sweep.round_s / (waiting_s or 1)))
            report(sweep)

    try:
        budget.announce("checking what is delivered")
        with budget.start_up():
            _check_all(sweeps)
        budget.seconds = planned_s()  # Cases that have dropped out need no time.
        for sweep in sweeps:
            for side in sweep.sides:
                side.subject = budget.apart_from_start_up(side.subject)
            report(sweep)
        run_sets("measuring", run_round, budget, Rule(fewest=rounds, most=rounds))
    except KeyboardInterrupt:
        for sweep in sweeps:
            report(sweep)
        raise KeyboardInterrupt from None  # Without the entries of an audit that it cut short.
    return [result for sweep in sweeps for result in sweep.results()]


def measure_subject(subject: Subject, progress: Progress = silent) -> Result:
    """Check what one case delivers, time it in several trials, and sum them up."""
    [result] = run_sweeps([Sweep([subject])], progress)
    return result


def _check_all(sweeps: Sequence[Sweep]) -> None:
    """Check every case. Nothing is timed meanwhile, so plain built-in ones share the cores."""
    checks = {side: sweep.check for sweep in sweeps for side in sweep.reported}
    plain = [side for side in checks if _is_plain(side)]
    with ThreadPoolExecutor(checks_at_once()) as pool:
        list(pool.map(lambda side: checks.pop(side)(side), plain))
    for side, check in checks.items():
        check(side)


def _is_plain(side: Side) -> bool:
    subject = side.subject
    special = subject.in_process or subject.case.ranks or subject.options.audit
    return subject.case.built_in and not (special or side.apart_because)


def _favour_the_noisy(sides: Sequence[Side]) -> None:
    """Give more of the next round to the cases whose ratios have the widest intervals."""
    errors = {
        side: intervals.relative_error(intervals.set_ratios(side.work, side.baseline_work))
        for side in sides
        if not side.error and len(side.work) == len(side.baseline_work) >= FEWEST_TRIALS
    }
    if len(errors) > 1 and (mean := fmean(errors.values())):
        least, most = _WEIGHTS
        for side, error in errors.items():
            side.weight = min(max(error / mean, least), most)


def _new_result(subject: Subject) -> Result:
    revision = catalogue.revision(subject.case)
    return new_entry(Result, subject, revision=revision, step_time_s=subject.options.step_time)


def _with_ratios(side: Side) -> list[TrialRun]:
    """Return its runs, each with its ratio to the baseline if there is one."""
    if len(side.baseline_work) < len(side.runs):
        return side.runs
    ratios = intervals.set_ratios(side.work, side.baseline_work)
    pairs = zip(side.runs, ratios, strict=True)
    return [replace(run, trial=replace(run.trial, ratio=ratio)) for run, ratio in pairs]


def _with_survey(runs: list[TrialRun], survey: TrialRun | None) -> list[TrialRun]:
    """Return the runs with what only a trial by itself could measure."""
    first, *later = runs
    if survey:
        first = replace(first, course=replace(first.course, late_costs=survey.course.late_costs))
    if survey and first.trial.peak_memory_bytes is None:
        memory = survey.trial.peak_memory_bytes
        shared = survey.trial.peak_shared_bytes
        trial = replace(first.trial, peak_memory_bytes=memory, peak_shared_bytes=shared)
        first = replace(first, trial=trial)
    if survey and not later:  # Stopped after one round, it has only that to make an interval with.
        return [survey, first]
    if any(run.trial.epoch_s and not run.trial.epoch_projected for run in later[:2]):
        return [_without_projection(run) for run in (first, *later)]
    return [first, *later]


def _without_projection(run: TrialRun) -> TrialRun:
    """Drop a projected epoch, which would only blur the figure of those that were walked."""
    if not run.trial.epoch_projected:
        return run
    return replace(run, trial=replace(run.trial, epoch_s=None, epoch_projected=False))


def _with_ratio(result: Result, side: Side, baseline: Side) -> Result:
    if baseline.error:
        failed = with_error(baseline.error, result)
        why = f"{failed.status}: {failed.reason}"
        warning = f"There is no ratio, since the baseline has no figure ({why})."
        return replace(result, warnings=(*result.warnings, warning))
    if len(side.work) < 2:
        return result
    ratio = intervals.ratio_estimate(side.work, side.baseline_work, intervals.ALPHA)
    warnings = list(result.warnings)
    if ratio.too_wide:
        warnings.append(conditions.NO_MEASUREMENT)
    warnings += conditions.not_interleaved(side.apart_because, baseline.apart_because)
    if result.whole_epochs != baseline.steady.whole_epochs:
        warnings.append(conditions.UNLIKE_EPOCHS)
    apart = bool(side.apart_because or baseline.apart_because)
    return replace(result, ratio=ratio, ran_apart=apart, warnings=tuple(dict.fromkeys(warnings)))
