"""Reads the files that configure MCP servers: JSON with comments, TOML and `.env`."""

import io
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from agent_runtime import UsageError
from agent_runtime.support.options import import_extra
from agent_runtime.support.text_files import read_text

MAX_FILE_BYTES = 16 * 2**20  # an agent's settings file may hold its history too

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


def read_document(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        document = json.loads(_plain_json(text), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise UsageError(f"{path} must hold one JSON object")
    return document


def read_env_file(path: Path) -> dict[str, str]:
    stream = io.StringIO(read_text(path, MAX_FILE_BYTES))
    variables = {}
    # Its higher-level reader would skip a faulty line, which may be the one that restricts.
    for line in import_extra("dotenv.parser", "mcp").parse_stream(stream):
        if line.error:
            raise UsageError(f"{path}, line {line.original.line}: expected NAME=value")
        if line.value is not None:
            variables[line.key] = line.value
    return variables


def _plain_json(text: str) -> str:
    """Blanks out comments and trailing commas, so that an error keeps its line and column."""

    def blank(found: re.Match[str]) -> str:
        return re.sub(r"\S", " ", found[1]) if found[1] else found[0]

    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and result[key] != value and key != "//":
            raise ValueError(f"the key {key!r} appears twice in one object")
        result[key] = value
    return result
