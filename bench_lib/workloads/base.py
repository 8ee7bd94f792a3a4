"""What a workload tells a back end: the work to do, and nothing of how to load it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import Tensor, nn, optim
from torch.utils.data import Dataset, default_collate

Options: TypeAlias = Mapping[str, Any]
"""Every setting of a case, already checked against the catalogue."""


@dataclass(frozen=True)
class Training:
    """A model to train on each batch."""

    model: Callable[[], nn.Module]
    optimizer: Callable[[Iterable[nn.Parameter]], optim.Optimizer]
    loss: Callable[[nn.Module, Any], Tensor]


@dataclass(frozen=True)
class Plan:
    """Making a plan checks the options and is not timed. Calling `dataset` is."""

    dataset: Callable[[], Dataset[Any]]
    collate: Callable[[list[Any]], Any] = default_collate
    batch_sampler: Iterable[list[int]] | None = None
    shuffle_seed: int | None = None
    """Shuffle the indices with this seed; None keeps their order."""
    has_floats: bool = False
    pads_for_dtype: bool = False
    """`dtype` sets the padded width, and nothing is cast."""
    collate_only: bool = False
    """Measure `collate` on samples that were fetched beforehand."""
    training: Training | None = None
    for_rank: "Callable[[int, int], Plan] | None" = None
    """If the workload shards itself: given a rank and their number, the plan for that share."""
    rows: Callable[[], Iterable[Any]] | None = None
    """For a stream: every sample, before any sharding or shuffling, to check deliveries against."""
    tasks: int = 1
    """An epoch holds one in this many of the `rows`."""
