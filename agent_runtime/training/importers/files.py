"""Finds the records in a file, one at a time, each with its place."""

import base64
import itertools
import json
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import well_formed
from agent_runtime.support.json_repair import check_depth
from agent_runtime.support.json_values import JsonReader, Rows
from agent_runtime.support.options import as_path
from agent_runtime.tasks.files import read_rows
from agent_runtime.training.importers.inspect_files import (
    is_log,
    samples_in_archive,
    samples_in_json,
)
from agent_runtime.training.importers.shapes import is_message

_PARQUET = (".parquet", ".pq")
_SUFFIXES = (".json", ".jsonl", ".ndjson", *_PARQUET, ".eval", ".traj", "")


def checked_file(given: object) -> Path:
    path = as_path(given, "each file to import")
    if not path.exists():
        raise UsageError(f"{path}: no such file")
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name the files in it, as in {path / '*.json'}")
    if path.suffix.lower() not in _SUFFIXES:
        kinds = ".json, .jsonl, .parquet, .eval and .traj"
        raise UsageError(f"{path}: trajectories are read from {kinds} files")
    return path


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET


def read_records(path: Path, encoding: str | None) -> Rows:
    rows = _rows(path, encoding)
    first = next(rows, None)
    if first is None:
        raise UsageError("it holds no records")
    place, value = first
    rows = itertools.chain([first], rows)
    if is_log(value):
        for _, log in rows:
            yield from samples_in_json(log)
    elif not is_message(value):
        yield from rows
    elif "item" in place and path.is_file():
        # The array that the file opens with is one conversation, and more may follow it.
        yield from _json_values(path, encoding)
    else:  # a message a line
        yield place, [message for _, message in rows]


def _rows(path: Path, encoding: str | None) -> Rows:
    if path.suffix.lower() == ".eval":
        return samples_in_archive(path)
    if path.suffix.lower() == ".traj":  # SWE-agent's name for its JSON
        return _json_values(path, encoding)
    return read_rows(path, (), encoding)


def _json_values(path: Path, encoding: str | None) -> Rows:
    with path.open("rb") as raw:
        encoding = encoding or json.detect_encoding(raw.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        yield from JsonReader(file.read).values()


def record_bytes(record: Any) -> bytes:
    """The JSON by which a record is recognised when it is imported again."""
    check_depth([record])
    return well_formed(json.dumps(record, ensure_ascii=False, default=str)).encode()


def storable(record: Any) -> Any:
    """The record as plain JSON values: no lone surrogates, NaN or types of Parquet's own."""
    text = json.dumps(record, ensure_ascii=False, default=_as_text)
    return json.loads(well_formed(text), parse_constant=lambda _: None)


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
