"""A batch from start to end: its checks, its tasks, its workers."""

import asyncio
import contextlib
import hashlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from agent_runtime.agent.agent import Agent
from agent_runtime.concurrency import cancel_and_wait, run_sync
from agent_runtime.errors import StoreError, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.options import check_keys, check_positive, check_types
from agent_runtime.runs.changes import differences, model_config, run_config
from agent_runtime.runs.coordinator import Coordinator
from agent_runtime.runs.database import WORKSPACES, store_errors
from agent_runtime.runs.host import Host
from agent_runtime.runs.jsonl import JsonlFile
from agent_runtime.runs.link import Begin
from agent_runtime.runs.processes import launch_process
from agent_runtime.runs.progress import Progress, Tally
from agent_runtime.runs.ray_workers import ray_cluster
from agent_runtime.runs.remote import Launch, WorkerPool
from agent_runtime.runs.run import BatchStopped, Run
from agent_runtime.runs.shipping import AgentSource, pack, shared_resources
from agent_runtime.runs.store import Store
from agent_runtime.runs.task_agents import Folders, TaskAgents
from agent_runtime.runs.task_files import Rows, numbered, read_rows
from agent_runtime.runs.task_list import TaskList
from agent_runtime.runs.tasks import TaskReader
from agent_runtime.runs.tuning import allow_open_files, tuned_process

Tasks = str | os.PathLike[str] | Iterable[Any]

DEFAULT_CONCURRENCY = 32
DEFAULT_OUTAGE_WAIT = 3600.0
REPORT_SECONDS = 0.5


class BatchOptions(TypedDict, total=False):
    """docs/batches.md describes each."""

    rollouts: int
    limit: int | None
    fields: Mapping[str, str | None] | None
    prompt_template: str | None
    encoding: str | None
    models: Mapping[str, Model] | None
    concurrency: int
    workers: int | None
    ray: str | None
    max_run_cost: float | None
    outage_wait: float
    allow_changes: bool
    jsonl: str | os.PathLike[str] | None
    on_progress: Callable[[Progress], object] | None


async def run_batch(
    agent: AgentSource | Model | str, tasks: Tasks, *, out: str | os.PathLike[str], **options: Unpack[BatchOptions]
) -> Run:
    """Runs every task to its end, storing each step in the folder `out`. The same call again resumes.

    A failed episode is a record like any other. Raises BatchStopped if the run stops with episodes left.
    """
    with contextlib.closing(Batch(agent, tasks, Path(out), options)) as batch:
        for _ in batch.load():
            await asyncio.sleep(0)
        return await batch.run()


def run_batch_sync(
    agent: AgentSource | Model | str, tasks: Tasks, *, out: str | os.PathLike[str], **options: Unpack[BatchOptions]
) -> Run:
    with contextlib.closing(Batch(agent, tasks, Path(out), options)) as batch:
        for _ in batch.load():  # here, as the user's iterable may belong to this thread
            pass
        return run_sync(batch.run())


