"""Random clips from a folder of videos: seek, decode, crop the centre and resize."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import Dataset

from ..core.workload_settings import OWN_VIDEO
from ..errors import InvalidError, UsageError
from ..files import video
from ..files.default_media import default_videos
from ..files.media_folder import files_to_check, reading, require
from ..files.video import Frames, PyavVideo, TorchcodecVideo, Video
from .base import CaseSettings, WorkloadPlan
from .media import in_order, media_files

_CHECKED_FRAMES = 300
"""From the start of a file. They pass a keyframe at the encoders' usual distance of 250."""
_TOLERANCE = 3.0
"""The mean difference of a pixel, of 255. Versions of FFmpeg round colours apart by under 1."""
_ROUNDING = 0.5
"""By how much another frame must be the better match, since a still scene has many alike."""


class _OpenVideos(dict[Path, Video]):
    """One process's decoders, the last used at the end."""

    def __init__(self) -> None:
        self.pid = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenVideos, ()


@dataclass(repr=False)
class Clips(Dataset[dict[str, Any]]):
    """A clip's start follows from its index, so that every decoder gives the same frames."""

    files: Sequence[Path]
    settings: CaseSettings
    _open: _OpenVideos = field(default_factory=_OpenVideos)

    def __len__(self) -> int:
        return len(self.files) * int(self.settings["clips_per_video"])

    @property
    def decoder(self) -> str:
        return "{decoder} with seek_mode={seek_mode}".format_map(self.settings)

    def __getitem__(self, index: int) -> dict[str, Any]:
        settings = self.settings
        place, part = divmod(index, settings["clips_per_video"])
        # Each clip starts in its own part of the video.
        offset = random.Random(f"{settings['seed']}/{index}").random()
        share = (part + offset) / settings["clips_per_video"]
        _, frames = self.read(self.files[place], share)
        clip = _resized(frames, settings["size"])
        if missing := settings["frames"] - len(clip):
            clip = torch.cat([clip, clip[-1:].expand(missing, -1, -1, -1)])
        return {"video": clip, "length": len(frames), "index": index}

    def read(self, path: Path, share: float, within: int | None = None) -> tuple[range, Frames]:
        """Return the clip at `share` of the way through a file, or through its first frames."""
        stride = self.settings["stride"]
        span = (self.settings["frames"] - 1) * stride + 1
        with reading(path, self.decoder):
            opened = self._opened(path)
            count = min(len(opened), within or len(opened))
            if not count:
                raise UsageError(f"{path}: it holds no frame")
            start = int(share * max(count - span + 1, 0))
            numbers = range(start, min(start + span, count), stride)
            frames = opened.read(numbers)
        while len(self._open) > self.settings["open_decoders"]:
            self._open.pop(next(iter(self._open))).close()
        return numbers, frames

    def _opened(self, path: Path) -> Video:
        if self._open.pid != os.getpid():  # A forked decoder shares its place in the file.
            self._open = _OpenVideos()
        opened = self._open.pop(path, None)
        if opened is None:
            kind = PyavVideo if self.settings["decoder"] == "pyav" else TorchcodecVideo
            opened = kind(path, self.settings["seek_mode"])
        self._open[path] = opened
        return opened


def plan(settings: CaseSettings) -> WorkloadPlan:
    require("av", settings["decoder"])
    default = partial(default_videos, settings["codec"], settings["keyframe_distance"])
    storage = media_files(settings, video.SUFFIXES, default, OWN_VIDEO)
    storage.length_unit = "frames", 1.0
    clips = partial(Clips, storage.files, settings)
    unordered = WorkloadPlan(
        clips, most_checked=256, storage=storage, check_decoder=lambda: _check_decoder(clips())
    )
    return in_order(unordered, settings, len(clips()))


def _resized(frames: Frames, size: int) -> Tensor:
    height, width = frames.shape[1:3]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = torch.from_numpy(frames)[:, top : top + side, left : left + side].contiguous()
    resized: Tensor = interpolate(square.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
    return resized


def _check_decoder(clips: Clips) -> bool:
    """Hold the clips that seeking finds in a few files against their frames decoded in turn."""
    for path in files_to_check(clips.files):
        with reading(path, "pyav"):
            in_turn = islice(video.frames_in_turn(path), _CHECKED_FRAMES)
            expected = video.stacked([_thumbnail(video.upright(frame)) for frame in in_turn])
        for share in (0.999, 0.5):  # The second seeks backwards, if decoders are kept open.
            try:
                numbers, frames = clips.read(path, share, _CHECKED_FRAMES)
            except UsageError as error:  # The file is sound, so other cases go on.
                raise InvalidError(f"wrong-content: {error}") from None
            for number, frame in zip(numbers, frames, strict=True):
                if not _is_frame(_thumbnail(frame), number, expected):
                    raise InvalidError(
                        f"wrong-content: {path}: what {clips.decoder} finds as frame {number} "
                        "is not that frame of the file, decoded from its start"
                    )
    return True


def _thumbnail(image: Frames) -> Any:
    step = max(min(image.shape[:2]) // 48, 1)
    return image[::step, ::step].astype(np.int16)


def _is_frame(image: Any, number: int, expected: Any) -> bool:
    if number >= len(expected) or image.shape != expected.shape[1:]:
        return False
    errors = np.abs(expected - image).mean(axis=(1, 2, 3))
    return bool(errors[number] <= min(errors.min() + _ROUNDING, _TOLERANCE))
