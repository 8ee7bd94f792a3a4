"""A random resized crop and flip of a folder, by each library in its fastest form."""

import random
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from bench_lib.loading import BatchLoader, ImageBatches
from bench_lib.loading.crops import RandomCrops
from bench_lib.loading.image_batches import MEAN, STD
from bench_lib.system.capacity import usable_cores

BATCH = 32
SIZE = 224
TABLE_SIDE = 375
"""TurboLoader's table holds squares of one size. This keeps the rows of the smaller images."""

Sides = dict[str, Callable[[], Iterable[Any]]]
"""The functions that build the loaders. The first is the baseline."""


@dataclass
class Epochs:
    """Makes an iterable of a function from the epoch's number to its batches."""

    batches: Callable[[int], Iterator[Any]]
    numbers: Iterator[int] = field(default_factory=count)

    def __iter__(self) -> Iterator[Any]:
        return self.batches(next(self.numbers))


def peers(folder: Path) -> Sides:
    sides: Sides = {
        "`ImageBatches`, uint8": partial(ours, folder),
        "`ImageBatches`, normalised in its workers": partial(ours, folder, transform=normalised),
    }
    if find_spec("turboloader"):
        sides["TurboLoader, normalised"] = partial(turbo, folder, table=False)
    if find_spec("spdl"):
        sides["SPDL, uint8"] = partial(spdl_pipeline, folder)
    if find_spec("torchvision"):
        sides["torchvision's `decode_image` and v2, uint8"] = partial(vision, folder, pillow=False)
        sides["torchvision with Pillow, normalised"] = partial(vision, folder, pillow=True)
    sides["`ImageBatches` from its cache, uint8"] = partial(ours, folder, "decoded")
    if find_spec("turboloader"):
        sides["TurboLoader from its table, normalised"] = partial(turbo, folder, table=True)
    return sides


def workers() -> dict[str, Any]:
    return {"num_workers": usable_cores(), "persistent_workers": True}


def ours(folder: Path, cache: Any = "off", **arguments: Any) -> Iterable[Any]:
    source = ImageBatches(folder, SIZE, cache=cache)
    return BatchLoader(source, BATCH, shuffle=True, **workers(), **arguments)


def normalised(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return batch | {"image": ImageBatches.normalise(batch["image"])}


def vision(folder: Path, pillow: bool) -> Iterable[Any]:
    from torchvision import transforms
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    kit = transforms if pillow else v2
    steps = [kit.RandomResizedCrop(SIZE), kit.RandomHorizontalFlip()]
    if pillow:
        dataset = ImageFolder(
            folder, kit.Compose([*steps, kit.ToTensor(), kit.Normalize(MEAN, STD)])
        )
    else:
        dataset = ImageFolder(folder, kit.Compose(steps), loader=partial(decode_image, mode="RGB"))
    return DataLoader(dataset, BATCH, shuffle=True, **workers())


def spdl_pipeline(folder: Path) -> Iterable[Any]:
    """Decode with FFmpeg in threads, and crop before the colours are converted."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    paths = sorted(map(str, folder.glob("*/*.jpg")))
    crops = RandomCrops(SIZE)
    generator = random.Random(0)

    def frame(path: str) -> Any:
        packets = spdl.io.demux_image(path)
        (left, top, right, bottom), _, flip = crops.choose(
            generator, 0, packets.width, packets.height
        )
        crop = f"crop={right - left}:{bottom - top}:{left}:{top}"
        filters = f"{crop},{'hflip,' * flip}scale={SIZE}:{SIZE}:flags=bilinear,format=rgb24"
        return spdl.io.decode_packets(packets, filter_desc=filters)

    def batch(some: list[str]) -> torch.Tensor:
        images: torch.Tensor = spdl.io.to_torch(spdl.io.convert_frames(list(map(frame, some))))
        return images.permute(0, 3, 1, 2)

    def batches(_: int) -> Iterator[Any]:
        pipeline = (
            PipelineBuilder()
            .add_source(generator.sample(paths, len(paths)))
            .aggregate(BATCH)
            .pipe(batch, concurrency=usable_cores())
            .add_sink(3)
            .build(num_threads=usable_cores(), max_failures=0)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    return Epochs(batches)


def turbo(folder: Path, table: bool) -> Iterable[Any]:
    """It reads a tar file, or a table of decoded images. It offers no uint8, and no labels."""
    import turboloader

    source = folder.with_suffix(".tar")
    if not source.exists():
        with tarfile.open(source, "w") as archive:
            for path in sorted(folder.glob("*/*.jpg")):
                archive.add(path, path.name)
    if table:
        tar, source = source, source.with_suffix(".tbl")
        if not source.exists():
            turboloader.preprocess_to_tbl(str(tar), str(source), image_size=TABLE_SIDE)
    loader = turboloader.DataLoader(
        str(source),
        batch_size=BATCH,
        num_workers=usable_cores(),
        image_size=SIZE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        shuffle=True,
        train_aug=True,
    )

    def batches(epoch: int) -> Iterator[Any]:
        loader.set_epoch(epoch)
        return (torch.from_numpy(images) for images, _ in loader)

    return Epochs(batches)
