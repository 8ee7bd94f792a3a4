"""The settings that have been tried, and which of them is best for what the user wants."""

import math
import shutil
import time
from collections.abc import Callable

from ...errors import LoaderError, UnsupportedError, UsageError
from ...model import Attempt
from ...settings import Settings
from ...units import size
from ..safety import DEFAULT_PREFETCH, SAFE_SHARE, queued_batches
from ..whole_runs import FED, Rehearser, Setup, with_changes

_TIE = 0.02
_SINGLE_TRIAL_NOISE = 0.35


class Field:
    def __init__(
        self,
        given: Setup,
        rehearser: Rehearser,
        trial_s: float,
        most_memory: int,
        after_trial: Callable[[], object],
    ) -> None:
        self.given, self.setups = given, [given]
        self.rejected: dict[str, tuple[Settings, str]] = {}
        self.unsettable: UsageError | None = None
        self._rehearser, self._trial_s, self._after_trial = rehearser, trial_s, after_trial
        self._most_memory, self._free_shared = most_memory, shutil.disk_usage("/dev/shm").free
        self.stepping = bool(given.subject.options.step_time)

    def enter(self, changes: Settings) -> Setup | None:
        """Run it once, unless it has run. None if it cannot run, or does not fit."""
        if repr(changes) in self.rejected:
            return None
        if known := next((s for s in self.setups if self._same(s.changes, changes)), None):
            return known
        setup = Setup(changes, with_changes(self.given.subject, changes))
        if reason := self.misfit(setup):
            self.reject(setup, reason)
            return None
        self.setups.append(setup)
        return self.run(setup)

    def run(self, setup: Setup) -> Setup | None:
        try:
            setup.runs.append(self._rehearser.run(setup.subject, self._trial_s))
            reason = None if setup is self.given else self.misfit(setup)
        except (LoaderError, UnsupportedError, UsageError) as error:
            if setup is self.given:
                raise
            self.unsettable = error if isinstance(error, UsageError) else self.unsettable
            reason = str(error)
        self._after_trial()
        if reason:
            self.reject(setup, reason)
        return None if reason else setup

    def reject(self, setup: Setup, reason: str) -> None:
        self.rejected[repr(setup.changes)] = setup.changes, reason
        self.setups = [other for other in self.setups if other is not setup]

    def misfit(self, setup: Setup) -> str | None:
        if (queue := self._queue_bytes(setup)) > SAFE_SHARE * self._free_shared:
            return f"its queue takes {size(queue)} of the {size(self._free_shared)} in /dev/shm"
        if (memory := self.memory(setup)) > self._most_memory:
            return f"it takes about {size(memory)}, over the limit of {size(self._most_memory)}"
        return None

    def memory(self, setup: Setup) -> int:
        """With a full queue. Before its first run, it is extrapolated from fewer workers."""
        if setup.runs:
            return max(run.peak_memory_bytes for run in setup.runs) + self._queue_bytes(setup)
        peaks = {s.workers: s.runs[0].peak_memory_bytes for s in self.setups if s.runs}
        below = sorted(count for count in peaks if count < setup.workers)
        if len(below) < 2:
            return self._queue_bytes(setup)
        each = max(peaks[below[-1]] - peaks[below[0]], 0) / (below[-1] - below[0])
        return int(peaks[below[-1]] + each * (setup.workers - below[-1])) + self._queue_bytes(setup)

    def best(self) -> Setup:
        """The cheapest that feeds the step, or else the cheapest of those that tie for fastest."""
        others = [setup for setup in self.setups if setup is not self.given]
        fitting = others if others and self.misfit(self.given) else self.setups
        fed = [setup for setup in fitting if self.feeds(setup)]
        top = max(setup.rate for setup in fitting)
        return min(fed or [s for s in fitting if s.rate >= (1 - _TIE) * top], key=self.cost)

    def feeds(self, setup: Setup) -> bool:
        return self.stepping and setup.busy >= FED

    def cost(self, setup: Setup) -> tuple[int, int, bool, float]:
        """Memory goes by the queue, since measured peaks differ by chance too."""
        return setup.workers, self._queue_bytes(setup), setup is not self.given, -setup.rate

    def contenders(self) -> list[Setup]:
        """The best, and those that may yet turn out better."""
        best = self.best()

        def close(setup: Setup) -> bool:
            doubt = _SINGLE_TRIAL_NOISE / math.sqrt(min(len(setup.runs), len(best.runs)))
            if self.feeds(best):
                return self.cost(setup) < self.cost(best) and setup.busy > FED - doubt / 8
            return setup.rate > (1 - doubt) * best.rate

        rivals = [setup for setup in self.setups if setup is not best and close(setup)]
        return [best, *sorted(rivals, key=lambda setup: -setup.rate)]

    def attempts(self) -> list[Attempt]:
        ranked = sorted(self.setups, key=lambda setup: -setup.rate)
        return [
            Attempt(
                s.changes, s.rate, s.busy if self.stepping else None, self.memory(s), len(s.runs)
            )
            for s in ranked
        ] + [Attempt(changes, rejected=reason) for changes, reason in self.rejected.values()]

    def _same(self, first: Settings, second: Settings) -> bool:
        def in_effect(changes: Settings) -> Settings:
            settings = self.given.stock | changes
            if self.given.stock and settings["num_workers"]:
                return settings | {
                    "prefetch_factor": settings["prefetch_factor"] or DEFAULT_PREFETCH
                }
            return settings

        return in_effect(first) == in_effect(second)

    def _queue_bytes(self, setup: Setup) -> int:
        seen = (setup.runs or self.given.runs)[0].rehearsal
        settings = self.given.stock | setup.subject.case.settings
        return queued_batches(settings, seen.length) * seen.batch_bytes


def time_left(deadline: float) -> float:
    return deadline - time.monotonic()
