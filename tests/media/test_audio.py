"""The audio workload, on files as people save them."""

import numpy as np
import pytest
import torch

from bench_lib.backends import plan_of, prepare
from bench_lib.errors import InvalidError, UnsupportedError, UsageError
from bench_lib.files import audio
from tests.media.saved import tone

pytestmark = pytest.mark.media
DECODERS = [
    {"decoder": "soundfile"},
    {"decoder": "pyav"},
    {"decoder": "torchcodec"},
    {"decoder": "pyav", "resampler": "ffmpeg"},
    {"decoder": "torchcodec", "resampler": "ffmpeg"},
]
each_decoder = pytest.mark.parametrize("decoder", DECODERS, ids=lambda d: "-".join(d.values()))


def save(path, samples, rate, **options):
    import soundfile

    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def batches(folder, **settings):
    return list(prepare("audio/torch", {"path": str(folder), "shuffle": False} | settings)())


@each_decoder
def test_every_way_to_save_a_tone_gives_that_tone(tmp_path, decoder):
    def on_the_left(rate, channels=2):
        return np.outer(tone(0.5, rate), [1, 0.5, 0.75, 0.75, 0.75, 0.75][:channels]) / 0.75

    save(tmp_path / "8-bit.wav", tone(0.5, 11_025), 11_025, subtype="PCM_U8")
    save(tmp_path / "24-bit.WAV", on_the_left(44_100), 44_100, subtype="PCM_24")
    save(tmp_path / "float.wav", on_the_left(48_000, 6), 48_000, subtype="FLOAT")
    save(tmp_path / "phone.wav", tone(0.5, 8000), 8000, subtype="ULAW")
    save(tmp_path / "speaker" / "né [1].flac", on_the_left(96_000), 96_000, subtype="PCM_24")
    save(tmp_path / "as-is.aiff", tone(0.5, 16_000), 16_000)
    save(tmp_path / "lossy.Mp3", on_the_left(44_100), 44_100)
    save(tmp_path / "lossy.opus", tone(0.5, 48_000), 48_000, format="OGG", subtype="OPUS")
    for name in ("._lossy.mp3", ".DS_Store", "transcripts.txt"):
        (tmp_path / name).write_text("no audio")

    loader = prepare("audio/torch", {"path": str(tmp_path)} | decoder)()
    [batch] = loader
    assert batch["length"].tolist() == pytest.approx([8000] * 8, abs=2)
    inner = slice(1000, 7000)
    assert np.abs(batch["audio"][:, inner].numpy() - tone(0.5, 16_000)[inner]).max() < 0.04
    assert loader.dlbench_storage.notes == [
        "Files of other kinds were left out (1): transcripts.txt."
    ]


@each_decoder
def test_long_files_are_cut_and_short_ones_padded(tmp_path, decoder):
    save(tmp_path / "a.mp3", tone(3, 44_100), 44_100)
    save(tmp_path / "b.wav", tone(0.25, 8000), 8000)
    [batch] = batches(tmp_path, max_seconds=1, **decoder)
    assert batch["length"].tolist() == [16_000, 4000]
    assert batch["audio"][1, :4000].any() and not batch["audio"][1, 4000:].any()


@each_decoder
@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac"])
@pytest.mark.parametrize("kept", [0, 0.31, 0.5, 0.97])
def test_a_truncated_file_is_named(tmp_path, decoder, name, kept):
    data = save(tmp_path / name, tone(2, 22_050), 22_050).read_bytes()
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(
        UsageError,
        match=f"{name}: " + ("(it is truncated|.* cannot read it: .)" if kept else "it is empty"),
    ):
        batches(tmp_path, **decoder)


