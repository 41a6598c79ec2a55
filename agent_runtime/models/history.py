"""A conversation's messages as the bytes of a request. Each message is encoded only once."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from agent_runtime.dialects.base import as_user_message, groups, split_system
from agent_runtime.dialects.reasoning import opens_reasoning
from agent_runtime.messages import Message
from agent_runtime.models.prompt_cache import Prefixes, opening_length, parts_to_mark
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.shared_start import shared_start
from agent_runtime.models.transports.base import Body, PiecedBody
from agent_runtime.protocols.base import BRIDGE, client_origin

if TYPE_CHECKING:
    from agent_runtime.dialects.prompt_changes import Change
    from agent_runtime.dialects.template import ChatTemplate

_encode = msgspec.json.Encoder().encode
_END = b"]}"


class _Bookmark(NamedTuple):
    """A history's state just before a reply was added, to which it can go back."""

    messages: int
    pieces: int
    size: int
    checksum: int
    chars: int
    call_ids: int
    last_role: str
    separator: bytes
    end: bytes
    origin: str
    digest: "hashlib._Hash | None"


class History:
    """The body of a request, which grows with the messages.

    If earlier messages change, as they do under a context view, it goes back to the last reply
    before the change, or else starts again.
    """

    def __init__(self, template: RequestTemplate) -> None:
        self._template = template
        self.starts_in_reasoning = template.profile.starts_in_reasoning
        self._client_origin = None if template.dialect else client_origin(template.profile.protocol)
        self.new_prefixes: list[bytes] = []  # digests of what the provider may have yet to cache
        self._has_changed = False  # only from then on does it need bookmarks
        self._reset()

    def _reset(self) -> None:
        self.chars = 0
        self.call_ids: dict[str, None] = {}  # in the order in which they came
        self.origin = self._template.origin  # tags a reply to the history as it stands
        self._messages: list[Message] = []
        self._renamed_ids: dict[str | None, str] = {}  # of the last turn's calls
        self._last_role = ""
        self._pieces: list[bytes] = []  # all of the body but its head and its end
        self._size = 0  # of those
        self._checksum = 0  # of the same
        self._bookmarks: list[_Bookmark] = []
        self._separator = b""
        self._end = _END
        self._prefixes: Prefixes | None = None  # while the opening is being encoded
        self._marked_parts: dict[int, int] = {}  # by the place of their message
        self._opening_length = 0

    def update(self, messages: Sequence[Message]) -> None:
        """Encodes those of the messages that are new."""
        same = shared_start(self._messages, messages)
        if same < len(self._messages) or not self._can_go_on(messages):
            self._go_back(same, messages)
        new = messages[len(self._messages) :]
        position = len(self._messages)
        for group in groups(new):
            if self._prefixes and position >= self._opening_length:
                self._end_opening(self._prefixes)
            if self._has_changed and group[0].turn:
                self._bookmarks.append(self._bookmark(position))
            marked_part = self._marked_parts.get(position, 0)
            position += len(group)
            is_system = group[0].role == "system"
            if is_system and not self._takes_system_before(messages[position : position + 1]):
                group = [as_users(group[0])]
            self._add_group(group, marked_part)
        self._messages += new
        if self._prefixes:
            self._end_opening(self._prefixes)

    def _begin_opening(self, messages: Sequence[Message]) -> None:
        template = self._template
        self._opening_length = opening_length(messages)
        self._marked_parts = parts_to_mark(messages[: self._opening_length])
        self._prefixes = Prefixes(template.cache_mark)
        self._prefixes.add(_encode(template.tools))
        if template.codec.marks_tools:
            self._prefixes.end_one()

    def _end_opening(self, prefixes: Prefixes) -> None:
        prefixes.end_one()  # a task's rollouts share all of it
        self.new_prefixes = prefixes.digests
        self._prefixes = None

    def body(self, head: bytes) -> Body:
        """The whole request."""
        size = len(head) + self._size + len(self._end)
        return PiecedBody(head, self._pieces, len(self._pieces), self._end, size)

    def checksum(self, template: RequestTemplate) -> int:
        """Stands for the body with that template's head, and costs nothing for its old bytes."""
        return zlib.crc32(self._end, self._checksum) ^ template.checksum

    def _bookmark(self, position: int) -> _Bookmark:
        return _Bookmark(
            messages=position,
            pieces=len(self._pieces),
            size=self._size,
            checksum=self._checksum,
            chars=self.chars,
            call_ids=len(self.call_ids),
            last_role=self._last_role,
            separator=self._separator,
            end=self._end,
            origin=self.origin,
            digest=self._digest and self._digest.copy(),
        )

    def _go_back(self, same: int, messages: Sequence[Message]) -> None:
        """Forgets all from the latest reply among the first `same` messages."""
        self._has_changed |= bool(self._messages)
        while self._bookmarks and self._bookmarks[-1].messages >= same:
            self._bookmarks.pop()
        if not self._bookmarks:
            self._start_again(messages)
            return
        mark = self._bookmarks.pop()
        self._pieces = self._pieces[: mark.pieces]  # an earlier body still needs the old list
        self._end = mark.end
        self._size = mark.size
        self._checksum = mark.checksum
        del self._messages[mark.messages :]
        while len(self.call_ids) > mark.call_ids:
            self.call_ids.popitem()
        self.chars = mark.chars
        self._last_role = mark.last_role
        self._separator = mark.separator
        self.origin = mark.origin
        self._digest = mark.digest

    def _can_go_on(self, messages: Sequence[Message]) -> bool:
        """Whether the messages after the known ones can just be added."""
        known = len(self._messages)
        if not known:
            return False
        if len(messages) == known:
            return True
        # One more result, say, belongs in a group that is already encoded.
        next_role = messages[known].role
        if self._last_role == "system" and self._template.codec.system_needs_turn:
            return next_role == "assistant"
        return next_role == "user" or next_role != self._messages[-1].role

    def _takes_system_before(self, following: Sequence[Message]) -> bool:
        """Whether a system message can stand here. If not, it is sent as the user's."""
        if self._template.profile.one_system_message:
            return False
        if not self._template.codec.system_needs_turn:
            return True
        is_before_reply = not following or following[0].role == "assistant"
        return is_before_reply and self._last_role in ("user", "tool")

    def _start_again(self, messages: Sequence[Message]) -> None:
        """Encodes the system prompt, and opens the list of messages."""
        self._reset()
        template = self._template
        self._digest = None
        if template.profile.binds_reasoning:
            self._digest = hashlib.sha256(_encode([*template.tools, *template.provider_tools]))
        if template.cache_mark:
            self._begin_opening(messages)

        system, rest = split_system(messages)
        self._messages = list(messages[: len(messages) - len(rest)])
        if template.dialect and template.tools:
            system = template.dialect.render_system(system, template.tools)
        # A gateway's client may have put fields of its own on them, such as cache marks.
        originals = [self._without_foreign_data(message) for message in self._messages]
        if not any(message.native for message in originals):
            originals = []

        codec = template.codec
        if system and codec.system_key:
            blocks = [block for each in originals for block in codec.encode([each])[0]["content"]]
            field = b"%b:%%b," % _encode(codec.system_key)
            marked = None
            if template.cache_mark and not blocks:
                content = codec.marked({"content": system}, template.cache_mark)["content"]
                marked = field % _encode(content)
            self._append(field % _encode(blocks or system), marked)
            self.chars += len(system)
        self._append(_encode(codec.history_key) + b":[")
        if system and not codec.system_key:
            for message in originals or [Message("system", system)]:
                self._encode_group([message], -1)

    def _add_group(self, group: list[Message], marked_part: int) -> None:
        """Adds one message, or all the results of one turn. A part of 0 stands for no mark."""
        profile = self._template.profile
        group = [self._without_foreign_data(each) if each.native else each for each in group]
        first = group[0]
        if first.role == "assistant":
            group = [self._with_unused_ids(first)]
            if self._template.keeps_container:
                self._note_session(first)
        elif first.role == "tool" and self._renamed_ids:
            group = [self._with_renamed_id(result) for result in group]

        group = _as_sent(self._template, group)
        if profile.refuses_user_after_tool and (self._last_role, group[0].role) == ("tool", "user"):
            self._encode_group([BRIDGE])
        self._encode_group(group, marked_part)

    def _note_session(self, reply: Message) -> None:
        fields = self._template.codec.session_fields(reply)
        if fields is not None:
            self._end = b"]," + _encode(fields)[1:] if fields else _END

    def _without_foreign_data(self, message: Message) -> Message:
        native = message.native
        if not native or native.origin in (self.origin, self._client_origin):
            return message
        is_same_model = native.origin.partition("#")[0] == self._template.origin
        if is_same_model and isinstance(native.data, list):  # only its reasoning is bound
            blocks = [block for block in native.data if "thinking" not in block["type"]]
            return replace(message, native=replace(native, data=blocks))
        return replace(message, native=None)

    def _with_unused_ids(self, reply: Message) -> Message:
        """Providers refuse an id twice, and others' histories may number each turn's calls anew."""
        used = self.call_ids
        calls = reply.tool_calls
        self._renamed_ids = {}
        for call in calls:
            if call.id in used:
                self._renamed_ids[call.id] = f"{call.id}_{len(used)}"
        if self._renamed_ids:
            calls = tuple(replace(c, id=self._renamed_ids.get(c.id, c.id)) for c in calls)
            reply = replace(reply, tool_calls=calls)
        for call in calls:
            used[call.id] = None
        return reply

    def _with_renamed_id(self, result: Message) -> Message:
        call_id = self._renamed_ids.get(result.tool_call_id, result.tool_call_id)
        return replace(result, tool_call_id=call_id)

    def _encode_group(self, group: list[Message], marked_part: int = 0) -> None:
        codec = self._template.codec
        mark = self._template.cache_mark
        for item in codec.encode(group):
            marked = None
            if marked_part and mark and not group[0].native:
                marked = self._separator + _encode(codec.marked(item, mark, marked_part))
            self._append(self._separator + _encode(item), marked)
            self._separator = b","
        for message in group:
            self.chars += len(message.text) + len(message.reasoning)
            for call in message.tool_calls:
                self.chars += len(_encode(call.arguments))
        self._last_role = group[0].role

    def _append(self, piece: bytes, marked: bytes | None = None) -> None:
        """`marked` is the same piece with a cache mark. It is sent, but is no other history."""
        sent = marked or piece
        self._pieces.append(sent)
        self._size += len(sent)
        self._checksum = zlib.crc32(sent, self._checksum)
        if self._prefixes:
            self._prefixes.add(sent)
        if self._digest:
            # This provider refuses signed reasoning after any other prefix.
            self._digest.update(piece)
            self.origin = f"{self._template.origin}#{self._digest.hexdigest()[:12]}"


