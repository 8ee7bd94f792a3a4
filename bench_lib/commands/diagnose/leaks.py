"""Faults in which memory or descriptors keep growing, in the main process or in its workers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from ...agent.profile.timeline_trends import Climb, Gauge, climb_in_an_epoch, climb_of, rise_of
from ...core.profile import Interval
from ...core.units import long_duration, size
from ...stats.drift import leaks_descriptors, leaks_memory
from ..common.safety import queued_batches
from .profile import Candidate, Profile

_MAIN = "the main process"
_WORKER = "each worker"
_LET_GO = (
    "Let go of each batch once it is used. itertools.cycle stores its whole first pass: "
    "to go on for ever, write `while True: yield from loader`."
)


def judge_leaks(profile: Profile) -> Iterator[Candidate]:
    for judge in (_memory, _copied_pages, _descriptors):
        yield from judge(profile)


def _is_leak(profile: Profile, rise: float) -> bool:
    raw = profile.raw
    # CompactCollate's segments are mapped one by one as the queue first fills, and then stay.
    pooled = queued_batches(raw.stock, raw.length) + 2 * profile.workers if raw.compact else 0
    return leaks_memory([rise], in_batches=(4 + pooled) * raw.batches.bytes)


def _past_warm_up(profile: Profile, climb: Climb) -> float:
    """A model's gradients, optimizer state and buffers take their memory in a few large steps."""
    return min(climb.rise, climb.lasting_rise) if profile.in_training else climb.rise


def _in_use(timeline: list[Interval], gauge: Gauge, free: str) -> list[Interval]:
    """In a short run, leave out what was freed: a heap of large blocks spreads, then settles."""
    read = [(part, getattr(part, gauge), getattr(part, free)) for part in timeline]
    if any(held and kept is None for _, held, kept in read):
        return timeline
    return [replace(part, **{gauge: held and held - kept}) for part, held, kept in read]


def _climb_in_main(profile: Profile) -> Climb | None:
    timeline = profile.raw.recording.timeline
    return climb_of(_in_use(timeline, "memory_bytes", "free_heap_bytes"), "memory_bytes")


def _climb_in_workers(profile: Profile, timeline: list[Interval], gauge: Gauge) -> Climb | None:
    """New workers start with all that the main process holds by then, which is not their growth."""
    if profile.in_training and not profile.raw.stock.get("persistent_workers"):
        return climb_in_an_epoch(timeline, gauge)
    return climb_of(timeline, gauge)


def _memory(profile: Profile) -> Iterator[Candidate]:
    timeline = profile.raw.recording.timeline
    main = _climb_in_main(profile)
    in_use = _in_use(timeline, "worker_memory_bytes", "worker_free_heap_bytes")
    worker = _climb_in_workers(profile, in_use, "worker_memory_bytes")
    grown = rise_of(timeline, "memory_bytes")
    if main and _is_leak(profile, _past_warm_up(profile, main)):
        yield _leak(profile, main, _MAIN, 1)
    elif profile.raw.keeps_batches and _is_leak(profile, grown):
        yield Candidate(
            "memory-leak",
            f"The main process grew by {size(grown)} over a pass, and still holds the batches that "
            "it delivered. It needs memory for the whole dataset.",
            _LET_GO,
            counts={"bytes": round(grown)},
        )
    if worker and _is_leak(profile, worker.rise):
        yield _leak(profile, worker, _WORKER, max(profile.workers, 1))


def _leak(profile: Profile, climb: Climb, where: str, processes: int) -> Candidate:
    if where == _MAIN and profile.raw.keeps_batches:
        fix = _LET_GO
    else:
        kept = "the loader and the training loop keep" if where == _MAIN else "the dataset keeps"
        fix = (
            f"Look at what {kept} from each batch, such as a list or a cache with no limit. "
            "tracemalloc shows the lines that allocate it."
        )
    freed = climb.resets or (where == _WORKER and not profile.raw.stock.get("persistent_workers"))
    outlook = _outlook(profile, climb, processes)
    if outlook and freed:
        outlook += " The end of an epoch frees it, if that comes first."
    ending = "until each epoch ended" if climb.resets else "and had not levelled off"
    return Candidate(
        "memory-leak",
        f"Memory in {where} grew by {size(climb.rise)} over {climb.batches:,} batches, "
        f"{size(climb.per_batch)} a batch, {ending}.{outlook}",
        fix,
        counts={
            "bytes": round(climb.rise),
            "bytes_per_batch": round(climb.per_batch),
            "processes": processes,
            "freed_each_epoch": int(freed),
        },
    )


