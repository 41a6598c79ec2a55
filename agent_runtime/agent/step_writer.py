"""Writes an episode's steps, and passes them on to whoever stores or watches them."""

import functools
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from msgspec import Struct

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import ChildStep, Step
from agent_runtime.events import AgentEvent, MessageAdded, SubAgentEvent
from agent_runtime.messages import Message


class Finished(Struct, frozen=True):
    """The last event of `Agent.stream`."""

    episode: Episode
    """The episode, as `Agent.run` would have returned it."""


Event = AgentEvent | SubAgentEvent | Finished
"""The type of everything that `Agent.stream` yields. Later releases may add kinds of event."""
Listener = Callable[[Event], Awaitable[object]]


class Recorder(Protocol):
    """Stores one episode's steps."""

    def record(self, step: Step) -> Awaitable[object]:
        """Takes a step at once. The result is ready when the step is stored.

        Steps that are taken with no wait between them are stored together.
        """

    def checkpoint(self) -> None:
        """Called before new work starts. It may raise Halt, which loses nothing."""


class StepWriter:
    def __init__(
        self,
        episode: EpisodeProgress,
        recorder: Recorder | None = None,
        listener: Listener | None = None,
    ) -> None:
        self.episode = episode
        self.listener = listener
        self.path: tuple[str, ...] = ()  # the calls that lead from the outermost episode here
        self.is_stored = recorder is not None
        self._recorder = recorder
        self.restart_clock()

    @property
    def root(self) -> "StepWriter":
        """The writer of the outermost episode."""
        return self

    def restart_clock(self) -> None:
        """Goes on from the episode's `seconds`, leaving out the time since they were set."""
        self._started = time.monotonic() - self.episode.seconds

    def checkpoint(self) -> None:
        if self._recorder:
            self._recorder.checkpoint()

    def write(self, step: Step) -> Awaitable[object] | None:
        """Appends a step without waiting. It is stored no later than the next one."""
        self.episode.seconds = time.monotonic() - self._started
        return self._append(step)

    def _append(self, step: Step) -> Awaitable[object] | None:
        self.episode.append(step)
        return self._recorder.record(step) if self._recorder else None

    async def record(self, *steps: Step) -> None:
        """Appends the steps, and waits until they are stored: all of them, or none."""
        stored = None
        for step in steps:
            stored = self.write(step)
        if stored:
            await stored
        if self.listener:
            await self.announce(steps)

    async def announce(self, steps: Iterable[Step]) -> None:
        """Tells the listener of steps that are stored."""
        if self.listener:
            for step in steps:
                if isinstance(step, Message):
                    await self.listener(MessageAdded(step))


class SubAgentWriter(StepWriter):
    """Writes a sub-agent's steps into its caller's log, which appends them to both episodes."""

    def __init__(self, caller: StepWriter, call_id: str) -> None:
        super().__init__(caller.episode.child(call_id))
        self.path = (*caller.path, call_id)
        self._caller = caller
        if self.root.listener:
            name = next(call.name for call in caller.episode.pending_calls if call.id == call_id)
            self.listener = functools.partial(_pass_on, self.root.listener, name, self.path)

    @property
    def root(self) -> StepWriter:
        return self._caller.root

    def checkpoint(self) -> None:
        self._caller.checkpoint()

    def _append(self, step: Step) -> Awaitable[object] | None:
        return self._caller.write(ChildStep(self.path[-1], step, self.episode.seconds))


async def _pass_on(listener: Listener, name: str, path: tuple[str, ...], event: Event) -> None:
    assert not isinstance(event, SubAgentEvent | Finished)
    await listener(SubAgentEvent(name, path, event))
