"""What `watch` stores. The fields are the JSON's keys, and times are in seconds."""

from dataclasses import dataclass, field
from typing import Literal

from .contents import ContentsSummary
from .model import Cause, Entry

SLOW_RANK = "slow-rank"
STALLING_RANKS = "stalling-ranks"
"""The findings that the headline repeats."""
_MOST_SHOWN_RANKS = 16

Fate = Literal["never answered", "stopped answering", "had not finished"]


@dataclass(frozen=True)
class Fingerprint:
    worker: int | None
    index: int | None
    """None in a stream."""
    fields: tuple[int, ...]
    """A hash for each of the sample's first fields."""


@dataclass(frozen=True)
class EpochEvidence:
    """A bounded part of what one rank was given in one epoch."""

    order: list[int]
    """The first indices that the sampler gave."""
    fingerprints: list[Fingerprint]


@dataclass(frozen=True)
class EpochLength:
    batches: int
    ended: bool
    """The loader ran out. Otherwise the script stopped drawing."""
    samples: int | None = None
    """What the DataLoader gave in all. None unless it ran out itself, and not only a wrapper."""


@dataclass(frozen=True)
class SlowSample:
    index: int
    seconds: float
    rank: int


@dataclass(frozen=True)
class HotLine:
    place: str
    stage: str
    share: float
    """Of the CPU time that was sampled in the loader."""


@dataclass(frozen=True)
class Period:
    """Consecutive batches of a run, with the mean wait and step of one."""

    end_s: float
    """Since the first batch."""
    batches: int
    wait_s: float
    step_s: float | None


@dataclass(frozen=True)
class Transfer:
    """The copies from host to device in a few steps of rank 0, by torch's profiler."""

    seconds_per_step: float
    bytes_per_step: int
    pinned: bool | None
    """Nearly all of the bytes came from pinned memory. None if the trace does not say."""
    overlap: float
    """The share of the copies' time in which the device also ran a kernel."""
    idle_seconds_per_step: float
    """For how long it ran none, during a copy or while the host staged pageable memory."""
    steps: int


@dataclass(frozen=True)
class WatchedRank:
    """One loader in one process."""

    rank: int
    batches: int
    samples: int | None
    step_s: float | None
    wait_share: float | None
    wait_s: float
    """In all of its `next()` calls, after the first batch."""
    span_s: float
    """From the first batch to the last step's end."""
    first_batch_s: float
    device_wait_share: float | None = None
    """The share of the time for which the CUDA device idled in those waits."""
    timeline: tuple[Period, ...] = ()
    """Kept only for the ranks that a report shows."""
    epochs: tuple[EpochLength, ...] = ()
    """The first few."""
    evidence: tuple[EpochEvidence, ...] = ()
    """Stored only if the job has ranks on other nodes, for `--merge`."""
    data_parallel_rank: int | None = None
    """Ranks with the same one split the model, and rightly read alike. None if nothing shows it."""
    node: int | None = None
    stages: dict[str, float] = field(default_factory=dict)
    forward_s: float | None = None
    after_backward_s: float | None = None
    """The median times from a batch to its backward pass, and from that to asking for the next."""
    recent_waits_s: tuple[float, ...] = ()
    """For its last batches. They are stored as `evidence` is."""

    @property
    def idle_share(self) -> float:
        """The share of the time that waiting cost: on the device, if that was measured."""
        measured = self.device_wait_share is not None
        return (self.device_wait_share if measured else self.wait_share) or 0.0

    @property
    def batch_s(self) -> float:
        """The mean time from one batch to the next."""
        return self.span_s / (self.batches or 1)


@dataclass(frozen=True)
class LoaderReport(ContentsSummary):
    """One of a script's loaders. `step_s` and the shares are those of its slowest rank."""

    name: str
    which: str
    """What to give `--loader` for it."""
    role: Literal["training", "validation", "unknown"]
    batches: int
    samples: int | None
    step_s: float | None
    wait_share: float | None
    device_wait_share: float | None = None
    slowest_rank: int | None = None
    """The one that waits most. None with one rank."""
    world_size: int = 1
    workers: int | None = None
    """None for a function."""
    stream: bool = False
    shuffles: bool = False
    draws_at_random: bool = False
    """It says that it draws with replacement, or mixes sources by chance."""
    dropped_tail: int = 0
    """The most samples that `drop_last` takes from a stream's epoch on one rank."""
    rebuilt: bool = False
    """Its epochs were streams of different dataset objects."""
    in_thread: bool = False
    """A background thread draws from it, so its waits are not the training loop's."""
    stages: dict[str, float] = field(default_factory=dict)
    """For one batch, in whichever process they are spent."""
    hot_lines: tuple[HotLine, ...] = ()
    slowest_samples: tuple[SlowSample, ...] = ()
    ranks: tuple[WatchedRank, ...] = ()
    findings: tuple[Cause, ...] = ()
    unchecked: tuple[str, ...] = ()
    library: str | None = None
    """Such as `Ray Data`, if its iterator is another library's."""
    transfer: Transfer | None = None
    transfer_unseen: str | None = None
    """Why there is no `transfer`."""

    @property
    def transfer_share(self) -> float | None:
        """The share of the time for which the device idled in copies."""
        if not (self.transfer and self.ranks[0].span_s):
            return None
        return min(self.transfer.idle_seconds_per_step / self.ranks[0].batch_s, 1.0)

    @property
    def lost_s(self) -> float:
        """The time that waiting for it has cost the rank that lost most."""
        return max((rank.idle_share * rank.span_s for rank in self.ranks), default=0.0)

    def shown_ranks(self) -> list[WatchedRank]:
        """Return the ranks that a table has room for: any slow one, and those that wait most."""
        slow = [finding.counts["rank"] for finding in self.findings if finding.code == SLOW_RANK]
        ranks = sorted(self.ranks, key=lambda rank: (rank.rank not in slow, -rank.idle_share))
        return sorted(ranks[:_MOST_SHOWN_RANKS], key=lambda rank: rank.rank)


@dataclass(frozen=True)
class SentSignal:
    """A signal that dlbench sent of its own accord, after a limit was reached."""

    name: str
    """Such as `SIGTERM`."""
    processes: int
    reason: str


@dataclass(frozen=True)
class SilentNode:
    """A node that gave no result."""

    node: int
    fate: Fate


@dataclass(frozen=True)
class WatchedRun(Entry):
    """One run of a script. `case` and `label` are its command line."""

    exit_code: int = 0
    """The script's, or 128 plus the signal that killed it."""
    stopped_by: Literal["steps", "seconds"] | None = None
    loaders: tuple[LoaderReport, ...] = ()
    """The one that training waits for most comes first, and those that do not train by batches."""
    next_command: str | None = None
    warnings: tuple[str, ...] = ()
    signals: tuple[SentSignal, ...] = ()
    nodes: int | None = None
    """How many the job had, if they met in the results folder."""
    silent_nodes: tuple[SilentNode, ...] = ()
    folder: str | None = None
    """Where it ran, as `<digest>/name`, alike in each clone. It tells apart scripts of one name."""
