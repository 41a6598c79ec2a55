"""Reads a record that holds a list of messages, or a transcript."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent_runtime.dialects import get_dialect
from agent_runtime.episodes.checksums import SCORE_CHECKSUM, stale_scores
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Text, ToolSpec
from agent_runtime.protocols.base import as_text
from agent_runtime.protocols.reading import Reader
from agent_runtime.training.hermes_prompt import ORIGINAL_SYSTEM, split_prompt
from agent_runtime.training.importers.answers import ending
from agent_runtime.training.importers.chatml import is_results, split_results
from agent_runtime.training.importers.dialect_text import read_reply
from agent_runtime.training.importers.edits import STALE_SCORES
from agent_runtime.training.importers.pictures import place_pictures
from agent_runtime.training.importers.records import IN_PROMPT, as_list, take_messages, take_tools
from agent_runtime.training.importers.shapes import TEXT_CALLS
from agent_runtime.training.importers.trajectory import (
    Conversation,
    Trajectory,
    bare_turn,
    in_small_letters,
    is_weighted,
    others,
    with_turn,
)
from agent_runtime.training.reasoning import is_signed, withholds
from agent_runtime.training.row_replies import replies_in

_REJECTED_NAMES = ("rejected_messages", "rejected_response")
_LABEL_NAMES = ("label", "kto_tag")
_IN_ANY_CASE = {
    *("system", "system_prompt", "tools", "functions"),
    *("reward", "rewards", "score", "scores", *_LABEL_NAMES),
}
_IS_ALONE = "is_alone"  # marks a result that has none beside it, and so may hold several


def read_conversation(record: Any, folder: Path) -> Trajectory:
    """`folder` holds the image files that the record names."""
    fields = others(record if isinstance(record, dict) else {"messages": record}, ())
    fields = in_small_letters(fields, _IN_ANY_CASE)
    if fields.keys() >= {"chosen", "rejected"} or not fields.keys().isdisjoint(_REJECTED_NAMES):
        raise UsageError("it is a preference pair, not one trajectory")
    notes = _drop_stale_score(fields)
    label = _take_label(fields)
    items = take_messages(fields)
    place_pictures(items, fields, folder)
    tools = take_tools(fields, items)
    model = fields.pop("model") if isinstance(fields.get("model"), str) else None
    metadata = _take_tool_prompt(items, tools)
    messages = _MessageReader(model, tools).read_all(items)
    if not any(message.role == "assistant" for message in messages):
        raise UsageError("it holds no reply of an assistant; to run it as a task, use `batch`")
    if "episode" in fields and fields.get("reasoning") in ("summary", "hidden"):  # our own mark
        messages = [with_turn(message, reasoning_withheld=True) for message in messages]
    trajectory = Trajectory(
        messages=messages,
        end=ending(messages),
        tools=tuple(tools),
        model=model,
        fields=fields,
        metadata=metadata,
        notes=notes,
    )
    if label is not None:
        _apply_label(trajectory, label)
    return trajectory


def _drop_stale_score(fields: Json) -> list[str]:
    """For a row of our own export. Returns a note if its last reply has been edited."""
    checksum = fields.pop(SCORE_CHECKSUM, None)
    if not (isinstance(checksum, str) and "score" in fields):
        return []
    if not stale_scores(checksum, replies_in(fields), {"score": fields["score"]}):
        return []
    del fields["score"]
    return [STALE_SCORES]


def _take_label(fields: Json) -> bool | None:
    """KTO's verdict. A number is one only in KTO's own layout, and may be a class elsewhere."""
    for name in _LABEL_NAMES:
        verdicts = {"true": True, "false": False}
        if name == "kto_tag" or "completion" in fields:
            verdicts |= {"1": True, "1.0": True, "0": False, "0.0": False}
        verdict = verdicts.get(str(fields.get(name)).lower())
        if verdict is not None:
            del fields[name]
            return verdict
    return None


def _apply_label(trajectory: Trajectory, label: bool) -> None:
    trajectory.scores["label"] = Score(float(label))
    if not label:
        trajectory.messages = [with_turn(m, masked="labelled false") for m in trajectory.messages]
        trajectory.notes.append("records labelled false, which are never trained")


def _take_tool_prompt(items: list[Json], tools: list[ToolSpec]) -> Json:
    """Moves a Hermes prompt's tools into `tools`. Returns the metadata that keeps its wording."""
    first = items[0]
    if first.get("role") not in ("system", "developer"):
        return {}
    whole = Reader().content(first.get("content") or "")
    prompt = split_prompt(whole) if isinstance(whole, str) else None
    if prompt is None:
        return {}
    first["content"] = prompt.text
    if not tools:
        tools += prompt.tools
    is_usual = whole == get_dialect("hermes").render_system(prompt.text, prompt.tools)
    return {} if is_usual else {ORIGINAL_SYSTEM: whole}


