"""Chooses the part of an image that becomes a sample, and resizes it into a batch."""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

Pixels: TypeAlias = NDArray[np.uint8]
Box: TypeAlias = tuple[int, int, int, int]
"""The left, top, right and bottom edges."""

_REDUCTIONS = (8, 4, 2, 1)
"""libjpeg has SIMD only for these. At 5/8 to 7/8 it is slower than at full scale."""
_LEFT_TO_FILTER = 1.5
"""A reduced decode only averages blocks, so fine stripes would alias if it did all the shrinking.
Against 1, this halves the distance from the stock recipe's pixels, for about 6% of the time."""
_WIDEST = 4 / 3
_ATTEMPTS = 10
"""This and `_WIDEST` are torchvision's, so that crops are distributed as its own are."""
_MIRRORED = (2, 3, 6, 7)
_UPSIDE_DOWN = (3, 4, 7, 8)
"""With `_MIRRORED`, the EXIF orientations that flip an image once it is transposed."""


class Header(NamedTuple):
    """The size of an image as it is stored, and its EXIF orientation."""

    width: int
    height: int
    orientation: int

    @property
    def transposed(self) -> bool:
        return self.orientation > 4

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.transposed else (self.width, self.height)


class Picture(Protocol):
    """An image in a file or in the cache."""

    header: Header

    def pixels(self, reduction: int, rows: int) -> Pixels:
        """Return at least the first `rows` of the image at 1, 1/2, 1/4 or 1/8 of its scale."""


class Crop(NamedTuple):
    """A box of the upright image, which is resized. The sample is the middle of that."""

    box: Box
    resized: tuple[int, int]
    flip: bool = False


@dataclass(frozen=True)
class RandomCrops:
    """torchvision's RandomResizedCrop and RandomHorizontalFlip."""

    size: int
    scale: tuple[float, float] = (0.08, 1.0)
    flip: bool = field(default=True, repr=False)  # The repr names the cache, which it leaves alone.

    def generator(self) -> random.Random:
        """Return the generator for one batch. torch's seeds it, as it does torchvision's draws."""
        return random.Random(int(torch.randint(2**62, (), device="cpu")))

    def choose(self, generator: random.Random, index: int, width: int, height: int) -> Crop:
        for _ in range(_ATTEMPTS):
            area = width * height * generator.uniform(*self.scale)
            aspect = _WIDEST ** generator.uniform(-1, 1)
            wide, high = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < wide <= width and 0 < high <= height:
                left, top = generator.randint(0, width - wide), generator.randint(0, height - high)
                break
        else:
            wide, high = min(width, round(height * _WIDEST)), min(height, round(width * _WIDEST))
            left, top = (width - wide) // 2, (height - high) // 2
        flip = generator.random() < 0.5 and self.flip
        return Crop((left, top, left + wide, top + high), (self.size, self.size), flip)

    def reductions(self, width: int, height: int) -> list[int]:
        """Return every reduction at which a crop of such an image may be decoded."""
        longest = min(width, height)
        shortest = min(int(math.sqrt(width * height * self.scale[0] / _WIDEST)), longest)
        least, most = (_reduction(side / self.size) for side in (shortest, longest))
        return [reduction for reduction in _REDUCTIONS if least <= reduction <= most]


@dataclass(frozen=True)
class CentreCrops:
    """torchvision's Resize of the shorter side, and CenterCrop."""

    resize: int

    def generator(self) -> random.Random:
        return random.Random(0)

    def choose(self, generator: random.Random, index: int, width: int, height: int) -> Crop:
        shorter = min(width, height)
        resized = self.resize * width // shorter, self.resize * height // shorter
        return Crop((0, 0, width, height), resized)

    def reductions(self, width: int, height: int) -> list[int]:
        return [_reduction(min(width, height) / self.resize)]


Crops: TypeAlias = RandomCrops | CentreCrops


def reduced(length: int, reduction: int) -> int:
    """Return what is left of a side. As in libjpeg, a part of a pixel counts as one."""
    return -(-length // reduction)


def fill(out: Pixels, picture: Picture, crop: Crop) -> None:
    """Write a crop into `out`, of shape (3, size, size).

    The image is turned upright only once it is small, so the box is turned the other way first.
    """
    header = picture.header
    left, top, right, bottom = _stored_box(header, crop.box)
    wide, high = crop.resized[::-1] if header.transposed else crop.resized
    reduction = _reduction(min(right - left, bottom - top) / min(wide, high))
    left, top, right, bottom = (round(edge / reduction) for edge in (left, top, right, bottom))
    part = picture.pixels(reduction, bottom)[top:bottom, left:right].copy()
    # Only for dense uint8 with the channels last does torch have SIMD for Pillow's filter.
    tensor = torch.from_numpy(part)[None].permute(0, 3, 1, 2)
    planes = interpolate(tensor, (high, wide), mode="bilinear", antialias=True).numpy()[0]
    if header.transposed:
        planes = planes.swapaxes(1, 2)
    if header.orientation in _UPSIDE_DOWN:
        planes = planes[:, ::-1]
    if (header.orientation in _MIRRORED) != crop.flip:
        planes = planes[:, :, ::-1]
    size = out.shape[-1]
    left, top = (round((side - size) / 2) for side in crop.resized)
    out[...] = planes[:, top : top + size, left : left + size]


def _stored_box(header: Header, box: Box) -> Box:
    left, top, right, bottom = box
    width, height = header.upright_size
    if header.orientation in _MIRRORED:
        left, right = width - right, width - left
    if header.orientation in _UPSIDE_DOWN:
        top, bottom = height - bottom, height - top
    return (top, left, bottom, right) if header.transposed else (left, top, right, bottom)


def _reduction(shrinking: float) -> int:
    """Return the largest reduction that leaves the filter its part of the shrinking."""
    return next((each for each in _REDUCTIONS if each * _LEFT_TO_FILTER <= shrinking), 1)
