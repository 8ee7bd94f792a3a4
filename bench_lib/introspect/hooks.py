"""The one way to hook every DataLoader that runs inside a loader, however it is wrapped.

While `hooked` is open, torch's iterator and fetcher classes are patched for the whole process.
Iterators that start in that time are hooked, and others pass through. No loader's attribute is
written, except that persistent workers which carry a hook are stopped at the end.
"""

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch
from weakref import WeakSet, WeakValueDictionary, finalize

from torch.compiler import is_dynamo_compiling
from torch.utils.data import DataLoader, get_worker_info

from . import torch_internals


class FetchHook:
    """Runs wherever batches are fetched: in each worker, or else in the consumer.

    Each worker gets a copy, so it must be picklable.
    """

    def start(self) -> None:
        """Called before the dataset is first read, and for a stream at each epoch."""

    def indices(self, indices: Any) -> Any:
        """Return what the fetcher is to read. Called before each `fetch`."""
        return indices

    def fetch(self, indices: Any, fetch: Callable[[], Any]) -> tuple[Any, Any]:
        """Return the batch from `fetch()`, and a note that travels with it to the consumer."""
        return fetch(), None

    def collate(self, samples: Any, collate: Callable[[Any], Any]) -> Any:
        """Called within `fetch`, once the samples have been read."""
        return collate(samples)


class IteratorHook:
    """Runs in the consumer, for one iterator of one DataLoader."""

    fetch_hook: FetchHook | None = None
    sees_indices = True
    """While it is False, `next_index` is not called."""

    def sampler_started(self, seconds: float) -> None:
        """Called once, with the time that went on `iter(sampler)` before this hook was made."""

    def restart(self) -> None:
        """Called when persistent workers begin another epoch."""

    def next_index(self, draw: Callable[[], Any]) -> Any:
        """Return what to fetch next. `draw()` asks the sampler."""
        return draw()

    def next_batch(self, draw: Callable[[], tuple[Any, Any]]) -> Any:
        """Return the next batch. `draw()` waits for it, and gives it with its note."""
        return draw()[0]


OnStart = Callable[[Any], IteratorHook | None]
"""Given a DataLoader that starts an iterator, returns the hook for that iterator."""
AroundStart = Callable[[Any, Any, Callable[[], None]], None]
"""Is given a DataLoader, its new iterator, and the function that starts it, which it must call."""


@contextmanager
def hooked(on_start: OnStart, max_workers: int | None = None) -> Iterator[None]:
    """Hook the DataLoader iterators that start within the block. The innermost block has them.

    With `max_workers`, every DataLoader acts as if it had no more. Where torch cannot be hooked
    (see `torch_internals.HOOKS`), `on_start` is never called.
    """
    with ExitStack() as stack:
        if max_workers is not None:
            stack.enter_context(_capped("num_workers", max_workers))
            stack.enter_context(_context_without_cap())
        if max_workers == 0:
            stack.enter_context(_capped("timeout", 0))
        if not torch_internals.HOOKS.unavailable():
            _scopes.append(scope := _Scope(on_start))
            stack.callback(scope.close)
            _install()
        yield


@contextmanager
def seeing_starts(around_start: AroundStart) -> Iterator[None]:
    """Call `around_start` for each iterator that this process starts within the block.

    Unlike `hooked`, it leaves nothing on the iterators, and an enclosing block still has them.
    """
    _start_wrappers.append(entry := (around_start, os.getpid()))
    try:
        _install()
        yield
    finally:
        _start_wrappers.remove(entry)
        _uninstall_if_unused()


@contextmanager
def at_each_sample(call: Callable[[], None]) -> Iterator[list[Any]]:
    """Have the iterators that start within the block run `call` for each sample that they fetch.

    It yields a list that collects their DataLoaders. `call` must be picklable, and runs within
    the fetch that any `hooked` block sees. It stays in effect after the block.
    """
    _sample_calls.append((call, started := list[Any]()))
    try:
        _install()
        yield started
    finally:
        _sample_calls.pop()
        _uninstall_if_unused()


