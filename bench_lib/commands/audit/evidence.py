"""What an audit has seen of one loader, and the conclusions that several judges share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...agent.audit.readings import DatasetProbe, SampleTraits, WorkerReads
from ...core.units import duration
from ...core.wording import option
from .epochs import Epoch
from .excerpts import JudgedContents
from .multisets import difference, distinct, mismatches
from .steadiness import Explanation, Variation, variation_of

FIRST_EPOCH = 1 / 4
"""Its share of the budget. A second epoch and the two of the reference go as far."""
LARGEST_ID = 2**48
"""A larger one is a hash, which means nothing to a user."""


@dataclass(frozen=True)
class Resumption:
    after_batches: tuple[int, ...]
    """The batches before each resume, from the start or the resume before it."""
    delivered: list[int]
    """The samples that each rank had delivered by then."""
    rest: Epoch
    following: Epoch | None = None
    epoch: int = 0
    rest_again: Epoch | None = None
    """The start of another resume from the same state, if this strays from the unbroken run."""

    def before_collate(self) -> "Resumption | None":
        rest = self.rest.before_collate()
        following = self.following and self.following.before_collate()
        again = self.rest_again and self.rest_again.before_collate()
        return replace(self, rest=rest, following=following, rest_again=again) if rest else None


@dataclass(frozen=True)
class LeftOut:
    """A few of the samples that an epoch never asks for, beside a few that it does."""

    indices: list[int]
    missing: SampleTraits
    delivered: SampleTraits


@dataclass(frozen=True)
class ResumeCost:
    """What resuming late in an epoch costs, beyond resuming at its start."""

    after_batches: int
    reading_s: float
    extra_s: float
    reloaded_batches: int
    latest: bool
    """No later state was passed over for lack of time."""


@dataclass
class Evidence:
    id_field: str | None
    budget_s: float
    actual: list[Epoch]
    """Two epochs of the loader as it is."""
    reference: list[Epoch]
    """Two with no workers and one rank. The same ones, if it has no more than that."""
    contents: JudgedContents = field(default_factory=JudgedContents)
    no_reference: str | None = None
    """Why there is no reference, though one is needed."""
    unannounced: Epoch | None = None
    """The start of a third, before which `set_epoch` was not called."""
    one_state: Epoch | None = None
    """The start of another, in which every rank and worker began from one random state."""
    resumed: Resumption | None = None
    resumed_again: Resumption | str | None = None
    """From a state that the resumed loader saved, or the error that this raised."""
    resumed_later: Resumption | None = None
    """From a state that was saved in the second epoch."""
    resume_cost: ResumeCost | None = None
    probes: list[Epoch] = field(default_factory=list)
    """Two in which every worker was asked for the same sample, over and over."""
    datasets: list[list[DatasetProbe]] = field(default_factory=list)
    """For each dataset, its probe on each rank."""
    left_out: LeftOut | None = None
    made_no_request: bool = False
    """It was given a bucket, and did not use it."""
    expected_samples: int | None = None
    indices_name_samples: bool = True
    """An index means the same sample on every rank."""
    builds_alike: Callable[[], bool] = lambda: True
    """Whether building the loader again gives the same data. Asking costs another run."""
    worker_reads: Callable[[], WorkerReads | None] = lambda: None
    collated: "Evidence | None" = None
    """If this holds the samples as they were fetched: the same as they were delivered."""
    read: "Evidence | None" = None
    """If this holds a sampler's indices: the samples that were read."""

    @cached_property
    def identified(self) -> bool:
        sizes = {epoch.traits.dataset_size for epoch in self.actual + self.reference}
        meaningful = bool(self.id_field) or (self.indices_name_samples and len(sizes) == 1)
        return meaningful and all(epoch.identified for epoch in self.actual + self.reference)

    @property
    def ignores_indices(self) -> bool:
        return bool(self.datasets) and all(ranks[0].ignores_index for ranks in self.datasets)

    @property
    def readable(self) -> bool:
        return all(epoch.readable for epoch in self.actual + self.reference)

    @property
    def has_reference(self) -> bool:
        return self.reference is not self.actual

    @property
    def ended(self) -> bool:
        return all(epoch.ended for epoch in self.actual + self.reference)

    @property
    def endless(self) -> bool:
        first = self.actual[0]
        return not first.ended and first.batches > (first.traits.length or 0)

    @cached_property
    def deterministic(self) -> bool | None:
        """Whether a sample is the same in every epoch. None if too little was seen to tell."""
        first, second = self.reference
        if not self.readable:
            return None
        if first.identified and second.identified:
            common, differing = mismatches(first, second)
            return not differing.count if common else None
        if first.ended and second.ended:
            return self.same_samples(first, second, by_id=False)
        count = min(first.samples, second.samples)
        return np.array_equal(first.keys(False)[:count], second.keys(False)[:count]) or None

    @cached_property
    def variation(self) -> Variation | None:
        """How two epochs differ in their samples, with no workers and one rank."""
        return self._variation_of(*self.reference)

    @cached_property
    def variation_with_workers(self) -> Variation | None:
        return self._variation_of(*self.actual)

    @cached_property
    def sampling(self) -> Explanation | None:
        """The way in which an epoch is shown to be a random draw from the data, if it is."""
        if self.reference[0].traits.with_replacement or self.ignores_indices:
            return "replacement"
        if self.variation is None:
            return None
        return self.variation.explanation or ("subset" if self._sampler_varies else None)

    @property
    def sampling_is_declared(self) -> bool:
        """Whether its parts say so, and not only the look of its epochs."""
        traits = self.reference[0].traits
        by_class = traits.with_replacement or (traits.samples_at_random and self.varies)
        return by_class or self.ignores_indices or self._sampler_varies

    @property
    def varies(self) -> bool:
        """Whether epochs hold other samples, rightly or not, so that none is bound to come."""
        return bool(self.sampling or self.variation)

    @property
    def _sampler_varies(self) -> bool:
        first = self.actual[0]
        if first.traits.stream or first.dropped or self.variation is None:
            return False
        if self.identified and not self.id_field:
            return True
        return any(sampler.variation_with_workers for sampler in self.samplers)

    def _variation_of(self, first: Epoch, second: Epoch) -> Variation | None:
        if not self.identified and not self.deterministic:
            for name in self.naming_fields:
                named = [epoch.identified_by(name) for epoch in (first, second)]
                # A field of few values, or one that is augmented now and then, is no name.
                if named[0] and named[1] and 10 * distinct(named[0].keys(True)) > 8 * first.samples:
                    return variation_of(named[0], named[1], by_id=True, trusted=False)
        return variation_of(first, second, self.identified, trusted=self.identified)

    @cached_property
    def naming_fields(self) -> list[str]:
        """The fields that tell samples apart, and that augmentation leaves alone."""
        first, second = self.reference
        before, after = first.shares[0].fields, second.shares[0].fields
        return [
            name
            for name, values in before.items()
            if self.readable
            and 2 * distinct(values) > len(values)
            and name in after
            and (
                np.isin(after[name][: len(values)], values).mean() > 0.5
                or (first.ended and first.sums()[name] == second.sums()[name])
            )
        ]

    @cached_property
    def samplers(self) -> list["Evidence"]:
        """For each map-style DataLoader, the same evidence with an index for each sample."""
        found = []
        for number, first in enumerate(self.actual[0].samplers):
            epochs = self.actual + self.reference * (self.has_reference and first.ranks > 1)
            if all(number < len(epoch.samplers) for epoch in epochs):
                walks = [epoch.samplers[number] for epoch in epochs]
                actual = walks[:2]
                evidence = Evidence(None, self.budget_s, actual, walks[2:] or actual, read=self)
                evidence.indices_name_samples = self.indices_name_samples
                found.append(evidence)
        return found

    @property
    def cut_short(self) -> str:
        """The reason to give where an epoch was not walked to its end."""
        kind = "is endless, or outlasts" if self.endless else "outlasts"
        allowed = duration(FIRST_EPOCH * self.budget_s)
        return f"the epoch {kind} the {allowed} that {option('budget')} leaves for it"

    def before_collate(self) -> "Evidence | None":
        """Return the evidence with the samples as they were fetched, if those were recorded."""
        actual = [e for epoch in self.actual if (e := epoch.before_collate())]
        reference = [e for epoch in self.reference if (e := epoch.before_collate())]
        if len(actual + reference) < 4:
            return None
        again = self.resumed_again
        return replace(
            self,
            actual=actual,
            reference=reference if self.has_reference else actual,
            unannounced=self.unannounced and self.unannounced.before_collate(),
            one_state=self.one_state and self.one_state.before_collate(),
            resumed=self.resumed and self.resumed.before_collate(),
            resumed_later=self.resumed_later and self.resumed_later.before_collate(),
            resumed_again=again.before_collate() if isinstance(again, Resumption) else again,
            collated=self,
        )

    @staticmethod
    def same_samples(first: Epoch, second: Epoch, by_id: bool) -> bool:
        missing = difference(second.keys(by_id), first.keys(by_id)).missing.count
        return first.samples == second.samples and missing <= first.possible_tail

    def name(self, key: np.uint64, epoch: Epoch, by_id: bool) -> str:
        """Name a sample as a user can find it: by id or index, and otherwise by its place."""
        number = int(key.astype(np.int64))
        if by_id and abs(number) < LARGEST_ID:
            return f"{'id' if self.id_field else 'index'} {number}"
        where = "without workers, " if self.has_reference and epoch is self.reference[0] else ""
        return where + epoch.places(key, by_id)
