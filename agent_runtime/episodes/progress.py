"""What an episode's steps add up to. The runtime works on this; users read it through `Episode`."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.episodes.repeats import RepeatWatch
from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.state import apply, is_json
from agent_runtime.episodes.steps import (
    UNSTORED,
    ChildStep,
    End,
    Ending,
    Prepared,
    Responded,
    Snapshot,
    StateChanged,
    StateLost,
    StateUnstored,
    Status,
    Step,
    Suspended,
    ToolDeferred,
    ToolNote,
    ToolStarted,
    ToolTurn,
    View,
    WorkspaceChanged,
    innermost,
)
from agent_runtime.episodes.token_ids import advance
from agent_runtime.messages import CHARS_PER_TOKEN, Json, Message, ToolCall, ToolSpec, Turn, Usage
from agent_runtime.models.inputs import unanswered
from agent_runtime.tools.approvals import Decided, Held

_WHOLE = View()
# What stands for these in the `log`. They can be large, and only their outcome is needed.
_EMPTIED: dict[type, Step] = {StateChanged: StateChanged(()), Snapshot: Snapshot(None)}


@dataclass
class SinceUser:
    """What has happened since the user last spoke."""

    turns: int = 0
    injected: list[str] = field(default_factory=list)  # the reason for each injected message
    repeats: RepeatWatch = field(default_factory=RepeatWatch)


class Exchange(Struct, frozen=True):
    """A call's result or an environment's response, and where it came."""

    seen: int  # how many messages there were before it
    outcome: Message | Responded
    call: ToolCall | None = None
    subagent: "EpisodeProgress | None" = None  # None in the episode that lists it


def user_call_id(number: int) -> str:
    """The id under which models' replies for a message of the user's are stored."""
    return f"user-{number}"


def user_messages_since_opening(messages: Iterable[Message]) -> int:
    later = itertools.dropwhile(lambda message: not message.turn, messages)
    return sum(message.role == "user" and not message.injected for message in later)


class EpisodeProgress:
    def __init__(
        self, id: str, task: Mapping[str, Any] | None, rollout: int, metadata: Json
    ) -> None:
        self.id = id
        self.task = task
        self.rollout = rollout
        self.metadata = metadata

        # Whoever runs or loads the episode sets these.
        self.model: str | None = None
        self.tools: Sequence[ToolSpec] = ()
        self.seconds = 0.0
        self.workspace: Path | None = None
        self.workspace_contents: Path | None = None  # where its files' versions are kept
        self.output: Any = None
        self.score_details: dict[str, Score] = {}
        self.follows_task = False  # whether `run` takes its tools and rules from its task
        # The prompt, results and files that `run` was given, until a message is logged. They serve
        # the next `run` if the environment fails to start.
        self.unused_opening: tuple[Any, Any, Any] | None = None

        # The rest follow from the steps, and only `append` changes them. Tools change the state.
        self.log: list[Step] = []
        self.state: Json = {}
        self.usage = Usage()
        self.user_usage = Usage()  # the part that the environment's user has used
        self.lost_state: list[StateLost] = []
        self._begin()

    def _begin(self) -> None:
        """Sets all that an episode forgets if it starts over."""
        self.state.clear()
        self.has_state = False  # whether the log holds it
        self.unstored_results = 0  # how many of the `exchanges` came while no state was stored
        self.snapshot: Snapshot | None = None
        self.ending: End | None = None
        self.suspended: Suspended | None = None  # until the next message or end
        self.exchanges: list[Exchange] = []  # with the sub-agents', in the order of the log
        self.messages: list[Message] = []
        self.end: End | None = None
        self.turns = 0
        self.since_user = SinceUser()
        self.tokens_spent = 0  # with an estimate for turns that reported none
        self.estimated_turns = 0  # whose cost is partly a guess
        self.fallback_turns = 0  # also summaries', tools' and sub-agents'
        self.cache_hits = 0
        self.cache_misses = 0
        self.views: list[tuple[int, View]] = []  # each with the number of messages before it
        self.tool_turns: list[ToolTurn] = []
        self.notes: dict[str, ToolNote] = {}  # by the id of the call
        self.workspace_changes: list[WorkspaceChanged] = []
        self.workspace_places: list[int] = []  # the number of messages before each of those
        self.last_answer = 0  # how many messages there were when it last ended with an answer
        self.children: dict[str, EpisodeProgress] = {}  # by the id of the call that started each
        self.call_ids: set[str] = set()
        self.started_calls: set[str] = set()  # of tools that must not be repeated
        self.held: dict[str, Held] = {}  # by the id of the call, until it has its result
        self.decisions: dict[str, Decided] = {}  # for some of those
        self.is_prepared = False  # whether `before_request` has seen the next request
        self.withheld: frozenset[str] = frozenset()  # from that request, or else the latest turn's
        self.last_ids: list[int] = []  # the latest turn's prompt and output

        self._first_result = 0  # where the results of the latest calls go in `messages`
        self._call_places: dict[str | None, int] = {}

    @property
    def status(self) -> Status:
        return self.end.status if self.end else "running"

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The last turn's calls that have no result. `pending_in` has those for the caller."""
        return unanswered(self.messages)

    @property
    def view(self) -> View:
        """The one that is in force."""
        return self.views[-1][1] if self.views else _WHOLE

    @property
    def awaits_turn(self) -> bool:
        """Whether the model has been asked, and its reply has yet to be taken."""
        return self.suspended is not None and self.suspended.call_id is None

    def stored_state(self) -> Json | None:
        """The state without the live objects that it may hold in memory. None if it has none."""
        if not self.has_state:
            return None
        return {key: value for key, value in self.state.items() if is_json({key: value})}

    def replies_to(self, call_id: str) -> list[Message]:
        """Models' replies to a call's own requests."""
        return [turn.reply for turn in self.tool_turns if turn.call_id == call_id]

    def child(self, call_id: str) -> "EpisodeProgress":
        """The sub-agent's episode that answers a call. It is begun if there is none yet."""
        if call_id not in self.children:
            id = f"{self.id}.{len(self.children) + 1}"
            self.children[call_id] = EpisodeProgress(id, self.task, self.rollout, {})
            self.children[call_id].state = self.state
        return self.children[call_id]

    def walk(self) -> Iterator["EpisodeProgress"]:
        """This episode, and then its sub-agents' and theirs, depth first."""
        yield self
        for child in list(self.children.values()):  # more may begin meanwhile
            yield from child.walk()

    def extend(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.append(step)

    def append(self, step: Step) -> None:
        if isinstance(step, Message):
            self._append_message(step)
            return
        self.log.append(_EMPTIED.get(type(step), step))
        if isinstance(step, StateUnstored):  # a migration has put it after the end
            self.unstored_results = len(self.exchanges)
            return
        self.end = None
        if isinstance(step, ToolStarted):
            self.started_calls.add(step.call_id)
        elif isinstance(step, ToolDeferred):
            self.started_calls.discard(step.call_id)
        elif isinstance(step, ToolTurn):
            self._add_tool_turn(step)
        elif isinstance(step, ToolNote):
            self.notes[step.call_id] = step
        elif isinstance(step, WorkspaceChanged):
            self.workspace_changes.append(step)
            self.workspace_places.append(len(self.messages))
        elif isinstance(step, View):
            self._add_view(step)
        elif isinstance(step, ChildStep):
            self._add_child_step(step)
        elif isinstance(step, StateChanged):
            self.has_state = True
            apply(step, self.state)
        elif isinstance(step, Snapshot):
            self.snapshot = step
        elif isinstance(step, Responded):
            self.exchanges.append(Exchange(len(self.messages), step))
        elif isinstance(step, StateLost):
            self._add_loss(step)
        elif isinstance(step, Suspended):
            self._add_suspension(step)
        elif isinstance(step, Prepared):
            self.is_prepared = True
            self.withheld = frozenset(step.withheld)
        elif isinstance(step, Held):
            self.held[step.call_id] = step
            self.decisions.pop(step.call_id, None)
        elif isinstance(step, Decided):
            self.decisions[step.call_id] = step
        elif isinstance(step, Ending):
            self.ending = step.end
        else:
            self._add_end(step)
        self._count(step)

    def _append_message(self, message: Message) -> None:
        self.log.append(message)
        self.end = self.suspended = self.unused_opening = None
        if message.role == "tool":
            self._add_result(message)
        else:
            self._add_message(message)
        self._count_message(message)

    def _add_suspension(self, step: Suspended) -> None:
        self.suspended = step
        if step.reason != "provider_batch":  # which the batch itself attends to
            self.end = End("waiting", step.reason)

    def _add_end(self, end: End) -> None:
        self.end = end
        self.suspended = None
        if end.status in ("completed", "limit"):
            self.ending = None
        if end.status != "failed" and not self.pending_calls:
            self.last_answer = len(self.messages)

    def _add_tool_turn(self, step: ToolTurn) -> None:
        self.tool_turns.append(step)
        turn = step.reply.turn
        if turn and step.call_id not in self.call_ids and step.call_id.startswith("user-"):
            self.user_usage += turn.usage + (turn.discarded or Usage())

    def _add_loss(self, loss: StateLost) -> None:
        self.lost_state.append(loss)
        if loss.what == UNSTORED:
            self.unstored_results = 0
        if loss.starts_over:
            self._begin()

    def _add_message(self, message: Message) -> None:
        self.messages.append(message)
        if self.withheld and not (self.is_prepared and message.turn):
            self.withheld = frozenset()
        self.is_prepared = False
        self._first_result = len(self.messages)
        self._call_places = {}
        for place, call in enumerate(message.tool_calls):
            self._call_places[call.id] = place
            self.call_ids.add(call.id)
        if message.injected:
            self.since_user.injected.append(message.injected)
        elif message.role == "user":
            self.since_user = SinceUser()
        if message.turn:
            self._add_turn(message.turn)

    def _add_turn(self, turn: Turn) -> None:
        self.turns += 1
        self.since_user.turns += 1
        if turn.tokens:
            advance(self.last_ids, turn.tokens)

    def _add_result(self, result: Message) -> None:
        """Results are logged as they complete, and shown in call order."""
        if result.tool_call_id in self.held:
            del self.held[result.tool_call_id]
            self.decisions.pop(result.tool_call_id, None)
        first = self._first_result
        bisect.insort(self.messages, result, lo=first, key=self._place_of)
        reply = self.messages[first - 1]
        if (place := self._call_places.get(result.tool_call_id)) is not None:
            seen = len(self.messages) - 1
            self.exchanges.append(Exchange(seen, result, reply.tool_calls[place]))
        if len(self.messages) - first == len(reply.tool_calls):
            self.since_user.repeats.add(reply, self.messages[first:])

    def _place_of(self, result: Message) -> int:
        return self._call_places.get(result.tool_call_id, len(self._call_places))

    def _add_view(self, view: View) -> None:
        """The log holds a summary once, and it stays in force under later views."""
        if self.views and not view.summary:
            _, earlier = self.views[-1]
            view = replace(view, summary=earlier.summary)
        self.views.append((len(self.messages), view))

    def _add_child_step(self, step: ChildStep) -> None:
        child = self.child(step.call_id)
        child.seconds = step.seconds
        earlier = len(child.exchanges)
        child.append(step.step)
        for exchange in child.exchanges[earlier:]:
            self.exchanges.append(replace(exchange, subagent=exchange.subagent or child))
        turn = step.step.turn if isinstance(step.step, Message) else None
        if turn and child.model is None:
            child.model = turn.model
            child.tools = turn.setup.tools if turn.setup else ()

    def _count(self, step: Step) -> None:
        """Adds what a step used, also where a summary, a tool or a sub-agent used it."""
        if isinstance(step, Message):
            self._count_message(step)
        elif isinstance(step, ChildStep):
            self._count(innermost(step))
        elif isinstance(step, ToolTurn):
            self._count_message(step.reply)
        elif isinstance(step, View) and step.turn:
            self._spend_turn(step.turn)
        elif isinstance(step, End) and step.discarded:
            self._spend(step.discarded)

    def _count_message(self, message: Message) -> None:
        if message.turn:
            self._spend_turn(message.turn)
        elif message.cached is True:
            self.cache_hits += 1
        elif message.cached is False:
            self.cache_misses += 1

    def _spend_turn(self, turn: Turn) -> None:
        self.fallback_turns += turn.fallback
        self.estimated_turns += turn.cost_is_estimate
        self._spend(turn.usage)
        if turn.discarded:
            self._spend(turn.discarded)
        if turn.usage.input_tokens is None:
            sizes = (turn.prompt_chars, turn.output_chars, turn.reasoning_chars)
            self.tokens_spent += sum(filter(None, sizes)) // CHARS_PER_TOKEN

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        self.tokens_spent += (usage.input_tokens or 0) + (usage.output_tokens or 0)
