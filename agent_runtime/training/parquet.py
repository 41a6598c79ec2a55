"""Rows as a Parquet file."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from agent_runtime.messages import Json
from agent_runtime.support.options import import_extra
from agent_runtime.training.files import FileKind, Write

ROW_GROUP_CHARS = 8 * 2**20
_CHARS_OF_A_DICT = 500  # what one takes in memory beside its text

Columns = Callable[[Any], Json]  # from the module pyarrow to the type of each column


def parquet_with(columns: Columns) -> FileKind:
    """The types are fixed, so that rows can be written as they come. Further columns hold text."""
    return FileKind("Parquet", (".parquet", ".pq"), functools.partial(_open, columns))


@contextlib.contextmanager
def _open(columns: Columns, path: Path) -> Iterator[Write]:
    writer = _Writer(columns, path)
    try:
        yield writer.write
        writer.flush()
    finally:
        writer.close()


class _Writer:
    def __init__(self, columns: Columns, path: Path) -> None:
        self._arrow = import_extra("pyarrow", "train")
        self._parquet = import_extra("pyarrow.parquet", "train")
        self._types = columns(self._arrow)
        self._path = path
        self._file: Any = None
        self._rows: list[Json] = []
        self._chars = 0

    def write(self, row: Json) -> None:
        further = {name: column_text(row[name]) for name in row if name not in self._types}
        self._rows.append(row | further)
        self._chars += _size(row)
        if self._chars >= ROW_GROUP_CHARS:
            self.flush()

    def flush(self) -> None:
        if self._file is None:
            names = [*self._types, *(self._rows[0] if self._rows else ())]
            types = {name: self._types.get(name, self._arrow.string()) for name in names}
            self._file = self._parquet.ParquetWriter(self._path, self._arrow.schema(types))
        if self._rows:
            self._file.write_table(self._arrow.Table.from_pylist(self._rows, self._file.schema))
        self._rows.clear()
        self._chars = 0

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def column_text(value: Any) -> str | None:
    """A value for a column of text, since a column has one type and values may have many."""
    return value if isinstance(value, str | None) else msgspec.json.encode(value).decode()


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return _CHARS_OF_A_DICT + sum(map(_size, value.values()))
    if isinstance(value, list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str | bytes) else 0
