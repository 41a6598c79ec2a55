"""A span for each request to a model. It covers the retries, and a fallback has its own."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from opentelemetry.trace import Span, SpanKind

from agent_runtime.messages import Json, Message, Turn, Usage
from agent_runtime.models.backends.base import Attempts, Backend, Listener, TurnRequest
from agent_runtime.models.live import LiveModel
from agent_runtime.models.settings import ModelSettings
from agent_runtime.support.logs import log_position
from agent_runtime.support.options import without_none
from agent_runtime.tools.context import Suspend
from agent_runtime.tracing.content import Content
from agent_runtime.tracing.response_names import response_names
from agent_runtime.tracing.spans import STATUS, Spans

# Where the conventions have another name for a provider than we do.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "kimi": "moonshot_ai",
    "mistral": "mistral_ai",
}
_PARAMS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed"),
    *("presence_penalty", "frequency_penalty"),
)


class TracedBackend:
    def __init__(self, spans: Spans, backend: Backend, model: LiveModel) -> None:
        self._spans = spans
        self._backend = backend
        self._model = model
        self._about_model = _about_model(model.settings)

    def close(self) -> None:
        self._backend.close()

    async def generate(
        self,
        messages: Sequence[Message],
        request: TurnRequest,
        listener: Listener | None,
        attempts: Attempts,
    ) -> Message:
        settings = self._model.settings
        operation = "text_completion" if settings.profile.protocol == "completions" else "chat"
        attributes = self._about_model | _about_params({**settings.params, **request.params})
        if position := log_position.get():
            attributes["agent_runtime.episode.id"] = position[0]
        with self._spans.open(operation, settings.served_name, attributes, SpanKind.CLIENT) as span:
            content = self._spans.content_for(span)
            if content:
                span.set_attributes(_input(content, messages, request))
            earlier = len(attempts.wasted)
            attempts.wants_reply_bytes = span.is_recording()
            attempts.reply_bytes = ()
            try:
                reply = await self._backend.generate(messages, request, listener, attempts)
            except Suspend:  # what a batch job has used is counted once, with its last answer
                raise
            except BaseException:
                self._note_usage(span, attempts.wasted[earlier:])
                raise
            assert reply.turn
            self._note_usage(span, [reply.turn.usage, *attempts.wasted[earlier:]])
            span.set_attributes(_about_turn(reply.turn) | response_names(attempts.reply_bytes))
            if content:
                output = content.reply(reply, reply.turn.stop_reason)
                span.set_attribute("gen_ai.output.messages", output)
            return reply

    def _note_usage(self, span: Span, attempts: Sequence[Usage]) -> None:
        usage = sum((self._model.priced(each)[0] for each in attempts), Usage())
        counts = {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "agent_runtime.cost": usage.cost,
        }
        span.set_attributes(without_none(counts))


def _about_model(settings: ModelSettings) -> Json:
    # The conventions name a server without a provider after the API that it speaks.
    speaks = "anthropic" if settings.profile.protocol == "messages" else "openai"
    provider = settings.provider or ("local" if settings.in_process else speaks)
    attributes: Json = {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": settings.served_name,
        "gen_ai.request.stream": settings.stream,
    }
    address = urlsplit(settings.endpoints[0].url)
    if address.hostname and len(settings.endpoints) == 1:
        attributes["server.address"] = address.hostname
        attributes["server.port"] = address.port or (443 if address.scheme == "https" else 80)
    return attributes


def _about_params(params: Json) -> Json:
    attributes = {f"gen_ai.request.{name}": params.get(name) for name in _PARAMS}
    if stop := params.get("stop"):
        attributes["gen_ai.request.stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return attributes


def _about_turn(turn: Turn) -> Json:
    attributes = {
        STATUS: "completed",
        "gen_ai.response.finish_reasons": [turn.stop_reason],
        "gen_ai.response.time_to_first_chunk": turn.timing.ttft if turn.timing else None,
        "agent_runtime.replica": turn.replica,
    }
    return without_none(attributes)


def _input(content: Content, messages: Sequence[Message], request: TurnRequest) -> Json:
    attributes: Json = {}
    if messages and messages[0].role == "system":
        attributes["gen_ai.system_instructions"] = content.instructions(messages[0])
        messages = messages[1:]
    attributes["gen_ai.input.messages"], left_out = content.history(messages)
    if left_out:
        attributes["agent_runtime.messages_left_out"] = left_out
    if request.tools:
        attributes["gen_ai.tool.definitions"] = content.tools(request.tools)
    return attributes
