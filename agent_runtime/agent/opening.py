"""The steps that a caller's arguments add to the log, before the loop takes over."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from msgspec.structs import replace

from agent_runtime.agent.attachments import Attachment, naming_attachments
from agent_runtime.agent.findings import with_findings
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.waiting import checked_decision
from agent_runtime.episodes.pending import Pending, pending_in
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import ChildStep, Step, View
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, ToolCall
from agent_runtime.models.inputs import Prompt, as_messages
from agent_runtime.tools.approvals import REFUSED, decision_on
from agent_runtime.tools.results import result_message
from agent_runtime.tools.tool import Tool

OUTCOME_UNKNOWN = (
    "The run was interrupted while this tool was running, so its outcome is unknown. "
    "It was not run again. Check whether it took effect before you repeat it."
)
_PASSED_OVER = "The call has no result: the conversation went on without it."
_HELPER_STOPPED = (
    "The helper was stopped before it had finished, so its outcome is unknown. "
    "Check what took effect before you repeat it."
)

TODAY = "{{today}}"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")

ById = Mapping[str, Any]


def opening_messages(
    agent: AgentSettings,
    episode: EpisodeProgress,
    prompt: Prompt | None,
    *,
    results: ById | None = None,
    files: Sequence[Attachment] = (),
    recorded_system: str = "",
) -> list[Message]:
    """The prompt, which names the attached `files`. It closes the calls that have no `results`.

    In a replay, the day is the one that the `recorded_system` prompt names.
    """
    if prompt is None and episode.messages:
        return []
    prompt_messages = _prompt_messages(prompt, files)
    open_calls = [call for call in episode.pending_calls if call.id not in (results or ())]
    messages = [_passed_over(episode, call) for call in open_calls]
    if agent.system_prompt and not episode.messages:
        messages.append(Message("system", _dated(agent, _day_in(recorded_system, agent))))
    return messages + prompt_messages


def _prompt_messages(prompt: Prompt | None, files: Sequence[Attachment]) -> list[Message]:
    messages = [] if prompt is None else as_messages(prompt)
    if files and messages:
        messages[-1] = naming_attachments(messages[-1], files)
    return messages


def sent_again(
    episode: EpisodeProgress, prompt: Prompt | None, files: Sequence[Attachment]
) -> list[Message]:
    """The prompt's messages, if they are the latest, and their reply failed or was interrupted."""
    messages = episode.messages
    if not messages or (episode.end and episode.end.dropped_prompt):
        return []
    is_unfinished = episode.status in ("failed", "running")
    if not (is_unfinished or (episode.status == "limit" and not episode.since_user.turns)):
        return []
    last = messages[-1]
    if last.role == "assistant" and not last.tool_calls:
        return []  # the user may have read it, and be saying "yes" to its question too
    places = [n for n, each in enumerate(messages) if each.role == "user" and not each.injected]
    sent = _prompt_messages(prompt, files)
    is_latest = sent and places and messages[: places[-1] + 1][-len(sent) :] == sent
    return sent if is_latest else []


def _day_in(recorded_system: str, agent: AgentSettings) -> str | None:
    days = _DAY.findall(recorded_system)
    return next((day for day in days if _dated(agent, day) == recorded_system), None)


def _dated(agent: AgentSettings, day: str | None = None) -> str:
    """The date is no part of the agent's settings, so a batch can be resumed on another day."""
    prompt = agent.system_prompt
    if TODAY not in prompt:
        return prompt
    for text in {tool.instructions for tool in agent.tools.values()}:
        if text and TODAY in text:
            prompt = prompt.replace(text, text.replace(TODAY, day or date.today().isoformat()))
    return prompt


def _passed_over(episode: EpisodeProgress, call: ToolCall) -> Message:
    if call.id in episode.started_calls:
        return result_message(call, OUTCOME_UNKNOWN, is_error=True, injected="no_result")
    if child := episode.children.get(call.id):
        text = with_findings(_helper_stopped(child), child)
        return result_message(call, text, is_error=True, injected="no_result")
    held = episode.held.get(call.id)
    decision = episode.decisions.get(call.id)
    if held and held.awaits == "approval" and not (decision and decision.allowed):
        return result_message(call, REFUSED, is_error=True, injected="not_run")
    return result_message(call, _PASSED_OVER, is_error=True, injected="no_result")


