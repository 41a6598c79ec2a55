"""Reads the episodes of several runs that meet conditions."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import UsageError
from agent_runtime.runs.run import Run, RunLike, folder_of
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.selection.selector import SelectionSummary, Selector
from agent_runtime.store.reader import StoreReader
from agent_runtime.support.options import one_or_several


class Selection:
    """What `select` returns. It yields the episodes in the order of the runs and their tasks."""

    def __init__(self, folders: list[Path], options: SelectionOptions) -> None:
        """Internal."""
        self._folders = folders
        with open_stores(folders) as stores:
            self._selector = Selector(options, stores)
        self._options = dataclasses.replace(options, filter=self._selector.filters)  # loaded once

    def __iter__(self) -> Iterator[Episode]:
        with open_stores(self._folders) as stores:
            self._selector = selector = Selector(self._options, stores)
            for store in stores:
                yield from (episode for _, episode in selector.of(store).episodes())

    @property
    def summary(self) -> SelectionSummary:
        """How many episodes the latest pass has seen and kept, and what each condition removed."""
        return self._selector.summary()


@with_keywords_of(SelectionOptions)
def select(runs: RunLike | Iterable[RunLike], **options: Any) -> Selection:
    """Finds the episodes of one or several runs that meet every condition and pass every filter.

    Iterate over the result to read the episodes one at a time, as in `for episode in
    select("runs/a", where="score < 1")`. Afterwards, the result's `summary` is a `SelectionSummary`
    of what each condition removed. It raises `UsageError` for a condition that cannot be read or is
    misspelt.
    """
    folders = [folder.absolute() for folder in folders_of(runs)]
    return Selection(folders, SelectionOptions.read(options, "select"))


def folders_of(runs: RunLike | Iterable[RunLike]) -> list[Path]:
    """A run that is named twice would count twice, so that is refused."""
    given = [runs] if isinstance(runs, Run) else one_or_several(runs)
    folders = [folder_of(run) for run in given]
    if not folders:
        raise UsageError("name at least one run")
    seen = set()
    for folder in folders:
        if folder.resolve() in seen:
            raise UsageError(f"the run {folder} is named twice")
        seen.add(folder.resolve())
    return folders


@contextlib.contextmanager
def open_stores(folders: Iterable[Path]) -> Iterator[list[StoreReader]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(StoreReader(each))) for each in folders]
