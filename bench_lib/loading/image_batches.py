"""Batches of cropped images from a folder of classes, as uint8."""

import logging
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor

from ..errors import UsageError
from .crops import CentreCrops, Crops, Picture, RandomCrops, fill
from .handover import empty_bytes
from .image_folder import Listing, is_hidden, list_images, read_bytes
from .sources import Batch, BatchSource, Indices, check_positive

if TYPE_CHECKING:
    from .image_cache import ImageCache

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
"""Of ImageNet's red, green and blue, from 0 to 1."""
_CENTRE_SHARE = 0.875
"""ImageNet's evaluation takes 224 pixels of 256."""
_OTHER_FORMATS = (".avif", ".bmp", ".gif", ".heic", ".jxl", ".pgm", ".ppm", ".tif", ".tiff")
_LOGGER = logging.getLogger(__name__)


class ImageBatches(BatchSource):
    """Batches of `image`, uint8 of shape (batch, 3, size, size), and `label`, from a folder.

    A random crop covers a share of the area within `scale`, and is flipped half of the time unless
    `flip` is off. A centre crop follows a resize of the shorter side to `resize`. Labels are places
    in `classes`, by default the sorted names of the folders. `cache="decoded"` keeps the decoded
    images on disk, and changes no pixel. `note` is told its size, and what was left out.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        size: int = 224,
        *,
        crop: Literal["random", "centre", "center"] | Crops = "random",
        scale: tuple[float, float] | None = None,
        flip: bool | None = None,
        resize: int | None = None,
        classes: Sequence[str] | None = None,
        cache: Literal["off", "decoded"] = "off",
        note: Callable[[str], object] = _LOGGER.warning,
    ) -> None:
        check_positive(size=size)
        if cache not in ("off", "decoded"):
            raise ValueError(f"cache must be 'off' or 'decoded', not {cache!r}")
        # Once here, and not in each forked worker of each epoch.
        import_module(".image_decoding", __package__)
        self.size = size
        self._crops = crop if isinstance(crop, Crops) else _crops(crop, size, scale, flip, resize)
        self.draws = isinstance(self._crops, RandomCrops)
        self._folder = Path(folder).expanduser().resolve()
        listing = list_images(self._folder, note)
        _refuse_other_formats(self._folder, listing)
        self.classes = _classes(self._folder, listing, classes)
        places = {name: label for label, name in enumerate(self.classes)}
        counts = list(map(len, listing.by_class.values()))
        self.labels = np.repeat([places[name] for name in listing.by_class], counts)
        # In an array, since forked workers would each end up with a copy of a list.
        self._names = np.array([os.fsencode(n) for each in listing.by_class.values() for n in each])
        self.cache = None
        if cache == "decoded":
            self.cache, paths = self._unopened_cache()
            self.cache.open(paths, note)

    def __len__(self) -> int:
        return len(self._names)

    def path(self, index: int) -> str:
        """Return the file of a sample."""
        return f"{self._folder}/{os.fsdecode(self._names[index])}"

    def cache_notice(self) -> str | None:
        """Return how large a cache would be, in words, or None if it exists. Nothing is written."""
        cache, paths = self._unopened_cache()
        return cache.notice(paths)

    def _unopened_cache(self) -> tuple["ImageCache", list[str]]:
        from .image_cache import ImageCache

        paths = list(map(self.path, range(len(self))))
        return ImageCache(self._folder, paths, self._crops), paths

    def gather(self, indices: Indices) -> Batch:
        from .image_decoding import Encoded, quietly

        images = empty_bytes(len(indices), 3, self.size, self.size)
        generator = self._crops.generator()
        with quietly():
            for out, index in zip(images.numpy(), indices.tolist(), strict=True):
                picture: Picture
                if self.cache:
                    picture = self.cache.picture(index)
                else:
                    path = self.path(index)
                    picture = Encoded(read_bytes(path), path)
                crop = self._crops.choose(generator, index, *picture.header.upright_size)
                fill(out, picture, crop)
        return {"image": images, "label": torch.from_numpy(self.labels[indices])}

    @staticmethod
    def normalise(
        images: Tensor,
        mean: Sequence[float] = MEAN,
        std: Sequence[float] = STD,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Return what torchvision's ToTensor and Normalize give, on the device of `images`."""
        if images.dtype != torch.uint8:
            raise ValueError(f"images must be uint8, from 0 to 255, not {images.dtype}")
        factors = [[1 / (255 * s) for s in std], [m / s for m, s in zip(mean, std, strict=True)]]
        # A blocking copy would make the host wait for the step that the device is still on.
        on_device = torch.tensor(factors, dtype=torch.float32).to(images.device, non_blocking=True)
        scale, shift = on_device[:, :, None, None]
        return images.float().mul_(scale).sub_(shift).to(dtype)


def _crops(
    crop: str, size: int, scale: tuple[float, float] | None, flip: bool | None, resize: int | None
) -> Crops:
    if crop == "random":
        if resize is not None:
            raise ValueError("resize has no effect on a random crop")
        least, most = scale or RandomCrops.scale
        if not 0 < least <= most <= 1:
            raise ValueError(f"scale must be two shares of the area, the least first, not {scale}")
        return RandomCrops(size, (float(least), float(most)), flip is None or bool(flip))
    if crop not in ("centre", "center"):
        raise ValueError(f"crop must be 'random' or 'centre', not {crop!r}")
    if scale is not None or flip:
        raise ValueError("scale and flip have no effect on a centre crop")
    if resize is not None and resize < size:
        raise ValueError(f"resize must be at least the size of {size}, not {resize}")
    return CentreCrops(resize or round(size / _CENTRE_SHARE))


def _refuse_other_formats(folder: Path, listing: Listing) -> None:
    """Training must not go on without some of the user's samples."""
    flat = "" in listing.by_class
    images = (name for name in listing.stray if name.lower().endswith(_OTHER_FORMATS))
    if lost := [name for name in images if (flat or "/" in name) and not is_hidden(name)]:
        raise UsageError(
            f"{folder / lost[0]}: only JPEG, PNG and WebP are read; convert or move the images "
            f"in other formats ({len(lost):,})"
        )


def _classes(folder: Path, listing: Listing, given: Sequence[str] | None) -> list[str]:
    """Return the names of the labels. None may shift, as it would past a class with no image."""
    if given is None:
        folders = {path.name for path in folder.iterdir() if path.is_dir()}
        empty = sorted(name for name in folders - {*listing.by_class} if not is_hidden(name))
        if empty and "" not in listing.by_class:
            raise UsageError(f"{folder / empty[0]}: it holds no image; remove it, or give classes")
        return list(listing.by_class)
    if len(set(given)) != len(given):
        raise ValueError("classes must name each class once")
    if unknown := sorted(listing.by_class.keys() - set(given)):
        raise UsageError(f"{folder / unknown[0]}: it is not among the {len(given):,} classes given")
    return list(given)
