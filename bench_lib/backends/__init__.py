"""One module a loader library, named `NAME_backend`. Each has `prepare(plan, settings)`."""

from collections.abc import Callable, Iterable
from importlib import import_module, metadata
from typing import Any

from ..core.buckets import S3_SETTINGS
from ..core.catalogue import BACKENDS, all_settings, built_in_case
from ..core.settings import Settings
from ..core.workload_settings import LOCAL_STORAGE
from ..errors import UnsupportedError, not_installed
from ..workloads.base import CaseSettings, WorkloadPlan, refuse_changes
from .storage import from_files

__all__ = ["prepare"]


def prepare(target: str, settings: Settings) -> Callable[[], Iterable[Any]]:
    """Do the untimed part of a built-in case, and return the function that builds its loader.

    Raises `UsageError` for bad input, and `UnsupportedError` for a setting that cannot take effect.
    """
    name = built_in_case(target, settings).target.split("/")[1]
    # accelerate is a dependency, but `make gpu` runs on whatever a machine has.
    package = name if name == "accelerate" else BACKENDS[name].extra
    if package and not any(metadata.distributions(name=package)):
        raise not_installed(package)
    plan, case_settings = plan_of(target, settings)
    if case_settings.get("storage") == "s3":
        plan = _from_bucket(plan, case_settings, name)
    elif "storage" in case_settings:
        refuse_changes(case_settings, S3_SETTINGS, "without storage=s3")
    build = import_module(f".{name}_backend", __name__).prepare(plan, case_settings)
    return from_files(build, plan.storage, case_settings)


def _from_bucket(plan: WorkloadPlan, settings: CaseSettings, backend: str) -> WorkloadPlan:
    if backend == "batched":
        raise UnsupportedError("bench_lib.loading reads local files; use torch with fetch=batch")
    refuse_changes(settings, LOCAL_STORAGE, "with storage=s3")
    remote: WorkloadPlan = import_module(".bucket", __name__).from_bucket(plan)
    return remote


def plan_of(target: str, settings: Settings) -> tuple[WorkloadPlan, CaseSettings]:
    case_settings = all_settings(built_in_case(target, settings))
    workload = target.split("/")[0].replace("-", "_")
    return import_module(f"..workloads.{workload}", __name__).plan(case_settings), case_settings
