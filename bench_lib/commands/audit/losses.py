"""What a loader loses by itself: between epochs, against its stated size, and to caught errors."""

import re
from collections.abc import Iterator

import numpy as np

from ...agent.audit.readings import DETAILED_SAMPLES, Incident
from ...core.model import Finding, Severity
from ...core.wording import option
from .checklist import AN_ID_FIELD, MORE_BUDGET, Checklist
from .differences import LOSSES, is_padding
from .epochs import MOST_EXAMPLES, Epoch
from .evidence import Evidence
from .judges import REPEATS, UNSTEADY
from .likeness import by_a_label, by_length
from .multisets import distinct, repeats
from .steadiness import Variation, tails_of

SWALLOWED = "swallowed-errors"
_A_SIZE = option("expect_samples")
_SAYS_LOST = re.compile(r"skip|drop|discard|ignor|corrupt|fail|missing|unreadable", re.I)


def judge_steadiness(evidence: Evidence, checks: Checklist) -> None:
    first, second = evidence.actual
    variation = evidence.variation
    if variation is None and not (checks.failed(REPEATS) or checks.failed(LOSSES)):
        variation = evidence.variation_with_workers
    if evidence.endless or evidence.sampling_is_declared:
        checks.not_applicable(UNSTEADY)
    elif variation:
        checks.report(_unsteady(evidence, variation))
        checks.skip(UNSTEADY, why="they differ as random draws would, and so might by failures")
    elif _has_steady_samplers(evidence) or (first.ended and second.ended and _told_apart(evidence)):
        checks.passed(UNSTEADY)
    elif first.ended and second.ended:
        why = "the samples were counted, but nothing in them tells one from another"
        checks.skip(UNSTEADY, why=why, settled_by=AN_ID_FIELD)
    checks.skip(UNSTEADY, why=evidence.cut_short, settled_by=MORE_BUDGET)


def _told_apart(evidence: Evidence) -> bool:
    first, second = (epoch.sums() for epoch in evidence.reference)
    named = any(first[name] == second.get(name) for name in evidence.naming_fields)
    return bool(evidence.identified or evidence.deterministic or named)


def _has_steady_samplers(evidence: Evidence) -> bool:
    steady = [sampler.ended and not sampler.varies for sampler in evidence.samplers]
    first = evidence.actual[0]
    return first.aligned and not first.dropped and bool(steady) and all(steady)


def _unsteady(evidence: Evidence, variation: Variation) -> Finding:
    fuller, other = variation.fuller, variation.other
    message = f"Two epochs deliver {fuller.samples:,} and {other.samples:,} samples."
    examples: tuple[str, ...] = ()
    if variation.told_apart:
        message += f" {variation.missing:,} that come in one never come in the other."
        keys = fuller.keys(variation.by_id)[variation.absent][:MOST_EXAMPLES]
        examples = tuple(evidence.name(key, fuller, variation.by_id) for key in keys)
        message = " ".join([message, *_in_common(variation)])
    fix = (
        "Look for shards or samples that fail and are skipped, and for a source that stops the "
        f"others. Retry them, or let the error through. {_A_SIZE} counts all losses."
    )
    if variation.explanation:
        fix = "Nothing, if each epoch is meant to be a random draw, which is how it looks."
    counts = {"expected": fuller.samples, "missing": variation.missing}
    severity: Severity = "note" if variation.explanation else "warning"
    return Finding(UNSTEADY, severity, message, fix, counts, examples)


def _in_common(variation: Variation) -> Iterator[str]:
    if variation.run_length:
        yield f"They lie in runs of about {variation.run_length:.0f} neighbours, as a shard's do."
    elif variation.clustered:
        yield "They come close together, as those of a shard do behind a shuffle buffer."
    share = variation.fuller.shares[0]
    absent = variation.absent[: min(share.samples, DETAILED_SAMPLES)]
    sides = (absent, ~absent)
    if len(share.lengths) == len(absent):
        labels = ({name: values[side] for name, values in share.leads.items()} for side in sides)
        found = by_length(*(share.lengths[side] for side in sides)), by_a_label(*labels)
        yield from filter(None, found)
        if not (any(found) or variation.clustered):
            yield "No length or label sets them apart."


