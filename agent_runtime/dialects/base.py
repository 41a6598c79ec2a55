"""What a dialect defines: how one model family writes reasoning, calls and results as text."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, ClassVar, Protocol

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.messages import Image, Message, Text, ToolCall, ToolSpec


class CallSyntax(ABC):
    """How calls are read. A block of one or more calls runs from `call_open` to `call_close`.

    A built-in syntax without `call_close` ends a block where its calls end.
    """

    call_open: ClassVar[str] = "<tool_call>"
    """The marker that opens a block of one or more calls."""
    call_close: ClassVar[str] = "</tool_call>"
    """The marker that closes a block of calls."""
    result_open: ClassVar[str] = "<tool_response>"
    """The marker that starts a result. Reading stops if the model writes it after a call."""
    turn_end: ClassVar[str] = "<|im_end|>"
    """The token that ends a turn. Reading stops if the model writes it after a call."""

    calls_end_themselves: ClassVar[bool] = False
    """Whether `read_calls` can tell a whole call from a cut one without `call_close`."""

    @property
    def block_ends(self) -> tuple[str, ...]:
        """Internal. What can end a block: its own marker, or the start of what follows it."""
        ends = (self.call_close, self.call_open, self.result_open, self.turn_end)
        return tuple(filter(None, ends))

    def block_end(self, text: str, start: int) -> int | None:
        """Gives the index after the block whose body begins at `start`, or None if it is not whole.

        Override this if a value can hold `call_close`. More text must never change an index once
        given.
        """
        found = text.find(self.call_close, start)
        if found < 0:
            return None
        return found + len(self.call_close)

    @abstractmethod
    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        """Reads the calls in the text between a block's markers. You must write this method.

        `tools` maps the offered tools' names to their specs. It must not raise: a call that is cut
        or unreadable gets None as its `arguments`.
        """


class CallForm(Struct, frozen=True):
    """One way in which a model begins a block of calls."""

    opener: str
    syntax: CallSyntax

    body: re.Pattern[str] | None = None
    """How the text after the opener begins, which tells apart the forms that share an opener.

    If the group `name` takes part in the match, it must be the name of an offered tool.
    """

    unwrapped: bool = False
    """The block's own marker is missing, so the opener is already part of the first call."""

    trailer: str = ""
    """A marker that may follow the block, and says nothing more."""

    repair: str = ""
    """What to record on its calls, if the form is a flawed one."""


def unwrapped_form(opener: str, syntax: CallSyntax, body: str = "") -> CallForm:
    """The form of calls whose block lacks its opening marker."""
    pattern = re.compile(body) if body else None
    return CallForm(opener, syntax, pattern, unwrapped=True, repair="missing_opening_tag")


