"""Starts fork servers, and trials from them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..catalogue import slow_imports
from ..errors import LoaderError, UsageError
from ..model import Case
from . import wire
from .handle import TrialHandle
from .options import Options
from .remote import RemoteTrial

_PACKAGE = Path(__file__).resolve().parents[1]
_BOOT = "import sys; sys.path[0] = sys.argv.pop(1); from _dlbench.trials.server import main; main()"
_START_LIMIT_S = 600.0
_LONGEST_TEMPORARY_PATH = 40


@dataclass(frozen=True)
class Side:
    """Where a trial finds the measured code. The timing code is always this dlbench's."""

    python: str = sys.executable
    checkout: tuple[Path, Path] | None = None
    """A working tree, and the copy of it to import from."""


class Launcher:
    """Keeps one fork server for each interpreter and set of slow imports.

    Separate servers keep one workload's imports out of another's memory figure.
    """

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise UsageError("measuring needs Linux, whose /proc shows a process tree's costs")
        self._servers: dict[tuple[str, tuple[str, ...]], _Server] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop_servers()

    def stop_servers(self) -> None:
        """They start again when needed."""
        while self._servers:
            self._servers.popitem()[1].stop()

    def _server_for(self, python: str, imports: tuple[str, ...]) -> "_Server":
        server = self._servers.get((python, imports))
        if server is None or not server.alive:
            server = self._servers[python, imports] = _Server(python, imports)
            server.wait_until_ready()
        return server

    @contextmanager
    def trial(
        self, case: Case, options: Options, side: Side | None = None
    ) -> Iterator[TrialHandle]:
        side = side or Side()
        server = self._server_for(side.python, slow_imports(case))
        folder = tempfile.TemporaryDirectory(dir=server.scratch, ignore_cleanup_errors=True)
        # The caller's own path counts too: a script may have extended it.
        inherited = sys.path if side.python == sys.executable else []
        spec = {
            "target": case.target,
            "settings": case.settings,
            "folder": folder.name,
            "path": [str(Path(entry).absolute()) for entry in ["", *inherited]],
            "checkout": side.checkout and [str(path) for path in side.checkout],
        }
        with folder:
            pid, connection = server.start_trial(spec)
            trial = RemoteTrial(pid, server.pid, connection, Path(folder.name), options, server.end)
            try:
                trial.wait_until_prepared()
                yield trial
            finally:
                trial.end()


class _Server:
    def __init__(self, python: str, imports: tuple[str, ...]) -> None:
        self._python = python
        self.scratch = Path(tempfile.mkdtemp(prefix="dlbench-", dir=_short_temporary_folder()))
        # Links lend this package to any interpreter, without the libraries that lie beside it.
        # Timing code goes by another name, so that `bench_lib` is free to be another revision.
        for name in ("_dlbench", "bench_lib"):
            (self.scratch / name).symlink_to(_PACKAGE)
        self._control, theirs = _connection_pair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        scratch = str(self.scratch)
        with theirs:
            self._process = subprocess.Popen(
                [python, "-u", "-c", _BOOT, scratch, str(theirs.fileno()), scratch, *imports],
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for dlbench, which then ends things in order.
            )
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        with suppress(EOFError, OSError):
            if self._control.poll(_START_LIMIT_S) and wire.receive(self._control):
                return
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        raise UsageError(f"{self._python} cannot run trials: {lines[-1] if lines else 'no answer'}")

    def start_trial(self, spec: dict[str, Any]) -> "tuple[int, Connection[Any, Any]]":
        ours, theirs = _connection_pair()
        try:
            with theirs:
                wire.send(self._control, start=spec)
                send_handle(self._control, theirs.fileno(), self.pid)
            return wire.receive(self._control)["pid"], ours
        except (EOFError, OSError) as error:
            raise LoaderError("the process that starts trials was killed") from error

    def end(self, pid: int) -> int | None:
        """Kill the trial and all that it started. Returns its exit code."""
        try:
            wire.send(self._control, end=pid)
            exit_code: int | None = wire.receive(self._control).get("exit_code")
        except (EOFError, OSError):
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            return None
        return exit_code

    def stop(self) -> None:
        self._control.close()
        self._process.terminate()  # It may still be importing.
        self._process.wait()
        self._errors.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _short_temporary_folder() -> str:
    """Workers' sockets go three folders below it, and a socket's path holds only 107 bytes."""
    usual = tempfile.gettempdir()
    too_long = len(os.fsencode(usual)) > _LONGEST_TEMPORARY_PATH and os.access("/tmp", os.W_OK)
    return "/tmp" if too_long else usual


def _connection_pair() -> "tuple[Connection[Any, Any], Connection[Any, Any]]":
    ours, theirs = socket.socketpair()
    return Connection(ours.detach()), Connection(theirs.detach())
