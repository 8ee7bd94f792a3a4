"""LitData: chunks that each worker downloads ahead, behind its StreamingDataLoader."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

from ..system.scratch import temporary_folder
from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import converted
from .third_party import Epochs, refuse_tails_in_workers, third_party_plan
from .torch_backend import worker_arguments

_TEXT = "text"


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings)
    refuse_tails_in_workers(settings)
    copy = converted(plan, settings, "litdata", _write)

    def loader(cache: Path | None = None, epoch: int = 0) -> Iterable[Any]:
        dataset = StreamingDataset(
            copy.location(copy.folder),
            cache_dir=cache and str(cache),
            shuffle=plan.shuffle_seed is not None,
            seed=((plan.shuffle_seed or 0) + epoch) % 2**32,
            drop_last=settings["drop_last"],
        )
        batches: Iterable[Any] = StreamingDataLoader(
            dataset,
            batch_size=settings["batch_size"],
            collate_fn=partial(_collated, copy.collate(settings)),
            **worker_arguments(settings),
        )
        return batches

    def uncached(epoch: int) -> Iterator[Any]:
        """Begin with an empty cache, as each epoch of a dataset larger than the disk does."""
        with temporary_folder() as cache:
            yield from loader(cache, epoch)

    if copy.bucket:
        return lambda: delivery.wrap(Epochs(uncached, copy.samples, settings))
    return lambda: delivery.wrap(loader())


def _collated(collate: Callable[[list[RawSample]], Any], rows: list[RawSample]) -> Any:
    return collate(
        [
            {k: v[_TEXT].decode() if isinstance(v, dict) else v for k, v in row.items()}
            for row in rows
        ]
    )


def _write(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    """Write with the class behind `optimize`, which would start processes to read the samples."""
    chunks = Cache(str(folder), chunk_size=in_a_shard)
    for index, raw_sample in enumerate(raw_samples):
        # It would replace a text that names an image with that image.
        chunks[index] = {
            name: {_TEXT: value.encode()} if isinstance(value, str) else value
            for name, value in raw_sample.items()
        }
    chunks.done()
    chunks.merge()
