"""Calls one scorer, whatever it does, and notices when asking it again is hopeless."""

import asyncio
import traceback
from pathlib import Path
from typing import NamedTuple

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.returned_scores import as_score, as_scores
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import REFUSALS_OF_ALL, REQUESTS_OWN_FAULT, AgentRuntimeError, ModelError
from agent_runtime.runs.progress import Stop
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.judge import Judge
from agent_runtime.scorers.judge_requests import Draft
from agent_runtime.store.records import error_text
from agent_runtime.support.concurrency import as_async

DEFAULT_TIMEOUT = 600.0
HOPELESS_ERRORS = 20


class Outcome(NamedTuple):
    scores: dict[str, Score]  # by name. A scorer's failure is one under the scorer's own.
    is_outage: bool = False  # so the error says nothing about the episode
    stop: Stop | None = None


class ScorerCall:
    """`has_judged` says whether a model has given a readable verdict for it in this run."""

    def __init__(
        self, name: str, scorer: Scorer, timeout: float | None, *, has_judged: bool
    ) -> None:
        self.is_judge = isinstance(scorer, Judge)
        self._name = name
        self._scorer = scorer
        self._call = as_async(scorer)
        # A judge may rightly wait long for its rate limit, and its requests time out by themselves.
        self._timeout = timeout or (None if self.is_judge else DEFAULT_TIMEOUT)
        self._has_judged = has_judged
        self._unreadable = 0
        self._outages_in_a_row = 0

    async def ask(self, episode: Episode, draft: Draft) -> Outcome:
        deadline = asyncio.timeout(None if self._timeout == float("inf") else self._timeout)
        try:
            async with deadline:
                scores = as_scores(
                    await self._verdict(episode, draft), self._name, episode.progress
                )
        except BaseException as error:  # pytest.fail, for one, raises no Exception
            if _is_for_the_caller(error):
                raise
            outcome = self._timed_out() if deadline.expired() else self._failed(error)
            paid_for = as_score(draft.failed(outcome.scores[self._name].error or ""))
            return outcome._replace(scores={self._name: paid_for})
        score = next(iter(scores.values()))  # a judge gives only one
        if score.usage or not self.is_judge:  # else the judge was not asked
            self._outages_in_a_row = 0
        return Outcome(scores, stop=self._note_verdict(score))

    async def _verdict(self, episode: Episode, draft: Draft) -> object:
        scorer = self._scorer
        if isinstance(scorer, Judge) and type(scorer).__call__ is Judge.__call__:
            return await scorer.grade(episode, draft)
        return await self._call(episode)

    def _note_verdict(self, score: Score) -> Stop | None:
        if score.usage and (score.criteria or not score.error):
            self._has_judged = True
        if self._has_judged or not (score.usage and score.unreadable):
            return None
        self._unreadable += 1
        if self._unreadable < HOPELESS_ERRORS:
            return None
        return Stop(
            "unreadable",
            f"the first {HOPELESS_ERRORS} verdicts of the scorer {self._name!r} are unreadable "
            f"({score.error}). Change its model, its rubric or its max_tokens.",
        )

    def _timed_out(self) -> Outcome:
        error = f"it gave no score in {self._timeout:g} s; to allow more, raise --score-timeout"
        return self._outage(error, Stop("timeout", f"the scorer {self._name!r} fails: {error}"))

    def _failed(self, error: BaseException) -> Outcome:
        text = error_text(error) + _place_in(self._scorer, error)
        if not isinstance(error, ModelError) or error.kind in REQUESTS_OWN_FAULT:
            return Outcome({self._name: Score(None, error=text)})
        stop = Stop(error.kind, f"the model of the scorer {self._name!r} fails: {error}")
        return self._outage(text, stop)

    def _outage(self, error: str, stop: Stop) -> Outcome:
        self._outages_in_a_row += 1
        is_hopeless = self._outages_in_a_row >= HOPELESS_ERRORS or stop.reason in REFUSALS_OF_ALL
        scores = {self._name: Score(None, error=error)}
        return Outcome(scores, is_outage=True, stop=stop if is_hopeless else None)


def _is_for_the_caller(error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return True
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _place_in(scorer: Scorer, error: BaseException) -> str:
    """The last line of the scorer's own file that an unplanned error passed through."""
    code = getattr(scorer, "__code__", None)
    if code is None or isinstance(error, AgentRuntimeError):
        return ""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return f" ({Path(code.co_filename).name}, line {lines[-1]})" if lines else ""
