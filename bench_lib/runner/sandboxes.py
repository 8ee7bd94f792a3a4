"""Keeps a sandbox for each side that needs one, and sums up what was set aside."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ..core.model import Case, Protection, SetAside
from ..core.options import Options
from ..system.shared_memory import FOLDER as SHARED_MEMORY
from ..system.shared_memory import is_openmp_mark
from .sandbox import Sandbox
from .sources import CodeSource

_MOST_PATHS = 20


class Sandboxes:
    """The trials of one target and source share a sandbox, and so its downloads and caches."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, CodeSource], tuple[Sandbox, ExitStack]] = {}
        self._protection: dict[str, Protection] = {}
        self._written: dict[str, set[Path]] = defaultdict(set)
        """By target, what was written in the sandboxes that have been closed."""
        self._lock = threading.Lock()
        """Ranks start side by side, and must get the same sandbox."""

    def of(self, case: Case, options: Options, source: CodeSource) -> Sandbox | None:
        """Return the sandbox in which a trial runs, if it needs one."""
        is_protected = bool(case.script or source.side) and not options.allow_writes
        if not (is_protected or source.revision):
            return None
        key = case.target, source
        with self._lock, ExitStack() as stack:
            if key not in self._open:
                sandbox = Sandbox(stack, case, source.revision, options.allow_writes)
                self._open[key] = sandbox, stack.pop_all()
                if sandbox.plan.protection:
                    self._protection[case.target] = sandbox.plan.protection
        return self._open[key][0]

    def close(self, source: CodeSource | None = None) -> None:
        """Remove the sandboxes of a source, or all. Their trials must have ended."""
        for target, its_source in [key for key in self._open if source in (None, key[1])]:
            sandbox, stack = self._open.pop((target, its_source))
            with stack:
                self._written[target] |= sandbox.written()

    def set_aside(self, targets: Iterable[str]) -> SetAside | None:
        """Return what the targets' trials have written so far. None if they had no sandbox."""
        protected = [target for target in targets if target in self._protection]
        if not protected:
            return None
        written = set().union(*(self._written[target] for target in protected))
        for (target, _), (sandbox, _) in self._open.items():
            if target in protected:
                written |= sandbox.written()
        paths = _outermost(written)
        shown = tuple(map(_shown, paths[:_MOST_PATHS]))
        return SetAside(self._protection[protected[0]], shown, len(paths))


def _outermost(written: set[Path]) -> list[Path]:
    """Return the paths that lie below no other, the project's first, without temporary files."""
    temporary = {Path(tempfile.gettempdir()).resolve(), SHARED_MEMORY} - {Path.cwd()}
    kept = [
        path
        for path in written
        if written.isdisjoint(path.parents)
        and "__pycache__" not in path.parts
        and not is_openmp_mark(path)
        and (path.parent not in temporary or os.path.lexists(path))
    ]
    return sorted(kept, key=lambda path: (not path.is_relative_to(Path.cwd()), path))


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
