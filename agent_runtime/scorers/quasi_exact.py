"""The `gaia` scorer, which follows that benchmark's own rules."""

import math
import re

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.scorers.statements import last_match
from agent_runtime.scorers.targets import accepted_answers, task_of
from agent_runtime.scorers.verdicts import NO_ANSWER, verdict
from agent_runtime.scorers.words import ASCII_PUNCTUATION
from agent_runtime.tasks.values import Task

_FINAL_ANSWER = re.compile(r"final answer\**+:[\s*]*+(.*)", re.IGNORECASE)


def gaia(episode: Episode) -> Score:
    """GAIA's quasi-exact match, of what follows 'FINAL ANSWER:' or else of the whole answer.

    A number is compared without `$`, `%` and commas, and a list item by item, in order. Other text
    is compared without case, spaces and punctuation.
    """
    targets = gaia_targets(task_of(episode))
    if not episode.answer:
        return NO_ANSWER
    answer = _final_answer(episode.answer)
    return verdict(any(_quasi_exact(answer, target) for target in targets), answer, targets)


def _final_answer(text: str) -> str:
    final = last_match(_FINAL_ANSWER, text)
    return final[1].rstrip().removesuffix("**") if final else text


def gaia_form(text: str) -> tuple[float | str, ...]:
    """The number, the items or the bare text that an answer gives, whatever the target is."""
    answer = _final_answer(text)
    number = _as_float(re.sub(r"[$%]|,(?=\d{3}\b)", "", answer))
    if number is not None:
        return (number,)
    items = re.split("[,;]", answer)
    if len(items) == 1:
        return (_squeezed(answer.translate(ASCII_PUNCTUATION)) or _squeezed(answer),)
    numbers = [_as_float(re.sub("[$%]", "", item)) for item in items]
    return tuple(
        _squeezed(item) if n is None else n for item, n in zip(items, numbers, strict=True)
    )


def gaia_targets(task: Task) -> list[str]:
    targets = accepted_answers(task)
    if targets == ["?"]:
        raise UsageError("the target is '?': the answers of GAIA's test split are not public")
    return targets


def _quasi_exact(answer: str, target: str) -> bool:
    wanted = re.split("[,;]", target)
    if len(wanted) > 1:
        given = re.split("[,;]", answer, maxsplit=len(wanted))
        return len(given) == len(wanted) and all(map(_same_item, given, wanted))
    plain = target.translate(ASCII_PUNCTUATION)
    if _as_float(target) is None and plain.strip():
        return _squeezed(answer.translate(ASCII_PUNCTUATION)) == _squeezed(plain)
    return _same_item(answer, target)


def _same_item(answer: str, target: str) -> bool:
    number = _as_float(target)
    if number is None:
        return _squeezed(answer) == _squeezed(target)
    return _as_float(re.sub("[$%,]", "", answer)) == number


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _as_float(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
