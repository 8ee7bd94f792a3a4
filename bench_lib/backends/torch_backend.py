"""The stock DataLoader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..errors import UnsupportedError
from ..workloads.base import Options, Plan
from .delivery import Delivery
from .stages import Stage, mapped, trained
from .support import check_pinning, check_workers


def prepare(plan: Plan, options: Options) -> Callable[[], Iterable[Any]]:
    check_loader(options)
    delivery = Delivery.of_plan(plan, options)
    plan = replace(plan, collate=delivery.collate(plan.collate))
    if plan.collate_only and (options["num_workers"] or options["pin_memory"]):
        raise UnsupportedError("collate_only runs no loader, so it has no workers and no pinning")

    def build() -> Iterable[Any]:
        if plan.collate_only:
            fetched = list(stock_loader(replace(plan, collate=list), options))
            return delivery.wrap(mapped(fetched, plan.collate))
        batches = delivery.wrap(_announcing_epochs(stock_loader(plan, options)))
        if plan.training is None:
            return batches
        model = plan.training.model().to(delivery.device)
        return trained(batches, plan.training, model, plan.training.optimizer(model.parameters()))

    return build


def check_loader(options: Options) -> None:
    check_workers(options)
    if options["pin_memory"]:
        check_pinning()


def stock_loader(plan: Plan, options: Options) -> DataLoader[Any]:
    batching: dict[str, Any] = {"batch_sampler": plan.batch_sampler}
    if plan.batch_sampler is None:
        batching = {key: options[key] for key in ("batch_size", "drop_last")}
    return DataLoader(
        plan.dataset(),
        **batching,
        shuffle=plan.shuffle_seed is not None,
        collate_fn=plan.collate,
        num_workers=options["num_workers"],
        pin_memory=options["pin_memory"],
        prefetch_factor=options["prefetch_factor"],
        persistent_workers=options["persistent_workers"],
        multiprocessing_context=options["start_method"],
        # Even without a shuffle, each epoch would draw a seed from the global generator.
        generator=torch.Generator().manual_seed((plan.shuffle_seed or 0) % 2**64),
    )


def _announcing_epochs(loader: DataLoader[Any]) -> Iterable[Any]:
    """Call the dataset's `set_epoch`, if it has one, as a training loop would."""
    set_epoch = getattr(loader.dataset, "set_epoch", None)
    if set_epoch is None:
        return loader
    epochs = count()

    def epoch(batches: Iterable[Any]) -> Iterator[Any]:
        set_epoch(next(epochs))
        return iter(batches)

    return Stage(loader, epoch)
