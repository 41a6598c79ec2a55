"""Takes an episode through users' rewrites, and clears it of what an edit has made stale."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import End, View
from agent_runtime.episodes.wording import calls_of
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Native, Setup, ToolSpec, Turn
from agent_runtime.selection.functions import NamedFunction
from agent_runtime.support.options import described
from agent_runtime.training.call_fit import Fit, fit_of
from agent_runtime.training.importers.answers import following_the_reply, last_reply
from agent_runtime.training.importers.trajectory import (
    Conversation,
    bare_turn,
    opening_of,
    with_turn,
)
from agent_runtime.training.message_pairs import Keys, Pairs, keys_of, pairs_of, place_of
from agent_runtime.training.native_parts import unknown_part
from agent_runtime.training.reasoning import is_withheld
from agent_runtime.training.samples import Refused, tools_of

_encode = msgspec.json.Encoder(enc_hook=lambda setup: setup.id).encode

_PLACES_IN_A_VIEW = (
    *("dropped_before", "cut_before"),
    *("summarized_from", "summarized_before", "summarizing_to"),
)

BROKEN = "broken by a rewrite"

_SAID_IN_A_TASK = ("prompt", "messages", "system", "script")


def rewrite_episode(
    episode: Episode,
    *,
    messages: Iterable[Message] | None = None,
    tools: Iterable[ToolSpec] | None = None,
    task: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Episode:
    """Returns a copy of the episode with the given parts replaced, for a rewrite to return.

    Use it to change the tools, the task or the metadata. A rewrite that changes only messages can
    return their list instead.
    """
    progress = copy.copy(episode.progress)
    progress.messages = list(episode.messages if messages is None else messages)
    progress.tools = tuple(episode.tools if tools is None else tools)
    progress.task = episode.task if task is None else dict(task)
    progress.metadata = dict(episode.metadata if metadata is None else metadata)
    return Episode.of(progress)


def rewritten(episode: Episode, rewrites: Sequence[NamedFunction]) -> Episode:
    """Each rewrite is given the episode, and then each sub-agent's. Raises Refused."""
    if not rewrites:
        return episode
    stored = {fit for each in episode.walk() for m in each.messages for fit in _fits(each, m)}
    for rewrite in rewrites:
        episode = Episode.of(_rewritten(episode.progress, rewrite))
    # Only now, since one rewrite may rename a tool and the next its calls.
    for each in episode.walk():
        _mask_spoilt_calls(each, stored)
    return episode


def _fits(episode: Episode, message: Message) -> list[Fit]:
    """There are none without tools, which many imports lack and a rewrite may take away."""
    tools = tools_of(episode, message)
    return [fit_of(call, tools) for call in message.tool_calls] if tools else []


def _mask_spoilt_calls(episode: Episode, stored: set[Fit]) -> None:
    """A call that no longer fits its tool still has its good result, so nothing else masks it."""
    messages = episode.progress.messages
    for index, message in enumerate(messages):
        if any(fit not in stored and fit.is_bad for fit in _fits(episode, message)):
            messages[index] = with_turn(message, masked="a rewritten call does not fit its tool")


class _Answering(Struct):
    """A conversation's last reply. A tool or an environment may have given another answer."""

    text: str
    calls: bytes
    is_the_answer: bool


class _Given(Struct):
    """A conversation as a rewrite was given it. It is encoded, as edits can be made in place."""

    messages: list[Message]
    keys: list[Keys]
    tools: Sequence[ToolSpec]
    task: Mapping[str, Any] | None
    views: bytes
    end: End | None
    answering: _Answering


def _rewritten(progress: EpisodeProgress, rewrite: NamedFunction) -> EpisodeProgress:
    given = _Given(
        messages=progress.messages,
        keys=_keys(progress.messages),
        tools=progress.tools,
        task=progress.task,
        views=_encode(progress.views),
        end=progress.end,
        answering=_answering(progress),
    )
    # The episodes of a run share their tools.
    episode = rewrite_episode(Episode.of(progress), tools=copy.deepcopy(progress.tools))
    new = _returned(rewrite, episode)
    if progress.task and new.task is not None:
        new.task = {"id": progress.task.get("id"), **new.task}
    if _has_changed(given, new):
        try:
            _settle(given, new)
        except UsageError as error:
            raise Refused(BROKEN, f"after {rewrite.name}, {error}") from None
    new.children = {id: _rewritten_child(child, rewrite) for id, child in new.children.items()}
    for each in new.walk():
        each.task = new.task
    return new


