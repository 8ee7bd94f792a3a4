"""Watches one fetch for the usual ways to misuse h5py, PIL, pandas, `datasets` and decoders.

A library is looked at only if the loader has imported it.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, suppress
from functools import partial, wraps
from math import prod
from typing import Any
from unittest.mock import patch

from .media_clues import MediaSeen

_MANY_ROWS = 100
"""Converting fewer costs about as much as the call that would index them."""
_NOTABLE_SHARE = 0.3
"""Of a fetch, as for every stage that `diagnose` names."""
_MANY_NUMBERS = 8192
_LONG_ROW = 512
"""`datasets` takes longer to set up its NumPy format than to make a short list. Measured, the two
are level at 4,096 numbers in a read, at 256 in each row of a batch, and for Array2D at 8,000."""

Note = Callable[[Any, Any, tuple[Any, ...], float], None]
"""Takes a call's object, its result, its arguments and its CPU time, with that of any threads."""


class _Seen:
    def __init__(self, read_whole: set[Hashable]) -> None:
        self.chunks: list[tuple[int, int]] = []
        self.images: dict[int, tuple[int, int]] = {}
        self.nested: set[str] = set()
        self.long: set[str] = set()
        self.columns = 0
        self.read_whole = read_whole
        self.repeats_s: dict[tuple[str, int], float] = defaultdict(float)

    def whole(self, call: str, source: Hashable, rows: int, seconds: float) -> None:
        """Note a read of all rows. The first is no fault: it may fill a cache, or be a sample."""
        if rows >= _MANY_ROWS:
            if (call, source) in self.read_whole:
                self.repeats_s[call, rows] += seconds
            self.read_whole.add((call, source))

    def hdf5_read(self, dataset: Any, result: Any, _: Any, seconds: float) -> None:
        # Without compression, HDF5 can read a part of a large chunk.
        if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
            self.chunks.append((prod(dataset.chunks) * dataset.dtype.itemsize, result.nbytes))
        if result.shape == dataset.shape:
            source = dataset.file.filename, dataset.name
            self.whole("h5py's dataset[:]", source, len(dataset), seconds)

    def archive_read(self, archive: Any, result: Any, key: Any, seconds: float) -> None:
        if name := archive.zip.filename:
            self.whole("indexing an .npz file by name", (name, *key), len(result), seconds)

    def frame_read(self, call: str, frame: Any, _: Any, __: Any, seconds: float) -> None:
        # Each `frame[name]` is a new object, but their indexes are views that share an `_id`.
        self.whole(f"pandas' {call}", (frame.index._id, frame.ndim), len(frame), seconds)

    def image_load(self, image: Any, *_: Any) -> None:
        self.images[id(image)] = image.size

    def column_walk(self, column: Any, _: Any, __: Any, seconds: float) -> None:
        source = column.source._fingerprint, column.column_name
        self.whole("iterating over a `datasets` column", source, len(column), seconds)

    def table_read(self, table: Any, result: Any, arguments: Any, seconds: float) -> None:
        [key] = arguments
        if isinstance(key, str) and type(result).__name__ == "Column":  # It is lazy.
            return
        one_row = not hasattr(key, "__len__") and not isinstance(key, slice)
        columns = {key: result} if isinstance(key, str) else dict(result)
        rows = 1 if one_row else max(map(len, columns.values()))
        if rows == len(table) and isinstance(key, str | slice | range):
            # A table of one column is made anew for each read, under a random fingerprint.
            self.whole("indexing a `datasets` table", (rows, *columns), rows, seconds)
            return
        self.columns = max(self.columns, len(columns))
        for name in columns.keys() & table.features.keys():
            row = columns[name] if one_row else columns[name][0]
            inner = getattr(table.features[name], "feature", None)
            if inner is None or "string" in str(inner):
                continue
            if hasattr(inner, "feature"):
                if _numbers(row) >= 2 * _MANY_NUMBERS:
                    self.nested.add(name)
            elif isinstance(row, list) and _numbers(row) >= max(_LONG_ROW, _MANY_NUMBERS / rows):
                self.long.add(name)

    def clues(self, fetch_s: float) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.chunks:
            chunk_bytes, read_bytes = max(self.chunks, key=lambda read: read[0] / (read[1] or 1))
            found |= {"hdf5_chunk_bytes": int(chunk_bytes), "hdf5_read_bytes": int(read_bytes)}
        if self.images:
            found["decoded_size"] = sorted(self.images.values(), key=prod)[len(self.images) // 2]
        if self.nested:
            found["nested_columns"] = tuple(sorted(self.nested))
        if self.long:
            found["long_columns"] = tuple(sorted(self.long))
        if self.columns:
            found["table_columns"] = self.columns
        if sum(self.repeats_s.values()) > _NOTABLE_SHARE * fetch_s:
            call, rows = max(self.repeats_s, key=self.repeats_s.__getitem__)
            found |= {"whole_read": call, "whole_rows": rows}
        return found


def fetch_with_clues(
    fetch: Callable[[], Any],
    read_whole: set[Hashable] | None = None,
    keyframes: list[int] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Return the batch from `fetch()`, and the fields of `Clues` that it showed.

    `read_whole` remembers what earlier fetches read whole, since a batch may have one sample.
    """
    seen = _Seen(set() if read_whole is None else read_whole)
    media = MediaSeen([] if keyframes is None else keyframes)
    methods: list[tuple[str, str, str, Note]] = [
        ("h5py", "Dataset", "__getitem__", seen.hdf5_read),
        ("PIL.ImageFile", "ImageFile", "load", seen.image_load),
        ("datasets", "Dataset", "__getitem__", seen.table_read),
        ("datasets", "Column", "__iter__", seen.column_walk),
        ("numpy.lib.npyio", "NpzFile", "__getitem__", seen.archive_read),
        *media.methods(),
    ]
    methods += [
        ("pandas", name, method, partial(seen.frame_read, f"{name}.{method}"))
        for name in ("DataFrame", "Series")
        for method in ("values", "to_numpy", "tolist", "to_list", "to_dict", "astype", "__array__")
    ]
    with ExitStack() as stack:
        for module, name, method, note in methods:
            owner = getattr(sys.modules.get(module), name, None)
            if owner and (original := getattr(owner, method, None)):
                noting = (_noting_walk if method == "__iter__" else _noting)(original, note)
                with suppress(TypeError):  # Some builds of a compiled class cannot be changed.
                    stack.enter_context(patch.object(owner, method, noting))
        began_s = time.process_time()
        batch = fetch()
        fetch_s = time.process_time() - began_s
    return batch, seen.clues(fetch_s) | media.clues(fetch_s or 1)


def _numbers(value: Any) -> int:
    """Count the numbers in nested lists, taking the first of each for its neighbours."""
    if isinstance(value, int | float) or getattr(value, "ndim", None) == 0:
        return 1
    is_nested = isinstance(value, list) or hasattr(value, "ndim")
    return len(value) * _numbers(value[0]) if is_nested and len(value) else 0


def _noting(method: Any, note: Note) -> Any:
    if isinstance(method, property):
        return method.getter(_noting(method.fget, note))

    @wraps(method)
    def noting(instance: Any, *arguments: Any, **keywords: Any) -> Any:
        began_s = time.process_time()
        result = method(instance, *arguments, **keywords)
        with suppress(Exception):  # Another version of the library must not break the loader.
            given = *arguments, *keywords.values()
            note(instance, result, given, time.process_time() - began_s)
        return result

    return noting


def _noting_walk(method: Any, note: Note) -> Any:
    """Do as `_noting` for an `__iter__`, once it has run to its end."""

    @wraps(method)
    def noting(instance: Any) -> Iterator[Any]:
        began_s = time.process_time()
        yield from method(instance)
        with suppress(Exception):
            note(instance, None, (), time.process_time() - began_s)

    return noting
