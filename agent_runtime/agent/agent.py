"""An agent: a model, its tools, and the rules of its episodes."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypedDict, Unpack

from msgspec import Meta

from agent_runtime.agent.conversations import (
    BUSY_SECONDS,
    AgentStore,
    checked_id,
    give_own_task,
    holding_in_memory,
    refuse_lost_message,
)
from agent_runtime.agent.life_cycle import OnLostState, Start, take_up
from agent_runtime.agent.opening import check_opening, sent_again
from agent_runtime.agent.options import AgentOptions, SystemOf, checked_system
from agent_runtime.agent.resources import KeptResources
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.step_writer import Event, Finished, Listener, StepWriter
from agent_runtime.agent.subagent import SubAgent
from agent_runtime.agent.task_rules import own_rules, task_attachments, user_model, with_rules
from agent_runtime.agent.tool_scope import Surroundings
from agent_runtime.environments.settings import EnvironmentSettings
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.models.inputs import Prompt
from agent_runtime.models.model import Model, as_model
from agent_runtime.models.params import Params, check_params
from agent_runtime.models.variants import variant_of
from agent_runtime.scenarios.scenario import check_tool_names, is_scenario
from agent_runtime.support.concurrency import cancel_and_wait, run_sync
from agent_runtime.support.declared_options import (
    CHECKED_LATER,
    ReadWith,
    checked_keywords,
    checked_value,
)
from agent_runtime.support.options import as_path, described, one_or_several
from agent_runtime.tasks.fields import as_stored
from agent_runtime.tasks.reader import TaskReader
from agent_runtime.tools.approvals import (
    Approval,
    ApprovalPolicy,
    NeedsApproval,
    checked_policy,
)
from agent_runtime.tools.context import Deps
from agent_runtime.tools.tool import Tool, ToolLike, as_tools

STREAM_BUFFER = 64  # events that the loop may be ahead of a slow consumer

_Wait = Annotated[float, Meta(ge=0)]


def _episode(given: object, name: str) -> Episode | str:
    if isinstance(given, str):
        return checked_id(given, name)
    if not isinstance(given, Episode):
        raise OptionError(name, f"must be an Episode, or an id as text, not {described(given)}")
    return given


def _store(given: object, name: str) -> Path:
    return as_path(given, name).resolve()


def _files(given: object, name: str) -> list[Path]:
    return [as_path(file, f"each of {name}") for file in one_or_several(given or ())]


def _params(given: Any, name: str) -> Params:
    return check_params(checked_value(name, given, dict[str, Any]), name)


def _approvals(given: object, name: str) -> object:
    if isinstance(given, str) or callable(given):
        return checked_policy(given, name)
    if not isinstance(given, Mapping):
        wanted = "answers by the calls' ids, as in {call.id: True}"
        raise OptionError(name, f"must be {wanted}, not {described(given)}")
    return dict(given)


class RunOptions(TypedDict, Generic[Deps], total=False):
    episode: Annotated[Episode | str, ReadWith(_episode)] | None
    """The episode to continue, which is changed in place. If the agent has a `store`, this may be
    the id of a conversation to begin or continue.
    """
    busy_timeout: _Wait
    """The most seconds to wait while another call of `run` has the episode, after which `BusyError`
    is raised. The default is 60.
    """
    task: Annotated[Mapping[str, Any], CHECKED_LATER] | None
    """A task as a batch takes it, in place of the prompt. Its `script` is played, but no scorer
    judges its `expect`.
    """
    deps: Annotated[Deps, CHECKED_LATER]
    """Your own objects for tools, hooks and the environment, such as a client. They are not stored.
    """
    lost_state: OnLostState
    """What a continued episode does if it cannot get all its state back: `fail` (the default),
    `restart` from its first prompt, or `continue` without what it lost.
    """
    results: Mapping[str, Any] | None
    """Your results for the calls that wait for one, by their ids. An exception gives an error
    result.
    """
    approvals: Annotated[Mapping[str, Approval] | ApprovalPolicy, ReadWith(_approvals)] | None
    """Your answers to the calls that wait for approval, by their ids: `True`, `False` or other
    arguments. Or a policy for all calls: `"allow"`, `"refuse"` or a function of `(call, context)`.
    """
    params: Annotated[Params, ReadWith(_params)] | None
    """Parameters for the model, such as `temperature`, for this call alone."""
    files: Annotated[Sequence[str | Path], ReadWith(_files)]
    """Files and folders to copy into the workspace."""
    kept_resources: Annotated[KeptResources, CHECKED_LATER]
    """Internal. Holds what the tools have opened until the next run."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Arguments(AgentOptions, Generic[Deps]):
    """What `Agent` takes. It keeps the model and the tools as narrower types."""

    model: Annotated[Model | str, CHECKED_LATER] = field(default="", kw_only=False)
    """A `Model`, or a name such as `"anthropic:claude-sonnet-5-5"`. It is the first argument."""
    tools: Annotated[Iterable[ToolLike], CHECKED_LATER] = ()
    """Tools, plain functions, or JSON definitions in OpenAI's, Anthropic's or MCP's shape."""
    system: Annotated[str | SystemOf[Deps], ReadWith(checked_system)] | None = None
    """The system prompt, or a sync or async function of the deps that returns it. The instructions
    of the environment, the tools and the answer's form are added to it.
    """
    store: Annotated[Path | str, ReadWith(_store)] | None = None
    """A folder in which `run` stores every step, so that any process can continue a conversation.
    """


