"""Reads one sample of a log of inspect-ai as a trajectory."""

from pathlib import Path
from typing import Any

from msgspec import Struct, convert
from msgspec.structs import replace

from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.steps import End
from agent_runtime.messages import (
    Content,
    Json,
    Message,
    Setup,
    StopReason,
    ToolCall,
    Turn,
    Usage,
)
from agent_runtime.protocols.reading import Reader, read_tool
from agent_runtime.support.options import without_none
from agent_runtime.tasks.images import read_image
from agent_runtime.training.importers.answers import ending
from agent_runtime.training.importers.dialect_text import read_reasoning
from agent_runtime.training.importers.trajectory import (
    UNKNOWN_CONTEXT,
    Conversation,
    Trajectory,
    bare_turn,
    naming,
    with_turn,
)

LOG = "inspect_eval"  # the key under which a sample's record names its evaluation

_ATTACHMENT = "attachment://"
_STOP_REASONS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_length": "context_overflow",
    "content_filter": "content_filter",
}
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}


def is_sample(record: Json) -> bool:
    return LOG in record


class _Request(Struct, frozen=True):
    """One request to a model, as the sample's events record it."""

    event: Json
    shown: list[Json]
    follows_compaction: bool

    @property
    def choice(self) -> Json:
        choice: Json = self.event["output"]["choices"][0]
        return choice


def read_sample(record: Json, folder: Path) -> Trajectory:
    reader = _SampleReader(record, folder)
    for number, item in enumerate(reader.items, 1):
        with naming(f"message {number}"):
            reader.add(number - 1, item)
    messages = reader.conversation.messages
    fields = {"id": record["id"], "target": record.get("target") or None}
    fields |= {"choices": record.get("choices"), "metadata": record.get("metadata") or None}
    trajectory = Trajectory(
        messages=messages,
        end=_end(record, messages),
        tools=reader.tools,
        model=reader.model,
        fields=without_none(fields),
        metadata={LOG: record[LOG], "epoch": record["epoch"]},
        scores=_scores(record.get("scores") or {}),
        seconds=convert(record.get("total_time") or 0, float),
    )
    for message in messages:
        if message.turn and message.turn.masked:
            trajectory.notes.append(f"turns never to be trained, as {message.turn.masked}")
    return trajectory