def _rewritten_child(child: EpisodeProgress, rewrite: NamedFunction) -> EpisodeProgress:
    child.task = copy.deepcopy(child.task)  # the outermost episode's alone counts
    try:
        return _rewritten(child, rewrite)
    except Refused as why:
        raise why.within(f"sub-agent {child.id}") from None


def _returned(rewrite: NamedFunction, episode: Episode) -> EpisodeProgress:
    try:
        result = rewrite.call(episode)
    except UsageError as error:
        if isinstance(error.__cause__, Refused):  # as by `rewrite_text`, for a PDF
            raise error.__cause__ from None
        raise
    if isinstance(result, list | tuple):
        result = rewrite_episode(episode, messages=result)
    if not isinstance(result, Episode):
        raise rewrite.fault(
            episode, f"returned {described(result)}, and not an episode or a list of messages"
        )
    if episode.task and not result.task:
        raise rewrite.fault(
            episode, "returned an episode without a task; make it with `rewrite_episode`"
        )
    try:
        _check_types(result)
    except (ValueError, TypeError) as error:
        raise rewrite.fault(episode, f"returned what no episode can hold: {error}") from None
    return rewrite_episode(result).progress


def _check_types(episode: Episode) -> None:
    for number, message in enumerate(episode.messages, 1):
        if not isinstance(message, Message):
            raise TypeError(f"message {number} is {described(message)}, and not a Message")
        msgspec.json.decode(_encode(replace(message, turn=None, native=None)), type=Message)
    for tool in episode.tools:
        if not isinstance(tool, ToolSpec):
            raise TypeError(f"a tool is {described(tool)}, and not a ToolSpec")
    msgspec.json.encode([episode.tools, episode.task, episode.metadata])


def _has_changed(given: _Given, new: EpisodeProgress) -> bool:
    if tuple(given.tools) != new.tools or given.views != _encode(new.views):
        return True
    return given.keys != _keys(new.messages)


def _keys(messages: list[Message]) -> list[Keys]:
    return [keys_of(message, _encode(message)) for message in messages]


def _settle(given: _Given, new: EpisodeProgress) -> None:
    """Brings the rest of a conversation into line with its edited messages."""
    if not new.messages:
        raise UsageError("no message is left")
    pairs = pairs_of(given.keys, _keys(new.messages), len(opening_of(given.messages)))
    messages = _checked_calls(_with_turns(given, new, pairs), given.messages)
    new.messages = [_offering(message, given.tools, new.tools) for message in messages]
    _check_recalls(new, pairs)
    new.views = [_moved(at, view, pairs, len(messages)) for at, view in new.views]
    new.turns = sum(message.turn is not None for message in messages)
    calls = {call.id for message in messages for call in message.tool_calls}
    new.children = {id: child for id, child in new.children.items() if id in calls}
    drop_copies(new)
    _follow_the_answer(given, new)
    _follow_the_prompt(given, new, pairs)


def _follow_the_prompt(given: _Given, new: EpisodeProgress, pairs: Pairs) -> None:
    """A task holds the text of the messages that came from it, and some formats write the task."""
    if not new.task or new.task != given.task:  # or else the rewrite has seen to it
        return
    edits = {
        given.messages[old].text: new.messages[index].text
        for index, old in pairs.items()
        if not given.messages[old].turn
    }
    said = {
        name: _with_edits(new.task[name], edits) for name in _SAID_IN_A_TASK if name in new.task
    }
    new.task = {**new.task, **said}


def _with_edits(data: Any, edits: Mapping[str, str]) -> Any:
    if isinstance(data, list):
        return [_with_edits(item, edits) for item in data]
    if isinstance(data, dict):
        return {name: _with_edits(item, edits) for name, item in data.items()}
    return edits.get(data, data) if data and isinstance(data, str) else data


def _answering(progress: EpisodeProgress) -> _Answering:
    index = last_reply(progress.messages)
    reply = Message("assistant") if index is None else progress.messages[index]
    is_the_answer = _end_by_the_reply(progress) == progress.end
    return _Answering(reply.final_text, _encode(calls_of(reply)), is_the_answer)


def _end_by_the_reply(progress: EpisodeProgress) -> End | None:
    messages = [
        replace(message, content=message.final_text) if message.turn else message
        for message in progress.messages
    ]
    return progress.end and following_the_reply(progress.end, messages)


def _follow_the_answer(given: _Given, new: EpisodeProgress) -> None:
    before = given.answering
    now = _answering(new)
    if (before.text, before.calls) == (now.text, now.calls):
        return
    has_own_end = new.end is not given.end  # as `rewrite_text` gives, with the answer rewritten
    if has_own_end and not before.is_the_answer:
        return
    end = _end_by_the_reply(new)
    # An episode that ends in calls has those for its answer, or has handed it to a tool.
    has_other_calls = before.calls != now.calls and not has_own_end
    if has_other_calls and end and end == new.end:
        end = replace(end, answer=None)
    if has_other_calls or end != new.end:
        new.end = end
        new.output = None
        new.score_details = {}  # they were given to another answer


