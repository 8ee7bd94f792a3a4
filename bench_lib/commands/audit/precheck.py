"""The check that comes before timing: a wrong loader gets no figure."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from ...agent.audit.readings import unpack
from ...agent.audit.requests import Begin
from ...agent.images.requests import SizeUpCache
from ...core import catalogue
from ...core.model import AuditVerdict, Case
from ...core.wording import command
from ...errors import InvalidError, LoaderError, UnsupportedError
from ...runner.handle import Subject
from ...system.capacity import usable_cores
from ..engine.budget import Budget
from .audit import audit_subject
from .differences import is_padding, uneven_ranks
from .epochs import Epoch
from .multisets import difference
from .storage_faults import Harm, built_in_harms, refuse_if_harmed
from .walking import EpochLimit, walking

_STREAM = EpochLimit(samples=12_000, batches=400)
"""A stream shards itself and drops its own tails, so the default ones are walked to their end."""
_FEWEST_BATCHES = 4
_MOST_AT_ONCE = 4


@dataclass(frozen=True)
class Precheck:
    audited: bool = False
    """What the loader delivers was checked, and found right."""
    verdict: AuditVerdict | None = None
    """Of the audit that the user asked for."""
    warnings: tuple[str, ...] = ()
    harms: tuple[Harm, ...] = ()
    """What each kind of fault in its bucket did to a built-in case."""


def checks_at_once() -> int:
    """Return how many built-in cases may be checked side by side, since nothing is timed then."""
    return min(int(usable_cores()) or 1, _MOST_AT_ONCE)


def precheck(subject: Subject) -> Precheck:
    """Check a loader before it is timed. Raises `InvalidError` if it delivers the wrong data."""
    found = checked(subject)
    refuse_if_harmed(found.harms)
    return found


def checked(subject: Subject) -> Precheck:
    """Check a loader as `precheck` does, but only report what a bucket's faults do to it."""
    if catalogue.caches_images(subject.case):
        _announce_cache(subject)
    found = _audited(subject) if subject.options.audit else Precheck()
    if subject.case.built_in and _as_expected(subject) and found.verdict != "faulty":
        harms = tuple(built_in_harms(subject))
        return replace(found, audited=not any(harm.doubt for harm in harms), harms=harms)
    return found


def _announce_cache(subject: Subject) -> None:
    """Say how large a cache will be. The trial that writes it says so too, but is not heard."""
    settings = {k: v for k, v in subject.case.settings.items() if k in ("path", "size")}
    with replace(subject, case=Case(subject.case.target, settings)).start() as trial:
        if text := trial.request(SizeUpCache()).text:
            logging.getLogger(__name__).warning(text)


def _audited(subject: Subject) -> Precheck:
    audit = audit_subject(subject.with_options(budget=None))
    if audit.status == "invalid":
        errors = [f for f in audit.findings if f.severity == "error"]
        raise InvalidError(" ".join(f"{f.code}: {f.message}" for f in errors))
    if audit.status == "unsupported":
        raise UnsupportedError(audit.reason)
    if audit.status == "failed":
        raise LoaderError(str(audit.reason), audit.detail or "")
    sound = audit.verdict == "sound"
    warning = f"The audit did not find it sound. {command('audit')} says: {audit.headline}"
    return Precheck(sound, audit.verdict, () if sound else (warning,))


def _as_expected(subject: Subject) -> bool:
    settings = catalogue.all_settings(subject.case)
    workers = int(settings["num_workers"] or 0)
    limit = EpochLimit(batches=max(_FEWEST_BATCHES, workers + 1))
    with walking(subject.with_options(id_field=None, budget=None), Budget(math.inf)) as walker:
        stream = catalogue.is_stream(subject.case)
        epoch = walker.epoch(Begin(0), _STREAM if stream else limit, hold=True)
        expected = walker.expected(epoch.samples)
    if expected.contents is None:
        return False
    found = difference(epoch.keys(False), np.frombuffer(unpack(expected.contents), np.uint64))
    repeated = found.repeated.count
    of = f"of the first {epoch.samples:,} samples"
    if found.foreign.count:
        raise InvalidError(f"wrong-content: {found.foreign.count:,} {of} are not the ones expected")
    if repeated and not (epoch.ended and is_padding(epoch, repeated)):
        raise InvalidError(f"duplicate-samples: {repeated:,} {of} are repeats")
    lost = expected.samples - (epoch.samples - repeated)
    if epoch.ended and lost > _droppable(epoch, workers if stream else 0):
        raise InvalidError(f"missing-samples: {lost:,} of {expected.samples:,} samples never came")
    for finding in uneven_ranks(epoch):
        raise InvalidError(f"{finding.code}: {finding.message}")
    return True


def _droppable(epoch: Epoch, batching_workers: int) -> int:
    """Return how many samples may be lost. As upstream, each rank and worker drops a tail."""
    if not epoch.samples:
        raise LoaderError("the loader is empty: it delivered no batch")
    dropping = epoch.all_batches_full and epoch.traits.drops_tail is not False
    return epoch.ranks * max(batching_workers, 1) * epoch.batch_size - 1 if dropping else 0
