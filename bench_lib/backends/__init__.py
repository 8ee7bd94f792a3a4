"""One module a loader library, named `NAME_backend`. Each has `prepare(plan, options)`."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from ..catalogue import all_settings, built_in_case
from ..settings import Settings

__all__ = ["prepare"]


def prepare(target: str, settings: Settings) -> Callable[[], Iterable[Any]]:
    """Do the untimed part of a built-in case, and return the function that builds its loader.

    Raises `UsageError` for bad input, and `UnsupportedError` for a setting that cannot take effect.
    """
    options = all_settings(built_in_case(target, settings))
    workload, backend = target.replace("-", "_").split("/")
    plan = import_module(f"..workloads.{workload}", __name__).plan(options)
    module = import_module(f".{backend}_backend", __name__)
    build: Callable[[], Iterable[Any]] = module.prepare(plan, options)
    return build
