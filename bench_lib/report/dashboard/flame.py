"""Lays out a stack profile as a flame graph, with each stage as a root and callees below."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...core.profile import Frame, StackProfile
from ...core.units import duration
from .blocks import FlameBox

_NARROWEST = 0.002
_DEEPEST = 40
_NOT_OWN = ("bench_lib/", "<string>", "<eval_with_key>")
"""In no library's folder, yet not the user's: a checkout of dlbench, and generated code."""


@dataclass
class _Call:
    seconds: float = 0.0
    callees: "dict[str | Frame, _Call]" = field(default_factory=lambda: defaultdict(_Call))


def flame_boxes(profile: StackProfile) -> list[FlameBox]:
    """Return a box for each call that is wide enough to see."""
    root = _Call()
    for stack in profile.stacks:
        root.seconds += stack.seconds
        call = root.callees[stack.stage]
        call.seconds += stack.seconds
        for place in stack.frames[:_DEEPEST]:
            call = call.callees[profile.frames[place]]
            call.seconds += stack.seconds

    def boxes(caller: _Call, depth: int, left: float) -> Iterator[FlameBox]:
        for name, call in sorted(caller.callees.items(), key=lambda pair: -pair[1].seconds):
            width = call.seconds / root.seconds
            if width < _NARROWEST:
                return
            cost = f"{width:.1%} of the CPU time"
            cost += (
                f", {duration(call.seconds / profile.batches)} a batch" if profile.batches else ""
            )
            if isinstance(name, str):
                yield FlameBox(depth, left, width, name, f"{name}: {cost}", "stage")
            else:
                text = f"{name.function} {name.file}:{name.line}"
                hover = f"{text}: {cost}"
                foreign = name.library or name.file.startswith(_NOT_OWN)
                yield FlameBox(depth, left, width, text, hover, "library" if foreign else "own")
            yield from boxes(call, depth + 1, left)
            left += width

    return list(boxes(root, 0, 0.0)) if root.seconds > 0 else []
