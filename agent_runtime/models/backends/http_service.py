"""The service for a model that takes requests in one of the HTTP protocols."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_runtime.messages import CHARS_PER_TOKEN, Message, Setup
from agent_runtime.models.backends.base import Backend, Service, TurnRequest
from agent_runtime.models.backends.http import HttpBackend, HttpResources
from agent_runtime.models.backends.prompt_ids import fetch_token_count
from agent_runtime.models.body_fields import BodyFields
from agent_runtime.models.fleet import Fleet
from agent_runtime.models.parameter_warnings import Warn
from agent_runtime.models.params import SAMPLING, forces_call
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.template_cache import TemplateCache
from agent_runtime.models.throttle import RateLimits
from agent_runtime.models.transports.base import PreparedRequest, Request, Transport
from agent_runtime.models.transports.local import LocalTransport
from agent_runtime.models.transports.sdk import SdkTransport, provider_of
from agent_runtime.support.masking import (
    MASK,
    field_secrets,
    masked_headers,
    masked_url,
    without_secrets,
)

_COUNTED = ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config")


class HttpService(Service):
    """Holds a model's transport, fleet and request templates.

    `transport` replaces the one that the settings call for.
    """

    def __init__(
        self,
        settings: ModelSettings,
        limits: RateLimits,
        warn: Warn,
        transport: Transport | None = None,
    ) -> None:
        super().__init__(settings, limits, warn)
        self.templates = TemplateCache(settings, warn)
        self._given_transport = transport

    @functools.cached_property
    def transport(self) -> Transport:
        return self._given_transport or _transport_for(self.settings)

    @functools.cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.settings.endpoints, self.transport)

    @functools.cached_property
    def _resources(self) -> HttpResources:
        return HttpResources(
            self.settings,
            self.templates,
            self.transport,
            self.fleet,
            self.limits,
            self.warn,
            self.first_writes,
        )

    def open(self, affinity: str | None) -> Backend:
        return HttpBackend(self._resources, affinity)

    def setup(self, request: TurnRequest) -> Setup:
        return self.templates.get(request).setup

    def require_ready(self, request: TurnRequest, *, keys: bool = True) -> None:
        template = self.templates.get(request)
        if keys:
            template.require_key()
        self.templates.new_history(template)  # loads a chat template

    def altered_params(self, request: TurnRequest) -> dict[str, str]:
        settings = self.settings
        params = settings.params_for(request.params)
        native_tools = bool(request.tools) and not settings.dialect
        fields = BodyFields(settings.profile, params, native_tools=native_tools)
        changes = fields.changes
        choice = params.get("tool_choice")
        if request.tools and forces_call(choice):
            kind = "required" if choice == "required" else "named"
            if settings.dialect or not fields.allows(f"tool_choice:{kind}"):
                changes["tool_choice"] = "it cannot be made to call a tool"
        return {
            name: changes[name]
            for name in (*SAMPLING, "reasoning", "tool_choice")
            if name in changes and name in params
        }

    @property
    def is_warm(self) -> bool:
        return self.transport.ready

    async def warm_up(self) -> None:
        await self.transport.warm_up()

    def prepare(self, messages: Sequence[Message], request: TurnRequest) -> PreparedRequest:
        template = self.templates.get(request)
        history = self.templates.new_history(template)
        history.update(messages)
        endpoint = self.settings.endpoints[0]
        body = bytes(history.body(_masked_head(template.heads[endpoint.name])))
        key = template.key or ("missing" if self.settings.needs_key else None)
        sent = Request(endpoint, template.codec.path, key, template.headers, body)
        return shown_request(self.transport, sent)

    async def count_tokens(
        self, messages: Sequence[Message], request: TurnRequest, affinity: str | None
    ) -> tuple[int, bool]:
        template = self.templates.get(request)
        history = self.templates.new_history(template)
        history.update(messages)
        replica = self.fleet.choose(affinity)
        if replica and template.profile.protocol == "messages":
            if not self.is_warm:
                await self.warm_up()
            sent = template.request(replica.endpoint, history.body)
            count = await fetch_token_count(self.transport, _as_count_request(sent))
            if count is not None:
                return count, False

        chars = history.chars
        if template.tools and not template.dialect:
            chars += len(msgspec.json.encode(template.tools))
        return chars // CHARS_PER_TOKEN + 1, True

    async def served_names(self) -> list[str]:
        template = self.templates.get(TurnRequest())
        endpoint = self.settings.endpoints[0]
        request = Request(endpoint, "/models", template.key, template.headers, b"")
        return await self.transport.served_names(request)


def shown_request(transport: Transport, request: Request) -> PreparedRequest:
    """The request without the keys in its address and its headers."""
    url, headers = transport.describe(request)
    shown = {name: without_secrets(value) for name, value in masked_headers(headers).items()}
    return PreparedRequest(without_secrets(masked_url(url)), shown, bytes(request.body))


def _transport_for(settings: ModelSettings) -> Transport:
    kind = settings.profile.transport
    if client := settings.options.get("client"):
        return SdkTransport(provider_of(client), settings.timeouts, client)
    if kind == "local":
        return LocalTransport(settings.served_name)
    if kind == "azure" or (kind != "http" and not settings.options.get("base_url")):
        return SdkTransport(kind, settings.timeouts)
    from agent_runtime.models.transports.http import HttpTransport  # aiohttp is slow to import

    return HttpTransport(settings.profile, settings.timeouts)


def _as_count_request(request: Request) -> Request:
    fields = msgspec.json.decode(bytes(request.body))
    body = msgspec.json.encode({name: fields[name] for name in _COUNTED if name in fields})
    return replace(request, path=f"{request.path}/count_tokens", body=body)


def _masked_head(head: bytes) -> bytes:
    """The start of a body, without the keys that `extra_body` put there."""
    return masked_body(head[:-1] + b"}")[:-1] + b","


def masked_body(body: bytes) -> bytes:
    fields = msgspec.json.decode(body)
    secrets = set(field_secrets(fields))

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: masked(item) for name, item in value.items()}
        if isinstance(value, list):
            return [masked(item) for item in value]
        if isinstance(value, str):
            return MASK if value and value in secrets else without_secrets(value, secrets)
        return value

    return msgspec.json.encode(masked(fields))
