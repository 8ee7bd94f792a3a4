"""Decodes JPEG, PNG and WebP to RGB: whole as the stock recipe does, or only what a crop needs."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UsageError
from .crops import Header, Pixels, reduced

try:
    import simplejpeg
except ImportError:
    simplejpeg = None

MOST_PIXELS = 80_000_000
"""Pillow takes 89 million for an attack. Decoded, this many are 240 MB in each worker."""
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also rewrites the tags, and a bad one stops it."""
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
"""Scraped collections hold the last two under the name of a JPEG."""
_JPEG = ("JPEG", "MPO")
_BASELINE_FRAMES = {"RGB": b"\xff\xc0\0\x11\x08", "L": b"\xff\xc0\0\x0b\x08"}
"""By mode, the bytes that come before the height and width in a baseline JPEG."""
_PLAIN_MARKERS = {bytes([0xFF, code]) for code in b"\xc0\xc2\xc4\xdb\xdd\xe0\xe2\xfe"}
"""Frames, tables, JFIF, a colour profile and comments: the parts that hold no orientation."""
_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"
_BLOCK_ROWS = 16
"""The tallest usual block of a JPEG. A row's colours also draw on the block below it."""


def decoded(data: bytes, name: object) -> Image.Image:
    """Decode a whole image to upright RGB, whatever it was saved as."""
    with quietly(), _naming(name):
        image = _opened(io.BytesIO(data))
        image.load()
        turn = _UPRIGHT.get(_orientation(image))
        return _as_rgb(image if turn is None else image.transpose(turn))


def quietly() -> AbstractContextManager[None]:
    """Hide Pillow's warnings of large sizes and bad tags. Only one thread may enter it."""
    return warnings.catch_warnings(action="ignore")


def stored_size(file: BinaryIO, name: object) -> tuple[int, int]:
    """Return the width and height of an image, from the start of its file alone."""
    with _naming(name):
        return _opened(file).size


class Encoded:
    """The bytes of an image, whose pixels are given as they are stored: not yet turned upright."""

    def __init__(self, data: bytes, name: object) -> None:
        self._data = data
        self._name = name
        with _naming(name):
            self._other: Image.Image | None = None
            if plain := _plain_jpeg(data):
                self.header, self._mode = plain
                return
            image = _opened(io.BytesIO(data))
            if image.format not in _JPEG:
                image.load()  # Its tags may follow its pixels.
                self._other = image
        self.header = Header(*image.size, _orientation(image))
        self._mode = image.mode

    def pixels(self, reduction: int, rows: int) -> Pixels:
        """Return at least the first `rows` of the image at 1, 1/2, 1/4 or 1/8 of its scale."""
        with _naming(self._name):
            if self._other:
                return np.array(_as_rgb(self._other).reduce(reduction))
            if simplejpeg and self._mode in _BASELINE_FRAMES:
                with suppress(ValueError):  # Pillow decides whether an odd file is a broken one.
                    return self._by_simplejpeg(reduction, rows)
            image = _opened(io.BytesIO(self._data))
            image.draft(None, (image.width // reduction, image.height // reduction))
            return np.array(_as_rgb(image))

    def _by_simplejpeg(self, reduction: int, rows: int) -> Pixels:
        data = self._data
        width, height, _ = self.header
        wanted = rows * reduction + _BLOCK_ROWS
        wanted += -wanted % _BLOCK_ROWS
        frame = _BASELINE_FRAMES[self._mode]
        if wanted < height and data.endswith(_END_OF_IMAGE):
            # No Python binding stops early, but the decoder does if the header claims fewer rows.
            simplejpeg.decode_jpeg_header(data)
            whole, cut = (frame + struct.pack(">2H", each, width) for each in (height, wanted))
            data = data.replace(whole, cut, 1)
        is_whole = data is self._data
        shape = reduced(height if is_whole else wanted, reduction), reduced(width, reduction)
        # It would complain of the rows that are left over. Pillow too lets such complaints pass.
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, min_height=shape[0], min_width=shape[1], strict=is_whole
        )
        if pixels.shape[:2] != shape:
            raise ValueError("it chose another scale, as it may for an image of a few pixels")
        return pixels


def _plain_jpeg(data: bytes) -> tuple[Header, str] | None:
    """Return the header and mode of a JPEG without tags, in a twentieth of Pillow's time."""
    if not simplejpeg:
        return None
    place = 2
    while (marker := data[place : place + 2]) in _PLAIN_MARKERS:
        place += 2 + int.from_bytes(data[place + 2 : place + 4])
    with suppress(ValueError, KeyError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if marker == _START_OF_SCAN and width * height <= MOST_PIXELS:
            return Header(width, height, 1), {"YCbCr": "RGB", "Gray": "L"}[colours]
    return None


def _opened(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _naming(name: object) -> Iterator[None]:
    """Turn whatever Pillow raises for a bad file into one line that names it."""
    try:
        yield
    except Image.DecompressionBombError:
        raise UsageError(f"{name}: it is over the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UsageError(f"{name}: its first bytes are not those of JPEG, PNG or WebP") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{name}: its bytes are damaged: {error}") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(orientation) if orientation in _UPRIGHT else 1
    except Exception:  # Damaged tags raise many kinds, and leave the pixels as they are.
        return 1
