"""Every built-in workload and back end, with the settings it takes. Imports no torch."""

from dataclasses import dataclass, field, replace

from ..errors import UsageError, unknown_name
from . import workload_settings as of
from .buckets import S3_SETTINGS
from .model import METHOD_REVISION, Case
from .settings import Setting, Settings

LOADER_SETTINGS = {
    "num_workers": Setting(0, "worker processes", minimum=0),
    "batch_size": Setting(1, "samples in a batch", minimum=1),
    "drop_last": Setting(False, "drop an incomplete last batch"),
    "pin_memory": Setting(False, "deliver batches in page-locked memory"),
    "prefetch_factor": Setting(None, "batches queued by each worker", (int,), minimum=1),
    "persistent_workers": Setting(False, "keep the workers between epochs"),
    "start_method": Setting(
        None, "how workers start; none is the platform's", (str,), ("fork", "spawn", "forkserver")
    ),
}
_HANDOVER = {
    "handover": Setting("stock", "how a batch leaves its worker", choices=("stock", "compact")),
}
_IN_ORDER = {"in_order": Setting(True, "deliver batches in the order that they were asked for")}
REBUILDING_SETTINGS = LOADER_SETTINGS | _HANDOVER | _IN_ORDER
"""What can be changed on the DataLoaders in a user's loader."""
WORKER_KEYS = ("prefetch_factor", "persistent_workers", "start_method", "handover", "in_order")
"""The settings that have no effect without workers."""
RANKS = Setting(None, "processes in a torch.distributed group", (int,), minimum=1)
LATENCY = Setting(0.0, "seconds of simulated delay for each sample", minimum=0)
DELIVERY_SETTINGS = {
    "dtype": Setting("fp32", "precision of floating fields", choices=("fp32", "fp16", "bf16")),
    "cast": Setting("worker", "where the cast happens", choices=("worker", "consumer", "device")),
    "device": Setting("cpu", "where batches end up, such as cuda or cuda:1"),
    "transfer": Setting(
        "blocking", "how they get there", choices=("blocking", "non_blocking", "prefetch")
    ),
}
USER_SETTINGS = REBUILDING_SETTINGS | DELIVERY_SETTINGS | {"latency": LATENCY}
"""What can be set on the user's loader after it is built."""


@dataclass(frozen=True)
class Workload:
    summary: str
    batch_size: int
    settings: dict[str, Setting] = field(default_factory=dict)
    revision: int = 1
    """Raise this when the work that it stands for changes; histories then start a new series."""
    imports: tuple[str, ...] = ()
    """Slow third-party modules, imported once before trials are forked."""
    stream: bool = False
    inherited_faults: tuple[str, ...] = ()
    """Codes of the faults that it copies from upstream on purpose. `audit` gives them as notes."""


@dataclass(frozen=True)
class Backend:
    summary: str
    settings: dict[str, Setting] = field(default_factory=dict)
    imports: tuple[str, ...] = ()
    workloads: tuple[str, ...] | None = None
    """None is all of them."""
    extra: str | None = None
    """The optional package that it needs, by its name on PyPI."""
    keeps_order: bool = True
    """Without a shuffle, its samples come in the order of their indices."""
    streams: bool = False
    """It reads whole shards from a bucket, where others make a request for each sample."""
    has_servers: bool = False
    """It runs processes of its own, which choose their tasks and cannot be paused."""


_TOKENIZER = ("tokenizers", "transformers.tokenization_utils_base")
_OPTIMIZER = ("torch._dynamo",)
"""The first optimizer that a process builds imports this."""
_AUTO_TOKENIZER = "transformers.models.auto.tokenization_auto"


def _stream(summary: str, batch_size: int) -> Workload:
    faults = ("padding-in-loss",)
    return Workload(summary, batch_size, of.STREAM, stream=True, inherited_faults=faults)


