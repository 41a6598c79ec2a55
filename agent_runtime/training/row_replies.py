"""Finds the replies in a row of training data, as they are written there."""

from typing import Any

from agent_runtime.messages import Json

_REPLYING = ("assistant", "tool_call", "gpt", "function_call")
_SAID = ("content", "value", "tool_calls")


def replies_in(row: Json) -> object:
    """Empty for a row that holds no text. Of one long text, it is all from the first reply on."""
    if row.get("spans"):
        return row["text"][row["spans"][0][0] :]
    messages = row.get("messages") or row.get("conversations") or ()
    return [{key: each.get(key) for key in _SAID} for each in messages if _is_reply(each)]


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and (message.get("role") or message.get("from")) in _REPLYING