class _Scope:
    """One `hooked` block."""

    def __init__(self, on_start: OnStart) -> None:
        self.on_start = on_start
        self.loaders: WeakSet[Any] = WeakSet()

    def close(self) -> None:
        _scopes.remove(self)
        for loader in self.loaders:
            link = getattr(torch_internals.kept_iterator(loader), "_dlbench_link", None)
            if link and link.scope is self and loader.persistent_workers:
                torch_internals.keep_iterator(loader, None)
        _uninstall_if_unused()


class _Link:
    """Ties an iterator to its hook, and holds the notes of batches that are yet to be delivered."""

    def __init__(self, scope: _Scope, hook: IteratorHook) -> None:
        self.scope = scope
        self.hook = hook
        self.number = next(_link_numbers)
        self.arrived: deque[tuple[int, Any]] = deque()
        self.restarting = False
        _links[self.number] = self

    def take_note(self, batch: Any) -> Any:
        """Return the batch's note. Pinning copies a batch, so then the oldest note stands in."""
        # Over a copy, since the pinning thread adds notes meanwhile.
        for place, (batch_id, note) in enumerate(list(self.arrived)):
            if batch_id == id(batch):
                del self.arrived[place]
                return note
        return self.arrived.popleft()[1]


class _HookedCollate:
    """Carries a `FetchHook` to the fetchers in place of the collate, even into spawned workers."""

    def __init__(self, collate: Callable[[Any], Any], hook: FetchHook, link: int) -> None:
        self.collate = collate
        self.hook = hook
        self.link = link

    def __call__(self, samples: Any) -> Any:
        if getattr(_thread, "fetching", None) is self:
            return self.hook.collate(samples, self.collate)
        return self.collate(samples)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _install()


class _CallingCollate:
    """Carries the call of `at_each_sample` to the fetchers, as `_HookedCollate` carries a hook."""

    def __init__(self, collate: Callable[[Any], Any], call: Callable[[], None]) -> None:
        self.collate = collate
        self.call = call
        _calling_collates.add(self)
        finalize(self, _uninstall_if_unused)

    def __call__(self, samples: Any) -> Any:
        return self.collate(samples)

    def __reduce__(self) -> Any:
        return _calling_collate_in_worker, (self.collate, self.call)


def _calling_collate_in_worker(collate: Any, call: Callable[[], None]) -> _CallingCollate:
    _install()
    return _CallingCollate(collate, call)


class _Noted:
    """Unpickles as the batch itself, so neither the pinning thread nor the consumer meets one."""

    def __init__(self, batch: Any, note: Any, link: int) -> None:
        self._parts = batch, note, link

    def __reduce__(self) -> Any:
        return _arrive, self._parts


def _arrive(batch: Any, note: Any, link_number: int) -> Any:
    if link := _links.get(link_number):
        link.arrived.append((id(batch), note))
    return batch


def _open_link(iterator: Any) -> _Link | None:
    link: _Link | None = iterator.__dict__.get("_dlbench_link")
    return link if link and link.scope in _scopes else None


