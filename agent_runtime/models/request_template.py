"""All that the requests of a conversation share, worked out and encoded once."""

import functools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Setup, ToolSpec
from agent_runtime.models.body_fields import BodyFields
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.params import Params
from agent_runtime.models.profiles import split_name
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.tool_lists import provider_tool_fields, with_extra_tools
from agent_runtime.models.transports.base import Body, Request
from agent_runtime.protocols import CODECS
from agent_runtime.support.masking import masked_fields
from agent_runtime.support.options import merge, suggestion, without_none
from agent_runtime.tools.strict import StrictSchemas

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_KEY_HEADERS = {"authorization", "x-api-key", "api-key"}


class RequestTemplate:
    """A request but for its messages: the key, the headers and the start of the body.

    `params` are all the layers as one. `warnings` names what had to be left out or changed.
    """

    def __init__(
        self,
        settings: ModelSettings,
        tools: Sequence[ToolSpec],
        params: Params,
        answer_schema: Json | None = None,
    ) -> None:
        self._settings = settings
        self._answer_schema = answer_schema
        self._schemas = StrictSchemas(settings.profile.strict_schemas)
        self.profile = settings.profile
        self.dialect = settings.dialect
        self._offered = tuple(tools)  # the cache knows this template by their ids
        if self.dialect and params.get("tool_choice") == "none":
            tools = ()  # this is the one choice that a dialect can enforce
        self.tools = tuple(tools)
        self.provider_tools = tuple(params.get("provider_tools") or ())
        self.warnings: list[str] = []
        protocol = self.profile.protocol
        if protocol == "completions" and tools and not self.dialect:
            raise UsageError(
                "protocol completions has no tool calls of its own: give a dialect, such as hermes"
            )

        native_names = [] if self.dialect else [tool.name for tool in tools]
        self.codec = CODECS[protocol](self.profile, native_names)
        self.tools_by_wire_name = {self._wire_name(tool): tool for tool in tools}
        self.origin = f"{settings.name}/{protocol}"

        fields = BodyFields(self.profile, params, native_tools=bool(native_names))
        body = self._body(fields, params)
        answer_fields = self._answer_fields(body, params)
        self.enforces_answer = bool(answer_fields)
        body = merge(body, answer_fields)
        self.cache_mark = self._cache_mark(body, params)
        if self.cache_mark and self.codec.marks_tools:
            body = _with_last_tool_marked(body, self.cache_mark)
        self.keeps_container = "code_execution" in self.provider_tools
        self.keeps_container &= "container" not in params.get("extra_body", {})
        self.warnings += fields.changes.values()
        self.max_tokens = fields.max_tokens
        self.own_stops = fields.own_stops
        self.expects_json = _output_format(body) not in (None, "text")
        self.chat_template_options: Json = {}
        if protocol == "completions":
            self.chat_template_options = body.pop("chat_template_kwargs", {})
        # For a request of token ids, which each server lays out in its own way.
        self.sampling = _without_template_options(fields.body)
        self.extra_body = _without_template_options(params.get("extra_body", {}))
        # By the model's name at each replica: the body up to the place of the history.
        self.heads = {endpoint.name: _head(endpoint.name, body) for endpoint in settings.endpoints}

        self.key = (params.get("api_key") or "").strip() or None
        self.headers: dict[str, str] = without_none(params.get("extra_headers", {}))
        _check_headers(self.key, self.profile.headers | self.headers)
        self.secrets = settings.secrets(params)
        self.setup = settings.setup(tools, params)
        self._params = params
        self._fields = body
        self._recorded: dict[str | None, Setup] = {}

    @functools.cached_property
    def checksum(self) -> int:
        """Of the body without its history, its model and its keys."""
        return zlib.crc32(msgspec.json.encode(masked_fields(self._fields), order="sorted"))

    def recorded_setup(self, served_name: str | None) -> Setup:
        """`setup` with all that `rebuilt_request` needs. A replica may have a name of its own."""
        if served_name not in self._recorded:
            setup = self.setup
            if options := self._options(served_name or self._settings.endpoints[0].name):
                setup = Setup(**setup.to_dict(with_tools=False), tools=self.tools, options=options)
            self._recorded[served_name] = setup
        return self._recorded[served_name]

    def _options(self, served_name: str) -> Json:
        settings = self._settings
        _, usual_name = split_name(settings.name, has_address=True)
        is_templated = self.profile.protocol == "completions"
        defaults = self.profile.defaults.items()
        options = {
            "served_name": served_name != usual_name and served_name,
            "profile": masked_fields(settings.profile_changes),
            "whole_reply": not settings.stream,
            "record_tokens": settings.record_tokens,
            "answer_schema": self.enforces_answer and self._answer_schema,
            "chat_template": is_templated and settings.chat_template_parts,
            "given_defaults": [name for name, value in defaults if self._params.get(name) == value],
        }
        return {name: value for name, value in options.items() if value}

    def request(
        self,
        endpoint: Endpoint,
        body_after: Callable[[bytes], Body],
        messages: Sequence[Message] = (),
    ) -> Request:
        """The request to one replica. `body_after` completes a head with the history."""
        body = body_after(self.heads[endpoint.name])
        return Request(endpoint, self.codec.path, self.key, self.headers, body, messages)

    def require_key(self) -> None:
        settings = self._settings
        if not settings.needs_key or self.key or self.headers.keys() & _KEY_HEADERS:
            return
        variable = settings.key_variable
        if not (variable.isidentifier() and variable.isupper()):  # it may be a pasted key
            variable = "the key variable"
        raise UsageError(f"{settings.name} needs a key, but {variable} is not set")

    def _wire_name(self, tool: ToolSpec) -> str:
        return tool.name if self.dialect else self.codec.name(tool.name)

    def _body(self, fields: BodyFields, params: Params) -> Json:
        body = fields.body | self._tool_fields(fields, params)
        if self.dialect:
            body = merge(body, self.profile.dialect_body)
        if self._settings.record_tokens:
            body = merge(body, self.profile.token_ids_body)
        if self._streams(fields):
            body = merge(body, {"stream": True, **self.profile.stream_body})

        extra = params.get("extra_body", {})
        if isinstance(extra.get("tools"), list):
            extra = extra | {"tools": with_extra_tools(body.get("tools", ()), extra["tools"])}
        body = without_none(merge(body, extra))
        history_key = self.codec.history_key
        if history_key in body:
            raise UsageError(
                f"extra_body cannot set {history_key!r}: the runtime writes the history"
            )
        return body

    def _answer_fields(self, body: Json, params: Params) -> Json:
        """The fields that make the provider enforce the answer's schema, where that is safe."""
        schema = self._answer_schema
        if not (schema and schema.get("properties") and self._may_enforce_answer(body, params)):
            return {}
        try:
            strict = self._schemas.rewrite(schema)
        except ValueError:  # the prompt asks for it even so
            return {}
        wanted = {"type": "json_schema", "name": "answer", "schema": strict, "strict": True}
        return self.codec.output_format(wanted)

    def _may_enforce_answer(self, body: Json, params: Params) -> bool:
        # A trainer must get what the policy itself would sample.
        if self.dialect or self._settings.record_tokens or _output_format(body):
            return False
        tools = body.get("tools") or ()
        match self.profile.enforces_answers:
            case "always":
                return True
            case "without_provider_tools":
                return len(tools) == len(self.tools)
            case "without_tools":
                return not tools
            case "without_tools_or_reasoning":
                return not tools and params.get("reasoning") == "off"
        return False

    def _cache_mark(self, body: Json, params: Params) -> Json:
        """The fields that mark the end of a shared prefix, unless the user sets marks of their own.

        `extra_body` can change the mark, as all of a request's marks should live equally long.
        """
        extra = params.get("extra_body", {})
        mark = merge(
            self.profile.cache_mark,
            {name: extra[name] for name in self.profile.cache_mark if name in extra},
        )
        tools = [tool for tool in body.get("tools") or () if isinstance(tool, dict)]
        has_marked_tool = any(tool.keys() & mark.keys() for tool in tools)
        if has_marked_tool or "prompt_cache_options" in extra:
            return {}
        return without_none(mark)

    def _streams(self, fields: BodyFields) -> bool:
        profile = self.profile
        ids_need_whole_reply = profile.token_ids_body and profile.token_ids_need_whole_reply
        if self._settings.record_tokens and ids_need_whole_reply:
            return False
        if self._settings.stream:
            return True
        if fields.reasons and profile.reasoning_needs_stream:
            self.warnings.append(
                "the reply is streamed after all, as this provider reasons only then"
            )
            return True
        return False

    def _tool_fields(self, fields: BodyFields, params: Params) -> Json:
        choice = params.get("tool_choice")
        parallel = params.get("parallel_tool_calls")
        kind = self._kind_of_choice(choice)
        own = provider_tool_fields(self._settings, self.provider_tools, self.tools_by_wire_name)
        if not (self.tools or own):
            return {}
        if self.dialect:
            has_strict_tool = any(tool.strict for tool in self.tools)
            if kind not in (None, "auto") or parallel is False or has_strict_tool:
                self.warnings.append(
                    "a dialect cannot enforce tool_choice, parallel_tool_calls or strict schemas. "
                    "A reply without a forced call is an error, and arguments are still validated"
                )
            return {}

        if choice and not fields.allows(f"tool_choice:{kind}"):
            choice = None
        if parallel is not None and not fields.allows("parallel_tool_calls"):
            parallel = None
        tools = [self.codec.tool(self._as_sent(tool)) for tool in self.tools]
        tools += own.pop("tools", ())
        return {"tools": tools, **own, **self.codec.tool_choice(choice, parallel)}

    def _kind_of_choice(self, choice: str | None) -> str | None:
        if choice in (None, "auto", "none", "required"):
            return choice
        names = [tool.name for tool in self.tools]
        if choice not in names:
            raise UsageError(
                f"tool_choice {choice!r} is not auto, none, required or a tool. "
                f"{suggestion(choice or '', names)}"
            )
        return "named"

    def _as_sent(self, tool: ToolSpec) -> ToolSpec:
        if not tool.strict:
            return tool
        try:
            return replace(tool, parameters=self._schemas.rewrite(tool.parameters))
        except ValueError as reason:
            self.warnings.append(
                f"tool {tool.name!r} is not sent as strict, as {reason}; "
                "its arguments are still validated"
            )
            return replace(tool, strict=False)


