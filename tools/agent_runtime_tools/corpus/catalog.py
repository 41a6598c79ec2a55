"""The list of a corpus's documents, which need not fit in memory."""

import contextlib
import itertools
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_INSIDE = "WHERE id > :folder AND id < :folder || char(1114111)"
# What follows the folder in an id, up to and with the next slash, if there is one.
_ENTRIES = f"""
    SELECT iif(slash, substr(id, 1, length(:folder) + slash), id) AS name,
           slash > 0 AS is_folder, count(*), title, pages
    FROM (SELECT *, instr(substr(id, length(:folder) + 1), '/') AS slash FROM documents {_INSIDE})
    GROUP BY name ORDER BY is_folder DESC, min(position)
"""
# In order, 0 comes right after the slash.
_WITHIN = """
    SELECT position FROM documents
    WHERE id = :path OR (id >= :path || '/' AND id < :path || '0')
"""


class Entry(NamedTuple):
    """A document, or a folder of them."""

    name: str
    is_folder: bool
    documents: int
    title: str
    pages: int


class Listed(NamedTuple):
    id: str
    title: str
    position: int  # of its first page
    pages: int


@contextlib.contextmanager
def catalog_writer(file: Path) -> Iterator[Callable[[Listed], object]]:
    file.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute(
            "CREATE TABLE documents (id TEXT UNIQUE, title, position INTEGER PRIMARY KEY, pages)"
        )
        yield lambda listed: database.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", listed)
        database.commit()


class Catalog:
    """Stays readable after a rebuild removes its file, as it holds it open."""

    def __init__(self, file: Path) -> None:
        address = f"{file.as_uri()}?immutable=1&mode=ro"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._lock = threading.Lock()
        self._rows("SELECT 1 FROM documents LIMIT 1")  # so that damage is seen now

    def find(self, id: str) -> Listed | None:
        rows = self._rows("SELECT * FROM documents WHERE id = :id", id=id)
        return Listed(*rows[0]) if rows else None

    def entries(self, folder: str, limit: int, skip: int = 0) -> list[Entry]:
        """What lies directly in the folder, which is "" or ends with a slash."""
        query = f"{_ENTRIES} LIMIT :limit OFFSET :skip"
        return [Entry(*row) for row in self._rows(query, folder=folder, limit=limit, skip=skip)]

    def first_fork(self, folder: str) -> str:
        """The deepest folder that holds all that this one does, such as https://example.org/."""
        ends = [
            id
            for order in ("ASC", "DESC")
            for (id,) in self._rows(
                f"SELECT id FROM documents {_INSIDE} ORDER BY id {order} LIMIT 1", folder=folder
            )
        ]
        levels = zip(*(id[:-1].split("/")[:-1] for id in ends), strict=False)
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
        return "".join(f"{names[0]}/" for names in shared) or folder

    def count_entries(self, folder: str) -> int:
        return int(self._rows(f"SELECT count(*) FROM ({_ENTRIES})", folder=folder)[0][0])

    def has(self, path: str) -> bool:
        """Whether it is a document, or a folder of some."""
        return bool(self._rows(f"{_WITHIN} LIMIT 1", path=path))

    def positions(self, path: str) -> list[int]:
        """Those of the first pages of the documents at or below the path."""
        return [position for (position,) in self._rows(_WITHIN, path=path)]

    def first_by(self, rank: Callable[[str], bytes], count: int) -> list[Listed]:
        """The documents whose ids rank lowest."""
        self._database.create_function("rank_of", 1, rank)
        rows = self._rows("SELECT * FROM documents ORDER BY rank_of(id) LIMIT :count", count=count)
        return [Listed(*row) for row in rows]

    def _rows(self, query: str, **values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()
