"""What every protocol implements: a codec for requests, and a decoder for replies.

Neither does any I/O.
"""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from agent_runtime.errors import RetryableError
from agent_runtime.events import NativeData, ReplyEvent, Stop
from agent_runtime.messages import Document, Json, Message, ProviderCall, ToolCall, ToolSpec
from agent_runtime.protocols.failures import provider_error, stop_reason
from agent_runtime.protocols.profile import Profile

# Several providers refuse an assistant message with nothing in it.
EMPTY_REPLY = "(no reply)"
EMPTY_INPUT = "(empty)"
# Some chat templates refuse a user's message directly after a result. This goes between them.
BRIDGE = Message("assistant", "I have the results.")

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class NativePart(NativeData, frozen=True):
    """A piece of a reply in the provider's own form, for a gateway's client of the same protocol.

    It is a block or an item as it starts or ends, or else fields of the whole reply. Every client
    gets the stage "stop", which names the sequence at which the runtime cut the reply.
    """

    stage: Literal["start", "end", "reply", "stop"]


def client_origin(protocol: str) -> str:
    """The origin of what a gateway's client wrote. Any model of that protocol gets it."""
    return f"client/{protocol}"


class Decoder(ABC):
    """Turns one reply into events, which it appends to `events`."""

    relays = False  # whether to emit each `NativePart` too

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.events: list[ReplyEvent] = []
        self.complete = False  # the model has finished, though usage may still follow
        self.ended = False  # nothing more will follow
        # These two are known once the reply is closed.
        self.commentary: list[str] = []  # the texts that are not the answer
        self.provider_calls: list[ProviderCall] = []
        self._provider_stop: str | None = None

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Takes the data of one server-sent event."""

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """Takes a reply that was not streamed."""

    @abstractmethod
    def _finish(self) -> None:
        """Emits what is known only at the end."""

    def close(self) -> None:
        """Ends the reply with a `Stop`. Raises if the model had not finished."""
        if not self.complete:
            raise RetryableError("the reply ended before the model had finished", kind="connection")
        self._finish()
        self.events.append(Stop(stop_reason(self._provider_stop), self._provider_stop))

    def _relay(self, data: Json, stage: Literal["start", "end", "reply"]) -> None:
        if self.relays:
            self.events.append(NativePart(data, stage))

    def _fail(self, body: Any) -> None:
        raise provider_error(body, retry_codes=self.profile.retry_codes)


class Codec(ABC):
    """Writes messages and tools as parts of a request, for one profile and one set of tools."""

    path: ClassVar[str]
    history_key: ClassVar[str]
    system_key: ClassVar[str | None] = None  # where the system prompt goes, if not into the history
    # Whether a later system message must follow the user's turn, and come before a reply or last.
    system_needs_turn: ClassVar[bool] = False
    text_type: ClassVar[str] = "text"  # of a part of a user's message
    marks_tools: ClassVar[bool] = False  # whether a tool can take a cache mark
    decoder: ClassVar[type[Decoder]]

    def __init__(self, profile: Profile, tool_names: Iterable[str] = ()) -> None:
        self.profile = profile
        self._valid_id = re.compile(profile.call_id_pattern).fullmatch
        self._wire_names = _wire_names(list(tool_names))
        self.real_names = {wire: name for name, wire in self._wire_names.items()}

    @abstractmethod
    def encode(self, group: Sequence[Message]) -> list[Json]:
        """The history items for one message, or for all the results of one turn."""

    @abstractmethod
    def tool(self, spec: ToolSpec) -> Json: ...

    @abstractmethod
    def tool_choice(self, choice: str | None, parallel: bool | None) -> Json:
        """The request's fields for `auto`, `none`, `required` or a tool's name."""

    @abstractmethod
    def output_format(self, format: Json) -> Json:
        """The request's fields for an output format in the form of Responses. Raises UsageError."""

    def marked(self, item: Json, mark: Json, part: int = -1) -> Json:
        """A system message or a user's, with a cache mark on a part, counted from the end."""
        content = item["content"]
        if isinstance(content, str):
            content = [{"type": self.text_type, "text": content}] if content else []
        if len(content) < -part:
            return item
        parts = list(content)
        parts[part] = parts[part] | mark
        return item | {"content": parts}

    def session_fields(self, reply: Message) -> Json | None:
        """The fields with which later requests reach what a reply left at the provider, if any."""
        return None

    def name(self, name: str) -> str:
        """A tool's name in a form that providers take."""
        return self._wire_names.get(name) or _plain_name(name)

    def call_id(self, id: str | None) -> str:
        """A call's id in a form that this provider takes."""
        if id and self._valid_id(id):
            return id
        return _digest(id or "")


def with_own(item: Json, message: Message) -> Json:
    """The item of a message other than a reply, with the fields that a gateway's client gave it."""
    return item | message.native.data if message.native else item


def _wire_names(names: list[str]) -> dict[str, str]:
    """A distinct, valid name for each tool. One that is valid already stays as it is."""
    wire_names = {name: name for name in names if _TOOL_NAME.fullmatch(name)}
    for name in names:
        if name not in wire_names:
            plain = _plain_name(name)
            if plain in wire_names.values():
                plain = f"{plain[:54]}_{_digest(name)}"
            wire_names[name] = plain
    return wire_names


def _plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unreadable_call"


def _digest(text: str) -> str:
    """Nine letters and digits, which is the one shape of id that every provider takes."""
    return hashlib.sha256(text.encode()).hexdigest()[:9]


def file_fields(document: Document) -> Json:
    """A PDF as OpenAI takes it, which tells a file's kind by its name."""
    name = document.name
    return {
        "filename": name if name.endswith(".pdf") else f"{name}.pdf",
        "file_data": document.url,
    }


def valid_arguments(call: ToolCall) -> str:
    """A call's arguments as valid JSON, since servers refuse their own broken ones back."""
    return msgspec.json.encode(call.arguments or {}).decode()


def as_text(arguments: Any) -> str:
    """Arguments as text, also where a server sends an object."""
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def as_id(value: Any) -> str:
    """A call's id as text, also where a server sends a number."""
    return str(value or "")


def count(value: Any) -> int | None:
    """A token count, or None for anything that is not one."""
    return value if type(value) is int and 0 <= value < 2**40 else None
