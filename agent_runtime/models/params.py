"""The parameters of a request, and how they are checked and layered."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypedDict, cast, get_args, get_type_hints

from msgspec import Meta

from agent_runtime.errors import OptionError, UsageError
from agent_runtime.messages import Json
from agent_runtime.protocols.profile import Effort
from agent_runtime.support.declared_options import Count, ReadWith, checked_value
from agent_runtime.support.options import (
    check_keys,
    described,
    merge,
    plain_number,
    without_none,
)

Reasoning = Literal["off", "on", "minimal", "low", "medium", "high", "xhigh", "max"] | int


def _read_reasoning(value: object, name: str) -> object:
    value = plain_number(value)
    word = str(value).lower()
    if word in ("off", "none", "false", "0"):
        return "off"
    if word in ("on", "true"):
        return "on"
    if word in get_args(Effort):
        return word
    try:
        return checked_value(name, value, Count)
    except OptionError:
        efforts = ", ".join(get_args(Effort))
        problem = f"is off, on, {efforts} or a number of tokens, not {described(value)}"
        raise OptionError(name, problem) from None


def _read_texts(value: object, name: str) -> object:
    return checked_value(name, [value] if isinstance(value, str) else value, list[str])


def _read_key(value: object, name: str) -> object:
    if not isinstance(value, str):  # the usual error would quote it
        raise OptionError(name, f"must be text, not {type(value).__name__}")
    return value


def read_private_table(value: object, name: str) -> Json:
    """Reads an option that is a mapping which may hold a key."""
    if not isinstance(value, Mapping):  # the usual error would quote it
        raise OptionError(name, f"must be a mapping, such as a dict, not {type(value).__name__}")
    return cast(Json, checked_value(name, value, dict[str, Any]))


def _read_headers(value: object, name: str) -> object:
    headers = checked_value(name, read_private_table(value, name), dict[str, str | None])
    return {header.lower(): text for header, text in headers.items()}


class Params(TypedDict, total=False):
    """The parameters of a request. They override the model's, which override the profile's.

    None unsets what the model set.
    """

    temperature: Annotated[float, Meta(ge=0)] | None
    """How randomly to sample, from 0 up. The default is the server's."""
    top_p: Annotated[float, Meta(ge=0, le=1)] | None
    """Sample only from the likeliest tokens that make up this share, from 0 to 1."""
    top_k: int | None
    """Sample only from this many of the likeliest tokens."""
    max_tokens: Count | None
    """The most tokens in one reply."""
    seed: int | None
    """A seed for sampling, where the provider takes one."""
    stop: Annotated[str | list[str] | None, ReadWith(_read_texts)]
    """Text that ends a reply, and is left out of it."""
    presence_penalty: float | None
    """Makes tokens that have already appeared less likely."""
    frequency_penalty: float | None
    """Makes tokens less likely the more often they have appeared."""
    reasoning: Annotated[Reasoning | None, ReadWith(_read_reasoning)]
    """How much the model reasons: `off`, `on`, an effort (`minimal`, `low`, `medium`, `high`,
    `xhigh`, `max`) or a budget in tokens. The default is the model's own."""
    tool_choice: str | None
    """Whether the model calls a tool: `auto`, `none`, `required` or a tool's name. In an episode, a
    call is forced on the first turn only."""
    parallel_tool_calls: bool | None
    """False asks for at most one call in a turn."""
    provider_tools: Annotated[str | list[str] | None, ReadWith(_read_texts)]
    """Tools that the provider runs itself, to offer beside yours: `web_search`, `code_execution` or
    `web_fetch`."""
    extra_body: Annotated[dict[str, Any], ReadWith(read_private_table)]
    """A JSON object to merge into each request's body. A null at its top level removes a field. Its
    `tools` are added to yours, or add fields to the tool of the same name."""
    extra_headers: Annotated[dict[str, str | None], ReadWith(_read_headers)]
    """Further HTTP headers for each request."""
    api_key: Annotated[str | None, ReadWith(_read_key)]
    """The key itself, which overrides the environment variable."""


SECRET_PARAMS = ("api_key", "extra_headers")
SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "seed",
    "stop",
    "presence_penalty",
    "frequency_penalty",
)
_FOR_ONE_PROVIDER = (*SECRET_PARAMS, "extra_body")


def check_params(given: Mapping[str, Any], where: str, *, beside: Iterable[str] = ()) -> Params:
    """The parameters as they are kept. `beside` are keywords that a misspelt one may stand for."""
    if not isinstance(given, Mapping):
        raise UsageError(f"{where}: expected a dict of parameters, not {type(given).__name__}")
    if not given:
        return {}
    check_keys(given, (*Params.__annotations__, *beside), where)
    try:
        return cast(Params, checked_values(given, Params))
    except OptionError as error:
        raise UsageError(f"{where}: {error}") from None


def checked_values(given: Mapping[str, Any], declaration: type) -> Json:
    """Each value as the TypedDict `declaration` has it. Raises OptionError."""
    hints = hints_of(declaration)
    checked = {}
    for name, value in given.items():
        if value is None and name in ("extra_body", "extra_headers"):
            continue
        value = checked_value(name, value, hints[name])
        if name in SAMPLING and isinstance(value, float) and not math.isfinite(value):
            raise OptionError(name, f"must be a finite number, not {value}")  # JSON has no others
        checked[name] = value
    return checked


@functools.cache
def hints_of(declaration: type) -> dict[str, Any]:
    return get_type_hints(declaration, include_extras=True)


def layered(*layers: Mapping[str, Any]) -> Params:
    """The layers as one, in which a later one beats an earlier one."""
    params: Json = {}
    for layer in layers:
        params = merge(params, layer)
    return cast(Params, without_none(params))


def forces_call(tool_choice: str | None) -> bool:
    return tool_choice not in (None, "auto", "none")


def for_any_provider(params: Mapping[str, Any]) -> Json:
    """The parameters without the key and the extras, which were meant for one provider."""
    return {name: value for name, value in params.items() if name not in _FOR_ONE_PROVIDER}
