"""Names and numbers a script's DataLoaders by the user's lines that built them.

A copy that a library makes, as accelerate's `prepare` and Lightning do, counts as the loader that
it was made from. So does a loader that the same line builds anew for each epoch.
"""

import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from types import FrameType
from typing import Any
from unittest.mock import patch

from torch.utils.data import DataLoader, IterableDataset

from .loaders import length_of
from .user_code import CodePlace, arguments_of, is_users, outwards, place_of

MOST_LOADERS = 64
"""Past this many, a loader counts as the last one that was built at its place."""


@dataclass(frozen=True)
class Origin:
    """Where a DataLoader was built."""

    places: tuple[CodePlace, ...]
    """The user's lines that led there, the innermost first."""
    builder: str | None = None
    """The library's function that built it, such as Trainer's `get_eval_dataloader`."""


@dataclass(eq=False)
class ScriptLoader:
    """One loader of a script, as the user thinks of it. Several DataLoaders may stand for it."""

    number: int
    """In the order of first use, from 1."""
    name: str
    """Such as `train.py:31`, or `data.py:12 via train.py:31` if that line builds several."""
    origin: Origin


@dataclass(eq=False)
class _Build:
    """One call of the constructor, which its copies share."""

    origin: Origin
    moment: int
    used_as: ScriptLoader | None = None


@dataclass
class _FirstUse:
    moment: int
    dataset: Callable[[], Any]
    shape: tuple[type, int | None]


@dataclass
class Origins:
    """Knows the DataLoaders that are built while `recording` is open."""

    on_build: Callable[[Any, FrameType], None] = lambda dataloader, caller: None
    """Told of each DataLoader that is built, with the frame that called its constructor."""
    used: dict[ScriptLoader, _FirstUse] = field(default_factory=dict)
    _builds: dict[int, _Build] = field(default_factory=dict)
    _moments: Iterator[int] = field(default_factory=itertools.count)

    @contextmanager
    def recording(self) -> Iterator[None]:
        # Every constructor ends with this call, even StatefulDataLoader's, which skips its base's.
        original = DataLoader.check_worker_number_rationality

        @wraps(original)
        def built(dataloader: Any) -> None:
            original(dataloader)
            caller = sys._getframe(1)
            if caller.f_code.co_name == "__init__" and caller.f_back:
                # A loader that cannot be traced is named by its first use.
                with suppress(Exception):
                    self._record(dataloader, caller.f_back)
                    self.on_build(dataloader, caller.f_back)

        with (
            patch.object(DataLoader, "check_worker_number_rationality", built),
            # Asks a BatchLoader, from any copy of dlbench, not to skip its DataLoader.
            patch.object(DataLoader, "dlbench_sought", True, create=True),
        ):
            yield

    def identify(self, dataloader: Any) -> ScriptLoader:
        """Return which of the script's loaders this is. Call it when its iterator starts."""
        build = self._builds.get(id(dataloader))
        if build is None:
            build = _Build(_origin(list(outwards(sys._getframe(1)))), next(self._moments))
            self._remember(dataloader, build)
        if build.used_as is None:
            dataset = dataloader.dataset
            build.used_as = self._rebuilt(build, dataset) or self._add(build.origin)
            self.used[build.used_as] = _FirstUse(
                next(self._moments), _reference(dataset), _shape(dataset)
            )
        return build.used_as

    def _record(self, dataloader: Any, caller: FrameType) -> None:
        frames = list(outwards(caller))
        wrappers = []
        while len(frames) > 1 and (owner := _constructed_by(frames[0], dataloader)) is not None:
            wrappers += [owner] if owner is not dataloader else []
            del frames[0]
        sources = [] if is_users(frames[0]) else arguments_of(frames[0])
        copied = next(filter(None, (self._builds.get(id(source)) for source in sources)), None)
        build = copied or _Build(_origin(frames), next(self._moments))
        for part in (dataloader, *wrappers):
            self._remember(part, build)

    def _remember(self, loader: Any, build: _Build) -> None:
        if id(loader) not in self._builds:
            weakref.finalize(loader, self._builds.pop, id(loader), None).atexit = False
        self._builds[id(loader)] = build

    def _rebuilt(self, build: _Build, dataset: Any) -> ScriptLoader | None:
        """Return the loader that this one replaces, if any."""
        siblings = [known for known in self.used if known.origin == build.origin]
        earlier = [known for known in siblings if self.used[known].moment < build.moment]
        candidates = [
            *(known for known in earlier if self.used[known].dataset() is dataset),
            *(known for known in earlier if self.used[known].shape == _shape(dataset)),
            *(known for known in earlier if self.used[known].dataset() is None),
            *(siblings[-1:] if len(self.used) >= MOST_LOADERS else ()),
        ]
        return candidates[0] if candidates else None

    def _add(self, origin: Origin) -> ScriptLoader:
        name = str(origin.places[0])
        others = {build.origin for build in self._builds.values()}
        others |= {known.origin for known in self.used}
        alike = [o for o in others if o.places[0] == origin.places[0] and o.places != origin.places]
        for depth, place in enumerate(origin.places):
            if any(other.places[depth : depth + 1] != (place,) for other in alike):
                name += f" via {place}"
                break
        if origin.builder:
            name += f" ({origin.builder})"
        if namesakes := sum(known.name.partition(" #")[0] == name for known in self.used):
            name += f" #{namesakes + 1}"
        return ScriptLoader(len(self.used) + 1, name, origin)


def _constructed_by(frame: FrameType, dataloader: Any) -> Any:
    """Return the DataLoader, or the library's wrapper of it, that the frame is constructing."""
    constructor = frame.f_code.co_name == "__init__"
    if is_users(frame) and not constructor:
        return None
    owner = next(iter(arguments_of(frame)), None)
    wraps_it = constructor and not is_users(frame) and hasattr(type(owner), "__iter__")
    return owner if owner is dataloader or wraps_it else None


def _origin(frames: list[FrameType]) -> Origin:
    users = [frame for frame in frames if is_users(frame)] or frames[:1]
    between = [frame.f_code.co_name for frame in frames[: frames.index(users[0])]]
    builders = [name for name in between if "loader" in name.lower() and not name.startswith("_")]
    places = tuple(map(place_of, users))
    if builders:
        return Origin(places, builders[-1])
    # A framework calls a hook such as `val_dataloader` from one line for `fit`, and another later.
    own_calls = sum(1 for _ in itertools.takewhile(is_users, outwards(users[0])))
    return Origin(places[: own_calls or 1])


def _shape(dataset: Any) -> tuple[type, int | None]:
    return type(dataset), None if isinstance(dataset, IterableDataset) else length_of(dataset)


def _reference(dataset: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(dataset)
    except TypeError:  # A list, which then counts as alive.
        return object
