"""Whether every sample arrives once, and every rank gets as many batches."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from ...model import Finding, Severity
from .epochs import Epoch
from .evidence import Evidence
from .multisets import Some, collapse, difference, distinct, repeats

_SHARD = (
    "Give each worker and each rank its own share: in an IterableDataset by "
    "torch.utils.data.get_worker_info() and the rank; otherwise by a DistributedSampler that has "
    "one seed on all ranks."
)
_KEEP = (
    "Shard once: a loader that is sharded already must not go through accelerator.prepare. With "
    "drop_last, each worker of an IterableDataset drops a tail of its own: turn it off, or deal "
    "whole batches to the workers."
)
_SURELY_ANOTHER_SIZE = 1.4
"""Where an epoch's size varies by chance, only this factor counts as a difference."""


def uneven_ranks(epoch: Epoch) -> Iterator[Finding]:
    batches = [share.batches for share in epoch.shares]
    if not any(share.ended for share in epoch.shares):
        batches = [share.traits.length or 0 for share in epoch.shares]
    if len(set(batches)) > 1:
        yield Finding(
            "uneven-ranks",
            "error",
            f"Rank {batches.index(min(batches))} runs dry after {min(batches):,} batches, while "
            f"rank {batches.index(max(batches))} has {max(batches):,}. Training would hang there.",
            "Make the shards a multiple of ranks x workers and of equal size, or stop every rank "
            "after the same number of steps.",
            {"fewest": min(batches), "most": max(batches)},
            tuple(f"rank {rank}: {count:,} batches" for rank, count in enumerate(batches[:8])),
        )


def judge_counts(evidence: Evidence, by_content: bool) -> list[Finding]:
    """`by_content` is whether contents can be trusted to tell samples apart."""
    own = list(_faults_of_the_source(evidence))
    for number, (given, alone) in enumerate(zip(evidence.given, evidence.alone, strict=True)):
        if evidence.resampled or not (given.ended and alone.ended):
            found = list(_repeated_starts(evidence, given, alone))
        elif evidence.keyed or by_content:
            found = list(_by_sample(evidence, given, alone))
        else:
            found = list(_by_size(evidence, given, alone))
        found += uneven_ranks(given)
        if any(finding.severity == "error" for finding in found):
            others = [finding for finding in own if finding.code not in {f.code for f in found}]
            return [_in_epoch(finding, number) for finding in found] + others
        own += found if number == 0 else []
    return own


def tolerated_loss(given: Epoch, whole: int) -> int:
    """What ranks drop of `whole` samples to stay level: one last batch, over them all."""
    if given.ranks == 1 or not given.level:
        return 0
    return whole % (given.ranks * (given.batch_size if given.possible_tail else 1))


def is_padding(given: Epoch, repeated: int) -> bool:
    """Whether the repeats only fill the last round of samples, or of batches."""
    rounds = given.ranks, given.ranks * given.batch_size
    filled = [ceil((given.samples - repeated) / size) * size for size in rounds]
    return given.ranks > 1 and given.level and given.samples in filled


def _by_sample(evidence: Evidence, given: Epoch, alone: Epoch) -> Iterator[Finding]:
    by_key, tail = evidence.keyed, alone.possible_tail
    found = difference(given.marks(by_key), alone.marks(by_key))
    # The reference's dropped tail may hold copies of rows that the data itself repeats.
    excused = min(found.repeated.count, tail) if tail and repeats(alone.marks(by_key)).count else 0
    if repeated := found.repeated.count - excused:
        yield _repeated(given, repeated, _names(evidence, found.repeated, given))
    lost = found.missing.count - found.foreign.count - excused
    if lost > tolerated_loss(given, alone.samples):
        yield _lost(given, lost, alone.samples, _names(evidence, found.missing, alone))


def _by_size(evidence: Evidence, given: Epoch, alone: Epoch) -> Iterator[Finding]:
    slack = 1 if len({epoch.samples for epoch in evidence.alone}) == 1 else _SURELY_ANOTHER_SIZE
    # A stream that packs its own samples leaves a part of one in each worker.
    shards = given.ranks * max(given.traits.workers or 0, 1)
    spare = max(tolerated_loss(given, alone.samples), shards - 1 if evidence.deterministic else 0)
    if given.samples > slack * alone.samples + alone.possible_tail:
        yield _repeated(given, given.samples - alone.samples, ())
    elif slack * given.samples < alone.samples - spare:
        yield _lost(given, alone.samples - given.samples, alone.samples, ())


