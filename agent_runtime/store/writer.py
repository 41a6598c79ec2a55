"""The one writer of a run. It takes steps from many episodes, and commits them once a tick."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from agent_runtime.episodes.scores import Score
from agent_runtime.errors import StoreError, UsageError
from agent_runtime.messages import Json, Usage
from agent_runtime.store.folder import locked, make_run_folder
from agent_runtime.store.reader import (
    CONVERSATIONS,
    PUT_SCORE,
    USAGE_COLUMNS,
    StoreReader,
    json_or_null,
    score_row,
)
from agent_runtime.store.records import FINISHED, NOTHING_YET, Record, Summary

# Every commit survives the process. This often, one waits for the disk too.
SYNC_SECONDS = 1.0

_SUMMARY_COLUMNS = (*Summary.__struct_fields__[:-1], *USAGE_COLUMNS)
_FIND_EPISODE = f"""SELECT number, id, head, {", ".join(_SUMMARY_COLUMNS)}
    FROM episodes WHERE task = ? AND rollout = ?"""
UPDATE_EPISODE = f"""UPDATE episodes
    SET head = ?, {", ".join(f"{column} = ?" for column in _SUMMARY_COLUMNS)} WHERE number = ?"""
INSERT_EPISODE = """INSERT INTO episodes
    (number, id, task, rollout, started_at, inherited, metadata) VALUES (?, ?, ?, ?, ?, ?, ?)"""
INSERT_STEP = "INSERT INTO steps (number, parent, data, seconds) VALUES (?, ?, ?, ?)"
INSERT_SHARED = "INSERT OR IGNORE INTO shared (id, data) VALUES (?, ?)"


class Entry(Struct, eq=False, gc=False):
    """An episode that is being worked on. `head` is the number of its last step."""

    number: int
    id: str
    task: int
    rollout: int
    head: int | None = None
    summary: Summary = NOTHING_YET
    is_inserted: bool = False
    failed_before: bool = False
    crashes: int = 0


def was_given_up(status: str, stop_reason: str | None) -> bool:
    """Whether an episode failed, or made its batch stop, for what may be a cause of its own."""
    return status == "failed" or stop_reason == "tool_unavailable"


class Ended(NamedTuple):
    """A finished episode. These sort in the order in which the episodes ended."""

    head: int
    number: int


class _Commit:
    """The rows that the next transaction writes, and those who wait for it."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, int | None, bytes | int, float]] = []
        self.changed: dict[int, Entry] = {}
        self.shared: dict[str, bytes] = {}
        self.new_episodes: list[tuple[object, ...]] = []
        self.next_rollouts: dict[int, int] = {}  # by task
        self.changes: list[tuple[str, tuple[object, ...]]] = []  # statements, in order
        self.waiters: list[asyncio.Future[None]] = []

    def finished(self) -> list[Ended]:
        ended = [
            Ended(entry.head or 0, entry.number)
            for entry in self.changed.values()
            if entry.summary.status in FINISHED
        ]
        return sorted(ended)


