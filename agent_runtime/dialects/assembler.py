"""Turns one reply's events into a message, for every protocol, streamed or whole."""

import secrets
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from agent_runtime.dialects.base import Dialect, arguments_text
from agent_runtime.dialects.grammar import grammar_for
from agent_runtime.dialects.native_calls import NativeCall
from agent_runtime.dialects.parser import TextParser, read_whole
from agent_runtime.dialects.reading import Reading
from agent_runtime.events import CallDelta, NativeData, ReasoningDelta, ReplyEvent, Stop, TextDelta
from agent_runtime.messages import Message, Tokens, ToolCall, ToolSpec, Usage
from agent_runtime.protocols.base import NativePart
from agent_runtime.protocols.failures import CUT_STOPS

_NO_USAGE = Usage()
_PLAIN_STOP = Stop("stop")


class Assembler:
    """Takes a reply's events with `add`, and gives its message with `finish`.

    Args:
        dialect: How the model was asked to write calls, or None if the server reads them.
        tools: The offered tools, by the names that the model knows.
        starts_in_reasoning: The prompt has opened the reasoning.
        think_tag: The name of the tag around reasoning in the text.
        may_call: If false, the caller has forbidden calls, so none is read from the text.
        is_answer: Says whether a reply that looks like a bare call is the wanted answer.
        relays: The preview goes to someone who cannot be told to forget it. It then holds no
            call from the text, which later text can show to have been a thought.
    """

    def __init__(
        self,
        dialect: Dialect | None,
        tools: Mapping[str, ToolSpec],
        *,
        starts_in_reasoning: bool = False,
        think_tag: str = "think",
        may_call: bool = True,
        is_answer: Callable[[str], bool] | None = None,
        relays: bool = False,
    ) -> None:
        self.usage = _NO_USAGE
        self.stop = _PLAIN_STOP
        self.native: Any = None
        self.tokens: Tokens | None = None
        self.call_chars = 0
        self.relays = relays

        self._dialect = dialect if may_call else None
        self._tools = tools if may_call else {}
        self._starts_in_reasoning = starts_in_reasoning
        self._think_tag = think_tag
        self._is_answer = is_answer

        self._native_reasoning: list[str] = []
        self._native_calls: dict[int, NativeCall] = {}
        self._parser: TextParser | None = None
        self._reading = Reading(expects_calls=bool(self._dialect or self._tools))
        self._reading.previews_calls = not relays

    @property
    def deltas(self) -> list[Any] | None:
        """Set this to a list to have the reply's preview appended to it."""
        return self._reading.deltas

    @deltas.setter
    def deltas(self, deltas: list[Any] | None) -> None:
        self._reading.deltas = deltas

    @property
    def repairs(self) -> list[str]:
        return self._reading.repairs

    @property
    def raw_text(self) -> str:
        return "".join(self._parser.raw) if self._parser else ""

    @property
    def ignored_chars(self) -> int:
        """How much text has come since reading stopped, as at an invented result."""
        return self._parser.ignored_chars if self._parser else 0

    @property
    def has_inline_reasoning(self) -> bool:
        return bool(self._reading.reasoning) and not self._native_reasoning

    def add(self, events: Iterable[ReplyEvent]) -> int:
        """Returns how many of the events were the model's output."""
        outputs = 0
        deltas = self._reading.deltas
        for event in events:
            if type(event) is TextDelta:
                parser = self._parser or self._start_parser()
                parser.feed(event.text)
                outputs += 1
                continue
            if type(event) is ReasoningDelta:
                self._native_reasoning.append(event.text)
                self._reading.previews_reasoning = False  # some servers send it both ways
            elif type(event) is CallDelta:
                native_call = self._native_calls.get(event.index) or self._start_call(event.index)
                native_call.add(event)
            elif type(event) is NativePart:
                self._relay(event)
                continue
            else:
                self._note(event)
                continue
            outputs += 1
            if deltas is not None:
                deltas.append(event)
        return outputs

    def finish(
        self, used_ids: Container[str] = (), real_names: Mapping[str, str] | None = None
    ) -> Message:
        """The message, with call ids that differ from each other and from `used_ids`."""
        is_cut = self.stop.reason in CUT_STOPS
        if self._parser:
            self._parser.close(cut=is_cut)
        reasoning = self._all_reasoning()
        text = "".join(self._reading.content)

        if self._native_calls:
            calls = self._finish_native_calls(is_cut)
        else:
            has_only_reasoning = not (self._reading.calls or text.strip())
            if has_only_reasoning and not is_cut:
                reasoning = self._take_calls_from(reasoning)
            calls = self._reading.calls
            self.call_chars = sum(len(arguments_text(call)) for call in calls)
        return Message("assistant", text, reasoning, _identified(calls, used_ids, real_names or {}))

    def _start_parser(self) -> TextParser:
        # Where the server sends reasoning apart, the text is not inside it.
        may_be_in_reasoning = not self._native_reasoning
        expects_bare_calls = bool(self._tools or (self._dialect and self._dialect.bare_calls))
        self._parser = TextParser(
            grammar_for(self._dialect, self._think_tag, strays=bool(self._tools)),
            self._tools,
            self._reading,
            starts_in_reasoning=self._starts_in_reasoning and may_be_in_reasoning,
            may_be_in_reasoning=may_be_in_reasoning,
            reads_bare_calls=expects_bare_calls and not self._native_calls,
            is_answer=self._is_answer,
        )
        return self._parser

    def _start_call(self, index: int) -> NativeCall:
        self._reading.previews_calls = False
        if self._parser:
            self._parser.flush(for_native_call=True)
        self._native_calls[index] = NativeCall()
        return self._native_calls[index]

    def _note(self, event: ReplyEvent) -> None:
        if isinstance(event, Usage):
            self.usage = event
        elif isinstance(event, Stop):
            self.stop = event
        elif isinstance(event, NativeData):
            self.native = event.data
        elif isinstance(event, Tokens):
            self.tokens = event

    def _relay(self, part: NativePart) -> None:
        if self._parser and part.stage in ("start", "end"):
            self._parser.flush()  # text that was held back belongs before the part
        if self.deltas is not None:
            self.deltas.append(part)

    def _all_reasoning(self) -> str:
        native = "".join(self._native_reasoning)
        inline = "".join(self._reading.reasoning).strip()
        if inline in native:
            return native
        return f"{native}\n\n{inline}".lstrip()

    def _finish_native_calls(self, is_cut: bool) -> list[ToolCall]:
        if self._reading.calls:
            self.repairs.append("dropped_text_call")
        calls = []
        for number, native_call in enumerate(self._native_calls.values(), 1):
            is_last = number == len(self._native_calls)
            call, size = native_call.read(is_cut=is_cut and is_last)
            calls.append(call)
            self.call_chars += size
        return calls

    def _take_calls_from(self, reasoning: str) -> str:
        """Takes whole calls off the end of the reasoning, and returns the rest of it.

        A server leaves them there if it has failed to see that the reasoning ended.
        """
        if self._has_closed_its_reasoning() and not self._ends_in_usual_call(reasoning):
            return reasoning
        grammar = grammar_for(self._dialect, self._think_tag, strays=bool(self._tools), asked=False)
        found = read_whole(reasoning, grammar, self._tools)
        is_whole = all(call.arguments is not None for call in found.calls)
        if found.repairs or not found.calls or not is_whole:
            return reasoning
        self._reading.add_calls(found.calls, "")
        self._reading.accept_calls()
        return "".join(found.reasoning + found.content).strip()

    def _has_closed_its_reasoning(self) -> bool:
        if not (self._parser and self._reading.reasoning):
            return False
        return not self._parser.is_in_reasoning

    def _ends_in_usual_call(self, text: str) -> bool:
        call_close = self._dialect.call_close if self._dialect else Dialect.call_close
        return bool(call_close) and text.rstrip().endswith(call_close)


def _identified(
    calls: list[ToolCall], used_ids: Container[str], real_names: Mapping[str, str]
) -> tuple[ToolCall, ...]:
    """The calls under their tools' real names, each with an id of its own."""
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        call_id = call.id
        while not call_id or call_id in by_id or call_id in used_ids:
            call_id = secrets.token_hex(5)[:9]
        by_id[call_id] = replace(call, id=call_id, name=real_names.get(call.name, call.name))
    return tuple(by_id.values())
