"""Lists a folder of audio or video files, and names the file that a decoder fails on."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..errors import UnsupportedError, UsageError, not_installed
from ..loading.shards import list_files
from .truncation import refuse_truncated

_CHECKED_FILES = 4
"""Each is decoded twice before a case is timed, which for video can take seconds."""
_PLACE_IN_SOURCE = re.compile(r"^\w+, /\S+:\d+, ")
"""torchcodec begins its messages with a line of its C++."""


def require(*packages: str) -> None:
    """Import the decoders, or raise `UnsupportedError` with the reason."""
    for package in ("av" if name == "pyav" else name for name in packages):
        if find_spec(package) is None:
            raise not_installed(package)
        try:
            import_module(package)
        except (ImportError, OSError, RuntimeError):
            needs = "a build for this torch, CPU or CUDA, and FFmpeg's shared libraries"
            raise UnsupportedError(
                f"{package} is installed, but `import {package}` fails"
                + (f": it needs {needs}" if package == "torchcodec" else "")
            ) from None


def list_media(folder: Path, suffixes: Sequence[str], note: Callable[[str], object]) -> list[Path]:
    """Return the files of these kinds at any depth, in the order of their names."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: {'name a folder' if folder.exists() else 'no such folder'}")
    files: list[Path] = []
    stray: list[Path] = []
    for path in list_files(folder):
        (files if path.suffix.lower() in suffixes else stray).append(path)
    if not files:
        raise UsageError(f"{folder}: it holds no file that ends in {', '.join(suffixes)}")
    if stray:
        names = ", ".join(str(path.relative_to(folder)) for path in stray[:3])
        note(f"Files of other kinds were left out ({len(stray):,}): {names}.")
    return files


def files_to_check(files: Sequence[Path]) -> list[Path]:
    """Return a few files of each kind, spread from its first to its last."""
    by_suffix: dict[str, list[Path]] = {}
    for path in files:
        by_suffix.setdefault(path.suffix.lower(), []).append(path)
    steps = range(_CHECKED_FILES)
    spread = (kind[n * (len(kind) - 1) // steps[-1]] for kind in by_suffix.values() for n in steps)
    return list(dict.fromkeys(spread))


@contextmanager
def reading(path: Path, decoder: str) -> Iterator[None]:
    """Refuse a file that is not whole, and name the file in whatever its decoder raises."""
    if not path.is_file():  # A decoder would wait for ever on a named pipe.
        raise UsageError(f"{path}: it is a broken link, or no regular file")
    try:
        refuse_truncated(path)
        yield
    except UsageError:
        raise
    except Exception as error:  # Each decoder has its own kinds, and some raise bare ones.
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", None) or error
        first_line = _PLACE_IN_SOURCE.sub("", str(cause)).strip().partition("\n")[0].rstrip(". ")
        raise UsageError(f"{path}: {decoder} cannot read it: {first_line}") from None
