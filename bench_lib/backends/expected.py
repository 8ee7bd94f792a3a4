"""What a built-in case should deliver, made straight from its workload with no loader."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from ..core.catalogue import keeps_order
from ..core.model import Case
from ..core.settings import Settings
from ..loading import cast_floats
from ..workloads.base import DTYPES, CaseSettings, WorkloadPlan
from . import plan_of


def expected(target: str, settings: Settings, seen: int) -> tuple[Iterable[Any] | None, int]:
    """Return the batches that the first `seen` samples come from, and the fewest in an epoch."""
    plan, case_settings = plan_of(target, settings)
    if plan.check_decoder and not plan.check_decoder():
        return None, 0
    if plan.rows is not None:
        rows = list(islice(plan.rows(), plan.most_checked + 1))
        if len(rows) > plan.most_checked:
            return None, len(rows)
        # Which rows fall to a task depends on its workers, give or take one for each.
        shards = plan.tasks * max(case_settings["num_workers"], 1)
        fewest = len(rows) if plan.tasks == 1 else len(rows) // shards * (shards // plan.tasks)
        return _collated(rows, plan, case_settings), fewest
    dataset: Any = plan.dataset()
    indices: Iterable[int] = range(len(dataset))
    size = len(dataset)
    if plan.batch_sampler is not None:
        indices = chain.from_iterable(plan.batch_sampler)
        size = (len(plan.batch_sampler) - 1) * case_settings["batch_size"]  # type: ignore[arg-type]
    if plan.shuffle_seed is None and keeps_order(Case(target, settings)):
        indices = islice(indices, seen)
    elif size > plan.most_checked:
        return None, size
    return _collated(map(dataset.__getitem__, indices), plan, case_settings), size


def _collated(
    samples: Iterable[Any], plan: WorkloadPlan, case_settings: CaseSettings
) -> Iterator[Any]:
    samples = iter(samples)
    while group := list(islice(samples, case_settings["batch_size"])):
        batch = plan.collate(group)
        cast = plan.has_floats and case_settings["dtype"] != "fp32"
        yield cast_floats(batch, DTYPES[case_settings["dtype"]]) if cast else batch
