"""Seeded audio and video files, for the workloads that are given no path."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..system.cache import built_once

_RECORDINGS = 256
_MP3_RATES = 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000
_VIDEOS = 8
_FRAMES = 300
_WIDTH, _HEIGHT = 456, 256
"""Kinetics as it is usually stored: 10 seconds at 30 frames a second, with a short side of 256."""
_BITS_PER_S = 600_000
"""The same for every codec and keyframe distance, so that the files are about as large."""
_ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "sc_threshold": "0"}),
    "hevc": ("libx265", {"preset": "superfast", "x265-params": "scenecut=0:log-level=none"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "7"}),
    "av1": ("libsvtav1", {"preset": "10"}),
}


def default_audio(codec: str, rate: int) -> Path:
    """Return a folder of mono recordings of 1 to 15 s, whose lengths are spread as speech is."""
    import soundfile

    if not soundfile.check_format(codec):
        raise UnsupportedError(f"this build of soundfile cannot write {codec}")
    if codec == "mp3" and rate not in _MP3_RATES:
        raise UnsupportedError(f"MP3 has no sample rate of {rate}")

    def build(folder: Path) -> None:
        for index in range(_RECORDINGS):
            generator = np.random.default_rng(index)
            seconds = np.clip(generator.lognormal(np.log(3), 0.7), 1, 15)
            times = np.arange(round(seconds * rate), dtype=np.float32) / rate
            pitch = 2 * np.pi * generator.uniform(90, 250) * (times + np.sin(5 * times) / 50)
            voice = sum(np.sin(overtone * pitch) / overtone for overtone in range(1, 6))
            syllables = np.sin(generator.uniform(8, 14) * times) ** 2
            hiss = generator.standard_normal(len(times), np.float32)
            samples = 0.2 * syllables * voice + 0.005 * hiss
            soundfile.write(folder / f"{index:03}.{codec}", samples, rate)

    return built_once(f"audio-1-{codec}-{rate}", build)


def default_videos(codec: str, keyframe_distance: int) -> Path:
    """Return a folder of MP4 files, in each of which a grainy scene pans behind a moving patch."""
    import av

    encoder, options = _ENCODERS[codec]
    if encoder not in av.codecs_available:
        raise UnsupportedError(f"this build of PyAV cannot write {codec}: it lacks {encoder}")
    distance = {"g": str(keyframe_distance), "keyint_min": str(keyframe_distance)}

    def build(folder: Path) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # The AV1 encoder prints all its settings.
        for index in range(_VIDEOS):
            scene = _scene(np.random.default_rng(index))
            with av.open(folder / f"{index}.mp4", "w") as container:
                stream: Any = container.add_stream(encoder, 30, options | distance)
                stream.width, stream.height, stream.bit_rate = _WIDTH, _HEIGHT, _BITS_PER_S
                for n in range(_FRAMES):
                    image = scene[n // 2 : n // 2 + _HEIGHT, n : n + _WIDTH].copy()
                    image[80:176, n : n + 96] = scene[n : n + 96, -96:]
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
                container.mux(stream.encode())

    return built_once(f"video-1-{codec}-{keyframe_distance}", build)


def _scene(generator: np.random.Generator) -> Any:
    import av

    width, height = _WIDTH + _FRAMES, _HEIGHT + _FRAMES
    coarse = av.VideoFrame.from_ndarray(generator.integers(224, size=(24, 32, 3), dtype=np.uint8))
    grain = generator.integers(32, size=(height, width, 1), dtype=np.uint8)
    return coarse.to_ndarray(width=width, height=height) + grain
