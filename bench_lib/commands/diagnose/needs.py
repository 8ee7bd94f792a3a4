"""Predicts what it takes to feed a training step: workers, cores, bandwidth and memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...core.model import Needs
from ...core.units import duration, long_duration, size
from ...core.wording import command
from ...runner.handle import Subject
from ...stats import capacity_model
from ...stats.capacity_model import BatchCosts
from ..common import conditions
from ..common.capacity import Capacity, measure_capacity, with_shards_counted
from ..common.entries import CASE_ERRORS
from ..common.projector import TARGET_UTILISATION
from ..common.safety import queued_batches
from .leaks import judge_leaks
from .over_time import epoch_slowdown
from .profile import Profile

_PROBE_SHARE = 0.03
_LONGEST_PROBE_S = 1.5
_FEWEST_PROBED_BATCHES = 4
_ALWAYS_AFFORDABLE_S = 3.0
_FEWEST_READ_BYTES = 1024
"""For a batch. Reading the clocks accounts for a few hundred."""
_COUNTLESS = 10**9
_DISAGREEING = 0.1
"""In the busy share. The model's median error is 4%, so a wider gap needs a reason."""


def predict_needs(
    subject: Subject, profile: Profile, ranks: int, seconds_left: float
) -> Needs | None:
    """Return the needs of `ranks` like the profiled one, or None without a step.

    The profile gives the cost of a fetch. One more short trial, with workers, gives the rest.
    """
    if not (step_s := profile.step_s):
        return None
    capacity = Capacity(BatchCosts(profile.batch_samples, 0, 0), None)
    seconds_left = max(seconds_left, _ALWAYS_AFFORDABLE_S)
    if _FEWEST_PROBED_BATCHES * profile.batch_s * max(profile.workers, 1) < seconds_left:
        with suppress(*CASE_ERRORS):
            seconds = min(_PROBE_SHARE * seconds_left, _LONGEST_PROBE_S)
            capacity = measure_capacity(subject, profile.workers, seconds)
    capacity = replace(capacity, costs=_with_profiled_fetch(capacity.costs, profile))
    wanted = capacity_model.workers_to_feed(capacity.costs, step_s, TARGET_UTILISATION)
    needs = needs_of(with_shards_counted(capacity, subject, wanted), profile, ranks)
    return with_leaks(needs, profile)


def with_leaks(needs: Needs, profile: Profile) -> Needs:
    """Add what the loader leaks to its memory, and say when the free memory runs out."""
    assert profile.step_s
    leaks = [leak.counts for leak in judge_leaks(profile) if "bytes_per_batch" in leak.counts]
    # More workers share the batches, so together they leak as much for each.
    per_batch = needs.ranks * sum(leak["bytes_per_batch"] * leak["processes"] for leak in leaks)
    if not per_batch:
        return needs
    per_s = per_batch * needs.accelerator_utilisation / profile.step_s
    start = needs.memory_bytes
    batches = profile.epoch_batches
    memory = start + per_batch * batches if start and batches else None
    said = [f"Fed like this, it leaks {size(per_s)}/s."]
    if start and memory:
        said.append(f"The memory is for the end of the first epoch; it starts at {size(start)}.")
    elif start:
        said.append(f"The memory starts at {size(start)}, and the epoch has no known end.")
    lasts_s = None
    if free := profile.free_memory_bytes:
        room = max(free - (start or 0), 0)
        lasts_s = room / per_s
        outlook = (
            f"The {size(free)} that are free here run out after about {long_duration(lasts_s)}"
        )
        freed = all(leak["freed_each_epoch"] for leak in leaks)
        if freed and batches and per_batch * batches < room:
            outlook += " of one epoch. This loader's epochs end sooner, which frees the leak"
        said.append(f"{outlook}." if room else f"Only {size(free)} are free here.")
    return replace(
        needs,
        memory_bytes=memory,
        leaked_bytes_per_s=per_s,
        out_of_memory_s=lasts_s,
        notes=(" ".join(said), *needs.notes),
    )


def beside_the_measured(needs: Needs, profile: Profile, busy: float | None) -> Needs:
    """Say why the predicted busy share is not the one that was found, where they differ."""
    if needs.limit and profile.unclocked_s:  # The model's costs include their own clocks.
        needs = replace(needs, limit=max(needs.limit, profile.batch_samples / profile.unclocked_s))
    if busy is None or abs(needs.accelerator_utilisation - busy) < _DISAGREEING:
        return needs
    if needs.workers != profile.workers:
        why = f"is with num_workers={profile.workers}, and this prediction with {needs.workers}"
    else:
        why = (
            "is with as many workers, so go by that. The prediction leaves out the start and end "
            "of epochs, uneven batches, and waits for a core or a lock"
        )
    note = f"The busy share of {busy:.0%} above {why}."
    if needs.cores / needs.ranks > profile.capacity:
        note += " This machine has too few cores to reach it."
    return replace(needs, notes=(note, *needs.notes))


