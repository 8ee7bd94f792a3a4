"""Supervises one trial process: sends it requests, and finds out why if it does not answer."""

import logging
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..agent import forks, wire
from ..agent.failures import KINDS
from ..agent.requests import Reply, Request, TimeLimit, encode
from ..core.options import Options
from ..core.wording import option
from ..errors import LoaderError
from ..system.process_tree import ProcessTree
from ..system.stack_dumps import request_stacks
from .bucket.client import Endpoint, TreeWithBucket
from .replies import decode_reply
from .sandbox import Sandbox

_POLL_S = 0.05
_HEARTBEAT_SLACK_S = 0.25
_OUTPUT_TAIL_BYTES = 4000
_MOST_STACKS = 5
_NO_BATCH = "no batch came"
_NOTICEABLE_S = 1.0
_WORKER_STOP_S = 5
"""How long torch gives each worker to stop."""


class RemoteTrial:
    def __init__(
        self,
        pid: int,
        forked_from: Sequence[int],
        connection: "Connection[Any, Any]",
        folder: Path,
        options: Options,
        kill: Callable[[int], int | None],
        give_up: threading.Event | None = None,
        sandbox: Sandbox | None = None,
        endpoint: Endpoint | None = None,
    ) -> None:
        self._pid = pid
        self._connection = connection
        self._poller = select.poll()  # `Connection.poll` builds a new one for each call.
        self._poller.register(connection, select.POLLIN)
        self._folder = folder
        self._options = options
        self._slow_batch_s = max(options.budget or math.inf, _NOTICEABLE_S)
        self._kill = kill
        self._give_up = give_up
        self._sandbox = sandbox
        self._exit_code: int | None = None
        self._endpoint = endpoint
        self.tree = (
            TreeWithBucket(pid, forked_from, endpoint)
            if endpoint
            else ProcessTree(pid, forked_from)
        )
        self.watch_memory = False

    def wait_until_prepared(self, is_script: bool = False) -> Any:
        """Wait until the trial has imported its target, and return what it then says."""
        what = "the script did not reach it" if is_script else "importing it did not finish"
        return self._reply(self._options.build_timeout, what)

    def request(self, request: Request[Reply]) -> Reply:
        with suppress(OSError):  # If it has died, waiting for the reply will say how.
            wire.send(self._connection, **encode(request))
        reply = self._reply(*self._time_limit(request.time_limit))
        return decode_reply(request, reply)

    def end(self) -> int | None:
        if not self._connection.closed:
            self._exit_code = self._kill(self._pid)
            self._connection.close()
        return self._exit_code

    def _time_limit(self, kind: TimeLimit) -> tuple[float, str]:
        """Return how long to wait, and what to say if nothing comes."""
        if kind == "build":
            return self._options.build_timeout, "building it did not finish"
        if kind == "shutdown":
            limit_s = self._options.timeout + _WORKER_STOP_S * len(self.tree.members())
            return limit_s, "shutting it down did not finish"
        return self._options.timeout, _NO_BATCH

    def _reply(self, limit_s: float, what: str) -> Any:
        try:
            return self._wait_for_reply(limit_s, what)
        except LoaderError as error:
            for witness in filter(None, [self._sandbox, self._endpoint]):
                error = witness.explain(error)
            raise error from None
        finally:
            if self._sandbox:  # Its reason for stopping goes before all that followed from it.
                self._sandbox.check()

    def _wait_for_reply(self, limit_s: float, what: str) -> Any:
        """Wait for a reply: `limit_s` until the first heartbeat, and then a batch's limit."""
        slack_s = _HEARTBEAT_SLACK_S + 2 * (self._options.step_time or 0)
        heard = time.monotonic()
        while True:
            # Its workers hold the pipe open, so a death does not show as its end.
            readable = self._poller.poll(1000 * _POLL_S)
            dead = not readable and not self.tree.alive
            if readable or self._connection.poll():
                message = self._message()
                if "reply" in message:
                    return message["reply"]
                heard = time.monotonic()
                limit_s, what = self._time_limit("batch")
            elif dead:
                raise self._death()
            elif self._give_up and self._give_up.is_set():
                raise LoaderError("another rank failed")
            elif time.monotonic() - heard > limit_s + slack_s:
                advice = f"raise {option('timeout')} if slow"
                reason = f"the loader hung: {what} within {limit_s:g} s ({advice})"
                raise LoaderError(reason + self._threads_at_fork(), self._stacks())
            elif what == _NO_BATCH and time.monotonic() - heard > self._slow_batch_s + slack_s:
                _announce_slow_batch(self._slow_batch_s)
            if self._sandbox:
                self._sandbox.check()
            if self.watch_memory:
                self.tree.sample_memory_if_due()

    def _message(self) -> dict[str, Any]:
        try:
            message = wire.receive(self._connection)
        except (EOFError, OSError):
            raise self._death() from None
        if message.get("error") == LoaderError.__name__:
            raise LoaderError(message["reason"], message["detail"] + self._output())
        if "error" in message:
            raise KINDS[message["error"]](message["reason"])
        return message

    def _death(self) -> LoaderError:
        code = self.end()
        how = "ended" if code is None else f"exited with code {code}"
        if code is not None and code < 0:
            how = f"died of signal {-code} ({signal.strsignal(-code)})"
        hint = ", which may mean that memory ran out" if code == -signal.SIGKILL else ""
        return LoaderError(f"the loader's process {how}{hint}", self._output())

    def _threads_at_fork(self) -> str:
        """Name the threads that the workers were forked without, if there were any."""
        noted = self._folder / forks.FILE
        if not noted.exists() or len(self.tree.members()) < 2:
            return ""
        return (
            ". The main process had started threads before it forked its workers "
            f"({noted.read_text(encoding='utf-8')}). A fork does not copy them, so a worker that "
            "needs them, or a lock that they held, waits for ever. Keep workers to one thread "
            "with torch.set_num_threads(1), or use multiprocessing_context='forkserver'"
        )

    def _stacks(self) -> str:
        parts = []
        log = self._folder / "stacks"
        for pid in self.tree.members()[:_MOST_STACKS]:
            start = log.stat().st_size
            with suppress(OSError):
                request_stacks(pid)
            time.sleep(0.1)
            if stacks := log.read_bytes()[start:].decode(errors="replace"):
                role = "Main process" if pid == self._pid else "Worker"
                parts.append(f"{role}:\n{_without_own_frames(stacks)}\n")
        return "\n".join(parts) + self._output()

    def _output(self) -> str:
        with suppress(OSError), (self._folder / "output").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
            if text := file.read().decode(errors="replace").strip():
                return f"\nIts last output:\n{_without_own_frames(text)}\n"
        return ""


@cache  # Once is enough.
def _announce_slow_batch(seconds: float) -> None:
    message = "A batch takes over %g s, so a budget of that length cannot be kept."
    logging.getLogger(__name__).warning(message, seconds)


def _without_own_frames(stacks: str) -> str:
    own = ("/_dlbench/", 'File "<string>"')
    return "\n".join(line for line in stacks.splitlines() if not any(m in line for m in own))
