"""The suites: which cases are worth running, grouped by the question that they answer.

The first case of a question is its baseline. A question of one case is set against its workload's
stock loader, if the suite has that.
"""

from .catalogue import built_in_case
from .model import Case
from .settings import Value

Question = list[Case]


def _case(target: str, **settings: Value) -> Question:
    return [built_in_case(target, settings)]


def _sweep(target: str, key: str, *values: Value, **fixed: Value) -> Question:
    return [built_in_case(target, fixed | {key: value}) for value in values]


def _suite(*parts: Question | tuple[Question, ...]) -> tuple[Question, ...]:
    """Join questions, and those of other suites."""
    return tuple(asked for part in parts for asked in (part if isinstance(part, tuple) else [part]))


def _with_stock_baselines(suite: tuple[Question, ...]) -> tuple[Question, ...]:
    cases = [case for question in suite for case in question]
    swept = [case for question in suite if len(question) > 1 for case in question]

    def completed(question: Question) -> Question:
        stock = Case(f"{question[0].target.partition('/')[0]}/torch")
        return [stock, *question] if stock in cases and question[0] not in swept else question

    return tuple(map(completed, suite))


_QUICK = _suite(
    # Do workers pay?
    _sweep("mock-gpt/torch", "num_workers", 0, 1, 2, 4),
    _sweep("iterable/torch", "num_workers", 0, 1, 2),
    _sweep("collate-causal/torch", "num_workers", 0, 1, 2),
    # What do the dense mask, the Megatron sampler and Accelerator.prepare cost?
    _case("mock-gpt/torch", mask=True),
    _case("mock-gpt/torch", sampler="megatron"),
    _case("mock-gpt/accelerate"),
    # What does an epoch cost when it is all turn-over?
    _case("iterable-tiny/torch"),
    # How much of the loader's time is the collate call?
    _case("collate-causal/torch", collate_only=True),
    # What does padding every row to 512 cost?
    _sweep("collate-pairs/torch", "padding", "max_length", "longest"),
    # How does loading compare with the smallest training step?
    _sweep("regression/torch", "train", False, True),
    # Does the cache bring the first batch sooner?
    _sweep("calibration/torch", "cache", "cold", "warm"),
    _case("calibration-docs/torch"),
    # How fast does a token file go?
    _case("token-file/torch"),
    # What does a cast cost?
    _sweep("features/torch", "dtype", "fp32", "bf16"),
)

# Pageable or pinned memory; a blocking, non-blocking or overlapped copy?
_TRANSFERS = _suite(
    _case("features/torch", num_workers=2),
    _sweep("features/torch", "pin_memory", False, True, num_workers=2, device="cuda"),
    _sweep(
        "features/torch",
        "transfer",
        "non_blocking",
        "prefetch",
        num_workers=2,
        device="cuda",
        pin_memory=True,
    ),
)

