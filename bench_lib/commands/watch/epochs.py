"""Finds epochs of a stream that deliver different samples, by their counts and first samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from ...agent.audit.hashing import Hashes
from ...core.model import Finding
from ...core.watched import Fingerprint, LoaderReport, WatchedRank
from ..audit.judges import FEWEST_SAMPLES, UNSTEADY
from .repeats import Source, as_keys, by_reader

_SUBJECT = "Unsteady epochs"
_LEAST_SHARED = 0.25
"""With less in common, two epochs are augmented, packed or drawn from far more than was seen."""
_LEAST_SAMPLED = 0.07
"""A stream that samples leaves out a tenth or more. Fewer, here and there, are failed reads."""
_LEAST_SHARDS_SAMPLED = 0.3
"""The same for one that picks whole shards, where a single failure loses many samples."""
_LONG_RUN = 3
"""Samples that go missing in runs this many times as long as chance makes them went together."""
_DEVIATIONS = 4
"""Counts of independent draws lie further apart than this once in 15,000 pairs."""
_MOST_LISTED = 8

_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _Epoch:
    number: int
    samples: int
    readers: dict[Source, list[Fingerprint]]
    """Its first samples, in the order of the ranks and workers."""

    @property
    def is_whole(self) -> bool:
        return sum(map(len, self.readers.values())) == self.samples

    @property
    def start(self) -> list[tuple[int, ...]]:
        return [seen[0].fields for seen in self.readers.values()]

    @cached_property
    def names(self) -> list[Hashes]:
        """The ways to name those samples: by all of their fields, and then by each one."""
        samples = [sample.fields for seen in self.readers.values() for sample in seen]
        fields = range(min(map(len, samples), default=0))
        return [as_keys(samples), *(as_keys(map(itemgetter(n), samples)) for n in fields)]

    @cached_property
    def distinct(self) -> list[Hashes]:
        ordered = map(np.sort, self.names)
        return [np.append(names[:1], names[1:][names[1:] != names[:-1]]) for names in ordered]

    @cached_property
    def firsts(self) -> _Mask:
        """Which of those samples begin a reader's."""
        sizes = [len(seen) for seen in self.readers.values()]
        firsts = np.zeros(sum(sizes), bool)
        firsts[np.cumsum([0, *sizes[:-1]])] = True
        return firsts


@dataclass(frozen=True)
class _Difference:
    """How the samples of two epochs differ."""

    unshared: int
    """In one of them and not in the other."""
    share: float
    """Of those that were compared."""
    in_runs: bool
    certain: bool
    """No shuffle can have moved them past what was seen."""


def unsteady(loader: LoaderReport, ranks: Sequence[WatchedRank]) -> Iterator[Finding | str]:
    """Yield the finding, or what was left open. `ranks` are one for each share of the data."""
    epochs = _ended_epochs(ranks)
    if len(epochs) > 1 and _may_be_resumed(epochs):
        yield (
            f"{_SUBJECT}, in the first: it has only {epochs[0].samples:,} samples and begins "
            "elsewhere, as after a resume."
        )
        epochs = epochs[1:]
    if len(epochs) < 2:
        yield f"{_SUBJECT}: it takes two epochs that were drawn until they ran out."
        return
    counts = [epoch.samples for epoch in epochs]
    spread = max(counts) - min(counts)
    # Readers that are made even leave out a remainder, which a shuffle changes.
    tails = len(ranks) * (loader.dropped_tail + max(loader.workers or 0, 1)) - 1
    compared = (_difference(*pair, loader.shuffles) for pair in combinations(epochs, 2))
    differences = [difference for difference in compared if difference]
    worst = max(differences, key=lambda difference: difference.unshared, default=None)
    unshared = worst.unshared if worst and worst.certain and worst.unshared > 2 * tails else 0
    if spread <= tails and not unshared:
        if loader.stream and not (worst and all(epoch.is_whole for epoch in epochs)):
            yield f"{_SUBJECT}, beyond their counts: not all of their samples could be compared."
    elif reason := _left_open(loader, worst, spread, max(counts)):
        yield f"{_SUBJECT}: {_what_differs(counts, unshared)}, but {reason}."
    else:
        yield _finding(epochs, unshared)


def _ended_epochs(ranks: Sequence[WatchedRank]) -> list[_Epoch]:
    """Return those that ran out on every rank, summed, since a shuffle moves shards among them."""
    epochs = []
    for number, lengths in enumerate(zip(*(rank.epochs for rank in ranks), strict=False)):
        counts = [length.samples for length in lengths if length.samples is not None]
        if len(counts) < len(ranks):
            continue
        readers = dict(sorted(by_reader(ranks, number).items()))
        epochs.append(_Epoch(number, sum(counts), readers))
    return epochs


