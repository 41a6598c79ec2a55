"""Rewrites a message of another library or data set as one that the protocols' reader knows."""

import re
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, ToolCall
from agent_runtime.protocols.base import as_text
from agent_runtime.training.importers.calls import take_calls
from agent_runtime.training.importers.dialect_text import read_calls
from agent_runtime.training.importers.harmony import without_channels
from agent_runtime.training.importers.trajectory import WEIGHT_KEYS, in_small_letters

TEXT_CALLS = "text_calls"  # the key for calls that were written as text, and are read already

_ASSISTANTS = ("gpt", "chatgpt", "bing", "bard", "bot", "model", "ai")
_TOOLS = ("observation", "function", "function_response", "tool_response", "ipython", "environment")
_ROLES = {
    "human": "user",
    **dict.fromkeys(_ASSISTANTS, "assistant"),
    **dict.fromkeys(_TOOLS, "tool"),
}
_CALL_ROLES = ("function_call", "tool_call")
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool")
_BODY_KEYS = ("content", "tool_calls", "function_call", "function_calls")
_IN_ANY_CASE = {*WEIGHT_KEYS, "reasoning", "reasoning_content", "thinking"}
_RESULT_PARTS = ("text", "image", "image_url", "input_text", "input_image")
_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


def is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if item.keys() >= {"from", "value"}:
        return True
    item = _from_langchain(item)
    has_role = "role" in item or isinstance(item.get("author"), dict)
    return has_role and not item.keys().isdisjoint(_BODY_KEYS)


def as_chat(given: object) -> Json:
    if not isinstance(given, dict):
        raise UsageError(f"it is not shaped like a message: {given!r:.80}")
    item = without_channels(_from_langchain(in_small_letters(given, _IN_ANY_CASE)))
    speaker = item.get("role") or item.get("from")
    if speaker is None:  # an item of Responses
        if "type" not in item:
            raise UsageError(f"it has no role: {item!r:.200}")
        return item | {TEXT_CALLS: []}
    key = "content" if "role" in item else "value"
    if item.keys().isdisjoint((key, *_BODY_KEYS[1:], "refusal", "reasoning", "reasoning_content")):
        raise UsageError(f"it has no {key} (its fields: {', '.join(item):.300})")
    role = speaker.strip().lower()
    chat: Json = item | {
        "role": _ROLES.get(role, role),
        "content": item.get(key),
        "reasoning": _reasoning(item),
        TEXT_CALLS: [],
    }
    if chat["role"] == "tool":
        return _result(chat)
    if chat["role"] in _CALL_ROLES:
        chat["content"] = _take_final_calls(as_text(chat["content"]), chat[TEXT_CALLS])
        chat |= {"role": "assistant", "type": "message"}  # the type joins it to the reply before
    elif isinstance(chat["content"], list):
        chat["content"] = [_part(part, chat[TEXT_CALLS]) for part in chat["content"]]
    if chat["role"] == "assistant":
        chat[TEXT_CALLS] += take_calls(chat)
    return chat


def _reasoning(item: Json) -> Any:
    """OpenRouter's `reasoning_details` may be the only copy."""
    for key in ("reasoning", "reasoning_content", "thinking"):
        if item.get(key):
            return item[key]
    details = item.get("reasoning_details") or ()
    texts = (detail.get("text") or detail.get("summary") for detail in details)
    return "\n\n".join(filter(None, texts))


def _from_langchain(item: Json) -> Json:
    """Its messages have a `type` for a role, and `messages_to_dict` puts the rest under `data`."""
    if "role" in item or "from" in item or item.get("type") not in _LANGCHAIN_TYPES:
        return item
    data = item["data"] if isinstance(item.get("data"), dict) else item
    message = {key: value for key, value in data.items() if key != "type"}
    extra = data.get("additional_kwargs")
    if isinstance(extra, dict) and extra.get("reasoning_content"):
        message["reasoning_content"] = extra["reasoning_content"]
    return message | {"role": item["type"], "is_error": data.get("status") == "error"}


def _result(item: Json) -> Json:
    content = item["content"]
    if _is_parts(content):
        item["content"] = [_part(part, []) for part in content]
    elif content is not None:
        item["content"] = as_text(content)
    ids = item.get("tool_call_ids")  # as SWE-agent names the call
    if ids and not item.get("tool_call_id"):
        if not isinstance(ids, list) or len(ids) > 1:
            raise UsageError(f"it is one result, so tool_call_ids must list one id: {ids!r:.200}")
        item["tool_call_id"] = ids[0]
    item["tool_call_id"] = item.get("tool_call_id") or item.get("toolCallId") or item.get("call_id")
    item["name"] = item.get("name") or item.get("tool_name")
    return item


def _take_final_calls(text: str, calls: list[ToolCall]) -> str:
    """The text before the calls that it ends in: bare JSON, or one block.

    Several blocks are left to the parser.
    """
    before, _, block = text.rstrip().partition("<tool_call>")
    if block.endswith("</tool_call>"):
        if "<tool_call>" in block:
            return text
        calls += read_calls(block.removesuffix("</tool_call>"))
        return before.strip()
    thinking = _THINKING.match(text)
    opening = thinking[0] if thinking else ""
    calls += read_calls(text[len(opening) :])
    return opening


def _is_parts(content: Any) -> bool:
    """Whether a result is text and images, and not a tool's own JSON."""
    if not (content and isinstance(content, list)):
        return False
    return all(isinstance(part, dict) and part.get("type") in _RESULT_PARTS for part in content)


def _part(part: Any, calls: list[ToolCall]) -> Any:
    """LLaMA-Factory's parts each have a `value`."""
    match part:
        case {"type": "tool_call", "value": value}:
            calls += read_calls(as_text(value))
            return ""
        case {"type": "reasoning", "value": str(text)} | {"type": "reasoning", "text": text}:
            return {"type": "thinking", "thinking": text}
        case {"type": "text" | "image_url" as kind, "value": str(value)}:
            return {"type": kind, kind: value}
    return part
