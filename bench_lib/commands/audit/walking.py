"""Leads the ranks of one trial through epochs, in step and within limits."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ...agent.audit.readings import EpochProgress, Expected, Layout
from ...agent.audit.requests import Attach, Begin, Expect, Hold, Walk, WalkSamplers
from ...core.buckets import Conditions, Shaping
from ...errors import LoaderError
from ...runner.group import request_each
from ...runner.handle import Subject, TrialHandle
from ..engine.budget import Budget
from .epochs import Epoch, Share

FEWEST_ROUNDS = 2
"""Every worker delivers this many batches, however short the time is."""
_PLAIN_BUCKET = Conditions(Shaping())
_MOST_HELD_BATCHES = 16
_MOST_HELD_BYTES = 128e6
_SHORTEST_WALK_S = 0.35
"""Even past the budget, a small dataset is walked to its end."""
_CHUNK_S = 0.25
_CHUNK_SAMPLES = 50_000
_CHUNK_INDICES = 500_000
_MOST_INDICES = 50_000_000
_HOPELESS_OVERRUN = 2
_INTO_A_SECOND_PASS = 1.1
_SHARE_OF_A_HOPELESS_EPOCH = 0.3


@dataclass(frozen=True)
class EpochLimit:
    """An epoch is cut short at whichever of these is reached first."""

    seconds: float = float("inf")
    """Not counting the time that the workers take to start."""
    samples: int = sys.maxsize
    batches: int = sys.maxsize
    fewest_batches: int = 0
    """These are read, however long they take."""


class Walker:
    def __init__(
        self, trial: TrialHandle, id_field: str | None, layout: Layout | None, budget: Budget
    ) -> None:
        self.budget = budget
        self.trial = trial
        self.layout = layout
        self._id_field = id_field

    @property
    def _most_s(self) -> float:
        """The longest that the next walk may take. Others follow it."""
        return max(self.budget.left_s / 2, _SHORTEST_WALK_S)

    def epoch(self, begin: Begin, limit: EpochLimit, hold: bool = False) -> Epoch:
        """Walk one epoch. A trial's first epoch must `hold` its first batches."""
        limit = replace(limit, seconds=min(limit.seconds, self._most_s))
        self.trial.request(begin)
        began = time.monotonic()
        if hold:
            self._hold(limit, began)
        shares: list[Share] = []
        step = 0 if hold else 1
        while True:
            start = time.monotonic()
            chunks = request_each(self.trial, Walk(step, self.layout or Layout()))
            shares = shares or [Share() for _ in chunks]
            for share, chunk in zip(shares, chunks, strict=True):
                share.add(chunk)
            epoch = Epoch(shares)
            size = max(epoch.batch_size, 1)
            room = min(limit.batches - epoch.batches, -((epoch.samples - limit.samples) // size))
            # With every promised batch in hand, it costs nothing to see the epoch end.
            at_the_end = epoch.batches == epoch.traits.length
            late = epoch.batches >= limit.fewest_batches and _is_late(epoch, limit, began)
            if epoch.ended or (not at_the_end and (room <= 0 or late)):
                break
            step = 2 * step if time.monotonic() - start < _CHUNK_S / 2 else step
            step = max(1, min(step, room, _CHUNK_SAMPLES // size))
        for share in shares if not epoch.aligned else []:
            share.forget_fetches(ids_are_indices=not self._id_field)
        return epoch

    def first_epoch(self, limit: EpochLimit, listening: bool = False) -> Epoch:
        """Walk the trial's first epoch. Raises `LoaderError` if it is empty."""
        epoch = self.epoch(Begin(0, listening=listening), limit, hold=True)
        if not epoch.samples:
            sentences = ["the loader is empty: it delivered no sample", *epoch.traits.notes]
            raise LoaderError(". ".join(sentences))
        return epoch

    def with_samplers(self, epoch: Epoch, seconds: float) -> Epoch:
        """Add its samplers' indices to the epoch that was just walked, going on for `seconds`."""
        if epoch.ended and epoch.aligned and epoch.identified and not self._id_field:
            return replace(epoch, samplers=[epoch])
        deadline = time.monotonic() + min(seconds, self._most_s)
        shares: list[list[Share]] = []
        step = 0
        while True:
            start = time.monotonic()
            ranks = [reply.samplers for reply in request_each(self.trial, WalkSamplers(step))]
            shares = shares or [[Share() for _ in ranks] for _ in ranks[0]]
            if any(len(samplers) != len(shares) for samplers in ranks):
                return epoch
            for rank, samplers in enumerate(ranks):
                for by_rank, indices in zip(shares, samplers, strict=True):
                    by_rank[rank].add_indices(indices)
            walks = [Epoch(by_rank) for by_rank in shares]
            unfinished = [w for w in walks if not w.ended and w.samples < _MOST_INDICES]
            # A loader that has ended before its sampler did would never have read the rest.
            if epoch.ended or not unfinished or time.monotonic() > deadline:
                return replace(epoch, samplers=walks)
            step = max(4 * step, 1) if time.monotonic() - start < _CHUNK_S / 2 else max(step, 1)
            step = min(step, _CHUNK_INDICES // max(1, *(walk.batch_size for walk in walks)) + 1)

    def expected(self, samples: int) -> Expected:
        return self.trial.request(Expect(samples, self.layout or Layout()))

    def _hold(self, limit: EpochLimit, began: float) -> None:
        step = min(2, limit.batches)
        while step > 0:
            held = request_each(self.trial, Hold(step))
            fullest = max(held, key=lambda rank: rank.progress.batches)
            batches = fullest.progress.batches
            if (
                fullest.progress.ended
                or _spent_s([r.progress for r in held], began) > limit.seconds
            ):
                break
            affordable = int(_MOST_HELD_BYTES * batches / max(fullest.bytes, 1))
            step = min(batches, min(_MOST_HELD_BATCHES, limit.batches, affordable) - batches)
        self.layout = self.layout or fullest.layout


@contextmanager
def walking(
    subject: Subject,
    budget: Budget,
    layout: Layout | None = None,
    most_workers: int | None = None,
    before_collate: bool = False,
    seed: int | None = None,
) -> Iterator[Walker]:
    """Start a trial to walk. Its bucket answers at once and never fails, unless the options say."""
    with subject.with_options(bucket=subject.options.bucket or _PLAIN_BUCKET).start() as trial:
        trial.request(Attach(most_workers, before_collate, seed))
        yield Walker(trial, subject.options.id_field, layout, budget)


def _spent_s(ranks: Sequence[EpochProgress], began: float) -> float:
    """Return the time that counts against the limit: none until every worker has delivered."""
    if max(rank.batches for rank in ranks) < FEWEST_ROUNDS * max(ranks[0].workers, 1):
        return 0.0
    return time.monotonic() - began - max(rank.starting_s for rank in ranks)


def _is_late(epoch: Epoch, limit: EpochLimit, began: float) -> bool:
    """Return whether time is up. An epoch that is far too long to finish gets less of it."""
    spent_s = _spent_s([share.progress for share in epoch.shares], began)
    if epoch.traits.length is None and (size := epoch.traits.dataset_size):
        # An endless loop over a DataLoader is followed into its second pass, if that is near.
        second_pass_s = spent_s * _INTO_A_SECOND_PASS * size / max(epoch.samples, 1)
        near = second_pass_s < _HOPELESS_OVERRUN * limit.seconds
        return spent_s > max(limit.seconds, second_pass_s * near)
    whole_s = spent_s * (epoch.traits.length or 0) / max(epoch.batches, 1)
    hopeless = whole_s > _HOPELESS_OVERRUN * limit.seconds
    return spent_s > limit.seconds * (_SHARE_OF_A_HOPELESS_EPOCH if hopeless else 1)
