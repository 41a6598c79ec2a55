"""Replies as OpenAI Responses writes them."""

from typing import Self

from agent_runtime.messages import Json, Message, StopReason, Usage
from agent_runtime.protocols.profile import Profile
from agent_runtime.protocols.responses import ResponsesCodec
from agent_runtime.protocols.responses_decoder import text_of
from agent_runtime.protocols.serving.calls import as_object
from agent_runtime.protocols.serving.writer import Block, Writer, encode
from agent_runtime.support.options import merge, without_none

_INCOMPLETE: dict[StopReason, str] = {
    "length": "max_output_tokens",
    "context_overflow": "max_output_tokens",
    "repetition": "max_output_tokens",
    "pause": "max_output_tokens",
    "refusal": "content_filter",
    "content_filter": "content_filter",
}
_ID_PREFIXES = {"text": "msg", "reasoning": "rs", "call": "fc", "other": "item"}
_STREAMS = {"text": "output_text", "reasoning": "reasoning_summary_text"}
_PARTS = {"text": ("content_part", "content"), "reasoning": ("reasoning_summary_part", "summary")}
_CODEC = ResponsesCodec(Profile())


class ResponsesWriter(Writer):
    separated = ("text", "reasoning")
    events = 0  # how many have been written
    _delta_prefix = b""

    def _event(self, name: str, **fields: object) -> None:
        event = {"type": name, "sequence_number": self.events, **fields}
        self.events += 1
        self.out.append(b"event: %b\ndata: %b\n\n" % (name.encode(), encode(event)))

    def _response(self, status: str, output: list[Json], **fields: object) -> Json:
        request = self.request
        params = request.params
        choice = _CODEC.tool_choice(
            params.get("tool_choice", "auto"), params.get("parallel_tool_calls", True)
        )
        settings = {
            "tools": [_CODEC.tool(spec) for spec in request.tools],
            **choice,
            "store": request.is_kept,
            "previous_response_id": request.previous_id,
        }
        head = {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": request.model,
        }
        state = {
            "status": status,
            "output": output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        return without_none(self.own) | settings | head | state | fields

    def follow(self, earlier: Self) -> None:
        super().follow(earlier)
        self.events = earlier.events

    def ping(self) -> None:
        """Codex takes no comment for a sign of life, and the SDK knows no event for one."""
        if self.events:
            self._event("response.in_progress", response=self._response("in_progress", []))
        else:
            self._begin()

    def _begin(self) -> None:
        if self.events:
            return
        response = self._response("in_progress", [])
        self._event("response.created", response=response)
        self._event("response.in_progress", response=response)

    def _item(self, block: Block, *, done: bool = True) -> Json:
        own = without_none(block.native)
        text = block.text
        id = own.get("id") or f"{_ID_PREFIXES[block.kind]}_{self.id}{block.number}"
        status = "completed" if done else "in_progress"
        if block.tool.searches_tools:
            search = {"type": "tool_search_call", "execution": "client", "call_id": block.id}
            return search | {"arguments": as_object(text) or {}, "id": id, "status": status}
        if block.kind == "call":
            kind, field = _call_form(block)
            call = {
                "type": kind,
                "call_id": block.id,
                "name": block.tool.name,
                "namespace": block.tool.namespace,
            }
            return own | without_none(call) | {field: block.input} | {"id": id, "status": status}
        if block.kind == "text":
            parts = [_part(block)] if done else []
            if done and own.get("content") and text_of(own) == text:  # so with its annotations
                parts = [{"annotations": []} | part for part in own["content"]]
            return own | {
                "type": "message",
                "id": id,
                "role": "assistant",
                "status": status,
                "content": parts,
            }
        if block.kind == "reasoning":
            summary = done and (own.get("summary") or [_part(block)] * bool(text))
            return own | {"type": "reasoning", "id": id, "summary": summary or []}
        return own

    def _place(self, block: Block, item: Json) -> Json:
        place = {"item_id": item["id"], "output_index": block.number}
        return place | {f"{_PARTS[block.kind][1]}_index": 0} if block.kind in _PARTS else place

    def _opened(self, block: Block) -> None:
        self._begin()
        item = self._item(block, done=False)
        self._event("response.output_item.added", output_index=block.number, item=item)
        self._delta_prefix = b""

    def _grown(self, block: Block, text: str) -> None:
        if block.tool.searches_tools:  # its arguments have no events
            return
        if not self._delta_prefix:
            name = f"response.{_stream(block)}.delta"
            place = self._place(block, self._item(block, done=False))
            if block.kind in _PARTS:
                empty = _part(block) | {"text": ""}
                self._event(f"response.{_PARTS[block.kind][0]}.added", **place, part=empty)
            fields: Json = {"type": name, **place}
            if block.kind == "text":
                fields["logprobs"] = []
            self._delta_prefix = b"event: %b\ndata: %b" % (name.encode(), encode(fields)[:-1])
        self.out.append(
            b'%b,"sequence_number":%d,"delta":%b}\n\n'
            % (self._delta_prefix, self.events, encode(text))
        )
        self.events += 1

    def _closed(self, block: Block) -> None:
        item = self._item(block)
        if block.kind == "call" and not block.tool.searches_tools:
            whole = {_call_form(block)[1]: block.input}
            self._event(f"response.{_stream(block)}.done", **self._place(block, item), **whole)
        elif block.kind in _PARTS and block.pieces:
            place = self._place(block, item)
            logprobs: Json = {"logprobs": []} if block.kind == "text" else {}
            self._event(f"response.{_stream(block)}.done", **place, text=block.text, **logprobs)
            self._event(f"response.{_PARTS[block.kind][0]}.done", **place, part=_part(block))
        self._event("response.output_item.done", output_index=block.number, item=item)

    def _ended(self, message: Message, stop: StopReason, usage: Usage) -> Json:
        reason = _INCOMPLETE.get(stop)
        if self.own.get("status") == "completed" and self._is_told_by_items(message, stop):
            reason = None
        status = "incomplete" if reason else "completed"
        counts = None
        if usage.output_tokens is not None:
            counts = merge(self.own.get("usage") or {}, _usage(usage))
        output = [self._item(block) for block in self.blocks if not block.is_refused]
        response = self._response(
            status, output, incomplete_details=reason and {"reason": reason}, usage=counts
        )
        if self.request.stream:
            self._begin()
            self._event(f"response.{status}", response=response)
        return response

    def _is_told_by_items(self, message: Message, stop: StopReason) -> bool:
        """A Responses back end puts a refusal in a part, and gives commentary its phase."""
        has_lost_calls = bool(message.turn and message.turn.refused_calls)
        return stop in ("refusal", "pause") and not has_lost_calls

    def fail(self, error: Json) -> None:
        # The SDK raises on the nested form, and the API's reference has the flat one. Some clients
        # wait for the response to end.
        found = error["error"]
        self._event("error", code=found["code"], message=found["message"], param=None, error=found)
        cause = {"code": found["code"], "message": found["message"]}
        self._event("response.failed", response=self._response("failed", [], error=cause))


def _call_form(block: Block) -> tuple[str, str]:
    """The item's type, and the field for its input."""
    if block.tool.takes_text:
        return "custom_tool_call", "input"
    return "function_call", "arguments"


def _stream(block: Block) -> str:
    return _STREAMS.get(block.kind) or "_".join(_call_form(block))


def _part(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "output_text", "text": block.text, "annotations": []}
    return {"type": "summary_text", "text": block.text}


def _usage(usage: Usage) -> Json:
    input = usage.input_tokens or 0
    output = usage.output_tokens or 0
    cached = {
        "cached_tokens": usage.cached_tokens or 0,
        "cache_write_tokens": usage.cache_write_tokens or 0,
    }
    return {
        "input_tokens": input,
        "input_tokens_details": cached,
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": input + output,
    }
