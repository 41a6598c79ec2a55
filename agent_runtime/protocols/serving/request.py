"""A client's request body, as messages, tools and settings. A field is understood on any route that it turns up on."""

import functools
import json
from typing import Any

import msgspec
from msgspec import Raw

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, ToolSpec
from agent_runtime.options import without_none
from agent_runtime.protocols.messages import TOOL_CHOICES
from agent_runtime.protocols.reading import MISSHAPEN, is_function, paired, read_tool
from agent_runtime.protocols.serving.history import ClientReader

MAX_SETTINGS_BYTES = 4 * 2**20  # all but the history: these are cached between requests

_HISTORY = ("messages", "input", "system", "instructions")
_PARAMS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stop_sequences"), "stop"),
    "parallel_tool_calls": "parallel_tool_calls",
}
_REFUSED = {
    "previous_response_id": "the gateway keeps no responses, so send the whole history as input",
    "conversation": "the gateway keeps no conversations, so send the whole history as input",
    "background": "the gateway keeps no responses to fetch later",
    "functions": "send them as tools",
}
# Without one of these, the reply would not be what was asked for. Any other field that is left over is a hint.
_NEEDS = ("audio", "container", "logit_bias", "logprobs", "mcp_servers", "prompt", "top_logprobs", "web_search_options")
_READ_IN_TOOL = ("type", "function", "name", "description", "parameters", "input_schema", "strict")
_CHOICE_OF_TYPE = {kind: choice for choice, kind in TOOL_CHOICES.items()}

_split = msgspec.json.Decoder(dict[str, Raw]).decode


class ClientRequest:
    """Raises UsageError. `protocol` is that of the body's shape, which may not be the route's."""

    def __init__(self, data: bytes, route: str) -> None:
        try:
            body, tools = _fields(data)
            self.protocol = "responses" if route == "chat" and "input" in body and "messages" not in body else route
            self._read(body, tools)
        except RecursionError:
            raise UsageError("the body is nested too deeply") from None

    def _read(self, body: Json, tools: bytes) -> None:
        for name, advice in _REFUSED.items():
            if body.pop(name, None):
                raise UsageError(f"{name} is refused: {advice}")
        if body.pop("n", 1) != 1:
            raise UsageError("n must be 1: send a request for each sample")
        self.model: str = _take(body, "model", str) or ""
        self.stream = bool(_take(body, "stream", bool))
        self.wants_usage = bool((_take(body, "stream_options", dict) or {}).get("include_usage"))

        reader = ClientReader(self.protocol)
        self.messages = self._read_history(body, reader)
        self.tools, self.own_tools, tool_needs, tool_hints = _read_tools(tools, self.protocol)
        self.params: Json = {_PARAMS[name]: body.pop(name) for name in _PARAMS if name in body}
        if not self.params.get("stop"):
            self.params.pop("stop", None)
        self.own_reasoning: Json = {}  # as the client wrote it
        self._read_reasoning(body)
        self.has_anthropic_format = "format" in body["output_config"]
        self.output_format = _read_format(body)
        self._read_choice(body)

        self.own = {name: value for name, value in body.items() if value != {}}
        self.has_unknown_parts = bool(reader.needs)
        self.needs = [*reader.needs, *tool_needs, *(name for name in (*_NEEDS, "tool_choice") if self.own.get(name))]
        self.hints = [*reader.hints, *tool_hints, *(name for name, value in self.own.items() if value)]

    def _read_history(self, body: Json, reader: ClientReader) -> list[Message]:
        name = "input" if self.protocol == "responses" else "messages"
        items = body.pop(name, None)
        if items and isinstance(items, str) and name == "input":
            items = [{"role": "user", "content": items}]
        if not (items and isinstance(items, list)):
            raise UsageError(f"{name} must be a list that is not empty")
        opening = []
        for field in _HISTORY:
            if field in ("system", "instructions") and (system := body.pop(field, None)):
                try:
                    opening += reader.read([{"role": "system", "content": system}])
                except UsageError:
                    raise UsageError(f"{field} must be text, or a list of text blocks") from None
            elif body.pop(field, None):
                raise UsageError(f"{field} does not belong in a request that has {name}")
        return opening + paired(reader.read(items))

    def _read_reasoning(self, body: Json) -> None:
        thinking, reasoning = _take(body, "thinking", dict) or {}, _take(body, "reasoning", dict) or {}
        config, flat = _take(body, "output_config", dict) or {}, body.pop("reasoning_effort", None)
        effort = config.pop("effort", None)
        written = {"thinking": thinking, "reasoning": dict(reasoning), "reasoning_effort": flat}
        self.own_reasoning = {
            k: v for k, v in (written | {"output_config": effort and {"effort": effort}}).items() if v
        }
        effort = reasoning.pop("effort", None) or reasoning.pop("max_tokens", None) or flat or effort
        body |= {"reasoning": without_none(reasoning), "output_config": config}
        if thinking.get("type") == "disabled":
            self.params["reasoning"] = "off"
        elif setting := thinking.get("budget_tokens") or effort or (thinking and "on"):
            self.params["reasoning"] = setting

    def _read_choice(self, body: Json) -> None:
        """What is not about a function stays in the body."""
        choice = body.get("tool_choice")
        if isinstance(choice, dict):
            if "disable_parallel_tool_use" in choice:
                self.params["parallel_tool_calls"] = not choice["disable_parallel_tool_use"]
            named = choice.get("function") or choice
            if choice.get("type") in ("function", "tool") and isinstance(named, dict):
                name = named.get("name")
                is_ours = not self.own_tools or any(tool.name == name for tool in self.tools)
                choice = str(name) if is_ours else None
            else:
                choice = _CHOICE_OF_TYPE.get(str(choice.get("type")))
        if choice is not None and (self.tools or not self.own_tools):
            self.params["tool_choice"] = choice
            del body["tool_choice"]


