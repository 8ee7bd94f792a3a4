"""The whole-batch parts of `bench_lib.loading`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch.distributed as dist

from ..loading import BatchLoader, precollated
from ..workloads.base import Options, Plan
from .delivery import Delivery
from .fetching import by_the_batch, indexed
from .torch_backend import check_loader, worker_arguments


def prepare(plan: Plan, options: Options, compiled: bool = False) -> Callable[[], Iterable[Any]]:
    check_loader(options)
    plan = by_the_batch(indexed(plan), options.get("materialise", False), compiled)
    delivery = Delivery.of_plan(plan, options)
    in_a_group = bool(options["ranks"]) and dist.is_initialized()

    def build() -> Iterable[Any]:
        source: Any = plan.dataset()
        loader = BatchLoader(
            source,
            options["batch_size"],
            shuffle=plan.shuffle_seed is not None,
            seed=plan.shuffle_seed or 0,
            drop_last=options["drop_last"],
            lengths=source.rows.lengths if options.get("bucket") else None,
            rank=dist.get_rank() if in_a_group else 0,
            ranks=dist.get_world_size() if in_a_group else 1,
            transform=delivery.collate(precollated),
            **worker_arguments(options),
        )
        return delivery.wrap(loader)

    return build
