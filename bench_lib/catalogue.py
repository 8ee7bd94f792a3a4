"""Every built-in workload and back end, with the settings it takes. Imports no torch."""

from dataclasses import dataclass, field, replace

from .errors import unknown_name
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
RANKS = Setting(None, "processes in a torch.distributed group", (int,), minimum=1)
DELIVERY_SETTINGS = {
    "dtype": Setting("fp32", "precision of floating fields", choices=("fp32", "fp16", "bf16")),
    "cast": Setting("worker", "where the cast happens", choices=("worker", "consumer", "device")),
    "device": Setting("cpu", "where batches end up, such as cuda or cuda:1"),
    "transfer": Setting(
        "blocking", "how they get there", choices=("blocking", "non_blocking", "prefetch")
    ),
}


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


@dataclass(frozen=True)
class Backend:
    summary: str
    settings: dict[str, Setting] = field(default_factory=dict)
    imports: tuple[str, ...] = ()


def _count(default: int, help: str) -> Setting:
    return Setting(default, help, minimum=1)


def _seed(default: int) -> Setting:
    return Setting(default, "seed of every random choice", minimum=0)


MEGATRON_SETTINGS = {
    "global_batch_size": _count(8, "samples in an optimizer step, over all ranks"),
    "data_parallel_size": _count(1, "ranks that share the samples"),
    "data_parallel_rank": Setting(0, "the rank whose share is loaded", minimum=0),
    "rampup": Setting(None, "growth of the global batch, as START:INCREMENT:SAMPLES", (str,)),
    "consumed_samples": Setting(0, "resume after this many samples", minimum=0),
}
_MOCK_GPT = {
    "seq_len": _count(2048, "tokens in a sample"),
    "mask": Setting(False, "add the dense causal attention mask"),
    "split": Setting("train", "which split to load", choices=("train", "validation", "test")),
    "samples": _count(10_000, "samples in the split"),
    "seed": _seed(42),
    "vocab_size": _count(50_257, "distinct token ids"),
    "sampler": Setting("sequential", "what forms the batches", choices=("sequential", "megatron")),
} | MEGATRON_SETTINGS
_STREAM = {
    "shuffle": Setting(True, "shuffle through a buffer"),
    "shuffle_buffer": Setting(None, "rows in the buffer; none is ten batches", (int,), minimum=1),
    "seed": Setting(0, "seed of the shuffle", minimum=0),
    "tasks": _count(1, "tasks that share the rows"),
    "task": Setting(0, "the task whose share is loaded", minimum=0),
}
_RAGGED_ROWS = {
    "samples": _count(2048, "rows in an epoch"),
    "min_len": _count(16, "tokens in the shortest row"),
    "max_len": _count(512, "tokens in the longest row"),
    "seed": _seed(0),
    "collate_only": Setting(False, "time the collate call alone, with no loader around it"),
}
_PAIRS = _RAGGED_ROWS | {
    "padding": Setting(
        "max_length",
        "pad to max_len, the longest row or a width",
        (str, int),
        ("max_length", "longest"),
        1,
    ),
    "shuffle": Setting(True, "shuffle the rows"),
}
_CAUSAL = _RAGGED_ROWS | {
    "padding": Setting("longest", "pad to the longest row or a width", (str, int), ("longest",), 1),
    "shift": Setting(True, "labels are the inputs, one token on"),
    "dtype": Setting(
        "fp32", "precision that the width is aligned for", choices=("fp32", "fp16", "bf16", "fp8")
    ),
}
_REGRESSION = {
    "samples": _count(4096, "points in an epoch"),
    "seed": _seed(42),
    "shuffle": Setting(True, "shuffle the points"),
    "train": Setting(False, "run the model's training step on each batch"),
}
_WINDOWS = {
    "seq_len": _count(2048, "tokens in a window"),
    "samples": _count(128, "windows to draw"),
    "seed": Setting(0, "seed of the draws", minimum=0),
    "cache": Setting("off", "state of the cache of windows", choices=("off", "cold", "warm")),
}
_CORPUS = _WINDOWS | {"corpus_tokens": _count(1_000_000, "tokens in the corpus")}
_DOCUMENTS = _WINDOWS | {"documents": _count(2000, "documents to draw from")}
_FEATURES = {
    "shape": Setting("3x224x224", "shape of a sample"),
    "samples": _count(2048, "samples in an epoch"),
    "seed": _seed(0),
}
_TOKENIZER = ("tokenizers", "transformers.tokenization_utils_base")

