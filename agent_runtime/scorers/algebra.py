"""The `math` scorer.

SymPy can take any time and memory over a short text, so formulas are compared in a child process.
"""

import importlib.util
import re
from typing import Literal

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import AgentRuntimeError, UsageError
from agent_runtime.scorers.conclusions import question_of
from agent_runtime.scorers.formulas import Formula, final_formula
from agent_runtime.scorers.targets import accepted_answers, task_of
from agent_runtime.scorers.verdicts import NO_ANSWER, quoted, unreadable, verdict
from agent_runtime.support.child_process import ChildError, ChildLimitError, ChildPool, Limits
from agent_runtime.support.options import import_extra
from agent_runtime.tasks.values import Task

LIMITS = Limits(cpu_seconds=5, memory_bytes=2**30)

Outcome = Literal["equal", "different", "unreadable"]

_CHECKER = ChildPool("agent_runtime.scorers.algebra_child")
_CLOCK_TIME = re.compile(r"0?(\d\d?:[0-5]\d(?::[0-5]\d)?)")
_NAMES = re.compile(r"(?:\\(?:triangle|angle) ?)?[A-Z]{2,}(?: ?, ?[A-Z]+)*")


def math(episode: Episode) -> Score:
    r"""Gives 1 if the answer's final formula is mathematically equal to the target, or else 0.

    It needs the extra `evals`. An answer without one clear formula is marked `unreadable`.
    Beside LaTeX, it reads forms such as `3√2`, `x²+1`, `sqrt(2)`, `3 1/4` and `2.5e-3`.

    - A decimal must be right to six places, and to four digits however small it is.
    - A unit or a base may be left out, but `5 cm` is not `5 m`, and `101_2` is not `101_3`.
    - The letter in `5 m` or `5\text{m}` is a unit, and the one in `5m` is a variable.
    - `28%` equals both 28 and 0.28.
    - A solved inequality such as `-2 < x \le 5` equals its interval, but `x^2 < 4` does not.
    - Times such as `2:30` and names such as `ABC` are compared as text. `R` is not `r`.

    Formulas are compared in a child process, and never evaluated as Python. A formula may have
    10,000 characters, and gets 5 seconds of CPU and, on Linux, 1 GiB. One that needs more is
    unreadable. So is one that cannot be parsed, unless it is written just as the target is.
    """
    task = task_of(episode)
    targets = target_formulas(task)
    require_math_verify()
    if not episode.answer:
        return NO_ANSWER
    given = final_formula(episode.answer, question_of(task))
    if given is None:
        return unreadable("the answer does not clearly end on one formula")
    try:
        outcomes = [compare_formulas(target, given) for target in targets]
    except ChildLimitError:
        return unreadable("the answer takes too much time or memory to compare")
    except ChildError as error:
        raise AgentRuntimeError(f"the process that runs math-verify {error}") from None
    if "equal" not in outcomes and "unreadable" in outcomes:
        pair = f"{quoted(given.latex)} with {quoted(targets[0].latex)}"
        return unreadable(f"math-verify cannot compare {pair}")
    return verdict("equal" in outcomes, _shown(given), [_shown(target) for target in targets])


def require_math_verify() -> None:
    if importlib.util.find_spec("math_verify") is None:  # only the child imports it
        import_extra("math_verify", "evals")


def target_formulas(task: Task) -> list[Formula]:
    formulas = []
    for target in accepted_answers(task):
        formula = final_formula(target)
        if formula is None and re.fullmatch(r"[^\W\d]+(?: [^\W\d]+){0,3}", target):
            formula = Formula(rf"\text{{{target}}}")
        if formula is None or not _is_whole(formula.latex, target):
            raise UsageError(f"math cannot read the target {target!r:.80}. Write it in LaTeX")
        formulas.append(formula)
    return formulas


def _is_whole(latex: str, target: str) -> bool:
    braces = re.findall(r"(?<!\\)[{}]", latex)
    is_cut = re.search(r"[+*/=]\s*\Z", target.rstrip("*"))
    return bool(latex) and braces.count("{") == braces.count("}") and not is_cut


def compare_formulas(target: Formula, given: Formula) -> Outcome:
    if target.unit and given.unit and target.unit != given.unit:
        return "different"
    if _squeezed(target.latex) == _squeezed(given.latex):
        return "equal"
    letters = [formula.latex.lower() for formula in (target, given) if formula.latex.isalpha()]
    if len(letters) == 2 and letters[0] == letters[1] and len(letters[0]) > 1:
        return "equal"
    if len(letters) == 2 and len(letters[0]) > 3:  # words, and not products
        return "different"
    times = [_CLOCK_TIME.fullmatch(formula.latex) for formula in (target, given)]
    if times[0] and times[1]:  # as ratios, 2:30 and 1:15 would be equal
        return "equal" if times[0][1] == times[1][1] else "different"
    if _differ_in_repeats(target.latex, given.latex):
        return "different"
    request = (_prepared(target.latex, given.latex), _prepared(given.latex, target.latex))
    equal = _CHECKER.ask(request, bool | None, LIMITS)  # type: ignore[arg-type]
    if equal is None:
        return "unreadable"
    return "equal" if equal else "different"


def _differ_in_repeats(one: str, other: str) -> bool:
    """As sets, 1, 1, 2 and 1, 2, 2 would be equal."""
    items, other_items = (sorted(_squeezed(latex).split(",")) for latex in (one, other))
    return (
        len(items) == len(other_items) and set(items) == set(other_items) and items != other_items
    )


def _squeezed(latex: str) -> str:
    """Without the spaces that mean nothing."""
    return re.sub(r"(?<!\d) | (?!\d)", "", latex)


def _prepared(latex: str, other: str) -> str:
    """A formula whose meaning is settled, where needed by the one that it is compared with.

    2,5 is a pair beside a list, and else a decimal. ABC names points or an order, where as a
    product it would equal ACB.
    """
    if re.fullmatch(r"(?:[a-z] ?= ?)?-?\d+,\d+", latex) and not re.search(
        r"[,;]|\\pm|and|or", other
    ):
        return latex.replace(",", ".")
    if not _NAMES.fullmatch(latex):
        return latex
    return re.sub("[A-Z]{2,}", r"\\text{\g<0>}", re.sub(r"\\[a-z]+ ?", "", latex))


def _shown(formula: Formula) -> str:
    return f"{formula.latex} {formula.unit}".strip()
