"""A batch from start to end: its settings, its tasks, its workers."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_runtime.agent.agent import Agent
from agent_runtime.environments.base import overrides
from agent_runtime.episodes.scores import ENVIRONMENT
from agent_runtime.errors import StoreError, UsageError
from agent_runtime.models.model import Model
from agent_runtime.runs.batch_options import BatchOptions, EpisodeOptions, SamplingOptions
from agent_runtime.runs.coordinator import Coordinator, RunLimits
from agent_runtime.runs.episode_queue import EpisodeQueue, InOrder
from agent_runtime.runs.leaks import Secrets
from agent_runtime.runs.progress import Tally, reporting
from agent_runtime.runs.provider_batch.checks import Lanes
from agent_runtime.runs.provider_batch.waiting import WaitingRoom
from agent_runtime.runs.quota import Goal, Quota
from agent_runtime.runs.replay import Recording
from agent_runtime.runs.run import BatchStopped, Run
from agent_runtime.runs.run_settings import RunSettings, policy_config, run_config
from agent_runtime.runs.scorer_settings import ScorerSettings
from agent_runtime.runs.scoring import Scoring
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.runs.task_agents import FIELDS_WITH_NEEDS, Folders, TaskAgents
from agent_runtime.runs.task_input import TaskInput, Tasks, TaskSource
from agent_runtime.runs.task_list import TaskList, naming
from agent_runtime.runs.workers.shipping import AgentSource
from agent_runtime.runs.workers.starting import start_workers
from agent_runtime.runs.workers.tuning import allow_open_files
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.loading import check_target, load_scorers
from agent_runtime.store import run_state
from agent_runtime.store.jsonl import JsonlFile
from agent_runtime.store.reader import WORKSPACES
from agent_runtime.store.task_table import TaskTable
from agent_runtime.store.writer import Ended, StoreWriter
from agent_runtime.support.concurrency import run_sync
from agent_runtime.support.options import described

_TASKS_PER_YIELD = 200
_EVERY_ROLLOUT = SamplingOptions()


@with_keywords_of(BatchOptions)
async def run_batch(agent: AgentSource | Model | str, tasks: Tasks, **options: Any) -> Run:
    """Runs an agent on every task, stores each step in the folder `out`, and returns the `Run`.

    `agent` is an `Agent`, a function that builds one, or just a model or its name. `tasks` is the
    path of a task file, or any iterable of prompts or dicts. The same call again resumes.

    An episode that fails is stored with the status `failed`, and raises nothing. Raises
    `UsageError` before any request if a task or an option is wrong, and `BatchStopped` if the batch
    stops with episodes left.
    """
    with contextlib.closing(_batch_of(agent, tasks, options)) as batch:
        for _ in batch.load():
            await asyncio.sleep(0)
        return await batch.run()


@with_keywords_of(BatchOptions)
def run_batch_sync(agent: AgentSource | Model | str, tasks: Tasks, **options: Any) -> Run:
    """Does what `run_batch` does, for code that is not async."""
    with contextlib.closing(_batch_of(agent, tasks, options)) as batch:
        for _ in batch.load():  # here, as the user's iterable may belong to this thread
            pass
        return run_sync(batch.run())


def _batch_of(agent: AgentSource | Model | str, tasks: Tasks, given: Any) -> "Batch":
    options = BatchOptions.read(given, "run_batch")
    return Batch(agent, TaskInput(tasks, options), options, options)


class Batch:
    """Call `load`, then `run`, then `close`."""

    def __init__(
        self,
        agent: AgentSource | Model | str,
        source: TaskSource,
        options: EpisodeOptions,
        sampling: SamplingOptions = _EVERY_ROLLOUT,
    ) -> None:
        self._agent_source = Agent(agent) if isinstance(agent, Model | str) else agent
        self._source = source
        self._folder = Path(options.out)
        self._options = options
        self._sampling = sampling
        self._jsonl_path = Path(options.jsonl) if options.jsonl else None
        self._jsonl: JsonlFile | None = None
        self._resources = contextlib.ExitStack()
        self._coordinator: Coordinator | None = None

        folders = Folders(source.attachments.absolute(), self._folder.absolute() / WORKSPACES)
        settings = _built(self._agent_source).settings
        self.agents = TaskAgents(settings, (options.models or {}).get, folders)
        self.agents.lost_state = options.lost_state
        self.agents.approvals = options.approvals
        self.agents.deps = options.deps
        self._scorers = load_scorers(options.score)
        self._lanes = Lanes(self.agents, is_wanted=sampling.provider_batch)
        if sampling.replay:
            self.agents.recording = Recording(Path(sampling.replay))
            self._resources.callback(self.agents.recording.close)

    def close(self) -> None:
        self._resources.close()

    # Loading

    def load(self) -> Iterator[None]:
        """Checks and stores the settings and every task, or else nothing. Yields now and then."""
        secrets = Secrets(self._source.file, self._folder, self._jsonl_path)
        self._check_tools(secrets)
        config = run_config(self.agents.agent) | self._source.config
        if self.agents.recording:
            config["replay"] = True
        if self.agents.approvals:
            config["approvals"] = policy_config(self.agents.approvals)

        self._resources.enter_context(run_state.removed_if_unused(self._folder))
        self._store = StoreWriter(self._folder)
        self._resources.callback(self._store.close)
        settings = RunSettings(
            self._store, self.agents.agent, allow_changes=self._options.allow_changes
        )
        with self._store.transaction():
            self._refuse_a_second_replay()
            are_new = settings.accept(config)
            self._set_cap()
            yield from self._load_tasks(secrets)
            settings.accept_models(self.agents.models)
            self._lanes.take_over(self._store)
            yield from self._accept_needs(settings)
            self._load_scorers()
            yield from self._check_for_scoring(with_params=are_new)
            self._set_goal()
            run_state.note_start(self._store)
            self._open_jsonl()
        yield from self._source.seed(self._store, self._scorers)

    def _check_tools(self, secrets: Secrets) -> None:
        agent = self.agents.agent
        if not (self._options.workers or self._options.ray):
            allow_open_files(self._options.concurrency, agent)
        for member in agent.family():
            if member.tool_cache:
                member.tool_cache.file.check()
        secrets.check_tools(agent)

    def _refuse_a_second_replay(self) -> None:
        if self.agents.recording and TaskTable(self._store).any_has_begun():
            raise UsageError(
                f"a replay needs a new folder: the episodes in {self._folder} would not be checked"
            )

    def _set_cap(self) -> None:
        """A cap holds for later starts too, until an infinite one lifts it."""
        cap = self._options.max_run_cost or self._store.setting("max_run_cost")
        self._cap: float | None = None if cap == math.inf else cap
        self._store.set_setting("max_run_cost", self._cap)
        self.agents.needs_prices = self._cap is not None

    def _load_tasks(self, secrets: Secrets) -> Iterator[None]:
        # A missing key or price is not the first row's fault.
        self.agents.require_ready(self.agents.agent)
        self._lanes.add({})
        allow_changes = self._options.allow_changes
        self.tasks = TaskList(self._store, self._source.file, allow_changes=allow_changes)
        rows = self._source.fill(self._store, self.tasks, self.agents)
        for count, row in enumerate(rows):
            with naming(row.place):
                self.agents.check(row.task)
                self._lanes.add(row.task)
                secrets.check_attachments(row.task, self.agents)
            if count % _TASKS_PER_YIELD == 0:
                yield

    def _accept_needs(self, settings: RunSettings) -> Iterator[None]:
        """Stores what the tasks' attachments hold, and what will not go as was asked."""
        digests = {}
        altered = set(self.agents.altered_params({}))
        for count, row in enumerate(self.tasks.with_field(FIELDS_WITH_NEEDS)):
            altered.update(self.agents.altered_params(row.task))
            if "files" in row.task:
                digests[row.task["id"]] = self.agents.attachments_digest(row.task)
            if count % _TASKS_PER_YIELD == 0:
                yield
        settings.accept_attachments(digests)
        settings.note_altered_params(altered)
        if self._options.lost_state == "continue":
            self._store.set_setting("allowed_lost_state", True)

    def _load_scorers(self) -> None:
        if TaskTable(self._store).any_has("expect"):
            self._scorers = load_scorers("expect") | self._scorers
        self._scorer_settings = ScorerSettings(self._store, self._scorers)
        if self._scorers:
            self._resources.enter_context(self._scorer_settings.lock())
            self._scorer_settings.accept(capped=self._cap is not None)

    def _check_for_scoring(self, *, with_params: bool) -> Iterator[None]:
        """Refuses what would make a score wrong or impossible, before it is paid for."""
        if not (self._scorers or self._environment_scores()):
            return
        if with_params:
            self.agents.refuse_altered_params({})
        for count, row in enumerate(self.tasks.not_begun()):
            with naming(f"the task {row.task['id']!r}, on {row.place}"):
                for scorer in self._scorers.values():
                    check_target(scorer, row.task)
                if with_params and not row.task.keys().isdisjoint(FIELDS_WITH_NEEDS):
                    self.agents.refuse_altered_params(row.task)
            if count % _TASKS_PER_YIELD == 0:
                yield

    def _environment_scores(self) -> bool:
        environment = self.agents.agent.environment
        return environment is not None and overrides(environment.kind, "score")

    def _set_goal(self) -> None:
        rollouts = self._options.rollouts
        scorers: dict[str, Scorer | None] = dict(self._scorers)
        if self._environment_scores():
            scorers[ENVIRONMENT] = None
        self._goal = Goal.of(self._sampling, self.tasks.size, rollouts, scorers)
        self._store.set_setting("planned", None if self._goal else self.tasks.size * rollouts)
        if self._goal:
            self._store.set_setting("sampled", True)

    def _open_jsonl(self) -> None:
        if self._jsonl_path:
            self._jsonl = JsonlFile(self._store, self._jsonl_path)
            self._resources.callback(self._jsonl.close)

    # Running

    async def run(self) -> Run:
        run = Run(self._folder)
        try:
            coordinator, queue = await self._run_episodes()
            self._finish_jsonl(coordinator)
        except StoreError as error:
            run_state.note_end(self._store, str(error))
            raise BatchStopped(str(error), "store", run) from None
        reason, message = coordinator.stopped or ("rollouts", None)
        message = queue.shortfall(message)
        run_state.note_end(self._store, message)
        if message is not None:
            raise BatchStopped(message, reason, run)
        return run

    def interrupt(self) -> bool:
        """Asks for a stop that waits briefly for replies. False if none can be in flight yet."""
        if self._coordinator is None:
            return False
        self._coordinator.stop("interrupted", "interrupted")
        return True

    def earlier_tasks(self) -> int:
        """How many tasks that count, and have episodes, only earlier starts were given."""
        return self._store.tasks_begun_from(self.tasks.end)

    async def _run_episodes(self) -> tuple[Coordinator, EpisodeQueue]:
        options = self._options
        await self._scorer_settings.renew_outdated(options)
        scoring = Scoring(self._store, self._scorers, options)
        backlog = self._connect(scoring)
        queue = self._queue({ended.number for ended in backlog})
        limits = RunLimits(options.concurrency, self._cap, options.outage_wait)
        room = WaitingRoom(self._store, self._lanes.models, self._sampling, options)
        coordinator = Coordinator(
            self._store, self.agents, queue, room, scoring, self._tally(), limits
        )
        async with contextlib.AsyncExitStack() as workers:
            if queue.is_left:
                await start_workers(coordinator, self._agent_source, self.agents, options, workers)
            self._coordinator = coordinator
            scoring.add(backlog)
            async with reporting(coordinator.progress, options.on_progress):
                await coordinator.run()
        return coordinator, queue

    def _connect(self, scoring: Scoring) -> list[Ended]:
        """Sends each finished episode to the scorers, and from there to the JSONL file.

        Returns the stored ones that still have to go that way.
        """
        backlog = scoring.backlog(before=self.tasks.end)
        if self._jsonl:
            backlog = sorted({*backlog, *self._jsonl.rewind()})
            self._jsonl.expect(backlog)
            scoring.on_released = self._jsonl.add
        if self._jsonl or self._scorers or self._goal:
            self._store.on_finished = scoring.add
        return backlog

    def _queue(self, being_scored: set[int]) -> EpisodeQueue:
        if self._goal:
            return Quota(self._store, self.tasks, being_scored, self._goal)
        return InOrder(self.tasks.unfinished(self._options.rollouts))

    def _tally(self) -> Tally:
        rollouts = self._options.rollouts
        done = self._store.finished(before=self.tasks.end, rollouts=rollouts)
        return Tally(self.tasks.size * rollouts, done, self._store.cost())

    def _finish_jsonl(self, coordinator: Coordinator) -> None:
        if self._jsonl is None or self._store.failed:
            return
        if not coordinator.stopped or coordinator.stopped.reason != "interrupted":
            self._jsonl.renew()
        self._jsonl.add_failed()


def _built(source: AgentSource) -> Agent:
    agent = source() if callable(source) else source
    if not isinstance(agent, Agent):
        raise UsageError(
            "expected an agent, a model, or a function that returns an agent, "
            f"not {described(agent)}"
        )
    return agent
