"""Closing what an episode has opened."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.support.concurrency import as_async
from agent_runtime.support.logs import log

Cleanup = Callable[[], object]


class KeptResources:
    """Keeps what an episode's tools have opened, such as a sandbox, from one run to the next.

    It is for an agent without an environment, and for runs that share one event loop.
    """

    def __init__(self) -> None:
        self.resources: dict[str, Any] = {}
        self.cleanups: list[Cleanup] = []
        self._messages_seen = 0

    @contextlib.asynccontextmanager
    async def lent_to(self, episode: EpisodeProgress) -> AsyncIterator[dict[str, Any]]:
        """Closes them wherever they may be out of step with the log, as any other run would."""
        if len(episode.messages) != self._messages_seen:  # another process has continued it
            await self.close()
        try:
            yield self.resources
        finally:
            self._messages_seen = len(episode.messages)
            if episode.pending_calls and episode.status != "waiting":  # a call was interrupted
                await self.close()

    async def close(self) -> None:
        cleanups, self.cleanups = self.cleanups, []
        try:
            await clean_up(cleanups)
        finally:
            resources, self.resources = self.resources, {}
            await clean_up(closers_of(resources.values()))


def closers_of(resources: Iterable[object]) -> list[Cleanup]:
    """The `aclose` or `close` of each resource that has one."""
    closers = []
    for resource in resources:
        close = getattr(resource, "aclose", None) or getattr(resource, "close", None)
        if callable(close):
            closers.append(close)
    return closers


async def clean_up(cleanups: Sequence[Cleanup]) -> None:
    """Runs every one, the last first, even through a cancellation."""
    if not cleanups:
        return
    async with contextlib.AsyncExitStack() as stack:
        for cleanup in cleanups:
            stack.push_async_callback(_logging_failure, cleanup)


async def _logging_failure(cleanup: Cleanup) -> None:
    try:
        await as_async(cleanup)()
    except Exception as error:
        log("warning", "cleanup_failed", error=repr(error))
