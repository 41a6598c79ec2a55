"""A corpus's documents, and what their two kinds of source share."""

import filecmp
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from agent_runtime_tools.corpus.texts import Texts

MAX_ID_CHARS = 1000
MAX_TITLE_CHARS = 200


class CorpusDocument(NamedTuple):
    """A document of a corpus, as `sample_documents` returns it."""

    id: str
    """The file's path inside the folder, or the `id` of a JSONL row."""
    title: str
    """The row's `title`, or the file's opening heading, or else the file's name."""
    text: str
    """The whole text, as the model would read it."""


class Source(Protocol):
    """A JSONL file or a folder."""

    path: Path
    ids_are_paths: bool

    def stamp(self) -> str:
        """Changes whenever the documents may have. It is quick, as it reads none of them."""

    def files(self) -> list[Path]:
        """Those that it reads."""

    def documents(self, texts: Texts) -> Iterator[CorpusDocument]:
        """Raises `UsageError`, naming the place, for whatever it cannot read."""

    def holds(self, path: Path) -> bool:
        """Whether the file at this path, or a copy of it, is read."""


def as_title(text: str) -> str:
    return " ".join(text.split())[:MAX_TITLE_CHARS]


def well_formed(text: str) -> str:
    return text.encode(errors="replace").decode()


def file_stamp(path: Path) -> str:
    status = path.stat()
    # The change time also moves when a copy restores the old modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_same_content(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
