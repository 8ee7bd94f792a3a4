"""A stream whose ranks take equally many batches, though each reads its own clock.

A rank that stopped by itself would leave the others waiting in the loader's collectives.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from ...errors import InvalidError
from ...introspect.counting import SampleCounter
from .stream import FOREVER_S, Segment, Stream


def own_group() -> Any:
    """Return a new group of all ranks, so that our collectives never meet the loader's."""
    return dist.new_group(backend="gloo")


class RankStream(Stream):
    def __init__(
        self,
        group: Any,
        build: Callable[[], Iterable[Any]],
        counter: SampleCounter,
        heartbeat: Callable[[], None],
    ) -> None:
        super().__init__(build, counter, heartbeat)
        self._group = group
        self._largest(0)  # The ranks start together, so that they compete as they do in training.

    def on_any_rank(self, condition: bool) -> bool:
        return bool(self._largest(condition)[0])

    def take(
        self,
        *,
        seconds: float = FOREVER_S,
        batches: int | None = None,
        multiple: int = 1,
        **others: Any,
    ) -> Segment:
        """Take batches in runs of growing length, and agree after each whether to go on."""
        start = self.clock()
        most = math.inf if batches is None else batches
        total = Segment(0, 0, 0.0)
        wanted = multiple
        while total.batches < most:
            before_s = (self.clock() - start) / 1e9
            run = super().take(batches=int(min(wanted, most - total.batches)), **others)
            total = replace(
                run,
                batches=total.batches + run.batches,
                samples=total.samples + run.samples,
                seconds=before_s + run.seconds,
                step_s=total.step_s + run.step_s,
                length=total.length + run.length,
            )
            slowest_s = self._check_level(total)
            if self.between_epochs or slowest_s >= seconds:
                break
            fitting = total.batches * (seconds - slowest_s) / slowest_s
            wanted = multiple * math.ceil(min(fitting, 2 * total.batches) / multiple)
        return total

    def _check_level(self, taken: Segment) -> float:
        """Raise `InvalidError` if the ranks' epochs differ in length. Returns the longest time."""
        reach = taken.batches + (not self.between_epochs)
        seconds, furthest, negated_nearest = self._largest(taken.seconds, reach, -reach)
        if furthest != -negated_nearest:
            raise InvalidError(
                "uneven-ranks: one rank runs dry while another goes on, so training would hang"
            )
        return seconds

    def _largest(self, *values: float) -> list[float]:
        """Return each value's maximum over the ranks."""
        tensor = torch.tensor(values, dtype=torch.float64, device="cpu")
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._group)
        return tensor.tolist()
