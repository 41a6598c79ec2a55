"""Finds the formula that a text ends on, and writes it as LaTeX that math-verify reads rightly."""

import re
from collections import deque
from typing import NamedTuple

from agent_runtime.scorers.characters import plain_characters
from agent_runtime.scorers.conclusions import (
    competing_answer,
    is_circumstance,
    without_closing_remarks,
)
from agent_runtime.scorers.numbers import ASIDES, FILLER, OPENING_NUMBER, final_number
from agent_runtime.scorers.numerals import DIGITS, with_decimal_point
from agent_runtime.scorers.statements import (
    MAX_CHARS,
    Kind,
    Statement,
    final_statement,
    standing_part,
)
from agent_runtime.scorers.units import without_unit

_FUNCTIONS = "sqrt|arcsin|arccos|arctan|sin|cos|tan|cot|sec(?=[(^])|csc|log|ln|exp|pi"
_SYMBOLS = {
    "π": "pi", "∞": "infty", "×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm",
    "≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "∪": "cup", "∩": "cap", "∈": "in",
    "∅": "emptyset", "α": "alpha", "β": "beta", "θ": "theta", "λ": "lambda", "ω": "omega",
}  # fmt: skip
_COMMANDS = {ord(symbol): f"\\{name} " for symbol, name in _SYMBOLS.items()}
_RADICAND = r"\s?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|[a-zA-Zπ]))"
_ROOT = re.compile(rf"([√∛]){_RADICAND}")