def _may_be_resumed(epochs: list[_Epoch]) -> bool:
    first, *later = epochs
    shortest = first.samples < min(epoch.samples for epoch in later)
    return first.number == 0 and shortest and first.start != later[0].start


def _left_open(
    loader: LoaderReport, difference: _Difference | None, spread: int, most: int
) -> str | None:
    """Return what shows that the epochs may be meant to differ, if anything does."""
    if not loader.stream:
        return "its sampler asked for them"
    if loader.rebuilt:
        return "the script gave them different dataset objects"
    if loader.draws_at_random:
        return "it says that it draws samples at random"
    if difference is None:
        # Packing and filtering move a count by less than its root.
        return "that is as little as packing may cause" if spread <= math.sqrt(most) else None
    if difference.in_runs:
        picks = not spread and difference.share >= _LEAST_SHARDS_SAMPLED
        return "they differ as a fixed number of shards picked at random do" if picks else None
    by_chance = spread <= _DEVIATIONS * math.sqrt(2 * most * difference.share)
    if by_chance and difference.share >= _LEAST_SAMPLED:
        return "they differ as samples picked at random do"
    return None


def _difference(one: _Epoch, other: _Epoch, shuffles: bool) -> _Difference | None:
    """Compare two whole epochs, or the starts of two that keep their order. Otherwise None."""
    if (field := _telling_field(one, other)) is None:
        return None
    ours, theirs = one.names[field], other.names[field]
    common = np.intersect1d(one.distinct[field], other.distinct[field], assume_unique=True)
    if len(common) < max(FEWEST_SAMPLES, _LEAST_SHARED * min(len(ours), len(theirs))):
        return None
    here, there = (
        common.take(common.searchsorted(names), mode="clip") == names for names in (ours, theirs)
    )
    shared, firsts = np.append(here, there), np.append(one.firsts, other.firsts)
    compared = np.ones_like(shared)
    certain = one.is_whole and other.is_whole
    if not certain:
        same_readers = np.array_equal(one.firsts.cumsum()[here], other.firsts.cumsum()[there])
        in_order = same_readers and np.array_equal(ours[here], theirs[there])
        if not in_order or len(one.readers) != len(other.readers):
            return None
        certain = not shuffles and np.array_equal(ours[one.firsts], theirs[other.firsts])
        compared = _up_to_last(shared, firsts)
    missed = compared & ~shared
    unshared, runs = int(missed.sum()), int((missed & (firsts | np.roll(shared, 1))).sum())
    share = unshared / int(compared.sum())
    return _Difference(unshared, share, unshared * (1 - share) > _LONG_RUN * runs, certain)


def _up_to_last(shared: _Mask, firsts: _Mask) -> _Mask:
    """Leave out each reader's end, which the other epoch may have delivered unseen."""
    places = np.arange(len(shared))
    last = np.maximum.reduceat(np.where(shared, places, -1), places[firsts])
    compared: _Mask = places <= last[firsts.cumsum() - 1]
    return compared


def _telling_field(one: _Epoch, other: _Epoch) -> int | None:
    """Return the place in `names` of the field that tells samples apart and changes least.

    That is an id where there is one, so that augmenting the other fields does not hide a loss.
    """
    shared = {
        field: len(np.intersect1d(ours, theirs, assume_unique=True))
        for field, (ours, theirs) in enumerate(zip(one.distinct, other.distinct, strict=False))
        if 2 * len(ours) > len(one.names[field])
    }
    return max(shared, key=shared.__getitem__, default=None)


def _what_differs(counts: list[int], unshared: int) -> str:
    fewest, most = min(counts), max(counts)
    sizes = f"{most:,} samples each" if fewest == most else f"from {fewest:,} to {most:,} samples"
    said = f"{len(counts)} epochs delivered {sizes}"
    if unshared:
        said += f", and at least {unshared:,} came in one epoch and not in another"
    return said


def _finding(epochs: list[_Epoch], unshared: int) -> Finding:
    counts = [epoch.samples for epoch in epochs]
    return Finding(
        UNSTEADY,
        "warning",
        f"{_what_differs(counts, unshared)}.",
        "Look for a shard or a sample that fails and is skipped, as under warn_and_continue or a "
        "bare except. dlbench audit --script shows the errors that the loader swallows.",
        {"fewest": min(counts), "most": max(counts), "unshared": unshared},
        tuple(f"epoch {e.number + 1}: {e.samples:,} samples" for e in epochs[:_MOST_LISTED]),
    )
