"""A series of turns with one model and its fallbacks."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from agent_runtime.errors import FatalError, ModelError
from agent_runtime.events import Restarted
from agent_runtime.messages import CHARS_PER_TOKEN, Json, Message, Setup, ToolSpec, Turn, Usage
from agent_runtime.models.backends.base import Attempts, Backend, Listener, TurnRequest
from agent_runtime.models.live import LiveModel
from agent_runtime.models.media import MediaFitter
from agent_runtime.models.params import for_any_provider, forces_call
from agent_runtime.models.reply_stream import has_sent
from agent_runtime.protocols.billing import tier_of
from agent_runtime.support.logs import log

REST_SECONDS = 60.0  # a model that has failed is asked last for this long

_NO_FALLBACK_AFTER = ("bad_request", "content_filter", "token_ids", "tool_choice")

OpenBackend = Callable[[LiveModel], Backend]

# The last of these is put around every backend, as for tracing.
backend_wrappers: list[Callable[[Backend, LiveModel], Backend]] = []


class Conversation:
    """Asks a model for turns, falls back when it fails, and prices what was used.

    It holds a backend for each model that it has asked, until `close`. These come from the models'
    own services, or from `open_backend`.
    """

    def __init__(
        self,
        model: LiveModel,
        tools: Sequence[ToolSpec],
        params: Mapping[str, Any],
        affinity: str | None = None,
        *,
        retry: bool = True,
        is_answer: Callable[[str], bool] | None = None,
        answer_schema: Json | None = None,
        open_backend: OpenBackend | None = None,
    ) -> None:
        self._model = model
        self._fallbacks = model.fallbacks
        self._tools = tools
        self._params = params
        self._affinity = affinity
        self._retry = retry
        self._is_answer = is_answer
        self._answer_schema = answer_schema
        self._open_backend = open_backend
        self._wants_answer = True
        self._backends: dict[LiveModel, Backend] = {}
        self._fitters: dict[LiveModel, MediaFitter] = {}
        self._requests: dict[tuple[LiveModel, str | None], TurnRequest] = {}
        self._unforced: dict[tuple[LiveModel, str | None], str] = {}
        self._ready_for: set[str | None] = set()
        self.attempts = Attempts()  # of the latest turn

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()

    def offer(self, tools: Sequence[ToolSpec]) -> None:
        """From the next turn on, offers these tools."""
        self._tools = tools
        self._requests = {}
        self._unforced = {}

    def setups(self, tool_choice: str | None = None) -> list[Setup]:
        """What a turn would record of its request: for the model, and then for each fallback."""
        models = (self._model, *self._fallbacks)
        return [model.service.setup(self._request_to(model, tool_choice)) for model in models]

    async def generate(
        self,
        messages: Sequence[Message],
        listener: Listener | None = None,
        tool_choice: str | None = None,
        *,
        wants_answer: bool = True,
    ) -> Message:
        """The next turn. `tool_choice` replaces the one in the parameters. Raises ModelError.

        Without `wants_answer`, as for a summary, the reply is not held to the answer's schema.
        """
        self._wants_answer = wants_answer
        self.attempts = Attempts()
        if not self._fallbacks:
            return await self._ask(self._model, messages, listener, tool_choice)

        waiting = self._models_in_order(tool_choice)
        outage = None
        while True:
            model = waiting.pop(0)
            self.attempts.has_fallback = bool(waiting)
            try:
                return await self._ask(model, messages, listener, tool_choice)
            except ModelError as error:
                if error.kind in _NO_FALLBACK_AFTER or has_sent(listener):
                    raise
                if error.kind != "context_overflow":
                    outage = error
                    model.resting_until = time.monotonic() + REST_SECONDS
                if not waiting:
                    # An overflow is the cause only if no model was down.
                    raise (outage or error) from None
                await self._announce_fallback(model, error, listener)

    def _models_in_order(self, tool_choice: str | None) -> list[LiveModel]:
        models = (self._model, *self._fallbacks)
        if tool_choice not in self._ready_for:
            # A fallback's missing key must be noticed before there is an outage.
            for model in models:
                model.service.require_ready(self._request_to(model, tool_choice))
            self._ready_for.add(tool_choice)
        return sorted(models, key=lambda model: model.resting_until > self.attempts.started)

    async def _announce_fallback(
        self, failed: LiveModel, error: ModelError, listener: Listener | None
    ) -> None:
        failures = self.attempts.failures
        log("warning", "fallback", model=failed.name, error=str(error), attempts=failures)
        if listener:
            await listener(Restarted(str(error), 0.0))

    async def _ask(
        self,
        model: LiveModel,
        messages: Sequence[Message],
        listener: Listener | None,
        tool_choice: str | None,
    ) -> Message:
        request = self._request_to(model, tool_choice)
        if request.answer_schema and not self._wants_answer:
            request = replace(request, answer_schema=None)
        attempts = self.attempts
        attempts.max_retries = model.settings.max_retries if self._retry else 0
        try:
            reply = await self._ask_backend(model, messages, request, listener)
            if self._unforced and (choice := self._choice_to_check(model, tool_choice)):
                self._require_call(reply, choice, model)
        finally:
            while attempts.wasted:
                wasted, _ = model.priced(attempts.wasted.pop())
                attempts.discarded = (attempts.discarded or Usage()) + wasted
        return self._accounted(reply, model)

    def _choice_to_check(self, model: LiveModel, tool_choice: str | None) -> str | None:
        """The `tool_choice` of a request that was made, if the model cannot be held to it."""
        return self._unforced.get((model, tool_choice))

    def _require_call(self, reply: Message, choice: str, model: LiveModel) -> None:
        turn = reply.turn
        assert turn, "a backend's reply has a turn"
        names = {call.name for call in reply.tool_calls}
        obeys = bool(names) if choice == "required" else names == {choice}
        if obeys or turn.stop_reason not in ("stop", "tool_calls"):
            return
        self.attempts.wasted.append(turn.usage)
        raise FatalError(
            f"{model.name} cannot be made to call a tool, and its reply does not follow "
            f"tool_choice {choice!r}. Ask for the call in the prompt, or leave tool_choice out.",
            kind="tool_choice",
        )

    async def _ask_backend(
        self,
        model: LiveModel,
        messages: Sequence[Message],
        request: TurnRequest,
        listener: Listener | None,
    ) -> Message:
        """Asks with the PDFs and images in a form that this model takes."""
        if model not in self._backends:
            self._backends[model] = self._new_backend(model)
            self._fitters[model] = MediaFitter(model.settings)
        fitter = self._fitters[model]
        fitted = await fitter.fitted(messages)
        try:
            reply = await self._backends[model].generate(fitted, request, listener, self.attempts)
        except ModelError as error:
            if has_sent(listener) or not fitter.gives_up_on_pdfs(error):
                raise
            model.warnings.warn("a request with a PDF was refused, so its text is sent instead")
            return await self._ask_backend(model, messages, request, listener)
        if fitter.document_texts and reply.turn:
            return replace(reply, turn=replace(reply.turn, document_texts=fitter.document_texts))
        return reply

    def _new_backend(self, model: LiveModel) -> Backend:
        if self._open_backend:
            backend = self._open_backend(model)
        else:
            backend = model.service.open(self._affinity)
        return backend_wrappers[-1](backend, model) if backend_wrappers else backend

    def _accounted(self, reply: Message, model: LiveModel) -> Message:
        """The reply with what only the conversation knows: its cost, and who answered."""
        turn = reply.turn
        assert turn, "a backend's reply has a turn"
        usage = turn.usage
        is_unreported = usage.input_tokens is usage.output_tokens is usage.cost is None
        if is_unreported:  # a spending limit must hold even so
            guessed, _ = model.priced(_guessed_usage(turn))
            usage = Usage(cost=guessed.cost)
            is_estimate = usage.cost is not None
        else:
            usage, is_estimate = model.priced(usage)
        is_fallback = model is not self._model
        if usage is turn.usage and not (is_fallback or self.attempts.discarded):
            return reply
        turn = replace(
            turn,
            usage=usage,
            cost_is_estimate=is_estimate,
            service_tier=tier_of(turn.usage),
            discarded=self.attempts.discarded,
            fallback=is_fallback,
        )
        return replace(reply, turn=turn)

    def _request_to(self, model: LiveModel, tool_choice: str | None) -> TurnRequest:
        request = self._requests.get((model, tool_choice))
        if request is None:
            params = self._params_for(model)
            own_choice = params.get("tool_choice", model.settings.params.get("tool_choice"))
            may_call = own_choice != "none"
            if tool_choice and not model.settings.dialect:  # a dialect cannot enforce one
                params["tool_choice"] = tool_choice
            request = TurnRequest(
                self._tools, params, may_call, self._is_answer, self._answer_schema
            )
            self._requests[model, tool_choice] = request
            choice = tool_choice or own_choice or "auto"
            if forces_call(choice) and "tool_choice" in model.service.altered_params(request):
                self._unforced[model, tool_choice] = choice
        return request

    def _params_for(self, model: LiveModel) -> dict[str, Any]:
        if model is self._model:
            return dict(self._params)
        return for_any_provider(self._params)


def _guessed_usage(turn: Turn) -> Usage:
    output_chars = (turn.output_chars or 0) + (turn.reasoning_chars or 0)
    return Usage(
        input_tokens=(turn.prompt_chars or 0) // CHARS_PER_TOKEN,
        output_tokens=output_chars // CHARS_PER_TOKEN,
    )


async def probe(model: LiveModel) -> None:
    """Tries once for a short reply, without fallbacks. Raises ModelError if there is none."""
    params = {"max_tokens": 16, "reasoning": None, "tool_choice": None, "provider_tools": None}
    conversation = Conversation(model.alone(), (), params, retry=False)
    try:
        await conversation.generate([Message("user", "Reply with OK.")])
    finally:
        conversation.close()