_FOREIGN = r"(?![Ͱ-Ͽ])[^\W\0-\x7f]"  # a letter that is neither ASCII nor Greek
_DELIMITED = r"""
    \$\$(?P<a>.{1,5000}?)\$\$ | \\\[(?P<b>.{1,5000}?)\\\] | \\\((?P<c>(?:(?!\\\().){1,5000}?)\\\)
    | (?<![\\\d])\$
      (?!\d[\d.,]*+\W?[ ][a-zA-Z]{2}[^$]{0,2000}[ ]\$)  # as in '$18 and then $ 20'
      (?P<d>(?:\\\$|[^$\n]){1,2000}+)\$(?!\d)
"""
_TERM = rf"""
    (?:
        \d++(?:[.,]\d++)*+(?:[a-z]{{1,2}}(?![a-zA-Z]))? | (?<!\w)\.\d++
        | \\[a-zA-Z]++ | \\?[{{}}%] | (?<![a-zA-Z])(?:{_FUNCTIONS})(?![a-zA-Z])
        | (?<![A-Za-zÀ-ԯ'°])[a-zA-Z](?![A-Za-zÀ-ԯ']) | [\^_√∛π∞°]
        | [(\[](?![^()\[\]]{{0,200}}(?:(?<![\\a-z])(?!{_FUNCTIONS})[a-z]{{3}}|{_FOREIGN}))
          (?:[^()\[\]\n]|\([^()\n]{{0,200}}\)){{1,200}}+[)\]]
    )++
"""
_OPERATOR = r"(?:[-+*/=×÷·⋅±≤≥≠≈∪∈<>]|[<>!]=|(?<=\d):(?=\d))"
_SPAN = re.compile(
    rf"""
    {_DELIMITED}
    | (?<![A-Za-z\d])(?![A-Z]\d)(?P<bare>
        [-±]?{_TERM}
        (?:[ ]?{_OPERATOR}[ ]?-?{_TERM} | (?<=\d)[ ](?=\d{{3}}\b|\d+/|\\){_TERM}
            | (?<=[a-z])[ ](?=\\){_TERM}
            | [ ](?=(?:{_FUNCTIONS})\(){_TERM}){{0,200}}+
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_PERCENT = re.compile(r"[ $]{0,3}(?:\\[)\]])? ?(?:\\?%|percent|pct)")
_LISTING = re.compile(r"\s*(?:,|,?\s*(?P<word>and|or|和|或))\s*")
_PROSE = re.compile(rf"(?<![\\A-Za-z])(?!{_FUNCTIONS}|and\b|or\b)[A-Za-z][a-z]{{2}}|{_FOREIGN}")
_IN_TEXT = re.compile(
    r"\\(?:text[a-z]*|mbox|math[a-z]+|begin|end|operatorname) ?\{[^{}]*\}(?:\{\w+\})?"
)
_SHORT_WORDS = re.compile(
    r"(?<![\\\w])(?:is|it|so|we|of|to|be|if|no|do|in|at|as|en|Rs|US)\b", re.IGNORECASE
)
_PLAIN_NUMBER = re.compile(rf"-?{DIGITS}", re.VERBOSE)
_REPEATING = re.compile(r"(\d{0,50})\.(\d{0,50})\\(?:overline|bar)\{(\d{1,50})\}")
_SYNONYMS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\mathrm\{([ei])\}", r" \1"),
        (r"\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?", ""),
        (r"\A\\text(?:bf)?\{ ?\([A-E]\) ?\}[\\ ]*(?=[-\d]|\\[a-z])", ""),  # an option's letter
    ]
]
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\! ?|\\[, ] ?)(?=\d{3}(?!\d))")


class Formula(NamedTuple):
    latex: str
    unit: str = ""


def final_formula(text: str, question: str = "") -> Formula | None:
    """The formula in the last box or statement, or else the last one in the text."""
    text = standing_part(plain_characters(text))
    found = final_statement(text, lambda statement: _stated_formula(statement, text, question))
    if found is None and (opening := OPENING_NUMBER.match(text)):
        found = opening[1]
    if found is None:
        ending = without_closing_remarks(text[-MAX_CHARS:], question)
        if competing_answer(ending, question):
            return None
        found = _whole_formula(text) or _last_formula(ending, question)
    return _as_latex(found) if found else None


def _stated_formula(statement: Statement, text: str, question: str) -> str | None:
    """A statement's formula, an empty text if it denies one, or None if it holds none."""
    if statement.kind is Kind.BOX:
        is_percentage = _PERCENT.match(text, statement.end) and "%" not in statement.text
        return statement.text + ("%" if is_percentage else "")
    sentence = re.split(r"\.(?: |\Z)|。", statement.text, maxsplit=1)[0].replace("**", "")
    working_follows = "=" in text[statement.end : statement.end + MAX_CHARS]
    if working_follows and statement.text.startswith(("1. ", "1) ")):
        return None
    if whole := _whole_formula(re.sub(r"(?<=\d)!\Z", "", sentence)):
        return whole
    spans = _spans(sentence)
    if not spans:
        return "" if statement.is_refusal and not working_follows else None
    if _is_prose(FILLER.sub("", sentence[: spans[0].start])):
        return None if working_follows else _last_formula(sentence, question)
    return _checked(spans[0], f"Answer: {sentence}", question)


def _whole_formula(text: str) -> str | None:
    """The text itself, if it holds no prose. A single word, such as a name, counts as a formula."""
    text = re.sub(r"\A(?:[\s*`~≈]|> )+", "", text).rstrip().removesuffix(".").rstrip("*` ")
    if len(text) > MAX_CHARS or "~~" in text or ("\n" in text and "\\begin" not in text):
        return None
    text = re.sub(r"(?<!\\)\\[()\[\]]|(?<!\\)\$", " ", text).strip()
    if text.isalpha() and text.isascii():
        return text
    return None if _is_prose(without_unit(text)[0]) else text


def _is_prose(text: str) -> bool:
    text = _IN_TEXT.sub("", text)
    return bool(_PROSE.search(text) or _SHORT_WORDS.search(text))


class _Span(NamedTuple):
    latex: str
    start: int
    end: int
    is_delimited: bool


def _spans(text: str) -> list[_Span]:
    """The formulas in prose. Those that form a list, as in '2 and 3', are joined by commas."""
    spans: list[_Span] = []
    for found in deque(_SPAN.finditer(text), maxlen=200):
        latex = found[found.lastgroup or 0].strip()
        if found["bare"] and not re.search(r"[\d\\√π∞=]", latex):
            continue
        if _PERCENT.match(text, found.end()):
            latex += "%"
        spans.append(_Span(latex, *found.span(), is_delimited=not found["bare"]))
    joined: list[_Span] = []
    in_list = False
    for span in reversed(spans):
        between = _LISTING.fullmatch(text, span.end, joined[-1].start) if joined else None
        both_delimited = bool(joined) and span.is_delimited and joined[-1].is_delimited
        in_list = bool(between and (between["word"] or in_list or both_delimited))
        if in_list:
            joined[-1] = span._replace(
                latex=f"{span.latex}, {joined[-1].latex}", end=joined[-1].end
            )
        else:
            joined.append(span)
    return joined[::-1]


def _last_formula(text: str, question: str) -> str:
    """The last formula that is more than a variable, and is no aside or circumstance."""
    plain = text.replace("**", "")
    if _spans(without_asides := ASIDES.sub("", plain)):
        plain = without_asides
    spans = _spans(plain)
    valued = [span for span in spans if not re.fullmatch(r"[A-Za-z]+(?:\([a-z]\))?", span.latex)]
    if len(valued) > 1 and _only_qualifies(valued[-1], valued[-2], plain, question):
        valued.pop()
    return _checked((valued or spans)[-1], text, question) if spans else ""


def _only_qualifies(last: _Span, earlier: _Span, text: str, question: str) -> bool:
    """As in 'The minimum is 4, at x = 2', unless the question gave the earlier formula."""
    between = text[earlier.end : last.start]
    is_given = earlier.latex.replace(" ", "") in question.replace(" ", "")
    is_result = text[: earlier.start].rstrip().endswith((" is", " are", " equals"))
    is_one_sentence = not re.search(r"[.!?]\s|\n", between)
    return is_one_sentence and is_circumstance(last, text) and (is_result or not is_given)


def _checked(span: _Span, text: str, question: str) -> str:
    """A plain number in prose may be denied, hedged or scaled, so `numeric` reads that."""
    if span.is_delimited or not _PLAIN_NUMBER.fullmatch(span.latex.rstrip("%")):
        return span.latex
    reading = final_number(text, question)
    if not reading.values:
        return ""
    if f"{reading.text}%" in text or span.latex == f"{reading.text}%":
        return f"{reading.text}%"
    return reading.text if _PLAIN_NUMBER.fullmatch(reading.text) else str(reading.values[0])


def _as_latex(text: str) -> Formula:
    """A formula in any mix of LaTeX, Unicode and a programmer's notation, as LaTeX."""
    text = re.sub(r"\\?\$|\\displaystyle|[€£¥₹]|\*\*(?!\w)", "", _THOUSANDS.sub(",", text))
    text = re.sub(r"\{(\d{1,3}(?:,\d{3})+)\}(?=\{)", lambda n: n[0].replace(",", ""), text)
    text = " ".join(text.split()).rstrip(".").strip()
    for pattern, replacement in _SYNONYMS:
        text = pattern.sub(replacement, text)
    text, unit = without_unit(text)
    if _PLAIN_NUMBER.fullmatch(text) and not re.fullmatch(r"-?\d+,(?:\d\d?|\d{4,})", text):
        return Formula(with_decimal_point(text), unit)
    text = re.sub(r"\\?sqrt ?(?=\()", "√", text)
    text = _ROOT.sub(_latex_root, _ROOT.sub(_latex_root, text))
    text = _REPEATING.sub(_latex_fraction, text)
    text = re.sub(rf"(?<![\\A-Za-z])(?=(?:{_FUNCTIONS})(?![a-z]))", r"\\", text)
    text = text.replace("**", "^").replace("°", r"^\circ ").translate(_COMMANDS)
    text = re.sub(r"(?<![\w.^/}])(\d+) (\d+)/(\d+)(?![\d.^])", r"(\1+\\frac{\2}{\3})", text)
    text = re.sub(r"(\\sqrt\[\d+\]) ?(\w)", r"\1{\2}", text)
    text = re.sub(r"(?<=\d) ?x ?(?=10\^)", r"\\times ", text)
    text = re.sub(r"\^(-?\d\d+|-\d)", r"^{\1}", text)
    return Formula(text.strip(), unit)


def _latex_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    numerator = int(whole + fixed + period) - int(whole + fixed or 0)
    return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _latex_root(root: re.Match[str]) -> str:
    index = "[3]" if root[1] == "∛" else ""
    return rf"\sqrt{index}{{{root[2] or root[3] or root[4]}}}"
