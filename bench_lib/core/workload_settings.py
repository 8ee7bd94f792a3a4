"""The settings of each built-in workload."""

from dataclasses import replace

from .buckets import S3_SETTINGS, STORAGE
from .settings import Setting


def _count(default: int, help: str) -> Setting:
    return Setting(default, help, minimum=1)


def _seed(default: int) -> Setting:
    return Setting(default, "seed of every random choice", minimum=0)


def _text(help: str) -> Setting:
    return Setting(None, help, (str,))


TEXT_SETTINGS = {
    "path": _text("a text, JSON, CSV, Parquet or Arrow file, or a folder or glob of shards"),
    "column": _text("the column of text, where it is not obvious"),
    "encoding": _text("of a file that is neither UTF-8 nor UTF-16"),
    "max_rows": Setting(None, "read no more rows than this", (int,), minimum=1),
    "tokenizer": _text("a Hugging Face name or folder; none is openai-community/gpt2"),
}
LOCAL_STORAGE = {
    "page_cache": Setting("warm", "cold evicts the files each epoch", choices=("warm", "cold")),
    "latency": Setting(0.0, "seconds of simulated delay for each read", minimum=0),
}
_ANY_STORAGE = LOCAL_STORAGE | {"storage": STORAGE} | S3_SETTINGS
MEGATRON_SETTINGS = {
    "global_batch_size": _count(8, "samples in an optimizer step, over all ranks"),
    "data_parallel_size": _count(1, "ranks that share the samples"),
    "data_parallel_rank": Setting(0, "the rank whose share is loaded", minimum=0),
    "rampup": Setting(None, "growth of the global batch, as START:INCREMENT:SAMPLES", (str,)),
    "consumed_samples": Setting(0, "resume after this many samples", minimum=0),
}
MIXED_PRECISION = {
    "mixed_precision": Setting(
        "no", "autocast of the training step", choices=("no", "fp16", "bf16")
    ),
}
GPT_MODEL = {
    "layers": _count(2, "transformer blocks in the model"),
    "width": Setting(128, "the model's hidden size, a multiple of 64", minimum=64),
}
_GPT_STEP = (
    {"train": Setting(False, "run a small GPT's training step on each batch")}
    | GPT_MODEL
    | MIXED_PRECISION
)
MOCK_GPT = {
    "seq_len": _count(2048, "tokens in a sample"),
    "mask": Setting(False, "add the dense causal attention mask"),
    "split": Setting("train", "which split to load", choices=("train", "validation", "test")),
    "samples": _count(10_000, "samples in the split"),
    "seed": _seed(42),
    "vocab_size": _count(50_257, "distinct token ids"),
    "sampler": Setting("sequential", "what forms the batches", choices=("sequential", "megatron")),
    **_GPT_STEP,
} | MEGATRON_SETTINGS
STREAM = {
    "shuffle": Setting(True, "shuffle through a buffer"),
    "shuffle_buffer": Setting(None, "rows in the buffer; none is ten batches", (int,), minimum=1),
    "seed": Setting(0, "seed of the shuffle", minimum=0),
    "tasks": _count(1, "tasks that share the rows"),
    "task": Setting(0, "the task whose share is loaded", minimum=0),
}
RAGGED_ROWS = {
    "samples": _count(2048, "rows in an epoch"),
    "min_len": _count(16, "tokens in the shortest row"),
    "max_len": _count(512, "tokens in the longest row"),
    "seed": _seed(0),
    "collate_only": Setting(False, "time the collate call alone, with no loader around it"),
}
PAIRS = (
    RAGGED_ROWS
    | TEXT_SETTINGS
    | {
        "column": _text("the columns, as FIRST:SECOND:LABEL, where they are not obvious"),
        "tokenizer": _text("a Hugging Face name or folder; none is google-bert/bert-base-cased"),
        "padding": Setting(
            "max_length",
            "pad to max_len, the longest row or a width",
            (str, int),
            ("max_length", "longest"),
            1,
        ),
        "shuffle": Setting(True, "shuffle the rows"),
    }
)
CAUSAL = (
    RAGGED_ROWS
    | TEXT_SETTINGS
    | {
        "padding": Setting(
            "longest", "pad to the longest row or a width", (str, int), ("longest",), 1
        ),
        "shift": Setting(True, "labels are the inputs, one token on"),
        "dtype": Setting(
            "fp32",
            "precision that the width is aligned for",
            choices=("fp32", "fp16", "bf16", "fp8"),
        ),
    }
)
REGRESSION = {
    "samples": _count(4096, "points in an epoch"),
    "seed": _seed(42),
    "shuffle": Setting(True, "shuffle the points"),
    "train": Setting(False, "run the model's training step on each batch"),
} | MIXED_PRECISION
_WINDOWS = TEXT_SETTINGS | {
    "path": replace(
        TEXT_SETTINGS["path"], help="a file of text, or a folder with one for each split"
    ),
    "dataset": _text("a name for `datasets`, as NAME or NAME:CONFIG"),
    "split": Setting(
        "train", "drawn windows, or consecutive ones", choices=("train", "evaluation")
    ),
    "seq_len": _count(2048, "tokens in a window"),
    "samples": _count(128, "windows to draw"),
    "seed": Setting(0, "seed of the draws", minimum=0),
    "cache": Setting("off", "state of the cache of windows", choices=("off", "cold", "warm")),
}
CORPUS = _WINDOWS | {"corpus_tokens": _count(1_000_000, "tokens in the corpus")}
DOCUMENTS = _WINDOWS | {"documents": _count(2000, "documents to draw from")}
FEATURES = {
    "shape": Setting("3x224x224", "shape of a sample"),
    "samples": _count(2048, "samples in an epoch"),
    "seed": _seed(0),
}
READY = FEATURES | {
    "samples": _count(16_384, "samples in an epoch"),
    "step_time": Setting(0.0, "seconds of simulated step, unless --step-time is given", minimum=0),
}
TOKEN_FILE = {
    "path": _text("a flat .bin, an .npy or Megatron's .bin, or a folder or glob of them"),
    "token_dtype": Setting(
        None,
        "of a flat file; none finds out",
        (str,),
        ("uint8", "uint16", "int16", "uint32", "int32", "int64"),
    ),
    "seq_len": _count(2048, "tokens in a window"),
    "shuffle": Setting(True, "shuffle the windows"),
    "seed": _seed(0),
} | _ANY_STORAGE
TEXT_FILE = (
    TEXT_SETTINGS
    | {
        "seq_len": _count(512, "tokens at which a row is cut, or in a packed window"),
        "pack": Setting(False, "join the rows and cut them into windows"),
        "tokenize": Setting("on_the_fly", "when to tokenize", choices=("on_the_fly", "ahead")),
    }
    | _ANY_STORAGE
)
IMAGES = {
    "path": _text("a folder of JPEG, PNG and WebP files, with a folder for each class"),
    "size": _count(224, "side of the crop, in pixels"),
    "shuffle": Setting(True, "shuffle the images"),
    "seed": _seed(0),
} | _ANY_STORAGE
OWN_AUDIO = {
    "codec": Setting("flac", "of the default files", choices=("flac", "wav", "mp3")),
    "stored_rate": Setting(48_000, "sample rate of the default files", minimum=8000),
}
AUDIO = {
    "path": _text("a folder of WAV, FLAC, MP3, Ogg and AIFF files"),
    "decoder": Setting("soundfile", "the library", choices=("soundfile", "pyav", "torchcodec")),
    "sample_rate": Setting(16_000, "of what is delivered, in Hz", minimum=1000),
    "resampler": Setting("soxr", "ffmpeg is the decoder's own", choices=("soxr", "ffmpeg")),
    "max_seconds": Setting(30.0, "no more of a file is read", minimum=0.1),
    "bucket": Setting(False, "batch files of like length together"),
    "shuffle": Setting(True, "shuffle the files"),
    "seed": _seed(0),
    **OWN_AUDIO,
} | LOCAL_STORAGE
OWN_VIDEO = {
    "codec": Setting("h264", "of the default files", choices=("h264", "hevc", "vp9", "av1")),
    "keyframe_distance": _count(250, "frames between the keyframes of the default files"),
}
VIDEO = {
    "path": _text("a folder of MP4, MOV, Matroska, WebM and AVI files"),
    "decoder": Setting("pyav", "the library", choices=("pyav", "torchcodec")),
    "seek_mode": Setting(
        "exact", "scan each file, or trust its frame rate", choices=("exact", "approximate")
    ),
    "open_decoders": Setting(0, "decoders that each process keeps open", minimum=0),
    "frames": _count(8, "frames in a clip"),
    "stride": _count(2, "a clip takes one frame in this many"),
    "size": _count(224, "side of a frame, in pixels"),
    "clips_per_video": _count(16, "clips of each file in an epoch"),
    "shuffle": Setting(True, "shuffle the clips"),
    "seed": _seed(0),
    **OWN_VIDEO,
} | LOCAL_STORAGE
