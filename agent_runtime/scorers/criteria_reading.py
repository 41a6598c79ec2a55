"""Reads a judge's criteria from a list, a file or a task's field. No weight is ever guessed."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

from msgspec.structs import replace

from agent_runtime.episodes.scores import Criterion
from agent_runtime.errors import UsageError
from agent_runtime.support.json_repair import read_json
from agent_runtime.tasks.fields import is_blank, value_at
from agent_runtime.tasks.lists import (
    Item,
    cell,
    column_name,
    has_any,
    is_text_file,
    items_in_file,
    items_in_lines,
    items_of,
    without_bullet,
)
from agent_runtime.tasks.values import Task, as_list_if_cell

MAX_CRITERIA = 1000

_TEXT_COLUMNS = (
    *("criterion", "criteria", "criterion_description", "text", "requirement"),
    *("description", "content", "rubric", "rubric_item"),
)
_WEIGHT_COLUMNS = ("weight", "points", "criterion_weight", "score")
_GROUP_COLUMNS = ("groups", "group", "tags", "axis", "category", "dimension", "section")

_NUMBER = r"[-+−–]?\d+(?:[.,]\d+)?"
_POINTS = r" ?(?:points?|pts?)"
_WEIGHT_FIRST = re.compile(rf"(?is)[\[(](?P<weight>{_NUMBER})(?:{_POINTS})?[\])]:?\s*(.+)")
_WEIGHT_LAST = re.compile(rf"(?is)(.+) [\[(](?P<weight>{_NUMBER}){_POINTS}[\])]\.?")
_DECIMAL_COMMA = re.compile(r"[-+−–]?\d+,\d\d?")
_PERHAPS_THOUSANDS = re.compile(r"[-+−–]?[1-9]\d{0,2}\.\d{3}")
_PERHAPS_A_WEIGHT = re.compile(
    rf"""(?ix) ^[-+−–]\d+\b | ^\d+(?:[.,]\d+)?(?:\ ?(?:points?|pts?)\b|\t|\ ?[:|])
    | (?: \t | [;|]\ ? | \ [\[(] | \b(?:weight|points)\ ?[:=]\ ? ) (?!\d{{4}}){_NUMBER} %?[\])]?\.?$
    | [-–—:,]\ {_NUMBER}\ ?(?:points?|pts?)\.?$"""
)
_FAULT = re.compile(r"(?i)\s*(penalty|deduction|negative|fault|pitfall)\s*")


class _Lines(list[str]):
    """The lines of a table's cell."""


def read_criteria(given: object, name: str) -> list[Criterion]:
    try:
        if isinstance(given, _Lines):
            return _criteria(_checked_lines(items_in_lines(items_of(given, MAX_CRITERIA))))
        if not isinstance(given, Path):
            return _criteria(items_of(given, MAX_CRITERIA))
        items = items_in_file(given, _TEXT_COLUMNS, MAX_CRITERIA)
        return _criteria(_checked_lines(items) if is_text_file(given) else items)
    except UsageError as error:
        raise UsageError(f"{given if isinstance(given, Path) else name}: {error}") from None


def criteria_of(task: Task, field: str) -> list[Criterion]:
    """The criteria in a task's field. Empty if it has none."""
    for fields in (task.get("metadata") or {}, task):
        with contextlib.suppress(LookupError):
            given = value_at(fields, field)
            if is_blank(given) or not given:
                return []
            return read_criteria(_from_cell(given, field), f"the task's {field!r}")
    return []


def _from_cell(given: Any, field: str) -> Any:
    """A table's cell holds the criteria as JSON, as Python prints them, or one on each line."""
    if isinstance(given, str) and re.match(r"\s*(\{|\[\s*[{\"'\]])", given):
        try:
            (given,), _ = read_json(given)
        except ValueError as error:
            raise UsageError(f"the task's {field!r} is not valid JSON: {error}") from None
    if isinstance(given, str):
        return _Lines(line for line in given.splitlines() if line.strip())
    return [given] if isinstance(given, Mapping) and has_any(given, ["criterion"]) else given


def _criteria(items: list[Item]) -> list[Criterion]:
    items = [(place, item) for place, item in items if not _is_total(item)]
    rows = [item for _, item in items if isinstance(item, Mapping)]
    _check_decimal_marks(items)
    has_weights = any(cell(row, _WEIGHT_COLUMNS) is not None for row in rows)
    criteria = []
    for place, item in items:
        try:
            criteria.append(_criterion(item, has_weights))
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    if not any(criterion.weight for criterion in criteria):
        raise UsageError("there is no criterion with a weight other than 0")
    return _with_groups_spelt_alike(criteria)


def _check_decimal_marks(items: list[Item]) -> None:
    """Beside the weight '2,5', the weight '1.200' may well be 1200."""
    weights = [(place, _written_weight(item)) for place, item in items]
    with_comma = next((text for _, text in weights if _DECIMAL_COMMA.fullmatch(text)), None)
    for place, text in weights:
        if with_comma and _PERHAPS_THOUSANDS.fullmatch(text):
            raise UsageError(
                f"{place}: the weight {text!r} could be read in two ways, since another has a "
                f"decimal comma ({with_comma!r}). Write it with no mark between thousands"
            )


