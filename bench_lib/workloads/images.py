"""ImageNet's training recipe on a folder of images: decode, crop, flip and normalise."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, default_convert

from ..errors import not_installed
from ..files.defaults import default_images
from ..loading import BatchSource
from ..loading.sources import Batch, Indices
from .base import CaseSettings, Piece, RawSample, Storage, Stored, WorkloadPlan
from .latency import delayed

if find_spec("PIL") is None:  # An interpreter given with --python may lack it.
    raise not_installed("pillow")

from PIL import Image

from ..files.image_folder import decoded, list_images, read_bytes

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
_SCALE = 1 / (255 * _DEVIATION)
_SHIFT = _MEAN / _DEVIATION


@dataclass(frozen=True)
class Recipe:
    """Decodes, crops, flips and normalises raw samples.

    Crop and flip follow from a sample's index, so that every library gives the same pixels.
    """

    size: int
    seed: int

    def __call__(self, raw_sample: RawSample) -> dict[str, Any]:
        labels = np.array(raw_sample["label"], np.int64)
        images = np.empty((*labels.shape, 3, self.size, self.size), np.float32)
        columns = [
            raw_sample[key] if labels.ndim else [raw_sample[key]]
            for key in ("data", "name", "index")
        ]
        for out, *image in zip(images if labels.ndim else [images], *columns, strict=True):
            self._fill(out, *image)
        return {"image": images, "label": labels}

    def _fill(self, out: NDArray[np.float32], data: bytes, name: str, index: int) -> None:
        image = decoded(data, name)
        generator = random.Random(f"{self.seed}/{index}")
        box = _crop_box(generator, *image.size)
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        if generator.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        out[:] = np.asarray(image).transpose(2, 0, 1)
        out *= _SCALE
        out -= _SHIFT


@dataclass(frozen=True, repr=False)
class Folder(Dataset[dict[str, Any]]):
    files: Sequence[tuple[Path, int]]
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.recipe(self.raw_sample(index))

    def raw_sample(self, index: int) -> RawSample:
        piece = self.piece(index)
        return piece.parse(read_bytes(piece.path))

    def piece(self, index: int) -> Piece:
        path, label = self.files[index]
        name = str(path).encode(errors="replace").decode()
        return Piece(
            path, lambda data: {"data": data, "name": name, "index": index, "label": label}
        )


@dataclass(frozen=True, repr=False)
class FolderBatches(BatchSource):
    """Decodes straight into the batch, which spares the collate's copy."""

    folder: Folder

    def __len__(self) -> int:
        return len(self.folder)

    def gather(self, indices: Indices) -> Batch:
        raw_samples = list(map(self.folder.raw_sample, indices.tolist()))
        columns = {key: [raw_sample[key] for raw_sample in raw_samples] for key in raw_samples[0]}
        batch: Batch = default_convert(self.folder.recipe(columns))
        return batch


def plan(settings: CaseSettings) -> WorkloadPlan:
    root = Path(settings["path"]).expanduser().absolute() if settings["path"] else default_images()
    storage = Storage()
    recipe = Recipe(settings["size"], settings["seed"])
    folder = Folder(list_images(root, storage.note), recipe)
    storage.files = [path for path, _ in folder.files]

    def raw_samples() -> Iterator[RawSample]:
        return map(folder.raw_sample, range(len(folder)))

    unhurried = WorkloadPlan(
        lambda: folder,
        shuffle_seed=settings["seed"] if settings["shuffle"] else None,
        has_floats=True,
        most_checked=2048,
        batches=lambda _: FolderBatches(folder),
        stored=Stored(("images",), raw_samples, recipe, folder.piece),
        storage=storage,
    )
    return delayed(unhurried, settings["latency"])


def _crop_box(generator: random.Random, width: int, height: int) -> tuple[int, int, int, int]:
    """Draw a crop of 8% to all of the area, at an aspect from 3:4 to 4:3 if the image allows."""
    area = width * height * generator.uniform(0.08, 1)
    aspect = (4 / 3) ** generator.uniform(-1, 1)
    wide = min(math.ceil(math.sqrt(area * aspect)), width)
    high = min(math.ceil(math.sqrt(area / aspect)), height)
    left, top = generator.randint(0, width - wide), generator.randint(0, height - high)
    return left, top, left + wide, top + high
