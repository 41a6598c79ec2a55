"""A task file's text, refused with its line where it is not decodable or a row is too long."""

from collections.abc import Iterator
from typing import TextIO

from agent_runtime.support.lines import decoded, numbered_lines


def checked_lines(file: TextIO) -> Iterator[str]:
    for number, line in numbered_lines(file):
        yield decoded(line.rstrip("\x1a"), number)
