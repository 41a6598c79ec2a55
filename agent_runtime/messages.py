"""The common message, and the records that describe how a model produced one."""

import base64
import hashlib
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from agent_runtime.errors import UsageError

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
StopReason = Literal[
    "stop",
    "tool_calls",
    "pause",
    "length",
    "refusal",
    "content_filter",
    "context_overflow",
    "repetition",
]
LogprobsFrom = Literal["before_temperature", "after_temperature"]

MAX_IMAGE_BYTES = 32 * 2**20
MAX_PDF_BYTES = 32 * 2**20
PDF_URL = "data:application/pdf;base64,"
CHARS_PER_TOKEN = 4  # only for limits, where a server reports no usage

_Number = TypeVar("_Number", int, float)


class Text(Struct, frozen=True, tag="text"):
    """A piece of text in a message that also holds images or PDFs."""

    text: str
    """The text itself."""


class Image(Struct, frozen=True, tag="image"):
    """An image in a prompt or a tool's result. Make one from a URL, a file or bytes."""

    url: str
    """A base64 `data:` URL, or an `http(s)` URL that the provider fetches."""

    def __post_init__(self) -> None:
        inline = self.url.startswith("data:") and ";base64," in self.url[:200]
        if not (inline or self.url.startswith(("https://", "http://"))):
            raise UsageError(
                f"{self.url[:80]!r} is not an http(s) or base64 data URL. "
                "For a file, use Image.from_file"
            )

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Self:
        """The image with these bytes. `media_type` is its format, such as `"image/png"`."""
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Reads a PNG, JPEG, GIF or WebP file of up to 32 MiB. Raises `UsageError` if it cannot."""
        media_type = mimetypes.guess_type(str(path))[0] or ""
        if Path(path).suffix.lower() == ".webp":  # Python 3.11 does not know it
            media_type = "image/webp"
        if not media_type.startswith("image/"):
            raise UsageError(f"{path} is not named like an image (.png, .jpg, .gif, .webp)")
        if not Path(path).is_file():
            raise UsageError(f"{path}: no such image file")
        if Path(path).stat().st_size > MAX_IMAGE_BYTES:
            raise UsageError(
                f"{path} is larger than the limit for an image, {MAX_IMAGE_BYTES >> 20} MiB"
            )
        return cls.from_bytes(Path(path).read_bytes(), media_type)


class Document(Struct, frozen=True, omit_defaults=True, tag="document"):
    """A PDF in a prompt or a tool's result. A model that takes no PDFs is given its text."""

    url: str
    """The PDF as a base64 `data:` URL."""
    name: str = "document.pdf"
    """The file name that the model is told."""
    max_chars: int | None = None
    """Internal. Its text is cut to this length, as a tool's result is."""

    def __post_init__(self) -> None:
        if not self.url.startswith(PDF_URL):
            raise UsageError(
                f"{self.url[:80]!r} is not a PDF's base64 data URL. "
                "For a file, use Document.from_file"
            )

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "document.pdf") -> Self:
        """The PDF with these bytes. Raises `UsageError` if they are no PDF or over 32 MiB."""
        if b"%PDF-" not in data[:1024]:  # as far as readers look for it
            raise UsageError(f"{name} is not a PDF")
        if len(data) > MAX_PDF_BYTES:
            raise UsageError(
                f"{name} is larger than the limit for a PDF, {MAX_PDF_BYTES >> 20} MiB"
            )
        return cls(PDF_URL + base64.b64encode(data).decode(), well_formed(name))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Reads a PDF file of up to 32 MiB. Raises `UsageError` if it cannot."""
        if not Path(path).is_file():
            raise UsageError(f"{path}: no such PDF file")
        with Path(path).open("rb") as file:
            return cls.from_bytes(file.read(MAX_PDF_BYTES + 1), Path(path).name)

    @property
    def digest(self) -> str:
        """Internal. Stands for the PDF in `Turn.document_texts`."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"Document(name={self.name!r})"


