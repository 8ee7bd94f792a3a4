"""Leads one tuning from the loader as given to a recommendation."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...core import catalogue, units
from ...core.model import Estimate, Tuning
from ...core.options import THRESHOLD
from ...core.settings import Settings
from ...core.wording import command, option
from ...errors import UsageError
from ...runner.handle import Subject
from ...system.capacity import available_memory_bytes
from ...system.cgroups import throttled_seconds
from ...system.support import why_no_memory
from ..common import conditions
from ..common.advice import line_to_paste
from ..common.bucket_use import bucket_warnings
from ..common.capacity import measure_capacity, with_shards_counted
from ..common.entries import CASE_ERRORS, new_entry, with_error
from ..common.projector import (
    TARGET_UTILISATION,
    Projector,
    Variant,
    with_changes,
)
from ..common.safety import AuditCheck
from ..engine.budget import Budget, Progress, keeping, silent
from .search import WorkerSearch, race, search_grid
from .search_state import SearchState, Stop

BUDGET_S = 80.0
# Shares of the budget.
_TRIAL_SHARE = 0.004
_EPOCH_SEARCH_SHARE = 1 / 16
_RACE_SHARE = 0.06
_CONFIRMING_SHARE = 0.2
# Shares of what is left of it.
_SEARCH_SHARE = 0.6
_SECOND_SEARCH_SHARE = 0.4
_SHORTEST_TRIAL_S = 0.1
_FEWEST_STEPS = 4
_WIDEST_INTERVAL = 4
_MOST_AUDITS = 4
_OF_EPOCHS = {"frozen-shuffle", "repeated-randomness"}
_RECOMMENDED = ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
_UNCHANGED = Estimate(1.0, 1.0, 1.0)


def tune_subject(
    subject: Subject, grid: Sequence[Settings] = (), progress: Progress = silent
) -> Tuning:
    """Search for the subject's best settings, or only among the points of `grid`.

    A loader that fails gives a tuning whose status says so. Only wrong usage raises.
    """
    epochs = subject.options.epochs
    tuning = new_entry(Tuning, subject, step_time_s=subject.options.step_time, epochs=epochs)
    try:
        return _Tuner(subject, grid, progress).tuned(tuning)
    except CASE_ERRORS as error:
        return replace(with_error(error, tuning), settings={})


def _is_settled(ratio: Estimate) -> bool:
    """Return whether the ratio is a loss, or a gain whose interval is narrow enough to quote."""
    return ratio.high < 1 or ratio.low > max(1 + THRESHOLD, ratio.high / _WIDEST_INTERVAL)


def _name(variant: Variant, state: SearchState) -> str:
    """Return a setting's changes as the advice would write them."""
    return line_to_paste(variant.changes, {}, state.given.collate)


def _unfinished(tuning: Tuning, state: SearchState) -> Tuning:
    """Return what has been tried. Nothing is recommended, since nothing is audited or confirmed."""
    given = state.given
    return replace(
        tuning,
        settings={key: value for key, value in given.stock.items() if key in _RECOMMENDED},
        ratio=_UNCHANGED,
        samples_per_s=given.rate,
        baseline_samples_per_s=given.rate,
        tried=tuple(state.attempts()),
        stopped_by="budget",
        stop_reason="The search was interrupted, so no setting is audited or confirmed.",
    )


