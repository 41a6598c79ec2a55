"""Turns a reply's events into a series of blocks, which each protocol writes in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping
from typing import ClassVar, Self

import msgspec
from msgspec.structs import replace

from agent_runtime.events import CallDelta, Delta, ReasoningDelta, TextDelta
from agent_runtime.messages import Json, Message, StopReason, ToolCall, Usage
from agent_runtime.protocols.base import NativePart
from agent_runtime.protocols.failures import CUT_STOPS, REFUSED_STOPS, stop_reason
from agent_runtime.protocols.serving.calls import OpenCall, as_object
from agent_runtime.protocols.serving.request import ClientRequest
from agent_runtime.protocols.serving.tools import Original, free_text

encode = msgspec.json.Encoder().encode

_KIND_OF_TYPE = {
    **dict.fromkeys(("text", "message"), "text"),
    **dict.fromkeys(("thinking", "reasoning"), "reasoning"),
    **dict.fromkeys(("tool_use", "function_call"), "call"),
}


class Block:
    """One stretch of a reply, whose `kind` is text, reasoning, call or other.

    `native` is the back end's form of it, if the client has the same protocol.
    """

    def __init__(
        self, kind: str, number: int, native: Json, id: str, name: str, tool: Original
    ) -> None:
        self.kind = kind
        self.number = number
        self.native = native
        self.id = id
        self.name = name
        self.tool = tool
        self.pieces: list[str] = []
        self.is_refused = False  # a call that was streamed before its reply ended in a refusal

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def input(self) -> str:
        """A call's, as the client takes it."""
        return free_text(self.text) if self.tool.takes_text else self.text


