"""Reads one reply, from bytes that may be cut anywhere, and notes when its output arrived."""

import operator
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from agent_runtime.dialects.assembler import Assembler
from agent_runtime.errors import FatalError, RetryableError
from agent_runtime.events import Stop
from agent_runtime.messages import Message, StopReason, Timing, ToolCall
from agent_runtime.models.backends.base import TurnRequest
from agent_runtime.models.backends.stopping import StoppingAssembler
from agent_runtime.models.history import History
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.protocols.failures import REFUSED_STOPS
from agent_runtime.protocols.mismatch import wrong_protocol
from agent_runtime.protocols.sse import EventSplitter
from agent_runtime.protocols.surrogates import SurrogateMender

MAX_REPLY_BYTES = 256 * 2**20
# After an invented result the usage is worth a short wait, but not a whole invented conversation.
MAX_IGNORED_CHARS = 2000

_UNDECODABLE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_PLAIN_REQUEST = TurnRequest()
_PADDING = b"\xef\xbb\xbf \r\n\t"  # a byte order mark and white space


class Reply:
    """Takes a reply's bytes with `feed`, and gives its message with `finish`."""

    def __init__(
        self,
        template: RequestTemplate,
        history: History,
        sent_at: float,
        *,
        asked: TurnRequest = _PLAIN_REQUEST,
        keep_raw: bool = False,
        relays: bool = False,
    ) -> None:
        self.template = template
        self.history = history
        self.decoder = template.codec.decoder(template.profile)
        self.assembler = new_assembler(template, history, asked, relays=relays)
        self.sent_at = sent_at
        self.last_event_at = sent_at
        self.output_times: list[float] = []  # one for each streamed delta
        self.refused_calls: tuple[ToolCall, ...] = ()
        self.on_output: Callable[[], None] | None = None  # called once, when output first arrives
        self._keep_raw = self._keeps_chunks = keep_raw
        self._chunks: list[bytes] = []
        self._first_event = b""
        self._size = 0
        self._is_whole = False
        self._splitter: EventSplitter | None = None  # once the reply has shown itself a stream
        self._mender: SurrogateMender | None = None

    @property
    def raw(self) -> str | None:
        """The reply as it was sent, if it was to be kept."""
        return b"".join(self._chunks).decode(errors="replace") if self._keep_raw else None

    def kept_chunks(self) -> list[bytes]:
        """The list to which all of the reply's bytes are added from now on."""
        self._keeps_chunks = True
        return self._chunks

    @property
    def pings(self) -> int:
        return self._splitter.pings if self._splitter else 0

    def feed(self, data: bytes, now: float) -> None:
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            limit = MAX_REPLY_BYTES >> 20
            raise FatalError(f"the reply is larger than {limit} MiB", kind="bad_reply")
        if self._splitter is None:
            self._chunks.append(data)
            if not self._starts_stream(data):
                self.last_event_at = now
                return
            self._splitter = EventSplitter()
            data = data.lstrip(_PADDING)
        elif self._keeps_chunks:
            self._chunks.append(data)
        events = self._splitter.feed(data)
        if events:
            self.last_event_at = now
            self._first_event = self._first_event or events[0]
            self._decode_events(events)
            if self.on_output and self.output_times:
                self.on_output()
                self.on_output = None

    def _starts_stream(self, data: bytes) -> bool:
        """The bytes decide, as servers mislabel replies and answer whole when asked to stream."""
        if self._is_whole:
            return False
        start = data.lstrip(_PADDING)
        self._is_whole = start.startswith((b"{", b"[", b"<"))
        return bool(start) and not self._is_whole

    def _decode_events(self, events: list[bytes]) -> None:
        decoder = self.decoder
        event = b""
        try:
            try:
                for event in events:
                    if decoder.ended:
                        break
                    try:
                        decoder.event(event)
                    except msgspec.DecodeError as error:
                        decoder.event(self._mended(event, error))
            finally:  # usage that came before an error is still paid for
                decoded = decoder.events
                decoder.events = []
                self.output_times += [self.last_event_at] * self.assembler.add(decoded)
        except _UNDECODABLE as error:
            raise undecodable(error, event) from None
        if self.assembler.ignored_chars > MAX_IGNORED_CHARS:
            decoder.complete = decoder.ended = True

    def _mended(self, data: bytes, error: msgspec.DecodeError) -> bytes:
        """The JSON without lone surrogates. If it has none, the error stands."""
        self._mender = self._mender or SurrogateMender()
        mended = self._mender.mend(data)
        if mended == data:
            raise error
        return mended

    def finish(self) -> tuple[Message, StopReason]:
        """The message, and why it ended. Raises ModelError."""
        body = b""
        if self._splitter:
            self._decode_last_event(self._splitter)
        else:
            body = b"".join(self._chunks).lstrip(_PADDING)
        try:
            self._close_decoder(body)
            self._notice_hidden_cut()
            message = self.assembler.finish(self.history.call_ids, self.template.codec.real_names)
        except _UNDECODABLE as error:
            raise undecodable(error, body) from None

        reason = self.assembler.stop.reason
        if reason in REFUSED_STOPS:
            return self._without_calls(message), reason
        if message.tool_calls:
            return message, "tool_calls"
        if reason == "stop" and self._is_only_commentary(message):
            return message, "pause"
        if reason == "stop" and self._is_empty(message):
            raise RetryableError("the reply is empty", kind="bad_reply")
        return message, reason

    def in_wrong_protocol(self) -> FatalError | None:
        """The real cause of a failure to read the reply, if that is its protocol."""
        start = self._first_event or b"".join(self._chunks).lstrip(_PADDING)
        return wrong_protocol(start, self.template.profile.protocol)

    def _without_calls(self, refused: Message) -> Message:
        """Nobody may run a refused reply's calls."""
        self.refused_calls = refused.tool_calls
        return replace(refused, tool_calls=())

    def _is_only_commentary(self, message: Message) -> bool:
        """Whether the model has yet to answer."""
        commentary = "\n\n".join(self.decoder.commentary).strip()
        return bool(commentary) and commentary == message.text.strip()

    def _decode_last_event(self, splitter: EventSplitter) -> None:
        try:
            self._decode_events(splitter.close())
        except RetryableError as error:
            only_usage_was_cut = self.decoder.complete and error.kind == "bad_reply"
            if not only_usage_was_cut:
                raise

    def _close_decoder(self, body: bytes) -> None:
        decoder = self.decoder
        try:
            if body:
                try:
                    decoder.whole(body)
                except msgspec.DecodeError as error:
                    decoder.whole(self._mended(body, error))
            decoder.close()
        finally:  # usage that came before an error is still paid for
            self.assembler.add(decoder.events)
            decoder.events.clear()

    def _notice_hidden_cut(self) -> None:
        """Some servers report a usual stop for a reply that ran into `max_tokens`."""
        limit = self.template.max_tokens
        if not (limit and self.template.profile.hides_length_stop):
            return
        assembler = self.assembler
        if assembler.stop.reason == "stop" and (assembler.usage.output_tokens or 0) >= limit:
            assembler.stop = Stop("length", assembler.stop.provider_reason)

    def _is_empty(self, message: Message) -> bool:
        if self.decoder.relays and self.assembler.native:
            return False  # it may be a call of a kind that only the gateway's client knows
        if self.assembler.tokens:
            return False  # it is the policy's sample, and drawing again would bias its training
        return not (message.reasoning.strip() or self.assembler.raw_text.strip())

    def timing(self, queued: float, retrying: float) -> Timing:
        """The reply's timing, in the terms of vLLM's serving benchmark."""
        e2el = self.last_event_at - self.sent_at
        times = self.output_times
        if not times:
            return Timing(e2el=e2el, queued=queued, retrying=retrying)
        ttft = times[0] - self.sent_at
        tokens = self.assembler.usage.output_tokens or 0
        gaps = sorted(map(operator.sub, times[1:], times))
        return Timing(
            e2el=e2el,
            ttft=ttft,
            tpot=(e2el - ttft) / (tokens - 1) if tokens > 1 else None,
            itl_median=percentile(gaps, 50),
            itl_p99=percentile(gaps, 99),
            queued=queued,
            retrying=retrying,
        )