def _with_turns(given: _Given, new: EpisodeProgress, pairs: Pairs) -> list[Message]:
    """A reply that was made anew is a turn, unless it stands among the opening messages."""
    opening = len(opening_of(given.messages))
    last_given = max((index for index, old in pairs.items() if old < opening), default=-1)
    messages = []
    for index, message in enumerate(new.messages):
        if message.role != "assistant":
            message = replace(message, turn=None)
        elif message.turn is None:
            if index in pairs:
                message = replace(message, turn=given.messages[pairs[index]].turn)
            elif index > last_given:
                message = replace(message, turn=bare_turn(message, new.model))
        messages.append(message)
    return messages


def _checked_calls(messages: list[Message], old: list[Message]) -> list[Message]:
    """Each result must have its call, and a call its result before the conversation goes on."""
    answered = {message.tool_call_id for message in old}
    never_answered = {call.id for message in old for call in message.tool_calls} - answered
    conversation = Conversation()
    for number, message in enumerate(messages, 1):
        waiting = [call for id, call in conversation.waiting if id not in never_answered]
        if waiting and message.role != "tool":
            raise UsageError(f"message {number} follows a call of {waiting[0].name} with no result")
        try:
            conversation.add(message)
        except UsageError as error:
            raise UsageError(f"message {number}: {error}") from None
    return conversation.messages


def _offering(message: Message, old: Sequence[ToolSpec], new: Sequence[ToolSpec]) -> Message:
    """A turn remembers the tools that it was offered, which need not be all of the episode's."""
    turn = message.turn
    if not (turn and turn.setup) or tuple(old) == tuple(new):
        return message
    offered = {tool.name for tool in turn.setup.tools}
    withheld = {tool.name for tool in old} - offered
    known = {tool.name for tool in (*old, *new)}
    tools = [tool for tool in new if tool.name not in withheld]
    tools += [tool for tool in turn.setup.tools if tool.name not in known]
    setup = Setup(**turn.setup.to_dict(with_tools=False), tools=tools)
    return replace(message, turn=replace(turn, setup=setup))


def _check_recalls(new: EpisodeProgress, pairs: Pairs) -> None:
    """The tool that shows a result again takes the number of its message."""
    recalls = {view.recall for _, view in new.views}
    has_moved = any(
        index != old and new.messages[index].role == "tool" for index, old in pairs.items()
    )
    if has_moved and any(call.name in recalls for each in new.messages for call in each.tool_calls):
        raise UsageError("results have moved, and the model recalls them by their numbers")


def _moved(at: int, view: View, pairs: Pairs, count: int) -> tuple[int, View]:
    places: Json = {
        name: place_of(index, pairs, count)
        for name in _PLACES_IN_A_VIEW
        if (index := getattr(view, name))
    }
    places["pinned"] = tuple(index for index, old in pairs.items() if old in view.pinned)
    places["left_out"] = tuple(index for index, old in pairs.items() if old in view.left_out)
    return place_of(at, pairs, count), replace(view, **places)


def drop_copies(progress: EpisodeProgress) -> None:
    """Removes what repeats a conversation's text in another form, in place.

    It goes from every turn, since ids and signatures stand for all that came before them too.
    """
    progress.messages = [*map(_without_copies, progress.messages)]
    progress.views = [
        (at, replace(view, turn=view.turn and _bare(view.turn))) for at, view in progress.views
    ]
    progress.tool_turns = []


def _without_copies(message: Message) -> Message:
    calls = tuple(
        call if call.arguments is None else replace(call, raw=None) for call in message.tool_calls
    )
    turn = message.turn and replace(
        _bare(message.turn),
        reasoning_withheld=is_withheld(message),
        commentary=tuple(text for text in message.turn.commentary if text.strip() in message.text),
    )
    # Of a part that no format holds the type stays, so that formats still refuse it.
    kind = message.native and unknown_part(message.native)
    native = Native("rewrite", [{"type": kind}]) if kind else None
    return replace(message, tool_calls=calls, ran_with=None, native=native, turn=turn)


def _bare(turn: Turn) -> Turn:
    return replace(
        turn,
        tokens=None,
        ids_digest=None,
        body_checksum=None,
        weight_versions=(),
        raw_text=None,
        raw_reply=None,
        refused_calls=(),
        output_chars=None,
        reasoning_chars=None,
    )
