"""Runs an OpenEnv server as an Environment. docs/environments.md describes it."""

import asyncio
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from agent_runtime.environments.base import Environment
from agent_runtime.environments.openenv_session import Refusal, Session
from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import ToolError, ToolUnavailableError
from agent_runtime.messages import Json
from agent_runtime.support.logs import log
from agent_runtime.support.masking import masked
from agent_runtime.tools.context import Failure, LostState, ToolContext
from agent_runtime.tools.tool import Tool

__all__ = ["OpenEnv"]

MAX_PAUSE = 2.0  # seconds between requests for a place on a full server

_ABOUT_THE_ACTION = ("VALIDATION_ERROR", "EXECUTION_ERROR")
_ANOTHER_COURSE = "its OpenEnv session (the same seed and actions gave other results)"


class OpenEnv(Environment):
    """An environment that runs on an OpenEnv server. Subclass it, and set `url`.

    Each episode has a session of its own. A task needs only an `id`, and its field `reset` holds
    arguments for the server's `reset`. Unless a `seed` is among them, one is made from the id, so a
    task's rollouts meet the same problem.

    The first observation is the user's first message, or ends the system prompt if the task has a
    prompt. The episode ends when the server says `done`, or when the model answers without a call
    and the task has no script. A message from the server may have 100 MiB.

    `url`, `headers` and `step_timeout` may change before a resume.
    """

    url: str = ""
    """The server's address."""
    headers: Mapping[str, str] = {}
    """Headers for each request, such as `Authorization`."""
    step_timeout: float | None = 600.0
    """The most seconds for the server's answer to one action."""

    replayable = True
    speaks_first = True
    start_timeout = 3600.0
    """The most seconds for opening a session, including the wait for a place on a full server."""

    __may_change__ = (*Environment.__may_change__, "url", "headers", "step_timeout")

    async def start(self) -> None:
        self._session = self.resources["openenv"] = Session(self.url, self.headers)
        schema = await self._session.action_schema()
        first = await self._reset()
        self._opening = self.describe(first["observation"])
        self._course = _digest(self._opening)  # of all that this session has answered
        self._actions: list[Json] = []
        self.state.update(rewards=[], done=bool(first.get("done")), course=self._course)
        offered = await self._mcp_tools() if _takes_tool_calls(schema) else [self._step(schema)]
        self.tools = [*self.tools, *offered]
        if self._opening and ("prompt" in self.task or "messages" in self.task):
            self.instructions = "\n\n".join(filter(None, [self.instructions, self._opening]))

    def describe(self, observation: Json) -> str:
        """Returns the text that the model is shown for an observation. Override it to change that.

        By default it is the observation as JSON, with its `metadata` only if there is nothing else.
        Pictures are not shown as pictures.
        """
        shown = {key: value for key, value in observation.items() if key != "metadata"}
        if "tool_name" in shown and shown.keys() <= {"tool_name", "result", "error"}:
            return _tool_text(shown)
        shown = shown or observation.get("metadata") or {}
        return _as_text(shown) if shown else ""

    async def respond(self, context: ToolContext) -> Any:
        if any(message.role != "system" for message in context.messages):
            return await super().respond(context)
        if self.state["done"]:
            context.end("done")
        return self._opening or "Begin."

    def score(self, episode: Episode) -> Any:
        """Returns `reward`, the sum over the steps, `last_reward`, and whether the server is
        `done`.

        Without any reward, both numbers are 0. For a score of your own, read `state["rewards"]`.
        """
        rewards = [reward for reward in self.state["rewards"] if reward is not None]
        last = rewards[-1] if rewards else 0
        return {"reward": sum(rewards), "last_reward": last, "done": self.state["done"]}

    async def _reset(self) -> Json:
        """Waits while the server is full."""
        seed = int(_digest(self.task.get("id") or self.task)[:7], 16)
        arguments = {"seed": seed, **self.task.get("metadata", {}).get("reset", {})}
        pause = 0.05
        while True:
            await self._session.connect()
            try:
                return await self._session.ask("reset", arguments)
            except Refusal as refusal:
                if refusal.code != "CAPACITY_REACHED":
                    raise
                _warn_of_waiting(type(self).__name__)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE)

    # Tools

    def _step(self, schema: Json) -> Tool:
        async def step(openenv_context: ToolContext, **fields: Any) -> str:
            return await self._act(fields, openenv_context)

        fields = {k: v for k, v in schema.get("properties", {}).items() if k != "metadata"}
        parameters: Json = schema | {"properties": fields}
        description = parameters.pop("description", "Acts in the environment.")
        return Tool(
            "step", description=description, parameters=parameters, function=step, timeout=None
        )

    async def _mcp_tools(self) -> list[Tool]:
        async def call(openenv_context: ToolContext, **arguments: Any) -> str:
            name = openenv_context.call.name
            action = {"type": "call_tool", "tool_name": name, "arguments": arguments}
            return await self._act(action, openenv_context)

        listing = (await self._session.ask("step", {"type": "list_tools"}))["observation"]
        if not listing.get("tools"):
            raise ValueError(f"the server lists no tools: {listing.get('metadata')}")
        return [
            Tool(
                listed["name"],
                description=listed["description"],
                parameters=listed["input_schema"],
                function=call,
                timeout=None,
            )
            for listed in listing["tools"]
        ]

    async def _act(self, action: Json, context: ToolContext) -> str:
        # The runtime compares only the results of the calls that it runs again.
        if self._course != self.state["course"]:
            context.report_lost_state(_ANOTHER_COURSE)
            self._course = self.state["course"]
        try:
            async with asyncio.timeout(self.step_timeout):
                answer = await self._send(action)
        except TimeoutError:
            raise self._failure(f"it did not answer in {self.step_timeout:g} s") from None
        observation = answer["observation"]
        error = observation.get("error") if "tool_name" in observation else None
        if isinstance(error, dict) and error.get("error_type") == "transport_error":
            raise ToolUnavailableError(str(error.get("message")))
        text = self._described(observation)
        self._course = self._continued(self._course, answer)
        self.state["rewards"].append(answer.get("reward"))
        self.state.update(done=bool(answer.get("done")), course=self._course)
        if self.state["done"]:
            context.end("done")
        if error:
            raise ToolError(text)
        return text

    async def _send(self, action: Json) -> Json:
        self._actions.append(action)
        try:
            return await self._session.ask("step", action)
        except Refusal as refusal:
            if refusal.code in _ABOUT_THE_ACTION:
                raise ToolError(str(refusal)) from None
            # OpenEnv 0.10 cannot encode what an action's own validator raises, and hangs up.
            if not (self.replayable and "Unable to serialize unknown type" in str(refusal)):
                raise self._failure(str(refusal)) from None
        self._actions.pop()
        await self._reopen()
        raise ToolError("The environment refused the action as invalid.")

    async def _reopen(self) -> None:
        try:
            course = _digest(self._described((await self._reset())["observation"]))
        except Refusal as refusal:
            raise self._failure(str(refusal)) from None
        for action in self._actions:
            try:
                course = self._continued(course, await self._session.ask("step", action))
            except Refusal:
                continue  # as it was the first time, or else the course differs
        if course != self._course:
            raise LostState(_ANOTHER_COURSE)

    def _continued(self, course: str, answer: Json) -> str:
        text = self._described(answer["observation"])
        return _digest([course, text, answer.get("reward"), answer.get("done")])

    def _described(self, observation: Json) -> str:
        """A fault in `describe` is not the model's."""
        try:
            return self.describe(observation)
        except Exception as error:
            raise self._failure(f"`describe` raised {error!r}") from None

    def _failure(self, problem: str) -> Failure:
        name = type(self).__name__
        return Failure("environment", masked(f"{name} failed: {problem}"), name)


def _takes_tool_calls(schema: Json) -> bool:
    """Such a server names MCP's action as its own, or the base class, which has no fields."""
    fields = schema.get("properties", {})
    kind = fields.get("type", {}).get("const")
    is_call = fields.keys() - {"metadata", "type"} == {"tool_name", "arguments"}
    return schema.get("title") == "Action" or kind == "list_tools" or is_call


def _tool_text(observation: Json) -> str:
    match observation:
        case {"error": {"message": message}}:
            return str(message)
        case {"result": {"content": [*parts]}}:
            return "\n".join(part.get("text", f"({part.get('type')} left out)") for part in parts)
    return _as_text(observation.get("result"))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


@functools.cache
def _warn_of_waiting(name: str) -> None:
    advice = f"episodes wait for a place; set {name}.max_open to the server's number of sessions"
    log("warning", "openenv_full", error=advice)