class Agent(_Arguments[Deps]):
    """A model with its tools and its rules, as in `Agent(model, tools=[search], max_turns=20)`.

    An agent holds no state of any episode, so it can run many at once. Each option is also an
    attribute, for reading. `Agent[Services](...)` tells a type checker the type of its `deps`.
    """

    model: Model
    tools: tuple[Tool, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "model", as_model(self.model))
        object.__setattr__(self, "tools", tuple(as_tools(self.tools)))
        options = AgentOptions.taken_from(self)
        tools = list(self.tools)
        if self.environment:
            environment = EnvironmentSettings.of(self.environment)
            options = replace(options, environment=environment)
            tools = as_tools([*tools, *environment.tools])
        self._settings = AgentSettings.of(self.model, tools, options)
        if not self.environment:  # or else it is checked once that has added its tools
            self._settings.check_needs_approval()
        self._store = (
            AgentStore(Path(self.store), self._settings.workspaces) if self.store else None
        )

    @property
    def settings(self) -> AgentSettings:
        """Internal. The record that the runtime works with."""
        return self._settings

    async def run(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions[Deps]]
    ) -> Episode:
        """Runs a new episode, or continues the one given as `episode`, and returns it.

        A prompt is text, a list of text, `Image` and `Document`, or a list of messages, which are
        `Message` objects or dicts in Chat Completions' form. Without a prompt, the episode goes on
        from its last step.

        A failure of the model or a tool is not raised, so check the episode's `status`. Wrong
        arguments raise `UsageError`, and an agent with a store may raise `StoreError`.
        """
        return await self._run(prompt, options, None)

    def run_sync(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions[Deps]]
    ) -> Episode:
        """The same as `run`, for blocking code. It also works inside a notebook."""
        return run_sync(self.run(prompt, **options))

    async def stream(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions[Deps]]
    ) -> AsyncGenerator[Event, None]:
        """The same as `run`, but yields events as they happen. The last is `Finished`.

        Closing the stream cancels the work. A slow reader holds the episode back.
        """
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        room = asyncio.Semaphore(STREAM_BUFFER)

        async def listener(event: Event) -> None:
            await room.acquire()
            events.put_nowait(event)

        task = asyncio.create_task(self._run(prompt, options, listener))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                room.release()
                yield event
            yield Finished(task.result())
        finally:
            await cancel_and_wait(task)

    async def load(self, episode: str) -> Episode | None:
        """Reads the stored conversation with this id, or returns `None` if there is none.

        It runs nothing, and never waits for a reply. The agent needs a `store`.
        """
        loaded = await self._own_store("load").load(checked_id(episode, "episode"))
        if loaded and loaded.answer is not None:
            loaded.progress.output = self._settings.answer_format.value_of(loaded.answer)
        return loaded

    def load_sync(self, episode: str) -> Episode | None:
        """The same as `load`, for blocking code."""
        return run_sync(self.load(episode))

    async def delete(self, episode: str, *, busy_timeout: float = BUSY_SECONDS) -> bool:
        """Erases the stored conversation with this id, and its files. Returns whether it existed.

        Like `run`, it first waits for a reply that is under way. If another program's read of
        the store holds it up for a minute, it raises `StoreError`, and you must call it again.
        """
        seconds = checked_value("busy_timeout", busy_timeout, _Wait)
        return await self._own_store("delete").delete(checked_id(episode, "episode"), seconds)

    def delete_sync(self, episode: str, *, busy_timeout: float = BUSY_SECONDS) -> bool:
        """The same as `delete`, for blocking code."""
        return run_sync(self.delete(episode, busy_timeout=busy_timeout))

    def _own_store(self, method: str) -> AgentStore:
        if self._store is None:
            raise UsageError(f"`{method}` needs an agent with a store, as in Agent(store=FOLDER)")
        return self._store

    def as_tool(
        self,
        name: str,
        *,
        description: str | None = None,
        max_concurrency: int | None = None,
        needs_approval: bool | NeedsApproval = False,
    ) -> Tool:
        """Makes this agent a tool, so that another agent can hand it a task as a sub-agent.

        `description` tells the caller's model when to use it. `max_concurrency` caps how many of
        its episodes run at once, and with `needs_approval` a person must approve each before it
        starts. Its episodes are stored with the caller's, and count against the caller's limits.
        """
        return Tool(
            name,
            description=description,
            function=SubAgent(self._settings),
            timeout=None,
            max_concurrency=max_concurrency,
            needs_approval=needs_approval,
            workspace=self._settings.uses_workspace,
        )

    def __repr__(self) -> str:
        return f"Agent({self.model.name!r}, tools={list(self._settings.tools)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Agent, **self.as_dict()), ()

    async def _run(
        self, prompt: Prompt | None, options: RunOptions, listener: Listener | None
    ) -> Episode:
        options = checked_keywords(options, RunOptions, "run")
        given = options.get("episode") or Episode()
        holding = self._store.holding if self._store else holding_in_memory
        async with holding(given, options.get("busy_timeout", BUSY_SECONDS)) as (episode, recorder):
            await self._go_on(StepWriter(episode.progress, recorder, listener), prompt, options)
        return episode

    async def _go_on(self, writer: StepWriter, prompt: Prompt | None, options: RunOptions) -> None:
        progress = writer.episode
        if (given := options.get("task")) is not None:
            self._give_task(progress, given, prompt)
        task = progress.task if progress.task and progress.follows_task else {}
        find_model = functools.partial(variant_of, self.model)
        agent = with_rules(self._settings, own_rules(task), find_model)
        agent.check_environment()
        if agent.tool_cache:
            agent.tool_cache.file.check()
        if is_scenario(task):
            check_tool_names(task, agent.offered_specs())
        if self._store and prompt is None and not (progress.messages or task or agent.speaks_first):
            raise UsageError(f"there is no conversation {progress.id!r}; give a prompt to begin it")
        start = _start_of(agent, progress, task, prompt, options)
        approvals = options.get("approvals")
        surroundings = Surroundings(
            user_model=user_model(agent, progress.task or {}, find_model),
            approvals=None if isinstance(approvals, Mapping) else approvals,
            kept_resources=None if agent.environment else options.get("kept_resources"),
        )
        if self._store:
            give_own_task(progress, prompt)
            workspaces = self._store.workspaces
            surroundings = replace(surroundings, workspaces=workspaces, acts_for_real=True)
        await writer.announce(start.already_stored)  # the caller waits to hear that it is safe
        try:
            await take_up(agent, writer, surroundings, start)
        except UsageError:
            progress.unused_opening = None  # what was refused must not serve the next run
            raise

    def _give_task(self, episode: EpisodeProgress, given: object, prompt: Prompt | None) -> None:
        if prompt is not None:
            raise UsageError("give a prompt or a task, not both; put the prompt in task['prompt']")
        if episode.messages:
            raise UsageError("a task starts an episode; to continue one, leave `task` out")
        if not isinstance(given, Mapping):
            raise OptionError("task", f"must be a mapping, such as a dict, not {described(given)}")
        try:
            task, _ = TaskReader(needs_prompt=not self._settings.speaks_first).read(given)
            episode.task = as_stored(task)
        except UsageError as error:
            raise UsageError(f"the task: {error}") from None
        episode.follows_task = True


