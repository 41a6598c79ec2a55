"""Why one URL or query of a call failed."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


class Failure(Exception):
    """Its text goes to the model. A `passing` failure may be gone at the next attempt."""

    def __init__(self, reason: str, *, passing: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(one_line(reason, 400))
        self.passing = passing
        self.retry_after = retry_after


async def each(jobs: Iterable[Awaitable[T]]) -> list[T | Failure]:
    """Runs them at once. Any other error is raised as it is; a task group would wrap it."""
    outcomes: list[T | Failure] = []
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, Failure):
            raise outcome
        outcomes.append(outcome)
    return outcomes


def one_line(text: str, max_chars: int) -> str:
    """Keeps a stranger's text from starting a line of its own."""
    line = " ".join(text.split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"
