"""Opens the paths that a user names as one source of documents."""

import hashlib
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_runtime import UsageError
from agent_runtime_tools.corpus.documents import CorpusDocument, Source
from agent_runtime_tools.corpus.folders import FolderSource
from agent_runtime_tools.corpus.json_files import JsonSource
from agent_runtime_tools.corpus.outputs import is_run
from agent_runtime_tools.corpus.texts import Texts


class Sources:
    """One corpus, or several. Each of several has a name, with which its ids begin."""

    def __init__(self, paths: Sequence[Path], encoding: str | None, exclude: Sequence[str]) -> None:
        if not paths:
            raise UsageError("corpus.path is empty; name a folder of documents or a JSONL file")
        for inner, outer in itertools.permutations(paths, 2):
            if inner.is_relative_to(outer):
                raise UsageError(f"the corpus {inner} is part of the corpus {outer}; name only one")
        _check_encoding(encoding)
        self.paths = paths
        self.by_prefix = {
            prefix: _open_source(path, encoding, exclude, is_alone=len(paths) == 1)
            for prefix, path in zip(_prefixes(paths), paths, strict=True)
        }

    def stamp(self) -> str:
        """Changes whenever the documents may have."""
        stamps = [source.stamp() for source in self.by_prefix.values()]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def holds(self, path: Path) -> bool:
        return any(source.holds(path) for source in self.by_prefix.values())

    def files(self) -> list[Path]:
        return [file for source in self.by_prefix.values() for file in source.files()]

    def are_folders(self) -> bool:
        return all(source.ids_are_paths for source in self.by_prefix.values())

    def documents(self, texts: Texts) -> Iterator[tuple[CorpusDocument, bool]]:
        """Each document, and whether it is a file."""
        for prefix, source in self.by_prefix.items():
            is_empty = True
            for id, title, text in source.documents(texts):
                is_empty = False
                yield CorpusDocument(prefix + id, title, text), source.ids_are_paths
            if is_empty:
                raise UsageError(
                    f"the corpus {source.path} holds no documents. Empty files, hidden files and "
                    "those that corpus.exclude names do not count"
                )


def _prefixes(paths: Sequence[Path]) -> list[str]:
    """As few of the paths' last parts as tell them apart."""
    if len(paths) == 1:
        return [""]
    stems = [path if path.is_dir() else path.with_suffix("") for path in paths]
    for named in (stems, paths):
        for count in range(1, max(len(path.parts) for path in named)):
            prefixes = ["/".join(path.parts[1:][-count:]) + "/" for path in named]
            if not any(one.startswith(other) for one, other in itertools.permutations(prefixes, 2)):
                return prefixes
    raise UsageError("the corpora cannot be told apart by their names; rename one")


def _check_encoding(encoding: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except (LookupError, ValueError):
        advice = "use one of Python's names, such as cp1252 or shift_jis"
        raise UsageError(f"corpus.encoding: unknown encoding {encoding!r}; {advice}") from None


def _open_source(
    path: Path, encoding: str | None, exclude: Sequence[str], *, is_alone: bool
) -> Source:
    if is_run(path):
        raise UsageError(
            f"the corpus {path} is a run's folder, where the model would find its tasks' answers; "
            "name a folder of documents"
        )
    if path.is_dir():
        return FolderSource(path, encoding, exclude)
    if not path.exists():
        raise UsageError(f"{path}: no such corpus; name a folder of documents or a JSONL file")
    if not path.is_file() or path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        raise UsageError(
            f"{path}: a corpus is a .jsonl file of id, title and text, or a folder of documents. "
            "For one document, use --file PATH --tools files"
        )
    # An encoding that is meant for another corpus would garble this one.
    return JsonSource(path, encoding if is_alone else None)
