"""Examines one loader, puts it before every judge, and has the costliest faults treated."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...errors import LoaderError, UnsupportedError, UsageError
from ...model import Cause, Diagnosis, Severity
from ...probe.readings import Examination
from ...timing.environment import usable_cores
from ...trials.handle import Subject
from ..entries import SETBACKS, begun, ended_by
from ..whole_runs import FED, unpinned_if_need_be
from .payload import judge_payload
from .picture import Picture, Suspicion
from .processes import judge_processes, shared_memory_risk
from .remedies import Clinic, Outcome
from .stage_costs import judge_stages

BUDGET_S = 52.0
_EXAMINING_SHARE = 0.1
_BEYOND_THE_LOADER = ("padding-waste",)
"""Faults that slow the step itself, so that they count even where the loader keeps up."""

Progress = Callable[[float], object]


def diagnose_subject(subject: Subject, progress: Progress = lambda _: None) -> Diagnosis:
    """Whatever the loader does, this returns a diagnosis. Only wrong usage raises."""
    if subject.case.ranks:
        raise UsageError("a diagnosis is of one rank; leave out ranks")
    diagnosis = begun(Diagnosis, subject, step_time_s=subject.options.step_time)
    deadline = time.monotonic() + (subject.options.budget or BUDGET_S)
    try:
        examined, seen = unpinned_if_need_be(subject, _examined)
        progress(0.2)
        pinned = examined is not subject or seen.stock.get("pin_memory", False)
        picture = Picture(seen, usable_cores(), pinned)
        return _judged(diagnosis, picture, Clinic(examined, deadline), progress)
    except SETBACKS as setback:
        findings = _why_it_failed(subject) if isinstance(setback, LoaderError) else ()
        return replace(ended_by(setback, diagnosis), findings=findings)


def _examined(subject: Subject, without_workers: bool = False) -> Examination:
    options = subject.options
    with subject.start() as trial:
        return trial.order(
            "examine",
            Examination,
            seconds=_EXAMINING_SHARE * (options.budget or BUDGET_S),
            without_workers=without_workers,
            **options.counting,
        )


def _judged(
    diagnosis: Diagnosis, picture: Picture, clinic: Clinic, progress: Progress
) -> Diagnosis:
    at_risk, busy, rate = any(shared_memory_risk(picture)), None, clinic.steady_rate()
    if diagnosis.step_time_s and not at_risk:  # A step lets the queue fill.
        busy = clinic.given.busy
        picture = replace(picture, starved=busy < FED)
    fed = busy is not None and busy >= FED
    suspicions = [*judge_stages(picture), *judge_processes(picture), *judge_payload(picture)]
    suspicions.sort(key=lambda suspicion: -(suspicion.gain or 1))
    causes = []
    for place, suspicion in enumerate(suspicions, 1):
        harmless = fed and suspicion.gain is not None and suspicion.code not in _BEYOND_THE_LOADER
        treatable = suspicion.trials and not (fed or at_risk)
        outcome = clinic.treat(suspicion.trials) if treatable else Outcome()
        if not (suspicion.needs_proof and (outcome.disproved or fed)):
            causes.append(_cause(suspicion, "note" if harmless else "warning", outcome, busy))
        progress(0.2 + 0.8 * place / len(suspicions))
    return replace(
        diagnosis,
        samples_per_s=rate,
        accelerator_utilisation=busy,
        opened=picture.seen.inside is not None,
        stages=picture.stages,
        findings=tuple(sorted(causes, key=_cost, reverse=True)),
        unchecked=tuple(_unchecked(picture, bool(diagnosis.step_time_s) and at_risk)),
    )


def _cause(suspicion: Suspicion, severity: Severity, outcome: Outcome, busy: float | None) -> Cause:
    gain = suspicion.gain
    if gain and busy and suspicion.code not in _BEYOND_THE_LOADER:
        gain = min(gain, 1 / busy)
    fix = " ".join([suspicion.fix, *outcome.remarks])
    return Cause(
        suspicion.code, severity, suspicion.message, fix, estimated_gain=gain, remedy=outcome.remedy
    )


def _cost(cause: Cause) -> tuple[bool, bool, float]:
    measured = cause.remedy.ratio.value if cause.remedy else 1
    gain = max(cause.estimated_gain or 1, measured)
    return cause.severity == "warning", cause.code == "shm-risk", gain


def _why_it_failed(subject: Subject) -> tuple[Cause, ...]:
    """Workers that run out of shared memory or descriptors die or hang, so look without them."""
    with suppress(LoaderError, UnsupportedError):
        _, seen = unpinned_if_need_be(subject, partial(_examined, without_workers=True))
        risks = shared_memory_risk(Picture(seen, usable_cores()))
        return tuple(_cause(risk, "warning", Outcome(), None) for risk in risks)
    return ()


def _unchecked(picture: Picture, step_skipped: bool) -> Iterator[str]:
    seen = picture.seen
    if seen.inside is None:
        yield "Its stages and workers: no stock DataLoader ran in it, so it was seen from outside."
    if picture.pinned and seen.batches.transfer_s is None:
        yield "Pinning and transfer: there is no accelerator, so it ran with pin_memory=False."
    if not seen.laps[0].ended and not (seen.length and seen.laps[0].end_seen):
        yield "The end of an epoch, which was not reached. Raise --budget, or give it less data."
    if step_skipped:
        yield "The training step: simulating it would fill the queue."
