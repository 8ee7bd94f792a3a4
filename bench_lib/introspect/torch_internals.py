"""The only module that names torch's private parts, with a check that they are still there.

Each `Feature` lists the names that it rests on. Ask whether it is `unavailable` before calling the
functions under it, so that a renamed part turns off one feature and says which.
"""

import inspect
import multiprocessing
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib import import_module
from itertools import repeat
from types import CodeType
from typing import Any

from ..errors import UnsupportedError

_DATALOADER = "torch.utils.data.dataloader"
_ITERATOR = f"{_DATALOADER}:_BaseDataLoaderIter"
_WORKER_ITERATOR = f"{_DATALOADER}:_MultiProcessingDataLoaderIter"
_FETCH = "torch.utils.data._utils.fetch"
_COLLATE = "torch.utils.data._utils.collate"


@dataclass(frozen=True)
class Feature:
    purpose: str
    names: tuple[str, ...]
    """Each is `module:attribute`, or `module:Class.attribute` of the class or its instances."""

    @cache  # noqa: B019 (features are constants)
    def unavailable(self) -> str | None:
        """Return the reason why this torch cannot give the feature, or None if it can."""
        missing = [name for name in self.names if not _exists(name)]
        if not missing:
            return None
        version = import_module("torch").__version__
        return f"{self.purpose} is off, because torch {version} has no {_dotted(missing[0])}"

    def require(self) -> None:
        if reason := self.unavailable():
            raise UnsupportedError(reason)

    def available_or_warn(self) -> bool:
        """Return whether it is available, with a warning if not. For use in training code."""
        if reason := self.unavailable():
            warnings.warn(f"dlbench: {reason}", stacklevel=3)
        return reason is None


HOOK_POINTS = {
    "start": (f"{_ITERATOR}.__init__",),
    "restart": (f"{_ITERATOR}._reset",),
    "next_index": (f"{_ITERATOR}._next_index",),
    "next_batch": (f"{_ITERATOR}.__next__",),
    "start_fetching": (f"{_FETCH}:_BaseDatasetFetcher.__init__",),
    "fetch": (f"{_FETCH}:_MapDatasetFetcher.fetch", f"{_FETCH}:_IterableDatasetFetcher.fetch"),
}
HOOKS = Feature(
    "Looking inside a DataLoader",
    (
        *(name for names in HOOK_POINTS.values() for name in names),
        f"{_ITERATOR}._collate_fn",
        f"{_FETCH}:_BaseDatasetFetcher.collate_fn",
        f"{_FETCH}:_BaseDatasetFetcher.auto_collation",
        f"{_FETCH}:_IterableDatasetFetcher.dataset_iter",
        f"{_DATALOADER}:DataLoader._iterator",
    ),
)


def methods_at(hook_point: str) -> list[tuple[type, str]]:
    """Return the class and name of each method to patch for one of `HOOK_POINTS`."""
    parts = (name.rpartition(".") for name in HOOK_POINTS[hook_point])
    return [(_find(owner), method) for owner, _, method in parts]


def is_dataloader_iterator(kind: type) -> bool:
    return issubclass(kind, _find(_ITERATOR))


def wrap_collate(iterator: Any, wrap: Callable[[Any], Any]) -> None:
    """Replace the collate function that a new iterator is about to hand to its fetchers."""
    iterator._collate_fn = wrap(iterator._collate_fn)


def fetcher_collate(fetcher: Any) -> Any:
    return fetcher.collate_fn


def fetch_calling(
    at_sample: Callable[[], None], fetch: Callable[[Any, Any], Any], fetcher: Any, indices: Any
) -> Any:
    """Return `fetch(fetcher, indices)`, and call `at_sample` for each sample read."""
    if not hasattr(fetcher, "dataset_iter"):
        for _ in indices if isinstance(indices, list) or fetcher.auto_collation else [indices]:
            at_sample()
        return fetch(fetcher, indices)

    def passed_on(sample: Any) -> Any:
        at_sample()
        return sample

    stream = fetcher.dataset_iter
    fetcher.dataset_iter = map(passed_on, map(next, repeat(stream)))
    try:
        return fetch(fetcher, indices)
    finally:
        fetcher.dataset_iter = stream


def kept_iterator(dataloader: Any) -> Any:
    """Return the iterator that a DataLoader keeps between epochs, with its persistent workers."""
    return vars(dataloader).get("_iterator")