WORKLOADS = {
    "mock-gpt": Workload("NeMo's random pretraining tokens", 4, of.MOCK_GPT, revision=2),
    "iterable": _stream("Cerebras's sharded, shuffled stream of 10,000 rows", 64),
    "iterable-tiny": _stream("the same stream with 9 rows: all turn-over", 2),
    "collate-pairs": Workload(
        "sentence pairs, padded by transformers", 32, of.PAIRS, imports=_TOKENIZER
    ),
    "collate-causal": Workload(
        "causal rows, padded by transformers", 32, of.CAUSAL, imports=_TOKENIZER
    ),
    "regression": Workload(
        "accelerate's scalar points and their model", 16, of.REGRESSION, imports=_OPTIMIZER
    ),
    "calibration": Workload("GPTQ-style windows from one corpus", 1, of.CORPUS),
    "calibration-docs": Workload("GPTQ-style windows from documents", 1, of.DOCUMENTS),
    "features": Workload("dense floats, for casts and transfers", 32, of.FEATURES),
    "ready": Workload("batches that already exist, so that only the transfer costs", 32, of.READY),
    "token-file": Workload(
        "pretraining windows of a memory-mapped file", 4, of.TOKEN_FILE, revision=2
    ),
    "text-file": Workload("rows of text through a tokenizer", 32, of.TEXT_FILE, imports=_TOKENIZER),
    "images": Workload("JPEG and PNG files: decode, crop, flip, normalise", 32, of.IMAGES),
    "audio": Workload("WAV, FLAC and MP3 files: decode, resample, pad", 8, of.AUDIO),
    "video": Workload("random clips from video files: seek, decode, resize", 2, of.VIDEO),
}
LEAGUE_WORKLOADS = ("mock-gpt", "iterable", "token-file", "images")
BUCKET_WORKLOADS = ("token-file", "images")
"""Those of the league's that read files."""

_FETCH = {"fetch": Setting("sample", "what one call fetches", choices=("sample", "batch"))}
_THREADS = {"threads": Setting(0, "threads that fetch", minimum=0)}
_MATERIALISE = {"materialise": Setting(True, "false lets fields and batches share memory")}
_BUCKET = {"bucket": Setting(False, "batch rows of like length together")}
_BATCHED = {
    "mock-gpt": _MATERIALISE,
    "iterable": {},
    "iterable-tiny": {},
    "collate-pairs": _BUCKET,
    "collate-causal": _BUCKET,
    "token-file": _MATERIALISE,
    "images": {"cache": Setting("off", "what is kept on disk", choices=("off", "decoded"))},
}
"""The workloads of `bench_lib.loading`, each with the settings that it adds there."""


def _peer(
    name: str, summary: str, settings: dict[str, Setting], imports: str, **traits: bool
) -> Backend:
    return Backend(summary, _FETCH | settings, (imports,), LEAGUE_WORKLOADS, name, **traits)


_SHARDED = {"keeps_order": False, "streams": True}
BACKENDS = {
    "torch": Backend("the stock DataLoader", _FETCH | _HANDOVER | _IN_ORDER),
    "accelerate": Backend(
        "the stock DataLoader after Accelerator.prepare",
        {
            **of.MIXED_PRECISION,
            "split_batches": Setting(False, "cut each batch among the ranks"),
            "dispatch_batches": Setting(
                None, "rank 0 loads for all; none is accelerate's choice", (bool,)
            ),
            "seedable_sampler": Setting(False, "shuffle with accelerate's seedable sampler"),
        },
        imports=("accelerate",),
    ),
    "batched": Backend("whole batches, by bench_lib.loading", workloads=tuple(_BATCHED)),
    "compiled": Backend("whole batches, by a numba kernel", workloads=("mock-gpt",), extra="numba"),
    "torchdata": _peer(
        "torchdata",
        "torchdata's StatefulDataLoader or nodes",
        {"api": Setting("stateful", "which of the two", choices=("stateful", "nodes"))} | _THREADS,
        "torchdata.nodes",
    ),
    "spdl": _peer("spdl", "an SPDL pipeline", _THREADS, "spdl.pipeline"),
    "grain": _peer("grain", "a Grain MapDataset", _THREADS, "grain"),
    "datasets": _peer(
        "datasets", "an Arrow file of Hugging Face datasets", {}, "datasets", streams=True
    ),
    "webdataset": _peer("webdataset", "WebDataset's tar shards", {}, "webdataset", **_SHARDED),
    "litdata": _peer("litdata", "LitData's chunks", {}, "litdata", **_SHARDED),
    "energon": _peer(
        "megatron-energon", "Energon's indexed tar shards", {}, "megatron.energon", **_SHARDED
    ),
    "lance": _peer("pylance", "a Lance dataset, by random access", {}, "lance"),
    "zephon": _peer(
        "zephon", "a Zephon pipeline over Parquet", _THREADS, "zephon.pipeline", **_SHARDED
    ),
    "ray": _peer(
        "ray",
        "Ray Data over Parquet",
        {"address": Setting(None, "a cluster to join; none starts Ray on loopback", (str,))},
        "ray.data",
        has_servers=True,
        **_SHARDED,
    ),
}


