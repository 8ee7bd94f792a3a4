"""Profiles one loader, applies every rule, and tries remedies for the costliest faults."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...agent.profile.readings import RawProfile
from ...agent.profile.requests import ProfileLoader
from ...core.catalogue import RANKS
from ...core.model import Cause, Diagnosis, Watched
from ...core.units import duration
from ...core.wording import option, setting
from ...errors import LoaderError, UnsupportedError, UsageError
from ...runner.handle import Subject, as_one_rank
from ...system.capacity import available_memory_bytes, offered_cores, usable_cores
from ...system.support import why_no_memory_growth
from ...system.usage import Usage
from ..common import conditions
from ..common.entries import CASE_ERRORS, new_entry, with_error
from ..engine.budget import Budget, Progress, keeping, silent
from . import rules
from .fix_validator import FixValidator, Outcome
from .image_fast_path import with_image_fast_path
from .leaks import judge_leaks
from .needs import beside_the_measured, predict_needs
from .over_time import epoch_slowdown
from .processes import shared_memory_risk
from .profile import Candidate, Profile
from .requests import count_reading, in_flight, needed_in_flight, without_the_server
from .stage_costs import costliest_stage

BUDGET_S = 52.0
_BRIEF_BUDGET_S = 5.0
_PROFILING_SHARE = 0.1
_LONGEST_PROFILING_SHARE = 0.6
"""Of the budget, while the evidence is still changing."""
_SOAK_FROM_S = 60.0
_SOAKING_SHARE = 0.9
"""Of the budget beyond `_SOAK_FROM_S`."""
_GROWTH_SHARE = 0.33
"""Of the free memory: a loader that has grown by this much is not watched any longer."""
_CLOCKS_ARE_FREE_S = 0.003
"""With batches this far apart, the profile's own clocks take under 2% of the time."""
_DISAGREEING = 0.9
_BEYOND_NOISE = 4.0
"""Sharing a core and its caches with other programs slows a sample by less than this factor."""


def diagnose_subject(subject: Subject, progress: Progress = silent) -> Diagnosis:
    """Find where a loader spends its time, what is wrong with it, and what mends that.

    A loader that fails gives a diagnosis with that status. Only wrong usage raises.
    """
    step_s = subject.options.step_time
    RANKS.check("ranks", subject.case.settings.get("ranks"))
    ranks = subject.case.ranks or 1
    if ranks > 1 and not step_s:
        raise UsageError(
            f"{option('ranks')} only scales the prediction for your training step, "
            f"so give {option('step_time')} too"
        )
    diagnosis = new_entry(Diagnosis, subject, step_time_s=step_s)
    budget = Budget(subject.options.budget or BUDGET_S, progress)
    subject = budget.apart_from_start_up(as_one_rank(subject))
    try:
        budget.announce("profiling")
        profile = _confirmed_profile(subject, budget)
        with keeping(lambda: [_from_the_profile(diagnosis, profile)]):
            budget.announce("measuring what a batch costs")
            needs = predict_needs(subject, profile, ranks, budget.left_s)
            diagnosis = replace(diagnosis, needs=needs)
            validator = FixValidator(subject, budget)
            try:
                return _judged(diagnosis, profile, validator)
            except LoaderError:
                if not any(judge_leaks(profile)):
                    raise
                # A later trial ran into the leak, so the profile has to do alone.
                profile = replace(profile, raw=replace(profile.raw, cut_short=True))
                return _judged(diagnosis, profile, validator)
    except CASE_ERRORS as error:
        findings = _why_it_failed(subject) if isinstance(error, LoaderError) else ()
        return replace(with_error(error, diagnosis), findings=findings)


def _confirmed_profile(subject: Subject, budget: Budget) -> Profile:
    """Profile the loader, and again in a fresh process if it slowed down as a busy machine can."""
    profile = _profile(subject)
    slowdown = epoch_slowdown(profile)
    in_doubt = slowdown and slowdown.last_s < _BEYOND_NOISE * slowdown.first_s
    if in_doubt and not profile.raw.cut_short and budget.seconds <= _SOAK_FROM_S:
        budget.announce("profiling again, to see if it slows down each time")
        with budget.start_up():
            return _profile(subject)
    return profile


