"""dlbench's end of a fork server: starts it, asks it for trials, and stops it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from ..agent import wire
from ..errors import LoaderError, UsageError

PACKAGE = Path(__file__).resolve().parents[1]
_BOOT = "import sys; sys.path[0] = sys.argv.pop(1); from _dlbench.agent.server import main; main()"
_START_LIMIT_S = 600.0
_LONGEST_TEMPORARY_PATH = 40


class Forker:
    """A process that forks trials: a fork server, or the host of a script."""

    def __init__(self, pid: int, control: "Connection[Any, Any]") -> None:
        self.pid = pid
        self._control = control
        self._one_at_a_time = threading.Lock()

    def start_trial(self, spec: dict[str, Any]) -> "tuple[int, Connection[Any, Any]]":
        ours, theirs = connection_pair()
        try:
            with theirs, self._one_at_a_time:
                wire.send(self._control, start=spec)
                send_handle(self._control, theirs.fileno(), self.pid)
                return wire.receive(self._control)["pid"], ours
        except (EOFError, OSError) as error:
            raise LoaderError("the process that starts trials was killed") from error

    def end(self, pid: int) -> int | None:
        """Kill the trial and all that it started. Returns its exit code."""
        try:
            with self._one_at_a_time:
                wire.send(self._control, end=pid)
                exit_code: int | None = wire.receive(self._control).get("exit_code")
        except (EOFError, OSError):
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            return None
        return exit_code


class ForkServer(Forker):
    def __init__(
        self, python: str, imports: tuple[str, ...], environment: dict[str, str] | None = None
    ) -> None:
        self._python = python
        self._ready = False
        self.scratch = Path(tempfile.mkdtemp(prefix="dlbench-", dir=short_temporary_folder()))
        # Links lend this package to any interpreter, without the libraries that lie beside it.
        # Timing code goes by another name, so that `bench_lib` is free to be another revision.
        for name in ("_dlbench", "bench_lib"):
            (self.scratch / name).symlink_to(PACKAGE)
        control, theirs = connection_pair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        scratch = str(self.scratch)
        with theirs:
            self._process = subprocess.Popen(
                [python, "-u", "-c", _BOOT, scratch, str(theirs.fileno()), scratch, *imports],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for dlbench, which then ends things in order.
            )
        super().__init__(self._process.pid, control)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        with suppress(EOFError, OSError), self._one_at_a_time:
            if self._ready or (self._control.poll(_START_LIMIT_S) and wire.receive(self._control)):
                self._ready = True
                return
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        raise UsageError(f"{self._python} cannot run trials: {lines[-1] if lines else 'no answer'}")

    def stop(self) -> None:
        self._control.close()
        self._process.terminate()  # It may still be importing.
        self._process.wait()
        self._errors.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def short_temporary_folder() -> str:
    """Workers' sockets go three folders below it, and a socket's path holds only 107 bytes."""
    usual = tempfile.gettempdir()
    too_long = len(os.fsencode(usual)) > _LONGEST_TEMPORARY_PATH and os.access("/tmp", os.W_OK)
    return "/tmp" if too_long else usual


def connection_pair() -> "tuple[Connection[Any, Any], Connection[Any, Any]]":
    ours, theirs = socket.socketpair()
    return Connection(ours.detach()), Connection(theirs.detach())