def judge_size(evidence: Evidence, checks: Checklist) -> None:
    """Hold each whole epoch against the number of samples that the user expects."""
    if (expected := evidence.expected_samples) is None:
        return
    for epoch in evidence.actual:
        delivered = _different_samples(evidence, epoch)
        if epoch.ended and expected - delivered > tails_of(epoch):
            checks.report(
                Finding(
                    LOSSES,
                    "error",
                    f"An epoch delivers {delivered:,} of the {expected:,} samples that are "
                    f"expected, so {expected - delivered:,} are lost.",
                    "Look for shards or samples that fail and are skipped, for a filter, and for "
                    "shards that no worker or rank is given.",
                    {"delivered": delivered, "expected": expected, "missing": expected - delivered},
                )
            )
        elif epoch.samples > expected and not is_padding(epoch, epoch.samples - expected):
            checks.report(_too_many(evidence, epoch, expected))
    first = evidence.actual[0]
    # Repeats can make up for as many losses.
    repeat_free = checks.coverage[REPEATS] == "passed" or not repeats(first.keys(True)).count
    if all(epoch.ended for epoch in evidence.actual) and repeat_free:
        checks.passed(LOSSES)


def _too_many(evidence: Evidence, epoch: Epoch, expected: int) -> Finding | None:
    if evidence.endless:
        return None
    extra = epoch.samples - expected
    return Finding(
        REPEATS,
        "warning",
        f"An epoch delivers {epoch.samples:,} samples, which is {extra:,} more than are expected.",
        f"Look for shards that are read twice. Otherwise correct {_A_SIZE}.",
        {"delivered": epoch.samples, "repeated": extra},
    )


def _different_samples(evidence: Evidence, epoch: Epoch) -> int:
    """Equal rows may be the data's own, so only ids make repeats count once."""
    by_id = evidence.identified and evidence.sampling != "replacement"
    return distinct(epoch.keys(by_id=True)) if by_id else epoch.samples


def judge_errors(evidence: Evidence, checks: Checklist) -> None:
    first = evidence.actual[0]
    incidents = _merged([incident for share in first.shares for incident in share.chunk.incidents])
    # An error that is usually control flow counts if about as many samples are missing.
    most = min(2 * (_lost(evidence) or 0), first.samples / 2)
    incidents = [i for i in incidents if i.kind != "expected" or i.count <= most]
    if _lost(evidence) == 0:  # An error that every read meets is how the dataset works.
        incidents = [i for i in incidents if i.kind == "logged" or i.count < first.samples]
    if incidents:
        checks.report(_replaced_samples(evidence, incidents))
        checks.report(_swallowed(evidence, incidents, checks))
    if any(share.chunk.unheard_helpers for share in first.shares):
        checks.skip(SWALLOWED, why="it loads in threads or processes of its own")
    elif first.ended:
        checks.passed(SWALLOWED)
    checks.skip(SWALLOWED, why=evidence.cut_short, settled_by=MORE_BUDGET)


def harmful_incidents(epoch: Epoch) -> tuple[Incident, ...]:
    """Return the errors that were caught and not retried, and the warnings that tell of a loss."""
    incidents = _merged([incident for share in epoch.shares for incident in share.chunk.incidents])
    return tuple(i for i in incidents if _harms(i) and i.kind != "expected")


def _merged(incidents: list[Incident]) -> list[Incident]:
    """Join those of the ranks, and put the gravest first."""
    by_place: dict[tuple[str, str], Incident] = {}
    for incident in incidents:
        known = by_place.get(incident.key)
        by_place[incident.key] = known.with_more(incident.count) if known else incident
    return sorted(by_place.values(), key=lambda incident: (not _harms(incident), -incident.count))


def _harms(incident: Incident) -> bool:
    if incident.kind == "logged":
        return bool(_SAYS_LOST.search(incident.text))
    return incident.kind != "retried"


