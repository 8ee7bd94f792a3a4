"""One side of a comparison or a sweep."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ...agent.timing.prefetch import PrefetchInfo
from ...agent.timing.readings import Slice, Warmup
from ...errors import UsageError
from ...runner.handle import Subject
from ...stats.intervals import Work
from ..common.bucket_use import BucketUse
from ..common.entries import CASE_ERRORS
from .alone import run_alone
from .budget import Budget, is_start_up
from .trials import TrialRun

RESTLESS = "it keeps working while paused"


@dataclass(eq=False)
class Side:
    """One subject of a comparison, and what it has shown so far."""

    subject: Subject
    optional: bool = False
    """Wrong usage only makes it drop out. Otherwise that ends the command."""
    weight: float = 1.0
    """Its share of a round's time, beside the other sides' weights."""
    walk_s: float = 0.0
    """Its next trial walks the first epoch if that takes less than this."""
    apart_because: str | None = None
    """Why it cannot take turns."""
    error: Exception | None = None
    warmup: Warmup | None = None
    survey: TrialRun | None = None
    """A first trial by itself, if it had one."""
    room: tuple[int, int] | None = None
    """The memory that it takes, and the shared part of that."""
    work: list[Work] = field(default_factory=list)
    baseline_work: list[Work] = field(default_factory=list)
    """What the baseline did beside each item of `work`."""
    runs: list[TrialRun] = field(default_factory=list)
    steady: Slice = field(default_factory=Slice)
    turns: int = 0
    opened: int = 0
    """How many trials it has had."""
    whole_epochs: bool = False
    """A trial on its bucket had no steady state, so the next need not look for one."""

    @property
    def bucket_uses(self) -> list[BucketUse]:
        return [run.bucket_use for run in self.runs if run.bucket_use]

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Have the side drop out if the block fails, so that the others can go on."""
        try:
            yield
        except CASE_ERRORS as error:
            self.error = error
        except UsageError as error:
            if not self.optional:
                raise
            self.error = error

    def run_alone(self, budget: Budget, whole_epochs: bool = False) -> TrialRun:
        """Run a trial with the machine to itself. The first also probes the epoch's end."""
        case = self.subject.case
        known = self.known_prefetch(short_turns=False)
        probes = not (known or case.built_in or case.ranks)
        # Its trials are pooled, so all are timed as the first was.
        chosen = whole_epochs or self.whole_epochs or (False if self.runs else None)
        run = run_alone(
            self.subject,
            budget,
            known,
            self.walk_s,
            whole_epochs=chosen,
            probes=probes,
            on_open=lambda warmup: self.record_opening(warmup, budget),
        )
        self.whole_epochs = self.subject.has_bucket and run.steady.whole_epochs
        self.room = run.trial.peak_memory_bytes or 0, run.trial.peak_shared_bytes or 0
        return run

    def known_prefetch(self, short_turns: bool) -> PrefetchInfo | None:
        """Return how an earlier trial worked ahead, which spares the next one finding out."""
        if self.warmup is None:
            return None
        return replace(self.warmup.prefetch, stays_full=short_turns)

    def record_opening(self, warmup: Warmup, budget: Budget) -> None:
        """Keep what opening a trial has shown. Its time to the first batch is start-up."""
        if is_start_up(self.opened, self.subject):
            budget.refund(max(warmup.first_batch_s - warmup.prefetch.round * warmup.pace_s, 0))
        self.opened += 1
        self.warmup = warmup
        if warmup.prefetch.too_slow:
            self.apart_because = "its batches are too slow to take turns"
        elif warmup.prefetch.bottomless:
            self.apart_because = RESTLESS
