"""A trial that has the machine to itself, and so takes long turns."""

from collections.abc import Callable
from dataclasses import replace

from ...agent.timing.prefetch import PrefetchInfo
from ...agent.timing.readings import Warmup
from ...agent.timing.requests import FinishEpoch, TimeLateSamples, TimeSlice
from ...core.buckets import Shaping
from ...runner.handle import Subject
from ...system.usage import Usage
from ..common.bucket_use import FEWEST_REQUESTS, bucket_use
from .budget import Budget
from .trials import OpenTrial, TrialRun, time_for_turns
from .turns import LONGEST_SLICE_S, USUAL_TURN_S, alternate, turn_batches

_PROBING_SHARE = 0.25
_LONGEST_WAIT_FOR_REQUESTS_S = 5.0
_FEWEST_LATENCIES = 15
"""Requests that begin together end together, so a short turn may hold a burst more or fewer."""
_LEAST_SHARE = 0.75
"""Of the bytes and of the time that its samples took. A turn's edges explain less of a gap."""


def run_alone(
    subject: Subject,
    budget: Budget,
    known: PrefetchInfo | None = None,
    walk_s: float = 0,
    *,
    whole_epochs: bool | None = None,
    probes: bool = False,
    on_open: Callable[[Warmup], object] = lambda _: None,
) -> TrialRun:
    """Run a trial from start to end within the budget.

    With `probes`, it also times late samples of an epoch that it could not walk. On a bucket,
    `whole_epochs` of None has the trial find out whether the loader has a steady state.
    """
    with subject.start() as handle:
        handle.watch_memory = True
        trial = OpenTrial(subject, handle, budget.seconds, known, walk_s)
        on_open(trial.warmup)
        handle.watch_memory = False
        handle.tree.sample_memory()
        probing_s = 0.0
        if probes and trial.warmup.epoch_s is None:
            probing_s = _PROBING_SHARE * budget.left_s
        seconds = time_for_turns(budget) - probing_s
        if subject.has_bucket:
            before = _take_turns_on_a_bucket(trial, seconds, whole_epochs)
        else:
            before = _take_long_turns(trial, seconds, bool(whole_epochs))
        usage = handle.tree.usage().since(before)
        use = bucket_use(handle.tree, before, trial.steady.delivered)
        handle.tree.sample_memory()
        if probing_s > 0:
            late = handle.request(TimeLateSamples(probing_s))
            trial.course.late_costs = [cost.seconds for cost in late.costs]
        samples, timed_s = trial.work
        use = use and replace(use, paced_s=use.samples * timed_s / samples)
        return replace(trial.close(usage), bucket_use=use)


def _take_long_turns(trial: OpenTrial, seconds: float, whole_epochs: bool) -> Usage:
    """Alternate slices with the reference loop, where the loader can be paused for it.

    Returns what the trial had used before them.
    """
    before = trial.handle.tree.usage()
    budget = Budget(seconds)
    step_s = trial.subject.options.step_time
    unbroken = step_s or trial.subject.has_bucket
    pausable = trial.warmup.prefetch.pausable and not (unbroken or trial.subject.case.ranks)
    if unbroken:
        turn_s = budget.seconds  # Each slice starts with an empty queue, as training does once.
    elif pausable:
        turn_s = trial.pace_s * turn_batches(trial.warmup.prefetch, trial.pace_s, budget.seconds)
    else:
        turn_s = min(budget.seconds, LONGEST_SLICE_S)
    request = TimeSlice(max(turn_s, USUAL_TURN_S), step_s, whole_epochs)

    def take_turn() -> None:
        nonlocal pausable
        pausable = trial.take_turn(request, pause=pausable, figures=True)
        trial.read_holdings(budget.share_spent)
        trial.handle.tree.sample_memory_if_due()

    alternate({take_turn: 1}, budget)
    return before


def _take_turns_on_a_bucket(trial: OpenTrial, seconds: float, whole_epochs: bool | None) -> Usage:
    """Take long turns, and see to it that they include the requests for their samples."""
    latency_s = Shaping.of(trial.subject.case.settings).latency_s
    seconds = max(seconds, _FEWEST_LATENCIES * latency_s)
    prefetch = trial.warmup.prefetch
    if not (whole_epochs or trial.warmup.whole_epochs):
        untimed = trial.warmup.delivered
        if latency_s and not (prefetch.drain or prefetch.too_slow):
            # This empties a short queue that it does not show.
            untimed += trial.handle.request(TimeSlice(2 * latency_s)).delivered
        before = _take_long_turns(trial, seconds, whole_epochs=False)
        _go_on_until_it_reads(trial, before)
        if trial.subject.options.step_time:
            # Empty the queue that filled behind the steps, since its requests are counted.
            rest = trial.handle.request(TimeSlice(LONGEST_SLICE_S))
            trial.steady = replace(trial.steady, delivered=trial.steady.delivered + rest.delivered)
            return before
        if whole_epochs is False or not _fetched_its_epoch_early(trial, before, untimed):
            return before
        trial.forget_turns()
    trial.handle.request(FinishEpoch())
    return _take_long_turns(trial, seconds, whole_epochs=True)


def _go_on_until_it_reads(trial: OpenTrial, before: Usage) -> None:
    """Time more of a loader that has made few requests, until its epoch ends."""
    request = TimeSlice(LONGEST_SLICE_S, trial.subject.options.step_time)
    budget = Budget(_LONGEST_WAIT_FOR_REQUESTS_S)
    while budget.left_s > 0 and not trial.steady.epoch_batches:
        use = bucket_use(trial.handle.tree, before, 0)
        if not (use and use.whole.count) or use.timed.count >= FEWEST_REQUESTS:
            return
        trial.take_turn(request, pause=False, figures=True)


def _fetched_its_epoch_early(trial: OpenTrial, before: Usage, untimed: int) -> bool:
    """Return whether the timed samples were largely fetched before, in an epoch that is brief.

    Such a loader holds much of its epoch at once, so it has no steady state. `untimed` are the
    samples that it delivered before its turns.
    """
    steady = trial.steady
    use = bucket_use(trial.handle.tree, before, steady.delivered)
    assert use
    delivered = untimed + use.samples
    epoch_samples = trial.warmup.epoch_samples
    if not (steady.epoch_batches or (epoch_samples and 3 * delivered >= epoch_samples)):
        return False
    usual_bytes = use.whole.bytes / delivered
    if use.timed.bytes < _LEAST_SHARE * usual_bytes * use.samples:
        return True
    # The start of an epoch is not timed, though its requests are counted with the turn's.
    return use.samples / use.seconds < _LEAST_SHARE * steady.samples / steady.seconds
