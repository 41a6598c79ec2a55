"""`atif`: an episode in the Agent Trajectory Interchange Format, as harbor defines it."""

import functools
import mimetypes
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from agent_runtime.dialects.base import function_schema
from agent_runtime.episodes.checksums import CHECKSUM, checksums, replies_of, score_checksum
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.lost_state import state_it_lacked
from agent_runtime.messages import (
    Content,
    Document,
    Json,
    Message,
    Part,
    Text,
    Tokens,
    ToolCall,
    Turn,
    Usage,
    to_plain,
)
from agent_runtime.models.media import as_read
from agent_runtime.support.options import without_none
from agent_runtime.training.columns import with_columns
from agent_runtime.training.formats.base import FILTERS, EpisodeFormat, measure_record
from agent_runtime.training.outcomes import Measures, Rollout
from agent_runtime.training.reasoning import is_withheld
from agent_runtime.training.samples import NO_PDFS, Counts, Refused

SCHEMA_VERSION = "ATIF-v1.8"
EXTENSION = "agent_runtime"  # our key in each `extra`, for what the format has no field for

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_version = functools.cache(version)


class Atif(EpisodeFormat):
    name = "atif"
    takes = FILTERS | {"best"}
    holds_one_score = False
    holds_subagents = True

    def rows(
        self, rollout: Rollout, shared: Collection[int], counts: Counts, measures: Measures
    ) -> list[Json]:
        measure_record(rollout.episode, measures)
        row = to_atif(rollout.episode)
        row["extra"] = with_columns(row["extra"], rollout.columns)  # the format allows no others
        return [row]


def to_atif(episode: Episode) -> Json:
    """The whole log. Sub-agents are embedded, and the totals include them."""
    checksum = score_checksum(replies_of(episode.messages), episode.scores)
    return _trajectory(
        episode,
        episode.id,
        task=episode.task,
        rollout=episode.rollout,
        scores=episode.scores or None,
        score_checksum=checksum if episode.scores else None,
        lost_state=state_it_lacked(episode),
        state=episode.progress.stored_state(),
        metadata=episode.metadata or None,
    )


def _trajectory(episode: Episode, session: str, **more: Any) -> Json:
    steps = _steps(episode)
    agent = {
        "name": "agent-runtime",
        "version": _version("agent-runtime"),
        "model_name": episode.model,
        "tool_definitions": [function_schema(tool) for tool in episode.tools] or None,
    }
    totals = {f"total_{name}": value for name, value in _usage(episode.usage).items()}
    children = [
        _trajectory(child, session, call_id=call_id) for call_id, child in episode.subagents.items()
    ]
    end = to_plain(episode.progress.end)
    trajectory = {
        "schema_version": SCHEMA_VERSION,
        "session_id": session,
        "trajectory_id": episode.id,
        "agent": without_none(agent),
        "steps": steps,
        "final_metrics": totals | {"total_steps": len(steps)},
        "subagent_trajectories": children or None,
        "extra": _extra(end=end, seconds=episode.seconds or None, views=_views(episode), **more),
    }
    return without_none(trajectory)


def _steps(episode: Episode) -> list[Json]:
    steps: list[Json] = []
    ids = iter(episode.token_ids())
    messages = _as_held(episode.messages)
    sums: list[str] = []
    if any(map(_has_copies, episode.messages)):
        sums = list(checksums(messages, episode.tools))
    for index, message in enumerate(messages):
        if message.role == "tool":
            result = _result(message, episode.subagents.get(message.tool_call_id or ""))
            steps[-1].setdefault("observation", {"results": []})["results"].append(result)
            continue
        tokens = next(ids) if message.turn else None
        checksum = sums[index] if _has_copies(message) else None
        steps.append({"step_id": len(steps) + 1} | _step(episode, message, tokens, checksum))
    return steps


def _as_held(log: list[Message]) -> list[Message]:
    """With the text that was read of each PDF, and masks where a provider's results are missing."""
    last_turn = max((index for index, message in enumerate(log) if message.turn), default=None)
    if last_turn is None:
        return log
    messages = []
    rests_on_provider = False
    for message in as_read(log, log[: last_turn + 1]):
        turn = message.turn
        rests_on_provider |= bool(turn and turn.provider_calls)
        if turn and rests_on_provider and not turn.masked:
            message = replace(message, turn=replace(turn, masked="follows a provider's own tool"))
        messages.append(message)
    return messages


