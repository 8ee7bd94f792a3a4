"""One module a loader library, named `NAME_backend`. Each has `prepare(plan, options)`."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from ..catalogue import all_settings, built_in_case
from ..settings import Settings
from ..workloads.base import Options, Plan

__all__ = ["prepare"]


def prepare(target: str, settings: Settings) -> Callable[[], Iterable[Any]]:
    """Do the untimed part of a built-in case, and return the function that builds its loader.

    Raises `UsageError` for bad input, and `UnsupportedError` for a setting that cannot take effect.
    """
    module = import_module(f".{target.split('/')[1]}_backend", __name__)
    build: Callable[[], Iterable[Any]] = module.prepare(*plan_of(target, settings))
    return build


def plan_of(target: str, settings: Settings) -> tuple[Plan, Options]:
    options = all_settings(built_in_case(target, settings))
    workload = target.split("/")[0].replace("-", "_")
    return import_module(f"..workloads.{workload}", __name__).plan(options), options
