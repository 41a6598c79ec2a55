"""A file of tool results, so that later runs see the same world."""

import asyncio
import contextlib
import functools
import hashlib
import math
import time
import weakref
from collections.abc import AsyncIterator
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Annotated, Any
from uuid import UUID

import msgspec

from agent_runtime.errors import UsageError
from agent_runtime.messages import Content, Json
from agent_runtime.support.declared_options import Options, ReadWith
from agent_runtime.support.options import as_path
from agent_runtime.support.sqlite import Database, FileKind

FORMAT_VERSION = 1
KIND = FileKind("a tool cache", int.from_bytes(b"agtc"), FORMAT_VERSION)

NOT_CACHED = (
    "This call's result is not available: only calls that were recorded earlier can be answered."
)

_encode = msgspec.json.Encoder(order="sorted").encode


class Slot:
    """What the cache holds for a call. Whoever finds it empty may fill it."""

    def __init__(self, value: bytes | None) -> None:
        self.value = value


@dataclass(frozen=True, eq=False)
class ToolCache(Options):
    """A file that keeps the results of cacheable tools, for this run and later ones."""

    path: Annotated[Path | str, ReadWith(lambda path, _: as_path(path, "tool_cache").absolute())]
    """The SQLite file. If it does not exist, it is created so that only its owner can read it."""
    _: KW_ONLY
    cache_only: bool = False
    """Never run cacheable tools. A call that is not in the file gets an error result, and the file
    may be on a read-only disk.
    """

    @functools.cached_property
    def file(self) -> "CacheFile":
        """Internal. The runtime's side of the cache."""
        return CacheFile(Path(self.path), self.cache_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(ToolCache, **self.as_dict()), ()


class CacheFile:
    """A result is stored under its call and, on a second line, its tool's fingerprint.

    Earlier releases stored the call alone. Those results belong to the first tool of that name
    and scope that uses the file for writing, and a row under the name and scope says which.
    """

    def __init__(self, path: Path, read_only: bool) -> None:
        self.path = path
        self.cache_only = read_only
        self._in_flight: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )
        self._owns_old_results = functools.cache(self._claim_old_results)

    @functools.cached_property
    def database(self) -> Database:
        if not self.cache_only:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not self.path.is_file():
            raise UsageError(f"there is no tool cache at {self.path}")
        database = Database(self.path, KIND, write=not self.cache_only)
        weakref.finalize(self, database.close)
        if database.is_small:
            database.check_pages()
        if not self.cache_only:
            _prepare_for_writing(database)
        elif database.is_empty:
            raise UsageError(f"the tool cache {self.path} is empty")
        return database

    def check(self) -> None:
        """Raises now if the file cannot be used."""
        self.database.execute("SELECT 1")

    @contextlib.asynccontextmanager
    async def slot(self, key: str) -> AsyncIterator[Slot]:
        """Identical calls queue here, so all but the first find its result."""
        async with self._in_flight.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
            found = self._result(key)
            slot = Slot(found)
            yield slot
            if found is None and slot.value is not None:
                self._put(key, slot.value)

    def _result(self, key: str) -> bytes | None:
        found = self._get(key)
        if found is None:
            call, _, fingerprint = key.partition("\n")
            name, scope, _ = msgspec.json.decode(call, type=tuple[str, str, msgspec.Raw])
            if self._owns_old_results(name, scope, fingerprint):
                found = self._get(call)
        if found is not None:
            self.database.decode(found, Content)  # so that a damaged one is named
        return found

    def _claim_old_results(self, name: str, scope: str, fingerprint: str) -> bool:
        tool = msgspec.json.encode([name, scope]).decode()
        claim = msgspec.json.encode(fingerprint)
        if not self.cache_only:
            self._put(tool, claim)
        return self._get(tool) in (None, claim)

    def _get(self, key: str) -> bytes | None:
        query = "SELECT content FROM results WHERE call = ?"
        content: bytes | None = self.database.value(query, (key,))
        return content

    def _put(self, key: str, content: bytes) -> None:
        statement = "INSERT OR IGNORE INTO results (call, content, stored_at) VALUES (?, ?, ?)"
        self.database.execute(statement, (key, content, time.time()))


def _prepare_for_writing(database: Database) -> None:
    with database.transaction():
        if database.is_empty:
            database.execute(
                "CREATE TABLE results (call TEXT PRIMARY KEY, content BLOB, stored_at REAL)"
            )
            database.stamp()
    database.use_log()


def cache_key(
    name: str,
    scope: bool | str,
    keywords: Json,
    fingerprint: str,
    arguments: Json,
) -> str:
    """`keywords` are the validated `arguments`, in which order and defaults make no difference.

    If validation made an object that is not data, the arguments stand for it as they came.
    """
    try:
        plain = _as_data(keywords)
    except TypeError:
        plain = arguments
    call = _encode([name, scope if isinstance(scope, str) else "", plain]).decode()
    return f"{call}\n{hashlib.sha256(fingerprint.encode()).hexdigest()[:16]}"


def _as_data(value: Any) -> Any:
    """JSON that is the same for equal values, and differs for others. Or else a TypeError."""
    import pydantic
    import pydantic_core

    match value:
        case float() if not math.isfinite(value):
            raise TypeError("JSON has no such number")
        case Enum():
            return _as_data(value.value)
        case None | int() | float() | str():
            return value
        case list() | tuple():
            return [_as_data(item) for item in value]
        case set() | frozenset():
            return sorted(map(_as_data, value), key=_encode)
        case dict():
            return pydantic_core.to_jsonable_python({k: _as_data(v) for k, v in value.items()})
        case pydantic.BaseModel() if not value.__pydantic_private__:
            return _as_data(dict(value))
        case date() | timedelta() | Decimal() | UUID() | PurePath():
            return pydantic_core.to_jsonable_python(value)
    if is_dataclass(value):
        return {field.name: _as_data(getattr(value, field.name)) for field in fields(value)}
    raise TypeError(f"{type(value).__name__} is not data")
