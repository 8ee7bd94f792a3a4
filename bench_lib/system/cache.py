"""The user's cache folder, for default data, decoded images and other libraries' formats."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ..errors import UsageError
from .drafts import draft_folder


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dlbench"
    return Path(os.environ.get("DLBENCH_CACHE") or usual).absolute()


def built_once(name: str, build: Callable[[Path], object]) -> Path:
    """Return the folder that `build` fills once. It appears whole or not at all, even in a race."""
    folder = cache_folder() / name
    if folder.is_dir() and any(folder.iterdir()):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(folder.parent, ".partial-") as scratch:
            draft = scratch / folder.name
            draft.mkdir()
            build(draft)
            draft.rename(folder)
    except OSError as error:
        if not (folder.is_dir() and any(folder.iterdir())):
            raise UsageError(
                f"cannot fill {folder}: {error.strerror or error}; set DLBENCH_CACHE to another"
            ) from None
    return folder


def digest(files: Iterable[Path], *parameters: object) -> str:
    """Return a key that changes when one of the files is rewritten. The files are not read."""
    stamps = [(str(path), (s := path.stat()).st_size, s.st_mtime_ns) for path in files]
    return hashlib.sha256(repr((stamps, parameters)).encode()).hexdigest()[:16]
