"""Notices a model that goes round in circles."""

from collections.abc import Sequence

from agent_runtime.messages import Message

LONGEST_CYCLE = 3  # turns
NUDGE = (
    "You have made the same calls {count} times, with the same results. "
    "Repeating them will not help: try something else, or give your answer."
)

_NO_MATCHES = dict.fromkeys(range(1, LONGEST_CYCLE + 1), 0)


class RepeatWatch:
    """Counts how often the latest turns have come round.

    A call whose result changes, as in polling, is no repeat.
    """

    def __init__(self) -> None:
        self._recent: list[object] = []  # the latest turn first
        # For each length of cycle: how many turns in a row equal the turn one cycle earlier.
        self._matches = _NO_MATCHES
        self.count = 1

    def add(self, reply: Message, results: Sequence[Message]) -> None:
        calls = zip(reply.tool_calls, results, strict=True)
        turn = [(call.name, call.arguments, call.raw, result.content) for call, result in calls]
        if turn in self._recent:
            self._add_repeat(turn)
        else:
            self._matches = _NO_MATCHES
            self.count = 1
        self._recent = [turn, *self._recent[: LONGEST_CYCLE - 1]]

    def _add_repeat(self, turn: object) -> None:
        self._matches = _NO_MATCHES | {
            length: self._matches[length] + 1
            for length, earlier in enumerate(self._recent, 1)
            if turn == earlier
        }
        self.count = 1 + max(matches // length for length, matches in self._matches.items())

    def just_reached(self, count: int) -> bool:
        """Whether the latest turn completed that many rounds."""
        if self.count != count:
            return False
        return any(matches == (count - 1) * length for length, matches in self._matches.items())
