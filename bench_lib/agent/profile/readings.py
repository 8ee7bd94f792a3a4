"""All that the rules of `diagnose` judge. Its fields are plain, to cross a pipe, and in seconds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..timing.epoch_run import EpochTiming
from ..timing.readings import PositionCost
from .recording import Recording


@dataclass(frozen=True)
class StageTimes:
    """Means for one batch of a DataLoader, leaving out each process's first."""

    sampling_s: float
    waiting_s: float
    computing_s: float
    collating_s: float
    sending_s: float
    """The worker's CPU time in handing it over."""
    receiving_s: float
    """The consumer's CPU time in taking it from a worker, and in any wrapper around that."""
    looping_s: float
    """Without workers: the consumer's CPU time in anything else, such as wrappers."""
    gc_s: float
    """The part of all these that went on garbage collection."""

    @property
    def moving_s(self) -> float:
        """The CPU time of getting it from a worker to the consumer, on both sides."""
        return self.sending_s + self.receiving_s


@dataclass(frozen=True)
class BatchField:
    name: str
    bytes: int
    """Of the field in one batch."""
    storage_bytes: int = 0
    fresh_storage: bool = False
    """Its storage is another in each batch."""
    constant: bool = False
    hidden_in: str | None = None
    """The type that keeps torch from pinning it."""
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class PaddingWaste:
    field: str
    share: float
    share_to_longest: float
    """What would be left of it, were each batch only as wide as its longest row."""


@dataclass(frozen=True)
class Batches:
    fields: list[BatchField] = field(default_factory=list)
    padding: PaddingWaste | None = None
    pinning_s: float | None = None
    transfer_s: float | None = None
    ran_unpinned: bool = True
    """No accelerator was in use, so nothing can have been pinned."""

    @property
    def bytes(self) -> int:
        return sum(field.bytes for field in self.fields)


@dataclass(frozen=True)
class Clues:
    """What one fetch showed of the usual ways to misuse a library."""

    hdf5_chunk_bytes: int = 0
    hdf5_read_bytes: int = 0
    """Of the compressed HDF5 dataset whose chunks are largest for what is read from it."""
    decoded_size: tuple[int, ...] = ()
    """The width and height of the median image that PIL decoded."""
    nested_columns: tuple[str, ...] = ()
    long_columns: tuple[str, ...] = ()
    """The columns of a `datasets` table that would be read faster as arrays: nested, and flat."""
    table_columns: int = 0
    """The most columns that one read of a `datasets` table gave."""
    whole_read: str = ""
    """The call that converts the same rows, all of them, again and again in much of a fetch."""
    whole_rows: int = 0
    video_library: str = ""
    video_size: tuple[int, ...] = ()
    video_frames: int = 0
    """Decoded for the batch, without those on the way from a keyframe to where it sought."""
    video_share: float = 0.0
    """Of the fetch's CPU time, in seeking and decoding."""
    seeking_share: float = 0.0
    frames_per_seek: int = 0
    short_seeks: bool = False
    """Most seeks go only a few frames forward."""
    audio_library: str = ""
    audio_s: float = 0.0
    audio_samples: int = 0
    """Decoded for the batch, in one channel, and at 16 kHz if the files' rate is higher."""
    audio_share: float = 0.0
    lossy_codec: str = ""
    program: str = ""
    """A decoder, such as ffmpeg, that the fetch ran as a process of its own."""
    program_starts: int = 0


@dataclass(frozen=True)
class RawProfile:
    """A recording, and whatever else is known of the loader. Only `recording` is always there."""

    recording: Recording
    length: int | None = None
    """The batches in an epoch."""
    stock: dict[str, Any] = field(default_factory=dict)
    """The settings of the DataLoader in it."""
    compact: bool = False
    """Its batches leave the workers through `CompactCollate`."""
    stream: bool = False
    """Its dataset is an IterableDataset."""
    free_shared_bytes: int | None = None
    most_descriptors: int | None = None
    batches: Batches = field(default_factory=Batches)
    """What a few batches were made of; see `contents.describe_fields`."""
    epochs: list[EpochTiming] = field(default_factory=list)
    """Where dlbench drove the loader itself, with no step."""
    tree_cpu_s: float | None = None
    """Of the whole process tree, for one batch."""
    busy_threads: float | None = None
    """The mean number of the tree's threads that wanted a core."""
    other_cpu_share: float | None = None
    """The share of the cores that other programs took."""
    throttled: tuple[float, ...] = ()
    """For how long a CPU quota held it back, and in how long a time."""
    clues: Clues = Clues()
    late_costs: list[PositionCost] = field(default_factory=list)
    keeps_batches: bool = False
    """Batches from all through the run were still alive at its end."""
    cut_short: bool = False
    """The run was stopped since memory or descriptors were about to run out."""
    notes: tuple[str, ...] = ()
    """The features that this version of torch cannot give, and doubts about the count."""
    source_notes: tuple[str, ...] = ()
    """Sentences on which of a script's loaders this is."""

    @cached_property
    def times(self) -> StageTimes | None:
        """None where no DataLoader was seen to fetch."""
        totals = self.recording.totals
        if not totals.fetches:
            return None
        in_workers = any(fetcher.worker is not None for fetcher in self.recording.fetchers)
        consumer_s = totals.consumer_s / (totals.batches or 1)
        return StageTimes(
            sampling_s=totals.sampling_s / (totals.draws or 1),
            waiting_s=totals.waiting_s / totals.fetches,
            computing_s=totals.computing_s / totals.fetches,
            collating_s=totals.collating_s / totals.fetches,
            sending_s=totals.carrying_s / totals.fetches,
            receiving_s=consumer_s if in_workers else 0.0,
            looping_s=0.0 if in_workers else consumer_s,
            gc_s=totals.gc_s / totals.fetches,
        )

    @property
    def cpu_s(self) -> float:
        """The CPU time for one batch: the tree's if that was read, and else the stages' sum."""
        if self.tree_cpu_s is not None:
            return self.tree_cpu_s
        if times := self.times:
            making_s = times.sampling_s + times.computing_s + times.collating_s
            return making_s + times.moving_s + times.looping_s
        return self.recording.totals.consumer_s / (self.recording.totals.batches or 1)

    @property
    def restart_s(self) -> float:
        """The wait for the first batch of a later epoch; 0 if there was only one."""
        totals = self.recording.totals
        return totals.reopening_s / totals.reopenings if totals.reopenings else 0.0
