"""Reads what users pass as a prompt or a history."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from agent_runtime.arguments import read_call
from agent_runtime.errors import UsageError
from agent_runtime.messages import Content, Image, Message, Text, ToolCall, well_formed
from agent_runtime.protocols.base import as_text
from agent_runtime.registry.results import result_message

Prompt = str | Image | Message | Sequence[str | Text | Image] | Sequence[Message | Mapping[str, Any]]

_ROLES = ("system", "user", "assistant", "tool")


def as_messages(prompt: Prompt) -> list[Message]:
    """Text and images make one user message. A dict is a message as episodes or Chat Completions write it."""
    items: Sequence[Any] = [prompt] if isinstance(prompt, str | Image | Message | Mapping) else prompt
    if not isinstance(items, Sequence) or isinstance(items, bytes):
        raise UsageError(f"a prompt is text, a list of text and images, or a list of messages, not {prompt!r:.80}")
    if all(isinstance(item, str | Text | Image) for item in items):
        message = Message("user", _content(prompt if isinstance(prompt, str) else items))
        if not (message.text.strip() or message.images):
            raise UsageError("the prompt is empty")
        return [message]
    messages: list[Message] = []
    for number, item in enumerate(items, 1):
        try:
            message = item if isinstance(item, Message) else _from_dict(item)
            if not isinstance(message.content, str | tuple):
                message = replace(message, content=_content(message.content))
            if message.role not in _ROLES:
                raise UsageError(f"its role is {message.role!r}, not one of {', '.join(_ROLES)}")
            messages.append(_linked(message, messages))
        except UsageError as error:
            raise UsageError(f"message {number}: {error}") from None
        except (LookupError, TypeError, AttributeError):
            raise UsageError(f"message {number} is not shaped like a message: {item!r:.200}") from None
    return messages


def _from_dict(data: Mapping[str, Any]) -> Message:
    role = str(data["role"]).lower().replace("developer", "system")
    calls = []
    for call in data.get("tool_calls") or ():
        function = call.get("function", call)
        arguments = function.get("arguments", "")
        text = call.get("raw") or "" if arguments is None else as_text(arguments)
        calls.append(read_call(function["name"], text, str(call.get("id") or "")))
    return Message(
        role,  # type: ignore[arg-type]
        _content(data.get("content") or ""),
        well_formed(data.get("reasoning") or data.get("reasoning_content") or ""),
        tuple(calls),
        tool_call_id=data.get("tool_call_id"),
        is_error=bool(data.get("is_error")),
    )


def _content(given: Any) -> Content:
    if isinstance(given, str):
        return well_formed(given)
    parts = tuple(map(_part, given))
    return parts if any(isinstance(part, Image) for part in parts) else Message("user", parts).text


def _part(part: Any) -> Text | Image:
    if isinstance(part, Image):
        return part
    if isinstance(part, str | Text):
        return Text(well_formed(part if isinstance(part, str) else part.text))
    if "text" in part:
        return Text(well_formed(part["text"]))
    if url := part.get("image_url") or part.get("url"):
        return Image(url if isinstance(url, str) else url["url"])
    raise UsageError(f"a part of type {part.get('type')!r} is neither text nor an image")


def _linked(message: Message, before: Sequence[Message]) -> Message:
    """Gives calls ids and results their call, since every protocol refuses a history in which they do not pair up."""
    waiting = unanswered(before)
    if message.role != "tool":
        if waiting:
            raise UsageError(f"the call to {waiting[0].name} before it has no result")
        if all(call.id for call in message.tool_calls):
            return message
        calls = (replace(c, id=c.id or f"c{len(before):04}n{n:03}") for n, c in enumerate(message.tool_calls))
        return replace(message, tool_calls=tuple(calls))
    call = next((call for call in waiting if message.tool_call_id in (call.id, None, "")), None)
    if call is None:
        raise UsageError("it is a result, but no call before it is waiting for one")
    return replace(message, content=result_message(call, message.content).content, tool_call_id=call.id, name=call.name)


def unanswered(messages: Sequence[Message]) -> list[ToolCall]:
    """The last turn's calls that have no result."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [call for call in message.tool_calls if call.id not in answered]
        answered.add(message.tool_call_id)
    return []
