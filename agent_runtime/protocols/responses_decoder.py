"""Reads replies in OpenAI Responses, streamed or whole."""

from typing import Any

import msgspec

from agent_runtime.errors import RetryableError
from agent_runtime.events import CallDelta, NativeData, ReasoningDelta, TextDelta
from agent_runtime.messages import Json, Usage
from agent_runtime.protocols.base import Decoder, as_id, as_text, count
from agent_runtime.protocols.billing import terms_in, with_details
from agent_runtime.protocols.profile import Profile
from agent_runtime.protocols.provider_calls import (
    calls_in_items,
    is_provider_block,
    said_before_tools,
)

_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}


class _Event(msgspec.Struct, gc=False):
    """The fields that we read. The parser skips the rest, which most events repeat."""

    type: Any = None
    output_index: Any = None
    item_id: Any = None
    summary_index: Any = None
    delta: Any = None
    item: Any = None
    arguments: Any = None
    response: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Item:
    def __init__(self, data: Json, index: int | None) -> None:
        self.data = data
        self.kind = msgspec.convert(data["type"], str)
        self.index = index
        self.pieces: list[str] = []
        self.part = 0  # of a summary
        self.written_part = 0  # to which the latest text belongs
        self.call = -1
        self.done = False


def text_of(item: Json) -> str:
    if item["type"] == "function_call":
        return as_text(item.get("arguments") or "")
    if item["type"] == "reasoning":
        parts = item.get("content") or item.get("summary") or ()
        return "\n\n".join(part.get("text") or "" for part in parts)
    if item["type"] == "message":
        parts = item.get("content") or ()
        return "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return ""


