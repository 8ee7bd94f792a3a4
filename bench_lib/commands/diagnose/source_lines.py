"""Reads the user's hottest line, since a native call such as `torch.tensor` leaves no frame."""

import ast
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...core.profile import Frame
from .hot_lines import NOTABLE_SHARE, hot_line
from .profile import Profile

_COPYING = {
    *("list", "tuple", "sorted", "array", "tensor", "Tensor", "FloatTensor", "LongTensor"),
    *("stack", "cat", "concatenate", "astype", "copy", "clone", "tolist", "to_pylist", "to_pydict"),
}
"""Calls that go through all of their input. `asarray` and its like are free for an array."""


def native_hot_line(profile: Profile, stage: str) -> list[ast.expr]:
    """Return the expressions of the user's hottest line, if no library's frames explain it."""
    line = hot_line(profile.raw.recording.stacks, stage)
    if not (line and line.own) or line.inner or line.share <= NOTABLE_SHARE:
        return []
    return nodes_at(line.own, profile.code_folder)


def nodes_at(frame: Frame, folder: str | None) -> list[ast.expr]:
    """Return the expressions on a line, or none if its file is neither here nor in `folder`."""
    for path in (Path(frame.file), Path(folder or ".", frame.file)):
        with suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
            return [
                node
                for node in ast.walk(ast.parse(file.read()))
                if isinstance(node, ast.expr)
                and node.lineno <= frame.line <= (node.end_lineno or node.lineno)
            ]
    return []


def calls(nodes: list[ast.expr]) -> set[str]:
    """Return what is called, as it is written: `torch.tensor`."""
    return {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}


def whole_copies(nodes: list[ast.expr]) -> Iterator[str]:
    """Yield each call that copies something of `self` whole, only for a part to be taken."""
    for node in nodes:
        if not (isinstance(node, ast.Subscript) and isinstance(call := node.value, ast.Call)):
            continue
        name = ast.unparse(call.func).rpartition(".")[2]
        names = _names(call) - {name, "np", "numpy", "torch"}
        if name in _COPYING and names == {"self"} and _names(node.slice) - {"self"}:
            yield name


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