def targets() -> list[str]:
    return [
        f"{workload}/{name}"
        for workload in WORKLOADS
        for name, backend in BACKENDS.items()
        if workload in (backend.workloads or WORKLOADS)
    ]


def declared_settings(target: str) -> dict[str, Setting]:
    workload, backend = _parts(target)
    batch_size = replace(LOADER_SETTINGS["batch_size"], default=workload.batch_size)
    common = LOADER_SETTINGS | {"batch_size": batch_size} | DELIVERY_SETTINGS | {"ranks": RANKS}
    name, backend_name = target.split("/")
    added = _BATCHED[name] if backend_name in ("batched", "compiled") else {}
    return common | workload.settings | backend.settings | added


def built_in_case(target: str, settings: Settings) -> Case:
    """Check the settings and drop those at their default, so that one case has one label."""
    declared = declared_settings(target)
    for key in settings:
        if key not in declared:
            raise unknown_name(f"{target} setting", key, declared)
    checked = {key: declared[key].check(key, value) for key, value in settings.items()}
    return Case(target, {k: v for k, v in checked.items() if v != declared[k].default})


def all_settings(case: Case) -> Settings:
    """Return the case's settings, with the defaults of a built-in case filled in."""
    declared = declared_settings(case.target) if case.built_in else {}
    return {key: setting.default for key, setting in declared.items()} | case.settings


def is_stream(case: Case) -> bool:
    settings = all_settings(case)
    packing = bool(settings.get("pack")) and settings["tokenize"] == "on_the_fly"
    return _parts(case.target)[0].stream or packing


def keeps_order(case: Case) -> bool:
    workload, backend = _parts(case.target)
    # A workload that brings its own buckets fills them differently for several ranks.
    bucketed = case.settings.get("bucket") and (case.ranks or "bucket" not in workload.settings)
    return backend.keeps_order and not bucketed and case.settings.get("in_order") is not False


def inherited_faults(case: Case) -> tuple[str, ...]:
    return _parts(case.target)[0].inherited_faults if case.built_in else ()


def backend_of(case: Case) -> Backend:
    return _parts(case.target)[1]


def caches_images(case: Case) -> bool:
    return case.built_in and case.settings.get("cache") == "decoded"


def is_cold(case: Case) -> bool:
    return case.built_in and case.settings.get("page_cache") == "cold"


def reads_bucket(case: Case, folder: str | None) -> bool:
    """Return whether the case is given a bucket, where the user serves `folder` as one."""
    return case.settings.get("storage") == "s3" if case.built_in else folder is not None


def without_shaping(case: Case) -> Case:
    """Return the case without the settings that only its bucket reads."""
    return Case(case.target, {k: v for k, v in case.settings.items() if k not in S3_SETTINGS})


def step_time(case: Case) -> float | None:
    """Return the simulated step that a built-in case brings, so that a suite can hold one."""
    seconds = case.settings.get("step_time") if case.built_in else None
    return float(seconds) if seconds else None


def revision(case: Case) -> str:
    return f"{_parts(case.target)[0].revision if case.built_in else 0}.{METHOD_REVISION}"


def slow_imports(case: Case) -> tuple[str, ...]:
    if not case.built_in:
        return ()
    workload, backend = _parts(case.target)
    settings = all_settings(case)
    real_text = settings.get("path") or settings.get("dataset") or "tokenize" in settings
    tokenizer = (_AUTO_TOKENIZER,) if real_text and "tokenizer" in settings else ()
    optimizer = _OPTIMIZER if settings.get("train") else ()
    client = ("boto3",) if reads_bucket(case, None) else ()
    return tuple(dict.fromkeys(workload.imports + tokenizer + optimizer + client + backend.imports))


def _parts(target: str) -> tuple[Workload, Backend]:
    if target not in targets():
        workload, _, backend = target.partition("/")
        if workload in WORKLOADS and backend in BACKENDS:
            offered = ", ".join(BACKENDS[backend].workloads or ())
            raise UsageError(f"the {backend} back end has no {workload}; it has {offered}")
        raise unknown_name("case", target, targets())
    workload, backend = target.split("/")
    return WORKLOADS[workload], BACKENDS[backend]