class _SampleReader:
    """Reads a sample's messages, and takes each turn from the request that gave it."""

    def __init__(self, record: Json, folder: Path) -> None:
        self.conversation = Conversation()
        self.model: str | None = convert(record[LOG]["model"], str | None)
        self._folder = folder
        self._attachments: dict[str, str] = record.get("attachments") or {}
        self._is_invalidated = bool(record.get("invalidation"))
        requests = _requests(record)
        self._has_requests = bool(requests)
        self._by_reply = {request.choice["message"].get("id"): request for request in requests}
        self._by_last_shown = {request.shown[-1].get("id"): request for request in requests}
        self.items: list[Json] = record.get("messages") or _input_messages(record)
        self._shown_results = {
            item.get("tool_call_id"): item
            for request in requests
            for item in request.shown
            if item["role"] == "tool"
        }
        self._logged_results = {item.get("tool_call_id") for item in self.items}
        first = next(filter(None, map(self._request_for, range(len(self.items)))), None)
        self.tools = tuple(map(read_tool, self._resolved(first.event["tools"]))) if first else ()
        if first:  # a model's own configuration can add a system message
            self.items = _leading_system(first.shown) + _after_system(self.items)
        self._system = self._system_of(self.items)
        self._questions = {
            item["id"]: item for item in self.items if item["role"] == "user" and item.get("id")
        }
        self._replies = 0

    def add(self, index: int, item: Json) -> None:
        if item["role"] != "assistant":
            self.conversation.add(self._other(self._resolved(item)))
            return
        request = self._request_for(index)
        if request:
            # An agent may rewrite a reply afterwards, as react does with its call of `submit`.
            reply = self._reply(self._resolved(request.choice["message"]))
            reply = replace(reply, turn=self._turn(request, reply))
        else:
            reply = self._reply(self._resolved(item))
            if item.get("source") != "input" and not self._has_requests:
                reply = replace(reply, turn=bare_turn(reply, self.model))
        if self._is_invalidated:
            reply = with_turn(reply, masked="the sample was invalidated")
        self.conversation.add(reply)
        self._replies += 1
        self._restore_results(reply)

    def _restore_results(self, reply: Message) -> None:
        """react takes the result of `submit` out of the log, though its next attempt saw it."""
        for call in reply.tool_calls:
            if call.id in self._shown_results and call.id not in self._logged_results:
                self.conversation.add(self._other(self._resolved(self._shown_results[call.id])))

    def _request_for(self, index: int) -> _Request | None:
        item = self.items[index]
        if item["role"] != "assistant" or item.get("source") == "input":
            return None
        if item.get("id") and item["id"] in self._by_reply:
            return self._by_reply[item["id"]]
        before = self.items[index - 1].get("id")
        is_generated = item.get("source") == "generate"
        return self._by_last_shown.get(before) if before and is_generated else None

    def _turn(self, request: _Request, reply: Message) -> Turn:
        model = convert(request.event["model"], str)
        tools = tuple(map(read_tool, self._resolved(request.event["tools"])))
        setup = None
        if tools != self.tools:
            setup = Setup(model=model, protocol="inspect", dialect=None, params={}, tools=tools)
        turn = bare_turn(reply, model)
        parts = request.choice["message"]["content"]
        return replace(
            turn,
            stop_reason=_STOP_REASONS.get(request.choice["stop_reason"], turn.stop_reason),
            usage=_usage(request.event["output"].get("usage") or {}),
            setup=setup,
            masked=None if self._saw_the_log(request) else UNKNOWN_CONTEXT,
            reasoning_withheld=isinstance(parts, list) and any(map(_is_withheld, parts)),
        )

    def _saw_the_log(self, request: _Request) -> bool:
        """False after a compaction or a hand-over, and where a prompt was reworded afterwards."""
        replies = [item for item in request.shown if item["role"] == "assistant"]
        if request.follows_compaction or len(replies) != self._replies:
            return False
        # A result that was taken out of the log leaves its call waiting.
        messages = self.conversation.messages
        calls = sum(len(message.tool_calls) for message in messages)
        is_whole = calls == sum(message.role == "tool" for message in messages)
        if not is_whole or self._system_of(request.shown) != self._system:
            return False
        return self._shows_the_questions(request)

    def _shows_the_questions(self, request: _Request) -> bool:
        """A solver that shuffles the choices logs them in their first order."""
        for item in request.shown:
            logged = self._questions.get(item.get("id"))
            if logged and self._words(item) != self._words(logged):
                return False
        return True

    def _words(self, item: Json) -> list[str]:
        parts = item["content"]
        if isinstance(parts, str):
            parts = [{"text": parts}]
        return [self._resolved(part["text"]) for part in parts if "text" in part]

    def _system_of(self, items: list[Json]) -> list[Any]:
        return [self._resolved(item["content"]) for item in _leading_system(items)]

    def _reply(self, item: Json) -> Message:
        parts = item["content"]
        thoughts = []
        if isinstance(parts, list):
            thoughts = [_thought(part) for part in parts if part["type"] == "reasoning"]
            parts = [part for part in parts if part["type"] != "reasoning"]
        calls = tuple(map(_call, item.get("tool_calls") or ()))
        reasoning = "\n\n".join(filter(None, thoughts))
        return read_reasoning(Message("assistant", self._content(parts), reasoning, calls))

    def _other(self, item: Json) -> Message:
        error = item.get("error")
        fields = {"role": item["role"], "is_error": bool(error)}
        if item["role"] == "tool":
            fields |= {"tool_call_id": item.get("tool_call_id"), "name": item.get("function")}
        content = self._content(error["message"] if error else item["content"])
        return replace(convert(fields, Message), content=content)

    def _content(self, given: Any) -> Content:
        if isinstance(given, list):
            given = [
                read_image(part["image"], self._folder) if part["type"] == "image" else part
                for part in given
            ]
        return Reader().content(given)

    def _resolved(self, value: Any) -> Any:
        """With each reference to a long text or a picture replaced by the thing itself."""
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return self._attachments.get(value.removeprefix(_ATTACHMENT), value)
        return value