WORKLOADS = {
    "mock-gpt": Workload("NeMo's random pretraining tokens", 4, _MOCK_GPT),
    "iterable": Workload(
        "Cerebras's sharded, shuffled stream of 10,000 rows", 64, _STREAM, stream=True
    ),
    "iterable-tiny": Workload(
        "the same stream with 9 rows: all turn-over", 2, _STREAM, stream=True
    ),
    "collate-pairs": Workload(
        "sentence pairs, padded by transformers", 32, _PAIRS, imports=_TOKENIZER
    ),
    "collate-causal": Workload(
        "causal rows, padded by transformers", 32, _CAUSAL, imports=_TOKENIZER
    ),
    # The first optimizer that a process builds imports torch._dynamo.
    "regression": Workload(
        "accelerate's scalar points and their model", 16, _REGRESSION, imports=("torch._dynamo",)
    ),
    "calibration": Workload("GPTQ-style windows from one corpus", 1, _CORPUS),
    "calibration-docs": Workload("GPTQ-style windows from documents", 1, _DOCUMENTS),
    "features": Workload("dense floats, for casts and transfers", 32, _FEATURES),
}

BACKENDS = {
    "torch": Backend("the stock DataLoader"),
    "accelerate": Backend(
        "the stock DataLoader after Accelerator.prepare",
        {
            "mixed_precision": Setting(
                "no", "autocast of the training step", choices=("no", "fp16", "bf16")
            ),
            "split_batches": Setting(False, "cut each batch among the ranks"),
            "dispatch_batches": Setting(
                None, "rank 0 loads for all; none is accelerate's choice", (bool,)
            ),
            "seedable_sampler": Setting(False, "shuffle with accelerate's seedable sampler"),
        },
        imports=("accelerate",),
    ),
}


def targets() -> list[str]:
    return [f"{workload}/{backend}" for workload in WORKLOADS for backend in BACKENDS]


def declared_settings(target: str) -> dict[str, Setting]:
    workload, backend = _parts(target)
    batch_size = replace(LOADER_SETTINGS["batch_size"], default=workload.batch_size)
    common = LOADER_SETTINGS | {"batch_size": batch_size} | DELIVERY_SETTINGS | {"ranks": RANKS}
    return common | workload.settings | backend.settings


def built_in_case(target: str, settings: Settings) -> Case:
    """Check the settings and drop those at their default, so that one case has one label."""
    declared = declared_settings(target)
    for key in settings:
        if key not in declared:
            raise unknown_name(f"{target} setting", key, declared)
    checked = {key: declared[key].check(key, value) for key, value in settings.items()}
    return Case(target, {k: v for k, v in checked.items() if v != declared[k].default})


def all_settings(case: Case) -> Settings:
    """The case's settings, with the defaults of a built-in case filled in."""
    declared = declared_settings(case.target) if case.built_in else {}
    return {key: setting.default for key, setting in declared.items()} | case.settings


def is_stream(case: Case) -> bool:
    return _parts(case.target)[0].stream


def revision(case: Case) -> str:
    return f"{_parts(case.target)[0].revision if case.built_in else 0}.{METHOD_REVISION}"


def slow_imports(case: Case) -> tuple[str, ...]:
    if not case.built_in:
        return ()
    workload, backend = _parts(case.target)
    return workload.imports + backend.imports


def _parts(target: str) -> tuple[Workload, Backend]:
    if target not in targets():
        raise unknown_name("case", target, targets())
    workload, backend = target.split("/")
    return WORKLOADS[workload], BACKENDS[backend]
