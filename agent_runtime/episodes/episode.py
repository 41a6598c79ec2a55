"""An episode as users read it."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import ValidationError
from msgspec.structs import asdict

from agent_runtime.dialects import get_dialect
from agent_runtime.episodes.log_as_data import LogReader, LogWriter
from agent_runtime.episodes.pending import pending_in
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.projection import project
from agent_runtime.episodes.scores import Score
from agent_runtime.episodes.steps import Status, View
from agent_runtime.episodes.token_ids import with_whole_prompts
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, Tokens, ToolSpec, Usage, to_plain
from agent_runtime.models.media import as_read
from agent_runtime.support.options import described
from agent_runtime.tools.approvals import PendingCall

FORMAT_VERSION = 1


class Episode:
    """One conversation of an agent, from its prompt to its end. Its attributes are for reading.

    `Agent.run` returns one, and a `Run` holds many. Pass your own `Episode()` to `run` to keep hold
    of it even if that call is cancelled. Whatever is unknown is `None`, never 0.
    """

    def __init__(
        self,
        *,
        id: str | None = None,
        task: Mapping[str, Any] | None = None,
        rollout: int = 0,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        id = id or secrets.token_hex(8)
        self._progress = EpisodeProgress(id, task, rollout, dict(metadata or {}))

    @classmethod
    def of(cls, progress: EpisodeProgress) -> Self:
        """Internal. The episode that shows `progress`."""
        episode = cls.__new__(cls)
        vars(episode).update(_progress=progress)
        return episode

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Makes an episode again from what `to_dict` gave, so that `Agent.run` can continue it.

        Raises `UsageError` if the data is incomplete, or if the state held a value that is not
        JSON.
        """
        if not isinstance(data, Mapping):
            raise UsageError(f"from_dict takes what to_dict gave, not {described(data)}")
        if "log" not in data:
            raise UsageError(
                "the data has no `log`, so it is not all that `to_dict` gives. "
                "To read an exported episode, use `agent-runtime import`"
            )
        try:
            if data["version"] > FORMAT_VERSION:
                raise UsageError(
                    f"the episode has format {data['version']}, "
                    f"and this release reads {FORMAT_VERSION}: upgrade it"
                )
            return cls.of(LogReader(to_plain(dict(data))).episode())
        except (LookupError, TypeError, AttributeError, ValidationError) as error:
            problem = f"{type(error).__name__}: {error}"
            raise UsageError(f"the data is not as `to_dict` gave it ({problem:.200})") from None

    def show(self, progress: EpisodeProgress) -> None:
        """Internal. From now on, shows a later record of itself."""
        self._progress = progress

    @property
    def progress(self) -> EpisodeProgress:
        """Internal. The record that the runtime works on."""
        return self._progress

    @property
    def id(self) -> str:
        """The episode's id. It is random unless you or a batch chose it."""
        return self._progress.id

    @property
    def task(self) -> Mapping[str, Any] | None:
        """The task that the episode was given, with its target, if it has one."""
        return self._progress.task

    @property
    def rollout(self) -> int:
        """Which of its task's episodes this is, from 0."""
        return self._progress.rollout

    @property
    def metadata(self) -> Json:
        """Further fields of this one episode, as from an import. The task has its own."""
        return self._progress.metadata

    @property
    def model(self) -> str | None:
        """The name of the agent's model. Each reply's `turn` says which model answered."""
        return self._progress.model

    @property
    def tools(self) -> Sequence[ToolSpec]:
        """The tools that the model is offered."""
        return self._progress.tools

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, including whatever a view has hidden from the model."""
        return self._progress.messages

    @property
    def status(self) -> Status:
        """How the episode stands. Check it before you use `answer`."""
        return self._progress.status

    @property
    def stop_reason(self) -> str | None:
        """Why the episode has that status, such as `max_turns`. It is `None` while it runs."""
        end = self._progress.end
        return end.stop_reason if end else None

    @property
    def answer(self) -> str | None:
        """The answer as text, or `None` if the episode ended without one."""
        end = self._progress.end
        return end.answer if end else None

    @property
    def output(self) -> Any:
        """The answer as the type that the agent asked for. Only its text is stored, so an episode
        that is read from a `Run` or by `from_dict` has none.
        """
        return self._progress.output

    @property
    def error(self) -> str | None:
        """What went wrong, if the episode failed or a provider refused its request."""
        end = self._progress.end
        return end.error if end else None

    @property
    def pending_calls(self) -> list[PendingCall]:
        """The calls that have no result yet, including sub-agents' calls that wait for you."""
        return [pending.shown_as(id) for id, pending in pending_in(self._progress).items()]

    @property
    def usage(self) -> Usage:
        """The tokens and the cost, including summaries, sub-agents and tools' own requests."""
        return self._progress.usage

    @property
    def user_usage(self) -> Usage:
        """The part of `usage` that a simulated user took."""
        return self._progress.user_usage

    @property
    def turns(self) -> int:
        """How many replies the agent's model has given."""
        return self._progress.turns

    @property
    def seconds(self) -> float:
        """How long the episode has run, without the time that it waited or was stopped."""
        return self._progress.seconds

    @property
    def cache_hits(self) -> int:
        """How many results came from the tool cache."""
        return self._progress.cache_hits

    @property
    def cache_misses(self) -> int:
        """How many calls to cacheable tools were not found in the tool cache."""
        return self._progress.cache_misses

    @property
    def scores(self) -> dict[str, float | None]:
        """The value of each score, by its name."""
        return {name: score.value for name, score in self.score_details.items()}

    @property
    def score_details(self) -> dict[str, Score]:
        """Each whole `Score`, with its explanation, by its name."""
        return self._progress.score_details

    @property
    def subagents(self) -> dict[str, "Episode"]:
        """The sub-agents' episodes, by the id of the call that started each."""
        return {call_id: Episode.of(child) for call_id, child in self._progress.children.items()}

    @property
    def workspace(self) -> Path | None:
        """The episode's own folder, if it has one."""
        return self._progress.workspace

    @property
    def state(self) -> Json:
        """The dict that the environment and the tools share."""
        return self._progress.state

    @property
    def lost_state(self) -> list[str]:
        """What could not be restored, where the episode was told to go on or to start over."""
        return [loss.what for loss in self._progress.lost_state]

    def walk(self) -> Iterator["Episode"]:
        """This episode, and then every sub-agent's episode below it, depth first.

        Use it to look at all the work, as in `[m for each in episode.walk() for m in
        each.messages]`. Do not add up `usage`, which already includes that of the sub-agents.
        """
        return map(Episode.of, self._progress.walk())

    def transcript(self, dialect: str = "hermes") -> str:
        """The conversation as one text, as a model of that dialect would write and read it."""
        return get_dialect(dialect).transcript(self.messages, self.tools)

    def shown_before(self, index: int) -> list[Message]:
        """The messages that the model saw when it wrote `messages[index]`."""
        count = len(self.messages)
        if not -count <= index < count:
            raise UsageError(f"the episode has {count} messages, and none at {index}")
        before = self.messages[:index]
        views = [view for at, view in self._progress.views if at <= len(before)]
        shown = project(views[-1], before) if views else before
        return as_read(shown, [*before, self.messages[index]])

    def token_ids(self) -> list[Tokens | None]:
        """Each turn's recorded tokens, with its whole prompt written out."""
        return with_whole_prompts(self.messages)

    def to_dict(self) -> Json:
        """The episode as JSON data, which `run --json` prints and `from_dict` reads.

        Beside the attributes, it has `setups`, to which each turn's `setup` is a key, and
        `tool_turns`, the replies that tools asked of a model. Each of its `views` holds from the
        message at `from` on. `log` is for `from_dict` alone, and exports leave it out.
        """
        return self.to_record() | {"log": LogWriter(self._progress).as_data()}

    def to_record(self) -> Json:
        """Internal. `to_dict` without the `log`, as it is exported."""
        data = {
            "version": FORMAT_VERSION,
            "id": self.id,
            "task": self.task,
            "rollout": self.rollout,
            "metadata": self.metadata,
            "model": self.model,
            "status": self.status,
            "stop_reason": self.stop_reason,
            "answer": self.answer,
            "error": self.error,
            "tools": to_plain(self.tools),
            "scores": self.scores,
            "score_details": to_plain(self.score_details),
            "usage": asdict(self.usage),
            "turns": self.turns,
            "seconds": round(self.seconds, 3),
            "setups": self._setups_as_dict(),
            "messages": [message.to_dict() for message in self.messages],
            "views": [_view_as_dict(at, view) for at, view in self._progress.views],
            "tool_turns": [
                {"call_id": step.call_id, "reply": step.reply.to_dict()}
                for step in self._progress.tool_turns
            ],
            "subagents": {call_id: child.to_record() for call_id, child in self.subagents.items()},
        }
        if (state := self._progress.stored_state()) is not None:
            data["state"] = state
        if self.lost_state:
            data["lost_state"] = self.lost_state
            data["started_over"] = self._progress.lost_state[-1].starts_over
        if self.user_usage != Usage():
            data["user_usage"] = asdict(self.user_usage)
        return data

    def _setups_as_dict(self) -> Json:
        """A setup lists its tools only where they are not the episode's."""
        turns = [message.turn for message in self.messages]
        turns += [view.turn for _, view in self._progress.views]
        turns += [step.reply.turn for step in self._progress.tool_turns]
        setups = {turn.setup.id: turn.setup for turn in turns if turn and turn.setup}
        tools = tuple(self.tools)
        return {id: setup.to_dict(with_tools=setup.tools != tools) for id, setup in setups.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and other.progress is self._progress

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return (
            f"Episode(id={self.id!r}, status={self.status!r}, "
            f"turns={self.turns}, answer={self.answer!r:.80})"
        )


def _view_as_dict(at: int, view: View) -> Json:
    data: Json = {"from": at} | to_plain(view)
    del data["type"]
    return data
