"""What the pages are made from: each case's measurements under one set of conditions."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from ...core.buckets import Shaping
from ...core.model import AnyEntry, Audit, Entry, Estimate, Record, Result
from ...core.settings import Settings
from ...core.watched import WatchedRun
from .faults import Inspection
from .identity import Identity, identify, job_name
from .image_studies import ImageStudy
from .points import Point, created, with_figures
from .repository import Repository

Source = Literal["run", "asv", "pytest"]
SOURCES = ("run", "asv", "pytest")
"""The most detailed first."""
_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class Conditions(NamedTuple):
    """How a case was measured. Only figures with equal conditions are ranked or joined."""

    source: Source
    machine: str
    cores: int | None
    accelerator: str | None
    versions: tuple[tuple[str, str], ...]
    revision: str | None = None
    step_time_s: float | None = None
    in_process: bool = False
    asv_machine: str = ""
    """asv's own name for the machine, where that differs. Two like hosts stay apart by it."""
    bucket: Shaping | None = None
    """How its simulated bucket behaved. None for local data."""

    @property
    def unversioned(self) -> "Conditions":
        return self._replace(versions=(), revision=None)


@dataclass(frozen=True, eq=False)
class Series:
    """One case's measurements under one set of conditions."""

    conditions: Conditions
    points: list[Point]
    """Oldest first."""
    result: Result
    """The last point in full."""
    identity: Identity

    @property
    def loader(self) -> str:
        return self.identity.loader

    @property
    def backend(self) -> str | None:
        return self.identity.backend

    @property
    def given(self) -> Settings:
        """The settings that were changed from the default."""
        return self.identity.settings

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def rate(self) -> Estimate:
        assert self.result.samples_per_s is not None, "only a series that is ok has a rate"
        return self.result.samples_per_s

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    @property
    def too_wide(self) -> bool:
        """Whether its rate is no measurement. asv's own intervals are wide on any few trials."""
        return self.ok and self.conditions.source != "asv" and self.rate.too_wide

    @property
    def rankable(self) -> bool:
        return self.ok and not (self.last.fault or self.too_wide)

    @cached_property
    def baseline(self) -> Result | None:
        """The case with which it was interleaved, as the same run measured it."""
        if not (self.result.ratio and self.last.record):
            return None
        results = self.last.record.entries_of(Result)
        return next((r for r in results if r.label == self.result.baseline), None)

    def until(self, index: int) -> "Series":
        """Return the series as it stood when its point at `index` was the last."""
        point = self.points[index]
        if point is self.last:
            return self
        result = point.result or with_figures(replace(self.result, reason=None), point)
        return replace(self, points=self.points[: index + 1], result=result)


@dataclass(frozen=True)
class Collected:
    """Everything that was read from a results folder."""

    series: list[Series]
    records: list[Record]
    """Newest first."""
    skipped: dict[str, str]
    """Why each file that could not be read was left out, by its path within the results."""
    dropped_by_asv: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """The name under which a loader is shown, where results hold it under another."""
    repository: Repository = field(default_factory=Repository)
    failed_audits: list[Inspection] = field(default_factory=list)
    image_studies: list[ImageStudy] = field(default_factory=list)

    def loader_of(self, entry: Entry) -> str:
        return identify(entry, self.aliases).loader

    def name_of(self, entry: Entry) -> str:
        """Return what tells an entry from others of its kind. Reruns have the same name."""
        return job_name(entry, self.aliases) if isinstance(entry, WatchedRun) else entry.label

    def records_of(self, entry_type: type[Entry]) -> list[Record]:
        """Return the records that hold entries of this type, newest first."""
        return [record for record in self.records if record.entries_of(entry_type)]

    def latest(
        self, entry_type: type[AnyEntry], command: str | None = None
    ) -> list[tuple[Record, AnyEntry]]:
        """Return the newest such entry for each case, machine and bucket, with its record."""
        found = {
            (self.name_of(entry), machine_of(record, entry), entry.s3): (record, entry)
            for record in reversed(self.records)
            if command in (None, record.command)
            for entry in record.entries_of(entry_type)
        }
        return sorted(found.values(), key=lambda pair: created(pair[0]), reverse=True)

    @cached_property
    def current(self) -> list[Series]:
        """The series that no newer libraries or revision have replaced."""
        families = grouped(self.series, lambda s: (s.result.label, s.conditions.unversioned))
        newest = {key: max(s.points[-1].date for s in group) for key, group in families.items()}
        return [
            s for key, group in families.items() for s in group if s.points[-1].date == newest[key]
        ]

    @cached_property
    def replaced(self) -> set[Series]:
        return set(self.series) - set(self.current)


def machine_of(record: Record, entry: Entry) -> str:
    """Return the machine that an entry speaks of. An audit has none: a fault is in the code."""
    return "" if isinstance(entry, Audit) else record.environment.machine


def count_cases(series: Iterable[Series]) -> int:
    """Count a case once, however many sources measured it."""
    return len({(s.result.label, s.conditions.bucket) for s in series})


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
