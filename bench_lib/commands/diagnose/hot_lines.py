"""Finds where a stage spends its CPU time: the user's own line, and the library's below it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath
from typing import TypeVar

from ...core.profile import Frame, StackProfile

_Key = TypeVar("_Key")
PLUMBING = ("torch/utils/data/_utils/fetch.py", "torch/utils/data/data", "torch/_utils.py")
"""The DataLoader's own frames, which are above every dataset."""
NOTABLE_SHARE = 0.3


@dataclass(frozen=True)
class HottestLine:
    share: float
    """Of its stage's CPU time."""
    own: Frame | None
    """The innermost line of the user's code, which is the one that they can change."""
    entry: Frame | None
    """Where that line enters a library, if much of its time is spent there."""
    inner: Frame | None
    """The hottest line of that library."""
    inner_share: float = 0.0
    """Of the stage's CPU time. Without `own`, `share` is that of the whole library."""

    def sentence(self) -> str:
        if self.own is None:
            assert self.entry and self.inner
            below = f", below {self.entry.function}" if self.entry != self.inner else ""
            return (
                f"{self.share:.0%} of that is in {self.inner.library}, most of all in "
                f"{place(self.inner)}{below}."
            )
        text = f"Its hottest line is in {place(self.own)}, with {self.share:.0%} of that."
        if self.inner:
            text += f" That line spends its time in {self.inner.library}: {place(self.inner)}."
        return text


def place(frame: Frame) -> str:
    """Name a frame, as in `Clips.__getitem__ (data.py:20)`."""
    return f"{frame.function.replace('.<locals>', '')} ({PurePath(frame.file).name}:{frame.line})"


def hot_line(profile: StackProfile, stage: str) -> HottestLine | None:
    """Return the hottest line of a stage, or None if none was sampled in it."""
    groups: dict[Frame | str, list[tuple[list[Frame], float]]] = defaultdict(list)
    for stack in profile.stacks:
        frames = [profile.frames[n] for n in stack.frames] if stack.stage == stage else []
        frames = [f for f in frames if f.library != "gc" and not f.file.startswith(PLUMBING)]
        if frames:
            own = max((n for n, f in enumerate(frames) if f.library is None), default=-1)
            key = frames[own] if own >= 0 else frames[0].library or ""
            groups[key].append((frames[own + 1 :], stack.seconds))
    weights = [(key, seconds) for key, stacks in groups.items() for _, seconds in stacks]
    total_s = sum(seconds for _, seconds in weights)
    if not total_s:
        return None
    key, line_s = _heaviest(weights)
    own_frame = key if isinstance(key, Frame) else None
    called = [(frames, seconds) for frames, seconds in groups[key] if frames]
    if sum(seconds for _, seconds in called) <= NOTABLE_SHARE * line_s:
        return HottestLine(line_s / total_s, own_frame, None, None)
    library, _ = _heaviest((frames[0].library, seconds) for frames, seconds in called)
    within = [
        ([frame for frame in frames if frame.library == library], seconds)
        for frames, seconds in called
        if frames[0].library == library
    ]
    entry, _ = _heaviest((frames[0], seconds) for frames, seconds in within)
    inner, inner_s = _heaviest((frames[-1], seconds) for frames, seconds in within)
    return HottestLine(line_s / total_s, own_frame, entry, inner, inner_s / total_s)


def share_in(profile: StackProfile, stage: str, library: str) -> float:
    """Return the share of a stage's CPU time that is spent in a library, or below it."""
    stacks = [stack for stack in profile.stacks if stack.stage == stage]
    inside = (s for s in stacks if any(profile.frames[n].library == library for n in s.frames))
    return sum(stack.seconds for stack in inside) / (sum(stack.seconds for stack in stacks) or 1)


def passes_through(sampled: StackProfile, stage: str, *names: str, outermost: bool = False) -> bool:
    """Say whether much of a stage's time is below a library function with such a name.

    With `outermost`, the user's own code must have called it.
    """
    matching = {
        number
        for number, frame in enumerate(sampled.frames)
        if frame.library and any(name in frame.function for name in names)
    }

    def is_below(frames: tuple[int, ...]) -> bool:
        if not outermost:
            return not matching.isdisjoint(frames)
        return any(n in matching and not sampled.frames[by].library for by, n in pairwise(frames))

    stacks = [stack for stack in sampled.stacks if stack.stage == stage]
    below_s = sum(stack.seconds for stack in stacks if is_below(stack.frames))
    return below_s > NOTABLE_SHARE * sum(stack.seconds for stack in stacks)


def _heaviest(weights: Iterable[tuple[_Key, float]]) -> tuple[_Key, float]:
    sums: dict[_Key, float] = defaultdict(float)
    for key, weight in weights:
        sums[key] += weight
    return max(sums.items(), key=lambda pair: pair[1])
