"""The options of `report` and `compare`, for Python and for the commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from agent_runtime.errors import UsageError
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.support.declared_options import Count, PathOption, ReadWith, checked_value
from agent_runtime.support.options import one_or_several, suggestion
from agent_runtime.support.score_bounds import Bounds, BoundsOption, bounds_for


def _several(kind: Any) -> ReadWith:
    """Marks an option that takes one value or several. It is kept as a list without repeats."""

    def read(given: object, name: str) -> list[Any]:
        return list(
            dict.fromkeys(checked_value(name, item, kind) for item in one_or_several(given))
        )

    return ReadWith(read)


Names = Annotated[Sequence[str] | str | None, _several(str)]


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedOptions(SelectionOptions):
    score: Names = None
    """Show only the score with this name. You can give several. By default all scores are shown."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportOptions(SharedOptions):
    by: Names = None
    """Break the scores down by a field of the tasks, such as `subject` or `source.split`. You can
    also group episodes by `label.NAME`, `stop_reason`, `status`, `tool`, `model` or
    `metadata.FIELD`. You can give several.
    """

    k: Annotated[Sequence[int] | int | None, _several(Count)] = None
    """The number of rollouts for pass@k, pass^k, votes and best of k. You can give several. The
    default is 1, 2, 4 and so on, up to the number of rollouts of a task.
    """

    min_score: BoundsOption = None
    """The lowest score that passes, for pass@k and pass^k (default 1). Give one number for all
    scores, or a number for each name: `NAME=NUMBER` as a flag, a dict in Python. A score outside 0
    to 1 gets pass rates only with this option.
    """

    vote_by: Names = None
    """Also report the score of a majority vote among k rollouts. Name the scorer that reads the
    answers, such as `numeric`. You can give several.
    """

    best_by: Names = None
    """Also report the score of the best of k rollouts. Name the score that ranks them. You can give
    several.
    """

    known_labels: PathOption | None = None
    """A file of labels that you trust, with the columns `episode` and `label`. The report then says
    how well the run's labels agree with them.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class CompareOptions(SharedOptions):
    by: Names = None
    """Repeat the comparison for each value of a field of the tasks. You can give several."""

    reworded: bool = False
    """Pair tasks that have the same id and target, however much their prompts differ."""


def chosen(asked: str | Sequence[str] | None, known: list[str], where: str) -> list[str]:
    """The scores that were asked for, or else all."""
    names = one_or_several(asked or ())
    for name in names:
        if name not in known:
            raise UsageError(f"there is no score {name!r} in {where}. {suggestion(name, known)}")
    return names or known


def thresholds(bounds: Bounds | None, names: list[str]) -> dict[str, float]:
    by_name = bounds_for(bounds, names)
    chosen(list(by_name), names, "this report")
    return by_name
