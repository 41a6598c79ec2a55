"""Reads the Agent Trajectory Interchange Format, and our own extensions of it."""

from pathlib import Path
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from agent_runtime.episodes.checksums import CHECKSUM, SCORE_CHECKSUM
from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.steps import View
from agent_runtime.errors import UsageError
from agent_runtime.messages import (
    Content,
    Image,
    Json,
    Message,
    Setup,
    Text,
    ToolCall,
    ToolSpec,
    Turn,
)
from agent_runtime.protocols.base import as_text
from agent_runtime.protocols.reading import Reader, read_tool
from agent_runtime.support.json_repair import read_call
from agent_runtime.support.options import without_none
from agent_runtime.tasks.images import read_image
from agent_runtime.training.formats.atif import EXTENSION
from agent_runtime.training.importers.answers import ending
from agent_runtime.training.importers.compaction import Boundary, apply_boundaries
from agent_runtime.training.importers.edits import (
    check_views_fit,
    drop_stale_scores,
    follow_edits,
    weighted,
)
from agent_runtime.training.importers.trajectory import (
    Conversation,
    Trajectory,
    is_weighted,
    naming,
    others,
)

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_ROOT = ("schema_version", "agent", "steps", "subagent_trajectories", "extra")
_OF_ROLLOUT = ("session_id", "trajectory_id", "notes", "final_metrics", "continued_trajectory_ref")
_STEP = (
    *("step_id", "source", "message", "reasoning_content", "tool_calls"),
    *("observation", "model_name", "metrics", "extra"),
)
_OUR_ROOT = ("task", "metadata", "seconds", "end", "state", "lost_state")
_OUR_TURN = ("stop_reason", "timing", "repairs", "masked", "reasoning_withheld")
_USAGE = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "cached_tokens": "cached_tokens",
    "cost": "cost_usd",
}
_TOKENS = {
    "prompt_ids": "prompt_token_ids",
    "output_ids": "completion_token_ids",
    "logprobs": "logprobs",
}


def is_atif(record: Json) -> bool:
    has_version = str(record.get("schema_version")).startswith("ATIF")
    return has_version or record.keys() >= {"agent", "steps"}


def read_atif(record: Json, folder: Path, *, is_child: bool = False) -> Trajectory:
    version = record.get("schema_version") or "ATIF-v1."
    if not version.startswith("ATIF-v1."):
        raise UsageError(f"it is {version:.80}, and this release reads ATIF-v1")
    reader = _StepReader(record, folder, is_child)
    for number, step in enumerate(record["steps"], 1):
        with naming(f"step {number}"):
            reader.add(number, step)
    read = _our_trajectory if _ours(record) else _their_trajectory
    trajectory = read(record, reader)
    trajectory.model = reader.model
    trajectory.subagents = reader.subagents
    trajectory.fields = others(record, (*_ROOT, *_OF_ROLLOUT)) | _their_extra(record)
    apply_boundaries(trajectory, reader.boundaries)
    return trajectory


def _our_trajectory(record: Json, reader: "_StepReader") -> Trajectory:
    ours = _ours(record)
    known = {name: ours[name] for name in _OUR_ROOT if name in ours}
    empty: Json = {"messages": [], "end": None, "id": record.get("trajectory_id")}
    scores = convert(ours.get("scores", {}), dict[str, float | None])
    trajectory = replace(
        convert(empty | known, Trajectory),
        messages=reader.conversation.messages,
        tools=reader.tools,
        scores={name: Score(value) for name, value in scores.items()},
        views=[(convert(view["from"], int), convert(view, View)) for view in ours.get("views", ())],
    )
    totals = record.get("final_metrics") or {}
    check_views_fit(trajectory, totals.get("total_steps"), len(record["steps"]))
    has_new_answer = follow_edits(trajectory, reader.checksums)
    drop_stale_scores(trajectory, ours.get(SCORE_CHECKSUM), scores if has_new_answer else ())
    return trajectory


def _their_trajectory(record: Json, reader: "_StepReader") -> Trajectory:
    notes = {name: record.get(name) for name in _OF_ROLLOUT}
    notes["agent"] = others(record["agent"], ("model_name", "tool_definitions"))
    notes["steps"] = reader.notes
    notes["subagent_trajectories"] = list(reader.unlinked.values())
    messages = reader.conversation.messages
    return Trajectory(
        messages=messages,
        end=ending(messages),
        tools=reader.tools,
        metadata={name: value for name, value in notes.items() if value},
    )


