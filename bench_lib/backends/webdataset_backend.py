"""WebDataset: tar shards, read from start to end and batched in the workers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import webdataset
from torch.utils.data import DataLoader

from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import SHARDS, converted
from .tar_shards import raw_sample_of, without_keys, write_tars
from .third_party import SHUFFLED_BATCHES, refuse_tails_in_workers, seeded, third_party_plan
from .torch_backend import worker_arguments


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings)
    refuse_tails_in_workers(settings)
    copy = converted(plan, settings, "tar", write_tars)
    # It reads an address through curl.
    addresses = list(map(copy.bucket.signed_url if copy.bucket else str, copy.shards))
    size = settings["batch_size"]
    shuffle = plan.shuffle_seed is not None

    def build() -> Iterable[Any]:
        shards = webdataset.WebDataset(
            addresses,
            shardshuffle=shuffle and SHARDS,
            seed=plan.shuffle_seed or 0,
            empty_check=False,
        )
        members = shards.shuffle(SHUFFLED_BATCHES * size) if shuffle else shards
        collate = partial(_collated, copy.collate(settings))
        batches = members.batched(size, collate, partial=not settings["drop_last"])
        arguments = {"batch_size": None, "collate_fn": without_keys, **worker_arguments(settings)}
        return delivery.wrap(DataLoader(batches, generator=seeded(plan), **arguments))

    return build


def _collated(collate: Callable[[list[RawSample]], Any], samples: list[RawSample]) -> Any:
    return collate(list(map(raw_sample_of, samples)))
