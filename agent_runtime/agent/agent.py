"""An agent: a model, its tools, and the rules of its episodes."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, Literal

from agent_runtime.agent.answers import answer_format
from agent_runtime.agent.episode import Episode
from agent_runtime.agent.limits import LAST_TURN_PROMPT, Limits
from agent_runtime.agent.loop import Event, Finished, Loop
from agent_runtime.concurrency import cancel_and_wait, run_sync
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, well_formed
from agent_runtime.models.inputs import Prompt, as_messages
from agent_runtime.models.model import Model, as_model
from agent_runtime.models.params import Params, check_params
from agent_runtime.registry.dispatch import BeforeCall, Dispatcher
from agent_runtime.registry.results import result_message
from agent_runtime.registry.tool import ToolLike, as_tools

STREAM_BUFFER = 64  # events that the loop may be ahead of a slow consumer


class Agent:
    """Holds no state of any episode, so one agent can run many at once. docs/agents.md describes every option."""

    def __init__(
        self,
        model: Model | str = "",
        *,
        tools: Iterable[ToolLike] = (),
        system: str | None = None,
        answer: Literal["text", "tags"] | Any = "text",
        max_turns: int | None = 100,
        max_total_tokens: int | None = None,
        max_cost: float | None = None,
        max_seconds: float | None = None,
        last_turn: bool | str = False,
        before_call: BeforeCall | None = None,
    ) -> None:
        self._options = {name: value for name, value in locals().items() if name not in ("self", "model", "tools")}
        self.model = as_model(model)
        self.tools = tuple(as_tools(tools))
        self.system = system
        self._specs = tuple(tool.spec for tool in self.tools)
        self._dispatcher = Dispatcher(self.tools, before_call)
        self._answer_format = answer_format(answer)
        self._limits = Limits(
            max_turns=max_turns, max_total_tokens=max_total_tokens, max_cost=max_cost, max_seconds=max_seconds
        )
        self._last_turn = LAST_TURN_PROMPT if last_turn is True else last_turn or ""
        if max_cost:
            self.model._require_prices()

    async def run(
        self,
        prompt: Prompt | None = None,
        *,
        episode: Episode | None = None,
        results: Mapping[str, Any] | None = None,
        params: Params | None = None,
    ) -> Episode:
        """Runs a new episode, or continues `episode` in place: with a prompt, with `results` by call id, or as it is.

        A model's failure is not raised; it ends the episode as `failed`.
        """
        episode = episode or Episode()
        opening = self._opening(episode, prompt, results)
        return await Loop(self, episode, check_params(params, "params") if params else {}).run(opening)

    def run_sync(
        self,
        prompt: Prompt | None = None,
        *,
        episode: Episode | None = None,
        results: Mapping[str, Any] | None = None,
        params: Params | None = None,
    ) -> Episode:
        return run_sync(self.run(prompt, episode=episode, results=results, params=params))

    async def stream(
        self,
        prompt: Prompt | None = None,
        *,
        episode: Episode | None = None,
        results: Mapping[str, Any] | None = None,
        params: Params | None = None,
    ) -> AsyncGenerator[Event, None]:
        """`run` as events, the last of which is `Finished`. Closing the stream cancels the episode."""
        episode = episode or Episode()
        opening = self._opening(episode, prompt, results)
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        room = asyncio.Semaphore(STREAM_BUFFER)

        async def listener(event: Event) -> None:
            await room.acquire()
            events.put_nowait(event)

        loop = Loop(self, episode, check_params(params or {}, "params"), listener=listener)
        task = asyncio.create_task(loop.run(opening))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                room.release()
                yield event
            yield Finished(task.result())
        finally:
            await cancel_and_wait(task)

    def __repr__(self) -> str:
        return f"Agent({self.model.name!r}, tools={[tool.name for tool in self.tools]})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Agent, self.model, tools=self.tools, **self._options), ()

    def _with(self, **changes: Any) -> "Agent":
        return Agent(**{"model": self.model, "tools": self.tools, **self._options, **changes})

    def _opening(self, episode: Episode, prompt: Prompt | None, results: Mapping[str, Any] | None) -> list[Message]:
        """The messages that the caller's arguments add to the log before the loop takes over."""
        waiting = {call.id: call for call in episode.pending_calls}
        messages = []
        for id, value in (results or {}).items():
            if id not in waiting:
                raise UsageError(f"no call with id {id!r} is waiting for a result; those that are: {list(waiting)}")
            call, failed = waiting.pop(id), isinstance(value, Exception)
            tool = self._dispatcher.tools.get(call.name)
            size = tool.max_result_chars if tool else None
            messages.append(result_message(call, str(value) if failed else value, is_error=failed, max_chars=size))
        if prompt is None:
            if not episode.messages:
                raise UsageError("give a prompt, or an episode to continue")
            return messages
        new = as_messages(prompt)
        why = "The call has no result: the conversation went on without it."
        messages += [result_message(call, why, is_error=True, injected="no_result") for call in waiting.values()]
        system = "\n\n".join(filter(None, (self.system, self._answer_format.instruction)))
        if system and not episode.messages:
            messages.append(Message("system", well_formed(system)))
        episode.output = None
        return messages + new
