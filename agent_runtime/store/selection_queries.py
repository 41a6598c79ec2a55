"""What conditions ask of a run. None of it reads a step."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from agent_runtime.messages import Json
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.records import IS_FINISHED
from agent_runtime.store.report_queries import MAX_SCORE, MEASURES, agents_own

NUMBER_COLUMNS = ("rollout", "fallback_turns", *MEASURES)
TEXT_COLUMNS = ("id", "status", "stop_reason", "model")

_PAGE = 1024  # episodes that are listed at a time
_OF_A_SCORE = {
    "score": f"iif(abs(value) < {MAX_SCORE}, value, NULL)",
    "label": "label",
    "unreadable": "unreadable",
}

ScorePart = Literal["score", "label", "unreadable"]


class Rollout(NamedTuple):
    rollout: int
    value: float


def numbers(store: StoreReader) -> Iterator[int]:
    """The episodes in the order of their tasks and rollouts. No lock is held between pages."""
    query = """SELECT position, rollout, number FROM task_order CROSS JOIN counted_episodes
        USING (task) WHERE position >= ?1 AND (position > ?1 OR rollout > ?2)
        ORDER BY position, rollout LIMIT ?3"""
    position, rollout = -(2**62), 0
    while page := store.sql.rows(query, (position, rollout, _PAGE)):
        yield from (number for _, _, number in page)
        position, rollout, _ = page[-1]


def column(store: StoreReader, name: str, episode: int) -> Any:
    """`name` is one of NUMBER_COLUMNS or TEXT_COLUMNS."""
    return store.sql.value(f"SELECT {agents_own(name)} FROM episodes WHERE number = ?", (episode,))


def column_values(store: StoreReader, name: str) -> Iterator[Any]:
    query = f"SELECT DISTINCT {name} FROM episodes WHERE {name} IS NOT NULL"
    return (value for (value,) in store.sql.stream(query))


def called_tools(store: StoreReader, episode: int) -> list[str] | None:
    """None until the episode has ended."""
    called = store.sql.value("SELECT called FROM episodes WHERE number = ?", (episode,))
    return None if called is None else called.split("\n")


def tool_names(store: StoreReader) -> Iterator[str]:
    """The tools that were called or on offer."""
    for called in column_values(store, "called"):
        yield from called.split("\n")
    for id in column_values(store, "tools"):
        yield from (tool.name for tool in store.decoder.tools(id))


def of_score(store: StoreReader, part: ScorePart, name: str, episode: int) -> Any:
    query = f"SELECT {_OF_A_SCORE[part]} FROM scores WHERE episode = ? AND name = ?"
    return store.sql.value(query, (episode, name))


def names_with(store: StoreReader, part: ScorePart) -> list[str]:
    """The names under which some episode has a score, or a label."""
    query = f"SELECT DISTINCT name FROM scores WHERE {_OF_A_SCORE[part]} IS NOT NULL ORDER BY name"
    return store.sql.column(query)


def labels(store: StoreReader, name: str) -> Iterator[str]:
    query = "SELECT DISTINCT label FROM scores WHERE name = ? AND label IS NOT NULL"
    return (label for (label,) in store.sql.stream(query, (name,)))


def is_pass_or_fail(store: StoreReader, name: str) -> bool:
    query = "SELECT 1 FROM scores WHERE name = ? AND value NOT IN (0, 1) LIMIT 1"
    return not store.sql.value(query, (name,))


def metadata(store: StoreReader, episode: int) -> Json:
    data = store.sql.value("SELECT metadata FROM episodes WHERE number = ?", (episode,))
    return store.sql.decode(data) if data else {}


def all_metadata(store: StoreReader) -> Iterator[Json]:
    query = "SELECT metadata FROM episodes WHERE metadata IS NOT NULL"
    return (store.sql.decode(data) for (data,) in store.sql.stream(query))


def metadata_with_tasks(store: StoreReader) -> Iterator[tuple[Json, Json]]:
    query = """SELECT metadata, data FROM episodes JOIN tasks ON tasks.number = task
        WHERE metadata IS NOT NULL"""
    return (
        (store.sql.decode(own), store.sql.decode(task)) for own, task in store.sql.stream(query)
    )


def metadata_by_task(store: StoreReader) -> Iterator[list[Json]]:
    """For each task, the metadata of each of its episodes."""
    rows = store.sql.stream("SELECT task, metadata FROM episodes ORDER BY task")
    for _, of_task in itertools.groupby(rows, key=lambda row: row[0]):
        yield [store.sql.decode(data) if data else {} for _, data in of_task]


def task_of(store: StoreReader, episode: int) -> int:
    return int(store.sql.value("SELECT task FROM episodes WHERE number = ?", (episode,)))


def task_with_id(store: StoreReader, id: str) -> int | None:
    number: int | None = store.sql.value(
        "SELECT number FROM tasks WHERE id = ? AND NOT retired", (id,)
    )
    return number


def scored_rollouts(store: StoreReader, task: int, name: str) -> list[Rollout]:
    """Those of a task that are finished, have this score, and are wholly their model's own."""
    # With a plain JOIN, SQLite would go through all scores of that name for each task.
    query = f"""SELECT rollout, value FROM episodes CROSS JOIN scores
        ON episode = number AND name = ?
        WHERE task = ? AND {IS_FINISHED} AND NOT fallback_turns AND abs(value) < {MAX_SCORE}"""
    return [Rollout(*row) for row in store.sql.rows(query, (name, task))]
