"""Scoring a stored run."""

import asyncio
import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from agent_runtime.errors import StoreError, UsageError
from agent_runtime.runs.batch_options import ScoreOptions
from agent_runtime.runs.label_proposals import Proposal
from agent_runtime.runs.progress import GRACE_SECONDS, Progress, Stop, Tally, over_cap, reporting
from agent_runtime.runs.run import BatchStopped, Run, RunLike
from agent_runtime.runs.scorer_settings import ScorerSettings
from agent_runtime.runs.scoring import Scoring
from agent_runtime.runs.scoring_scope import Scope, numbers_of
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.runs.task_list import naming
from agent_runtime.runs.workers.tuning import allow_open_files
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.judge import Judge
from agent_runtime.scorers.labels import Labels
from agent_runtime.scorers.loading import Scorers, load_scorers
from agent_runtime.store.report_queries import task as stored_task
from agent_runtime.store.score_table import Finished, ScoreTable
from agent_runtime.store.writer import StoreWriter
from agent_runtime.support.concurrency import run_sync

_HARMLESS_AT_THE_END = ("interrupted", "max_run_cost")


@with_keywords_of(ScoreOptions)
async def score_run(run: RunLike, score: Scorers, **options: Any) -> Run:
    """Gives each finished episode of a stored run the scores that it lacks, and returns the `Run`.

    `run` is a `Run` or its folder, and `score` is what `run_batch` takes under that name. The agent
    is not run. `where`, `filter` and `sample` choose the episodes, as in `where="score < 1"`.

    A scorer's error is stored like a score. Raises `BatchStopped` if scoring stops with episodes
    left, and the same call again resumes.
    """
    with contextlib.closing(ScoreJob(run, score, ScoreOptions.read(options, "score_run"))) as job:
        for _ in job.load():
            pass
        return await job.run()


@with_keywords_of(ScoreOptions)
def score_run_sync(run: RunLike, score: Scorers, **options: Any) -> Run:
    """Does what `score_run` does, for code that is not async."""
    return run_sync(score_run(run, score, **options))


