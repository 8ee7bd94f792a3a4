"""Hugging Face `datasets`: a mapped Arrow file, or a stream from a bucket, in a DataLoader."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from torch.utils.data import DataLoader, default_convert

from ..errors import not_installed
from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import Converted, arrow_tables, converted, rows_of, write_parquet
from .third_party import (
    SHUFFLED_BATCHES,
    batch_sampler,
    refuse_tails_in_workers,
    seeded,
    third_party_plan,
)
from .torch_backend import announcing_epochs, worker_arguments

Decode = Callable[[RawSample], Any]


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings)
    if settings.get("storage") == "s3":
        refuse_tails_in_workers(settings)
        if find_spec("s3fs") is None:
            raise not_installed("s3fs")
        shards = converted(plan, settings, "parquet", write_parquet)
        return lambda: delivery.wrap(_streamed(shards, plan, settings))
    copy = converted(plan, settings, "arrow", _write)
    return lambda: delivery.wrap(_mapped(copy, plan, settings))


def _mapped(copy: Converted, plan: WorkloadPlan, settings: CaseSettings) -> Iterable[Any]:
    dataset = datasets.Dataset.from_file(str(copy.shards[0]))
    arrays = [name for name, kind in dataset.features.items() if hasattr(kind, "length")]
    if arrays:
        dataset.set_format("numpy", arrays, output_all_columns=True)
    batches = batch_sampler(plan, settings, len(dataset))
    fetching: dict[str, Any]
    if settings["fetch"] == "batch":
        collate = partial(_from_columns, copy.decode)
        fetching = {"sampler": batches, "batch_size": None, "collate_fn": collate}
    else:
        fetching = {"batch_sampler": batches, "collate_fn": copy.collate_rows}
    return DataLoader(dataset, generator=seeded(plan), **fetching, **worker_arguments(settings))


def _streamed(copy: Converted, plan: WorkloadPlan, settings: CaseSettings) -> Iterable[Any]:
    files = list(map(copy.location, copy.shards))
    size = settings["batch_size"]
    # Unlike `load_dataset`, this does not ask the Hugging Face hub to count a download.
    dataset = datasets.IterableDataset.from_parquet(files, cache_dir=tempfile.mkdtemp())
    if plan.shuffle_seed is not None:
        dataset = dataset.shuffle(plan.shuffle_seed, buffer_size=SHUFFLED_BATCHES * size)
    dataset = dataset.with_format("arrow")
    loader = DataLoader(
        dataset,
        size,
        drop_last=settings["drop_last"],
        collate_fn=partial(_from_tables, copy.collate(settings)),
        generator=seeded(plan),
        **worker_arguments(settings),
    )
    return announcing_epochs(loader)


def _from_tables(collate: Callable[[list[RawSample]], Any], rows: list[Any]) -> Any:
    return collate(rows_of(pyarrow.concat_tables(rows)))


def _from_columns(decode: Decode, columns: RawSample) -> Any:
    return default_convert(decode(columns))


def _write(raw_samples: Iterable[RawSample], folder: Path, _: int) -> None:
    with ExitStack() as stack:
        for place, table in enumerate(arrow_tables(raw_samples)):
            if not place:
                stream = pyarrow.ipc.new_stream(str(folder / "shard-0.arrow"), table.schema)
                stack.enter_context(stream)
            stream.write_table(table)
