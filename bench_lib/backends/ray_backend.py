"""Ray Data: Parquet files, read and decoded by Ray's tasks. Starting Ray counts as start-up."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import ray.data

from ..errors import not_installed
from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import converted, write_parquet
from .ray_instance import connect
from .third_party import (
    DATALOADER_ONLY,
    SHUFFLED_BATCHES,
    Epochs,
    depth_of_a_small_epoch,
    third_party_plan,
)

_ROWS_DECODED_TOGETHER = 128


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings, DATALOADER_ONLY)
    copy = converted(plan, settings, "parquet", write_parquet)
    if find_spec("aiohttp") is None:  # Ray's threads would race to import it, and one would fail.
        raise not_installed("aiohttp")
    size = settings["batch_size"]
    workers = settings["num_workers"]

    def build() -> Iterable[Any]:
        connect(settings["address"])
        ray.data.DataContext.get_current().enable_progress_bars = False
        raw_samples = ray.data.read_parquet(list(map(copy.location, copy.shards)))
        compute = ray.data.TaskPoolStrategy(size=workers or None)
        if settings["fetch"] == "batch":
            decode = partial(_from_columns, copy.decode)
            together = max(size, _ROWS_DECODED_TOGETHER)
            samples = raw_samples.map_batches(decode, batch_size=together, compute=compute)
        else:
            samples = raw_samples.map(partial(_from_row, copy.decode), compute=compute)

        def pipeline(epoch: int) -> Any:
            seed = plan.shuffle_seed
            return samples.iter_torch_batches(
                batch_size=size,
                drop_last=settings["drop_last"],
                device="cpu",
                local_shuffle_buffer_size=None if seed is None else SHUFFLED_BATCHES * size,
                local_shuffle_seed=None if seed is None else seed + epoch,
            )

        depth = depth_of_a_small_epoch(plan, copy.samples, settings)
        return delivery.wrap(Epochs(pipeline, copy.samples, settings, depth))

    return build


def _from_row(decode: Callable[[RawSample], dict[str, Any]], row: RawSample) -> dict[str, Any]:
    sample = decode({k: np.asarray(v) if isinstance(v, list) else v for k, v in row.items()})
    return {name: array if array.ndim else array.item() for name, array in sample.items()}


def _from_columns(
    decode: Callable[[RawSample], dict[str, Any]], columns: RawSample
) -> dict[str, Any]:
    return decode(
        {k: np.stack(v) if isinstance(v[0], np.ndarray) else v for k, v in columns.items()}
    )