_STANDARD = _suite(
    _QUICK,
    # What happens with far more workers than most machines have cores to spare?
    _case("mock-gpt/torch", num_workers=8),
    # Is the cost per batch, per sample or per token?
    _sweep("mock-gpt/torch", "batch_size", 4, 1, 32),
    _sweep("mock-gpt/torch", "seq_len", 2048, 128, 8192),
    # Does a deeper queue help?
    _case("iterable/torch", num_workers=2, prefetch_factor=10),
    # What do persistent workers save at turn-over, and what does spawning them cost?
    _sweep("iterable-tiny/torch", "persistent_workers", False, True, num_workers=2)
    + _case("iterable-tiny/torch", num_workers=2, persistent_workers=True, start_method="spawn"),
    # What do the shuffle buffer, sharding and dropping the tail cost?
    _case("iterable/torch", shuffle=False),
    _case("iterable/torch", tasks=2),
    _case("iterable/torch", drop_last=True),
    # Does a rank's share, a ramp-up or a resumed run change the sampler's speed?
    _case("mock-gpt/torch", sampler="megatron", data_parallel_size=2),
    _case("mock-gpt/torch", sampler="megatron", rampup="4:4:1000"),
    _case("mock-gpt/torch", sampler="megatron", consumed_samples=5000),
    # What do the label shift and the aligned width cost? And the pair collate alone?
    _case("collate-causal/torch", shift=False),
    _case("collate-causal/torch", dtype="bf16"),
    _case("collate-pairs/torch", collate_only=True),
    # What does accelerate add to a stream, to tiny batches and to a mixed-precision step?
    _case("iterable/accelerate"),
    _case("regression/accelerate"),
    _sweep("regression/accelerate", "mixed_precision", "no", "bf16", train=True),
    # Over two ranks, what does each way of sharding cost: torch's, Megatron's, accelerate's?
    _sweep("mock-gpt/torch", "sampler", "sequential", "megatron", ranks=2)
    + _sweep("mock-gpt/accelerate", "split_batches", False, True, ranks=2)
    + _case("mock-gpt/accelerate", ranks=2, dispatch_batches=True),
    # And its seedable sampler?
    _case("regression/accelerate", seedable_sampler=True),
    # And with no cache at all?
    _case("calibration/torch", cache="cold") + _case("calibration/torch"),
    # Which half precision is the cheaper cast, and where is it best done?
    _case("features/torch", dtype="fp16"),
    _sweep("features/torch", "cast", "worker", "consumer", num_workers=2, dtype="bf16"),
    # What do the parts of bench_lib.loading gain?
    *(
        _case(f"{name}/batched")
        for name in ("mock-gpt", "iterable", "collate-causal", "token-file")
    ),
    _case("mock-gpt/compiled"),
    _case("mock-gpt/torch", num_workers=2, handover="compact"),
    _case("features/torch", num_workers=2, handover="compact"),
    _TRANSFERS,
    _sweep(
        "features/torch", "cast", "worker", "device", num_workers=2, dtype="bf16", device="cuda"
    ),
    # From a bucket, what do requests side by side gain?
    _sweep("token-file/torch", "fetch", "sample", "batch", storage="s3"),
)

_PINNED: dict[str, Value] = {"device": "cuda", "pin_memory": True}
_PREFETCHED = _PINNED | {"transfer": "prefetch"}
_LARGE = "3x512x512"
_GPT = _PREFETCHED | {"train": True, "layers": 4, "width": 512}
_SHARED: dict[str, Value] = {"materialise": False, "pin_memory": False}

# `make gpu` has 8 minutes, and each trial has to create a context. A test bounds the cases.
_GPU = _suite(
    # How near does each way of moving 19 MB come to the plain pinned copy?
    _sweep("ready/torch", "transfer", "blocking", "prefetch", device="cuda")
    + _sweep("ready/torch", "transfer", "blocking", "non_blocking", "prefetch", **_PINNED),
    # And at 262 kB, 1.6 MB and 101 MB?
    *(
        _case("ready/torch", shape=shape, device="cuda")
        + _case("ready/torch", shape=shape, **_PREFETCHED)
        for shape in ("2048", "3x64x64", _LARGE)
    ),
    # Cast first and move half the bytes, or move them all and cast on the device?
    _sweep("ready/torch", "dtype", "fp32", "bf16", device="cuda")
    + _sweep("ready/torch", "dtype", "fp16", "bf16", **_PREFETCHED)
    + _case("ready/torch", dtype="bf16", cast="device", **_PREFETCHED),
    # Which way hides the copy behind a step?
    _sweep(
        "ready/torch",
        "transfer",
        "blocking",
        "non_blocking",
        "prefetch",
        shape=_LARGE,
        step_time=0.01,
        **_PINNED,
    ),
    # As half precision speeds a real step up, when does the loader become the limit?
    _sweep("mock-gpt/torch", "mixed_precision", "no", "bf16", "fp16", **_GPT),
    _sweep("mock-gpt/torch", "mixed_precision", "no", "bf16", "fp16", mask=True, **_GPT)
    # And do whole batches with a broadcast mask lift it? Pinning would make that mask dense.
    + _case("mock-gpt/batched", mixed_precision="bf16", mask=True, **_GPT | _SHARED),
    # What does that step cost under accelerate, which moves the batches itself?
    _case("mock-gpt/accelerate", mixed_precision="bf16", **_GPT | {"transfer": "non_blocking"}),
    # Does any of it matter behind workers?
    _TRANSFERS,
    _sweep(
        "features/torch", "cast", "worker", "device", num_workers=2, dtype="bf16", device="cuda"
    ),
)

