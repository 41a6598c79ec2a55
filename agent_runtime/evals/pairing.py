"""Decides which tasks of two runs are the same question.

An id alone does not tell, as ids are often row numbers. A prompt alone does not either, as runs
are often made to compare two wordings.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from agent_runtime.errors import UsageError
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.messages import Json
from agent_runtime.store import report_queries as queries

PROMPT_CHARS = 200
MAX_COINCIDENCE = 0.01  # that other questions would have had all the same targets

_MATERIAL = ("choices", "files", "script")  # what a question holds beside its prompt
_encode = msgspec.json.Encoder(order="sorted").encode


class Pair(msgspec.Struct, frozen=True, gc=False):
    """A task's id, its numbers in both stores, and the start of its prompt in A."""

    id: str
    a: int
    b: int
    prompt: str


class Pairing(NamedTuple):
    pairs: list[Pair]
    unpaired: list[str]
    notes: list[str]


class _Parts(NamedTuple):
    """Hashes of what a task asks, and of the answer that it expects."""

    question: int
    target: int | None


class _Side:
    """A run's tasks by id. One is looked into only if its JSON is not that of the other run."""

    def __init__(self, outcomes: Outcomes, *, with_starts: bool = False) -> None:
        self.outcomes = outcomes
        self.numbers: dict[str, int] = {}
        self.hashes: dict[str, int] = {}  # of the JSON, as two runs' tasks may not fit in memory
        self.starts: dict[str, str] = {}  # of the prompts
        for number, id, data in queries.stored_tasks(outcomes.store):
            if number in outcomes.wanted:
                self.numbers[id] = number
                self.hashes[id] = hash(data)
                if with_starts:
                    self.starts[id] = prompt_start(queries.decoded_task(outcomes.store, data))
        self._parts: dict[str, _Parts] = {}

    def task(self, id: str) -> Json:
        return queries.task(self.outcomes.store, self.numbers[id])

    def parts(self, id: str) -> _Parts:
        if id not in self._parts:
            task = self.task(id)
            asked = [task.get(field) for field in ("prompt", "messages", *_MATERIAL)]
            self._parts[id] = _Parts(hash(_encode(asked)), _target(task))
        return self._parts[id]


def paired(first: Outcomes, second: Outcomes, *, reworded: bool) -> Pairing:
    """With `reworded`, an id and a target are enough. Raises UsageError if no task is shared."""
    a, b = _Side(first, with_starts=True), _Side(second)
    ids, unpaired, notes = _matched(a, b, reworded)
    pairs = [Pair(id, a.numbers[id], b.numbers[id], a.starts[id]) for id in ids]
    return Pairing(pairs, unpaired, notes)


def shared_by_all(
    runs: Sequence[Outcomes], *, reworded: bool
) -> tuple[list[tuple[int, ...]], list[str]]:
    """The tasks that every two runs would pair, each as its numbers in the runs, and notes."""
    sides = [_Side(run) for run in runs]
    ids = set(sides[0].numbers)
    notes = []
    for one, other in itertools.combinations(sides, 2):
        matched, _, more_notes = _matched(one, other, reworded)
        ids.intersection_update(matched)
        notes += more_notes
    if not ids:
        raise UsageError("no task is in all of these runs. Name only those that share their tasks")
    shared = [tuple(side.numbers[id] for side in sides) for id in sides[0].numbers if id in ids]
    return shared, list(dict.fromkeys(notes))


def _matched(one: _Side, other: _Side, reworded: bool) -> tuple[list[str], list[str], list[str]]:
    """The ids that stand for one task, those that stand for two, and notes on them."""
    first, second = one.outcomes, other.outcomes
    ids = [id for id in one.numbers if id in other.numbers]
    if not ids and first.selection:
        raise UsageError(f"the selection leaves {first.folder} and {second.folder} no shared task")
    if not ids:
        raise UsageError(
            f"{first.folder} and {second.folder} share no task. Tasks are paired by id, and one "
            "without an id is named after its prompt: to compare prompts, give the tasks ids or "
            "use --prompt-template"
        )
    unlike = [id for id in ids if one.hashes[id] != other.hashes[id]]
    a = {id: one.parts(id) for id in unlike}
    b = {id: other.parts(id) for id in unlike}
    other_target = [id for id in unlike if _differ(a[id].target, b[id].target)]
    other_words = [id for id in unlike if a[id].question != b[id].question]
    other_question = []
    if not (reworded or _targets_vouch(other_words, a, b)):
        other_question = [
            id
            for id in other_words
            if not _differ(a[id].target, b[id].target)
            and not _one_holds_other(_asked(first, one.task(id)), _asked(second, other.task(id)))
        ]
    unpaired = {*other_target, *other_question}
    notes = _notes(other_target, other_question, [id for id in other_words if id not in unpaired])
    if len(unpaired) == len(ids):
        raise UsageError(
            f"{first.folder} and {second.folder} share ids, but no task: {'; '.join(notes)}"
        )
    return [id for id in ids if id not in unpaired], [id for id in ids if id in unpaired], notes


