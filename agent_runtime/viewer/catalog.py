"""The runs that are shown, and what has been worked out from them."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from agent_runtime.errors import AgentRuntimeError, UsageError
from agent_runtime.evals.many_runs import runs_in
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.runs.run import Run
from agent_runtime.store import viewer_queries
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.run_state import activity
from agent_runtime.support.file_names import RUN_FILE

T = TypeVar("T")

MAX_REMEMBERED = 32

# It is set when nobody waits for the answer any more.
abandoned: ContextVar[threading.Event] = ContextVar("abandoned")


class RunCatalog:
    """Each run is named by the shortest end of its path that tells it from the others.

    A folder that was named must be a run, or hold some. One of those may be unreadable.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self._given = folders
        self.folders: dict[str, Path] = {}
        self._remembered: dict[Hashable, tuple[object, Any]] = {}
        self._turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self.look_for_runs()
        named = [folder for folder in folders if not runs_in(folder)]
        for folder in named:
            if not activity(folder):  # or a batch may still be reading its tasks
                Run(folder)
        for path in self.folders.values():
            with contextlib.suppress(AgentRuntimeError):
                Run(path)  # which checks the file now, and not while a page waits

    def look_for_runs(self) -> None:
        """Takes in the runs that have appeared, and drops those that are gone. Names are kept."""
        found = [run for folder in self._given for run in runs_in(folder) or [folder]]
        paths = [*dict.fromkeys(run.resolve() for run in found)]
        names = {path: name for name, path in self.folders.items()}
        self.folders = {names.get(path) or _name(path, paths): path for path in paths}

    def folder(self, run: str) -> Path:
        if run not in self.folders:
            raise UsageError(f"no run called {run!r} is being shown")
        return self.folders[run]

    @contextlib.contextmanager
    def open(self, run: str) -> Iterator[StoreReader]:
        with contextlib.closing(StoreReader(self.folder(run))) as store:
            viewer_queries.restrict(store, abandoned.get(threading.Event()).is_set)
            yield store

    @contextlib.contextmanager
    def outcomes(self, run: str) -> Iterator[Outcomes]:
        """All that is read in the block is one state of the run."""
        with self.open(run) as store, store.snapshot():
            yield Outcomes(store)

    def changed_at(self, run: str) -> float:
        """When the store was last written. The empty log that a reader makes does not count."""
        times = [0.0]
        for name in (RUN_FILE, f"{RUN_FILE}-wal"):
            with contextlib.suppress(OSError):
                if (file := (self.folder(run) / name).stat()).st_size:
                    times.append(file.st_mtime)
        return max(times)

    def remember(
        self, key: Hashable, runs: Sequence[str], work: Callable[[], T], *, stale: bool = False
    ) -> T:
        """What `work` gave before, unless one of the runs has changed since and that matters."""
        key = key, *runs
        times = [self.changed_at(run) for run in runs]
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:  # a reader who comes back to a page waits for the work that is under way
            known = self._remembered.get(key)
            if known is None or (known[0] != times and not stale):
                known = times, work()
            with self._lock:
                self._remembered.pop(key, None)
                self._remembered[key] = known
                if len(self._remembered) > MAX_REMEMBERED:
                    del self._remembered[next(iter(self._remembered))]
        result: T = known[1]
        return result


def _name(path: Path, paths: list[Path]) -> str:
    size = 1
    while sum(other.parts[-size:] == path.parts[-size:] for other in paths) > 1:
        size += 1
    return Path(*path.parts[-size:]).as_posix()
