"""Finds the loaders of the script that this process runs, and has each one recorded."""

import atexit
import inspect
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import get_worker_info

from ...introspect import torch_internals
from ...introspect.functions import FunctionSearch
from ...introspect.hooks import IteratorHook, hooked
from ...introspect.intercept import intercept, release
from ...introspect.origins import MOST_LOADERS, Origins
from ...introspect.user_code import CodePlace, is_users, outwards
from ...introspect.which import parse_which
from .compiler import hide_from_compiler
from .consumer_stacks import ConsumerStacks
from .copy_window import CopyWindow, notice_profilers
from .draws import Draws, LoaderHook
from .folder import State, read_request, write_node, write_state
from .generators import AnyGenerator, TimedGenerator
from .guard import describe_fault
from .limit import Limit, is_torchruns_rank, train_in_this_thread
from .phases import Phases
from .ray_hooks import around_batches, around_training
from .waits import Source, WaitTimer
from .watched_loader import WatchedLoader
from .wrappers import WrapperClasses

_MOST_VARIANTS = 8
_RAY_DATA = "Ray Data"
_FOR_THE_WHOLE_PROCESS = ExitStack()


def start(folder: str) -> None:
    """Watch this process until it exits. `startup.py` calls this once torch is imported."""
    watcher = Watcher(Path(folder))
    watcher.install(_FOR_THE_WHOLE_PROCESS)
    around_training(train_in_this_thread, watcher.finish)
    around_batches(watcher.timed_ray_data)
    os.register_at_fork(after_in_child=watcher.begin_anew)
    atexit.register(lambda: watcher.limit.wait_for_other_ranks())
    atexit.register(watcher.finish)


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._request, self._most_steps = read_request(folder)
        self._which = parse_which(self._request.loader) if self._request.loader else None
        self._wrappers = WrapperClasses(self._timed)
        self._origins = Origins(on_build=self._wrappers.look_around)
        self._inherited: list[Any] = []
        self._begin()

    def install(self, stack: ExitStack) -> None:
        (self._folder / "started").touch()
        write_node(self._folder)
        hide_from_compiler()
        self._stack = stack
        if self.waits.window and self._request.transfer:
            notice_profilers(stack, self._on_profiler)
        stack.callback(register_optimizer_step_post_hook(self._on_optimizer_step).remove)
        if self._request.is_limited:
            self._count_steps(stack)
        if self._which and self._which.function:
            search = FunctionSearch(self._which.function, self._watched_function)
            search.start()
            stack.callback(search.stop)
            return
        torch_internals.HOOKS.require()
        stack.callback(self._wrappers.release)
        stack.enter_context(self._origins.recording())
        stack.enter_context(hooked(self._on_start))

    def begin_anew(self) -> None:
        """In a forked child, which may be a rank: leave the parent's records to the parent."""
        # Freeing a CUDA event after a fork aborts the process.
        self._inherited.append(self.waits)
        off = self.waits.off
        self.waits.off = True
        self._begin()
        self.waits.off = off

    def finish(self) -> None:
        if self.waits.window:
            self.waits.window.abandon("the job ended while the profiler ran")
        if not self.waits.off:
            try:
                if self.waits.optimizer_stepped:
                    self.waits.credit_optimizer_step()
                for loader in self._loaders.values():
                    loader.write_snapshot()
            except Exception as error:
                self.turn_off(error)

    def turn_off(self, fault: Exception | str) -> None:
        self.waits.off = True
        if self.waits.window:
            with suppress(Exception):
                self.waits.window.abandon("the watcher was off")
        with suppress(OSError):
            text = fault if isinstance(fault, str) else describe_fault(fault)
            (self._folder / f"{os.getpid()}.fault").write_text(text)

    def timed_ray_data(self, batches: AnyGenerator, at: tuple[str, int, int]) -> AnyGenerator:
        """Return an epoch of a Ray Data iterator that was asked for at this place, timed."""
        place = CodePlace(*at)
        if self.waits.off or self._is_loading() or not inspect.isgenerator(batches):
            return batches
        if self._which and not self._which.selects(0, (place,)):
            return batches
        try:
            loader = self._loader(place, f"{place} ({_RAY_DATA})", str(place), is_function=True)
            loader.library = _RAY_DATA
            loader.recorder.catch_up()
            loader.recorder.begin_epoch()
            loader.begin_epoch()
            draws = Draws(loader, self.waits, self.stacks)
        except Exception as error:
            self.turn_off(error)
            return batches
        return TimedGenerator(batches, draws.of_function).as_generator()

    def _begin(self) -> None:
        one_is_chosen = self._which is not None and self._which.function is None
        self.limit = Limit(self._folder, self._most_steps)
        self.waits = WaitTimer(self.limit, one_is_chosen, self.turn_off)
        if self.waits.device:
            self.waits.window = CopyWindow(self.waits.device, self._request.transfer)
        self.stacks = ConsumerStacks()
        self._loaders: dict[Any, WatchedLoader] = {}
        self._in_backward = False
        self._needs_phases = False

    def _timed(self, call: Callable[[], Any], outcome: int, source: Source) -> Any:
        return call() if get_worker_info() else self.waits.timed(call, outcome, source)

    def _on_optimizer_step(self, *_: Any) -> None:
        self.waits.optimizer_stepped = True
        # Here, since a draw may lie within a compiled function that allows no such work.
        if not torch.compiler.is_compiling() and self._needs_phases:
            self._needs_phases = False
            try:
                self._see_backward_passes()
                self.waits.phases = Phases(self.waits.device)
            except Exception as error:
                self.turn_off(error)

    def _on_profiler(self) -> None:
        try:
            if self.waits.window:
                self.waits.window.give_way()
        except Exception as error:
            self.turn_off(error)

    def _count_steps(self, stack: ExitStack) -> None:
        if is_torchruns_rank():
            write_state(self._folder, os.getpid(), State.RANK)
        stack.callback(register_optimizer_step_pre_hook(self._before_optimizer_step).remove)
        self._see_backward_passes()

    def _see_backward_passes(self) -> None:
        backward: Any = torch.autograd.backward
        intercept(backward, self._counted_backward)
        self._stack.callback(release, backward)

    def _before_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        # Under torch.compile this is traced, and a counter would be compiled anew at each step.
        if torch.compiler.is_compiling():
            self.limit.steps_are_compiled = True
        elif not self._is_loading():
            self.limit.before_optimizer_step(optimizer)

    def _counted_backward(self, backward: FunctionType) -> Callable[..., Any]:
        def counted(*arguments: Any, **keywords: Any) -> Any:
            # Activation checkpointing runs backward passes within one, on CUDA in other threads.
            if self._in_backward or self._is_loading():
                return backward(*arguments, **keywords)
            if self._request.is_limited:
                self.limit.before_backward()
            self._mark_phase(Phases.before_backward)
            self._in_backward = True
            try:
                return backward(*arguments, **keywords)
            finally:
                self._in_backward = False
                self._mark_phase(Phases.after_backward)

        return counted

    def _mark_phase(self, mark: Callable[[Phases], None]) -> None:
        if self.waits.phases and not self.waits.off:
            try:
                mark(self.waits.phases)
            except Exception as error:
                self.turn_off(error)

    def _is_loading(self) -> bool:
        """Return whether this is within a fetch, where an optimizer only makes a sample."""
        return self.waits.is_drawing() or get_worker_info() is not None

    def _loader(self, key: Any, name: str, which: str, is_function: bool) -> WatchedLoader:
        if key not in self._loaders:
            if not self._loaders:
                # A rank that multiprocessing forked runs no `atexit`.
                multiprocessing.util.Finalize(None, self.finish, exitpriority=0)
            stem = self._folder / f"{os.getpid()}-{len(self._loaders)}"
            self._loaders[key] = WatchedLoader(stem, name, which, is_function, self._request.trace)
            self._needs_phases |= self._loaders[key].world_size > 1 and not self.waits.phases
        return self._loaders[key]

    def _on_start(self, dataloader: Any) -> IteratorHook | None:
        if (
            self.waits.off or self.waits.is_drawing()
        ):  # A DataLoader in a dataset is part of its fetch.
            return None
        try:
            self._folder.stat()  # If the job has outlived it, spawned workers cannot import us.
            known = self._origins.identify(dataloader)
            chosen = not self._which or self._which.selects(known.number, known.origin.places)
            if known.number > MOST_LOADERS:
                return None
            if not chosen:
                (self._folder / f"{known.number}.other").write_text(known.name)
                return None
            self._wrappers.look_around(dataloader, sys._getframe())
            loader = self._loader(known, known.name, str(known.number), is_function=False)
            loader.in_generator = _generator_on_the_stack()
            return LoaderHook(loader, self.waits, self.stacks, dataloader)
        except Exception as error:
            self.turn_off(error)
            return None

    def _watched_function(self, function: FunctionType) -> Callable[..., Any]:
        def draw(loader: WatchedLoader, call: Callable[[], Any]) -> Any:
            return Draws(loader, self.waits, self.stacks).of_function(call)

        def watched(*arguments: Any, **keywords: Any) -> Any:
            call = partial(function, *arguments, **keywords)
            if self.waits.off or self._is_loading():
                return call()
            try:
                loader = self._variant_of(function, [*arguments, *keywords.values()])
            except Exception as error:
                self.turn_off(error)
                return call()
            if inspect.isgeneratorfunction(function):
                return TimedGenerator(call(), partial(draw, loader))
            return draw(loader, call)

        return watched

    def _variant_of(self, function: FunctionType, arguments: list[Any]) -> WatchedLoader:
        """Tell a function's uses apart by the split that it is given, its object, and no_grad."""
        assert self._request.loader
        split = next((value for value in arguments if type(value) is str and len(value) < 16), None)
        is_method = function.__code__.co_varnames[:1] == ("self",) and bool(arguments)
        key = (split, id(arguments[0]) if is_method else None, torch.is_grad_enabled())
        if known := self._loaders.get(key):
            return known
        if len(self._loaders) >= _MOST_VARIANTS:
            return list(self._loaders.values())[-1]
        name = self._request.loader + (f"({split!r})" if split and split.isalpha() else "")
        name += "" if key[2] else " without gradients"
        if namesakes := sum(
            loader.name.partition(" #")[0] == name for loader in self._loaders.values()
        ):
            name += f" #{namesakes + 1}"
        loader = self._loader(key, name, self._request.loader, is_function=True)
        loader.recorder.begin_epoch()
        return loader


def _generator_on_the_stack() -> str | None:
    """Return the name of the user's generator function that starts this iterator, if one does."""
    code = next((frame.f_code for frame in outwards(sys._getframe()) if is_users(frame)), None)
    if code and code.co_flags & inspect.CO_GENERATOR and code.co_name.isidentifier():
        return None if code.co_name == "__iter__" else code.co_name
    return None
