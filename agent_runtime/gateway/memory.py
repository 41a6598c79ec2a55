"""Knows a conversation when it comes again, and gives its replies back what the client could not keep."""

import hashlib
import itertools
import re
from collections import OrderedDict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from agent_runtime.messages import Message
from agent_runtime.protocols.serving.history import is_complete

MAX_REMEMBERED_BYTES = 128 * 2**20
_ENTRY_BYTES = 200  # Python's own, for each

# Clients that have no other place for a reply's reasoning hand it back in front of the text.
_THOUGHT = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder(Message).decode


def mark_after(before: bytes, message: Message) -> bytes:
    """A digest of a history, from that of the history before its last message. It leaves out what clients alter."""
    said = bare(_THOUGHT.sub("", message.text)) if message.role == "assistant" else message.content
    calls = [(call.id, call.name, call.arguments or {}) for call in message.tool_calls]
    data = _encode_sorted((message.role, said, calls, message.tool_call_id, message.is_error))
    return digest(before + data)


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def bare(text: str) -> str:
    return "".join(text.split())


def marks_of(messages: Sequence[Message]) -> list[bytes]:
    marks, mark = [], b""
    for message in messages:
        marks.append(mark := mark_after(mark, message))
    return marks


def opening_of(messages: Sequence[Message]) -> list[Message]:
    """What a conversation's requests share, even where the system prompt holds the time: all else before a reply."""
    said = [message for message in messages if message.role != "system"] or messages
    return [said[0], *itertools.takewhile(lambda message: message.role != "assistant", said[1:])]


class Memory:
    """The latest replies that hold more than their clients may send back: reasoning, signatures, a call's raw text."""

    def __init__(self) -> None:
        self._replies: OrderedDict[bytes, bytes] = OrderedDict()
        self._size = 0

    def add(self, reply: Message, as_seen: Message, before: bytes, opening: bytes) -> None:
        if not (reply.reasoning or reply.native or any(call.raw is not None for call in reply.tool_calls)):
            return
        data = msgspec.json.encode(replace(reply, turn=None))
        # Calls have ids, so such a reply is known even after the client has rewritten the history before it.
        for key in {mark_after(before, as_seen), mark_after(opening if reply.tool_calls else before, as_seen)}:
            if old := self._replies.pop(key, None):
                self._size -= len(old) + _ENTRY_BYTES
            self._replies[key] = data
            self._size += len(data) + _ENTRY_BYTES
        while self._size > MAX_REMEMBERED_BYTES:
            self._size -= len(self._replies.popitem(last=False)[1]) + _ENTRY_BYTES

    def restored(self, messages: Sequence[Message], marks: Sequence[bytes], opening: bytes) -> list[Message]:
        restored = list(messages)
        for index, message in enumerate(messages if self._replies else ()):
            if message.role != "assistant" or is_complete(message):
                continue
            key = marks[index]
            if key not in self._replies and message.tool_calls:
                key = mark_after(opening, message)
            if key in self._replies:
                self._replies.move_to_end(key)
                reply = _decode(self._replies[key])
                if bare(message.reasoning) in ("", bare(reply.reasoning)):  # else the client has edited it
                    restored[index] = reply
        return restored