def _start(original: Any, iterator: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
    start: Callable[[], None] = partial(
        _start_hooked, partial(original, iterator, loader, *arguments, **keywords), iterator, loader
    )
    for around_start, pid in _start_wrappers:
        if pid == os.getpid():
            start = partial(around_start, loader, iterator, start)
    start()


def _start_hooked(start: Callable[[], None], iterator: Any, loader: Any) -> None:
    began = time.perf_counter()
    start()
    seconds = time.perf_counter() - began
    if _sample_calls and not get_worker_info() and not getattr(_thread, "calling", False):
        call, started = _sample_calls[-1]
        started.append(loader)
        torch_internals.wrap_collate(iterator, lambda collate: _CallingCollate(collate, call))
    if not _scopes or get_worker_info() or (hook := _scopes[-1].on_start(loader)) is None:
        return
    hook.sampler_started(seconds)
    iterator._dlbench_link = link = _Link(_scopes[-1], hook)
    if fetch_hook := hook.fetch_hook:
        link.scope.loaders.add(loader)
        torch_internals.wrap_collate(iterator, lambda f: _HookedCollate(f, fetch_hook, link.number))


def _restart(original: Any, iterator: Any, loader: Any, first_iter: bool = False) -> None:
    if not first_iter and (link := _open_link(iterator)):
        link.restarting = True
        link.hook.restart()
    original(iterator, loader, first_iter)


def _next_index(original: Any, iterator: Any) -> Any:
    if (link := _open_link(iterator)) is None:
        return original(iterator)
    if link.restarting:
        # Torch has now dropped the last epoch's undelivered batches, and their ids will be reused.
        link.arrived.clear()
        link.restarting = False
    if not link.hook.sees_indices:
        return original(iterator)
    return link.hook.next_index(partial(original, iterator))


def _next_batch(original: Any, iterator: Any) -> Any:
    if (link := _open_link(iterator)) is None:
        return original(iterator)
    notes = link.arrived
    return link.hook.next_batch(
        lambda: (batch := original(iterator), link.take_note(batch) if notes else None)
    )


def _start_fetching(original: Any, fetcher: Any, *arguments: Any, **keywords: Any) -> None:
    original(fetcher, *arguments, **keywords)
    if isinstance(collate := torch_internals.fetcher_collate(fetcher), _HookedCollate):
        collate.hook.start()


def _fetch(original: Any, fetcher: Any, indices: Any) -> Any:
    collate = torch_internals.fetcher_collate(fetcher)
    inner = collate.collate if isinstance(collate, _HookedCollate) else collate
    if isinstance(inner, _CallingCollate):
        original = partial(_fetch_calling, inner.call, original)
    # A DataLoader within a dataset is part of the outer one's fetch.
    if not isinstance(collate, _HookedCollate) or getattr(_thread, "fetching", None):
        return original(fetcher, indices)
    _thread.fetching = collate
    try:
        fetch = partial(original, fetcher, collate.hook.indices(indices))
        batch, note = collate.hook.fetch(indices, fetch)
    finally:
        _thread.fetching = None
    if note is None:
        return batch
    return (_Noted if get_worker_info() else _arrive)(batch, note, collate.link)


def _fetch_calling(call: Callable[[], None], original: Any, fetcher: Any, indices: Any) -> Any:
    _thread.calling = True  # The samples of a DataLoader within the dataset do not count again.
    try:
        return torch_internals.fetch_calling(call, original, fetcher, indices)
    finally:
        _thread.calling = False


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "start": _start,
    "restart": _restart,
    "next_index": _next_index,
    "next_batch": _next_batch,
    "start_fetching": _start_fetching,
    "fetch": _fetch,
}
_originals: dict[tuple[type, str], Any] = {}
_scopes: list[_Scope] = []
_start_wrappers: list[tuple[AroundStart, int]] = []
_sample_calls: list[tuple[Callable[[], None], list[Any]]] = []
_calling_collates: WeakSet[_CallingCollate] = WeakSet()
_links: WeakValueDictionary[int, _Link] = WeakValueDictionary()
_link_numbers = itertools.count()
_thread = threading.local()
os.register_at_fork(after_in_child=lambda: vars(_thread).clear())


def _install() -> None:
    if _originals:
        return
    for point, replacement in _REPLACEMENTS.items():
        for owner, name in torch_internals.methods_at(point):
            _originals[owner, name] = original = getattr(owner, name)
            setattr(owner, name, _as_method(replacement, original))


def _as_method(replacement: Callable[..., Any], original: Any) -> Callable[..., Any]:
    @wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():  # It then breaks the graph, or not, just as it would unhooked.
            return original(*arguments, **keywords)
        return replacement(original, *arguments, **keywords)

    return method


def _uninstall_if_unused() -> None:
    if _scopes or _start_wrappers or _sample_calls or any(_calling_collates):
        return
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)


def _capped(name: str, most: int) -> Any:
    """Cap an attribute of every DataLoader, by a property that outranks each one's own value."""

    def read(loader: Any) -> Any:
        value = vars(loader)[name]
        return value if getattr(_thread, "uncapped", False) else min(value, most)

    capped = property(read, lambda loader, value: vars(loader).update({name: value}))
    return patch.object(DataLoader, name, capped, create=True)


def _context_without_cap() -> Any:
    """Let a DataLoader that is built under the cap take a start method, which needs workers."""
    original = vars(DataLoader)["multiprocessing_context"]

    def set_context(loader: Any, context: Any) -> None:
        _thread.uncapped = True
        try:
            original.fset(loader, context)
        finally:
            _thread.uncapped = False

    return patch.object(DataLoader, "multiprocessing_context", original.setter(set_context))