_MEDIA = _suite(
    # Which decoder is the fastest, and whose resampler?
    _sweep("audio/torch", "decoder", "soundfile", "pyav", "torchcodec")
    + _case("audio/torch", decoder="torchcodec", resampler="ffmpeg"),
    # What do the codec, and resampling in every epoch, cost? What do buckets save?
    _sweep("audio/torch", "codec", "flac", "wav", "mp3"),
    _case("audio/torch", stored_rate=16_000),
    _case("audio/torch", codec="wav", stored_rate=16_000),
    _case("audio/torch", bucket=True),
    # For video: which decoder, and is it worth keeping open or sparing its scan?
    _sweep("video/torch", "decoder", "pyav", "torchcodec"),
    _case("video/torch", open_decoders=8),
    _case("video/torch", decoder="torchcodec", seek_mode="approximate"),
    # What does the way from a keyframe cost, and each codec?
    _sweep("video/torch", "keyframe_distance", 250, 30, 1),
    _sweep("video/torch", "codec", "h264", "hevc", "vp9", "av1"),
)

_FULL = _suite(
    _STANDARD,
    # Where does adding workers stop paying?
    _sweep("iterable/torch", "num_workers", 0, 4, 8),
    _sweep("collate-causal/torch", "num_workers", 0, 4, 8),
    _sweep("collate-pairs/torch", "num_workers", 0, 1, 2, 4, 8),
    _sweep("features/torch", "num_workers", 0, 1, 4, 8),
    _case("regression/torch", num_workers=2),
    # How does the mask's cost grow with the sequence, and do workers hide it?
    _sweep("mock-gpt/torch", "mask", False, True, seq_len=512),
    _case("mock-gpt/torch", mask=True, num_workers=2),
    # Do the queue's depth, persistence or the start method matter in a long epoch?
    _sweep("mock-gpt/torch", "prefetch_factor", None, 1, 8, num_workers=2),
    _case("mock-gpt/torch", num_workers=2, persistent_workers=True),
    _sweep("mock-gpt/torch", "start_method", None, "spawn", "forkserver", num_workers=2),
    # Is a held-out split loaded as fast as the training one?
    _sweep("mock-gpt/torch", "split", "validation", "test", sampler="megatron"),
    # How do the batch and the buffer scale, and how fast are Cerebras's own defaults?
    _sweep("iterable/torch", "batch_size", 64, 8, 512),
    _case("iterable/torch", shuffle_buffer=10_000),
    _case("iterable/torch", num_workers=2, prefetch_factor=10, persistent_workers=True),
    _sweep("images/batched", "cache", "off", "decoded"),
    # How does padding scale with the batch and the width?
    _sweep("collate-causal/torch", "batch_size", 32, 2, 128),
    _case("collate-causal/torch", max_len=2048),
    _case("collate-causal/torch", dtype="fp8"),
    _case("collate-pairs/torch", padding=128),
    # What does accelerate add to padded and to large batches?
    _case("collate-causal/accelerate"),
    _case("features/accelerate"),
    # Does the cache pay for documents?
    _sweep("calibration-docs/torch", "cache", "cold", "warm"),
    # And the rest of bench_lib.loading?
    _case("mock-gpt/batched", mask=True),
    _case("mock-gpt/compiled", materialise=False),
    _case("collate-pairs/batched"),
    _case("collate-causal/batched", bucket=True),
    # On real files: what does the disk cost, and when do workers pay?
    _case("token-file/torch", page_cache="cold"),
    _sweep("token-file/torch", "num_workers", 0, 4, latency=0.001),
    _sweep("images/torch", "num_workers", 0, 2, 4),
    _case("images/torch", page_cache="cold"),
    # From a bucket, when do workers pay, and what do its faults cost?
    _sweep("images/torch", "num_workers", 0, 2, storage="s3", fetch="batch")
    + _case("images/torch", storage="s3", fetch="batch", s3_errors=0.01, s3_resets=0.01),
    # Tokenize on the fly, or ahead of time?
    _sweep("text-file/torch", "tokenize", "on_the_fly", "ahead"),
    _sweep("text-file/torch", "tokenize", "on_the_fly", "ahead", pack=True),
    _MEDIA,
    _GPU,
)

QUESTIONS = {
    "quick": _with_stock_baselines(_QUICK),
    "standard": _with_stock_baselines(_STANDARD),
    "full": _with_stock_baselines(_FULL),
    "media": _with_stock_baselines(_MEDIA),
    "gpu": _with_stock_baselines(_GPU),
}
SUITES: dict[str, tuple[Case, ...]] = {
    name: tuple({case.label: case for question in questions for case in question}.values())
    for name, questions in QUESTIONS.items()
}
"""Each suite's cases. A baseline that several questions share is run once."""
