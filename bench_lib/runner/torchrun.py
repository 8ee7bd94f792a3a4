"""Under torchrun or `accelerate launch`: rank 0 directs, and the other ranks run its trials.

They talk through the store at MASTER_ADDR, which torch.distributed needs in any case.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, is_dataclass
from typing import Any

from ..agent import wire
from ..agent.failures import KINDS
from ..agent.rendezvous import Place
from ..agent.requests import decode
from ..core.model import Case
from ..core.options import Options
from ..errors import LoaderError, UsageError
from ..system.usage import Tree
from .handle import TrialHandle
from .relay import Link, RelayedTrial

_BEAT_S = 0.5

StartRank = Callable[[Case, Options, Place], AbstractContextManager[TrialHandle]]


class TorchrunGroup:
    def __init__(self) -> None:
        import torch.distributed as dist

        try:
            store, self.rank, self.ranks = next(dist.rendezvous("env://"))
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"cannot join the launcher's group: {error}") from None
        self._name = f"dlbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._store = dist.PrefixStore(self._name, store)
        # One launch may run several commands, each of which meets under a name of its own.
        self._name += f"/{self._store.add(f'visits/{self.rank}', 1)}"
        self._store = dist.PrefixStore(self._name, store)
        self._trials = itertools.count()
        others = range(1, self.ranks) if self.rank == 0 else [0]
        self._links = {other: Link(self._store, self.rank, other) for other in others}
        self._parted = threading.Event()
        self._pulse = threading.Thread(target=self._beat, daemon=True)
        self._pulse.start()

    def new_meeting(self) -> str:
        return f"{self._name}/trial/{next(self._trials)}"

    @contextmanager
    def trial(
        self, case: Case, options: Options, place: Place, give_up: threading.Event
    ) -> Iterator[TrialHandle]:
        """On rank 0: start the part of a trial that another rank runs."""
        trial = RelayedTrial(self._links[place.rank], give_up)
        try:
            trial.call("start", case=asdict(case), options=asdict(options), place=asdict(place))
            yield trial
        finally:
            with suppress(LoaderError):
                self._links[place.rank].send({"call": "end"})

    def serve(self, start: StartRank) -> None:
        """On the other ranks: run the trials of rank 0 until it is done."""
        link = self._links[0]
        with ExitStack() as running:
            trial: Any = None
            while (message := link.receive())["call"] != "part":
                call = message["call"]
                if call == "end":
                    running.close()
                    continue
                try:
                    if call == "start":
                        started = start(*_trial_from(message))
                        trial = running.enter_context(started)
                        answer = None
                    elif call == "request":
                        answer = trial.request(decode(message["request"]))
                    else:
                        answer = _ask_tree(trial.tree, call, message["arguments"])
                    link.send({"to": message["id"], "answer": answer})
                except tuple(KINDS.values()) as error:
                    failure = [type(error).__name__, str(error), getattr(error, "detail", "")]
                    link.send({"to": message["id"], "error": failure})
        link.send({"to": message["id"], "answer": None})

    def part(self) -> None:
        if self.rank == 0:
            for link in self._links.values():
                with suppress(LoaderError):
                    RelayedTrial(link, threading.Event()).call("part")
        self._parted.set()
        self._pulse.join()

    def _beat(self) -> None:
        with suppress(RuntimeError):
            while not self._parted.is_set():
                self._store.add(f"pulse/{self.rank}", 1)
                self._parted.wait(_BEAT_S)


def _trial_from(message: dict[str, Any]) -> tuple[Case, Options, Place]:
    return (
        Case(**message["case"]),
        wire.rebuild(Options, message["options"]),
        Place(**message["place"]),
    )


def _ask_tree(tree: Tree, call: str, arguments: list[float]) -> list[Any]:
    value: Any = getattr(tree, call)(*arguments)
    value = asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
    return [value, tree.peak_memory_bytes, tree.peak_shared_bytes]