class ResponsesDecoder(Decoder):
    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._items: list[_Item] = []
        self._open: dict[str, list[_Item]] = {}  # by kind
        self._calls = 0
        self._last_writer: dict[str, _Item] = {}  # by kind

    def whole(self, body: bytes) -> None:
        reply = msgspec.json.decode(body)
        if "output" not in reply:
            self._fail(reply)
        self._end(reply)

    def event(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except msgspec.DecodeError:
            if data.startswith(b"[DONE]"):
                return
            raise
        kind = event.type
        index = event.output_index
        if item_kind := _ITEM_OF_DELTA.get(kind):
            item = self._find(item_kind, index, event.item_id)
            item = item or self._add({"type": item_kind}, index)
            item.part = event.summary_index or 0
            self._emit(item, event.delta)
        elif kind == "response.output_item.added":
            self._add(event.item, index)
        elif kind == "response.output_item.done":
            self._complete(event.item, index)
        elif kind == "response.function_call_arguments.done":
            if open_call := self._find("function_call", index, event.item_id):
                open_call.data["arguments"] = event.arguments
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._end({"status": kind.removeprefix("response."), **event.response})
        elif kind == "error" or event.error:
            self._fail(data)

    def _find(self, kind: str, index: int | None, id: str | None) -> _Item | None:
        """An open item. Servers leave out indexes, leave out ids, or change ids between events."""
        items = self._open.get(kind)
        if not items:
            return None
        if len(items) > 1:
            for item in items:
                if id and id in (item.data.get("id"), item.data.get("call_id")):
                    return item
            for item in items:
                if index is not None and item.index == index:
                    return item
        return items[-1]

    def _add(self, data: Json, index: int | None) -> _Item:
        item = _Item(data, index)
        self._items.append(item)
        self._open.setdefault(item.kind, []).append(item)
        self._relay(data, "start")
        if item.kind == "function_call":
            item.call = self._calls
            self._calls += 1
            self.events.append(
                CallDelta(item.call, as_id(data.get("call_id")), data.get("name") or "")
            )
        return item

    def _emit(self, item: _Item, text: str) -> None:
        if not text:
            return
        item.pieces.append(text)
        if item.kind == "function_call":
            self.events.append(CallDelta(item.call, arguments=text))
            return
        if self._last_writer.get(item.kind) is not item or item.part != item.written_part:
            if item.kind in self._last_writer:
                text = "\n\n" + text
            self._last_writer[item.kind] = item
            item.written_part = item.part
        self.events.append(ReasoningDelta(text) if item.kind == "reasoning" else TextDelta(text))

    def _complete(self, data: Json, index: int | None) -> None:
        """Takes an item's final form, and emits whatever of it was not streamed."""
        item = self._find(data["type"], index, data.get("call_id") or data.get("id"))
        item = item or self._add(data, index)
        text = text_of(data)
        if item.kind == "function_call":
            if data.get("name") and not item.data.get("name"):
                self.events.append(CallDelta(item.call, as_id(data.get("call_id")), data["name"]))
            self._emit(item, text.removeprefix("".join(item.pieces)))
        elif not item.pieces:
            self._emit(item, text)
        item.data = data
        item.done = True
        self._open[item.kind].remove(item)
        self._relay(data, "end")

    def _end(self, response: Json) -> None:
        usage = response.get("usage") or {}
        if usage.get("input_tokens") or usage.get("output_tokens"):
            self.events.append(self._read_usage(response))
        status = response.get("status") or "completed"
        if response.get("error") or status == "failed":
            self._fail(response.get("error") or "the response failed")
        if status not in ("completed", "incomplete"):
            raise RetryableError(f"the response is {status}, not finished")
        done = [item.kind for item in self._items if item.done]
        for index, data in enumerate(response.get("output") or ()):
            if data["type"] in done:
                done.remove(data["type"])
            else:
                self._complete(data, index)
        for item in self._items:  # a call that was never closed may hold its arguments all the same
            if item.kind == "function_call" and not (item.done or item.pieces):
                self._emit(item, text_of(item.data))
        self._relay(response, "reply")
        self._provider_stop = status
        if status == "incomplete":
            details = response.get("incomplete_details") or {}
            self._provider_stop = details.get("reason") or "max_output_tokens"
        self.complete = self.ended = True

    def _finish(self) -> None:
        items = [item.data for item in self._items if item.done]
        if any(map(_is_refusal, items)):
            self._provider_stop = "refusal"
        if not all(map(_is_plain, items)):
            self.events.append(NativeData([_for_replay(item) for item in items]))
            self.provider_calls = calls_in_items(items)
            self.commentary = _commentary(items)

    def _read_usage(self, response: Json) -> Usage:
        # Some servers list the items only in their own events.
        items = response.get("output") or [item.data for item in self._items]
        of_input = response["usage"].get("input_tokens_details") or {}
        long_writes = (of_input.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens")
        has_other_tools = any(
            is_provider_block(item) and item["type"] not in ("web_search_call", "mcp_call")
            for item in items
        )
        return with_details(
            _read_counts(response["usage"], _searches(response, items)),
            terms=terms_in(response),
            has_unknown_fees=has_other_tools or bool(long_writes),
        )


def _commentary(items: list[Json]) -> list[str]:
    if any(item.get("phase") for item in items):
        return [text_of(item) for item in items if item.get("phase") == "commentary"]
    return said_before_tools(items, lambda item: text_of(item) if item["type"] == "message" else "")


def _searches(response: Json, items: list[Json]) -> int | None:
    """Those that are billed, which opening a page is not."""
    match response:
        case {"tool_usage": {"web_search": {"num_requests": number}}}:
            return count(number) or None
    actions = [item.get("action") or {} for item in items if item["type"] == "web_search_call"]
    return sum(action.get("type", "search") == "search" for action in actions) or None


def _read_counts(usage: Json, searches: int | None) -> Usage:
    of_input = usage.get("input_tokens_details") or {}
    of_output = usage.get("output_tokens_details") or {}
    return Usage(
        input_tokens=count(usage.get("input_tokens")),
        output_tokens=count(usage.get("output_tokens")),
        cached_tokens=count(of_input.get("cached_tokens")),
        cache_write_tokens=count(of_input.get("cache_write_tokens")),
        reasoning_tokens=count(of_output.get("reasoning_tokens")),
        web_searches=searches,
    )


def _is_refusal(item: Json) -> bool:
    parts = item.get("content") if item["type"] == "message" else None
    return any(part.get("type") == "refusal" for part in parts or ())


def _is_plain(item: Json) -> bool:
    """Whether the common message holds all of the item."""
    return item["type"] in ("message", "function_call") and not item.get("phase")


def _for_replay(item: Json) -> Json:
    in_message = ("call_id", "name", "arguments") if item["type"] == "function_call" else ()
    return {
        key: value for key, value in item.items() if value is not None and key not in in_message
    }
