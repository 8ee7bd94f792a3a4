"""Reads what one process recorded of one loader, and judges it by the rules of `diagnose`."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import msgspec

from ...agent.profile.readings import RawProfile
from ...agent.watch import step_log as at
from ...agent.watch.folder import read_numbers
from ...agent.watch.readings import Snapshot
from ...agent.watch.step_log import StepLog
from ...core.model import Cause
from ...core.profile import StackProfile
from ...core.units import duration
from ...core.watched import EpochLength, HotLine, LoaderReport, Period, WatchedRank
from ..diagnose.hot_lines import hot_line, place
from ..diagnose.profile import Profile, gain_without
from ..diagnose.rules import findings_of, keeps_up
from .transfer import with_transfer

_FEWEST_BATCHES = 8
_NOTABLE_SHARE = 0.05
_STAGE_CODES = ("fetch-computes", "slow-collate", "slow-sampler", "worker-overhead")
_MENDED_BY_WORKERS = ("fetch-waits", "fetch-computes", "stragglers")
_WHATEVER_THE_LOADER = ("padding-waste", "memory-leak", "descriptor-leak")
_FEWEST_SAMPLED_S = 0.02
_LEAST_WRAPPER_S = 2e-4
"""Less may be the timing of the wrapper itself."""
_LEAST_REST_S = 1e-3
"""Less may be the profiling itself."""


@dataclass(frozen=True)
class RankRecord:
    """What one process left behind for one loader."""

    snapshot: Snapshot
    log: StepLog
    spans_file: Path
    excerpt_file: Path
    trace_file: Path

    @property
    def trains(self) -> bool:
        return bool(self.log.numbers[at.TRAINS])


def read_records(folder: Path) -> list[RankRecord]:
    """Return the records of the loaders that were used, in the order of their first batches."""
    records = [
        RankRecord(
            msgspec.convert(json.loads(path.read_bytes()), Snapshot, str_keys=True),
            StepLog(read_numbers(path.with_suffix(".steps"))),
            path.with_suffix(".spans"),
            path.with_suffix(".excerpt"),
            path.with_suffix(".trace"),
        )
        for path in folder.glob("*-*.json")
    ]
    return sorted(records, key=lambda record: record.log.numbers[at.FIRST_ARRIVAL])


def rank_report(
    record: RankRecord,
    training_loaders: Collection[str],
    cores: int,
    free_memory_bytes: int,
    node: int | None = None,
) -> LoaderReport:
    """Return the report of one rank, which has `cores` and the memory as its share of the node."""
    snapshot, raw = record.snapshot, record.snapshot.profile
    rank = _rank(record, _stages(record, cores), node)
    validates = bool(training_loaders) and snapshot.name not in training_loaders
    judged = raw.recording.totals.batches >= _FEWEST_BATCHES
    # On a crowded machine, a batch's whole wait for a core may fall on any one of its samples.
    held_up_s = 2 * rank.stages.get("core_wait", 0.0)
    loader = LoaderReport(
        name=snapshot.name,
        which=snapshot.which,
        role="validation" if validates else "training" if training_loaders else "unknown",
        batches=rank.batches,
        samples=rank.samples,
        step_s=_step_on_the_device(rank),
        wait_share=rank.wait_share,
        device_wait_share=rank.device_wait_share,
        world_size=snapshot.world_size,
        workers=None if snapshot.is_function else raw.stock.get("num_workers", 0),
        stream=raw.stream,
        shuffles=snapshot.shuffles,
        draws_at_random=snapshot.draws_at_random,
        dropped_tail=snapshot.dropped_tail,
        rebuilt=snapshot.rebuilt,
        in_thread=snapshot.in_thread,
        stages=rank.stages,
        hot_lines=tuple(_hot_lines(raw.recording.stacks)),
        slowest_samples=tuple(s for s in snapshot.slowest_samples if s.seconds > held_up_s),
        ranks=(rank,),
        findings=_findings(record, cores, free_memory_bytes) if judged else (),
        unchecked=tuple(_unchecked(snapshot, judged)),
        library=snapshot.library,
    )
    return with_transfer(loader, snapshot, record.trace_file)


def _profile(record: RankRecord) -> RawProfile:
    """Return the profile for the rules, with what only the watcher knows."""
    raw = record.snapshot.profile
    timeline, totals = raw.recording.timeline, raw.recording.totals
    totals = replace(totals, seconds=record.log.without_warm_up(totals.seconds))
    raw = replace(raw, recording=replace(raw.recording, totals=totals))
    if record.snapshot.is_function:
        # What is not sleep is computing, or waiting for a core.
        wait_s = sum(part.wait_s for part in timeline) or 1
        return replace(raw, busy_threads=max(1 - sum(p.asleep_s for p in timeline) / wait_s, 0.0))
    # Without workers, the rest of the consumer's CPU time is mostly the profiling itself.
    consumer_s = totals.consumer_s if raw.stock.get("num_workers") else 0.0
    wait_s = totals.wait_s + _wrapper_s(record) * totals.batches
    totals = replace(totals, consumer_s=consumer_s, wait_s=min(wait_s, totals.seconds))
    return replace(raw, recording=replace(raw.recording, totals=totals))


def _wrapper_s(record: RankRecord) -> float:
    """Return what a wrapper around the DataLoader adds to each wait, if that is notable."""
    numbers = record.log.numbers
    seconds: float = numbers[at.WRAPPER_S] / max(numbers[at.BATCHES] - 1, 1)
    notable = numbers[at.WRAPPER_S] > _NOTABLE_SHARE * numbers[at.WAIT_S]
    return seconds if notable and seconds > _LEAST_WRAPPER_S else 0.0


def _findings(record: RankRecord, cores: int, free_memory_bytes: int) -> tuple[Cause, ...]:
    findings = findings_of(_profile(record), cores, free_memory_bytes)
    if record.snapshot.library:
        return _for_ray_data(findings, record.log)
    if record.snapshot.is_function:
        return tuple(map(_for_a_function, findings))
    numbers = record.log.numbers
    share = numbers[at.WRAPPER_S] / record.log.span_s
    most_of_the_wait = numbers[at.WRAPPER_S] > numbers[at.WAIT_S] / 2
    if not (_wrapper_s(record) and most_of_the_wait) or keeps_up(1 - share):
        return findings
    wrapper = Cause(
        "slow-wrapper",
        "warning",
        f"The wrapper around the DataLoader takes {duration(_wrapper_s(record))} a batch, "
        f"{share:.0%} of the time.",
        "Move that work into the dataset or the collate, where workers can share it. If it copies "
        "batches to a device, pin them and copy with non_blocking=True.",
        estimated_gain=gain_without(share),
    )
    # The rules see only the DataLoader, and would blame its costliest stage for these waits.
    return wrapper, *(finding for finding in findings if finding.code not in _STAGE_CODES)


def _for_a_function(cause: Cause) -> Cause:
    if cause.code not in _MENDED_BY_WORKERS:
        return cause
    return replace(cause, fix=f"{cause.fix} To get workers, call it from a DataLoader.")


def _for_ray_data(findings: tuple[Cause, ...], log: StepLog) -> tuple[Cause, ...]:
    """Its batches are made in other processes, so the rules cannot tell what makes them slow."""
    kept = tuple(finding for finding in findings if finding.code in _WHATEVER_THE_LOADER)
    share = log.numbers[at.WAIT_S] / log.span_s
    if keeps_up(1 - share):
        return kept
    wait_s = log.numbers[at.WAIT_S] / log.numbers[at.BATCHES]
    slow = Cause(
        "slow-pipeline",
        "warning",
        f"The loop waits {duration(wait_s)} a batch for Ray Data, {share:.0%} of the time.",
        "Print the iterator's stats() after an epoch. If an operator is slow, give it more CPUs, "
        "or materialize() the dataset after it. If formatting or collating is, raise "
        "prefetch_batches.",
        estimated_gain=gain_without(share),
    )
    return slow, *kept


def _rank(record: RankRecord, stages: dict[str, float], node: int | None) -> WatchedRank:
    log, numbers = record.log, record.log.numbers
    device_span_s = log.without_warm_up(numbers[at.DEVICE_SPAN_S])
    return WatchedRank(
        rank=record.snapshot.rank,
        batches=int(numbers[at.BATCHES]),
        samples=int(numbers[at.SAMPLES]) if record.snapshot.counts_samples else None,
        step_s=log.step_s,
        wait_share=numbers[at.WAIT_S] / log.span_s if log.span_s else None,
        wait_s=numbers[at.WAIT_S],
        span_s=log.span_s,
        first_batch_s=numbers[at.FIRST_WAIT_S],
        device_wait_share=numbers[at.DEVICE_WAIT_S] / device_span_s if device_span_s else None,
        timeline=tuple(
            Period(
                end_s=sums[at.BIN_END] - numbers[at.FIRST_ARRIVAL],
                batches=int(sums[at.BIN_BATCHES]),
                wait_s=sums[at.BIN_WAIT_S] / sums[at.BIN_BATCHES],
                step_s=sums[at.BIN_STEP_S] / sums[at.BIN_STEPS] if sums[at.BIN_STEPS] else None,
            )
            for sums in log.bins()
        ),
        epochs=tuple(
            EpochLength(batches, ended, samples if record.snapshot.counts_samples else None)
            for batches, ended, samples in log.epochs()
        ),
        data_parallel_rank=record.snapshot.data_parallel_rank,
        evidence=tuple(record.snapshot.epochs),
        node=node,
        stages=stages,
        forward_s=_usual(log.recent(at.FORWARD)),
        after_backward_s=_usual(log.recent(at.AFTER_BACKWARD)),
        recent_waits_s=tuple(log.recent(at.WAITING)),
    )


def _usual(seconds: list[float]) -> float | None:
    return median(timed) if (timed := list(filter(None, seconds))) else None


def _step_on_the_device(rank: WatchedRank) -> float | None:
    """The part of the host's wait in which the device still worked belongs to the step."""
    if rank.step_s is None or rank.device_wait_share is None:
        return rank.step_s
    return rank.step_s + max(rank.wait_s - rank.device_wait_share * rank.span_s, 0) / rank.batches


