"""The league: each loader library at its best setting, compared with the stock DataLoader."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from statistics import fmean
from typing import Literal

from ..core import catalogue
from ..core.model import Case, Standing
from ..core.settings import Settings
from ..errors import UsageError, unknown_name
from ..runner.handle import Subject
from ..stats.intervals import ALPHA, pooled_rate
from ..system.capacity import usable_cores
from .audit.precheck import Precheck, checked, checks_at_once
from .audit.storage_faults import Harm, refuse_if_harmed
from .common.copy_ceiling import copy_bytes_per_s
from .compare import judge_side
from .engine.budget import Budget, Progress, keeping
from .engine.lineup import Lineup
from .engine.sets import Rule, run_sets
from .engine.side import Side
from .engine.trials import TrialRun

LIBRARIES: dict[str, tuple[str, Settings]] = {
    "DataLoader": ("torch", {}),
    "StatefulDataLoader": ("torchdata", {}),
    "torchdata.nodes": ("torchdata", {"api": "nodes"}),
    "SPDL": ("spdl", {}),
    "Grain": ("grain", {}),
    "datasets": ("datasets", {}),
    "WebDataset": ("webdataset", {}),
    "Ray Data": ("ray", {}),
    "LitData": ("litdata", {}),
    "Energon": ("energon", {}),
    "Lance": ("lance", {}),
    "Zephon": ("zephon", {}),
}
BUDGET_S = 5.0
_TRIAL_SHARE = 0.1
"""Of an entry's budget, for each trial of the search."""
_TURNS_SHARE = 0.15
"""Of an entry's budget, for its time in each round."""
_MOST_ROUNDS = 8
_WAITERS = 4
"""The workers or threads for each core, where they wait for a bucket."""
_CLOSE = 0.75
"""Settings that reach this share of the best get a second trial, as one is easily that far off."""
_SLOW_START_S = 5.0
_CHOSEN_BY_THE_LEAGUE = {"fetch", "num_workers", "threads", "api"}


@dataclass(frozen=True)
class Entrant:
    """One library on one workload, and the stock case that it is compared with."""

    library: str
    fetch: Literal["sample", "batch"]
    case: Case
    baseline: Case


def entrants(workloads: Sequence[str], settings: Settings) -> list[Entrant]:
    """Return an entrant for each workload, library and way of fetching.

    A setting goes to the cases that have it, so `path` suits one workload at a time.
    """
    for workload in set(workloads) - set(catalogue.LEAGUE_WORKLOADS):
        raise unknown_name("league workload", workload, catalogue.LEAGUE_WORKLOADS)
    for key in _CHOSEN_BY_THE_LEAGUE & set(settings):
        raise UsageError(f"the league chooses {key} itself")
    unused = set(settings)
    remote = settings.get("storage") == "s3"
    offered = catalogue.BUCKET_WORKLOADS if remote else catalogue.LEAGUE_WORKLOADS
    for workload in set(workloads) - set(offered):
        raise UsageError(f"{workload} has no files to read from a bucket")

    def case_of(target: str, own: Settings) -> Case:
        taken = {k: v for k, v in settings.items() if k in catalogue.declared_settings(target)}
        unused.difference_update(taken)
        return catalogue.built_in_case(target, taken | own)

    found = [
        Entrant(
            library,
            fetch,
            case_of(f"{workload}/{backend}", own | {"fetch": fetch}),
            case_of(f"{workload}/torch", {"fetch": "batch"} if remote else {}),
        )
        for workload in dict.fromkeys(workloads or offered)
        for library, (backend, own) in LIBRARIES.items()
        for fetch in ("sample", "batch")
        # One request after another is as slow in any library, so one row shows it.
        if not remote or fetch == "batch" or backend == "torch"
    ]
    for key in unused:
        raise unknown_name("setting", key, catalogue.declared_settings(found[0].case.target))
    if "path" in settings and len(set(workloads)) != 1:
        raise UsageError("with path, name the one workload that reads it: token-file or images")
    return found


