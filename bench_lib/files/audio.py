"""Decodes an audio file to mono at a given rate, with soundfile, PyAV or torchcodec."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from ..system.cache import built_once, digest
from .media_folder import reading

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff")
"""What all three decoders read."""
Waveform: TypeAlias = NDArray[np.float32]
_Decoded: TypeAlias = tuple[Waveform, int]
"""A row for each channel, and their sample rate."""

SLACK_S = 0.1
"""Decoders may differ by a codec's delay and its last frame, which are shorter than this."""
_MOST_TRAILING_BYTES = 4096
"""More than the last frame of an MP3 and the tags that usually follow it."""


@dataclass(frozen=True)
class AudioReader:
    decoder: str
    sample_rate: int
    max_seconds: float
    resampler: str = "soxr"

    def __call__(self, path: Path) -> Waveform:
        """Return the mean of the file's channels, for up to `max_seconds`."""
        decode = {"soundfile": _soundfile, "pyav": _pyav, "torchcodec": _torchcodec}[self.decoder]
        by_ffmpeg = self.sample_rate if self.resampler == "ffmpeg" else None
        with reading(path, self.decoder):
            channels, rate = decode(path, self.max_seconds, by_ffmpeg)
        if not channels.size:
            raise UsageError(f"{path}: it holds no audio")
        first, *others = channels[:, : round(self.max_seconds * rate)]
        # FFmpeg's own mix-down is louder than the mean, so the decoders would differ.
        mono: Waveform = sum(others, first) / len(channels) if others else first
        if rate != self.sample_rate:
            import soxr

            mono = soxr.resample(mono, rate, self.sample_rate)
        return mono


def seconds_and_rates(files: Sequence[Path]) -> NDArray[np.float64]:
    """Return a row of lengths and a row of sample rates. The files' headers are read once."""
    import av  # It opens whatever the other decoders do.

    def header(path: Path) -> tuple[float, int]:
        with reading(path, "pyav"), av.open(path, metadata_errors="ignore") as container:
            return (container.duration or 0) / av.time_base, _stream(container, path).rate

    def build(folder: Path) -> None:
        np.save(folder / "headers.npy", np.transpose(list(map(header, files))))

    name = f"audio-headers-2-{digest(filter(Path.exists, files), len(files))}"
    found: NDArray[np.float64] = np.load(built_once(name, build) / "headers.npy")
    return found


def _soundfile(path: Path, seconds: float, _: int | None) -> _Decoded:
    import soundfile

    with (
        path.open("rb", buffering=0) as raw,
        soundfile.SoundFile(raw.fileno(), closefd=False) as file,
    ):
        wanted = round(seconds * file.samplerate)
        samples = file.read(wanted, "float32", always_2d=True)
        # It stops at the length that it guessed, if the header of an MP3 gives none.
        guessed = file.format == "MP3" and file.bitrate_mode != "VARIABLE"
        if guessed and len(samples) < wanted and len(raw.read()) > _MOST_TRAILING_BYTES:
            raise ValueError("it stops before the end of an MP3 that does not state its length")
        return samples.T, file.samplerate


def _pyav(path: Path, seconds: float, rate: int | None) -> _Decoded:
    import av

    with av.open(path, metadata_errors="ignore") as container:
        stream = _stream(container, path)
        decoded = av.AudioFifo()  # One long frame is converted sooner than many short ones.
        for frame in container.decode(stream):
            frame.pts = None
            decoded.write(frame)
            if decoded.samples >= seconds * frame.rate:
                break
        rate = rate or stream.rate
    resampler = av.AudioResampler("fltp", rate=rate)
    frames = resampler.resample(decoded.read()) + resampler.resample(None)
    if not frames:
        return np.empty((1, 0), np.float32), rate
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1), rate


def _stream(container: Any, path: Path) -> Any:
    if not container.streams.audio:
        raise UsageError(f"{path}: it holds no audio")
    return container.streams.audio[0]


def _torchcodec(path: Path, seconds: float, rate: int | None) -> _Decoded:
    from torchcodec.decoders import AudioDecoder

    decoder = AudioDecoder(path, sample_rate=rate)
    header = decoder.metadata
    start_s = header.begin_stream_seconds or 0  # An MP3 starts after its encoder's delay.
    samples = decoder.get_samples_played_in_range(stop_seconds=start_s + seconds)
    # It loses most of an ADPCM file. The length of an MP3 may be a guess, and that of Opus counts
    # from zero even if the file starts later.
    promised_s = min((header.duration_seconds_from_header or 0) - start_s, seconds)
    if header.codec != "mp3" and samples.duration_seconds < promised_s - SLACK_S:
        raise ValueError(f"it gives {samples.duration_seconds:.2f} s of {promised_s:.2f} s")
    return samples.data.numpy(), samples.sample_rate
