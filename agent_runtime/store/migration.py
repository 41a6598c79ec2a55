"""Brings a store of format 1 to format 2: for good to write to it, and in appearance to read it.

Both ways start from the same lists. A new table, index or view in `schema.py` needs nothing here.
A new column needs an entry in `_NEW_COLUMNS`, and a value that old rows must be given one in
`_new_values`.
"""

import contextlib
import stat
import time
from typing import Any, NamedTuple

import msgspec

from agent_runtime.episodes.steps import StateUnstored
from agent_runtime.errors import UsageError
from agent_runtime.store import schema
from agent_runtime.store.old_calls import totals_with_subagents
from agent_runtime.store.old_fallbacks import find_fallbacks
from agent_runtime.store.records import IS_FINISHED
from agent_runtime.support.sqlite import Database

WAIT_SECONDS = 2.0  # for others to close the file
WITHOUT_SUBAGENTS = "without sub-agents"  # what a judge of format 1 saw of a transcript


class _Column(NamedTuple):
    table: str
    name: str
    type: str
    default: str  # as SQL


_NEW_COLUMNS = (
    _Column("tasks", "retired", "INTEGER NOT NULL", "0"),
    _Column("steps", "seconds", "REAL", "NULL"),
    _Column("episodes", "fallback_turns", "INTEGER NOT NULL", "0"),
    _Column("episodes", "cache_savings", "REAL", "NULL"),
    _Column("episodes", "web_searches", "INTEGER", "NULL"),
    _Column("episodes", "user_usage", "TEXT", "NULL"),
    _Column("episodes", "estimated_turns", "INTEGER NOT NULL", "0"),
    _Column("scores", "unreadable", "INTEGER NOT NULL", "0"),
    _Column("scores", "scorer", "TEXT", "NULL"),
    _Column("scores", "label", "TEXT", "NULL"),
    _Column("scores", "turns", "TEXT", "NULL"),
    _Column("scores", "criteria", "TEXT", "NULL"),
)

# By table, then by column, then by the key of the row.
_NewValues = dict[str, dict[str, dict[Any, object]]]


def _key_of(table: str) -> tuple[str, str]:
    """The column that names a row, and its type."""
    return ("name", "TEXT") if table == "settings" else ("number", "INTEGER")


def _new_values(sql: Database) -> _NewValues:
    found = find_fallbacks(sql)
    totals = totals_with_subagents(sql)
    return {
        "episodes": {"fallback_turns": {**found.turns_by_episode}, **totals},
        "steps": {"data": {**found.marked_steps}},
        "settings": {"value": _with_blind_judges_marked(sql) if totals.get("tool_calls") else {}},
    }


def _with_blind_judges_marked(sql: Database) -> dict[str, object]:
    """A transcript lacked the sub-agents' calls, so such a judge was not the one of today."""
    marked: dict[str, object] = {}
    query = "SELECT name, value FROM settings WHERE name IN ('scorers', 'new_scorers')"
    for setting, stored in sql.rows(query):
        scorers = sql.decode(stored) or {}
        for scorer in scorers.values():
            if scorer.get("transcript"):
                scorer["transcript"] = WITHOUT_SUBAGENTS
                marked[setting] = msgspec.json.encode(scorers)
    return marked


def migrate(sql: Database) -> None:
    """Rewrites the file in one transaction, so a kill leaves it wholly in either format."""
    _wait_until_alone(sql)
    with sql.transaction():
        if sql.version == schema.FORMAT_VERSION:  # another process came first
            return
        new_values = _new_values(sql)
        for table, name, type, default in _NEW_COLUMNS:
            sql.execute(f"ALTER TABLE {table} ADD COLUMN {name} {type} DEFAULT {default}")
        for table, columns in new_values.items():
            key, _ = _key_of(table)
            for name, values in columns.items():
                sql.execute_many(f"UPDATE {table} SET {name} = ?2 WHERE {key} = ?1", values.items())
        schema.create_missing(sql)
        _mark_unfinished(sql)
    with contextlib.suppress(PermissionError):  # it is another user's
        sql.path.chmod(sql.path.stat().st_mode & stat.S_IRWXU)


def _mark_unfinished(sql: Database) -> None:
    """So that whoever continues an episode knows that it may have had a state.

    A recorded conversation had none, and the gateway finds it by its last step.
    """
    mark = msgspec.json.encode(StateUnstored())
    unfinished = f"""SELECT number, head FROM episodes
        WHERE NOT {IS_FINISHED} AND tool_calls IS NOT 0 AND turns
        AND number NOT IN (SELECT episode FROM gateway_episodes)"""
    for episode, head in sql.rows(unfinished):
        insert = "INSERT INTO steps (parent, data) VALUES (?, ?) RETURNING number"
        [(step,)] = sql.rows(insert, (head, mark))
        sql.execute("UPDATE episodes SET head = ? WHERE number = ?", (step, episode))


def _wait_until_alone(sql: Database) -> None:
    """An older release that is still writing would fail on the new tables.

    A writer keeps the file in write-ahead mode, which only the last connection can leave.
    """
    deadline = time.monotonic() + WAIT_SECONDS
    while sql.version < schema.FORMAT_VERSION and not sql.leave_log():
        if time.monotonic() > deadline:
            raise UsageError(
                f"{sql.path} must be upgraded to be written to, and another process has it open. "
                "Wait for that process, or stop it."
            )
        time.sleep(0.05)


def disguise(sql: Database) -> None:
    """Makes the file look like format 2 to this connection, and leaves it unchanged.

    It uses temporary tables and views, which SQLite finds before the file's own of the same name.
    """
    sql.execute("PRAGMA temp_store = MEMORY")  # there may be no disk to write to
    with sql.snapshot():
        new_values = _new_values(sql)
        present = sql.column("SELECT name FROM sqlite_master")
        for table, columns in schema.TABLES.items():
            if table in present:
                _disguise_table(sql, table, new_values.get(table, {}))
            else:
                sql.execute(f"CREATE TEMP TABLE {table} {columns}")
        for name, query in schema.VIEWS.items():
            sql.execute(f"CREATE TEMP VIEW {name} AS {query}")


def _disguise_table(sql: Database, table: str, new_values: dict[str, dict[Any, object]]) -> None:
    key, key_type = _key_of(table)
    old_names = sql.column("SELECT name FROM pragma_table_info(?)", (table,))
    stored = {name: name for name in old_names}
    shown = stored | {new.name: new.default for new in _NEW_COLUMNS if new.table == table}
    for name, values in new_values.items():
        if values:
            patch = f"new_{table}_{name}"
            sql.execute(f"CREATE TEMP TABLE {patch} (row {key_type} PRIMARY KEY, new)")
            sql.execute_many(f"INSERT INTO {patch} VALUES (?, ?)", values.items())
            shown[name] = f"coalesce((SELECT new FROM {patch} WHERE row = {key}), {shown[name]})"
    if shown != stored:
        columns = ", ".join(f"{value} AS {name}" for name, value in shown.items())
        sql.execute(f"CREATE TEMP VIEW {table} AS SELECT {columns} FROM main.{table}")
