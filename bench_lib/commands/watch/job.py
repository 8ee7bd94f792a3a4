"""Starts the job with the watcher lent to it, and follows it until it ends or is ended."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...agent.watch import startup
from ...agent.watch.folder import WatchRequest, write_request
from ...core.watched import SentSignal
from ...errors import UsageError
from ...system.reaper import adopt_orphans, bury_orphans, reap, wait_until_gone
from .limits import LOOK_EVERY_S, LimitName, Limits
from .monitor import Monitor
from .shutdown import Shutdown
from .signals import SignalRelay

_PACKAGE = Path(__file__).resolve().parents[2]
_LAST_RECORDS_S = 5.0
"""Enough for a rank that has finished its work to exit, which is when it writes them."""


@dataclass(frozen=True)
class Ending:
    exit_code: int
    stopped_by: LimitName | None = None
    signals: tuple[SentSignal, ...] = ()
    warnings: tuple[str, ...] = ()


class Job:
    def __init__(
        self, command: Sequence[str], folder: Path, request: WatchRequest, monitor: Monitor
    ) -> None:
        self._monitor = monitor
        self._command = command
        self._folder = folder
        self._request = request
        self._limits = Limits(folder, request, write_request(folder, request), monitor)
        (folder / "_dlbench").symlink_to(_PACKAGE)
        (folder / "sitecustomize.py").symlink_to(startup.__file__)

    def run(self, relay: SignalRelay, stdout_to_stderr: bool) -> Ending:
        limits = self._limits
        if self._request.is_limited:
            adopt_orphans()
        process = self._start(stdout_to_stderr)
        self._monitor.start()
        spare = [relay.witness.pid, *(tracker.process.pid for tracker in self._monitor.trackers)]

        def pause() -> None:
            time.sleep(LOOK_EVERY_S)
            for number in relay.take_unshared():
                process.send_signal(number)
            process.poll()
            for tracker in self._monitor.trackers:
                tracker.process.poll()  # One that has died would keep orphans from being buried.
            if self._request.is_limited:
                bury_orphans(spare=[process.pid, *spare])

        while process.returncode is None and not limits.reached:
            pause()
            if self._request.is_limited:
                limits.check()
        if not limits.reached:
            # Lightning's first rank is the launcher too, and may be done before the others.
            wait_until_gone(limits.stepping_processes(), _LAST_RECORDS_S)
            return Ending(_exit_code(process))

        shutdown = Shutdown(self._folder, spare, limits)
        while process.returncode is None or shutdown.is_unfinished():
            shutdown.press(command_runs=process.returncode is None)
            pause()
        if not shutdown.has_acted:  # The job came to its own end just as the time was up.
            return Ending(_exit_code(process))
        reap(spare)
        return Ending(_exit_code(process), limits.reached, shutdown.signals, limits.warnings())

    def _start(self, stdout_to_stderr: bool) -> "subprocess.Popen[bytes]":
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        try:
            return subprocess.Popen(
                self._command,
                env=os.environ | {"PYTHONPATH": path},
                stdout=sys.stderr.fileno() if stdout_to_stderr else None,
                close_fds=False,
            )
        except OSError as error:
            hint = "; put python before it" if self._command[0].endswith(".py") else ""
            raise UsageError(f"cannot run {self._command[0]}: {error.strerror}{hint}") from None


def _exit_code(process: "subprocess.Popen[bytes]") -> int:
    code = process.returncode
    return code if code >= 0 else 128 - code
