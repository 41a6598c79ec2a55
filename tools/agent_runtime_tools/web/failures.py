"""The two ways in which a URL or a query fails: by itself, or because what it needs is down."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from agent_runtime import ToolUnavailableError
from agent_runtime.support.phrases import one_line

T = TypeVar("T")

MAX_REASON_CHARS = 400


class Failure(Exception):
    """One URL or query failed, and the model is told why.

    A `passing` failure may be gone at the next attempt, and so is not cached.
    """

    def __init__(self, reason: str, *, passing: bool = False) -> None:
        super().__init__(one_line(reason, MAX_REASON_CHARS))
        self.passing = passing


class Unreached(Failure):
    """Nothing answered. This machine may be the one that is cut off."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, passing=True)


class Outage(ToolUnavailableError):
    """A service, its key or the network failed. The model never hears of it."""

    def __init__(self, reason: str, *, retryable: bool = True, retry_after: float = 0.0) -> None:
        super().__init__(one_line(reason, MAX_REASON_CHARS), retryable=retryable)
        self.retry_after = retry_after


class ServerFault(Outage):
    """A service broke on a request. It may be down, or choke on this one query."""


async def each(jobs: Iterable[Awaitable[T]]) -> list[T | Failure]:
    """Runs the jobs at once. Any other error is raised as it is; a task group would wrap it."""
    outcomes: list[T | Failure] = []
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, Failure):
            raise outcome
        outcomes.append(outcome)
    return outcomes