def _helper_stopped(child: EpisodeProgress) -> str:
    pending = pending_in(child).values()
    asking = sorted({each.call.name for each in pending if each.awaits == "approval"})
    if not asking:
        return _HELPER_STOPPED
    return f"The user did not approve the helper's call to {', '.join(asking)}. {_HELPER_STOPPED}"


def own_instructions(agent: AgentSettings, episode: EpisodeProgress) -> list[View]:
    """A view that shows the agent's system prompt, if the episode has gone by another so far."""
    own = _dated(agent)
    if not (own or callable(agent.options.system)):
        return []
    first = episode.messages[0]
    in_force = episode.view.system
    if in_force is None:
        in_force = first.text if first.role == "system" else ""
    if own == in_force:
        return []
    return [replace(episode.view, system=own, summary=None, turn=None)]


async def answering_steps(
    agent: AgentSettings, episode: EpisodeProgress, results: ById, approvals: ById
) -> list[Step]:
    """The caller's answers to pending calls, each for the log of the agent that made the call."""
    by_id = pending_in(episode)
    steps = []
    for id, pending in by_id.items():
        step: Step
        tool = _tool_of(pending, agent, episode)
        if id in results:
            step = _given_result(pending, results[id], tool)
        elif id in approvals:
            step = await checked_decision(pending.call, approvals[id], tool)
        else:
            continue
        steps.append(_placed(step, episode, pending.path))
    return steps


def check_opening(
    agent: AgentSettings,
    episode: EpisodeProgress,
    prompt: Prompt | None,
    results: ById | None,
    approvals: ById | None = None,
) -> None:
    """Refuses a caller's mistake before an environment is started."""
    if results:
        _check_results(pending_in(episode), results)
    if approvals:
        _check_approvals(pending_in(episode), approvals, prompt)
    if prompt is None and not (episode.messages or agent.speaks_first):
        raise UsageError("give a prompt, a task, or an episode to continue")


def _check_results(pending: Mapping[str, Pending], results: ById) -> None:
    waiting = [id for id in pending if pending[id].awaits != "approval"]
    for id in results:
        if id in pending and id not in waiting:
            raise UsageError(f"the call {id!r} waits for an approval; answer it with approvals=")
        if id not in waiting:
            raise UsageError(
                f"no call with id {id!r} is waiting for a result; those that are: {waiting}"
            )


def _check_approvals(
    pending: Mapping[str, Pending], approvals: ById, prompt: Prompt | None
) -> None:
    waiting = [id for id in pending if pending[id].awaits == "approval"]
    for id, answer in approvals.items():
        if id not in waiting:
            raise UsageError(
                f"no call with id {id!r} is waiting for an approval; those that are: {waiting}"
            )
        if decision_on(pending[id].call, answer).allowed and prompt is not None:
            raise UsageError(
                "a new prompt refuses the calls that wait; to have one run, "
                "give its approval first, and the prompt in a later run"
            )


def _tool_of(pending: Pending, agent: AgentSettings, episode: EpisodeProgress) -> Tool | None:
    for call_id in pending.path:
        name = next(call.name for call in episode.pending_calls if call.id == call_id)
        if name not in agent.subagents:
            return None
        agent = agent.subagents[name]
        episode = episode.children[call_id]
    return agent.tools.get(pending.call.name)


def _placed(step: Step, episode: EpisodeProgress, path: Sequence[str]) -> Step:
    if not path:
        return step
    child = episode.children[path[0]]
    return ChildStep(path[0], _placed(step, child, path[1:]), child.seconds)


def _given_result(pending: Pending, value: Any, tool: Tool | None) -> Message:
    max_chars = tool.max_result_chars if tool else None
    if isinstance(value, Exception):
        result = result_message(pending.call, str(value), is_error=True, max_chars=max_chars)
    else:
        result = result_message(pending.call, value, max_chars=max_chars)
    held = pending.episode.held.get(pending.call.id)
    return replace(result, ran_with=held.arguments) if held else result
