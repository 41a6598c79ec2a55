"""How much an episode may use."""

from dataclasses import dataclass

from agent_runtime.errors import OptionError
from agent_runtime.support.declared_options import (
    Count,
    CountFromZero,
    Options,
    Positive,
    SwitchOrText,
)

LAST_TURN_PROMPT = (
    "You have reached a limit and can call no more tools. Give your best final answer now."
)
_ON_TURNS = ("max_turns", "max_total_turns", "max_repeats")


@dataclass(frozen=True, kw_only=True, eq=False)
class Limits(Options):
    max_turns: Count | None = 100
    """The most replies of the model to one message of the user."""
    max_total_turns: Count | None = None
    """The most replies in one episode, over all of the user's messages."""
    max_total_tokens: Count | None = None
    """The most tokens for one episode, input and output, including its sub-agents and summaries. If
    a server reports no usage, four characters count as a token.
    """
    max_cost: Positive | None = None
    """The most US dollars that one episode may spend on language models, whose prices must be
    known. What tools' services charge, as for searches or embeddings, is not counted."""
    max_seconds: Positive | None = None
    """The most seconds for one episode. Whatever is running then is interrupted."""
    max_repeats: CountFromZero | None = 8
    """End an episode that makes the same calls with the same results this many times. 0 switches
    the check off.
    """
    last_turn: SwitchOrText | None = None
    """At a limit, ask the model once more for an answer, with calls forbidden. In Python or
    agent.toml, a string is the wording of that request.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_repeats in (1, 2):
            problem = "must be 3 or more, to leave room for a nudge, or 0 for no limit"
            raise OptionError("max_repeats", problem)

    @property
    def last_turn_prompt(self) -> str | None:
        """What to ask the model at a limit, if anything."""
        if self.last_turn is True:
            return LAST_TURN_PROMPT
        return self.last_turn or None

    def last_prompt_at(self, limit: str, *, of_subagent: bool) -> str | None:
        """The same for one limit. A limit on spending or time is never passed unasked."""
        if self.last_turn is None and of_subagent and limit in _ON_TURNS:
            return LAST_TURN_PROMPT
        return self.last_turn_prompt
