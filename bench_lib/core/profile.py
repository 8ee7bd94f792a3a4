"""The parts of a recorded profile that are stored: a timeline, and where the CPU time went."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """Consecutive batches of a run. Times are sums in seconds, and sizes are read at its end."""

    end_s: float
    """Since the recording began."""
    epoch: int
    """The epoch of its last batch, from 0."""
    batches: int
    samples: int
    seconds: float
    """Waits and steps. An epoch's first batch, and the time between epochs, are left out."""
    wait_s: float
    """In the consumer's `next()`."""
    computing_s: float = 0.0
    """The CPU time of making its batches, in whichever process, less `gc_s`."""
    asleep_s: float = 0.0
    """The time for which fetching them slept, as on a read."""
    gc_s: float = 0.0
    """In the garbage collector, while its batches were made."""
    reference_s: float | None = None
    """What a fixed piece of work took, which shows the machine's own speed."""
    memory_bytes: int | None = None
    """Resident in the main process, without mapped files."""
    descriptors: int | None = None
    worker_memory_bytes: int | None = None
    """The same for the mean worker. It includes the pages that it shares with its parent."""
    worker_private_bytes: int | None = None
    """The pages that the mean worker has written to."""
    worker_descriptors: int | None = None
    """Of the worker that has most."""
    free_heap_bytes: int | None = None
    """What malloc keeps for reuse in the main process. It is read only early in a run."""
    worker_free_heap_bytes: int | None = None
    """The same for the mean worker, early in its life."""


@dataclass(frozen=True)
class Frame:
    """A line of code."""

    function: str
    file: str
    """Relative to the folder that its library is installed in, or else to the working folder."""
    line: int
    library: str | None = None
    """Its top-level package. None is the user's own code."""


@dataclass(frozen=True)
class Stack:
    stage: str
    """`sampling`, `fetch`, `collate`, or `loop` for the rest of the consumer's `next()`."""
    frames: tuple[int, ...]
    """Places in `StackProfile.frames`, the outermost first."""
    seconds: float
    """CPU time, summed over processes."""


@dataclass(frozen=True)
class StackProfile:
    """Sampled call stacks, the costliest first. Light ones are folded into their callers."""

    frames: tuple[Frame, ...] = ()
    stacks: tuple[Stack, ...] = ()
    batches: int = 0
    """How many batches were made while it was sampled."""
