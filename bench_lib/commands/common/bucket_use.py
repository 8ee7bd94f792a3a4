"""What a trial asks of its bucket, as figures and as warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.buckets import Requests, Traffic
from ...core.wording import option
from ...system.capacity import offered_cores
from ...system.usage import Tree, Usage

NO_REQUEST = (
    "The loader made no request to the bucket, so this says nothing of S3. Its client must "
    "honour AWS_ENDPOINT_URL, and its own cache of the files must be empty."
)
_NONE_WHILE_TIMED = (
    "The loader fetched next to nothing while it was timed, so the rate is that of its own cache "
    "or buffer. The bucket shows only in the wait for the first batch."
)
_NEXT_TO_NOTHING = 0.01
"""Of all its bytes. A loader that keeps its shards may still read their indices in each epoch."""
FEW_A_SAMPLE = 0.25
"""With fewer requests for a sample, a loader reads several at once."""
FEWEST_REQUESTS = 4
"""A stream of large shards waits only now and then. Its rate has to span a few of those waits."""
_TOLERATED_DELAY = 0.1
"""Of the time that requests were set to take."""
_TOLERATED_REFUSALS = 0.1
"""For each sample. Clients meet a few as they find out whether a name is a folder."""
_WAITING = 0.5
"""With fewer requests open on average, the loader does not wait for the server."""
_FULL_CORES = 0.85
_NOTABLE_CPU_SHARE = 0.15


@dataclass(frozen=True)
class BucketUse:
    """A trial's traffic from its start, and the part of that in its turns."""

    whole: Traffic = field(default_factory=Traffic)
    timed: Traffic = field(default_factory=Traffic)
    seconds: float = 0.0
    loader_cpu_s: float = 0.0
    samples: int = 0
    """Drawn in its turns, whether they were timed or only emptied a queue."""
    paced_s: float = 0.0
    """What those would take at the rate that was timed. No step slows the emptying of a queue."""

    def __add__(self, other: "BucketUse") -> "BucketUse":
        return BucketUse(*(mine + vars(other)[name] for name, mine in vars(self).items()))


def bucket_use(tree: Tree, before: Usage, samples: int) -> BucketUse | None:
    """Return what a trial has used since `before`, in which it drew `samples`."""
    if before.traffic is None:
        return None
    now = tree.usage()
    used = now.since(before)
    assert now.traffic and used.traffic
    return BucketUse(now.traffic, used.traffic, used.wall_s, used.cpu_s, samples, used.wall_s)


def traffic_of(tree: Tree) -> Traffic:
    return tree.usage().traffic or Traffic()


def requests_of(uses: Sequence[BucketUse]) -> Requests | None:
    """Sum the trials up. None if there are none."""
    if not uses:
        return None
    use = sum(uses, BucketUse())
    whole, timed = use.whole, use.timed
    return Requests(
        count=whole.count,
        errors=whole.errors,
        retries=whole.retries,
        bytes=whole.bytes,
        per_sample=timed.count / use.samples,
        errors_per_sample=timed.errors / use.samples,
        retries_per_sample=timed.retries / use.samples,
        bytes_per_sample=timed.bytes / use.samples,
        in_flight=timed.open_s / use.paced_s,
        first_byte_s=whole.first_byte_s / whole.answered if whole.answered else None,
        server_cores=timed.server_cpu_s / use.seconds,
    )


def bucket_warnings(uses: Sequence[BucketUse]) -> list[str]:
    """Warn if the figures are not those of the bucket that was asked for."""
    if not uses:
        return []
    use = sum(uses, BucketUse())
    if not use.whole.count:
        return [NO_REQUEST]
    by_the_sample = use.timed.count > FEW_A_SAMPLE * use.samples
    if not by_the_sample and use.timed.bytes <= _NEXT_TO_NOTHING * use.whole.bytes:
        return [_NONE_WHILE_TIMED]
    few = (
        f"It made only {use.timed.count} requests while it was timed, so the rate may miss the "
        f"waits for them. Raise {option('budget')} for more."
    )
    found = refusals(use.timed, use.samples)
    found += server_limit(use.timed, use.seconds, use.loader_cpu_s)
    return [few, *found] if use.timed.count < FEWEST_REQUESTS else found


def refusals(traffic: Traffic, samples: int) -> list[str]:
    """Warn if it went on after many refusals, as when the folder is only a part of its bucket."""
    if traffic.rejected <= _TOLERATED_REFUSALS * samples:
        return []
    return [
        f"{traffic.rejected:,} requests for {samples:,} samples were refused, as for a key that "
        "the folder lacks. If it skips or replaces those, this is not the rate of reading them."
    ]


def server_limit(traffic: Traffic, seconds: float, loader_cpu_s: float) -> list[str]:
    """Warn if the server held the loader back, by answering late or by taking its cores."""
    cores = traffic.server_cpu_s / seconds
    all_cores = cores + loader_cpu_s / seconds
    as_set_s = traffic.open_s - traffic.late_s
    if traffic.late_s > _TOLERATED_DELAY * as_set_s and traffic.open_s > _WAITING * seconds:
        how = f"{traffic.late_s / traffic.open_s:.0%} of the requests' time was its own delay"
    elif all_cores > _FULL_CORES * offered_cores() and cores > _NOTABLE_CPU_SHARE * all_cores:
        how = f"the cores were full, and it took {cores:.1f} of them"
    else:
        return []
    return [f"The local server was the limit: {how}. With a real bucket the loader may be faster."]
