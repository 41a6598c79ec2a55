"""`tasks`, `trl-tasks` and `verl-tasks`: the tasks of the selected episodes, to be run again."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message
from agent_runtime.models.inputs import as_messages
from agent_runtime.tasks.reader import TaskReader
from agent_runtime.training.adapters.common import WHOLE_TASK
from agent_runtime.training.answer_tasks import tasks_in_answer
from agent_runtime.training.columns import with_columns
from agent_runtime.training.conversations import Conversations
from agent_runtime.training.duplicates import Duplicates
from agent_runtime.training.formats.base import FILTERS, ExportFormat, turns_before_fork
from agent_runtime.training.formats.turns import TEMPLATE_OPTIONS
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.outcomes import Measures, Omitted, Rollout, Written
from agent_runtime.training.parquet import column_text, parquet_with
from agent_runtime.training.ruler import Ruler
from agent_runtime.training.samples import Counts, LeftOut, Refused, Sample


class Tasks(ExportFormat):
    name = "tasks"
    takes = FILTERS | TEMPLATE_OPTIONS | {"from_answers"}
    holds_one_score = False
    names_its_source = False  # a task may be in several runs

    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options)
        self._ruler = Ruler(options, Conversations(options))
        self._reader = TaskReader(needs_prompt=False)

    def row(self, task: Json, columns: Json) -> Json:
        """Raises Refused."""
        if columns:
            task = task | {"metadata": (task.get("metadata") or {}) | columns}
        self._check_reads_back(task)
        return task

    def write(
        self, rollouts: Iterable[Rollout], duplicates: Duplicates
    ) -> Iterator[Written | Omitted]:
        if self.options.from_answers:
            for rollout in rollouts:
                yield from self._written(iter([rollout]), duplicates)
            return
        for _, of_task in itertools.groupby(rollouts, lambda rollout: rollout.task):
            yield from self._written(of_task, duplicates)

    def _written(
        self, rollouts: Iterator[Rollout], duplicates: Duplicates
    ) -> Iterator[Written | Omitted]:
        first = next(rollouts)
        origins = [first.origin, *(rollout.origin for rollout in rollouts)]
        written = Written(origins, [], Counts(), Measures())
        try:
            tasks = self._tasks(first.episode)
            rows = [self.row(task, first.columns) for task in tasks]
            repeats = []
            for task, row in zip(tasks, rows, strict=True):
                try:
                    self._add(task, row, written, duplicates)
                except LeftOut as why:
                    written.counts[f"tasks not written: {why.reason}"] += 1
                    repeats.append(why)
            if not written.rows:
                raise repeats[0]
        except LeftOut as why:
            yield from (Omitted(origin, why) for origin in origins)
        else:
            yield written

    def _tasks(self, episode: Episode) -> list[Json]:
        if self.options.from_answers:
            return tasks_in_answer(episode)
        if turns_before_fork(episode):
            raise Refused("a fork", "its task would start again from the beginning")
        return [dict(episode.task or {})]

    def _add(self, task: Json, row: Json, written: Written, duplicates: Duplicates) -> None:
        asking = Episode(id=f"{written.origins[0].episode} (task {task['id']})")
        asking.messages.extend(prompt_of(task))
        if self.options.from_answers:
            duplicates.keep_once(task["id"])
        if asking.messages:
            duplicates.keep(asking, duplicates.check(asking))
        written.rows.append(row)
        written.measures.sizes += self._ruler.sizes(Sample(asking.messages, [], ()))
        label = "tasks with attachments, whose files must be copied beside this one"
        written.counts.update({label: 1} if task.get("files") else {})

    def _check_reads_back(self, task: Json) -> None:
        try:
            read, _ = self._reader.read(task)
        except UsageError as error:
            raise Refused("does not read back", f"`batch` would say: {error}") from None
        for name in {**task, **read}:
            if read.get(name) != task.get(name) and (read.get(name) or task.get(name)):
                raise Refused("does not read back", f"`batch` would read its {name} differently")


class TrlTasks(Tasks):
    name = "trl-tasks"

    def row(self, task: Json, columns: Json) -> Json:
        row = {
            "prompt": _text_prompt(task),
            "target": column_text(task.get("target")),
            "task": task["id"],
            WHOLE_TASK: column_text(super().row(task, {})),
        }
        return with_columns(row, columns)


def _verl_columns(arrow: Any) -> Json:
    text = arrow.string()
    return {
        "data_source": text,
        "prompt": arrow.list_(arrow.struct({"role": text, "content": text})),
        "reward_model": arrow.struct({"style": text, "ground_truth": text}),
        "extra_info": arrow.struct({"index": arrow.int64(), "task": text}),
        WHOLE_TASK: text,
    }


class VerlTasks(Tasks):
    name = "verl-tasks"
    file_kind = parquet_with(_verl_columns)

    def row(self, task: Json, columns: Json) -> Json:
        columns = dict(columns)
        index = int.from_bytes(hashlib.sha256(task["id"].encode()).digest()[:6])
        row = {
            "data_source": column_text(columns.pop("data_source", None)) or "agent_runtime",
            "prompt": _text_prompt(task),
            "reward_model": {"style": "rule", "ground_truth": column_text(task.get("target"))},
            "extra_info": {"index": index, "task": task["id"]},
            WHOLE_TASK: column_text(super().row(task, {})),
        }
        return with_columns(row, columns)


def prompt_of(task: Json) -> list[Message]:
    """It is empty where an environment opens the conversation."""
    given = task.get("prompt") or task.get("messages")
    system = [Message("system", task["system"])] if task.get("system") else []
    try:
        return [*system, *as_messages(given)] if given else []
    except UsageError as error:
        raise Refused("does not read back", f"its messages cannot be sent: {error}") from None


def _text_prompt(task: Json) -> list[Json]:
    messages = prompt_of(task)
    if any(message.media or message.tool_calls for message in messages):
        raise Refused("not a prompt of text", "it holds an image, a PDF or a call; use tasks")
    # Trainers apply a chat template to each prompt as they load it, so none can be empty.
    return [{"role": each.role, "content": each.text} for each in messages or [Message("user")]]
