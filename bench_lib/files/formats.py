"""The rows of plain text, JSON Lines and Parquet, each with its place in the file."""

import json
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import UsageError, not_installed
from .columns import Column, find_columns
from .lines import lines_of

Rows: TypeAlias = Iterator[tuple[int, list[Any]]]
"""The number of each line or row, and its values in the wanted columns."""

ROWS_STUDIED = 50


def text_rows(path: Path, encoding: str | None, keep_newlines: bool) -> Rows:
    for number, line in enumerate(lines_of(path, encoding), 1):
        yield number, [line if keep_newlines else line.strip()]


def json_rows(path: Path, encoding: str | None, wanted: Sequence[Column]) -> Rows:
    lines = enumerate(lines_of(path, encoding), 1)
    records = ((number, _record(path, number, line)) for number, line in lines if line.strip())
    first = list(islice(records, ROWS_STUDIED))
    if not first:
        return
    header = list(first[0][1])
    studied = [[record.get(key) for key in header] for _, record in first]
    keys = [header[place] for place in find_columns(path, wanted, header, studied)]
    for number, record in chain(first, records):
        if missing := [key for key in keys if key not in record]:
            raise UsageError(f"{path}, line {number}: it has no key {missing[0]!r}, as others do")
        yield number, [record[key] for key in keys]


def parquet_rows(path: Path, wanted: Sequence[Column]) -> Rows:
    if find_spec("pyarrow") is None:
        raise not_installed("pyarrow", "parquet")
    import pyarrow
    import pyarrow.parquet

    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            header = file.schema_arrow.names
            first = islice(file.iter_batches(ROWS_STUDIED, use_threads=False), 1)
            studied = [list(row.values()) for batch in first for row in batch.to_pylist()]
            names = [header[place] for place in find_columns(path, wanted, header, studied)]
            for batch in file.iter_batches(256, columns=names, use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    yield number, [row[name] for name in names]
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"{path}: truncated or damaged after row {number}: {cause}") from None


def _record(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if hasattr(error, "colno") else error  # type: ignore[union-attr]
        raise UsageError(
            f"{path}, line {number}: {cause}; JSON Lines has one whole object on each line"
        ) from None
    if not isinstance(record, dict):
        raise UsageError(
            f"{path}, line {number}: it is a {type(record).__name__}, "
            "and JSON Lines has one object on each line"
        )
    return record
