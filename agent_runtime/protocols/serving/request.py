"""Reads a client's request as messages, tools and settings.

A field is understood on any route that it turns up on.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message
from agent_runtime.protocols.messages import TOOL_CHOICES
from agent_runtime.protocols.reading import MISSHAPEN, paired
from agent_runtime.protocols.serving import leftovers
from agent_runtime.protocols.serving.history import ClientReader
from agent_runtime.protocols.serving.items import (
    as_common_items,
    type_of,
    with_function_results_first,
)
from agent_runtime.protocols.serving.tools import read_tools, tools_in
from agent_runtime.support.options import without_none

MAX_SETTINGS_BYTES = 4 * 2**20  # all but the history: these are cached between requests

_HISTORY = ("messages", "input", "system", "instructions")
_PARAMS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stop_sequences"), "stop"),
    "parallel_tool_calls": "parallel_tool_calls",
}
_REFUSED = {
    "conversation": "the gateway keeps no conversations, so send the whole history as input",
    "background": "the gateway keeps no responses to fetch later",
    "functions": "send them as tools",
}
# Claude Code's first system block. It is not meant for the model, and it changes with each
# request, so it would spoil every cache.
_ATTRIBUTION = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_CHOICE_OF_TYPE = {kind: choice for choice, kind in TOOL_CHOICES.items()}

_split = msgspec.json.Decoder(dict[str, Raw]).decode


class ClientRequest:
    """One request's body, read. `protocol` is that of its shape, which may not be the route's.

    Tools that are no functions can stay as they are only if `speaks_responses` is true of the
    model's name. `history_of` gives the items up to the end of a response. Raises UsageError.

    Of what has no translation, `needs` can go only to a model that is asked as the client asks,
    `settings` to any model of the client's protocol, and `hints` may be left out.
    """

    def __init__(
        self,
        data: bytes,
        route: str,
        speaks_responses: Callable[[str], bool],
        history_of: Callable[[str], list[Any]],
    ) -> None:
        try:
            body, tools = _fields(data)
            self.protocol = route
            if route == "chat" and "input" in body and "messages" not in body:
                self.protocol = "responses"
            self.model: str = _take(body, "model", str) or ""
            self._as_functions = route == "chat"
            if route == "responses":
                self._as_functions = not speaks_responses(self.model)
            self.is_kept = route == "responses" and body.get("store") is not False
            self.previous_id: str | None = _take(body, "previous_response_id", str) or None
            if self.previous_id and route != "responses":
                raise UsageError("previous_response_id is refused: it is for /v1/responses")
            self.new_items = self._take_items(body)
            earlier = history_of(self.previous_id) if self.previous_id else []
            self._read(body, tools, earlier + self.new_items)
        except RecursionError:
            raise UsageError("the body is nested too deeply") from None

    def _take_items(self, body: Json) -> list[Any]:
        name = "input" if self.protocol == "responses" else "messages"
        items = body.pop(name, [])
        if items and isinstance(items, str) and name == "input":
            return [{"role": "user", "content": items}]
        if not (isinstance(items, list) and (items or self.previous_id)):
            raise UsageError(f"{name} must be a list that is not empty")
        return items

    def _read(self, body: Json, tools: bytes, items: list[Any]) -> None:
        for name, advice in _REFUSED.items():
            if body.pop(name, None):
                raise UsageError(f"{name} is refused: {advice}")
        body.pop("api_key", None)  # some clients put theirs here too
        if body.pop("n", 1) != 1:
            raise UsageError("n must be 1: send a request for each sample")
        self.stream = bool(_take(body, "stream", bool))
        self.wants_usage = bool((_take(body, "stream_options", dict) or {}).get("include_usage"))

        reader = ClientReader(self.protocol)
        later_tools = tools_in(items) if self.protocol == "responses" else []
        added = msgspec.json.encode(later_tools if self._as_functions else [])
        _check_size(len(tools) + len(added))
        self.tools, self.own_tools, tool_needs, tool_hints, self.originals = read_tools(
            tools, added, self.protocol, self._as_functions
        )
        self._has_other_tools = bool(self.own_tools or (later_tools and not self._as_functions))
        self.messages = self._read_history(body, items, reader)
        self.params: Json = {_PARAMS[name]: body.pop(name) for name in _PARAMS if name in body}
        if not self.params.get("stop"):
            self.params.pop("stop", None)
        self.own_reasoning: Json = {}  # as the client wrote it
        self._read_reasoning(body)
        self.has_anthropic_format = "format" in body["output_config"] or "output_format" in body
        self.output_format = _read_format(body)
        self._read_choice(body)

        self.own = {name: value for name, value in body.items() if value != {}}
        self.has_unknown_parts = bool(reader.needs)
        self.needs = [*reader.needs, *tool_needs, *leftovers.features_in(self.own)]
        if self.protocol == "messages" and _ends_in_prefill(self.messages):
            self.needs.append("a reply that is to be continued")
        fields = leftovers.names_in(self.own)
        self.settings = leftovers.settings_among(fields, self.protocol)
        of_parts = [*reader.hints, *tool_hints]
        self.sets_cache_marks = "cache_control" in of_parts or bool(self.own.get("cache_control"))
        self.hints = [*fields, *leftovers.worth_naming(of_parts)]

    def _read_history(self, body: Json, items: list[Any], reader: ClientReader) -> list[Message]:
        name = "input" if self.protocol == "responses" else "messages"
        opening = []
        for field in _HISTORY:
            if field in ("system", "instructions") and (
                system := _without_attribution(body.pop(field, None))
            ):
                try:
                    opening += reader.read([{"role": "system", "content": system}])
                except UsageError:
                    raise UsageError(f"{field} must be text, or a list of text blocks") from None
            elif body.pop(field, None):
                raise UsageError(f"{field} does not belong in a request that has {name}")
        if self._as_functions:
            items = as_common_items(items, self.originals)
        elif name == "input":
            items = with_function_results_first(items)
        if not items:
            raise UsageError(f"{name} holds no message")
        return opening + paired(reader.read(items))

    def _read_reasoning(self, body: Json) -> None:
        thinking = _take(body, "thinking", dict) or {}
        reasoning = _take(body, "reasoning", dict) or {}
        config = _take(body, "output_config", dict) or {}
        flat_effort = body.pop("reasoning_effort", None)
        config_effort = config.pop("effort", None)
        written = {
            "thinking": thinking,
            "reasoning": dict(reasoning),
            "reasoning_effort": flat_effort,
            "output_config": config_effort and {"effort": config_effort},
        }
        self.own_reasoning = {name: value for name, value in written.items() if value}

        effort = reasoning.pop("effort", None) or reasoning.pop("max_tokens", None)
        effort = effort or flat_effort or config_effort
        body |= {"reasoning": without_none(reasoning), "output_config": config}
        if thinking.get("type") == "disabled":
            self.params["reasoning"] = "off"
        elif setting := thinking.get("budget_tokens") or effort or (thinking and "on"):
            self.params["reasoning"] = setting

    def _read_choice(self, body: Json) -> None:
        """What is not about a function stays in the body."""
        if self._has_other_tools and not self.tools and "parallel_tool_calls" in self.params:
            body["parallel_tool_calls"] = self.params.pop("parallel_tool_calls")
        choice = body.get("tool_choice")
        if isinstance(choice, dict):
            if "disable_parallel_tool_use" in choice:
                self.params["parallel_tool_calls"] = not choice["disable_parallel_tool_use"]
            named = choice.get("function") or choice.get("custom") or choice
            if choice.get("type") in ("function", "tool", "custom") and isinstance(named, dict):
                name = named.get("name")
                is_ours = not self._has_other_tools or any(tool.name == name for tool in self.tools)
                choice = str(name) if is_ours else None
            else:
                choice = _CHOICE_OF_TYPE.get(str(choice.get("type")))
        if choice is not None and (self.tools or not self._has_other_tools):
            self.params["tool_choice"] = choice
            del body["tool_choice"]


def _ends_in_prefill(messages: list[Message]) -> bool:
    """Messages continues such a reply. Most other servers begin a new one, and do not say so."""
    return any(last.role == "assistant" and last.text for last in messages[-1:])


def _without_attribution(system: Any) -> Any:
    if isinstance(system, str):
        return _ATTRIBUTION.sub("", system)
    if isinstance(system, list) and system and type_of(system[0]) == "text":
        return system[1:] if _ATTRIBUTION.fullmatch(str(system[0].get("text"))) else system
    return system


def _fields(data: bytes) -> tuple[Json, bytes]:
    """The fields that are not null, and apart from them the tools as they were written."""
    try:
        try:
            return _decoded(data)
        except msgspec.DecodeError:
            # JavaScript cuts text inside a character, and writes the half that is left.
            text = json.dumps(json.loads(data), ensure_ascii=False)
            return _decoded(text.encode(errors="replace"))
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"the body is not a JSON object: {error}") from None


def _decoded(data: bytes) -> tuple[Json, bytes]:
    fields = _split(data)
    _check_size(sum(len(name) + len(raw) for name, raw in fields.items() if name not in _HISTORY))
    tools = bytes(fields.pop("tools", b"null"))
    if b"\\ud" in tools:
        msgspec.json.decode(tools)  # to fail here, if at all
    return without_none({name: msgspec.json.decode(raw) for name, raw in fields.items()}), tools


def _check_size(size: int) -> None:
    if size > MAX_SETTINGS_BYTES:
        raise UsageError(f"the tools and settings are larger than {MAX_SETTINGS_BYTES >> 20} MiB")


def _take(body: Json, name: str, kind: type) -> Any:
    value = body.pop(name, None)
    if value is not None and not isinstance(value, kind):
        wanted = {str: "text", bool: "true or false", dict: "an object"}[kind]
        raise UsageError(f"{name} must be {wanted}, not {value!r:.80}")
    return value


def _read_format(body: Json) -> Json | None:
    """As Responses writes it."""
    body["text"] = text = _take(body, "text", dict) or {}
    format = (
        body.pop("response_format", None)
        or text.pop("format", None)
        or body["output_config"].pop("format", None)
        or body.pop("output_format", None)
    )
    try:
        if not format or format["type"] == "text":
            return None
        format = without_none({**format, "json_schema": None, **format.get("json_schema", {})})
        if format["type"] != "json_schema" or isinstance(format["schema"], dict):
            return {"name": "output"} | format if "schema" in format else format
    except MISSHAPEN:
        pass
    raise UsageError(f"the output format needs a type, and json_schema a schema: {format!r:.200}")