class StoreWriter(StoreReader):
    """Without the `lock`, it may not add episodes or steps, as it counts their numbers itself."""

    def __init__(self, folder: Path, *, lock: bool = True) -> None:
        make_run_folder(folder)
        with contextlib.ExitStack() as held:
            if lock:
                held.enter_context(locked(folder, "run.lock", "is writing to"))
            super().__init__(folder, writable=True)
            held.callback(super().close)
            self._last_step = self._highest_number("steps")
            self._last_episode = self._highest_number("episodes")
            self._held = held.pop_all()
        self.on_failure: Callable[[StoreError], None] = lambda error: None
        self.on_finished: Callable[[list[Ended]], None] | None = None
        self.failed: StoreError | None = None
        self._commit: _Commit | None = None
        self._sync_at = 0.0

    def _highest_number(self, table: str) -> int:
        if self.is_new:
            return 0
        return self.sql.value(f"SELECT max(number) FROM {table}") or 0

    def close(self) -> None:
        self._held.close()

    # Settings

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self.sql.transaction():
            if self.is_new:
                self.create_tables()
            yield
        self.is_new = False

    @contextlib.contextmanager
    def synced_transaction(self) -> Iterator[None]:
        """It survives even a power cut, with all that was committed before it."""
        self.sql.execute("PRAGMA synchronous = FULL")
        with self.sql.transaction():
            yield
        self.sql.execute("PRAGMA synchronous = NORMAL")

    def set_setting(self, name: str, value: object) -> None:
        statement = "REPLACE INTO settings (name, value) VALUES (?, ?)"
        self.sql.execute(statement, (name, msgspec.json.encode(value)))

    def configs_for(self, config: Json) -> list[Json]:
        """The configurations so far. A folder takes episodes from one source only."""
        require_source(self, config.get("source", "batch"))
        configs: list[Json] = self.setting("configs") or [config]
        return configs

    # Episodes

    def entry(self, task: int, rollout: int, *, begun: bool) -> Entry:
        """The stored episode if it has `begun`, or else a new one."""
        if not begun:
            self._last_episode += 1
            return Entry(self._last_episode, secrets.token_hex(8), task, rollout)
        [(number, id, head, *values)] = self.sql.rows(_FIND_EPISODE, (task, rollout))
        columns = dict(zip(_SUMMARY_COLUMNS, values, strict=True))
        usage = Usage(**{name: columns.pop(name) for name in USAGE_COLUMNS})
        summary = Summary(**columns, usage=usage)
        given_up = was_given_up(summary.status, summary.stop_reason)
        return Entry(
            number, id, task, rollout, head, summary, is_inserted=True, failed_before=given_up
        )

    def entry_numbered(self, number: int) -> Entry:
        query = "SELECT task, rollout FROM episodes WHERE number = ?"
        [(task, rollout)] = self.sql.rows(query, (number,))
        return self.entry(task, rollout, begun=True)

    def next_rollout(self, task: int) -> int:
        if self._commit and task in self._commit.next_rollouts:
            return self._commit.next_rollouts[task]
        query = "SELECT coalesce(max(rollout) + 1, 0) FROM episodes WHERE task = ?"
        return int(self.sql.value(query, (task,)))

    def insert(
        self, entry: Entry, *, inherited: Json | None = None, metadata: Json | None = None
    ) -> None:
        """Adds an episode. `inherited` is what the steps that it shares with another used."""
        commit = self._next_commit()
        row = (entry.number, entry.id, entry.task, entry.rollout, time.time())
        commit.new_episodes.append((*row, json_or_null(inherited), json_or_null(metadata)))
        commit.next_rollouts[entry.task] = entry.rollout + 1
        commit.changed[entry.number] = entry
        entry.is_inserted = True

    def append(self, entry: Entry, record: Record, same_as: int | None = None) -> None:
        """Adds a step. With `same_as`, it is stored as a reference to that step."""
        commit = self._commit or self._next_commit()
        if not entry.is_inserted:
            self.insert(entry)
        self._last_step += 1
        data = same_as or record.step
        commit.steps.append((self._last_step, entry.head, data, record.summary.seconds))
        commit.changed[entry.number] = entry
        entry.head = self._last_step
        entry.summary = record.summary
        if record.shared:
            commit.shared.update(record.shared)
        if record.guards_action:
            self._sync_at = 0.0

    def add_shared(self, shared: dict[str, bytes]) -> None:
        self._next_commit().shared.update(shared)

    def add_score(
        self, episode: int, head: int, name: str, score: Score, statement: str = PUT_SCORE
    ) -> None:
        self.change(statement, score_row(episode, head, name, score))

    def change(self, statement: str, values: tuple[object, ...]) -> None:
        """Runs a statement in the next commit, after its steps."""
        self._next_commit().changes.append((statement, values))

    def forget_scores(self, entry: Entry) -> None:
        for table in ("scores", "new_scores"):
            self.change(f"DELETE FROM {table} WHERE episode = ?", (entry.number,))

    # Committing

    def committed(self) -> asyncio.Future[None]:
        """A future that is ready when all that was added so far is stored.

        Each caller gets its own, so that one can be cancelled alone.
        """
        waiter = asyncio.get_running_loop().create_future()
        if self._commit:
            self._commit.waiters.append(waiter)
        else:
            waiter.set_result(None)
        return waiter

    def flush(self) -> None:
        """Commits now. After a failure nobody is released, so nothing acts on an unstored step."""
        commit = self._commit
        if commit is None or self.failed:
            return
        try:
            self._write(commit)
            if self.on_finished:
                self.on_finished(commit.finished())
        except StoreError as error:
            self.failed = error
            self.on_failure(error)
            return
        self._commit = None
        for waiter in commit.waiters:
            if not waiter.done():
                waiter.set_result(None)

    def flush_or_raise(self) -> None:
        self.flush()
        if self.failed:
            raise self.failed

    def _next_commit(self) -> _Commit:
        """In an event loop, it is written at the end of this tick."""
        if self._commit is None:
            self._commit = _Commit()
            with contextlib.suppress(RuntimeError):  # there is no loop
                asyncio.get_running_loop().call_soon(self.flush)
        return self._commit

    def _write(self, commit: _Commit) -> None:
        if time.monotonic() < self._sync_at:
            self._write_rows(commit)
            return
        self.sql.execute("PRAGMA synchronous = FULL")
        self._write_rows(commit)
        self.sql.execute("PRAGMA synchronous = NORMAL")
        self._sync_at = time.monotonic() + SYNC_SECONDS

    def _write_rows(self, commit: _Commit) -> None:
        sql = self.sql
        with sql.transaction():
            if commit.shared:
                sql.execute_many(INSERT_SHARED, commit.shared.items())
            if commit.new_episodes:
                sql.execute_many(INSERT_EPISODE, commit.new_episodes)
            sql.execute_many(INSERT_STEP, commit.steps)
            sql.execute_many(UPDATE_EPISODE, map(summary_row, commit.changed.values()))
            for statement, row in commit.changes:
                sql.execute(statement, row)


def require_source(store: StoreReader, wanted: str) -> None:
    source = store.source
    if source not in (None, wanted):
        held = f"a run made by `{source}`"
        if source == CONVERSATIONS:
            held = "an agent's conversations"
        raise UsageError(f"{store.path.parent} holds {held}; choose another folder")


def summary_row(entry: Entry) -> tuple[object, ...]:
    summary = entry.summary
    return (entry.head, *astuple(summary)[:-1], *astuple(summary.usage), entry.number)
