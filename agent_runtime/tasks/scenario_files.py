"""Reads scenarios from YAML and TOML files."""

import math
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.support.file_names import RUN_FILE

SUFFIXES = (".yaml", ".yml", ".toml")
WORKSPACE_MARK = "/./"  # in an attachment's path, before the part that a workspace keeps
MAX_FILE_CHARS = 16 * 2**20

_LISTS = ("scenarios", "scenario", "tasks")


class ScenarioRow(Json):
    """A row that was written for this program, so that a stray key is a mistake."""

    name: str  # its id, if it gives none


def scenario_files(folder: Path) -> list[Path]:
    if not (files := list(_files_below(folder))):
        raise UsageError(f"it is a folder with no {', '.join(SUFFIXES)} file of scenarios")
    return files


def _files_below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) or path.name.lower() == "agent.toml":
            continue
        if not path.is_dir():
            if path.suffix.lower() in SUFFIXES:
                yield path
        elif not (path.is_symlink() or (path / RUN_FILE).exists()):
            yield from _files_below(path)


def scenario_rows(text: str, name: Path) -> Iterator[tuple[str, Any]]:
    """`name` is the file's path from the folder that attachments are relative to."""
    if len(text) > MAX_FILE_CHARS:
        raise UsageError(
            f"it is longer than {MAX_FILE_CHARS:,} characters; use several files, or JSON Lines"
        )
    from agent_runtime.tasks.yaml_values import yaml_documents  # PyYAML is slow to import

    is_toml = name.suffix.lower() == ".toml"
    try:
        documents = [_toml(text)] if is_toml else yaml_documents(text)
    except UsageError as error:
        hint = ". The file has no-break spaces, which do not count as spaces" * ("\xa0" in text)
        hint += ". YAML is indented with spaces, not tabs" * ("\n\t" in text and not is_toml)
        raise UsageError(f"{error}{hint}") from None
    items = [item for document in documents for item in _listed(document)]
    if not items:
        raise UsageError("it holds no scenario")
    stem = name.with_suffix("").as_posix()
    is_alone = len(items) == 1 and items[0] is documents[0]
    for number, item in enumerate(items, 1):
        if isinstance(item, dict):
            item = _scenario_row(item, name)
            item.name = stem if is_alone else f"{stem}-{number}"
        elif is_alone:
            raise UsageError(
                f"a scenario has keys, such as prompt and expect, but this is {item!r:.80}"
            )
        yield f"scenario {number}", item


def _scenario_row(item: Json, name: Path) -> ScenarioRow:
    row = ScenarioRow(item)
    for key, value in item.items():
        if key.lower() == "files":
            row[key] = _beside(name, value)
    return row


def _listed(document: Any) -> list[Any]:
    """Keys that start with `_` are passed over, as a place for YAML's anchors."""
    if isinstance(document, dict):
        for key in [key for key in document if key.startswith("_")]:
            del document[key]
        if len(document) == 1:
            [(key, value)] = document.items()
            if key.lower() in _LISTS and isinstance(value, list | dict):
                document = value
    if isinstance(document, list):
        return document
    return [document] if document else []


def _beside(name: Path, files: Any) -> Any:
    if isinstance(files, list):
        return [_beside(name, file) for file in files]
    if isinstance(files, str) and files:
        return attachment_in(name.parent, files)
    return files


def attachment_in(folder: Path, file: str) -> str:
    """The path of a file that is found from `folder`, and named without it in a workspace."""
    if folder == Path() or Path(file).is_absolute():
        return Path(file).as_posix()
    return f"{folder.as_posix()}{WORKSPACE_MARK}{file}"


def _toml(text: str) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"JSON has no number {number}")
        return value

    try:
        return tomllib.loads(text, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from None
