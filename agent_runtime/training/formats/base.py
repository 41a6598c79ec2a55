"""What every export format defines, and the base of those that write each episode on its own."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import msgspec

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import said
from agent_runtime.messages import Json
from agent_runtime.training.duplicates import Duplicates
from agent_runtime.training.files import JSON_LINES, FileKind
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.outcomes import Measures, Omitted, Rollout, Size, Written
from agent_runtime.training.ruler import characters
from agent_runtime.training.samples import Counts, LeftOut

FILTERS = frozenset(
    {
        *("status", "keep_lost_state", "score", "min_score", "max_score"),
        *("min_turns", "max_turns", "max_chars", "max_tool_errors", "max_repairs"),
        *("dedupe", "near_duplicates"),
        *("decontaminate", "ngram", "prompt_field", "encoding"),
        *("validation", "validation_seed", "validation_by"),
        *("where", "filter", "rewrite"),
        *("cap", "weight", "shuffle", "seed", "column"),
    }
)
"""The options that every format takes, since they are applied before or after its work."""

NOT_AMONG_THE_BEST = "not among the --best"


class ExportFormat(ABC):
    """Turns the rollouts of one task at a time into rows. The constructor checks its options."""

    name: ClassVar[str]
    takes: ClassVar[frozenset[str]]  # the names of its options
    file_kind: FileKind = JSON_LINES
    is_training_data: ClassVar[bool] = True  # or else a record of all that happened
    holds_one_score: ClassVar[bool] = True
    needs_own_score: ClassVar[bool] = False  # whether a row is of no use without it
    holds_subagents: ClassVar[bool] = False  # even without the option
    names_its_source: ClassVar[bool] = True  # in an export of several runs
    trains_groups: ClassVar[bool] = False  # whether a task's rollouts must stay together

    def __init__(self, options: ExportOptions) -> None:
        self.options = options

    @abstractmethod
    def write(
        self, rollouts: Iterable[Rollout], duplicates: Duplicates
    ) -> Iterator[Written | Omitted]:
        """Accounts for each of the rollouts of one task and its forks."""

    @property
    def wants_best_first(self) -> bool:
        return bool(self.options.best)

    @property
    def unit(self) -> str:
        """What its rows are measured in."""
        return "tokens" if self.options.tokenizer else "characters"

    @property
    def writes_images(self) -> bool:
        """Whether each row has `images`, a list of `ImageFile`, which go into a folder."""
        return False

    def image_entry(self, path: str) -> object:
        """How that list names a file."""
        return path

    def needs_score(self, run_has_scores: bool) -> bool:
        """Whether an episode can be written only with a value for one chosen score."""
        return bool(self.options.best)

    def student(self) -> Json | None:
        """What the student must be run with, for its prompts to be those of the export."""
        return None

    def documents(self, files: Mapping[str, Path]) -> dict[Path, Json]:
        """Further JSON files that the trainer needs, given each split's file."""
        return {}

    def hint_if_empty(self) -> str:
        """The likely cause when no episode was kept, if the counts do not show it."""
        return ""


class EpisodeFormat(ExportFormat):
    """A format in which each row comes from one episode."""

    @abstractmethod
    def rows(
        self, rollout: Rollout, shared: Collection[int], counts: Counts, measures: Measures
    ) -> list[Json]:
        """`shared` are the indices of the turns that another rollout trains. Raises LeftOut.

        It adds to `counts` and `measures`, and depends on no other episode.
        """

    def write(
        self, rollouts: Iterable[Rollout], duplicates: Duplicates
    ) -> Iterator[Written | Omitted]:
        kept = 0
        written: set[bytes] = set()
        for rollout in rollouts:
            episode = rollout.episode
            counts = Counts()
            measures = Measures()
            try:
                if kept == self.options.best:
                    raise LeftOut(NOT_AMONG_THE_BEST)
                fingerprint = duplicates.check(episode)
                prefixes = _prefixes(episode) if rollout.has_relatives else {}
                shared = {index for index, prefix in prefixes.items() if prefix in written}
                rows = self.rows(rollout, shared, counts, measures)
            except LeftOut as why:
                yield Omitted(rollout.origin, why)
                continue
            duplicates.keep(episode, fingerprint)
            written.update(prefixes.values())
            kept += 1
            yield Written([rollout.origin], rows, counts, measures)


def measure_record(episode: Episode, measures: Measures) -> None:
    """For a format that holds the whole episode, and does not say what is trained."""
    messages = [message for each in episode.walk() for message in each.messages]
    measures.sizes.append(Size(sum(map(characters, messages)), 0))
    measures.add_turns(message for message in messages if message.turn)


def task_id(episode: Episode) -> str:
    return str((episode.task or {}).get("id"))


def turns_before_fork(episode: Episode) -> set[int]:
    """The indices of the turns that a fork took over from its source."""
    match episode.task:
        case {"metadata": {"fork": {"turn": int(turn)}}} if turn > 0:
            turns = [index for index, message in enumerate(episode.messages) if message.turn]
            return set(turns[: turn - 1])
    return set()


def _prefixes(episode: Episode) -> dict[int, bytes]:
    """A digest of the episode up to each turn that other episodes may hold too.

    Its timing tells a turn from one that only says the same.
    """
    copied = turns_before_fork(episode)
    digest = hashlib.sha256()
    prefixes = {}
    for index, message in enumerate(episode.messages):
        timing = message.turn and message.turn.timing
        digest.update(msgspec.json.encode([said(message), message.tool_call_id, timing]))
        if message.turn and (message.turn.timing or index in copied):
            prefixes[index] = digest.digest()
    return prefixes
