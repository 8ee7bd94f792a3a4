"""The league: each loader library at its best setting, compared with the stock DataLoader."""

from collections.abc import Callable, Iterator, Sequence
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
from .audit.precheck import Precheck, precheck
from .audit.storage_faults import Harm, built_in_harms, refuse_if_harmed
from .common.copy_ceiling import copy_bytes_per_s
from .compare import compare_subjects, judge_side
from .engine.budget import Budget, Progress, keeping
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
BUDGET_S = 12.0
_TRIAL_SHARE = 0.1
"""Of an entry's budget, for each trial of the search."""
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


class League:
    """Measures entrants, and checks what each distinct case delivers only once."""

    def __init__(self, subject_of: Callable[[Case], Subject]) -> None:
        self._subject_of = subject_of
        self._prechecked: dict[str, Precheck] = {}

    def standing(self, entrant: Entrant, progress: Progress) -> Standing:
        """Find an entrant's best setting, and compare that with the stock DataLoader.

        A library that fails gives a standing with that status. Only wrong usage raises.
        """
        baseline = self._subject_of(entrant.baseline)
        budget = Budget(baseline.options.budget or BUDGET_S, progress)
        subjects = [self._subject_of(case) for case in _grid(entrant.case)]
        sides = [Side(budget.apart_from_start_up(subject)) for subject in subjects]
        # An entry that is cut short is not kept, so that a resumed league measures it again.
        with keeping(list):
            with budget.start_up():
                harms = _harms(sides[0])
            tried = _search([side for side in sides if not sides[0].error], budget)
            # If no setting can run, the comparison gives the reason.
            best = max(tried, key=_rate, default=sides[0])
            if best.error and harms:
                comparison = judge_side(best, Side(baseline), ALPHA)
            else:
                [comparison] = compare_subjects(
                    [baseline, best.subject], budget=budget.share(1), checking=self._precheck_once
                )
        standing = Standing(
            **vars(comparison),
            library=entrant.library,
            version=_version(best.subject.case),
            fetch=entrant.fetch,
            tried={_parallelism(side.subject.case): _rate(side) for side in tried},
            chosen=_parallelism(best.subject.case),
        )
        standing = _with_harms(standing, harms)
        return _with_costs(standing, best.runs) if tried and comparison.status == "ok" else standing

    def _precheck_once(self, subject: Subject) -> Precheck:
        # Its faults were tried before the search.
        subject = replace(subject, case=catalogue.without_shaping(subject.case))
        if subject.case.label not in self._prechecked:
            self._prechecked[subject.case.label] = precheck(subject)
        return self._prechecked[subject.case.label]


def _harms(side: Side) -> list[Harm]:
    """Try the bucket's faults, if it has any. A side that they harm drops out."""
    harms = []
    with side.guarded():
        harms = built_in_harms(side.subject)
        refuse_if_harmed(harms)
    return harms


def _with_harms(standing: Standing, harms: list[Harm]) -> Standing:
    counted = [harm for harm in harms if not harm.stopped_by]
    known = counted and all(harm.lost or not harm.doubt for harm in counted)
    return replace(
        standing,
        lost_samples=max(harm.lost for harm in counted) if known else None,
        repeated_samples=max(harm.repeated for harm in counted) if known else None,
        stopped_by_faults=len(counted) < len(harms),
    )


def _search(sides: list[Side], budget: Budget) -> list[Side]:
    """Give each setting a trial, and those close to the best a second. Return those that ran."""

    def try_each(chosen: list[Side]) -> None:
        for side in chosen:
            budget.announce(f"trying {_parallelism(side.subject.case)}")
            with side.guarded():
                side.runs.append(side.run_alone(budget.part(_TRIAL_SHARE * budget.seconds)))

    try_each(sides)
    tried = [side for side in sides if side.runs]
    best = max(map(_rate, tried), default=0)
    close = [side for side in tried if _rate(side) > _CLOSE * best]
    if len(close) > 1 and all(side.runs[0].trial.first_batch_s < _SLOW_START_S for side in close):
        try_each(close)
    return tried


def _grid(case: Case) -> Iterator[Case]:
    """Yield the case with each count of threads or workers that its library offers."""
    cores = usable_cores()
    declared = catalogue.declared_settings(case.target)
    if case.settings.get("storage") == "s3":
        yield from _grid_for_a_bucket(case, cores, "threads" in declared)
        return
    yield case
    for key in ("threads", "num_workers"):
        for count in sorted({cores, cores // 4} - {0}) if key in declared else []:
            yield Case(case.target, case.settings | {key: count})


def _grid_for_a_bucket(case: Case, cores: int, has_threads: bool) -> Iterator[Case]:
    """Waiting needs no core, so a library that reads by index also gets more than it has."""
    backend = case.target.split("/")[1]
    if backend == "ray":  # It chooses its own tasks.
        yield case
    elif has_threads and (backend != "torchdata" or case.settings.get("api") == "nodes"):
        yield from (Case(case.target, case.settings | {"threads": n * cores}) for n in (1, 8))
    else:
        counts = (cores, 4 * cores) if catalogue.keeps_order(case) else (cores,)
        yield from (Case(case.target, case.settings | {"num_workers": n}) for n in counts)


def _parallelism(case: Case) -> str:
    chosen = [f"{key}={n}" for key in ("threads", "num_workers") if (n := case.settings.get(key))]
    return chosen[0] if chosen else "defaults"


def _rate(side: Side) -> float:
    return pooled_rate([(run.trial.samples, run.trial.seconds) for run in side.runs])


def _version(case: Case) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        backend = case.target.split("/")[1]
        return metadata.version(catalogue.BACKENDS[backend].extra or backend)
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