def _fields(data: bytes) -> tuple[Json, bytes]:
    """The fields that are not null, and apart from them the tools as they were written."""
    try:
        try:
            return _decoded(data)
        except msgspec.DecodeError:  # JavaScript cuts text inside a character, and writes the half that is left
            return _decoded(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"the body is not a JSON object: {error}") from None


def _decoded(data: bytes) -> tuple[Json, bytes]:
    fields = _split(data)
    if sum(len(name) + len(raw) for name, raw in fields.items() if name not in _HISTORY) > MAX_SETTINGS_BYTES:
        raise UsageError(f"the tools and settings are larger than {MAX_SETTINGS_BYTES >> 20} MiB")
    tools = bytes(fields.pop("tools", b"null"))
    if b"\\ud" in tools:
        msgspec.json.decode(tools)  # to fail here, if at all
    return without_none({name: msgspec.json.decode(raw) for name, raw in fields.items()}), tools


def _take(body: Json, name: str, kind: type) -> Any:
    value = body.pop(name, None)
    if value is not None and not isinstance(value, kind):
        wanted = {str: "text", bool: "true or false", dict: "an object"}[kind]
        raise UsageError(f"{name} must be {wanted}, not {value!r:.80}")
    return value


@functools.lru_cache(maxsize=64)
def _read_tools(data: bytes, protocol: str) -> tuple[tuple[ToolSpec, ...], list[Json], list[str], list[str]]:
    """The functions; what else a back end of this protocol gets; and the names of that, as needs and as hints."""
    try:
        definitions = msgspec.json.decode(data, type=list[Json] | None) or ()
    except ValueError as error:
        raise UsageError(f"tools must be a list of objects: {error}") from None
    specs: dict[str, ToolSpec] = {}
    own, needs, hints = [], [], {}
    for tool in definitions:
        if not is_function(tool) and (tool["type"], protocol) != ("custom", "messages"):
            own.append(tool)
            needs.append(f"a tool of type {tool['type']!r:.80}")
            continue
        spec = read_tool(tool)
        if specs.setdefault(spec.name, spec) is not spec:
            raise UsageError(f"two tools are named {spec.name!r:.80}")
        outer, inner = (
            {key: value for key, value in fields.items() if key not in _READ_IN_TOOL and value is not None}
            for fields in (tool, tool.get("function") or {})
        )
        hints |= outer | inner
        if outer or inner:
            inner["name"] = spec.name
            own.append(outer | ({"function": inner} if protocol == "chat" else inner))
    return tuple(specs.values()), own, needs, list(hints)


def _read_format(body: Json) -> Json | None:
    """As Responses writes it."""
    body["text"] = text = _take(body, "text", dict) or {}
    format = body.pop("response_format", None) or text.pop("format", None) or body["output_config"].pop("format", None)
    try:
        if not format or format["type"] == "text":
            return None
        format = without_none({**format, "json_schema": None, **format.get("json_schema", {})})
        if format["type"] != "json_schema" or isinstance(format["schema"], dict):
            return {"name": "output"} | format if "schema" in format else format
    except MISSHAPEN:
        pass
    raise UsageError(f"the output format needs a type, and json_schema a schema: {format!r:.200}")
