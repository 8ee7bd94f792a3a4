"""Moves a batch out of a worker in reused shared memory, where torch makes a segment per tensor."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from ..introspect import torch_internals
from ..system.descriptors import widen_pipe
from ..system.shared_memory import can_make_segments
from . import serialising
from .copies import copied, is_plain, separated
from .segment_pool import SegmentPool
from .segments import Bytes, Loan
from .serialising import LARGE_BYTES
from .sources import precollated

_SMALL_BYTES = 2**16
"""Up to here the worker's pipe is as fast as a segment, and a copy costs next to nothing."""
_CHEAP_PICKLE_BYTES = 2**10
_MOST_OWN_SEGMENTS = 4
"""A batch with more large arrays to copy, such as a list of images, has them share a segment."""
_PIPE_BYTES = 2**20
_ALIGNMENT = 64


class CompactCollate:
    """Wraps a `collate_fn`, by default torch's. The consumer receives what that returns.

    Its tensors arrive dense and apart, whatever views they were, with or without workers.
    Large arrays travel in shared memory that the worker reuses once the last view of it is gone,
    so a batch is the caller's to keep and to edit. It must be the outermost wrapper, since in a
    worker it returns the batch serialised for its trip.
    """

    def __init__(self, collate_fn: Callable[[Any], Any] = default_collate) -> None:
        self.collate_fn = collate_fn
        self._can_serialise = torch_internals.COMPACT_HANDOVER.available_or_warn()

    def __call__(self, samples: Any) -> Any:
        if get_worker_info() is None or not self._can_serialise:
            batch = self.collate_fn(samples)
            # Any collate but these two may return a tensor that it keeps.
            fresh = self.collate_fn in (default_collate, precollated)
            return separated(batch) if fresh else copied(batch)
        _widen_pipe(os.getpid())
        if pool := _pool(os.getpid()):
            pool.next_batch()
        with torch_internals.stacking_with(_stack):
            batch = self.collate_fn(samples)
        parts = serialising.split(separated(batch), split_all=pool is not None)
        sizes = [len(part) for part in parts if isinstance(part, memoryview)]
        if len(sizes) == 1 and sizes[0] <= _CHEAP_PICKLE_BYTES and not _has_large_tensor(parts):
            return batch
        return _Parcel(parts, pool)


def empty_bytes(*shape: int) -> Tensor:
    """Return a uint8 tensor to fill. In a worker, `CompactCollate` sends it without a copy."""
    nbytes = prod(shape)
    pool = _pool(os.getpid()) if get_worker_info() and nbytes > LARGE_BYTES else None
    if pool and (memory := pool.take(nbytes)) is not None:
        return serialising.tensor_over(memory, torch.uint8).view(shape).detach()
    return torch.from_numpy(np.empty(shape, np.uint8))


class _Extent(NamedTuple):
    """Where a part lies among a parcel's loans."""

    loan: int
    start: int
    stop: int


