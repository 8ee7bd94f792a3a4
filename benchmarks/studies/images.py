"""What `ImageBatches` gains over the stock recipe, and its rate beside other libraries.

python -m benchmarks.studies.images cost|peers [--photos FOLDER] [--rounds N] [--no-save]

`cost` is the CPU time of `images/torch` and `images/batched`, without workers. `peers` is the rate
of whole epochs on all cores; it leaves out the libraries that are not installed. Each round is a
fresh process, in which all sides take turns. The images are made in a temporary folder, which
needs 3 GB with their caches.
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image

from bench_lib.backends import prepare
from bench_lib.files.defaults import default_images
from bench_lib.introspect.tensors import tensors_in
from bench_lib.loading.image_decoding import decoded
from bench_lib.loading.image_folder import list_images
from bench_lib.stats.intervals import pooled_rate, ratio_estimate
from bench_lib.system.capacity import usable_cores
from bench_lib.system.environment import describe_environment

from .image_peers import Sides, peers

FOLDER = Path(__file__).parents[2] / "results" / "images"
IMAGES = {(500, 375): 768, (1600, 1200): 256}
"""How many of each size make an epoch: as many as four minutes allow."""
PHOTOS = 64
SHORTEST_TURN_S = 0.5
"""The kernel counts CPU time in hundredths of a second."""
CLOCKS = {"seconds": "images a second", "cpu_s": "images a CPU second"}
PACKAGES = ("torch", "pillow", "simplejpeg", "torchvision", "spdl", "turboloader")


def make_images(folder: Path, photos: Path, size: tuple[int, int], count: int) -> None:
    """Save JPEGs of this size. A small photograph is tiled, as enlarging it would ease decoding."""
    names = [name for each in list_images(photos, print).by_class.values() for name in each]
    for number, name in enumerate(chosen := names[:PHOTOS]):
        photo = decoded((photos / name).read_bytes(), name)
        if (shrunk := max(size[0] / photo.width, size[1] / photo.height)) < 1:
            photo = photo.resize((round(photo.width * shrunk), round(photo.height * shrunk)))
        missing = [(0, max(size[1] - photo.height, 0)), (0, max(size[0] - photo.width, 0)), (0, 0)]
        image = Image.fromarray(np.pad(np.asarray(photo), missing, "wrap")[: size[1], : size[0]])
        (folder / f"class-{number % 8}").mkdir(parents=True, exist_ok=True)
        for copy in range(number, count, len(chosen)):
            image.save(folder / f"class-{number % 8}" / f"{copy:04}.jpg", quality=90)


def cases(folder: Path) -> Sides:
    def build(target: str, **settings: Any) -> Iterable[Any]:
        return prepare(target, {"path": str(folder), **settings})()

    return {
        "stock recipe": partial(build, "images/torch"),
        "from JPEG": partial(build, "images/batched"),
        "from the cache": partial(build, "images/batched", cache="decoded"),
    }


def tree_cpu_s() -> float:
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def epoch(loader: Iterable[Any]) -> int:
    """Return the images in an epoch. Each page is read from, as a copy to a device would."""
    count = 0
    for batch in loader:
        images = max(tensors_in(batch), key=torch.numel)
        assert images.shape[1:] == (3, 224, 224), images.shape
        images.numpy()[:, :, ::4, 0].max()
        count += len(images)
    return count


def turn(build: Callable[[], Iterable[Any]], count: int) -> dict[str, float]:
    """Time whole epochs, so that no queue is full at the start. The first starts the workers."""
    loader = build()
    assert epoch(loader) == count
    images = 0
    cpu_s, began = tree_cpu_s(), time.perf_counter()
    while (seconds := time.perf_counter() - began) < SHORTEST_TURN_S:
        images += epoch(loader)
    return {"images": images, "seconds": seconds, "cpu_s": tree_cpu_s() - cpu_s}


def one_round(study: str, folder: Path, count: int) -> dict[str, dict[str, float]]:
    torch.set_num_threads(1)  # As in a worker. Idle threads would spin, and count as CPU time.
    sides = cases(folder) if study == "cost" else peers(folder)
    turns = {name: turn(sides[name], count) for name in random.sample(list(sides), len(sides))}
    return {name: turns[name] for name in sides}


def measured(study: str, folder: Path, count: int, rounds: int) -> dict[str, Any]:
    found = []
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            found.append(process.submit(one_round, study, folder, count).result())

    def work(name: str, clock: str) -> list[tuple[float, float]]:
        return [(each[name]["images"], each[name][clock]) for each in found]

    baseline = next(iter(found[0]))

    def figures(name: str, clock: str) -> dict[str, Any]:
        ratio = ratio_estimate(work(name, clock), work(baseline, clock), 0.05)
        return {"rate": pooled_rate(work(name, clock)), "ratio": vars(ratio)}

    return {
        name: {clock: figures(name, clock) for clock in CLOCKS}
        | {"rounds": [each[name] for each in found]}
        for name in found[0]
    }


def print_table(clock: str, sizes: dict[str, dict[str, Any]]) -> None:
    print(f"| {CLOCKS[clock]} | {' | '.join(f'{size} | ratio' for size in sizes)} |")
    print(f"| --- |{' ---: |' * 2 * len(sizes)}")
    for place, name in enumerate(next(iter(sizes.values()))):
        cells = [name]
        for figures in (sides[name][clock] for sides in sizes.values()):
            ratio = "{:.3g} ({:.3g} to {:.3g})".format(*figures["ratio"].values())
            cells += [f"{figures['rate']:,.0f}", ratio if place else ""]
        print(f"| {' | '.join(cells)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("cost", "peers"))
    parser.add_argument("--photos", type=Path, help="by default, the images of the workload")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--no-save", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("an interval takes at least 2 rounds")
    photos = arguments.photos or default_images()
    sizes, jpeg_bytes, versions = {}, {}, {}
    for size, count in IMAGES.items():
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["DLBENCH_CACHE"] = scratch
            make_images(folder := Path(scratch, "images"), photos, size, count)
            name = "{} x {}".format(*size)
            jpeg_bytes[name] = sum(path.stat().st_size for path in folder.glob("*/*")) // count
            sizes[name] = measured(arguments.study, folder, count, arguments.rounds)
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    facts = {"photos": photos.name, "jpeg_bytes": jpeg_bytes, "versions": versions}
    if arguments.study == "peers":
        print_table("seconds", sizes)
    print_table("cpu_s", sizes)
    print(facts)
    if not arguments.no_save:
        FOLDER.mkdir(parents=True, exist_ok=True)
        path = FOLDER / f"{describe_environment().machine}-{arguments.study}.json"
        stored = facts | {"cores": usable_cores(), "sizes": sizes}
        path.write_text(json.dumps(stored, indent=1) + "\n")


if __name__ == "__main__":
    main()
