"""The process that holds every trial's endpoint. It ends when dlbench does, however that ends."""

import asyncio
import os
import sys
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from aiohttp import ClientSession, ClientTimeout, UnixConnector, web

from ...agent import wire
from ...core.buckets import Conditions
from ...errors import UnsupportedError
from ...system import reaper
from ...system.descriptors import allow_all_descriptors
from ...system.process_tree import ProcessTree
from . import rclone
from .proxy import Endpoint

_READ_AHEAD_BYTES = 2**20
"""With less than a piece of a body, the connection to rclone is paused several times for each."""
_BACKLOG = 4096
"""A connection that finds the queue full is tried again only after a second."""


class _Server:
    def __init__(self, keys: tuple[str, str], scratch: Path) -> None:
        self._keys = keys
        self._scratch = scratch
        self._sessions: dict[tuple[str, str], asyncio.Task[ClientSession]] = {}
        self._open: dict[int, tuple[Endpoint, web.ServerRunner]] = {}
        self._tree = ProcessTree(os.getpid())

    async def open(self, conditions: Any, seed: int, buckets: dict[str, str]) -> int:
        """Start an endpoint, and return its port."""
        conditions = wire.rebuild(Conditions, conditions)
        endpoint = Endpoint(conditions, seed, self._keys[1], self._session)
        for name, folder in buckets.items():
            await endpoint.publish(name, folder)
        server = web.Server(endpoint, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=_BACKLOG).start()
        port: int = runner.addresses[0][1]
        self._open[port] = endpoint, runner
        return port

    async def close(self, port: int) -> None:
        await self._open.pop(port)[1].cleanup()

    async def traffic(self, port: int) -> Any:
        traffic = self._open[port][0].ledger.traffic()
        return replace(traffic, server_cpu_s=self._tree.usage().cpu_s)

    async def idle_s(self, port: int) -> float:
        endpoint = self._open[port][0]
        return 0 if endpoint.open_requests else time.monotonic() - endpoint.last_active

    async def unknown_bucket(self, port: int) -> str | None:
        return self._open[port][0].unknown_bucket

    async def _session(self, name: str, folder: str) -> ClientSession:
        """Return the client of the folder's rclone, which is started on first need."""
        if (name, folder) not in self._sessions:
            self._sessions[name, folder] = asyncio.create_task(self._connect(name, folder))
        return await asyncio.shield(self._sessions[name, folder])

    async def _connect(self, name: str, folder: str) -> ClientSession:
        socket = await rclone.serve(folder, name, self._keys, self._scratch)
        return ClientSession(
            connector=UnixConnector(str(socket), limit=0),
            timeout=ClientTimeout(),
            auto_decompress=False,
            read_bufsize=_READ_AHEAD_BYTES,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        )


async def _serve(control: "Connection[Any, Any]", scratch: Path) -> None:
    server = _Server(tuple(wire.receive(control)["keys"]), scratch)
    readable = asyncio.Event()
    asyncio.get_running_loop().add_reader(control.fileno(), readable.set)
    while await readable.wait():
        readable.clear()
        if not control.poll():
            continue
        try:
            message = wire.receive(control)
            wire.send(control, answer=await getattr(server, message.pop("call"))(**message))
        except UnsupportedError as error:
            wire.send(control, error=str(error))
        except (EOFError, ConnectionError):
            reaper.reap(spare=())
            os._exit(0)


def main() -> None:
    descriptor, scratch = sys.argv[1:]
    allow_all_descriptors()
    asyncio.run(_serve(Connection(int(descriptor)), Path(scratch)))