def _profile(subject: Subject) -> Profile:
    free_bytes = available_memory_bytes()
    raw, usage = _profiled(subject)
    raw = without_the_server(raw, usage)
    code = subject.case.script.name if subject.case.script else subject.case.file
    return Profile(
        raw,
        usable_cores(),
        raw.stock.get("pin_memory", False),
        step_s=subject.options.step_time,
        free_memory_bytes=free_bytes,
        offered_cores=offered_cores(),
        code_folder=str(Path(code).parent) if code else None,
        reading=count_reading(subject, raw, usage) if subject.has_bucket else None,
    )


def _profiled(subject: Subject, without_workers: bool = False) -> tuple[RawProfile, Usage]:
    budget = subject.options.budget or BUDGET_S
    soak_s = _SOAKING_SHARE * max(budget - _SOAK_FROM_S, 0)
    seconds = _PROFILING_SHARE * min(budget, _SOAK_FROM_S) + soak_s
    most_seconds = max(_LONGEST_PROFILING_SHARE * min(budget, _SOAK_FROM_S) + soak_s, seconds)
    most_growth_bytes = int(_GROWTH_SHARE * available_memory_bytes())
    with subject.start() as trial:
        before = trial.tree.usage()
        raw = trial.request(
            ProfileLoader(seconds, most_seconds, most_growth_bytes, without_workers)
        )
        return raw, trial.tree.usage().since(before)


def _from_the_profile(diagnosis: Diagnosis, profile: Profile) -> Diagnosis:
    """Return what the profile shows by itself, with no setting tried."""
    plain = [candidate for candidate in rules.candidates_of(profile) if not candidate.needs_proof]
    causes = [rules.cause_of(candidate, None) for candidate in plain]
    found = _filled_in(diagnosis, profile, profile.batch_s, causes, step_skipped=False)
    return replace(found, warnings=(conditions.INTERRUPTED, *found.warnings))


def _judged(diagnosis: Diagnosis, profile: Profile, validator: FixValidator) -> Diagnosis:
    raw = profile.raw
    # A step lets the queue fill, and a leak that was cut short would reach its limit.
    at_risk = raw.cut_short or any(shared_memory_risk(profile))
    batch_s = _batch_seconds(profile, validator)
    busy = None if at_risk else _busy(profile, validator)
    starved = busy is not None and not rules.keeps_up(busy)
    profile = replace(profile, starved=starved, unclocked_s=batch_s)
    may_try = not (at_risk or rules.keeps_up(busy))

    def judge(candidate: Candidate) -> Iterator[Cause]:
        outcome = (
            validator.validate(candidate.trials) if may_try and candidate.trials else Outcome()
        )
        if not (candidate.needs_proof and (outcome.disproved or rules.keeps_up(busy))):
            upheld = candidate.without(outcome.refuted)
            yield rules.cause_of(upheld, busy, outcome.remedy, outcome.remarks)

    causes = [cause for candidate in rules.candidates_of(profile) for cause in judge(candidate)]
    if rules.lacks_next_move(causes, profile):
        causes += judge(costliest_stage(profile))
    if may_try:
        causes = with_image_fast_path(causes, profile, validator)
    found = _filled_in(diagnosis, profile, batch_s, causes, bool(profile.step_s) and at_risk)
    needs = found.needs and beside_the_measured(found.needs, profile, busy)
    return replace(found, accelerator_utilisation=busy, needs=needs)


def _filled_in(
    diagnosis: Diagnosis, profile: Profile, batch_s: float, causes: list[Cause], step_skipped: bool
) -> Diagnosis:
    raw = profile.raw
    return replace(
        diagnosis,
        samples_per_s=profile.batch_samples / batch_s,
        opened=raw.times is not None,
        stages=profile.stages_with_rest(batch_s),
        findings=rules.ranked(causes),
        unchecked=tuple(_unchecked(profile, step_skipped)),
        batch_s=batch_s,
        workers=profile.workers if raw.stock else None,
        watched=_watched(profile),
        timeline=tuple(raw.recording.timeline),
        profile=raw.recording.stacks,
        warnings=tuple(_warnings(profile)),
        requests_per_sample=profile.reading.per_sample if profile.reading else None,
        in_flight=in_flight(profile, batch_s) if profile.reading else None,
        needed_in_flight=needed_in_flight(profile),
    )


