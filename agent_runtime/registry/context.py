"""What a tool may know about the episode that calls it."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agent_runtime.concurrency import as_async
from agent_runtime.logs import log
from agent_runtime.messages import ToolCall


class EpisodeScope:
    """State that lasts while the loop works on one episode."""

    def __init__(self, episode_id: str, task: Mapping[str, Any] | None = None) -> None:
        self.episode_id = episode_id
        self.task = task
        self.state: dict[str, Any] = {}
        self.cleanups: list[Callable[[], Awaitable[object]]] = []

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as stack:  # runs them all, even through a cancellation
            while self.cleanups:
                stack.push_async_callback(_logging_failure, self.cleanups.pop(0))


async def _logging_failure(cleanup: Callable[[], Awaitable[object]]) -> None:
    try:
        await cleanup()
    except Exception as error:
        log("warning", "cleanup_failed", error=repr(error))


class ToolContext:
    """Annotate a tool's parameter with this class to be given one. The model never sees that parameter."""

    def __init__(self, scope: EpisodeScope, call: ToolCall) -> None:
        self._scope = scope
        self.call = call

    @property
    def episode_id(self) -> str:
        return self._scope.episode_id

    @property
    def task(self) -> Mapping[str, Any] | None:
        """The batch's task, target included."""
        return self._scope.task

    @property
    def state(self) -> dict[str, Any]:
        """Shared by the episode's tools. It is not stored, so it starts empty when an episode is continued."""
        return self._scope.state

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Has a sync or async function called when the loop leaves the episode, however it does; last one first."""
        self._scope.cleanups.append(as_async(cleanup))
