"""A watched run as text, for a terminal and for the dashboard."""

from collections.abc import Iterator, Sequence
from statistics import median

from rich.console import Group, RenderableType
from rich.segment import Segment
from rich.text import Text

from ..core.units import duration, first_few, ratio, size
from ..core.watched import SLOW_RANK, STALLING_RANKS, LoaderReport, Period, WatchedRun
from .contents_text import share_lines
from .diagnosis_text import STAGES, gain_lines
from .finding_text import finding_view, unchecked_view
from .terminal import plain_table

WATCHED_STAGES = STAGES | {
    "wrapper": "the wrapper around the DataLoader",
    "unexplained": "the rest of the wait, unexplained",
    "transfer": "copying to the device",
}
_BARS = "▁▂▃▄▅▆▇█"
_BAR_COUNT = 24
_NOTABLE_SHARE = 0.05
_LEAST_LOST_S = 0.5
"""Under either, the waits for a second loader are not worth a place in the headline."""


def answer(run: WatchedRun) -> str:
    """Say what waiting and copying cost, which rank is to blame, and what was not seen."""
    sentences = ["No loader was seen."]
    if run.loaders:
        loader = run.loaders[0]
        profiled = next((each for each in run.loaders if each.transfer), loader)
        sentences = [_waiting(loader), *_other_waits(*run.loaders), _copying(profiled)]
        sentences += [
            finding.message.partition(":" if finding.code == SLOW_RANK else ".")[0] + "."
            for each in run.loaders
            for finding in each.findings
            if finding.code in (SLOW_RANK, STALLING_RANKS)
        ][:1]
        seen = len({rank.rank for rank in loader.ranks})
        if seen < loader.world_size and not run.silent_nodes:
            sentences.append(f"This is of {seen:,} of its {loader.world_size:,} ranks.")
    if run.silent_nodes:
        sentences.append(f"This leaves out {len(run.silent_nodes):,} of {run.nodes:,} nodes.")
    return " ".join(sentences)


def _waiting(loader: LoaderReport) -> str:
    if loader.wait_share is None:
        return f"{loader.name} gave too few batches to time a step."
    if loader.in_thread:
        return (
            f"How long training waited for data is not known: a background thread draws from "
            f"{loader.name}."
        )
    share = loader.wait_share
    subject = "Training" if loader.role == "training" else "The script"
    where = (
        "" if loader.slowest_rank is None else f" on rank {loader.slowest_rank}, which waits most"
    )
    text = f"{subject} waited for data {share:.1%} of the time{where}"
    if loader.device_wait_share is None:
        text += ", as measured on the host."
    else:
        share = loader.device_wait_share
        text += f", and by CUDA events the GPU idled in those waits for {share:.1%}."
    # Ranks that are late in turn cost the job more than any of them waits.
    gains = [f.estimated_gain or 1 for f in loader.findings if f.code == STALLING_RANKS]
    return f"{text} A faster loader can gain x {ratio(max([_gain(share), *gains]))} at most."


def _other_waits(first: LoaderReport, *others: LoaderReport) -> Iterator[str]:
    span_s = max((rank.span_s for rank in first.ranks), default=0.0)
    for other in others:
        if other.lost_s > max(_NOTABLE_SHARE * span_s, _LEAST_LOST_S) and not other.in_thread:
            yield f"That leaves out {duration(other.lost_s)} of waiting for {other.name}."


def _copying(loader: LoaderReport) -> str:
    if (share := loader.transfer_share) is None:
        reason = f": {loader.transfer_unseen}" if loader.transfer_unseen else ""
        return f"The copy to the device was not seen{reason}."
    return (
        f"Copies to the GPU left it idle for {share:.1%}, so hiding them can gain "
        f"x {ratio(_gain(share))} at most."
    )


def _gain(share: float) -> float:
    return 1 / max(1 - share, 0.001)


def ending_text(run: WatchedRun) -> str | None:
    sentences = []
    for fate in dict.fromkeys(silent.fate for silent in run.silent_nodes):
        nodes = [silent.node for silent in run.silent_nodes if silent.fate == fate]
        sentences.append(f"Node{'s' * (len(nodes) > 1)} {first_few(nodes)} {fate}.")
    if sum(silent.fate == "never answered" for silent in run.silent_nodes) + 1 == run.nodes:
        sentences.append(
            "Nodes meet if each runs dlbench watch, with --results in a shared folder."
        )
    if run.stopped_by:
        sentences.append(f"The job was ended by --{run.stopped_by}.")
    for sent in run.signals:
        processes = f"{sent.processes} process{'es' * (sent.processes != 1)}"
        sentences.append(f"dlbench sent {sent.name} to {processes}: {sent.reason}.")
    if run.exit_code:
        sentences.append(
            f"The job exited with code {run.exit_code}. This is what was seen until then."
        )
    return " ".join(sentences) or None


