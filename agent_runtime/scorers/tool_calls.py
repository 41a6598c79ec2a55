"""Compares the calls that a model made with those that were expected."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.messages import ToolCall, ToolSpec
from agent_runtime.scenarios.patterns import shown
from agent_runtime.scenarios.scenario import CallPattern, read_calls
from agent_runtime.scorers.targets import task_of
from agent_runtime.tasks.values import Task

MAX_LISTED = 20


def calls(episode: Episode) -> Score:
    """Gives 1 if the model made the target's calls and no others, in any order."""
    return _score(episode, ordered=False)


def ordered_calls(episode: Episode) -> Score:
    """Gives 1 if the model made the target's calls and no others, in the target's order."""
    return _score(episode, ordered=True)


class MadeCall(NamedTuple):
    """A call that the model made, with the tool that it was offered under that name."""

    call: ToolCall
    tool: ToolSpec | None

    def fits(self, wanted: CallPattern, *, exact: bool = False) -> bool:
        if self.call.name != wanted.name:
            return False
        return not any(wanted.faults(self.call.arguments, self.tool, exact=exact))

    def __str__(self) -> str:
        arguments = self.call.raw if self.call.arguments is None else self.call.arguments
        return f"{self.call.name}({shown(arguments)})"


def calls_made(episode: Episode, *, by_subagents: bool = False) -> Iterator[MadeCall]:
    """The model's calls. Those in a task's own messages are not among them."""
    tools = {tool.name: tool for tool in episode.tools}
    calls = [call for message in episode.messages if message.turn for call in message.tool_calls]
    for call in calls:
        yield MadeCall(call, tools.get(call.name))
        if by_subagents and call.id in episode.subagents:
            yield from calls_made(episode.subagents[call.id], by_subagents=True)


def missing(
    wanted: Sequence[CallPattern], made: Sequence[MadeCall], *, ordered: bool, exact: bool = False
) -> list[str]:
    """A sentence for each wanted call that is left without a made one of its own."""
    usable = [n for n, each in enumerate(made) if each.call.arguments is not None]
    fitting = [[n for n in usable if made[n].fits(pattern, exact=exact)] for pattern in wanted]
    paired = _pairs(fitting)
    spare = [each for n, each in enumerate(made) if n not in paired]
    unpaired = sorted({*range(len(wanted))} - {*paired.values()})
    if unpaired or not ordered:
        return [_why_missing(wanted[n], spare, bool(fitting[n]), exact) for n in unpaired]
    position = -1
    for n, places in enumerate(fitting):
        position = next((place for place in places if place > position), -1)
        if position < 0:
            return [f"{wanted[n]} was not called after {wanted[n - 1]}"]
    return []


def listing(made: Sequence[MadeCall]) -> str:
    if not made:
        return "There were no calls."
    lines = [f"  {n}. {each}" for n, each in enumerate(made[:MAX_LISTED], 1)]
    if len(made) > MAX_LISTED:
        lines.append(f"  and {len(made) - MAX_LISTED} more")
    return "\n".join(["The calls were:", *lines])


def _pairs(fitting: list[list[int]]) -> dict[int, int]:
    """A largest matching, from made calls to wanted ones.

    A loose pattern must not take the only call that fits a strict one.
    """
    paired: dict[int, int] = {}

    def place(wanted: int, seen: set[int]) -> bool:
        for made in sorted(fitting[wanted], key=paired.__contains__):
            if made not in seen:
                seen.add(made)
                if made not in paired or place(paired[made], seen):
                    paired[made] = wanted
                    return True
        return False

    for wanted in range(len(fitting)):
        place(wanted, set())
    return paired


def _why_missing(
    wanted: CallPattern, spare: Sequence[MadeCall], was_made: bool, exact: bool
) -> str:
    sentence = f"{wanted} was not called"
    if was_made:
        sentence += " often enough"
    near = [_faults(each, wanted, exact) for each in spare if each.call.name == wanted.name]
    if near:
        sentence += f"; in the nearest call, {'; '.join(min(near, key=len)[:MAX_LISTED])}"
    return sentence


def _faults(made: MadeCall, wanted: CallPattern, exact: bool) -> list[str]:
    if made.call.arguments is None:
        return ["its arguments are unusable"]
    return list(wanted.faults(made.call.arguments, made.tool, exact=exact))


def _score(episode: Episode, *, ordered: bool) -> Score:
    wanted = target_calls(task_of(episode))
    made = list(calls_made(episode))
    faults = missing(wanted, made, ordered=ordered, exact=True)
    if len(made) > len(wanted):
        faults.append(f"more calls were made than expected: {len(made)}, not {len(wanted)}")
    return Score(0.0, "\n".join([*faults, listing(made)])) if faults else Score(1.0)


def target_calls(task: Task) -> list[CallPattern]:
    target = _decoded(task.get("target"))
    if target is None:
        raise UsageError("the task has no target; for no calls, give an empty list")
    items = target if isinstance(target, list) else [target]
    return read_calls([_plain_call(item) for item in items], "target")


def _plain_call(item: Any) -> Any:
    """A call's name and arguments, from the form of Chat Completions, Responses or Messages."""
    call = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(call, dict):
        return item
    plain = {}
    for key, value in call.items():
        if key == "name":
            plain[key] = value
        elif key in ("input", "args"):
            plain["arguments"] = _decoded(value)
        elif key not in ("id", "call_id", "type"):
            plain[key] = _decoded(value)
    return plain


def _decoded(value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return msgspec.json.decode(value)
    except ValueError as error:
        raise UsageError(f"the target is not valid JSON: {error}") from None
