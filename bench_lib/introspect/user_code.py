"""Tells the user's own lines from those of libraries, in a stack of frames."""

import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

PACKAGE = Path(__file__).resolve().parents[1]
"""Where dlbench really lies. A job is lent it through links, and may also import it itself."""
_NOT_THE_USERS = (sysconfig.get_path("stdlib") + "/", "<frozen")
_INSTALLED = ("/site-packages/", "/dist-packages/")


class CodePlace(NamedTuple):
    """A call in a source file. It may span several lines."""

    file: str
    line: int
    last_line: int

    def __str__(self) -> str:
        path = Path(self.file)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name
        return f"{shown}:{self.line}"


@cache
def is_users_file(file: str) -> bool:
    if file.startswith(_NOT_THE_USERS) or any(part in file for part in _INSTALLED):
        return False
    return not (file.startswith("/") and Path(file).resolve().is_relative_to(PACKAGE))


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the frame, its caller, and so on."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def place_of(frame: FrameType) -> CodePlace:
    code = frame.f_code
    first, last, *_ = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    line = first or frame.f_lineno
    return CodePlace(str(Path(code.co_filename).absolute()), line, last or line)


def arguments_of(frame: FrameType) -> list[Any]:
    """Return the present values of the named positional parameters."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return [frame.f_locals.get(name) for name in names]