def standings(
    entrants: Sequence[Entrant], subject_of: Callable[[Case], Subject], progress: Progress
) -> list[Standing]:
    """Find each entrant's best setting, and set them all against their baseline, which they share.

    A library that fails gives a standing with that status. Only wrong usage raises.
    """
    stock = subject_of(entrants[0].baseline)
    entry_s = stock.options.budget or BUDGET_S
    budget = Budget(entry_s * len(entrants), progress)
    baseline = Side(budget.apart_from_start_up(stock))
    # Entries that are cut short are not kept, so that a resumed league measures them again.
    with keeping(list):
        searches = []
        for entrant in entrants:
            grid = [Side(budget.apart_from_start_up(subject_of(c))) for c in _grid(entrant.case)]
            searches.append(_search(grid, budget, _TRIAL_SHARE * entry_s))
        # If no setting can run, the first one gives the reason.
        sides = [max(grid, key=_rate) for grid in searches]
        tried = [{_parallelism(s.subject.case): _rate(s) for s in g if s.runs} for g in searches]
        budget.announce("checking what is delivered")
        with budget.start_up(), ThreadPoolExecutor(checks_at_once()) as pool:
            baseline_check, *checks = pool.map(_check, [baseline, *sides])
        lineup = Lineup([baseline, *sides], figures=False, alike=False)
        budget.seconds = max(budget.seconds, budget.spent_s + budget.seconds / 2)
        rule = Rule(most=_MOST_ROUNDS)
        run_sets(
            "comparing", lambda part: lineup.run_round(part, _TURNS_SHARE * entry_s), budget, rule
        )
    found = []
    for entrant, side, rates, check in zip(entrants, sides, tried, checks, strict=True):
        comparison = judge_side(side, baseline, ALPHA)
        standing = Standing(
            **vars(replace(comparison, audited=check.audited and baseline_check.audited)),
            library=entrant.library,
            version=_version(side.subject.case),
            fetch=entrant.fetch,
            tried=rates,
            chosen=_parallelism(side.subject.case),
        )
        standing = _with_harms(standing, check.harms)
        found.append(_with_costs(standing, side.runs) if standing.status == "ok" else standing)
    return found


def _check(side: Side) -> Precheck:
    """Check what the side delivers. It drops out if that is wrong, or if faults harm it."""
    found = Precheck()
    with side.guarded():
        if not side.error:
            found = checked(side.subject)
            refuse_if_harmed(found.harms)
    return replace(found, audited=found.audited and not side.error)


def _with_harms(standing: Standing, harms: Sequence[Harm]) -> Standing:
    counted = [harm for harm in harms if not harm.stopped_by]
    known = counted and all(harm.lost or not harm.doubt for harm in counted)
    return replace(
        standing,
        lost_samples=max(harm.lost for harm in counted) if known else None,
        repeated_samples=max(harm.repeated for harm in counted) if known else None,
        stopped_by_faults=len(counted) < len(harms),
    )


def _search(sides: list[Side], budget: Budget, trial_s: float) -> list[Side]:
    """Give each setting a trial, and those close to the best a second. Return the sides."""

    def try_each(chosen: list[Side]) -> None:
        for side in chosen:
            budget.announce(f"trying {side.subject.case.label}")
            with side.guarded():
                side.runs.append(side.run_alone(budget.part(trial_s)))

    subject = sides[0].subject
    if subject.has_bucket or catalogue.backend_of(subject.case).has_servers:
        return sides  # It has one setting, and its rounds are trials alone, which give its costs.
    try_each(sides)
    best = max(map(_rate, sides))
    close = [side for side in sides if _rate(side) > _CLOSE * best]
    if len(close) > 1 and all(side.runs[0].trial.first_batch_s < _SLOW_START_S for side in close):
        try_each(close)
    return sides


def _grid(case: Case) -> list[Case]:
    """Return the case with each count of threads or workers that is worth a trial."""
    cores = usable_cores()
    backend = catalogue.backend_of(case)
    if backend.has_servers:
        return [case]
    settings = catalogue.all_settings(case)
    threaded = "threads" in settings and settings.get("api") != "stateful"
    keys = ["threads", "num_workers"] if threaded else ["num_workers"]
    if catalogue.reads_bucket(case, None):
        # Waiting needs no core, so a library that asks for each sample gets more than there are.
        count = cores if backend.streams else cores * _WAITERS
        return [Case(case.target, case.settings | {keys[0]: count})]
    counts = sorted({cores, cores // 4} - {0})
    return [case, *(Case(case.target, case.settings | {k: n}) for k in keys for n in counts)]


def _parallelism(case: Case) -> str:
    chosen = [f"{key}={n}" for key in ("threads", "num_workers") if (n := case.settings.get(key))]
    return chosen[0] if chosen else "defaults"


def _rate(side: Side) -> float:
    work = [(run.trial.samples, run.trial.seconds) for run in side.runs]
    return pooled_rate(work) if work else 0


def _version(case: Case) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(catalogue.backend_of(case).extra or "torch")
    return None


def _with_costs(standing: Standing, runs: list[TrialRun]) -> Standing:
    contents = runs[0].teardown.contents
    trials = [run.trial for run in runs]
    sample_bytes = contents.bytes / contents.samples
    batch_bytes = int(sample_bytes * int(standing.settings["batch_size"] or 1))
    return replace(
        standing,
        first_batch_s=fmean(trial.first_batch_s for trial in trials),
        peak_memory_bytes=max(trial.peak_memory_bytes or 0 for trial in trials) or None,
        cpu_s_per_1000_samples=fmean(trial.cpu_s_per_1000_samples or 0 for trial in trials),
        conversion_s=runs[0].warmup.conversion_s,
        ceiling_samples_per_s=copy_bytes_per_s(batch_bytes) / sample_bytes,
    )
