"""Tells the result from the circumstances, in prose that states no answer with a lead-in."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from agent_runtime.scorers.statements import CORRECTION, MAX_CHARS, last_match
from agent_runtime.tasks.values import Task

_CLOSING_REMARK = re.compile(
    r"""
    (?:\n|(?<=[.!])[ ])[ *_(>\#✅✓]{0,6}
    (?:
        (?:let(?:'s|[ ]us|[ ]me)[ ]|to[ ])?
        (?:note|(?:double.|quick[ ]|sanity[ ])?check|verification|verify|tip)[*_]{0,2}:
        (?:[^\n]|\n(?!\n)){0,1000}+
        | (?:let[ ]me[ ]know|would[ ]you[ ]like|if[ ]you(?:'d|[ ]would|[ ]want|[ ]need)|feel[ ]free)
        [^\n=]{0,300}+
    )\s*+\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING_CHECK = re.compile(
    r"(?:\n|(?<=[.!]) )(?:Indeed,|(?:Plugging|Substituting) (?:[a-z]+ )?back"
    r"|(?:You|We) can (?:verify|check)|To (?:verify|check)\b)(?:[^.\n]|\.\d){0,300}+\.?\s*+\Z"
)
_CLOSING_RESTATEMENT = re.compile(
    r"(?<![\d.,/])(?P<value>\d[\d,.]{0,20})(?: (?P<unit>[a-z/]{1,12}))?"
    r"(?P<restated>, (?:or|which is) (?P<roughly>about |roughly |approximately )?\$?\d[\d,.]{0,20}"
    r"(?: (?P<other_unit>[a-z/]{1,12}))?\.?\s*+\Z)"
)
_CLOSING_REASON = re.compile(
    r"(?:(?:[$%]|\d(?: [a-z]{1,12}){0,3})(?:,| —) (?:since|because|as each|unlike|for example)"
    r"|\d[^.:\n]{0,30} (?:in total|in all|(?:al)?together):)"
    r"(?=[^\n]{1,200}\Z)"
)
_CLAUSE_START = re.compile(
    r"[.!?:;]\s|[\n。]|\b(?:so|therefore|thus|hence|then|which|leaving|making|giving|equals|or)\b"
    r"|\b(?:since|because|if|given|(?:dividing|multiplying) by)\b[^,.\n]{1,200},",
    re.IGNORECASE,
)
_CIRCUMSTANCE = re.compile(
    r"""
    \b(?:
        (?<!results[ ])(?<!resulting[ ])in | for | after | over | per | across | during | within
        | at(?![ ](?:least|most)) | when | among | every | (?:each|all|out)[ ]of | on
        | to[ ](?!be\b|pay\b|about\b|get\b|have\b)[a-z]{2,12}
    )
    [ ](?:(?:the|all|his|her|their|those|these|a|first|next|last|remaining)[ ]){0,2}\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ROUNDING = re.compile(r"\b(?:round|nearest|about|approx|rough|estimat|signific)", re.IGNORECASE)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+(?=[A-Z*])|\s*\n\s*")
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_INFERS = re.compile(r"\b(?:so|therefore|thus|hence)\b", re.IGNORECASE)
_CONCLUDES = re.compile(
    r"[=≈]|\*\*|\b(?:so|therefore|thus|hence|then|after|now|finally|total|altogether|in all"
    r"|gives?|gets?|makes?|means|leaves|left|results?|answer|equals)\b",
    re.IGNORECASE,
)
_SETS_OUT = re.compile(
    r"[=:#]|\A\W*\d+\.\Z|\b(?:first|let|let's|step|if|starts?|initially)\b", re.IGNORECASE
)
_FILLING_WORDS = {
    *("the", "how", "many", "much", "what", "does", "did", "are", "was", "were", "will", "would"),
    *("has", "have", "had", "she", "they", "his", "her", "its", "their", "and", "for", "with"),
    *("that", "there"),
}


class Placed(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


P = TypeVar("P", bound=Placed)


def question_of(task: Task) -> str:
    """The text that the model was asked last."""
    if "prompt" in task:
        return str(task["prompt"])[-MAX_CHARS:]
    asked = [message for message in task.get("messages") or () if message.get("role") == "user"]
    content = asked[-1].get("content") if asked else ""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "\n".join(filter(None, texts))[-MAX_CHARS:]


def without_closing_remarks(text: str, question: str) -> str:
    """The text without a last note, check, reason or offer, unless that gives the answer."""
    for _ in range(3):
        remark = _CLOSING_REMARK.search(text)
        if remark and re.search(r"\d", text[: remark.start()]) and not CORRECTION.search(remark[0]):
            text = text[: remark.start()].rstrip()
    check = _CLOSING_CHECK.search(text)
    if check and _DIGITS.search(text, 0, check.start()) and not CORRECTION.search(check[0]):
        arrives_at = last_match(_DIGITS, check[0])
        if arrives_at and arrives_at[0] in _DIGITS.findall(question):
            text = text[: check.start()].rstrip()
    restatement = _CLOSING_RESTATEMENT.search(text)
    if restatement and _is_unasked(restatement, question):
        return text[: restatement.start("restated")]
    reason = _CLOSING_REASON.search(text)
    if reason and not re.search(r"[.!?] |\b(?:so|thus|therefore)\b", text[reason.end() :]):
        return text[: reason.end()]
    return text


def _is_unasked(restatement: re.Match[str], question: str) -> bool:
    """Whether it only rounds a whole number, or leaves the unit that the question asks for."""
    unit, other_unit = restatement["unit"], restatement["other_unit"]
    if unit == other_unit:
        is_whole = "." not in restatement["value"]
        return bool(restatement["roughly"]) and is_whole and not _ROUNDING.search(question)
    asked_units = re.findall(r"\b(?:in|how many) ([a-z/]+)", question.lower())
    is_named = other_unit in re.findall("[a-z/]+", question.lower())
    return unit in asked_units and other_unit is not None and not is_named


def competing_answer(text: str, question: str) -> str | None:
    """An earlier sentence that is likelier to be the answer than the last one with a number.

    In 'Ann is 24. Bob is 12.' nothing marks the last sentence as a conclusion. Most replies end on
    their answer even so. It is doubted only if the sentence that opens or infers has all of the
    question's words that the last one has, and more.
    """
    *earlier, last = [each for each in _SENTENCE_BREAK.split(text) if _DIGITS.search(each)] or [""]
    if not earlier or _CONCLUDES.search(last) or CORRECTION.search(text):
        return None
    if not re.search(r"[A-Za-z]{2} .* ", last):  # a bare value, or words that are not known here
        return None
    inferring = [sentence for sentence in earlier if _INFERS.search(sentence)]
    if not inferring and _SETS_OUT.search(earlier[0]):
        return None
    rival = inferring[-1] if inferring else earlier[0]
    given = set(_DIGITS.findall(question))
    new_numbers = [each for each in _DIGITS.findall(rival) if each not in given]
    if not new_numbers or new_numbers[-1] == _DIGITS.findall(last)[-1]:
        return None
    asked = _telling_words(_SENTENCE_BREAK.split(question.strip())[-1].rpartition(", ")[2])
    is_nearer = asked & _telling_words(rival) > asked & _telling_words(last)
    return rival if is_nearer else None


def _telling_words(sentence: str) -> set[str]:
    return set(re.findall("[a-z]{3,}", sentence.lower())) - _FILLING_WORDS


def last_clause(found: Sequence[P], text: str) -> list[P]:
    """Those of the values that stand in the last one's clause, and after its last equals sign."""
    before = text[: found[-1].start]
    clause = last_match(_CLAUSE_START, before)
    start = max(clause.end() if clause else 0, before.rfind("="))
    return [value for value in found if value.end > start]


def results_among(values: Sequence[P], text: str, is_given: Callable[[P], bool]) -> Sequence[P]:
    """What may be the result in a clause such as 'She has $120 after 4 weeks'.

    What the question gave is no result, and otherwise neither is what follows 'after' or 'for'.
    """
    new = [value for value in values if not is_given(value)] or values
    return [value for value in new if not is_circumstance(value, text)] or new


def is_circumstance(value: Placed, text: str) -> bool:
    return bool(_CIRCUMSTANCE.search(text[max(0, value.start - 40) : value.start]))
