"""The transport for OpenAI, Azure and Anthropic. Their SDKs sign our bytes and post them."""

import functools
import importlib
import os
import re
import ssl
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from agent_runtime.errors import FatalError, ModelError, RetryableError, UsageError
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.transports.base import Request, Response, Timeouts, Transport, response_of
from agent_runtime.protocols.failures import provider_error
from agent_runtime.support.concurrency import PerLoop, in_thread

_Clients = dict[tuple[Endpoint, str | None], Any]

# The package installs beside an older one, as trainers pin that and never need this transport.
_OLDEST_OPENAI = (3, 76)


def provider_of(client: object) -> str:
    """Whose rules hold for a client object that the user passed."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(client).__mro__}
    for package in ("openai", "anthropic"):
        if (package, "AsyncAPIClient") in classes:
            return "azure" if ("openai", "AsyncAzureOpenAI") in classes else package
    raise UsageError(
        "client must be an async client of the openai or anthropic package, "
        f"not {type(client).__name__}"
    )


def _check_openai() -> None:
    from importlib import metadata  # slow to import

    version = metadata.version("openai")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_OPENAI:
        wanted = ".".join(map(str, _OLDEST_OPENAI))
        raise UsageError(
            f"this model needs openai {wanted} or later, and {version} is installed. Run "
            f"pip install 'openai[aiohttp]>={wanted}'. An openai: model with a base_url needs none."
        )


async def _close_all(clients: _Clients) -> None:
    for client in clients.values():
        await client.close()


class SdkTransport(Transport):
    def __init__(self, service: str, timeouts: Timeouts, client: Any = None) -> None:
        self._service = service
        self._package = "anthropic" if service == "anthropic" else "openai"
        if self._package == "openai":
            _check_openai()
        self._timeouts = timeouts
        self._given = client
        self._clients: PerLoop[_Clients] = PerLoop(dict, _close_all)
        self.ready = False

    @functools.cached_property
    def _sdk(self) -> Any:
        return importlib.import_module(self._package)

    @functools.cached_property
    def _options(self) -> dict[str, Any]:
        """Those that every request has."""
        import httpx2

        timeout = httpx2.Timeout(None, connect=self._timeouts.connect)
        return {"max_retries": 0, "timeout": timeout, "follow_redirects": False}

    async def warm_up(self) -> None:
        sdk = await in_thread(importlib.import_module, self._package)  # takes a second
        import httpx2

        from agent_runtime.models.transports.http import HttpTransport

        self.read_errors = (
            httpx2.HTTPError,
            httpx2.StreamError,
            sdk.APIConnectionError,
            *HttpTransport.read_errors,
        )
        self.ready = True

    async def _client_for(self, request: Request) -> Any:
        clients = await self._clients.get()
        identity = (request.endpoint, request.key)
        if identity not in clients:
            clients[identity] = self._new_client(*identity)
        return clients[identity]

    async def signed_client(self, request: Request) -> tuple[Any, Mapping[str, Any]]:
        """The SDK's client for a request's address and key, and the headers to add."""
        client = self._given or await self._client_for(request)
        return client, self._headers(request)

    def _new_client(self, endpoint: Endpoint, key: str | None) -> Any:
        import httpx2

        sdk = self._sdk
        url, _, query = endpoint.url.partition("?")
        params = dict(parse_qsl(query))
        # Over aiohttp a stream takes under half the CPU. The SDKs' own limit on connections would
        # queue requests unseen, and 0 lifts it.
        pool = sdk.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0))
        options = {"api_key": key or "missing", "max_retries": 0, "http_client": pool}
        if self._service == "anthropic":
            return sdk.AsyncAnthropic(
                base_url=url.removesuffix("/v1"), default_query=params, **options
            )
        if self._service == "azure" and "api-version" in params:
            return sdk.AsyncAzureOpenAI(base_url=url, api_version=params["api-version"], **options)
        return sdk.AsyncOpenAI(base_url=url, default_query=params, **options)

    def _path(self, request: Request) -> str:
        return f"/v1{request.path}" if self._service == "anthropic" else request.path

    def _url(self, client: Any, request: Request) -> str:
        return str(client.base_url).rstrip("/") + self._path(request)

    def _headers(self, request: Request) -> Mapping[str, Any]:
        """The request's own headers, and those of the SDK's that are to be left out."""
        if self._given:
            return request.headers
        unwanted: list[str] = []
        if not request.key:
            # The user's own header signs in, and the SDK's stand-in for a key would spoil it.
            unwanted += ["Authorization", "api-key"]
        if self._service == "azure":
            unwanted += _headers_for_openai()
        headers = {
            name: self._sdk.Omit() for name in unwanted if name.lower() not in request.headers
        }
        if self._service == "azure" and request.key:
            headers["api-key"] = request.key
        return {**headers, **request.headers}

    def describe(self, request: Request) -> tuple[str, dict[str, str]]:
        client = self._given or self._new_client(request.endpoint, request.key)
        own = self._headers(request)
        headers: dict[str, Any] = {}
        for layer in (client.default_headers, client.auth_headers, own):
            headers |= {name.lower(): value for name, value in layer.items()}
        url = self._url(client, request)
        if query := urlencode(client.default_query):
            url += f"?{query}"
        return url, {name: value for name, value in headers.items() if isinstance(value, str)}

    async def post(self, request: Request) -> Response:
        import httpx2

        sdk = self._sdk
        client, headers = await self.signed_client(request)
        if self._given:
            # Bedrock, Vertex and Azure clients move fields of the body into the URL.
            target = self._path(request)
            payload = {"body": msgspec.json.decode(bytes(request.body))}
        else:
            target = self._url(client, request)  # the SDK is slow to join it
            payload = {"content": bytes(request.body)}
        try:
            raw = await client.post(
                target,
                cast_to=httpx2.Response,
                options=self._options | {"headers": headers},
                stream=True,
                **payload,
            )
        except sdk.APIStatusError as error:
            refusal = error.response
            return Response(refusal.status_code, refusal.headers, response_of(refusal.content).read)
        except sdk.APIConnectionError as error:
            raise self._why_unanswered(error.__cause__) from None
        except self.read_errors:
            raise
        except Exception as error:  # other packages find credentials, and fail in their own ways
            raise FatalError(
                f"the SDK sent nothing: {type(error).__name__}: {error}", kind="auth"
            ) from None
        chunks = self._chunks_of(raw, client)

        async def close() -> None:
            await chunks.aclose()
            await raw.aclose()

        return Response(raw.status_code, raw.headers, lambda: anext(chunks, b""), close)

    def _chunks_of(self, response: Any, client: Any) -> AsyncGenerator[bytes]:
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            return _unframed(self._sdk, client, response)
        # `aiter_bytes` adds two layers to every read, which our own client's plain bytes can skip.
        is_plain = not (self._given or "content-encoding" in response.headers)
        source = response.stream if is_plain else response.aiter_bytes()
        chunks: AsyncGenerator[bytes] = aiter(source)
        return chunks

    def _why_unanswered(self, error: BaseException | None) -> ModelError:
        """aiohttp's own error decides, as the SDKs call a broken connection a failed connect."""
        import aiohttp
        import httpx2

        from agent_runtime.models.transports.http import CONNECT_ERRORS, why_not_connected

        for cause in _causes(error):
            if isinstance(cause, CONNECT_ERRORS):
                return why_not_connected(cause, self._timeouts.connect)
            if isinstance(cause, aiohttp.ClientError):
                return RetryableError(
                    f"the connection broke: {type(cause).__name__}: {cause}", kind="connection"
                )
            if isinstance(cause, ssl.SSLCertVerificationError):
                return FatalError(f"TLS failed: {cause}", kind="unreachable")
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return RetryableError(f"cannot connect: {error!r}", kind="unreachable")
        return RetryableError(f"the connection broke: {error!r}", kind="connection")


def _headers_for_openai() -> list[str]:
    """The headers that the SDK fills from OpenAI's variables, which are not meant for Azure."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    return ["OpenAI-Organization", "OpenAI-Project", *custom]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


async def _unframed(sdk: Any, client: Any, response: Any) -> AsyncGenerator[bytes]:
    """Bedrock's binary frames, as the server-sent events that they hold."""
    try:
        async for event in sdk.AsyncStream(cast_to=object, response=response, client=client):
            yield b"data: %b\n\n" % msgspec.json.encode(event)
    except sdk.APIStatusError as error:
        raise provider_error(error.body) from None
    except ImportError as error:
        raise FatalError(
            f"reading Bedrock's stream needs {error.name}: pip install 'anthropic[bedrock]'"
        ) from None
    except Exception as error:  # botocore's own, for a damaged frame
        raise RetryableError(
            f"the stream broke: {type(error).__name__}: {error}", kind="connection"
        ) from None
