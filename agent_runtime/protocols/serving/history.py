"""Reads a client's history.

What the common message cannot hold is kept for a back end of the client's protocol.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Native, Text
from agent_runtime.protocols.base import client_origin
from agent_runtime.protocols.reading import Reader
from agent_runtime.protocols.serving.tools import now_available

UNSIGNED = "unsigned"  # clients drop a thinking block without a signature, or turn it into text

_PART_TYPES = {
    "chat": {"text", "image_url"},
    "responses": {"input_text", "output_text", "input_image"},
    "messages": {"text", "image"},
}
_FOREIGN_PARTS = {
    name: set().union(*_PART_TYPES.values()) - own for name, own in _PART_TYPES.items()
}
_PDF_TYPES = {"chat": "file", "responses": "input_file", "messages": "document"}
_READ = frozenset(
    {"role", "type", "content", "tool_call_id", "tool_use_id", "call_id", "output", "is_error"}
)
_READ_IN_REPLY = _READ | {
    "tool_calls",
    "function_call",
    "reasoning",
    "reasoning_content",
    "refusal",
}
# SDKs hand these back with a reply, though a request has no place for them.
_ECHOED = frozenset(
    {"id", "status", "index", "annotations", "parsed", "parsed_output", "parsed_arguments"}
)
_READ_IN_PART = (
    _READ
    | _ECHOED
    | {"text", "image_url", "source", "name", "input", "thinking", "signature", "data"}
    | {"file", "filename", "file_data", "title"}
)


class ClientReader(Reader):
    """Reads a history, and notes what would be lost in another protocol.

    `needs` names what no other one can express, and `hints` what another one can do without.
    """

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._origin = client_origin(protocol)
        self.joins_replies = protocol != "chat"
        self.needs: dict[str, None] = {}
        self.hints: dict[str, None] = {}

    def unknown(self, part: Mapping[str, Any], what: str) -> Text:
        if part["type"] == "item_reference":
            raise UsageError(
                "item_reference is refused, as the gateway keeps no items: "
                "send each whole (store: false)"
            )
        if said := _about_a_tool(part):
            return Text(said)
        self.needs[f"{what} of type {part['type']!r:.80}"] = None
        encoded = msgspec.json.encode({**part, "cache_control": None}, order="sorted")
        digest = hashlib.sha256(encoded).hexdigest()
        return Text(f"[{part['type']} {digest[:12]}]")

    def keep(self, message: Message, item: Mapping[str, Any]) -> Message:
        key = "output" if "output" in item else "content"
        content = item.get(key)
        kind = item.get("type")
        if kind == "additional_tools":
            message = replace(message, content=self.unknown(item, "an item").text)
            return replace(message, native=Native(self._origin, item))
        if message.role == "system" and message.media:
            self.needs["an image or a PDF in a system message"] = None
        if "role" not in item and kind not in ("function_call_output", "tool_result"):
            return replace(message, native=Native(self._origin, item))
        own = {} if item.keys() <= _READ else self._unread(item, _READ)
        if kind == "tool_result" and self._protocol != "messages":
            return message
        if isinstance(content, list) and self._goes_as_written(content, message):
            own[key] = content
        return replace(message, native=Native(self._origin, own)) if own else message

    def _goes_as_written(self, parts: list[Any], message: Message) -> bool:
        if not parts or any(
            isinstance(p, str) or p.get("type") in _FOREIGN_PARTS[self._protocol] for p in parts
        ):
            return False
        other_pdfs = set(_PDF_TYPES.values()) - {_PDF_TYPES[self._protocol]}
        if message.documents and any(part.get("type") in other_pdfs for part in parts):
            return False
        unusual = [
            part for part in parts if self._unread(part, _READ_IN_PART) or "text" not in part
        ]
        if self._protocol == "chat" and message.role == "tool" and message.media:
            return False  # the codec moves them to where Chat allows them
        # Cache marks move from request to request, and the blocks under them must stay the same.
        return self._protocol == "messages" or bool(unusual)

    def _unread(self, fields: Mapping[str, Any], read: frozenset[str]) -> Json:
        unread = {
            key: value for key, value in fields.items() if key not in read and value is not None
        }
        known = (None, "message", "tool_result", "tool_use", *_PART_TYPES[self._protocol])
        if fields.get("type") in (*known, *_PDF_TYPES.values()):
            self.hints |= dict.fromkeys(key for key in unread if key not in _ECHOED)
        match unread:
            case {"citations": {"enabled": True}}:
                self.needs["a document's citations"] = None
            case {"prefix": True} | {"partial": True}:
                self.needs["a reply that is to be continued"] = None
        return unread

    def reply(self, items: Sequence[Mapping[str, Any]]) -> Message:
        """Its `native` has the form that the protocol's decoder gives it."""
        message = super().reply(items)
        data = self._native_data(items, message)
        return replace(message, native=Native(self._origin, data)) if data else message

    def _native_data(self, items: Sequence[Mapping[str, Any]], message: Message) -> Any:
        if self._protocol == "chat":
            return self._chat_data(items[0], message)
        if self._protocol == "messages":
            contents = [item["content"] for item in items if isinstance(item.get("content"), list)]
            return [self._as_layout(block) for content in contents for block in content]
        if any("type" in item or "phase" in item for item in items):
            return [_as_output(item) for item in items]
        return None

    def _chat_data(self, item: Mapping[str, Any], message: Message) -> Json:
        fields = self._unread(item, _READ_IN_REPLY | _ECHOED)
        read_in_call = _READ | _ECHOED | {"function"}
        calls = [self._unread(call, read_in_call) for call in item.get("tool_calls") or ()]
        data: Json = {"fields": fields, "calls": calls} if fields or any(calls) else {}
        if message.reasoning:
            data["reasoning_in"] = "reasoning" if item.get("reasoning") else "reasoning_content"
        return data

    def _as_layout(self, block: Json) -> Json:
        self._unread(block, _READ_IN_PART)
        if block["type"] == "thinking" and block.get("signature") == UNSIGNED:
            return block | {"signature": ""}
        unwanted = ("id", "name", "input") if block["type"] == "tool_use" else ("parsed_output",)
        return {
            key: value for key, value in block.items() if key not in unwanted and value is not None
        }


def _about_a_tool(part: Mapping[str, Any]) -> str | None:
    """The words for a block of Messages that names one of the request's tools."""
    match part:
        case {"type": "tool_reference", "tool_name": str(name)}:
            return now_available(name)
        case {"type": "tool_addition", "tool": {"type": "tool_reference", "name": str(name)}}:
            return now_available(name)
        case {"type": "tool_removal", "tool": {"type": "tool_reference", "name": str(name)}}:
            return f"The tool {name} is no longer available."
    return None


def _as_output(item: Mapping[str, Any]) -> Json:
    output = {"type": "message"} | {
        k: v for k, v in item.items() if v is not None and k != "parsed_arguments"
    }
    if output["type"] == "message":
        parts = item.get("content") or ""
        if isinstance(parts, str):
            parts = [{"type": "output_text", "text": parts, "annotations": []}]
        output["content"] = [
            {k: v for k, v in part.items() if v is not None and k != "parsed"} for part in parts
        ]
    return output


def is_complete(reply: Message) -> bool:
    """Whether a client sent a reply back with its signed reasoning, or with a call of its own."""
    layout = reply.native.data if reply.native else ()
    proofs = ("signature", "data", "encrypted_content")
    return isinstance(layout, list) and any(
        any(map(part.get, proofs)) or ("call_id" in part and part["type"] != "function_call")
        for part in layout
    )
