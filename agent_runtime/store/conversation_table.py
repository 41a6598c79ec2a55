"""The queries on a run of conversations, to which several processes write.

A conversation is a task with the conversation's id, and that task's one episode.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from agent_runtime.episodes.episode import Episode
from agent_runtime.messages import Json
from agent_runtime.store.reader import CONVERSATIONS, PUT_SCORE, json_or_null, score_row
from agent_runtime.store.records import Record
from agent_runtime.store.task_table import TaskTable
from agent_runtime.store.writer import (
    INSERT_EPISODE,
    INSERT_SHARED,
    INSERT_STEP,
    UPDATE_EPISODE,
    Entry,
    StoreWriter,
    summary_row,
)
from agent_runtime.tasks.fields import encode_task

_FIND = """SELECT episodes.number, task, head FROM tasks JOIN episodes ON task = tasks.number
    WHERE tasks.id = ?"""
_NOTE_USE = "INSERT OR IGNORE INTO shared_uses (episode, shared) VALUES (?, ?)"
_DELETE_STEPS = """
    WITH RECURSIVE chain (number) AS (
        SELECT ? UNION SELECT parent FROM chain JOIN steps USING (number))
    DELETE FROM steps WHERE number IN chain"""
_DELETE_SHARED = """DELETE FROM shared
    WHERE id IN (SELECT shared FROM shared_uses WHERE episode = ?1)
    AND NOT EXISTS (SELECT 1 FROM shared_uses WHERE shared = id AND episode != ?1)"""
_OWN_ID = "task_id"  # of a task that came with an id, which the conversation's has replaced


class Place(NamedTuple):
    """Where a conversation stands in the store. `head` is the number of its last step."""

    episode: int
    task: int
    head: int


class Addition(NamedTuple):
    """Steps that are stored together."""

    id: str
    records: Sequence[Record]
    task: Json | None  # None where the stored one stays
    metadata: Json  # it counts only for a new conversation


class ConversationTable:
    """Changes belong inside a transaction."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._sql = store.sql

    def find(self, id: str) -> Place | None:
        row = self._sql.row(_FIND, (id,))
        return Place(*row) if row else None

    def read(self, place: Place) -> Episode:
        episode = self._store.episode(place.episode)
        task = dict(episode.task or {})
        task["id"] = task.pop(_OWN_ID, episode.id)
        for each in episode.progress.walk():
            each.task = task
        episode.progress.follows_task = True
        return episode

    def add(self, addition: Addition, place: Place | None) -> Place:
        sql = self._sql
        if place and addition.task:
            TaskTable(self._store).change(place.task, _encoded_task(addition))
        number, task, head = place or self._begin(addition)
        step = self._highest("steps")
        for record in addition.records:
            step += 1
            sql.execute(INSERT_STEP, (step, head or None, record.step, record.summary.seconds))
            head = step
            sql.execute_many(INSERT_SHARED, record.shared.items())
            sql.execute_many(_NOTE_USE, [(number, id) for id in record.shared])
        last = addition.records[-1]
        entry = Entry(number, addition.id, task, 0, head, last.summary)
        sql.execute(UPDATE_EPISODE, summary_row(entry))
        self._forget_scores(number)  # they were for an earlier end
        for name, score in (last.scores or {}).items():
            sql.execute(PUT_SCORE, score_row(number, head, name, score))
        self._note_model(last.summary.model)
        return Place(number, task, head)

    def _begin(self, addition: Addition) -> Place:
        tasks = TaskTable(self._store)
        task_number = tasks.add(addition.id, _encoded_task(addition))
        tasks.put_at(task_number, None, "")
        number = self._highest("episodes") + 1
        row = number, addition.id, task_number, 0, time.time(), None
        self._sql.execute(INSERT_EPISODE, (*row, json_or_null(addition.metadata)))
        return Place(number, task_number, 0)

    def _note_model(self, model: str | None) -> None:
        """Prompts and parameters may differ by customer, so only the turns record them."""
        if model is None:
            return
        configs = [config for config in self._store.setting("configs") if "model" in config]
        config = {"source": CONVERSATIONS, "model": model}
        if config not in configs:
            self._store.set_setting("configs", [*configs, config])

    def delete(self, place: Place) -> None:
        sql = self._sql
        for table in ("steps", "episodes"):
            self._store.set_setting(f"highest_of_{table}", self._highest(table))
        sql.execute(_DELETE_STEPS, (place.head,))
        sql.execute(_DELETE_SHARED, (place.episode,))
        sql.execute("DELETE FROM shared_uses WHERE episode = ?", (place.episode,))
        self._forget_scores(place.episode)
        sql.execute("DELETE FROM episodes WHERE number = ?", (place.episode,))
        sql.execute("DELETE FROM task_order WHERE task = ?", (place.task,))
        sql.execute("DELETE FROM tasks WHERE number = ?", (place.task,))

    def _highest(self, table: str) -> int:
        """A deleted row's number is not used again, as a scorer may be at work on it."""
        present = self._sql.value(f"SELECT max(number) FROM {table}") or 0
        return max(present, self._store.setting(f"highest_of_{table}") or 0)

    def _forget_scores(self, episode: int) -> None:
        for table in ("scores", "new_scores"):
            self._sql.execute(f"DELETE FROM {table} WHERE episode = ?", (episode,))


def _encoded_task(addition: Addition) -> bytes:
    assert addition.task
    task = addition.task | {"id": addition.id}
    if addition.task["id"] != addition.id:
        task[_OWN_ID] = addition.task["id"]
    return encode_task(task)
