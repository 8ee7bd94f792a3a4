"""The audit's checks that a training run gives the evidence for, with no pass of their own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from ...agent.audit.hashing import Hashes
from ...core.model import Cause, Finding
from ...core.watched import SLOW_RANK, STALLING_RANKS, EpochEvidence, LoaderReport, WatchedRank
from ..audit import judges
from ..audit.judges import FEWEST_SAMPLES
from ..audit.multisets import distinct
from .epochs import unsteady
from .repeats import as_keys, repeats
from .sharing import as_far_as_known, one_for_each_share
from .slow_ranks import slow_ranks

_CODES = (judges.REPEATS, judges.FROZEN, judges.UNEVEN, judges.UNSTEADY, SLOW_RANK, STALLING_RANKS)
_FEWEST_BATCHES = 2
"""An epoch with fewer is a peek at the data, before `set_epoch` is due."""
_SET_EPOCH = (
    "Call set_epoch(epoch) on the sampler or dataset before each epoch, and do not reseed "
    "alike for each. It does not reach the copy of a dataset in persistent workers."
)


def with_audit(loader: LoaderReport) -> LoaderReport:
    """Add what the evidence of its ranks shows, and what it cannot show."""
    outcomes = list(_outcomes(loader))
    findings = [Cause(**vars(outcome)) for outcome in outcomes if isinstance(outcome, Finding)]
    unchecked = [outcome for outcome in outcomes if isinstance(outcome, str)]
    return replace(
        loader, findings=(*findings, *loader.findings), unchecked=(*loader.unchecked, *unchecked)
    )


def without_audit(loader: LoaderReport) -> LoaderReport:
    """Take back what `with_audit` added to one node's report, by judging its evidence again.

    A line that another release worded differently stays, so no gap is ever hidden.
    """
    added = [outcome for outcome in _outcomes(loader) if isinstance(outcome, str)]
    return replace(
        loader,
        findings=tuple(finding for finding in loader.findings if finding.code not in _CODES),
        unchecked=tuple(line for line in loader.unchecked if line not in added),
    )


def _outcomes(loader: LoaderReport) -> Iterator[Finding | str]:
    """Yield findings, and a line for each thing that was not checked."""
    # A rank that was restarted, or a second script, comes twice.
    ranks = list({rank.rank: rank for rank in reversed(loader.ranks)}.values())[::-1]
    if len(ranks) < loader.world_size:
        yield (
            f"Other ranks: {len(ranks)} of {loader.world_size} drew from it here. For a job on "
            "several nodes, join their results with dlbench watch --merge."
        )
    yield from slow_ranks(loader, ranks)
    if loader.library:
        yield f"The rest of an audit: which samples {loader.library} delivers is not checked."
        return
    if loader.workers is None:
        yield (
            "The rest of an audit: which samples a function returns is not checked. "
            "See dlbench audit --script."
        )
        return
    yield from repeats(loader, ranks)
    shares = one_for_each_share(ranks)
    if len(shares) > 1:
        yield from _uneven(loader, shares)
    if len(ranks) >= loader.world_size:
        yield from unsteady(loader, shares)
    else:
        yield "Unsteady epochs: a shuffle may move samples to the ranks that were not seen."
    if loader.role != "validation":
        outcomes = [outcome for rank in shares for outcome in _frozen(loader, rank)]
        yield from sorted(outcomes, key=lambda outcome: isinstance(outcome, str))[:1]
    yield (
        "The rest of an audit: only some samples of the first epochs were compared. "
        "For lost samples and repeated randomness, run dlbench audit --script."
    )


def _uneven(loader: LoaderReport, ranks: list[WatchedRank]) -> Iterator[Finding | str]:
    numbers = [rank.rank for rank in ranks]
    epochs = list(zip(*(rank.epochs for rank in ranks), strict=False))
    for lengths in epochs:
        if found := judges.uneven_lengths(dict(zip(numbers, lengths, strict=True))):
            if loader.role == "validation":  # No gradients are averaged, so none need wait.
                yield replace(found, severity="note")
            else:
                yield as_far_as_known(found, ranks)
            return
    if not any(length.ended for lengths in epochs for length in lengths):
        yield "Uneven ranks: no rank drew an epoch until it ran out."


def _frozen(loader: LoaderReport, rank: WatchedRank) -> Iterator[Finding | str]:
    epochs = zip(rank.evidence, rank.epochs, strict=False)
    orders = [_order(seen) for seen, length in epochs if length.batches >= _FEWEST_BATCHES]
    orders = [order for order in orders if distinct(order) >= FEWEST_SAMPLES]
    if len(orders) < 2:
        yield (
            f"A frozen shuffle: it takes {FEWEST_SAMPLES} distinct samples from each of two epochs."
        )
        return
    alike = [judges.same_order([pair]) for pair in combinations(orders, 2)]
    if not any(alike):
        return
    ascends = not loader.stream and bool((orders[0][1:] > orders[0][:-1]).all())
    if not all(alike):
        yield "A frozen shuffle: two epochs begin with the same samples, though another does not."
    elif loader.shuffles and ascends:
        yield (
            "A frozen shuffle: it says that it shuffles, but each epoch begins with the same "
            "indices in their own order. The shuffle may be within the dataset."
        )
    elif loader.shuffles:
        yield judges.frozen_shuffle(min(map(len, orders)), _SET_EPOCH)
    elif not ascends:
        yield (
            "A frozen shuffle: each epoch begins with the same samples, and nothing shows whether "
            "it is meant to shuffle."
        )


def _order(epoch: EpochEvidence) -> Hashes:
    """Return the first indices or, in a stream, the samples of its lowest worker."""
    if epoch.order:
        return as_keys(epoch.order)
    worker = min((seen.worker or 0 for seen in epoch.fingerprints), default=0)
    return as_keys(seen.fields for seen in epoch.fingerprints if (seen.worker or 0) == worker)
