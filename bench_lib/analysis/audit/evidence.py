"""Runs a loader in the ways that the judges need, and holds what was seen."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from ...errors import LoaderError, UnsupportedError, UsageError
from ...model import Case
from ...trials.handle import Subject
from ...witness.readings import DETAILED_SAMPLES, Layout
from .epochs import Epoch
from .multisets import difference, mismatches, repeats
from .walking import Limit, Walker, walking

PROBE_ROUNDS = 24
_EPOCHS_IN_A_BUDGET = 4


@dataclass(frozen=True)
class Resumption:
    after_batches: int
    rest: Epoch
    following: Epoch | None


@dataclass
class Evidence:
    id_field: str | None
    given: list[Epoch]
    """Two epochs of the loader as it is."""
    alone: list[Epoch]
    """Two with no workers and one rank. The same ones, if it has no more than that."""
    unannounced: Epoch | None = None
    """The start of a third, before which `set_epoch` was not called."""
    resumed: Resumption | None = None
    probes: list[Epoch] = field(default_factory=list)
    """Two in which every worker was asked for the same sample, over and over."""
    builds_alike: Callable[[], bool] = lambda: True
    """Whether building the loader again gives the same data. Asking costs another run."""
    unchecked: list[str] = field(default_factory=list)

    @cached_property
    def keyed(self) -> bool:
        return all(epoch.keyed for epoch in self.given + self.alone)

    @property
    def has_reference(self) -> bool:
        return self.alone is not self.given

    @cached_property
    def deterministic(self) -> bool | None:
        """Whether a sample is the same in every epoch. None if too little was seen to tell."""
        first, second = self.alone
        if self.keyed:
            common, differing = mismatches(first, second)
            return not differing.count if common else None
        if first.ended and second.ended:
            return self.same_samples(first, second, by_key=False)
        count = min(first.samples, second.samples)
        return np.array_equal(first.marks(False)[:count], second.marks(False)[:count]) or None

    @cached_property
    def resampled(self) -> bool:
        """Whether an epoch is a random draw from the data, and not a pass over it."""
        first, second = self.alone
        if first.traits.with_replacement:
            return True
        if not (first.ended and second.ended) or self.same_samples(first, second, self.keyed):
            return False
        # Without keys, augmented samples differ too. But they do not come twice.
        return self.keyed or 20 * repeats(first.marks(False)).count > first.samples

    @staticmethod
    def same_samples(first: Epoch, second: Epoch, by_key: bool) -> bool:
        missing = difference(second.marks(by_key), first.marks(by_key)).missing.count
        return first.samples == second.samples and missing <= first.possible_tail

    def name(self, mark: np.uint64, epoch: Epoch, by_key: bool) -> str:
        """A sample as a user can find it: by id or index, and otherwise by its place."""
        number = int(mark.astype(np.int64))
        if by_key and abs(number) < 2**48:  # Larger ones are hashes.
            return f"{'id' if self.id_field else 'index'} {number}"
        where = "without workers, " if self.has_reference and epoch is self.alone[0] else ""
        return where + epoch.places(mark, by_key)


def gather(
    subject: Subject, id_field: str | None, budget_s: float, progress: Callable[[float], object]
) -> Evidence:
    # The loader as given goes first: a live one must not inherit what a run without workers opens.
    limit = Limit(seconds=budget_s / _EPOCHS_IN_A_BUDGET)
    with walking(subject, id_field) as walker:
        given = _two_epochs(walker, limit)
        evidence = Evidence(id_field, given, given)
        progress(0.4)
        if given[0].traits.has_set_epoch:
            evidence.unannounced = walker.epoch(None, replace(limit, samples=DETAILED_SAMPLES))
        evidence.resumed = _resume(walker, given, limit)
        if given[0].keyed and given[0].traits.dataset_size:
            evidence.probes = _probe(walker, given[0], limit)
    progress(0.6)
    _add_reference(evidence, subject, walker.layout, limit)
    return evidence


def _two_epochs(walker: Walker, limit: Limit) -> list[Epoch]:
    first = walker.epoch(0, limit, hold=True)
    if not first.samples:
        raise LoaderError("the loader is empty: it delivered no sample")
    return [first, walker.epoch(1, _as_far_as(first, limit))]


def _as_far_as(first: Epoch, limit: Limit) -> Limit:
    if first.ended:
        return Limit(seconds=3 * limit.seconds)
    return Limit(3 * limit.seconds, min(first.samples, 16 * DETAILED_SAMPLES), first.batches)


def _resume(walker: Walker, given: list[Epoch], limit: Limit) -> Resumption | None:
    first = given[0]
    shortest = min(share.batches for share in first.shares)
    saved = [batches for batches in first.shares[0].checkpoints if 2 * batches <= shortest]
    if not saved:
        return None
    rest = walker.epoch(0, _as_far_as(first, limit), resume_at=max(saved))
    following = walker.epoch(1, _as_far_as(first, limit)) if rest.ended else None
    return Resumption(max(saved), rest, following)


def _probe(walker: Walker, first: Epoch, limit: Limit) -> list[Epoch]:
    rounds = Limit(limit.seconds / 2, batches=PROBE_ROUNDS * (first.traits.workers or 1))
    with suppress(LoaderError, UsageError):  # It may not take being asked for what it never was.
        return [walker.epoch(number, rounds, probing=True) for number in (2, 3)]
    return []


def _add_reference(
    evidence: Evidence, subject: Subject, layout: Layout | None, limit: Limit
) -> None:
    first, settings = evidence.given[0], dict(subject.case.settings)
    if first.ranks > 1:
        settings["ranks"] = 1
    if first.traits.workers is None and settings.get("num_workers"):
        settings["num_workers"] = 0
    elif first.traits.workers is None:
        evidence.unchecked.append(
            "Workers that the loader may have of its own: no DataLoader ran in it to take them "
            "from. If your function takes num_workers, give it with --set."
        )
    alone = replace(subject, case=Case(subject.case.target, settings))
    needed = first.traits.workers or alone.case != subject.case
    workers = 0  # The loop below leaves the count that ran.

    @cache
    def builds_alike() -> bool:
        with walking(alone, evidence.id_field, layout, workers) as walker:
            again = walker.epoch(0, _as_far_as(evidence.alone[0], limit), hold=True)
        if evidence.keyed and again.keyed:
            return not mismatches(again, evidence.alone[0])[1].count
        found = difference(again.marks(False), evidence.alone[0].marks(False))
        return found.foreign.count <= again.possible_tail

    evidence.builds_alike = builds_alike
    # A dataset that is opened in worker_init_fn cannot run without a worker.
    for workers in (0, 1) if needed else ():
        try:
            with walking(alone, evidence.id_field, layout, workers) as walker:
                evidence.alone = _two_epochs(walker, limit)
            return
        except (LoaderError, UnsupportedError, UsageError) as error:
            cause = error
    if needed:
        evidence.builds_alike = lambda: False
        evidence.unchecked.append(
            f"Whatever needs a reference: it does not run with one rank and worker ({cause})."
        )