class Batch:
    def __init__(self, source: AgentSource | Model | str, tasks: Tasks, folder: Path, options: BatchOptions) -> None:
        check_keys(options, BatchOptions.__annotations__, "run_batch")
        counts: dict[str, Any] = {name: options.get(name) for name in ("rollouts", "limit", "concurrency", "workers")}
        check_types(int, **counts)
        check_positive(**counts, max_run_cost=options.get("max_run_cost"))
        wait = options.get("outage_wait")
        check_positive(outage_wait=wait or None)
        self._longest_outage = DEFAULT_OUTAGE_WAIT if wait is None else wait
        self._source = Agent(source) if isinstance(source, Model | str) else source
        agent = self._source() if callable(self._source) else self._source
        if not isinstance(agent, Agent):
            raise UsageError(f"run_batch takes an agent, a model, or a function that returns an agent, not {agent!r}")
        beside = Path(tasks).parent if isinstance(tasks, str | os.PathLike) else Path()
        folders = Folders(beside.absolute(), folder.absolute() / WORKSPACES)
        self.agents = TaskAgents(agent, (options.get("models") or {}).get, folders)
        self._tasks, self._folder, self._options = tasks, folder, options
        self._rollouts = options.get("rollouts") or 1
        self._concurrency = options.get("concurrency") or DEFAULT_CONCURRENCY
        self._reader = TaskReader(options.get("fields"), options.get("prompt_template"))
        self._resources = contextlib.ExitStack()
        self._coordinator: Coordinator | None = None

    def close(self) -> None:
        self._resources.close()

    def first_task(self) -> Json:
        with self._naming_the_source():
            for place, row in self._rows():
                try:
                    return self._reader.read(row)[0]
                except UsageError as error:
                    raise UsageError(f"{place}: {error}") from None
            raise UsageError("there are no tasks")

    def load(self) -> Iterator[None]:
        """Checks and stores the configuration and every task, or else nothing. Yields now and then."""
        options, agent = self._options, self.agents.agent
        if not (options.get("workers") or options.get("ray")):
            allow_open_files(self._concurrency)
        for member in agent._family():
            if cache := member._tool_cache:
                cache._check()
        config = run_config(agent, options.get("prompt_template"))
        if isinstance(self._tasks, str | os.PathLike):
            os.stat(self._tasks)  # before a folder is made for nothing
        self._store = store = self._resources.enter_context(contextlib.closing(Store(self._folder)))
        with store.transaction():
            configs = store.setting("configs") or [config]
            store.set_setting("configs", [*configs, config] if self._accept(configs[-1], config) else configs)
            cap = options.get("max_run_cost") or store.setting("max_run_cost")
            self._cap = cap if cap and math.isfinite(cap) else None
            store.set_setting("max_run_cost", self._cap)
            self.agents.needs_prices = bool(self._cap)
            self._list = TaskList(
                store,
                allow_changes=options.get("allow_changes", False),
                template_changed=any(old["prompt_template"] != config["prompt_template"] for old in configs),
            )
            yield from self._load_tasks()
            before = store.setting("models") or {}
            named = before | {name: model_config(model) for name, model in self.agents.models.items()}
            self._accept({"models": before}, {"models": {name: named[name] for name in before}})
            store.set_setting("models", named)
            path = options.get("jsonl")
            self._jsonl = (
                self._resources.enter_context(contextlib.closing(JsonlFile(store, Path(path)))) if path else None
            )

    def _accept(self, old: Json, new: Json) -> bool:
        """Whether the settings have changed. Raises if they may not."""
        if (changes := differences(old, new)) and not self._options.get("allow_changes"):
            raise UsageError(
                f"{self._folder} holds a run with other settings:\n{changes}\n"
                "Use a new folder, or pass --allow-changes to go on with the new ones."
            )
        return bool(changes)

    def _load_tasks(self) -> Iterator[None]:
        self.agents.require_ready(self.agents.agent)  # a missing key or price is not the first row's fault
        source = self._source_digest()
        known = self._list.reuse(source)
        rows = self._list.with_own_needs() if known else itertools.islice(self._rows(), self._options.get("limit"))
        with self._naming_the_source():
            for number, (place, task) in enumerate(rows):
                try:
                    if not known:
                        task, made_id = self._reader.read(task)
                        self._list.add(task, place, made_id=made_id)
                    self.agents.check(task)
                except UsageError as error:
                    raise UsageError(f"{place}: {error}") from None
                if number % 1000 == 0:
                    yield
            if not self._list.size:
                raise UsageError("there are no tasks")
        self._list.remember(source)

    def _source_digest(self) -> str | None:
        """Of the task file and of how it is read, so that a resume need not parse it again."""
        if not (isinstance(self._tasks, str | os.PathLike) and (path := Path(self._tasks)).is_file()):
            return None
        reading = [self._options.get(name) for name in ("limit", "fields", "prompt_template", "encoding")]
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr([path.suffix, reading]).encode())
        return digest.hexdigest()

    def _rows(self) -> Rows:
        if isinstance(self._tasks, str | os.PathLike):
            return read_rows(Path(self._tasks), self._reader.columns, self._options.get("encoding"))
        if isinstance(self._tasks, Mapping) or hasattr(self._tasks, "iloc"):
            raise UsageError("iterating this gives names, not rows; pass a list of rows, such as df.to_dict('records')")
        return numbered(self._tasks, "task")

    @contextlib.contextmanager
    def _naming_the_source(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            is_file = isinstance(self._tasks, str | os.PathLike)
            raise UsageError(f"{self._tasks}: {error}" if is_file else str(error)) from None

    def interrupt(self) -> bool:
        """Asks for a stop that waits briefly for replies in flight. False if none can be in flight yet."""
        if self._coordinator:
            self._coordinator.stop("interrupted", "interrupted")
        return self._coordinator is not None

    async def run(self) -> Run:
        store, run = self._store, Run(self._folder)
        try:
            with store_errors(store.path):
                if self._jsonl:
                    self._jsonl.catch_up()
                    store.on_finished = self._jsonl.add
                tally = Tally(self._list.size * self._rollouts, self._list.finished(self._rollouts), store.usage().cost)
                coordinator = Coordinator(
                    store,
                    self.agents,
                    self._list.unfinished(self._rollouts),
                    tally,
                    concurrency=self._concurrency,
                    max_cost=self._cap,
                    longest_outage=self._longest_outage,
                )
                await self._coordinate(coordinator, has_work=tally.done < tally.total)
                if self._jsonl and not store.failed:
                    self._jsonl.add_failed()
        except StoreError as error:
            raise BatchStopped(str(error), "store", run) from None
        if coordinator.stopped:
            raise BatchStopped(coordinator.stopped[1], coordinator.stopped[0], run)
        return run

    async def _coordinate(self, coordinator: Coordinator, *, has_work: bool) -> None:
        report = self._options.get("on_progress") or (lambda progress: None)

        async def keep_reporting() -> None:
            while True:
                report(coordinator.progress())
                await asyncio.sleep(REPORT_SECONDS)

        async with contextlib.AsyncExitStack() as stack:
            if has_work:
                await self._start_workers(coordinator, stack)
            stack.push_async_callback(cancel_and_wait, asyncio.create_task(keep_reporting()))
            self._coordinator = coordinator
            await coordinator.run()
        report(coordinator.progress())

    async def _start_workers(self, coordinator: Coordinator, stack: contextlib.AsyncExitStack) -> None:
        address, count, agents = self._options.get("ray"), self._options.get("workers"), self.agents
        if not (address or count):
            stack.enter_context(tuned_process(self._concurrency))
            for model in (agents.agent.model, *agents.models.values()):
                if not model._transport.ready:
                    await model._transport.warm_up()
            host: Host = Host(agents, coordinator.record, lambda number: coordinator.left(host, number))
            return coordinator.joined(host)
        shipment = pack(self._source, agents, same_machine=not address)
        launch: Launch = launch_process
        if address:
            launch, count = await stack.enter_async_context(ray_cluster(address, count))
        count = min(count or 1, self._concurrency)
        resources = [getattr(owner, name) for owner, name in shared_resources(agents)]
        warned = {f"{m.name}: {text}" for m in (agents.agent.model, *agents.models.values()) for text in m._warned}
        wants_logs = "structlog" in sys.modules and sys.modules["structlog"].is_configured()
        begin = Begin(shipment, math.ceil(self._concurrency / count), wants_logs)
        pool = WorkerPool(coordinator, launch, begin, resources, warned)
        stack.push_async_callback(pool.close)
        return await pool.start(count)
