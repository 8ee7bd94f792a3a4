"""Each figure of a result or comparison as text, for every format that shows tables."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core import units
from ..core.buckets import Shaping
from ..core.model import Check, Comparison, Result
from ..core.units import duration, rate, size
from ..core.wording import Wording, as_flags, in_words, option


@dataclass(frozen=True)
class Metric:
    """One row or column in a table of results."""

    title: str
    text: Callable[[Result], str | None]
    """None where the result does not have it."""
    rank: int
    """Figures of a higher rank are the first to go when a table is too wide."""


def _value(field: str, unit: Callable[[float], str]) -> Callable[[Result], str | None]:
    def text(result: Result) -> str | None:
        metric = getattr(result, field)
        return None if metric is None else unit(getattr(metric, "value", metric))

    return text


def _wait(quantile: str) -> Callable[[Result], str | None]:
    return lambda result: duration(getattr(result.wait_s, quantile)) if result.wait_s else None


def _rate(field: str, unmeasured: str = "-") -> Callable[[Result], str | None]:
    def text(result: Result) -> str | None:
        speed = getattr(result, field)
        return speed and (unmeasured if speed.too_wide else rate(speed.value))

    return text


def _interval(result: Result) -> str | None:
    if not (speed := result.samples_per_s):
        return None
    return "-" if speed.too_wide else f"{rate(speed.low)} to {rate(speed.high)}"


def _ratio(result: Result) -> str | None:
    if not result.ratio:
        return None
    return NO_MEASUREMENT if result.ratio.too_wide else f"x {units.ratio(result.ratio)}"


def _epoch_rate(result: Result) -> str | None:
    speed = result.epoch_samples_per_s
    if speed and speed.too_wide:
        return "-"
    return f"{'~' if result.epoch_projected else ''}{rate(speed.value)}" if speed else None


def _from_disk(result: Result) -> str | None:
    read = result.disk_bytes_per_sample
    return size(read) if read is not None and "page_cache" in result.settings else None


def _requests(field: str, unit: Callable[[float], str]) -> Callable[[Result], str | None]:
    return lambda result: unit(getattr(result.requests, field)) if result.requests else None


def _placement(result: Result) -> str | None:
    host = {True: ", pinned", False: ", pageable", None: ""}[result.batches_pinned]
    return result.batch_device and result.batch_device + host


def _by_rank(result: Result) -> str | None:
    return "\n".join(rate(rank.value) for rank in result.rank_samples_per_s) or None


def _slowest_rank(result: Result) -> str | None:
    if result.slowest_rank is None:
        return None
    return f"{result.slowest_rank}: {rate(result.rank_samples_per_s[result.slowest_rank].value)}"


NOT_AUDITED = (
    "Not audited: a loader that repeats or loses samples looks fast too. "
    f"Add {option('audit', True)}."
)

NO_MEASUREMENT = "no measurement"

RATIO = Metric("against baseline", _ratio, 0)
METRICS = (
    Metric("samples/s", _rate("samples_per_s", NO_MEASUREMENT), 0),
    Metric("95% interval", _interval, 0),
    RATIO,
    Metric("each rank", _by_rank, 12),
    Metric("slowest rank", _slowest_rank, 1),
    Metric("accelerator busy", _value("accelerator_utilisation", "{:.1%}".format), 0),
    Metric("transfer GB/s", _value("transfer_gb_per_s", rate), 1),
    Metric("pinned copy GB/s", _value("pinned_copy_gb_per_s", rate), 3),
    Metric("of pinned copy", _value("transfer_vs_pinned_copy", "{:.0%}".format), 1),
    Metric("transfer hidden", _value("transfer_hidden", "{:.0%}".format), 1),
    Metric("transfer", _value("transfer_s", duration), 4),
    Metric("training step", _value("training_step_s", duration), 4),
    Metric("time in steps", _value("training_share", "{:.1%}".format), 3),
    Metric("batches on", _placement, 6),
    Metric("tokens/s", _rate("tokens_per_s"), 2),
    Metric("unpadded tokens/s", _rate("unpadded_tokens_per_s"), 7),
    Metric("audio s/s", _rate("audio_s_per_s"), 1),
    Metric("frames/s", _rate("frames_per_s"), 1),
    Metric("MB/s", _rate("mb_per_s"), 5),
    Metric("from disk a sample", _from_disk, 3),
    Metric("requests a sample", _requests("per_sample", "{:.3g}".format), 1),
    Metric("errors a sample", _requests("errors_per_sample", "{:.3g}".format), 6),
    Metric("retries a sample", _requests("retries_per_sample", "{:.3g}".format), 6),
    Metric("fetched a sample", _requests("bytes_per_sample", size), 3),
    Metric("requests in flight", _requests("in_flight", "{:.1f}".format), 3),
    Metric("server's cores", _requests("server_cores", "{:.2f}".format), 10),
    Metric("wait p50", _wait("p50"), 8),
    Metric("wait p99", _wait("p99"), 4),
    Metric("wait max", _wait("max"), 9),
    Metric("first batch", _value("first_batch_s", duration), 2),
    Metric("epoch turn-over", _value("turnover_s", duration), 10),
    Metric("shutdown", _value("shutdown_s", duration), 11),
    Metric("epoch samples/s", _epoch_rate, 6),
    Metric("CPU per 1,000", _value("cpu_s_per_1000_samples", duration), 5),
    Metric("peak memory", _value("peak_memory_bytes", size), 3),
    Metric("pinned memory", _value("peak_pinned_bytes", size), 6),
    Metric("device memory", _value("peak_device_bytes", size), 6),
    Metric("device context", _value("context_s", duration), 11),
    Metric("context memory", _value("context_memory_bytes", size), 11),
    Metric("conversion", _value("conversion_s", duration), 9),
)

CHECK_TITLES = {
    "first_batch_s": "first batch",
    "epoch_s": "whole epoch",
    "turnover_s": "epoch turn-over",
    "peak_memory_bytes": "peak memory",
}


def comparison_rows(comparison: Comparison) -> list[tuple[str, str, str, str, str]]:
    """Return a row for each measure: its name, both figures, the change and the verdict."""
    ratio = comparison.ratio
    ours, theirs = comparison.samples_per_s, comparison.baseline_samples_per_s
    if ratio is None or ours is None or theirs is None:
        return [("samples/s", "", "", "", comparison.status)]
    throughput = rate(theirs), rate(ours), f"x {units.ratio(ratio)}", str(comparison.verdict)
    return [("samples/s", *throughput), *map(_check_row, comparison.checks), *_data_row(comparison)]


def comparison_notes(comparison: Comparison, wording: Wording = as_flags) -> list[str]:
    """Return the sentences that go under a comparison's rows."""
    notes = [f"{comparison.status}: {comparison.reason}"] if comparison.reason else []
    if comparison.verdict == "inconclusive" and comparison.detectable is not None:
        notes.append(
            f"Inconclusive: a difference of {comparison.detectable:.1%} or more would usually "
            f"have shown. Raise {option('budget')} to see smaller ones."
        )
    notes += [
        f"{CHECK_TITLES[c.metric].capitalize()}: {c.note}." for c in comparison.checks if c.note
    ]
    for how in ("exactly", "by distribution"):
        if names := [in_words(n) for n, way in comparison.compared_values.items() if way == how]:
            notes.append(f"Values compared {how}: {', '.join(names)}.")
    if comparison.status == "ok" and not (
        comparison.audited or comparison.audit_verdict or comparison.checks
    ):
        notes.append(NOT_AUDITED)
    if comparison.s3 and comparison.status == "ok":
        notes.append(bucket_text(comparison.s3))
    return [*map(wording, notes), *comparison.warnings]


