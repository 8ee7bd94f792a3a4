"""`compare`: cases against a baseline, over as many sets as the verdicts need."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from ..core.model import Comparison
from ..core.options import check_comparison
from ..core.wording import option
from ..runner.handle import Subject
from ..stats import intervals
from ..stats.intervals import Work
from .audit.precheck import Precheck, precheck
from .common import conditions
from .common.bucket_use import bucket_warnings, requests_of
from .common.entries import new_entry, with_error
from .engine.budget import Budget, Progress, keeping, silent
from .engine.lineup import Lineup
from .engine.sets import NothingLeftError, Rule, run_sets
from .engine.side import Side

BUDGET_S = 20.0
BUDGET_WITH_WORKERS_S = 40.0
"""Handing a batch from one process to another is far noisier than making it."""
LONG_TURNS_S = 1.35
"""The least time of a side in a long set. It meets a stall that comes once a second."""
_LONG_SHARE = 1 / 8
"""Of the budget, for a long set, so that a larger budget meets rarer stalls."""
_SHORT_TURNS_S = 0.15
_NOTABLE_STALL_SHARE = 0.02
_BATCHES_IN_A_STALL = 10
_SHORT_SETS_ON_ONE_SIDE = 8
"""If age makes no difference, this many rarely lie all on one side of the long set."""
_COARSE_TURN_S = 0.25


def compare_subjects(
    subjects: Sequence[Subject],
    progress: Progress = silent,
    alpha: float = intervals.ALPHA,
    *,
    budget: Budget | None = None,
    checking: Callable[[Subject], Precheck] = precheck,
) -> list[Comparison]:
    """Compare each subject with the first, and return a ratio and a verdict for each.

    `budget` takes the place of the subjects' own, and of `progress`.
    """
    check_comparison(len(subjects))
    comparisons = len(subjects) - 1
    options = subjects[0].options
    alpha /= comparisons  # Bonferroni: all the intervals hold at once.
    grows_with_workers = not (budget or options.budget)
    whole = budget or Budget(comparisons * (options.budget or BUDGET_S), progress)
    sides = [Side(whole.apart_from_start_up(subject)) for subject in subjects]
    baseline, *others = sides
    prechecks = dict.fromkeys(sides, Precheck())
    whole.announce("starting")
    for side in sides:
        # A Ctrl-C here keeps nothing: the audit that it cuts short is no comparison.
        with side.guarded(), whole.start_up(), keeping(list):
            prechecks[side] = checking(side.subject)
    lineup = Lineup(sides, figures=False, alike=True)
    lengths = _SetLengths(lineup, whole)

    def run_set(part: Budget) -> None:
        lineup.run_round(part, lengths.next_s())
        if baseline.error or len(lineup.live) < 2:
            raise NothingLeftError
        if grows_with_workers and any(s.warmup and s.warmup.prefetch.workers for s in sides):
            whole.seconds = comparisons * BUDGET_WITH_WORKERS_S

    def judged(look_alpha: float) -> list[Comparison]:
        return [
            _with_prechecks(judge_side(side, baseline, look_alpha), side, baseline, prechecks)
            for side in others
        ]

    def is_settled(look_alpha: float) -> bool:
        if not _have_intervals(others):
            return False
        return all(found.verdict != "inconclusive" for found in judged(look_alpha))

    def so_far() -> list[Comparison]:
        if not _have_intervals(others):
            return []
        found = judged(intervals.final_alpha(len(baseline.work), alpha))
        return [replace(c, warnings=(conditions.INTERRUPTED, *c.warnings)) for c in found]

    with keeping(so_far):
        rule = Rule(alpha=alpha, is_settled=is_settled)
        return judged(run_sets("comparing", run_set, whole, rule))


class _SetLengths:
    """Makes the first set long, and the rest short unless they would miss what it saw.

    Many short sets narrow an interval soonest. But a young process may not yet stall or slow down.
    """

    def __init__(self, lineup: Lineup, budget: Budget) -> None:
        self._budget = budget
        self._lineup = lineup
        self._long = False

    def next_s(self) -> float:
        """Return the time of each side in the next set."""
        sides = self._lineup.live
        sets = len(self._lineup.baseline.work)
        if sets and any(map(_has_stalled, sides)):
            self._long = True
        if sets == 1 + _SHORT_SETS_ON_ONE_SIDE and not self._long:
            self._long = any(map(_differs_with_age, sides[1:]))
        if sets and not self._long:
            return _SHORT_TURNS_S
        return max(LONG_TURNS_S, _LONG_SHARE * self._budget.seconds / len(self._lineup.sides))


def _has_stalled(side: Side) -> bool:
    steady = side.steady
    pace_s = steady.seconds / steady.batches
    notable_s = max(_NOTABLE_STALL_SHARE * steady.seconds, _BATCHES_IN_A_STALL * pace_s)
    return steady.longest_wait_s > notable_s


def _differs_with_age(side: Side) -> bool:
    long, *short = intervals.set_ratios(side.work, side.baseline_work)
    return not min(short) <= long <= max(short)


def _have_intervals(sides: Sequence[Side]) -> bool:
    return all(side.error or len(side.baseline_work) > 1 for side in sides)


def judge_side(side: Side, baseline: Side, alpha: float) -> Comparison:
    """Return the comparison that the side's sets give, at the error rate `alpha`."""
    threshold = baseline.subject.options.threshold
    against = baseline.subject.case.label
    comparison = new_entry(Comparison, side.subject, baseline=against, threshold=threshold)
    if side.error:
        return with_error(side.error, comparison)
    if baseline.error:
        reason = f"the baseline: {baseline.error}"
        return replace(with_error(baseline.error, comparison), reason=reason)
    work, baseline_work = _levelled(side)
    ratio = intervals.ratio_estimate(work, baseline_work, alpha)
    return replace(
        comparison,
        ratio=ratio,
        verdict=intervals.verdict_of(ratio, threshold),
        detectable=intervals.detectable_change(work, baseline_work, alpha, threshold),
        samples_per_s=intervals.pooled_rate(work),
        baseline_samples_per_s=intervals.pooled_rate(baseline_work),
        whole_epochs=side.steady.whole_epochs,
        turn_s=_turn_s(side, baseline),
        ran_apart=bool(side.apart_because or baseline.apart_because),
        set_ratios=intervals.set_ratios(side.work, side.baseline_work),
        requests=requests_of(side.bucket_uses),
        warnings=side_warnings(side, baseline),
    )


