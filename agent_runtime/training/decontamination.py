"""Finds episodes that share a passage with a benchmark's prompts."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import runs_of, texts, words_of
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message
from agent_runtime.models.inputs import as_messages
from agent_runtime.scenarios.scenario import read_script
from agent_runtime.support.options import one_or_several
from agent_runtime.tasks.fields import TASK_FIELDS
from agent_runtime.tasks.files import read_rows
from agent_runtime.tasks.reader import TaskReader
from agent_runtime.tasks.scenario_files import scenario_files
from agent_runtime.training.options import DEFAULT_NGRAM, Overlap
from agent_runtime.training.samples import LeftOut

SHORTEST_RUN = 5  # a benchmark's prompt of fewer words counts only as a whole message

_ASKING = ("prompt", "messages", "script")


class Benchmarks:
    """The runs of words in the prompts of the files of `--decontaminate`."""

    def __init__(self, options: Overlap) -> None:
        self.digests: dict[str, str] = {}
        self._length = options.ngram or DEFAULT_NGRAM
        self._shortest = min(self._length, SHORTEST_RUN)
        self._places: dict[int, str] = {}  # by the hash of a run of words
        self._lengths: dict[int, set[int]] = {}  # of the runs, by the hash of their first words
        fields: dict[str, str | None] = {name: None for name in TASK_FIELDS if name not in _ASKING}
        if options.prompt_field:
            fields["prompt"] = options.prompt_field
        self._reader = TaskReader(fields)
        for file in one_or_several(options.decontaminate or ()):
            self._add_file(file, options.encoding)

    def check(self, episode: Episode) -> None:
        """Raises LeftOut if the episode or one of its sub-agents shares a run with a benchmark."""
        for each in episode.walk() if self._places else ():
            self._check_messages(each.messages)

    def _check_messages(self, messages: list[Message]) -> None:
        for number, message in enumerate(messages, 1):
            for words in map(words_of, texts(message)):
                for run in self._candidates(words, whole=message.role == "user"):
                    if place := self._places.get(hash(run)):
                        detail = f"message {number} shares {' '.join(run)!r} with {place}"
                        raise LeftOut("contaminated", detail)

    def _add_file(self, file: str, encoding: str | None) -> None:
        path = Path(file)
        if not path.exists():
            raise UsageError(f"--decontaminate {file}: no such file")
        place = ""
        try:
            for place, row in read_rows(path, self._reader.columns, encoding):
                for prompt in self._prompts(row, place):
                    self._add_prompt(prompt, f"{file}, {place}")
        except UsageError as error:
            raise UsageError(f"{file}: {error}") from None
        if not place:
            raise UsageError(f"{file} holds no prompts")
        parts = scenario_files(path) if path.is_dir() else [path]
        self.digests[file] = hashlib.sha256(b"".join(map(Path.read_bytes, parts))).hexdigest()

    def _prompts(self, row: Any, place: str) -> list[str]:
        """All that a row's user says."""
        try:
            task, _ = self._reader.read(row)
            given = task.get("prompt") or task["messages"]
            # BFCL has a list of messages for each turn.
            has_turns = all(isinstance(turn, list) for turn in given)
            turns = given if has_turns else [given]
            messages = [message for turn in turns if turn for message in as_messages(turn)]
            scripted = read_script(task).user
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        prompts = [message.text for message in messages if message.role == "user"]
        return prompts + scripted if isinstance(scripted, list) else prompts

    def _add_prompt(self, prompt: str, place: str) -> None:
        words = words_of(prompt)
        for run in runs_of(words, min(len(words), self._length)):
            self._places.setdefault(hash(run), place)
            self._lengths.setdefault(hash(run[: self._shortest]), set()).add(len(run))

    def _candidates(self, words: list[str], *, whole: bool) -> Iterator[tuple[str, ...]]:
        if whole and len(words) < self._shortest:
            yield tuple(words)
        openings = map(hash, runs_of(words, self._shortest))
        for start, lengths in enumerate(map(self._lengths.get, openings)):
            if lengths:
                yield from (tuple(words[start : start + length]) for length in lengths)
