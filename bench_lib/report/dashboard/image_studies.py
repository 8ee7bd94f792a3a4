"""Reads `images/MACHINE-STUDY.json`, as `benchmarks.studies.images` stores it."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ...core.model import Estimate
from ...core.privacy import scrub
from ...store.records import UnreadableError


@dataclass(frozen=True)
class Speed:
    """Images a second, by one clock."""

    rate: float
    ratio: Estimate
    """Over the first side, with which it was interleaved."""


@dataclass(frozen=True)
class ImageSide:
    """One way to load the images, by the wall's clock and by the CPU's."""

    seconds: Speed
    cpu_s: Speed


@dataclass(frozen=True)
class ImageStudy:
    """Several ways to load the same JPEGs, taking turns."""

    cores: int
    sizes: dict[str, dict[str, ImageSide]]
    """For each size of image, the sides by name. The first is the baseline."""
    machine: str = ""
    name: str = ""


def read(path: Path) -> ImageStudy:
    """Return the study in a stored file, or raise `UnreadableError`."""
    try:
        study = msgspec.json.decode(path.read_bytes(), type=ImageStudy)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"damaged: {error}") from error
    machine, _, name = scrub(path.stem).rpartition("-")
    return replace(study, machine=machine, name=name)
