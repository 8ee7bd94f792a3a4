"""Makes the profile that a recorder would, from a description of each batch. No clock is read."""

from collections import Counter
from dataclasses import replace

from bench_lib.agent.profile.readings import RawProfile
from bench_lib.agent.profile.recording import (
    MOST_INTERVALS,
    Fetcher,
    Recording,
    SlowBatch,
    Totals,
    halved,
)
from bench_lib.agent.timing.epoch_run import EpochTiming
from bench_lib.core.profile import Frame, Interval, Stack, StackProfile

BATCH_SIZE = 8
GAUGES = {
    "reference_s": 2e-5,
    "memory_bytes": 200e6,
    "descriptors": 20,
    "free_heap_bytes": None,
    "worker_free_heap_bytes": None,
    "worker_memory_bytes": None,
    "worker_private_bytes": None,
    "worker_descriptors": None,
}


def recorded(batches=200, workers=0, step_s=None, epoch=None, facts=None, **figures):
    """Return the profile of `batches` batches, in epochs of `epoch`.

    Each figure is a number, or a function of the batch's number: a gauge, `samples`, or the seconds
    of `sampling`, `waiting`, `computing`, `collating`, `gc`, `consumer` or the consumer's `wait`.
    With `step_s` it is recorded in a training script. `facts` replace fields of the profile.
    """
    totals = Totals(epochs=1 + (batches - 1) // (epoch or batches))
    seen = Recording(totals, longest_epoch=epoch or batches, ended_epochs=totals.epochs - 1)
    for number in range(batches):
        values = {name: f(number) if callable(f) else f for name, f in figures.items()}
        _add_batch(seen, number, Counter(values), max(workers, 1), step_s or 0, epoch or batches)
    timeline = seen.timeline
    while len(timeline) > MOST_INTERVALS:
        timeline = halved(timeline)
    fetchers = [Fetcher(n, batches // workers, [0, 1]) for n in range(workers)]
    seen = replace(
        seen,
        timeline=timeline,
        slowest=sorted(seen.slowest, key=lambda batch: -batch.seconds)[:8],
        fetchers=fetchers or [Fetcher(None, batches, [])],
    )
    pace_s = totals.seconds / totals.samples
    timing = EpochTiming(0, totals.seconds, 0, batches, totals.samples, pace_s, 0, False, True)
    raw = RawProfile(
        seen,
        length=epoch or 10 * batches,
        stock={"num_workers": workers, "prefetch_factor": 2, "persistent_workers": False},
        free_shared_bytes=10**9,
        most_descriptors=1024,
        epochs=[] if step_s else [timing],
    )
    return replace(raw, **(facts or {}))


def _add_batch(seen, number, values, fetchers, step_s, epoch):
    busy_s = values.get("computing", 1e-4) + values["collating"]
    cost_s = busy_s + values["waiting"]
    own_s = values["sampling"] + values["consumer"]
    wait_s = values.get("wait", (cost_s + values["gc"]) / fetchers + own_s)
    samples = values.get("samples", BATCH_SIZE)
    added = {
        "batches": 1,
        "draws": 1,
        "fetches": 1,
        "samples": samples,
        "seconds": wait_s + step_s,
        "wait_s": wait_s,
        "consumer_s": values["consumer"],
        "sampling_s": values["sampling"],
        "waiting_s": values["waiting"],
        "computing_s": busy_s - values["collating"] + values["gc"],
        "collating_s": values["collating"],
        "gc_s": values["gc"],
        "full_collections": values["gc"] > 0,
    }
    for name, amount in added.items():
        setattr(seen.totals, name, getattr(seen.totals, name) + amount)
    seen.waits.add(wait_s)
    seen.costs.add(cost_s)
    seen.sleeps.add(values["waiting"])
    seen.slowest.append(SlowBatch(cost_s, number // epoch, number % epoch, None, [number]))
    gauges = {name: values.get(name, usual) for name, usual in GAUGES.items()}
    sums = wait_s + step_s, wait_s, busy_s, values["waiting"], values["gc"]
    seen.timeline.append(
        Interval(seen.totals.seconds, number // epoch, 1, samples, *sums, **gauges)
    )


def with_recording(raw, **changes):
    return replace(raw, recording=replace(raw.recording, **changes))


def with_stack(raw, stage, *frames):
    """Put all of a stage's time in one stack of `(function, file, line, library)`."""
    stack = Stack(stage, tuple(range(len(frames))), 1.0)
    stacks = StackProfile(tuple(Frame(*frame) for frame in frames), (stack,), 1)
    return with_recording(raw, stacks=stacks)
