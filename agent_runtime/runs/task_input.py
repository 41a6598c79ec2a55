"""Where a batch's tasks come from: a file or rows here, and stored episodes in a fork."""

import contextlib
import hashlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from agent_runtime.agent.settings import AgentSettings
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.runs.batch_options import BatchOptions
from agent_runtime.runs.task_agents import FIELDS_WITH_NEEDS, TaskAgents
from agent_runtime.runs.task_list import Row, TaskList, naming
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.store.writer import StoreWriter
from agent_runtime.support.json_values import Rows
from agent_runtime.tasks.files import attachments_folder, numbered, read_rows
from agent_runtime.tasks.reader import TaskReader
from agent_runtime.tasks.scenario_files import ScenarioRow

Tasks = str | os.PathLike[str] | Iterable[Any]


class TaskSource(Protocol):
    config: Json
    """What it adds to the run's configuration."""
    file: Path | None
    """The file or folder that holds the tasks, if it can be read again."""
    attachments: Path
    """What the tasks' `files` are relative to."""

    def fill(self, store: StoreWriter, tasks: TaskList, agents: TaskAgents) -> Iterator[Row]:
        """Adds its tasks to the list, inside a transaction. It yields each that needs checking."""

    def seed(self, store: StoreWriter, scorers: Mapping[str, Scorer]) -> Iterator[None]:
        """Stores the episodes that the run begins with. It yields now and then."""


class TaskInput:
    """A user's file of tasks, or rows."""

    def __init__(self, tasks: Tasks, options: BatchOptions) -> None:
        _check_kind(tasks)
        self._tasks = tasks
        self._options = options
        self._path = Path(tasks) if isinstance(tasks, str | os.PathLike) else None
        self._all_name_a_model = True
        self.config: Json = {"prompt_template": options.prompt_template}
        self.attachments = attachments_folder(self._path) if self._path else Path()
        self._needs_prompt = True
        self._reader = self._reader_with(options.prompt_template)
        self.file = self._path if self._path and _can_be_read_again(self._path) else None

    def _read_for(self, agent: AgentSettings) -> None:
        self._needs_prompt = not agent.speaks_first
        self._reader = self._reader_with(self._options.prompt_template)

    def first_task(self, agent: AgentSettings) -> Json:
        self._read_for(agent)
        with naming(self._path):
            for row in self._read(self._rows(), []):
                return row.task
            raise UsageError("there are no tasks")

    def fill(self, store: StoreWriter, tasks: TaskList, agents: TaskAgents) -> Iterator[Row]:
        self._read_for(agents.agent)
        digest = self._digest()
        if tasks.reuse(digest):
            yield from map(self._with_file_name, tasks.with_field(FIELDS_WITH_NEEDS))
            return
        earlier = self._earlier_readers(store)
        with naming(self._path):
            rows = self._rows()
            for row in self._read(itertools.islice(rows, self._options.limit), earlier):
                with naming(row.place):
                    tasks.add(row)
                yield self._with_file_name(row)
            if not tasks.size:
                raise UsageError("there are no tasks")
            tasks.add_edited()
            self._refuse_a_model_column(store, agents)
            if self.file:
                tasks.note_beyond_limit(self._read_leniently(rows, earlier))
        # A picture may come from a file of its own, which the digest does not cover.
        has_pictures = any("messages" in row.task for row in tasks.with_field(["url"]))
        tasks.finish(None if has_pictures else digest)

    def seed(self, store: StoreWriter, scorers: Mapping[str, Scorer]) -> Iterator[None]:
        return iter(())

    def _with_file_name(self, row: Row) -> Row:
        return Row(row.task, f"{self._path}: {row.place}") if self._path else row

    def _rows(self) -> Rows:
        if isinstance(self._tasks, str | os.PathLike):
            return read_rows(Path(self._tasks), self._reader.columns, self._options.encoding)
        return numbered(self._tasks, "task")

    def _read(self, rows: Rows, earlier: list[TaskReader]) -> Iterator[Row]:
        for place, row in rows:
            with naming(place):
                task, made_id = self._reader.read(row)
            if "model" not in task or isinstance(row, ScenarioRow):
                self._all_name_a_model = False
            yield Row(task, place, made_id, _readings(row, earlier))

    def _read_leniently(self, rows: Rows, earlier: list[TaskReader]) -> Iterator[Row]:
        """A row beyond the limit is not run, so it need not make a task."""
        for numbered_row in rows:
            with contextlib.suppress(UsageError):
                yield from self._read(iter([numbered_row]), earlier)

    def _reader_with(self, template: str | None) -> TaskReader:
        fields = self._options.fields
        return TaskReader(fields, template, self.attachments, needs_prompt=self._needs_prompt)

    def _earlier_readers(self, store: StoreWriter) -> list[TaskReader]:
        """One for each other template that the run has had."""
        templates = dict.fromkeys(old["prompt_template"] for old in store.setting("configs"))
        readers = []
        for template in templates:
            if template != self._options.prompt_template:
                with contextlib.suppress(UsageError):
                    readers.append(self._reader_with(template))
        return readers

    def _refuse_a_model_column(self, store: StoreWriter, agents: TaskAgents) -> None:
        """A data set's column `model` often says which model wrote a row."""
        if not self._all_name_a_model or "model" in (self._options.fields or {}):
            return
        known = {*(self._options.models or ()), *(store.setting("models") or ())}
        own = agents.agent.model.name
        others = [name for name, model in agents.models.items() if model.name != own]
        if others and known.isdisjoint(agents.models):
            raise UsageError(
                f"every task has a field 'model', as in {others[0]!r}, and the batch was given "
                f"{own!r}. If the field is only data, pass --metadata-field model; to run each "
                "task on the model that it names, pass --model-field model. In Python, that is "
                "fields={'model': None} or fields={'model': 'model'}."
            )

    def _digest(self) -> str | None:
        """Of the task file and of how it is read, so that a resume need not parse it again."""
        if not (self.file and self.file.is_file()):
            return None
        options = self._options
        reading = [options.limit, options.fields, options.prompt_template, options.encoding]
        with self.file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr([self.file.suffix, reading]).encode())
        return digest.hexdigest()


def _readings(row: Any, readers: list[TaskReader]) -> list[Json]:
    tasks = []
    for reader in readers:
        with contextlib.suppress(UsageError):  # the row lacks a field of that template
            tasks.append(reader.read(row)[0])
    return tasks


def _can_be_read_again(path: Path) -> bool:
    return path.is_file() or path.is_dir()


def _check_kind(tasks: object) -> None:
    if isinstance(tasks, str | os.PathLike):
        if not os.path.exists(tasks):
            hint = "; for one prompt, pass a list of it, or use `run`" if " " in str(tasks) else ""
            raise UsageError(f"{tasks!s:.200}: no such file of tasks{hint}")
    elif isinstance(tasks, io.IOBase):
        raise UsageError("pass the task file's path, and not the open file")
    elif isinstance(tasks, Mapping) or hasattr(tasks, "iloc"):
        raise UsageError(
            "iterating this gives names, not rows; "
            "pass a list of rows, such as df.to_dict('records')"
        )
    elif not (isinstance(tasks, Iterable) or hasattr(tasks, "__getitem__")):
        raise UsageError(f"tasks must be a file's path, or rows, not {tasks!r:.80}")
