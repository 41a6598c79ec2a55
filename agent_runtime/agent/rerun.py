"""Brings a replayable environment back, by running its stored calls again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_runtime.agent.host import Host
from agent_runtime.agent.offered_tools import OfferedTools
from agent_runtime.agent.responses import response_call, response_message
from agent_runtime.agent.side_requests import without_silences_asked_again
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import Responded
from agent_runtime.messages import Json, Message, ToolCall
from agent_runtime.support.deadlines import Deadline
from agent_runtime.support.masking import known_secrets
from agent_runtime.support.shortening import shortened
from agent_runtime.tools import failures
from agent_runtime.tools.context import CallContext, LostState
from agent_runtime.tools.hooks import result_digest
from agent_runtime.tools.past import Past
from agent_runtime.tools.results import result_message
from agent_runtime.tools.tool import Tool

_SHOWN_CHARS = 200


async def run_again(host: Host, tools: OfferedTools, episode: EpisodeProgress) -> str | None:
    """Returns how the first outcome differs from the stored one, if any does."""
    differences = []
    for exchange in episode.exchanges:
        scope = _PastScope(host, exchange.subagent or episode, exchange.seen)
        if isinstance(exchange.outcome, Responded):
            differences += await _respond_again(scope, exchange.outcome)
        elif exchange.call and exchange.call.name in tools.own and not exchange.outcome.injected:
            tool = tools.own[exchange.call.name]
            differences += await _call_again(scope, tool, exchange.call, exchange.outcome)
        tools.refresh()
    return next(iter(differences), None)


async def _respond_again(scope: "_PastScope", stored: Responded) -> list[str]:
    context = CallContext(scope, response_call(scope.messages))
    message = response_message(await scope.host.call("respond", context))
    text = message.text if message else None
    return [] if text == stored.text else [_difference("respond", stored.text, text)]


async def _call_again(
    scope: "_PastScope", tool: Tool, call: ToolCall, stored: Message
) -> list[str]:
    if tool.function is None:
        return []
    arguments = call.arguments if stored.ran_with is None else stored.ran_with
    try:
        keywords = await tool.handler.keywords(arguments or {})
        if name := tool.handler.context_parameter:
            keywords[name] = CallContext(scope, call)
        with Deadline(tool.timeout):
            value = await tool.handler.run(keywords, scope.host)
        max_chars = tool.max_result_chars
        result = result_message(call, value, max_chars=max_chars, secrets=known_secrets())
    except Exception as error:
        if halt := failures.halt_for(error, tool.name):
            raise halt from None
        result = failures.error_result(call, error)
    if (result.content, result.is_error) == (stored.content, stored.is_error):
        return []
    if scope.noted_for(call) == result_digest(result):  # `after_call` had changed it
        return []
    return [_difference(tool.name, stored.text, result.text)]


def _difference(name: str, then: str | None, now: str | None) -> str:
    was, is_now = (shortened(repr(text), _SHOWN_CHARS) for text in (then, now))
    return f"when run again, {name} gave {is_now} and not {was}"


class _PastScope:
    """The episode as it was at a stored call. It asks no model, and stores nothing."""

    def __init__(self, host: Host, episode: EpisodeProgress, seen: int) -> None:
        self.host = host
        self._episode = episode
        self._replies_given = 0
        self.episode_id = episode.id
        self.task: Mapping[str, Any] | None = episode.task
        self.messages: Sequence[Message] = episode.messages[:seen]
        self.resources = host.environment.resources
        self.deps = host.environment.deps

    def noted_for(self, call: ToolCall) -> Any:
        note = self._episode.notes.get(call.id)
        return note.value if note else None

    def state_for(self, call: ToolCall) -> Json:
        return self.host.environment.state

    def end(self, call: ToolCall, reason: str, limit: bool, answer: str | None) -> None:
        pass

    def report_lost_state(self, what: str) -> None:
        raise LostState(what)

    def keep_open(self, what: str) -> None:
        pass

    def replies_to(self, call_id: str) -> list[Message]:
        return self._episode.replies_to(call_id)

    def workspace(self) -> Path:
        raise LostState("an environment whose calls cannot be run again, as they use the workspace")

    def past(self) -> Past:
        raise LostState(
            "an environment whose calls cannot be run again, as they use a toolkit's state"
        )

    def keep_note(self, call: ToolCall, note: Any, running: str) -> None:
        pass

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self.resources[f"clean-up {len(self.resources)}"] = _Closer(cleanup)

    async def generate(self, call: ToolCall, prompt: Any, model: Any) -> Message:
        stored = [turn for turn in self._episode.tool_turns if turn.call_id == call.id]
        replies = [turn.reply for turn in without_silences_asked_again(stored)]
        if self._replies_given == len(replies):
            raise LostState(f"a model's reply to {call.name}, which is not stored")
        self._replies_given += 1
        return replies[self._replies_given - 1]


class _Closer:
    def __init__(self, close: Callable[[], object]) -> None:
        self.close = close
