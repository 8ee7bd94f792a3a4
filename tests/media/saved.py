"""Writes audio and video files whose every moment can be told from the others."""

from fractions import Fraction

import numpy as np

BITS = 10


def numbered(number, width=160, height=96):
    """A frame whose upper half shows its number in stripes. Its lower left is red."""
    image = np.zeros((height, width, 3), np.uint8)
    bits = [number >> bit & 1 for bit in range(BITS)]
    side = min(width, height)
    left = (width - side) // 2
    image[: height // 2, left : left + side] = (
        255 * np.take(bits, np.arange(side) * BITS // side)[:, None]
    )
    image[height // 2 :, : width // 2, 0] = 255
    return image


def numbers_of(clip):
    """Read the numbers of a delivered clip's frames."""
    size = clip.shape[-1]
    stripes = clip[:, 1, size // 4, [int((bit + 0.5) * size / BITS) for bit in range(BITS)]] > 127
    return [sum(int(on) << bit for bit, on in enumerate(frame)) for frame in stripes]


def save_video(path, images, codec="libx264", times=None, pixels="yuv420p", turn=0, **options):
    """`times` are in 30ths of a second. A player turns the frames by `turn` degrees."""
    import av

    defaults = {"preset": "veryfast", "sc_threshold": "0"} if codec == "libx264" else {}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, defaults | options)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = pixels
        if turn:
            stream.set_display_rotation(turn)
        for time, image in zip(times or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def tone(seconds, rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
