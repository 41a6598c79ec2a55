"""Reads replies in Chat Completions or plain Completions, from the many servers that speak them."""

import msgspec

from agent_runtime.events import NativeData, ReasoningDelta, TextDelta
from agent_runtime.messages import Json, Tokens
from agent_runtime.protocols.base import Decoder
from agent_runtime.protocols.billing import terms_in, with_details
from agent_runtime.protocols.chat_chunks import CallPart, Choice, Chunk, MessagePart, read_usage
from agent_runtime.protocols.chat_fragments import CallJoiner, DetailJoiner
from agent_runtime.protocols.failures import stop_reason
from agent_runtime.protocols.profile import Profile

_decode = msgspec.json.Decoder(Chunk).decode


class ChatDecoder(Decoder):
    """`event` and `_read_message` run for every token, so their usual path calls nothing else."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._is_whole = False
        self._had_delta = False
        self._refused = False
        self._service_tier: object = None
        self._calls = CallJoiner()
        self._details: DetailJoiner | None = None
        self._reasoning_in = ""  # the field in which the server sent its reasoning
        self._fields: Json = {}  # those that the provider wants back
        self._prompt_ids: list[int] = []
        self._output_ids: list[int] = []
        self._logprobs: list[float | None] = []

    def whole(self, body: bytes) -> None:
        if body.startswith(b"["):  # only errors come in a list
            self._fail(body)
        self._is_whole = True
        self.event(body)
        self.complete = True

    def event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self.complete = self.ended = True
            return
        chunk = _decode(data)
        if chunk.error or (chunk.base_resp and chunk.base_resp.get("status_code")):
            self._fail(data)
        if self.relays and _has_fields_to_relay(chunk):
            self._relay(msgspec.json.decode(data), "reply")
        if chunk.service_tier:
            self._service_tier = chunk.service_tier
        if chunk.usage:
            self._read_usage(chunk.usage)
        if chunk.prompt_token_ids:
            self._prompt_ids = chunk.prompt_token_ids
        if chunk.choices is None:
            if not chunk.usage and b'"message"' in data:  # an error with flat fields
                self._fail(data)
            return

        for choice in chunk.choices:
            if choice.index:  # we ask for one choice, and read only the first
                continue
            if choice.error:
                self._fail(choice.error)
            # Some servers fill both fields, and some end a stream with the whole message again.
            if choice.delta and not (self._is_whole and choice.message):
                self._had_delta = True
                self._read_message(choice.delta, self._is_whole)
            elif choice.message and not self._had_delta:
                self._read_message(choice.message, is_whole=True)
            elif choice.text:
                self.events.append(TextDelta(choice.text))
            if choice.logprobs or choice.token_ids or choice.response_token_ids:
                self._read_tokens(choice)
            if choice.prompt_token_ids:
                self._prompt_ids = choice.prompt_token_ids
            if choice.usage:
                self._read_usage(choice.usage)
            if choice.finish_reason:
                self._read_stop(choice.finish_reason)

    def _read_message(self, part: MessagePart, is_whole: bool) -> None:
        # Servers that fill several reasoning fields put the same text in each.
        reasoning = part.reasoning_content
        if reasoning:
            self._reasoning_in = "reasoning_content"
        elif part.reasoning:
            reasoning = part.reasoning
            self._reasoning_in = "reasoning"
        elif reasoning is not None and not self._reasoning_in:
            self._reasoning_in = "reasoning_content"
        if part.reasoning_details:
            detailed = self._read_details(part.reasoning_details, is_whole)
            reasoning = reasoning or detailed
        if reasoning:
            self.events.append(ReasoningDelta(reasoning))

        if content := part.content:
            if isinstance(content, str):
                self.events.append(TextDelta(content))
            else:
                self._read_content_parts(content)
        if part.tool_calls or part.function_call:
            for call in part.tool_calls or [CallPart(function=part.function_call)]:
                if delta := self._calls.add(call, is_whole):
                    self.events.append(delta)
        if part.refusal:
            self._refused = True
            self.events.append(TextDelta(part.refusal))

        if part.encrypted_content:
            so_far = self._fields.get("encrypted_content", "")
            self._fields["encrypted_content"] = so_far + part.encrypted_content
        if part.extra_content:
            self._fields["extra_content"] = part.extra_content

    def _read_content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            thinking = part.get("thinking")
            if thinking:
                self._reasoning_in = "parts"
                if not isinstance(thinking, str):
                    thinking = "".join(piece.get("text", "") for piece in thinking)
                self.events.append(ReasoningDelta(thinking))
            elif part.get("text"):
                self.events.append(TextDelta(part["text"]))

    def _read_details(self, details: list[Json], is_whole: bool) -> str:
        if self._details is None:
            self._details = DetailJoiner(self.profile.cumulative_reasoning)
        return "".join([self._details.add(detail, is_whole) for detail in details])

    def _read_tokens(self, choice: Choice) -> None:
        logprobs = choice.logprobs or {}
        entries = logprobs.get("content") or ()
        values = [entry["logprob"] for entry in entries]
        self._logprobs += values or logprobs.get("token_logprobs") or ()
        ids = choice.token_ids or choice.response_token_ids
        self._output_ids += ids or [entry["id"] for entry in entries if "id" in entry]

    def _read_usage(self, fields: Json) -> None:
        if usage := read_usage(fields):
            if self._service_tier:
                usage = with_details(usage, terms=terms_in({"service_tier": self._service_tier}))
            self.events.append(usage)

    def _read_stop(self, reason: str) -> None:
        stop_reason(reason)  # raises if the server broke the reply off
        self._provider_stop = reason
        self.complete = True

    def _finish(self) -> None:
        if self._refused:
            self._provider_stop = "refusal"
        if native := self._native():
            self.events.append(NativeData(native))
        if self._output_ids or self._logprobs:
            self.events.append(self._tokens())

    def _native(self) -> Json:
        """What the provider needs back with this reply."""
        native: Json = {}
        if self._reasoning_in:
            native["reasoning_in"] = self._reasoning_in
        if self._details:
            self._fields["reasoning_details"] = self._details.joined()
        if self._fields:
            native["fields"] = self._fields
        call_fields = [call.fields for call in self._calls.calls]
        if any(call_fields):
            native["calls"] = call_fields
        return native

    def _tokens(self) -> Tokens:
        found = {"prompt_ids": self._prompt_ids or None, "output_ids": self._output_ids or None}
        if self._logprobs and None not in self._logprobs:  # null is JSON for minus infinity
            return msgspec.convert({**found, "logprobs": self._logprobs}, Tokens)
        return msgspec.convert(found, Tokens)


def _has_fields_to_relay(chunk: Chunk) -> bool:
    if chunk.usage:
        return True
    return any(choice.finish_reason or choice.logprobs for choice in chunk.choices or ())
