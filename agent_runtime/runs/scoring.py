"""Scores stored episodes, for a batch as they end and for `score` afterwards."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.returned_scores import as_score
from agent_runtime.episodes.scores import Score, given_by
from agent_runtime.errors import StoreError
from agent_runtime.messages import Usage
from agent_runtime.runs.batch_options import JobOptions
from agent_runtime.runs.scorer_calls import Outcome, ScorerCall
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.criteria import lacking
from agent_runtime.scorers.judge_requests import Draft
from agent_runtime.store.records import FINISHED
from agent_runtime.store.score_table import ScoreTable
from agent_runtime.store.writer import Ended, StoreWriter
from agent_runtime.support.concurrency import cancel_and_wait


def _nothing(*_: object) -> None:
    pass


class Scoring:
    """Stores each score as it comes. A stored score that is an error is tried again.

    The scores of the `rescored` names go beside the old ones. Its owner sets the `on_` functions.
    """

    def __init__(
        self,
        store: StoreWriter,
        scorers: Mapping[str, Scorer],
        options: JobOptions,
        rescored: Collection[str] = (),
    ) -> None:
        self._store = store
        self._concurrency = options.concurrency
        self._tables: dict[str, ScoreTable] = {}
        self._calls: dict[str, ScorerCall] = {}
        for name, scorer in scorers.items():
            self._tables[name] = ScoreTable(store, name, new=name in rescored)
            has_judged = self._tables[name].has_verdicts(from_a_model=True)
            self._calls[name] = ScorerCall(
                name, scorer, options.score_timeout, has_judged=has_judged
            )

        self._waiting: deque[Ended] = deque()
        self._unreleased: deque[Ended] = deque()
        self._scored: set[Ended] = set()
        self._working: set[asyncio.Task[None]] = set()
        self.is_draining = False
        self._closed = False

        self.left = 0
        self.errors = 0
        self.first_error: str | None = None
        self.in_doubt: set[str] = set()  # rescored names with an error that may not come again

        self.on_cost: Callable[[float], object] = _nothing
        self.on_scored: Callable[[int], object] = _nothing
        self.on_released: Callable[[list[Ended]], object] = _nothing  # in the order of `add`
        self.on_stop: Callable[[str, str], object] = _nothing
        self.on_idle: Callable[[], object] = _nothing

    def backlog(self, *, before: float = math.inf) -> list[Ended]:
        """The finished episodes that lack a score, of the tasks before a position."""
        return sorted({ended for table in self._tables.values() for ended in table.lacking(before)})

    @property
    def is_busy(self) -> bool:
        return bool(self._working)

    def add(self, finished: Iterable[Ended]) -> None:
        if not self._calls:
            finished = list(finished)
            for ended in finished:
                self.on_scored(ended.number)
            self.on_released(finished)
            return
        for ended in finished:
            self._waiting.append(ended)
            self._unreleased.append(ended)
            self.left += 1
            if len(self._working) < self._concurrency and not self._closed:
                self._working.add(asyncio.create_task(self._work()))

    async def score_all(self) -> None:
        """Scores the whole backlog, for an owner that has nothing else to do."""
        done = asyncio.Event()
        self._store.on_failure = lambda error: done.set()
        self.on_idle = done.set
        self.add(self.backlog())
        try:
            if self.is_busy:
                await done.wait()
        finally:
            await self.close()

    def drain(self) -> None:
        """Leaves the backlog, and asks no judge. Episodes that end later get their other scores."""
        if not self.is_draining:
            self.is_draining = True
            self._waiting.clear()

    async def close(self) -> None:
        self._closed = True
        await cancel_and_wait(*self._working)
        self._store.flush()

    async def _work(self) -> None:
        try:
            while self._waiting:
                await self._score(self._waiting.popleft())
        except StoreError as error:
            self._store.on_failure(error)
        finally:
            self._working.discard(asyncio.current_task())
            if not self._working:
                self.on_idle()

    async def _score(self, ended: Ended) -> None:
        episode = self._store.episode_unless_deleted(ended.number)
        # A conversation may have gone on since it was listed.
        if episode and episode.status in FINISHED and not await self._give_scores(ended, episode):
            return
        await self._store.committed()
        self.left -= 1
        self.on_scored(ended.number)
        self._release(ended)

    async def _give_scores(self, ended: Ended, episode: Episode) -> bool:
        """False if some are left for later."""
        for name, call in self._calls.items():
            table = self._tables[name]
            old = given_by([name], episode.score_details)
            earlier = table.get(ended.number) if table.is_new else old
            if _is_verdict(earlier):
                continue
            if self.is_draining and call.is_judge:
                return False
            saver = _DraftSaver(self, table, ended, name, earlier)
            draft = Draft(earlier[name].criteria if name in earlier else (), save=saver.save)
            outcome = await call.ask(episode, draft)
            if draft.was_stopped:
                return False
            others = {key: score for key, score in episode.score_details.items() if key not in old}
            if taken := outcome.scores.keys() & others.keys():
                self.on_stop("scorer", _clash(min(taken), name, others))
                return False
            if table.is_new and _leaves_doubt(outcome, earlier, old):
                self.in_doubt.add(name)
            scores = _with_earlier_usage(outcome.scores, earlier)
            episode.progress.score_details = others | scores
            table.put(ended, scores, replaces=bool(earlier))
            saver.spend(outcome.scores.values())
            self._report(name, episode, outcome)
        return True

    def _report(self, name: str, episode: Episode, outcome: Outcome) -> None:
        if error := next((score.error for score in outcome.scores.values() if score.error), None):
            self.errors += 1
            task = (episode.task or {}).get("id")
            self.first_error = self.first_error or f"{name}, task {task}: {error}"
        if outcome.stop:
            self.on_stop(*outcome.stop)

    def _release(self, ended: Ended) -> None:
        self._scored.add(ended)
        released = []
        while self._unreleased and self._unreleased[0] in self._scored:
            released.append(self._unreleased.popleft())
            self._scored.remove(released[-1])
        self.on_released(released)


@dataclass
class _DraftSaver:
    """Stores a judge's verdicts on one episode as they come, and reports each cost once."""

    scoring: Scoring
    table: ScoreTable
    ended: Ended
    name: str
    earlier: Mapping[str, Score]
    reported_cost: float = 0.0

    def save(self, draft: Draft) -> bool:
        score = as_score(draft.failed(lacking(draft.criteria)))
        scores = _with_earlier_usage({self.name: score}, self.earlier)
        self.table.put(self.ended, scores, replaces=False)
        self.spend([score])
        return not self.scoring.is_draining

    def spend(self, scores: Iterable[Score]) -> None:
        cost = sum(score.usage.cost or 0.0 for score in scores if score.usage)
        if cost > self.reported_cost:
            self.scoring.on_cost(cost - self.reported_cost)
            self.reported_cost = cost


def _is_verdict(scores: Mapping[str, Score]) -> bool:
    return bool(scores) and not any(score.error for score in scores.values())


def _leaves_doubt(outcome: Outcome, earlier: Mapping[str, Score], old: Mapping[str, Score]) -> bool:
    """Whether an old verdict would give way to an error that another try might avoid."""
    if _is_verdict(outcome.scores) or not _is_verdict(old):
        return False
    return outcome.is_outage or not earlier


def _with_earlier_usage(scores: dict[str, Score], earlier: Mapping[str, Score]) -> dict[str, Score]:
    """An unreadable verdict was paid for too."""
    spent = [score.usage for score in earlier.values() if score.usage]
    if not spent:
        return scores
    name, first = next(iter(scores.items()))
    return scores | {name: replace(first, usage=sum(spent, first.usage or Usage()))}


def _clash(name: str, scorer: str, others: Mapping[str, Score]) -> str:
    other = others[name].scorer or name
    return f"both {other!r} and {scorer!r} give a score called {name!r}; rename one of them"
