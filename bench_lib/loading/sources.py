"""Datasets that fetch a whole batch at once, in place of a sample at a time and a collate."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.utils.data import Dataset

from .copies import copied
from .generators import seed_generators

Indices: TypeAlias = NDArray[np.int64]
Batch: TypeAlias = dict[str, Tensor]
Item = TypeVar("Item")


class BatchSource(Dataset[Batch], ABC):
    """A dataset that fetches a whole batch at once. A subclass defines `__len__` and `gather`.

    In a stock DataLoader, it needs `collate_fn=precollated`.
    """

    materialise: bool = True
    """Each field gets dense memory of its own. If false, what `gather` returns is not copied."""
    draws: bool = False
    """Set by a source of this package that draws random numbers. Any other is taken to."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of samples."""

    @abstractmethod
    def gather(self, indices: Indices) -> Batch:
        """Return the batch of these samples. There is at least one index, and all are in range."""

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        if not len(indices) or min(indices) < 0 or max(indices) >= len(self):
            raise IndexError(f"indices must be from 0 to {len(self) - 1}, not {list(indices)}")
        if isinstance(indices, SeededIndices):
            seed_generators(indices.seed, indices.step)
        return fetch(self, np.asarray(indices, np.int64))

    def __getitem__(self, index: int) -> Batch:
        return {name: field[0] for name, field in self.__getitems__([index]).items()}


class SeededIndices(list[int]):
    """The indices of a batch, with what seeds the draws of its source and its transform."""

    def __init__(self, indices: Iterable[int] = (), seed: int = 0, step: int = 0) -> None:
        super().__init__(indices)
        self.seed = seed
        self.step = step


def fetch(source: BatchSource, indices: Indices) -> Batch:
    """Gather a batch. A user's source may return views of its data, so its fields are copied."""
    batch = source.gather(indices)
    if source.materialise and not is_built_in(source):
        batch = copied(batch)
    return batch


def is_built_in(source: BatchSource) -> bool:
    """Return whether its class is one of this package's, which copy already."""
    return type(source).__module__.rpartition(".")[0] == __package__


def precollated(batch: Item) -> Item:
    """Return the batch unchanged. This is the `collate_fn` for a `BatchSource`."""
    return batch


class ArrayBatches(BatchSource):
    """Rows of arrays, memory maps or CPU tensors of one length. Each field is a fresh copy."""

    def __init__(self, fields: Mapping[str, ArrayLike]) -> None:
        self._arrays = {name: _numeric(name, values) for name, values in fields.items()}
        lengths = {name: len(array) for name, array in self._arrays.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"give one field or more, all of one length, not {lengths}")
        self._length = max(lengths.values())
        # `take` is the faster gather, but first copies an array that is not contiguous.
        self._dense = all(array.flags.c_contiguous for array in self._arrays.values())

    def __len__(self) -> int:
        return self._length

    def gather(self, indices: Indices) -> Batch:
        arrays = self._arrays.items()
        if self._dense:
            return {name: torch.from_numpy(array.take(indices, 0)) for name, array in arrays}
        return {name: torch.from_numpy(array[indices]).contiguous() for name, array in arrays}


def check_positive(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")


def _numeric(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "biufc" or not array.dtype.isnative or not array.ndim:
        raise ValueError(
            f"field {name!r} must hold a row of native numbers for each sample, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array
