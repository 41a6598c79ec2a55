"""A stored run, for reading."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.steps import STATUSES, Status
from agent_runtime.errors import AgentRuntimeError, UsageError
from agent_runtime.messages import Json, Usage
from agent_runtime.store import run_queries
from agent_runtime.store.reader import StoreReader
from agent_runtime.support.options import described, suggestion


class Run:
    """A stored run, which you can read at any time, even while a batch writes to it.

    Iterate over it for its episodes, and use `len` to count them. Each call reads the folder anew.
    The episodes of tasks that were removed from the task file count only in `usage`. Raises
    `UsageError` if the folder holds no run, and `StoreError` if the run is damaged.
    """

    def __init__(self, folder: "RunLike") -> None:
        StoreReader(folder_of(folder)).close()
        self._folder = folder_of(folder).absolute()

    @property
    def folder(self) -> Path:
        """The run's folder, as an absolute path."""
        return self._folder

    def _open(self) -> contextlib.AbstractContextManager[StoreReader]:
        return contextlib.closing(StoreReader(self.folder))

    def episodes(self, *, status: Status | None = None) -> Iterator[Episode]:
        """Yields the episodes one at a time, or only those with this `status`.

        They come in the order of the latest task file, and then of their rollouts. Tasks that only
        earlier starts were given follow.
        """
        if status is not None and status not in STATUSES:
            raise UsageError(f"{status!r:.80} is no status. {suggestion(str(status), STATUSES)}")
        return self._episodes(status)

    def _episodes(self, status: Status | None) -> Iterator[Episode]:
        with self._open() as store:
            for number in run_queries.episode_numbers(store, status):
                episode = store.episode_unless_deleted(number)
                if episode and status in (None, episode.status):  # it may have gone on since
                    yield episode

    def __iter__(self) -> Iterator[Episode]:
        return self.episodes()

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __bool__(self) -> bool:
        return True  # even with no episode yet

    @property
    def counts(self) -> dict[Status, int]:
        """The number of episodes that have begun, by status. `running` means unfinished."""
        with self._open() as store:
            return run_queries.counts_by_status(store)

    @property
    def usage(self) -> Usage:
        """The tokens and the cost of all the run's episodes."""
        with self._open() as store:
            return store.usage()

    @property
    def cache_hits(self) -> int:
        """How many tool calls were answered from the tool cache."""
        with self._open() as store:
            return run_queries.cache_hits(store)

    @property
    def cache_misses(self) -> int:
        """How many tool calls were looked up in the tool cache and not found."""
        with self._open() as store:
            return run_queries.cache_misses(store)

    @property
    def config(self) -> Json:
        """The settings with which the run was last started. They hold no key and no address."""
        with self._open() as store:
            config: Json = store.setting("configs")[-1]
            return config

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


RunLike = Run | str | os.PathLike[str]


def folder_of(run: RunLike) -> Path:
    if not isinstance(run, Run | str | os.PathLike):
        raise UsageError(f"a run is a Run, or the path of its folder, not {described(run)}")
    return run.folder if isinstance(run, Run) else Path(run)


class BatchStopped(AgentRuntimeError):
    """A batch or a scoring stopped with work left. Make the same call again to resume."""

    reason: str
    """Why it stopped, such as `max_run_cost`, `interrupted`, `store`, `workers`, `rollouts`,
    `scorer` or `waiting`. If a model or a tool failed, it is the `kind` of that error."""
    run: Run
    """The run, with everything that was done so far."""

    def __init__(self, message: str, reason: str, run: Run) -> None:
        super().__init__(message)
        self.reason = reason
        self.run = run

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.reason, self.run)
