"""Speech training's recipe on a folder of recordings: decode, mix to mono, resample and pad."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ..core.workload_settings import OWN_AUDIO
from ..errors import InvalidError, UnsupportedError, UsageError
from ..files.audio import SLACK_S, SUFFIXES, AudioReader, Waveform, seconds_and_rates
from ..files.default_media import default_audio
from ..files.media_folder import files_to_check, require
from .base import CaseSettings, WorkloadPlan
from .media import in_order, media_files

_BANDS = 20
_CLEAN_BANDS = 16
"""Resamplers differ by design near the highest frequency, in the bands above these."""
_TOLERANCE = 0.05
"""Sound decoders differ by under 1%. A lost channel or a wrong gain makes 20% or more."""
_SILENCE = 1e-4
"""A few steps of 16-bit audio, below which rounding is all that differs."""


@dataclass(frozen=True, repr=False)
class Recordings(Dataset[Tensor]):
    files: Sequence[Path]
    reader: AudioReader

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        return torch.from_numpy(self.reader(self.files[index]))


def padded(waveforms: list[Tensor]) -> dict[str, Tensor]:
    lengths = torch.tensor([len(waveform) for waveform in waveforms])
    return {"audio": pad_sequence(waveforms, batch_first=True), "length": lengths}


def plan(settings: CaseSettings) -> WorkloadPlan:
    reader = AudioReader(**{field.name: settings[field.name] for field in fields(AudioReader)})
    require("soundfile", "soxr", "av", reader.decoder)
    if reader.resampler == "ffmpeg" and reader.decoder == "soundfile":
        raise UnsupportedError("resampler=ffmpeg needs decoder=pyav or decoder=torchcodec")
    default = partial(default_audio, settings["codec"], settings["stored_rate"])
    storage = media_files(settings, SUFFIXES, default, OWN_AUDIO)
    storage.length_unit = "audio_s", 1 / reader.sample_rate
    files = storage.files
    if reader.resampler == "ffmpeg" and all(seconds_and_rates(files)[1] == reader.sample_rate):
        raise UnsupportedError("resampler has no effect: every file has that sample_rate already")
    lengths = seconds_and_rates(files)[0] if settings["bucket"] else None
    unordered = WorkloadPlan(
        lambda: Recordings(files, reader),
        padded,
        has_floats=True,
        most_checked=2048,
        storage=storage,
        check_decoder=partial(_check_decoder, files, reader),
    )
    return in_order(unordered, settings, len(files), lengths)


def _check_decoder(files: Sequence[Path], reader: AudioReader) -> bool:
    """Hold a few files against another decoder. Returns whether that one could read them all."""
    decoder = "soundfile" if reader.decoder == "pyav" else "pyav"
    other = replace(reader, decoder=decoder, resampler="soxr")
    compared = True
    for path in files_to_check(files):
        try:
            expected = other(path)
        except UsageError:
            reader(path)
            compared = False
            continue
        try:
            found = reader(path)
        except UsageError as error:  # The file is sound, so other cases go on.
            raise InvalidError(f"wrong-content: {error}; decoder={decoder} can") from None
        found_s, expected_s = len(found) / reader.sample_rate, len(expected) / reader.sample_rate
        if abs(found_s - expected_s) > SLACK_S or not _sound_alike(found, expected):
            raise InvalidError(
                f"wrong-content: {path}: the {found_s:.2f} s that {reader.decoder} gives are "
                f"not the {expected_s:.2f} s that {decoder} gives"
            )
    return compared


def _sound_alike(found: Waveform, expected: Waveform) -> bool:
    """Compare the loudness in each band of frequencies, which a codec's delay leaves as it is."""
    samples = max(min(len(found), len(expected)), 1)

    def loudness(waveform: Waveform) -> Any:
        power = np.abs(np.fft.rfft(waveform, samples) / samples) ** 2
        return np.sqrt([band.sum() for band in np.array_split(power, _BANDS)[:_CLEAN_BANDS]])

    error = np.linalg.norm(loudness(found) - loudness(expected))
    return bool(error <= _TOLERANCE * np.linalg.norm(loudness(expected)) + _SILENCE)
