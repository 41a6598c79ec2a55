"""Reads a user's file of settings or instructions whole."""

import json
from pathlib import Path

from agent_runtime.errors import UsageError


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a file or a pipe in UTF-8, UTF-16 or UTF-32. A `UsageError` names the path."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from None