def keep_iterator(dataloader: Any, iterator: Any) -> None:
    vars(dataloader)["_iterator"] = iterator
    if "_initial_iter_for_state_dict" in vars(dataloader):  # torchdata's StatefulDataLoader.
        vars(dataloader)["_initial_iter_for_state_dict"] = False


def forget_iteration(dataloader: Any) -> None:
    """Make the copy of a DataLoader start from the beginning, with workers of its own."""
    keep_iterator(dataloader, None)
    if "next_iter_state" in vars(dataloader):
        dataloader.next_iter_state = None


def is_iterator(thing: Any) -> bool:
    """Return whether it is the iterator of a DataLoader."""
    return not HOOKS.unavailable() and issubclass(type(thing), _find(_ITERATOR))


def iterates(iterator: Any, dataloader: Any) -> bool:
    order = dataloader.sampler if dataloader.batch_sampler is None else dataloader.batch_sampler
    return vars(iterator).get("_index_sampler") is order


def new_iterator(dataloader: Any) -> Any:
    """Return what DataLoader's own `__iter__` gives, whatever a subclass has made of that."""
    return dataloader._get_iterator()


FETCH_COUNTS = Feature(
    "Counting samples as they are fetched",
    (
        *HOOKS.names,
        f"{_ITERATOR}._next_data",
        f"{_DATALOADER}:_SingleProcessDataLoaderIter._dataset_fetcher",
    ),
)
_TAPPED = ("_next_index", "_next_data", "_reset")


def tap(
    iterator: Any,
    on_indices: Callable[[Any], None],
    next_data: Callable[[Callable[[], Any]], Any],
    on_reset: Callable[[], None],
) -> None:
    """Shadow three methods of one iterator. `next_data` is given the function that it replaces."""
    kind = type(iterator)
    held = weakref.ref(iterator)  # A cycle would keep its workers alive.

    def next_index() -> Any:
        on_indices(indices := kind._next_index(held()))
        return indices

    def reset(*arguments: Any, **keywords: Any) -> None:
        on_reset()
        kind._reset(held(), *arguments, **keywords)

    shadows = next_index, partial(next_data, lambda: kind._next_data(held())), reset
    vars(iterator).update(zip(_TAPPED, shadows, strict=True))


def untap(iterator: Any) -> None:
    for name in _TAPPED:
        vars(iterator).pop(name, None)


def replace_collate(iterator: Any, old: Any, new: Any) -> None:
    """Change the collate of an iterator without workers, unless a hook has wrapped it since."""
    fetcher = vars(iterator).get("_dataset_fetcher")
    if fetcher is not None and fetcher.collate_fn is old:
        fetcher.collate_fn = iterator._collate_fn = new


def is_default_collate(collate: Any) -> bool:
    return collate is _find("torch.utils.data:default_collate")


PREFETCH_QUEUE = Feature(
    "Taking shorter turns where the prefetch queue stays full",
    (
        f"{_ITERATOR}._num_workers",
        *(
            f"{_WORKER_ITERATOR}.{name}"
            for name in ("_prefetch_factor", "_task_info", "_tasks_outstanding", "_data_queue")
        ),
    ),
)


def prefetch_queue(iterator: Any) -> tuple[int, int, int] | None:
    """Return an iterator's workers, prefetch factor and ready batches. None without workers."""
    if "_data_queue" not in getattr(iterator, "__dict__", ()):
        return None
    out_of_order = len(iterator._task_info) - iterator._tasks_outstanding
    ready = iterator._data_queue.qsize() + out_of_order
    return iterator._num_workers, iterator._prefetch_factor, ready


EARLY_END = Feature(
    "Timing the end of an epoch that is too long to walk",
    (f"{_ITERATOR}._sampler_iter", f"{_DATALOADER}:DataLoader._iterator"),
)


def exhaust_sampler(iterator: Any) -> bool:
    """Make a DataLoader's iterator run out of indices. Returns False for any other iterator."""
    state = getattr(iterator, "__dict__", {})
    if "_sampler_iter" not in state:
        return False
    state["_sampler_iter"] = iter(())
    return True


PINNING = Feature("Timing the pinning stage", ("torch.utils.data._utils.pin_memory:pin_memory",))


def pin_as_dataloader(batch: Any) -> Any:
    return _find(PINNING.names[0])(batch)


DEVICE_SPIN = Feature("Simulating a step on the device", ("torch.cuda:_sleep",))


def spin_device(cycles: int) -> None:
    """Queue a kernel on the current CUDA stream that runs for this many clock cycles."""
    _find(DEVICE_SPIN.names[0])(cycles)


