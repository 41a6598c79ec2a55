"""The documents of a folder: its files at any depth, each with its path as its id."""

import collections
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from agent_runtime import UsageError
from agent_runtime_tools.corpus.documents import (
    CorpusDocument,
    as_title,
    file_stamp,
    is_same_content,
    well_formed,
)
from agent_runtime_tools.corpus.escapes import with_letters
from agent_runtime_tools.corpus.outputs import is_output, is_run
from agent_runtime_tools.corpus.texts import Texts
from agent_runtime_tools.documents import DocumentError, read_bytes, to_text

MAX_NAMED = 20  # of the files that cannot be read; the build stops at that many

# Office marks its lock files with ~$. The others are what file managers leave behind.
_NOT_DOCUMENTS = (".*", "~$*", "Thumbs.db", "desktop.ini", "__MACOSX", "__pycache__")
_FRONT_MATTER = r"---\s.*?[\r\n]---\s+"
_HEADING = re.compile(rf"\s*(?:{_FRONT_MATTER}|\[Slide 1\]\s+)?# ([^\r\n]+)", re.DOTALL)


class FolderSource:
    ids_are_paths = True

    def __init__(self, path: Path, encoding: str | None, exclude: Sequence[str]) -> None:
        """An entry of `exclude` is a pattern for names and paths in the folder, or a full path."""
        self.path = path
        self._encoding = encoding
        entries = [Path(entry) for entry in exclude]
        self._patterns = [entry.as_posix() for entry in entries]
        self._excluded = {os.path.realpath(entry) for entry in entries if entry.is_absolute()}

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for path in self._entries(self.path):
            stamp = file_stamp(path) if path.exists() else "broken"
            digest.update(b"%b\0%b\n" % (bytes(path), stamp.encode()))
        return digest.hexdigest()

    def holds(self, path: Path) -> bool:
        if path.is_dir():  # a folder of tasks, or one that a run is about to fill
            files = [file for file in path.rglob("*") if file.is_file() and file.stat().st_size]
            return path.resolve() == self.path or (not is_run(path) and self._holds_any(files))
        return path.is_file() and self._holds_any([path])

    def _holds_any(self, files: list[Path]) -> bool:
        by_size = collections.defaultdict(list)
        for file in files:
            by_size[file.stat().st_size].append(file)
        for entry in filter(Path.is_file, self._entries(self.path)):
            if any(is_same_content(entry, file) for file in by_size[entry.stat().st_size]):
                return True
        return False

    def files(self) -> list[Path]:
        return list(self._entries(self.path))

    def documents(self, texts: Texts) -> Iterator[CorpusDocument]:
        unread = []
        for path in self._entries(self.path):
            id = path.relative_to(self.path).as_posix()
            try:
                text = self._text(path, id, texts)
            except (DocumentError, OSError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                unread.append(f"{well_formed(id)}: {reason}")
                if len(unread) == MAX_NAMED:
                    break
                continue
            # After a gap, an interrupted build would go on at the wrong place.
            if text.strip() and not unread:
                heading = _HEADING.match(text[:10_000])
                yield CorpusDocument(id, as_title(heading[1] if heading else path.stem), text)
        if unread:
            raise self._refusal(unread)

    def _refusal(self, unread: list[str]) -> UsageError:
        lines = "".join(f"\n  {line}" for line in unread)
        if len(unread) == MAX_NAMED:
            lines += "\n  and perhaps more"
        return UsageError(
            f"the corpus {self.path} has files that cannot be read:{lines}\n"
            "Fix them, or leave them out, as in --tool-option 'corpus.exclude=*.png'. "
            "For text in an older encoding, set corpus.encoding."
        )

    def _text(self, path: Path, id: str, texts: Texts) -> str:
        if well_formed(id) != id:
            raise DocumentError("its name is not valid Unicode")
        if path.is_dir() and path.is_symlink():
            raise DocumentError("it is a link to a folder outside the corpus")
        if path.is_dir():
            raise DocumentError("it cannot be listed")
        if not path.is_file():
            raise DocumentError("it is a broken link or a special file")
        stamp = f"{file_stamp(path)} {self._encoding}"
        return texts.text(path, stamp, lambda: self._read(path))

    def _read(self, path: Path) -> str:
        with path.open("rb") as file:
            data = read_bytes(file)
        if not data:
            return ""
        try:
            text = to_text(data, path.name)
        except DocumentError:
            if not self._encoding:
                raise
            text = to_text(data, path.name, self._encoding)  # the option is for these files only
        return well_formed(with_letters(text, path.name))

    def _entries(self, folder: Path) -> Iterator[Path]:
        """Files, and the folders that cannot be entered, in a fixed order."""
        for path in sorted(folder.iterdir()):
            if self._is_excluded(path):
                continue
            if not path.is_dir():
                if not is_output(path):
                    yield path
            elif not os.access(path, os.R_OK | os.X_OK):
                yield path
            elif is_run(path):
                continue
            elif not path.is_symlink():
                yield from self._entries(path)
            elif not path.resolve().is_relative_to(self.path):  # else it is read where it lies
                yield path

    def _is_excluded(self, path: Path) -> bool:
        if any(fnmatchcase(path.name, pattern) for pattern in _NOT_DOCUMENTS):
            return True
        if self._is_named(path):
            return True
        if not path.is_symlink():
            return False
        # A link may lead into a hidden folder, as those of git-annex do, but not around `exclude`.
        target = Path(os.path.realpath(path))
        places = [target, *target.parents]
        return any(self._is_named(place) for place in places if not self.path.is_relative_to(place))

    def _is_named(self, path: Path) -> bool:
        """Whether `exclude` names it."""
        if str(path) in self._excluded:
            return True
        if not path.is_relative_to(self.path):
            return False
        inner_path = path.relative_to(self.path).as_posix()
        return any(
            fnmatchcase(path.name, pattern) or fnmatchcase(inner_path, pattern)
            for pattern in self._patterns
        )