def _repeated_starts(evidence: Evidence, given: Epoch, alone: Epoch) -> Iterator[Finding]:
    """For epochs that were cut short or are random draws, where only repeats can be judged."""
    by_key = evidence.keyed
    repeated = repeats(given.marks(by_key))
    unique = by_key and not evidence.resampled and not repeats(alone.marks(by_key)).count
    streams = [share.marks(by_key) for share in given.shares]
    # A reference that was cut shorter may not have got as far as its own first repeat.
    if unique and repeated.count and (alone.ended or alone.samples >= given.samples):
        yield _repeated(given, repeated.count, _names(evidence, repeated, given))
    elif collapsed := collapse(streams, alone.marks(by_key)):
        count, found, usual = collapsed
        yield Finding(
            "duplicate-samples",
            "error",
            f"Only {found:,} of the first {count:,} samples are distinct, against {usual:,} with "
            "no workers and one rank.",
            _SHARD,
            {"delivered": count, "repeated": usual - found},
            _names(evidence, repeated, given),
        )


def _faults_of_the_source(evidence: Evidence) -> Iterator[Finding]:
    """What is wrong even with no workers and one rank, and so cannot show as a difference."""
    alone = evidence.alone[0]
    if evidence.resampled or not (alone.ended and alone.ranks == 1):
        return
    length, size = alone.traits.length, alone.traits.dataset_size
    if alone.samples and not evidence.alone[1].samples and not alone.traits.one_shot:
        yield Finding(
            "missing-samples",
            "error",
            f"The second epoch is empty, after {alone.samples:,} samples in the first.",
            "Make __iter__ start from the beginning each time, and not hand out one iterator.",
            {"delivered": 0, "missing": alone.samples},
        )
    if length is not None and alone.batches < length:
        yield Finding(
            "missing-samples",
            "warning",
            f"The loader's length is {length:,} batches, but it delivers {alone.batches:,}.",
            "Find what ends the epoch early, or correct __len__: schedules are worked out from it.",
            {"promised_batches": length, "batches": alone.batches},
        )
    if not evidence.keyed:
        return
    keys = alone.marks(by_key=True)
    if (repeated := repeats(keys)).count:
        # An id is meant to be unique; a sampler may repeat an index on purpose.
        severity: Severity = "error" if evidence.id_field else "warning"
        yield Finding(
            "duplicate-samples",
            severity,
            f"{repeated.count:,} of {alone.samples:,} samples are repeats, even with no workers.",
            "Unless you oversample on purpose, look at the sampler and at the data's ids.",
            {"delivered": alone.samples, "repeated": repeated.count},
            _names(evidence, repeated, alone),
        )
    if size is not None and (unseen := size - distinct(keys)) > alone.possible_tail:
        gaps = np.setdiff1d(np.arange(0 if evidence.id_field else min(size, 10**5)), keys)[:5]
        yield Finding(
            "partial-epoch",
            "note",
            f"An epoch leaves out {unseen:,} of the dataset's {size:,} samples.",
            "Nothing, if the sampler is meant to take a subset or one rank's share.",
            {"dataset": size, "missing": unseen},
            tuple(f"index {int(gap)}" for gap in gaps),
        )


def _repeated(given: Epoch, repeated: int, examples: tuple[str, ...]) -> Finding:
    counts = {"delivered": given.samples, "repeated": repeated}
    if given.ended and is_padding(given, repeated):
        message = (
            f"{repeated:,} of {given.samples:,} samples are repeats that keep the ranks level."
        )
        fix = "Nothing for training. In evaluation, drop them, as gather_for_metrics does."
        return Finding("padded-samples", "note", message, fix, counts, examples)
    message = f"{repeated:,} of the {given.samples:,} samples delivered are repeats."
    return Finding("duplicate-samples", "error", message, _SHARD, counts, examples)


def _lost(given: Epoch, lost: int, whole: int, examples: tuple[str, ...]) -> Finding:
    message = (
        f"{lost:,} of the {whole:,} samples that arrive with no workers and one rank are lost."
    )
    counts = {"delivered": given.samples, "expected": whole, "missing": lost}
    return Finding("missing-samples", "error", message, _KEEP, counts, examples)


def _names(evidence: Evidence, some: Some, epoch: Epoch) -> tuple[str, ...]:
    return tuple(evidence.name(mark, epoch, evidence.keyed) for mark in some.examples)


def _in_epoch(finding: Finding, number: int) -> Finding:
    when = "In the second epoch: " if number else ""
    return replace(finding, message=when + finding.message)
