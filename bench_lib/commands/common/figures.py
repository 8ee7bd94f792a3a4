"""Sums a case's trials up as the figures of its result."""

from collections.abc import Sequence
from dataclasses import replace

from ...agent.timing.readings import Slice
from ...core import catalogue
from ...core.model import Case, Estimate, Result
from ...stats.intervals import mean_estimate, scaled
from ...stats.waits import summarise_waits
from ...system.usage import total
from ..engine.trials import TrialRun
from . import conditions
from .bucket_use import bucket_warnings, requests_of
from .device_figures import median_bytes, with_device_figures
from .drifting import drift_warnings

_CPU_BOUND_SHARE = 0.7


def with_figures(result: Result, runs: list[TrialRun], built_in: bool) -> Result:
    """Sum up two trials or more."""
    result = _with_costs(_with_rates(result, runs, built_in), runs)
    result = with_device_figures(result, runs)
    return _with_drift(_with_conditions(result, runs), runs)


def _with_rates(result: Result, runs: list[TrialRun], built_in: bool) -> Result:
    rate = mean_estimate([run.trial.samples / run.trial.seconds for run in runs])
    steady = sum((run.steady for run in runs), Slice())
    seen = [run.teardown.contents for run in runs]
    inspected = sum(contents.samples for contents in seen)

    def rate_of(amount: float, unit: float = 1) -> Estimate | None:
        return scaled(rate, amount / inspected / unit) if amount and inspected else None

    tokens = sum(contents.tokens for contents in seen)
    # Built-in workloads without a mask do not pad. A user's loader might.
    unpadded = sum(contents.unpadded_tokens for contents in seen) or (tokens if built_in else 0)
    busy = _estimate([run.trial.step_s and run.trial.step_s / run.trial.seconds for run in runs])
    relative = _estimate([run.trial.relative_cost for run in runs])
    ranks = tuple(map(mean_estimate, zip(*(run.trial.rank_rates for run in runs), strict=True)))
    return replace(
        result,
        samples_per_s=rate,
        rank_samples_per_s=ranks,
        slowest_rank=min(range(len(ranks)), key=lambda rank: ranks[rank].value, default=None),
        whole_epochs=steady.whole_epochs,
        tokens_per_s=rate_of(tokens),
        unpadded_tokens_per_s=rate_of(unpadded),
        audio_s_per_s=_length_rate(runs, "audio_s"),
        frames_per_s=_length_rate(runs, "frames"),
        mb_per_s=rate_of(sum(contents.bytes for contents in seen), 1e6),
        wait_s=summarise_waits(steady.waits, steady.longest_wait_s),
        accelerator_utilisation=busy and replace(busy, high=min(busy.high, 1.0)),
        relative_cost=relative if _follows_reference(runs) else None,
    )


def _length_rate(runs: list[TrialRun], unit: str) -> Estimate | None:
    """Return the seconds of audio, or the frames, that the timed batches held for each second."""
    counted_in, each = runs[0].warmup.length_unit or (None, 0)
    if counted_in != unit:
        return None
    return _estimate([each * run.steady.length / run.steady.seconds for run in runs])


def _with_costs(result: Result, runs: list[TrialRun]) -> Result:
    trials = tuple(run.trial for run in runs)
    epoch_rates = [t.epoch_s and t.epoch_samples and t.epoch_samples / t.epoch_s for t in trials]
    return replace(
        result,
        build_s=_estimate([trial.build_s for trial in trials]),
        first_batch_s=_estimate([trial.first_batch_s for trial in trials]),
        turnover_s=_estimate([trial.turnover_s for trial in trials]),
        shutdown_s=_estimate([trial.shutdown_s for trial in trials]),
        epoch_s=_estimate([trial.epoch_s for trial in trials]),
        epoch_samples_per_s=_estimate(epoch_rates),
        epoch_projected=any(trial.epoch_projected for trial in trials),
        cpu_s_per_1000_samples=_estimate([trial.cpu_s_per_1000_samples for trial in trials]),
        peak_memory_bytes=median_bytes([trial.peak_memory_bytes for trial in trials]),
        peak_shared_bytes=median_bytes([trial.peak_shared_bytes for trial in trials]),
        trials=trials,
    )


def _with_conditions(result: Result, runs: list[TrialRun]) -> Result:
    usages = [run.usage for run in runs]
    workers = runs[0].warmup.prefetch.workers
    cold = catalogue.is_cold(Case(result.case, result.settings))
    warnings = [*runs[0].warmup.notes, *conditions.condition_warnings(usages, cold)]
    from_disk = total(usage.disk_read_bytes for usage in usages)
    delivered = sum(run.steady.delivered for run in runs)
    if result.samples_per_s and result.samples_per_s.too_wide:
        warnings.append(conditions.NO_MEASUREMENT)
    warnings += conditions.heap_luck([(run.steady, run.usage) for run in runs])
    if result.whole_epochs:
        warnings.append(conditions.WHOLE_EPOCHS)
    if runs[0].warmup.prefetch.too_slow:
        warnings.append(conditions.too_slow(runs[0].warmup))
    warnings += conditions.drained_buffer([run.warmup for run in runs], result.step_time_s)
    warnings += conditions.straggling_rank(result.rank_samples_per_s)
    all_workers = (workers or 0) * max(len(result.rank_samples_per_s), 1)
    warnings += conditions.fewer_cores(all_workers)
    uses = [run.bucket_use for run in runs if run.bucket_use]
    warnings += bucket_warnings(uses)
    return replace(
        result,
        workers=workers,
        above_cores=conditions.above_cores(all_workers),
        other_cpu_share=conditions.other_cpu_share(usages),
        disk_read_bytes=from_disk,
        disk_bytes_per_sample=None if from_disk is None else from_disk / delivered,
        conversion_s=runs[0].warmup.conversion_s,
        requests=requests_of(uses),
        warnings=(*result.warnings, *warnings),
    )


def _with_drift(result: Result, runs: list[TrialRun]) -> Result:
    """Warn if the loader changed while it was timed, and then take back a projected epoch."""
    warnings = drift_warnings([run.course for run in runs], result.epoch_projected)
    result = replace(result, warnings=(*warnings, *result.warnings))
    if not (warnings and result.epoch_projected):
        return result
    trials = tuple(
        replace(trial, epoch_s=None, epoch_projected=False) if trial.epoch_projected else trial
        for trial in result.trials
    )
    return replace(
        result, epoch_s=None, epoch_samples_per_s=None, epoch_projected=False, trials=trials
    )


def _follows_reference(runs: list[TrialRun]) -> bool:
    """Return whether the loader speeds up and slows down as the reference loop does."""
    usages = [run.usage for run in runs]
    return sum(u.cpu_s for u in usages) > _CPU_BOUND_SHARE * sum(u.wall_s for u in usages)


def _estimate(values: Sequence[float | None]) -> Estimate | None:
    """Return the mean with its interval, or None unless two trials or more have the figure."""
    present = [value for value in values if value]
    return mean_estimate(present) if len(present) > 1 else None
