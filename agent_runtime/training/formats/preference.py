"""`preference`: chosen and rejected continuations of one prompt, from a task's scored rollouts."""

import itertools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import said
from agent_runtime.messages import Json, Message
from agent_runtime.training.cleaning import Cleaner
from agent_runtime.training.columns import with_columns
from agent_runtime.training.conversations import Conversations
from agent_runtime.training.duplicates import Duplicates
from agent_runtime.training.formats.base import (
    FILTERS,
    NOT_AMONG_THE_BEST,
    ExportFormat,
    task_id,
)
from agent_runtime.training.formats.turns import STUDENT_OPTIONS, TEMPLATE_OPTIONS, TEXT_OPTIONS
from agent_runtime.training.masks import masked_replies
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.outcomes import Measures, Omitted, Rollout, Written
from agent_runtime.training.reasoning import reasoning_mark
from agent_runtime.training.ruler import Ruler
from agent_runtime.training.samples import Counts, LeftOut, Refused, Sample, samples_of

_OWN_OPTIONS = {"best", "min_margin", "first_turn", "string_arguments"}
_ROUNDING = 1e-12  # 0.3 - 0.1 is a margin of 0.2


class Preference(ExportFormat):
    name = "preference"
    takes = FILTERS | TEXT_OPTIONS | STUDENT_OPTIONS | TEMPLATE_OPTIONS | _OWN_OPTIONS
    needs_own_score = True

    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options)
        self._conversations = Conversations(options)
        self._ruler = Ruler(options, self._conversations)
        self._cleaner = Cleaner(options, self._ruler.special_tokens)

    @property
    def wants_best_first(self) -> bool:
        return False  # a task's rollouts must come together, apart from those of its forks

    def needs_score(self, run_has_scores: bool) -> bool:
        return True

    def student(self) -> Json | None:
        return self._conversations.student()

    def hint_if_empty(self) -> str:
        if self.options.min_score is None:
            return ""
        return "--min-score also holds for a pair's rejected side"

    def write(
        self, rollouts: Iterable[Rollout], duplicates: Duplicates
    ) -> Iterator[Written | Omitted]:
        kept = 0
        for _, of_task in itertools.groupby(rollouts, lambda rollout: rollout.task):
            distinct = []
            for rollout in of_task:
                try:
                    duplicates.keep(rollout.episode, duplicates.check(rollout.episode))
                    distinct.append(rollout)
                except LeftOut as why:
                    yield Omitted(rollout.origin, why)
            for pair in self._pairs(distinct):
                if isinstance(pair, Omitted):
                    yield pair
                elif kept == self.options.best:
                    for origin in pair.origins:
                        yield Omitted(origin, LeftOut(NOT_AMONG_THE_BEST))
                else:
                    kept += 1
                    yield pair

    def _pairs(self, rollouts: list[Rollout]) -> Iterator[Written | Omitted]:
        """The best with the worst, then the next two, and so on."""
        waiting = sorted(rollouts, key=lambda rollout: -_score(rollout))
        while waiting:
            yield self._pair_with_worst(waiting.pop(0), waiting)

    def _pair_with_worst(self, chosen: Rollout, waiting: list[Rollout]) -> Written | Omitted:
        """Takes the rejected rollout out of `waiting`."""
        why = LeftOut("no selected rollout with another score to pair it with")
        for rejected in reversed(waiting):
            margin = _score(chosen) - _score(rejected)
            if margin == 0 or margin < (self.options.min_margin or 0) - _ROUNDING:
                continue
            try:
                written = self._written(chosen, rejected)
            except LeftOut as fault:
                why = fault.within(f"against episode {rejected.episode.id}")
                continue
            waiting.remove(rejected)
            return written
        return Omitted(chosen.origin, why)

    def _written(self, chosen: Rollout, rejected: Rollout) -> Written:
        good = chosen.episode
        bad = rejected.episode
        counts = Counts()
        split = self._first_difference(good, bad)
        better = self._side(good, split, counts)
        worse = self._side(bad, split, counts)
        if _prompt(better) != _prompt(worse) or better.tools != worse.tools:
            detail = f"the two were shown different prompts for message {split + 1}"
            raise Refused("history was rewritten", detail)
        self._check_chosen(good, better)
        replies = [good.messages[index] for index in _indices(better)]
        replies += [bad.messages[index] for index in _indices(worse)]
        row = {
            "task": task_id(good),
            "chosen_episode": good.id,
            "rejected_episode": bad.id,
            "chosen_score": _score(chosen),
            "rejected_score": _score(rejected),
            "reasoning": reasoning_mark(replies, counts, dropped=self.options.drop_reasoning),
            **self._messages(better, worse, counts),
            **self._conversations.tools_column(better),
        }
        measures = Measures(self._ruler.sizes(better))
        measures.add_turns(better.messages[place] for place in better.trained)
        columns = chosen.columns | {f"rejected_{name}": v for name, v in rejected.columns.items()}
        origins = [chosen.origin, rejected.origin]
        return Written(origins, [with_columns(row, columns)], counts, measures)

    def _first_difference(self, good: Episode, bad: Episode) -> int:
        for index, (ours, theirs) in enumerate(zip(good.messages, bad.messages, strict=False)):
            if self._as_written(ours) != self._as_written(theirs):
                if ours.turn and theirs.turn:
                    return index
                break
        raise LeftOut("the pair is equal, or first differs outside the model's turns")

    def _as_written(self, message: Message) -> object:
        return said(replace(message, reasoning="") if self.options.drop_reasoning else message)

    def _side(self, episode: Episode, split: int, counts: Counts) -> Sample:
        turns = [split]
        if not self.options.first_turn:
            turns = [n for n in range(split, len(episode.messages)) if episode.messages[n].turn]
        sample, *more = samples_of(episode, turns)
        if more:
            detail = f"after message {split + 1}; without --no-first-turn the pair would be kept"
            raise Refused("history was rewritten", detail)
        return self._cleaner.clean(sample.to_last_trained(), counts)

    def _check_chosen(self, episode: Episode, sample: Sample) -> None:
        masked = masked_replies(episode, self.options)
        for index in _indices(sample):
            if masked[index]:
                detail = f"message {index + 1}: {masked[index]}"
                raise LeftOut("a masked turn cannot be chosen", detail)

    def _messages(self, better: Sample, worse: Sample, counts: Counts) -> Json:
        lines = self._conversations.lines(better)
        # A rejected turn need not read back: its flaw may be the lesson.
        others = self._conversations.lines(replace(worse, trained=[]))
        if not self._conversations.has_dialect and _has_unusable_call(worse):
            detail = "the rejected side has one, which only --dialect can write"
            raise Refused("unusable call", detail)
        start = [line.trained for line in lines].index(True)
        given = sum(line.trained is None for line in lines[start:] + others[start:])
        counts += {"results and user messages inside chosen or rejected": given}
        return {
            "prompt": [line.data for line in lines[:start]],
            "chosen": [line.data for line in lines[start:]],
            "rejected": [line.data for line in others[start:]],
        }


def _score(rollout: Rollout) -> float:
    return rollout.score or 0.0


def _indices(sample: Sample) -> list[int]:
    """Where the sample's trained turns stand in its episode."""
    return [place + sample.skipped for place in sample.trained]


def _prompt(sample: Sample) -> list[object]:
    return [said(message) for message in sample.messages[: sample.trained[0]]]


def _has_unusable_call(sample: Sample) -> bool:
    side = sample.messages[sample.trained[0] :]
    return any(call.arguments is None for message in side for call in message.tool_calls)
