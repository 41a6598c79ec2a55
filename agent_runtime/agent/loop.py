"""The loop. What it does next follows from the log alone, so resuming an episode is running it again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.agent.episode import End, Episode, Step, ToolStarted
from agent_runtime.agent.limits import LIMIT_NAMES
from agent_runtime.errors import ContextOverflowError, ModelError
from agent_runtime.events import MessageAdded, ModelEvent
from agent_runtime.logs import log, log_position
from agent_runtime.messages import Message, ToolCall, Usage
from agent_runtime.models.conversation import Conversation
from agent_runtime.registry.context import EpisodeScope
from agent_runtime.registry.results import result_message

if TYPE_CHECKING:
    from agent_runtime.agent.agent import Agent

MAX_ANSWER_CORRECTIONS = 2
_OUTCOME_UNKNOWN = (
    "The run was interrupted while this tool was running, so its outcome is unknown. "
    "It was not run again. Check whether it took effect before you repeat it."
)


class Finished(Struct, frozen=True):
    """The last event of a stream."""

    episode: Episode


Event = ModelEvent | MessageAdded | Finished


class Recorder(Protocol):
    def record(self, episode: Episode, step: Step) -> Awaitable[object]:
        """Takes a step at once; the result is ready when it is stored. Steps taken together are stored together."""

    def checkpoint(self) -> None:
        """Called before new work starts. It may raise, which leaves the episode unfinished and loses nothing."""


class Loop:
    def __init__(
        self,
        agent: "Agent",
        episode: Episode,
        params: Mapping[str, Any],
        recorder: Recorder | None = None,
        listener: Callable[[Event], Awaitable[object]] | None = None,
    ) -> None:
        self._agent, self._episode, self._recorder, self._listener = agent, episode, recorder, listener
        self._conversation = Conversation(agent.model, agent._specs, params)
        self._forces_call = params.get("tool_choice", agent.model._params.get("tool_choice")) not in (
            None,
            "auto",
            "none",
        )
        self._scope = EpisodeScope(episode.id, episode.task)
        self._clock = time.monotonic() - episode.seconds
        self._unbilled: Usage | None = None

    async def run(self, opening: Sequence[Message] = ()) -> Episode:
        episode = self._episode
        episode.model, episode.tools = self._agent.model.name, self._agent._specs
        position = log_position.set((episode.id, episode.turns))
        try:
            await self._record(*opening)  # all or nothing: half an opening could not be resumed
            if not (transport := self._agent.model._transport).ready:
                await transport.warm_up()
                self._clock = time.monotonic() - episode.seconds  # loading a model is not the episode's time
            end = await self._run_to_end()
            await self._record(replace(end, discarded=self._unbilled))
            log("info", "episode_end", status=end.status, stop_reason=end.stop_reason, error=end.error)
        finally:
            self._conversation.close()
            if self._scope.cleanups:
                await self._scope.close()
            log_position.reset(position)
        return episode

    async def _loop(self) -> End:
        episode, agent = self._episode, self._agent
        while True:
            last_turn_for = next((why for why in episode._injected_since_user if why in LIMIT_NAMES), None)
            if calls := episode.pending_calls:
                if last_turn_for:
                    await self.refuse(calls, "The call was not run: the episode has reached its limit.")
                elif not await self._answer(calls):
                    return End("completed", "tool_calls")
            last = episode.messages[-1]
            if last_turn_for and last.role != "user":
                return End("limit", last_turn_for, self._read_answer(last)[0])
            if last.role == "assistant" and (end := await self._conclude(last)):
                return end
            if not last_turn_for and (limit := agent._limits.reached(episode)):
                if not agent._last_turn:
                    return End("limit", limit)
                await self.add(Message("user", agent._last_turn, injected=limit))
                last_turn_for = limit
            await self._take_turn(may_call=not last_turn_for)

    async def _run_to_end(self) -> End:
        try:
            if (limit := self._agent._limits.max_seconds) and limit > self._episode.seconds:
                deadline = asyncio.timeout(limit - self._episode.seconds)
                try:
                    async with deadline:
                        return await self._loop()
                except TimeoutError:
                    if not deadline.expired():
                        raise
                self._clock = min(self._clock, time.monotonic() - limit)
                self._episode.seconds = max(self._episode.seconds, limit)
                await self.refuse(self._episode.pending_calls, "The call was stopped: the episode ran out of time.")
            return await self._loop()
        except ModelError as error:
            return End("limit" if isinstance(error, ContextOverflowError) else "failed", error.kind, error=str(error))

    async def _take_turn(self, *, may_call: bool) -> None:
        episode = self._episode
        if self._recorder:
            self._recorder.checkpoint()
        # A forced call is forced once; otherwise the model could never answer.
        choice = "auto" if self._forces_call and episode._turns_since_user else None
        log_position.set((episode.id, episode.turns + 1))
        try:
            reply = await self._conversation.generate(episode.messages, self._listener, choice if may_call else "none")
        except BaseException:
            self._unbilled = self._conversation.attempts.discarded
            raise
        if turn := reply.turn:
            log("info", "turn", model=turn.model, stop_reason=turn.stop_reason, calls=len(reply.tool_calls))
        await self.add(episode._with_shared_prefix(reply))

    async def _answer(self, calls: list[ToolCall]) -> bool:
        """Whether every call now has its result."""
        if self._recorder:
            self._recorder.checkpoint()
        if started := self._episode._started_calls:
            await self.refuse([call for call in calls if call.id in started], _OUTCOME_UNKNOWN)
            calls = [call for call in calls if call.id not in started]
        await self._agent._dispatcher.run(calls, self._scope, self)
        return not self._episode.pending_calls

    async def _conclude(self, reply: Message) -> End | None:
        """The end that a reply without calls brings, if any."""
        if reply.turn is None or reply.turn.stop_reason == "pause":
            return None
        answer, correction = self._read_answer(reply)
        if reply.turn.stop_reason != "stop":
            return End("limit", reply.turn.stop_reason, answer or None)
        if not correction:
            return End("completed", "answer", answer)
        if self._episode._injected_since_user.count("invalid_answer") >= MAX_ANSWER_CORRECTIONS:
            return End("limit", "invalid_answer")
        await self.add(Message("user", correction, injected="invalid_answer"))
        return None

    def _read_answer(self, message: Message) -> tuple[str | None, str | None]:
        """The answer, or else what to tell the model."""
        if message.role != "assistant":
            return None, None
        try:
            answer, self._episode.output = self._agent._answer_format.read(message.text)
        except ValueError as error:
            return None, str(error)
        return answer, None

    async def refuse(self, calls: Sequence[ToolCall], why: str) -> None:
        for call in calls:
            await self.add(result_message(call, why, is_error=True, injected="no_result"))

    async def starting(self, call: ToolCall) -> None:
        await self._record(ToolStarted(call.id))

    async def add(self, message: Message) -> None:
        await self._record(message)

    async def _record(self, *steps: Step) -> None:
        episode, stored = self._episode, None
        episode.seconds = time.monotonic() - self._clock
        for step in steps:
            episode._append(step)
            if self._recorder:
                stored = self._recorder.record(episode, step)
        if stored:
            await stored
        if self._listener:
            for step in steps:
                if isinstance(step, Message):
                    await self._listener(MessageAdded(step))
