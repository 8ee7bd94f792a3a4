"""dlbench's end of the bucket server: starts it, opens an endpoint for each trial, and stops it."""

import secrets
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...agent import wire
from ...core.buckets import Conditions, Shaping, Traffic, bucket_name, faults_text
from ...core.model import Case
from ...core.options import Options
from ...errors import LoaderError, UnsupportedError, not_installed
from ...system.process_tree import ProcessTree
from ...system.scratch import temporary_folder
from ...system.usage import Usage
from ..fork_server import PACKAGE, connection_pair, short_temporary_folder
from .environment import endpoint_variables, stand_in_environment
from .rclone import INSTALL_RCLONE, find_rclone

_BOOT = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from _dlbench.runner.bucket.server import main; main()"
)
_QUIET_S = 0.01
"""A loader that asks for one object after another leaves a shorter gap between them."""


def missing_part() -> UnsupportedError | None:
    """Return the error for a part of the server that is not installed, if there is one."""
    if find_rclone() is None:
        return UnsupportedError(f"rclone is not installed: {INSTALL_RCLONE}")
    return None if find_spec("aiohttp") else not_installed("aiohttp")


class BucketServer:
    def __init__(self) -> None:
        if missing := missing_part():
            raise missing
        self._one_at_a_time = threading.Lock()
        self._opened: Counter[tuple[str, Conditions]] = Counter()
        self._cleanup = ExitStack()
        folder = self._cleanup.enter_context(temporary_folder(Path(short_temporary_folder())))
        (folder / "_dlbench").symlink_to(PACKAGE)
        keys = f"DLBENCH{secrets.token_hex(6).upper()}", secrets.token_hex(20)
        self.environment = stand_in_environment(keys, folder)
        """For the processes that trials are forked from."""
        self._log = folder / "log"
        self._control, theirs = connection_pair()
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                # Without -P, a module in the user's folder could stand in for one that it needs.
                [sys.executable, "-P", "-c", _BOOT, folder, str(theirs.fileno()), folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for dlbench, which then ends things in order.
            )
        wire.send(self._control, keys=keys)

    def stop(self) -> None:
        self._control.close()
        self._process.kill()  # It may be importing still. rclone dies with it.
        self._process.wait()
        self._cleanup.close()

    @contextmanager
    def endpoint(self, case: Case, options: Options, rank: int) -> Iterator["Endpoint"]:
        """Serve one trial, or one rank of one. A built-in case publishes its files itself."""
        conditions = options.bucket or Conditions(Shaping.of(case.settings))
        # Each trial of a case meets other faults, and the same in every run of the command.
        trial = f"{case.label} {rank}", conditions
        self._opened[trial] += 1
        seed = self._opened[trial] + (rank << 32)
        buckets = {}
        if options.s3 and not case.built_in:
            buckets[bucket_name(options.s3)] = str(Path(options.s3).expanduser().resolve())
        port = self.call("open", conditions=conditions, seed=seed, buckets=buckets)
        endpoint = Endpoint(self, port, [*buckets])
        try:
            yield endpoint
        finally:
            with suppress(LoaderError):
                self.call("close", port=port)

    def call(self, call: str, **arguments: Any) -> Any:
        with self._one_at_a_time:
            try:
                wire.send(self._control, call=call, **arguments)
                reply = wire.receive(self._control)
            except (EOFError, OSError):
                log = self._log.read_text(errors="replace") if self._log.exists() else ""
                raise LoaderError("the bucket's server has stopped", log) from None
        if "error" in reply:
            raise UnsupportedError(reply["error"])
        return reply["answer"]


class Endpoint:
    """The address at which one trial finds its bucket."""

    def __init__(self, server: BucketServer, port: int, buckets: list[str]) -> None:
        self.variables = endpoint_variables(port)
        self._call = partial(server.call, port=port)
        self._buckets = buckets
        self._before = Traffic(server_cpu_s=self._call("traffic")["server_cpu_s"])

    def traffic(self) -> Traffic:
        return Traffic(**self._call("traffic")) - self._before

    def is_quiet(self) -> bool:
        return bool(self._call("idle_s") > _QUIET_S)

    def explain(self, error: LoaderError) -> LoaderError:
        """Return the error with what the bucket knows of its likely cause."""
        traffic = self.traffic()
        if (unknown := self._call("unknown_bucket")) and self._buckets:
            hint = f"It asked for the bucket {unknown!r}, but the folder is {self._buckets[0]!r}"
        elif traffic.refused or traffic.cut:
            hint = f"Before that, {faults_text(traffic)}"
        elif not traffic.count:
            hint = "It had made no request to the bucket"
        else:
            return error
        return LoaderError(f"{str(error).removesuffix('.')}. {hint}", error.detail)


class TreeWithBucket(ProcessTree):
    """A trial's processes, whose usage includes their requests."""

    def __init__(self, pid: int, forked_from: Sequence[int], endpoint: Endpoint) -> None:
        super().__init__(pid, forked_from)
        self._endpoint = endpoint

    def usage(self) -> Usage:
        """Read the counters. The server's CPU time is neither the loader's nor a stranger's."""
        usage, traffic = super().usage(), self._endpoint.traffic()
        other_s = usage.other_cpu_s and usage.other_cpu_s - traffic.server_cpu_s
        return replace(usage, other_cpu_s=other_s, traffic=traffic)

    def wait_until_quiet(self, limit_s: float) -> bool:
        """Also wait for its requests, since a loader that waits for one looks quiet."""
        deadline = time.monotonic() + limit_s
        while super().wait_until_quiet(deadline - time.monotonic()):
            if self._endpoint.is_quiet():
                return True
            if time.monotonic() > deadline:
                break
            time.sleep(_QUIET_S / 2)
        return False
