"""A folder of JPEG and PNG files by class, and their decoding."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import UsageError

MOST_PIXELS = 80_000_000
_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")


def list_images(folder: Path, note: Callable[[str], object]) -> list[tuple[Path, int]]:
    """Each image with its class, in the order of their names. A flat folder is one class."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: {'name a folder' if folder.exists() else 'no such folder'}")
    by_class: dict[str, list[Path]] = {}
    stray: list[Path] = []
    for path in _files_under(folder, ()):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if hidden or path.suffix.lower() not in _SUFFIXES:
            stray.append(path)
        else:
            by_class.setdefault(parts[0] if len(parts) > 1 else "", []).append(path)
    if not by_class:
        raise UsageError(f"{folder}: it holds no JPEG or PNG file")
    if len(by_class) > 1:
        stray += by_class.pop("", [])
    if stray:
        names = ", ".join(str(path.relative_to(folder)) for path in stray[:3])
        note(f"Files that are no JPEG or PNG in a class were left out ({len(stray):,}): {names}.")
    return [(path, label) for label, paths in enumerate(by_class.values()) for path in paths]


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path}: it is a broken link, or no regular file")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def decoded(data: bytes, name: object) -> Image.Image:
    """Upright and RGB, whatever it was saved as."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image: Image.Image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise UsageError(f"{name}: it is over the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UsageError(f"{name}: its first bytes are those of neither JPEG nor PNG") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{name}: its {len(data):,} bytes are damaged: {error}") from None
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def _files_under(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        raise UsageError(f"{folder}: it is a link to a folder that holds it")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir():
            yield from _files_under(Path(entry), (*ancestors, real))
        else:
            yield Path(entry)
