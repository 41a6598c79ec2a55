"""The `numeric` scorer, and how it finds the number that an answer ends on."""

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.scorers.characters import plain_characters
from agent_runtime.scorers.conclusions import (
    competing_answer,
    last_clause,
    question_of,
    results_among,
    without_closing_remarks,
)
from agent_runtime.scorers.counts import in_the_questions_unit, with_shares_as_asked
from agent_runtime.scorers.numerals import Numeral, numerals, plain_numbers
from agent_runtime.scorers.statements import (
    MAX_CHARS,
    Kind,
    Statement,
    boxes,
    final_statement,
    last_match,
    standing_part,
)
from agent_runtime.scorers.targets import accepted_answers, task_of
from agent_runtime.scorers.verdicts import NO_ANSWER, quoted, unreadable, verdict
from agent_runtime.tasks.values import Task

OPENING_NUMBER = re.compile(
    r"\s*+\**(-?\$?\d[\d,.]{0,30}(?<!\.)%?)\**[ \r]*\n[ \r]*\n\**[^\W\d]",
)
"""A number on a line of its own, with the explanation below it."""

_BOLD_AMOUNT = re.compile(r"\*\*([-$€£¥₹ ]{0,3}\d[^*:\n]{0,60})\*\*(?!:)")
ASIDES = re.compile(
    r"""
    (?<=[^\s=+*/×-])[ ]\((?=[^()\n]{0,200}(?:[a-z]{3}|[=%]))
      [^()\n]{1,200}\)(?=[.\s]*+\Z)  # a closing remark, as in '18 (9 eggs at $2).'
    | (?<=[\w.])[ ]?\[\^?\d{1,2}\](?=[.\s\[]|\Z)  # a source's number
    | \bconfidence(?:[ ]level|[ ]score)?\W{1,5}\d[\d./]{0,6}%?
    | \d{1,3}%[ ](?:sure|certain|confident)\b
    | \bto[ ]\d[ ](?:decimal|significant|d\.?p|s\.?f)
    """,
    re.IGNORECASE | re.VERBOSE,
)
FILLER = re.compile(
    r"\b(?:approximately|approx|about|around|roughly|exactly|therefore|thus|simply|just|probably"
    r"|likely|indeed|actually|still|equal to|between|either|USD|EUR|Rs)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2}")
_SENTENCE_END = re.compile(r"(?<!approx)(?<!Rs)[.!?](?= |\Z)|。")
_REASON = re.compile(r" \((?!or\b)|[,;]? (?:because|since|as|which|where|given)\b")
_NEGATED = re.compile(r"(?:\bnot|n't|\bnever|rather than|instead of|不是) ?[$]?\Z", re.IGNORECASE)
_OR = r"(?:or|oder|ou|o|или|或者?|还是|または|か)"
_ALTERNATIVE = re.compile(
    rf"(?P<unit>[^\d.,(\n]{{0,20}}?)[,( $]{{0,4}}(?<![a-zа-я]){_OR}"
    r"(?: (?:maybe|possibly|perhaps|even))?[ $]{0,3}(?:[a-z] ?= ?)?",
    re.IGNORECASE,
)
_OR_A_WORD = re.compile(
    r",? or (?:more|less|fewer|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|[a-z]+teen|[a-z]+ty)\b(?! [a-z])"
)
_LISTED = re.compile(r"[ $]{0,2}(?:[,;、&]|,? ?(?:and|to)|[到至和])[ $]{0,3}(?:[a-z] ?= ?)?")
_UNIT = re.compile(r" ?(%|[^\W\d]*)")
_MIXED_UNITS = re.compile(
    r"\d ?(?:h(?:ou)?rs?|h|min(?:ute)?s?|days?|years?|f(?:ee|oo)?t|pounds?|lbs?|dollars?),?"
    r"(?: and)? \d+ ?(?:min(?:ute)?s?|sec(?:ond)?s?|hours?|months?|inch(?:es)?|ounces?|oz|cents?)\b"
)
_TWO_VARIABLES = re.compile(r"\b[a-z] ?= ?[-\d./]+[ $]{0,2}(?:,|,? ?and)[ $]{0,3}[a-z] ?= ?\Z")
_BOUND = re.compile(r"(?:\A|\bis )(?:less|more|fewer|greater|smaller|larger) than \Z")
_GOES_ON = re.compile(r"%? of [^.,]{1,30}(?: is|,? so) \$?\d")  # 25% of 80 is 20
# Either number may be the result in 'She pays $30, saving $10'.
_ADDITION = re.compile(r"\b(?:and|but|while|whereas|with)\b|, (?:[a-z]+ing\b|i\.e\.|that is)")
_DECLINES = re.compile(
    r"\b(?:can(?:not|'t)|unable to|impossible to) (?:be )?(?:determine|answer|calculate|solve)"
    r"|(?:\bnot|n't)(?: have)? enough information"
)
# What a mark before three digits means is not certain, and what it means before others is.
_GROUP_OR_DECIMALS = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMALS = re.compile(r"[-−]?\d+([.,])\d+")
_AS_IN_ACCOUNTS = re.compile(r"\([$€£]?[\d.,]+\)|[\d.,]+[-−]")


