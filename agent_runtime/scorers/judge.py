"""A model as a scorer."""

import copy
from collections.abc import Sequence
from typing import Self, Unpack

import msgspec
from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Criterion, Score
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, to_plain
from agent_runtime.models.model import Model, as_model
from agent_runtime.models.variants import without_fallbacks
from agent_runtime.scorers import criteria, labels
from agent_runtime.scorers.answer_file import answer_in_file
from agent_runtime.scorers.answer_verdicts import RUBRIC, grade_answer
from agent_runtime.scorers.criteria_reading import criteria_of
from agent_runtime.scorers.judge_options import JudgeOptions, checked_options
from agent_runtime.scorers.judge_requests import Asker, Draft, Material, UnreadableError
from agent_runtime.scorers.judge_transcript import Passage, Transcript
from agent_runtime.scorers.targets import task_of
from agent_runtime.tasks.values import Task

NEEDS_A_STORED_RUN = (
    "labels are proposed from stored episodes; use `score` or score_run after the batch"
)

_DEFAULT_RUBRICS = {
    "propose_labels": labels.TO_EXPLAIN,
    "labels": labels.TO_CHOOSE,
    "criteria": criteria.TO_CHECK,
    "criteria_field": criteria.TO_CHECK,
}


class Judge:
    """A scorer that asks a model about an episode. Pass it as `score` to a batch or to `score_run`.

    By default it grades the answer against the task's target, from 0 to 1. With `labels` or
    `propose_labels` it gives a label, and with `criteria` or `criteria_field` a verdict on each
    criterion. The model's fallbacks are never asked. `await judge(episode)` gives the `Score`.
    Raises `UsageError` if the options clash or a file cannot be read.
    """

    def __init__(self, model: Model | str, **options: Unpack[JudgeOptions]) -> None:
        self._options = checked_options(options)
        self._model = without_fallbacks(as_model(model))

    @property
    def model(self) -> Model:
        """The model that is asked, without its fallbacks."""
        return self._model

    @property
    def rubric(self) -> str:
        """The text of the judge's instructions, whether yours or the default."""
        defaults = (text for name, text in _DEFAULT_RUBRICS.items() if name in self._options)
        return str(self._options.get("rubric") or next(defaults, RUBRIC))

    @property
    def transcript(self) -> bool:
        """Whether the judge is shown the whole episode."""
        return "transcript" in self._options

    def __fingerprint__(self) -> Json:
        """What shapes the verdicts. It holds no key and no address."""
        setup: Json = to_plain(self.model.live.setup().to_dict(with_tools=False))
        options: Json = to_plain(self._options)
        options.pop("context_window", None)  # so that it can be set once a transcript is too long
        return setup | options | {"rubric": self.rubric, "transcript": self.transcript}

    async def __call__(self, episode: Episode) -> Score:
        return await self.grade(episode, Draft())

    async def grade(self, episode: Episode, draft: Draft) -> Score:
        """Internal. Goes on from the draft, and keeps in it what has been paid for."""
        asker = self._asker(draft)
        try:
            score = await self._grade(episode, asker)
        except UnreadableError as error:
            score = draft.failed(str(error), unreadable=True)
        explanation = score.explanation or asker.last_explanation
        return replace(score, explanation=explanation, usage=draft.usage)

    def criteria_for(self, task: Task) -> list[Criterion]:
        """Internal. Raises UsageError if the task's criteria are missing or cannot be read."""
        field = self.criteria_field
        own = criteria_of(task, field) if field else []
        found = [*own, *self._options.get("criteria", ())]
        if field and not found:
            fields = ", ".join(task.get("metadata") or ()) or "none"
            raise UsageError(
                f"the task has no criteria in {field!r} (its other fields: {fields:.300})"
            )
        return found

    @property
    def criteria_field(self) -> str | None:
        """Internal. The field in which each task brings its criteria."""
        return self._options.get("criteria_field")

    @property
    def sample_for_labels(self) -> int | None:
        """Internal. How many episodes the labels must be proposed from, if there are none yet."""
        return None if "labels" in self._options else self._options.get("propose_labels")

    async def propose(self, notes: Sequence[str], draft: Draft) -> labels.Labels:
        """Internal. Sorts the notes on a sample into labels."""
        return await labels.propose(self._asker(draft), notes)

    def with_labels(self, proposed: labels.Labels) -> Self:
        """Internal. The judge that gives the labels which were proposed."""
        return self._with(labels=proposed)

    def taking_notes(self) -> Self:
        """Internal. The judge that describes each episode of the sample in its explanation."""
        return self._with(takes_notes=True)

    def _with(self, **options: object) -> Self:
        judge = copy.copy(self)
        vars(judge).update(_options=self._options | options)
        return judge

    def _asker(self, draft: Draft) -> Asker:
        return Asker(self.model, self.rubric, self._options.get("context_window"), draft)

    async def _grade(self, episode: Episode, asker: Asker) -> Score:
        task = task_of(episode)
        if task.get("target") is None and self.rubric == RUBRIC:
            raise UsageError("the task has no target, which the default rubric needs")
        file = self._options.get("answer_file")
        answer = await answer_in_file(episode, file) if file else episode.answer
        if self._options.keys() & {"labels", "propose_labels"}:
            return await self._label(episode, (answer or "") if file else None, asker)
        to_check = self.criteria_for(task)
        if not answer and (file or not self.transcript):
            lack = f"left no readable text in {file}" if file else "gave no answer"
            return criteria.unanswered(to_check, f"The episode {lack}, so the judge was not asked.")
        texts = {"task": _asked(episode), "reference": _reference(task), "answer": answer or ""}
        passages = self._transcript(episode).passages if self.transcript else ()
        material = Material(texts, passages, task=_asked(episode))
        if to_check:
            return await criteria.check_criteria(asker, to_check, material)
        return await grade_answer(asker, self.rubric, material)

    async def _label(self, episode: Episode, answer: str | None, asker: Asker) -> Score:
        transcript = self._transcript(episode)
        texts = {"reference": _reference(task_of(episode)), "answer": answer}
        material = Material(texts, transcript.passages, task=_asked(episode))
        if "takes_notes" in self._options:
            return await labels.describe(asker, self.rubric, material)
        if "labels" not in self._options:
            raise UsageError(NEEDS_A_STORED_RUN)
        listed = self._options["labels"]
        return await labels.choose_label(asker, self.rubric, listed, material, transcript.turns)

    def _transcript(self, episode: Episode) -> Transcript:
        return Transcript(episode, self._options.get("max_message_chars"))


def _reference(task: Task) -> str | None:
    target = task.get("target")
    return target if isinstance(target, str | None) else msgspec.json.encode(target).decode()


def _asked(episode: Episode) -> str:
    """The user's messages, and any replies that the task itself brought, which they refer to."""
    spoken = [m for m in episode.messages if m.role in ("user", "assistant") and not m.injected]
    given = [message for message in spoken if not message.turn]
    if all(message.role == "user" for message in given):
        return "\n\n".join(message.text for message in given)
    return "\n".join(str(Passage(message.role, message.text)) for message in given)
