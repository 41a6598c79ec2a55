"""An episode as its tools see it."""

import functools
import itertools
import time
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_runtime.agent.budget import Budget
from agent_runtime.agent.commits import OpenCall
from agent_runtime.agent.past import EpisodePast
from agent_runtime.agent.resources import Cleanup, KeptResources, clean_up
from agent_runtime.agent.responses import response_call
from agent_runtime.agent.settings import AgentSettings, Delegate
from agent_runtime.agent.side_requests import SideRequests
from agent_runtime.agent.step_writer import StepWriter
from agent_runtime.agent.turns import LiveTurns, OpenTurnSource
from agent_runtime.agent.waiting import apply_policy, stop_for_caller
from agent_runtime.agent.world import World
from agent_runtime.episodes.steps import End, Status, Step, ToolDeferred, ToolNote, ToolStarted
from agent_runtime.events import CallEnded, CallStarted
from agent_runtime.messages import Json, Message, ToolCall, well_formed
from agent_runtime.models.inputs import Prompt
from agent_runtime.models.model import Model, as_model
from agent_runtime.tools.approvals import ApprovalPolicy, Decided, Held
from agent_runtime.tools.cache import ToolCache
from agent_runtime.tools.context import CallContext, Halt
from agent_runtime.tools.handler import ToolHost
from agent_runtime.tools.hooks import AsyncHook, result_digest
from agent_runtime.tools.tool import Tool
from agent_runtime.tools.verdicts import Hook

