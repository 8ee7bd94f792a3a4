"""The replies to the timing requests. Plain fields, since they cross a pipe as JSON."""

from dataclasses import dataclass, field
from itertools import zip_longest

from ...core.model import Histogram
from ...introspect.sizes import Contents
from ...system.usage import total
from .prefetch import PrefetchInfo

COLD_BATCHES = 2
"""After a pause, this many batches are slowed by refilling the CPU's caches."""
WARM_TURN_BATCHES = COLD_BATCHES + 5
"""A slice of this many batches shows how much slower the cold ones were."""


@dataclass(frozen=True)
class Placement:
    """Where the batches were found. All None in a trial that used no accelerator."""

    device: str | None = None
    pinned: bool | None = None
    """Whether every tensor was pinned while on the host. None if none was seen there."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Warmup:
    """A loader, started and warmed up."""

    build_s: float
    first_batch_s: float
    warm_up_s: float
    prefetch: PrefetchInfo
    pace_s: float
    """The mean wait for a batch while it warmed up."""
    whole_epochs: bool
    """Its epochs are too short to have a steady state."""
    epoch_batches: int | None
    epoch_s: float | None
    """The first epoch from `iter` to its end, if it was walked that far."""
    epoch_samples: float | None
    """Counted if the epoch was walked, and otherwise worked out from the loader's length."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the case ran, such as rows that its files lack."""
    conversion_s: float | None = None
    head_start: int = 0
    """The batches that it had ready at the start, beyond its pace."""
    placement: Placement = Placement()
    length_unit: tuple[str, float] | None = None
    """`audio_s` or `frames`, and how much of that one of `Slice.length` is."""
    delivered: int = 0
    """The samples that it drew."""


@dataclass(frozen=True)
class Slice:
    """Timed batches. Slices add up."""

    samples: int = 0
    seconds: float = 0.0
    step_s: float = 0.0
    waits: Histogram = field(default_factory=dict)
    longest_wait_s: float = 0.0
    delivered: int = 0
    """All the samples drawn for this slice, timed or not."""
    ended_ahead: int = 0
    """How many of the slices ended with a batch ready from every worker."""
    whole_epochs: bool = False
    epoch_batches: int | None = None
    """The length of the last epoch that was walked to its end."""
    by_rank: tuple[tuple[int, float], ...] = ()
    """The samples and seconds of each rank."""
    fifths_s: tuple[float, ...] = ()
    """With a step, the time of each fifth of one slice. A sum of slices has none."""
    queued_s: float | None = None
    """Where one thread did all the work, how long it waited for a core."""
    one_thread: bool = False
    """The loader has no queue, and no other thread of its process computed."""
    step_on_device: bool = False
    """`step_s` is the device's time in simulated steps, by its events."""
    training_s: float = 0.0
    """The part of `seconds` in a workload's real training steps."""
    length: int = 0
    """For the built-in audio and video, the lengths of the timed samples."""

    @property
    def batches(self) -> int:
        return sum(self.waits.values())

    def __add__(self, other: "Slice") -> "Slice":
        ranks = zip_longest(self.by_rank, other.by_rank, fillvalue=(0, 0.0))
        waits = dict(self.waits)
        for bucket, count in other.waits.items():
            waits[bucket] = waits.get(bucket, 0) + count
        return Slice(
            samples=self.samples + other.samples,
            seconds=self.seconds + other.seconds,
            step_s=self.step_s + other.step_s,
            waits=waits,
            longest_wait_s=max(self.longest_wait_s, other.longest_wait_s),
            delivered=self.delivered + other.delivered,
            ended_ahead=self.ended_ahead + other.ended_ahead,
            whole_epochs=self.whole_epochs or other.whole_epochs,
            epoch_batches=other.epoch_batches,
            by_rank=tuple((ours[0] + theirs[0], ours[1] + theirs[1]) for ours, theirs in ranks),
            queued_s=total([self.queued_s, other.queued_s]),
            step_on_device=self.step_on_device or other.step_on_device,
            training_s=self.training_s + other.training_s,
            length=self.length + other.length,
        )


@dataclass(frozen=True)
class Reference:
    """Timed passes of the reference loop. They add up."""

    passes: int = 0
    seconds: float = 0.0
    cpu_s: float = 0.0

    def __add__(self, other: "Reference") -> "Reference":
        return Reference(
            self.passes + other.passes, self.seconds + other.seconds, self.cpu_s + other.cpu_s
        )


@dataclass(frozen=True)
class Holdings:
    """What a trial's process and its workers hold. None where the kernel does not say."""

    memory_bytes: int | None
    """Resident, summed over the processes. Pages that they share count for each."""
    descriptors: int | None


@dataclass(frozen=True)
class PositionCost:
    """What one sample costs to fetch, at a place in the epoch that the run did not reach."""

    position: float
    """From 0 at the epoch's start to 1 at its end."""
    seconds: float


@dataclass(frozen=True)
class LateCosts:
    costs: list[PositionCost]


@dataclass(frozen=True)
class DeviceUse:
    """What using an accelerator took. None where torch or the kernel does not say."""

    context_s: float | None
    context_bytes: int | None
    """Host memory. None, as is `context_s`, if the context was not dlbench's to create."""
    pinned_bytes: int | None
    device_bytes: int | None


@dataclass(frozen=True)
class CopyTimes:
    """One batch's copy to the device: as the case makes it, and as a plain pinned copy."""

    bytes: int
    own_s: float
    plain_s: float


@dataclass(frozen=True)
class Teardown:
    shutdown_s: float
    turnover_s: float | None
    contents: Contents
    device: DeviceUse | None = None
    copy: CopyTimes | None = None
