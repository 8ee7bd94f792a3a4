"""Lists a folder of JPEG, PNG and WebP files by class."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..errors import UsageError
from .shards import split_of

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp")


@dataclass(frozen=True)
class Listing:
    """Its names are relative to the folder. They are text, since a million `Path`s are slow."""

    by_class: dict[str, list[str]]
    """In the order of their names. A flat folder is one class, whose name is empty."""
    stray: list[str]
    """The files that are no image in a class."""


def list_images(folder: Path, note: Callable[[str], object]) -> Listing:
    """Return the images of each class, and say through `note` what was left out."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: {'name a folder' if folder.exists() else 'no such folder'}")
    by_class: dict[str, list[str]] = {}
    stray: list[str] = []
    for name in _files_under(folder, "", ()):
        if is_hidden(name) or not name.lower().endswith(SUFFIXES):
            stray.append(name)
        else:
            top, below, _ = name.partition("/")
            by_class.setdefault(top if below else "", []).append(name)
    if not by_class:
        raise UsageError(f"{folder}: it holds no JPEG, PNG or WebP file")
    if len(by_class) > 1:
        stray += by_class.pop("", [])
    _check_classes(folder, by_class, note)
    if stray:
        names = ", ".join(stray[:3])
        note(f"Files that are no image in a class were left out ({len(stray):,}): {names}.")
    return Listing(by_class, stray)


def is_hidden(name: str) -> bool:
    """Return whether a relative path is one that the system, not the user, put there."""
    return "/." in f"/{name}" or "/__MACOSX/" in f"/{name}/"


def read_bytes(path: str | Path) -> bytes:
    with opened(path) as file:
        return file.read()


@contextmanager
def opened(path: str | Path) -> Iterator[BinaryIO]:
    """Open a regular file. Any other kind could block for ever."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            raise UsageError(f"{path}: it is no regular file")
        with open(path, "rb") as file:  # noqa: PTH123
            yield file
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str | Path, error: OSError) -> UsageError:
    """Build the error for a file that the system would not read."""
    broken = Path(path).is_symlink() and not Path(path).exists()
    return UsageError(f"{path}: {'it is a broken link' if broken else error.strerror}")


def _check_classes(
    folder: Path, by_class: dict[str, list[str]], note: Callable[[str], object]
) -> None:
    """Refuse a folder of splits, and note one whose classes seem to lie a level further down."""
    inner = {
        top: {parts[1] for name in names if len(parts := name.split("/")) > 2}
        for top, names in by_class.items()
    }
    splits = {name: split for name in by_class if (split := split_of(name))}
    # A class may be called `train` too, so it takes two of these three signs.
    all_are_splits = len(splits) == len(by_class)
    are_several = len({*splits.values()}) > 1
    hold_classes = any(inner[name] for name in splits)
    if all_are_splits + are_several + hold_classes >= 2:
        best = next((name for name in splits if splits[name] == "train"), next(iter(splits)))
        raise UsageError(
            f"{folder}: its folders {', '.join(splits)} are splits, not classes; "
            f"give one of them, such as {folder / best}"
        )
    first, *others = inner
    if len(inner[first]) > 1 and all(inner[name] == inner[first] for name in others):
        note(
            f"The classes are the top folders, such as {first}. If those inside it are meant, "
            f"give {folder / first}."
        )


def _files_under(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:
        raise UsageError(f"{folder}: it is a link to a folder that holds it")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir():
            yield from _files_under(Path(entry), f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name
