"""The event stream: what decoders emit, the assembler consumes and `Agent.stream` passes on."""

from typing import Any

from msgspec import Struct

from agent_runtime.messages import Message, StopReason, Tokens, ToolCall, Usage


class ReasoningDelta(Struct, frozen=True, gc=False):
    """An event with a piece of the model's reasoning."""

    text: str
    """The new piece."""


class TextDelta(Struct, frozen=True, gc=False):
    """An event with a piece of the model's reply."""

    text: str
    """The new piece."""


class CallDelta(Struct, frozen=True, gc=False):
    """An event with a piece of a call that the model is still writing."""

    index: int
    """Which of the reply's calls the piece belongs to, from 0."""
    id: str = ""
    """The call's id, if this piece brings it."""
    name: str = ""
    """A piece of the tool's name. Join the pieces that have the same `index`."""
    arguments: str = ""
    """A piece of the arguments' JSON text, to be joined in the same way."""


class Restarted(Struct, frozen=True):
    """An event that says a request failed and will be sent again.

    Throw away the deltas that you got since the last `MessageAdded`.
    """

    error: str
    """What went wrong."""
    delay: float
    """The seconds until the next attempt."""


class MessageAdded(Struct, frozen=True):
    """An event with a complete message of any role. The deltas before it were only a preview."""

    message: Message
    """The message. If the agent has a store, it is already stored."""


class CallStarted(Struct, frozen=True):
    """An event that says a tool has begun a call. An invalid, refused or waiting call has none."""

    call: ToolCall
    """The call, with the arguments that it runs with."""


class CallEnded(Struct, frozen=True):
    """An event that says a call that had started is over.

    A call that `max_seconds` interrupts has no such event, only a `MessageAdded` with its result.
    """

    call: ToolCall
    """The same call as in `CallStarted`."""
    result: Message | None
    """Its result. It is `None` if the call's sub-agent waits, or if the episode fails."""
    seconds: float
    """How long the call took."""


class SubAgentEvent(Struct, frozen=True):
    """An event that holds an event of a sub-agent, however deeply that agent is nested."""

    name: str
    """The sub-agent's name as a tool."""
    path: tuple[str, ...]
    """The ids of the calls that lead to the sub-agent, beginning with the outermost agent's. It
    tells apart sub-agents that run side by side.
    """
    event: "AgentEvent"
    """The sub-agent's own event."""


class NativeData(Struct, frozen=True):
    data: Any


class Stop(Struct, frozen=True):
    reason: StopReason
    provider_reason: str | None = None


Delta = ReasoningDelta | TextDelta | CallDelta
ReplyEvent = Delta | NativeData | Usage | Tokens | Stop
ModelEvent = Delta | Restarted
AgentEvent = ModelEvent | MessageAdded | CallStarted | CallEnded