def _batch_seconds(profile: Profile, validator: FixValidator) -> float:
    """Return the time between batches: the profile's, unless its own clocks would show in that."""
    if profile.batch_s > _CLOCKS_ARE_FREE_S or profile.raw.cut_short or _changes_pace(profile):
        return profile.batch_s
    return profile.batch_samples / validator.steady_rate()


def _changes_pace(profile: Profile) -> bool:
    return bool(profile.head_start or epoch_slowdown(profile))


def _busy(profile: Profile, validator: FixValidator) -> float | None:
    """Return the share of the time that the simulated step runs.

    A short trial with the step may be fed from a buffer, or by an epoch's cheap start. It cannot
    stay busier than the loader's lasting pace allows.
    """
    if not profile.step_s:
        return None
    slowdown = epoch_slowdown(profile)
    lasting_s = profile.batch_s * (slowdown.mean_over_seen if slowdown else 1)
    if profile.batch_s > validator.seconds_left:
        overlapped = profile.workers or not profile.raw.stock
        whole_s = max(lasting_s, profile.step_s) if overlapped else lasting_s + profile.step_s
        return profile.step_s / whole_s
    most = profile.step_s / lasting_s
    busy = validator.given.busy
    if profile.head_start:  # Whether or not the trial outlasted the buffer, it saw no steady state.
        return min(most, 1)
    return most if most < _DISAGREEING * busy else busy


def _watched(profile: Profile) -> Watched:
    raw = profile.raw
    totals = raw.recording.totals
    batches = totals.batches + totals.epochs
    epochs = batches / profile.epoch_batches if profile.epoch_batches else None
    return Watched(totals.seconds + totals.opening_s, batches, epochs, bool(raw.late_costs))


def _why_it_failed(subject: Subject) -> tuple[Cause, ...]:
    """Look for a queue that is too large, without workers, since that makes them die or hang."""
    with suppress(LoaderError, UnsupportedError):
        brief_s = min(subject.options.budget or BUDGET_S, _BRIEF_BUDGET_S)
        raw, _ = _profiled(subject.with_options(budget=brief_s), without_workers=True)
        risks = shared_memory_risk(Profile(raw, usable_cores()))
        return tuple(rules.cause_of(risk, None) for risk in risks)
    return ()


def _warnings(profile: Profile) -> Iterator[str]:
    raw = profile.raw
    yield from raw.source_notes
    if profile.reading:
        yield from profile.reading.warnings
    yield from conditions.busy_machine(raw.other_cpu_share)
    yield from conditions.throttled(*raw.throttled) or conditions.fewer_cores(profile.workers)
    unclocked_s = profile.unclocked_s or profile.batch_s
    if profile.batch_s * _DISAGREEING > unclocked_s:
        yield (
            f"The stages are from a run in which a batch took {duration(profile.batch_s)}, with "
            "clocks around each. The rate is from another, without them."
        )
    if raw.cut_short:
        yield "The loader was stopped early, before it could run out of memory or descriptors."
    if raw.recording.totals.batches < 3 and not raw.epochs[0].ended:
        yield (
            f"A batch takes {duration(profile.batch_s)}, so fewer than three were timed and the "
            f"figures are rough. Raise {option('budget')} for more."
        )


def _unchecked(profile: Profile, step_skipped: bool) -> Iterator[str]:
    raw = profile.raw
    yield from (f"{note}." for note in raw.notes)
    if raw.times is None:
        yield "Its stages and workers: it has no stock DataLoader, so it was seen from outside."
    if profile.pinned and raw.batches.ran_unpinned:
        yield "Pinning and transfer: there is no accelerator, so it ran unpinned."
    elif profile.pinned and raw.batches.transfer_s is None:
        yield f"The transfer to the device. Give {setting('device', 'cuda')} to time it."
    if not raw.epochs[0].ended and not (raw.length and raw.epochs[0].end_seen):
        yield (
            "The end of an epoch, which was not reached. "
            f"Raise {option('budget')}, or give it less data."
        )
    if reason := why_no_memory_growth():
        yield f"Growth of the workers' memory: {reason}."
    if profile.head_start and not profile.step_s:
        yield (
            f"Whether the {profile.head_start:,} batches that it reads ahead run out in training. "
            f"Give {option('step_time')} to find out."
        )
    if step_skipped:
        yield "The training step: simulating it could use up shared memory or descriptors."
