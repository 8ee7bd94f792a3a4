"""Measures an asv class: each case of the installed commit, interleaved with its anchor.

The dlbench that defines the benchmarks times both sides, so it needs no help from the commit.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from statistics import median
from typing import Any

from ..commands.common.entries import CASE_ERRORS
from ..commands.engine.alone import run_alone
from ..commands.engine.budget import Budget
from ..commands.engine.sets import NothingLeftError, Rule, run_sets
from ..commands.run import Sweep, run_sweeps
from ..core import catalogue
from ..core.model import Case, Result
from ..core.options import TARGET_BUDGET_S, Options
from ..core.privacy import scrub
from ..errors import UsageError
from ..runner.handle import Subject
from ..runner.launcher import Launcher
from ..runner.subjects import in_fresh_processes
from ..stats.intervals import relative_error
from .asv_anchors import AnchorSeries
from .asv_sources import Sources

_BUILT_IN = Options(budget=1.6, trials=4)
_BUILT_IN_WITH_WORKERS = Options(budget=3.6, trials=4)
"""Few pairs with many turns: turns average most of the noise out, and starting a pair is slow."""
_TRIALS_IN_A_BUDGET = 4
_TRIALS_FOR_A_VERDICT = 15
_MOST_TRIALS_FOR_A_VERDICT = 100
_ERROR_FOR_A_VERDICT = 0.03
"""asv's rank test asks for p < 0.002. At this standard error it sees a slowdown of 20%."""
_MORE_PAIRS_S = 240.0
"""The most time that a noisy case gets for pairs beyond those."""
_BLIND_SAMPLES = 6
"""With this many a side asv chooses its rank test, which cannot then reach its threshold."""


@dataclass
class _Pairing:
    """One case's measurement, or the answer that takes its place."""

    case: Case
    sweep: Sweep | None = None
    anchor: str | None = None
    reason: str = ""


def measure_paired(
    cases: list[Case], options: dict[str, Any], series: AnchorSeries | None
) -> list[dict[str, Any]]:
    """Return for each case its `status` and `reason`, and if `ok`, asv's samples of each figure."""
    with ExitStack() as stack:
        sources = Sources(stack)
        launcher = stack.enter_context(Launcher())
        pairings = [_pair(case, options, series, sources, launcher) for case in cases]
        sweeps = {pairing.sweep: pairing.case for pairing in pairings if pairing.sweep}
        for case in sweeps.values():
            if case.built_in:
                launcher.start_servers([case], [sources.installed(case)], wait=False)
        if sweeps:
            run_sweeps(list(sweeps))
        for sweep, case in sweeps.items():
            if not case.built_in and "trials" not in options:
                _add_pairs_while_noisy(sweep)
        return [_answer(pairing, series) for pairing in pairings]


def _add_pairs_while_noisy(sweep: Sweep) -> None:
    def run_pair(budget: Budget) -> None:
        if not too_noisy_for_a_verdict(*sweep.results()):
            raise NothingLeftError
        sweep.run_round(budget.part(sweep.round_s))

    rule = Rule(fewest=1, most=_MOST_TRIALS_FOR_A_VERDICT - _TRIALS_FOR_A_VERDICT)
    run_sets("adding pairs", run_pair, Budget(_MORE_PAIRS_S), rule)


def too_noisy_for_a_verdict(result: Result) -> bool:
    """Return whether asv needs more pairs. Only their spread counts, which favours no verdict."""
    ratios = [trial.ratio for trial in result.trials if trial.ratio]
    return relative_error(ratios) > _ERROR_FOR_A_VERDICT


def _pair(
    case: Case,
    given: dict[str, Any],
    series: AnchorSeries | None,
    sources: Sources,
    launcher: Launcher,
) -> _Pairing:
    if reason := _why_not_comparable(case):
        return _Pairing(case, reason=f"this commit cannot run the case: {reason}")
    options = _options(case, given)
    subject = in_fresh_processes(case, options, launcher, sources.installed(case))
    reason = "" if series else "There is no paired cost outside a git repository."
    for commit in (candidates := series.candidates(scrub(case.label)) if series else []):
        assert series is not None
        try:
            source = sources.anchor(case, series.repository, commit)
            anchor = in_fresh_processes(case, options, launcher, source)
            if commit != candidates[-1]:
                run_alone(anchor, Budget(0))  # The case may be newer than it.
        except (*CASE_ERRORS, UsageError) as error:
            reason = f"There is no paired cost against {commit[:8]}: {error}"
            continue
        return _Pairing(case, _sweep([anchor, subject]), commit)
    return _Pairing(case, _sweep([subject]), reason=reason)


