"""One recorded episode, which answers only the requests that it was recorded with."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from agent_runtime.agent.side_requests import without_silences_asked_again
from agent_runtime.agent.turns import SideRequest
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import End, ToolTurn, View
from agent_runtime.errors import LIMIT_KINDS, ContextOverflowError, FatalError
from agent_runtime.messages import Json, Message, Setup, ToolCall, Turn, to_plain
from agent_runtime.runs.changes import differences
from agent_runtime.tools.context import Failure

MISMATCH = "replay_mismatch"

_SENT_FIELDS = ("role", "content", "reasoning", "tool_calls", "name", "is_error")


class Request(NamedTuple):
    """All that the agent's next request follows from."""

    episode: EpisodeProgress
    setups: Sequence[Setup]  # for the model, and for each of its fallbacks
    view_rules: Json
    view_is_due: bool


class Playback:
    """Whatever differs from the recording raises Failure. Each message is compared once."""

    def __init__(
        self, recorded: EpisodeProgress, config: Json, *, who: str = "", absence: str | None = None
    ) -> None:
        """`who` opens each message. `absence` says why there is no recorded episode."""
        self._recorded = recorded
        self._config = config
        self._who = who
        self._absence = absence
        self._compared = 0
        self._replies_at = [at for at, message in enumerate(recorded.messages) if message.turn]
        self._results = {message.tool_call_id: message for message in recorded.messages}
        self._unused_side_turns = without_silences_asked_again(recorded.tool_turns)
        self._children: dict[str, Playback] = {}

    def at(self, path: Sequence[str]) -> "Playback":
        """The playback of the sub-agent that these calls lead to."""
        if not path:
            return self
        if path[0] not in self._children:
            self._children[path[0]] = self._new_child(path[0])
        return self._children[path[0]].at(path[1:])

    def _new_child(self, call_id: str) -> "Playback":
        calls = (call for message in self._recorded.messages for call in message.tool_calls)
        name = next((call.name for call in calls if call.id == call_id), "")
        config = self._config.get("subagents", {}).get(name, {})
        recorded = self._recorded.children.get(call_id) or Episode().progress
        return Playback(recorded, config, who=f"{self._who}in the sub-agent {name}, ")

    def part_of_summary(self, episode: EpisodeProgress) -> list[View]:
        """The next views, if they lead to an unfinished summary, after which a limit may come."""
        views = []
        for number in range(len(episode.views), len(self._recorded.views)):
            place, view = self._recorded.views[number]
            if place != len(episode.messages):
                break
            views.append(_as_logged(view))
            if view.summarizing_to:
                return views
        return []

    def view_of_turn(self, turns_taken: int) -> View:
        """The view under which the next reply was written."""
        views = self._recorded.views
        if turns_taken >= len(self._replies_at):
            return self._recorded.view
        count = bisect.bisect_right(views, self._replies_at[turns_taken], key=lambda each: each[0])
        return views[count - 1][1] if count else View()

    def views_before(self, request: Request) -> list[View]:
        """Compares a request with the recorded one, and gives the views that came before it.

        The same rules make the same views of the same messages, so the recorded ones will do.
        """
        recorded = self._recorded
        episode = request.episode
        what = f"request {episode.turns + 1}"
        has_reply = episode.turns < len(self._replies_at)
        if not (has_reply or self._stop_reason() in LIMIT_KINDS):
            self._lacks(what)
        at = self._replies_at[episode.turns] if has_reply else len(recorded.messages)
        views = [view for place, view in recorded.views[len(episode.views) :] if place == at]

        old = _as_sent(recorded.messages[self._compared : at], self._compared)
        new = _as_sent(episode.messages[self._compared :], self._compared)
        self._compared = at
        if has_reply:
            old_setup, new_setup = _setups_to_compare(recorded.messages[at].turn, request.setups)
            old |= old_setup
            new |= new_setup
        if views or request.view_is_due or not has_reply:
            old["context"] = self._config.get("context")
            new["context"] = request.view_rules
        self._compare(what, old, new)
        return [_as_logged(view) for view in views]

    def reply(self, turns_taken: int) -> Message:
        """The next reply. Where the provider refused that request, its error is raised."""
        if turns_taken < len(self._replies_at):
            return self._recorded.messages[self._replies_at[turns_taken]]
        error = self._error() or ""
        if self._stop_reason() == "content_filter":
            raise FatalError(error, kind="content_filter")
        if self._stop_reason() == "tool_choice":
            raise FatalError(error, kind="tool_choice")
        raise ContextOverflowError(error)

    def side_reply(self, request: SideRequest, setup: Setup) -> Message:
        what = f"the request of the tool {request.call.name}"
        if request.call.id.startswith("user-"):
            what = "the simulated user's request"
        candidates = self.side_turns(request.call)
        if not candidates:
            self._lacks(what)
        turn = next((turn for turn in candidates if turn.request == request.digest), candidates[0])
        is_same_prompt = turn.request == request.digest
        old, new = _setups_to_compare(turn.reply.turn, [setup])
        if is_same_prompt and old.get("model") != new.get("model"):  # a fallback answered
            old = new
        self._compare(what, old | {"prompt": turn.excerpt}, new | {"prompt": request.excerpt})
        if not is_same_prompt:
            where = "in an image or in the middle of a long prompt"
            self._fail(f"{self._who}{what} differs from the recording, {where}")
        self._unused_side_turns.remove(turn)
        return turn.reply

    def side_turns(self, call: ToolCall) -> list[ToolTurn]:
        """The models' replies to a call's own requests that have not been played yet."""
        return [turn for turn in self._unused_side_turns if turn.call_id == call.id]

    def result(self, call: ToolCall, arguments: Json) -> Message:
        """Where there is none, it fails: the tool may need the network."""
        result = self._results.get(call.id)
        if result is None or result.injected:
            self._lacks(f"the result of {call.name}")
        old = call.arguments if result.ran_with is None else result.ran_with
        new = to_plain(arguments)
        self._compare(f"the call to {call.name}", {"arguments": old}, {"arguments": new})
        return result

    def checked(self, episode: EpisodeProgress, end: End) -> End:
        """The end, or a failure if it comes too soon."""
        if end.status == "failed" or episode.turns >= self._recorded.turns:
            return end
        turns = f"{episode.turns} of the {self._recorded.turns} recorded turns"
        error = f"{self._who}the episode ended ({end.stop_reason}) after {turns}"
        return End("failed", MISMATCH, error=error)

    def _stop_reason(self) -> str | None:
        return self._recorded.end.stop_reason if self._recorded.end else None

    def _error(self) -> str | None:
        return self._recorded.end.error if self._recorded.end else None

    def _compare(self, what: str, old: Json, new: Json) -> None:
        if found := differences(old, new):
            self._fail(f"{self._who}{what} differs from the recording (recorded -> now):\n{found}")

    def _lacks(self, what: str) -> NoReturn:
        ending = self._error() or self._stop_reason() or "unfinished"
        details = f"turns: {self._recorded.turns}; end: {ending}"
        self._fail(self._absence or f"{self._who}{what} is not in the recording ({details})")

    def _fail(self, text: str) -> NoReturn:
        raise Failure(MISMATCH, text, self._recorded.model or "")


