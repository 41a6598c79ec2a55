"""OpenAI Responses, used without server-side state."""

from collections.abc import Sequence

from agent_runtime.messages import Content, Document, Json, Message, Part, Text, ToolCall, ToolSpec
from agent_runtime.protocols.base import EMPTY_REPLY, Codec, file_fields, valid_arguments, with_own
from agent_runtime.protocols.responses_decoder import ResponsesDecoder, text_of


class ResponsesCodec(Codec):
    path = "/responses"
    history_key = "input"
    text_type = "input_text"
    decoder = ResponsesDecoder

    def encode(self, group: Sequence[Message]) -> list[Json]:
        first = group[0]
        if first.role == "assistant":
            return self._assistant(first) or [_message("assistant", EMPTY_REPLY)]
        if first.role == "tool":
            return [with_own(self._output(result), result) for result in group]
        if first.native and "type" in first.native.data:  # a client's item of an unknown kind
            return [first.native.data]
        return [with_own(_message(first.role, first.content), first)]

    def _output(self, result: Message) -> Json:
        id = self.call_id(result.tool_call_id)
        return {"type": "function_call_output", "call_id": id, "output": _content(result.content)}

    def _call_item(self, call: ToolCall) -> Json:
        return {
            "type": "function_call",
            "call_id": self.call_id(call.id),
            "name": self.name(call.name),
            "arguments": valid_arguments(call),
        }

    def _assistant(self, message: Message) -> list[Json]:
        """The reply's items, in the order in which the provider sent them if that is known."""
        calls = map(self._call_item, message.tool_calls)
        layout: list[Json] = message.native.data if message.native else []
        # The text differs where reasoning or calls were taken out of it.
        texts = [text_of(item) for item in layout if item["type"] == "message"]
        same_text = "\n\n".join(filter(None, texts)) == message.text
        unplaced_text = []
        if message.text and not same_text:
            unplaced_text.append(_message("assistant", message.text))

        items: list[Json] = []
        lost_reasoning = False  # an item's id ties it to the reasoning before it
        for item in layout:
            if item["type"] == "function_call":
                items += unplaced_text
                unplaced_text = []
                if call := next(calls, None):
                    items.append(call if lost_reasoning else item | call)
            elif item["type"] == "message":
                if same_text and lost_reasoning:
                    phase = {"phase": item["phase"]} if "phase" in item else {}
                    items.append(_message("assistant", text_of(item)) | phase)
                elif same_text:
                    items.append(item)
            elif item["type"] != "reasoning" or self._can_replay(item):
                items.append(item)
            else:
                lost_reasoning = True
        items += [*unplaced_text, *calls]
        # Reasoning is refused without the item that followed it.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return items

    def _can_replay(self, reasoning: Json) -> bool:
        readable = reasoning.get("content") and not self.profile.signed_reasoning_only
        return bool(reasoning.get("encrypted_content") or readable)

    def tool(self, spec: ToolSpec) -> Json:
        return {
            "type": "function",
            "name": self.name(spec.name),
            "description": spec.description,
            "parameters": spec.parameters,
            "strict": spec.strict,
        }

    def tool_choice(self, choice: str | None, parallel: bool | None) -> Json:
        if choice in (None, "auto", "none", "required"):
            return {"tool_choice": choice, "parallel_tool_calls": parallel}
        return {
            "tool_choice": {"type": "function", "name": self.name(choice)},
            "parallel_tool_calls": parallel,
        }

    def output_format(self, format: Json) -> Json:
        return {"text": {"format": format}}


def _message(role: str, content: Content) -> Json:
    return {"type": "message", "role": role, "content": _content(content)}


def _content(content: Content) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [_part(part) for part in content]


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Document):
        return {"type": "input_file", **file_fields(part)}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}