def bucket_text(bucket: Shaping) -> str:
    """Say how a simulated bucket was set."""
    parts = [
        f"{duration(bucket.latency_s)} to the first byte",
        f"{bucket.mb_per_s:g} MB/s a connection",
    ]
    parts += [f"{100 * bucket.errors:g}% of 503s"] * bool(bucket.errors)
    parts += [f"{100 * bucket.resets:g}% of bodies cut short"] * bool(bucket.resets)
    return f"Simulated bucket: {', '.join(parts)}."


def check_unit(check: Check) -> Callable[[float], str]:
    """Return the function that writes this check's figures with their unit."""
    return size if check.metric == "peak_memory_bytes" else duration


def _data_row(comparison: Comparison) -> list[tuple[str, str, str, str, str]]:
    """Return the row for a gate's two audits, if it made them."""
    base, head = comparison.baseline_audit_verdict, comparison.audit_verdict
    if base is None or head is None:
        return []
    if faults := comparison.new_faults:
        return [("data", base, head, ", ".join(finding.code for finding in faults), "worse")]
    verdict = "partly checked" if comparison.unchecked else "no new fault"
    return [("data", base, head, "", verdict)]


def _check_row(check: Check) -> tuple[str, str, str, str, str]:
    title = CHECK_TITLES[check.metric]
    if check.change is None or check.base is None or check.head is None or check.allowed is None:
        return title, "", "", "", check.verdict
    unit = check_unit(check)
    change = f"{'+' if check.change.value >= 0 else '-'}{unit(abs(check.change.value))}"
    allowed = f"{change} (limit +{unit(check.allowed)})"
    # `same` only rules out a rise: the cost may have fallen by far more than is allowed.
    may_be_better = check.verdict == "same" and check.change.low < -check.allowed
    verdict = "no worse" if may_be_better else check.verdict
    return title, unit(check.base), unit(check.head), allowed, verdict