def needs_of(capacity: Capacity, profile: Profile, ranks: int) -> Needs:
    """Work out the needs from the costs, without running anything."""
    assert profile.step_s
    costs = capacity.costs
    if reading := profile.reading:
        costs = replace(
            costs, read_bytes=reading.counted.bytes / reading.samples * profile.batch_samples
        )
    workers = capacity_model.workers_to_feed(costs, profile.step_s, TARGET_UTILISATION)
    pace_s = capacity_model.pace_s(costs, workers, math.inf, profile.step_s)
    reads_seen = costs.read_bytes >= _FEWEST_READ_BYTES
    batch_bytes = profile.raw.batches.bytes or costs.batch_bytes
    memory = capacity.memory_bytes(workers) if costs.worker_bytes or not workers else None
    queued = queued_batches(profile.raw.stock | {"num_workers": workers}, profile.raw.length)
    limit = None
    if costs.consumer_s is not None:
        fastest_s = min(capacity_model.pace_s(costs, n, math.inf) for n in (0, _COUNTLESS))
        limit = costs.samples / fastest_s
    return Needs(
        ranks=ranks,
        workers=workers,
        cores=ranks * costs.cpu_s(workers) / pace_s,
        mb_per_s=ranks * (costs.read_bytes if reads_seen else batch_bytes) / pace_s / 1e6,
        memory_bytes=None if memory is None else ranks * (memory + queued * batch_bytes),
        limit=limit,
        accelerator_utilisation=profile.step_s / pace_s,
        notes=tuple(_notes(costs, profile, workers, reads_seen)),
    )


def _with_profiled_fetch(costs: BatchCosts, profile: Profile) -> BatchCosts:
    """Return the costs with the profile's fetch, which was watched longer and later."""
    stages = profile.stages
    slowdown = epoch_slowdown(profile)
    factor = slowdown.mean_over_seen if slowdown else 1
    waiting_s = stages.get("fetch_waiting", stages.get("waiting", 0))
    fetching_s = stages.get("fetch_computing", stages.get("computing", 0))
    # The profile's collation includes its waits, and lacks shared memory if it ran no worker.
    collating_s = costs.collating_s or stages.get("collation", 0)
    collate_waiting_s = max(stages.get("collation", 0) - collating_s, 0)
    profiled = replace(
        costs,
        waiting_s=factor * waiting_s + collate_waiting_s,
        computing_s=factor * fetching_s + collating_s,
    )
    # From outside, the profile misses whatever the loader's own threads overlap.
    return profiled if profile.raw.times or profiled.fetch_s > costs.fetch_s else costs


def _notes(costs: BatchCosts, profile: Profile, workers: int, reads_seen: bool) -> Iterator[str]:
    assert profile.step_s
    cores = conditions.cores_on_offer()
    yield (
        f"These are predictions from one rank on {cores}, and more cores are untested. "
        "They leave out the cores and memory that the training itself uses."
    )
    slowest_s = profile.step_s / TARGET_UTILISATION
    if costs.shards and workers == costs.shards and costs.fetch_s / workers > slowest_s:
        yield (
            f"The stream has work for only {costs.shards} of a rank's workers, and the step needs "
            f"{math.ceil(costs.fetch_s / slowest_s)}. "
            "Cut the data into more shards: one for each worker of each rank."
        )
    elif costs.stream and workers:
        yield (
            "Each worker of each rank needs its own shard of the stream. "
            f"{command('audit')} checks that they get one."
        )
    if workers and costs.consumer_s and profile.step_s + costs.consumer_s > slowest_s:
        yield (
            f"The training process itself spends {duration(costs.consumer_s)} on each batch. "
            "Workers cannot take over that time, so the accelerator waits for it."
        )
    if workers and costs.handover_s > costs.fetch_s / 2:
        yield (
            "Much of the cost is moving batches from the workers to the training process, which "
            "changes with the number of cores and workers. "
            f"These figures may be far too hopeful: measure them with {command('tune')}."
        )
    if profile.raw.times is None:
        yield (
            "No DataLoader was found in the loader, so read each worker here as one more batch "
            "being fetched at the same time."
        )
    elif costs.consumer_s is None:
        yield (
            "The loader was not run with workers, so the time to receive a batch from one is "
            "left out."
        )
    if not reads_seen:
        yield (
            "No file reads were seen, so the bandwidth is that of the delivered batches. "
            "Your storage may have to give more or less."
        )
