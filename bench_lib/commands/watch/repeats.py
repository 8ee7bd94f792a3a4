"""Finds ranks or workers that deliver the same samples, from a part of their first epochs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from ...agent.audit.hashing import Hashes
from ...core.model import Finding
from ...core.watched import Fingerprint, LoaderReport, WatchedRank
from ..audit.judges import FEWEST_SAMPLES, REPEATS, in_step, same_samples
from ..audit.multisets import distinct
from ..audit.sharding_advice import fix_for_ranks, fix_for_workers
from .sharing import as_far_as_known, split_the_model

_SUBJECT = "Repeats over ranks and workers"
_NEARLY_ALL = 0.9
_CHANCE_FACTOR = 4
"""Data that repeats itself, or is drawn with replacement, does so within each source too."""
_MOST_PARTNERS = 16

Source = tuple[int, int | None]
"""A rank and, in a stream, one of its workers."""


def repeats(loader: LoaderReport, ranks: list[WatchedRank]) -> Iterator[Finding | str]:
    """Yield the gravest finding, and a line for each thing that was left open."""
    outcomes = [*_between_sources(loader, ranks), *_within_sources(loader, ranks)]
    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if findings:
        yield min(findings, key=lambda finding: finding.severity_order)
    yield from dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, str))


def _between_sources(loader: LoaderReport, ranks: list[WatchedRank]) -> Iterator[Finding | str]:
    if len(ranks) == 1 and not (loader.stream and (loader.workers or 0) > 1):
        return
    # The first epoch may have been only a peek.
    epoch = max(range(_epochs(ranks)), key=lambda n: _seen(ranks, n), default=0)
    sources = _sources(loader, ranks, epoch)
    keys = {source: as_keys(_keys(seen)) for source, seen in sorted(sources.items())}
    keys = {source: own for source, own in keys.items() if distinct(own) >= FEWEST_SAMPLES}
    if len(keys) < max(len(sources), len(ranks), 2):
        yield f"{_SUBJECT}: it takes {FEWEST_SAMPLES} distinct samples from each of two of them."
    padding = 0
    if len(ranks) > 1:  # They are evened out with up to a batch each from the epoch's start.
        padding = len(ranks) * (loader.samples or 0) // max(loader.batches, 1)
    by_number = {rank.rank: rank for rank in ranks}
    unexplained = 0
    found = False
    for one, other in _pairs(keys):
        pair = by_number[one[0]], by_number[other[0]]
        if split_the_model(*pair):
            continue
        shared = len(np.intersect1d(keys[one], keys[other]))
        if not _beyond_chance(keys[one], keys[other], shared, padding):
            unexplained = max(unexplained, shared)
        elif loader.stream or _same_contents(sources[one], sources[other]):
            compared = min(len(keys[one]), len(keys[other]))
            found = True
            yield (finding := _finding(loader, one, other, pair, shared, compared))
            if finding.severity == "error":  # No other pair can be graver.
                return
        else:
            yield (
                f"{_SUBJECT}: ranks ask for the same indices and get other contents, which may be "
                "shards of their own or random augmentation of the same data."
            )
    # A sampler evens the ranks out with fewer repeats than there are ranks.
    if unexplained >= len(ranks) and not (found or loader.draws_at_random):
        yield (
            f"{_SUBJECT}: two of them share {unexplained:,} of the samples that were compared, "
            "which padding or copies in the data may or may not explain."
        )
    if loader.stream and not found:
        yield f"{_SUBJECT}, if the stream augments them at random: only exact copies are seen."


def _within_sources(loader: LoaderReport, ranks: list[WatchedRank]) -> Iterator[Finding | str]:
    """Look for a reader that delivers its own samples again within an epoch."""
    compared = most = 0
    for rank in ranks:
        for epoch, (seen, length) in enumerate(zip(rank.evidence, rank.epochs, strict=False)):
            orders: list[Sequence[Hashable]] = [seen.order]
            if loader.stream:
                orders = list(map(_keys, by_reader([rank], epoch).values()))
            for order in orders:
                compared = max(compared, len(order))
                again = len(order) - len(set(order))
                most = max(most, again)
                if again and not loader.draws_at_random and (run := _replayed(order, length.ended)):
                    yield _replay(run, len(order))
                    return
    what = "samples" if loader.stream else "indices"
    line = f"Repeats within an epoch: only the first {compared:,} {what} were compared"
    if not compared:
        yield "Repeats within an epoch: nothing was seen that tells its samples apart."
    elif not most:
        yield f"{line}, and none came twice."
    elif loader.draws_at_random:
        yield f"{line}. {most:,} came again, and it says that it draws at random."
    else:
        yield f"{line}. {most:,} came again, perhaps by sampling or in a new pass."


def _replayed(order: Sequence[Hashable], ended: bool) -> int:
    """Return the length of a run of varied samples that comes again in the same order, or 0."""
    first: dict[Hashable, int] = {}
    lags = [place - first.setdefault(key, place) for place, key in enumerate(order)]
    if not ended:  # An endless stream starts over, but after that it has nothing new.
        lags = lags[: max(first.values(), default=0)]
    longest = max((len(list(run)) for lag, run in groupby(lags) if lag), default=0)
    return longest if longest >= FEWEST_SAMPLES else 0


def _epochs(ranks: list[WatchedRank]) -> int:
    return min(len(rank.evidence) for rank in ranks)


def _seen(ranks: list[WatchedRank], epoch: int) -> int:
    return sum(len(rank.evidence[epoch].fingerprints) for rank in ranks)


def _sources(
    loader: LoaderReport, ranks: list[WatchedRank], epoch: int
) -> dict[Source, list[Fingerprint]]:
    if loader.stream:
        return by_reader(ranks, epoch)
    kept = ((rank.rank, rank.evidence[epoch]) for rank in ranks if epoch < len(rank.evidence))
    return {(rank, None): seen.fingerprints for rank, seen in kept if seen.fingerprints}


def by_reader(ranks: Iterable[WatchedRank], epoch: int) -> dict[Source, list[Fingerprint]]:
    """Return an epoch's first samples, by rank and worker."""
    readers: dict[Source, list[Fingerprint]] = defaultdict(list)
    for rank in ranks:
        kept = rank.evidence[epoch].fingerprints if epoch < len(rank.evidence) else ()
        for worker, batch in groupby(kept, attrgetter("worker")):
            readers[rank.rank, worker] += batch
    return dict(readers)