def _swallowed(evidence: Evidence, incidents: list[Incident], checks: Checklist) -> Finding:
    first = evidence.actual[0]
    logged = sum(incident.count for incident in incidents if incident.kind == "logged")
    caught = sum(incident.count for incident in incidents) - logged
    did = [f"caught {caught:,} error{'s' * (caught != 1)}"] * bool(caught)
    did += [f"logged {logged:,} warning{'s' * (logged != 1)}"] * bool(logged)
    lost = _lost(evidence)
    # A warning alone is no loss where every sample is known to have come.
    harmful = any(_harms(i) and (i.kind != "logged" or lost is None) for i in incidents)
    if lost:
        outcome = f"At least {lost:,} samples were lost or replaced."
    elif not harmful:
        outcome = "No sample was seen to be lost."
    elif lost is None:
        outcome = (
            f"To count the samples that were lost, give {_A_SIZE if first.ended else MORE_BUDGET}."
        )
    else:
        outcome = "As many samples came as should, but some may be stand-ins."
    # A stream that has all its samples after a failure has read the shard again.
    recovered = lost == 0 and first.traits.stream and not checks.failed(REPEATS)
    recovered = recovered and all(incident.kind != "replaced" for incident in incidents)
    fix = (
        "Mend or remove the samples that fail. Count failures in training, and stop when they pass "
        "a small share."
    )
    if not (caught or lost or harmful):
        fix = "Nothing, unless a warning is about your data."
    return Finding(
        SWALLOWED,
        "warning" if lost or (harmful and not recovered) else "note",
        f"In {first.samples:,} samples, the loader {' and '.join(did)}, and went on. {outcome}",
        fix,
        {"delivered": first.samples, "errors": caught, "warnings": logged}
        | ({} if lost is None else {"lost": lost}),
        tuple(f"{i.place}, {i.count:,} x {i.text}" for i in incidents[:8]),
    )


def _lost(evidence: Evidence) -> int | None:
    """Return how many samples the first epoch lacks, or None if nothing says how many it has."""
    first = evidence.actual[0]
    if evidence.expected_samples is not None and first.ended:
        lacking = evidence.expected_samples - _different_samples(evidence, first)
        return lacking if lacking > tails_of(first) else 0
    if first.traits.dataset_size is not None:
        return first.dropped + _stand_ins(evidence)
    variation = evidence.variation
    if variation and not variation.explanation:
        if variation.told_apart and variation.by_id == evidence.identified:
            epochs = (variation.fuller, variation.other)
            known = distinct(np.concatenate([epoch.keys(variation.by_id) for epoch in epochs]))
            return max(known - distinct(first.keys(variation.by_id)), 0) or variation.missing
        return variation.missing
    return first.dropped or _gaps_in_the_ids(evidence)


def _gaps_in_the_ids(evidence: Evidence) -> int | None:
    first = evidence.actual[0]
    if not (evidence.id_field and evidence.identified and first.ended):
        return None
    ids = first.keys(by_id=True)
    gaps = int(ids.max()) - int(ids.min()) + 1 - distinct(ids)
    return gaps if tails_of(first) < gaps < len(ids) else None


def _stand_ins(evidence: Evidence) -> int:
    """Return how many indices gave the same sample as another."""
    first = evidence.actual[0]
    if evidence.id_field:
        return repeats(first.keys(True)).count * (evidence.sampling is None)
    if not (evidence.identified and first.readable):
        return 0
    return max(repeats(first.keys(False)).count - repeats(first.keys(True)).count, 0)


def _replaced_samples(evidence: Evidence, incidents: list[Incident]) -> Finding | None:
    first = evidence.actual[0]
    failures = sum(i.count for i in incidents if i.kind not in ("retried", "logged"))
    repeated = min(_stand_ins(evidence), failures)
    if not repeated or first.traits.dataset_size is None:
        return None
    return Finding(
        REPEATS,
        "warning",
        "The dataset catches errors, and returns another sample in place of one that it cannot "
        f"read. {repeated:,} of {first.samples:,} samples are the same as another index's.",
        "Find the unreadable samples once, and leave them out of the dataset's index.",
        {"delivered": first.samples, "repeated": repeated},
    )
