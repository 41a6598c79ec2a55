"""Reads the rows of a task file, one at a time, each with its place."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from agent_runtime.errors import UsageError
from agent_runtime.support.json_values import JsonReader, Rows
from agent_runtime.support.lines import decoded
from agent_runtime.support.options import import_extra
from agent_runtime.tasks import scenario_files
from agent_runtime.tasks.fields import SHAPING_NAMES
from agent_runtime.tasks.headers import HEADER_SEARCH_ROWS
from agent_runtime.tasks.tables import find_layout, table_rows
from agent_runtime.tasks.text import checked_lines

_JSON = (".jsonl", ".ndjson", ".json")
_TABLE = (".csv", ".tsv", ".tab")
_TEXT = (".txt", "")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
_OTHER_KINDS = {
    b"PK\3\4": "it is a workbook or another zip file under a text file's name; name it .xlsx",
    b"\x1f\x8b": "it is compressed with gzip; add .gz to its name",
    b"```": "it begins with a Markdown fence; remove the lines with ``` around its content",
}


def read_rows(path: Path, columns: Collection[str], encoding: str | None = None) -> Rows:
    """`columns` are the lower-case names by which a table's header is recognised."""
    if not path.is_dir():
        yield from _file_rows(path, Path(path.name), columns, encoding)
        return
    for file in scenario_files.scenario_files(path):
        name = file.relative_to(path)
        try:
            for place, row in _file_rows(file, name, columns, encoding):
                yield f"{name}, {place}", row
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None


def attachments_folder(tasks: Path) -> Path:
    """What the `files` of the tasks there are relative to."""
    return tasks if tasks.is_dir() else tasks.parent


def numbered(rows: Iterable[Any], noun: str) -> Rows:
    return ((f"{noun} {number}", row) for number, row in enumerate(rows, 1))


def _file_rows(path: Path, name: Path, columns: Collection[str], encoding: str | None) -> Rows:
    is_compressed = name.suffix.lower() == ".gz"
    if is_compressed:
        name = name.with_suffix("")
    suffix = name.suffix.lower()
    if suffix not in (*_JSON, *_TABLE, *_TEXT, *_PARQUET, *_WORKBOOK, *scenario_files.SUFFIXES):
        kinds = ".jsonl, .json, .csv, .tsv, .xlsx, .parquet, .txt, .yaml and .toml"
        raise UsageError(f"tasks are read from {kinds} files, also with .gz; save it as one")
    with _unpacked(path) if is_compressed else path.open("rb") as file:
        if suffix in _PARQUET:
            yield from _parquet_rows(file)
        elif suffix in _WORKBOOK:
            from agent_runtime.tasks.workbooks import workbook_rows  # openpyxl is slow to import

            yield from workbook_rows(file, columns)
        else:
            yield from _rows_in_text(_as_text(file, encoding), name, columns)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"it is damaged, or not compressed with gzip: {error}") from None


def _as_text(file: Any, encoding: str | None) -> io.TextIOWrapper:
    start = file.peek(4)[:4]
    for signature, problem in _OTHER_KINDS.items():
        if start.startswith(signature):
            raise UsageError(problem)
    try:
        encoding = encoding or json.detect_encoding(start)
        return io.TextIOWrapper(file, encoding, errors="surrogateescape")
    except LookupError:
        raise UsageError(f"unknown encoding {encoding!r}") from None


def _rows_in_text(file: io.TextIOWrapper, name: Path, columns: Collection[str]) -> Rows:
    suffix = name.suffix.lower()
    try:
        if suffix in _JSON:
            yield from JsonReader(file.read).rows({*columns, *SHAPING_NAMES})
        elif suffix in scenario_files.SUFFIXES:
            text = decoded(file.read(scenario_files.MAX_FILE_CHARS + 1), 1)
            yield from scenario_files.scenario_rows(text, name)
        elif suffix in _TABLE:
            yield from table_rows(checked_lines(file), columns)
        else:
            yield from _plain_text_rows(checked_lines(file), columns)
    except UnicodeError as error:
        raise UsageError(f"it is not {file.encoding} text: {error}") from None


def _plain_text_rows(lines: Iterator[str], columns: Collection[str]) -> Rows:
    """A prompt a line, unless it is JSON, as from a pipe, or has tabs, as from a spreadsheet."""
    head = list(itertools.islice(lines, HEADER_SEARCH_ROWS))
    lines = itertools.chain(head, lines)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(head)):
        return JsonReader(lambda _: next(lines, "")).rows({*columns, *SHAPING_NAMES})
    layout = find_layout(head, columns)
    if layout and layout.separator == "\t":
        return table_rows(lines, columns)
    numbered_lines = enumerate(lines, 1)
    if layout and layout.titles == 0 and head[0].strip().lower() in columns:
        next(numbered_lines)  # the heading of a single column
    elif layout and layout.titles == 0 and " " not in head[0].strip():
        raise UsageError(f"it starts with {head[0].strip()!r:.80}, like a table; name it .csv")
    return ((f"line {number}", line.strip()) for number, line in numbered_lines if line.strip())


def _parquet_rows(file: IO[bytes]) -> Rows:
    arrow = import_extra("pyarrow", "train")
    parquet = import_extra("pyarrow.parquet", "train")
    try:
        batches = parquet.ParquetFile(file, buffer_size=2**20).iter_batches(batch_size=256)
        yield from numbered((row for batch in batches for row in batch.to_pylist()), "row")
    except arrow.ArrowException as error:
        raise UsageError(f"it cannot be read as Parquet: {error}") from None