Part = Text | Image | Document
Content = str | tuple[Part, ...]


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    """What a model is told about a tool."""

    name: str
    """What the model calls the tool."""
    description: str
    """What the tool does, in words for the model."""
    parameters: Json
    """The JSON Schema of the tool's arguments."""
    strict: bool = False
    """Whether the provider is asked to enforce that schema while it decodes."""


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A model's request to run a tool, such as `ToolCall("search", {"query": "ferries"})`."""

    name: str
    """The tool's name."""
    arguments: Json | None
    """The arguments by name, or `None` if what the model wrote could not be read."""
    id: str = ""
    """Links the call to its result, which has it as `tool_call_id`."""
    raw: str | None = None
    """The arguments as the model wrote them, if they were repaired or could not be read."""
    repairs: tuple[str, ...] = ()
    """The names of the repairs that made the arguments readable."""


class ProviderCall(Struct, frozen=True):
    """A call that the provider ran itself within a turn, such as a web search."""

    name: str
    arguments: Json | None  # None if the call was begun in an earlier turn
    result: str | None = None  # what of it can be read; None if it comes in a later turn


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """The tokens and the cost of one or more requests. Add two with `+`.

    A figure that no provider reported is `None`, and a sum holds what was reported.
    """

    input_tokens: int | None = None
    """All tokens of the prompt, including those read from or written to a prompt cache."""
    output_tokens: int | None = None
    """All tokens of the reply, including its reasoning."""
    cached_tokens: int | None = None
    """The input tokens that were read from the provider's prompt cache."""
    cache_write_tokens: int | None = None
    """The input tokens that were written to that cache."""
    reasoning_tokens: int | None = None
    """The output tokens that were reasoning."""
    cost: float | None = None
    """The model's charge in US dollars, if its prices are known. Tools' services are not in it."""
    cache_savings: float | None = None
    """The US dollars that the prompt cache saved. It is negative while writes outweigh reads."""
    web_searches: int | None = None
    """How many searches the provider's own tool made."""

    def __add__(self, other: "Usage") -> "Usage":
        """Sums what was reported; a count that neither side knows stays unknown."""
        return Usage(
            input_tokens=_sum(self.input_tokens, other.input_tokens),
            output_tokens=_sum(self.output_tokens, other.output_tokens),
            cached_tokens=_sum(self.cached_tokens, other.cached_tokens),
            cache_write_tokens=_sum(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens=_sum(self.reasoning_tokens, other.reasoning_tokens),
            cost=_sum(self.cost, other.cost),
            cache_savings=_sum(self.cache_savings, other.cache_savings),
            web_searches=_sum(self.web_searches, other.web_searches),
        )


def _sum(a: _Number | None, b: _Number | None) -> _Number | None:
    if a is None:
        return b
    if b is None:
        return a
    return a + b


class Timing(Struct, frozen=True, kw_only=True, gc=False):
    """How long a turn took, in seconds, in the terms of vLLM's serving benchmark.

    Text, reasoning and pieces of calls all count as output. `ttft`, `tpot`, `itl_median` and
    `itl_p99` are known only for a streamed reply. Like `e2el`, they describe only the attempt that
    succeeded.
    """

    e2el: float
    """The time from sending the request to the reply's last event."""
    ttft: float | None = None
    """The time from sending the request to the first output."""
    tpot: float | None = None
    """The time for each further output token: `(e2el - ttft) / (output tokens - 1)`."""
    itl_median: float | None = None
    """The median gap between two pieces of output."""
    itl_p99: float | None = None
    """The 99th percentile of those gaps."""
    queued: float = 0.0
    """The time for which rate limits and the cap on concurrency held the request back."""
    retrying: float = 0.0
    """The time lost to failed attempts and the waits after them."""


class Tokens(Struct, frozen=True, kw_only=True):
    """A turn's token ids, as the server reported them.

    A turn stores only the new part of its prompt. `Episode.token_ids` gives whole prompts.
    """

    shared: int = 0
    """How many ids the prompt shares with the start of the previous turn's prompt and output."""
    prompt_ids: tuple[int, ...] | None = None
    """The rest of the prompt, which follows the shared ids."""
    output_ids: tuple[int, ...] | None = None
    """The ids that the model sampled."""
    logprobs: tuple[float, ...] | None = None
    """The log probability of each of the `output_ids`."""


class WeightSpan(Struct, frozen=True):
    """The ids from `start` up to `end` were sampled with this version of the weights."""

    version: int | str
    start: int
    end: int


class Setup:
    """The model, parameters and tools of a request.

    Turns share one, and a stored turn holds only its `id`. `options` are whatever else shaped the
    request's body and is not the default. Only a run's store keeps them.
    """

    def __init__(
        self,
        *,
        model: str | None,
        protocol: str,
        dialect: str | None,
        params: Json,
        tools: Sequence[ToolSpec],
        options: Json | None = None,
        id: str = "",
    ):
        self.model = model
        self.protocol = protocol
        self.dialect = dialect
        self.params = params
        self.tools = tuple(tools)
        self.options = options or {}
        self.id = id or self._digest()

    def _digest(self) -> str:
        encoded = msgspec.json.encode(self.to_dict() | self.options, order="sorted")
        return hashlib.sha256(encoded).hexdigest()[:16]

    def to_dict(self, *, with_tools: bool = True) -> Json:
        data: Json = {
            "model": self.model,
            "protocol": self.protocol,
            "dialect": self.dialect,
            "params": self.params,
        }
        if with_tools:
            data["tools"] = to_plain(self.tools)
        return data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Setup) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Setup({self.id})"


