"""What a provider or model demands, as one row of data."""

from typing import Any, Literal

from msgspec import Struct

from agent_runtime.messages import Json, LogprobsFrom

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
ProtocolName = Literal["chat", "responses", "messages", "completions"]


class Profile(Struct, frozen=True, kw_only=True):
    """The fields are described in docs/providers.md, and filled by models/profiles.toml."""

    # Where and how to connect
    protocol: ProtocolName = "chat"
    base_url: str = ""
    base_url_env: str = ""
    base_path: str = "/v1"
    api_key_env: str = ""
    needs_key: bool = False
    key_headers: tuple[str, ...] = ("Authorization",)
    headers: dict[str, str] = {}
    transport: Literal["http", "openai", "azure", "anthropic", "local"] = "http"
    price_provider: str = ""

    # Parameters
    defaults: Json = {}
    body: Json = {}
    stream_body: Json = {}
    renames: dict[str, str] = {}
    refuses: tuple[str, ...] = ()
    refuses_while_reasoning: tuple[str, ...] = ()
    refuses_with_budget: tuple[str, ...] = ()

    # Switching reasoning. An empty fragment means that there is no such switch.
    reasons_by_default: bool = False
    reasoning_default: Json = {}
    reasoning_off: Json = {}
    reasoning_effort: Json = {}
    reasoning_budget: Json = {}
    efforts: tuple[Effort, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")
    min_budget: int = 1
    budget_within_max_tokens: bool = False
    tools_forbid_reasoning: bool = False
    reasoning_needs_stream: bool = False

    # Reading reasoning and sending it back
    starts_in_reasoning: bool = False
    think_tag: str = "think"
    reasoning_replay: Literal["echo", "none", "reasoning_content", "reasoning", "parts"] = "echo"
    reasoning_placeholder: str | None = None
    trims_around_reasoning: bool = False
    signed_reasoning_only: bool = False
    binds_reasoning: bool = False
    foreign_call_fields: Json = {}

    # Tools and history
    dialect: str = ""
    dialect_body: Json = {}
    result_template: str = ""
    call_id_pattern: str = r"[\s\S]{1,64}"
    strict_schemas: Literal["none", "openai", "anthropic"] = "openai"
    one_system_message: bool = False
    refuses_user_after_tool: bool = False

    # PDFs and images. The sizes are of base64.
    max_pdf_bytes: int = 0
    max_image_side: int = 0
    max_image_bytes: int = 0
    media_converter: str = ""

    # What the provider does itself
    provider_tools: dict[str, dict[str, list[Any]]] = {}
    enforces_answers: Literal[
        "never", "without_tools_or_reasoning", "without_tools", "without_provider_tools", "always"
    ] = "never"
    cache_mark: Json = {}

    # Replies
    cumulative_reasoning: bool = False
    hides_length_stop: bool = False
    retry_codes: tuple[str, ...] = ()
    token_ids_body: Json = {}
    token_ids_need_whole_reply: bool = False
    token_route: Literal["vllm", "sglang", "llamacpp"] = "vllm"
    logprobs_from: LogprobsFrom | None = None
    adds_bos: bool = True
