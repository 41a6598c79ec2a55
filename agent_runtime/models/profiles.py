"""Finds a model's profile in the rows of profiles.toml."""

import functools
import os
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.params import SAMPLING, check_params
from agent_runtime.protocols import CODECS
from agent_runtime.protocols.profile import Profile
from agent_runtime.support.options import check_keys, convert, suggestion, without_none

LOCAL_MODELS = {
    "local": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "local:smollm3": "HuggingFaceTB/SmolLM3-3B",
}
NO_MODEL = (
    "name a model, as with --model: provider:name, or with --base-url the name that is served "
    "there. A file such as agent.toml is read only if you name it, as with --config. "
    "'local' needs neither a key nor a server, and downloads 3.4 GB"
)

_ALIASES = {
    "llama.cpp": "llamacpp",
    "aliyun": "dashscope",
    "volcengine": "ark",
    "zai": "glm",
    "moonshot": "kimi",
    "google": "gemini",
}
_REFUSABLE = (
    *SAMPLING,
    "parallel_tool_calls",
    *(f"tool_choice:{k}" for k in ("auto", "none", "required", "named")),
)
# They say where a request goes and which program converts its files, and not what it holds.
_PLUMBING = (
    *("base_url", "base_url_env", "base_path", "api_key_env", "needs_key", "key_headers"),
    *("headers", "transport", "price_provider", "media_converter"),
)
# As in mistral:7b, which names no provider.
_OLLAMA_TAG = re.compile(r"(latest|instruct|text|\d[\d.x]*[bm])\b")


@functools.cache
def _rows() -> list[Json]:
    rows: list[Json] = tomllib.loads(
        resources.files(__package__).joinpath("profiles.toml").read_text("utf-8")
    )["row"]
    return rows


@functools.cache
def providers() -> frozenset[str]:
    return frozenset(name for row in _rows() for name in row["for"].get("provider", ()) if name)


def split_name(name: str, *, has_address: bool) -> tuple[str, str]:
    """The provider, which is "" for a bare base URL, and the name that the server knows."""
    if not isinstance(name, str):
        raise UsageError(
            f"a model's name must be text, such as 'openai:gpt-5.5', not {type(name).__name__}"
        )
    if not name.strip():
        raise UsageError(NO_MODEL)
    prefix, colon, rest = name.partition(":")
    provider = _ALIASES.get(prefix.lower(), prefix.lower())
    names_provider = bool(rest) and provider in providers()
    if has_address and (not names_provider or provider == "local" or _OLLAMA_TAG.match(rest)):
        return "", name
    if name.lower() in LOCAL_MODELS:
        return "local", LOCAL_MODELS[name.lower()]
    if names_provider:
        return provider, rest
    if colon and rest:
        raise UsageError(
            f"unknown provider {prefix!r}, and no base URL is given. "
            f"{suggestion(provider, providers())}"
        )
    raise _unknown_model(name)


def _unknown_model(name: str) -> UsageError:
    advice = "write provider:name, or give its base URL, as with --base-url"
    message = f"unknown model {name!r}: {advice}"
    prefix, _, rest = name.partition("/")
    if rest and _ALIASES.get(prefix, prefix) in providers():
        message += f". Did you mean '{prefix}:{rest}'?"
    return UsageError(message)


def find_profile(
    provider: str,
    model: str,
    protocol: str | None,
    overrides: Mapping[str, Any],
    base_url: object,
    environment: Mapping[str, str] = os.environ,
) -> Profile:
    variable = _fields(provider=provider).get("base_url_env", "")
    facts = {
        "provider": provider,
        "model": model,
        "url": str(base_url or overrides.get("base_url") or environment.get(variable, "")),
    }
    protocol = protocol or overrides.get("protocol") or _fields(**facts).get("protocol", "chat")
    if not isinstance(protocol, str) or protocol not in CODECS:
        raise UsageError(f"unknown protocol {protocol!r}. {suggestion(str(protocol), CODECS)}")
    profile = convert(
        {**_fields(protocol=protocol, **facts), **overrides, "protocol": protocol},
        Profile,
        "profile",
    )
    return _checked(profile) if overrides else profile


def shaping_fields(fields: Json) -> Json:
    """Those of a profile's fields that may shape a request's body."""
    return {name: value for name, value in fields.items() if name not in _PLUMBING}


def _checked(profile: Profile) -> Profile:
    """Refuses what has the right type, but would be ignored or fail later."""
    check_keys(profile.renames, SAMPLING, "profile.renames")
    check_keys(profile.defaults, (*SAMPLING, "reasoning"), "profile.defaults")
    for name in ("refuses", "refuses_while_reasoning", "refuses_with_budget"):
        check_keys(getattr(profile, name), _REFUSABLE, f"profile.{name}")
    for name in ("efforts", "think_tag"):
        if not getattr(profile, name):
            raise UsageError(f"profile.{name} must not be empty")
    if profile.result_template and "{result}" not in profile.result_template:
        raise UsageError(
            "profile.result_template must hold {result}, or the model would never see one"
        )
    try:
        re.compile(profile.call_id_pattern)
    except re.error as error:
        raise UsageError(f"profile.call_id_pattern is not a regular expression: {error}") from None
    return replace(
        profile, defaults=without_none(check_params(profile.defaults, "profile.defaults"))
    )


def _fields(*, provider: str, protocol: str = "", model: str = "", url: str = "") -> Json:
    fields: Json = {}
    for row in _rows():
        if _applies(row["for"], provider, protocol, model, url):
            refuses = [*fields.get("refuses", ()), *row.get("refuses", ())]
            fields |= row | {"refuses": refuses}
    fields.pop("for", None)
    return fields


def _applies(wanted: Json, provider: str, protocol: str, model: str, url: str) -> bool:
    return bool(
        provider in wanted.get("provider", [provider])
        and protocol in wanted.get("protocol", [protocol])
        and re.search(wanted.get("model", ""), model, re.IGNORECASE)
        and not re.search(wanted.get("unless", "(?!)"), model, re.IGNORECASE)
        and re.search(wanted.get("url", ""), url)
    )