def _without_template_options(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name != "chat_template_kwargs"}


def _head(model_name: str, body: Json) -> bytes:
    try:
        whole = msgspec.json.encode({"model": model_name, **body})
    except TypeError as error:
        raise UsageError(f"extra_body and tools' schemas must be JSON: {error}") from None
    return whole[:-1] + b","


def _with_last_tool_marked(body: Json, mark: Json) -> Json:
    tools = body.get("tools")
    if not (isinstance(tools, list) and tools and isinstance(tools[-1], dict)):
        return body
    if tools[-1].get("defer_loading"):  # such a tool is not in the prompt, and takes no mark
        return body
    return body | {"tools": [*tools[:-1], tools[-1] | mark]}


def _output_format(body: Json) -> str | None:
    match body:
        case (
            {"response_format": {"type": kind}}
            | {"text": {"format": {"type": kind}}}
            | {"output_config": {"format": {"type": kind}}}
            | {"output_format": {"type": kind}}
        ):
            return str(kind)
    return None


def _check_headers(key: str | None, headers: Mapping[str, str]) -> None:
    wrong = [
        name
        for name, value in headers.items()
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))
    ]
    if key and not _HEADER_VALUE.fullmatch(key):
        wrong.insert(0, "the API key")
    if wrong:
        raise UsageError(
            f"{wrong[0]!r} holds a line break or another character that a header cannot have"
        )
