"""Counts the requests of one trial, and decides which of them fail."""

import hashlib
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from ...core.buckets import Conditions, Traffic

Fault = Literal["refuse", "cut"]


@dataclass(frozen=True)
class Ask:
    """What a request asks for, without its signature."""

    kind: Literal["read", "listing", "other"]
    resource: str
    """The method, the path and the query."""
    range: str = ""

    @property
    def start(self) -> int | None:
        """The first byte that it wants. None if that is counted from the object's end."""
        first = self.range.removeprefix("bytes=").partition("-")[0]
        return int(first) if first.isdecimal() else None if self.range else 0


@dataclass(frozen=True)
class _Failure:
    ask: Ask
    in_pass: int
    sent: range
    """Where a retry may pick a cut body up."""


class Ledger:
    def __init__(self, conditions: Conditions, seed: int) -> None:
        self.totals: defaultdict[str, float] = defaultdict(int)
        """By the names of the fields of `Traffic`."""
        self._conditions = conditions
        self._cut_at = conditions.cut_at
        self._seed = seed
        self._asked: Counter[Ask] = Counter()
        self._listed: Counter[Ask] = Counter()
        self._failures: defaultdict[str, list[_Failure]] = defaultdict(list)
        self._spans: defaultdict[str, list[int]] = defaultdict(list)
        """For each object, where the stretches that were sent begin and end, in order."""

    def traffic(self) -> Traffic:
        return Traffic(**self.totals)  # type: ignore[arg-type]

    def admit(self, ask: Ask, says_retry: bool) -> Fault | None:
        """Count a request, and return the fault that it meets."""
        totals = self.totals
        fault = self._fault(ask)
        is_retry = self._mends_a_failure(ask, says_retry)
        totals["retries"] += is_retry
        totals["count"] += 1
        self._asked[ask] += 1
        if ask.kind == "read":
            totals["reads"] += 1
        elif ask.kind == "listing":
            totals["listings"] += 1
            self._listed[ask] += not is_retry
            totals["most_alike_listings"] = max(totals["most_alike_listings"], self._listed[ask])
        return fault

    def is_due_for_a_cut(self, size: int) -> bool:
        """Return whether this body is the one that is cut for certain."""
        if self._cut_at is None or self.totals["reads"] <= self._cut_at:
            return False
        if is_large := size >= self._conditions.cut_bytes:
            self._cut_at = None
        return is_large

    def failed(self, ask: Ask, fault: Fault, sent: range = range(0)) -> None:
        self.totals["refused" if fault == "refuse" else "cut"] += 1
        self._failures[ask.resource].append(_Failure(ask, self._pass(), sent))

    def sent(self, ask: Ask, start: int, size: int) -> None:
        """Count a part of a body, which begins at byte `start` of its object."""
        self.totals["bytes"] += size
        if ask.kind == "read" and size:
            self.totals["distinct_bytes"] += _cover(self._spans[ask.resource], start, start + size)

    def _fault(self, ask: Ask) -> Fault | None:
        """Draw by what is asked, so that the order in which threads ask makes no difference."""
        conditions = self._conditions
        if ask.kind == "read" and self.totals["reads"] == conditions.refuse_at:
            return "refuse"
        if not conditions.shaping.has_faults:
            return None
        digest = hashlib.blake2b(repr((self._seed, ask, self._asked[ask])).encode()).digest()
        for_error, for_reset = (int.from_bytes(digest[n : n + 6]) / 2**48 for n in (0, 6))
        if for_error < conditions.shaping.errors:
            return "refuse"
        return "cut" if ask.kind == "read" and for_reset < conditions.shaping.resets else None

    def _mends_a_failure(self, ask: Ask, says_retry: bool) -> bool:
        """Return whether it asks again for what failed, and not as a part of the next epoch."""
        failures = self._failures.get(ask.resource, [])
        for failure in reversed(failures):
            if failure.ask == ask or ask.start in failure.sent:
                failures.remove(failure)
                return says_retry or failure.in_pass == self._pass()
        return False

    def _pass(self) -> int:
        """Return how many times the loader has begun to go through all that it asks for."""
        first_tries = self.totals["count"] - self.totals["retries"]
        return math.ceil(first_tries / len(self._asked))


def _cover(edges: list[int], start: int, end: int) -> int:
    """Add a stretch to the sorted edges of others. Return how much of it is new."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    inner = [start] * (low % 2) + edges[low:high] + [end] * (high % 2)
    edges[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)
    return end - start - (sum(inner[1::2]) - sum(inner[::2]))
