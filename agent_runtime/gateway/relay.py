"""Passes a client's request on to a model or its fallbacks, in whatever protocol each speaks."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

from agent_runtime.dialects.base import split_system
from agent_runtime.errors import ModelError, UsageError
from agent_runtime.gateway.objections import highest_limit, is_about_late_system, is_about_limit
from agent_runtime.messages import Json, Message
from agent_runtime.models.backends.base import Listener
from agent_runtime.models.conversation import Conversation
from agent_runtime.models.history import as_users
from agent_runtime.models.live import LiveModel
from agent_runtime.models.params import check_params
from agent_runtime.models.reply_stream import has_sent
from agent_runtime.protocols import CODECS
from agent_runtime.protocols.profile import Profile
from agent_runtime.protocols.serving.request import ClientRequest
from agent_runtime.support.options import merge, without_none
from agent_runtime.tools.strict import StrictSchemas

MAX_NAMED = 20  # fields in one warning
_LATE_SYSTEM = "a later system message is sent as the user's, as this model takes only the first"
# Remembered, as some servers refuse with a 500, which is first retried in vain.
_refused_late_system: weakref.WeakSet[LiveModel] = weakref.WeakSet()


def speaks(model: LiveModel, protocol: str) -> bool:
    """Whether what a client of this protocol writes can go to the model as it is."""
    return model.settings.profile.protocol == protocol and not model.settings.dialect


class Relay(Conversation):
    """The conversation for one request of a client.

    It raises UsageError if the model cannot do what is asked, and passes over such a fallback.
    """

    sent: Sequence[Message] = ()
    """The history as the latest model got it, which is what must be recorded."""

    def __init__(
        self, model: LiveModel, request: ClientRequest, affinity: str | None, beta: str | None
    ) -> None:
        params = check_params(request.params, "the request")
        super().__init__(model, request.tools, params, affinity)
        self._asked = request
        self._beta = beta
        self._lower_limits: dict[LiveModel, int | None] = {}  # None leaves it to the model
        model.service.require_ready(self._request_to(model, None))
        self._fallbacks = tuple(filter(self._can_serve, model.fallbacks))

    def with_choice_in_words(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Adds a request for the call that the client forces, if a model cannot be forced."""
        wanted = (self._choice_to_check(model, None) for model in (self._model, *self._fallbacks))
        choice = next(filter(None, wanted), None)
        if not choice:
            return messages
        tool = "one of the tools" if choice == "required" else f"the tool {choice}"
        _, rest = split_system(messages)
        order = Message("system", f"Your next reply must call {tool}.")
        return [*messages[: len(messages) - len(rest)], order, *rest]

    async def count_tokens(self, messages: Sequence[Message]) -> tuple[int, bool]:
        """The prompt's length, and whether that is only an estimate."""
        request = self._request_to(self._model, None)
        return await self._model.service.count_tokens(messages, request, self._affinity)

    def _can_serve(self, model: LiveModel) -> bool:
        try:
            model.service.require_ready(self._request_to(model, None))
        except UsageError:
            return False
        return True

    def _params_for(self, model: LiveModel) -> dict[str, Any]:
        asked = self._asked
        settings = model.settings
        params = super()._params_for(model)
        if model in self._lower_limits:
            del params["max_tokens"]
            params |= without_none({"max_tokens": self._lower_limits[model]})
        if asked.output_format and settings.options.get("tokenizer"):
            raise UsageError(f"{model.name} is sent token ids, so it takes no output format")
        extra = _format_fields(settings.profile, asked) if asked.output_format else {}
        if settings.profile.protocol == asked.protocol:
            extra = merge(asked.own, extra)
            if asked.own_reasoning and not settings.provider:  # no profile knows better
                params["reasoning"] = None
                extra = merge(extra, asked.own_reasoning)
            if self._beta:
                ours = settings.params.get("extra_headers", {}).get("anthropic-beta")
                betas = ",".join(filter(None, [ours, self._beta]))
                params["extra_headers"] = {"anthropic-beta": betas}

        if speaks(model, asked.protocol):
            if asked.own_tools:
                extra["tools"] = asked.own_tools
            if asked.sets_cache_marks:
                # The client sets its own marks, and only four are allowed.
                extra.setdefault("cache_control", None)
        elif asked.needs:
            raise _untranslatable(asked.needs[0], model)
        elif asked.settings and settings.profile.protocol != asked.protocol:
            raise _untranslatable(f"the field {asked.settings[0]:.80}", model)
        if extra:
            params["extra_body"] = extra
        return params

    async def _ask(
        self,
        model: LiveModel,
        messages: Sequence[Message],
        listener: Listener | None,
        tool_choice: str | None,
    ) -> Message:
        if not speaks(model, self._asked.protocol):
            self._warn_of_dropped_fields(model)
        takes_one = model.settings.profile.one_system_message or model in _refused_late_system
        if takes_one and _has_late_system(messages):
            model.warnings.warn(_LATE_SYSTEM)
            messages = _with_one_system(messages)
        self.sent = messages
        try:
            reply = await super()._ask(model, messages, listener, tool_choice)
        except (ModelError, UsageError) as error:
            if has_sent(listener):
                raise
            if is_about_late_system(error) and _has_late_system(messages):
                _refused_late_system.add(model)
            elif isinstance(error, UsageError) or not self._lowers_limit(model, error):
                raise
            return await self._ask(model, messages, listener, tool_choice)
        self._warn_of_unmarked_parts(model, reply)
        return reply

    def _lowers_limit(self, model: LiveModel, error: ModelError) -> bool:
        """Whether the client's limit on the output was refused, and has now been replaced."""
        limit = self._params.get("max_tokens")
        if not limit or model in self._lower_limits or not is_about_limit(error, limit):
            return False
        highest = highest_limit(error)
        if highest and highest >= limit:
            return False
        self._lower_limits[model] = highest
        self._requests.clear()
        change = f"as {highest}" if highest else "without it"
        model.warnings.warn(f"a client's max_tokens was too high, so it is sent again {change}")
        return True

    def _warn_of_unmarked_parts(self, model: LiveModel, reply: Message) -> None:
        protocol = self._asked.protocol
        if not reply.turn or speaks(model, protocol):
            return
        if reply.turn.provider_calls:
            model.warnings.warn(
                f"a {protocol} client gets the text of a reply that used the provider's own "
                "tools, without their calls, results and citations"
            )
        if reply.turn.commentary:
            model.warnings.warn(
                f"a {protocol} client cannot tell commentary from the answer, so it is left out "
                "of a whole reply, and is plain text in a stream"
            )

    def _warn_of_dropped_fields(self, model: LiveModel) -> None:
        asked = self._asked
        passed = asked.own if model.settings.profile.protocol == asked.protocol else ()
        dropped = sorted({name[:80] for name in asked.hints if name.split(".")[0] not in passed})
        if dropped:
            names = ", ".join(dropped[:MAX_NAMED])
            model.warnings.warn(
                f"these fields of a {asked.protocol} request have no translation, "
                f"so they are left out: {names}"
            )


