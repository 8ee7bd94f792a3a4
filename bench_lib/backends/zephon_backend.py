"""Zephon: a pipeline of threads over Parquet shards, which it downloads ahead."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import default_collate
from zephon import Pipeline
from zephon.build_index import build_index
from zephon.io import Dataset
from zephon.work import StaticMixtureWorkSource

from ..system.scratch import temporary_folder
from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import converted, write_parquet
from .third_party import DATALOADER_ONLY, Epochs, depth_of_a_small_epoch, third_party_plan


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings, (*DATALOADER_ONLY, "num_workers"))
    copy = converted(plan, settings, "zephon", _write)
    shuffle = plan.shuffle_seed is not None

    def decode(row: RawSample) -> Any:
        return copy.decode({k: np.asarray(v) if isinstance(v, list) else v for k, v in row.items()})

    def pipeline(epoch: int, cache: Path) -> Any:
        source = StaticMixtureWorkSource(
            [Dataset.from_path("data", copy.location(copy.folder))],
            {"data": 1.0},
            chunk_size=copy.samples,  # An epoch is made of whole chunks.
            seed=(plan.shuffle_seed or 0) + epoch,
            shuffle_shards=shuffle,
            shuffle_within_shard=shuffle,
        )
        samples = Pipeline(source)
        if copy.bucket:
            samples = samples.options(io_options={"cache": {"enabled": True, "root": cache}})
            samples = samples.prefetch()
        samples = samples.map_transform(decode, parallelism=settings["threads"] or None)
        return samples.batch(settings["batch_size"], drop_last=settings["drop_last"])

    def batches(epoch: int) -> Iterator[Any]:
        with temporary_folder() as cache:  # Empty, as for a dataset that is larger than the disk.
            for batch in pipeline(epoch, cache):
                yield default_collate([record.payload for record in batch.records])

    depth = depth_of_a_small_epoch(plan, copy.samples, settings)
    return lambda: delivery.wrap(Epochs(batches, copy.samples, settings, depth))


def _write(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    write_parquet(raw_samples, folder, in_a_shard)
    build_index("parquet", folder, progress=False)
