"""Reads frames of a video file by their numbers, with PyAV or torchcodec.

Frames are upright RGB, as uint8 of shape (frames, height, width, 3).
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
Frames: TypeAlias = NDArray[np.uint8]

_MOST_B_FRAMES = 16
"""A seek may land on a keyframe that is shown this many frames after those stored behind it."""


class Video(Protocol):
    """An open file."""

    def __len__(self) -> int: ...
    def read(self, numbers: range) -> Frames: ...
    def close(self) -> None: ...


class PyavVideo:
    """Seeks to the keyframe before a clip, and converts only the frames that are wanted."""

    def __init__(self, path: Path, seek_mode: str) -> None:
        self._container, self._stream = _opened(path)
        self._times: Sequence[float]
        """When each frame is shown, in the stream's own unit."""
        # AVI stores no such times, and FFmpeg guesses those of B-frames out of order. Frames leave
        # the decoder in order, though, with the `dts` of the packet that went in last.
        is_avi = self._container.format.name == "avi"
        self._time_of = attrgetter("dts" if is_avi else "pts")
        first = [time for time, _ in islice(self._timed(), 1)] if is_avi else []
        self._slack = 0.0
        if seek_mode == "exact":
            self._times = first + self._scanned()
        else:
            self._times, self._slack = self._estimated(min(first, default=-inf))

    def __len__(self) -> int:
        return len(self._times)

    def read(self, numbers: range) -> Frames:
        timed = self._from(numbers[0])
        images = []
        for number in numbers:
            wanted = self._times[number]
            time, frame = next((t for t in timed if t[0] >= wanted - self._slack), (inf, None))
            if frame is None or (not self._slack and time != wanted):
                raise ValueError(f"its timestamps do not lead to frame {number:,}")
            images.append(upright(frame))
        return stacked(images)

    def close(self) -> None:
        self._container.close()

    def _from(self, number: int) -> Iterator[tuple[float, Any]]:
        """Return the frames from the keyframe before this one, with their times."""
        for time in (self._times[number], self._times[max(number - _MOST_B_FRAMES, 0)], 0):
            self._container.seek(int(time), stream=self._stream)
            first = next(timed := self._timed(), None)
            if first and first[0] <= self._times[number] + self._slack:
                return chain([first], timed)
        return iter(())

    def _timed(self) -> Iterator[tuple[float, Any]]:
        frames = self._container.decode(self._stream)
        return ((time, frame) for frame in frames if (time := self._time_of(frame)) is not None)

    def _scanned(self) -> list[int]:
        packets = (p for p in self._container.demux(self._stream) if p.size and not p.is_discard)
        return sorted(time for time in map(self._time_of, packets) if time is not None)

    def _estimated(self, first: float) -> tuple[Sequence[float], float]:
        stream = self._stream
        if not (stream.average_rate and (stream.duration or self._container.duration)):
            raise ValueError("its header gives no length or frame rate to seek by")
        step = float(1 / (stream.average_rate * stream.time_base))
        duration = stream.duration or self._container.duration / 1e6 / stream.time_base
        times = (stream.start_time or 0) + step * np.arange(round(duration / step))
        return times[times >= first].tolist(), step / 2


class TorchcodecVideo:
    def __init__(self, path: Path, seek_mode: str) -> None:
        from torchcodec.decoders import VideoDecoder

        self._decoder = VideoDecoder(path, dimension_order="NHWC", seek_mode=seek_mode)

    def __len__(self) -> int:
        return len(self._decoder)

    def read(self, numbers: range) -> Frames:
        frames: Frames = self._decoder[numbers.start : numbers.stop : numbers.step].numpy()
        return frames

    def close(self) -> None:
        del self._decoder


def frames_in_turn(path: Path) -> Iterator[Any]:
    """Yield PyAV's frames from the first on. With no seek, none can be mistaken for another."""
    container, stream = _opened(path)
    with container:
        yield from container.decode(stream)


def upright(frame: Any) -> Frames:
    """Return one of PyAV's frames in RGB, turned as a player would."""
    image: Frames = frame.to_ndarray(format="rgb24", threads=1)
    return np.rot90(image, round(frame.rotation / 90))


def stacked(images: Sequence[Any]) -> Frames:
    """Return the images as one array. A recording of a call or screen may change its size."""
    if len({image.shape for image in images}) > 1:
        raise ValueError("its frames change size; encode it again at one size")
    return np.stack(images)


def _opened(path: Path) -> tuple[Any, Any]:
    import av

    container = av.open(path, metadata_errors="ignore")
    stream = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:  # Cover art.
        raise UsageError(f"{path}: it holds no video")
    stream.thread_count = 1  # As torchcodec has it: a loader spreads the work by its workers.
    return container, stream
