"""Tells from its header whether an audio or video file ends early.

Decoders disagree on such a file, and mostly deliver what is left of it without a word.
"""

import os
from pathlib import Path
from typing import BinaryIO

from ..errors import UsageError

_UNKNOWN_RIFF_SIZE = 0x7FFF0000
"""A program that writes to a pipe cannot go back to the header, and puts this or more there."""
_MATROSKA = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def refuse_truncated(path: Path) -> None:
    """Raise `UsageError` for a WAV, AIFF, AVI, MP4 or Matroska file that is not whole."""
    with path.open("rb", buffering=0) as file:
        head = file.read(128)
        size = file.seek(0, os.SEEK_END)
        promised = _mp4_size(file, size) if head[4:8] == b"ftyp" else _size_in(head)
    if not size:
        raise UsageError(f"{path}: it is empty")
    if size < promised:
        raise UsageError(f"{path}: it is truncated, at byte {size:,} of {promised:,} or more")


def _size_in(head: bytes) -> int:
    if head.startswith((b"RIFF", b"FORM")):
        # The size should leave out the first 8 bytes, but some programs count them.
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        return size if size < _UNKNOWN_RIFF_SIZE else 0
    _, _, rest = head.partition(_MATROSKA_SEGMENT)
    if not (head.startswith(_MATROSKA) and rest):
        return 0
    width = 9 - rest[0].bit_length()  # Leading zeros say how many bytes the size has.
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return 0 if size == unknown else len(head) - len(rest) + width + size


def _mp4_size(file: BinaryIO, size: int) -> int:
    """Return where the first box of frames ends. What follows it may be a maker's own trailer."""
    end = 0
    while end < size:
        file.seek(end)
        box = file.read(16)
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8:  # Zero stands for the rest of the file.
            return 0
        end += length
        if box[4:8] == b"mdat":
            break
    return end