class _Parcel:
    """Unpickles as the batch itself, so the pinning thread and the consumer never meet one."""

    def __init__(self, parts: list[Any], pool: SegmentPool | None) -> None:
        self._parts = parts
        self._loans: list[Loan] = []
        if pool and sum(map(len, self._unplaced().values())) > _SMALL_BYTES:
            self._lend_in_place(pool)
            self._copy_to_segments(pool)
        for number, part in self._unplaced().items():
            parts[number] = bytes(part)

    def __reduce__(self) -> Any:
        return _received, (self._loans, self._parts)

    def _unplaced(self, over_bytes: int = -1) -> dict[int, memoryview]:
        return {
            number: part
            for number, part in enumerate(self._parts)
            if isinstance(part, memoryview) and len(part) > over_bytes
        }

    def _lend_in_place(self, pool: SegmentPool) -> None:
        """Place the parts that were collated straight into a segment."""
        for number, part in self._unplaced(LARGE_BYTES).items():
            if found := pool.locate(part):
                segment, place = found
                if loan := pool.lend(segment):  # Only once, so a second view of it is copied.
                    self._parts[number] = _Extent(len(self._loans), place.start, place.stop)
                    self._loans.append(loan)

    def _copy_to_segments(self, pool: SegmentPool) -> None:
        """Keep large parts apart, so that a consumer which keeps one does not hold the others."""
        if len(large := self._unplaced(LARGE_BYTES)) <= _MOST_OWN_SEGMENTS:
            for number, part in large.items():
                self._copy_together({number: part}, pool)
        if sum(map(len, (rest := self._unplaced()).values())) > _SMALL_BYTES:
            self._copy_together(rest, pool)

    def _copy_together(self, parts: dict[int, memoryview], pool: SegmentPool) -> None:
        places = {}
        size = 0
        for number, part in parts.items():
            places[number] = _Extent(len(self._loans), size, size + len(part))
            size += len(part) + -len(part) % _ALIGNMENT
        if (memory := pool.take(size)) is None:
            return
        found = pool.locate(memory.data)
        if loan := found and pool.lend(found[0]):
            self._loans.append(loan)
            for number, place in places.items():
                memory[place.start : place.stop] = np.frombuffer(parts[number], np.uint8)
                self._parts[number] = place


def _received(loans: list[Bytes], parts: list[Any]) -> Any:
    def opened(part: Any) -> Any:
        if not isinstance(part, _Extent):
            return bytearray(part) if isinstance(part, bytes) else part
        memory = loans[part.loan]
        view = memory[part.start : part.stop]
        # Labels that are kept for a whole epoch must not each hold a segment.
        return view.copy() if len(view) <= _SMALL_BYTES or len(memory) <= LARGE_BYTES else view

    return serialising.join([opened(part) for part in parts])


def _has_large_tensor(parts: list[Any]) -> bool:
    tensors = (part for part in parts if isinstance(part, Tensor) and is_plain(part))
    return any(tensor.nbytes > LARGE_BYTES for tensor in tensors)


def _stack(tensors: list[Tensor], *, collate_fn_map: Any) -> Any:
    """Stack as torch does in a worker, but into a reused segment, or privately if it is small."""
    first = tensors[0]
    if not _stacks_to_a_plain_tensor(first):
        return torch_internals.default_stack(tensors, collate_fn_map)
    shape = len(tensors), *first.shape
    if (nbytes := first.nbytes * len(tensors)) > LARGE_BYTES:
        if (pool := _pool(os.getpid())) is None:
            return torch_internals.default_stack(tensors, collate_fn_map)
        if (memory := pool.take(nbytes)) is not None:
            out = serialising.tensor_over(memory, first.dtype).view(shape).detach()
            return torch.stack(tensors, out=out)
    # As in torch's, `out` makes the batch contiguous and of the first sample's dtype.
    with suppress(RuntimeError, TypeError):
        return torch.stack(tensors, out=torch.empty(shape, dtype=first.dtype, device="cpu"))
    return torch.stack(tensors)  # It promotes a dtype that cannot hold the rest, or raises again.


def _stacks_to_a_plain_tensor(tensor: Tensor) -> bool:
    """Some subclasses do, such as torchvision's images."""
    if type(tensor) is Tensor:
        return is_plain(tensor)
    dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.requires_grad)
    return dense and is_plain(tensor.new())


@cache
def _pool(pid: int) -> SegmentPool | None:
    """Return this process's pool. The id keeps a fork from using its parent's."""
    return SegmentPool() if can_make_segments() else None


@cache
def _widen_pipe(pid: int) -> None:
    """A pipe holds 64 kB, so a batch would cross in several turns. If this fails, it still does."""
    with suppress(AttributeError, IndexError, OSError):
        if (pipe := torch_internals.worker_pipe()) is not None:
            widen_pipe(pipe, _PIPE_BYTES)
