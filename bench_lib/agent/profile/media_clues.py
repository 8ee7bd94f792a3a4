"""Counts what the decoders of audio and video do in one fetch, for `clues`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

_NEAR_FRAMES = 16
"""Decoding forward by so few frames is quicker than a seek, unless nearly all are keyframes."""
_USUAL_RATE = 16_000
"""Audio is seldom delivered at a lower rate, so resampling is not taken for a crop."""
_LOSSY = {"MPEG_LAYER_III": "MP3", "VORBIS": "Vorbis", "OPUS": "Opus"} | {
    "mp3": "MP3",
    "mp3float": "MP3",
    "vorbis": "Vorbis",
    "opus": "Opus",
    "aac": "AAC",
}
_PROGRAMS = ("ffmpeg", "ffprobe", "sox")
_OPENCV_POSITIONS = _MILLISECONDS, _FRAMES, _RATIO = 0, 1, 2
_OPENCV_SIZE = 3, 4
"""The numbers of OpenCV's `CAP_PROP_` constants."""
_OPENCV_RUN_UP = 16
"""OpenCV goes back this many frames in each seek, which no closer keyframe would spare."""
_TORCHCODEC_READS = (
    *("get_frame_at", "get_frames_at", "get_frames_in_range"),
    *("get_frame_played_at", "get_frames_played_at", "get_frames_played_in_range"),
)


