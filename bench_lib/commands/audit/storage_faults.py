"""What a loader loses, repeats or alters when its bucket fails, against a run in which it does not.

Every other check is made without faults, so that they cannot be mistaken for the loader's own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten

import numpy as np

from ...agent.audit.readings import Incident
from ...core import catalogue
from ...core.buckets import Conditions, Shaping, Traffic, faults_text
from ...core.model import Finding
from ...core.options import AUDIT_BUDGET_S
from ...errors import InvalidError, LoaderError
from ...runner.handle import Subject
from ..common.bucket_use import traffic_of
from ..engine.budget import Budget
from .checklist import AN_ID_FIELD, MORE_BUDGET, STORAGE_FAULTS, Checklist
from .differences import LOSSES
from .epochs import Epoch
from .evidence import Evidence
from .judges import REPEATS
from .losses import SWALLOWED, harmful_incidents
from .multisets import difference, mismatches
from .steadiness import tails_of
from .walking import EpochLimit, walking

BUDGET_SHARE = 0.75
"""Of the audit's budget, on top of it: a quarter for each of three epochs."""
_LONGEST_REASON = 200
_SEED = 1234
_SLOWED_BY_RETRIES = 4
"""An epoch with faults may take this many times its share, if the clean one was seen to end."""
_STREAM_BUDGET_S = 120.0
"""Only a whole epoch shows what a stream of shards has lost."""
_FIX = (
    "Retry the request, and the reading of its body: clients such as boto3 retry only the first. "
    "Check each body's length, go on from the last whole sample, and let a lasting error through."
)


@dataclass(frozen=True)
class Harm:
    """What one kind of fault did to an epoch."""

    traffic: Traffic
    samples: int
    """Of the epoch without faults, as far as it was walked."""
    stopped_by: LoaderError | None = None
    lost: int = 0
    repeated: int = 0
    altered: int = 0
    incidents: tuple[Incident, ...] = ()
    doubt: tuple[str, str | None] | None = None
    """Why no harm cannot be taken for none, and the flag that would settle it."""

    def findings(self) -> Iterator[Finding]:
        struck = self.traffic.refused + self.traffic.cut
        when = f"When {faults_text(self.traffic)}" if struck else "With the bucket as it is set"
        counts = {"requests": self.traffic.count, "faults": struck, "expected": self.samples}
        caught = tuple(f"{i.place}, {i.count:,} x {i.text}" for i in self.incidents[:8])
        if self.stopped_by:
            reason = shorten(str(self.stopped_by).partition(". Before that")[0], _LONGEST_REASON)
            yield Finding(STORAGE_FAULTS, "error", f"{when}, it stopped: {reason}.", _FIX, counts)
        harms = (
            (LOSSES, "missing", self.lost, "never came"),
            (REPEATS, "repeated", self.repeated, "came again"),
            ("wrong-content", "altered", self.altered, "came with other contents"),
        )
        for code, key, count, what in harms:
            if count:
                message = f"{when}, {count:,} of {self.samples:,} samples {what}."
                yield Finding(code, "error", message, _FIX, counts | {key: count}, caught)
        if caught and self.doubt:
            message = f"{when}, it caught the errors and went on. It may have lost samples."
            yield Finding(SWALLOWED, "warning", message, _FIX, counts, caught)


def try_faults(
    subject: Subject, seconds: float, *, repeatable: bool, whole: bool = True
) -> list[Harm]:
    """Walk an epoch without faults, and one for each kind that the case asks for.

    One fault strikes for certain, since a small share may miss an epoch of a few shards.
    `repeatable` says that a sample is the same each time, and `whole` that an epoch has them all.
    """
    shaping = Shaping.of(subject.case.settings)
    limit = EpochLimit(seconds=seconds / 3)
    with walking(subject, Budget(np.inf), seed=_SEED) as walker:
        clean = walker.first_epoch(limit)
        usual = traffic_of(walker.trial.tree)
    reads = usual.reads // clean.ranks
    if not any(key in subject.case.settings for key in ("s3_latency", "s3_mb_per_s")):
        shaping = Shaping(errors=shaping.errors, resets=shaping.resets)
    kinds = []
    # Workers read ahead, so in an epoch that is cut short only an early fault is sure to show.
    certain = reads // 2 if clean.ended else min(reads // 4, clean.samples // 2)
    if shaping.errors:
        kinds.append(Conditions(replace(shaping, resets=0), refuse_at=certain))
    if shaping.resets:
        large = usual.bytes // (2 * usual.reads or 1)  # A shard, and not its index.
        kinds.append(Conditions(replace(shaping, errors=0), cut_at=certain, cut_bytes=large))
    limit = EpochLimit(_SLOWED_BY_RETRIES * limit.seconds)
    if not clean.ended:
        limit = replace(limit, batches=clean.batches)
    harms = []
    for conditions in kinds or [Conditions(shaping)]:
        faulty = subject.with_options(bucket=conditions)
        with walking(faulty, Budget(np.inf), walker.layout, seed=_SEED) as other:
            try:
                epoch = other.first_epoch(limit, listening=True)
            except LoaderError as error:
                harms.append(Harm(traffic_of(other.trial.tree), clean.samples, stopped_by=error))
                continue
            traffic = traffic_of(other.trial.tree)
        harm = Harm(traffic, clean.samples, incidents=harmful_incidents(epoch))
        if conditions.shaping.has_faults and not (harm.traffic.refused or harm.traffic.cut):
            harms.append(replace(harm, doubt=("it read no object, so no fault struck", None)))
        else:
            harms.append(_compared(harm, epoch, clean, repeatable, whole))
    return harms


