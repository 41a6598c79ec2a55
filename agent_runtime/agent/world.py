"""What is around the model in one episode: its environment, its state, and its script."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent_runtime.agent.commits import INVALID_STATE, Commits, OpenCall
from agent_runtime.agent.host import FAILED, Host, failing_as
from agent_runtime.agent.keepers import AttributeWatch, Keeper
from agent_runtime.agent.offered_tools import OfferedTools
from agent_runtime.agent.responses import response_message
from agent_runtime.agent.settings import AgentSettings, Delegate
from agent_runtime.agent.step_writer import StepWriter
from agent_runtime.agent.workspace import WorkspaceKeeper
from agent_runtime.environments.base import Environment, provide
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.returned_scores import as_scores
from agent_runtime.episodes.scores import ENVIRONMENT, Score
from agent_runtime.episodes.state import copied
from agent_runtime.episodes.steps import UNSTORED, End, Ending, Responded, StateLost, Step
from agent_runtime.errors import AgentRuntimeError
from agent_runtime.messages import Json, Message, ToolCall
from agent_runtime.scenarios.canned import CannedResults
from agent_runtime.scenarios.scenario import Script, is_scenario, read_script
from agent_runtime.support.options import described
from agent_runtime.tools.context import Failure, LostState, OverBudget, ToolContext
from agent_runtime.tools.tool import Tool

REWARD = "reward"  # the name of an environment's score, if it gives only a number

_NO_SCRIPT = Script()


class Losses:
    """What the episode has lost, until that is stored."""

    def __init__(self, are_allowed: bool) -> None:
        self._are_allowed = are_allowed
        self.unstored: list[str] = []

    def report(self, what: str) -> None:
        """Raises, unless the episode is to go on without `what`. Any thread may call it."""
        if not self._are_allowed:
            raise LostState(what)
        self.unstored.append(what)

    def take(self) -> list[Step]:
        steps: list[Step] = [StateLost(what) for what in self.unstored]
        del self.unstored[: len(steps)]
        return steps


class World:
    """One serves an episode and all its sub-agents. It is all that the loop knows of these things.

    A method that takes a `writer` is told by it which of those episodes is meant.
    """

    def __init__(
        self,
        host: Host,
        agent: AgentSettings,
        root: StepWriter,
        workspaces: Path | None,
        *,
        allows_loss: bool,
    ) -> None:
        task = root.episode.task or {}
        self.host = host
        self.environment = host.environment
        self.script = read_script(task) if "script" in task else _NO_SCRIPT
        self.commits = Commits(root, host.environment)
        self.keepers: list[Keeper] = []
        self._losses = Losses(allows_loss)
        self.report_loss = self._losses.report
        self.workspace = WorkspaceKeeper(root, workspaces, self.report_loss)
        self.tools = OfferedTools(host, agent)
        self._root = root
        self._episode = root.episode
        self._is_scenario = is_scenario(task)
        self._canned = self.script.results and CannedResults(self.script.results, root.episode)
        self._has_respond = host.has("respond")
        self._has_snapshots = host.has("snapshot")
        self._turn_to_act = asyncio.Lock()
        self._kept_open_for: str | None = None
        self._lacks_state = _may_have_had_state(agent, root.episode)

    async def opening_steps(self) -> list[Step]:
        """Steps to store with the messages that start or continue the episode."""
        steps: list[Step] = []
        whole_state = self.commits.take_changes()
        is_expected = self._is_scenario or self.host.kind is not Environment
        if not self._episode.has_state and (whole_state.changes or is_expected):
            steps.append(whole_state)
        for keeper in self.keepers:
            steps += await keeper.open()
        return [*self._losses.take(), *steps]

    def adopt_state(self) -> None:
        """Keeps the episode's one dict, where a method has assigned another to `self.state`."""
        state = self._episode.state
        given = self.environment.state
        if given is state:
            return
        if not isinstance(given, dict):
            problem = f"{self.host.kind.__name__}.state must be a dict, not {described(given)}"
            raise Failure(INVALID_STATE, problem, "the state")
        provide(self.environment, "state", state)
        content = copied(given)
        state.clear()
        state.update(content)

    def require_state(self) -> None:
        """Before a tool is given it. An old episode whose tools never ask for it lacks nothing."""
        if self._lacks_state:
            self.report_loss(UNSTORED)
            self._lacks_state = False

    def keep_open(self, what: str) -> None:
        self._kept_open_for = what

    def at_stake(self) -> str | None:
        """What the episode might not get back if it were closed now, if anything."""
        for keeper in self.keepers:
            if isinstance(keeper, AttributeWatch) and (names := keeper.names()):
                return f"the attributes {', '.join(names)} of {self.host.kind.__name__}"
        has_files = any(tool.workspace for tool in self.tools.own.values())
        if self.environment.replayable and (has_files or self.environment.uses_workspace):
            return f"what {self.host.kind.__name__} holds, whose calls use the workspace"
        return self._kept_open_for

    # Calls

    def acts_on_environment(self, tool: Tool | None) -> bool:
        if tool is None or isinstance(tool.function, Delegate):  # a sub-agent's own calls do
            return False
        return self._has_snapshots or tool.name in self.tools.own

    def runs_alone(self, tool: Tool | None) -> bool:
        return self._is_scenario or self.acts_on_environment(tool)

    def canned_result(self, tool: Tool, call: ToolCall, arguments: Json) -> Message | None:
        return self._canned.result_for(tool, call, arguments) if self._canned else None

    async def settle(
        self,
        writer: StepWriter,
        tool: Tool | None,
        call: OpenCall,
        work: Callable[[], Awaitable[Sequence[Step]]],
    ) -> None:
        """Does the work of a call to `tool`, and stores its result with all that it changed."""
        if not self.acts_on_environment(tool):
            await self._settle(writer, tool, call, work)
            return
        async with self._turn_to_act:  # sub-agents take turns too
            self.commits.note_use(call)
            await self._settle(writer, tool, call, work)

    async def _settle(
        self,
        writer: StepWriter,
        tool: Tool | None,
        call: OpenCall,
        work: Callable[[], Awaitable[Sequence[Step]]],
    ) -> None:
        try:
            own = [*await work()]
            if tool and self.acts_on_environment(tool):
                self.host.require_idle(tool.name)
                self.adopt_state()
            shared = await self._kept_changes(tool) if tool and self.keepers else []
        except BaseException as error:
            self.commits.abandon(call, error)
            raise
        if self._losses.unstored:
            shared += self._losses.take()
        if call.ending:
            shared.append(Ending(call.ending))
        if own and call.note:
            own.insert(0, self.workspace.placed_note(call.note, shared))
        await self.commits.finish(call, writer, shared, own)

    async def _kept_changes(self, tool: Tool | None) -> list[Step]:
        steps: list[Step] = []
        for keeper in self.keepers:
            if keeper.is_changed_by(tool):
                steps += await keeper.changes()
        return steps

    # The user

    @property
    def has_user(self) -> bool:
        return self._has_respond or self.environment.speaks_first or bool(self.script.user)

    async def respond(self, call: OpenCall, context: ToolContext, end: End | None) -> None:
        """Stores the user's next message, or that the episode is ending, or both.

        `end` is the one that the agent's answer brings. It is None before the first message.
        """
        answer = end.answer if end else None
        if self._has_respond:
            self.commits.note_use(call)
        try:
            message = await self._response(context, end)
            self.adopt_state()
            shared = await self._kept_changes(None) if self._has_respond else []
        except OverBudget as error:
            self.commits.abandon(call, error)
            await self._root.record(Ending(End("limit", error.limit, answer)))
            return
        except BaseException as error:
            self.commits.abandon(call, error)
            raise
        if self._has_respond and self.environment.replayable:
            shared.append(Responded(message.text if message else None))
        own: list[Step] = [message] if message else []
        if call.ending:
            own.append(Ending(replace(call.ending, answer=call.ending.answer or answer)))
        elif end and not message:
            own.append(Ending(end))
        await self.commits.finish(call, self._root, [*self._losses.take(), *shared], own)

    async def _response(self, context: ToolContext, end: End | None) -> Message | None:
        kind = self.host.kind
        if self._has_respond:
            value = await self.host.call("respond", context, timeout=None)
        else:
            with failing_as(kind, "respond"):
                value = await self.environment.respond(context)
        with failing_as(kind, "respond"):
            message = response_message(value)
        if not (message or end):
            problem = f"the task has no prompt, and {kind.__name__}.respond gave no first message"
            raise Failure(FAILED, problem, kind.__name__)
        return message

    # The end

    @property
    def ending(self) -> End | None:
        """The end that a tool or the environment has decided on."""
        return self._episode.ending

    async def finish(self, end: End) -> None:
        """Gives the outermost episode its last state and scores. They are stored with its end."""
        # A tool may have changed the state through a reference that it kept.
        if (changed := self.commits.take_changes()).changes:
            self._root.write(changed)
        if self.host.has("score"):
            self._episode.score_details |= await self._scores(end)

    async def _scores(self, end: End) -> dict[str, Score]:
        self._episode.end = end  # for the scorer to see
        try:
            verdict = await self.host.call("score", Episode.of(self._episode))
        finally:
            self._episode.end = None
            self.commits.roll_back()
        with failing_as(self.host.kind, "score"):
            scores = as_scores(verdict, REWARD, self._episode)
            # It could not be asked again once the environment has closed.
            if error := next((score.error for score in scores.values() if score.error), None):
                raise AgentRuntimeError(error)
        return {name: replace(score, scorer=ENVIRONMENT) for name, score in scores.items()}


def _may_have_had_state(agent: AgentSettings, episode: EpisodeProgress) -> bool:
    """Whether a tool or a hook had a context in the part of the log that holds no state."""
    if not episode.unstored_results or is_scenario(episode.task or {}):
        return False
    results = episode.exchanges[: episode.unstored_results]
    called = {result.call.name for result in results if result.call}
    return any(
        member.before_call or (tool.handler.context_parameter and name not in member.subagents)
        for member in agent.family()
        for name, tool in member.tools.items()
        if name in called
    )
