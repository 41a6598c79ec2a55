"""The documents of a file of JSON: one object a line, or an array of them."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from agent_runtime import UsageError
from agent_runtime.support.json_values import JsonReader
from agent_runtime.support.lines import numbered_lines
from agent_runtime_tools.corpus.documents import (
    MAX_ID_CHARS,
    CorpusDocument,
    as_title,
    file_stamp,
    is_same_content,
    well_formed,
)
from agent_runtime_tools.corpus.texts import Texts

# The later names are those of BEIR and Pyserini collections.
_ID_FIELDS = ("id", "_id", "docid")
_TEXT_FIELDS = ("text", "contents")
# Numbers stay as they are written: an id of 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class JsonSource:
    ids_are_paths = False

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self._encoding = encoding

    def stamp(self) -> str:
        return file_stamp(self.path)

    def holds(self, path: Path) -> bool:
        return is_same_content(self.path, path)

    def files(self) -> list[Path]:
        return [self.path]

    def documents(self, texts: Texts) -> Iterator[CorpusDocument]:
        try:
            yield from _with_unique_ids(self._rows())
        except UsageError as error:
            raise UsageError(f"{self.path}, {error}") from None

    def _rows(self) -> Iterator[tuple[str, Any]]:
        with self.path.open("rb") as file:
            encoding = self._encoding or json.detect_encoding(file.read(4))
        try:
            with self.path.open(encoding=encoding) as text:
                yield from JsonReader(lambda size: _read(text, size), _DECODER).rows()
        except UnicodeError:
            raise UsageError(
                f"{self._place_of_bad_bytes(encoding)}: it is not {encoding} text; "
                "save it as UTF-8. If it is your only corpus, you can instead set corpus.encoding"
            ) from None

    def _place_of_bad_bytes(self, encoding: str) -> str:
        # UTF-16 that lacks its byte-order mark raises even so.
        with (
            contextlib.suppress(UnicodeError),
            self.path.open(encoding=encoding, errors="replace") as text,
        ):
            for number, line in numbered_lines(text):
                if "\ufffd" in line:
                    return f"line {number}"
        return "line 1"


def _read(text: TextIO, size: int) -> str:
    """Files that were joined have a byte-order mark at each joint."""
    return text.read(size).replace("\ufeff", " ")


def _with_unique_ids(rows: Iterator[tuple[str, Any]]) -> Iterator[CorpusDocument]:
    # A nameless database spills to disk, so the ids of a large corpus need not fit in memory.
    with contextlib.closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, place TEXT) WITHOUT ROWID")
        for place, row in rows:
            try:
                document = _document(row)
                seen.execute("INSERT INTO ids VALUES (?, ?)", (document.id, place))
            except UsageError as error:
                raise UsageError(f"{place}: {error}") from None
            except sqlite3.IntegrityError:
                [(first,)] = seen.execute("SELECT place FROM ids WHERE id = ?", (document.id,))
                problem = f"the id {document.id!r} is already that of {first}"
                raise UsageError(f"{place}: {problem}") from None
            yield document


def _document(row: object) -> CorpusDocument:
    if not isinstance(row, dict):
        raise UsageError("it is not an object with id, title and text")
    id = _field(row, _ID_FIELDS).strip()
    if not 0 < len(id) <= MAX_ID_CHARS or len(id.splitlines()) > 1:
        raise UsageError(f"the id must be one line of 1 to {MAX_ID_CHARS} characters")
    title = _field(row, ("title",), default="")
    return CorpusDocument(id, as_title(title), _field(row, _TEXT_FIELDS))


def _field(row: dict[str, Any], names: tuple[str, ...], default: str | None = None) -> str:
    fields = {name.strip().lower(): value for name, value in row.items()} | row
    value = next((fields[name] for name in names if fields.get(name) is not None), default)
    if value is None:
        raise UsageError(f"it has no value for {names[0]!r}; its fields are {str(list(row))[:200]}")
    if not isinstance(value, str):
        raise UsageError(f"{names[0]!r} must be text, not {json.dumps(value)[:50]}")
    return well_formed(value)
