"""Finds the outermost object through which a script draws from a DataLoader."""

import dis
import inspect
import sys
from itertools import islice
from types import FrameType
from typing import Any

from ...introspect.loaders import dataloaders_in, is_combined, is_lightning
from ...introspect.user_code import arguments_of, outwards

_ITERATING = ("__iter__", "__next__")
_PREPARING = ("__init__", "state_dict")
_PROGRESS_BARS = ("tqdm", "rich", "fastprogress")


class Holders:
    """The wrappers of a DataLoader whose methods are on the stack as its iterator starts."""

    def __init__(self, dataloader: Any) -> None:
        self._dataloader = dataloader
        self._being_built: list[Any] = []
        self.outermost = dataloader
        for method, holder in _methods_on_stack():
            if method in _PREPARING and holder is not self and self._holds(holder):
                self._being_built.append(holder)
            elif method in _ITERATING and self._is_loader(holder):
                self.outermost = holder
        callers = outwards(sys._getframe(1))
        self.starts_early = bool(self._being_built) or not any(map(_wants_an_item, callers))
        """The script may keep the iterator for later, and draw from another first."""

    def look_again(self) -> None:
        """Call it as the first batch is drawn from an iterator that started early."""
        on_stack = _methods_on_stack()
        unfinished = {id(holder) for method, holder in on_stack if method == "__init__"}
        iterating = [holder for method, holder in on_stack if method in _ITERATING]
        for holder in [*self._being_built, *iterating]:
            if id(holder) not in unfinished and self._is_loader(holder):
                self.outermost = holder

    def _holds(self, holder: Any) -> bool:
        # The constructor of the DataLoader's own iterator is always on the stack.
        kind = type(holder)
        is_torchs = kind.__module__.startswith(("torch.", "torchdata.")) and hasattr(
            kind, "__next__"
        )
        return not is_torchs and self._contains(holder)

    def _contains(self, holder: Any) -> bool:
        return any(inner is self._dataloader for inner in dataloaders_in(holder))

    def _is_loader(self, holder: Any) -> bool:
        if is_combined(holder):  # Lightning's Trainer puts one around even a single loader.
            return len(holder.flattened) > 1 and vars(holder).get("_mode") != "sequential"
        passing = (
            type(holder).__module__.partition(".")[0] in _PROGRESS_BARS
            or is_lightning(holder, "_DataFetcher")
            or is_lightning(holder, "_ModeIterator")
        )
        return not passing and hasattr(type(holder), "__iter__") and self._holds(holder)


def _wants_an_item(frame: FrameType) -> bool:
    """Return whether it is making an iterator's next item, or beginning a `for` loop."""
    code = frame.f_code
    if code.co_flags & inspect.CO_GENERATOR or code.co_name == "__next__":
        return True
    ahead = (each.opname for each in dis.get_instructions(code) if each.offset >= frame.f_lasti)
    return "GET_ITER" in islice(ahead, 2)  # The first may be a call, as of `enumerate`.


def _methods_on_stack() -> list[tuple[str, Any]]:
    """Return the name and the `self` of each method of interest, the innermost first."""
    frames = [f for f in outwards(sys._getframe()) if f.f_code.co_name in _ITERATING + _PREPARING]
    return [(f.f_code.co_name, held) for f in frames for held in arguments_of(f)[:1]]
