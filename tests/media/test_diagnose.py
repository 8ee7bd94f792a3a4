"""`diagnose` names the usual causes of slow audio and video, and none for their sound twins."""

import numpy as np
import pytest

from bench_lib.commands.diagnose import diagnose, rules
from bench_lib.commands.diagnose.media_causes import media_cause
from bench_lib.commands.diagnose.profile import Profile
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.subjects import in_this_process
from tests.media import loaders
from tests.media.saved import save_video, tone

pytestmark = pytest.mark.media


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    import soundfile

    folder = tmp_path_factory.mktemp("media")
    generator = np.random.default_rng(0)
    scene = generator.integers(256, size=(144, 600, 3), dtype=np.uint8)
    images = [scene[:, n : n + 192] for n in range(240)]
    save_video(folder / "far.mp4", images, g="250")
    save_video(folder / "near.mp4", images, g="4", crf="35")
    save_video(folder / "long.mp4", [scene[:32, :32]] * 9000, g="4", preset="ultrafast")
    for name, seconds, rate in [
        ("long.flac", 60, 16_000),
        ("44k.wav", 10, 44_100),
        ("16k.wav", 10, 16_000),
        ("16k.mp3", 10, 16_000),
    ]:
        hiss = generator.normal(0, 0.01, seconds * rate)
        soundfile.write(folder / name, tone(seconds, rate) + hiss, rate)
    return folder


def profile_of(read, path):
    case = Case(f"{loaders.__file__}:make", {"read": read, "path": str(path)})
    return Profile(diagnose._profiled(in_this_process(case, Options(1)))[0], cores=2)


@pytest.mark.parametrize(
    ("read", "file", "advice"),
    [
        ("pyav_from_the_start", "near.mp4", "seek to it with container.seek"),
        ("opencv_all_frames", "near.mp4", "OpenCV decodes 964 frames for a batch, and 32 are"),
        ("torchcodec_all_frames", "near.mp4", "torchcodec decodes 960 frames for a batch, and 32"),
        ("pyav_seeking", "far.mp4", "closer keyframes"),
        ("opencv_seeking", "far.mp4", "closer keyframes"),
        ("torchcodec_clip", "far.mp4", "closer keyframes"),
        ("torchcodec_approximate", "far.mp4", "closer keyframes"),
        ("pyav_seeking_each_frame", "far.mp4", "PyAV seeks again for each frame"),
        ("opencv_seeking_each_frame", "near.mp4", "OpenCV seeks again for each frame"),
        ("torchcodec_opening", "long.mp4", "seek_mode='approximate'"),
        ("pyav_shrinking", "near.mp4", "frames of 192 x 144 pixels, and 48 x 48 are delivered"),
        ("soundfile_then_crop", "long.flac", "soundfile decodes 240 s of audio for a batch"),
        ("torchcodec_then_crop", "long.flac", "torchcodec decodes 240 s of audio for a batch"),
        ("resampled", "44k.wav", "resampled in every epoch"),
        ("soundfile_whole", "16k.mp3", "Decoding MP3"),
        ("through_ffmpeg", "16k.wav", "starts ffmpeg 4 times"),
    ],
)
def test_the_cause_is_in_a_finding(folder, read, file, advice):
    fixes = [found.fix for found in rules.candidates_of(profile_of(read, folder / file))]
    assert any(advice in fix for fix in fixes), fixes


@pytest.mark.parametrize(
    ("read", "file"),
    [
        ("pyav_seeking", "near.mp4"),
        ("opencv_seeking", "near.mp4"),
        ("torchcodec_clip", "near.mp4"),
        ("torchcodec_kept_open", "long.mp4"),
        ("soundfile_crop", "long.flac"),
        ("spectrogram", "long.flac"),
        ("resampled", "16k.wav"),
    ],
)
def test_a_sound_twin_gets_no_such_advice(folder, read, file):
    profile = profile_of(read, folder / file)
    assert profile.raw.clues.video_library or profile.raw.clues.audio_library
    assert media_cause(profile, "fetch") is None
