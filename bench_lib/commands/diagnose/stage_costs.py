"""Faults in which one stage of making a batch costs too much."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...core.settings import Settings
from ...core.units import duration, size
from ..common import conditions
from .known_causes import collate_cause, in_default_collate, known_cause, needless_work
from .media_causes import program_for_each_sample
from .over_time import epoch_slowdown, sampler_for_each_batch
from .profile import Candidate, Profile, gain_without
from .requests import too_few_in_flight

_NOTABLE_SHARE = 0.3
_NOTABLE_BATCH_S = 0.001
_NOTABLE_SAMPLE_S = 0.00025
"""Less is 4,000 samples a second from one core, which few models outrun."""
_SLOWEST_SOUND_COLLATE = 2.5e8
"""In bytes a second. Stacking into fresh shared memory is several times faster."""
_STOCK_COLLATE_SAMPLE_S = 0.00005
"""torch's own collate takes 4 to 15 µs for a sample of a few small fields, whatever their bytes."""
_LARGE_BATCH_BYTES = 2**19
_MOST_WORKERS = 32
_SLOW_FACTOR = 5
_SLOW_FLOOR_S = 0.015
_LONG_WAIT_FACTOR = 3
_SPREAD = "Workers spread it over the cores."


def judge_stages(profile: Profile) -> Iterator[Candidate]:
    for judge in (_waits, _computes, _collate, _overhead, _stragglers):
        yield from judge(profile)


def more_workers(profile: Profile, wanted: int) -> list[Settings]:
    """Return the settings that raise the workers to `wanted`, with persistence if epochs are short.

    Persistence can freeze a shuffle, so the plain setting is there for the audit to fall back on.
    """
    wanted = min(wanted, profile.raw.length or wanted)
    if wanted <= profile.workers:
        return []
    plain: Settings = {"num_workers": wanted}
    short = profile.raw.stock and profile.epoch_s < 10 * wanted / max(profile.workers, 1)
    return [plain | {"persistent_workers": True}, plain] if short else [plain]


def _hints(trials: list[Settings], **hints: str) -> dict[str, str]:
    """Return the hints whose settings are among the trials."""
    return {key: hint for key, hint in hints.items() if any(key in trial for trial in trials)}


def costliest_stage(profile: Profile) -> Candidate:
    """Name the costliest stage and a next move, for a starved step that no rule has explained."""
    stages = dict(profile.stages)
    name = max(stages, key=stages.__getitem__)
    seconds = stages[name]
    if name == "sampling":
        return sampler_for_each_batch(profile, seconds, profile.share(seconds))
    describe = {
        "waiting": _waiting,
        "fetch_waiting": _waiting,
        "collation": _collating,
        "handover": _moving,
        "other": _wrapping,
    }
    found = describe.get(name, _computing)(profile, seconds)
    return replace(found, needs_proof=False, gain=max(found.gain or 1, 1.05))


def _waits(profile: Profile) -> Iterator[Candidate]:
    sleeps = profile.raw.recording.sleeps
    # A stream waits for its bucket only once a shard, which a median leaves out.
    usual_s = sleeps.mean if profile.reading else min(sleeps.mean, sleeps.median)
    waiting_s = usual_s if profile.raw.times else profile.stages["waiting"]
    notable = profile.share(waiting_s) >= _NOTABLE_SHARE and waiting_s >= _NOTABLE_BATCH_S
    has_room = _room(profile) >= 1.5 and not _may_wait_for_a_core(profile)
    # Waiting for a decoder's process is a fault even when such processes fill the cores.
    if notable and (has_room or program_for_each_sample(profile)):
        yield _waiting(profile, waiting_s)


def _may_wait_for_a_core(profile: Profile) -> bool:
    """Say whether a fetch sleeps on threads of its own, which on a busy machine queue unseen."""
    totals = profile.raw.recording.totals
    busy = conditions.busy_machine(profile.raw.other_cpu_share)
    return bool(busy) and totals.helpers_s > totals.waiting_s / 8


def _room(profile: Profile) -> float:
    """Return by what factor the rate could rise before the cores are full."""
    return profile.batch_s * profile.capacity / max(profile.raw.cpu_s, 1e-6)