class FormulaTarget(UsageError):
    """A target that `math` can score, although `numeric` cannot."""


class Reading(NamedTuple):
    """The number that an answer gives, exactly and perhaps rounded. Or else why there is none."""

    values: list[Fraction]
    text: str


def numeric(episode: Episode) -> Score:
    """Gives 1 if the answer's final number equals the target, and otherwise 0.

    An answer without one clear number gets 0 and is marked `unreadable`.

    Without a box or a lead-in, a number in bold on the last line comes before the last number.
    Numbers in a closing parenthesis, or after "not", are passed over. In a clause such as "It
    covers 180 km in 3 hours", the question's own numbers are passed over, and then those after
    words such as "in" and "for". If two are left, the answer is unreadable. The target plays no
    part in this.

    "2 hours 30 minutes" and "less than 10" are unreadable. "3 out of 4" is 3 if the question asks
    how many, 3/4 if it asks for a probability or a fraction, and otherwise unreadable. "2 dozen" is
    24, unless the question asks for dozens.
    """
    task = task_of(episode)
    wanted = target_numbers(task)
    if not episode.answer:
        return NO_ANSWER
    reading = final_number(episode.answer, question_of(task))
    if not reading.values:
        return unreadable(reading.text)
    right = any(is_close(given, value) for given in reading.values for value in wanted)
    return verdict(right, reading.text, accepted_answers(task))


def target_numbers(task: Task) -> list[Fraction]:
    targets = accepted_answers(task)
    return [_target_number(in_the_questions_unit(text, question_of(task))) for text in targets]


def check_targets(task: Task) -> None:
    """A formula among a data set's numbers is an error of its own task, and stops no batch."""
    with contextlib.suppress(FormulaTarget):
        target_numbers(task)


def check_decimal_marks(targets: Iterable[tuple[str, str]]) -> None:
    """Takes tasks' ids with their targets. Beside '2,5', the target '1.200' may well be 1200."""
    unclear = None
    by_mark = {}
    for id, target in targets:
        if _GROUP_OR_DECIMALS.fullmatch(target):
            unclear = unclear or (id, target)
        elif decimal := _DECIMALS.fullmatch(target):
            by_mark[decimal[1]] = target
    if unclear and by_mark.keys() == {","}:
        id, target = unclear
        raise UsageError(
            f"the task {id!r} has the target {target!r}, which could be read in two ways, since "
            f"another has a decimal comma ({by_mark[',']!r}). Write the targets with a decimal "
            "point, and with no mark between thousands"
        )


