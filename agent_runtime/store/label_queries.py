"""The queries on a run's labels, and on the verdicts on its criteria."""

from collections.abc import Iterator
from typing import NamedTuple

from agent_runtime.episodes.scores import Criterion
from agent_runtime.messages import Json
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.writer import StoreWriter


class Labelled(NamedTuple):
    """An episode that a scorer has looked at. The `label` is None if it gave none, or failed."""

    number: int
    id: str
    task_id: str
    label: str | None
    turns: list[int | str]
    error: str | None
    cost: float | None


def listed_labels(store: StoreReader, name: str, description: Json) -> dict[str, str]:
    """The labels that a judge was given or has proposed, with their meanings."""
    labels: dict[str, str] = description.get("labels") or {}
    for proposal in store.setting("proposed_labels") or ():
        if (proposal["name"], proposal["scorer"]) == (name, description):
            labels = proposal["labels"]
    return labels


def add_proposal(store: StoreWriter, name: str, description: Json, labels: dict[str, str]) -> None:
    proposal = {"name": name, "scorer": description, "labels": labels}
    with store.transaction():
        store.set_setting("proposed_labels", [*(store.setting("proposed_labels") or ()), proposal])


def notes_name(name: str, digest: str) -> str:
    """Under this name a judge's notes on its sample are kept, with the new scores."""
    return f"{name} (notes {digest})"


def proposal_costs(store: StoreReader, name: str) -> list[float]:
    query = "SELECT cost FROM new_scores WHERE name GLOB ? AND cost IS NOT NULL"
    return store.sql.column(query, (notes_name(name, "*"),))


def label_names(store: StoreReader) -> dict[str, bool]:
    """The names that hold labels, or will, each with whether it holds values too."""
    scorers = store.setting("scorers") or {}
    judges = [name for name, each in scorers.items() if each.keys() & {"labels", "propose_labels"}]
    query = """SELECT name, count(value) > 0 FROM scores
        WHERE name IN (SELECT name FROM scores WHERE label IS NOT NULL) GROUP BY name"""
    return dict.fromkeys(judges, False) | dict(store.sql.rows(query))


def labelled(store: StoreReader, name: str) -> Iterator[Labelled]:
    """In the order of the tasks."""
    query = """SELECT episode, counted.id, tasks.id, label, scores.turns, error, scores.cost
        FROM task_order CROSS JOIN counted_episodes AS counted USING (task)
        CROSS JOIN scores ON episode = counted.number AND name = ?
        JOIN tasks ON tasks.number = task ORDER BY position, rollout"""
    for number, id, task_id, label, turns, error, cost in store.sql.stream(query, (name,)):
        cited = store.sql.decode(turns) if turns else []
        yield Labelled(number, id, task_id, label, cited, error, cost)


def episode_names(store: StoreReader) -> Iterator[tuple[int, str, str, int]]:
    """Each episode's number, id, task's id and rollout, whatever is selected."""
    query = """SELECT episodes.number, episodes.id, tasks.id, rollout
        FROM episodes JOIN tasks ON tasks.number = task"""
    return store.sql.stream(query)


def criteria(store: StoreReader, name: str) -> Iterator[tuple[int, list[Criterion]]]:
    """The episodes that have a verdict on each of their criteria, task by task."""
    if not _has_criteria(store, name):
        return
    query = """SELECT episode, criteria FROM episodes CROSS JOIN scores ON episode = number
        WHERE name = ? AND criteria IS NOT NULL AND error IS NULL ORDER BY task, rollout"""
    for episode, data in store.sql.stream(query, (name,)):
        yield episode, store.sql.decode(data, list[Criterion])


def rubrics_with_faults(store: StoreReader, name: str) -> Iterator[list[Criterion]]:
    """The criteria of each task that has a negative weight, whatever is selected."""
    if not _has_criteria(store, name):
        return
    query = """SELECT criteria FROM scores WHERE name = ?1 AND instr(criteria, '"weight":-')
        AND episode IN (SELECT min(episode) FROM scores JOIN episodes ON number = episode
            WHERE name = ?1 AND criteria IS NOT NULL GROUP BY task)"""
    for (data,) in store.sql.stream(query, (name,)):
        yield store.sql.decode(data, list[Criterion])


def _has_criteria(store: StoreReader, name: str) -> bool:
    query = "SELECT 1 FROM scores WHERE name = ? AND criteria IS NOT NULL LIMIT 1"
    return bool(store.sql.value(query, (name,)))
