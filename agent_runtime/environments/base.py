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
    """The world of one episode: its data, its tools, its user and its reward. Subclass it.

    Methods that are marked `@tool` are its tools. An episode gets a new instance whenever it starts
    or is continued, and its sub-agents share that instance. Every method is optional, and may be
    sync or async. All the sync methods of an instance run in one thread. `snapshot`, `score` and
    `close` may take 600 seconds each.

    Set `replayable`, `uses_workspace`, `speaks_first`, `user_model`, `max_open` and `start_timeout`
    in the class. The last two may change before a resume.
    """

    task: Mapping[str, Any]
    """The episode's task, whose further fields are under `metadata`. A bare prompt is `{"prompt":
    ...}`. In a fork, it has the original task's id.
    """
    deps: Deps
    """What you gave to `run(deps=)`, or `None`. `Environment[Services]` names their type."""
    state: dict[str, Any]
    """JSON that is stored with each result. It is also `context.state` and `episode.state`."""
    resources: dict[str, Any]
    """Live objects and caches, which are not stored. Each value that has `aclose` or `close` is
    closed after the environment. It is also `context.resources`.
    """
    workspace: Path
    """The episode's folder, if `uses_workspace` is set. It is also `context.workspace`."""

    tools: Sequence[ToolLike] = ()
    """Further tools, beside the methods with `@tool`. Any method may change the list, and the next
    request offers the new one. After a resume, a change comes back as other attributes do. A task's
    `tools`, `script` and `expect` can name only the tools that the class has.
    """
    instructions: str | None = None
    """Text for the system prompt, which follows the agent's own. `start` may set it."""
    replayable: bool = False
    """Whether a resume gets your attributes back by running the stored calls and `respond` again.
    Set it only if they are deterministic and touch nothing outside the instance.
    """
    uses_workspace: bool = False
    """Whether the instance gets `workspace`, in which any of its methods may write."""
    speaks_first: bool = False
    """Whether `respond` writes the first message of a task that has no prompt.

    Only a field called `prompt` or `messages` then counts as the prompt, so one called
    `instruction` or `question` can be for the user alone. A table of such tasks needs one of those
    four columns or `id`, by which its header is found.
    """
    user_model: Model | str | None = None
    """The model that `context.generate` asks in `respond`: a `Model`, or a name as for a task's
    `model`. The default is the agent's, and a script's own model comes first.
    """
    max_open: int | None = None
    """The most instances that are open at once, over all workers."""
    start_timeout: float | None = 600.0
    """The most seconds for `start`, and for `restore`."""

    __may_change__: tuple[str, ...] = ("max_open", "start_timeout")  # before a resume

    def start(self) -> Any:
        """Sets the instance up. It is called first, for a new episode and for a continued one.

        In a continued episode, the stored state then replaces whatever it has put in `state`.
        """

    def respond(self, context: ToolContext[Deps]) -> Any:
        """Returns the user's next message after each of the agent's answers, or `None` to end.

        Unless you override it, it plays the user of the task's `script`.
        """
        return scripted_message(self.task, context)

    def score(self, episode: Episode) -> Any:
        """Returns the reward: one number, or a dict of numbers by name.

        It is called at the end, before `close`, unless the episode has failed. Whatever it changes
        in `state` is undone.
        """

    def snapshot(self) -> Any:
        """Returns JSON from which `restore` can bring back what lies outside the process.

        It is called after `start`, after each `respond` and after each call to any tool, so all
        calls then run one at a time.
        """

    def restore(self, value: Any) -> Any:
        """Brings back the last snapshot, after `start`, when an episode is resumed or forked.

        Several forks may restore the same snapshot, so leave it as it is.
        """

    def close(self) -> Any:
        """Cleans up when the episode ends, waits or is stopped, even if `start` has failed.

        An error in it is only logged. It may run beside a sync method that has timed out.
        """


def overrides(kind: type[Environment], method: str) -> bool:
    return getattr(kind, method) is not getattr(Environment, method)


def provide(environment: Environment, name: str, value: object) -> None:
    """Sets one of the attributes that the runtime gives, even in a frozen dataclass."""
    object.__setattr__(environment, name, value)