class _StepReader:
    """Reads a trajectory's steps in order."""

    def __init__(self, record: Json, folder: Path, is_child: bool) -> None:
        agent = record["agent"]
        children = record.get("subagent_trajectories") or ()
        self.conversation = Conversation()
        self.model: str | None = convert(agent.get("model_name"), str | None)
        self.tools = tuple(map(read_tool, agent.get("tool_definitions") or ()))
        self.unlinked = {child["trajectory_id"]: child for child in children}
        self.subagents: dict[str, Trajectory] = {}
        self.notes: dict[str, Json] = {}  # by step, what an episode has no place for
        self.boundaries: list[Boundary] = []
        self.checksums: dict[int, str] = {}
        self._folder = folder
        # A sub-agent's tools are stored with its turns.
        self._setup = self._offering(self.tools) if is_child else None

    def add(self, number: int, step: Json) -> None:
        messages = self.conversation.messages
        if CHECKSUM in _ours(step):
            self.checksums[len(messages)] = convert(_ours(step)[CHECKSUM], str)
        self.conversation.add(self._message(step))
        self._note_boundary(step)
        results = (step.get("observation") or {}).get("results") or ()
        # Those that name their call come first, so that the others take what is left.
        results = sorted(results, key=lambda result: not result.get("source_call_id"))
        parts = {
            "tool_calls": [_notes(call) for call in step.get("tool_calls") or ()],
            "results": [self._add_result(result) for result in results],
            "metrics": [_notes(step.get("metrics") or {})],
        }
        notes = others(step, _STEP) | _notes(step)
        notes |= {name: noted for name, noted in parts.items() if any(noted)}
        if notes:
            self.notes[str(number)] = notes

    def _message(self, step: Json) -> Message:
        if step["source"] not in _ROLES:
            raise UsageError(
                f"its source is {step['source']!r:.80}, not one of {', '.join(_ROLES)}"
            )
        fields = {
            "role": _ROLES[step["source"]],
            "reasoning": step.get("reasoning_content") or "",
            "injected": _ours(step).get("injected"),
        }
        message = replace(
            convert(fields, Message),
            content=self._content(step["message"]),
            tool_calls=tuple(map(_call, step.get("tool_calls") or ())),
        )
        if message.role != "assistant":
            return message
        is_copied = step.get("is_copied_context") or step.get("llm_call_count") == 0
        if not is_copied or _ours(step).get("masked"):
            message = replace(message, turn=self._turn(step, is_copied=bool(is_copied)))
        return weighted(message, is_weighted(_their_extra(step) | step), self.model)

    def _note_boundary(self, step: Json) -> None:
        management = _their_extra(step).get("context_management")
        if not management:
            return
        only_adds = management.get("type") == "injection" and "boundary" not in management
        if management.get("boundary") != "append" and not only_adds:
            replaces = management.get("boundary") == "replace"
            self.boundaries.append(Boundary(len(self.conversation.messages), replaces))

    def _offering(self, tools: tuple[ToolSpec, ...]) -> Setup:
        return Setup(model=self.model, protocol="atif", dialect=None, params={}, tools=tools)

    def _turn(self, step: Json, *, is_copied: bool) -> Turn:
        metrics = step.get("metrics") or {}
        extra = _ours(step)
        tokens = without_none({ours: metrics.get(theirs) for ours, theirs in _TOKENS.items()})
        usage = {ours: metrics.get(theirs) for ours, theirs in _USAGE.items()}
        turn = {
            "model": step.get("model_name") or self.model,
            "stop_reason": "tool_calls" if step.get("tool_calls") else "stop",
            "usage": usage | _ours(metrics),
            "tokens": tokens or None,
        }
        turn |= {name: extra[name] for name in _OUR_TURN if name in extra}
        if not is_copied:  # taking that mark off a masked turn trains it
            turn["masked"] = None
        setup = self._setup
        if "tools" in extra:
            setup = self._offering(convert(extra["tools"], tuple[ToolSpec, ...]))
        return replace(convert(turn, Turn), setup=setup)

    def _add_result(self, result: Json) -> Json:
        """Returns the result's notes. What no call asked for becomes a user's message."""
        content = self._content(result.get("content") or "")
        call_id = result.get("source_call_id")
        references = list(result.get("subagent_trajectory_ref") or ())
        notes = _notes(result)
        if call_id or self.conversation.waiting:
            fields = _ours(result) | {"role": "tool", "tool_call_id": call_id}
            message = self.conversation.add(replace(convert(fields, Message), content=content))
            if references and references[0].get("trajectory_id") in self.unlinked:
                child = self._read_child(references.pop(0)["trajectory_id"])
                self.subagents[message.tool_call_id or ""] = child
                notes["subagent"] = child.fields | child.metadata
        elif content:
            self.conversation.add(Message("user", content))
        if references:
            notes["subagent_trajectory_ref"] = references
        return notes

    def _read_child(self, id: str) -> Trajectory:
        with naming(f"sub-agent {id!s:.80}"):
            return read_atif(self.unlinked.pop(id), self._folder, is_child=True)

    def _content(self, content: Any) -> Content:
        if not isinstance(content, str):
            content = [self._part(part) for part in content]
        return Reader().content(content)

    def _part(self, part: Json) -> Text | Image:
        if part["type"] == "text":
            return convert(part, Text)
        if part["type"] != "image":
            raise UsageError(f"a part of type {part['type']!r:.80} is neither text nor an image")
        return read_image(part["source"]["path"], self._folder)


def _call(call: Json) -> ToolCall:
    ours = _ours(call)
    named = {"name": call["function_name"], "id": call.get("tool_call_id") or "", "arguments": None}
    read = convert(ours | named, ToolCall)
    if not ours:
        return read_call(read.name, as_text(call["arguments"]), read.id)
    if ours.get("unusable") and not call["arguments"]:  # or else they were mended since
        return read
    return replace(read, arguments=convert(call["arguments"], Json))


def _ours(part: Json) -> Json:
    return convert((part.get("extra") or {}).get(EXTENSION, {}), Json)


def _their_extra(part: Json) -> Json:
    return others(part.get("extra") or {}, [EXTENSION])


def _notes(part: Json) -> Json:
    extra = _their_extra(part)
    return {"extra": extra} if extra else {}
