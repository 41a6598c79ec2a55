"""Keeps a corpus's index on disk, and brings it up to date."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from importlib import metadata
from pathlib import Path

import msgspec
import platformdirs

from agent_runtime import UsageError
from agent_runtime_tools.conversion.pool import READERS
from agent_runtime_tools.corpus.documents import CorpusDocument
from agent_runtime_tools.corpus.index import Contents, Index, begin_with, write_index
from agent_runtime_tools.corpus.progress import Progress, building_alone
from agent_runtime_tools.corpus.sources import Sources
from agent_runtime_tools.corpus.terms import Language, Terms
from agent_runtime_tools.corpus.texts import Texts

# The code that decides what a file's text is, and what an index holds, from the toolkits' folder.
_READING = ("conversion/**/*.py", "documents.py", "corpus/escapes.py", "corpus/folders.py")
_INDEXING = ("catalog", "documents", "index", "json_files", "pages", "sources", "terms")


class _Record(msgspec.Struct):
    """Says what an index is built from. Only a whole one has `contents`."""

    paths: list[str]
    builder: str
    stamp: str
    contents: Contents | None = None


class Corpus:
    """A corpus's sources, and its index as they are now. `home` is its own folder in the cache."""

    def __init__(
        self,
        paths: Sequence[Path],
        exclude: Sequence[str],
        index_dir: Path | None,
        language: Language,
        encoding: str | None,
        page_chars: int,
    ) -> None:
        paths = list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths))
        self.sources = Sources(paths, encoding, exclude)
        self.cache = _cache_folder(index_dir, paths)
        # A full path outside the corpus excludes nothing, and so needs no index of its own.
        inner = [each for each in exclude if any(_is_inside(path / each, path) for path in paths)]
        self.home = self.cache / short_digest(list(map(str, paths)), inner)
        self.folder = self.home / short_digest(encoding, language, page_chars)
        self._record_file = self.folder / "built.json"
        self._terms = Terms(language)
        self._page_chars = page_chars
        with self.blaming():
            private_folder(self.home)
            self.folder.mkdir(exist_ok=True)
            with building_alone(self.home / "lock"):
                # Taken before the build, so that a change during it is seen at the next start.
                self.stamp = self.sources.stamp()
                self.index = self._current_index()

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        """Says whether a failure of the disk lies with the corpus or with the cache."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            failed = Path(getattr(error, "filename", None) or self.cache)
            is_corpus = any(map(failed.is_relative_to, self.sources.paths))
            if isinstance(error, OSError) and is_corpus and not failed.is_relative_to(self.cache):
                raise UsageError(f"cannot read the corpus {failed}: {error.strerror}") from None
            where = f"{self.cache} (corpus.index_dir)"
            raise UsageError(f"cannot index the corpus in {where}: {error}") from None

    def _current_index(self) -> Index:
        folder = self.folder / "index"
        record = _Record(list(map(str, self.sources.paths)), _builder_version(), self.stamp)
        stored = self._stored_record()
        earlier = self._opened(folder, stored)
        if earlier and stored and stored.stamp == self.stamp:
            return earlier
        is_interrupted = stored == record
        if not (is_interrupted or (earlier and self._begins_with(earlier.contents))):
            # Deleting pages would leave them in BM25's statistics, and so in every ranking.
            self._record_file.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
        self._record_file.write_bytes(msgspec.json.encode(record))
        record.contents = self._build(folder)
        self._record_file.write_bytes(msgspec.json.encode(record))
        return Index(folder, self._terms, record.contents)

    def _opened(self, folder: Path, stored: _Record | None) -> Index | None:
        """The index, unless it is unfinished, damaged, or the work of other code."""
        if stored and stored.contents and stored.builder == _builder_version():
            with contextlib.suppress(ValueError, sqlite3.Error):
                return Index(folder, self._terms, stored.contents)
        return None

    def _begins_with(self, earlier: Contents) -> bool:
        with contextlib.closing(self._documents("Looking for changes")) as documents:
            return begin_with(documents, earlier)

    def _stored_record(self) -> _Record | None:
        try:
            return msgspec.json.decode(self._record_file.read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _build(self, folder: Path) -> Contents:
        """Only an interruption leaves part of an index, for the next start to go on with."""
        folder.mkdir(exist_ok=True)
        try:
            with contextlib.closing(self._documents("Indexing")) as documents:
                return write_index(folder, documents, self._terms, self._page_chars)
        except Exception as error:
            shutil.rmtree(folder, ignore_errors=True)
            if type(error) is ValueError:  # tantivy's word for any failure, such as a full disk
                raise UsageError(f"the index cannot be written in {folder}: {error}") from None
            raise

    def _documents(self, work: str) -> Generator[tuple[CorpusDocument, bool]]:
        files = self.sources.files()
        total = len(files) if self.sources.are_folders() else None
        texts = Texts(self.home / "texts.sqlite", _reader_version())
        with contextlib.closing(texts), Progress(work, "documents", total) as progress:
            texts.keep_only(files)
            for document in self.sources.documents(texts):
                yield document
                progress.advance()


def short_digest(*settings: object) -> str:
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:24]


def private_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)  # it holds a copy of the text, and may have been left open
    return folder


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder)


def _cache_folder(index_dir: Path | None, paths: Sequence[Path]) -> Path:
    usual = platformdirs.user_cache_path("agent-runtime") / "corpus"
    cache = Path(os.path.realpath(index_dir or usual))
    for corpus in filter(cache.is_relative_to, paths):
        is_hidden = any(part.startswith(".") for part in cache.relative_to(corpus).parts)
        if not is_hidden:
            advice = f"set corpus.index_dir to a folder outside {corpus}"
            raise UsageError(f"the index would be inside the corpus; {advice}")
    return cache


@functools.cache
def _reader_version() -> str:
    return version_of(_READING, READERS)


@functools.cache
def _builder_version() -> str:
    files = ["paging.py", "table_heads.py", *(f"corpus/{name}.py" for name in _INDEXING)]
    return _reader_version() + version_of(files, ["tantivy"])


def version_of(patterns: Sequence[str], libraries: Sequence[str] = ()) -> str:
    """Changes with those files of ours, and with the libraries under them."""
    digest = hashlib.sha256()
    toolkits = Path(__file__).parents[1]
    for pattern in patterns:
        for file in sorted(toolkits.glob(pattern)):
            digest.update(file.read_bytes())
    for library in libraries:
        digest.update(metadata.version(library).encode())
    return digest.hexdigest()[:24]
