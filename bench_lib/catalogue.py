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


@dataclass(frozen=True)
class Backend:
    summary: str
    settings: dict[str, Setting] = field(default_factory=dict)
    imports: tuple[str, ...] = ()


WORKLOADS: dict[str, Workload] = {}

BACKENDS = {
    "torch": Backend("the stock DataLoader"),
    "accelerate": Backend("the stock DataLoader after Accelerator.prepare", imports=("accelerate",)),
}


def targets() -> list[str]:
    return [f"{workload}/{backend}" for workload in WORKLOADS for backend in BACKENDS]


def declared_settings(target: str) -> dict[str, Setting]:
    workload, backend = _parts(target)
    batch_size = replace(LOADER_SETTINGS["batch_size"], default=workload.batch_size)
    common = LOADER_SETTINGS | {"batch_size": batch_size} | DELIVERY_SETTINGS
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
