"""The service for a model with a `tokenizer`, and the choice between it and the usual one."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from agent_runtime.messages import Message
from agent_runtime.models.backends.base import Backend, Service, TurnRequest
from agent_runtime.models.backends.http_service import HttpService, masked_body, shown_request
from agent_runtime.models.history import TemplatedHistory
from agent_runtime.models.parameter_warnings import Warn
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.template_cache import MAX_TEMPLATES, TemplateCache
from agent_runtime.models.throttle import RateLimits
from agent_runtime.models.tokens.backend import TokenBackend, sample_request
from agent_runtime.models.tokens.history import TokenHistory
from agent_runtime.models.tokens.joints import Joints
from agent_runtime.models.tokens.routes import ROUTES, Route
from agent_runtime.models.tokens.sampling import Sampler
from agent_runtime.models.tokens.tokenizer import Tokenizer
from agent_runtime.models.transports.base import PreparedRequest


class _TokenTemplates(TemplateCache):
    def __init__(self, settings: ModelSettings, warn: Warn, tokenizer: Tokenizer) -> None:
        super().__init__(settings, warn)
        self._tokenizer = tokenizer
        self._joints_for = functools.lru_cache(MAX_TEMPLATES)(self._new_joints)

    def new_history(self, template: RequestTemplate) -> TokenHistory:
        return TokenHistory(template, self._tokenizer, self._joints_for(template))

    def _new_joints(self, template: RequestTemplate) -> Joints:
        prompts = TemplatedHistory(template, self._tokenizer.template)
        return Joints(self._tokenizer, prompts, template.dialect)


class TokenService(HttpService):
    templates: _TokenTemplates

    def __init__(self, settings: ModelSettings, limits: RateLimits, warn: Warn) -> None:
        super().__init__(settings, limits, warn)
        tokenizer = settings.tokenizer
        assert tokenizer
        self._tokenizer = tokenizer
        self.templates = _TokenTemplates(settings, warn, tokenizer)

    @functools.cached_property
    def _route(self) -> Route:
        return ROUTES[self.settings.profile.token_route](self.transport)

    def _sampler(self) -> Sampler:
        return self._route

    def open(self, affinity: str | None) -> Backend:
        return TokenBackend(self._resources, affinity, self._sampler(), self._tokenizer)

    def prepare(self, messages: Sequence[Message], request: TurnRequest) -> PreparedRequest:
        limit = self.settings.options.get("max_sequence_tokens")
        asked = sample_request(self.templates.get(request), self._history(messages, request), limit)
        sent = self._route.request(self.settings.endpoints[0], asked)
        return shown_request(self.transport, replace(sent, body=masked_body(bytes(sent.body))))

    async def count_tokens(
        self, messages: Sequence[Message], request: TurnRequest, affinity: str | None
    ) -> tuple[int, bool]:
        return self._history(messages, request).size, False

    def _history(self, messages: Sequence[Message], request: TurnRequest) -> TokenHistory:
        history = self.templates.new_history(self.templates.get(request))
        history.update(messages)
        return history


def service_for(settings: ModelSettings, limits: RateLimits, warn: Warn) -> Service:
    """The service for a model that a server runs."""
    kind = TokenService if settings.options.get("tokenizer") else HttpService
    return kind(settings, limits, warn)
