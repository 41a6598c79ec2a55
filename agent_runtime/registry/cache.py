"""A file of tool results, so that later runs see the same world."""

import asyncio
import contextlib
import functools
import sqlite3
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import msgspec

from agent_runtime.errors import StoreError, UsageError
from agent_runtime.messages import Json

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"agtc")


class Slot:
    """What the cache holds for a call. Whoever finds it empty may fill it."""

    def __init__(self, value: bytes | None) -> None:
        self.value = value


class ToolCache:
    """Results of cacheable tools, by tool and arguments. With `replay_only`, no such tool is ever run."""

    def __init__(self, path: str | Path, *, replay_only: bool = False) -> None:
        self.path = Path(path).absolute()
        self.replay_only = replay_only
        self._in_flight: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(ToolCache, self.path, replay_only=self.replay_only), ()

    @functools.cached_property
    def _database(self) -> sqlite3.Connection:
        if self.replay_only and not self.path.is_file():
            raise UsageError(f"there is no tool cache to replay at {self.path}")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        address = f"{self.path.as_uri()}?mode={'rw' if self.replay_only else 'rwc'}"  # ro cannot recover from a kill
        with self._errors():
            database = sqlite3.connect(address, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, database.close)
            with database:
                database.execute("BEGIN" if self.replay_only else "BEGIN IMMEDIATE")
                if not (self.replay_only or database.execute("SELECT 1 FROM sqlite_master").fetchall()):
                    database.execute("CREATE TABLE results (call TEXT PRIMARY KEY, content BLOB, stored_at REAL)")
                    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                [(owner, version)] = database.execute("SELECT * FROM pragma_application_id, pragma_user_version")
            if owner != APPLICATION_ID or version > FORMAT_VERSION:
                raise UsageError(f"{self.path} is not a tool cache that this release can read")
            if not self.replay_only:
                database.execute("PRAGMA journal_mode = WAL")
                database.execute("PRAGMA synchronous = NORMAL")
        return database

    def _check(self) -> None:
        self._database.execute("SELECT 1")

    @contextlib.asynccontextmanager
    async def _slot(self, key: str) -> AsyncIterator[Slot]:
        """Identical calls queue here, so all but the first find its result."""
        async with self._in_flight.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
            with self._errors():
                found = self._database.execute("SELECT content FROM results WHERE call = ?", (key,)).fetchall()
            slot = Slot(found[0][0] if found else None)
            yield slot
            if not found and slot.value is not None:
                with self._errors():
                    row = key, slot.value, time.time()
                    self._database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", row)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"the tool cache {self.path}: {error}") from None


def cache_key(name: str, scope: bool | str, keywords: Json) -> str:
    """From the validated arguments, so that their order and spelled-out defaults make no difference."""
    import pydantic_core

    plain = pydantic_core.to_jsonable_python(keywords, fallback=str)
    return msgspec.json.encode([name, scope if isinstance(scope, str) else "", plain], order="sorted").decode()
