"""Reads a model's text, in pieces of any size, into reasoning, content and calls."""

import functools
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from agent_runtime.dialects.base import CallSyntax
from agent_runtime.events import CallParsed, ReasoningDelta, ReplyEvent, TextDelta, TextWasReasoning
from agent_runtime.messages import ToolCall, ToolSpec

MAX_BLOCKS = 1000  # of calls in one reply; reading stops at the next

_QUOTES = ("`", '"', "'", "“", "‘")
_SENTENCE_ENDS = tuple(".!?。！？")


@functools.cache
def _any_of(*markers: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)))


@functools.cache
def _start_of_any(*markers: str) -> re.Pattern[str]:
    starts = {re.escape(marker[:size]) for marker in markers for size in range(1, len(marker))}
    return re.compile(rf"(?:{'|'.join(sorted(starts))})\Z")


class TextParser:
    """A state machine: each state reads from a position in the buffer, and returns where to go on or None to wait.

    With `stray`, the model was not asked to write calls as text. A call then counts only if it is whole, does not
    continue a sentence, and nothing but other calls follows it. With no `syntax`, only reasoning is looked for.
    """

    def __init__(
        self,
        syntax: CallSyntax | None,
        tools: Mapping[str, ToolSpec],
        *,
        stray: bool = False,
        starts_in_reasoning: bool = False,
        think_tag: str = "think",
    ) -> None:
        self.events: list[ReplyEvent] = []
        self.raw: list[str] = []
        self.repairs: list[str] = []
        self.found_markers = False
        self.ignored_chars = 0  # after an invented result
        self.starts_in_reasoning = starts_in_reasoning
        self.expects_lone_close = True

        self._syntax, self._tools, self._stray = syntax, tools, stray
        self._think_open, self._think_close = f"<{think_tag}>", f"</{think_tag}>"
        self._markers = (
            self._think_open,
            self._think_close,
            *((syntax.call_open, syntax.result_open) if syntax else ()),
        )
        self._state: Callable[[TextParser, int], int | None] = TextParser._start
        self._buffer = ""
        self._waiting: list[str] = []  # pieces that are not yet worth joining to the buffer
        self._waiting_chars = 0
        self._retry_chars = 0
        self._closing = self._cut = self._skip_space = self._after_call = False
        self._blocks = 0
        self._doubtful: list[ToolCall] = []  # calls that are quotations if prose follows
        self._unsaid: list[str] = []  # their text, and white space after any call
        self._said: list[str] = []
        self._line = ""
        self._fenced = False

    def feed(self, text: str) -> None:
        self.raw.append(text)
        state = self._state
        if state is TextParser._block:
            self._waiting.append(text)
            self._waiting_chars += len(text)
            # Rereading a long block only after it has grown by a share keeps the work linear.
            if self._waiting_chars < self._retry_chars or self._block_close[-1] not in text:
                return
            text = self._take_waiting()
        elif state is TextParser._start and text.isspace() and not self._buffer:
            self._waiting.append(text)
            return
        self._buffer += text
        self._run()

    def close(self, *, cut: bool = False) -> None:
        """`cut` says that the output limit ended the text."""
        self._closing, self._cut = True, cut
        if self._state is TextParser._block:
            self._buffer += self._take_waiting()
        self._run()
        if not (self._stray and self._fenced):
            self._accept_doubtful()
        elif self._doubtful:
            self.events.append(TextDelta("".join(self._unsaid)))

    @property
    def _block_close(self) -> str:
        return self._syntax.call_close if self._syntax else ""

    def _take_waiting(self) -> str:
        text, self._waiting, self._waiting_chars = "".join(self._waiting), [], 0
        return text

    def _run(self) -> None:
        position: int | None = 0
        while position is not None:
            position = self._state(self, position)

    def _keep(self, position: int) -> None:
        self._buffer = self._buffer[position:]

    def _safe_end(self, position: int, *markers: str) -> int:
        """The end of the text that cannot be the start of a marker."""
        size = len(self._buffer)
        if self._closing:
            return size
        partial = _start_of_any(*markers).search(self._buffer, max(position, size - 64))
        return partial.start() if partial else size

    def _start(self, position: int) -> int | None:
        text = self._buffer.lstrip()
        if text.startswith(self._think_open):
            position = len(self._buffer) - len(text) + len(self._think_open)
        elif self._think_open.startswith(text) and not self._closing:
            return None
        elif not self.starts_in_reasoning:
            self._buffer, self._state = self._take_waiting() + self._buffer, TextParser._text
            return 0
        self._take_waiting()
        self._state, self.found_markers, self._skip_space = TextParser._reasoning, True, True
        return position

    def _reasoning(self, position: int) -> int | None:
        buffer, close = self._buffer, self._think_close
        found = _any_of(f"`{close}", close).search(buffer, position)
        if not found:
            end = self._safe_end(position, f"`{close}", close)
        else:
            end = found.start() if found[0] == close else found.end()  # after a backtick it is quoted
        if text := self._without_leading_space(buffer[position:end]):
            self.events.append(ReasoningDelta(text))
        if not found:
            self._keep(end)
            return None
        if found[0] == close:
            self._end_reasoning()
        return found.end()

    def _end_reasoning(self) -> None:
        self._state, self._skip_space, self.expects_lone_close = TextParser._text, True, False

    def _without_leading_space(self, text: str) -> str:
        if self._skip_space:
            text = text.lstrip()
            self._skip_space = not text
        return text

    def _text(self, position: int) -> int | None:
        found = _any_of(*self._markers).search(self._buffer, position)
        end = found.start() if found else self._safe_end(position, *self._markers)
        self._say(self._buffer[position:end])
        if not found:
            self._keep(end)
            return None
        marker = found[0]
        self._catch_up()
        quoted = self._line.endswith(_QUOTES) and not self._after_call and not self._line.endswith("```")
        if marker == self._think_open:
            self.expects_lone_close = False
        elif marker == self._think_close:
            spaced = self._line.endswith(" ") and self._in_sentence()
            if self.expects_lone_close and not (quoted or spaced or self._fenced):
                self._take_back_as_reasoning(end)
                return found.end()
        elif self._syntax and marker == self._syntax.call_open:
            if not (quoted or (self._stray and self._in_sentence())):
                self._state, self._retry_chars = TextParser._block, 0
                return end
        elif not self._fenced and (self._after_call or not (self._stray or self._line.strip())):
            return self._stop("invented_result", end)
        self._say(marker)
        return found.end()

    def _block(self, position: int) -> int | None:
        assert self._syntax
        buffer, close = self._buffer, self._syntax.call_close
        if self._blocks >= MAX_BLOCKS:
            return self._stop("too_many_calls", position)
        start = position + len(self._syntax.call_open)
        end = self._syntax.block_end(buffer, start)
        if end is None and not self._closing:
            self._keep(position)
            self._retry_chars = len(self._buffer) // 4 if len(self._buffer) > 4096 else 0
            return None
        self._blocks += 1
        self._state = TextParser._text
        ended = end is not None
        if end is None:  # never closed, or a stray quote hid the closing marker
            found = None if self._cut else _any_of(close, self._syntax.result_open).search(buffer, start)
            end = len(buffer) if not found else found.end() if found[0] == close else found.start()
        closed = buffer.endswith(close, start, end)
        body = buffer[start : end - len(close) if closed and (ended or not self._cut) else end]
        calls = self._syntax.read_calls(body, self._tools)
        if self._cut and not ended:
            calls[-1] = ToolCall(calls[-1].name, None, raw=calls[-1].raw or body.strip())
        elif not closed:
            calls = [_repaired(call, "missing_closing_tag", body) for call in calls]

        whole = closed and all(call.arguments is not None for call in calls)
        in_prose = self._fenced or self._in_sentence()
        if (self._stray and not whole) or (in_prose and not closed and self._line.endswith(" ")):
            self._say(buffer[position:start])
            return start
        self._doubtful += [_repaired(call, "recovered_from_text", body) for call in calls] if self._stray else calls
        self._unsaid.append(buffer[position:end])
        self._after_call = True
        if not (self._stray or in_prose):
            self._accept_doubtful()
        return end

    def _stopped(self, position: int) -> int | None:
        self.ignored_chars += len(self._buffer) - position
        self._buffer = ""
        return None

    def _stop(self, repair: str, position: int) -> int:
        self.repairs.append(repair)
        self._state, self.found_markers = TextParser._stopped, True
        return position

    def _say(self, text: str) -> None:
        if not (text := self._without_leading_space(text)):
            return
        if self._after_call:
            self._unsaid.append(text)
            if text.isspace():
                return
            text, self._unsaid, self._doubtful, self._after_call = "".join(self._unsaid), [], [], False
        self._said.append(text)
        self.events.append(TextDelta(text))

    def _accept_doubtful(self) -> None:
        if self._doubtful:
            self.events += map(CallParsed, self._doubtful)
            self._doubtful, self._unsaid, self.found_markers = [], [], True

    def _catch_up(self) -> None:
        """Works out where in the prose a marker stands. Text without markers never pays for this."""
        said, self._said = "".join(self._said), []
        self._fenced ^= said.count("```") % 2 == 1
        self._line = (self._line + said).rpartition("\n")[2][-200:]

    def _in_sentence(self) -> bool:
        line = self._line.rstrip()
        return bool(line) and not line.endswith(_SENTENCE_ENDS)

    def _take_back_as_reasoning(self, end: int) -> None:
        raw = "".join(self.raw)
        self.events.append(TextWasReasoning(raw[: len(raw) - len(self._buffer) + end]))
        self._doubtful, self._unsaid, self._line, self._after_call, self.found_markers = [], [], "", False, True
        self._end_reasoning()


def _repaired(call: ToolCall, repair: str, body: str) -> ToolCall:
    if call.arguments is None:
        return call
    return replace(call, raw=call.raw or body.strip(), repairs=(*call.repairs, repair))
