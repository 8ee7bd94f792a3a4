"""The stock DataLoader."""

from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from itertools import count
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

from ..errors import UnsupportedError
from ..loading import BatchOrder, CompactCollate
from ..workloads.base import CaseSettings, WorkloadPlan
from .delivery import Delivery
from .fetching import by_the_batch, indexed
from .stages import Stage, mapped
from .support import check_pinning, check_workers
from .training import check_precision, with_training


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    check_loader(settings)
    share = rank_share(settings)
    whole = settings["fetch"] == "batch"
    if whole and plan.indexed:
        plan = indexed(plan)
    by_sampler = bool(share) and plan.for_rank is None
    if share and plan.for_rank:
        plan = plan.for_rank(share["rank"], share["ranks"])
    plan = by_the_batch(plan) if whole else plan
    delivery = Delivery.of_plan(plan, settings)
    check_precision(plan, settings, delivery.device)
    collate = delivery.collate(plan.collate)
    plan = replace(
        plan, collate=CompactCollate(collate) if settings["handover"] == "compact" else collate
    )
    if plan.collate_only and (settings["num_workers"] or settings["pin_memory"]):
        raise UnsupportedError("collate_only runs no loader, so it has no workers and no pinning")

    def build() -> Iterable[Any]:
        if plan.collate_only:
            fetched = list(stock_loader(replace(plan, collate=list), settings, by_sampler))
            return delivery.wrap(mapped(fetched, plan.collate))
        batches = delivery.wrap(announcing_epochs(stock_loader(plan, settings, by_sampler)))
        return with_training(batches, plan, settings, delivery.device)

    return build


def check_loader(settings: CaseSettings) -> None:
    check_workers(settings)
    if settings["pin_memory"]:
        check_pinning()


def rank_share(settings: CaseSettings) -> CaseSettings:
    """`rank` and `ranks` in a group, and nothing outside one."""
    in_a_group = settings["ranks"] and dist.is_initialized()
    return {"rank": dist.get_rank(), "ranks": dist.get_world_size()} if in_a_group else {}


def worker_arguments(settings: CaseSettings) -> dict[str, Any]:
    same = ("num_workers", "pin_memory", "prefetch_factor", "persistent_workers")
    renamed = {"multiprocessing_context": settings["start_method"]}
    return {key: settings[key] for key in same} | renamed


def stock_loader(
    plan: WorkloadPlan, settings: CaseSettings, distributed: bool = False
) -> DataLoader[Any]:
    dataset = plan.dataset()
    shuffle = plan.shuffle_seed is not None
    batching: dict[str, Any] = {"batch_sampler": plan.batch_sampler}
    if plan.batch_sampler is None:
        batching = {key: settings[key] for key in ("batch_size", "drop_last")}
    if plan.lazy_shuffle:
        share = rank_share(settings) if distributed else {}
        size = len(cast(Sized, dataset))
        seed = plan.shuffle_seed or 0
        batching = {
            "batch_sampler": BatchOrder(size, **batching, shuffle=shuffle, seed=seed, **share)
        }
    elif distributed:
        seed = (plan.shuffle_seed or 0) % 2**63
        batching["sampler"] = DistributedSampler(dataset, shuffle=shuffle, seed=seed)
    return DataLoader(
        dataset,
        **batching,
        shuffle=shuffle and not (distributed or plan.lazy_shuffle),
        collate_fn=plan.collate,
        in_order=settings.get("in_order", True),
        **worker_arguments(settings),
        # Even without a shuffle, each epoch would draw a seed from the global generator.
        generator=torch.Generator().manual_seed((plan.shuffle_seed or 0) % 2**64),
    )


def announcing_epochs(loader: DataLoader[Any]) -> Iterable[Any]:
    """Call `set_epoch`, if the dataset or the sampler has it, as a training loop would."""
    set_epoch = getattr(loader.dataset, "set_epoch", getattr(loader.sampler, "set_epoch", None))
    if set_epoch is None:
        return loader
    epochs = count()

    def epoch(batches: Iterable[Any]) -> Iterator[Any]:
        set_epoch(next(epochs))
        return iter(batches)

    return Stage(loader, epoch)
