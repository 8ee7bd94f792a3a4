"""Runs torch's profiler for a few steps, to see the copies to the device.

It records the device's work only, which costs less and has a bounded buffer. A process can have
one profiler, so this one gives way to any that the script makes.
"""

import os
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from time import perf_counter
from types import FunctionType
from typing import Any

import torch

from ...introspect import torch_internals
from ...introspect.intercept import intercept, release
from ...introspect.parallelism import live_instances
from .device_clock import DeviceClock
from .readings import WINDOW_OPENS_AFTER, Window
from .step_log import BATCHES
from .watched_loader import WatchedLoader

_MOST_STEPS = 8
_LONGEST_S = 2.0
"""At 50,000 kernels a second, the trace of this long takes about 100 MB."""
_OUTSIDE_PROFILERS = ("NSYS_PROFILING_SESSION_ID", "CUDA_INJECTION64_PATH", "KINETO_USE_DAEMON")
"""Variables that show Nsight, or a daemon that asks for traces."""
_GRAPHS_ARE_SAFE_FROM = (12, 6)
"""Under an older CUDA, profiling a CUDA graph can hang or crash."""
_GRAPH = "torch.cuda:CUDAGraph"
_PROFILES_ITSELF = "the job has a profiler of its own"


def device_profiler() -> Any:
    """Return a profiler of CUDA's work. This one leaves `torch.profiler`'s step count alone."""
    return torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)


class CopyWindow:
    """Opens once, on rank 0, for a loader that trains."""

    def __init__(self, clock: DeviceClock, wanted: bool) -> None:
        self.over = False
        self._wanted = wanted
        self._clock = clock
        self._has_rival = any(name in os.environ for name in _OUTSIDE_PROFILERS)
        self._loader: WatchedLoader | None = None
        self._profiler: Any = None
        self._thread = 0
        self._first_batch = 0.0
        self._due = 0.0

    def after_wait(self, loader: WatchedLoader, delivered: bool) -> None:
        """Open or close the window, between two steps."""
        batches = loader.log.numbers[BATCHES]
        if (own := self._loader) is None:
            is_due = delivered and batches >= WINDOW_OPENS_AFTER and not loader.in_thread
            if is_due and self._clock.device is not None and (loader.trains or self._predicts):
                self._aside(loader, self._open)
        elif loader is own and delivered:
            steps = int(batches - self._first_batch)
            if steps >= _MOST_STEPS or perf_counter() > self._due or self._has_rival:
                self._close(Window(steps))
        elif loader is own or not loader.trains:  # The epoch is over, or validation begins.
            self._close(Window(int(own.log.numbers[BATCHES] - self._first_batch) + 1))

    def give_way(self) -> None:
        """Note that the script has made a profiler, and stop ours before that one starts."""
        self._has_rival = True
        self.abandon(_PROFILES_ITSELF)

    def abandon(self, reason: str) -> None:
        self._close(Window(skipped=reason))

    @cached_property
    def _predicts(self) -> bool:
        """Whether the script has no optimizer, so that there is no training to wait for."""
        return not any(live_instances("torch.optim:Optimizer").values())

    def _open(self, loader: WatchedLoader) -> None:
        self.over = True
        if loader.rank:
            # It waits for rank 0's profiler to start and to stop, and notices a few steps later.
            loader.log.early_cycles = 2 * _MOST_STEPS * self._wanted
            return
        if reason := self._obstacle():
            loader.window = Window(skipped=reason)
            return
        profiler = device_profiler()
        self._has_rival = False  # That was our own.
        profiler.__enter__()
        self._loader, self._profiler, self._thread = loader, profiler, threading.get_ident()
        self._first_batch = loader.log.numbers[BATCHES]
        self._due = perf_counter() + _LONGEST_S
        self.over = False

    def _obstacle(self) -> str | None:
        if not self._wanted:
            return "the profiler was turned off"
        if self._has_rival or torch_internals.is_profiling():
            return _PROFILES_ITSELF
        version = tuple(map(int, torch.version.cuda.split("."))) if torch.version.cuda else None
        if version and version < _GRAPHS_ARE_SAFE_FROM and any(live_instances(_GRAPH).values()):
            return "the job uses CUDA graphs, which are safe to profile only from CUDA 12.6 on"
        return None

    def _close(self, window: Window) -> None:
        def close(loader: WatchedLoader) -> None:
            profiler, self._profiler = self._profiler, None
            self.over = True
            # It synchronises the current device, which must not be one without a context.
            with torch.cuda.device(self._clock.device):
                profiler.__exit__(None, None, None)
            loader.window = Window(skipped=_PROFILES_ITSELF) if self._has_rival else window
            if loader.window.steps:
                profiler.export_chrome_trace(str(loader.trace_file))

        # Only the thread that started a profiler can stop it.
        if self._loader and self._profiler and threading.get_ident() == self._thread:
            self._aside(self._loader, close)

    def _aside(self, loader: WatchedLoader, work: Callable[[WatchedLoader], None]) -> None:
        """Do work that may take seconds, and keep that time out of the loader's figures."""

        def quietly() -> None:
            with warnings.catch_warnings(action="ignore"):
                work(loader)

        began = perf_counter()
        try:
            torch_internals.run_uncompiled(quietly)
        except Exception as error:  # The rest of the watcher can go on.
            loader.window = Window(skipped=f"torch's profiler raised {type(error).__name__}")
        loader.skip(perf_counter() - began)
        self._clock.restart()
        loader.next_snapshot = 0.0


def notice_profilers(stack: ExitStack, on_profiler: Callable[[], None]) -> None:
    """Call `on_profiler` whenever one is made that is switched on, until `stack` is closed."""

    def noticing(construct: FunctionType) -> Callable[..., None]:
        def constructed(profiler: Any, *arguments: Any, **keywords: Any) -> None:
            construct(profiler, *arguments, **keywords)
            if getattr(profiler, "enabled", True):
                on_profiler()

        return constructed

    for constructor in torch_internals.profiler_constructors():
        intercept(constructor, noticing)
        stack.callback(release, constructor)
