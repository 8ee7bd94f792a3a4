"""Advice for the usual ways in which audio and video are slow to fetch.

The evidence is what the decoders did in one fetch, and where the time of all fetches went.
"""

from math import prod

from .hot_lines import NOTABLE_SHARE, passes_through, share_in
from .profile import Profile
from .source_lines import calls, native_hot_line

_LONGEST_STRIDE = 8
"""Usual recipes take one frame in 8 or fewer, and have to decode those between."""
_FAR_FRAMES = 24
"""About a second of video. With the keyframes that the advice gives, a seek costs 8."""
_FAR_MORE = 4
_SHORTEST_WAVEFORM = 4000
"""A quarter of a second. Spectrograms and embeddings are narrower."""
_MOST_CHANNELS = 8
"""Surround sound has this many, and the coarsest features of speech have 13 bands."""
_RESAMPLERS = ("soxr", "resampy", "librosa", "torchaudio", "scipy", "julius", "samplerate")
_HOW_TO_SEEK = {
    "PyAV": "seek to it with container.seek(pts, stream=stream), and stop at its end",
    "OpenCV": "seek to it with capture.set(cv2.CAP_PROP_POS_FRAMES, start), and stop at its end",
    "torchcodec": "ask for it alone, as in decoder[start:stop:stride]",
    "decord": "ask for it alone, with reader.get_batch(indices)",
}


def media_cause(profile: Profile, stage: str) -> str | None:
    """Return advice for each such cause that the evidence shows."""
    if stage == "collate":
        return None
    found = (
        _needless_frames(profile) or _seeking(profile),
        _opening(profile, stage),
        _large_frames(profile),
        _needless_audio(profile, stage) or _resampling(profile, stage),
        _lossy_audio(profile),
        program_for_each_sample(profile),
    )
    return " ".join(filter(None, found)) or None


def program_for_each_sample(profile: Profile) -> str | None:
    clues = profile.raw.clues
    if clues.program_starts < profile.batch_samples / 2:
        return None
    return (
        f"It starts {clues.program} {clues.program_starts:,} times for a batch. Decode in the "
        "process itself, with soundfile, PyAV or torchcodec."
    )


def _delivered_frames(profile: Profile) -> tuple[int, int, int] | None:
    """Return how many frames a batch has, with their width and height."""
    fields = [field for field in profile.raw.batches.fields if len(field.shape) >= 4]
    if not fields:
        return None
    shape = max(fields, key=lambda field: field.bytes).shape
    height, width = shape[-3:-1] if shape[-1] <= 4 else shape[-2:]
    frames = 0
    for field in fields:  # There may be several cameras, or a clip at two rates.
        images = prod(field.shape) // (width * height or 1)
        frames += images // 3 if 3 in field.shape[1:] else images
    return frames, width, height


def _needless_frames(profile: Profile) -> str | None:
    clues = profile.raw.clues
    delivered = _delivered_frames(profile)
    if not delivered or clues.video_share - clues.seeking_share <= NOTABLE_SHARE:
        return None
    if clues.video_frames <= _LONGEST_STRIDE * delivered[0]:
        return None
    return (
        f"{clues.video_library} decodes {clues.video_frames:,} frames for a batch, and "
        f"{delivered[0]:,} are delivered. For a clip, {_HOW_TO_SEEK[clues.video_library]}. For "
        "frames from all over a video, store it at a lower frame rate."
    )


def _seeking(profile: Profile) -> str | None:
    clues = profile.raw.clues
    if clues.seeking_share <= NOTABLE_SHARE:
        return None
    if clues.short_seeks:
        return (
            f"{clues.video_library} seeks again for each frame of a clip, and each seek starts "
            "over from a keyframe. Seek once, and decode forward past the frames between."
        )
    if clues.frames_per_seek < _FAR_FRAMES:
        return None
    return (
        f"Seeking is {clues.seeking_share:.0%} of a fetch: {clues.video_library} has to decode "
        f"from the keyframe before, which costs as much as {clues.frames_per_seek:,} frames each "
        "time. Store the videos with closer keyframes, as with ffmpeg -g 16, or take several "
        "clips after one seek."
    )


