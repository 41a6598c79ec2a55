"""Anthropic Messages."""

from collections.abc import Sequence
from datetime import UTC, datetime

from agent_runtime.errors import UsageError
from agent_runtime.messages import Content, Document, Json, Message, Part, Text, ToolCall, ToolSpec
from agent_runtime.protocols.base import EMPTY_INPUT, EMPTY_REPLY, Codec, with_own
from agent_runtime.protocols.messages_decoder import CONTAINER, MessagesDecoder

TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class MessagesCodec(Codec):
    path = "/messages"
    history_key = "messages"
    system_key = "system"
    system_needs_turn = True
    marks_tools = True
    decoder = MessagesDecoder

    def encode(self, group: Sequence[Message]) -> list[Json]:
        first = group[0]
        if first.role == "assistant":
            return [{"role": "assistant", "content": self._assistant(first)}]
        if first.role != "tool":
            content = _blocks(first.content) or _blocks(EMPTY_INPUT)
            return [with_own({"role": first.role, "content": content}, first)]
        return [{"role": "user", "content": [self._result_block(result) for result in group]}]

    def _result_block(self, result: Message) -> Json:
        block: Json = {
            "type": "tool_result",
            "tool_use_id": self.call_id(result.tool_call_id),
            "content": _result(result.content) or EMPTY_INPUT,
        }
        if result.is_error:
            block["is_error"] = True
        return with_own(block, result)

    def _call_block(self, call: ToolCall) -> Json:
        return {
            "type": "tool_use",
            "id": self.call_id(call.id),
            "name": self.name(call.name),
            "input": call.arguments or {},
        }

    def _assistant(self, message: Message) -> list[Json]:
        """The reply's blocks, in the order in which the provider sent them if that is known."""
        calls = map(self._call_block, message.tool_calls)
        layout: list[Json] = message.native.data if message.native else []
        # The text differs where reasoning or calls were taken out of it.
        texts = [block.get("text") or "" for block in layout if block["type"] == "text"]
        same_text = "".join(texts).replace("\n", "") == message.text.replace("\n", "")
        unplaced_text = [] if same_text else _blocks(message.content)

        blocks = []
        for block in layout:
            if block["type"] == CONTAINER:
                continue
            if block["type"] == "tool_use":
                blocks += unplaced_text
                unplaced_text = []
                if call := next(calls, None):
                    blocks.append(block | call)
            elif block["type"] == "text":
                if same_text and (block.get("text") or "").strip():
                    blocks.append(block)
            elif block["type"] != "thinking" or block.get("signature"):
                blocks.append(block)
            elif not self.profile.signed_reasoning_only:
                blocks.append(block | {"signature": ""})
        blocks += [*unplaced_text, *calls]

        is_paused = message.turn and message.turn.stop_reason == "pause"
        ends_in_thinking = blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking")
        if not blocks or (ends_in_thinking and not is_paused):  # a finished turn may not
            blocks += _blocks(EMPTY_REPLY)
        return blocks

    def session_fields(self, reply: Message) -> Json | None:
        last = reply.native.data[-1] if reply.native and reply.native.data else {}
        if last.get("type") != CONTAINER:
            return None
        try:
            is_alive = datetime.fromisoformat(last["expires_at"]) > datetime.now(UTC)
        except (LookupError, TypeError, ValueError):
            is_alive = True
        return {"container": last.get("id")} if is_alive else {}

    def tool(self, spec: ToolSpec) -> Json:
        tool: Json = {
            "name": self.name(spec.name),
            "description": spec.description,
            "input_schema": spec.parameters,
        }
        return tool | ({"strict": True} if spec.strict else {})

    def tool_choice(self, choice: str | None, parallel: bool | None) -> Json:
        if choice is None and parallel is None:
            return {}
        kind = TOOL_CHOICES.get(choice or "auto")
        field: Json = {"type": kind} if kind else {"type": "tool", "name": self.name(choice or "")}
        if parallel is not None and kind != "none":
            field["disable_parallel_tool_use"] = not parallel
        return {"tool_choice": field}

    def output_format(self, format: Json) -> Json:
        if "schema" not in format:
            raise UsageError(
                f"protocol messages has no output format {format['type']!r:.80}; give a JSON schema"
            )
        return {"output_config": {"format": {"type": "json_schema", "schema": format["schema"]}}}


def _result(content: Content) -> str | list[Json]:
    return content if isinstance(content, str) and not content.isspace() else _blocks(content)


def _blocks(content: Content) -> list[Json]:
    parts = (Text(content),) if isinstance(content, str) else content
    return [_block(part) for part in parts if not isinstance(part, Text) or part.text.strip()]


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Document):
        return {"type": "document", "source": _source(part.url), "title": part.name}
    return {"type": "image", "source": _source(part.url)}


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "base64", "media_type": media_type, "data": data}