def _stages(record: RankRecord, cores: int) -> dict[str, float]:
    if record.snapshot.library or not record.snapshot.profile.recording.totals.batches:
        return {}
    profile = Profile(_profile(record), cores)
    stages = dict(profile.stages)
    if core_wait_s := profile.stages_with_rest(profile.batch_s).get("core_wait"):
        stages["core_wait"] = core_wait_s
    if wrapper_s := _wrapper_s(record):
        stages["wrapper"] = wrapper_s
    wait_s = record.log.numbers[at.WAIT_S] / max(record.log.numbers[at.BATCHES] - 1, 1)
    if (rest_s := wait_s - sum(stages.values())) > max(_NOTABLE_SHARE * wait_s, _LEAST_REST_S):
        stages["unexplained"] = rest_s
    return stages


def _hot_lines(profile: StackProfile) -> Iterator[HotLine]:
    """Yield each stage's hottest line, the costliest stage first."""
    seconds = dict.fromkeys((stack.stage for stack in profile.stacks), 0.0)
    for stack in profile.stacks:
        seconds[stack.stage] += stack.seconds
    total_s = sum(seconds.values())
    for stage in sorted(seconds, key=lambda stage: -seconds[stage]):
        line = hot_line(profile, stage)
        if line and seconds[stage] > max(_FEWEST_SAMPLED_S, _NOTABLE_SHARE * total_s):
            places = [place(line.own)] if line.own else []
            places += [f"{line.inner.library}'s {place(line.inner)}"] if line.inner else []
            share = line.share if line.own else line.inner_share
            yield HotLine(", in ".join(places), stage, share * seconds[stage] / total_s)


def _unchecked(snapshot: Snapshot, judged: bool) -> Iterator[str]:
    if not judged:
        yield f"Its costs: the rules take {_FEWEST_BATCHES} batches beyond each epoch's first."
    elif not snapshot.profile.batches.fields:
        yield "Padding and the make-up of its batches: they are large, on a device, or not arrays."
    if snapshot.in_thread:
        yield (
            "The training loop's own wait: a background thread draws from this loader, and the "
            "waits are that thread's. Name the method that the loop calls, as in --loader "
            "Prefetcher.__next__."
        )
    elif name := snapshot.in_generator:
        yield (
            f"The work of the generator {name}, which draws from it: that counts as part of the "
            f"step. To count it as a wait, give --loader {name}."
        )
