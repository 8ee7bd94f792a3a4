"""Watches a few samples being made, to tell whether they are crops of a folder of classes."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, default_collate

from ...introspect.batches import walk
from ...introspect.loaders import length_of, only_dataloader
from ...loading import CompactCollate, ImageBatches, precollated
from ...loading.image_folder import SUFFIXES
from .readings import ImageRecipe

_WATCHED = 16
"""Samples. A step that is applied to a third of them is missed once in 600 times."""
_LOADER_ARGUMENTS = (
    *("batch_size", "drop_last", "pin_memory"),
    *("num_workers", "prefetch_factor", "persistent_workers"),
)
_TRANSFORM_LIBRARIES = ("torchvision", "timm", "albumentations", "kornia")
_COVERED_TRANSFORMS = re.compile(
    r"Compose|RandomResizedCrop\w*|Resize|CenterCrop|(Random)?HorizontalFlip|Normalize|RGB"
    r"|\w*ToTensor\w*|To(Image|Dtype|PureTensor|PILImage)|ConvertImageDtype"
)
_OTHER_PILLOW_STEPS = ("rotate", "transform", "filter", "point", "enhance", "paste", "blend")


@dataclass
class _Watcher:
    """A profile function. It finds the file among the variables, whichever library reads it."""

    files: dict[str, str] = field(default_factory=dict)
    """By the real path, the one that the outermost function gave it."""
    does_more: bool = False
    """A library took a step that `ImageBatches` lacks."""

    def __call__(self, frame: FrameType, event: str, result: Any) -> None:
        if event != "return":
            return
        variables = frame.f_locals
        for value in (result, *variables.values()):
            if type(value) is str and value.lower().endswith(SUFFIXES) and Path(value).is_file():
                self.files[os.path.realpath(value)] = value
        function = frame.f_code.co_name
        if frame.f_globals.get("__name__", "").startswith("PIL."):
            self.does_more |= function in _OTHER_PILLOW_STEPS
        elif function in ("__call__", "forward"):
            kind = type(variables.get("self"))
            if kind.__module__.partition(".")[0] in _TRANSFORM_LIBRARIES:
                self.does_more |= not _COVERED_TRANSFORMS.fullmatch(kind.__name__)


@dataclass(frozen=True)
class _Sample:
    file: Path
    pixels: bytes
    size: int
    label: int


def recipe_of(loader: Iterable[Any], surely_random: bool) -> ImageRecipe | None:
    """Return what the loader does, or None if `ImageBatches` is not seen to do the same."""
    dataloader = only_dataloader(loader)
    if dataloader is None or not dataloader.batch_size:
        return None
    dataset, collate = dataloader.dataset, dataloader.collate_fn
    length = None if isinstance(dataset, IterableDataset) else length_of(dataset)
    if not length or getattr(collate, "collate_fn", collate) is not default_collate:
        return None
    indices = _spread(length, _WATCHED)
    samples = [sample for index in indices if (sample := _watched(dataset, index))]
    if len(samples) < len(indices) or len({sample.size for sample in samples}) > 1:
        return None
    if (folder := _folder_of_classes(samples)) is None:
        return None
    steady = not surely_random and samples == [_watched(dataset, index) for index in indices]
    return ImageRecipe(
        str(folder),
        samples[0].size,
        "centre" if steady else "random",
        length,
        len(ImageBatches(folder, note=lambda _: None)),
        {name: getattr(dataloader, name) for name in _LOADER_ARGUMENTS},
    )


def fast_loader(recipe: ImageRecipe) -> Iterable[Any]:
    """Build the loader that is recommended, with epochs as long as the user's."""
    crop: Any = recipe.crop
    source: Any = ImageBatches(recipe.folder, recipe.size, crop=crop, note=lambda _: None)
    if recipe.samples != len(source):
        source = Subset(source, _spread(len(source), recipe.samples))
    return DataLoader(source, shuffle=True, collate_fn=CompactCollate(precollated), **recipe.loader)


def _spread(length: int, count: int) -> list[int]:
    """Return `count` indices from the first to the last."""
    return list(map(round, np.linspace(0, length - 1, count).tolist()))


def _watched(dataset: Any, index: int) -> _Sample | None:
    """Return the sample, if it is a square RGB picture from one file, and a label."""
    before = sys.getprofile()
    sys.setprofile(watcher := _Watcher())
    try:
        sample = dataset[index]
    finally:
        sys.setprofile(before)
    numbers = Tensor | np.ndarray | np.number | int | float
    leaves = [leaf for _, leaf in walk(sample) if isinstance(leaf, numbers)]
    if watcher.does_more or len(watcher.files) != 1 or len(leaves) != 2:
        return None
    label, pixels = sorted(map(_array, leaves), key=np.ndim)
    size = max(pixels.shape, default=0)
    if label.ndim or label % 1 or pixels.shape not in ((3, size, size), (size, size, 3)):
        return None
    [file] = watcher.files.values()
    return _Sample(Path(file).absolute(), pixels.tobytes(), size, int(label))


def _array(leaf: Any) -> Any:
    return leaf.float().numpy(force=True) if isinstance(leaf, Tensor) else np.asarray(leaf)


def _folder_of_classes(samples: list[_Sample]) -> Path | None:
    """Return the folder that holds the files, if each label has its own folder in that."""
    folder = Path(os.path.commonpath([sample.file.parent for sample in samples]))
    if any(sample.file.parent == folder for sample in samples):
        return None
    pairs = {(sample.file.relative_to(folder).parts[0], sample.label) for sample in samples}
    names, labels = map(set, zip(*pairs, strict=True))
    return folder if len(names) == len(labels) == len(pairs) else None
