"""A diagnosis as text, for a terminal and for the dashboard."""

from rich.console import Group, RenderableType
from rich.text import Text

from ..commands.diagnose.rules import keeps_up
from ..core.model import Cause, Diagnosis, Watched
from ..core.units import duration, long_duration, rate, ratio
from .figures import bucket_text
from .finding_text import finding_view, unchecked_view
from .needs_text import needs_view
from .terminal import plain_table

STAGES = {
    "sampling": "sampling",
    "fetch_waiting": "fetching: waiting",
    "fetch_computing": "fetching: computing",
    "collation": "collation",
    "handover": "moving between processes",
    "other": "the loop around them",
    "core_wait": "waiting for a free core",
    "unexplained": "the rest (locks, pipes, sleeps)",
    "pinning": "pinning, timed apart",
    "transfer": "transfer, timed apart",
}
_GRADES = ((0.85, "nearly keeps up with"), (0.67, "holds back"), (0, "starves"))
"""By the least share of the time that the accelerator is busy."""


def step_text(diagnosis: Diagnosis) -> str | None:
    """Say whether the loader feeds the step, in words that follow what can be gained."""
    busy = diagnosis.accelerator_utilisation
    if busy is None or diagnosis.step_time_s is None:
        return None
    verb = "keeps up with" if keeps_up(busy) else next(w for least, w in _GRADES if busy >= least)
    return (
        f"The loader {verb} a step of {duration(diagnosis.step_time_s)}: the accelerator is busy "
        f"{busy:.0%} of the time, so a faster loader can gain x {ratio(1 / busy)} at most."
    )


def pace_text(diagnosis: Diagnosis) -> str | None:
    if diagnosis.samples_per_s is None:
        return None
    text = f"With no training step, it delivers {rate(diagnosis.samples_per_s)} samples/s"
    if diagnosis.batch_s:
        text += f": a batch every {duration(diagnosis.batch_s)}"
    if (diagnosis.workers or 0) > 1:
        text += f", from {diagnosis.workers} workers side by side"
    return f"{text}."


def requests_text(diagnosis: Diagnosis) -> str | None:
    if not (diagnosis.s3 and diagnosis.requests_per_sample):
        return None
    text = (
        f"{bucket_text(diagnosis.s3)} Requests: {diagnosis.requests_per_sample:.2g} a "
        f"sample, and {diagnosis.in_flight:.1f} in flight"
    )
    if diagnosis.needed_in_flight:
        text += f"; the step needs {diagnosis.needed_in_flight:,}"
    return f"{text}."


def seen_text(diagnosis: Diagnosis) -> str:
    """Say how much of the run was seen. With no finding, that is all that the all-clear covers."""
    if diagnosis.watched is None:  # An earlier release did not store it.
        return "" if diagnosis.findings else "Nothing found in its first seconds."
    start = "Watched" if diagnosis.findings else "Nothing found in"
    return f"{start} {_extent(diagnosis.watched)}."


def _extent(watched: Watched) -> str:
    counted = f"{watched.batches:,} batches over {long_duration(watched.seconds)}"
    if watched.epochs is None:
        return f"{counted}, an unknown share of the epoch: it has no length, and did not end"
    if watched.epochs >= 1:
        return f"{counted}, " + (
            "the whole epoch" if watched.epochs < 2 else f"{int(watched.epochs):,} whole epochs"
        )
    share = f"{min(float(f'{100 * watched.epochs:.2g}'), 99):g}%"
    late = ", and a few samples from later in it" if watched.late_samples else ""
    return f"{counted}, {share if watched.epochs > 1e-4 else 'under 0.01%'} of an epoch{late}"


def gain_lines(cause: Cause) -> list[str]:
    lines = []
    if cause.remedy:
        audited = ", and audited," if cause.remedy.audited else ""
        lines.append(f"Measured: x {ratio(cause.remedy.ratio)}{audited} with")
        lines.append(f"  {cause.remedy.line}")
        if cause.remedy.unchecked:
            lines.append(f"Not fully audited: {cause.remedy.unchecked}.")
    if cause.estimated_gain and not cause.remedy:
        lines.append(f"Estimated, not measured: up to x {float(f'{cause.estimated_gain:.2g}'):g}")
    return lines


def diagnosis_view(diagnosis: Diagnosis) -> RenderableType:
    title = diagnosis.label + (", examined in this process" if diagnosis.in_process else "")
    parts: list[RenderableType] = [Text(title, "bold")]
    if diagnosis.samples_per_s is None:
        parts.append(Text(f"{diagnosis.status}: {diagnosis.reason}"))
    else:
        lines = step_text(diagnosis), pace_text(diagnosis), requests_text(diagnosis)
        parts += [Text(line) for line in lines if line]
        table = plain_table("one batch", "time", "share")
        shares = diagnosis.stage_shares
        for stage, seconds in diagnosis.stages.items():
            share = f"{shares[stage]:.0%}" if stage in shares else ""
            table.add_row(STAGES.get(stage, stage), duration(seconds), share)
        parts += [Text(), table]
        if seen := seen_text(diagnosis):
            parts.append(Text(f"\n{seen}", "" if diagnosis.findings else "bold"))
        parts += [Text(warning, "yellow") for warning in diagnosis.warnings]
    parts += [finding_view(cause, gain_lines(cause)) for cause in diagnosis.findings]
    return Group(*parts, *needs_view(diagnosis.needs), *unchecked_view(diagnosis.unchecked))
