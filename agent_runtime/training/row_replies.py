"""Finds the last reply in a row of training data, as it is written there."""

import itertools
from typing import Any

from agent_runtime.messages import Json

_REPLYING = ("assistant", "tool_call", "gpt", "function_call")
_SAID = ("content", "value", "tool_calls")


def last_reply_in(row: Json) -> object:
    """None for a row that holds no text. In ms-swift's rows, a reply is several messages."""
    if row.get("spans"):
        return row["text"][row["spans"][-1][0] :]
    messages = row.get("messages") or row.get("conversations") or ()
    for is_reply, parts in itertools.groupby(reversed(messages), _is_reply):
        if is_reply:
            return [{key: part.get(key) for key in _SAID} for part in parts]
    return None


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and (message.get("role") or message.get("from")) in _REPLYING