def built_in_harms(subject: Subject) -> list[Harm]:
    """Try the faults of a built-in case, if it has any. Its samples are the same each time."""
    if not (subject.has_bucket and Shaping.of(subject.case.settings).has_faults):
        return []
    streams = catalogue.backend_of(subject.case).streams
    return try_faults(subject, _STREAM_BUDGET_S if streams else AUDIT_BUDGET_S, repeatable=True)


def refuse_if_harmed(harms: Sequence[Harm]) -> None:
    if findings := [finding for harm in harms for finding in harm.findings()]:
        raise InvalidError(" ".join(f"{finding.code}: {finding.message}" for finding in findings))


def _compared(harm: Harm, epoch: Epoch, clean: Epoch, repeatable: bool, whole: bool) -> Harm:
    ended = epoch.ended and clean.ended
    # An index may stand for another sample, which only contents show.
    by_id = epoch.identified and clean.identified and not (repeatable and ended)
    if by_id and repeatable:
        harm = replace(harm, altered=mismatches(epoch, clean)[1].count)
    found = difference(epoch.keys(by_id), clean.keys(by_id))
    alike = not (found.foreign.count or found.repeated.count or found.missing.count)
    # The start of an epoch does not show what a shard lost that was read ahead.
    by_the_sample = 2 * harm.traffic.reads > epoch.samples
    if alike and (ended or (by_the_sample and not (epoch.ended or clean.ended))):
        unsure = by_id and not repeatable and harm.incidents
        return replace(harm, doubt=("its samples differ each time", None) if unsure else None)
    if not ended:
        lost = max(clean.samples - epoch.samples, 0) if epoch.ended else epoch.dropped
        return replace(harm, lost=lost, doubt=("the epoch was not walked to its end", MORE_BUDGET))
    if not whole:
        return replace(harm, doubt=("each epoch is another draw from the data", None))
    if not (by_id or repeatable):
        gap = clean.samples - epoch.samples
        doubt = "nothing tells one sample from another", AN_ID_FIELD
        return replace(harm, lost=max(gap, 0), repeated=max(-gap, 0), doubt=None if gap else doubt)
    # Another order leaves another tail out, and pads the ranks with other samples.
    tails = tails_of(clean)
    if epoch.samples == clean.samples and found.missing.count <= tails:
        hidden = "a dropped tail may hide a loss", None
        return replace(harm, doubt=hidden if harm.incidents and tails else None)
    swapped = found.foreign.count if found.foreign.count <= tails else 0
    return replace(
        harm,
        lost=max(found.missing.count - swapped, 0),
        repeated=found.repeated.count,
        altered=found.foreign.count - swapped,
    )


def judge_storage_faults(subject: Subject, evidence: Evidence, checks: Checklist) -> None:
    if not any(key.startswith("s3_") for key in subject.case.settings):
        checks.not_applicable(STORAGE_FAULTS)
        return
    repeatable = bool((evidence.collated or evidence).deterministic) and evidence.readable
    seconds = BUDGET_SHARE * evidence.budget_s
    harms = try_faults(subject, seconds, repeatable=repeatable, whole=not evidence.varies)
    findings = [finding for harm in harms for finding in harm.findings()]
    for code in dict.fromkeys(finding.code for finding in findings):
        first, *others = (finding for finding in findings if finding.code == code)
        message = " ".join(finding.message for finding in (first, *others))
        checks.report(replace(first, message=message))
    doubts = [harm.doubt for harm in harms if harm.doubt]
    if findings:
        checks.coverage[STORAGE_FAULTS] = "failed"
    elif doubts:
        checks.skip(STORAGE_FAULTS, why=doubts[0][0], settled_by=doubts[0][1])
    elif Shaping.of(subject.case.settings).has_faults:
        struck = faults_text(sum((harm.traffic for harm in harms), Traffic()))
        message = f"{struck}, and the same {harms[0].samples:,} samples came as without faults."
        checks.report(Finding(STORAGE_FAULTS, "note", message, "Nothing."))
        checks.passed(STORAGE_FAULTS)
    else:
        checks.not_applicable(STORAGE_FAULTS)