def _waiting(profile: Profile, seconds: float) -> Candidate:
    wanted = math.ceil(profile.capacity * (1 + seconds / (profile.raw.cpu_s + _NOTABLE_BATCH_S)))
    wanted = min(wanted, max(_MOST_WORKERS // 2, 2 * profile.cores, 2 * profile.workers))
    trials = more_workers(profile, wanted)
    waiting = Candidate(
        "fetch-waits",
        f"Fetching waits {duration(seconds)} a batch without using the CPU, "
        f"{profile.cost_text(seconds)}.",
        program_for_each_sample(profile) or "If it waits for storage, read more in each request.",
        min(_room(profile), max(wanted / max(profile.workers, 1), 1.5)),
        trials,
        hints=_hints(trials, num_workers="Overlap the waits with more workers."),
    )
    return too_few_in_flight(profile, waiting)


def _computes(profile: Profile) -> Iterator[Candidate]:
    times = profile.raw.times
    cpu_s = times.computing_s if times else profile.stages["computing"]
    usual_s = min(cpu_s, profile.raw.recording.costs.median) if times else cpu_s
    floor_s = max(_NOTABLE_SAMPLE_S * profile.batch_samples, 2 * _NOTABLE_BATCH_S)
    if needless_work(profile, "fetch" if times else "loop"):
        # The mean counts, since the garbage that it makes is collected in a few batches.
        usual_s = cpu_s
        floor_s = min(_NOTABLE_SAMPLE_S * profile.batch_samples, 2 * _NOTABLE_BATCH_S)
    if profile.share(usual_s) >= _NOTABLE_SHARE and (profile.starved or usual_s > floor_s):
        yield _computing(profile, cpu_s)


def _computing(profile: Profile, seconds: float) -> Candidate:
    stage = "fetch" if profile.raw.times else "loop"
    fix = known_cause(profile, stage) or "Make that cheaper, or do its work once, ahead of time."
    trials = _workers_to_compute(profile)
    return Candidate(
        "fetch-computes",
        f"Fetching computes for {duration(seconds / profile.batch_samples)} a sample, "
        f"{profile.cost_text(seconds)}.{profile.hottest(stage)}",
        fix,
        gain_without(profile.share(seconds)),
        trials,
        hints=_hints(trials, num_workers=_SPREAD),
    )


def _workers_to_compute(profile: Profile) -> list[Settings]:
    """Return the settings with a worker for each core, unless all cores on offer are at work."""
    at_work = profile.workers or (0 if profile.starved and profile.capacity >= 1 else 1)
    return more_workers(profile, profile.cores) if at_work < profile.capacity else []


def _collate(profile: Profile) -> Iterator[Candidate]:
    times = profile.raw.times
    if times is None or profile.share(times.collating_s) < _NOTABLE_SHARE:
        return
    floor_s = 0 if profile.starved else _NOTABLE_BATCH_S
    if times.collating_s > max(floor_s, _sound_collate_s(profile)):
        yield _collating(profile, times.collating_s)


def _sound_collate_s(profile: Profile) -> float:
    """Return the most that collating takes if nothing is wrong with it."""
    copying_s = profile.raw.batches.bytes / _SLOWEST_SOUND_COLLATE
    if in_default_collate(profile) and not collate_cause(profile):
        return copying_s + _STOCK_COLLATE_SAMPLE_S * profile.batch_samples
    return copying_s


def _collating(profile: Profile, seconds: float) -> Candidate:
    batch_bytes = profile.raw.batches.bytes
    if seconds <= batch_bytes / _SLOWEST_SOUND_COLLATE:
        usual = "That is the speed of copying, so make the batch smaller, as with a narrower dtype."
    elif cause := collate_cause(profile):
        usual = cause
    elif in_default_collate(profile):
        usual = (
            "The default collate handles each field of each sample by itself. To go faster, fetch "
            "a whole batch with one index into each array."
        )
    else:
        usual = "Make that cheaper, or do its work once, ahead of time."
    if profile.raw.batches.padding and not in_default_collate(profile):
        usual += " To pad rows, there are bench_lib.loading.CausalBatches and PairBatches."
    trials = _workers_to_compute(profile) if profile.starved else []
    return Candidate(
        "slow-collate",
        f"Collating {size(batch_bytes) if batch_bytes else 'a batch'} takes {duration(seconds)}, "
        f"{profile.cost_text(seconds)}.{profile.hottest('collate')}",
        known_cause(profile, "collate") or usual,
        gain_without(profile.share(seconds)),
        trials,
        hints=_hints(trials, num_workers=_SPREAD),
    )


def _overhead(profile: Profile) -> Iterator[Candidate]:
    times = profile.raw.times
    if times is None or not profile.workers:
        return
    filling_s = _filling_segments_s(profile)
    notable = profile.share(times.moving_s + filling_s) > _NOTABLE_SHARE
    if notable and (filling_s or _making_s(profile) < profile.batch_s):
        yield _moving(profile, times.moving_s)


def _filling_segments_s(profile: Profile) -> float:
    """Return the time of a collation that is mostly page faults in fresh shared memory, or 0."""
    raw = profile.raw
    batch_bytes = raw.batches.bytes
    if raw.times is None or raw.compact or batch_bytes < _LARGE_BATCH_BYTES:
        return 0
    seconds = raw.times.collating_s
    return seconds if seconds <= batch_bytes / _SLOWEST_SOUND_COLLATE else 0


def _making_s(profile: Profile) -> float:
    return sum(profile.stages[name] for name in ("fetch_waiting", "fetch_computing", "collation"))


def _moving(profile: Profile, seconds: float) -> Candidate:
    making_s = _making_s(profile)
    # Time beyond all of its work went on waiting for a core, which no hand-over explains.
    now_s = min(profile.batch_s, sum(profile.stages.values()))
    gain = now_s / max(making_s + profile.stages["sampling"], 1e-9)
    message = (
        f"Moving a batch out of its worker takes {duration(seconds)} of CPU time, and making it "
        f"{duration(making_s)}."
    )
    fix = "Larger batches spread the fixed cost of a hand-over."
    if filling_s := _filling_segments_s(profile):
        gain = max(gain, gain_without(profile.share(seconds + filling_s / 2)))
        message += (
            f" Of that, {duration(filling_s)} go on collating {size(profile.raw.batches.bytes)} "
            "into fresh memory."
        )
        fix = "Make the batch smaller, as with a narrower dtype."
    trials: list[Settings] = []
    if not filling_s or making_s - filling_s < profile.batch_s:
        trials.append({"num_workers": 0})
    if not profile.raw.compact:
        trials.append({"handover": "compact"})
    hints = _hints(
        trials,
        num_workers="Without workers there is no hand-over.",
        handover="CompactCollate of bench_lib.loading makes it cheaper.",
    )
    return Candidate("worker-overhead", message, fix, gain, trials, needs_proof=True, hints=hints)


def _wrapping(profile: Profile, seconds: float) -> Candidate:
    return Candidate(
        "slow-wrapper",
        f"The code around the DataLoader takes {duration(seconds)} a batch, "
        f"{profile.cost_text(seconds)}.{profile.hottest('loop')}",
        "Move that work into the dataset or the collate, where workers can share it.",
        gain_without(profile.share(seconds)),
    )


def _stragglers(profile: Profile) -> Iterator[Candidate]:
    recording = profile.raw.recording
    batches = recording.totals.fetches
    usual_s = recording.costs.median
    slow, slow_s = recording.costs.above(max(_SLOW_FACTOR * usual_s, usual_s + _SLOW_FLOOR_S))
    in_order = profile.raw.stock.get("in_order", True)
    if not in_order or not 2 <= slow <= batches / 3 or profile.head_start:
        return
    excess_s = (slow_s - slow * usual_s) / batches
    share = profile.share(excess_s)
    _, long_waits_s = recording.waits.above(_LONG_WAIT_FACTOR * recording.waits.mean)
    if share < _NOTABLE_SHARE or long_waits_s < _NOTABLE_SHARE * recording.totals.wait_s:
        return
    if epoch_slowdown(profile):  # Its late batches are the slow ones.
        return
    slowest = recording.slowest[0]
    listed = ", ".join(map(str, slowest.indices[:4]))
    if len(slowest.indices) > 4:
        listed += ", ..."
    where = f" (indices {listed})" if listed else ""
    deeper = max(8, min(2 * batches // slow, 32))
    trials: list[Settings] = [{"prefetch_factor": deeper}, {"in_order": False}]
    if profile.workers < 2:
        trials = more_workers(profile, 2 * profile.cores)
    yield Candidate(
        "stragglers",
        f"{slow:,} of {batches:,} batches add {profile.cost_text(excess_s)}. Most take "
        f"{duration(usual_s)}, and the slowest{where} {duration(slowest.seconds)}.",
        "Find what makes those samples slow.",
        gain_without(share),
        trials,
        counts={"batches": batches, "slow": int(slow)},
        hints=_hints(
            trials,
            num_workers="With more workers, the others go on meanwhile.",
            prefetch_factor="A deeper queue lets other workers go on meanwhile.",
            in_order="in_order=False lets their batches pass, and gives up a reproducible order.",
        ),
    )