def _levelled(side: Side) -> tuple[list[Work], list[Work]]:
    """Return its work and the baseline's, with the long first set weighing no more than another.

    Otherwise the luck of that one pair of processes would count for more than an interval allows.
    """
    first_s, *later_s = (seconds for _, seconds in side.baseline_work)
    scale = min(fmean(later_s) / first_s, 1)

    def scaled(work: list[Work]) -> list[Work]:
        samples, seconds = work[0]
        return [(scale * samples, scale * seconds), *work[1:]]

    return scaled(side.work), scaled(side.baseline_work)


def _with_prechecks(
    comparison: Comparison, side: Side, baseline: Side, prechecks: dict[Side, Precheck]
) -> Comparison:
    if comparison.status != "ok":
        return comparison
    warnings = [
        f"{each.subject.case.label}: {warning}"
        for each in (baseline, side)
        for warning in prechecks[each].warnings
    ]
    return replace(
        comparison,
        audited=prechecks[side].audited and prechecks[baseline].audited,
        audit_verdict=prechecks[side].verdict,
        warnings=(*warnings, *comparison.warnings),
    )


def _turn_s(side: Side, baseline: Side) -> float:
    return max(each.steady.seconds / each.turns for each in (side, baseline))


def side_warnings(side: Side, baseline: Side) -> tuple[str, ...]:
    """Return what may spoil the side's ratio."""
    turn_s = _turn_s(side, baseline)
    warnings = [note for each in (baseline, side) if each.warmup for note in each.warmup.notes]
    warnings += bucket_warnings(side.bucket_uses)
    warnings += [f"The baseline: {warning}" for warning in bucket_warnings(baseline.bucket_uses)]
    if apart := conditions.not_interleaved(side.apart_because, baseline.apart_because):
        warnings += apart
    elif turn_s >= _COARSE_TURN_S:
        warnings.append(
            f"Slow batches or a deep queue made the turns coarse, {turn_s:.2g} s each. "
            f"Noise cancels less well; a larger {option('budget')} makes up for it."
        )
    if side.steady.whole_epochs != baseline.steady.whole_epochs:
        warnings.append(conditions.UNLIKE_EPOCHS)
    elif side.steady.whole_epochs:
        warnings.append(conditions.WHOLE_EPOCHS)
    return tuple(dict.fromkeys(warnings))
