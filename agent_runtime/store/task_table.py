"""The queries on a run's tasks, their order, and the files that they came from."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent_runtime.messages import Json
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.records import IS_FINISHED

_STORED_TASKS = """SELECT number, id, data, position, place
    FROM tasks JOIN task_order ON task = number"""


class StoredTask(NamedTuple):
    number: int
    id: str
    data: bytes
    position: int
    place: str  # in its file, such as "line 3"


class Rollout(NamedTuple):
    """A task's episode. A task without any has one of these, with no `number`."""

    task: int
    number: int | None
    rollout: int
    status: str
    stop_reason: str | None
    fallback_turns: int


class TaskTable:
    """Changes belong inside the writer's transaction. A `range` is one of positions."""

    def __init__(self, store: StoreReader) -> None:
        self._sql = store.sql

    def find(self, id: str) -> StoredTask | None:
        row = self._sql.row(f"{_STORED_TASKS} WHERE id = ?", (id,))
        return StoredTask(*row) if row else None

    def data(self, number: int) -> bytes:
        data: bytes = self._sql.value("SELECT data FROM tasks WHERE number = ?", (number,))
        return data

    def decoded(self, stored: StoredTask) -> Json:
        task: Json = self._sql.decode(stored.data)
        return task

    def from_position(self, position: int) -> Iterator[StoredTask]:
        query = f"{_STORED_TASKS} WHERE position >= ? ORDER BY position"
        return map(StoredTask._make, self._sql.stream(query, (position,)))

    def with_field(self, fields: Iterable[str], positions: range) -> Iterator[StoredTask]:
        """The tasks that may have one of these fields. It is a search in their text, and quick."""
        marks = [f'"{field}":'.encode() for field in fields]
        has_one = " OR ".join(["instr(data, ?)"] * len(marks))
        query = f"""{_STORED_TASKS} WHERE position >= ? AND position < ? AND ({has_one})
            ORDER BY position"""
        rows = self._sql.stream(query, (positions.start, positions.stop, *marks))
        return map(StoredTask._make, rows)

    def not_begun(self, positions: range) -> Iterator[StoredTask]:
        query = f"""{_STORED_TASKS} WHERE position >= ? AND position < ?
            AND NOT EXISTS (SELECT 1 FROM episodes WHERE episodes.task = tasks.number)
            ORDER BY position"""
        return map(StoredTask._make, self._sql.stream(query, (positions.start, positions.stop)))

    def highest_number(self) -> int:
        return self._sql.value("SELECT max(number) FROM tasks") or 0

    def first(self) -> Json | None:
        data = self._sql.value("SELECT data FROM tasks WHERE NOT retired LIMIT 1")
        return self._sql.decode(data) if data else None

    def any_has(self, field: str) -> bool:
        query = """SELECT 1 FROM tasks WHERE NOT retired AND instr(data, ?)
            AND json_extract(CAST(data AS TEXT), ?) IS NOT NULL LIMIT 1"""
        return bool(self._sql.value(query, (f'"{field}":'.encode(), f"$.{field}")))

    def text_targets(self) -> Iterator[tuple[str, str]]:
        """The id and the target of each task that counts, and whose target is a text."""
        query = """SELECT id, json_extract(CAST(data AS TEXT), '$.target') AS target FROM tasks
            WHERE NOT retired AND json_type(CAST(data AS TEXT), '$.target') = 'text'"""
        yield from self._sql.stream(query)

    def add(self, id: str, data: bytes) -> int:
        statement = "INSERT INTO tasks (id, data) VALUES (?, ?) RETURNING number"
        return int(self._sql.value(statement, (id, data)))

    def change(self, number: int, data: bytes) -> None:
        """Also drops the scores that were given for what the task was."""
        self._sql.execute("UPDATE tasks SET data = ? WHERE number = ?", (data, number))
        its_episodes = "SELECT number FROM episodes WHERE task = ?"
        for table in ("scores", "new_scores"):
            self._sql.execute(f"DELETE FROM {table} WHERE episode IN ({its_episodes})", (number,))

    # Order

    def put_at(self, number: int, position: int | None, place: str) -> None:
        """Without a position, the task comes last."""
        statement = "REPLACE INTO task_order (position, task, place) VALUES (?, ?, ?)"
        self._sql.execute(statement, (position, number, place))

    def lowest_position(self) -> int | None:
        position: int | None = self._sql.value("SELECT min(position) FROM task_order")
        return position

    def position_after(self, count: int | None) -> float:
        """The position that follows the first `count` tasks that count."""
        query = """SELECT position FROM task_order JOIN tasks ON number = task WHERE NOT retired
            ORDER BY position LIMIT 1 OFFSET ?"""
        position: int | None = self._sql.value(query, (count,)) if count else None
        return math.inf if position is None else position

    def numbers_at(self, positions: range) -> set[int]:
        query = "SELECT task FROM task_order WHERE position >= ? AND position < ?"
        return set(self._sql.column(query, (positions.start, positions.stop)))

    # Sources

    def sources(self) -> list[str]:
        return self._sql.column("SELECT DISTINCT source FROM task_sources")

    def numbers_in(self, source: str) -> set[int]:
        return set(self._sql.column("SELECT task FROM task_sources WHERE source = ?", (source,)))

    def add_to_source(self, source: str, positions: range) -> int:
        """Notes where these tasks came from. Returns how many of them had been retired."""
        placed = "FROM task_order WHERE position >= :start AND position < :stop"
        bounds = {"start": positions.start, "stop": positions.stop}
        insert = f"INSERT OR IGNORE INTO task_sources (source, task) SELECT :source, task {placed}"
        self._sql.execute(insert, bounds | {"source": source})
        restore = f"""UPDATE tasks SET retired = 0
            WHERE retired AND number IN (SELECT task {placed}) RETURNING number"""
        return len(self._sql.rows(restore, bounds))

    def rename_source(self, old: str, new: str) -> None:
        statement = "UPDATE OR REPLACE task_sources SET source = ? WHERE source = ?"
        self._sql.execute(statement, (new, old))

    def remove_from_source(self, source: str, numbers: set[int]) -> int:
        """Retires those that no other source holds, and returns how many that is."""
        if not numbers:
            return 0
        remove = "DELETE FROM task_sources WHERE source = ? AND task = ?"
        self._sql.execute_many(remove, [(source, number) for number in numbers])
        retired = numbers - set(self._sql.column("SELECT task FROM task_sources"))
        retire = "UPDATE tasks SET retired = 1 WHERE number = ?"
        self._sql.execute_many(retire, [(number,) for number in retired])
        return len(retired)

    # Episodes

    def has_begun(self, number: int) -> bool:
        return bool(self._sql.value("SELECT 1 FROM episodes WHERE task = ? LIMIT 1", (number,)))

    def any_has_begun(self) -> bool:
        return bool(self._sql.value("SELECT 1 FROM episodes LIMIT 1"))

    def rollouts(self, positions: range) -> Iterator[Rollout]:
        query = """SELECT task, number, rollout, status, stop_reason, fallback_turns
            FROM task_order LEFT JOIN episodes USING (task)
            WHERE position >= ? AND position < ? ORDER BY position"""
        return map(Rollout._make, self._sql.stream(query, (positions.start, positions.stop)))

    def finished_episodes(self) -> list[tuple[int, str]]:
        """The numbers and ids of those that count, in the order of their tasks."""
        query = f"""SELECT number, id FROM task_order CROSS JOIN counted_episodes USING (task)
            WHERE {IS_FINISHED} ORDER BY position, rollout"""
        return self._sql.rows(query)

    def has_only_openings(self) -> bool:
        """Whether no model has replied, and no view or limit has acted, in any episode."""
        used = f"SELECT 1 FROM episodes WHERE turns OR input_tokens OR {IS_FINISHED} LIMIT 1"
        shaped = """SELECT 1 FROM (SELECT CAST(data AS TEXT) AS step FROM steps)
            WHERE json_extract(step, '$.type') NOT IN ('message', 'state', 'end', 'suspended')
            OR json_extract(step, '$.injected') IS NOT NULL LIMIT 1"""
        sent = "SELECT 1 FROM provider_requests WHERE job IS NOT NULL LIMIT 1"
        return not any(map(self._sql.value, (used, sent, shaped)))