COMPACT_HANDOVER = Feature(
    "CompactCollate's handover",
    (f"{_COLLATE}:collate_tensor_fn", f"{_COLLATE}:default_collate_fn_map"),
)


@contextmanager
def stacking_with(stack: Callable[..., Any]) -> Iterator[None]:
    """Have `default_collate` join tensors with `stack`, unless the user has registered a way."""
    functions = _find(f"{_COLLATE}:default_collate_fn_map")
    stock = _find(f"{_COLLATE}:collate_tensor_fn")
    tensor = _find("torch:Tensor")
    if functions.get(tensor) is stock:
        functions[tensor] = stack
    try:
        yield
    finally:
        if functions.get(tensor) is stack:
            functions[tensor] = stock


def default_stack(tensors: list[Any], collate_fn_map: Any) -> Any:
    return _find(f"{_COLLATE}:collate_tensor_fn")(tensors, collate_fn_map=collate_fn_map)


def worker_pipe() -> int | None:
    """Return the descriptor through which this worker sends its batches, if it can be found."""
    worker: Any = multiprocessing.current_process()
    try:
        return int(worker._args[3]._writer.fileno())
    except (AttributeError, IndexError):
        return None


BROADCAST = Feature(
    "Storing constant fields once",
    ("torch:_C._disabled_torch_function_impl", "torch:Tensor._version"),
)


def no_torch_function() -> Any:
    """Return the `__torch_function__` with which a subclass's results are plain tensors."""
    return _find(BROADCAST.names[0])


def was_written_to(tensors: Any) -> bool:
    return any([tensor._version for tensor in tensors])  # noqa: C419


DEFAULT_STORE = Feature(
    "Reading the process group's store", ("torch.distributed.distributed_c10d:_get_default_store",)
)


def default_store() -> Any:
    return _find(DEFAULT_STORE.names[0])()


FSDP_GROUP = "torch.distributed.fsdp._fully_shard._fsdp_param_group:FSDPParamGroup"
"""What `fully_shard` keeps for each module. It is only looked up if the script has imported it."""


def fsdp_groups(wrapper: Any) -> list[Any]:
    """Return the groups over which an `FSDP_GROUP`, or the older FSDP, replicates and shards."""
    if info := vars(wrapper).get("mesh_info"):
        dimensions = info.replicate_mesh_dim, info.shard_mesh_dim
        return [info.mesh.get_group(number) for number in dimensions if number is not None]
    groups = vars(wrapper).get("_inter_node_pg"), wrapper.process_group
    return [group for group in groups if group is not None]


_PROFILERS = (
    "torch.profiler:profile",
    "torch.autograd.profiler:profile",
    "torch.autograd.profiler:emit_nvtx",
    "torch.autograd.profiler:emit_itt",
    "torch.autograd.profiler_legacy:profile",
)


def profiler_constructors() -> list[Any]:
    """Return the `__init__` of each class with which a script can profile itself."""
    return [_find(name).__init__ for name in _PROFILERS if _exists(name)]


def is_profiling() -> bool:
    """Return whether a profiler is running in this thread."""
    return bool(_find("torch.autograd:_profiler_enabled")())


def never_compile(code: CodeType) -> None:
    """Have `torch.compile` run this code's frames as they are. It may still inline a call to it."""
    frames = _find("torch:_C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, default))
    elif hasattr(frames, "skip_code"):  # torch 2.6
        frames.skip_code(code)


def run_uncompiled(call: Callable[[], None]) -> None:
    """Run `call` with `torch.compile` off, even within a function that it compiles."""
    switch = _find("torch:_C._dynamo.eval_frame.set_eval_frame")
    before = switch(None)
    try:
        call()
    finally:
        switch(before)


@cache
def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    return reduce(getattr, filter(None, path.split(".")), import_module(module))


@cache
def _exists(name: str) -> bool:
    try:
        _find(name)
    except ImportError:
        return False
    except AttributeError:
        owner, _, attribute = name.rpartition(".")
        return ":" in owner and _exists(owner) and _is_used_by(_find(owner), attribute)
    return True


def _is_used_by(owner: Any, attribute: str) -> bool:
    """Tell an instance's attribute by the methods that name it, since making one starts workers."""
    methods = [member for member in vars(owner).values() if inspect.isfunction(member)]
    return any(attribute in inspect.unwrap(method).__code__.co_names for method in methods)


def _dotted(name: str) -> str:
    return name.replace(":", ".")
