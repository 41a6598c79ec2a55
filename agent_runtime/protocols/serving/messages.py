"""Replies as Anthropic Messages writes them."""

from agent_runtime.messages import Json, Message, StopReason, Usage
from agent_runtime.protocols.serving.calls import as_object
from agent_runtime.protocols.serving.history import UNSIGNED
from agent_runtime.protocols.serving.writer import Block, Writer, encode
from agent_runtime.support.options import without_none

_STOP_REASONS: dict[StopReason, str] = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "pause": "pause_turn",
    "length": "max_tokens",
    "repetition": "max_tokens",
    "refusal": "refusal",
    "content_filter": "refusal",
    "context_overflow": "model_context_window_exceeded",
}
_DELTAS = {
    "text": b'"text_delta","text"',
    "reasoning": b'"thinking_delta","thinking"',
    "call": b'"input_json_delta","partial_json"',
}
_DELTA = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'
)
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}


class MessagesWriter(Writer):
    separated = ("reasoning",)

    def _event(self, kind: str, **fields: object) -> None:
        self.out.append(
            b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))
        )

    def _message(self, content: list[Json], **fields: object) -> Json:
        head = {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
        }
        return {"stop_sequence": None} | self.own | head | {"content": content, **fields}

    def _begin(self) -> None:
        usage = _NO_USAGE | (self.own.get("usage") or {})
        self._event("message_start", message=self._message([], stop_reason=None, usage=usage))

    def _opened(self, block: Block) -> None:
        if block.number == 0:
            self._begin()
        sent_last: dict[str, Json] = {"text": {"citations": None}, "reasoning": {"signature": ""}}
        start = _content(block) | sent_last.get(block.kind, {})
        self._event("content_block_start", index=block.number, content_block=without_none(start))

    def _grown(self, block: Block, text: str) -> None:
        self.out.append(_DELTA % (block.number, _DELTAS[block.kind], encode(text)))

    def _closed(self, block: Block) -> None:
        if block.kind == "reasoning":
            signature = encode(_content(block)["signature"])
            self.out.append(_DELTA % (block.number, b'"signature_delta","signature"', signature))
        elif block.kind == "text":
            for citation in block.native.get("citations") or ():
                self.out.append(
                    _DELTA % (block.number, b'"citations_delta","citation"', encode(citation))
                )
        self._event("content_block_stop", index=block.number)

    def _whole_arguments(self, text: str, *, cut: bool) -> str:
        """The input must be an object. An empty one could be run as if the model had meant it."""
        if as_object(text) is not None:
            return text
        return "{}" if cut else encode({"INVALID_JSON": text}).decode()

    def _ended(self, message: Message, stop: StopReason, usage: Usage) -> Json:
        reason = _STOP_REASONS[stop]
        if stop == "stop" and self.stop_sequence:
            self.own |= {"stop_reason": "stop_sequence", "stop_sequence": self.stop_sequence}
        if stop == "stop" and self.own.get("stop_reason") == "stop_sequence":
            reason = "stop_sequence"
        own = self.own.get("usage") or {}
        # Our counts include the iterations, which the client would then add a second time.
        counts = own if own.get("iterations") else own | _usage(usage)
        if not self.request.stream:
            return self._message(
                [_content(block) for block in self.blocks], stop_reason=reason, usage=counts
            )
        if not self.blocks:
            self._begin()
        in_start = ("id", "type", "role", "model", "content", "usage")
        ending = {
            k: v for k, v in self._message([], stop_reason=reason).items() if k not in in_start
        }
        self._event("message_delta", delta=ending, usage=counts)
        self._event("message_stop")
        return {}

    def ping(self) -> None:
        self._event("ping")

    def fail(self, error: Json) -> None:
        self._event("error", error=error["error"])


def _content(block: Block) -> Json:
    own = block.native
    if block.kind == "text":
        return own | {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return own | {
            "type": "thinking",
            "thinking": block.text,
            "signature": own.get("signature") or UNSIGNED,
        }
    if block.kind == "call":
        return own | {
            "type": "tool_use",
            "id": block.id,
            "name": block.name,
            "input": as_object(block.text) or {},
        }
    return dict(own)


def _usage(usage: Usage) -> Json:
    """Here the input does not include what was read from the cache or written to it."""
    read = usage.cached_tokens
    written = usage.cache_write_tokens
    thinking = usage.reasoning_tokens
    counts = {
        "input_tokens": max(0, (usage.input_tokens or 0) - (read or 0) - (written or 0)),
        "output_tokens": usage.output_tokens or 0,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens_details": None if thinking is None else {"thinking_tokens": thinking},
    }
    return without_none(counts)
