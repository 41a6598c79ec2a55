"""The world of one episode, as users write it. docs/environments.md describes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

from agent_runtime.episodes.episode import Episode
from agent_runtime.models.model import Model
from agent_runtime.scenarios.user import scripted_message
from agent_runtime.tools.context import Deps, ToolContext
from agent_runtime.tools.tool import ToolLike


class Environment(Generic[Deps]):
    """One instance serves one episode and its sub-agents. Methods with `@tool` are its tools.

    Every method is optional, and may be sync or async.
    """

    task: Mapping[str, Any]
    """The episode's task. A bare prompt is a task with one field."""
    deps: Deps
    """What the caller gave to `run(deps=)`, or None. `Environment[Services]` names their type."""
    state: dict[str, Any]
    """JSON that is stored with each result. It is also `context.state` and `episode.state`."""
    resources: dict[str, Any]
    """Live objects and caches, which are not stored. It is also `context.resources`."""
    workspace: Path
    """The episode's folder, if `uses_workspace` is set. It is also `context.workspace`."""

    tools: Sequence[ToolLike] = ()
    """Further tools. Any method may change the list, and the next request offers the new one."""
    instructions: str | None = None
    """Text for the system prompt. `start` may set it."""
    replayable: bool = False
    """Whether other attributes come back by running the stored calls again."""
    uses_workspace: bool = False
    """Whether it has `workspace`, in which any of its methods may write."""
    speaks_first: bool = False
    """Whether `respond` writes the first message of a task that has no prompt."""
    user_model: Model | str | None = None
    """The model that `context.generate` asks in `respond`. The default is the agent's."""
    max_open: int | None = None
    """The most instances that are open at once, over all workers."""
    start_timeout: float | None = 600.0
    """Seconds for `start`, and for `restore`."""

    __may_change__: tuple[str, ...] = ("max_open", "start_timeout")  # before a resume

    def start(self) -> Any:
        """Called wherever the episode is taken up. A stored state then replaces `state`."""

    def respond(self, context: ToolContext[Deps]) -> Any:
        """Called after each answer. Returns the user's next message, or None to end.

        This one plays the user of the task's `script`.
        """
        return scripted_message(self.task, context)

    def score(self, episode: Episode) -> Any:
        """Called at the end, before `close`. Returns a number, or numbers by name."""

    def snapshot(self) -> Any:
        """Returns JSON from which `restore` can bring back what lies outside the process."""

    def restore(self, value: Any) -> Any:
        """Called after `start` with the last snapshot, where an episode is resumed or forked."""

    def close(self) -> Any:
        """Called however the episode ends, even if `start` has failed."""


def overrides(kind: type[Environment], method: str) -> bool:
    return getattr(kind, method) is not getattr(Environment, method)


def provide(environment: Environment, name: str, value: object) -> None:
    """Sets one of the attributes that the runtime gives, even in a frozen dataclass."""
    object.__setattr__(environment, name, value)