class ScoreJob:
    """It writes only scores, so a batch or the gateway may add to the run meanwhile."""

    def __init__(self, run: RunLike, score: Scorers, options: ScoreOptions) -> None:
        self._run = Run(run)
        self._options = options
        self._scorers = load_scorers(score)
        if not self._scorers:
            raise UsageError("choose a scorer, such as 'exact'")
        self._resources = contextlib.ExitStack()
        self._ended = asyncio.Event()
        self._is_running = False
        self._stopped: Stop | None = None
        self.proposed: dict[str, Labels] = {}  # by the name of the judge

    def close(self) -> None:
        self._resources.close()

    def load(self) -> Iterator[None]:
        options = self._options
        allow_open_files(options.concurrency)
        self._store = StoreWriter(self._run.folder, lock=False)
        self._resources.callback(self._store.close)
        self._settings = ScorerSettings(self._store, self._scorers)
        self._resources.enter_context(self._settings.lock())
        capped = options.max_run_cost not in (None, math.inf)
        self.scope = Scope(self._store, options)
        self._check_criteria()
        with self._store.transaction():
            self._settings.accept(
                capped=capped, rescore=options.rescore, resume=not options.limit, is_batch=False
            )
            if self.scope.is_narrowed:
                self._settings.require_all_replaced(numbers_of(self.scope.episodes))
        yield

    def _check_criteria(self) -> None:
        """Refuses criteria that cannot be read, before any is paid for."""
        for judge in self._scorers.values():
            if isinstance(judge, Judge) and judge.criteria_field:
                for number in sorted({episode.task for episode in self.scope.episodes}):
                    task = stored_task(self._store, number)
                    with naming(f"the task {task['id']!r}"):
                        judge.criteria_for(task)

    def interrupt(self) -> bool:
        if self._is_running:
            self._stop("interrupted", "interrupted")
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._ended.set)
        return self._is_running

    async def run(self) -> Run:
        try:
            await self._settings.renew_outdated(self._options)
            await self._propose_labels()
            await self._score(self._scorers, self._settings.rescored, self.scope.episodes)
            kept = self._publish()
        except StoreError as error:
            raise BatchStopped(str(error), "store", self._run) from None
        stop = self._stopped
        came_too_late = not self._scoring.left and stop and stop.reason in _HARMLESS_AT_THE_END
        if stop and not came_too_late:
            raise BatchStopped(f"{stop.message}{kept}", stop.reason, self._run)
        if kept:
            first = self._scoring.first_error
            message = f"scorer errors: {self._scoring.errors:,}. The first: {first}{kept}"
            raise BatchStopped(message, "scorer", self._run)
        return self._run

    async def _propose_labels(self) -> None:
        """Gives each judge that has no labels yet those that it proposes, or has proposed."""
        for name, judge in list(self._scorers.items()):
            if not (isinstance(judge, Judge) and judge.sample_for_labels and self.scope.episodes):
                continue
            proposal = Proposal(self._store, name, judge)
            if not proposal.labels:
                sample = self.scope.sample(judge.sample_for_labels)
                notes = proposal.notes_name
                await self._score({notes: judge.taking_notes()}, {notes}, sample)
                if stop := self._stopped or await proposal.sort_notes(sample):
                    raise BatchStopped(stop.message, stop.reason, self._run)
            self.proposed[name] = proposal.labels
            self._scorers[name] = judge.with_labels(proposal.labels)

    async def _score(
        self, scorers: Mapping[str, Scorer], rescored: Collection[str], episodes: list[Finished]
    ) -> None:
        store = self._store
        scoring = Scoring(store, scorers, self._options, rescored)
        wanted = numbers_of(episodes)
        backlog = [ended for ended in scoring.backlog() if ended.number in wanted]
        self._tally = Tally(len(wanted), len(wanted) - len(backlog), store.cost())
        self._ended.clear()
        self._scoring = scoring
        self._is_running = True

        store.on_failure = self._store_failed
        scoring.on_cost = self._spend
        scoring.on_stop = self._stop
        scoring.on_idle = self._ended.set
        scoring.add(backlog)
        if self._stopped:  # while labels were being proposed
            scoring.drain()
        self._check_cost()
        try:
            async with reporting(self._progress, self._options.on_progress):
                if scoring.is_busy:
                    await self._ended.wait()
        finally:
            await scoring.close()

    def _publish(self) -> str:
        """Ends the rescoring of each name that is ready. Returns what to say of the others."""
        rescored = self._settings.rescored
        if not rescored:
            return ""
        finished = set(filter(self._is_rescored, rescored))
        self._settings.publish(rescored, finished=finished)
        names = ", ".join(map(repr, sorted(rescored - finished)))
        return f"\nThe old scores of {names} stay until the new ones are there." if names else ""

    def _is_rescored(self, name: str) -> bool:
        if self._scoring.left or name in self._scoring.in_doubt:
            return False
        return ScoreTable(self._store, name, new=True).has_verdicts() or not self._scoring.errors

    def _progress(self) -> Progress:
        scoring = self._scoring
        self._tally.done = self._tally.total - scoring.left
        return self._tally.progress(
            running=0, score_errors=scoring.errors, first_score_error=scoring.first_error
        )

    def _spend(self, dollars: float) -> None:
        self._tally.spend(dollars)
        self._check_cost()

    def _check_cost(self) -> None:
        if message := over_cap(self._tally.cost, self._options.max_run_cost):
            self._stop("max_run_cost", message)

    def _stop(self, reason: str, message: str) -> None:
        self._stopped = self._stopped or Stop(reason, message)
        self._scoring.drain()

    def _store_failed(self, error: StoreError) -> None:
        self._stop("store", str(error))
        self._ended.set()