def _target_number(target: str) -> Fraction:
    boxed = boxes(target)
    text = _signed(plain_numbers(boxed[-1].text if boxed else target))
    found = list(numerals(text[:MAX_CHARS]))
    wanted = f"numeric needs a target that is one number, such as 1234.5, not {target!r:.80}"
    if not re.search(r"[\d\\π∞]", text):
        raise UsageError(wanted)
    if _AS_IN_ACCOUNTS.fullmatch(target):
        raise FormulaTarget(f"{wanted}. If it is negative, begin it with a minus sign")
    is_one = len(found) == 1 and not _is_factorial(found[0], text)
    is_relation = re.search(r"[<>≤≥≠]|!=|\\[lgn]eq?\b|[-+^].*=", text)
    if not is_one or is_relation or found[0].value is None:
        raise FormulaTarget(f"{wanted}. For a formula, use math")
    return found[0].value


def is_close(given: Fraction, wanted: Fraction) -> bool:
    """Allows for a float's rounding and for 0.333333, but never for 1 in a large number."""
    return abs(given - wanted) <= min(Fraction(1, 10**6), abs(wanted) / 10**5)


def final_number(answer: str, question: str) -> Reading:
    answer = standing_part(plain_characters(answer))
    answer = with_shares_as_asked(in_the_questions_unit(answer, question), question)
    stated = final_statement(answer, lambda statement: _stated_number(statement, answer, question))
    if stated:
        return stated
    if opening := OPENING_NUMBER.match(answer):
        return _leading_number(opening[1])
    text = _signed(plain_numbers(without_closing_remarks(answer[-MAX_CHARS:], question)))
    if rival := competing_answer(text, question):
        return Reading([], f"other numbers follow {quoted(rival)}, so the answer is unclear")
    is_bare = not re.search(r"[^\W\d]|\n", text.strip())
    return _leading_number(text.replace("**", "")) if is_bare else _last_number(text, question)


def _signed(text: str) -> str:
    """At the start of a lone line, '- 6' is negative. Elsewhere the dash may mark a list's item."""
    return text if "\n" in text.strip() else re.sub(r"\A\s*(?:- |minus )(?=[$\d])", "-", text)


def _stated_number(statement: Statement, answer: str, question: str) -> Reading | None:
    """The number of a statement, or None if the answer's own number is still to come."""
    marked_up = plain_numbers(statement.text)
    line = _signed(marked_up.replace("**", ""))
    rest = answer[statement.end : statement.end + MAX_CHARS]
    working_follows = statement.kind is not Kind.BOX and "=" in rest
    if working_follows and line.startswith(("1. ", "1) ")):
        return None
    sentence = line if statement.kind is Kind.BOX else _SENTENCE_END.split(line, maxsplit=1)[0]
    first = next(numerals(sentence), None)
    if first is None:
        is_final = statement.kind is Kind.BOX or (statement.is_refusal and not working_follows)
        if not is_final and re.search(r"\d", line + rest):
            return None
        return Reading([], f"the answer is given as {quoted(line)}, which is no number")
    if reason := _REASON.search(sentence, first.end):
        sentence = sentence[: reason.start()]
    if statement.kind is Kind.BOX and _is_factorial(first, sentence):
        return _no_single_number(sentence)
    is_prose = _WORD.search(FILLER.sub("", sentence[: first.start]))  # for 9 eggs she gets 18
    if not is_prose and not _GOES_ON.match(sentence, first.end):
        return _leading_number(sentence)
    if working_follows:
        return None
    is_bold = bool(_BOLD_AMOUNT.search(marked_up))
    return _last_number(marked_up if is_bold else sentence, question)


def _is_factorial(number: Numeral, text: str) -> bool:
    return text.startswith("!", number.end)


