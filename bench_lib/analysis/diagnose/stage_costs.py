"""Faults in which one stage of making a batch costs too much."""

import math
from collections.abc import Iterator

from ...settings import Settings
from ...units import duration, size
from .picture import Picture, Suspicion, gain_without

_NOTABLE_SHARE = 0.3
_NOTABLE_BATCH_S = 0.001
_NOTABLE_SAMPLE_S = 0.00025
"""Less is 4,000 samples a second from one core, which few models outrun."""
_SLOWEST_SOUND_COLLATE = 2.5e8
"""In bytes a second. Stacking into fresh shared memory is several times faster."""
_MOST_WORKERS = 32


def judge_stages(picture: Picture) -> Iterator[Suspicion]:
    for judge in (_waits, _computes, _collate, _overhead, _stragglers):
        yield from judge(picture)


def more_workers(picture: Picture, wanted: int) -> list[Settings]:
    """If persistence freezes a shuffle, the audit will leave the second."""
    wanted = min(wanted, picture.seen.length or wanted)
    if wanted <= picture.workers:
        return []
    plain: Settings = {"num_workers": wanted}
    short = picture.seen.stock and picture.epoch_s < 10 * wanted / max(picture.workers, 1)
    return [plain | {"persistent_workers": True}, plain] if short else [plain]


def _waits(picture: Picture) -> Iterator[Suspicion]:
    inside = picture.seen.inside
    waiting_s = (
        min(inside.waiting_s, inside.usual_waiting_s) if inside else picture.stages["waiting"]
    )
    cpu_s = max(picture.seen.cpu_s, 1e-6)
    room = picture.batch_s * picture.cores / cpu_s
    if picture.share(waiting_s) < _NOTABLE_SHARE or waiting_s < _NOTABLE_BATCH_S or room < 1.5:
        return
    wanted = math.ceil(picture.cores * (1 + waiting_s / (cpu_s + _NOTABLE_BATCH_S)))
    wanted = min(wanted, max(_MOST_WORKERS // 2, 2 * picture.cores, 2 * picture.workers))
    yield Suspicion(
        "fetch-waits",
        f"Fetching waits {duration(waiting_s)} a batch without using the CPU, "
        f"{picture.share(waiting_s):.0%} of its cost.",
        "Overlap the waits with more workers than cores, or read more in each request.",
        min(room, max(wanted / max(picture.workers, 1), 1.5)),
        more_workers(picture, wanted),
    )


def _computes(picture: Picture) -> Iterator[Suspicion]:
    inside = picture.seen.inside
    cpu_s = inside.computing_s if inside else picture.stages["computing"]
    usual_s = min(cpu_s, inside.usual_s) if inside else cpu_s
    floor_s = max(_NOTABLE_SAMPLE_S * picture.batch_samples, 2 * _NOTABLE_BATCH_S)
    if picture.share(usual_s) < _NOTABLE_SHARE or not (picture.starved or usual_s > floor_s):
        return
    spare = picture.workers < picture.cores
    yield Suspicion(
        "fetch-computes",
        f"Fetching computes for {duration(cpu_s / picture.batch_samples)} a sample, "
        f"{picture.share(cpu_s):.0%} of a batch's cost."
        + picture.hottest("fetch" if inside else "loop"),
        "Make that line cheaper, or do its work once, ahead of time."
        + " Workers spread it over the cores." * spare,
        gain_without(picture.share(cpu_s)),
        more_workers(picture, picture.cores),
    )


def _collate(picture: Picture) -> Iterator[Suspicion]:
    inside, batch_bytes = picture.seen.inside, picture.seen.batches.bytes
    if inside is None or picture.share(seconds := inside.collating_s) < _NOTABLE_SHARE:
        return
    floor_s = 0 if picture.starved else _NOTABLE_BATCH_S
    if seconds > max(floor_s, batch_bytes / _SLOWEST_SOUND_COLLATE):
        yield Suspicion(
            "slow-collate",
            f"Collating {size(batch_bytes)} takes {duration(seconds)}, "
            f"{picture.share(seconds):.0%} of a batch's cost.{picture.hottest('collate')}",
            "Stack arrays whole, as in torch.from_numpy(np.stack(rows)): torch.tensor reads a list "
            "number by number. To pad rows, use bench_lib.loading.CausalBatches or PairBatches.",
            gain_without(picture.share(seconds)),
        )


def _overhead(picture: Picture) -> Iterator[Suspicion]:
    inside = picture.seen.inside
    if inside is None or not picture.workers:
        return
    making_s = inside.waiting_s + inside.computing_s + inside.collating_s
    if picture.share(inside.moving_s) > _NOTABLE_SHARE and making_s < picture.batch_s:
        compact: list[Settings] = [] if picture.seen.compact else [{"handover": "compact"}]
        yield Suspicion(
            "worker-overhead",
            f"Moving a batch out of its worker takes {duration(inside.moving_s)} of CPU time, and "
            f"making it {duration(making_s)}.",
            "Use no workers, larger batches, or CompactCollate of bench_lib.loading.",
            picture.batch_s / (making_s + inside.sampling_s),
            [{"num_workers": 0}, *compact],
            needs_proof=True,
        )


def _stragglers(picture: Picture) -> Iterator[Suspicion]:
    inside, in_order = picture.seen.inside, picture.seen.stock.get("in_order", True)
    if inside is None or not in_order or not 2 <= inside.slow_batches <= inside.batches / 3:
        return
    share = picture.share(inside.slow_excess_s)
    if min(share, picture.seen.long_wait_share) < _NOTABLE_SHARE:
        return
    where = f" (indices {inside.slowest_indices})" if inside.slowest_indices else ""
    deeper = max(8, min(2 * inside.batches // inside.slow_batches, 32))
    trials: list[Settings] = [{"prefetch_factor": deeper}, {"in_order": False}]
    yield Suspicion(
        "stragglers",
        f"{inside.slow_batches} of {inside.batches} batches make {share:.0%} of the cost. Most "
        f"take {duration(inside.usual_s)}, and the slowest{where} {duration(inside.slowest_s)}.",
        "Find what makes those samples slow. A deeper queue lets other workers go on meanwhile; so "
        "does in_order=False, which gives up a reproducible order.",
        gain_without(share),
        trials if picture.workers > 1 else more_workers(picture, 2 * picture.cores),
    )
