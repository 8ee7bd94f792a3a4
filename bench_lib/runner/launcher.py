"""Starts fork servers, and trials from them."""

import secrets
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..agent.rendezvous import Place, unused_port
from ..agent.trial import HOSTING
from ..core.catalogue import reads_bucket, slow_imports, without_shaping
from ..core.model import AnyEntry, Case
from ..core.options import Options
from ..core.scripts import LOADER_KEY
from ..core.settings import Value
from ..system.support import require_linux
from .bucket.client import BucketServer
from .fork_server import Forker, ForkServer
from .group import rank_group
from .handle import TrialHandle
from .remote import RemoteTrial
from .sandboxes import Sandboxes
from .sources import CodeSource
from .torchrun import TorchrunGroup

_BUILT_IN_MODULES = ("bench_lib.backends.torch_backend", "bench_lib.backends.expected")


class Launcher:
    """Keeps one fork server for each interpreter and set of slow imports.

    Separate servers keep one workload's imports out of another's memory figure. Each rank has
    its own, as it would have its own copy of torch.
    """

    def __init__(self, torchrun: TorchrunGroup | None = None) -> None:
        require_linux()
        self._starting = threading.Lock()
        self._servers: dict[tuple[str, tuple[str, ...], int, bool], ForkServer] = {}
        self._bucket: BucketServer | None = None
        self._hosts: dict[tuple[str, Value, CodeSource], _Host] = {}
        self._forked_in_a_set: bool | None = None
        """Whether a host has forked a trial since the last set began. None before the first."""
        self._torchrun = torchrun
        self._sandboxes = Sandboxes()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop_servers()
        self._sandboxes.close()

    def forget(self, source: CodeSource) -> None:
        """Remove the sandboxes of a source whose trials and hosts have ended."""
        self._sandboxes.close(source)

    def with_writes(self, entry: AnyEntry, *others: Case) -> AnyEntry:
        """Return the entry with what its trials set aside, and those of the `others` beside it."""
        targets = [entry.case, *(case.target for case in others)]
        return replace(entry, set_aside=self._sandboxes.set_aside(targets))

    def start_servers(
        self, cases: Iterable[Case], sources: Sequence[CodeSource] = (), wait: bool = True
    ) -> None:
        """Have the cases' servers for each source import at the same time."""
        servers = [
            self._server_for(case, Options(), source, rank)
            for case in cases
            if not reads_bucket(case, None)  # The bucket's server may be missing.
            for source in sources or [CodeSource()]
            for rank in range(case.ranks or 1)
        ]
        for server in servers if wait else []:
            server.wait_until_ready()

    def stop_servers(self) -> None:
        """Stop the fork servers. They start again when needed."""
        self.stop_hosts()
        while self._servers:
            self._servers.popitem()[1].stop()
        if self._bucket:
            self._bucket.stop()
            self._bucket = None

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
            sandbox = self._sandboxes.of(case, options, source)
            shared = sandbox.plan.folder if sandbox else None
            first = Place(0, ranks, meeting, launched=True, sandbox=shared)
            own, *others = (replace(first, rank=rank) for rank in range(ranks))
            relayed = [partial(torchrun.trial, case, options, place) for place in others]
            return rank_group([partial(self.process, case, options, own, source=source), *relayed])
        servers = [self._server_for(case, options, source, rank) for rank in range(ranks)]
        meeting = str(servers[0].scratch / f"store-{secrets.token_hex(4)}")
        port = unused_port()
        places = [Place(rank, ranks, meeting, port=port) for rank in range(ranks)]
        return rank_group([partial(self.process, case, options, p, source=source) for p in places])

    def _server_for(
        self, case: Case, options: Options, source: CodeSource, slot: int
    ) -> ForkServer:
        imports = slow_imports(case)
        if case.built_in and not source.project:  # A project may hold another revision of these.
            imports += _BUILT_IN_MODULES
        with_bucket = reads_bucket(case, options.s3)
        key = source.python, imports, slot, with_bucket
        with self._starting:
            environment = None
            if with_bucket:
                self._bucket = self._bucket or BucketServer()
                environment = self._bucket.environment
            if key not in self._servers or not self._servers[key].alive:
                self._servers[key] = ForkServer(source.python, imports, environment)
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
        rank = place.rank if place else 0
        server = self._server_for(case, options, source, rank)
        server.wait_until_ready()
        key = case.target, case.settings.get(LOADER_KEY), source
        host = None if place else self._hosts.get(key)
        if host and self._forked_in_a_set is not None:
            self._forked_in_a_set = True
        is_relayed = place is not None and place.launched and place.rank > 0
        sandbox = None if is_relayed else self._sandboxes.of(case, options, source)
        with ExitStack() as stack:
            folder = stack.enter_context(
                tempfile.TemporaryDirectory(dir=server.scratch, ignore_cleanup_errors=True)
            )
            forker = host.forker if host else server
            spec = _spec(case, options, place, source, folder)
            endpoint = None
            if self._bucket and reads_bucket(case, options.s3):
                endpoint = stack.enter_context(self._bucket.endpoint(case, options, rank))
            spec["endpoint"] = endpoint.variables if endpoint else {}
            spec["sandbox"] = sandbox.plan.folder if sandbox else place and place.sandbox
            pid, connection = forker.start_trial(spec)
            ancestors = list({server.pid, forker.pid})
            trial = RemoteTrial(
                pid,
                ancestors,
                connection,
                Path(folder),
                options,
                forker.end,
                give_up,
                sandbox,
                endpoint,
            )
            stack.callback(trial.end)
            if trial.wait_until_prepared(bool(case.script)) != HOSTING:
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
    here = [""] if source.imports_from_cwd else []
    return {
        "target": case.target,
        "settings": (case if case.built_in else without_shaping(case)).settings,
        "options": asdict(options),
        "folder": folder,
        "path": [str(Path(entry).absolute()) for entry in [*here, *inherited]],
        "place": place and asdict(place),
        "working_folder": str(Path.cwd()),
        "project": source.project and str(source.project),
    }
