"""Finds scorers by name or in a Python file, and checks them before anything is paid for."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.scorers.answer_verdicts import RUBRIC
from agent_runtime.scorers.built_in import BUILT_IN, Scorer, as_built_in
from agent_runtime.scorers.identity import name_of
from agent_runtime.scorers.judge import Judge
from agent_runtime.support.options import (
    check_function,
    described,
    one_or_several,
    suggestion,
)
from agent_runtime.tasks.values import Task
from agent_runtime.tools.loading import import_file

Scorers = str | Scorer | Iterable[str | Scorer] | Mapping[str, str | Scorer]

_NAME = r"[^\W\d][\w-]{0,63}"


def load_scorers(given: Scorers, judge: Callable[[], Judge] | None = None) -> dict[str, Scorer]:
    """The scorers, by the names that their scores get.

    A text is `[NAME=]SCORER`, where SCORER is a built-in one or `FILE.py[:FUNCTION]`.
    """
    named: dict[str, Scorer] = {}
    load = functools.cache(import_file)  # once for all the scorers in a file
    for name, source in _with_names(given):
        if isinstance(source, str):
            own_name, scorer = _find(source, judge, load)
        elif callable(source):
            own_name = name_of(source)
            scorer = source
        else:
            raise UsageError(
                "a scorer is a function, or a text such as 'exact' or 'FILE.py', "
                f"not {described(source)}"
            )
        name = name or own_name
        _check(name, scorer)
        if named.setdefault(name, scorer) is not scorer:
            raise UsageError(
                f"two scorers are called {name!r}; give one another name, as in NAME=SCORER"
            )
    return named


def _with_names(given: Scorers) -> list[tuple[str | None, Any]]:
    if isinstance(given, Mapping):
        return [_split_name(source, name) for name, source in given.items()]
    sources = [given] if callable(given) else one_or_several(given)
    return [_split_name(source, None) for source in sources]


def _split_name(source: Any, name: str | None) -> tuple[str | None, Any]:
    if isinstance(source, str) and (parts := re.fullmatch(rf"({_NAME})=(.+)", source)):
        return parts[1], parts[2]
    return name, source


def _find(
    source: str, judge: Callable[[], Judge] | None, load: Callable[[Path], object]
) -> tuple[str, Scorer]:
    if parts := re.fullmatch(r"(.+\.py)(?::(\w+))?", source, re.IGNORECASE):
        path = Path(parts[1])
        file_name = re.sub(r"^(?=\d)|[^\w-]", "_", path.stem)
        return parts[2] or file_name, _in_file(path, parts[2] or "score", load)
    name = source.strip().lower()
    if name in BUILT_IN:
        return name, BUILT_IN[name].scorer
    if name != "judge":
        hint = suggestion(name, [*BUILT_IN, "judge"])
        raise UsageError(f"{source!r} is neither a scorer nor a .py file. {hint}")
    if not judge:
        raise UsageError("the judge needs a model: pass Judge(model), from agent_runtime.scorers")
    return name, judge()


def _in_file(path: Path, function: str, load: Callable[[Path], object]) -> Any:
    if not path.is_file():
        raise UsageError(f"{path}: no such file of scorers")
    module = vars(load(path))
    if function in module:
        return module[function]
    own = [name for name in module if getattr(module[name], "__module__", "") == module["__name__"]]
    hint = suggestion(function, own)
    raise UsageError(f"{path} has no function {function!r}; name one as {path}:FUNCTION. {hint}")


def _check(name: str, scorer: Any) -> None:
    if as_built_in(scorer) is BUILT_IN["math"]:
        from agent_runtime.scorers.algebra import require_math_verify  # it is slow to import

        require_math_verify()
    if not re.fullmatch(_NAME, str(name)):
        raise UsageError(
            f"{name!r} cannot name a score; pass the scorers as a dict, "
            "as in {'short': lambda e: ...}"
        )
    if inspect.isclass(scorer):
        raise UsageError(
            f"the scorer {name!r} is a class; pass an instance, as in {scorer.__name__}(...)"
        )
    try:
        check_function(name, False if scorer is None else scorer, "episode")
    except UsageError:
        raise UsageError(
            f"the scorer {name!r} must be a function that takes an episode and nothing else"
        ) from None


def needs_target(scorer: Scorer) -> bool:
    """Known only of our own scorers. A user's wrapper or subclass may find its target elsewhere."""
    if type(scorer) is Judge:
        return scorer.rubric == RUBRIC
    built_in = as_built_in(scorer)
    return bool(built_in and built_in.target_reader)


def check_targets_together(scorer: Scorer, targets: Iterable[tuple[str, str]]) -> None:
    """Takes tasks' ids with their targets. Raises UsageError if some cast doubt on others."""
    if as_built_in(scorer) is BUILT_IN["numeric"]:
        from agent_runtime.scorers.numbers import check_decimal_marks  # it is slow to import

        check_decimal_marks(targets)


def check_target(scorer: Scorer, task: Task) -> None:
    """Raises UsageError if a scorer of ours cannot read the task's target or its criteria."""
    if isinstance(scorer, Judge):
        scorer.criteria_for(task)
    built_in = as_built_in(scorer)
    if built_in and task.get("target") is not None:
        built_in.read_target(task)
