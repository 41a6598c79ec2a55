"""Users' functions of an episode, given in Python or as FILE.py:FUNCTION."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.store.records import error_text
from agent_runtime.support.options import MissingExtraError, check_function, described, suggestion
from agent_runtime.tools.loading import import_file


class NamedFunction(NamedTuple):
    """`name` is what the user called it, and `file` is the file that they named, if any."""

    name: str
    function: Callable[..., Any]
    file: Path | None = None

    def call(self, episode: Episode, *more: Any) -> Any:
        """The function's result. If it raises, the error names the episode."""
        try:
            return self.function(episode, *more)
        except MissingExtraError:
            raise
        except (Exception, SystemExit) as error:
            raise self.fault(episode, f"raised {error_text(error)}") from error

    def fault(self, episode: Episode, problem: str) -> UsageError:
        place = f"episode {episode.id}"
        if episode.task and "id" in episode.task:
            place += f" (task {episode.task['id']!r}, rollout {episode.rollout})"
        return UsageError(f"on {place}, {self.name} {problem}")


def load_function(given: object, option: str, *more_arguments: str) -> NamedFunction:
    """A function of an episode, and of any further arguments that are named here."""
    if isinstance(given, NamedFunction):
        return given
    if isinstance(given, str):
        named = _from_file(given, option)
    elif callable(given):
        named = NamedFunction(getattr(given, "__name__", type(given).__name__), given)
    else:
        raise OptionError(option, f"must be a function or FILE.py:FUNCTION, not {described(given)}")
    check_function(option, named.function, "episode", *more_arguments)
    if inspect.iscoroutinefunction(named.function):
        raise OptionError(option, f"must be a plain function, and {named.name} is async")
    return named


def _from_file(given: str, option: str) -> NamedFunction:
    file, _, name = given.rpartition(":")
    if not file.lower().endswith(".py"):
        raise OptionError(
            option, f"must be FILE.py:FUNCTION, not {described(given)}. A condition goes in --where"
        )
    path = Path(file).expanduser()
    if not path.is_file():
        raise OptionError(option, f"names {file}, and there is no such file")
    members = vars(import_file(path))
    if not callable(members.get(name)):
        known = [key for key, value in members.items() if inspect.isfunction(value)]
        raise OptionError(option, f"names {name!r}, which {file} lacks. {suggestion(name, known)}")
    return NamedFunction(given, members[name], path)
