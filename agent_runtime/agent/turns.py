"""Where an episode's turns come from, and the usual source: its model."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from agent_runtime.agent.recall import offered_name, specs_with
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.step_writer import Listener, StepWriter
from agent_runtime.agent.views import ShownMessages, Views
from agent_runtime.episodes.steps import End
from agent_runtime.episodes.token_ids import require_ids, with_new_ids_only, with_whole_prompt
from agent_runtime.errors import ContextOverflowError
from agent_runtime.events import Restarted
from agent_runtime.messages import Message, ToolCall, Usage
from agent_runtime.models.conversation import Conversation, OpenBackend
from agent_runtime.models.model import Model
from agent_runtime.models.params import forces_call
from agent_runtime.support.logs import log

MAX_VIEW_CHANGES = 12  # for one turn

_SUMMARY_ADVICE = (
    "To have a history that outgrows the window summarised, "
    "give the agent summarize_at=0.75, or pass --summarize-at 0.75."
)


class SideRequest(NamedTuple):
    """A request to a model that is not the agent's own turn: a tool's, or a simulated user's."""

    call: ToolCall
    model: Model
    messages: list[Message]
    digest: str  # of the model's name and the messages
    excerpt: str  # of the messages, for people


class TurnSource(Protocol):
    """Gives one episode its turns, new or stored."""

    async def prepare(self) -> None:
        """Does slow set-up that is not the episode's time."""

    async def take(self, *, may_call: bool) -> None:
        """Records the agent's next turn, after any change of view that it needs.

        It returns without one after each part of a long summary, so that the limits are checked.
        """

    async def reply_to(self, request: SideRequest) -> Message: ...

    def finish(self, end: End) -> End:
        """The end to record, given the one that the loop has come to."""

    def close(self) -> None: ...


# Called for an episode and for each of its sub-agents, with the parameters of this run alone.
OpenTurnSource = Callable[[AgentSettings, StepWriter, Mapping[str, Any]], TurnSource]


def tool_choice_for(
    agent: AgentSettings, params: Mapping[str, Any], turns_taken: int, may_call: bool
) -> str | None:
    """What takes the place of the parameters' `tool_choice` for one turn, if anything."""
    if not may_call:
        return "none"
    wanted = params.get("tool_choice", agent.model.live.settings.params.get("tool_choice"))
    # A call is forced once, or the model could never answer.
    return "auto" if forces_call(wanted) and turns_taken else None


class LiveTurns:
    """Asks the agent's model, under the view that fits."""

    def __init__(
        self,
        agent: AgentSettings,
        writer: StepWriter,
        params: Mapping[str, Any],
        open_backend: OpenBackend | None = None,
    ) -> None:
        self._agent = agent
        self._writer = writer
        self._episode = writer.episode
        self._params = params
        self._conversation = Conversation(
            agent.model.live,
            agent.specs,
            params,
            is_answer=agent.answer_format.claims,
            answer_schema=agent.answer_format.schema,
            open_backend=open_backend,
        )
        self._views = Views(agent, writer.episode) if agent.view_rules.changes_view else None
        self._shown = ShownMessages(writer.episode)
        self._recall = ""  # the name under which the conversation offers that tool
        self._discarded: Usage | None = None  # of attempts that no turn accounts for

    async def prepare(self) -> None:
        model = self._agent.model.live
        if not model.is_warm:
            await model.warm_up()
            self._writer.restart_clock()

    async def take(self, *, may_call: bool) -> None:
        if self._views and (view := await self._views.due(self._summarize)):
            await self._writer.record(view)
            self._writer.checkpoint()
            if view.summarizing_to:
                return
        turns_taken = self._episode.since_user.turns
        choice = tool_choice_for(self._agent, self._params, turns_taken, may_call)
        reply = await self._ask_until_it_fits(choice)
        if reply is None:
            return
        if self._agent.model.live.settings.record_tokens:
            require_ids(reply)
        if turn := reply.turn:
            calls = len(reply.tool_calls)
            log("info", "turn", model=turn.model, stop_reason=turn.stop_reason, calls=calls)
        if self._episode.views:
            reply = self._with_unused_ids(reply)
        await self._writer.record(with_new_ids_only(reply, self._episode.last_ids))

    async def reply_to(self, request: SideRequest) -> Message:
        return await request.model.generate(request.messages)

    def finish(self, end: End) -> End:
        return replace(end, discarded=self._discarded)

    def close(self) -> None:
        self._conversation.close()

    async def _ask_until_it_fits(self, choice: str | None) -> Message | None:
        """None if an overflow has begun a summary that is not finished yet."""
        listener = self._writer.listener
        for _ in range(MAX_VIEW_CHANGES):
            try:
                return await self._ask(self._shown.now(), listener, choice)
            except ContextOverflowError as error:
                smaller_view = None
                if self._views:
                    smaller_view = await self._views.after_overflow(self._summarize)
                if smaller_view is None:
                    raise self._with_advice(error) from None
                await self._writer.record(smaller_view)
                if listener:
                    await listener(Restarted(str(error), 0.0))
                if smaller_view.summarizing_to:
                    return None
        return await self._ask(self._shown.now(), listener, choice)

    def _with_advice(self, error: ContextOverflowError) -> ContextOverflowError:
        if self._agent.view_rules.summarizes:
            return error
        text = f"{str(error).rstrip('.')}. {_SUMMARY_ADVICE}"
        return ContextOverflowError(text, status=error.status)

    async def _summarize(self, messages: Sequence[Message]) -> Message:
        return with_whole_prompt(
            await self._ask(messages, None, "none", wants_answer=False), messages
        )

    async def _ask(
        self,
        messages: Sequence[Message],
        listener: Listener | None,
        choice: str | None,
        *,
        wants_answer: bool = True,
    ) -> Message:
        if self._episode.views:
            self._follow_recall()
        try:
            return await self._conversation.generate(
                messages, listener, choice, wants_answer=wants_answer
            )
        except BaseException:
            if discarded := self._conversation.attempts.discarded:
                self._discarded = (self._discarded or Usage()) + discarded
            raise

    def _follow_recall(self) -> None:
        name = offered_name(self._agent, self._episode)
        if name != self._recall:
            self._recall = name
            self._conversation.offer(specs_with(self._agent, name))

    def _with_unused_ids(self, reply: Message) -> Message:
        """The request knew only the ids in its view, and the log needs them distinct throughout."""
        calls = []
        for call in reply.tool_calls:
            if call.id in self._episode.call_ids:
                call = replace(call, id=secrets.token_hex(5)[:9])
            calls.append(call)
        return replace(reply, tool_calls=tuple(calls))
