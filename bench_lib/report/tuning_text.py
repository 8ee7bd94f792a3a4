"""A tuning as text, for a terminal and for the dashboard."""

from rich.console import Group, RenderableType
from rich.text import Text

from ..core.model import Attempt, Case, Tuning
from ..core.settings import format_settings
from ..core.units import rate, ratio, size
from .terminal import plain_table


def outcome_lines(tuning: Tuning) -> list[str]:
    """Return the recommendation, its evidence, and why the search stopped."""
    if tuning.ratio is None:
        return [f"{tuning.status}: {tuning.reason}"]
    return [*_recommendation(tuning), *filter(None, [_ranks_line(tuning), tuning.stop_reason])]


def _ranks_line(tuning: Tuning) -> str | None:
    ranks = Case(tuning.case, tuning.settings).ranks or 1
    if ranks == 1:
        return None
    return f"{ranks} ranks ran together: workers are for each, and rates and memory for all."


def _recommendation(tuning: Tuning) -> list[str]:
    assert tuning.ratio
    before = tuning.baseline_utilisation
    after = tuning.accelerator_utilisation
    if not tuning.changed:
        busy = f" It keeps the accelerator busy {before:.0%} of the time." if before else ""
        return [f"Keep your setting: no other was confirmed to be better.{busy}"]
    run = f"{tuning.epochs} whole epoch{'s' * (tuning.epochs > 1)}"
    lines = [
        f"Use {tuning.line}",
        f"Measured on fresh trials: x {ratio(tuning.ratio)} over {run}.",
    ]
    if before and after:
        lines.append(f"The accelerator is busy {after:.0%} of the time, against {before:.0%}.")
    if tuning.in_flight:
        lines.append(
            f"It keeps {tuning.in_flight:.1f} requests in flight, against "
            f"{tuning.baseline_in_flight:.1f}."
        )
    return lines


def attempt_name(attempt: Attempt) -> str:
    return format_settings(attempt.settings) or "as given"


def tuning_view(tuning: Tuning) -> RenderableType:
    title = tuning.label + (", tuned in this process" if tuning.in_process else "")
    parts: list[RenderableType] = [Text(title, "bold")]
    stepping = bool(tuning.step_time_s)
    table = plain_table("searched", "samples/s", *["busy"] * stepping, "memory", "trials")
    for attempt in tuning.tried:
        if attempt.samples_per_s is not None:
            busy = [f"{attempt.accelerator_utilisation or 0:.0%}"] * stepping
            costs = size(attempt.peak_memory_bytes or 0), str(attempt.trials)
            table.add_row(Text(attempt_name(attempt)), rate(attempt.samples_per_s), *busy, *costs)
    parts += [table] if table.rows else []
    parts += [Text(f"{attempt_name(a)}: {a.rejected}", "dim") for a in tuning.tried if a.rejected]
    first, *others = outcome_lines(tuning)
    return Group(*parts, Text(f"\n{first}", "bold"), *map(Text, [*others, *tuning.warnings]))