def _as_sent(messages: Sequence[Message], start: int) -> Json:
    """What a request holds of each message."""
    sent = {}
    for index, message in enumerate(messages, start):
        fields = {name: value for name in _SENT_FIELDS if (value := getattr(message, name))}
        sent[f"messages[{index}] ({message.name or message.role})"] = to_plain(fields)
    return sent


def _setups_to_compare(turn: Turn | None, setups: Sequence[Setup]) -> tuple[Json, Json]:
    """The recorded setup, and today's for the model that answered then."""
    old = turn.setup if turn else None
    if old in setups:
        return {}, {}
    new = next((setup for setup in setups if old and setup.model == old.model), setups[0])
    was = _with_tools_by_name(old) if old else {"tools": {}}
    now = _with_tools_by_name(new)
    if was["tools"].keys() == now["tools"].keys():
        was["order of tools"] = list(was["tools"])
        now["order of tools"] = list(now["tools"])
    return was, now


def _with_tools_by_name(setup: Setup) -> Json:
    plain: Json = to_plain(setup.to_dict())
    return plain | {"tools": {tool["name"]: tool for tool in plain["tools"]}}


def _as_logged(view: View) -> View:
    """An episode fills in the summary that is still in force, and the log has it only once."""
    return view if view.turn else replace(view, summary=None)