def prompt_start(task: Json) -> str:
    """The words to tell a task by, since its id may be a digest."""
    said = task.get("prompt")
    if not said:
        users = [message for message in task.get("messages") or () if message.get("role") == "user"]
        said = users[0].get("content") if users else None
    if isinstance(said, list):
        texts = [part.get("text", "") if isinstance(part, dict) else part for part in said]
        said = " ".join(map(str, texts))
    return str(said or "")[:PROMPT_CHARS]


def _target(task: Json) -> int | None:
    target = task.get("target")
    expected = task.get("expect")
    if target is None and expected is None:
        return None
    return hash(_encode([_as_text(target), expected]))


def _as_text(target: Any) -> Any:
    """A table's "42" is a JSON file's 42, and pandas' 42.0."""
    if isinstance(target, list):
        return [_as_text(item) for item in target]
    if isinstance(target, bool) or target in ("True", "False"):
        return str(target).lower()
    if isinstance(target, str | int | float):
        return re.sub(r"^(-?\d+)\.0$", r"\1", str(target).strip())
    return target


def _differ(a: int | None, b: int | None) -> bool:
    """A run that was imported may not know a task's target."""
    return a != b and a is not None and b is not None


def _targets_vouch(ids: list[str], a: dict[str, _Parts], b: dict[str, _Parts]) -> bool:
    """Whether these tasks' targets all agree, and are too varied to do so by chance."""
    if not ids or any(a[id].target is None or a[id].target != b[id].target for id in ids):
        return False
    commonest = max(Counter(a[id].target for id in ids).values())
    return (commonest / len(ids)) ** len(ids) < MAX_COINCIDENCE


class _Asked(NamedTuple):
    words: str  # without those of the run's prompt template, each between spaces
    material: list[Any]


def _asked(outcomes: Outcomes, task: Json) -> _Asked:
    said = [m.get("content") for m in task.get("messages") or () if m.get("role") == "user"]
    text = " ".join(_texts([task.get("prompt"), said]))
    for config in reversed(outcomes.configs):
        if config.get("prompt_template"):
            text = _without_template(text, config["prompt_template"])
    words = re.findall(r"\w+|[^\w\s]", text.casefold())
    return _Asked(f" {' '.join(words)} ", [task.get(field) for field in _MATERIAL])


def _texts(content: Any) -> Iterator[str]:
    """A message's texts, and its images' addresses."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, dict):
        yield from _texts([value for key, value in content.items() if key != "type"])


def _without_template(prompt: str, template: str) -> str:
    """The values that were filled into the template, or the prompt if it is not of that form."""
    values = []
    rest = prompt
    for literal in filter(None, re.split(r"\{[^{}]*\}|[{}]", template)):
        value, found, rest = rest.partition(literal)
        if not found:
            return prompt
        values.append(value)
    return " ".join([*values, rest])


def _one_holds_other(a: _Asked, b: _Asked) -> bool:
    """As when an instruction was put before or after the question."""
    shorter, longer = sorted([a.words, b.words], key=len)
    return a.material == b.material and bool(shorter.strip()) and shorter in longer


def _notes(other_target: list[str], other_question: list[str], reworded: list[str]) -> list[str]:
    notes = []
    if other_target:
        notes.append(
            f"tasks with another target in each run are not paired ({_some(other_target)})"
        )
    if other_question:
        notes.append(
            f"tasks with another question in each run are not paired ({_some(other_question)}); "
            "if only the wording differs, pass --reworded to `compare`"
        )
    if reworded:
        notes.append(f"some paired tasks are worded differently ({_some(reworded)})")
    return notes


def _some(ids: list[str]) -> str:
    shown = ", ".join(ids[:3])
    return f"{shown} and {len(ids) - 3:,} more" if len(ids) > 3 else shown
