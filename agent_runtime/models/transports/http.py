"""The transport for any base URL: one pool of aiohttp connections for each event loop."""

import errno
import functools
import time
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from agent_runtime.errors import FatalError, ModelError, RetryableError
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.transports.base import (
    Body,
    Request,
    Response,
    Timeouts,
    Transport,
    read_all,
)
from agent_runtime.protocols.profile import Profile
from agent_runtime.support.concurrency import PerLoop
from agent_runtime.support.proxies import proxy_for

KEEP_ALIVE = 4.0
MAX_LISTING_BYTES = 8 * 2**20
STALE_WITHIN = 1.0  # seconds; a connection that is dropped later had probably been read from
CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_DROPPED = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    aiohttp.ClientConnectionResetError,
)


class _JsonPayload(aiohttp.Payload):
    """Joins a body's pieces as it is written, so that no copy is held while the model thinks."""

    def __init__(self, body: Body) -> None:
        super().__init__(body, content_type="application/json")
        self._body = body

    @property
    def size(self) -> int:
        return len(self._body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return bytes(self._body).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(bytes(self._body))


def _new_pool() -> aiohttp.ClientSession:
    # Idle connections go before uvicorn's 5 s, so no request is sent on one that is being closed.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _new_unpooled() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


_pools = PerLoop(_new_pool, aiohttp.ClientSession.close)
_unpooled = PerLoop(_new_unpooled, aiohttp.ClientSession.close)
# By host, as all models share the pools: until when a connection may be waiting there.
_pooled_until: dict[str, float] = {}


async def _post(url: URL, *, pooled: bool, **options: Any) -> aiohttp.ClientResponse:
    """Posts, and does so once more on a new connection if a pooled one proves to be closed.

    llama.cpp promises keep-alive, yet hangs up just after each stream.
    """
    sent_at = time.monotonic()
    try:
        return await (await _pools.get()).post(url, **options)
    except _DROPPED as error:
        was_stale = pooled and time.monotonic() - sent_at <= STALE_WITHIN
        if not was_stale or isinstance(error, aiohttp.ClientConnectorError):
            raise
    return await (await _unpooled.get()).post(url, **options)


@functools.lru_cache(maxsize=1024)
def _route(endpoint: Endpoint, path: str) -> tuple[URL, str | None]:
    """The URL and its proxy."""
    url = URL(endpoint.join(path))
    return url, proxy_for(url.scheme, url.host or "")


def why_not_connected(error: aiohttp.ClientError, seconds: float | None) -> ModelError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return FatalError(f"TLS failed: {error.certificate_error}", kind="unreachable")
    if not isinstance(error, aiohttp.ClientConnectorError):
        return RetryableError(f"no connection within {seconds:g} s", kind="unreachable")
    if error.errno == errno.EMFILE:
        return RetryableError("out of open files: raise `ulimit -n` or lower the concurrency")
    cause = (
        "refused; is the server running?" if error.errno == errno.ECONNREFUSED else error.os_error
    )
    return RetryableError(f"cannot connect: {cause}", kind="unreachable")


class HttpTransport(Transport):
    read_errors = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

    def __init__(self, profile: Profile, timeouts: Timeouts) -> None:
        self._key_headers = [name.lower() for name in profile.key_headers]
        self._headers = {"content-type": "application/json", "user-agent": "agent-runtime"}
        self._headers |= {name.lower(): value for name, value in profile.headers.items()}
        self._timeout = aiohttp.ClientTimeout(total=None, connect=timeouts.connect)
        self._probe_timeout = aiohttp.ClientTimeout(total=min(timeouts.connect, 5))

    def _all_headers(self, request: Request) -> dict[str, str]:
        if not (request.key or request.headers):
            return self._headers
        headers = dict(self._headers)
        if request.key:
            for name in self._key_headers:
                headers[name] = f"Bearer {request.key}" if name == "authorization" else request.key
        headers.update(request.headers)
        return headers

    def describe(self, request: Request) -> tuple[str, dict[str, str]]:
        return request.endpoint.join(request.path), self._all_headers(request)

    async def post(self, request: Request) -> Response:
        url, proxy = _route(request.endpoint, request.path)
        try:
            response = await _post(
                url,
                pooled=time.monotonic() < _pooled_until.get(url.raw_authority, 0.0),
                data=_JsonPayload(request.body),
                headers=self._all_headers(request),
                timeout=self._timeout,
                proxy=proxy,
                allow_redirects=False,  # one would carry the key elsewhere
            )
        except CONNECT_ERRORS as error:
            raise why_not_connected(error, self._timeout.connect) from None

        async def close() -> None:
            _pooled_until[url.raw_authority] = time.monotonic() + KEEP_ALIVE
            # If the reply is unfinished this closes the connection, which cancels it upstream.
            response.release()

        return Response(response.status, response.headers, response.content.readany, close)

    async def is_alive(self, endpoint: Endpoint) -> bool:
        try:
            async with await self._get_models(endpoint, {}) as response:
                return response.status < 500 or response.status == 501
        except self.read_errors:
            return False

    async def served_names(self, request: Request) -> list[str]:
        try:
            async with await self._get_models(
                request.endpoint, self._all_headers(request)
            ) as response:
                body = await read_all(response.content.readany, MAX_LISTING_BYTES)
            return [str(entry["id"]) for entry in msgspec.json.decode(body)["data"]]
        except (*self.read_errors, ValueError, LookupError, TypeError, RecursionError):
            return []

    async def _get_models(
        self, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        url, proxy = _route(endpoint, "/models")
        pool = await _pools.get()
        return await pool.get(
            url, headers=headers, timeout=self._probe_timeout, proxy=proxy, allow_redirects=False
        )
