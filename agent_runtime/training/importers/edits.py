"""Makes edits to one of our own exported episodes take effect.

The record repeats what a reply says: in the answer, token ids, native data and raw text. Once the
reply has been edited those copies are stale, and a scorer, a trainer or a fork would use them.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from agent_runtime.episodes.checksums import (
    checksums,
    has_copies,
    is_same_message,
    replies_of,
    stale_scores,
)
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message
from agent_runtime.training.importers.answers import following_the_reply, last_reply
from agent_runtime.training.importers.trajectory import (
    WEIGHT_0,
    Trajectory,
    bare_turn,
    with_turn,
)
from agent_runtime.training.reasoning import is_withheld

STALE_SCORES = "scores left out, as they were given to a reply that has been edited"


def weighted(reply: Message, is_trained: bool | None, model: str | None) -> Message:
    """The reply under the weight that was added to it, if any."""
    if is_trained is None or reply.role != "assistant":
        return reply
    if is_trained and reply.turn is None:
        return replace(reply, turn=bare_turn(reply, model))
    return with_turn(reply, masked=None if is_trained else WEIGHT_0)


def check_views_fit(trajectory: Trajectory, stated: object, found: int) -> None:
    """Views count messages. `stated` is the record's own number of turns or steps."""
    if trajectory.views and stated is not None and stated != found:
        raise UsageError(
            f"it has {found} turns or steps and says {stated!r:.20}, so its views would hide other "
            "messages than they did; correct the views and that number, or put the messages back"
        )


def follow_edits(trajectory: Trajectory, exported: Mapping[int, str]) -> bool:
    """Corrects the trajectory in place, and returns whether its answer has changed.

    `exported` holds the checksums that the record gives, by the index of their message.
    """
    end = trajectory.end
    if end:
        trajectory.end = following_the_reply(end, trajectory.messages)
    has_new_answer = trajectory.end != end
    if has_new_answer:
        trajectory.notes.append("answers taken from an edited reply; score them again")
    if any(map(has_copies, trajectory.messages)):
        _drop_stale_copies(trajectory, exported, has_new_answer)
    return has_new_answer


def drop_stale_scores(trajectory: Trajectory, checksum: object, if_none: Iterable[str]) -> None:
    """`if_none` names the scores to drop if the record has no checksum, as in format 1."""
    stale = set(if_none)
    if isinstance(checksum, str):
        values = {name: score.value for name, score in trajectory.scores.items()}
        stale = stale_scores(checksum, replies_of(trajectory.messages), values)
    for name in stale:
        del trajectory.scores[name]
        trajectory.notes.append(STALE_SCORES)


def _drop_stale_copies(
    trajectory: Trajectory, exported: Mapping[int, str], has_new_answer: bool
) -> None:
    messages = trajectory.messages
    answering = last_reply(messages) if has_new_answer else None
    follows_edit = False
    for index, checksum in enumerate(list(checksums(messages, trajectory.tools))):
        message = messages[index]
        if index in exported:
            is_edited = not is_same_message(checksum, exported[index])
            follows_edit = follows_edit or checksum != exported[index]
        else:
            is_edited = index == answering or _has_other_length(message)
        follows_edit = follows_edit or is_edited
        if is_edited and has_copies(message):
            trajectory.notes.append(
                "edited messages, which lost their ids, native data or raw text"
            )
            messages[index] = _without_copies(message)
        elif follows_edit and message.turn and message.turn.tokens:
            trajectory.notes.append("turns after an edit, which lost their token ids")
            messages[index] = with_turn(message, tokens=None)


def _has_other_length(message: Message) -> bool:
    """The one sign of an edit in a record that has no checksums, as in format 1."""
    turn = message.turn
    if turn is None:
        return False
    if turn.reasoning_chars not in (None, len(message.reasoning)):
        return True
    return not message.tool_calls and turn.output_chars not in (None, len(message.text))


def _without_copies(message: Message) -> Message:
    calls = tuple(
        call if call.arguments is None else replace(call, raw=None, repairs=())
        for call in message.tool_calls
    )
    return with_turn(
        replace(message, tool_calls=calls, native=None),
        tokens=None,
        raw_text=None,
        raw_reply=None,
        repairs=(),
        output_chars=None,
        reasoning_chars=None,
        reasoning_withheld=is_withheld(message),
    )