def title_of(loader: LoaderReport) -> str:
    role = "" if loader.role == "unknown" else f" ({loader.role})"
    return (
        f"Loader {loader.which}: {loader.name}{role}"
        if loader.which.isdigit()
        else loader.name + role
    )


def summary_of(loader: LoaderReport) -> str:
    counts = [f"{loader.batches:,} batch{'es' * (loader.batches != 1)}"]
    counts += [] if loader.samples is None else [f"{loader.samples:,} samples"]
    counts += [] if loader.workers is None else [f"num_workers={loader.workers}"]
    if len(loader.ranks) > len(shown := loader.shown_ranks()):
        shares = sorted(rank.wait_share or 0.0 for rank in loader.ranks)
        return (
            f"{', '.join(counts)}. Its {len(shares):,} ranks wait from {shares[0]:.1%} to "
            f"{shares[-1]:.1%} of the time, and the median one {median(shares):.1%}. Only "
            f"{len(shown)} are listed: any that is slow, and those that wait most."
        )
    slowest = "" if loader.slowest_rank is None else f" Rank {loader.slowest_rank} waits most."
    return f"{', '.join(counts)}.{slowest}"


def detail_lines(loader: LoaderReport) -> Iterator[str]:
    """Yield the copy, the hottest lines, slowest samples, and shares of tokens and sources."""
    if copy := loader.transfer:
        source = {True: " of pinned memory", False: " of pageable memory", None: ""}[copy.pinned]
        yield (
            f"Copied to the device: {size(copy.bytes_per_step)}{source} a step, in "
            f"{duration(copy.seconds_per_step)}, of which {copy.overlap:.0%} overlaps with kernels."
        )
    for line in loader.hot_lines:
        yield f"Hottest line in {line.stage}: {line.place}, with {line.share:.0%} of the CPU time."
    if loader.slowest_samples:
        ranked = len(loader.ranks) > 1
        samples = (
            f"{sample.index} ({duration(sample.seconds)}{f', rank {sample.rank}' * ranked})"
            for sample in loader.slowest_samples
        )
        yield f"Slowest samples, by index: {', '.join(samples)}."
    yield from share_lines(loader)


def watch_view(run: WatchedRun) -> RenderableType:
    parts: list[RenderableType] = [Text(f"\n{answer(run)}", "bold")]
    parts += [Text(line) for line in (ending_text(run), *run.warnings) if line]
    for loader in run.loaders:
        parts += _loader_view(loader)
    if run.next_command:
        parts += [Text("\nNext:", "bold"), _Unbroken(f"  {run.next_command}")]
    return Group(*parts)


class _Unbroken:
    """A line that is left for the terminal to wrap, so that it can be pasted."""

    def __init__(self, line: str) -> None:
        self._line = line

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        yield Segment(self._line)
        yield Segment.line()


def _loader_view(loader: LoaderReport) -> Iterator[RenderableType]:
    yield Text(f"\n{title_of(loader)}", "bold")
    yield Text(summary_of(loader))
    table = plain_table("rank", "batches", "first", "step", "wait", "waiting", "over time")
    for rank in loader.shown_ranks():
        table.add_row(
            str(rank.rank),
            f"{rank.batches:,}",
            duration(rank.first_batch_s),
            "" if rank.step_s is None else duration(rank.step_s),
            duration(rank.wait_s / (rank.batches - 1)) if rank.batches > 1 else "",
            "" if rank.wait_share is None else f"{rank.wait_share:.1%}",
            _bars(rank.timeline[1:]),
        )
    yield table
    if total := sum(loader.stages.values()):
        table = plain_table("one batch", "time", "share")
        for stage, seconds in loader.stages.items():
            name = WATCHED_STAGES.get(stage, stage)
            table.add_row(name, duration(seconds), f"{seconds / total:.0%}")
        yield from (Text(), table)
    yield from map(Text, detail_lines(loader))
    yield from (finding_view(cause, gain_lines(cause)) for cause in loader.findings)
    yield from unchecked_view(loader.unchecked)


def _bars(timeline: Sequence[Period]) -> str:
    """Draw the wait's share of wait and step, from none to all, for equal runs of batches."""
    length = -(-len(timeline) // _BAR_COUNT) or 1
    bars = []
    for start in range(0, len(timeline), length):
        periods = timeline[start : start + length]
        wait_s = sum(period.wait_s for period in periods)
        steps = [period.step_s for period in periods if period.step_s is not None]
        step_s = sum(steps) / len(steps) * len(periods) if steps else None
        share = wait_s / (wait_s + step_s) if step_s else None
        bars.append(" " if share is None else _BARS[round(share * (len(_BARS) - 1))])
    return "".join(bars)
