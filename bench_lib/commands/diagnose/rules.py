"""All the rules of `diagnose`, as pure functions of a recorded profile."""

from collections.abc import Sequence
from dataclasses import replace

from ...agent.profile.readings import RawProfile
from ...core.model import Cause, Remedy
from ..common.projector import TARGET_UTILISATION
from .leaks import judge_leaks
from .over_time import judge_over_time
from .payload import judge_payload
from .processes import judge_processes
from .profile import Candidate, Profile
from .requests import judge_requests
from .stage_costs import costliest_stage, judge_stages

_BEYOND_THE_LOADER = ("padding-waste",)
"""Faults that slow the step itself, so that they count even where the loader keeps up."""
_STILL_TO_COME = ("slows-down",)
"""Faults that get worse, so that keeping up now is no comfort."""
PLAIN_WAIT_SHARE = 0.3
"""For a fault that only a trial can prove. On a busy machine, sound workers cost up to a fifth."""


def findings_of(
    raw: RawProfile, cores: int, free_memory_bytes: int | None = None
) -> tuple[Cause, ...]:
    """Return the findings for a loader that was recorded in a training script, the worst first."""
    totals = raw.recording.totals
    if not totals.batches:
        return ()
    step_s = (totals.seconds - totals.wait_s) / totals.batches
    busy = max((totals.seconds - totals.wait_s) / (totals.seconds + totals.reopening_s), 0.01)
    pinned = bool(raw.stock.get("pin_memory"))
    profile = Profile(raw, cores, pinned, not keeps_up(busy), step_s, free_memory_bytes)
    found = []
    for candidate in candidates_of(profile):
        cause = cause_of(candidate, busy)
        if not candidate.needs_proof or totals.wait_s > PLAIN_WAIT_SHARE * totals.seconds:
            found.append(cause)
        elif not keeps_up(busy):
            found.append(when_fed(cause))
    return ranked(with_next_move(found, profile, busy))


def candidates_of(profile: Profile) -> list[Candidate]:
    """Return what every rule finds, the costliest first."""
    judges = (
        judge_stages,
        judge_over_time,
        judge_processes,
        judge_leaks,
        judge_payload,
        judge_requests,
    )
    found = [candidate for judge in judges for candidate in judge(profile)]
    return sorted(found, key=lambda candidate: -(candidate.gain or 1))


def keeps_up(busy: float | None) -> bool:
    """Say whether an accelerator is fed, going by its busy share as that is printed."""
    return busy is not None and round(busy, 2) >= TARGET_UTILISATION


def lacks_next_move(causes: Sequence[Cause], profile: Profile) -> bool:
    """Say whether the step is starved, and no finding says why."""
    explained = any(c.estimated_gain and c.code not in _BEYOND_THE_LOADER for c in causes)
    return profile.starved and not explained


def with_next_move(causes: list[Cause], profile: Profile, busy: float) -> list[Cause]:
    if lacks_next_move(causes, profile):
        return [*causes, cause_of(costliest_stage(profile), busy)]
    return causes


def cause_of(
    candidate: Candidate,
    busy: float | None,
    remedy: Remedy | None = None,
    remarks: Sequence[str] = (),
) -> Cause:
    """Return a candidate as a finding. A fault of speed is only a note if the step is fed."""
    gain = candidate.gain
    if gain and busy and candidate.code not in _BEYOND_THE_LOADER:
        gain = min(gain, 1 / busy)
    cause = Cause(
        candidate.code,
        "warning",
        candidate.message,
        " ".join([candidate.fix, *remarks]),
        candidate.counts,
        estimated_gain=gain,
        remedy=remedy,
    )
    return when_fed(cause) if keeps_up(busy) else cause


def when_fed(cause: Cause) -> Cause:
    """Return a finding as it counts where the step is fed: a fault of speed is then a note."""
    harmless = cause.estimated_gain and cause.code not in (*_BEYOND_THE_LOADER, *_STILL_TO_COME)
    return replace(cause, severity="note") if harmless else cause


def ranked(causes: Sequence[Cause]) -> tuple[Cause, ...]:
    """Sort findings: warnings first, of those the ones that end in a crash, and then by gain."""

    def cost(cause: Cause) -> tuple[bool, bool, float]:
        measured = cause.remedy.ratio.value if cause.remedy else 1
        fatal = cause.code in ("shm-risk", "memory-leak", "descriptor-leak")
        return cause.severity == "warning", fatal, max(cause.estimated_gain or 1, measured)

    return tuple(sorted(causes, key=cost, reverse=True))