class Turn(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The facts about one reply of a model: who wrote it, why it stopped and what it cost."""

    model: str | None
    """The model that answered. It is `None` in an import that names none."""
    stop_reason: StopReason
    """Why the reply ended, in the same words for every provider."""
    usage: Usage
    """The tokens and the cost of the attempt that succeeded."""
    setup: Setup | None = None
    """The request's `model`, `protocol`, `dialect`, `params` and `tools`. In an episode's JSON, it
    is a key of `setups`.
    """
    provider_stop_reason: str | None = None
    """Why the reply ended, in the provider's own word."""
    replica: str | None = None
    """The server that answered, if the model has several."""
    timing: Timing | None = None
    """How long the request took."""
    prompt_chars: int | None = None
    """The size of the prompt, in characters."""
    body_checksum: int | None = None
    """Internal. A request that is built again is checked against it."""
    context_tokens: int | None = None
    """An estimate of the prompt's size, where a provider's own tools made it bill more input."""
    output_chars: int | None = None
    """The size of the reply without its reasoning, in characters."""
    reasoning_chars: int | None = None
    """The size of the reasoning, in characters."""
    retries: int = 0
    """How many attempts failed before this one."""
    discarded: Usage | None = None
    """The usage of the attempts that were thrown away."""
    cost_is_estimate: bool = False
    """Whether a part of the cost is a guess."""
    service_tier: str | None = None
    """How the request was served and priced, such as `"flex"`, if not in the usual way."""
    commentary: tuple[str, ...] = ()
    """Internal. The stretches of the text that `Message.final_text` leaves out."""
    document_texts: dict[str, str | None] | None = None
    """Internal. The PDFs that the model read as text, by digest. A value is None if an earlier turn
    has the text.
    """
    provider_calls: tuple[ProviderCall, ...] = ()
    """The calls that the provider ran itself, each with a `name`, `arguments` and a `result`."""
    refused_calls: tuple[ToolCall, ...] = ()
    """The calls that the model wrote before it refused. They never run."""
    repairs: tuple[str, ...] = ()
    """The names of the repairs that made the reply readable."""
    raw_text: str | None = None
    """The text as the model wrote it, if the reply was flawed and had to be repaired."""
    raw_reply: str | None = None
    """The reply as the server sent it, if the model has `record_raw=True`."""
    tokens: Tokens | None = None
    """The token ids, if they were recorded."""
    ids_digest: str | None = None
    """Internal. Stands for the conversation that the ids encode, if ids were sent."""
    weight_versions: tuple[WeightSpan, ...] = ()
    """Internal. Which weights sampled which of the output's ids."""
    logprobs_from: LogprobsFrom | None = None
    """Whether the logprobs were taken before or after the temperature was applied."""
    fallback: bool = False
    """Whether a fallback answered in place of the model that was asked."""
    masked: str | None = None
    """Internal. Why an imported turn must not be trained on."""
    reasoning_withheld: bool = False
    """Internal. Whether an imported turn's reasoning is only a summary, or hidden."""


class Native(Struct, frozen=True):
    """What a provider needs back, such as signed reasoning. It is sent only to its origin."""

    origin: str
    data: Any


class Message(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, tag="message"):
    """One message of a conversation. It has the same form for every provider, and cannot be
    changed.
    """

    role: Role
    """Who the message is from. A tool's result has the role `tool`."""
    content: Content = ""
    """A string, or a tuple of `Text`, `Image` and `Document`."""
    reasoning: str = ""
    """What the model thought before it replied, as far as the provider shows it."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The calls that an assistant's message makes."""
    tool_call_id: str | None = None
    """The id of the call that a result answers."""
    name: str | None = None
    """The name of the tool that gave a result."""
    is_error: bool = False
    """Whether a result reports an error."""
    ran_with: Json | None = None
    """The arguments that a result's call ran with, if a hook or an approval changed them."""
    cached: bool | None = None
    """Whether a cacheable tool's result came from the tool cache."""
    injected: str | None = None
    """Why the runtime wrote this message itself, if it did. For example, the result of a call that
    was invalid or refused has `"not_run"`.
    """
    native: Native | None = None
    """What the provider needs back, such as signed reasoning. No other model is sent it."""
    turn: Turn | None = None
    """The facts about an assistant's reply, such as its usage and why it stopped."""

    @property
    def text(self) -> str:
        """The content without its images and PDFs."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def final_text(self) -> str:
        """The text without what a model said on the way to its answer, as before a search."""
        if not (self.turn and self.turn.commentary):
            return self.text
        text = self.text
        for stretch in self.turn.commentary:
            text = text.replace(stretch.strip(), "", 1)
        return text.strip()

    @property
    def images(self) -> list[Image]:
        """The images in the content."""
        if isinstance(self.content, str):
            return []
        return [part for part in self.content if isinstance(part, Image)]

    @property
    def documents(self) -> list[Document]:
        """The PDFs in the content."""
        return [part for part in self.media if isinstance(part, Document)]

    @property
    def media(self) -> list[Image | Document]:
        """Internal. The images and PDFs, in order."""
        if isinstance(self.content, str):
            return []
        return [part for part in self.content if not isinstance(part, Text)]

    def to_dict(self) -> Json:
        """The message as JSON data."""
        always: Json = {"role": self.role, "content": ""}
        if self.role == "assistant":
            always = {"role": self.role, "reasoning": "", "content": "", "tool_calls": []}
        elif self.role == "tool":
            always = {
                "role": self.role,
                "tool_call_id": None,
                "name": None,
                "content": "",
                "is_error": False,
            }
        data: Json = always | to_plain(self)
        del data["type"]
        return data


def trimmed_around_reasoning(reply: Message) -> Message:
    """Without the line breaks that a server's parser leaves, and a chat template writes again."""
    if not (reply.reasoning and isinstance(reply.content, str)):
        return reply
    text = reply.content.lstrip("\n")
    return msgspec.structs.replace(reply, content=text, reasoning=reply.reasoning.strip("\n"))


def to_plain(record: object) -> Any:
    """A record as the dicts and lists that its JSON would load as."""
    return msgspec.json.decode(msgspec.json.encode(record, enc_hook=lambda setup: setup.id))


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which no request or store can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
