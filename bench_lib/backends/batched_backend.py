"""The whole-batch parts of `bench_lib.loading`."""

from collections.abc import Callable, Iterable
from typing import Any

from ..loading import BatchLoader, precollated
from ..workloads.base import Options, Plan
from .delivery import Delivery
from .fetching import by_the_batch, indexed
from .torch_backend import check_loader, rank_share, worker_arguments


def prepare(plan: Plan, options: Options, compiled: bool = False) -> Callable[[], Iterable[Any]]:
    check_loader(options)
    plan = by_the_batch(indexed(plan), options.get("materialise", False), compiled)
    delivery = Delivery.of_plan(plan, options)

    def build() -> Iterable[Any]:
        source: Any = plan.dataset()
        loader = BatchLoader(
            source,
            options["batch_size"],
            shuffle=plan.shuffle_seed is not None,
            seed=plan.shuffle_seed or 0,
            drop_last=options["drop_last"],
            lengths=source.rows.lengths if options.get("bucket") else None,
            transform=delivery.collate(precollated),
            **rank_share(options),
            **worker_arguments(options),
        )
        return delivery.wrap(loader)

    return build
