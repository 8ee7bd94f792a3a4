"""Faults in the way that a loader reads its bucket."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...agent.profile.readings import RawProfile
from ...core.buckets import Traffic
from ...core.units import duration, size
from ...runner.handle import Subject
from ...system.usage import Usage
from ..audit.walking import EpochLimit, walking
from ..common import conditions
from ..common.bucket_use import FEW_A_SAMPLE, NO_REQUEST, refusals, server_limit, traffic_of
from ..common.safety import queued_batches
from ..engine.budget import Budget
from .profile import Candidate, Profile, Reading, gain_without

_COUNTING_S = 2.0
_FILLING_S = 10.0
"""The longest wait for its workers to fill their queues."""
_TINY_SHARE = 0.9
"""A request that waits this share of its time for the first byte moves 1 MB or less on S3."""
_FEWEST_REQUESTS = 16
_WASTEFUL = 4
"""A decoded sample is seldom smaller than the stored one, and never by chance this much."""
_READ_AGAIN = 2
_NOTABLE_TRANSFER = 0.1
_COSTLY_ANYWAY = 16
"""Latency may hide it on one machine, but many ranks share a network, and bytes are billed."""
_WORTH_MORE_IN_FLIGHT = 1.5
_NEW_CONNECTIONS = 0.8


def count_reading(subject: Subject, raw: RawProfile, profiled: Usage) -> Reading:
    """Count the requests of one epoch, or of its start, from a bucket that answers at once."""
    with walking(subject, Budget(math.inf)) as walker:
        epoch = walker.first_epoch(EpochLimit(seconds=_COUNTING_S))
        walker.trial.tree.wait_until_quiet(_FILLING_S)
        counted = traffic_of(walker.trial.tree)
    left = raw.length - epoch.batches if raw.length else None
    queued = 0 if epoch.ended else queued_batches(raw.stock, left) * epoch.batch_size
    timed = profiled.traffic or Traffic()
    warnings = server_limit(timed, profiled.wall_s, profiled.cpu_s) if timed.count else [NO_REQUEST]
    samples = epoch.samples + queued
    return Reading(timed, counted, samples, epoch.ended, (*refusals(counted, samples), *warnings))


def without_the_server(raw: RawProfile, profiled: Usage) -> RawProfile:
    """Return the profile without the server among the other programs, as the trial saw it."""
    if not (profiled.traffic and raw.other_cpu_share):
        return raw
    return replace(raw, other_cpu_share=conditions.other_cpu_share([profiled]))


def judge_requests(profile: Profile) -> Iterator[Candidate]:
    if (reading := profile.reading) and reading.timed.answered and reading.counted.count:
        for judge in (_tiny, _new_connections, _more_than_used, _listings):
            yield from judge(profile, reading)


def in_flight(profile: Profile, batch_s: float) -> float:
    """Return how many requests must be open at once for a batch in this time, by Little's law."""
    reading = profile.reading
    if not (reading and reading.timed.answered):
        return 0
    request_s = (reading.timed.open_s - reading.timed.late_s) / reading.timed.answered
    return reading.per_sample * profile.batch_samples * request_s / batch_s


def needed_in_flight(profile: Profile) -> int | None:
    """Return how many requests must be open at once to keep up with the step, if there is one."""
    return math.ceil(in_flight(profile, profile.step_s)) or None if profile.step_s else None


def too_few_in_flight(profile: Profile, waiting: Candidate) -> Candidate:
    """Restate a loader's waiting in terms of its requests, where those are what it waits for."""
    now = in_flight(profile, profile.batch_s)
    fastest_s = max(profile.raw.cpu_s / profile.capacity, 1e-6)
    needed = math.ceil(in_flight(profile, profile.step_s or fastest_s))
    # Its requests may account for little of the wait, as with a sleep or a lock.
    if now < max(profile.workers, 1) / 5 or needed < _WORTH_MORE_IN_FLIGHT * now:
        return waiting
    aim = "keep up with the step" if profile.step_s else "keep this machine's cores busy"
    return Candidate(
        "few-in-flight",
        f"It keeps {now:.1f} requests in flight, and it takes {needed:,} to {aim}. "
        + waiting.message,
        "Fetch a batch's objects side by side, with a pool of threads in `__getitems__`, or read "
        "the next shards ahead. Give the client's pool as many connections.",
        max(min(needed / now, profile.batch_s / fastest_s), waiting.gain or 1),
        waiting.trials,
        counts={"in_flight": round(now), "needed_in_flight": needed},
        hints=waiting.hints,
    )


