"""Reaches a trial that another rank's dlbench runs, through the launcher's store."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..agent import wire
from ..agent.failures import KINDS
from ..agent.requests import Reply, Request, encode
from ..errors import LoaderError
from ..system.usage import Tree, Usage
from .replies import decode_reply

_SILENCE_S = 20.0
_ARRIVAL_S = 300.0


class Link:
    """Messages in order between two ranks. A rank whose pulse stops is taken for dead."""

    def __init__(self, store: Any, here: int, there: int) -> None:
        self._store = store
        self._there = there
        self._out = f"{here}>{there}"
        self._in = f"{there}>{here}"
        self.sent = self._received = 0
        self._pulse = 0
        self._heard = time.monotonic()

    def send(self, message: dict[str, Any]) -> None:
        self.sent += 1
        with _store_errors():
            self._store.set(f"{self._out}/{self.sent}", wire.dumps(message | {"id": self.sent}))

    def receive(self, give_up: threading.Event | None = None) -> dict[str, Any]:
        key = f"{self._in}/{self._received + 1}"
        nap_s = 0.0005
        with _store_errors():
            while not self._store.check([key]):
                if give_up and give_up.is_set():
                    raise LoaderError("another rank failed")
                self._feel_pulse()
                time.sleep(nap_s := min(2 * nap_s, 0.02))
            message: dict[str, Any] = json.loads(self._store.get(key))
            self._store.delete_key(key)
        self._received += 1
        return message

    def _feel_pulse(self) -> None:
        pulse = self._store.add(f"pulse/{self._there}", 0)
        if pulse != self._pulse:
            self._pulse = pulse
            self._heard = time.monotonic()
        elif time.monotonic() - self._heard > (_SILENCE_S if pulse else _ARRIVAL_S):
            raise LoaderError(f"the dlbench of rank {self._there} stopped answering")


class RelayedTrial:
    """A trial on another rank. It serves as its own process tree, since one link reaches both."""

    def __init__(self, link: Link, give_up: threading.Event) -> None:
        self._link = link
        self._give_up = give_up
        self.tree: Tree = self
        self.watch_memory = False
        self.peak_memory_bytes: int | None = 0
        self.peak_shared_bytes: int | None = 0

    def call(self, call: str, **message: Any) -> Any:
        self._link.send({"call": call, **message})
        # Answers to calls that were given up on may still be on their way.
        while (reply := self._link.receive(self._give_up))["to"] != self._link.sent:
            pass
        if "error" not in reply:
            return reply["answer"]
        kind, reason, detail = reply["error"]
        raise LoaderError(reason, detail) if kind == LoaderError.__name__ else KINDS[kind](reason)

    def request(self, request: Request[Reply]) -> Reply:
        answer = self.call("request", request=encode(request))
        return decode_reply(request, answer)

    def usage(self) -> Usage:
        usage: Usage = wire.rebuild(Usage, self._ask("usage"))
        return usage

    def sample_memory(self) -> None:
        self._ask("sample_memory")

    def sample_memory_if_due(self) -> None:
        self._ask("sample_memory_if_due")

    def wait_until_quiet(self, limit_s: float) -> bool:
        return bool(self._ask("wait_until_quiet", limit_s))

    def _ask(self, call: str, *arguments: float) -> Any:
        answer = self.call(call, arguments=arguments)
        value, self.peak_memory_bytes, self.peak_shared_bytes = answer
        return value


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LoaderError(f"the launcher's store is gone: {str(error).splitlines()[0]}") from None
