"""An episode from the opening of its world to the closing, with the loop in between."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from msgspec import structs

from agent_runtime.agent.attachments import Attachment
from agent_runtime.agent.host import Host, failing_as
from agent_runtime.agent.loop import Loop
from agent_runtime.agent.observer import observers
from agent_runtime.agent.opening import answering_steps, opening_messages, own_instructions
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.starting import Starter
from agent_runtime.agent.step_writer import StepWriter
from agent_runtime.agent.tool_scope import Surroundings
from agent_runtime.agent.waiting import check_started
from agent_runtime.agent.world import World
from agent_runtime.environments.base import Environment, provide
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.scores import ENVIRONMENT, given_by
from agent_runtime.episodes.steps import End, StateLost, Step
from agent_runtime.messages import Json, Message, to_plain
from agent_runtime.models.inputs import Prompt, as_messages
from agent_runtime.support.concurrency import in_thread
from agent_runtime.support.file_names import folder_name
from agent_runtime.support.logs import log
from agent_runtime.tools.context import Failure, LostState
from agent_runtime.tools.hooks import ADDED

OnLostState = Literal["fail", "restart", "continue"]


@dataclass(frozen=True, kw_only=True)
class Start:
    """What an episode is started or continued with."""

    prompt: Prompt | None = None
    already_stored: Sequence[Message] = ()  # of a prompt that was sent again
    results: Mapping[str, Any] | None = None
    approvals: Mapping[str, Any] | None = None
    files: Sequence[Attachment] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    deps: Any = None
    lost_state: OnLostState = "fail"
    first_files: Sequence[Attachment] = ()  # its task's, for an episode that starts over


async def take_up(
    agent: AgentSettings, writer: StepWriter, surroundings: Surroundings, start: Start
) -> None:
    """Takes the outermost episode from its last step to its next end."""
    with observers[-1].episode(writer):
        await _run_or_fail(agent, writer, surroundings, start)


async def _run_or_fail(
    agent: AgentSettings, writer: StepWriter, surroundings: Surroundings, start: Start
) -> None:
    episode = writer.episode
    try:
        try:
            await _run(agent, writer, surroundings, start)
        except LostState as loss:
            if start.lost_state != "restart":
                raise
            anew = _from_the_start(agent, episode, start)
            await _empty_workspace(episode, agent, surroundings)
            await writer.record(StateLost(loss.what, starts_over=True))
            episode.seconds = 0.0
            await _run(agent, writer, surroundings, anew)
    except Failure as failure:
        log("info", "episode_end", status="failed", stop_reason=failure.stop_reason)
        end = End("failed", failure.stop_reason, error=str(failure), helper=failure.helper)
        await writer.record(structs.replace(end, dropped_prompt=_has_unused_prompt(episode)))


def _has_unused_prompt(episode: EpisodeProgress) -> bool:
    return episode.unused_opening is not None and episode.unused_opening[0] is not None


async def _run(
    agent: AgentSettings, writer: StepWriter, surroundings: Surroundings, start: Start
) -> None:
    episode = writer.episode
    async with contextlib.AsyncExitStack() as opened:
        if agent.environment and agent.environment.slots:
            await opened.enter_async_context(await agent.environment.slots.get())
            writer.checkpoint()
        host = Host(_new_environment(agent, episode, start))
        kept = surroundings.kept_resources
        if kept:
            host.environment.resources = await opened.enter_async_context(kept.lent_to(episode))
            opened.callback(host.thread.close)
        else:
            opened.push_async_callback(host.close)
        world = World(
            host,
            agent,
            writer,
            agent.workspaces or surroundings.workspaces,
            allows_loss=start.lost_state == "continue",
        )
        if agent.environment_has_workspace:
            provide(host.environment, "workspace", await world.workspace.lend())
        agent = await Starter(world, agent, episode).start()
        if agent.environment:
            can_approve = surroundings.has_caller or bool(surroundings.approvals)
            check_started(agent, episode.task or {}, can_approve=can_approve)
        if agent.uses_workspace:
            await world.workspace.recover(agent, was_kept_open=bool(kept and kept.resources))
            world.keepers.append(world.workspace)
        if surroundings.on_started:
            surroundings.on_started(world)
        writer.restart_clock()
        opening = await _opening(agent, writer, start, surroundings)
        await Loop(agent, writer, world, surroundings, start.params).run(opening, start.files)


async def _opening(
    agent: AgentSettings, writer: StepWriter, start: Start, surroundings: Surroundings
) -> list[Step]:
    """An episode of a batch keeps the instructions that it began with, also in a fork."""
    episode = writer.episode
    agent = await agent.with_deps(start.deps)
    steps: list[Step] = []
    if start.results or start.approvals:
        steps += await answering_steps(agent, episode, start.results or {}, start.approvals or {})
    if surroundings.has_caller and episode.messages:
        steps += own_instructions(agent, episode)
    steps += opening_messages(
        agent,
        episode,
        start.prompt,
        results=start.results,
        files=start.files,
        recorded_system=surroundings.recorded_system(writer),
    )
    return steps


def _new_environment(agent: AgentSettings, episode: EpisodeProgress, start: Start) -> Environment:
    environment = Environment()
    if agent.environment:
        with failing_as(agent.environment.kind, "__init__"):
            environment = agent.environment.new()
        # A copy, so that what `start` takes from it and tools then change is not the task's.
        task = to_plain(episode.task or _bare_task(episode, start))
        provide(environment, "task", _unforked(task))
        _forget_rewards(episode)
    else:
        environment.task = episode.task or {}
        environment.resources = {}
    provide(environment, "deps", start.deps)
    return environment


def _unforked(task: Json) -> Json:
    """An environment may look up or seed by the task's id, which a fork has changed."""
    match task:
        case {"metadata": {"fork": {"task": id, "episode": _, "turn": _}}}:
            task["id"] = id
            del task["metadata"]["fork"]
    return task


def _forget_rewards(episode: EpisodeProgress) -> None:
    """They were for an earlier end."""
    for name in given_by([ENVIRONMENT], episode.score_details):
        del episode.score_details[name]


def _bare_task(episode: EpisodeProgress, start: Start) -> Json:
    messages = _first_prompt(episode) or (as_messages(start.prompt) if start.prompt else [])
    if len(messages) == 1 and not messages[0].images:
        return {"prompt": messages[0].text}
    return {"messages": [message.to_dict() for message in messages]} if messages else {}


def _first_prompt(episode: EpisodeProgress) -> list[Message]:
    opening = []
    for message in episode.messages:
        if message.turn:
            break
        if message.role != "system" and message.injected != ADDED:
            opening.append(message)
    return opening


def _from_the_start(agent: AgentSettings, episode: EpisodeProgress, start: Start) -> Start:
    task = episode.task or {}
    prompt = task.get("messages") or task.get("prompt")
    if not (prompt or agent.speaks_first):
        prompt = _first_prompt(episode)
    return replace(
        start, prompt=prompt or None, results=None, approvals=None, files=start.first_files
    )


async def _empty_workspace(
    episode: EpisodeProgress, agent: AgentSettings, surroundings: Surroundings
) -> None:
    root = agent.workspaces or surroundings.workspaces
    folder = episode.workspace or (root and root / folder_name(episode.id))
    if folder and folder.exists():
        await in_thread(shutil.rmtree, folder)
