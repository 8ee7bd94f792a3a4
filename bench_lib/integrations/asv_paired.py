"""Measures an asv class: each case of the installed commit, interleaved with its anchor.

The dlbench that defines the benchmarks times both sides, so it needs no help from the commit.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from statistics import median
from typing import Any

from ..commands.common.entries import CASE_ERRORS
from ..commands.common.trial_run import run_trial
from ..commands.sweep import CaseGroup, in_rounds
from ..core import catalogue
from ..core.model import Case, Result
from ..core.options import FEWEST_TRIALS, SWEEP_TRIALS, TARGET_BUDGET_S, Options
from ..core.privacy import scrub
from ..errors import UsageError
from ..runner.handle import Subject
from ..runner.launcher import CodeSource, Launcher
from ..runner.subjects import in_fresh_processes
from ..stats.intervals import relative_error
from .asv_anchors import Series
from .asv_sources import Sources

_BUILT_IN = Options(budget=1.2, trials=4)
_BUILT_IN_WITH_WORKERS = Options(budget=3.5, trials=5)
"""Few pairs with many turns: turns average most of the noise out, and starting a pair is slow."""
_TRIALS_FOR_A_VERDICT = 15
_MOST_TRIALS_FOR_A_VERDICT = 100
_ERROR_FOR_A_VERDICT = 0.03
"""asv's rank test asks for p < 0.002. At this standard error it sees a slowdown of 20%."""
_BUILT_IN_LIMIT_S = 15.0
_LIMIT_S = 300.0
"""A case that is slow to start gets no more than the fewest trials after this long."""
_BLIND_SAMPLES = 6
"""With this many a side asv chooses its rank test, which cannot then reach its threshold."""
_CATALOGUES = "bench_lib.core.catalogue", "bench_lib.catalogue"
"""Where it is now, and where the first release has it."""


@dataclass
class _Pairing:
    """One case's measurement, or the answer that takes its place."""

    case: Case
    group: CaseGroup | None = None
    anchor: str | None = None
    reason: str = ""


def measure_paired(
    cases: list[Case], options: dict[str, Any], series: Series | None
) -> list[dict[str, Any]]:
    """Return for each case its `status` and `reason`, and if `ok`, asv's samples of each figure."""
    with ExitStack() as stack:
        sources = Sources(stack)
        launcher = stack.enter_context(Launcher(overlaps=True))
        pairings = [_pair(case, options, series, sources, launcher) for case in cases]
        by_group = {pairing.group: pairing for pairing in pairings if pairing.group}
        built_in = [pairing.case for pairing in by_group.values() if pairing.case.built_in]
        launcher.start_servers(built_in, [CodeSource()])
        for group in in_rounds(list(by_group)) if by_group else []:
            _run_round(by_group[group])
        if "trials" not in options:
            for _ in range(_MOST_TRIALS_FOR_A_VERDICT - _TRIALS_FOR_A_VERDICT):
                for pairing in filter(_needs_more_pairs, pairings):
                    _run_round(pairing)
        return [_answer(pairing, series) for pairing in pairings]


def _run_round(pairing: _Pairing) -> None:
    """Give the case one more pair of trials, unless it has used up its time."""
    group = pairing.group
    limit_s = _BUILT_IN_LIMIT_S if pairing.case.built_in else _LIMIT_S
    if group and (group.rounds < FEWEST_TRIALS or group.spent_s < limit_s):
        try:
            list(group.run_round())
        except UsageError as error:
            pairing.group = None
            pairing.reason = f"this commit cannot run the case: {error}"


def _needs_more_pairs(pairing: _Pairing) -> bool:
    group = None if pairing.case.built_in else pairing.group
    return bool(group and too_noisy_for_a_verdict(*group.results()))


def too_noisy_for_a_verdict(result: Result) -> bool:
    """Whether asv needs more pairs. Only their spread counts, so no verdict is favoured."""
    ratios = [trial.ratio for trial in result.trials if trial.ratio]
    return relative_error(ratios) > _ERROR_FOR_A_VERDICT


def _pair(
    case: Case, given: dict[str, Any], series: Series | None, sources: Sources, launcher: Launcher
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
                run_trial(anchor, seconds=0.01, walk_s=0)  # The case may be newer than it.
        except (*CASE_ERRORS, UsageError) as error:
            reason = f"There is no paired cost against {commit[:8]}: {error}"
            continue
        return _Pairing(case, _group([anchor, subject]), commit)
    return _Pairing(case, _group([subject]), reason=reason)


def _group(subjects: list[Subject]) -> CaseGroup:
    return CaseGroup(subjects, reports_baseline=len(subjects) == 1, same_case=True)


def _options(case: Case, given: dict[str, Any]) -> Options:
    if case.built_in:
        usual = _BUILT_IN_WITH_WORKERS if case.settings.get("num_workers") else _BUILT_IN
        return replace(usual, **given)
    options = Options(**given)
    trials = given.get("trials", _TRIALS_FOR_A_VERDICT)
    # More trials are not shorter ones: a short trial never meets a rare stall.
    trial_s = (options.budget or TARGET_BUDGET_S) / SWEEP_TRIALS
    return replace(options, budget=trials * trial_s, trials=trials)


def _why_not_comparable(case: Case) -> str | None:
    """Say why the installed dlbench has no such built-in case, or has one that does other work."""
    if not case.built_in:
        return None
    for name in _CATALOGUES:
        with suppress(ModuleNotFoundError):
            workload = import_module(name).WORKLOADS.get(case.target.partition("/")[0])
            if workload is None:
                return "it has no such workload"
            wanted = catalogue.revision(case).partition(".")[0]
            same = str(workload.revision) == wanted
            return None if same else f"it is at revision {workload.revision}, not {wanted}"
    return "it has no built-in cases"


def _answer(pairing: _Pairing, series: Series | None) -> dict[str, Any]:
    if pairing.group is None:
        return {"status": "unsupported", "reason": pairing.reason}
    [result] = pairing.group.results()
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
