"""Audio and video loaders as people write them. Each takes a file, and returns one sample."""

import random
import subprocess
from functools import cache, lru_cache

import numpy as np
import torch
from torch.utils.data import DataLoader

from tests.slow import Rows

FRAMES = 8


def make(read, path, batch_size=4):
    globals()[read](path)  # Imports and caches would fill much of a test's short watch.
    return DataLoader(Rows(10_000, lambda _: globals()[read](path)), batch_size)


def start_in(frames):
    return random.randrange(frames // 2, frames - 2 * FRAMES)


def pyav_from_the_start(path):
    import av

    container = av.open(path)
    start = start_in(container.streams.video[0].frames)
    container.seek(0)
    frames = []
    for number, frame in enumerate(container.decode(video=0)):
        if number >= start:
            frames.append(frame.to_ndarray(format="rgb24"))
        if len(frames) == FRAMES:
            break
    return np.stack(frames)


def pyav_frames_from(container, number):
    stream = container.streams.video[0]
    pts = int(number / stream.average_rate / stream.time_base)
    container.seek(pts, stream=stream)
    return (frame for frame in container.decode(stream) if frame.pts >= pts)


@cache
def pyav_container(path):
    import av

    return av.open(path)


def pyav_seeking(path, **size):
    container = pyav_container(path)
    frames = pyav_frames_from(container, start_in(container.streams.video[0].frames))
    return np.stack([next(frames).to_ndarray(format="rgb24", **size) for _ in range(FRAMES)])


def pyav_shrinking(path):
    return pyav_seeking(path, width=48, height=48, interpolation="POINT")


def pyav_seeking_each_frame(path):
    container = pyav_container(path)
    start = start_in(container.streams.video[0].frames)
    frames = [next(pyav_frames_from(container, start + 2 * n)) for n in range(FRAMES)]
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])


def opencv_all_frames(path):
    import cv2

    capture = cv2.VideoCapture(path)
    frames = []
    while (read := capture.read())[0]:
        frames.append(read[1])
    start = start_in(len(frames))
    return np.stack(frames[start : start + FRAMES])


def opencv_seeking(path, each_frame=False):
    import cv2

    capture = cv2.VideoCapture(path)
    start = start_in(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
    frames = []
    for number in range(start, start + FRAMES):
        if each_frame or number == start:
            capture.set(cv2.CAP_PROP_POS_FRAMES, number)
        frames.append(capture.read()[1])
    return np.stack(frames)


def opencv_seeking_each_frame(path):
    return opencv_seeking(path, each_frame=True)


@lru_cache(maxsize=4)
def torchcodec_decoder(path, seek_mode="exact"):
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, seek_mode=seek_mode)


def torchcodec_all_frames(path):
    frames = torchcodec_decoder(path)[:]
    start = start_in(len(frames))
    return frames[start : start + FRAMES].clone()


def torchcodec_clip(path):
    decoder = torchcodec_decoder(path)
    start = start_in(len(decoder))
    return decoder.get_frames_at(list(range(start, start + 2 * FRAMES, 2))).data


def torchcodec_approximate(path):
    decoder = torchcodec_decoder.__wrapped__(path, "approximate")
    start = start_in(len(decoder))
    return decoder[start : start + FRAMES]


def torchcodec_opening(path):
    return torchcodec_decoder.__wrapped__(path)[:2]


def torchcodec_kept_open(path):
    return torchcodec_decoder(path)[:2]


def soundfile_whole(path):
    import soundfile

    return soundfile.read(path, dtype="float32")[0]


def soundfile_then_crop(path):
    samples = soundfile_whole(path)
    start = random.randrange(len(samples) - 16_000)
    return samples[start : start + 16_000]


def soundfile_crop(path):
    import soundfile

    start = random.randrange(soundfile.info(path).frames - 16_000)
    return soundfile.read(path, 16_000, start, dtype="float32")[0]


def torchcodec_then_crop(path):
    from torchcodec.decoders import AudioDecoder

    return AudioDecoder(path).get_all_samples().data[:, :16_000].clone()


def resampled(path):
    import soundfile
    from scipy.signal import resample_poly

    samples, rate = soundfile.read(path, dtype="float32")
    return samples if rate == 16_000 else resample_poly(samples, 16_000, rate)


def spectrogram(path):
    """Both fields are as long as a short waveform."""
    samples = torch.from_numpy(soundfile_whole(path))
    bands = torch.stft(samples, 24, 160, window=torch.hann_window(24), return_complex=True)
    return {"features": bands.abs(), "input_ids": torch.arange(4096)}


def through_ffmpeg(path):
    command = ["ffmpeg", "-nostdin", "-i", path, "-f", "f32le", "-ar", "16000", "-"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return np.frombuffer(output, np.float32).copy()
