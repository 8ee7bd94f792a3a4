"""The cells, notes and tags that several sections share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace

from ...commands.common.conditions import busy_machine
from ...core import units
from ...core.buckets import Shaping
from ...core.labels import parse_label
from ...core.model import Entry, Estimate, Finding, Record, Result, Status
from ...core.settings import format_settings
from ..figures import NO_MEASUREMENT, bucket_text
from ..terminal import as_text
from ..views import view_of
from .blocks import Card, Cell, Fields, Tags, Tone
from .points import created
from .series import SOURCES, Collected, Conditions, Series, grouped, machine_of

ABSENT = Cell("\N{EN DASH}", style="number", tone="quiet")
NOT_INTERLEAVED = replace(ABSENT, note="not interleaved")
_SEVERITY_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn", "note": "quiet"}
_SIZES = ("peak_memory_bytes", "peak_pinned_bytes", "peak_device_bytes")
_ESTIMATES = [field.name for field in fields(Result) if field.type == Estimate | None]


def tags(series: Sequence[Series]) -> Tags:
    """Return what the filters match for a row or card of these series."""
    first = series[0]
    words = dict.fromkeys(w for s in series for w in (s.result.label, s.result.status, s.last.name))
    return Tags(first.loader, first.conditions.machine, first.conditions.source, " ".join(words))


def entry_tags(collected: Collected, record: Record, entry: Entry, text: str = "") -> Tags:
    """Return what the filters match for a row or card of one stored entry."""
    words = f"{entry.label} {entry.status} {commit_name(record)} {text}"
    return Tags(collected.loader_of(entry), machine_of(record, entry), record.command, words)


def once_each(cards: Iterable[Card]) -> list[Card]:
    """Where several sources make the same chart, hide all but one behind the source filter."""
    shown = []
    for alike in grouped(cards, lambda card: (card.title, card.tags.machine)).values():
        best = min(alike, key=_most_telling_first)
        for card in alike:
            spare = replace(card, tags=replace(card.tags, shown="by-source"))
            shown.append(card if card.tags.source == best.tags.source else spare)
    return shown


def _most_telling_first(card: Card) -> tuple[object, ...]:
    has_ratio = any(line.get("ratio") for line in card.exports)
    return not card.chart, not has_ratio, -len(card.exports), SOURCES.index(card.tags.source)


def commit_name(record: Record) -> str:
    if not record.commit:
        return ""
    return record.commit.hash[:8] + ("+" if record.commit.dirty else "")


def origin(record: Record) -> Cell:
    """Show which command made a record, and when and where."""
    when = f"{created(record):%Y-%m-%d %H:%M} UTC"
    parts = [record.command, when, commit_name(record), record.environment.machine]
    return Cell(" · ".join(filter(None, parts)))


def transcript(record: Record, entries: Sequence[Entry]) -> str:
    """Return what the terminal printed for these entries."""
    return as_text(view_of(record.command, entries)).strip("\n")


def badge(text: str, tone: Tone = "quiet", note: str = "") -> Cell:
    return Cell(text, note, "badge", tone)


def notes(kind: str, sentences: Iterable[str], tone: Tone = "quiet") -> list[tuple[Cell, str]]:
    return [(badge(kind, tone), sentence) for sentence in sentences]


def finding_note(finding: Finding, more: Sequence[str] = ()) -> tuple[Cell, str]:
    """Show a finding with its examples and its fix, followed by the lines in `more`."""
    examples = [f"Such as: {'; '.join(finding.examples)}"] if finding.examples else []
    lines = [finding.message, *examples, f"Fix: {finding.fix}", *more]
    return badge(finding.code, _SEVERITY_TONES[finding.severity]), "\n".join(lines)


def conditions(conditions: Conditions, *more: str) -> Cell:
    """Show the conditions in one line, with every version as its detail."""
    versions = dict(conditions.versions)
    parts = [
        conditions.source + (", in process" if conditions.in_process else ""),
        conditions.asv_machine,
        conditions.accelerator,
        f"torch {versions['torch']}" if "torch" in versions else None,
        f"revision {conditions.revision}" if conditions.revision else None,
        f"{units.duration(conditions.step_time_s)} step" if conditions.step_time_s else None,
        bucket(conditions.bucket),
        *more,
    ]
    return Cell(" · ".join(filter(None, parts)), detail=_versions(conditions))


def bucket(shaping: Shaping | None) -> str:
    """Say how a simulated bucket was set, or nothing for local data."""
    return bucket_text(shaping).replace("Simulated", "simulated").rstrip(".") if shaping else ""


def ratio(value: Estimate | float) -> str:
    """Write a ratio as the terminal does, such as `x 1.36 (1.33 to 1.39)`."""
    return f"x\N{NO-BREAK SPACE}{units.ratio(value)}"


def ratio_cell(estimate: Estimate | None, over: str = "") -> Cell:
    """Show a ratio above its interval. `over` names its baseline, unless its row does."""
    lines = [interval(estimate, units.ratio) if estimate else "", over]
    return number(estimate, ratio, "\n".join(filter(None, lines)))


def percent(ratio: float) -> str:
    """Write a ratio as a change, such as `+5.0%`."""
    return f"{ratio - 1:+.1%}".replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def interval(estimate: Estimate, write: Callable[[float], str] = units.rate) -> str:
    return (
        f"{write(estimate.low)} to {write(estimate.high)}" if estimate.low < estimate.high else ""
    )


def number(value: Estimate | float | None, write: Callable[[float], str], note: str = "") -> Cell:
    if value is None:
        return ABSENT
    return Cell(write(value.value if isinstance(value, Estimate) else value), note, "number")


def status(status: Status, reason: str = "") -> Cell:
    return Cell(status, reason, "badge", "quiet" if status == "unsupported" else "bad")


def warnings_of(result: Result) -> list[str]:
    return list(result.warnings) or busy_machine(result.other_cpu_share)


def first_sentences(warnings: Iterable[str]) -> list[str]:
    return [f"{warning.partition('. ')[0].removesuffix('.')}." for warning in warnings]


def throughput(series: Series, fastest: float | None = None) -> Cell:
    """Show a case's rate with its warnings, and a bar against `fastest`; or else its status."""
    result = series.result
    rate = result.samples_per_s
    if rate is None:
        return status(result.status, result.reason or "")
    note = interval(rate) + (" (whole epochs)" if result.whole_epochs else "")
    bar = rate.value / fastest if fastest and series.rankable else None
    warnings = [*filter(None, [series.last.fault]), *first_sentences(warnings_of(result))]
    text = NO_MEASUREMENT if series.too_wide else units.rate(rate.value)
    return Cell(text, note, "number", bar=bar, warnings=warnings)