class Writer(ABC):
    """Writes one attempt's reply to `out`. All ids are made from `id`, which is random."""

    # The kinds between whose blocks the decoder puts an empty line.
    separated: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        request: ClientRequest,
        id: str,
        created: int,
        real_names: Mapping[str, str],
        used_ids: Container[str],
    ) -> None:
        self.request = request
        self.id = id
        self.created = created
        self.out: list[bytes] = []
        self.blocks: list[Block] = []
        self.own: Json = {}  # fields of the back end's reply
        self.whole: Json = {}  # the reply as a whole, once it has ended
        self.stop_sequence: str | None = None  # at which the runtime has cut the reply
        self._real_names = real_names
        self._used_ids = used_ids
        self._block: Block | None = None
        self._call: OpenCall | None = None
        self._call_indexes: set[int] = set()
        self._calls: dict[str, Block] = {}
        self._coming: Json = {}
        self._written: set[str] = set()
        # These wait for the end: all of a whole reply, or what follows an incomplete call.
        self._held: list[Delta | NativePart] | None = None if request.stream else []
        self._holds_all = not request.stream

    @abstractmethod
    def _opened(self, block: Block) -> None: ...

    @abstractmethod
    def _grown(self, block: Block, text: str) -> None: ...

    @abstractmethod
    def _closed(self, block: Block) -> None: ...

    @abstractmethod
    def _ended(self, message: Message, stop: StopReason, usage: Usage) -> Json:
        """Ends the stream, and returns the reply as a whole."""

    @abstractmethod
    def fail(self, error: Json) -> None:
        """Ends a stream that has begun. `error` is the body that a refusal would have had."""

    @abstractmethod
    def ping(self) -> None:
        """Writes something that says nothing, and that clients count as a sign of life."""

    def follow(self, earlier: Self) -> None:
        """Goes on in the stream of a failed attempt, which has sent only pings."""
        self.out = earlier.out

    def hold_all(self) -> None:
        """Makes all of the reply wait for its end."""
        self._held = []
        self._holds_all = True

    def _note(self, fields: Json) -> None:
        self.own |= fields

    def _whole_arguments(self, text: str, *, cut: bool) -> str:
        return text

    def take(self, events: Iterable[Delta | NativePart]) -> None:
        for event in events:
            if type(event) is NativePart and event.stage == "reply":
                self._note(event.data)
            elif type(event) is NativePart and event.stage == "stop":
                self.stop_sequence = event.data["sequence"]
            elif self._held is not None:
                self._held.append(event)
            elif not self._forward(event):
                self._held = [event]

    def _forward(self, event: Delta | NativePart) -> bool:
        if call := self._call:
            if type(event) is CallDelta and event.index == call.index:
                call.id = call.id or event.id
                call.name = call.name + event.name
                self._add_arguments(call, call.add(event.arguments))
                return True
            if (rest := call.whole_rest()) is None:
                return False
            self._add_arguments(call, rest)
            self._call = None
        if isinstance(event, NativePart):
            self._add_native(event.data, event.stage)
        elif not isinstance(event, CallDelta):
            self._add_text("text" if type(event) is TextDelta else "reasoning", event.text)
        elif event.index not in self._call_indexes:  # more for a complete call only repeats it
            self._call_indexes.add(event.index)
            self._call = OpenCall(event.index)
            self._close()
            return self._forward(event)
        return True

    def _add_text(self, kind: str, text: str) -> None:
        block = self._block
        if block is None or block.kind != kind:
            if kind in self.separated and kind in self._written and self._coming:
                text = text.removeprefix("\n\n")
            if not text:
                return
            self._written.add(kind)
            block = self._open(kind)
        block.pieces.append(text)
        self._grown(block, text)

    def _add_arguments(self, call: OpenCall, text: str, *, even_if_empty: bool = False) -> None:
        if not (text or even_if_empty):
            return
        if (block := self._block) is None:
            is_new = call.id and call.id not in self._used_ids and call.id not in self._calls
            id = call.id if is_new else f"call_{self.id}{len(self._calls)}"
            self._calls[id] = block = self._open(
                "call", id, self._real_names.get(call.name, call.name)
            )
        if text:
            block.pieces.append(text)
            if not block.tool.takes_text:  # which can be taken out of the JSON only at its end
                self._grown(block, text)

    def _add_native(self, data: Json, stage: str) -> None:
        kind = _KIND_OF_TYPE.get(data["type"], "other")
        if stage == "start":
            self._close()
            self._coming = data
        elif self._block and self._block.kind == kind != "other":
            self._block.native = data
        elif kind in ("reasoning", "other"):
            self._coming = data
            self._open(kind)

    def _open(self, kind: str, id: str = "", name: str = "") -> Block:
        self._close()
        native: Json = {}
        if self._coming and _KIND_OF_TYPE.get(self._coming["type"], "other") == kind:
            native = self._coming
            self._coming = {}
        tool = self.request.originals.get(name) or Original(name)
        self._block = block = Block(kind, len(self.blocks), native, id, name, tool)
        self.blocks.append(block)
        self._opened(block)
        return block

    def _close(self) -> None:
        if self._block:
            if self._block.tool.takes_text:
                self._grown(self._block, self._block.input)
            self._closed(self._block)
            self._block = None

    def finish(self, message: Message) -> tuple[Message, Message]:
        """Ends the reply. Returns it with the client's ids, and also as the client has it."""
        assert message.turn
        cause = stop_reason(message.turn.provider_stop_reason)
        cut = bool(message.tool_calls) and cause in CUT_STOPS
        held = self._held_of(message)
        if message.turn.stop_reason in REFUSED_STOPS:
            held = [event for event in held if not _is_of_call(event)]
            self._abandon_calls()
        if self._call:
            self._finish_call(message, cut)
        for event in held:
            if type(event) is not CallDelta:
                self._forward(event)
            elif event.index not in self._call_indexes:
                self._call_indexes.add(event.index)
                self._finish_call(message, cut)
        while len(self._calls) < len(message.tool_calls):
            self._finish_call(message, cut)
        self._close()

        given = zip(message.tool_calls, self._calls, strict=True)
        message = replace(message, tool_calls=tuple(replace(call, id=id) for call, id in given))
        assert message.turn
        stop = cause if cut else message.turn.stop_reason
        self.whole = self._ended(message, stop, message.turn.usage)
        if not self.request.stream:
            self.out = [encode(self.whole)]
        text = "".join(block.text for block in self.blocks if block.kind == "text")
        calls = tuple(
            ToolCall(block.name, as_object(block.text), id) for id, block in self._calls.items()
        )
        return message, Message("assistant", text, tool_calls=calls)

    def _held_of(self, message: Message) -> list[Delta | NativePart]:
        """What is still to be written. Only a native part can mark commentary as such."""
        held = self._held or []
        if not self._holds_all:
            return held
        if not any(type(event) is NativePart for event in held):
            text = message.final_text or message.text
            return [ReasoningDelta(message.reasoning), TextDelta(text)]
        said = "".join(event.text for event in held if type(event) is TextDelta)
        if said.strip() != message.text.strip():
            return [ReasoningDelta(message.reasoning), TextDelta(message.text)]
        return held

    def _abandon_calls(self) -> None:
        """Leaves a call that is under way unfinished, since clients run one as soon as it ends."""
        if self._block and _is_call(self._block):
            self._block = None
        self._call = None
        self._calls = {}
        for block in filter(_is_call, self.blocks):
            block.is_refused = True

    def _finish_call(self, message: Message, cut: bool) -> None:
        """Completes the open call, or else writes the next one, from the assembled message."""
        if self._call is None:
            self._close()
        begun = self._block is not None
        read = message.tool_calls[len(self._calls) - begun]
        call = self._call or OpenCall(-1)
        self._call = None
        call.id = call.id or read.id
        call.name = read.name
        rest = call.rest(read)
        if not begun:
            rest = self._whole_arguments(rest, cut=cut)
        self._add_arguments(call, rest, even_if_empty=True)


def _is_call(block: Block) -> bool:
    return block.kind == "call" or "call_id" in block.native


def _is_of_call(event: Delta | NativePart) -> bool:
    """Also of those that only Responses has, such as a free-text tool's."""
    return type(event) is CallDelta or (type(event) is NativePart and "call_id" in event.data)