class Dialect(CallSyntax):
    """How one model family writes reasoning, tool calls and results as text.

    To add a family, subclass this, set `name`, write `render_system`, `render_reply`,
    `render_results` and `read_calls`, and pass an instance to `register_dialect`. Every marker must
    have two characters or more.
    """

    name: ClassVar[str]
    """The name that `dialect=` and `--dialect` take."""

    markers: ClassVar[tuple[str, ...]] = ()
    """Further text that a tool's result must not be able to forge."""

    think_open: ClassVar[str] = "<think>"
    """The marker that opens reasoning."""
    think_close: ClassVar[str] = "</think>"
    """The marker that closes reasoning."""

    bare_calls: ClassVar[str] = ""
    """Internal. The first character of a reply that holds calls with no marker, if any."""

    def call_forms(self) -> tuple[CallForm, ...]:
        """Internal. The ways in which this family begins a block of calls."""
        return (CallForm(self.call_open, self),)

    @abstractmethod
    def render_system(self, system: str, tools: Sequence[ToolSpec]) -> str:
        """Writes the system prompt with the tools described in it. You must write this method.

        `system` may be empty, but `tools` never is.
        """

    @abstractmethod
    def render_reply(self, message: Message) -> str:
        """Writes a reply as the model would have, without `turn_end`. You must write this method.

        A call that could not be read has None as its `arguments`, and its text in `raw`.
        """

    @abstractmethod
    def render_results(self, results: Sequence[Message]) -> str:
        """Writes all the results of one turn as one message's text. You must write this method."""

    def render_opening(self, system: str, tools: Sequence[ToolSpec]) -> str:
        """Writes the start of a transcript, which is a system turn by default.

        Either argument may be empty.
        """
        text = self.render_system(system, tools) if tools else system
        return text and self.render_turn("system", text, "")

    def render_turn(self, role: str, text: str, previous: str) -> str:
        """Writes one turn of a transcript between its control tokens, which are Qwen's by default.

        The role of results is `tool`. `previous` is the role of the turn before, or empty after the
        opening.
        """
        speaker = "user" if role == "tool" else role
        return f"<|im_start|>{speaker}\n{text}<|im_end|>\n"

    def turn_texts(self, group: Sequence[Message]) -> list[str]:
        """Internal. The turns that a transcript makes of a message, or of one turn's results."""
        plain = self.as_plain(group)
        return [plain.text + _placeholders(plain)]

    def transcript(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> str:
        """Internal. A whole conversation, with the reasoning of every turn."""
        system, rest = split_system(messages)
        turns = [self.render_opening(system, tools)]
        previous = ""
        for group in groups(rest):
            for text in self.turn_texts(group):
                turns.append(self.render_turn(group[0].role, text, previous))
                previous = group[0].role
        return "".join(turns)

    def as_plain(self, group: Sequence[Message]) -> Message:
        """Internal. A message, or one turn's results, for a server that knows only plain text."""
        first = group[0]
        if first.role == "assistant":
            return Message("assistant", self.render_reply(first))
        if first.role == "tool":
            return as_user_message(self.render_results(group), group)
        return first


class HasSpec(Protocol):
    """A `Tool`, which this package cannot import."""

    spec: ToolSpec


def as_specs(tools: Iterable[ToolSpec | HasSpec]) -> list[ToolSpec]:
    if isinstance(tools, Iterable):
        specs: list[Any] = [getattr(tool, "spec", tool) for tool in tools]
        if all(isinstance(spec, ToolSpec) for spec in specs):
            return specs
    raise UsageError(f"tools must be a list of Tool or ToolSpec objects, not {tools!r:.80}")


def as_user_message(text: str, results: Sequence[Message]) -> Message:
    media = [part for result in results for part in result.media]
    return Message("user", (Text(text), *media) if media else text)


def _placeholders(message: Message) -> str:
    return "".join("\n<image>" if isinstance(part, Image) else "\n<pdf>" for part in message.media)


def needs_think_block(message: Message) -> bool:
    """Content with a think tag reads back as content only after a block, even an empty one."""
    return bool(message.reasoning) or "think>" in message.text


def think_block(message: Message) -> str:
    return f"<think>{message.reasoning}</think>" if needs_think_block(message) else ""


def after_system(system: str, described: str) -> str:
    """The system prompt followed by the tools' description, unless it has that already."""
    if described in system:
        return system
    return f"{system}\n\n{described}" if system else described


def schema_lines(tools: Iterable[ToolSpec]) -> str:
    return "\n".join(to_json(function_schema(tool)) for tool in tools)


def tool_responses(texts: Iterable[str]) -> str:
    return "\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts)


def turn_for_each(results: Sequence[Message], texts: Iterable[str]) -> list[str]:
    """The turns of a transcript in which every result has one of its own."""
    return [text + _placeholders(result) for text, result in zip(texts, results, strict=True)]


def split_system(messages: Sequence[Message]) -> tuple[str, Sequence[Message]]:
    """The leading system messages as one text, and the rest."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    return "\n\n".join(message.text for message in leading), messages[len(leading) :]


def groups(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Each message alone, except that consecutive results stay together."""
    results: list[Message] = []
    for message in messages:
        if message.role == "tool":
            results.append(message)
            continue
        if results:
            yield results
            results = []
        yield [message]
    if results:
        yield results


def to_json(value: Any) -> str:
    """JSON as chat templates write it."""
    return json.dumps(value, ensure_ascii=False)


def arguments_text(call: ToolCall) -> str:
    """A call's arguments as JSON, or as they were written if they are unusable."""
    if call.arguments is None:
        return call.raw or ""
    return to_json(call.arguments)


def with_repairs(call: ToolCall, written: str, *repairs: str) -> ToolCall:
    """The call with further repairs, and with its text if it had none. An unusable one has none."""
    if call.arguments is None or not repairs:
        return call
    return replace(call, raw=call.raw or written.strip() or None, repairs=(*call.repairs, *repairs))


def unusable(call: ToolCall, written: str) -> ToolCall:
    """The call without its arguments, as they may be incomplete."""
    return ToolCall(call.name, None, call.id, call.raw or written.strip())


def function_schema(tool: ToolSpec) -> dict[str, Any]:
    """A tool as chat templates are given it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
