"""What a workload tells a back end: the work to do, and nothing of how to load it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn, optim
from torch.utils.data import Dataset, default_collate

from ..core.settings import Setting
from ..errors import UnsupportedError
from ..loading import BatchSource

CaseSettings: TypeAlias = Mapping[str, Any]
"""Every setting of a case, already checked against the catalogue."""
RawSample: TypeAlias = Mapping[str, Any]
"""A sample as it is stored, before it is decoded."""

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Training:
    """A model to train on each batch."""

    model: Callable[[], nn.Module]
    optimizer: Callable[[Iterable[nn.Parameter]], optim.Optimizer]
    loss: Callable[[nn.Module, Any], Tensor]


@dataclass(frozen=True)
class Piece:
    """Where one raw sample lies, for a case that reads it from a bucket."""

    path: Path
    parse: Callable[[bytes], RawSample]
    span: range | None = None
    """Of the file's bytes. None is all of them."""


@dataclass(frozen=True)
class Stored:
    """Raw samples and their decoding, for libraries that read only their own format."""

    key: tuple[object, ...]
    """With the files, all that the raw samples depend on."""
    raw_samples: Callable[[], Iterable[RawSample]]
    """Their values are flat arrays, bytes, text or integers."""
    decode: Callable[[RawSample], dict[str, Any]]
    """Turns one raw sample into a sample, or a column for each key into a batch, in NumPy."""
    piece: Callable[[int], Piece] | None = None


@dataclass
class Storage:
    """The files that a case reads, and what its user should know of them."""

    files: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)
    conversion_s: float | None = None
    length_unit: tuple[str, float] | None = None
    """For audio and video: what each batch's `length` counts in, and how much of it one is."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True)
class WorkloadPlan:
    """Describes a workload to a back end. Making it is not timed, but calling `dataset` is."""

    dataset: Callable[[], Dataset[Any]]
    collate: Callable[[list[Any]], Any] = default_collate
    batch_sampler: Iterable[list[int]] | None = None
    shuffle_seed: int | None = None
    """Shuffle the indices with this seed; None keeps their order."""
    lazy_shuffle: bool = False
    """There may be too many indices to hold in memory."""
    has_floats: bool = False
    pads_for_dtype: bool = False
    """`dtype` sets the padded width, and nothing is cast."""
    collate_only: bool = False
    """Measure `collate` on samples that were fetched beforehand."""
    training: Training | None = None
    for_rank: "Callable[[int, int], WorkloadPlan] | None" = None
    """If the workload shards itself: given a rank and their number, the plan for that share."""
    rows: Callable[[], Iterable[Any]] | None = None
    """For a stream: every sample, before any sharding or shuffling, to check deliveries against."""
    tasks: int = 1
    """An epoch holds one in this many of the `rows`."""
    most_checked: int = 50_000
    """Checking a shuffled delivery means making every sample. Beyond this many, it is not done."""
    batches: Callable[[CaseSettings], BatchSource] | None = None
    """The same samples by the batch. It is given `materialise` and `compiled`."""
    indexed: "Callable[[], WorkloadPlan] | None" = None
    """If it brings its own order: the plan for loaders that choose indices themselves."""
    stored: Stored | None = None
    downloading: "Callable[[Callable[[Path], bytes]], WorkloadPlan] | None" = None
    """If it reads its files whole as it is built: the plan that fetches them with this function."""
    storage: Storage = field(default_factory=Storage)
    check_decoder: Callable[[], bool] | None = None
    """Decodes a few samples in another way too, and raises `InvalidError` if they differ.

    It returns False if there was no other way.
    """


def refuse_changes(settings: CaseSettings, declared: Mapping[str, Setting], why: str) -> None:
    for key, setting in declared.items():
        if settings[key] != setting.default:
            raise UnsupportedError(f"{key} has no effect {why}")