class _MessageReader(Reader):
    """Adds each message to a conversation as it is read, so that an error names its place."""

    def __init__(self, model: str | None, tools: Sequence[ToolSpec]) -> None:
        self._conversation = Conversation()
        self._model = model
        self._tools = tools

    def read_all(self, items: list[Json]) -> list[Message]:
        roles = [None, *(item.get("role") for item in items), None]
        for item, before, after in zip(items, roles, roles[2:], strict=False):
            item[_IS_ALONE] = "tool" not in (before, after)
        self.read(items)
        return self._conversation.messages

    def reply(self, items: Sequence[Mapping[str, Any]]) -> Message:
        reply = super().reply(items)
        calls = [*reply.tool_calls, *(call for item in items for call in item[TEXT_CALLS])]
        reply = read_reply(replace(reply, tool_calls=tuple(calls)), self._tools)
        if any(is_weighted(item) is False or item.get("is_demo") for item in items):
            return self._conversation.add(reply)
        in_prompt = all(item.get(IN_PROMPT) and not is_weighted(item) for item in items)
        turn = replace(
            bare_turn(reply, self._model),
            masked="in the prompt" if in_prompt else None,
            reasoning_withheld=any(map(self._withholds, items)),
        )
        return self._conversation.add(replace(reply, turn=turn))

    def keep(self, message: Message, item: Mapping[str, Any]) -> Message:
        if message.role == "system" and not message.content:
            return message
        if message.role == "tool" and isinstance(item.get("name"), str):
            message = replace(message, name=item["name"])
        if not self._may_hold_results(message):
            return self._conversation.add(message)
        *earlier, last = self._results_in(message, is_alone=bool(item.get(_IS_ALONE)))
        for text in earlier:
            self._conversation.add(replace(message, role="tool", content=text))
        # A transcript puts the images of all of a turn's results after their text.
        content = (Text(last), *message.media) if message.media else last
        return self._conversation.add(replace(message, role="tool", content=content))

    def _may_hold_results(self, message: Message) -> bool:
        if message.role == "tool":
            return not message.tool_call_id and not message.media
        if message.role != "user" or not self._conversation.waiting:
            return False
        return is_results(message.text)

    def _results_in(self, message: Message, *, is_alone: bool) -> list[str]:
        results = split_results(message.text)
        waiting = len(self._conversation.waiting)
        if len(results) == 1 and waiting > 1 and is_alone:
            merged = as_list(results[0])
            if merged and len(merged) == waiting:
                return [as_text(result) for result in merged]
        return results

    def _withholds(self, item: Mapping[str, Any]) -> bool:
        """Whether the provider's own blocks show that the reasoning is not all there."""
        if "role" not in item:
            return withholds(dict(item))
        blocks = item.get("content")
        if withholds([blocks, item.get("reasoning_details")]):
            return True
        is_claude = "claude" in (self._model or "")
        return is_claude and is_signed(blocks)
