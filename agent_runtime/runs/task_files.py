"""Reads the rows of a task file, one at a time, each with its place."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from agent_runtime.errors import UsageError
from agent_runtime.options import import_extra
from agent_runtime.runs.scenario_files import MAX_FILE_CHARS, SUFFIXES, scenario_files, scenario_rows

MAX_ROW_CHARS = 64 * 2**20
MAX_HEADER_CHARS = 100_000
HEADER_SEARCH_LINES = 30

Rows = Iterator[tuple[str, Any]]

_JSON, _TABLE, _PARQUET, _TEXT = (
    (".jsonl", ".ndjson", ".json"),
    (".csv", ".tsv", ".tab"),
    (".parquet", ".pq"),
    (".txt", ""),
)
_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_SPACE = re.compile(r"\s*")
_WRAPPER = re.compile(r'\{\s*"(?:tasks|data|rows|items|questions|examples)"\s*:\s*\[(?=\s*\{)')
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_rows(path: Path, columns: Collection[str], encoding: str | None = None) -> Rows:
    """`columns` are the lower-case names by which a table's header is recognised."""
    if not path.is_dir():
        yield from _file_rows(path, Path(path.name), columns, encoding)
        return
    for file in scenario_files(path):
        name = file.relative_to(path)
        try:
            for place, row in _file_rows(file, name, columns, encoding):
                yield f"{name}, {place}", row
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None


def attachments_folder(tasks: Path) -> Path:
    """What the `files` of the tasks there are relative to."""
    return tasks if tasks.is_dir() else tasks.parent


def _file_rows(path: Path, name: Path, columns: Collection[str], encoding: str | None) -> Rows:
    suffix = path.suffix.lower()
    if suffix in _PARQUET:
        yield from _parquet_rows(path)
        return
    if suffix not in (*_JSON, *_TABLE, *_TEXT, *SUFFIXES):
        kinds = ".jsonl, .json, .csv, .tsv, .parquet, .txt, .yaml and .toml"
        raise UsageError(f"tasks are read from {kinds} files; save it as one")
    with path.open("rb") as raw:
        start = raw.peek(4)[:4]
        if start == b"PK\3\4":
            raise UsageError("it is a workbook or another zip file under a text file's name; save it as CSV")
        try:
            file = io.TextIOWrapper(raw, encoding or json.detect_encoding(start), errors="surrogateescape")
        except LookupError:
            raise UsageError(f"unknown encoding {encoding!r}") from None
        try:
            if suffix in _JSON:
                yield from _JsonReader(file.read).rows()
            elif suffix in SUFFIXES:
                yield from scenario_rows(_checked(file.read(MAX_FILE_CHARS + 1), 1), name)
            elif suffix in _TABLE:
                yield from _table_rows(_lines(file), columns)
            else:
                yield from _text_rows(_lines(file), columns)
        except UnicodeError as error:
            raise UsageError(f"it is not {file.encoding} text: {error}") from None


def _checked(text: str, line: int) -> str:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line += text.count("\n", 0, found.start())
        raise UsageError(
            f"line {line}: this is not UTF-8. Save the file as UTF-8, or name its encoding, as in --encoding cp1252"
        )
    return text


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise UsageError(f"line {number}: it is longer than {MAX_ROW_CHARS:,} characters")
        yield _checked(line.removeprefix("\ufeff").rstrip("\x1a"), number)


