"""Small seeded files for the workloads that are given no path."""

from pathlib import Path

import numpy as np

from ..system.cache import built_once

_TOKENS = 20_000_000
_VOCAB_SIZE = 50_257
_ROWS = 4096
_WORDS = (
    "the of and to in a is that for it as with was on be by at from or an are this not but have "
    "which one all their has were more when will there can been other into time new some two "
    "first water river city house winter morning road letter market garden machine language "
    "history number between people small large early later built found known called measured "
    "harbour observatory unremarkable photosynthesis 1987 42 Antarctica"
)
_IMAGES = 1024
_CLASSES = 8
_IMAGE_SIZE = (500, 375)


def default_tokens() -> Path:
    def build(folder: Path) -> None:
        ids = np.random.default_rng(0).integers(_VOCAB_SIZE, size=_TOKENS, dtype=np.uint16)
        ids.tofile(folder / "tokens.bin")

    return built_once("tokens-1", build) / "tokens.bin"


def default_text() -> Path:
    def build(folder: Path) -> None:
        generator = np.random.default_rng(0)
        words = _WORDS.split()
        weights = 1 / np.arange(1, len(words) + 1)  # Zipf's law.
        rows = (
            " ".join(generator.choice(words, length, p=weights / weights.sum())) + ".\n"
            for length in generator.integers(8, 256, _ROWS)
        )
        (folder / "text.txt").write_text("".join(rows), encoding="utf-8")

    return built_once("text-1", build) / "text.txt"


def default_images() -> Path:
    """Return a folder of smooth, grainy images of about ImageNet's size. One in 32 is a PNG."""

    def build(folder: Path) -> None:
        from PIL import Image

        generator = np.random.default_rng(0)
        grain = generator.integers(32, size=(*_IMAGE_SIZE[::-1], 3), dtype=np.uint8)
        for index in range(_IMAGES):
            coarse = Image.fromarray(generator.integers(224, size=(12, 16, 3), dtype=np.uint8))
            pixels = np.asarray(coarse.resize(_IMAGE_SIZE, Image.Resampling.BILINEAR)) + grain
            suffix = "jpg" if index // _CLASSES % 32 else "png"
            path = folder / f"class-{index % _CLASSES}" / f"{index:04}.{suffix}"
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(path, quality=90, compress_level=1)

    return built_once("images-1", build)
