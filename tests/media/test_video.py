"""The video workload, on files as people save them."""

import gc
import os
import pickle

import numpy as np
import pytest
import torch

from bench_lib.backends import plan_of, prepare
from bench_lib.errors import InvalidError, UsageError
from bench_lib.files import video
from tests.media.saved import numbered, numbers_of, save_video

pytestmark = pytest.mark.media
each_decoder = pytest.mark.parametrize("decoder", ["pyav", "torchcodec"])
IMAGES = [numbered(number) for number in range(60)]
UNEVEN = [*range(30), *range(30, 150, 4)]
SMALL = {"frames": 4, "stride": 3, "size": 80, "clips_per_video": 50, "shuffle": False}


def clips(folder, **settings):
    plan, _ = plan_of("video/torch", {"path": str(folder)} | SMALL | settings)
    return plan


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    save_video(folder / "plain.mp4", IMAGES, g="25")
    save_video(folder / "open-gop.MOV", IMAGES, g="10", **{"x264-params": "open-gop=1:b-adapt=0"})
    save_video(folder / "variable-rate.mp4", IMAGES, times=UNEVEN, g="25")
    save_video(folder / "late-start.mkv", IMAGES, times=range(90, 150), g="25")
    save_video(folder / "ten-bit.mp4", IMAGES, pixels="yuv420p10le", g="25")
    save_video(folder / "phone.mp4", [np.rot90(image) for image in IMAGES], turn=-90, g="25")
    save_video(folder / "web.webm", IMAGES, "libvpx-vp9", deadline="realtime", g="25")
    save_video(folder / "old.avi", IMAGES, "mpeg4")
    (folder / "._plain.mp4").write_text("no video")
    return folder


