"""Copies a workload into a library's own format, once, and times that apart."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import default_collate, default_convert

from ..errors import UnsupportedError
from ..system.cache import built_once, digest
from ..system.capacity import usable_cores
from ..workloads.base import CaseSettings, RawSample, WorkloadPlan

if TYPE_CHECKING:
    from .bucket import Bucket

SHARDS = max(16, 2 * usable_cores())
"""Each worker has several, and no library fetches them all before its first batch."""
_RECORDS_IN_A_TABLE = 128

Write = Callable[[Iterable[RawSample], Path, int], object]
"""Writes raw samples into a folder, with at most so many in a shard."""


@dataclass(frozen=True)
class Converted:
    folder: Path
    samples: int
    decode: Callable[[RawSample], dict[str, Any]]
    bucket: "Bucket | None" = None

    @property
    def shards(self) -> list[Path]:
        return sorted(self.folder.glob("shard-*"))

    def location(self, path: Path) -> str:
        """Return where the library is to find a file or folder of the copy."""
        return self.bucket.url(path) if self.bucket else str(path)

    def collate_rows(self, raw_samples: Sequence[RawSample]) -> Any:
        """Decode each sample by itself, and collate them."""
        return default_collate(list(map(self.decode, raw_samples)))

    def collate_columns(self, raw_samples: Sequence[RawSample]) -> Any:
        """Decode the samples in one call."""
        columns = {name: [row[name] for row in raw_samples] for name in raw_samples[0]}
        stacked = {
            k: np.stack(v) if isinstance(v[0], np.ndarray) else v for k, v in columns.items()
        }
        return default_convert(self.decode(stacked))

    def collate(self, settings: CaseSettings) -> Callable[[Sequence[RawSample]], Any]:
        return self.collate_columns if settings["fetch"] == "batch" else self.collate_rows


def converted(plan: WorkloadPlan, settings: CaseSettings, name: str, write: Write) -> Converted:
    stored = plan.stored
    assert stored is not None
    if settings.get("latency"):
        raise UnsupportedError("latency has no effect: this library reads its own files")
    samples = len(plan.dataset())  # type: ignore[arg-type]

    def build(folder: Path) -> None:
        start = time.perf_counter()
        (folder / "data").mkdir()
        write(stored.raw_samples(), folder / "data", -(-samples // SHARDS))
        (folder / "facts.json").write_text(json.dumps({"seconds": time.perf_counter() - start}))

    sources = filter(Path.exists, plan.storage.files)
    folder = built_once(f"{name}-{digest(sources, stored.key, SHARDS)}", build)
    plan.storage.files = sorted(filter(Path.is_file, (folder / "data").rglob("*")))
    plan.storage.conversion_s = json.loads((folder / "facts.json").read_text())["seconds"]
    bucket = None
    if settings.get("storage") == "s3":
        bucket = import_module(".bucket", __package__).Bucket.holding([folder / "data"])
    return Converted(folder / "data", samples, stored.decode, bucket)


def arrow_tables(raw_samples: Iterable[RawSample]) -> Iterator[Any]:
    """Arrays become lists of a fixed size, which Arrow stores flat."""
    import pyarrow

    def column(values: list[Any]) -> Any:
        if not isinstance(values[0], np.ndarray):
            return pyarrow.array(values)
        return pyarrow.FixedSizeListArray.from_arrays(np.concatenate(values), len(values[0]))

    raw_samples = iter(raw_samples)
    while group := list(islice(raw_samples, _RECORDS_IN_A_TABLE)):
        yield pyarrow.table(
            {key: column([raw_sample[key] for raw_sample in group]) for key in group[0]}
        )


def rows_of(table: Any) -> list[RawSample]:
    """Undo `arrow_tables`, without making a Python number of each token."""

    def values(column: Any) -> Any:
        if not hasattr(column.type, "list_size"):
            return column.to_pylist()
        flat = column.combine_chunks().flatten().to_numpy()
        return flat.reshape(len(column), column.type.list_size)

    columns = zip(*map(values, table.columns), strict=True)
    return [dict(zip(table.column_names, row, strict=True)) for row in columns]


def write_parquet(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    import pyarrow.parquet

    for number, shard in enumerate(in_shards(raw_samples, in_a_shard)):
        with ExitStack() as stack:
            for place, table in enumerate(arrow_tables(shard)):
                if not place:
                    path = folder / f"shard-{number:03}.parquet"
                    writer = stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
                writer.write_table(table)


def in_shards(raw_samples: Iterable[RawSample], size: int) -> Iterator[Iterator[RawSample]]:
    """Yield the samples of each shard. One must be used up before the next is asked for."""
    raw_samples = iter(raw_samples)
    for first in raw_samples:
        yield chain([first], islice(raw_samples, size - 1))
