"""Lance: a columnar dataset with random access, behind the stock DataLoader."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import lance
import pyarrow
from torch.utils.data import DataLoader, Dataset

from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import arrow_tables, converted, rows_of
from .third_party import batch_sampler, seeded, third_party_plan
from .torch_backend import worker_arguments


class _Rows(Dataset[RawSample]):
    """Takes a batch's rows in one call, as Lance's SafeLanceDataset does, but keeps arrays."""

    def __init__(self, location: str, samples: int) -> None:
        self._location = location
        self._samples = samples

    def __len__(self) -> int:
        return self._samples

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    @cached_property
    def _opened(self) -> Any:
        return lance.dataset(self._location)

    def __getitem__(self, index: int) -> RawSample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[RawSample]:
        return rows_of(self._opened.take(indices))


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings)
    copy = converted(plan, settings, "lance", _write)
    arguments = worker_arguments(settings)
    if settings["num_workers"]:  # As in its `get_safe_loader`: Lance is not safe across a fork.
        method = settings["start_method"] or "spawn"
        arguments |= {"multiprocessing_context": method, "persistent_workers": True}

    def build() -> Iterable[Any]:
        return delivery.wrap(
            DataLoader(
                _Rows(copy.location(copy.folder), copy.samples),
                batch_sampler=batch_sampler(plan, settings, copy.samples),
                collate_fn=copy.collate(settings),
                generator=seeded(plan),
                **arguments,
            )
        )

    return build


def _write(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    tables = arrow_tables(raw_samples)
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    reader = pyarrow.RecordBatchReader.from_batches(first.schema, batches)
    lance.write_dataset(reader, str(folder), max_rows_per_file=in_a_shard)