def _leading_number(sentence: str) -> Reading:
    """The number of '18 for 9 eggs', of '9 * 2 = 18' and of '1/3 ≈ 0.33'."""
    if re.search(rf"=.*(?:\b{_OR}\b|\band\b|,) ?\$?[a-z]\w? ?=", sentence[:200]):
        return _no_single_number(sentence)
    *exact, result = sentence.rpartition("=")[2].split("≈")
    found = list(itertools.islice(numerals(result), 2))
    if not found or found[0].value is None:
        return _no_single_number(sentence)
    if _OR_A_WORD.match(result, found[0].end) or _MIXED_UNITS.match(result, found[0].end - 1):
        return _no_single_number(sentence)
    if len(found) > 1:
        is_list = _LISTED.fullmatch(result, found[0].end, found[1].start)
        if is_list or _are_alternatives(found[0], found[1], result):
            return _no_single_number(sentence)
    values = [found[0].value]
    for number in numerals("".join(exact[-1:])):
        if number.value and abs(number.value - values[0]) < abs(number.value) / 20:
            values.append(number.value)
    return Reading(values, found[0].text)


def _last_number(text: str, question: str) -> Reading:
    """The number in bold on the last line, or else the result in the last clause with one."""
    without_asides = ASIDES.sub("", text)
    if re.search(r"\d", without_asides) and not re.search(rf"\({_OR} [^%]*\Z", text[-200:]):
        text = without_asides
    line = text.rstrip().rpartition("\n")[2]
    bold = last_match(_BOLD_AMOUNT, line)
    if bold and not re.search(rf"\*\* {_OR} \*\*", line):
        return _leading_number(bold[1])
    text = text.replace("**", "")
    found = list(deque(numerals(text), maxlen=20))
    if not found:
        return Reading([], "the answer holds no number")
    if _is_denied(found[-1], text):
        denied = found.pop()
        if not found or _is_denied(found[-1], text) or "\n" in text[found[-1].end : denied.start]:
            return Reading([], f"the answer only says that it is not {denied.text}")
    return _concluding_number(found, text, question)


def _concluding_number(found: list[Numeral], text: str, question: str) -> Reading:
    clause = last_clause(found, text)
    given = {number.value for number in numerals(plain_numbers(question)) if number.value}
    results = results_among(clause, text, lambda number: number.value in given)
    result = results[-1]
    before = text[max(0, result.start - 40) : result.start]
    around = before + text[result.start : result.end + 20]
    if _DECLINES.search(text[: result.start].rpartition(". ")[2].rpartition("\n")[2]):
        return Reading([], "the answer says that there is none")
    if result.value is None or _TWO_VARIABLES.search(before) or _BOUND.search(before):
        return _no_single_number(around)
    rival = results[-2:][0]
    if rival.value != result.value and _ADDITION.search(text, rival.end, result.start):
        return _no_single_number(text[rival.start : result.end])
    values = [result.value]
    for one, other in itertools.pairwise(found):
        if result not in (one, other):
            continue
        if _are_alternatives(one, other, text) or _MIXED_UNITS.match(text, one.end - 1):
            return _no_single_number(text[one.start : other.end])
        is_restated = _ALTERNATIVE.fullmatch(text, one.end, other.start)
        if is_restated and one.value and one.value * 100 == other.value:  # 3/8, or 37.5%
            values += [one.value, one.value * 100]
    return Reading(values, result.text)


def _is_denied(number: Numeral, text: str) -> bool:
    return bool(_NEGATED.search(text[max(0, number.start - 15) : number.start]))


def _are_alternatives(one: Numeral, other: Numeral, text: str) -> bool:
    """'12 or 13' are. '0.5 or 1/2' and '90 minutes or 1.5 hours' say one thing twice."""
    if one.value == other.value:
        return False
    between = text[one.end : other.start]
    if text[: one.start].lower().endswith("between ") and between.strip() == "and":
        return True
    alternative = _ALTERNATIVE.fullmatch(between)
    if not alternative:
        return False
    unit = _unit(alternative["unit"])
    other_unit = _unit(text[other.end :])
    if "%" in (unit, other_unit) and unit != other_unit and one.value and other.value:
        return one.value / other.value not in (100, Fraction(1, 100))
    return not unit or not other_unit or unit == other_unit


def _unit(text: str) -> str:
    found = _UNIT.match(text)
    return found[1].lower().removesuffix("s") if found else ""


def _no_single_number(text: str) -> Reading:
    return Reading([], f"{quoted(text.strip())} is not one plain number")
