"""`audit`: gathers the evidence on one loader, and puts it before every judge."""

from collections.abc import Iterator
from dataclasses import replace

from ...core import catalogue
from ...core.model import Audit, RankShare, Shuffle
from ...core.options import AUDIT_BUDGET_S
from ...runner.handle import Subject
from ..common.bucket_use import NO_REQUEST
from ..common.entries import CASE_ERRORS, new_entry, with_error
from ..engine.budget import Budget, Progress, keeping, silent
from .checklist import CHECKS, CONTENT_CHECKS, Checklist, known_codes, listed
from .content import judge_buffers, judge_content, judge_values
from .counts import judge_counts
from .datasets import judge_mutation, judge_ranks_alike
from .evidence import Evidence
from .excerpts import report_contents
from .gathering import gather
from .losses import judge_errors, judge_size, judge_steadiness
from .mixing import judge_mixing
from .multisets import distinct
from .order import judge_order
from .randomness import judge_randomness
from .replay import judge_replay
from .resume import judge_resume
from .storage_faults import judge_storage_faults

_MOST_NAMED_IN_A_HEADLINE = 4


def audit_subject(
    subject: Subject, progress: Progress = silent, *, budget: Budget | None = None
) -> Audit:
    """Return the audit of one loader, whatever the loader does. Only wrong usage raises.

    `budget` takes the place of the subject's own, and of `progress`.
    """
    ignored = [*(subject.options.ignore or ()), *catalogue.inherited_faults(subject.case)]
    audit = new_entry(Audit, subject, ignored=known_codes(ignored))
    budget = budget or Budget(subject.options.budget or AUDIT_BUDGET_S, progress)
    first: list[Evidence] = []
    try:
        with keeping(lambda: [_interrupted(audit, evidence, subject) for evidence in first]):
            evidence = gather(budget.apart_from_start_up(subject), budget, first.append)
            checks = Checklist(audit.ignored)
            shuffle = _judge(evidence, checks)
            judge_storage_faults(subject, evidence, checks)
    except CASE_ERRORS as error:
        return replace(
            with_error(error, audit), verdict="incomplete", coverage=Checklist().coverage
        )
    return _filled_in(replace(audit, shuffle=shuffle), evidence, checks, subject)


def _interrupted(audit: Audit, evidence: Evidence, subject: Subject) -> Audit:
    """Return what the first epochs show by themselves. Most checks need a reference too."""
    checks = Checklist(audit.ignored)
    judge_buffers(evidence, checks)
    report_contents(evidence.contents, checks)
    judge_values(evidence, checks)
    checks.skip(*CHECKS, why="the audit was interrupted")
    return _filled_in(audit, evidence, checks, subject)


def _judge(evidence: Evidence, checks: Checklist) -> Shuffle | None:
    judge_buffers(evidence, checks)
    if checks.failed("reused-buffer") and evidence.actual[0].traits.workers:
        checks.skip(*CHECKS, why="workers overwrite batches while they are being read")
        return None
    report_contents(evidence.contents, checks)
    judge_values(evidence, checks)
    judge_mutation(evidence, checks)
    judge_ranks_alike(evidence, checks)
    comparable = judge_content(evidence, checks)
    judge_counts(evidence, checks, by_content=comparable)
    judge_size(evidence, checks)
    judge_steadiness(evidence, checks)
    judge_errors(evidence, checks)
    shuffle, shuffles = judge_order(evidence, checks)
    judge_replay(evidence, checks)
    judge_mixing(evidence, checks, shuffles)
    judge_randomness(evidence, checks)
    judge_resume(evidence, checks)
    return shuffle


def _filled_in(audit: Audit, evidence: Evidence, checks: Checklist, subject: Subject) -> Audit:
    first = evidence.actual[0]
    delivered = (evidence.collated or evidence).actual[0]
    digested = delivered if delivered.readable else first
    total = sum(int(share.contents.sum()) + share.chunk.packing_sum for share in digested.shares)
    errors = [finding.code for finding in checks.findings if finding.severity == "error"]
    notes = [*subject.not_restored, *first.traits.notes]
    if subject.in_process and checks.failed("mutated-samples"):
        notes.append("The loader edits its stored samples, and not all edits can be undone")
    countable = first.ended and evidence.deterministic and not evidence.varies
    return replace(
        audit,
        **vars(evidence.contents.summary),
        status="invalid" if errors else "ok",
        reason=", ".join(errors) or None,
        verdict=checks.verdict,
        headline=" ".join(_headline(evidence, checks)),
        coverage=checks.coverage,
        samples=first.samples,
        distinct_samples=distinct(first.keys(by_id=False)) if countable else None,
        digest=f"{total % 2**64:016x}" if digested.readable else None,
        complete=first.ended,
        told_apart_by="id" if evidence.id_field else "index" if evidence.identified else "content",
        ranks=tuple(RankShare(share.samples, share.batches) for share in first.shares),
        findings=checks.findings,
        unchecked=checks.unchecked(),
        warnings=(*audit.warnings, *(f"{note.removesuffix('.')}." for note in notes)),
    )


def _headline(evidence: Evidence, checks: Checklist) -> Iterator[str]:
    """Yield the verdict, and the sentences that keep it from claiming more than was checked."""
    yield _verdict(evidence, checks)
    if evidence.made_no_request:
        yield NO_REQUEST
    if checks.accepted:
        yield f"Ignored: {listed(checks.accepted)}."
    if checks.verdict == "faulty":
        return
    passed = [words for code, words in CONTENT_CHECKS.items() if checks.coverage[code] == "passed"]
    if passed:
        rows = evidence.contents.kept_rows
        yield f"In the contents of {rows:,} rows it checked {_some_of(passed)}."
    elif not any(checks.coverage[code] == "failed" for code in CONTENT_CHECKS):
        yield "Their contents were not checked."


def _some_of(names: list[str]) -> str:
    if (more := len(names) - _MOST_NAMED_IN_A_HEADLINE) > 1:
        names = [*names[:_MOST_NAMED_IN_A_HEADLINE], f"{more} more"]
    return listed(names)


def _verdict(evidence: Evidence, checks: Checklist) -> str:
    """Return the verdict with its extent, and the flag that would settle an incomplete one."""
    first = evidence.actual[0]
    extent = f"{'the' if first.ended else 'the first'} {first.samples:,} samples"
    walks = [sampler.actual[0] for sampler in evidence.samplers if sampler.ended]
    if not first.ended and first.aligned and walks:
        extent += f" and the sampler's {walks[0].samples:,} indices"
    if checks.verdict == "faulty":
        codes = [finding.code for finding in checks.findings if finding.severity != "note"]
        return f"Faulty: {listed(codes)}, in {extent}."
    if checks.verdict == "sound":
        workers = first.traits.workers or "no"
        ranks = f"{first.ranks} ranks" if first.ranks > 1 else "one rank"
        fault = "other fault" if checks.accepted else "fault"
        readers = f"{workers} worker{'s' * (workers != 1)} on {ranks}"
        return f"Sound: no {fault} in the delivery of {extent}, with {readers}."
    names = _some_of([CHECKS[code] for code in checks.open_codes])
    found = "repeats" if checks.coverage["duplicate-samples"] == "passed" else "fault seen"
    flags = f" Give {' or '.join(checks.settling_flags)}." if checks.settling_flags else ""
    return f"Incomplete: no {found} in {extent}; not checked: {names}.{flags}"