def as_keys(samples: Iterable[Hashable]) -> Hashes:
    """Return a number for each index or fingerprint. Indices keep their order."""
    return np.fromiter(map(hash, samples), np.int64).view(np.uint64)


def _keys(samples: list[Fingerprint]) -> list[Hashable]:
    return [seen.fields if seen.index is None else seen.index for seen in samples]


def _pairs(keys: dict[Source, Hashes]) -> Iterator[tuple[Source, Source]]:
    """Yield the pairs that share a sample and hold one of the first few sources.

    The work then grows only as the job does.
    """
    sources = list(keys)
    holders = defaultdict(set)
    for place, one in enumerate(sources[:_MOST_PARTNERS]):
        for key in keys[one].tolist():
            holders[key].add(place)
    pairs = {
        (place, later)
        for later, other in enumerate(sources)
        for key in holders.keys() & keys[other].tolist()
        for place in holders[key]
        if place < later
    }
    return ((sources[place], sources[later]) for place, later in sorted(pairs))


def _beyond_chance(ours: Hashes, theirs: Hashes, shared: int, padding: int) -> bool:
    """Return whether neither chance nor padding can explain the samples that both deliver."""
    within = len(ours) - distinct(ours) + len(theirs) - distinct(theirs)
    nearly_all = not within and shared >= _NEARLY_ALL * min(len(ours), len(theirs))
    beyond_chance = shared > max(padding, FEWEST_SAMPLES) + _CHANCE_FACTOR * within
    return in_step(ours, theirs) or nearly_all or beyond_chance


def _same_contents(ours: list[Fingerprint], theirs: list[Fingerprint]) -> bool:
    """Return whether an index is the same sample to both, going by any field that varies.

    One field, such as the label, is enough, since the others may be augmented.
    """
    by_index = {seen.index: seen.fields for seen in theirs}
    pairs = [(seen, by_index[seen.index]) for seen in ours if seen.index in by_index]
    for field in range(min(min(len(seen.fields), len(other)) for seen, other in pairs)):
        varies = len({other[field] for _, other in pairs}) > 1
        if varies and all(seen.fields[field] == other[field] for seen, other in pairs):
            return True
    return False


def _finding(
    loader: LoaderReport,
    one: Source,
    other: Source,
    ranks: Sequence[WatchedRank],
    shared: int,
    compared: int,
) -> Finding:
    validates = loader.role == "validation"
    if one[0] == other[0]:
        overlap = same_samples(f"Workers {one[1]} and {other[1]}", shared, compared, 2 * compared)
        finding = overlap.finding(fix_for_workers())
        # That skews a metric, and leaves the model as it is.
        return replace(finding, severity="warning") if validates else finding
    overlap = same_samples(f"Ranks {one[0]} and {other[0]}", shared, compared, 2 * compared)
    finding = overlap.finding(fix_for_ranks(loader.stream))
    # Every rank may be meant to validate on all of it.
    return replace(finding, severity="note") if validates else as_far_as_known(finding, ranks)


def _replay(run: int, compared: int) -> Finding:
    return Finding(
        REPEATS,
        "warning",
        f"A run of {run:,} samples comes again in the same order, within the first {compared:,} "
        "that one reader delivers in an epoch.",
        "Look for a shard that is listed twice, or is read again from its start after an error.",
        {"delivered": compared, "repeated": run},
    )
