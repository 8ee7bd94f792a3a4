"""Keeps a bounded part of what a loader delivers, for the checks that are made in passing."""

from itertools import islice
from typing import Any

from torch.utils.data import (
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ...core.watched import EpochEvidence, Fingerprint, SlowSample
from ...introspect.loaders import draws_with_replacement, length_of, mixes_at_random, parts_of
from .fetch_watch import MOST_FINGERPRINTS, Sampling, WatchNote, as_index

_EPOCHS = 3
_FIRST_INDICES = 64
_FIRST_SAMPLES = 128
_FIRST_IN_A_STREAM = 512
"""A stream has no indices to show a lost or replayed shard, so this spans a few small ones."""
_STRIDED_SAMPLES = 256
_SLOWEST_SAMPLES = 8
_RANDOM_SAMPLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


class EvidenceKeeper:
    def __init__(self) -> None:
        self.epochs: list[EpochEvidence] = []
        self.wants_indices = False
        self._open = False
        self._slowest: dict[int, float] = {}

    def begin_epoch(self) -> None:
        self._open = self.wants_indices = len(self.epochs) < _EPOCHS
        if self._open:
            self.epochs.append(EpochEvidence([], []))

    def sampling_for(self, dataloader: Any, world_size: int) -> Sampling:
        """Return which samples its fetchers should fingerprint, from the epoch just begun."""
        workers = max(dataloader.num_workers, 1)
        if isinstance(dataloader.dataset, IterableDataset):
            epochs = _EPOCHS - len(self.epochs) + self._open
            return Sampling(max(_FIRST_IN_A_STREAM // workers, 16), None, epochs)
        # Indices tell the order. Contents only tell whether ranks mean the same by an index.
        if world_size == 1 or len(self.epochs) > 1:
            return Sampling()
        stride = (length_of(dataloader.dataset) or 0) // _STRIDED_SAMPLES | 1
        return Sampling(_FIRST_SAMPLES // workers, stride, 1)

    def add_indices(self, asked: Any) -> None:
        order = self.epochs[-1].order
        keys = asked if isinstance(asked, list | tuple | range) else [asked]
        indices = map(as_index, islice(keys, _FIRST_INDICES - len(order)))
        order += [index for index in indices if index is not None]
        self.wants_indices = 0 < len(order) < _FIRST_INDICES

    def add_note(self, note: WatchNote, epoch: int) -> None:
        if note.fingerprints and 0 <= epoch < len(self.epochs):
            kept = self.epochs[epoch].fingerprints
            taken = note.fingerprints[: MOST_FINGERPRINTS - len(kept)]
            kept += [Fingerprint(note.worker, index, fields) for index, fields in taken]
        if note.slowest:
            index, seconds = note.slowest
            self._slowest[index] = max(seconds, self._slowest.get(index, 0.0))
            if len(self._slowest) > _SLOWEST_SAMPLES:
                del self._slowest[min(self._slowest, key=self._slowest.__getitem__)]

    def slowest_samples(self, rank: int) -> list[SlowSample]:
        return [SlowSample(index, seconds, rank) for index, seconds in self._slowest.items()]


def says_it_draws_at_random(dataloader: Any) -> bool:
    """Return whether a part of it draws with replacement, or mixes sources by chance."""
    return any(draws_with_replacement(p) or mixes_at_random(p) for p in parts_of(dataloader))


def says_it_shuffles(dataloader: Any) -> bool:
    """Return whether a sampler or dataset in it is a random one, or has shuffling switched on."""
    for part in parts_of(dataloader):
        settings = [v for k, v in getattr(part, "__dict__", {}).items() if "shuffl" in k.lower()]
        if isinstance(part, _RANDOM_SAMPLERS) or "Shuffl" in type(part).__name__:
            return True
        if any(isinstance(value, int) and value for value in settings):
            return True
    return False
