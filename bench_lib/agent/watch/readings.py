"""What a watched process writes down about one loader, every few seconds and as it exits."""

from dataclasses import dataclass

from ...core.watched import EpochEvidence, SlowSample
from ..profile.readings import RawProfile

WINDOW_OPENS_AFTER = 16
"""Batches. Weights are copied before the first, and kernels are tuned in the next few."""


@dataclass(frozen=True)
class Window:
    """What came of the profiler's window: a trace of this many steps, or a reason for none."""

    steps: int = 0
    skipped: str | None = None


@dataclass(frozen=True)
class Snapshot:
    name: str
    which: str
    """What to give `--loader` for it."""
    rank: int
    world_size: int
    profile: RawProfile
    is_function: bool
    counts_samples: bool
    shuffles: bool
    """Its sampler or dataset says that it shuffles."""
    in_thread: bool
    """It is drawn from in another thread than the main one."""
    in_generator: str | None
    """The user's generator function that draws from it, whose own work is not timed."""
    epochs: list[EpochEvidence]
    slowest_samples: list[SlowSample]
    data_parallel_rank: int | None = None
    draws_at_random: bool = False
    dropped_tail: int = 0
    rebuilt: bool = False
    """These four are as in `WatchedRank` and `LoaderReport`."""
    library: str | None = None
    window: Window | None = None
    batch_bytes: int = 0
    """The most that one of its first batches held in tensors on the host."""
