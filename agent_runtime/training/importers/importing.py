"""Writes the records of files into a run, each once."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import said
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message
from agent_runtime.runs.run import Run
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.store.histories import last_step
from agent_runtime.store.import_queries import episode_numbers
from agent_runtime.store.records import FINISHED
from agent_runtime.store.run_state import note_end, removed_if_unused
from agent_runtime.store.run_writer import RunWriter
from agent_runtime.support.declared_options import Options, PathOption
from agent_runtime.support.options import one_or_several
from agent_runtime.training.importers.atif import is_atif, read_atif
from agent_runtime.training.importers.conversations import read_conversation
from agent_runtime.training.importers.episodes import is_episode, read_episode
from agent_runtime.training.importers.files import (
    checked_file,
    is_parquet,
    read_records,
    record_bytes,
    storable,
)
from agent_runtime.training.importers.inspect_logs import is_sample, read_sample
from agent_runtime.training.importers.padding import (
    restore_arguments,
    shows_padding,
    without_padding,
)
from agent_runtime.training.importers.tasks import find_task
from agent_runtime.training.importers.trajectory import Trajectory, naming

BYTES_PER_COMMIT = 2**20
MAX_COUNT = 2**40  # of an episode's tokens: sums must fit the store's integers

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_EPISODE_ID = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True, kw_only=True, eq=False)
class ImportOptions(Options):
    """The options of an import. They are the command's flags and the keywords of `import_run`."""

    out: PathOption
    """The run's folder: a new one, or one that an earlier import made."""

    target_field: str | None = None
    """The field that holds the expected answer for scorers, if it is not `target`."""

    encoding: str | None = None
    """The files' encoding, such as cp1252, if it is not UTF-8, UTF-16 or UTF-32."""

    skip_invalid: bool = False
    """Skip invalid records and name each, instead of stopping at the first."""


class ImportResult(Struct, kw_only=True):
    """What `import_run` did."""

    run: Run
    """The run that holds the episodes."""
    imported: int = 0
    """The number of records that were added."""
    present: int = 0
    """The number of records that the run held already."""
    skipped: list[str] = []
    """A line for each invalid record, which says where it is and what is wrong with it."""
    metadata_fields: set[str] = set()
    """The fields that were kept only as metadata. Check that none holds a reply or a score."""
    counts: dict[str, int] = {}
    """How often an edit, a label or a compaction changed what was stored. The keys are worded for
    people, and may change."""


@with_keywords_of(ImportOptions)
def import_run(files: Files, **options: Any) -> ImportResult:
    """Reads the trajectories in a file, or in a list of files, into the run in the folder `out`.

    Records that the run holds already are not added again. Without `skip_invalid`, an invalid
    record raises `UsageError`, and the records before it stay in the run.
    """
    return import_files(files, ImportOptions.read(options, "import_run"))


def import_files(files: Files, options: ImportOptions) -> ImportResult:
    paths = [checked_file(file) for file in one_or_several(files)]
    if not paths:
        raise UsageError("there are no files to import")
    with removed_if_unused(Path(options.out)):
        return _import(paths, options)


def _import(paths: list[Path], options: ImportOptions) -> ImportResult:
    writer = RunWriter(Path(options.out), {"source": "import"})
    try:
        importer = _Importer(writer, options)
        for path in paths:
            importer.add_file(path)
        writer.flush()
        note_end(writer.store)
    except UsageError as error:
        writer.flush()
        note_end(writer.store, str(error))
        raise
    finally:
        writer.store.close()  # without a flush, as an interruption may have come in mid-episode
    return importer.result


