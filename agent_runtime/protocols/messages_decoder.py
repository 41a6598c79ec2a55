"""Reads replies in Anthropic Messages, streamed or whole."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec.structs import asdict

from agent_runtime.events import CallDelta, NativeData, ReasoningDelta, TextDelta
from agent_runtime.messages import Json, Usage
from agent_runtime.protocols.base import Decoder, as_id, as_text, count
from agent_runtime.protocols.billing import Bill, terms_in, with_details
from agent_runtime.protocols.failures import CUT_STOPS, stop_reason
from agent_runtime.protocols.profile import Profile
from agent_runtime.protocols.provider_calls import calls_in_blocks, said_before_tools
from agent_runtime.support.options import without_none

CONTAINER = "container"  # no block, but kept after them: where the provider ran the code
_UNCOUNTED_STEPS = ("compaction", "advisor_message")  # billed, but not in the reply's own counts
_STEPS_OF_OTHER_MODELS = ("advisor_message", "fallback_message")
_PREPAID = ("service_tier", "priority")  # its price is in the customer's contract
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class _Event(msgspec.Struct, gc=False):
    """The fields that we read. This is quicker to make than a dict."""

    type: Any = None
    index: Any = None
    delta: Any = None
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)
        self.call = -1

    def joined(self) -> Json:
        if self.start["type"] == "tool_use":  # only its place; the call itself is in the message
            return {k: v for k, v in self.start.items() if k not in ("id", "name", "input")}
        block = dict(self.start)
        for field, pieces in self.pieces.items():
            if field != "partial_json":
                block[field] = (block.get(field) or "") + "".join(pieces)
            else:
                try:
                    block["input"] = msgspec.json.decode("".join(pieces))
                except msgspec.DecodeError:  # empty, or cut by the output limit
                    block.setdefault("input", {})
        return block


class MessagesDecoder(Decoder):
    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._blocks: list[_Block] = []
        self._block_at: dict[int | None, _Block] = {}
        self._calls = 0
        self._thinking_block: _Block | None = None
        self._last_text = ""
        self._is_text_interrupted = False
        self._counts: Json = {}
        self._container: Json | None = None

    def whole(self, body: bytes) -> None:
        reply = msgspec.json.decode(body)
        if "content" not in reply or reply.get("error"):
            self._fail(reply)
        self._usage(reply.get("usage"))
        self._relay(reply, "reply")
        self._provider_stop = reply.get("stop_reason")
        self._container = reply.get("container")
        self.complete = True
        blocks = reply["content"] or ()
        is_cut = stop_reason(self._provider_stop) in CUT_STOPS
        last = blocks[-1] if blocks else {}
        if is_cut and last.get("type") == "tool_use" and isinstance(last.get("input"), dict):
            # The server has closed the object where the limit cut it, so it only looks whole.
            last["input"] = as_text(last["input"])[:-1]
        for index, block in enumerate(blocks):
            self._start(index, block)
            self._stop(index)

    def event(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except msgspec.DecodeError:
            if data.startswith(b"[DONE]"):
                return
            raise
        kind = event.type
        if kind == "content_block_delta":
            self._delta(event.index, event.delta)
        elif kind == "content_block_start":
            self._start(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._stop(event.index)
        elif kind == "message_start":
            self._relay(event.message, "reply")
            self._usage(event.message.get("usage"))
            self._container = event.message.get("container")
        elif kind == "message_delta":
            self._usage(event.usage)
            self._relay(event.delta | {"usage": self._counts}, "reply")
            self._container = event.delta.get("container") or self._container
            if reason := event.delta.get("stop_reason"):
                self._provider_stop = reason
                self.complete = True
        elif kind == "message_stop":
            self.complete = self.ended = True
        elif kind == "error" or event.error:
            self._fail(data)

    def _start(self, index: int | None, start: Json) -> None:
        block = _Block(start)
        self._blocks.append(block)
        self._block_at[index] = block
        self._relay(start, "start")
        self._is_text_interrupted |= start["type"] != "text"
        if start["type"] == "tool_use":
            block.call = self._calls
            self._calls += 1
            arguments = "" if start.get("input") in (None, {}) else as_text(start["input"])
            self.events.append(
                CallDelta(block.call, as_id(start.get("id")), start.get("name") or "", arguments)
            )
        elif start["type"] in ("text", "thinking"):
            self._emit(block, start["type"], start.get(start["type"]))

    def _stop(self, index: int | None) -> None:
        if self.relays and index in self._block_at:
            self._relay(self._block_at[index].joined(), "end")

    def _delta(self, index: int | None, delta: Json) -> None:
        block = self._block_at[index]
        if field := _FIELD_OF_DELTA.get(delta["type"]):
            text = delta[field] or ""
            block.pieces[field].append(text)
            self._emit(block, field, text)
        elif delta["type"] == "citations_delta":
            block.start["citations"] = [*(block.start.get("citations") or ()), delta["citation"]]
        elif delta["type"] == "compaction_delta":
            block.start |= without_none(delta) | {"type": "compaction"}

    def _emit(self, block: _Block, field: str, text: str | None) -> None:
        if not text:
            return
        if field == "text":
            self.events.append(TextDelta(self._separator_before(text) + text))
            self._last_text = text
            self._is_text_interrupted = False
        elif field == "thinking":
            if self._thinking_block and self._thinking_block is not block:
                text = "\n\n" + text
            self._thinking_block = block
            self.events.append(ReasoningDelta(text))
        elif field == "partial_json" and block.call >= 0:
            self.events.append(CallDelta(block.call, arguments=text))

    def _separator_before(self, text: str) -> str:
        """Texts that a search parts are paragraphs. Citations split a text within a sentence."""
        if self.relays or not (self._is_text_interrupted and self._last_text):
            return ""
        return "" if self._last_text[-1].isspace() or text[0].isspace() else "\n\n"

    def _usage(self, usage: Json | None) -> None:
        if not usage:
            return
        # Counts are cumulative, so a later zero only stands in for one that is not repeated.
        self._counts |= {
            k: v for k, v in usage.items() if v or (v is not None and k not in self._counts)
        }
        counted = _read_counts(self._counts)
        if counted.input_tokens or counted.output_tokens or counted.cached_tokens:
            self.events.append(self._with_details(counted))

    def _with_details(self, usage: Usage) -> Usage:
        steps = self._counts.get("iterations") or ()
        further = tuple(
            Bill(**asdict(_read_counts(step)), hour_cache_tokens=_hour_cache_tokens(step))
            for step in steps
            if step.get("type") in _UNCOUNTED_STEPS
        )
        terms = terms_in(self._counts)
        has_other_model = any(step.get("type") in _STEPS_OF_OTHER_MODELS for step in steps)
        ran_code = any("code_execution" in call.name for call in self.provider_calls)
        return with_details(
            usage,
            terms=tuple(term for term in terms if term != _PREPAID),
            hour_cache_tokens=_hour_cache_tokens(self._counts),
            further=further,
            has_unknown_fees=has_other_model or ran_code or _PREPAID in terms,
        )

    def _finish(self) -> None:
        if all(block.start["type"] in ("text", "tool_use") for block in self._blocks):
            return
        blocks = [block.joined() for block in self._blocks]
        container = [self._container | {"type": CONTAINER}] if self._container else []
        self.events.append(NativeData([*blocks, *container]))
        self.provider_calls = calls_in_blocks(blocks)
        if self.provider_calls:  # which may have fees
            self._usage(self._counts)
        self.commentary = said_before_tools(blocks, lambda block: block.get("text") or "")


def _read_counts(counts: Json) -> Usage:
    fresh, read, written, output = (
        count(counts.get(f"{name}_tokens"))
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Usage(
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        output_tokens=output,
        cached_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count((counts.get("output_tokens_details") or {}).get("thinking_tokens")),
        web_searches=count((counts.get("server_tool_use") or {}).get("web_search_requests")),
    )


def _hour_cache_tokens(counts: Json) -> int:
    for_an_hour = count((counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
    return min(for_an_hour or 0, count(counts.get("cache_creation_input_tokens")) or 0)