def _tiny(profile: Profile, reading: Reading) -> Iterator[Candidate]:
    timed, counted = reading.timed, reading.counted
    waiting = timed.first_byte_s / timed.open_s
    many = counted.count >= _FEWEST_REQUESTS and reading.per_sample > FEW_A_SAMPLE
    if many and waiting > _TINY_SHARE and (gain := _gain_without_waiting(profile)):
        yield Candidate(
            "tiny-requests",
            f"Its requests, {reading.per_sample:.2g} a sample, bring "
            f"{size(counted.bytes / counted.count)} each. One takes "
            f"{duration(timed.open_s / timed.answered)}, {waiting:.0%} of it for the first byte.",
            "Pack the samples into shards, and read those in order or in ranges of 8 MB or more.",
            gain,
            counts={"requests": counted.count, "samples": reading.samples},
        )


def _new_connections(profile: Profile, reading: Reading) -> Iterator[Candidate]:
    counted = reading.counted
    # Requests that are open side by side each need a connection, whatever the client.
    needed = 2 * max(in_flight(profile, profile.batch_s), profile.workers)
    # A client that is made for each sample may ask twice, as `download_file` does.
    chances = min(counted.count, reading.samples)
    often = counted.connections > max(_NEW_CONNECTIONS * chances, _FEWEST_REQUESTS, needed)
    if often and reading.per_sample > FEW_A_SAMPLE:
        yield Candidate(
            "new-connections",
            f"It opened {counted.connections:,} connections for {counted.count:,} requests. On a "
            "real bucket each costs a TCP and a TLS handshake too, which are not simulated.",
            "Make one client in each worker and keep it, and read each body to its end.",
            counts={"connections": counted.connections, "requests": counted.count},
        )


def _more_than_used(profile: Profile, reading: Reading) -> Iterator[Candidate]:
    counted = reading.counted
    used = profile.raw.batches.bytes / profile.batch_samples * reading.samples
    # A stream that was stopped early holds the rest in its buffers.
    all_seen = reading.ended or bool(profile.raw.stock and not profile.raw.stream)
    unused = counted.bytes / used if all_seen and used else 1
    again = counted.bytes / (counted.distinct_bytes or counted.bytes or 1)
    signs = [f"That is {unused:.0f} times what a sample holds."] * (unused > _WASTEFUL)
    signs += [f"It read each byte {again:.1f} times within one epoch."] * (again > _READ_AGAIN)
    factor = max(unused, again)
    timed = reading.timed
    transfer = 1 - timed.first_byte_s / timed.open_s
    if signs and (transfer > _NOTABLE_TRANSFER or factor > _COSTLY_ANYWAY):
        yield Candidate(
            "over-read",
            f"It reads {size(counted.bytes / reading.samples)} for a sample. {' '.join(signs)}",
            "Ask for the range or the columns that are used, and turn read-ahead off for random "
            "access (in s3fs, cache_type='none'). Let each worker read only its own shards.",
            gain_without(transfer * (1 - 1 / factor)),
            counts={"bytes": counted.bytes, "samples": reading.samples},
        )


def _listings(profile: Profile, reading: Reading) -> Iterator[Candidate]:
    times = reading.counted.most_alike_listings
    if times >= max(profile.workers, 2):
        who = "Every worker lists the bucket" if profile.workers > 1 else "It lists the bucket"
        yield Candidate(
            "repeated-listing",
            f"{who}: the same listing was asked for {times:,} times in one epoch. A listing "
            "takes one request after another, for each 1,000 keys.",
            "List once, in the dataset's `__init__`, or keep an index file in the bucket.",
            counts={"listings": reading.counted.listings, "alike": times},
        )


def _gain_without_waiting(profile: Profile) -> float | None:
    """Return the gain if the cores were the only limit, or None if they nearly are."""
    room = profile.batch_s * min(profile.capacity, max(profile.workers, 1)) / profile.raw.cpu_s
    return room if room > _WORTH_MORE_IN_FLIGHT else None
