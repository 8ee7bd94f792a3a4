"""The endpoint of one trial. It passes requests on to rclone, slowly and with faults."""

import asyncio
import hashlib
import re
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, ClientSession, web
from yarl import URL

from ...core.buckets import PUBLISHING_PATH, Conditions
from ...errors import UnsupportedError
from .ledger import Ask, Ledger

_PIECE_S = 0.004
"""A body is sent in pieces that take this long, several times the event loop's tick."""
_PIECE_BYTES = 2**10, 2**20
_CATCH_UP_S = 0.02
"""After a stall of either end, a body may make up this much of its delay, and no more."""
_TICK_S = 0.002
"""A timer of the event loop may be this late on an idle machine."""
_SIGNATURE = re.compile(r"x-amz-|signature|expires|awsaccesskeyid", re.IGNORECASE)
_UNSIGNED = "dlbench serves no anonymous request. Let the client sign with the keys that it finds."
_OWN_HEADERS = re.compile(r"access-control-|connection|transfer-encoding|keep-alive", re.IGNORECASE)
_LISTED_OBJECT = re.compile(rb"(<Key>([^<]*)</Key>\s*<LastModified>[^<]*</LastModified>\s*<ETag>)")


@dataclass
class _Timing:
    arrived: float
    late_s: float = 0.0
    first_byte_s: float | None = None