def _has_late_system(messages: Sequence[Message]) -> bool:
    _, rest = split_system(messages)
    return any(message.role == "system" for message in rest)


def _with_one_system(messages: Sequence[Message]) -> list[Message]:
    _, rest = split_system(messages)
    later = [as_users(message) if message.role == "system" else message for message in rest]
    return [*messages[: len(messages) - len(rest)], *later]


def _untranslatable(feature: str, model: LiveModel) -> UsageError:
    dialect = model.settings.dialect
    way = f"protocol {model.settings.profile.protocol}"
    if dialect:
        way = f"the dialect {dialect.name}"
    return UsageError(
        f"{feature} cannot be translated to {way}, in which {model.name} is asked. "
        "Leave it out, or serve a model that speaks the client's protocol."
    )


def _format_fields(profile: Profile, request: ClientRequest) -> Json:
    """The fields that ask the model for the client's output format.

    Messages always enforces a schema, and takes only closed ones. The other protocols enforce one
    that is marked strict.
    """
    wanted = dict(request.output_format or {})
    to_messages = profile.protocol == "messages"
    if "schema" in wanted and request.has_anthropic_format != to_messages:
        with contextlib.suppress(ValueError):
            closed = StrictSchemas(profile.strict_schemas).rewrite(wanted["schema"])
            if to_messages:
                wanted["schema"] = closed
            else:
                wanted["strict"] = closed == wanted["schema"]
    return CODECS[profile.protocol](profile).output_format(wanted)
