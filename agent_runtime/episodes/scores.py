"""What a scorer says of an episode."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import force_setattr

from agent_runtime.messages import Usage

ENVIRONMENT = "Environment.score"  # as a scorer. No other can have this name.


class Criterion(Struct, frozen=True):
    """One criterion that a judge was given, with its verdict on one episode."""

    text: str
    """What the answer should do, or a fault to look for."""
    weight: float = 1.0
    """What meeting the criterion adds. It is below 0 for a fault."""
    groups: tuple[str, ...] = ()
    """The groups under which a report counts the criterion."""
    met: bool | None = None
    """The verdict, or `None` while there is none."""
    reason: str | None = None
    """The judge's reason for the verdict."""


class Score(Struct, frozen=True):
    """One scorer's verdict on one episode: a `value`, a `label` such as "gave up", or both.

    Return one from your scorer to say more than a number. Stored scores are in
    `episode.score_details`.
    """

    value: float | None = None
    """The score, usually from 0 to 1. It is `None` after an error, or if there is only a label."""
    explanation: str | None = None
    """Why the episode got this score, such as what was read or the judge's reasoning."""
    error: str | None = None
    """Why the scorer failed. Such a score has no value and no label, and is tried again when you
    repeat the command."""
    usage: Usage | None = None
    """What scoring used and cost, if it asked a model."""
    unreadable: bool = False
    """Whether the answer, or a judge's verdict, could not be read. Reports count these apart."""
    scorer: str | None = None
    """The scorer that gave the score, if the score has another name. The runtime sets it."""
    label: str | None = None
    """A short name for what happened, which reports count and conditions can select."""
    turns: Sequence[int | str] = ()
    """The turns that show it, counted from 1. `"CALL_ID/2"` is the second turn of the sub-agent
    that the call with this id started. Citing a turn that does not exist is an error."""
    criteria: Sequence[Criterion] = ()
    """A judge's verdict on each criterion, with its `text`, `weight`, `groups`, whether it was
    `met`, and the `reason`."""

    def __post_init__(self) -> None:
        # So that a score equals itself after it was stored.
        is_one = isinstance(self.turns, int | str)
        force_setattr(self, "turns", (self.turns,) if is_one else tuple(self.turns))
        force_setattr(self, "criteria", tuple(self.criteria))


def given_by(scorers: Collection[str], scores: Mapping[str, Score]) -> dict[str, Score]:
    return {name: score for name, score in scores.items() if (score.scorer or name) in scorers}