class Endpoint:
    """Handles requests as `aiohttp.web.Server` asks."""

    def __init__(
        self,
        conditions: Conditions,
        seed: int,
        secret: str,
        start_bucket: Callable[[str, str], Awaitable[ClientSession]],
    ) -> None:
        self.ledger = Ledger(conditions, seed)
        self.buckets: dict[str, ClientSession] = {}
        self.unknown_bucket: str | None = None
        self.open_requests = 0
        self.last_active = 0.0
        self._shaping = conditions.shaping
        self._secret = secret
        self._start_bucket = start_bucket
        self._connections: weakref.WeakSet[object] = weakref.WeakSet()

    async def publish(self, name: str, folder: str) -> None:
        self.buckets[name] = await self._start_bucket(name, folder)

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == PUBLISHING_PATH and request.headers.get("Secret") == self._secret:
            try:
                await self.publish(**await request.json())
            except UnsupportedError as error:
                return web.Response(status=500, text=str(error))
            return web.Response()
        totals = self.ledger.totals
        totals["connections"] += request.transport not in self._connections
        self._connections.add(request.transport)
        timing = _Timing(time.monotonic())
        self.open_requests += 1
        try:
            return await self._answer(request, timing)
        finally:
            self.open_requests -= 1
            self.last_active = time.monotonic()
            if timing.first_byte_s is not None:
                totals["answered"] += 1
                totals["first_byte_s"] += timing.first_byte_s
                totals["open_s"] += self.last_active - timing.arrived
                totals["late_s"] += timing.late_s

    async def _answer(self, request: web.BaseRequest, timing: _Timing) -> web.StreamResponse:
        name, _, key = request.path.removeprefix("/").partition("/")
        ask = _ask_of(request, key)
        # Amazon's clients number their attempts.
        says_retry = not re.match(r"(.*attempt=1\b|$)", request.headers.get("amz-sdk-request", ""))
        fault = self.ledger.admit(ask, says_retry)
        if fault == "refuse":
            await self._wait_for_first_byte(timing)
            self.ledger.failed(ask, fault)
            return _error(503, "SlowDown", "Please reduce your request rate.")
        if request.method not in ("GET", "HEAD"):
            return await self._rejection(timing, 403, "AccessDenied", "The bucket is read-only.")
        if "Authorization" not in request.headers and not any(map(_SIGNATURE.match, request.query)):
            return await self._rejection(timing, 403, "AccessDenied", _UNSIGNED)
        session = self.buckets.get(name or next(iter(self.buckets), ""))
        if session is None:
            self.unknown_bucket = name
            return await self._rejection(timing, 404, "NoSuchBucket", "No such bucket is served.")
        # The signature covers the host and the path as they were written.
        url = URL(f"http://rclone{request.raw_path}", encoded=True)
        async with session.request(request.method, url, headers=request.headers) as reply:
            self.ledger.totals["rejected"] += reply.status >= 400
            headers = {k: v for k, v in reply.headers.items() if not _OWN_HEADERS.match(k)}
            if headers.get("Etag") == '""':
                headers["Etag"] = _etag(key.encode())
            # rclone answers a range with 200, which strict clients refuse.
            is_part = reply.status == 200 and "Content-Range" in headers
            response = web.StreamResponse(status=206 if is_part else reply.status, headers=headers)
            if ask.kind == "read" and reply.status < 300:
                await self._send_object(request, reply, response, ask, fault == "cut", timing)
            else:
                await self._send_small(request, reply, response, timing)
        return response

    async def _send_small(
        self,
        request: web.BaseRequest,
        reply: ClientResponse,
        response: web.StreamResponse,
        timing: _Timing,
    ) -> None:
        body = await reply.read()
        if request.method == "GET":
            body = _LISTED_OBJECT.sub(lambda found: found[1] + _etag(found[2]).encode(), body)
            response.content_length = len(body)
        await self._wait_for_first_byte(timing)
        with suppress(ConnectionError):
            await response.prepare(request)
            self.ledger.totals["bytes"] += len(body)
            await response.write_eof(body)

    async def _send_object(
        self,
        request: web.BaseRequest,
        reply: ClientResponse,
        response: web.StreamResponse,
        ask: Ask,
        cut: bool,
        timing: _Timing,
    ) -> None:
        """Send the body at the set rate. One that is `cut` ends halfway, with its connection."""
        part = re.match(r"bytes (\d+)", reply.headers.get("Content-Range", ""))
        first = int(part[1]) if part else 0
        whole = reply.content_length or 0
        cut = cut or self.ledger.is_due_for_a_cut(whole)
        size = whole // 2 if cut else whole
        byte_s = 1e-6 / self._shaping.mb_per_s if self._shaping.mb_per_s else 0
        least, most = _PIECE_BYTES
        piece_bytes = min(max(int(_PIECE_S / byte_s), least), most) if byte_s else most
        await self._wait_for_first_byte(timing)
        began = due = time.monotonic()
        sent = 0
        held_up_s = 0.0
        with suppress(ConnectionError):  # A client may hang up on a body that it has no use for.
            await response.prepare(request)
            while sent < size:
                piece = await reply.content.readexactly(min(piece_bytes, size - sent))
                due = max(due, time.monotonic() - _CATCH_UP_S) + len(piece) * byte_s
                if (early_s := due - time.monotonic()) > _TICK_S / 4:
                    await asyncio.sleep(early_s)
                writing = time.monotonic()
                self.ledger.sent(ask, first + sent, len(piece))
                sent += len(piece)
                await response.write(piece)
                held_up_s += time.monotonic() - writing
            if cut and whole and request.transport:
                self.ledger.failed(ask, "cut", range(first, first + sent + 1))
                request.transport.close()
        timing.late_s += max(time.monotonic() - began - held_up_s - sent * byte_s - _TICK_S, 0)

    async def _rejection(self, timing: _Timing, status: int, code: str, why: str) -> web.Response:
        self.ledger.totals["rejected"] += 1
        await self._wait_for_first_byte(timing)
        return _error(status, code, why)

    async def _wait_for_first_byte(self, timing: _Timing) -> None:
        """Wait for what is left of the latency, of which rclone's own time is a part."""
        latency_s = self._shaping.latency_s
        if (left_s := timing.arrived + latency_s - time.monotonic()) > 0:
            await asyncio.sleep(left_s - _TICK_S / 4)
        timing.first_byte_s = time.monotonic() - timing.arrived
        timing.late_s += max(timing.first_byte_s - latency_s, 0)


def _ask_of(request: web.BaseRequest, key: str) -> Ask:
    query = sorted(item for item in request.query.items() if not _SIGNATURE.match(item[0]))
    resource = f"{request.method} {request.path} {query}"
    if request.method != "GET" or "location" in request.query:
        return Ask("other", resource)
    return Ask("read" if key else "listing", resource, request.headers.get("Range", ""))


def _etag(key: bytes) -> str:
    """Return a tag like that of an upload in parts, which no client checks against the bytes."""
    return f'"{hashlib.blake2b(key, digest_size=16).hexdigest()}-1"'


def _error(status: int, code: str, message: str) -> web.Response:
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return web.Response(status=status, text=body, content_type="application/xml")
