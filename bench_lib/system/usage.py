"""What is measured of a trial's processes, whether they are one tree or one for each rank.

A figure is None where this kernel cannot give it; `support` has the reason.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from ..core.buckets import Traffic

_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True)
class Usage:
    """Counters at one moment. Only the difference between two of them means anything."""

    wall_s: float
    cpu_s: float
    other_cpu_s: float | None
    """The CPU time of other programs on our cores."""
    disk_read_bytes: int | None
    page_faults: int = 0
    throttled_s: float = 0.0
    """For how long a CPU quota held back the whole control group, summed over the cores."""
    traffic: Traffic | None = None
    """None without a bucket."""

    def since(self, earlier: "Usage") -> "Usage":
        """Return what was used between `earlier` and this moment."""
        return Usage(
            self.wall_s - earlier.wall_s,
            self.cpu_s - earlier.cpu_s,
            _less(self.other_cpu_s, earlier.other_cpu_s),
            _less(self.disk_read_bytes, earlier.disk_read_bytes),
            self.page_faults - earlier.page_faults,
            self.throttled_s - earlier.throttled_s,
            self.traffic and earlier.traffic and self.traffic - earlier.traffic,
        )


class Tree(Protocol):
    """The processes of one trial, wherever they run."""

    @property
    def peak_memory_bytes(self) -> int | None: ...
    @property
    def peak_shared_bytes(self) -> int | None: ...
    def usage(self) -> Usage: ...
    def sample_memory(self) -> None: ...
    def sample_memory_if_due(self) -> None: ...
    def wait_until_quiet(self, limit_s: float) -> bool: ...


@dataclass(frozen=True)
class Forest:
    """The trees of all ranks, as one."""

    trees: Sequence[Tree]

    @property
    def peak_memory_bytes(self) -> int | None:
        return total(tree.peak_memory_bytes for tree in self.trees)

    @property
    def peak_shared_bytes(self) -> int | None:
        return total(tree.peak_shared_bytes for tree in self.trees)

    def usage(self) -> Usage:
        first, *others = (tree.usage() for tree in self.trees)
        peers_s = sum(usage.cpu_s for usage in others)
        traffic = first.traffic and sum((u.traffic or Traffic() for u in others), first.traffic)
        if traffic and first.traffic:  # The ranks of a machine share its server.
            traffic = replace(traffic, server_cpu_s=first.traffic.server_cpu_s)
        return Usage(
            first.wall_s,
            first.cpu_s + peers_s,
            _less(first.other_cpu_s, peers_s),
            total(usage.disk_read_bytes for usage in (first, *others)),
            sum(usage.page_faults for usage in (first, *others)),
            first.throttled_s,
            traffic,
        )

    def sample_memory(self) -> None:
        for tree in self.trees:
            tree.sample_memory()

    def sample_memory_if_due(self) -> None:
        for tree in self.trees:
            tree.sample_memory_if_due()

    def wait_until_quiet(self, limit_s: float) -> bool:
        return all(tree.wait_until_quiet(limit_s) for tree in self.trees)


def total(figures: Iterable[_Number | None]) -> _Number | None:
    """Return the sum of the figures, or None if any of them is absent."""
    result: _Number = 0
    for figure in figures:
        if figure is None:
            return None
        result += figure
    return result


def _less(figure: _Number | None, part: _Number | None) -> _Number | None:
    return None if figure is None or part is None else figure - part