def _has_copies(message: Message) -> bool:
    """Of a message's copies, this format holds only token ids and raw arguments."""
    if message.turn and message.turn.tokens:
        return True
    return any(call.raw is not None for call in message.tool_calls)


def _views(episode: Episode) -> list[Json] | None:
    views = []
    for at, view in episode.progress.views:
        turn = view.turn and replace(view.turn, setup=None)
        views.append({"from": at} | to_plain(replace(view, turn=turn)))
    return views or None


def _step(episode: Episode, message: Message, tokens: Tokens | None, checksum: str | None) -> Json:
    turn = message.turn
    ours: Json = {"injected": message.injected}
    if turn:
        has_own_tools = turn.setup and turn.setup.tools != tuple(episode.tools)
        ours |= {
            "stop_reason": turn.stop_reason,
            "timing": turn.timing,  # an export knows by it a turn that several episodes share
            "repairs": turn.repairs or None,
            "tools": turn.setup.tools if turn.setup and has_own_tools else None,
            "masked": turn.masked,
            "provider_calls": turn.provider_calls or None,
            "refused_calls": turn.refused_calls or None,
            "reasoning_withheld": is_withheld(message) or None,
        }
    step: Json = {
        "source": "agent" if message.role == "assistant" else message.role,
        "message": _content(message.content),
        "reasoning_content": message.reasoning or None,
        "tool_calls": [_call(call) for call in message.tool_calls] or None,
        "extra": _extra(**to_plain(ours), **{CHECKSUM: checksum}),
    }
    if turn:
        step |= {"model_name": turn.model, "metrics": _metrics(turn, tokens), "llm_call_count": 1}
    if message.role == "assistant" and (turn is None or turn.masked):
        step["is_copied_context"] = True  # the format's one way to say that it is not trained
    return without_none(step)


def _metrics(turn: Turn, tokens: Tokens | None) -> Json | None:
    metrics = _usage(turn.usage)
    if tokens:
        ids = {
            "prompt_token_ids": tokens.prompt_ids,
            "completion_token_ids": tokens.output_ids,
            "logprobs": tokens.logprobs,
        }
        metrics |= to_plain(ids)
    metrics["extra"] = _extra(
        cache_write_tokens=turn.usage.cache_write_tokens,
        reasoning_tokens=turn.usage.reasoning_tokens,
    )
    return without_none(metrics) or None


def _call(call: ToolCall) -> Json:
    unusable = call.arguments is None
    fields = {
        "tool_call_id": call.id,
        "function_name": call.name,
        "arguments": call.arguments or {},
        "extra": _extra(
            unusable=unusable or None, raw=call.raw, repairs=list(call.repairs) or None
        ),
    }
    return without_none(fields)


def _result(message: Message, child: Episode | None) -> Json:
    result = {
        "source_call_id": message.tool_call_id,
        "content": _content(message.content),
        "subagent_trajectory_ref": child and [{"trajectory_id": child.id}],
        "extra": _extra(is_error=message.is_error or None, injected=message.injected),
    }
    return without_none(result)


def _content(content: Content) -> str | list[Json]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Part) -> Json:
    if isinstance(part, Document):
        raise Refused("PDFs", f"the model saw the pages of {part.name:.80}, and {NO_PDFS}")
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    media_type = "image/webp" if part.url.endswith(".webp") else mimetypes.guess_type(part.url)[0]
    if media_type not in _IMAGE_TYPES:
        media_type = "image/png"  # the format demands one, even of an address that does not tell
    return {"type": "image", "source": {"media_type": media_type, "path": part.url}}


def _usage(usage: Usage) -> Json:
    metrics = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "cost_usd": usage.cost,
    }
    return without_none(metrics)


def _extra(**values: Any) -> Json | None:
    known = without_none(values)
    return {EXTENSION: known} if known else None
