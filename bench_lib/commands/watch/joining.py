"""Joins the reports that ranks or nodes give of the same loader."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...core.model import Cause, Status
from ...core.watched import LoaderReport
from ..diagnose.rules import PLAIN_WAIT_SHARE, when_fed
from .in_passing import with_audit
from .transfer import SLOW_TRANSFER

_SLOWEST_SAMPLES = 5
_LEAST_WAIT_S = 0.5
_LEAST_BATCH_WAIT_S = 0.002
"""Under both, a job has waited no more than a busy machine and the watcher itself can make it."""
_LEAST_VALIDATION_SHARE = 0.15
"""Of the job's time. Up to there, `diagnose` says that a loader nearly keeps up."""
_QUEUED_SHARE = 0.3
"""Of a batch's cost. With this much spent waiting for a core, it is as notable as any stage."""


def finished(parts: Sequence[LoaderReport]) -> tuple[LoaderReport, ...]:
    """Return one audited report for each loader that gave a batch, in `WatchedRun`'s order."""
    by_name = defaultdict(list)
    for part in parts:
        by_name[part.name].append(part)
    job_s = max((rank.span_s for part in parts for rank in part.ranks), default=0.0)
    joined = (_in_proportion(_joined(same), job_s) for same in by_name.values())
    loaders = [_stored(with_audit(loader)) for loader in joined]
    used = [loader for loader in loaders if loader.batches]
    used.sort(key=lambda one: (one.role == "validation", -one.batches))
    return tuple(sorted(used, key=lambda one: -one.lost_s if one.role == "training" else 1))


def status_of(loaders: Sequence[LoaderReport], exit_code: int) -> tuple[Status, str | None]:
    if exit_code:
        return "failed", f"the job exited with code {exit_code}"
    if not loaders:
        return "unsupported", "no loader was seen; see --loader"
    errors = [f.code for loader in loaders for f in loader.findings if f.severity == "error"]
    return ("invalid", ", ".join(dict.fromkeys(errors))) if errors else ("ok", None)


def _joined(parts: list[LoaderReport]) -> LoaderReport:
    parts = sorted(parts, key=lambda part: -max(rank.idle_share for rank in part.ranks))
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.rank)
    slowest = max(parts[0].ranks, key=lambda rank: rank.idle_share)
    batches = sum(part.batches for part in parts)
    counted = [part.samples for part in parts if part.samples is not None]
    staged = [part for part in parts if part.stages]
    stages: dict[str, float] = defaultdict(float)
    staged_batches = sum(part.batches for part in staged)
    for part in staged:
        for stage, seconds in part.stages.items():
            stages[stage] += seconds * part.batches / staged_batches
    first = min(parts, key=lambda part: (not part.transfer, part.ranks[0].rank))
    if first.transfer:
        stages["transfer"] = first.transfer.seconds_per_step
    samples = sorted((s for part in parts for s in part.slowest_samples), key=lambda s: -s.seconds)
    findings: dict[str, Cause] = {}
    for part in parts:
        for finding in part.findings:
            findings.setdefault(finding.code, finding)
    return replace(
        parts[0],
        role="training" if any(part.role == "training" for part in parts) else parts[0].role,
        batches=batches,
        samples=sum(counted) if len(counted) == len(parts) else None,
        slowest_rank=slowest.rank if len({rank.rank for rank in ranks}) > 1 else None,
        stages=dict(stages),
        slowest_samples=tuple(samples[:_SLOWEST_SAMPLES]),
        ranks=tuple(ranks),
        transfer=first.transfer,
        transfer_unseen=first.transfer_unseen,
        findings=tuple(findings.values()),
        unchecked=tuple(dict.fromkeys(line for part in parts for line in part.unchecked)),
    )


def _in_proportion(loader: LoaderReport, job_s: float) -> LoaderReport:
    """Make notes of its faults of speed, if the job has lost little that is the loader's doing."""
    rank = max(loader.ranks, key=lambda rank: rank.wait_s)
    slight = rank.wait_s < min(_LEAST_WAIT_S, _LEAST_BATCH_WAIT_S * rank.batches)
    # Validation has short steps, and so waits for much of a time that is itself short.
    aside = loader.role == "validation" and rank.wait_s < _LEAST_VALIDATION_SHARE * job_s
    cost_s = sum(loader.stages.values()) - loader.stages.get("unexplained", 0)
    queues = loader.stages.get("core_wait", 0) > _QUEUED_SHARE * cost_s
    crowded = queues and rank.wait_s < PLAIN_WAIT_SHARE * job_s
    if slight or aside or crowded:
        # The copy is no part of those waits.
        findings = (f if f.code == SLOW_TRANSFER else when_fed(f) for f in loader.findings)
        return replace(loader, findings=tuple(findings))
    return loader


def _stored(loader: LoaderReport) -> LoaderReport:
    """Sort the findings, and drop the evidence unless other nodes' ranks are still to join."""
    complete = len({rank.rank for rank in loader.ranks}) >= loader.world_size
    shown = {rank.rank for rank in loader.shown_ranks()}
    ranks = (rank if rank.rank in shown else replace(rank, timeline=()) for rank in loader.ranks)
    findings = tuple(sorted(loader.findings, key=lambda f: f.severity_order))
    loader = replace(loader, findings=findings, ranks=tuple(ranks))
    return without_evidence(loader) if complete else loader


def without_evidence(loader: LoaderReport) -> LoaderReport:
    ranks = (replace(rank, evidence=(), recent_waits_s=()) for rank in loader.ranks)
    return replace(loader, ranks=tuple(ranks))