def _outlook(profile: Profile, climb: Climb, processes: int) -> str:
    """Say where the growth leads, at the pace of the training step if that is known."""
    if climb.resets:
        return ""
    per_batch = climb.per_batch * processes
    said = ""
    if profile.epoch_batches and climb.batches < profile.epoch_batches:
        said = f" That makes {size(per_batch * profile.epoch_batches)} in an epoch."
    if profile.free_memory_bytes:
        batch_s = max(climb.seconds / climb.batches, profile.step_s or 0)
        seconds = profile.free_memory_bytes / per_batch * batch_s
        said += f" At this pace it runs out of memory after about {long_duration(seconds)}."
    return said


def _copied_pages(profile: Profile) -> Iterator[Candidate]:
    """Find private memory that grows while the resident size does not: pages copied on write."""
    timeline = profile.raw.recording.timeline
    readings = [
        (part.worker_private_bytes, part.worker_memory_bytes)
        for part in timeline
        if part.epoch == timeline[0].epoch
    ]
    shared = [resident - private for private, resident in readings if private and resident]
    # The shared part only ever shrinks, as pages are copied, whatever the allocator does.
    steps = sorted((before - after for before, after in pairwise(shared)), reverse=True)
    # Each worker may copy much just once, as its first full garbage collection does.
    if _is_leak(profile, sum(steps[max(min(profile.workers, len(steps) // 2), 1) :])):
        batches = sum(part.batches for part in timeline if part.epoch == timeline[0].epoch)
        yield Candidate(
            "memory-growth",
            f"Each worker copied {size(sum(steps))} of the main process's memory over "
            f"{batches:,} batches.",
            "Reading a Python object after a fork copies its page, so hold large lists and dicts "
            "as arrays, such as RaggedRows of bench_lib.loading.",
        )


def _descriptors(profile: Profile) -> Iterator[Candidate]:
    timeline = profile.raw.recording.timeline
    main = climb_of(timeline, "descriptors")
    worker = _climb_in_workers(profile, timeline, "worker_descriptors")
    closing = "Close each file that is opened, in a `with` block, or keep a bounded number open."
    keeping = (
        "A tensor from a worker holds a descriptor for as long as it lives, so keep a .clone() of "
        "it, or a number. "
    )
    if main and leaks_descriptors([main.rise]):
        fix = keeping + closing if profile.workers else closing
        yield _descriptor_leak(profile, main, _MAIN, fix)
    if worker and leaks_descriptors([worker.rise]):
        yield _descriptor_leak(profile, worker, "a worker", closing)


def _descriptor_leak(profile: Profile, climb: Climb, where: str, fix: str) -> Candidate:
    message = (
        f"Open descriptors in {where} rose to {climb.level:,.0f} over {climb.batches:,} batches, "
        f"{climb.per_batch:.2g} a batch."
    )
    counts = {"descriptors": round(climb.level)}
    if limit := profile.raw.most_descriptors:
        counts["limit_batch"] = _batch_at(climb, limit)
        message += f" The limit of {limit:,} is reached at batch {counts['limit_batch']:,}"
        if climb.resets and counts["limit_batch"] > climb.batches:
            message += " of a longer epoch; they are freed as each epoch begins"
        message += "."
        if limit > 1024 > climb.level - climb.rise:
            message += f" Under the usual ulimit -n 1024 it is batch {_batch_at(climb, 1024):,}."
    return Candidate("descriptor-leak", message, fix, counts=counts)


def _batch_at(climb: Climb, limit: int) -> int:
    return max(round(climb.batches + (limit - climb.level) / climb.per_batch), 1)