def _opening(profile: Profile, stage: str) -> str | None:
    # The stacks leave out a decoder's own threads, and so can overrate the opening.
    if profile.raw.clues.video_share >= 1 - NOTABLE_SHARE:
        return None
    stacks = profile.raw.recording.stacks
    keep = "Keep the last few decoders open in each worker"
    if passes_through(stacks, stage, "VideoDecoder.__init__"):
        return (
            f"The time goes on opening videos. {keep}. torchcodec also scans each whole file, "
            "which seek_mode='approximate' spares if the frame rate is constant."
        )
    called = calls(native_hot_line(profile, stage))
    if called & {"av.open", "cv2.VideoCapture", "VideoCapture"} or passes_through(
        stacks, stage, "VideoReader.__init__"
    ):
        return f"The time goes on opening files. {keep}, or take several clips from each."
    return None


def _large_frames(profile: Profile) -> str | None:
    clues = profile.raw.clues
    delivered = _delivered_frames(profile)
    if not delivered or clues.video_share <= NOTABLE_SHARE:
        return None
    _, width, height = delivered
    # A square crop of a wide frame is no waste, so the short sides count.
    if min(clues.video_size) ** 2 <= _FAR_MORE * min(width, height) ** 2:
        return None
    return (
        f"{clues.video_library} decodes frames of {clues.video_size[0]} x {clues.video_size[1]} "
        f"pixels, and {width} x {height} are delivered. Store the videos nearer that size."
    )


def _delivered_samples(profile: Profile) -> int:
    """Return how many samples a batch's waveforms have, or 0 if it is mostly something else."""
    fields = profile.raw.batches.fields
    waveforms = [
        field
        for field in fields
        if max(field.shape, default=0) >= _SHORTEST_WAVEFORM
        and prod(field.shape[1:]) <= _MOST_CHANNELS * max(field.shape)
    ]
    if 2 * sum(field.bytes for field in waveforms) < profile.raw.batches.bytes:
        return 0
    return sum(prod(field.shape) for field in waveforms)


def _needless_audio(profile: Profile, stage: str) -> str | None:
    clues = profile.raw.clues
    delivered = _delivered_samples(profile)
    costly = clues.audio_share > NOTABLE_SHARE or _resampling(profile, stage)
    if not (delivered and costly and clues.audio_samples > _FAR_MORE * delivered):
        return None
    advice = (
        f"{clues.audio_library} decodes {clues.audio_s:,.0f} s of audio for a batch, far more than "
        "is delivered. Read only the crop, with soundfile.read(path, frames, start), "
        "librosa.load's offset and duration, or torchcodec's get_samples_played_in_range."
    )
    if passes_through(profile.raw.recording.stacks, stage, "load_with_torchcodec"):
        advice += (
            " torchaudio.load decodes all of a file, whatever its frame_offset and num_frames."
        )
    return advice


def _resampling(profile: Profile, stage: str) -> str | None:
    stacks = profile.raw.recording.stacks
    in_library = any(share_in(stacks, stage, name) > NOTABLE_SHARE for name in _RESAMPLERS)
    if not (in_library and passes_through(stacks, stage, "resample", "Resample")):
        return None
    if passes_through(stacks, stage, "_get_sinc_resample_kernel"):
        return (
            "torchaudio works out its resampling kernel anew for each sample. Build one "
            "transforms.Resample for each pair of rates, when the dataset is built."
        )
    if passes_through(stacks, stage, "pitch_shift", "PitchShift", "speed", "Speed"):
        return None  # An augmentation cannot be done ahead of time.
    advice = "The signal is resampled in every epoch. Store it at the rate that is delivered."
    if share_in(stacks, stage, "resampy") > NOTABLE_SHARE:
        advice += " Or use soxr in place of resampy, as in librosa's res_type='soxr_hq'."
    return advice


def _lossy_audio(profile: Profile) -> str | None:
    clues = profile.raw.clues
    if not clues.lossy_codec or clues.audio_share <= NOTABLE_SHARE:
        return None
    return (
        f"Decoding {clues.lossy_codec} is {clues.audio_share:.0%} of a fetch. If there is room, "
        "store the audio as WAV, which needs no decoding."
    )
