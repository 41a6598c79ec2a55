"""Samples stored episodes again from a given turn.

A fork is a batch whose tasks are another run's episodes, and whose episodes begin with their steps.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.steps import End, StateLost, StateUnstored, Step, Suspended
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message
from agent_runtime.models.model import Model
from agent_runtime.runs.batch import Batch
from agent_runtime.runs.batch_options import ForkOptions
from agent_runtime.runs.fork_tasks import ForkTasks
from agent_runtime.runs.fork_workspaces import ForkWorkspaces
from agent_runtime.runs.run import Run, RunLike, folder_of
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.runs.task_agents import TaskAgents
from agent_runtime.runs.task_list import Row, TaskList, naming
from agent_runtime.runs.workers.shipping import AgentSource
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.identity import comparable
from agent_runtime.store import histories
from agent_runtime.store.reader import WORKSPACES, StoreReader
from agent_runtime.store.run_writer import EpisodeWriter
from agent_runtime.store.task_table import TaskTable
from agent_runtime.store.writer import StoreWriter
from agent_runtime.support.concurrency import run_sync


@with_keywords_of(ForkOptions)
async def fork_run(agent: AgentSource | Model | str, run: RunLike, **options: Any) -> Run:
    """Samples the finished episodes of `run` again from a given `turn`, and returns the new `Run`.

    Each episode becomes a task in the folder `out`. Its rollout 0 is a copy of the episode, and
    `rollouts` further ones go on from just before `turn`. It resumes and stops like `run_batch`.
    """
    with open_fork(agent, run, ForkOptions.read(options, "fork_run")) as (batch, _source):
        for _ in batch.load():
            await asyncio.sleep(0)
        return await batch.run()


@with_keywords_of(ForkOptions)
def fork_run_sync(agent: AgentSource | Model | str, run: RunLike, **options: Any) -> Run:
    """Does what `fork_run` does, for code that is not async."""
    return run_sync(fork_run(agent, run, **options))


@contextlib.contextmanager
def open_fork(
    agent: AgentSource | Model | str, run: RunLike, options: ForkOptions
) -> Iterator[tuple[Batch, "ForkSource"]]:
    with_copy = dataclasses.replace(options, rollouts=options.rollouts + 1)
    source = ForkSource(run, with_copy)
    with contextlib.closing(Batch(agent, source, with_copy)) as batch, source.opened():
        yield batch, source


class ForkSource:
    """The finished episodes of a run, as a batch's tasks. `options.rollouts` includes the copy."""

    def __init__(self, run: RunLike, options: ForkOptions) -> None:
        self._run = run
        self._options = options
        self._one_state = contextlib.ExitStack()  # of the original, from `fill` to `seed`
        self._originals: dict[str, int] = {}  # the number of each task's episode, by the task's id
        self.config: Json = {"source": "fork", "fork": {"turn": options.turn}}
        self.file: Path | None = None
        self.attachments = Path()
        self.too_short = 0
        self.lost_state = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        folder = folder_of(self._run)
        if folder.resolve() == Path(self._options.out).resolve():
            raise UsageError("a fork needs a folder of its own; give another --out")
        with contextlib.closing(StoreReader(folder)) as self._original, self._one_state:
            yield

    def fill(self, store: StoreWriter, tasks: TaskList, agents: TaskAgents) -> Iterator[Row]:
        if self._original.source != "batch":  # a conversation can go on, or be deleted
            self._one_state.enter_context(self._original.snapshot())
        store.set_setting("scorers", store.setting("scorers") or self._original.setting("scorers"))
        self._workspaces = ForkWorkspaces(
            theirs=folder_of(self._run) / WORKSPACES,
            ours=agents.agent.workspaces or agents.folders.workspaces,
        )
        maker = ForkTasks(self._original, store, agents, self._options, self._workspaces)
        for number in self._chosen_episodes():
            episode = self._original.episode(number)
            cut = _index_of_turn(episode.messages, self._options.turn)
            if cut is None:
                self.too_short += 1
                continue
            row = Row(maker.task_for(episode, episode.messages[:cut]), f"episode {episode.id}")
            with naming(row.place):
                tasks.add(row)
            self._originals[row.task["id"]] = number
            self.lost_state += "lost_state" in row.task["metadata"]["fork"]
            yield row
        if not tasks.size:
            turns = abs(self._options.turn)
            raise UsageError(f"the run has no finished episode with {turns} turns")
        tasks.finish(None)

    def _chosen_episodes(self) -> list[int]:
        finished = TaskTable(self._original).finished_episodes()
        chosen = set(self._options.episodes or ())
        if unknown := chosen - {id for _, id in finished}:
            raise UsageError(
                f"the run has no finished episode with the id {min(unknown)!r}; "
                "`view` and `export` show episodes' whole ids"
            )
        return [number for number, id in finished if id in chosen or not chosen]

    def seed(self, store: StoreWriter, scorers: Mapping[str, Scorer]) -> Iterator[None]:
        """Stores each copy, and the new rollouts as unfinished episodes that share its start."""
        writer = EpisodeWriter(store)
        stale = self._other_scorers(store, scorers)
        for id, number in self._originals.items():
            stored = TaskTable(store).find(id)
            assert stored
            if store.next_rollout(stored.number) == 0:
                self._copy(writer, stored.number, number, stale)
            if store.next_rollout(stored.number) < self._options.rollouts:
                self._branch(writer, stored.number)
            yield
        self._one_state.close()

    def _other_scorers(self, store: StoreWriter, scorers: Mapping[str, Scorer]) -> set[str]:
        """The names under which the fork has another scorer than the original."""
        then = self._original.setting("scorers") or {}
        now = store.setting("scorers") or {}
        for name in then.keys() & scorers.keys():
            then[name] = comparable(then[name], scorers[name])
        return {name for name in now if now[name] != then.get(name)}

    def _copy(self, writer: EpisodeWriter, task: int, number: int, stale: set[str]) -> None:
        original = self._original.episode(number)
        steps = self._original.decoded_steps(histories.last_step(self._original, number))
        copy = _empty_like(original)
        copy.progress.seconds = original.seconds
        self._workspaces.take_over(original.progress)
        entry = writer.begin_copy(task, copy, original)
        for step in steps:
            writer.append(entry, copy, step)
        if stale:  # it will be scored again
            self._workspaces.build(copy.id, original.progress)
        for name, score in original.score_details.items():
            if (score.scorer or name) not in stale:
                writer.score(entry, name, replace(score, usage=None))
        writer.flush()

    def _branch(self, writer: EpisodeWriter, task: int) -> None:
        store = writer.store
        copy = store.entry(task, 0, begun=True)
        steps = store.decoded_steps(copy.head)
        cut = _index_of_turn(steps, self._options.turn) or 0
        while isinstance(steps[cut - 1], End | Suspended | StateUnstored):  # where it was resumed
            cut -= 1
        prefix = _empty_like(store.episode(copy.number))
        prefix.progress.extend(steps[:cut])
        last_shared = histories.ancestor(store, copy.head or 0, len(steps) - cut)
        while store.next_rollout(task) < self._options.rollouts:
            writer.branch(task, prefix, steps[cut - 1], after=last_shared)
        writer.flush()


def _index_of_turn(steps: Sequence[Step], turn: int) -> int | None:
    """Where the model's turn is. None if there is no such turn, or no prompt before it."""
    turns = []
    for index, step in enumerate(steps):
        if type(step) is Message and step.turn:
            turns.append(index)
        elif type(step) is StateLost and step.starts_over:
            turns.clear()
    if abs(turn) > len(turns):
        return None
    index = turns[turn - 1] if turn > 0 else turns[turn]
    if index == 0:
        return None
    return index


def _empty_like(original: Episode) -> Episode:
    episode = Episode()
    episode.progress.model = original.model
    episode.progress.tools = original.tools
    return episode