def baseline_name(result: Result) -> str:
    """Name the case that its stored ratio is over, as in `torch, defaults`."""
    target, settings = parse_label(result.baseline or "")
    words = [target] if target != result.case else []
    unchanged = "as built"
    if ":" not in target:
        same_workload = target.partition("/")[0] == result.case.partition("/")[0]
        words = [target.partition("/")[2] if same_workload else target]
        unchanged = "defaults"
    return ", ".join([*words, format_settings(settings) or unchanged])


def within_noise(estimate: Estimate) -> bool:
    return estimate.low <= 1 <= estimate.high


def paired_ratio(result: Result) -> Cell:
    """Show the ratio that a sweep stored, and what it is over. No page works out another."""
    if result.ratio is None:
        return NOT_INTERLEAVED if result.ran_apart else ABSENT
    if result.ratio.too_wide:
        return Cell(NO_MEASUREMENT, style="number", tone="quiet")
    noise = within_noise(result.ratio)
    note = interval(result.ratio, units.ratio) + ", within noise" * noise
    cell = number(result.ratio, ratio, f"{note}\nover {baseline_name(result)}")
    return replace(cell, tone="quiet" if noise else "good" if result.ratio.value > 1 else "")


def caveats(series: Sequence[Series], name: Callable[[Series], str]) -> list[tuple[Cell, str]]:
    """Return a note for each case that a chart cannot show, and for each warning, once."""
    found: list[tuple[Cell, str, Series]] = []
    for case in series:
        if not case.ok:
            reason = case.result.reason or "no reason was stored"
            found.append((status(case.result.status), reason, case))
        elif case.last.fault:
            found.append((badge("not ranked", "bad"), case.last.fault, case))
        elif case.too_wide:
            found.append((badge(NO_MEASUREMENT, "warn"), "Its trials lie too far apart.", case))
        else:
            warned = first_sentences(warnings_of(case.result))
            found += [(badge("warning", "warn"), warning, case) for warning in warned]
    shown = []
    for (mark, text), alike in grouped(found, lambda note: note[:2]).items():
        every = len(alike) == len(series) > 1
        names = "Every case" if every else "; ".join(name(case) for _, _, case in alike)
        shown.append((mark, f"{names}: {text}"))
    return shown


def exported(series: Series) -> Fields:
    """Return a series' line in the CSV and Markdown exports."""
    result = series.result
    rate = result.samples_per_s
    waits = result.wait_s
    estimates = {name: getattr(result, name) for name in _ESTIMATES}
    measured: Fields = {
        **exported_estimate("samples_per_s", rate),
        **{name: estimate and estimate.value for name, estimate in estimates.items()},
        **{f"wait_{q}_s": getattr(waits, q) if waits else None for q in ("p50", "p99", "max")},
        **{name: getattr(result, name) for name in _SIZES},
    }
    return {
        "case": result.label,
        "status": result.status,
        "reason": result.reason,
        **(measured if series.ok else dict.fromkeys(measured)),
        "ratio_to": result.baseline,
        "warnings": " ".join([*filter(None, [series.last.fault]), *warnings_of(result)]),
        **exported_conditions(series.conditions),
        "commit": series.last.name if series.last.commit else None,
        "date": f"{series.last.date:%Y-%m-%d}",
    }


def exported_estimate(name: str, estimate: Estimate | None, prefix: str = "") -> Fields:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None,) * 3
    return dict(zip((name, f"{prefix}low", f"{prefix}high"), values, strict=True))


def exported_origin(record: Record) -> Fields:
    return {
        "machine": record.environment.machine,
        "commit": commit_name(record),
        "date": f"{created(record):%Y-%m-%d}",
    }


def exported_conditions(conditions: Conditions) -> Fields:
    return {
        "source": conditions.source,
        "machine": conditions.machine,
        "versions": _versions(conditions),
        "revision": conditions.revision,
        "step_time_s": conditions.step_time_s,
        "in_process": str(conditions.in_process).lower(),
        "bucket": bucket(conditions.bucket),
    }


def _versions(conditions: Conditions) -> str:
    return ", ".join(f"{name} {version}" for name, version in conditions.versions)