class _Tuner:
    """One tuning: the search, the audit of its winner, and the confirmation."""

    def __init__(self, subject: Subject, grid: Sequence[Settings], progress: Progress) -> None:
        self._budget = Budget(subject.options.budget or BUDGET_S, progress)
        self._subject = self._budget.apart_from_start_up(subject)
        self._grid = grid
        self._projector = Projector(subject.options.epochs)
        steps_s = _FEWEST_STEPS * (subject.options.step_time or 0)
        self._trial_s = max(_TRIAL_SHARE * self._budget.seconds, _SHORTEST_TRIAL_S, steps_s)
        self._stopped_by_audit: Stop | None = None
        self._notes: list[str] = []

    def tuned(self, tuning: Tuning) -> Tuning:
        grid = self._grid
        self._budget.announce("starting")
        try:
            given = self._as_given()
        except UsageError:
            if not grid:
                raise
            # The function may have no default for a searched key. Its first value then stands in.
            self._subject = with_changes(self._subject, grid[0])
            given = self._as_given()
        limit = self._subject.options.max_memory or available_memory_bytes()
        state = SearchState(given, self._projector, self._trial_s, limit, self._budget)
        with keeping(lambda: [_unfinished(tuning, state)]):
            return self._searched(tuning, state)

    def _searched(self, tuning: Tuning, state: SearchState) -> Tuning:
        grid = self._grid
        given = state.given
        began_s, throttled_s = time.monotonic(), throttled_seconds()
        search = partial(search_grid, state, grid) if grid else self._worker_search(state).run
        searching = self._budget.share(_SEARCH_SHARE)
        stop = search(searching)
        if state.unsettable and len(state.variants) == 1:
            raise state.unsettable
        race(state, _RACE_SHARE * self._budget.seconds, searching)
        if not grid and stop.by != "budget":
            stop = search(searching)  # The race may have put another count in the lead.
        winner = self._sound_winner(state)
        chosen, ratio, before, after = self._confirmed(state, winner)
        if chosen is winner and state.feeds(winner) and not state.feeds(after) and not grid:
            # It fed the step only by luck. With its fresh runs counted, the search goes on.
            winner.runs = after.runs
            stop = search(self._budget.share(_SECOND_SEARCH_SHARE))
            if state.feeds(state.best()) and (winner := self._sound_winner(state)) is not given:
                chosen, ratio, before, after = self._confirmed(state, winner)
        if misfit := state.misfit(chosen):
            self._notes.append(f"No setting fits. As given, {misfit}.")
        if reason := why_no_memory():
            self._notes.append(
                f"Only the prefetch queue was checked against the memory limit: {reason}."
            )
        if state.stepping and not state.feeds(after):
            self._notes.append(
                f"No setting that was tried keeps the accelerator {TARGET_UTILISATION:.0%} busy. "
                f"{command('diagnose')} says what that would take."
            )
        if self._projector.assumed:
            self._notes.append(
                "The epoch has no length and was not seen to end; it counts as long."
            )
        held = conditions.throttled(throttled_seconds() - throttled_s, time.monotonic() - began_s)
        all_workers = chosen.workers * (self._subject.case.ranks or 1)
        self._notes += held or conditions.fewer_cores(all_workers)
        self._notes += bucket_warnings(after.bucket_uses)
        stop = self._stopped_by_audit or stop
        settings = {key: value for key, value in chosen.stock.items() if key in _RECOMMENDED}
        searched = {key for point in grid for key in point}
        own = {k: v for k, v in catalogue.all_settings(self._subject.case).items() if k in searched}
        own |= {"ranks": ranks} if (ranks := self._subject.case.ranks) else {}
        line = line_to_paste(chosen.changes, given.stock, given.collate)
        return replace(
            tuning,
            settings=own | settings | chosen.changes,
            changed=chosen is not given,
            line=line if chosen is not given else None,
            ratio=ratio,
            samples_per_s=after.rate,
            baseline_samples_per_s=before.rate,
            accelerator_utilisation=after.busy if state.stepping else None,
            baseline_utilisation=before.busy if state.stepping else None,
            peak_memory_bytes=state.memory(chosen),
            tried=tuple(state.attempts()),
            warnings=tuple(self._notes),
            stopped_by=stop.by,
            stop_reason=stop.reason,
            in_flight=after.in_flight,
            baseline_in_flight=before.in_flight,
        )

    def _worker_search(self, state: SearchState) -> WorkerSearch:
        """Measure what a batch costs, which tells the search where to start."""
        given = state.given
        run = given.runs[0]
        epoch = run.epoch_run.epochs[0]
        batches = run.work[0] * epoch.batches / epoch.samples
        try:
            capacity = measure_capacity(given.subject, given.workers, self._trial_s)
        except CASE_ERRORS as error:
            self._notes.append(f"The search began at a guess, as measuring costs failed: {error}.")
            return WorkerSearch(state, None, batches)
        ranks = given.subject.case.ranks or 1
        state.worker_bytes = ranks * (capacity.costs.worker_bytes or 0)
        workers = WorkerSearch(state, capacity.costs, batches).implied_workers()
        capacity = with_shards_counted(capacity, given.subject, workers)
        return WorkerSearch(state, capacity.costs, batches)

    def _as_given(self) -> Variant:
        """Run the loader as given. An epoch with no length is followed longer, to its end."""
        run_epochs = partial(self._projector.run, seconds=self._trial_s)
        subject = self._subject
        first = run_epochs(subject)
        self._notes += first.epoch_run.notes
        if self._projector.assumed:
            unhindered = subject.with_options(step_time=None)
            first = self._projector.run(
                unhindered, _EPOCH_SEARCH_SHARE * self._budget.seconds, False
            )
            if subject.options.step_time:
                first = run_epochs(subject)
        return Variant({}, subject, [first])

    def _sound_winner(self, state: SearchState) -> Variant:
        """Return the best setting that adds no fault. The first is audited even if time is up."""
        audit_check = AuditCheck(state.given.subject, self._budget)
        for audits in range(_MOST_AUDITS):
            if (best := state.best()) is state.given:
                break
            if audits and self._budget.left_s < 0:
                reason = f"Time ran out before a sound setting was found. Raise {option('budget')}."
                self._stopped_by_audit = Stop("budget", reason)
                break
            if not (faults := audit_check.added_faults(best.subject)):
                if caveat := audit_check.caveat(best.subject):
                    self._notes.append(f"{_name(best, state)} is not fully audited: {caveat}.")
                return best
            self._drop_with_its_kind(state, best, faults)
        return state.given

    def _drop_with_its_kind(self, state: SearchState, faulty: Variant, faults: list[str]) -> None:
        """Reject a setting and those that share its likely cause, which saves auditing each."""
        reason = f"it adds {', '.join(faults)}"
        self._notes.append(f"{_name(faulty, state)} is left out: {reason}.")
        persistent = faulty.stock.get("persistent_workers")
        twin = faulty.changes | {"persistent_workers": not persistent}
        by_epoch = set(faults) <= _OF_EPOCHS and "persistent_workers" in faulty.changes
        state.reject(faulty, reason)

        def alike(variant: Variant) -> bool:
            if by_epoch:
                return (
                    bool(variant.workers) and variant.stock.get("persistent_workers") == persistent
                )
            return faulty.workers > state.given.workers and variant.workers >= min(
                faulty.workers, 2
            )

        for variant in state.variants:
            if variant is not state.given and alike(variant):
                state.reject(variant, f"it is like one that adds {', '.join(faults)}")
        if by_epoch and not set(faulty.changes) - {*_RECOMMENDED, "handover"}:
            state.enter(twin)
        elif not by_epoch and faulty.workers > max(state.given.workers, 1):
            stopped = f"The search stopped short of {faulty.workers} workers: {reason}."
            self._stopped_by_audit = Stop("limit", stopped)
            if not (state.given.workers or self._grid):
                state.enter(faulty.changes | {"num_workers": 1})

    def _confirmed(
        self, state: SearchState, best: Variant
    ) -> tuple[Variant, Estimate, Variant, Variant]:
        """Return the setting to recommend, its ratio, and the fresh runs before and after."""
        given = state.given
        if best is given:
            return given, _UNCHANGED, given, given
        # Where the step is already fed, no gain is expected and no number of trials shows one.
        share = _RACE_SHARE if state.feeds(given) else _CONFIRMING_SHARE
        budget = self._budget.part(share * self._budget.seconds)
        confirm = self._projector.confirm
        ratio, after, before = confirm(best, given, budget, self._trial_s, _is_settled)
        if state.feeds(before):
            confirmed = state.feeds(after) and state.cost(best) < state.cost(given)
        else:
            confirmed = ratio.low > (1 if state.feeds(after) else 1 + THRESHOLD)
        if confirmed or state.misfit(given):
            return best, ratio, before, after
        self._notes.append(
            f"{_name(best, state)} led the search, but fresh trials did not confirm "
            f"it: x {units.ratio(ratio)}."
        )
        return given, _UNCHANGED, before, before
