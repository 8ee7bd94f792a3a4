"""Keeps decoded images in one mapped file, at each scale that a crop may ask for."""

import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ..core.units import size
from ..errors import UsageError
from ..system.cache import built_once, cache_folder, digest
from ..system.locks import locked
from .crops import Crops, Header, Pixels, reduced
from .image_decoding import Encoded, quietly, stored_size
from .image_folder import opened, read_bytes, unreadable

Rows: TypeAlias = NDArray[np.int64]
"""For each image, the byte at which it starts, and then its `Header`."""

_FORMAT = 1
"""Raise it when the layout or the pixels change, and every cache is made anew."""
_MOST_OF_FREE_SPACE = 0.9
"""A disk that the cache has filled would fail the job's first checkpoint."""
_IMAGES_IN_A_TASK = 16
"""Few enough to stop soon after an error, and enough that a million make no million futures."""


class ImageCache:
    """The cache of these files as they are now. Nothing is written until it is opened."""

    def __init__(self, folder: Path, paths: Sequence[str], crops: Crops) -> None:
        self._crops = crops
        try:
            state = digest(map(Path, paths), _FORMAT)
        except OSError as error:
            raise unreadable(error.filename, error) from None
        self._name = f"decoded-{digest([], str(folder), crops)}/{state}"
        self.file = cache_folder() / self._name / "pixels"

    def open(self, paths: Sequence[str], note: Callable[[str], object]) -> None:
        """Map it. If need be, write it in place of the folder's older one, while others wait."""
        folder = self.file.parent
        if not self.file.exists():
            with _alone_in(folder.parent):
                if not self.file.exists():
                    for stale in filter(Path.is_dir, folder.parent.iterdir()):
                        shutil.rmtree(stale, ignore_errors=True)
                    built_once(self._name, partial(self._write, paths, note))
        try:
            with (folder / "index.npz").open("rb") as file, np.load(file) as index:
                self._rows: Rows = index["rows"]
                self.nbytes = int(index["bytes"])
                self.writing_s = float(index["seconds"])
        except (FileNotFoundError, EOFError, BadZipFile):
            raise UsageError(f"the cache's index is gone or cut short: remove {folder}") from None
        self._mapped = self._mapping()  # Now, so that forked workers outlive its replacement.

    def notice(self, paths: Sequence[str]) -> str | None:
        """Return what `open` would say before it writes, or None if it has nothing to write."""
        return None if self.file.exists() else self._notice(*_layout(paths, self._crops))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the mapping out, since a spawned worker makes its own."""
        return vars(self) | {"_mapped": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._mapped = self._mapping()

    def picture(self, index: int) -> "_Cached":
        start, *fields = self._rows[index].tolist()
        return _Cached(Header(*fields), self._mapped[start:], self._crops)

    def _mapping(self) -> Pixels:
        try:
            with self.file.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), self.nbytes, access=mmap.ACCESS_READ)
            return np.frombuffer(mapping, np.uint8)
        except FileNotFoundError:
            raise UsageError(
                f"{self.file} is gone: it was removed, or the images changed and another process "
                "replaced it. Make the ImageBatches again"
            ) from None
        except ValueError:
            raise UsageError(f"{self.file} was cut short: remove {self.file.parent}") from None

    def _notice(self, rows: Rows, nbytes: int) -> str:
        home = self.file.parents[1]
        return f"Decoding {len(rows):,} images once, into a cache of {size(nbytes)} in {home}."

    def _write(self, paths: Sequence[str], note: Callable[[str], object], draft: Path) -> None:
        began = time.perf_counter()
        rows, nbytes = _layout(paths, self._crops)
        free = shutil.disk_usage(draft).free
        if nbytes > _MOST_OF_FREE_SPACE * free:
            raise UsageError(
                f"{len(paths):,} decoded images take {size(nbytes)}, and {cache_folder()} has "
                f"{size(free)} free; set DLBENCH_CACHE to another folder, or do without the cache"
            )
        note(self._notice(rows, nbytes))
        file = draft / self.file.name
        with file.open("wb") as pixels, (draft / "index.npz").open("wb") as index:
            _in_threads(lambda n: _store(paths[n], rows[n], self._crops, file), len(paths))
            np.savez(index, rows=rows, bytes=nbytes, seconds=time.perf_counter() - began)
            index.flush()
            for written in (pixels, index):  # After a power cut, the name must not lead to zeros.
                os.fsync(written.fileno())


@dataclass
class _Cached:
    header: Header
    memory: Pixels
    """From the start of this image on."""
    crops: Crops

    def pixels(self, reduction: int, rows: int) -> Pixels:
        start = 0
        for kept, (height, width) in _shapes(self.crops, *self.header[:2]).items():
            stop = start + height * width * 3
            if kept == reduction:
                return self.memory[start:stop].reshape(height, width, 3)
            start = stop
        raise AssertionError(f"{self.crops} did not foresee 1/{reduction} of {self.header}")


def _shapes(crops: Crops, width: int, height: int) -> dict[int, tuple[int, int]]:
    """Return the height and width at each reduction that is kept, in the order of the file."""
    reductions = crops.reductions(width, height)
    return {each: (reduced(height, each), reduced(width, each)) for each in reductions}


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := folder / "lock").touch()  # `built_once` locks the folder itself.
        with locked(lock):
            yield
    except OSError as error:
        raise UsageError(
            f"cannot write and lock {folder}: {error.strerror}; set DLBENCH_CACHE to a local folder"
        ) from None


def _layout(paths: Sequence[str], crops: Crops) -> tuple[Rows, int]:
    """Return each image's place and size, and the bytes of them all. Only headers are read."""
    rows = np.zeros((len(paths), 4), np.int64)

    def measure(index: int) -> None:
        with opened(paths[index]) as file:
            rows[index, 1:3] = stored_size(file, paths[index])

    _in_threads(measure, len(paths))
    total = 0
    for row in rows:
        row[0] = total
        total += 3 * sum(h * w for h, w in _shapes(crops, *row[1:3].tolist()).values())
    return rows, total


def _store(path: str, row: Rows, crops: Crops, pixels: Path) -> None:
    """Write an image at its place in the file, and its orientation into its row."""
    start, width, height, _ = row.tolist()
    image = Encoded(read_bytes(path), path)
    if image.header[:2] != (width, height):
        raise UsageError(f"{path}: it changed while the cache was being written")
    row[3] = image.header.orientation
    with pixels.open("r+b") as file:
        file.seek(start)
        for reduction, (rows, _) in _shapes(crops, width, height).items():
            file.write(image.pixels(reduction, rows).data)


def _in_threads(work: Callable[[int], None], count: int) -> None:
    """Call `work` with each index on all cores. The decoders release the GIL."""

    def task(first: int) -> None:
        for index in range(first, min(first + _IMAGES_IN_A_TASK, count)):
            work(index)

    with quietly(), ThreadPoolExecutor() as pool:
        list(pool.map(task, range(0, count, _IMAGES_IN_A_TASK)))
