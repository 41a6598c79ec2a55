"""An episode: an append-only log of steps, and what follows from it."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from agent_runtime.dialects import get_dialect
from agent_runtime.messages import CHARS_PER_TOKEN, Json, Message, Setup, Tokens, ToolCall, ToolSpec, Usage, to_plain
from agent_runtime.models.inputs import unanswered

FORMAT_VERSION = 1

Status = Literal["running", "completed", "limit", "failed"]


class ToolStarted(Struct, frozen=True, tag="tool_started"):
    """A tool that must not be repeated is about to run."""

    call_id: str


class End(Struct, frozen=True, omit_defaults=True, tag="end"):
    """The loop stopped. A later step reopens the episode. `discarded` is the usage of attempts that gave no turn."""

    status: Status
    stop_reason: str
    answer: str | None = None
    error: str | None = None
    discarded: Usage | None = None


Step = Message | ToolStarted | End


class Episode:
    """One conversation with a model and its tools. Only the loop appends to it."""

    def __init__(self, *, id: str | None = None, task: Mapping[str, Any] | None = None, rollout: int = 0) -> None:
        self.id = id or secrets.token_hex(8)
        self.task = task
        self.rollout = rollout
        self.model: str | None = None
        self.tools: Sequence[ToolSpec] = ()
        self.messages: list[Message] = []
        self.usage = Usage()
        self.turns = 0
        self.seconds = 0.0
        self.scores: dict[str, float | None] = {}
        self.output: Any = None  # the answer as the type that the agent asked for

        self._end: End | None = None
        self._started_calls: set[str] = set()
        self._turns_since_user = 0
        self._injected_since_user: list[str] = []
        self._tokens_spent = 0
        self._last_ids: tuple[int, ...] = ()

    @property
    def status(self) -> Status:
        return self._end.status if self._end else "running"

    @property
    def stop_reason(self) -> str | None:
        return self._end.stop_reason if self._end else None

    @property
    def answer(self) -> str | None:
        return self._end.answer if self._end else None

    @property
    def error(self) -> str | None:
        return self._end.error if self._end else None

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The calls that wait for a result."""
        return unanswered(self.messages)

    def transcript(self, dialect: str = "hermes") -> str:
        return get_dialect(dialect).transcript(self.messages, self.tools)

    def token_ids(self) -> list[Tokens | None]:
        """Each turn's recorded tokens, with its whole prompt written out."""
        turns: list[Tokens | None] = []
        last: tuple[int, ...] = ()
        for tokens in (message.turn.tokens for message in self.messages if message.turn):
            if tokens and tokens.prompt_ids is not None:
                prompt = last[: tokens.shared] + tokens.prompt_ids
                tokens, last = replace(tokens, shared=0, prompt_ids=prompt), prompt + (tokens.output_ids or ())
            turns.append(tokens)
        return turns

    def to_dict(self) -> Json:
        setups = {m.turn.setup for m in self.messages if m.turn and m.turn.setup}
        return {
            "version": FORMAT_VERSION,
            "id": self.id,
            "task": self.task,
            "rollout": self.rollout,
            "model": self.model,
            "status": self.status,
            "stop_reason": self.stop_reason,
            "answer": self.answer,
            "error": self.error,
            "tools": to_plain(self.tools),
            "scores": self.scores,
            "usage": asdict(self.usage),
            "turns": self.turns,
            "seconds": round(self.seconds, 3),
            "setups": {setup.id: self._setup_dict(setup) for setup in sorted(setups, key=lambda setup: setup.id)},
            "messages": [message.to_dict() for message in self.messages],
        }

    def _setup_dict(self, setup: Setup) -> Json:
        """A setup lists its tools only where they are not the episode's."""
        return setup.to_dict(with_tools=setup.tools != tuple(self.tools))

    def __repr__(self) -> str:
        return f"Episode(id={self.id!r}, status={self.status!r}, turns={self.turns}, answer={self.answer!r:.80})"

    def _extend(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._append(step)

    def _append(self, step: Step) -> None:
        self._end = None
        if isinstance(step, Message):
            self._add_message(step)
        elif isinstance(step, ToolStarted):
            self._started_calls.add(step.call_id)
        else:
            self._end = step
            self._spend(step.discarded)

    def _add_message(self, message: Message) -> None:
        if message.role == "tool":
            return self._add_result(message)
        self.messages.append(message)
        if message.injected:
            self._injected_since_user.append(message.injected)
        elif message.role == "user":
            self._turns_since_user, self._injected_since_user = 0, []
        if turn := message.turn:
            self.turns += 1
            self._turns_since_user += 1
            self._spend(turn.usage)
            self._spend(turn.discarded)
            if turn.usage.input_tokens is None:
                chars = (turn.prompt_chars or 0) + (turn.output_chars or 0) + (turn.reasoning_chars or 0)
                self._tokens_spent += chars // CHARS_PER_TOKEN
            if (tokens := turn.tokens) and tokens.prompt_ids is not None:
                self._last_ids = self._last_ids[: tokens.shared] + tokens.prompt_ids + (tokens.output_ids or ())
        return None

    def _add_result(self, result: Message) -> None:
        """Results are logged as they complete, and shown in call order."""
        messages, first = self.messages, len(self.messages)
        while messages[first - 1].role == "tool":
            first -= 1
        messages.append(result)
        if len(messages) - first > 1:
            order: dict[str | None, int] = {call.id: n for n, call in enumerate(messages[first - 1].tool_calls)}
            messages[first:] = sorted(messages[first:], key=lambda message: order[message.tool_call_id])

    def _spend(self, usage: Usage | None) -> None:
        if usage:
            self.usage += usage
            self._tokens_spent += (usage.input_tokens or 0) + (usage.output_tokens or 0)

    def _with_shared_prefix(self, reply: Message) -> Message:
        """The reply with only those prompt ids that are new, so that the log grows linearly."""
        if not (reply.turn and (tokens := reply.turn.tokens) and tokens.prompt_ids):
            return reply
        ids, last = tokens.prompt_ids, self._last_ids
        shared = len(last)
        if ids[:shared] != last:
            pairs = enumerate(zip(ids, last, strict=False))
            shared = next((index for index, (new, old) in pairs if new != old), len(ids))
        return replace(reply, turn=replace(reply.turn, tokens=replace(tokens, shared=shared, prompt_ids=ids[shared:])))