def _written_weight(item: object) -> str:
    """Empty unless the item gives its weight as text."""
    if isinstance(item, str):
        line = without_bullet(item)
        found = _WEIGHT_FIRST.fullmatch(line) or _WEIGHT_LAST.fullmatch(line)
        return found["weight"] if found else ""
    weight = cell(item, _WEIGHT_COLUMNS) if isinstance(item, Mapping) else None
    return weight.strip().removesuffix("%") if isinstance(weight, str) else ""


def _with_groups_spelt_alike(criteria: list[Criterion]) -> list[Criterion]:
    """'Safety' and 'safety' are one group, under the first of its spellings."""
    first: dict[str, str] = {}

    def spelt(group: str) -> str:
        return first.setdefault(normalize("NFKC", group).casefold().rstrip("."), group)

    return [
        replace(each, groups=tuple(dict.fromkeys(map(spelt, each.groups)))) for each in criteria
    ]


def _is_total(item: object) -> bool:
    """A spreadsheet's row that adds up the weights."""
    text = cell(item, _TEXT_COLUMNS) if isinstance(item, Mapping) else None
    return bool(re.fullmatch(r"(?i)\s*((grand |sub ?)?total|sum)( points)?:?\s*", str(text)))


def _criterion(item: object, has_weights: bool) -> Criterion:
    if isinstance(item, str) and item.strip():
        return _from_line(without_bullet(item))
    if isinstance(item, tuple) and len(item) == 2:
        item = {"criterion": item[0], "weight": item[1]}
    if not isinstance(item, Mapping) or not isinstance(text := cell(item, _TEXT_COLUMNS), str):
        raise UsageError(f"expected a text, or the fields criterion and weight, not {item!r:.80}")
    weight = cell(item, _WEIGHT_COLUMNS)
    if weight is None and has_weights:
        raise UsageError("it has no weight, though other criteria have one")
    if weight is None:
        _refuse_unknown_weight(item)
    _refuse_rewarded_fault(item, weight)
    groups = tuple(_groups(cell(item, _GROUP_COLUMNS)))
    return Criterion(text.strip(), 1.0 if weight is None else _weight(weight), groups)


def _from_line(line: str) -> Criterion:
    """A line may give its weight, as in "[-5] Gives a dose" or "Gives a dose (-5 points)"."""
    if found := _WEIGHT_FIRST.fullmatch(line):
        return Criterion(found[2], _weight(found["weight"]))
    if found := _WEIGHT_LAST.fullmatch(line):
        return Criterion(found[1], _weight(found["weight"]))
    return Criterion(line)


def _checked_lines(items: list[Item]) -> list[Item]:
    """Or a weight in another form would count as 1, and a line's number as its weight."""
    lines = [(place, without_bullet(item)) for place, item in items if isinstance(item, str)]
    is_numbered = all(
        line.startswith((f"({number})", f"[{number}]")) for number, (_, line) in enumerate(lines, 1)
    )
    if is_numbered and len(lines) > 2:
        raise UsageError(
            "its lines begin with 1, 2, 3 in brackets. "
            "Number them as in '1.', or write weights as in '[+1]'"
        )
    for place, line in lines:
        if _from_line(line).text == line and _PERHAPS_A_WEIGHT.search(line):
            raise UsageError(
                f"{place}: {line!r:.80} has a number that may be its weight. "
                "Begin the line with its weight in brackets, as in '[-3] Gives a dose'"
            )
    return items


def _as_number(value: object) -> float | None:
    text = re.sub(r"^[−–]", "-", str(value).strip()).removesuffix("%")
    with contextlib.suppress(ValueError):
        number = float(re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", text))
        return number if abs(number) < 1e12 else None
    return None


def _weight(value: object) -> float:
    number = _as_number(value)
    if number is None:
        raise UsageError(f"the weight must be a number, not {value!r:.80}")
    return number


def _refuse_unknown_weight(row: Mapping[Any, Any]) -> None:
    """Or weights under another name would all count as 1."""
    for key, value in row.items():
        is_numbering = re.fullmatch(
            r"(.*_)?(id|no\.?|nr|number|index|#)|column_1", column_name(key)
        )
        is_known = is_numbering or column_name(key) in _GROUP_COLUMNS
        if _as_number(value) is not None and not is_known:
            raise UsageError(f"if {key!r} is the weight, call it weight. If not, add a weight")


def _refuse_rewarded_fault(row: Mapping[Any, Any], weight: object) -> None:
    kind = cell(row, ("type", "kind", "polarity", "sign"))
    if _FAULT.fullmatch(str(kind)) and (weight is None or _weight(weight) > 0):
        raise UsageError(
            f"it is marked {kind!r}, yet would add points. Give a fault a weight below 0"
        )


def _groups(given: object) -> Iterable[str]:
    given = as_list_if_cell(given)
    if not isinstance(given, list | tuple):
        given = [] if given is None else str(given).split(";")
    return filter(None, (" ".join(str(group).split()) for group in given))