class _Importer:
    def __init__(self, writer: RunWriter, options: ImportOptions) -> None:
        self.result = ImportResult(run=Run(options.out))
        self._writer = writer
        self._options = options
        self._numbers = episode_numbers(writer.store)
        self._uncommitted = 0

    def add_file(self, path: Path) -> None:
        copies: Counter[bytes] = Counter()
        with naming(str(path)):
            for place, record in read_records(path, self._options.encoding):
                try:
                    with naming(place):
                        self._add(record, path, copies)
                except UsageError as error:
                    if not self._options.skip_invalid:
                        raise
                    self.result.skipped.append(f"{path}: {error}")

    def _add(self, record: Any, path: Path, copies: Counter[bytes]) -> None:
        data = record_bytes(record)
        # A file's equal records are each kept, and each is recognised the next time.
        digest = hashlib.sha256(data).digest()[:16]
        copies[digest] += 1
        id = hashlib.sha256(b"%s%d" % (digest, copies[digest])).hexdigest()[:16]
        if id in self._numbers:
            self.result.present += 1
            return
        trajectory = _read(storable(record), path)
        episode = _replayed(trajectory)
        task = find_task(trajectory, self._writer.store, self._options.target_field)
        if trajectory.id is not None and trajectory.id in self._numbers:
            if self._update(episode, trajectory, self._numbers[trajectory.id]):
                self.result.present += 1
                return
        elif trajectory.id and _EPISODE_ID.fullmatch(trajectory.id):
            id = trajectory.id
        self._write(trajectory, id, task)
        self._uncommitted += len(data)
        if self._uncommitted > BYTES_PER_COMMIT:
            self._writer.flush()
            self._uncommitted = 0

    def _update(self, episode: Episode, trajectory: Trajectory, number: int) -> bool:
        """Whether this is the stored episode again, which then gets the record's scores.

        It is not if one of the two has gone on further.
        """
        self._writer.flush()
        store = self._writer.store
        stored = store.episode(number)
        if _differs(stored, episode):
            raise UsageError(
                f"the run holds episode {stored.id} with other messages or weights, and would "
                "keep both; import the edited file into a new folder"
            )
        if (len(stored.messages), stored.status) != (len(episode.messages), episode.status):
            return False
        for name, score in trajectory.scores.items():
            if name in stored.scores:
                if stored.scores[name] == score.value:
                    continue
                self._count("scores in the run replaced by the file's")
            store.add_score(number, last_step(store, number), name, score)
        return True

    def _write(self, trajectory: Trajectory, id: str, task: Json) -> None:
        episode = Episode(id=id, metadata=trajectory.metadata)
        episode.progress.model = trajectory.model
        episode.progress.tools = trajectory.tools
        episode.progress.seconds = trajectory.seconds
        entry = self._writer.begin(self._writer.task(task), episode)
        for step in trajectory.steps():
            self._writer.append(entry, episode, step)
        if episode.status in FINISHED:
            for name, score in trajectory.scores.items():
                self._writer.score(entry, name, score)
        self._numbers[id] = entry.number
        self.result.imported += 1
        self.result.metadata_fields.update(trajectory.fields)
        for note in trajectory.notes:
            self._count(note)

    def _count(self, note: str) -> None:
        self.result.counts[note] = self.result.counts.get(note, 0) + 1


def _read(record: Any, path: Path) -> Trajectory:
    if not isinstance(record, dict):
        return read_conversation(record, path.parent)
    if is_episode(record):
        return read_episode(record)
    if is_sample(record):
        return read_sample(record, path.parent)
    read = read_atif if is_atif(record) else read_conversation
    tools = [record.get(name) for name in ("tools", "functions", "agent")]
    if not (is_parquet(path) or shows_padding(tools)):
        return read(record, path.parent)
    trajectory = read(without_padding(record), path.parent)
    restore_arguments(trajectory)
    return trajectory


def _replayed(trajectory: Trajectory) -> Episode:
    """The trajectory as an episode, so that nothing can go wrong once part of it is written."""
    failed_at_start = trajectory.id and trajectory.end
    if not (trajectory.messages or failed_at_start):
        raise UsageError("it has no messages")
    episode = Episode()
    episode.progress.extend(trajectory.steps())
    counts = asdict(episode.usage)
    counts["cache_savings"] = abs(counts["cache_savings"] or 0)  # a cache may have cost more
    if any(not 0 <= (count or 0) < MAX_COUNT for count in counts.values()):
        raise UsageError(f"its tokens or its cost are below 0 or above {MAX_COUNT:,}")
    return episode


def _differs(first: Episode, second: Episode) -> bool:
    """Whether the two disagree on something that both hold."""
    for ours, theirs in zip(first.messages, second.messages, strict=False):
        if ours.role == theirs.role == "tool" and ours.tool_call_id != theirs.tool_call_id:
            return False  # one was exported while a call was still running
        if (said(ours), _is_trainable(ours)) != (said(theirs), _is_trainable(theirs)):
            return True
    children = first.subagents.keys() & second.subagents.keys()
    return any(_differs(first.subagents[id], second.subagents[id]) for id in children)


def _is_trainable(message: Message) -> bool:
    return message.turn is not None and not message.turn.masked
