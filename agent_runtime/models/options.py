"""The options of a model. Python, agent.toml and the flags all read this one declaration."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, cast

from agent_runtime.dialects import Dialect, get_dialect
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.models.endpoint import BaseUrl
from agent_runtime.models.params import Params, check_params, checked_values, read_private_table
from agent_runtime.models.prices import Prices
from agent_runtime.models.transports.base import Timeouts
from agent_runtime.protocols.profile import ProtocolName
from agent_runtime.support.declared_options import Count, CountFromZero, Positive, ReadWith
from agent_runtime.support.options import check_keys, described


def _read_base_url(value: object, name: str) -> object:
    if not value:  # as from an unset variable
        raise OptionError(name, "is empty; for the provider's own address, leave it out")
    entries = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(entry, str | Mapping) for entry in entries):
        raise OptionError(name, "must be a URL, or a list of URLs or of dicts with url and name")
    return value


def _read_dialect(value: object, name: str) -> object:
    if isinstance(value, str):
        return get_dialect(value) if value else ""
    if not isinstance(value, Dialect):
        raise OptionError(name, f"must be a name or a Dialect, not {described(value)}")
    return value


def _read_source(value: object, name: str) -> object:
    if not isinstance(value, str | os.PathLike):
        raise OptionError(name, f"must be a path or a model's name, not {described(value)}")
    return value


def _table_of(record: type) -> ReadWith:
    """Marks an option that is a mapping with the fields of a Struct."""

    def read(value: object, name: str) -> object:
        if not isinstance(value, Mapping):
            raise UsageError(f"{name}: expected a table of settings, not {described(value)}")
        check_keys(value, record.__annotations__, name)
        try:
            table = checked_values(value, record)
            record(**table)
        except OptionError as error:
            raise OptionError(f"{name}.{error.option}", error.problem) from None
        except TypeError as error:  # a field is missing
            raise UsageError(f"{name}: {error}") from None
        return table

    return ReadWith(read)


class ModelOptions(Params, total=False):
    """The keywords of `Model`: its own options, and defaults for every request's parameters."""

    base_url: Annotated[BaseUrl | None, ReadWith(_read_base_url)]
    """The server's address, such as `http://localhost:8000/v1`, if it is not the provider's usual
    one. Give several to spread episodes over replicas of the model."""
    api_key_env: str | None
    """The environment variable that holds the key, if it is not the provider's usual one. A
    variable that you name must be set."""
    client: Any
    """An async client of the `openai` or `anthropic` package, such as Bedrock's or Vertex's. It
    brings its own address and credentials, so `api_key` is not used."""
    protocol: ProtocolName | None
    """The API to speak: `chat`, `responses`, `messages` or `completions`. The default is the
    provider's own, or else `chat`."""
    dialect: Annotated[str | Dialect | None, ReadWith(_read_dialect)]
    """Describe the tools in the prompt and read calls from the text, in a model family's form such
    as `hermes` or `qwen_xml`. Use it if the server has no tool support. An empty name switches a
    model's default dialect off."""
    chat_template: Annotated[str | os.PathLike[str] | None, ReadWith(_read_source)]
    """The template that writes the prompt on protocol `completions`: a `.jinja` file, a model's
    folder or its Hugging Face name. The default is the tokenizer's, or else the model's name."""
    tokenizer: Annotated[str | os.PathLike[str] | None, ReadWith(_read_source)]
    """The model's folder or Hugging Face name. With it, the server is sent token ids, and the
    sampled ids and their logprobs are kept for training."""
    max_sequence_tokens: Count | None
    """With a tokenizer, the most token ids in a prompt and its reply together. A reply is cut
    there. It is a hard limit, and unlike an agent's context window it starts no summary."""
    stream: bool
    """Whether to ask for streamed replies, which is the default."""
    max_retries: CountFromZero
    """How often to try a turn again after a temporary failure (default 8)."""
    timeouts: Annotated[Mapping[str, float] | None, _table_of(Timeouts)]
    """The seconds that one attempt may take, under the keys `connect` (default 20), `first_token`
    (600), `idle` (300) and `total` (3600)."""
    requests_per_minute: Positive | None
    """The most requests to send in a minute, over all replicas."""
    tokens_per_minute: Positive | None
    """The most input and output tokens to use in a minute, over all replicas."""
    prices: Annotated[Mapping[str, float] | None, _table_of(Prices)]
    """US dollars for a million tokens: `input` and `output`, and optionally `cached` and
    `cache_write`. They replace the listed prices."""
    profile: Annotated[Mapping[str, Any] | None, ReadWith(read_private_table)]
    """Replaces rules that the runtime has for this provider or model. Its keys are listed under
    Profile fields, at the end of the reference."""
    record_tokens: bool
    """Ask vLLM, SGLang or llama.cpp for each reply's token ids and logprobs, and keep them."""
    record_raw: bool
    """Keep each reply as the server sent it, in the turn's `raw_reply`."""


# What a model's table in agent.toml may hold.
MODEL_KEYS = frozenset({"name", "fallbacks", *ModelOptions.__annotations__} - {"client"})
_OF_MODEL_ONLY = {*MODEL_KEYS, "client"} - Params.__annotations__.keys()


def check_options(given: Mapping[str, Any]) -> ModelOptions:
    """`Model`'s keywords as they are kept."""
    if misplaced := given.keys() & {"system", "tools"}:
        raise UsageError(f"Model: {min(misplaced)} is an option of Agent")
    check_keys(given, {*MODEL_KEYS, "client"}, "Model")
    return cast(ModelOptions, checked_values(given, ModelOptions))


def check_request_params(given: Mapping[str, Any], where: str) -> Params:
    """The keywords of the method that `where` names, as they are kept."""
    if misplaced := given.keys() & _OF_MODEL_ONLY:
        raise UsageError(f"{where}: {min(misplaced)} is an option of Model, not of one request")
    return check_params(given, where, beside=["tools"])
