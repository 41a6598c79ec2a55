"""The bases of the formats that train some of an episode's turns and mask the others."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import ClassVar

from agent_runtime.episodes.checksums import SCORE_CHECKSUM, score_checksum
from agent_runtime.episodes.episode import Episode
from agent_runtime.messages import Json
from agent_runtime.store.records import FINISHED
from agent_runtime.training.cleaning import Cleaner
from agent_runtime.training.columns import with_columns
from agent_runtime.training.formats.base import FILTERS, EpisodeFormat, task_id
from agent_runtime.training.masks import masked_replies
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.outcomes import Measures, Rollout, Size
from agent_runtime.training.reasoning import reasoning_mark
from agent_runtime.training.row_replies import replies_in
from agent_runtime.training.samples import Counts, LeftOut, Sample, samples_of, tools_of

TEXT_OPTIONS = frozenset({"inline_reasoning", "drop_reasoning", "escape_control_tokens", "mask"})
STUDENT_OPTIONS = frozenset({"dialect", "student"})
TEMPLATE_OPTIONS = frozenset({"chat_template", "tokenizer", "chat_template_kwargs"})
SAMPLE_OPTIONS = FILTERS | TEXT_OPTIONS | TEMPLATE_OPTIONS | {"best", "subagents"}


class TurnFormat(EpisodeFormat):
    """Chooses the turns to train, in an episode and in its sub-agents, and labels their rows."""

    score_column: ClassVar[str] = "score"
    writes_summaries: ClassVar[bool] = False

    @abstractmethod
    def conversation_rows(self, episode: Episode, trained: list[int], counts: Counts) -> list[Json]:
        """The rows that train the messages at these indices. Raises LeftOut."""

    @abstractmethod
    def sizes(self, episode: Episode, trained: list[int], rows: list[Json]) -> list[Size]:
        """Those of the rows that `conversation_rows` gave."""

    def masked(self, episode: Episode) -> dict[int, str | None]:
        """For the index of each reply, why it is not trained, or None if it is."""
        return masked_replies(episode, self.options)

    def rows(
        self, rollout: Rollout, shared: Collection[int], counts: Counts, measures: Measures
    ) -> list[Json]:
        labels = {"task": task_id(rollout.episode), self.score_column: rollout.score}
        rows = list(self._rows(rollout.episode, labels, shared, counts, measures))
        if not rows:
            raise LeftOut("no turn to train on", ", ".join(counts))
        for row in rows:
            if replies := replies_in(row):
                row[SCORE_CHECKSUM] = score_checksum(replies, {"score": rollout.score})
        return [with_columns(row, rollout.columns) for row in rows]

    def count_tokens(self, size: int, trained: int, counts: Counts) -> None:
        """For a row of token ids. Raises LeftOut if it is too long."""
        if size > (self.options.max_row_tokens or size):
            raise LeftOut("above --max-row-tokens", f"tokens: {size}")
        counts += {"tokens": size, "tokens trained": trained}

    def _rows(
        self,
        episode: Episode,
        labels: Json,
        shared: Collection[int],
        counts: Counts,
        measures: Measures,
    ) -> Iterator[Json]:
        trained = self._trained(episode, shared, counts)
        replies = [episode.messages[index] for index in trained]
        mark = reasoning_mark(replies, counts, dropped=self.options.drop_reasoning)
        rows = self.conversation_rows(episode, trained, counts)
        measures.sizes += self.sizes(episode, trained, rows)
        measures.add_turns(replies, with_reasoning=not self.options.drop_reasoning)
        for row in rows:
            yield {"episode": episode.id, **labels, "reasoning": mark, **row}
        summaries = sum(view.turn is not None for _, view in episode.progress.views)
        unstored = (0 if self.writes_summaries else summaries) + len(episode.progress.tool_turns)
        counts += {
            "episodes split into several rows": len(rows) > 1,
            "summaries and tools' own requests not written, as their prompts are not stored": (
                unstored
            ),
        }
        yield from self._subagent_rows(episode, labels, shared, counts, measures)

    def _subagent_rows(
        self,
        episode: Episode,
        labels: Json,
        shared: Collection[int],
        counts: Counts,
        measures: Measures,
    ) -> Iterator[Json]:
        elsewhere = {call.id for index in shared for call in episode.messages[index].tool_calls}
        for call_id, child in episode.subagents.items():
            if not self.options.subagents or child.status not in FINISHED or call_id in elsewhere:
                counts["sub-agents' conversations not written"] += 1
                continue
            try:
                yield from self._rows(child, labels, (), counts, measures)
            except LeftOut as why:
                raise why.within(f"sub-agent {child.id}") from None

    def _trained(self, episode: Episode, shared: Collection[int], counts: Counts) -> list[int]:
        trained = []
        for index, why in self.masked(episode).items():
            if why or index in shared:
                counts[f"turns masked: {why or 'shared with another rollout'}"] += 1
                continue
            counts["turns trained"] += 1
            trained.append(index)
            reply = episode.messages[index]
            offered = {tool.name for tool in tools_of(episode, reply)}
            if any(call.name not in offered for call in reply.tool_calls):
                counts["turns trained to call a tool that the prompt does not offer"] += 1
        return trained


class SampleFormat(TurnFormat):
    """A format that writes an episode's text, one sample at a time."""

    def __init__(self, options: ExportOptions, special_tokens: Collection[str] = ()) -> None:
        super().__init__(options)
        self.cleaner = Cleaner(options, special_tokens)

    @abstractmethod
    def sample_rows(self, sample: Sample, counts: Counts) -> list[Json]:
        """Raises LeftOut."""

    def conversation_rows(self, episode: Episode, trained: list[int], counts: Counts) -> list[Json]:
        samples = samples_of(episode, trained)
        return [row for sample in samples for row in self.sample_rows(sample, counts)]

    def text_to_last_trained(self, sample: Sample, counts: Counts, remedy: str = "") -> Sample:
        """The cleaned sample, for a format that holds no images and ends in a trained turn."""
        sample = self.cleaner.clean(sample.to_last_trained(), counts)
        sample.refuse_images(self.name, remedy)
        return sample
