"""A loader of whole batches that knows exactly how far its consumer has come."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader

from ..introspect import torch_internals
from .copies import copied
from .generators import generators_restored, seed_generators
from .handover import CompactCollate
from .order import BatchOrder
from .progress import PassTracker
from .sources import Batch, BatchSource, Indices, SeededIndices, fetch, is_built_in, precollated

_SHAPES_THE_ORDER = ("samples", "batch_size", "shuffle", "seed", "drop_last", "ranks")
_END = object()


class _SeededOrder(BatchOrder):
    """Sends each batch's seed to the worker along with its indices."""

    def __iter__(self) -> Iterator[list[int]]:
        steps = self.steps(self._epoch, self._start)
        for indices, step in zip(super().__iter__(), steps, strict=False):
            yield SeededIndices(indices, self.seed, step)

    def steps(self, epoch: int, start: int) -> Iterator[int]:
        """Number the batches from `start` on, so that no two in any epoch or rank are alike."""
        return count((epoch * len(self) + start) * self.ranks + self.rank, self.ranks)


class BatchLoader:
    """Yields batches of `source` in the order of a `BatchOrder`, whatever the number of workers.

    `transform` is applied to each batch, in its worker. What it and the source draw from the global
    generators depends only on `seed`, the epoch, the batch and the rank. Other keywords, such as
    `num_workers` and `pin_memory`, go to a stock DataLoader; without those two, none is in the way.
    """

    def __init__(
        self,
        source: BatchSource,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        lengths: ArrayLike | None = None,
        rank: int = 0,
        ranks: int = 1,
        transform: Callable[[Batch], Any] = precollated,
        **loader_arguments: Any,
    ) -> None:
        # Seeding costs more than a batch of the built-in sources that draw nothing.
        may_draw = transform is not precollated or not is_built_in(source) or source.draws
        self.sampler = (_SeededOrder if may_draw else BatchOrder)(
            len(source),
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            lengths=lengths,
            rank=rank,
            ranks=ranks,
        )
        if not loader_arguments.get("in_order", True):
            raise ValueError("in_order=False would make resuming inexact")
        # With no generator of its own, each epoch would draw from torch's global one.
        self._worker_seeds = torch.Generator()
        loader_arguments.setdefault("generator", self._worker_seeds)
        collate: Any = CompactCollate(transform)
        self.loader = DataLoader(
            source, batch_sampler=self.sampler, collate_fn=collate, **loader_arguments
        )
        self._source = source
        self._transform = transform
        self._progress = PassTracker(len(self))
        self._open_passes = 0

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        """Yield the next epoch, or the one that `set_epoch` or `load_state_dict` named."""
        yield from self.through(iter)

    def through(self, stage: Callable[[Iterator[Any]], Iterator[Any]]) -> Iterator[Any]:
        """Yield a pass through `stage`, which may read ahead: a batch counts once it comes out."""
        progress = self._progress
        current = progress.begin()
        self._open_passes += 1
        try:
            for batch in stage(self._batches(current.epoch, current.batches)):
                progress.advance(current)
                yield batch
                del batch  # Or it would stay on its device while the next is fetched.
        except BaseException:
            progress.leave(current)
            raise
        finally:
            self._open_passes -= 1
        progress.finish(current)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Naming the epoch of a loaded state keeps its position."""
        upcoming = self._progress.upcoming()
        self._move_to(epoch, upcoming.batches if epoch == upcoming.epoch else 0)

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last delivered batch. It is the same on every rank."""
        place = self._progress.place()
        state = {"epoch": place.epoch, "batches": place.batches, **self._order()}
        return state | {"lengths_crc": self._lengths_crc}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Resume at a saved position. Raises `ValueError` if it belongs to another order."""
        for key, value in self._order().items():
            if state.get(key) != value:
                raise ValueError(f"the state was saved with {key}={state.get(key)}, not {value}")
        # A state from before the checksum was saved must still load.
        if state.get("lengths_crc", self._lengths_crc) != self._lengths_crc:
            raise ValueError("the state was saved with other lengths, which give other batches")
        self._move_to(state["epoch"], state["batches"])

    def _move_to(self, epoch: int, batches: int) -> None:
        self.sampler.set_epoch(epoch, batches)
        self._progress = PassTracker(len(self), epoch, batches)  # Open passes no longer count.

    def _batches(self, epoch: int, start: int) -> Iterator[Any]:
        if self.loader.num_workers or self.loader.pin_memory or self._is_sought():
            return self._from_dataloader(epoch, start)
        order = self.sampler.batches(epoch, start)
        if isinstance(self.sampler, _SeededOrder):
            return map(self._seeded_batch, order, self.sampler.steps(epoch, start))
        return map(self._source.gather, order)

    def _is_sought(self) -> bool:
        """Return whether `watch` or `--script` looks for loaders. They see only a DataLoader."""
        # The DataLoader would draw from a generator that the user gave, which must not change.
        is_harmless = self.loader.generator is self._worker_seeds
        return is_harmless and hasattr(self.loader, "dlbench_sought")

    def _seeded_batch(self, indices: Indices, step: int) -> Any:
        with generators_restored():
            seed_generators(self.sampler.seed, step)
            batch = fetch(self._source, indices)
            if self._transform is precollated:
                return batch
            if not self._source.materialise:
                return self._transform(batch)
            fields = list(batch.values()) if isinstance(batch, dict) else []
            return copied(self._transform(batch), own=fields)

    def _from_dataloader(self, epoch: int, start: int) -> Iterator[Any]:
        order = self.sampler
        order.set_epoch(epoch, start)
        self._worker_seeds.manual_seed(zlib.crc32(f"{order.seed} {epoch} {order.rank}".encode()))
        if not self.loader.num_workers:
            return _restoring_generators(iter(self.loader))
        if self._open_passes > 1 and self.loader.persistent_workers:
            # `iter` would take the workers from the pass that has them.
            return cast(Iterator[Any], torch_internals.new_iterator(self.loader))
        return iter(self.loader)

    @cached_property
    def _lengths_crc(self) -> int:
        """A checksum of the lengths' values, whatever type they were given in."""
        lengths = self.sampler.lengths
        return 0 if lengths is None else zlib.crc32(np.ascontiguousarray(lengths, "<f8").data)

    def _order(self) -> dict[str, int]:
        order = {key: int(getattr(self.sampler, key)) for key in _SHAPES_THE_ORDER}
        return order | {"bucketed": int(self.sampler.lengths is not None)}


def _restoring_generators(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield batches that are seeded and made in this process."""
    while True:
        with generators_restored():
            batch = next(batches, _END)
        if batch is _END:
            return
        yield batch