# A result that stands in for running the tool, in the episode of that writer.
RecordedResult = Callable[[StepWriter, Tool, ToolCall, Json], Message | None]


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What an episode is given by whoever runs it, and hands down to its sub-agents."""

    open_turn_source: OpenTurnSource = LiveTurns
    recorded_result: RecordedResult | None = None
    recorded_system: Callable[[StepWriter], str] = lambda writer: ""  # a replay's system prompts
    on_started: Callable[[World], None] | None = None  # before the loop; it may raise Failure
    user_model: Model | None = None  # the default is the agent's
    workspaces: Path | None = None
    run_is_capped: bool = False  # whether the run has a limit on cost
    has_caller: bool = True  # who could answer a call that waits. A batch has none.
    approvals: ApprovalPolicy | None = None  # answers in the caller's place
    acts_for_real: bool = False  # whether only a tool that says so is repeatable
    kept_resources: KeptResources | None = None  # for the outermost episode alone
    # These are the caller's, for a sub-agent that has none of its own.
    tool_cache: ToolCache | None = None
    before_call: Hook | None = None
    after_call: AsyncHook | None = None
    before_request: AsyncHook | None = None
    needs_approval: tuple[str, ...] = ()  # which holds beside the sub-agent's own
    callers_budget: Budget | None = None


class ToolScope:
    """Serves the tools of one episode, for as long as the loop works on it."""

    def __init__(
        self,
        agent: AgentSettings,
        writer: StepWriter,
        world: World,
        budget: Budget,
        side_requests: SideRequests,
        surroundings: Surroundings,
    ) -> None:
        self.writer = writer
        self.world = world
        self._agent = agent
        self._budget = budget
        self._side_requests = side_requests
        self._surroundings = surroundings
        self._open_calls: dict[str, OpenCall] = {}  # by id
        self._cleanups: list[Cleanup] = []
        self._announced: dict[str, tuple[ToolCall, float]] = {}  # running calls, and their starts
        self._recorded: set[str] = set()  # the ids of calls whose results a recording has given

        self.model = agent.model
        self.episode_id = writer.episode.id
        self.task: Mapping[str, Any] | None = writer.episode.task
        self.messages: Sequence[Message] = writer.episode.messages
        self.resources = world.environment.resources
        self.deps = world.environment.deps
        self.tool_cache = agent.tool_cache or surroundings.tool_cache
        self.before_call = agent.before_call or surroundings.before_call
        self.after_call = agent.after_call or surroundings.after_call
        self.before_request = agent.before_request or surroundings.before_request
        self.needs_approval: Sequence[str] = agent.needs_approval + surroundings.needs_approval
        self.may_withhold = bool(self.before_request or writer.episode.withheld)
        self.is_watched = writer.listener is not None
        self.held: Mapping[str, Held] = writer.episode.held
        self.decisions: Mapping[str, Decided] = writer.episode.decisions
        self.children: Container[str] = writer.episode.children
        self.acts_for_real = surroundings.acts_for_real

    def for_subagent(self) -> Surroundings:
        return replace(
            self._surroundings,
            tool_cache=self.tool_cache,
            before_call=self.before_call,
            after_call=self.after_call,
            before_request=self.before_request,
            needs_approval=tuple(self.needs_approval),
            callers_budget=self._budget,
            kept_resources=None,
        )

    # Calls

    def runs_alone(self, tool: Tool | None) -> bool:
        return self.world.runs_alone(tool)

    def host_of(self, tool: Tool) -> ToolHost | None:
        return self.world.host if tool.name in self.world.tools.own else None

    def has_ended(self) -> bool:
        return self.world.ending is not None

    def withheld(self) -> frozenset[str]:
        return self.writer.episode.withheld

    def was_recorded(self, call: ToolCall) -> bool:
        return call.id in self._recorded

    def note_original(self, tool: Tool, call: ToolCall, result: Message) -> None:
        if self.world.environment.replayable and tool.name in self.world.tools.own:
            self.keep_note(call, result_digest(result), "")

    def is_subagent(self, tool: Tool) -> bool:
        return isinstance(tool.function, Delegate)

    def unanswered(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        pending = {call.id for call in self.writer.episode.pending_calls}
        return [call for call in calls if call.id in pending]

    async def ask_caller(self, agent: AgentSettings) -> End | None:
        """For the calls that wait. Returns None if some are answered, and so the work goes on."""
        policy = self._surroundings.approvals
        context_of = functools.partial(CallContext, self)
        if policy and await apply_policy(policy, agent, self.writer, context_of):
            return None
        return stop_for_caller(self.writer, has_caller=self._surroundings.has_caller)

    def has_begun(self, call: ToolCall) -> bool:
        """What the hook did to the state is stored with a sub-agent's opening."""
        child = self.writer.episode.children.get(call.id)
        if child and (child.suspended or child.held):
            return True
        return bool(child and child.messages and self.writer.root.episode.has_state)

    def handed_over(self, call: ToolCall) -> Json | None:
        child = self.writer.episode.children[call.id]
        return next(({"task": each.text} for each in child.messages if each.role == "user"), None)

    def supplied_result(self, tool: Tool, call: ToolCall, arguments: Json) -> Message | None:
        result = self.world.canned_result(tool, call, arguments)
        if result is None and self._surroundings.recorded_result:
            result = self._surroundings.recorded_result(self.writer, tool, call, arguments)
            if result:
                self._recorded.add(call.id)
        return result

    async def settle(
        self, tool: Tool | None, call: ToolCall, work: Callable[[], Awaitable[Sequence[Step]]]
    ) -> None:
        if tool and tool.writes_workspace and tool.name not in self._agent.subagents:
            work = functools.partial(self.world.workspace.around, work)
        opened = self._open_calls[call.id] = OpenCall()
        try:
            await self.world.settle(self.writer, tool, opened, work)
        except Halt:
            await self._announce_end(call.id)
            raise
        finally:
            self._open_calls.pop(call.id, None)
        if self._announced:
            await self._announce_end(call.id)

    async def announce_start(self, call: ToolCall) -> None:
        assert self.writer.listener
        await self.writer.listener(CallStarted(call))
        self._announced[call.id] = call, time.monotonic()

    async def _announce_end(self, call_id: str) -> None:
        if self.writer.listener and call_id in self._announced:
            call, started = self._announced.pop(call_id)
            latest = itertools.takewhile(lambda each: each.role == "tool", reversed(self.messages))
            result = next((each for each in latest if each.tool_call_id == call_id), None)
            await self.writer.listener(CallEnded(call, result, time.monotonic() - started))

    async def hand_over(self, call: ToolCall, child: StepWriter, opening: list[Message]) -> None:
        """Stores a sub-agent's opening. Its calls then need not wait for this one."""
        await self.world.commits.finish(self._open_calls[call.id], child, [], opening)

    async def respond(self, end: End | None) -> None:
        """Lets the environment's user speak."""
        call = response_call(self.messages)
        opened = self._open_calls[call.id] = OpenCall(model=self._surroundings.user_model)
        try:
            await self.world.respond(opened, CallContext(self, call), end)
        finally:
            del self._open_calls[call.id]

    async def mark_started(self, call: ToolCall) -> None:
        await self.writer.record(ToolStarted(call.id))

    async def mark_deferred(self, call: ToolCall) -> None:
        await self.writer.record(ToolDeferred(call.id))

    # What a tool's context offers

    def state_for(self, call: ToolCall) -> Json:
        self.world.require_state()
        if opened := self._open_calls.get(call.id):
            self.world.commits.note_use(opened)
        return self.writer.root.episode.state

    def end(self, call: ToolCall, reason: str, limit: bool, answer: str | None) -> None:
        if opened := self._open_calls.get(call.id):
            status: Status = "limit" if limit else "completed"
            opened.ending = End(status, well_formed(reason), answer and well_formed(answer))

    def report_lost_state(self, what: str) -> None:
        self.world.report_loss(what)

    def keep_open(self, what: str) -> None:
        self.world.keep_open(what)

    def replies_to(self, call_id: str) -> list[Message]:
        return self.writer.episode.replies_to(call_id)

    def workspace(self) -> Path:
        """Sub-agents share the outermost episode's."""
        if not self._agent.uses_workspace:
            raise RuntimeError(
                "a tool that uses the workspace must be marked @tool(workspace=True)"
            )
        return self.world.workspace.path()

    def past(self) -> EpisodePast:
        return EpisodePast(self.writer, self.world.workspace)

    def keep_note(self, call: ToolCall, note: Any, running: str) -> None:
        if opened := self._open_calls.get(call.id):
            opened.note = ToolNote(call.id, note, running=running)

    async def generate(self, call: ToolCall, prompt: Prompt, model: Model | str | None) -> Message:
        opened = self._open_calls.get(call.id)
        chosen = as_model(model or (opened and opened.model) or self._agent.model)
        return await self._side_requests.generate(call, prompt, chosen)

    def on_close(self, cleanup: Cleanup) -> None:
        kept = self._surroundings.kept_resources
        (kept.cleanups if kept else self._cleanups).append(cleanup)

    async def close(self) -> None:
        await clean_up(self._cleanups)
