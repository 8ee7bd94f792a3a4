"""The lines of a text file, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import UsageError

LONGEST_LINE = 2**24
"""In characters."""
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ\x00": "compressed with xz; unpack it",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself",
}
_UNDECODED = re.compile("[\udc80-\udcff]")


def existing_file(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if not path.is_file():
        raise UsageError(f"{path}: {'name one file' if path.exists() else 'no such file'}")
    return path


def lines_of(path: Path, encoding: str | None) -> Iterator[str]:
    """Each ends in a newline, but perhaps the last. `encoding` is for files with no BOM."""
    number = 0
    try:
        with ExitStack() as stack:
            binary: Any = stack.enter_context(path.open("rb"))
            if binary.peek(2).startswith(b"\x1f\x8b"):
                binary = stack.enter_context(gzip.open(binary))
            encoding = _encoding_of(path, binary.peek(512)[:512], encoding)
            text = stack.enter_context(io.TextIOWrapper(binary, encoding, "surrogateescape"))
            for number in count(1):
                if not (line := text.readline(LONGEST_LINE + 1)):
                    return
                _check(line, path, number, encoding)
                yield line.removeprefix("\ufeff")  # Joined files have one at each seam.
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise UsageError(f"{path}: truncated or damaged after line {number}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _encoding_of(path: Path, start: bytes, given: str | None) -> str:
    for magic, kind in _OTHER_ARCHIVES.items():
        if start.startswith(magic):
            raise UsageError(f"{path}: this is {kind}")
    for bom, encoding in _BOMS.items():
        if start.startswith(bom):
            return encoding
    if given:
        try:
            b"a".decode(given, "replace")
        except LookupError:
            raise UsageError(f"unknown encoding {given!r}; try cp1252 or latin-1") from None
        return given
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and not min(even, odd):
        return "utf-16-be" if even else "utf-16-le"
    return "utf-8"


def _check(line: str, path: Path, number: int, encoding: str) -> None:
    if "\0" in line:
        raise UsageError(f"{path}, line {number}: it holds a NUL, so this is not a text file")
    if len(line) > LONGEST_LINE:
        raise UsageError(
            f"{path}, line {number}: it is over the limit of {LONGEST_LINE:,} characters"
        )
    if not line.isascii() and (found := _UNDECODED.search(line)):
        raise UsageError(
            f"{path}, line {number}: byte {ord(found[0]) - 0xDC00:#x} is not {encoding}; "
            "name the file's encoding, as in --set encoding=cp1252"
        )
