"""Checksums by which an import notices that an exported message was edited.

A message can carry further copies of what it says: token ids, a provider's native data, raw text.
None of them can be compared with the message, so an export writes a checksum beside them.
Scores get one too, since they hold only for the replies that the scorer saw.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import calls_of, said
from agent_runtime.messages import Json, Message, ToolSpec

CHECKSUM = "checksum"
SCORE_CHECKSUM = "score_checksum"


def has_copies(message: Message) -> bool:
    if message.native or any(call.raw is not None for call in message.tool_calls):
        return True
    turn = message.turn
    return bool(turn and (turn.tokens or turn.raw_text or turn.raw_reply))


def checksums(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[str]:
    """For each message `OWN-ALL`: a digest of the message, and one of all up to it."""
    described = [(tool.name, tool.description, tool.parameters) for tool in tools]
    so_far = hashlib.sha256(_canonical(described))
    for message in messages:
        data = _canonical(said(message))
        so_far.update(data)
        yield f"{hashlib.sha256(data).hexdigest()[:8]}-{so_far.hexdigest()[:8]}"


def record_with_checksums(episode: Episode) -> Json:
    """The episode as it is written to a file, which may be edited and imported."""
    record = episode.to_record()
    _add_checksums(record, episode)
    if episode.scores:
        record[SCORE_CHECKSUM] = score_checksum(replies_of(episode.messages), episode.scores)
    return record


def _add_checksums(record: Json, episode: Episode) -> None:
    if any(map(has_copies, episode.messages)):
        sums = checksums(episode.messages, episode.tools)
        for data, message, checksum in zip(record["messages"], episode.messages, sums, strict=True):
            if has_copies(message):
                data[CHECKSUM] = checksum
    for call_id, child in episode.subagents.items():
        _add_checksums(record["subagents"][call_id], child)


def is_same_message(first: str, second: str) -> bool:
    """Whether two checksums are of equal messages, whatever came before them."""
    return first.partition("-")[0] == second.partition("-")[0]


def replies_of(messages: Sequence[Message]) -> object:
    """The text and the calls of each reply."""
    return [[each.text, calls_of(each)] for each in messages if each.role == "assistant"]


def score_checksum(replies: object, scores: Mapping[str, float | None]) -> str:
    """`REPLIES-SCORE-SCORE`: a digest of the replies that were scored, and one of each score."""
    return "-".join(map(_digest, [replies, *scores.items()]))


def stale_scores(checksum: str, replies: object, scores: Mapping[str, float | None]) -> set[str]:
    """The scores that were left as they were exported, although a reply was edited."""
    of_replies, *of_scores = checksum.split("-")
    if of_replies == _digest(replies):
        return set()
    return {name for name, value in scores.items() if _digest((name, value)) in of_scores}


def _digest(value: object) -> str:
    return hashlib.sha256(_canonical(_as_tables_keep_it(value))).hexdigest()[:8]


def _as_tables_keep_it(value: object) -> object:
    """A table adds keys whose value is null, jq writes 1.0 as 1, and pandas rounds. None edits."""
    if isinstance(value, dict):
        return {key: _as_tables_keep_it(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_tables_keep_it(item) for item in value]
    if isinstance(value, float):
        rounded = round(value, 6)
        return int(rounded) if rounded.is_integer() else rounded
    return value


def _canonical(value: object) -> bytes:
    """A tool that edits JSON may sort its keys, which is no edit."""
    return msgspec.json.encode(value, order="sorted")