@each_decoder
def test_a_wav_file_from_a_pipe_is_whole(tmp_path, decoder):
    data = bytearray(save(tmp_path / "a.wav", tone(1, 8000), 8000).read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert batches(tmp_path, **decoder)[0]["length"].tolist() == [16_000]


@each_decoder
def test_a_decoder_gives_all_of_a_file_or_says_that_it_cannot(tmp_path, decoder):
    """soundfile stops early in the first, and torchcodec in the second."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 44_100)
    mp3 = save(tmp_path / "1" / "a.mp3", np.r_[noise, np.zeros(10 * 44_100)], 44_100)
    mp3.write_bytes(without_first_frames(mp3.read_bytes(), 3))
    adpcm = save(tmp_path / "2" / "a.wav", tone(11, 44_100), 44_100, subtype="IMA_ADPCM")
    for path in (mp3, adpcm):
        try:
            [batch] = batches(path.parent, **decoder)
        except UsageError as error:
            assert decoder["decoder"] != "pyav" and str(path) in str(error)
        else:
            assert batch["length"].item() == pytest.approx(11 * 16_000, rel=0.01)


def without_first_frames(mp3, count):
    """The first frame is the header that states the length."""
    kilobits = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320]
    for _ in range(count):
        mp3 = mp3[144_000 * kilobits[mp3[2] >> 4] // 44_100 + (mp3[2] >> 1 & 1) :]
    return mp3


def test_buckets_deliver_the_same_files_with_less_padding(tmp_path):
    lengths = np.random.default_rng(0).permutation(np.arange(100, 2500, 100))
    for number, length in enumerate(lengths):
        save(tmp_path / f"{number}.wav", tone(length / 16_000, 16_000), 16_000)
    plain, bucketed = (batches(tmp_path, batch_size=4, shuffle=True, bucket=b) for b in (0, 1))
    for epoch in (plain, bucketed):
        assert sorted(torch.cat([batch["length"] for batch in epoch])) == sorted(lengths)
    assert sorted(batch["audio"].shape[1] for batch in bucketed) == list(range(400, 2500, 400))
    assert sum(batch["audio"].shape[1] for batch in plain) > sum(range(400, 2500, 400))


@pytest.mark.parametrize(
    "fault",
    [
        lambda samples, rate: (samples * 1.2, rate),
        lambda samples, rate: (samples[:1], rate),
        lambda samples, rate: (samples[:, : -rate // 2], rate),
        lambda samples, rate: (samples, rate // 2),
    ],
)
def test_the_check_finds_a_wrong_decoder(tmp_path, monkeypatch, fault):
    save(tmp_path / "a.flac", np.c_[tone(1, 44_100), tone(1, 44_100, 3000)], 44_100)
    plan, _ = plan_of("audio/torch", {"path": str(tmp_path)})
    assert plan.check_decoder()
    decode = audio._soundfile
    monkeypatch.setattr(audio, "_soundfile", lambda *given: fault(*decode(*given)))
    with pytest.raises(InvalidError, match=r"wrong-content: .*a\.flac"):
        plan.check_decoder()


def test_a_file_that_no_other_decoder_reads_is_not_called_checked(tmp_path):
    data = bytearray(save(tmp_path / "a.flac", tone(1, 8000), 8000).read_bytes())
    data[22:26] = bytes(4)  # Its length is unknown, as in a file from a pipe.
    (tmp_path / "a.flac").write_bytes(data)
    assert batches(tmp_path, decoder="pyav")[0]["length"].tolist() == [16_000]
    assert not plan_of("audio/torch", {"path": str(tmp_path), "decoder": "pyav"})[0].check_decoder()


def saved_by_a_browser(path, start_s=0, container="webm"):
    """Write a second of Opus, which FFmpeg decodes at 48 kHz whatever rate it was given."""
    import av

    with av.open(path, "w", container) as file:
        stream = file.add_stream("libopus", 16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([tone(1, 16_000)]), "flt", "mono")
        frame.rate, frame.pts = 16_000, start_s * 16_000
        file.mux(stream.encode(frame) + stream.encode())


@pytest.mark.parametrize("settings", [{"bucket": True}, {"resampler": "ffmpeg"}])
def test_only_the_case_of_a_decoder_that_cannot_read_a_file_fails(tmp_path, settings):
    saved_by_a_browser(tmp_path / "a.wav")
    [batch] = batches(tmp_path, decoder="pyav", **settings)
    assert batch["length"].item() == pytest.approx(16_000, rel=0.02)
    with pytest.raises(InvalidError, match=r"a\.wav: soundfile cannot .*; decoder=pyav can"):
        plan_of("audio/torch", {"path": str(tmp_path)})[0].check_decoder()


@each_decoder
def test_a_recording_may_start_late(tmp_path, decoder):
    saved_by_a_browser(tmp_path / "a.opus", 5, "opus")
    assert batches(tmp_path, **decoder)[0]["length"].item() == pytest.approx(16_000, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"codec": "mp3"}, "codec has no effect with path"),
        ({"resampler": "ffmpeg"}, "needs decoder=pyav"),
        ({"resampler": "ffmpeg", "decoder": "pyav"}, "every file has that sample_rate"),
        ({"path": None, "codec": "mp3", "stored_rate": 96_000}, "MP3 has no sample rate"),
    ],
)
def test_a_setting_without_effect_is_refused(tmp_path, settings, reason):
    save(tmp_path / "a.wav", tone(1, 16_000), 16_000)
    with pytest.raises(UnsupportedError, match=reason):
        batches(tmp_path, **settings)
