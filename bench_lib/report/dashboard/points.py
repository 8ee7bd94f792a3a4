"""One measurement of a case, with its date and the code that it was taken on."""

from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from ...core.model import Estimate, Record, Result, Status
from ...store.asv_results import PairedCost

Code: TypeAlias = tuple[str | None, bool]
"""A commit, and whether the tree differed from it."""


class Point(NamedTuple):
    """One measurement in a series."""

    commit: str | None
    dirty: bool
    date: datetime
    """When it was measured; for asv, the date of the commit."""
    status: Status
    samples_per_s: Estimate | None
    first_batch_s: float | None
    peak_memory_bytes: float | None
    paired_cost: PairedCost | None = None
    record: Record | None = None
    result: Result | None = None
    """Both are None for a point from asv."""
    fault: str | None = None
    """Which failed audit discredits it."""

    @property
    def code(self) -> Code:
        return self.commit, self.dirty

    @property
    def run(self) -> Hashable:
        """A value that is equal for the points that one command measured."""
        return id(self.record) if self.record else self.commit

    @property
    def name(self) -> str:
        if self.commit is None:
            return f"{self.date:%Y-%m-%d %H:%M}"
        return self.commit[:8] + ("+" if self.dirty else "")


def created(record: Record) -> datetime:
    """Return when a record was made, in UTC."""
    moment = datetime.fromisoformat(record.created)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def code_of(record: Record) -> Code:
    return (record.commit.hash, record.commit.dirty) if record.commit else (None, False)


def with_figures(result: Result, point: Point) -> Result:
    """Return `result` with the few figures that asv stores for a point."""
    first = point.first_batch_s
    return replace(
        result,
        status=point.status,
        samples_per_s=point.samples_per_s,
        first_batch_s=Estimate(first, first, first) if first else None,
        peak_memory_bytes=int(point.peak_memory_bytes) if point.peak_memory_bytes else None,
    )
