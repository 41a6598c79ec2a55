"""Says in plain words why an episode ended at a limit."""

from agent_runtime.episodes.episode import Episode

_MEANINGS = {
    "length": "a reply was cut off by --max-tokens, or by the server's own limit",
    "invalid_answer": "the answer was still not accepted after its corrections",
    "context_overflow": "the conversation no longer fits the model's context",
    "max_repeats": "the model kept making the same call",
    "repetition": "the server stopped a reply that kept repeating itself",
}


def limit_text(episode: Episode) -> str:
    reason = str(episode.stop_reason)
    detail = episode.error or _MEANINGS.get(reason)
    return f"{reason} ({detail})" if detail else reason