def _start_of(
    agent: AgentSettings,
    episode: EpisodeProgress,
    task: Mapping[str, Any],
    prompt: Prompt | None,
    options: RunOptions,
) -> Start:
    task_files = task_attachments(agent, task, Path())
    files = agent.attachments(options.get("files", ()))
    results = options.get("results")
    given = options.get("approvals")
    approvals = given if isinstance(given, Mapping) else None
    brings_nothing = prompt is None and not (results or approvals)
    already_stored = [] if results or approvals else sent_again(episode, prompt, files)
    if brings_nothing and episode.unused_opening:
        prompt, results, earlier_files = episode.unused_opening
        files = files or earlier_files
    elif brings_nothing:
        refuse_lost_message(episode)
    elif already_stored:
        prompt = None
    from_caller = prompt, results, files
    if prompt is None and not episode.messages:
        prompt = task.get("messages") or task.get("prompt")
        files = task_files + files
    check_opening(agent, episode, prompt, results, approvals)
    episode.unused_opening = from_caller
    task_params = check_params(task.get("params", {}), "params")
    return Start(
        prompt=prompt,
        already_stored=already_stored,
        results=results,
        approvals=approvals,
        files=files,
        first_files=task_files,
        params={**task_params, **(options.get("params") or {})},
        deps=options.get("deps"),
        lost_state=options.get("lost_state", "fail"),
    )