def _text_rows(lines: Iterator[str], columns: Collection[str]) -> Rows:
    """A prompt a line, unless the text is JSON, as from a pipe, or a table, as a spreadsheet saves `.txt`."""
    head = list(itertools.islice(lines, HEADER_SEARCH_LINES))
    lines = itertools.chain(head, lines)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(head)):
        return _JsonReader(lambda _: next(lines, "")).rows()
    if header := _find_header(head, columns):
        index, separator = header
        # A sentence can have a column's name between two commas.
        if separator == "\t" or (index == 0 and all(" " not in cell for cell in _cells(head[0], separator))):
            return _table_rows(lines, columns)
    return ((f"line {number}", line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _cells(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line[:MAX_HEADER_CHARS]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _find_header(lines: list[str], columns: Collection[str]) -> tuple[int, str] | None:
    """The index and separator of the widest line that names a known column. Titles above it are passed over."""
    candidates: list[tuple[int, int, int, str]] = []
    for index, line in enumerate(lines):
        for separator in _SEPARATORS if len(line) < MAX_HEADER_CHARS else ():
            cells = _cells(line, separator)
            names = [cell.lower() for cell in cells if cell]
            if not any(name in columns for name in names) or _is_data(lines, index, separator, len(names)):
                continue
            below = next((line for line in lines[index + 1 :] if line.strip()), "")
            if candidates and -max(candidates)[1] < index and separator not in below:
                continue  # a row of a table with one column
            candidates.append((len(names), -index, len(cells), separator if len(cells) > 1 else _NO_SEPARATOR))
        if candidates and max(candidates)[0] > 1:
            break
    return (-max(candidates)[1], max(candidates)[3]) if candidates else None


def _is_data(lines: list[str], index: int, separator: str, width: int) -> bool:
    """Whether a line lies in a quoted cell, or continues a table: there, "Input" or "question" is only a word."""
    widths = (sum(map(bool, _cells(line, separator))) for line in reversed(lines[:index]))
    in_quotes = "".join(lines[:index]).count('"') % 2 == 1
    return in_quotes or any(above >= max(width, 2) for above in itertools.takewhile(bool, widths))


def _table_rows(lines: Iterator[str], columns: Collection[str]) -> Rows:
    csv.field_size_limit(MAX_ROW_CHARS)
    head = list(itertools.islice(lines, HEADER_SEARCH_LINES))
    if not (found := _find_header(head, columns)):
        first = next((line.strip()[:200] for line in head if line.strip()), "")
        raise UsageError(
            f"no header names a column {' or '.join(map(repr, columns))}; the file starts with {first!r}. "
            "Name the prompt's column with --prompt-field"
        )
    skipped, separator = found
    spaced = separator != "\t" and f"{separator} " in head[skipped]
    rows = csv.reader(itertools.chain(head[skipped:], lines), delimiter=separator, strict=True, skipinitialspace=spaced)
    line = skipped + 1
    try:
        header = [name.strip() for name in next(rows)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise UsageError(f"line {line}: two columns are named {repeated[0]!r}")
        line = skipped + rows.line_num + 1
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise UsageError(
                    f"line {line}: it has {len(cells)} cells, and the header {len(header)}. "
                    f"Put quotes around text that holds {separator!r}"
                )
            if any(cells) and cells != header:
                named = itertools.zip_longest(header, cells[: len(header)], fillvalue="")
                yield f"line {line}", {k or f"column_{n}": v for n, (k, v) in enumerate(named, 1) if k or v}
            line = skipped + rows.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line}: a quote is misplaced or never closed ({error})") from None


class _JsonReader:
    """The items of one array, or values one after another, whichever the file holds and however it is wrapped."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        self._text, self._position, self._line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def rows(self) -> Rows:
        self._peek()
        # An object that opens with its list of tasks, as many exports are.
        wrapped = _WRAPPER.match(self._text, self._position)
        if not wrapped and self._peek() != "[":
            while self._peek():
                yield f"line {self._line}", self._value()
            return
        self._advance(wrapped.end() if wrapped else self._position + 1)
        for number in itertools.count(1):
            if self._peek() == "]":
                break
            yield f"line {self._line} (item {number})", self._value()
            if self._peek() == ",":
                self._advance(self._position + 1)
            elif self._peek() != "]":
                raise UsageError(f"line {self._line}: not valid JSON: expected ',' or ']' after item {number}")
        self._advance(self._position + 1)
        if wrapped and self._peek() == "}":
            self._advance(self._position + 1)
        if self._peek():
            raise UsageError(f"line {self._line}: more follows the array of tasks")

    def _more(self) -> bool:
        """Doubles what is held, so that a long value is parsed only a few times."""
        held = self._text[self._position :]
        pieces, wanted = [], max(len(held), 2**16)
        while wanted > 0 and (piece := self._read(wanted)):
            pieces.append(piece)
            wanted -= len(piece)
        self._text, self._position = _checked(held + "".join(pieces), self._line), 0
        return bool(pieces)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _peek(self) -> str:
        while True:
            self._advance(_SPACE.match(self._text, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._more():
                return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except json.JSONDecodeError as error:
                if len(self._text) - self._position > MAX_ROW_CHARS:
                    raise UsageError(f"line {self._line}: it is longer than {MAX_ROW_CHARS:,} characters") from None
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_be_cut and self._more()):
                    raise UsageError(f"line {self._line}: not valid JSON: {error.msg.removesuffix(' at')}") from None
            except (ValueError, RecursionError) as error:
                raise UsageError(f"line {self._line}: not usable JSON: {error}") from None
            else:
                self._advance(end)
                return value


def _parquet_rows(path: Path) -> Rows:
    arrow, parquet = import_extra("pyarrow", "train"), import_extra("pyarrow.parquet", "train")
    try:
        with path.open("rb") as file:
            batches = parquet.ParquetFile(file, buffer_size=2**20).iter_batches(batch_size=256)
            yield from numbered((row for batch in batches for row in batch.to_pylist()), "row")
    except arrow.ArrowException as error:
        raise UsageError(f"it cannot be read as Parquet: {error}") from None


def numbered(rows: Iterable[Any], noun: str) -> Rows:
    return ((f"{noun} {number}", row) for number, row in enumerate(rows, 1))
