"""Sets up a sandbox for the trials of one side, says what they wrote there, and removes it."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from select import select

from ..agent.sandbox.plan import Plan
from ..agent.sandbox.revision import Revision
from ..core.model import Case
from ..core.wording import option
from ..errors import LoaderError, UsageError
from ..system import landlock, mounts
from ..system.scratch import temporary_folder
from ..system.shared_memory import FOLDER as SHARED_MEMORY
from ..system.shared_memory import is_openmp_mark
from .layers import Layers

_PACKAGE = Path(__file__).resolve().parents[1]
_BOOT = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    f"from {_PACKAGE.name}.agent.sandbox.builder import main; main()"
)
_MOUNT_LIMIT_S = 60.0
"""Mounting takes a fraction of a second, unless a network file system hangs."""
_OTHER_PLACES = ("/var/tmp", SHARED_MEMORY)
"""For layers, if the temporary folder cannot hold them: it is on NFS, or a container's overlay."""
_SPARED_SHARE = 0.1
"""Of the space that was free, what is left to the machine's other jobs."""
_WAY_OUT = f"point its output at a scratch folder and give {option('allow_writes', True)}"
_SANDBOX_ERRORS = {
    "overlay": (errno.EROFS, errno.EBUSY, errno.EOVERFLOW, errno.EXDEV),
    "landlock": (errno.EACCES, errno.EXDEV),
}


class Sandbox:
    """Where one side's writes go, for as long as `stack` is open."""

    def __init__(
        self, stack: ExitStack, case: Case, revision: Revision | None, allow_writes: bool
    ) -> None:
        self._layers: Layers | None = None
        here = Path.cwd()
        plan = Plan("", socket.gethostname(), None, str(here), _expected_paths(case), revision)
        if allow_writes:
            self.plan = self._make_mirror(stack, plan)
        else:
            guarded = replace(plan, protection="landlock" if landlock.version() else "python")
            self.plan = self._make_overlay(stack, plan) or self._make_mirror(stack, guarded)
        self.plan.save()
        self._spared_bytes = _SPARED_SHARE * shutil.disk_usage(self.plan.folder).free

    def check(self) -> None:
        """Raise `UsageError` if a trial had to stop, or has to now."""
        if self.plan.refusal.exists() and (deed := self.plan.refusal.read_bytes()):
            raise UsageError(
                f"stopped: {self._as_outside(os.fsdecode(deed))}. This system allows no overlay, "
                "so only what Python writes by a relative path, under ~ or to a path among its "
                f"arguments can be set aside. Use such a path, or {_WAY_OUT}"
            )
        if shutil.disk_usage(self.plan.folder).free < self._spared_bytes:
            raise UsageError(
                f"stopped: what was set aside has nearly filled {Path(self.plan.folder).parent}. "
                "A file that is opened for writing is copied whole, as np.memmap's is without "
                "mode='r'. Open data read-only, or set TMPDIR to a larger disk"
            )

    def explain(self, error: LoaderError) -> LoaderError:
        """Return the error with real paths, and with the sandbox named if it may be the cause."""
        reason = str(error)
        codes = _SANDBOX_ERRORS.get(self.plan.protection or "", ())
        if any(os.strerror(code) in reason + error.detail for code in codes):
            reason = (
                f"{reason.rstrip('.')}. That may be a write which dlbench refused because it could "
                f"not be set aside; if so, {_WAY_OUT}"
            )
        return LoaderError(self._as_outside(reason), self._as_outside(error.detail))

    def written(self) -> set[Path]:
        """Return the real paths that were made, changed or removed in the sandbox."""
        if self._layers:
            return self._layers.written()
        with suppress(FileNotFoundError):
            names = self.plan.write_log.read_bytes().split(b"\0")[:-1]
            return {Path(os.fsdecode(name)) for name in names}
        return set()

    def _as_outside(self, text: str) -> str:
        return text.replace(str(self.plan.mirror.root), "")

    def _make_overlay(self, stack: ExitStack, plan: Plan) -> Plan | None:
        if _belongs_to_others(Path(plan.working_folder)) and landlock.version():
            return None
        for place in (tempfile.gettempdir(), *_OTHER_PLACES):
            with ExitStack() as attempt, suppress(OSError):
                folder = attempt.enter_context(temporary_folder(Path(place)))
                made = self._mount(attempt, replace(plan, folder=str(folder), protection="overlay"))
                stack.push(attempt.pop_all())
                return made
        return None

    def _mount(self, stack: ExitStack, plan: Plan) -> Plan:
        """Raises `OSError` if the kernel refuses."""
        plan.save()
        shared_memory = stack.enter_context(temporary_folder(SHARED_MEMORY))
        arguments = _PACKAGE.parent, plan.folder, shared_memory
        with subprocess.Popen(
            [sys.executable, "-ISB", "-c", _BOOT, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as builder:
            try:
                assert builder.stdout is not None
                answered, _, _ = select([builder.stdout], [], [], _MOUNT_LIMIT_S)
                if not (answer := answered and builder.stdout.readline()):
                    raise OSError("no overlay was mounted")
                built = json.loads(answer)
                descriptors = mounts.open_namespaces(builder.pid, built["has_own_users"])
            finally:
                builder.kill()
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        self._layers = Layers(built["layers"])
        return replace(plan, namespaces=tuple(str(mounts.descriptor_path(d)) for d in descriptors))

    def _make_mirror(self, stack: ExitStack, plan: Plan) -> Plan:
        folder = stack.enter_context(temporary_folder())
        segments = tuple(
            entry.name for entry in SHARED_MEMORY.glob("*") if not is_openmp_mark(entry)
        )
        plan = replace(plan, folder=str(folder), shared_memory=segments)
        mirror = plan.mirror
        mirror.create()
        if plan.revision:
            plan.revision.check_out(lambda path: mirror.own_folder(mirror.reflect(path)))
        return plan


def _belongs_to_others(folder: Path) -> bool:
    """Return whether a user namespace would have no name for the folder's owner or group.

    Its overlay could then change nothing there, which a mirror can.
    """
    status = folder.stat()
    return os.geteuid() != 0 and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def _expected_paths(case: Case) -> tuple[str, ...]:
    arguments = case.script.arguments if case.script else ()
    texts = [
        str(Path.cwd()),
        os.path.expanduser("~"),  # noqa: PTH111
        tempfile.gettempdir(),
        case.file or "",
        *(argument.rpartition("=")[2] for argument in arguments),
        *os.environ.values(),
    ]
    return tuple(dict.fromkeys(_existing_part(text) for text in texts if text.startswith("/")))


def _existing_part(text: str) -> str:
    """Return as much of a path as exists, so that no other text is written down."""
    path = Path(text)
    return next(str(part) for part in (path, *path.parents) if os.path.lexists(part))
