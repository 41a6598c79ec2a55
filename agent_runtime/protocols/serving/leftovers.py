"""Sorts the fields of a request that have no translation by what leaving them out would do."""

from collections.abc import Iterable

from agent_runtime.messages import Json

# They are about billing, caching, logging or delivery, and the reply is the same without them.
_HARMLESS = {
    *("metadata", "client_metadata", "user", "user_id", "safety_identifier", "session_id"),
    *("store", "service_tier", "speed", "prediction", "usage", "diagnostics"),
    *("cache_control", "cache_prompt", "cache_salt", "keep_alive", "prompt_cache_breakpoint"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("include", "include_reasoning", "reasoning.summary", "reasoning.generate_summary"),
    *("context_management", "truncation", "modalities", "max_tool_calls"),
    *("defer_loading", "eager_input_streaming", "caller", "phase"),
}
# Only the server that the client wrote for can do these, and not even it under a dialect.
_FEATURES = (
    *("audio", "container", "logit_bias", "logprobs", "mcp_servers", "prompt", "top_logprobs"),
    *("web_search_options", "tool_choice"),
)
# They steer the reply, or say where it may be made.
_SETTINGS = {
    *("inference_geo", "moderation", "chat_template_kwargs", "structured_outputs", "grammar"),
    *("min_p", "repetition_penalty", "min_tokens", "ignore_eos", "stop_token_ids"),
}
_WISHES = ("verbosity",)  # which a model is free to ignore
_GROUPS = ("reasoning", "text", "output_config")


def features_in(body: Json) -> list[str]:
    """What a back end must be asked for in the client's own words, or not at all."""
    features = [name for name in _FEATURES if body.get(name)]
    if "logprobs" in str(body.get("include")):
        features.append("logprobs")
    return features


def names_in(body: Json) -> list[str]:
    """The fields that say something, with those of a group as `text.verbosity`."""
    names = []
    for name, value in body.items():
        if name in _GROUPS and isinstance(value, dict):
            names += [f"{name}.{inner}" for inner in value]
        elif value not in ([], "") and (value or name not in _FEATURES):
            names.append(name)
    return worth_naming(names)


def worth_naming(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in _HARMLESS]


def settings_among(names: Iterable[str], protocol: str) -> list[str]:
    """Those without which the reply would be another than the one that was asked for.

    An unknown field of Chat is some server's own way to sample or to constrain a reply. The other
    protocols gain fields with each release of their vendors' clients, which must keep working.
    """
    if protocol == "chat":
        return [name for name in names if name not in _WISHES]
    return [name for name in names if name in _SETTINGS]
