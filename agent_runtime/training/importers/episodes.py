"""Reads back the lines of `export --format episodes`."""

from collections.abc import Mapping
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from agent_runtime.episodes.checksums import CHECKSUM, SCORE_CHECKSUM
from agent_runtime.episodes.episode import FORMAT_VERSION
from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.steps import ToolTurn, View
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Setup, ToolSpec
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
)


def is_episode(record: Json) -> bool:
    return record.keys() >= {"version", "status", "setups", "messages"}


def read_episode(record: Json) -> Trajectory:
    version = record["version"]
    if version > FORMAT_VERSION:
        raise UsageError(
            f"it has format {version}, and this release reads {FORMAT_VERSION}: upgrade it"
        )
    tools = convert(record["tools"], tuple[ToolSpec, ...])
    setups = {id: _setup(fields, tools) for id, fields in record["setups"].items()}

    def typed(value: Any, kind: Any) -> Any:
        return convert(value, kind, dec_hook=lambda _, id: setups[id])

    own = {name: record[name] for name in ("id", "task", "metadata", "model", "seconds")}
    end = None if record["status"] == "running" else record
    trajectory = convert(
        own | {"messages": [], "end": end, "state": record.get("state")}, Trajectory
    )
    conversation = Conversation()
    checksums = {}
    for index, data in enumerate(record["messages"]):
        with naming(f"message {index + 1}"):
            conversation.add(weighted(typed(data, Message), is_weighted(data), trajectory.model))
            if CHECKSUM in data:
                checksums[index] = convert(data[CHECKSUM], str)
    trajectory = replace(
        trajectory,
        messages=conversation.messages,
        tools=tools,
        views=[(typed(view["from"], int), typed(view, View)) for view in record["views"]],
        tool_turns=[typed({"request": ""} | turn, ToolTurn) for turn in record["tool_turns"]],
        subagents={id: read_episode(child) for id, child in record["subagents"].items()},
    )
    if record.get("lost_state") and not record.get("started_over"):
        trajectory.lost_state = convert(record["lost_state"], list[str])[-1]
    turns = sum(bool(data.get("turn")) for data in record["messages"])
    check_views_fit(trajectory, record.get("turns"), turns)
    has_new_answer = follow_edits(trajectory, checksums)
    _add_scores(trajectory, record, has_new_answer)
    return trajectory


def _add_scores(trajectory: Trajectory, record: Json, has_new_answer: bool) -> None:
    """`scores` has the values. A scorer's details hold only for its own value and answer."""
    details = convert(record.get("score_details", {}), dict[str, Score])
    for name, value in convert(record["scores"], dict[str, float | bool | None]).items():
        score = Score(None if value is None else float(value))
        verdict = details.get(name)
        if verdict and verdict.value != score.value:
            trajectory.notes.append("scores taken from `scores`, where `score_details` differs")
            trajectory.scores[name] = replace(score, usage=verdict.usage)
        else:
            trajectory.scores[name] = verdict or score
    unedited = [name for name, score in trajectory.scores.items() if score is details.get(name)]
    drop_stale_scores(trajectory, record.get(SCORE_CHECKSUM), unedited if has_new_answer else ())


def _setup(fields: Mapping[str, Any], tools: tuple[ToolSpec, ...]) -> Setup:
    """Its id is made anew, since other episodes' turns will refer to it too."""
    if "tools" in fields:
        tools = convert(fields["tools"], tuple[ToolSpec, ...])
    return Setup(
        model=convert(fields["model"], str | None),
        protocol=convert(fields["protocol"], str),
        dialect=convert(fields["dialect"], str | None),
        params=convert(fields["params"], Json),
        tools=tools,
    )