@each_decoder
@pytest.mark.parametrize("open_decoders", [0, 2])
def test_every_clip_holds_the_right_frames_upright(kinds, decoder, open_decoders):
    plan = clips(kinds, decoder=decoder, open_decoders=open_decoders)
    dataset = plan.dataset()
    assert len(dataset) == 8 * 50
    for index in reversed(range(0, len(dataset), 3)):
        clip = dataset[index]["video"]
        first, *_ = numbers = numbers_of(clip)
        # Each of the 50 clips starts in its own part of the 51 places.
        assert first - index % 50 in (0, 1), dataset.files[index // 50]
        assert numbers == [first, first + 3, first + 6, first + 9]
        assert clip[0, :, 60, 10].tolist() == pytest.approx([255, 0, 0], abs=25)
    assert plan.check_decoder()


@pytest.mark.parametrize(
    ("name", "seek_mode"), [("a.avi", "exact"), ("a.avi", "approximate"), ("a.ts", "exact")]
)
def test_pyav_finds_the_frames_of_files_that_are_hard_to_seek_in(tmp_path, name, seek_mode):
    """UCF101 is AVI with B-frames, and a download of a stream is often MPEG-TS named .mp4."""
    save_video(tmp_path / name, IMAGES, g="25")
    (tmp_path / name).rename(tmp_path / "a.mp4")
    plan = clips(tmp_path, seek_mode=seek_mode, open_decoders=1)
    for index, sample in zip(range(50), plan.dataset(), strict=False):
        first, *_ = numbers = numbers_of(sample["video"])
        assert abs(first - index) <= 2 and numbers == [first, first + 3, first + 6, first + 9]
    assert plan.check_decoder()


@each_decoder
def test_a_sound_file_that_misleads_a_decoder_fails_only_that_case(kinds, tmp_path, decoder):
    """Its header gives the time at which it ends as its length."""
    (tmp_path / "a.mkv").symlink_to(kinds / "late-start.mkv")
    with pytest.raises(InvalidError, match=rf"a\.mkv: {decoder} with seek_mode=approximate"):
        clips(tmp_path, decoder=decoder, seek_mode="approximate").check_decoder()


def test_a_video_that_changes_size_is_named(tmp_path):
    wider = [np.concatenate([image, image], axis=1) for image in IMAGES]
    save_video(tmp_path / "1.ts", IMAGES)
    save_video(tmp_path / "2.ts", wider, times=range(60, 120))
    (tmp_path / "a.mp4").write_bytes(b"".join((tmp_path / f"{n}.ts").read_bytes() for n in "12"))
    with pytest.raises(UsageError, match=r"a\.mp4: .* its frames change size"):
        clips(tmp_path).check_decoder()


@each_decoder
def test_a_short_video_repeats_its_last_frame_which_is_not_counted(tmp_path, decoder):
    save_video(tmp_path / "a.mp4", IMAGES[:5])
    plan = clips(tmp_path, decoder=decoder)
    sample = plan.dataset()[49]
    assert (numbers_of(sample["video"]), sample["length"]) == ([0, 3, 3, 3], 2)
    assert plan.check_decoder()


@each_decoder
def test_the_check_finds_that_a_variable_rate_misleads_an_approximate_seek(tmp_path, decoder):
    save_video(tmp_path / "a.mp4", IMAGES, g="25")
    assert clips(tmp_path, decoder=decoder, seek_mode="approximate").check_decoder()
    save_video(tmp_path / "b.mp4", IMAGES, times=UNEVEN, g="25")
    with pytest.raises(InvalidError, match=r"wrong-content: .*b\.mp4"):
        clips(tmp_path, decoder=decoder, seek_mode="approximate").check_decoder()


def test_the_check_finds_a_clip_that_is_one_frame_off(tmp_path, monkeypatch):
    save_video(tmp_path / "a.mp4", IMAGES)
    read = video.PyavVideo.read
    monkeypatch.setattr(video.PyavVideo, "read", lambda v, r: read(v, [n - 1 for n in r]))
    with pytest.raises(InvalidError, match="is not that frame"):
        clips(tmp_path).check_decoder()


@each_decoder
@pytest.mark.parametrize("name", ["plain.mp4", "late-start.mkv", "web.webm", "old.avi"])
def test_a_truncated_file_is_named(kinds, tmp_path, decoder, name):
    data = (kinds / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(UsageError, match=f"{name}: it is truncated, at byte"):
        clips(tmp_path, decoder=decoder).dataset()[0]


@each_decoder
def test_what_is_no_video_is_named(tmp_path, decoder):
    (tmp_path / "a.mp4").write_text("<html>404</html>")
    (tmp_path / "b.mp4").symlink_to("gone.mp4")
    dataset = clips(tmp_path, decoder=decoder).dataset()
    with pytest.raises(UsageError, match=rf"a\.mp4: {decoder} .* cannot read it: .*Invalid data"):
        dataset[0]
    with pytest.raises(UsageError, match=r"b\.mp4: it is a broken link"):
        dataset[50]


@each_decoder
@pytest.mark.parametrize("most", [0, 3])
def test_no_more_decoders_stay_open_than_were_asked_for(kinds, decoder, most):
    def open_files():
        targets = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        return sum(target.startswith(str(kinds)) for target in targets)

    gc.collect()
    before = open_files()
    dataset = clips(kinds, decoder=decoder, open_decoders=most).dataset()
    for index in range(0, len(dataset), 25):
        dataset[index]
    assert open_files() - before == most
    torch.testing.assert_close(pickle.loads(pickle.dumps(dataset))[399], dataset[399])


@each_decoder
def test_workers_do_not_share_the_decoders_of_their_parent(kinds, decoder):
    settings = {"path": str(kinds), "decoder": decoder, "open_decoders": 8, "num_workers": 2}
    loader = prepare("video/torch", SMALL | settings | {"clips_per_video": 4})()
    dataset = loader.loader.dataset
    expected = torch.stack([dataset[index]["video"] for index in range(len(dataset))])
    assert torch.equal(torch.cat([batch["video"] for batch in loader]), expected)
