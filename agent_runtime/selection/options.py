"""The options that choose episodes, the same for every command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import OptionError
from agent_runtime.selection.conditions import parse
from agent_runtime.selection.functions import NamedFunction
from agent_runtime.support.declared_options import Options, ReadWith
from agent_runtime.support.options import described, one_or_several

Filter = Callable[[Episode], bool] | str | NamedFunction


def _conditions(given: object, name: str) -> list[str]:
    texts = one_or_several(given)
    for text in texts:
        if not isinstance(text, str):
            hint = ". A function goes in filter" if callable(text) else ""
            raise OptionError(
                name, f"must be text such as 'score < 1', not {described(text)}{hint}"
            )
        parse(text)
    return texts


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectionOptions(Options):
    where: Annotated[Sequence[str] | str | None, ReadWith(_conditions)] = None
    """Use only the episodes that meet a condition, such as `score < 1` or `task.level = hard`. If
    you give several, all must hold.
    """

    filter: Annotated[
        Sequence[Filter] | Filter | None, ReadWith(lambda given, _: one_or_several(given))
    ] = None
    """Use only the episodes for which a function returns True. Name it as `FILE.py:FUNCTION`, or
    pass the function in Python. If you give several, all must return True.
    """
