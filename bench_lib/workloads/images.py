"""ImageNet's training recipe on a folder of images: decode, crop, flip and normalise."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, default_convert

from ..core.units import size
from ..errors import InvalidError, not_installed
from ..files.defaults import default_images
from ..loading import BatchSource, ImageBatches
from ..loading.crops import Box, Crop, RandomCrops
from ..loading.image_batches import MEAN, STD
from ..loading.image_folder import list_images, read_bytes
from ..loading.sources import Batch, Indices
from .base import CaseSettings, Piece, RawSample, Storage, Stored, WorkloadPlan
from .latency import delayed

if find_spec("PIL") is None:  # An interpreter given with --python may lack it.
    raise not_installed("pillow")

from PIL import Image

from ..loading.image_decoding import decoded

_MEAN = np.array(MEAN, np.float32)[:, None, None]
_DEVIATION = np.array(STD, np.float32)[:, None, None]
_SCALE = 1 / (255 * _DEVIATION)
_SHIFT = _MEAN / _DEVIATION
_ROUNDING_LEVELS = 2
"""Of 255. The decoders and the filters each round in their own way."""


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
        box, flip = _crop_of(self.seed, index, *image.size)
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        if flip:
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


@dataclass(frozen=True)
class _RecipeCrops(RandomCrops):
    """The crops and flips of `Recipe`, so that both back ends do the same work."""

    seed: int = field(
        default=0, repr=False
    )  # Out of the cache's name, as it changes nothing there.

    def choose(self, generator: random.Random, index: int, width: int, height: int) -> Crop:
        box, flip = _crop_of(self.seed, index, width, height)
        return Crop(box, (self.size, self.size), flip)


@dataclass(frozen=True, repr=False)
class _Checked(Dataset[Batch]):
    """The samples that `ImageBatches` must deliver: its own, if they are the stock recipe's.

    Deliveries are compared by checksum, which cannot allow for another decoder's rounding.
    """

    source: ImageBatches
    stock: Folder

    def __len__(self) -> int:
        return len(self.stock)

    def __getitem__(self, index: int) -> Batch:
        sample, stock = self.source[index], self.stock[index]
        apart, allowed = levels_apart(sample["image"].numpy(), stock["image"])
        if apart > allowed or int(sample["label"]) != stock["label"]:
            raise InvalidError(
                f"wrong-content: {self.source.path(index)} is not as the stock recipe gives it: "
                f"its pixels are {apart:.1f} levels apart, where {allowed:.1f} are allowed, and "
                f"its label is {int(sample['label'])} for {stock['label']}"
            )
        return sample


def levels_apart(image: NDArray[np.uint8], normalised: NDArray[np.float32]) -> tuple[float, float]:
    """Return the mean difference from the stock recipe's sample, and the most that is sound.

    A reduced decode moves the edges of a crop by up to half a pixel. What that changes depends on
    the texture, so the limit is what moving the stock sample by half a pixel each way would change.
    """
    stock = (normalised + _SHIFT) / _SCALE
    slopes = (np.abs(np.diff(stock, axis=axis)).sum() / stock.size for axis in (1, 2))
    return float(np.abs(stock - image).mean()), _ROUNDING_LEVELS + float(sum(slopes)) / 2


def plan(settings: CaseSettings) -> WorkloadPlan:
    root = Path(settings["path"]).expanduser().absolute() if settings["path"] else default_images()
    storage = Storage()
    recipe = Recipe(settings["size"], settings["seed"])
    classes = list_images(root, storage.note).by_class
    files = [(root / name, label) for label, names in enumerate(classes.values()) for name in names]
    folder = Folder(files, recipe)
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
    if "cache" in settings:  # Only the batched back end has it.
        unhurried = _fast_path(unhurried, root, list(classes), folder, settings["cache"])
    return delayed(unhurried, settings["latency"])


def _fast_path(
    stock: WorkloadPlan, root: Path, classes: list[str], folder: Folder, cache: Any
) -> WorkloadPlan:
    """Return the plan for `ImageBatches`. Making the cache is part of planning, so is not timed."""
    storage = stock.storage
    crops = _RecipeCrops(folder.recipe.size, seed=folder.recipe.seed)
    source = ImageBatches(
        root, crops.size, crop=crops, classes=classes, cache=cache, note=storage.note
    )
    storage.note("Its batches are uint8. Normalising is left to the device, and is not timed.")
    if source.cache:
        storage.note(f"Its cache takes {size(source.cache.nbytes)}: {source.cache.file}.")
        storage.files = [source.cache.file]
        storage.conversion_s = source.cache.writing_s
    return replace(
        stock, dataset=lambda: _Checked(source, folder), batches=lambda _: source, has_floats=False
    )


def _crop_of(seed: int, index: int, width: int, height: int) -> tuple[Box, bool]:
    """Draw a box and a flip: 8% to all of the area, from 3:4 to 4:3 if the image allows."""
    generator = random.Random(f"{seed}/{index}")
    area = width * height * generator.uniform(0.08, 1)
    aspect = (4 / 3) ** generator.uniform(-1, 1)
    wide = min(math.ceil(math.sqrt(area * aspect)), width)
    high = min(math.ceil(math.sqrt(area / aspect)), height)
    left, top = generator.randint(0, width - wide), generator.randint(0, height - high)
    return (left, top, left + wide, top + high), generator.random() < 0.5
