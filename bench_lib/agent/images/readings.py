"""What a trial replies about a folder of images."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ImageRecipe:
    """What a dataset makes of a folder of classes, in the terms of `ImageBatches`."""

    folder: str
    size: int
    crop: str
    samples: int
    """Of the dataset, which may be a part of the folder."""
    images: int
    """In the folder."""
    loader: dict[str, Any]
    """The arguments of the DataLoader that bear on its speed."""


@dataclass(frozen=True)
class Found:
    recipe: ImageRecipe | None


@dataclass(frozen=True)
class CacheNotice:
    text: str | None
    """None if the cache exists."""