class MediaSeen:
    """`keyframes` lasts from fetch to fetch. It holds those of one file, once that is scanned."""

    def __init__(self, keyframes: list[int]) -> None:
        self._keyframes = keyframes
        self._found: dict[str, Any] = {}
        self._sums: dict[str, float] = defaultdict(float)
        self._places: dict[int, float] = {}
        """By decoder, the number of the frame that it would decode next."""
        self._sought: dict[int, float] = {}

    def methods(self) -> list[tuple[str, str, str, Callable[..., None]]]:
        """Return each method to watch, by its module, class and name, with what notes a call."""
        codec = partial(self._listed, "torchcodec")
        return [
            ("av.container", "InputContainer", "seek", self._pyav_seek),
            ("av", "Packet", "decode", self._pyav_decode),
            ("av", "VideoFrame", "reformat", self._pyav_convert),
            ("cv2", "VideoCapture", "set", self._opencv_set),
            ("cv2", "VideoCapture", "read", self._opencv_read),
            ("cv2", "VideoCapture", "grab", self._opencv_read),
            ("decord", "VideoReader", "get_batch", partial(self._listed, "decord")),
            ("decord", "VideoReader", "__getitem__", self._decord_item),
            ("torchcodec.decoders", "VideoDecoder", "__init__", self._torchcodec_open),
            ("torchcodec.decoders", "VideoDecoder", "__getitem__", codec),
            *(("torchcodec.decoders", "VideoDecoder", name, codec) for name in _TORCHCODEC_READS),
            ("torchcodec.decoders", "AudioDecoder", "get_samples_played_in_range", self._samples),
            ("soundfile", "SoundFile", "read", self._soundfile_read),
            ("subprocess", "Popen", "__init__", self._program),
        ]

    def clues(self, fetch_s: float) -> dict[str, Any]:
        sums = self._sums
        found = dict(self._found)
        if "video_library" in found:
            if found["video_library"] == "OpenCV":  # It does not say what a seek decodes.
                as_frames = sums["seeking_s"] * sums["frames"] / (sums["reading_s"] or 1)
                sums["skipped"] = max(as_frames - _OPENCV_RUN_UP * sums["seeks"], 0)
            found |= {
                "video_frames": int(sums["frames"]),
                "video_share": min((sums["reading_s"] + sums["seeking_s"]) / fetch_s, 1.0),
                "seeking_share": min(sums["seeking_s"] / fetch_s, 1.0),
                "frames_per_seek": round(sums["skipped"] / (sums["seeks"] or 1)),
                "short_seeks": sums["short_seeks"] > sums["seeks"] / 2,
            }
        if "audio_library" in found:
            found |= {
                "audio_samples": int(sums["samples"]),
                "audio_s": sums["audio_s"],
                "audio_share": min(sums["hearing_s"] / fetch_s, 1.0),
            }
        if "program" in found:
            found["program_starts"] = int(sums["starts"])
        return found

    def _seek(self, decoder: Any, number: float, seconds: float) -> None:
        ahead = number - self._places.get(id(decoder), float("inf"))
        self._sums["seeks"] += 1
        self._sums["short_seeks"] += -1 <= ahead <= _NEAR_FRAMES
        self._sums["seeking_s"] += seconds

    def _frames(self, library: str, count: int, seconds: float, size: Iterable[float]) -> None:
        self._found |= {"video_library": library, "video_size": tuple(map(int, size))}
        self._sums["frames"] += count
        self._sums["reading_s"] += seconds

    def _audio(self, library: str, codec: str, samples: int, rate: int, seconds: float) -> None:
        self._found |= {"audio_library": library, "lossy_codec": _LOSSY.get(codec, "")}
        self._sums["audio_s"] += samples / rate
        self._sums["samples"] += samples / rate * min(rate, _USUAL_RATE)
        self._sums["hearing_s"] += seconds

    def _pyav_seek(self, container: Any, _: Any, arguments: Any, seconds: float) -> None:
        offset, *others = arguments
        unit = next((other.time_base for other in others if hasattr(other, "time_base")), 1e-6)
        number = float(offset * unit * container.streams.video[0].average_rate)
        self._seek(container, number, seconds)
        self._sought[id(container)] = number

    def _pyav_decode(self, packet: Any, frames: Any, _: Any, seconds: float) -> None:
        stream = packet.stream
        if stream.type == "audio":
            samples = sum(frame.samples for frame in frames)
            self._audio("PyAV", stream.codec_context.name, samples, stream.rate, seconds)
            return
        key = id(stream.container)
        size = stream.width, stream.height
        numbers = [float(frame.time * stream.average_rate) for frame in frames]
        if key in self._sought and all(number + 1 <= self._sought[key] for number in numbers):
            self._sums["skipped"] += len(frames)
            self._sums["seeking_s"] += seconds
            return
        self._sought.pop(key, None)
        self._frames("PyAV", len(frames), seconds, size)
        if numbers:
            self._places[key] = numbers[-1] + 1

    def _pyav_convert(self, _: Any, __: Any, ___: Any, seconds: float) -> None:
        self._sums["reading_s"] += seconds

    def _opencv_set(self, capture: Any, _: Any, arguments: Any, seconds: float) -> None:
        if arguments[0] in _OPENCV_POSITIONS:
            self._seek(capture, capture.get(_FRAMES), seconds)

    def _opencv_read(self, capture: Any, _: Any, __: Any, seconds: float) -> None:
        if capture.isOpened():
            self._frames("OpenCV", 1, seconds, map(capture.get, _OPENCV_SIZE))
            self._places[id(capture)] = capture.get(_FRAMES)

    def _torchcodec_open(self, decoder: Any, _: Any, arguments: Any, __: float) -> None:
        self._places.pop(id(decoder), None)
        if not self._keyframes and isinstance(arguments[0], str | Path):
            # Its approximate mode knows no keyframes, so one file's stand in for all.
            self._keyframes.append(0)
            self._keyframes[:] = type(decoder)(arguments[0])._get_key_frame_indices()

    def _decord_item(self, reader: Any, frame: Any, arguments: Any, seconds: float) -> None:
        if not isinstance(arguments[0], slice):  # That goes through `get_batch`.
            self._listed("decord", reader, frame, arguments, seconds)

    def _listed(
        self, library: str, decoder: Any, result: Any, arguments: Any, seconds: float
    ) -> None:
        """Note one call that seeks and decodes, and share its time out by the frames of each."""
        if library == "decord":
            numbers = _numbers(arguments[0], len(decoder))
            keyframes = decoder.get_key_indices()
            size = result.shape[-2], result.shape[-3]
        else:
            numbers, keyframes, size = self._of_torchcodec(decoder, result, arguments[0])
        skipped = passed = 0
        for number in sorted(numbers):
            place = self._places.get(id(decoder), -1)
            keyframe = keyframes[max(bisect_right(keyframes, number) - 1, 0)]
            way = int(number - (place if keyframe <= place <= number else keyframe))
            if 0 <= number - place <= _NEAR_FRAMES and place >= 0:
                passed += way
            else:
                skipped += way
                self._sums["seeks"] += 1
            self._places[id(decoder)] = number + 1
        seeking_s = seconds * skipped / (skipped + passed + len(numbers))
        self._sums["skipped"] += skipped
        self._sums["seeking_s"] += seeking_s
        self._frames(library, len(numbers), seconds - seeking_s, size)

    def _of_torchcodec(self, decoder: Any, result: Any, key: Any) -> tuple[Any, Any, Any]:
        header = decoder.metadata
        if hasattr(result, "pts_seconds"):
            times = result.pts_seconds
            times = [times] if isinstance(times, float) else times.tolist()
            numbers = {round((t - header.begin_stream_seconds) * header.average_fps) for t in times}
        else:
            numbers = set(_numbers(key, len(decoder)))
        scanned = header.num_frames_from_content is not None
        keyframes = decoder._get_key_frame_indices() if scanned else self._keyframes
        # Without any keyframes, no seek is held against it.
        known = list(map(int, keyframes)) or sorted(numbers)
        return numbers, known, (header.width, header.height)

    def _samples(self, decoder: Any, result: Any, _: Any, seconds: float) -> None:
        codec = decoder.metadata.codec
        self._audio("torchcodec", codec, result.data.shape[-1], result.sample_rate, seconds)

    def _soundfile_read(self, file: Any, result: Any, _: Any, seconds: float) -> None:
        self._audio("soundfile", file.subtype, len(result), file.samplerate, seconds)

    def _program(self, process: Any, *_: Any) -> None:
        words = process.args.split() if isinstance(process.args, str) else process.args
        if name := next((n for n in _PROGRAMS if Path(words[0]).name.startswith(n)), None):
            self._found["program"] = name
            self._sums["starts"] += 1


def _numbers(key: Any, frames: int) -> Sequence[int]:
    if isinstance(key, slice):
        return range(frames)[key]
    return [int(number) % frames for number in (key if hasattr(key, "__len__") else [key])]
