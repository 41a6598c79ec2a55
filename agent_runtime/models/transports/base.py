"""How a request's bytes reach a model, and its reply's bytes come back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from agent_runtime.messages import Message
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.support.declared_options import Positive


class Timeouts(Struct, frozen=True, kw_only=True):
    """The time limits of one attempt."""

    connect: Annotated[float, Meta(gt=0, le=86400)] = 20.0  # aiohttp cannot wait for ever
    """Seconds to connect (default 20)."""
    first_token: Positive = 600.0
    """Seconds to wait for the first output, or for all of a reply that is not streamed (default
    600)."""
    idle: Positive = 300.0
    """Seconds that a stream may be silent after its first output (default 300)."""
    total: Positive = 3600.0
    """Seconds for one whole reply (default 3600)."""


class PreparedRequest(Struct, frozen=True):
    """A request as `Model.prepare` shows it, with keys masked."""

    url: str
    """Where it would be posted."""
    headers: dict[str, str]
    """Its HTTP headers."""
    content: bytes
    """Its body, as the bytes that would be sent."""

    @property
    def body(self) -> dict[str, Any]:
        """Its body, decoded from JSON."""
        body: dict[str, Any] = msgspec.json.decode(self.content)
        return body


class PiecedBody(Struct, frozen=True):
    """A body whose pieces are joined, by `bytes`, only at the moment at which it is sent.

    A buffer that grew with each turn would leave gaps in memory, a fifth of all that a batch needs.
    """

    head: bytes
    pieces: Sequence[bytes]
    count: int  # of the pieces that belong to it, as the list is a history's and may grow
    end: bytes
    size: int

    def __bytes__(self) -> bytes:
        return b"".join([self.head, *self.pieces[: self.count], self.end])

    def __len__(self) -> int:
        return self.size


Body = bytes | PiecedBody


class Request(Struct, frozen=True):
    endpoint: Endpoint
    path: str
    key: str | None
    headers: Mapping[str, str]  # beyond those that the transport adds for the key
    body: Body
    messages: Sequence[Message] = ()


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    read: Callable[[], Awaitable[bytes]]  # b"" at the end
    close: Callable[[], Awaitable[object]] | None = None


class Transport(ABC):
    """Raises ModelError, from `post` and from a response's `read`, or one of `read_errors`."""

    max_concurrency: float = math.inf
    # They must cover TimeoutError, as OSError does.
    read_errors: tuple[type[Exception], ...] = (TimeoutError,)
    ready = True

    async def warm_up(self) -> None:  # noqa: B027
        """Does the slow set-up that must not count against a time-out, and sets `ready`."""

    @abstractmethod
    async def post(self, request: Request) -> Response: ...

    async def is_alive(self, endpoint: Endpoint) -> bool:
        return True

    async def served_names(self, request: Request) -> list[str]:
        """The models that the request's server lists, if it does."""
        return []

    def describe(self, request: Request) -> tuple[str, dict[str, str]]:
        """The URL and headers that `post` would use."""
        return request.endpoint.url, {}


async def read_all(read: Callable[[], Awaitable[bytes]], limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (data := await read()):
        body += data
    return bytes(body)


def response_of(body: bytes) -> Response:
    pieces = [b"", body]

    async def read() -> bytes:
        return pieces.pop()

    return Response(200, {}, read)
