"""The audio and video cases, from their default files to their figures."""

import json
import sys

import pytest

import bench_lib
from bench_lib.backends import plan_of, prepare
from bench_lib.commands.audit.precheck import precheck
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.errors import UnsupportedError
from bench_lib.files import default_media
from bench_lib.runner.subjects import in_fresh_processes
from tests.media.saved import numbered, save_video, tone

IMAGES = [numbered(number) for number in range(40)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Recordings of 0.5 s at several rates, and videos that give 2 frames of a clip's 8."""
    import soundfile

    folder = tmp_path_factory.mktemp("media")
    for number in range(48):
        rate = (8000, 22_050, 48_000)[number % 3]
        soundfile.write(folder / f"{number}.wav", tone(0.5, rate, 300 + number), rate)
    save_video(folder / "a.mp4", IMAGES[:3])
    return folder


@pytest.mark.parametrize(("target", "package"), [("audio", "soundfile"), ("video", "av")])
def test_a_missing_decoder_is_the_reason_to_skip(monkeypatch, target, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UnsupportedError, match=f"{package} is not installed: pip install"):
        prepare(f"{target}/torch", {})


@pytest.mark.media
def test_a_torchcodec_that_cannot_load_is_the_reason_to_skip(tmp_path, monkeypatch):
    (tmp_path / "torchcodec.py").write_text("raise RuntimeError('Could not load libtorchcodec')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchcodec", raising=False)
    with pytest.raises(UnsupportedError, match="FFmpeg's shared libraries"):
        prepare("video/torch", {"decoder": "torchcodec"})


@pytest.mark.media
@pytest.mark.parametrize(
    ("label", "figure", "each"),
    [
        ("audio/torch[num_workers=1]", "audio_s_per_s", 0.5),
        ("audio/torch[ranks=2,bucket=true,batch_size=2]", "audio_s_per_s", 0.5),
        ("video/torch[size=32]", "frames_per_s", 2),
    ],
)
def test_the_rate_counts_what_was_delivered_without_padding(
    dlbench_here, folder, label, figure, each
):
    done = dlbench_here("run", label, "--set", f"path={folder}", "--budget", "0.3", "--json")
    [result] = json.loads(done.stdout)["results"]
    assert result["audited"], result["reason"]
    assert result[figure]["value"] == pytest.approx(
        each * result["samples_per_s"]["value"], rel=1e-4
    )
    assert [key for key in ("audio_s_per_s", "frames_per_s") if result[key]] == [figure]


@pytest.mark.media
@pytest.mark.parametrize("target", ["audio/accelerate", "video/accelerate"])
def test_accelerate_delivers_what_is_expected(launcher, folder, target):
    case = Case(target, {"path": str(folder)})
    assert precheck(in_fresh_processes(case, Options(0.1), launcher)).audited


@pytest.mark.media
def test_a_decoder_that_gives_the_wrong_frames_gets_no_figure(shared_servers, tmp_path):
    save_video(tmp_path / "a.mp4", IMAGES, times=[*range(20), *range(20, 100, 4)])
    result = bench_lib.measure("video/torch", {"path": str(tmp_path), "seek_mode": "approximate"})
    assert (result.status, result.samples_per_s) == ("invalid", None)
    assert "a.mp4" in result.reason


@pytest.mark.media
@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9", "av1"])
def test_the_default_videos_have_the_codec_and_keyframes_asked_for(monkeypatch, tmp_path, codec):
    import av

    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(default_media, "_VIDEOS", 1)
    monkeypatch.setattr(default_media, "_FRAMES", 40)
    plan, _ = plan_of("video/torch", {"codec": codec, "keyframe_distance": 16})
    with av.open(plan.storage.files[0]) as container:
        assert container.streams.video[0].codec.canonical_name == codec
        assert [n for n, frame in enumerate(container.decode()) if frame.key_frame] == [0, 16, 32]
    assert plan.check_decoder()


@pytest.mark.media
@pytest.mark.parametrize("codec", ["wav", "flac", "mp3"])
def test_the_default_audio_has_the_codec_and_rate_asked_for(monkeypatch, tmp_path, codec):
    import soundfile

    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(default_media, "_RECORDINGS", 2)
    plan, _ = plan_of("audio/torch", {"codec": codec, "stored_rate": 22_050})
    headers = list(map(soundfile.info, plan.storage.files))
    assert [(h.format.lower(), h.samplerate) for h in headers] == [(codec, 22_050)] * 2
    assert plan.check_decoder()
