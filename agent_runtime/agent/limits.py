"""How much an episode may use."""

from msgspec import Struct
from msgspec.structs import asdict

from agent_runtime.agent.episode import Episode
from agent_runtime.options import check_positive

LAST_TURN_PROMPT = "You have reached a limit and can call no more tools. Give your best final answer now."


class Limits(Struct, frozen=True, kw_only=True):
    """Turns count from the user's last message; tokens, cost and time over the whole episode."""

    max_turns: int | None
    max_total_tokens: int | None
    max_cost: float | None
    max_seconds: float | None

    def __post_init__(self) -> None:
        check_positive(**asdict(self))

    def reached(self, episode: Episode) -> str | None:
        """The name of a limit that allows no further turn."""
        if self.max_turns and episode._turns_since_user >= self.max_turns:
            return "max_turns"
        if self.max_total_tokens and episode._tokens_spent >= self.max_total_tokens:
            return "max_total_tokens"
        if self.max_cost and (episode.usage.cost or 0) >= self.max_cost:
            return "max_cost"
        if self.max_seconds and episode.seconds >= self.max_seconds:
            return "max_seconds"
        return None


LIMIT_NAMES = Limits.__struct_fields__
