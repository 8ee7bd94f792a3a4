"""Faults in how a loader's processes start, end, and use cores and memory."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from ...probe.readings import Fetcher
from ...settings import Settings
from ...units import duration, size
from ..safety import SAFE_SHARE, queued_batches
from .picture import Picture, Suspicion, gain_without

_NOTABLE_EDGE_S, _NOTABLE_EDGE_SHARE = 0.2, 0.1
_THREADS_FOR_A_CORE = 2.5
_NOTABLE_GROWTH = 16e6
"""In bytes, for one worker. Its allocator and caches warm up by a few million."""


def judge_processes(picture: Picture) -> Iterator[Suspicion]:
    for judge in (_restart, _end, _idle, _oversubscription, _growth, shared_memory_risk):
        yield from judge(picture)


def _restart(picture: Picture) -> Iterator[Suspicion]:
    inside, seen = picture.seen.inside, picture.seen
    wait_s = seen.restart_s - (inside.usual_s if inside else picture.batch_s)
    share = wait_s / picture.epoch_s
    if wait_s < _NOTABLE_EDGE_S or share < _NOTABLE_EDGE_SHARE:
        return
    anew = picture.workers and not seen.stock["persistent_workers"]
    if inside and not anew:
        return
    yield Suspicion(
        "epoch-restart",
        f"Every epoch opens with a wait of {duration(seen.restart_s)}, {share:.0%} of its time"
        + (", while new workers start." if anew else "."),
        "Keep the workers between epochs." if anew else "Keep what it starts alive between epochs.",
        gain_without(share),
        [{"persistent_workers": True}],
    )


def _end(picture: Picture) -> Iterator[Suspicion]:
    wait_s = median([lap.end_s for lap in picture.seen.laps if lap.end_seen] or [0])
    share = wait_s / picture.epoch_s
    if wait_s > _NOTABLE_EDGE_S and share > _NOTABLE_EDGE_SHARE / 2:
        stopping = picture.workers and not picture.seen.stock["persistent_workers"]
        yield Suspicion(
            "slow-epoch-end",
            f"An epoch ends {duration(wait_s)} after its last batch, {share:.0%} of its time.",
            "Look at what runs after the last sample"
            + (
                ", and at what keeps a worker from exiting: torch waits 5 s for each."
                if stopping
                else "."
            ),
            gain_without(share),
            [{"persistent_workers": True}] if stopping else [],
        )


def _idle(picture: Picture) -> Iterator[Suspicion]:
    inside, workers = picture.seen.inside, picture.workers
    if inside is None or workers < 2:
        return
    batches: Counter[int | None] = Counter()
    for fetcher in inside.fetchers:
        batches[fetcher.worker] += fetcher.batches
    working = sum(count > max(batches.values()) / 10 for count in batches.values())
    cores = {core for fetcher in inside.fetchers for core in fetcher.cores}
    if inside.stream and working < workers <= picture.seen.laps[0].batches:
        yield Suspicion(
            "idle-workers",
            f"Only {working} of {workers} workers deliver batches; the others get no shard.",
            "Cut the data into at least as many shards as workers, or start fewer of them.",
            workers / working,
        )
    elif cores and len(cores) <= min(workers, picture.cores) / 2:
        yield Suspicion(
            "idle-workers",
            f"All {workers} workers may run only on core {', '.join(map(str, sorted(cores)))}, "
            f"of {picture.cores} usable ones.",
            "Find what narrows the affinity, often an OpenMP library or a launcher, or widen it "
            "again with os.sched_setaffinity in worker_init_fn.",
            min(workers, picture.cores) / len(cores),
        )


def _oversubscription(picture: Picture) -> Iterator[Suspicion]:
    busy, workers, cores = picture.seen.busy_threads, picture.workers, picture.cores
    if busy < _THREADS_FOR_A_CORE * cores:
        return
    inside = picture.seen.inside
    if inside and inside.waiting_s > inside.computing_s:
        return  # Workers that mostly wait are meant to outnumber the cores.
    fewer: list[Settings] = [{"num_workers": cores}] if workers > cores else []
    yield Suspicion(
        "thread-oversubscription",
        f"On average {busy:.1f} of its threads want a core, and {cores} are usable.",
        "Use no more workers than cores, and one thread in each: torch.set_num_threads(1), "
        "OMP_NUM_THREADS=1, cv2.setNumThreads(0).",
        trials=fewer,
    )


def _growth(picture: Picture) -> Iterator[Suspicion]:
    floor = _NOTABLE_GROWTH + 4 * picture.seen.batches.bytes
    fetchers = picture.seen.inside.fetchers if picture.seen.inside else []
    if climbing := [fetcher for fetcher in fetchers if _climb(fetcher) > floor]:
        worst = max(climbing, key=_climb)
        yield Suspicion(
            "memory-growth",
            f"A worker's private memory climbed by {size(_climb(worst))} over {worst.batches:,} "
            f"batches, and its resident size by {size(max(worst.resident_growth, 0))}.",
            "Reading a Python object after a fork copies its page, so hold large lists and dicts "
            "as arrays, such as RaggedRows of bench_lib.loading. If both climb, something is kept.",
        )


def _climb(fetcher: Fetcher) -> int:
    """Without its largest step, which may be one thing that it loaded."""
    steps = [after - before for before, after in pairwise(fetcher.private_bytes)]
    return sum(steps) if steps and max(steps) < 0.7 * sum(steps) else 0


def shared_memory_risk(picture: Picture) -> Iterator[Suspicion]:
    seen = picture.seen
    queued = queued_batches(seen.stock, seen.length)
    tensors = [field for field in seen.batches.fields if field.storage_bytes]
    needed = queued * sum(field.bytes for field in tensors)
    descriptors = 0 if seen.compact else queued * len(tensors)
    if needed > SAFE_SHARE * seen.free_shared_bytes:
        yield Suspicion(
            "shm-risk",
            f"A full queue of {queued} batches takes {size(needed)} of shared memory, and "
            f"{size(seen.free_shared_bytes)} is free.",
            "Lower num_workers or prefetch_factor, or enlarge /dev/shm (docker's --shm-size).",
        )
    elif descriptors > SAFE_SHARE * seen.most_descriptors:
        yield Suspicion(
            "shm-risk",
            f"A full queue of {queued} batches with {len(tensors)} tensors each holds "
            f"{descriptors:,} descriptors, and the limit is {seen.most_descriptors:,}.",
            "Wrap the collate in CompactCollate of bench_lib.loading, or raise ulimit -n.",
        )
