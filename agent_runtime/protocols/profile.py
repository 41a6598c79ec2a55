"""What a provider or model demands, as one row of data."""

from typing import Any, Literal

from msgspec import Struct

from agent_runtime.messages import Json, LogprobsFrom

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
ProtocolName = Literal["chat", "responses", "messages", "completions"]


class Profile(Struct, frozen=True, kw_only=True):
    """These are the keys of a model's `profile`, which says what a provider or a model demands.

    The defaults below hold where `models/profiles.toml` has no rule for the model.
    """

    # Where and how to connect
    protocol: ProtocolName = "chat"
    """The protocol to speak unless the model is given one."""
    base_url: str = ""
    """The address to use unless the model is given one."""
    base_url_env: str = ""
    """An environment variable that overrides the provider's usual address."""
    base_path: str = "/v1"
    """The path that is added to an address which is only a host."""
    api_key_env: str = ""
    """The environment variable that holds the key."""
    needs_key: bool = False
    """Whether the default address needs a key."""
    key_headers: tuple[str, ...] = ("Authorization",)
    """The headers that carry the key. In `Authorization` it follows `Bearer`. An SDK ignores
    this."""
    headers: dict[str, str] = {}
    """Further headers for each request. An SDK ignores them."""
    transport: Literal["http", "openai", "azure", "anthropic", "local"] = "http"
    """What sends the requests: plain HTTP, an official SDK, or the local engine."""
    price_provider: str = ""
    """The provider's id in the `genai-prices` package."""

    # Parameters
    defaults: Json = {}
    """Sampling parameters, `max_tokens`, `stop` and `reasoning` that apply unless you set them."""
    body: Json = {}
    """Fields to add to every request."""
    stream_body: Json = {}
    """Fields to add to every streamed request."""
    renames: dict[str, str] = {}
    """The provider's names for sampling parameters."""
    refuses: tuple[str, ...] = ()
    """Parameters to leave out. It may also hold `tool_choice:required`, `tool_choice:named` and
    `tool_choice:none`."""
    refuses_while_reasoning: tuple[str, ...] = ()
    """Parameters to leave out while the model reasons."""
    refuses_with_budget: tuple[str, ...] = ()
    """Parameters to leave out when a reasoning budget is sent."""

    # Switching reasoning
    reasons_by_default: bool = False
    """Whether the model reasons when `reasoning` is not set."""
    reasoning_default: Json = {}
    """Fields to send when `reasoning` is not set."""
    reasoning_off: Json = {}
    """Fields that switch reasoning off. It is empty if there is no such switch."""
    reasoning_effort: Json = {}
    """Fields that set an effort, with `"$effort"` in the place of its value."""
    reasoning_budget: Json = {}
    """Fields that set a budget, with `"$budget"` in the place of its value."""
    efforts: tuple[Effort, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")
    """The efforts that the model takes, lowest first."""
    min_budget: int = 1
    """The smallest reasoning budget that the model takes, in tokens."""
    budget_within_max_tokens: bool = False
    """Whether a reasoning budget must be below `max_tokens`."""
    tools_forbid_reasoning: bool = False
    """Whether reasoning must be off in a request that has tools."""
    reasoning_needs_stream: bool = False
    """Whether the model reasons only in a streamed reply."""

    # Reading reasoning and sending it back
    starts_in_reasoning: bool = False
    """Whether the chat template opens the think block, so that a reply starts inside it."""
    think_tag: str = "think"
    """The name of the tag around reasoning in a reply's text."""
    reasoning_replay: Literal["echo", "none", "reasoning_content", "reasoning", "parts"] = "echo"
    """The field in which protocol `chat` sends reasoning back. `echo` uses the one that it came
    in."""
    reasoning_placeholder: str | None = None
    """What to send as the reasoning of a turn that had none."""
    trims_around_reasoning: bool = False
    """Whether protocol `chat` leaves out the line breaks around reasoning when it sends a turn
    back."""
    signed_reasoning_only: bool = False
    """Whether reasoning is sent back only if it is signed."""
    binds_reasoning: bool = False
    """Whether signed reasoning is valid only after an unchanged history."""
    foreign_call_fields: Json = {}
    """Fields to add to calls that another model made."""

    # Tools and history
    dialect: str = ""
    """The dialect to use unless the model is given one."""
    dialect_body: Json = {}
    """Fields to add to every request that uses a dialect."""
    result_template: str = ""
    """If it is set, tool results are sent as a user's message of this form, with `{result}` in
    it."""
    call_id_pattern: str = r"[\s\S]{1,64}"
    """A regular expression for the call ids that the model takes. Other ids are sent as nine
    letters and digits."""
    strict_schemas: Literal["none", "openai", "anthropic"] = "openai"
    """Whose subset of JSON Schema a strict schema is rewritten to."""
    one_system_message: bool = False
    """Whether later system messages must be sent as the user's."""
    refuses_user_after_tool: bool = False
    """Whether a short assistant message must stand between a tool result and a user's message."""

    # PDFs and images
    max_pdf_bytes: int = 0
    """How many bytes of PDFs, in base64, a request may hold. With 0, every PDF is sent as text."""
    max_image_side: int = 0
    """An image with a side of more pixels is scaled down. With 0, no image is."""
    max_image_bytes: int = 0
    """With `max_image_side`, an image of more bytes in base64 is scaled down too."""
    media_converter: str = ""
    """The module that turns PDFs into text and scales images. It has `pdf_text(data)` and
    `smaller_image(data, max_side, max_bytes)`. Name your own to add OCR."""

    # What the provider does itself
    provider_tools: dict[str, dict[str, list[Any]]] = {}
    """For each of the provider's own tools, the lists to add to the body, such as `tools`."""
    enforces_answers: Literal[
        "never", "without_tools_or_reasoning", "without_tools", "without_provider_tools", "always"
    ] = "never"
    """When the provider is asked to enforce the schema of an agent's answer."""
    cache_mark: Json = {}
    """The fields that mark the end of a prefix to cache. It is empty if there are none."""

    # Replies
    cumulative_reasoning: bool = False
    """Whether streamed `reasoning_details` may repeat all the text so far."""
    hides_length_stop: bool = False
    """Whether a reply that used all of `max_tokens` counts as cut, whatever the server says."""
    retry_codes: tuple[str, ...] = ()
    """Error codes that are retried here, though they are fatal elsewhere."""
    token_ids_body: Json = {}
    """The fields that ask for token ids under `record_tokens`."""
    token_ids_need_whole_reply: bool = False
    """Whether token ids come only in a reply that is not streamed."""
    token_route: Literal["vllm", "sglang", "llamacpp"] = "vllm"
    """Which server's API takes token ids, for a model with a `tokenizer`."""
    logprobs_from: LogprobsFrom | None = None
    """Whether the server reports logprobs from before or after it applies the temperature."""
    adds_bos: bool = True
    """Whether the server adds the first token itself on protocol `completions`."""
