"""Reads a model's text, in pieces of any size, into reasoning, content and calls."""

from collections.abc import Callable, Mapping

from agent_runtime.dialects import bare, channels, recipients
from agent_runtime.dialects.blocks import Backlog, Mentions, read_block
from agent_runtime.dialects.grammar import Expected, Grammar
from agent_runtime.dialects.prose import CLOSING_QUOTE, LOOKAHEAD, PROSE_GOES_ON
from agent_runtime.dialects.reading import MAX_CALLS, Reading
from agent_runtime.dialects.reasoning import CONTROL_PAIRS
from agent_runtime.dialects.scanning import Markers, after_space, any_of
from agent_runtime.messages import ToolCall, ToolSpec

__all__ = ["MAX_CALLS", "TextParser", "read_whole"]

_State = Callable[["TextParser", int], int | None]


class TextParser:
    """A state machine that writes what it finds to a `Reading`.

    Each state reads from a position in the buffer. It returns the position at which the next
    state goes on, or None to wait for more text. How the text is cut into pieces changes nothing.

    A reply begins `_at_start`, may be `_in_reasoning`, and arrives `_at_content`. From there it is
    `_in_prose`, which it leaves for a while to be `_in_block` of calls or `_in_header` of Harmony.
    """

    def __init__(
        self,
        grammar: Grammar,
        tools: Mapping[str, ToolSpec],
        reading: Reading,
        *,
        starts_in_reasoning: bool = False,
        may_be_in_reasoning: bool = False,
        reads_bare_calls: bool = False,
        is_answer: Callable[[str], bool] | None = None,
    ) -> None:
        self.raw: list[str] = []
        self.ignored_chars = 0  # after an invented result

        self._grammar = grammar
        self._tools = tools
        self._reading = reading
        self._starts_in_reasoning = starts_in_reasoning
        self._may_be_in_reasoning = may_be_in_reasoning  # until a marker settles it
        self._reads_bare_calls = reads_bare_calls
        self._is_answer = is_answer
        self._find_marker_start = grammar.in_prose.first_chars.search

        self._state: _State = TextParser._at_start
        self._buffer = ""
        self._backlog: Backlog | None = None
        self._is_plain = False  # in prose, with nothing undecided
        self._is_last = False  # no more text will come
        self._is_cut = False

        self._reasoning_ends = grammar.reasoning_ends
        self._opener = ""  # of the block or header that is being read
        self._in_channels = False
        self._mentions = Mentions()

    @property
    def is_in_reasoning(self) -> bool:
        return self._state is TextParser._in_reasoning

    def feed(self, text: str) -> None:
        self.raw.append(text)
        if self._is_plain and not self._find_marker_start(text):
            self._reading.say(text)  # nearly every piece of an answer
        elif self._backlog is None:
            self._buffer += text
            self._run()
        elif self._backlog.add(text):
            self._run()

    def flush(self, *, for_native_call: bool = False) -> None:
        """The server goes on with something else, so text that only awaited more is let out."""
        if self._state is TextParser._at_content and (for_native_call or not self._backlog):
            head = self._buffer[: bare.HEAD_CHARS]
            if for_native_call or (head and not self._bare_calls().may_begin(head)):
                self._reads_bare_calls = False
                self._run()
        if not (self._buffer or self._reading.after_call):
            self._reading.release_space()

    def close(self, *, cut: bool = False) -> None:
        """`cut` says that the output limit ended the text."""
        self._is_last = True
        self._is_cut = cut
        if not self._is_plain:
            self._run()
        reading = self._reading
        may_be_quoted = cut or reading.repairs  # the end of a quotation would not have been read
        if reading.doubtful_calls and may_be_quoted and reading.prose.quoting:
            reading.reject_calls()
        reading.accept_calls()
        reading.release_space()

    def _run(self) -> None:
        if self._backlog:
            self._buffer += "".join(self._backlog.pieces)
            self._backlog = None
        position: int | None = 0
        while position is not None:
            position = self._state(self, position)
        is_undecided = self._buffer or self._reading.after_call or self._mentions.end
        self._is_plain = self._state is TextParser._in_prose and not is_undecided

    def _wait(self, position: int) -> int | None:
        """Keeps the buffer from `position` until more text comes."""
        self._buffer = self._buffer[position:]
        if self._mentions.end:
            self._mentions.move_back(position)
        return None

    def _next_marker(self, position: int, markers: Markers) -> tuple[int, str | None]:
        """Where the plain text ends, and the marker there, or None if that takes more text."""
        buffer = self._buffer
        if not markers.first_chars.search(buffer, position):
            return len(buffer), None
        found = markers.pattern.search(buffer, position)
        if self._is_last:
            return (found.start(), found[0]) if found else (len(buffer), None)
        undecided = markers.undecided_from(buffer, position)
        if not found or undecided <= found.start():
            return undecided, None
        if found.end() + LOOKAHEAD > len(buffer):
            return found.start(), None
        return found.start(), found[0]

    def _skip_space(self, position: int) -> int:
        start = after_space(self._buffer, position)
        self._reading.hold_space(self._buffer[position:start])
        return start

    # The start of the reply, and its reasoning

    def _at_start(self, position: int) -> int | None:
        is_plain = self._grammar.plain_start.match(self._buffer) and not self._starts_in_reasoning
        if is_plain and not self._may_be_addressed(0):
            self._state = TextParser._in_prose  # as nearly every answer does
            return position
        start = self._skip_space(position)
        markers = self._grammar.at_start
        if not self._is_last and markers.undecided_from(self._buffer, start) == start:
            return self._wait(start)
        found = markers.pattern.match(self._buffer, start)
        marker = found[0] if found else ""
        if marker in self._grammar.reasoning:
            self._begin_reasoning(self._grammar.reasoning[marker])
            return start + len(marker)
        if marker in self._grammar.reasoning_ends or (self._starts_in_reasoning and not marker):
            self._begin_reasoning(*self._grammar.reasoning_ends)
        elif marker:
            self._begin_header(marker)
        else:
            self._state = TextParser._at_content
        return start

    def _begin_reasoning(self, *ends: str) -> None:
        self._reasoning_ends = ends
        self._may_be_in_reasoning = False
        self._reading.begin_reasoning()
        self._state = TextParser._in_reasoning

    def _in_reasoning(self, position: int) -> int | None:
        end, marker = self._next_marker(position, any_of(*self._reasoning_ends))
        reading = self._reading
        reading.think(self._buffer[position:end])
        if not marker:
            return self._wait(end)
        after = end + len(marker)
        if CLOSING_QUOTE.match(self._buffer, after):
            reading.prose.catch_up()
            if reading.prose.is_closed_by(self._buffer[after]):
                reading.think(marker)
                return after
        reading.begin_part()
        self._state = TextParser._at_content
        return after

    def _take_back_as_reasoning(self, end: int) -> None:
        """The prompt had opened the reasoning, which ends at `end`."""
        raw = "".join(self.raw)
        self._reading.take_back_as_reasoning(raw[: len(raw) - len(self._buffer) + end])
        self._may_be_in_reasoning = False
        self._mentions = Mentions()
        self._state = TextParser._at_content

    # Content

    def _at_content(self, position: int) -> int | None:
        """Holds back content that may be nothing but calls, with no marker."""
        reading = self._reading
        start = self._skip_space(position)
        if start == len(self._buffer):
            return self._wait(start)
        is_first = not (reading.content or reading.after_call)
        if is_first and self._may_be_addressed(start):
            return self._in_addressed_calls(start)
        if self._reads_bare_calls and is_first:
            head = self._buffer[start : start + bare.HEAD_CHARS]
            if not self._is_last and bare.is_too_short(head):
                return self._wait(start)
            if bare.STARTS.pattern.match(head) and self._bare_calls().may_begin(head):
                return self._in_bare_calls(start)
        self._state = TextParser._in_prose
        return start

    def _may_be_addressed(self, start: int) -> bool:
        if not (self._reads_bare_calls and self._tools):
            return False
        return recipients.may_begin(self._buffer[start : start + bare.HEAD_CHARS], self._tools)

    def _in_addressed_calls(self, start: int) -> int | None:
        """Only the end of the reply shows whether it is addressed to tools."""
        text = self._buffer[start:]
        if not self._is_last:
            if recipients.is_settled(text):
                self._backlog = Backlog("", None)
            return self._wait(start)
        self._state = TextParser._in_prose
        said, calls = recipients.read(text, self._tools, self._grammar.turn_ends, cut=self._is_cut)
        if not calls or (self._is_answer and self._is_answer(text)):
            return start
        self._reading.say(said)
        self._reading.add_calls(calls[:MAX_CALLS], text)
        self._reading.accept_calls()
        if len(calls) > MAX_CALLS:
            return self._stop("too_many_calls", len(self._buffer))
        return len(self._buffer)

    def _in_bare_calls(self, start: int) -> int | None:
        """Only the end of the reply shows whether it is nothing but calls."""
        if not self._is_last:
            self._backlog = Backlog("", None)
            return self._wait(start)
        end = start + self._take_bare_calls(self._buffer[start:])
        if self._reading.call_count > MAX_CALLS:
            return self._stop("too_many_calls", end)
        self._state = TextParser._in_prose
        return end

    def _bare_calls(self) -> bare.BareCalls:
        return bare.BareCalls(self._grammar, self._tools, self._read_markup)

    def _take_bare_calls(self, text: str) -> int:
        """Returns how much of the text was calls."""
        calls, end = self._bare_calls().read(text, cut=self._is_cut)
        if not calls or (self._is_answer and self._is_answer(text[:end])):
            return 0
        self._reading.add_calls(calls, text[:end])
        self._reading.accept_calls()
        return end

    def _read_markup(self, text: str) -> list[ToolCall]:
        inner = read_whole(text, self._grammar, self._tools)
        return [] if inner.content else inner.calls

    def _in_prose(self, position: int) -> int | None:
        reading = self._reading
        if reading.after_call:
            start = after_space(self._buffer, position)
            reading.say(self._buffer[position:start])
            if self._may_follow_call(start):
                return self._after_call(start)
            position = start
        end, marker = self._next_marker(position, self._grammar.in_prose)
        reading.say(self._buffer[position:end])
        if not marker:
            return self._wait(end)
        return self._at_marker(marker, end)

    def _may_follow_call(self, start: int) -> bool:
        markers = self._grammar.after_call
        may_be_unfinished = self._is_cut or not self._is_last
        if may_be_unfinished and markers.undecided_from(self._buffer, start) == start:
            return True
        return bool(markers.pattern.match(self._buffer, start))

    def _after_call(self, start: int) -> int | None:
        """Reads the marker that follows a call directly."""
        grammar = self._grammar
        reading = self._reading
        _, marker = self._next_marker(start, grammar.after_call)
        if not marker:
            if self._is_last:  # the output limit fell inside it
                reading.add_trailer(self._buffer[start:])
            return self._wait(start)
        after = start + len(marker)
        if marker in grammar.trailers:
            reading.add_trailer(marker)
            return after
        reading.prose.catch_up()
        if not reading.prose.quoting:
            if marker in grammar.results:
                return self._stop("invented_result", start)
            if marker in grammar.turn_ends:
                return self._stop("end_of_turn_in_text", after)
        return self._at_marker(marker, start)

    def _at_marker(self, marker: str, start: int) -> int:
        """Acts on a marker in the prose, or takes it as text if it is only talked about."""
        grammar = self._grammar
        prose = self._reading.prose
        prose.catch_up()
        after = start + len(marker)
        if marker in channels.HEADER_STARTS:
            if self._at_header_marker(marker):
                return start
        elif marker in grammar.calls:
            if self._at_call_opener(marker, start):
                return start
        elif marker in grammar.reasoning:
            if self._at_reasoning_opener(marker, after):
                return after
        elif marker in grammar.reasoning_ends:
            if self._at_reasoning_end(marker, start):
                return after
        elif not prose.quoting:
            if marker == grammar.own_result and prose.at_line_start:
                return self._stop("invented_result", start)
            if marker in channels.MESSAGE_ENDS and self._in_channels:
                return after
        self._reading.say(marker)
        return after

    def _at_reasoning_opener(self, marker: str, after: int) -> bool:
        prose = self._reading.prose
        stands_alone = prose.has_paused and not PROSE_GOES_ON.match(self._buffer, after)
        if marker in CONTROL_PAIRS and stands_alone:
            self._begin_reasoning(CONTROL_PAIRS[marker])
            return True
        if not prose.quoting:
            self._may_be_in_reasoning = False  # a closing marker now belongs to this one
        return False

    def _at_reasoning_end(self, marker: str, start: int) -> bool:
        prose = self._reading.prose
        if self._may_be_in_reasoning and not prose.expects_word:
            self._take_back_as_reasoning(start)
            return True
        # Gemma closes its reasoning twice at times.
        if marker not in CONTROL_PAIRS.values():
            return False
        if not self._reading.content:
            return True
        return self._reasoning_ends == (marker,) and prose.has_paused

    # Calls

    def _at_call_opener(self, marker: str, start: int) -> bool:
        first = self._grammar.calls[marker][0]
        goes_on = bool(PROSE_GOES_ON.match(self._buffer, start + len(marker)))
        if self._mentions.may_open(first, start, self._reading, prose_goes_on=goes_on):
            self._opener = marker
            self._state = TextParser._in_block
            return True
        self._mentions.has_any = True
        return False

    def _in_block(self, position: int) -> int | None:
        reading = self._reading
        after_opener = position + len(self._opener)
        expected = self._expected(after_opener)
        syntax = expected.form.syntax
        start = position if expected.form.unwrapped else after_opener
        end = syntax.block_end(self._buffer, start)
        if end is None and not self._is_last:
            self._wait(position)
            ends = any_of(syntax.call_close or "}", *syntax.block_ends)
            self._backlog = Backlog(self._buffer, ends)
            return None

        self._state = TextParser._in_prose
        block = read_block(expected, self._buffer, start, end, self._tools, cut=self._is_cut)
        if block.is_mention(reading.prose, after_doubtful_call=bool(reading.doubtful_calls)):
            self._mentions.add(block)
            reading.say(self._opener)
            return after_opener
        reading.add_calls(block.calls, self._buffer[position : block.end])
        if reading.prose.has_paused and not block.stray:
            reading.accept_calls()
        if reading.call_count > MAX_CALLS:
            return self._stop("too_many_calls", block.end)
        return block.end

    def _expected(self, after_opener: int) -> Expected:
        opener = self._opener
        if opener in (*channels.HEADER_STARTS, channels.RECIPIENT):
            opener = channels.CHANNEL
        return self._grammar.expected_at(opener, self._buffer, after_opener, self._tools)

    def _stop(self, repair: str, position: int) -> int:
        self._reading.stop(repair)
        self._state = TextParser._stopped
        return position

    def _stopped(self, position: int) -> int | None:
        self.ignored_chars += len(self._buffer) - position
        self._buffer = ""
        return None

    # Harmony's messages

    def _at_header_marker(self, marker: str) -> bool:
        prose = self._reading.prose
        if marker == channels.NEXT_MESSAGE:
            opens = self._in_channels or not prose.quoting
        elif marker == channels.START:
            opens = not prose.expects_word
        else:
            opens = prose.has_paused
        if opens:
            self._begin_header(marker)
        elif not prose.quoting:
            self._may_be_in_reasoning = False
        return opens

    def _begin_header(self, marker: str) -> None:
        self._opener = marker
        self._state = TextParser._in_header

    def _in_header(self, position: int) -> int | None:
        header = channels.read_header(self._buffer, position, is_last=self._is_last)
        may_be_coming = len(self._buffer) - position < channels.MAX_HEADER_CHARS
        if not header and may_be_coming and not self._is_last:
            return self._wait(position)

        follows_message = self._opener == channels.NEXT_MESSAGE
        if header and not header.is_cut and follows_message and self._may_be_in_reasoning:
            self._take_back_as_reasoning(position)
        self._may_be_in_reasoning = False
        if header and self._is_header_meant(header):
            self._in_channels = True
            self._reading.begin_part()
        if header and self._begin_message(header, position):
            return position if header.recipient is not None else header.end
        self._state = TextParser._in_prose
        self._reading.say(self._opener)
        return position + len(self._opener)

    def _is_header_meant(self, header: channels.Header) -> bool:
        """In a reply that began as ordinary prose, a header is only an example."""
        if self._in_channels:
            return True
        is_first = not (self._reading.content or self._reading.doubtful_calls)
        return is_first and (self._is_cut or not header.is_cut)

    def _begin_message(self, header: channels.Header, position: int) -> bool:
        """Goes to the state that reads the header's message. Returns whether there is one."""
        if header.recipient is not None:
            self._state = TextParser._in_block
            return channels.CHANNEL in self._grammar.calls and position >= self._mentions.end
        if not self._in_channels:
            return False
        if header.channel == "analysis":
            self._begin_reasoning(channels.END)
        else:
            self._state = TextParser._at_content
        return True


def read_whole(text: str, grammar: Grammar, tools: Mapping[str, ToolSpec]) -> Reading:
    """Reads a text that is only a part of a reply."""
    reading = Reading(expects_calls=True)
    parser = TextParser(grammar, tools, reading)
    parser.feed(text)
    parser.close()
    return reading