def _sweep(subjects: list[Subject]) -> Sweep:
    sweep = Sweep(subjects, reports_baseline=len(subjects) == 1, revisions=True)
    sweep.sides[-1].optional = True  # A commit may lack a setting that the case names.
    return sweep


def _options(case: Case, given: dict[str, Any]) -> Options:
    if case.built_in:
        usual = _BUILT_IN_WITH_WORKERS if case.settings.get("num_workers") else _BUILT_IN
        return replace(usual, **given)
    options = Options(**given)
    trials = given.get("trials", _TRIALS_FOR_A_VERDICT)
    # More trials are not shorter ones: a short trial never meets a rare stall.
    trial_s = (options.budget or TARGET_BUDGET_S) / _TRIALS_IN_A_BUDGET
    return replace(options, budget=trials * trial_s, trials=trials)


def _why_not_comparable(case: Case) -> str | None:
    """Say why the installed dlbench has no such built-in case, or has one that does other work."""
    if not case.built_in:
        return None
    try:
        installed = import_module("bench_lib.core.catalogue")
    except ModuleNotFoundError:
        return "it has no catalogue of built-in cases"
    workload = installed.WORKLOADS.get(case.target.partition("/")[0])
    if workload is None:
        return "it has no such workload"
    wanted = catalogue.revision(case).partition(".")[0]
    if str(workload.revision) != wanted:
        return f"it is at revision {workload.revision}, not {wanted}"
    return None


def _answer(pairing: _Pairing, series: AnchorSeries | None) -> dict[str, Any]:
    if pairing.sweep is None:
        return {"status": "unsupported", "reason": pairing.reason}
    if isinstance(error := pairing.sweep.sides[-1].error, UsageError):
        return {"status": "unsupported", "reason": f"this commit cannot run the case: {error}"}
    [result] = pairing.sweep.results()
    if result.status != "ok":
        reason = "\n".join(filter(None, [result.reason, result.detail]))
        return {"status": result.status, "reason": reason}
    notes = [pairing.reason, series.note if series else None]
    if series and pairing.anchor and result.ratio:
        series.keep(scrub(pairing.case.label), pairing.anchor)
    elif pairing.anchor:
        notes += [f"There is no paired cost against {pairing.anchor[:8]}.", *result.warnings]
    trials = result.trials
    relative = [cost for trial in trials if result.relative_cost and (cost := trial.relative_cost)]
    return {
        "status": "ok",
        "reason": "\n".join(filter(None, notes)),
        "seconds_per_sample": _extremes([trial.seconds_per_sample for trial in trials]),
        "first_batch": _extremes([trial.first_batch_s for trial in trials]),
        "peak_memory": [result.peak_memory_bytes] if result.peak_memory_bytes else [],
        "relative_cost": _extremes(relative),
        "paired_cost": paired_samples(result),
    }


def _extremes(values: list[float]) -> list[float]:
    """Return the lowest, the median and the highest.

    Trials of one run share the machine's state. Given them all as independent, asv would call
    its drift between two commits significant. Given these, a change must far exceed their range.
    """
    return [min(values), median(values), max(values)] if values else []


def paired_samples(result: Result) -> list[float]:
    """Return each process set's cost, scaled so that asv's median is the pooled cost.

    The plain median would drop a stall that only some of the sets met.
    """
    if result.ratio is None:
        return []
    costs = [1 / trial.ratio for trial in result.trials if trial.ratio]
    if len(costs) == _BLIND_SAMPLES:
        costs.pop()
    pooled = float(f"{1 / result.ratio.value:.4g}")  # asv prints every digit of the median.
    samples = sorted(pooled * (cost / median(costs)) for cost in costs)
    middle = len(samples) // 2
    if len(samples) % 2 == 0:
        samples[middle - 1] = 2 * pooled - samples[middle]  # The same but for rounding errors.
    return samples