class TemplatedHistory(History):
    """The messages as one prompt, written by the model's chat template.

    A chat template may rewrite earlier turns, so each update renders them all.
    """

    def __init__(self, template: RequestTemplate, chat_template: "ChatTemplate") -> None:
        super().__init__(template)
        self._chat_template = chat_template
        self._prompt = b""

    def render(self, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> str:
        template = self._template
        tools = template.tools if self._chat_template.shows_tools else ()
        variables = {"add_generation_prompt": add_generation_prompt}
        return self._chat_template.render(
            self._as_shown(messages), tools=tools, **variables | template.chat_template_options
        )

    def prompts(self, messages: Sequence[Message], places: Sequence[int]) -> list["Change"]:
        """What `render` gives for the messages before each of the replies at these places."""
        template = self._template
        tools = template.tools if self._chat_template.shows_tools else ()
        variables = {"add_generation_prompt": True} | template.chat_template_options
        shown = self._as_shown(messages)
        moved = dict(zip(_replies(messages), _replies(shown), strict=True))
        ends = [moved[place] for place in places]
        return self._chat_template.prompts(shown, ends, tools, variables)

    def update(self, messages: Sequence[Message]) -> None:
        template = self._template
        prompt = self.render(messages)
        if template.profile.adds_bos:
            prompt = prompt.removeprefix(self._chat_template.bos_token)
        self.starts_in_reasoning = opens_reasoning(prompt, template.profile.think_tag)
        self.call_ids = {call.id: None for message in messages for call in message.tool_calls}
        self.chars = len(prompt)
        self._prompt = _encode(prompt)

    def checksum(self, template: RequestTemplate) -> int:
        return zlib.crc32(self._prompt) ^ template.checksum

    def body(self, head: bytes) -> bytes:
        return b'%b"prompt":%b}' % (head, self._prompt)

    def _as_shown(self, messages: Sequence[Message]) -> list[Message]:
        """The messages, with the dialect writing whatever the chat template cannot."""
        template = self._template
        system, rest = split_system(messages)
        if template.dialect and template.tools and not self._chat_template.shows_tools:
            system = template.dialect.render_system(system, template.tools)
        shown = [Message("system", system)] if system else []
        for group in groups(rest):
            if group[0].role == "system" and template.profile.one_system_message:
                group = [as_users(group[0])]
            is_reworded = group[0].role == "tool" and template.profile.result_template
            if self._chat_template.shows_calls and not is_reworded:
                shown += group
            else:
                shown += _as_sent(template, group)
        return shown


def _replies(messages: Sequence[Message]) -> list[int]:
    return [place for place, message in enumerate(messages) if message.role == "assistant"]


def as_users(system: Message) -> Message:
    """A system message as the user's, without what a gateway's client may put only on the first."""
    native = system.native
    if native and "type" not in native.data:  # one with a type is an item of its own kind
        parts = native.data.get("content")
        is_text = parts and all("text" in part for part in parts)
        native = replace(native, data={"content": parts}) if is_text else None
    return Message("user", system.content, native=native)


def _as_sent(template: RequestTemplate, group: list[Message]) -> list[Message]:
    """A group of messages, as the profile and the dialect want it written."""
    wording = template.profile.result_template
    if wording and group[0].role == "tool":
        results = "\n".join(result.text for result in group)
        return [as_user_message(wording.replace("{result}", results), group)]
    if template.dialect:
        return [template.dialect.as_plain(group)]
    return group
