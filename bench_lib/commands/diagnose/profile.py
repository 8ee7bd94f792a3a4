"""A recorded profile with the figures that the rules share, and the form of what they find."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...agent.profile import timeline_trends
from ...agent.profile.readings import RawProfile
from ...agent.profile.recording import joined
from ...core.buckets import Traffic
from ...core.settings import Settings
from ..common.projector import assumed_samples, epoch_seconds, samples_in_an_epoch
from .hot_lines import hot_line

_NOTABLE_REST = 0.03


@dataclass(frozen=True)
class Candidate:
    """A finding, before its remedies have been tried."""

    code: str
    message: str
    advice: str
    gain: float | None = None
    """The most that mending it should multiply the rate by. None if it is not about speed."""
    trials: list[Settings] = field(default_factory=list)
    """Settings that may mend it."""
    needs_proof: bool = False
    """It is no fault if they were tried and gained nothing."""
    counts: dict[str, int] = field(default_factory=dict)
    hints: dict[str, str] = field(default_factory=dict)
    """More advice, by the setting in `trials` that puts it to the test."""

    @property
    def fix(self) -> str:
        return " ".join(filter(None, [self.advice, *self.hints.values()]))

    def without(self, refuted: Collection[str]) -> "Candidate":
        """Return it without the advice for settings that were tried in vain."""
        return replace(self, hints={k: hint for k, hint in self.hints.items() if k not in refuted})


@dataclass(frozen=True)
class Reading:
    """How a loader reads its bucket."""

    timed: Traffic
    """Of the profiled trial."""
    counted: Traffic
    """Of one epoch or of its start, in which it fetched `samples`."""
    samples: int
    ended: bool
    warnings: tuple[str, ...] = ()

    @property
    def per_sample(self) -> float:
        return self.counted.count / self.samples


@dataclass(frozen=True)
class Profile:
    raw: RawProfile
    cores: int
    """How many threads can run at once."""
    pinned: bool = False
    """The user's loader pins, though it may have been examined without."""
    starved: bool = False
    """It is known to hold up the training step, so no cost is too small to name."""
    step_s: float | None = None
    """The training step that it has to feed, simulated or real."""
    free_memory_bytes: int | None = None
    """What was free when the recording began."""
    offered_cores: float | None = None
    code_folder: str | None = None
    """Holds the user's code, if that is not below the working folder."""
    unclocked_s: float | None = None
    """The time between two batches in a trial without the profile's clocks."""
    reading: Reading | None = None

    @property
    def capacity(self) -> float:
        """How many whole cores' work it can get."""
        return self.offered_cores or self.cores

    @property
    def workers(self) -> int:
        return int(self.raw.stock.get("num_workers", 0))

    @property
    def in_training(self) -> bool:
        """It was recorded in a script, with real steps between the batches."""
        return not self.raw.epochs

    @cached_property
    def batch_samples(self) -> float:
        if epochs := self.raw.epochs:
            return sum(epoch.samples for epoch in epochs) / sum(epoch.batches for epoch in epochs)
        totals = self.raw.recording.totals
        return totals.samples / totals.batches if totals.samples else 1

    @cached_property
    def head_start(self) -> int:
        """The batches that a buffer had ready at the start, where no step hides that."""
        if self.in_training:
            return 0
        return timeline_trends.head_start(self.raw.recording.timeline)

    @cached_property
    def batch_s(self) -> float:
        """The time between two batches in the steady state, with no step."""
        recording = self.raw.recording
        if self.in_training:
            made_s = recording.costs.mean / max(self.workers, 1)
            return max(recording.waits.mean, made_s, 1e-9)
        if self.head_start and not self.raw.epochs[0].ended:
            later = timeline_trends.settled(recording.timeline)
            return later.seconds / later.batches
        paced = [(epoch.pace_s * epoch.samples, epoch.batches) for epoch in self.raw.epochs]
        return max(sum(seconds for seconds, _ in paced) / sum(n for _, n in paced), 1e-9)

    @cached_property
    def epoch_batches(self) -> int | None:
        """The batches in an epoch, if one was seen to end or the loader says."""
        recording = self.raw.recording
        ended = self.raw.epochs[0].ended if self.raw.epochs else recording.ended_epochs
        if not ended:
            return self.raw.length
        return self.raw.epochs[0].batches if self.raw.epochs else recording.longest_epoch

    @cached_property
    def epoch_s(self) -> float:
        """A later epoch, from its start to its end."""
        if self.in_training:
            recording = self.raw.recording
            each_s = recording.totals.seconds / (recording.totals.batches or 1)
            batches = self.epoch_batches or recording.longest_epoch
            return max(self.raw.restart_s + batches * each_s, 1e-9)
        epoch = self.raw.epochs[-1]
        samples = samples_in_an_epoch(epoch, self.raw.length) or assumed_samples(epoch)
        return self.raw.restart_s + epoch_seconds(epoch, samples)

    @cached_property
    def stages(self) -> dict[str, float]:
        """Seconds of work for one batch, summed over the processes that work on it."""
        raw = self.raw
        stages: dict[str, float | None]
        if raw.times is None:
            stages = {"waiting": min(self._idle_s(), max(self.batch_s - raw.cpu_s, 0))}
            stages["computing"] = raw.cpu_s
        else:
            stages = {
                "sampling": raw.times.sampling_s,
                "fetch_waiting": raw.times.waiting_s,
                "fetch_computing": raw.times.computing_s,
                "collation": raw.times.collating_s,
                "handover": raw.times.moving_s if self.workers else None,
                "other": raw.times.looping_s or None,
            }
        return {name: seconds for name, seconds in stages.items() if seconds is not None}

    def _idle_s(self) -> float:
        """Return the time for one batch in which a loader seen from outside wants no core."""
        idle_s = max(1 - (self.raw.busy_threads or 0), 0) * self.batch_s
        timeline = self.raw.recording.timeline
        if not timeline:
            return idle_s
        seen = joined(timeline)
        # Where it computes little, the consumer's own sleep tells more than counts of threads do.
        asleep_s = seen.asleep_s / seen.batches
        return max(idle_s, asleep_s) if self.raw.cpu_s < asleep_s / 3 else idle_s

    def stages_with_rest(self, batch_s: float) -> dict[str, float]:
        """Return `stages` with the time that is no work, so that they cover all of `batch_s`."""
        totals = self.raw.recording.totals
        rest = {"core_wait": totals.queued_s / (totals.fetches or totals.batches or 1)}
        covered_s = sum(self.stages.values())
        if not self.workers:
            rest["core_wait"] = min(rest["core_wait"], batch_s - covered_s)
        rest["unexplained"] = batch_s - covered_s - max(rest["core_wait"], 0)
        notable = {name: s for name, s in rest.items() if s > _NOTABLE_REST * batch_s}
        apart = {"pinning": self.raw.batches.pinning_s, "transfer": self.raw.batches.transfer_s}
        return self.stages | notable | {name: s for name, s in apart.items() if s is not None}

    def share(self, seconds: float) -> float:
        """Return the share that `seconds` are of the work for one batch."""
        return min(seconds / (sum(self.stages.values()) or 1), 1)

    def cost_text(self, seconds: float) -> str:
        """Word a share of a batch's cost so that it agrees with the table of stages."""
        stages = self.stages_with_rest(self.unclocked_s or self.batch_s)
        whole_s = sum(s for name, s in stages.items() if name not in ("pinning", "transfer"))
        of_all, of_work = min(seconds / (whole_s or 1), 1), self.share(seconds)
        text = f"{of_all:.0%} of a batch's cost"
        if of_work - of_all > _NOTABLE_REST:
            text += f" ({of_work:.0%} without the time in which nothing works)"
        return text

    def hottest(self, stage: str) -> str:
        """Return a sentence on a stage's hottest line, with a space before it, or nothing."""
        line = hot_line(self.raw.recording.stacks, stage)
        if line is None:
            return ""
        totals = self.raw.recording.totals
        if stage == "fetch" and totals.helpers_s > totals.computing_s / 2:
            share = totals.helpers_s / totals.computing_s
            return (
                f" Other threads, such as a decoder's, do {share:.0%} of it, and only the rest was "
                f"sampled. {line.sentence()}"
            )
        return f" {line.sentence()}"


def gain_without(share: float) -> float:
    """Return by what factor the rate rises if `share` of the cost goes."""
    return 1 / max(1 - share, 0.01)
