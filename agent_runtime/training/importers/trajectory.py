"""What every format is read into, and how it becomes an episode's log."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.dialects.parser import MAX_CALLS
from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.state import changes
from agent_runtime.episodes.steps import (
    ChildStep,
    End,
    StateChanged,
    StateLost,
    Step,
    ToolTurn,
    View,
)
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, StopReason, ToolCall, ToolSpec, Turn, Usage

UNKNOWN_CONTEXT = "the record does not hold what the model was shown"
WEIGHT_0 = "weight 0"

WEIGHT_KEYS = ("weight", "loss", "loss_scale", "loss_mask", "step_loss_mask", "train", "training")


class Trajectory(Struct, kw_only=True):
    """One record, read. Only the runtime's own episodes have an `id` and a `task`."""

    messages: list[Message]
    end: End | None
    tools: tuple[ToolSpec, ...] = ()
    model: str | None = None
    fields: Json = {}  # the record's other fields
    metadata: Json = {}  # what cannot be the task's
    scores: dict[str, Score] = {}
    id: str | None = None
    task: Json | None = None
    seconds: float = 0.0
    state: Json | None = None  # a scenario's, at the end
    lost_state: str | None = None  # what it went on without
    views: list[tuple[int, View]] = []  # each with the number of messages before it
    tool_turns: list[ToolTurn] = []
    subagents: dict[str, "Trajectory"] = {}  # by the id of the call that started each
    notes: list[str] = []  # what the user should know of how it was read; equal notes are counted

    def steps(self) -> Iterator[Step]:
        before = self._steps_between_messages()
        for at, message in enumerate(self.messages):
            yield from before[at]
            yield message
        yield from before[len(self.messages)]
        if self.state is not None:
            yield StateChanged(tuple(changes({}, self.state)))
        if self.lost_state:
            yield StateLost(self.lost_state)
        if self.end:
            yield self.end

    def _steps_between_messages(self) -> defaultdict[int, list[Step]]:
        """By the index of the message that they come before."""
        before: defaultdict[int, list[Step]] = defaultdict(list)
        after_call = {
            call.id: index + 1
            for index, message in enumerate(self.messages)
            for call in message.tool_calls
        }
        places = self._simulated_user_places() | after_call
        for turn in self.tool_turns:  # a simulated user's last reply may be no message
            before[places.get(turn.call_id, len(self.messages))].append(turn)
        for id, child in self.subagents.items():
            before[after_call[id]] += (ChildStep(id, step, child.seconds) for step in child.steps())
        for at, view in self.views:
            if not 0 <= view.summarized_from <= view.summarized_before <= at <= len(self.messages):
                raise UsageError("a view refers to messages that are not there")
            before[at].append(view)
        return before

    def _simulated_user_places(self) -> dict[str, int]:
        """The index of each message that a user wrote after the opening, by its request's id."""
        spoken = [
            index
            for index, message in enumerate(self.messages)
            if message.role == "user" and not message.injected
        ]
        opening_length = len(opening_of(self.messages))
        later = [index for index in spoken if index > opening_length]
        return {f"user-{number}": index for number, index in enumerate(later, 1)}


class Conversation:
    """Gives each call an id of its own, and each result its call.

    That is the call that the result names, or else the first that waits.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.waiting: list[tuple[str, ToolCall]] = []  # each with the id that the record gave it
        self._ids: set[str] = set()

    def add(self, message: Message) -> Message:
        if message.role == "tool":
            call = self._answered_by(message)
            message = replace(message, tool_call_id=call.id, name=call.name)
        elif message.tool_calls and message.role != "assistant":
            raise UsageError(f"it has calls, but is the {message.role}'s")
        elif len(message.tool_calls) > MAX_CALLS:
            raise UsageError(f"it has more than {MAX_CALLS:,} calls")
        else:
            self.waiting = [(call.id, self._identified(call)) for call in message.tool_calls]
            message = replace(message, tool_calls=tuple(call for _, call in self.waiting))
        self.messages.append(message)
        return message

    def _identified(self, call: ToolCall) -> ToolCall:
        id = call.id
        number = len(self._ids)
        while not id or id in self._ids:
            number += 1
            id = f"call{number:05}"
        self._ids.add(id)
        return replace(call, id=id)

    def _answered_by(self, result: Message) -> ToolCall:
        wanted = result.tool_call_id
        fitting = [(id, call) for id, call in self.waiting if not id or not wanted or id == wanted]
        if not fitting:
            whose = f" of the call {wanted!r:.80}" if wanted else ""
            raise UsageError(
                f"it is a result{whose}, but the reply before it has no such call waiting"
            )
        named = [(id, call) for id, call in fitting if call.name == result.name]
        found = (named or fitting)[0]
        self.waiting.remove(found)
        return found[1]


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts the place before an error. Records are others' JSON, so a value may have any type."""
    try:
        yield
    except (ValueError, OverflowError) as error:  # UsageError and msgspec's errors too
        raise UsageError(f"{place}: {str(error).replace('`$.', '`')}") from None
    except KeyError as error:
        raise UsageError(f"{place}: {error!s:.80} is missing") from None
    except (TypeError, AttributeError, IndexError) as error:
        raise UsageError(f"{place}: a value has the wrong type ({error})") from None


def opening_of(messages: Iterable[Message]) -> list[Message]:
    """What comes before the first turn."""
    return list(itertools.takewhile(lambda message: not message.turn, messages))


def bare_turn(message: Message, model: str | None) -> Turn:
    stop_reason: StopReason = "tool_calls" if message.tool_calls else "stop"
    return Turn(model=model, stop_reason=stop_reason, usage=Usage())


def with_turn(message: Message, **changes: object) -> Message:
    """The message with these changes to its turn, if it has one."""
    return replace(message, turn=replace(message.turn, **changes)) if message.turn else message


def is_weighted(item: Mapping[str, object]) -> bool | None:
    """Whether a message's own keys say that it is trained, or None if they do not say."""
    weights = [_weight(key, item[key]) for key in WEIGHT_KEYS if item.get(key) is not None]
    return all(weights) if weights else None


def _weight(key: str, value: object) -> float:
    try:
        weight: float = msgspec.convert(value, bool | float, strict=False)
    except msgspec.ValidationError:
        weight = -1
    if weight < 0:
        raise UsageError(f"its {key} must be true, false or a number from 0, not {value!r:.80}")
    return weight


def in_small_letters(record: Json, known: Container[str]) -> Json:
    """The record with a key such as `System` renamed, if it is `known` in small letters."""
    renamed = {key for key in record if key.lower() in known and key.lower() not in record}
    return {key.lower() if key in renamed else key: value for key, value in record.items()}


def others(record: Mapping[str, object], read: Iterable[str]) -> Json:
    """The fields that have a value and are not among those that were read."""
    known = set(read)
    return {key: value for key, value in record.items() if key not in known and value is not None}
