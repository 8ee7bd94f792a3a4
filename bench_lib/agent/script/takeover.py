"""Runs a script as `__main__`, and stops it for good where it first draws from the chosen loader.

The script is never unwound. The trial goes on from within that call, so that the script's open
files, temporary folders and process group stay as they are.
"""

import runpy
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, partialmethod
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn
from unittest.mock import patch

import torch

from ...core.scripts import Script
from ...errors import LoaderError, UsageError
from ...introspect import torch_internals
from ...introspect.functions import FunctionSearch
from ...introspect.hooks import seeing_starts
from ...introspect.origins import Origins, ScriptLoader
from ...introspect.user_code import CodePlace, is_users, outwards, place_of
from ...introspect.which import Which, parse_which
from ..failures import classify
from .batch_sources import likely_batch_function
from .holders import Holders
from .own_ranks import within_our_ranks
from .taken import Taken, TakenFunction, TakenLoader
from .trackers import turn_trackers_off
from .training import seeing_training


class Takeover:
    """`on_taken` is given the loader, and `on_error` the reason for none. Neither may return."""

    def __init__(
        self,
        script: Script,
        which: str | None,
        on_taken: Callable[[Taken], NoReturn],
        on_error: Callable[[Exception], NoReturn],
    ) -> None:
        self._script = script
        self._typed = which
        self._which = Which() if which is None else parse_which(which)
        self._on_taken = on_taken
        self._on_error = on_error
        self._origins = Origins(on_build=self._on_build)
        self._built: list[tuple[CodePlace, ...]] = []
        """For each DataLoader so far, the user's lines that built it."""
        self._trained_on: set[ScriptLoader] = set()
        self._last_started: ScriptLoader | None = None
        self._search: FunctionSearch | None = None
        self._patches = ExitStack()

    def run(self, folder: Path) -> NoReturn:
        """The script's `TemporaryDirectory`s go in `folder`, since it will never remove them."""
        in_folder = partialmethod(tempfile.TemporaryDirectory.__init__, dir=folder)
        self._patches.enter_context(
            patch.object(tempfile.TemporaryDirectory, "__init__", in_folder)
        )
        self._patches.enter_context(within_our_ranks(self._on_error))
        self._patches.enter_context(seeing_training(self._on_step))
        turn_trackers_off(folder)
        if self._which.function:
            self._search = FunctionSearch(self._which.function, self._wrap_function)
            self._search.start()
            self._patches.callback(self._search.stop)
        else:
            torch_internals.HOOKS.require()
            self._patches.enter_context(self._origins.recording())
            self._patches.enter_context(seeing_starts(self._on_start))
        try:
            _run_as_main(self._script)
        except SystemExit as ended:
            if ended.code not in (0, None):
                self._on_error(self._failure(f"it exited with {ended.code!r}", ""))
        except BaseException as raised:
            error = classify(raised)
            self._on_error(self._failure(str(error), getattr(error, "detail", "")))
        self._on_error(UsageError(f"{self._script.name} ended before {self._goal}. {self._hint}"))

    def _on_build(self, dataloader: Any, caller: FrameType) -> None:
        self._built.append(tuple(place_of(frame) for frame in outwards(caller) if is_users(frame)))

    def _on_step(self) -> None:
        """Let the script train only on its way to a loader that was named, and that exists."""
        if self._search:
            is_ahead = self._search.found
        else:
            built = enumerate(self._built, 1)
            is_named = any(self._which.selects(number, places) for number, places in built)
            is_ahead = is_named and self._last_started is not None
        if not is_ahead:
            self._stop("began to train")
        if self._last_started:
            self._trained_on.add(self._last_started)

    def _stop(self, deed: str) -> NoReturn:
        hint = self._hint
        if not self._origins.used and (likely := likely_batch_function(sys._getframe())):
            hint = f"Its batches seem to come from a function: give --loader {likely}."
        name = self._script.name
        self._on_error(UsageError(f"{name} {deed} before {self._goal}, so it was stopped. {hint}"))

    def _on_start(self, dataloader: Any, iterator: Any, start: Callable[[], None]) -> None:
        known = self._origins.identify(dataloader)
        if not self._is_chosen(known):
            if known in self._trained_on:
                self._stop("trained for a whole epoch")
            self._last_started = known
            return start()
        holders = Holders(dataloader)
        if not holders.starts_early:  # Its own workers would read data, and prevent forking trials.
            self._take_loader(holders, known)
        start()

        def on_draw(_: Callable[[], Any]) -> NoReturn:
            torch_internals.untap(iterator)
            holders.look_again()
            self._take_loader(holders, known)

        return torch_internals.tap(iterator, lambda _: None, on_draw, lambda: None)

    def _is_chosen(self, known: ScriptLoader) -> bool:
        if self._typed is None:  # Lightning validates before it trains, and so do many scripts.
            return torch.is_grad_enabled()
        return self._which.selects(known.number, known.origin.places)

    def _take_loader(self, holders: Holders, known: ScriptLoader) -> NoReturn:
        note = f"This is the script's loader {known.number}, {known.name}; --loader picks another."
        self._take(TakenLoader(holders.outermost, note if self._typed is None else None))

    def _wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def first_call(*arguments: Any, **keywords: Any) -> Any:
            if self._search is None:  # It calls itself, or the loader calls it, after the takeover.
                return function(*arguments, **keywords)
            self._search = None
            return self._take(TakenFunction(partial(function, *arguments, **keywords)))

        return first_call

    def _take(self, taken: Taken) -> NoReturn:
        self._patches.close()
        self._on_taken(taken)

    def _failure(self, cause: str, detail: str) -> LoaderError:
        reason = f"{self._script.name} failed before {self._goal}: {cause.rstrip('.')}."
        # With no other loader to pick, advice on --loader would lead away from the error.
        return LoaderError(f"{reason} {self._hint}" if self._origins.used else reason, detail)

    @property
    def _goal(self) -> str:
        if self._which.function:
            return f"it called {self._typed}"
        if self._typed is None:
            return f"it drew from a DataLoader{' with gradients on' if self._origins.used else ''}"
        return f"it drew from loader {self._typed}"

    @property
    def _hint(self) -> str:
        if self._search and not self._search.found:
            return "Until then it defined no function of the name that --loader gives."
        if used := ", ".join(f"{known.number} ({known.name})" for known in self._origins.used):
            return f"--loader can pick one of those that it used: {used}.{self._unused}"
        return "If its batches come from a function, name that, as in --loader get_batch."

    @property
    def _unused(self) -> str:
        used = {known.origin.places[0] for known in self._origins.used}
        lines = dict.fromkeys(
            str(places[0]) for places in self._built if places and places[0] not in used
        )
        return f" It has also built {', '.join(lines)}." if lines else ""


def _run_as_main(script: Script) -> None:
    sys.argv = [script.name, *script.arguments]
    if script.is_module:
        runpy.run_module(script.name, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(script.name).resolve().parent))
        # By its full path, since spawned workers run it again after any `chdir`.
        runpy.run_path(str(Path(script.name).absolute()), run_name="__main__")
