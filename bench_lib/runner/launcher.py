"""Starts fork servers, and trials from them."""

import secrets
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..agent.rendezvous import Place, unused_port
from ..agent.trial import HOSTING
from ..core.catalogue import slow_imports
from ..core.model import Case
from ..core.options import Options
from ..core.scripts import LOADER_KEY
from ..core.settings import Value
from ..system.support import require_linux
from .fork_server import Forker, ForkServer
from .group import rank_group
from .handle import TrialHandle
from .remote import RemoteTrial
from .torchrun import TorchrunGroup


@dataclass(frozen=True)
class CodeSource:
    """Where a trial finds the measured code. The timing code is always this dlbench's."""

    python: str = sys.executable
    checkout: tuple[Path, Path] | None = None
    """A working tree, and the copy of it to import from."""
    working_folder: Path | None = None
    """Where a trial runs, if not in the current folder."""

    @property
    def root(self) -> Path:
        """The folder that holds the project's code."""
        return self.checkout[1] if self.checkout else Path.cwd()


class Launcher:
    """Keeps one fork server for each interpreter and set of slow imports.

    Separate servers keep one workload's imports out of another's memory figure. Each rank has
    its own, as it would have its own copy of torch.
    """

    def __init__(self, torchrun: TorchrunGroup | None = None, *, overlaps: bool = False) -> None:
        """With `overlaps`, the trials of built-in cases that start together import together.

        An error in such a trial's imports is then raised by its first request.
        """
        require_linux()
        self._overlaps = overlaps
        self._servers: dict[tuple[str, tuple[str, ...], int], ForkServer] = {}
        self._hosts: dict[tuple[str, Value, CodeSource], _Host] = {}
        self._forked_in_a_set: bool | None = None
        """Whether a host has forked a trial since the last set began. None before the first."""
        self._torchrun = torchrun

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop_servers()

    def start_servers(self, cases: Iterable[Case], sources: Sequence[CodeSource]) -> None:
        """Start the cases' servers for each source at once, and wait until all have imported."""
        servers = [
            self._server_for(case, source, rank)
            for case in cases
            for source in sources
            for rank in range(case.ranks or 1)
        ]
        for server in servers:
            server.wait_until_ready()

    def stop_servers(self) -> None:
        """Stop the fork servers. They start again when needed."""
        self.stop_hosts()
        while self._servers:
            self._servers.popitem()[1].stop()

    def stop_hosts(self) -> None:
        """End the scripts that wait to fork trials. They start again when needed."""
        while self._hosts:
            self._hosts.popitem()[1].cleanup.close()

    def renew_hosts(self) -> None:
        """Call it between the process sets of a comparison.

        A host's forks share its memory layout, and with it a speed of their own. So where the
        sides have different hosts, only new ones make the sets independent.
        """
        if len(self._hosts) > 1 and self._forked_in_a_set:
            self.stop_hosts()
        self._forked_in_a_set = False

    def trial(
        self, case: Case, options: Options, source: CodeSource | None = None
    ) -> AbstractContextManager[TrialHandle]:
        source = source or CodeSource()
        ranks = case.ranks
        torchrun = self._torchrun
        if ranks is None:
            return self.process(case, options, source=source)
        if torchrun and ranks == torchrun.ranks:
            meeting = torchrun.new_meeting()
            own, *others = (Place(rank, ranks, meeting, launched=True) for rank in range(ranks))
            relayed = [partial(torchrun.trial, case, options, place) for place in others]
            return rank_group([partial(self.process, case, options, own, source=source), *relayed])
        servers = [self._server_for(case, source, rank) for rank in range(ranks)]
        meeting = str(servers[0].scratch / f"store-{secrets.token_hex(4)}")
        port = unused_port()
        places = [Place(rank, ranks, meeting, port=port) for rank in range(ranks)]
        return rank_group([partial(self.process, case, options, p, source=source) for p in places])

    def _server_for(self, case: Case, source: CodeSource, slot: int) -> ForkServer:
        key = source.python, slow_imports(case), slot
        if key not in self._servers or not self._servers[key].alive:
            self._servers[key] = ForkServer(*key[:2])
        return self._servers[key]

    @contextmanager
    def process(
        self,
        case: Case,
        options: Options,
        place: Place | None = None,
        give_up: threading.Event | None = None,
        source: CodeSource | None = None,
    ) -> Iterator[TrialHandle]:
        """Start one trial, or one rank of one."""
        source = source or CodeSource()
        server = self._server_for(case, source, place.rank if place else 0)
        server.wait_until_ready()
        key = case.target, case.settings.get(LOADER_KEY), source
        host = None if place else self._hosts.get(key)
        if host and self._forked_in_a_set is not None:
            self._forked_in_a_set = True
        with ExitStack() as stack:
            folder = stack.enter_context(
                tempfile.TemporaryDirectory(dir=server.scratch, ignore_cleanup_errors=True)
            )
            forker = host.forker if host else server
            pid, connection = forker.start_trial(_spec(case, options, place, source, folder))
            ancestors = list({server.pid, forker.pid})
            trial = RemoteTrial(
                pid, ancestors, connection, Path(folder), options, forker.end, give_up
            )
            stack.callback(trial.end)
            overlaps = self._overlaps and case.built_in
            if overlaps or trial.wait_until_prepared(bool(case.script)) != HOSTING:
                yield trial
                return
            self._hosts[key] = _Host(Forker(pid, connection), stack.pop_all())
        with self.process(case, options, place, give_up, source) as hosted:
            yield hosted


@dataclass(frozen=True)
class _Host:
    """A script that waits at its first draw, and forks its trials from there."""

    forker: Forker
    cleanup: ExitStack


def _spec(
    case: Case, options: Options, place: Place | None, source: CodeSource, folder: str
) -> dict[str, Any]:
    # The caller's own path counts too: a script may have extended it.
    inherited = sys.path if source.python == sys.executable else []
    return {
        "target": case.target,
        "settings": case.settings,
        "options": asdict(options),
        "folder": folder,
        "path": [str(Path(entry).absolute()) for entry in ["", *inherited]],
        "place": place and asdict(place),
        "working_folder": source.working_folder and str(source.working_folder),
        "checkout": source.checkout and [str(path) for path in source.checkout],
    }