def new_assembler(
    template: RequestTemplate,
    history: History,
    asked: TurnRequest = _PLAIN_REQUEST,
    *,
    relays: bool = False,
) -> Assembler:
    """The assembler for a reply to this request."""
    kind = StoppingAssembler if template.own_stops else Assembler
    assembler = kind(
        template.dialect,
        template.tools_by_wire_name,
        starts_in_reasoning=history.starts_in_reasoning,
        think_tag=template.profile.think_tag,
        may_call=asked.may_call,
        is_answer=_any_json if template.expects_json else asked.is_answer,
        relays=relays,
    )
    if isinstance(assembler, StoppingAssembler):
        assembler.stop_at(template.own_stops)
    return assembler


def _any_json(text: str) -> bool:
    """Where the request asks for JSON, bare JSON is the answer and never a call."""
    return True


def percentile(ordered: list[float], percent: float) -> float | None:
    """A percentile of sorted values, with numpy's linear interpolation."""
    if not ordered:
        return None
    last = len(ordered) - 1
    place = last * percent / 100
    below = int(place)
    if below == last:
        return ordered[last]
    low = ordered[below]
    return low + (ordered[below + 1] - low) * (place - below)


def undecodable(error: Exception, data: bytes) -> RetryableError:
    shown = " ".join(data[:4000].decode(errors="replace").split())
    return RetryableError(
        f"the reply cannot be decoded ({type(error).__name__}: {error}): {shown}", kind="bad_reply"
    )
