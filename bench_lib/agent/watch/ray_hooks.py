"""Reaches Ray Train's training thread and Ray Data's iterators, if the job imports them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from ...introspect.imports import wrap_on_import
from ...introspect.user_code import is_users, outwards, place_of
from .generators import AnyGenerator
from .limit import LimitReached

_EXECUTION = "ray.train.v2._internal.execution"
_PLACE = "_dlbench_place"


def around_training(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Call these in the thread that runs a Ray Train worker's function.

    Ray kills a worker once that has returned, so no exit handler runs.
    """

    def run(original: Any, runner: Any, target: Callable[[], Any]) -> Any:
        @wraps(target)
        def watched() -> Any:
            before()
            try:
                return target()
            except LimitReached:  # To Ray it would be a failure, and a reason to start again.
                _finish_uploads()
                return None
            finally:
                after()

        return original(runner, watched)

    wrap_on_import(f"{_EXECUTION}.worker_group.thread_runner:ThreadRunner.run", run)


def around_batches(timed: Callable[[AnyGenerator, tuple[str, int, int]], AnyGenerator]) -> None:
    """Pass each epoch of `iter_batches` and `iter_torch_batches` through `timed`.

    It is also given the fields of the `CodePlace` at which the script asked for them.
    """

    def mark(original: Any, *arguments: Any, **keywords: Any) -> Any:
        batches = original(*arguments, **keywords)
        with suppress(Exception):
            caller = sys._getframe(2)
            # Ray walks batches for purposes of its own, as in `count` and `to_pandas`.
            if not caller.f_globals.get("__name__", "").startswith("ray."):
                frame = next(filter(is_users, outwards(caller)), caller)
                setattr(batches, _PLACE, tuple(place_of(frame)))  # Plain, as it may be pickled.
        return batches

    def iterate(original: Any, batches: Any) -> Any:
        place = getattr(batches, _PLACE, None)
        return timed(original(batches), place) if place else original(batches)

    for owner in ("ray.data.iterator:DataIterator", "ray.data.dataset:Dataset"):
        for method in ("iter_batches", "iter_torch_batches"):
            wrap_on_import(f"{owner}.{method}", mark)
    wrap_on_import("ray.data.iterator:_IterableFromIterator.__iter__", iterate)


def _finish_uploads() -> None:
    """Wait for checkpoints that are on their way, as Ray does after a function that returns."""
    with suppress(Exception):
        context = sys.modules[f"{_EXECUTION}.context"].get_train_context()
        context.checkpoint_upload_threadpool.shutdown()
