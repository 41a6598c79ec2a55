"""Recognises a reply that is in another protocol than its request."""

from typing import Any

import msgspec

from agent_runtime.errors import FatalError

_TITLES = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}


def wrong_protocol(data: bytes, asked: str) -> FatalError | None:
    """The error for a reply, or a stream's first event, that asking again would not mend."""
    try:
        reply = msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    spoken = _protocol_of(reply)
    if spoken is None or spoken == asked or (spoken, asked) == ("chat", "completions"):
        return None
    return FatalError(
        f"the server answers in {_TITLES[spoken]}, but the model's protocol is {asked}. "
        f'Use --protocol {spoken}, or protocol = "{spoken}"',
        kind="not_found",
    )


def _protocol_of(reply: dict[str, Any]) -> str | None:
    if reply.get("error"):  # a proxy passes on errors in any protocol's form
        return None
    kind = str(reply.get("type"))
    if "choices" in reply:
        return "chat"
    if isinstance(reply.get("output"), list) or kind.startswith("response."):
        return "responses"
    if kind in ("message", "message_start"):
        return "messages"
    return None
