"""Runs a loader in the ways that the judges need, within the audit's budget."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ...agent.audit.readings import DETAILED_SAMPLES, DatasetProbe, Layout, WorkerReads
from ...agent.audit.requests import Begin, ProbeDatasets, ProbeSamples, ProbeWorkers
from ...core.model import Case
from ...errors import LoaderError, UnsupportedError, UsageError
from ...runner.group import request_each
from ...runner.handle import Subject
from ..common.bucket_use import traffic_of
from ..engine.budget import Budget
from .datasets import differ_by_rank
from .epochs import Epoch
from .evidence import FIRST_EPOCH, Evidence, LeftOut, ResumeCost, Resumption
from .excerpts import judged, keep_excerpt, take_contents
from .multisets import difference, mismatches
from .resume import strays
from .resume_cost import is_slow
from .walking import EpochLimit, Walker, walking

PROBE_ROUNDS = 24
_LATEST_EARLY_RESUME = 15
_ONE_STATE = 1234
_PROBED_SAMPLES = 64
_FEWEST_LEFT_OUT = 4
_LARGEST_PROBED = 10**7
"""The indices of a larger dataset take too much memory to be listed."""

# Shares of the budget.
_SAMPLER = 1 / 8
_LATE_RESUME = 1 / 16
_SPARE_WORKER = 1 / 40


def gather(subject: Subject, budget: Budget, on_first: Callable[[Evidence], object]) -> Evidence:
    """Return the evidence, with the samples as delivered unless they are plainer as fetched.

    `on_first` gets the part of it that the first two epochs give.
    """
    budget_s = budget.seconds
    budget.announce("walking two epochs")
    limit = EpochLimit(seconds=FIRST_EPOCH * budget_s)
    # The loader as given goes first: a live one must not inherit what a run without workers opens.
    with walking(subject, budget, before_collate=True) as walker:
        # Before any epoch, which could edit the samples past the point where edits still show.
        datasets = _probe_datasets(walker, budget_s, streams=False)
        keep_excerpt(walker.trial, subject)
        first = _first_epoch(walker, budget_s, listening=True)
        contents = judged(take_contents(walker.trial, subject, first))
        actual = [first, _second_epoch(walker, budget_s, first)]
        evidence = Evidence(subject.options.id_field, budget_s, actual, actual, contents)
        evidence.made_no_request = subject.has_bucket and not traffic_of(walker.trial.tree).count
        on_first(evidence)
        budget.announce("checking the dataset, the draws and resuming")
        evidence.datasets = datasets or _probe_datasets(walker, budget_s, streams=False)
        evidence.datasets += _probe_datasets(walker, budget_s, streams=True)
        evidence.indices_name_samples = not (
            evidence.ignores_indices or any(map(differ_by_rank, evidence.datasets))
        )
        evidence.left_out = _probe_left_out(walker, evidence)
        evidence.expected_samples = subject.options.expect_samples
        steady = evidence.deterministic is True and evidence.readable
        _add_worker_reads(evidence, subject, budget, None if steady else walker)
        _add_further_epochs(evidence, walker, limit)
    budget.announce("walking it with one rank and no workers")
    for share in (share for epoch in actual for share in epoch.shares) if steady else ():
        share.fetched = None
    random_collate = _collates_at_random(evidence)
    if random_collate:
        actual[1].forget_delivered()
    evidence = replace(evidence)  # What was concluded so far was concluded without a reference.
    _add_reference(evidence, subject, budget, walker.layout, before_collate=not steady)
    if random_collate:
        evidence.deterministic = False
        for epoch in evidence.reference if evidence.has_reference else []:
            epoch.forget_delivered()
    if evidence.deterministic is True and evidence.readable:
        return evidence
    return evidence.before_collate() or evidence


def _collates_at_random(evidence: Evidence) -> bool:
    """Return whether samples with ids are the same in each epoch until they are collated."""
    fetched = evidence.identified and evidence.deterministic is False and evidence.before_collate()
    return bool(fetched and fetched.deterministic)


def _first_epoch(
    walker: Walker, budget_s: float, with_samplers: bool = True, listening: bool = False
) -> Epoch:
    epoch = walker.first_epoch(EpochLimit(seconds=FIRST_EPOCH * budget_s), listening)
    return walker.with_samplers(epoch, _SAMPLER * budget_s) if with_samplers else epoch


def _second_epoch(
    walker: Walker, budget_s: float, first: Epoch, with_samplers: bool = True
) -> Epoch:
    epoch = walker.epoch(Begin(1), _as_far_as(first, EpochLimit(FIRST_EPOCH * budget_s)))
    return walker.with_samplers(epoch, _SAMPLER * budget_s) if with_samplers else epoch


def _as_far_as(first: Epoch, limit: EpochLimit) -> EpochLimit:
    if first.ended:
        return EpochLimit(seconds=3 * limit.seconds)
    return EpochLimit(limit.seconds / 2, min(first.samples, 4 * DETAILED_SAMPLES), first.batches)


def _probe_datasets(walker: Walker, budget_s: float, streams: bool) -> list[list[DatasetProbe]]:
    request = ProbeDatasets(streams, _SPARE_WORKER * budget_s)
    ranks = [reply.probes for reply in request_each(walker.trial, request)]
    # A rank that is sent its batches by another has no dataset of its own to probe.
    return [list(probes) for probes in zip(*filter(None, ranks), strict=False)]


def _probe_left_out(walker: Walker, evidence: Evidence) -> LeftOut | None:
    """Read a few of the samples that a whole pass of the only sampler does not ask for."""
    first = evidence.actual[0]
    size = first.traits.dataset_size
    walks = [walk for walk in first.samplers if walk.ended]
    if not (size and size <= _LARGEST_PROBED and len(walks) == 1) or evidence.ignores_indices:
        return None
    asked = np.unique(walks[0].keys(by_id=True).view(np.int64))
    if first.traits.with_replacement or size - len(asked) < _FEWEST_LEFT_OUT:
        return None
    again = [walk.keys(by_id=True).view(np.int64) for walk in evidence.actual[1].samplers]
    if size - len(asked) <= first.possible_tail and not np.isin(again[:1], asked).all():
        return None  # Another few are dropped in each epoch.
    sides = np.setdiff1d(np.arange(size), asked), asked
    chosen = [
        np.random.default_rng(0).permutation(side)[:_PROBED_SAMPLES].tolist() for side in sides
    ]
    seconds = _SPARE_WORKER * evidence.budget_s
    return LeftOut(
        chosen[0], *(walker.trial.request(ProbeSamples(side, seconds)) for side in chosen)
    )


def _add_further_epochs(evidence: Evidence, walker: Walker, limit: EpochLimit) -> None:
    first = evidence.actual[0]
    start = EpochLimit(limit.seconds / 4, samples=DETAILED_SAMPLES * first.ranks)
    if first.traits.has_set_epoch:
        evidence.unannounced = walker.epoch(Begin(None), start)
    evidence.resumed = _resume(walker, evidence, 0, _as_far_as(first, limit), start)
    if evidence.resumed:
        evidence.resume_cost = _resume_cost(walker, evidence, evidence.resumed)
    if evidence.resumed and not evidence.actual[1].traits.one_shot:
        evidence.resumed_later = _resume(walker, evidence, 1, start, start)
    if first.aligned and first.traits.dataset_size:
        rounds = EpochLimit(limit.seconds / 4, batches=PROBE_ROUNDS * (first.traits.workers or 1))
        try:
            evidence.probes = [walker.epoch(Begin(n, probing=True), rounds) for n in (2, 3)]
        except (LoaderError, UsageError):
            return  # Some datasets raise when an index is repeated, which ends the trial.
    elif first.readers > 1 and not (evidence.identified or evidence.deterministic):
        evidence.one_state = walker.epoch(Begin(0, seed=_ONE_STATE), start)
    _add_second_resume(evidence, walker, EpochLimit(limit.seconds / 8, DETAILED_SAMPLES))


def _resume(
    walker: Walker, evidence: Evidence, number: int, limit: EpochLimit, start: EpochLimit
) -> Resumption | None:
    """Resume a new loader early in one of the two epochs, and go on into the next."""
    unbroken = evidence.actual[number]
    shortest = min(share.batches for share in unbroken.shares)
    latest = min(shortest // 2, _LATEST_EARLY_RESUME)
    saved = [batches for batches in unbroken.shares[0].chunk.checkpoints if batches <= latest]
    if not saved:
        return None
    at = max(saved)
    delivered = [share.chunk.checkpoints[at].samples for share in unbroken.shares]
    begin = Begin(number, resume_at=(at,))
    rest = walker.epoch(begin, limit)
    following = walker.epoch(Begin(number + 1), limit) if rest.ended else None
    resumed = Resumption((at,), delivered, rest, following, number)
    if not strays(evidence, resumed, by_id=False):
        return resumed
    # Another resume shows whether it strays by chance.
    return replace(resumed, rest_again=walker.epoch(begin, start))


def _add_second_resume(evidence: Evidence, walker: Walker, limit: EpochLimit) -> None:
    """Resume from a state that the resumed loader saved, since a job is often stopped twice."""
    once = evidence.resumed
    if once is None or min(share.batches for share in once.rest.shares) < 2:
        return
    at = (*once.after_batches, 1)
    since = (share.chunk.checkpoints[1].samples for share in once.rest.shares)
    delivered = [before + more for before, more in zip(once.delivered, since, strict=True)]
    try:
        evidence.resumed_again = Resumption(
            at, delivered, walker.epoch(Begin(0, resume_at=at), limit)
        )
    except LoaderError as error:
        evidence.resumed_again = str(error)


def _resume_cost(walker: Walker, evidence: Evidence, early: Resumption) -> ResumeCost:
    first = evidence.actual[0]
    shortest = min(share.batches for share in first.shares)
    # The first epoch is traced, and so slower than a resume would be.
    saved = first.shares[0].chunk.checkpoints | evidence.actual[1].shares[0].chunk.checkpoints
    affordable_s = _LATE_RESUME * evidence.budget_s
    late = max(
        [early.after_batches[0]]
        + [n for n, state in saved.items() if n < shortest and state.reading_s < affordable_s]
    )

    def cost_of(after: int) -> tuple[float, int]:
        share = walker.epoch(Begin(0, resume_at=(after,)), EpochLimit(batches=1)).shares[0]
        return share.progress.first_batch_s, share.chunk.reloaded_batches

    late_s, reloaded = cost_of(late)
    early_s = min(early.rest.shares[0].progress.first_batch_s, late_s)
    reading_s = saved[late].reading_s - saved[early.after_batches[0]].reading_s
    latest = not any(late < n < shortest for n in saved)
    cost = ResumeCost(late, reading_s, late_s - early_s, reloaded, latest)
    if is_slow(replace(cost, reloaded_batches=0)):  # One slow start may be the machine's doing.
        cost = replace(cost, extra_s=min(late_s, cost_of(late)[0]) - early_s)
    return cost


def _add_worker_reads(
    evidence: Evidence, subject: Subject, budget: Budget, now: Walker | None
) -> None:
    """Read with spare workers `now` if they will be needed. Otherwise leave the means to do so."""
    traits = evidence.actual[0].traits
    if not (traits.workers and traits.dataset_size):
        return
    request = ProbeWorkers(_SPARE_WORKER * evidence.budget_s)

    def later() -> WorkerReads:
        with walking(subject, budget) as walker:
            return walker.trial.request(request)

    reads = now and now.trial.request(request)
    evidence.worker_reads = cache(lambda: reads or later())


def _add_reference(
    evidence: Evidence,
    subject: Subject,
    budget: Budget,
    layout: Layout | None,
    before_collate: bool,
) -> None:
    first = evidence.actual[0]
    settings = dict(subject.case.settings)
    if first.ranks > 1:
        settings["ranks"] = 1
    if first.traits.workers is None and settings.get("num_workers"):
        settings["num_workers"] = 0
    plain = replace(subject, case=Case(subject.case.target, settings))
    needed = first.traits.workers or plain.case != subject.case
    workers = 0  # The loop below leaves the count that ran.

    @cache
    def builds_alike() -> bool:
        known = evidence.reference[0]
        limit = _as_far_as(known, EpochLimit(FIRST_EPOCH * evidence.budget_s))
        with walking(plain, budget, layout, workers, before_collate) as walker:
            again = walker.epoch(Begin(0), limit, hold=True)
        if (fetched := again.before_collate()) and (known_fetched := known.before_collate()):
            again, known = fetched, known_fetched
        if known.identified and again.identified:
            return not mismatches(again, known)[1].count
        return difference(again.keys(False), known.keys(False)).foreign.count <= again.possible_tail

    evidence.builds_alike = builds_alike
    # A dataset that is opened in worker_init_fn cannot run without a worker.
    for workers in (0, 1) if needed else ():
        try:
            with walking(plain, budget, layout, workers, before_collate) as walker:
                one = _first_epoch(walker, evidence.budget_s, with_samplers=first.ranks > 1)
                two = _second_epoch(walker, evidence.budget_s, one, with_samplers=first.ranks > 1)
            evidence.reference = [one, two]
            return
        except (LoaderError, UnsupportedError, UsageError) as error:
            cause = error
    if needed:
        evidence.builds_alike = lambda: False
        evidence.no_reference = f"it does not run with one rank and one worker ({cause})"