def _requests(record: Json) -> list[_Request]:
    """Those that gave a reply. Their messages may lie in a pool, which they refer to by ranges."""
    pool = (record.get("events_data") or {}).get("messages") or []
    requests = []
    compacted = False
    for event in record.get("events") or ():
        compacted = compacted or event["event"] == "compaction"
        if event["event"] != "model" or event.get("error") or not event["output"].get("choices"):
            continue
        pooled = [item for start, end in event.get("input_refs") or () for item in pool[start:end]]
        if shown := pooled or event["input"]:
            requests.append(_Request(event, shown, compacted))
    return requests


def _input_messages(record: Json) -> list[Json]:
    """Those of a sample that failed before it had any."""
    given = record["input"]
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    return [item | {"source": "input"} for item in given]


def _leading_system(items: list[Json]) -> list[Json]:
    return items[: len(items) - len(_after_system(items))]


def _after_system(items: list[Json]) -> list[Json]:
    first = next((n for n, item in enumerate(items) if item["role"] != "system"), len(items))
    return items[first:]


def _thought(part: Json) -> str:
    """Redacted reasoning is encrypted, and only its summary can be read."""
    reasoning = None if part.get("redacted") else part["reasoning"]
    return convert(reasoning or part.get("summary") or "", str)


def _is_withheld(part: Json) -> bool:
    return part["type"] == "reasoning" and bool(part.get("redacted") or not part["reasoning"])


def _call(call: Json) -> ToolCall:
    arguments = None if call.get("parse_error") else call["arguments"]
    return convert({"name": call["function"], "arguments": arguments, "id": call["id"]}, ToolCall)


def _usage(usage: Json) -> Usage:
    """inspect-ai counts cached and written tokens apart from the input."""
    read = usage.get("input_tokens_cache_read")
    written = usage.get("input_tokens_cache_write")
    uncached = usage.get("input_tokens")
    fields = {
        "input_tokens": None if uncached is None else uncached + (read or 0) + (written or 0),
        "output_tokens": usage.get("output_tokens"),
        "cached_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": usage.get("reasoning_tokens"),
        "cost": usage.get("total_cost"),
    }
    return convert(fields, Usage)


def _end(record: Json, messages: list[Message]) -> End:
    if record.get("error"):
        return End("failed", "error", error=convert(record["error"]["message"], str))
    end = ending(messages)
    if record.get("limit"):
        return End("limit", f"{record['limit']['type']}_limit", end.answer)
    turn = messages[-1].turn
    if turn and turn.stop_reason in _STOP_REASONS.values():
        return End("limit", turn.stop_reason, end.answer)
    if end.answer is None:  # an agent gives its answer through a tool
        completion = (record.get("output") or {}).get("completion")
        return replace(end, answer=convert(completion or None, str | None))
    return end


def _scores(given: Json) -> dict[str, Score]:
    """A scorer that gives several values by name has a score `SCORER.NAME` for each."""
    scores: dict[str, Score] = {}
    for name, score in given.items():
        values = score["value"]
        if isinstance(values, dict):
            named = {f"{name}.{key}": value for key, value in values.items()}
        else:
            named = {name: values}
        explanation = convert(score.get("explanation"), str | None)
        scores |= {key: _score(value, explanation) for key, value in named.items()}
    return scores


def _score(value: Any, explanation: str | None) -> Score:
    if value is None:
        return Score(None, explanation)
    try:
        number = convert(_GRADES.get(str(value).lower(), value), float, strict=False)
    except ValueError:
        return Score(None, explanation, error=f"the value {value!r:.80} is not a number or a grade")
    return Score(number, explanation)
