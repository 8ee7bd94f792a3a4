"""What the back ends of other libraries share: their checks, their order and their epochs."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, RandomSampler

from ..core.catalogue import LOADER_SETTINGS, RANKS
from ..errors import UnsupportedError
from ..loading import BatchSource
from ..workloads.base import CaseSettings, WorkloadPlan, refuse_changes
from .delivery import Delivery
from .fetching import by_the_batch, indexed
from .torch_backend import check_loader

DATALOADER_ONLY = ("pin_memory", "prefetch_factor", "persistent_workers", "start_method")
SHUFFLED_BATCHES = 10
"""The size of a shuffle buffer, as in the `iterable` workload."""
_SMALL_BYTES = 2**30


def third_party_plan(
    plan: WorkloadPlan, settings: CaseSettings, lacks: Iterable[str] = ()
) -> tuple[WorkloadPlan, Delivery]:
    """Check the settings, and adapt the plan to a library that chooses its own indices.

    `lacks` names the loader settings that the library has no counterpart for.
    """
    absent = {key: LOADER_SETTINGS[key] for key in lacks} | {"ranks": RANKS}
    refuse_changes(settings, absent, "on this back end")
    if plan.training is not None or settings.get("mixed_precision", "no") != "no":
        raise UnsupportedError("this back end runs no training step; use torch or accelerate")
    check_loader(settings)
    plan = indexed(plan)
    delivery = Delivery.of_plan(plan, settings)
    if delivery.dtype is not None and delivery.cast == "worker":
        raise UnsupportedError("cast=worker needs the stock DataLoader; use cast=consumer")
    return by_the_batch(plan) if settings["fetch"] == "batch" else plan, delivery


def refuse_tails_in_workers(settings: CaseSettings) -> None:
    """Refuse `drop_last` where each worker makes its own batches from its own shards."""
    if settings["drop_last"] and settings["num_workers"] > 1:
        raise UnsupportedError("drop_last would drop a tail in each of this library's workers")


def depth_of_a_small_epoch(plan: WorkloadPlan, samples: int, settings: CaseSettings) -> int | None:
    """Return its batches, as the depth of a library that works through much of it ahead.

    It is then timed by whole epochs, and not from its buffer. None leaves the depth to be measured.
    """
    small = sum(path.stat().st_size for path in plan.storage.files) < _SMALL_BYTES
    return math.ceil(samples / settings["batch_size"]) if small else None


def seeded(plan: WorkloadPlan, epoch: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(((plan.shuffle_seed or 0) + epoch) % 2**64)


def batch_sampler(
    plan: WorkloadPlan, settings: CaseSettings, samples: int, epoch: int = 0
) -> BatchSampler:
    indices: Iterable[int] = range(samples)
    if plan.shuffle_seed is not None:
        indices = RandomSampler(range(samples), generator=seeded(plan, epoch))
    return BatchSampler(indices, settings["batch_size"], settings["drop_last"])


def batch_fetcher(dataset: Any, plan: WorkloadPlan) -> Callable[[list[int]], Any]:
    if isinstance(dataset, BatchSource):
        return dataset.__getitems__
    return partial(_collated, dataset, plan.collate)


def _collated(dataset: Any, collate: Callable[[list[Any]], Any], indices: list[int]) -> Any:
    return collate([dataset[index] for index in indices])


@dataclass(eq=False)
class Epochs:
    """A loader whose pipeline is made anew for each epoch, from that epoch's number."""

    pipeline: Callable[[int], Iterable[Any]]
    samples: int
    settings: CaseSettings
    dlbench_depth: int | None = None
    """How many batches it works ahead. None leaves that to be measured."""
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        batches = self.samples / self.settings["batch_size"]
        return int(batches) if self.settings["drop_last"] else math.ceil(batches)

    def __iter__(self) -> Iterator[Any]:
        self.epoch += 1
        return iter(self.pipeline(self.epoch - 1))
