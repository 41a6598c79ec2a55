"""The episodes that a search, filters and an order select, a page at a time."""

import array
import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from msgspec import Meta, Struct

from agent_runtime.evals.figures import measure_text, score_text
from agent_runtime.evals.pairing import prompt_start
from agent_runtime.messages import Json
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.selection.selector import Selector
from agent_runtime.store import report_queries, selection_queries, viewer_queries
from agent_runtime.store.episode_search import TableQuery, filtered
from agent_runtime.store.phrase_search import Phrase
from agent_runtime.store.reader import StoreReader
from agent_runtime.viewer.catalog import RunCatalog

Number = Annotated[int, Meta(ge=0, lt=2**62)]

PAGE = 50
SEARCHED_AT_ONCE = 500  # episodes, by one thread
SEARCH_THREADS = min(4, os.cpu_count() or 1)
SEARCH_SECONDS = 0.5  # after which the page is shown what was found so far


class RunQuery(Struct):
    run: str


class Selection(TableQuery, kw_only=True):
    """`where` holds conditions as the commands take them. A page can never name a function."""

    where: str = ""
    search: Annotated[str, Meta(max_length=1000)] = ""
    messages: bool = False


class PageQuery(Selection):
    """With `more`, a search in messages that has shown its first matches goes on."""

    run: str
    offset: Number = 0
    more: bool = False


class _Search:
    """Goes through the episodes in the table's order, so the first page need not wait for all."""

    def __init__(self, catalog: RunCatalog, run: str, selection: Selection) -> None:
        self._catalog = catalog
        self._run = run
        self._selection = selection
        self.numbers = _filtered(catalog, run, selection, stale=False)
        self.searched = 0
        self.found = array.array("q")
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return self.searched == len(self.numbers)

    def go_on(self, *, enough: float = math.inf, seconds: float = math.inf) -> None:
        """Threads search side by side, as SQLite does not need the interpreter."""
        deadline = time.monotonic() + seconds
        threads = len(self._unsearched_parts(SEARCH_THREADS))
        if not threads:
            return
        with contextlib.ExitStack() as stack:
            stores = [stack.enter_context(self._catalog.open(self._run)) for _ in range(threads)]
            phrases = [_phrase(store, self._selection) for store in stores]
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            while not self.is_done and len(self.found) < enough:
                with self._lock:
                    parts = self._unsearched_parts(threads)
                    found = [*pool.map(Phrase.among, phrases, parts)]
                    self.found.extend(itertools.chain(*found))
                    self.searched += sum(map(len, parts))
                if time.monotonic() > deadline:
                    return

    def _unsearched_parts(self, most: int) -> list[Sequence[int]]:
        starts = range(self.searched, len(self.numbers), SEARCHED_AT_ONCE)[:most]
        return [self.numbers[start : start + SEARCHED_AT_ONCE] for start in starts]


def page(catalog: RunCatalog, query: PageQuery) -> Json:
    """While a search goes on, `searched` says how many of how many episodes it has read."""
    stale = query.messages and (query.more or query.offset > 0)
    with catalog.open(query.run) as store:
        phrase = _phrase(store, query) if query.search.strip() else None
        searched = None
        if phrase and query.messages:
            search = _search(catalog, query.run, query, stale=stale)
            enough = math.inf if query.more else query.offset + PAGE
            search.go_on(enough=enough, seconds=SEARCH_SECONDS)
            if not search.is_done:
                searched = search.searched, len(search.numbers)
            numbers: Sequence[int] = search.found[:]
        else:
            numbers = selected(catalog, query.run, query, stale=False)
        offset = query.offset if searched else page_start(query.offset, len(numbers))
        with store.snapshot():
            shown = numbers[offset : offset + PAGE]
            there = [number for number in shown if viewer_queries.has_episode(store, number)]
            return {
                "total": len(numbers),
                "searched": searched,
                "offset": offset,
                "size": PAGE,
                "scores": report_queries.score_names(store),
                "rows": [
                    row | {"excerpt": phrase and phrase.excerpt(row["number"])}
                    for row in explained_rows(store, there)
                ],
            }


def page_start(offset: int, total: int) -> int:
    """The offset, or that of the last page if it lies beyond."""
    return min(offset, max(0, total - 1) // PAGE * PAGE)


def selected(catalog: RunCatalog, run: str, selection: Selection, *, stale: bool) -> Sequence[int]:
    """The episodes' numbers in order. They are kept, so that paging and stepping cost nothing."""
    if not selection.search.strip():
        return _filtered(catalog, run, selection, stale=stale)
    search = _search(catalog, run, selection, stale=stale)
    search.go_on()
    return search.found


def _phrase(store: StoreReader, selection: Selection) -> Phrase:
    return Phrase(store, selection.search.strip(), in_messages=selection.messages)


def _search(catalog: RunCatalog, run: str, selection: Selection, *, stale: bool) -> _Search:
    def begin() -> _Search:
        return _Search(catalog, run, selection)

    key = tuple(getattr(selection, name) for name in Selection.__struct_fields__)
    return catalog.remember(("search", key), [run], begin, stale=stale)


def _filtered(catalog: RunCatalog, run: str, selection: Selection, *, stale: bool) -> Sequence[int]:
    def work() -> Sequence[int]:
        with catalog.open(run) as store:
            if not selection.where.strip():
                return filtered(store, selection)
            run_selector = Selector(SelectionOptions(where=selection.where), [store]).of(store)
            return array.array("q", filter(run_selector.keeps, filtered(store, selection)))

    key = tuple(getattr(selection, name) for name in (*TableQuery.__struct_fields__, "where"))
    return catalog.remember(("filtered", key), [run], work, stale=stale)


def menus(catalog: RunCatalog, query: RunQuery) -> Json:
    """What the table's menus offer."""

    def work() -> Json:
        with catalog.open(query.run) as store:
            called = selection_queries.column_values(store, "called")
            return {
                "stop_reasons": sorted(selection_queries.column_values(store, "stop_reason")),
                "tools": sorted({name for names in called for name in names.split("\n") if name}),
                "verdicts": viewer_queries.kinds_of_verdict(store),
            }

    return catalog.remember("menus", [query.run], work)


def rows(store: StoreReader, numbers: Sequence[int]) -> list[Json]:
    """`texts` has each measure, and each score as `score:NAME`, as the commands write them."""
    listed = [viewer_queries.listed(store, number) for number in numbers]
    return [
        totals | {"task": str(task["id"]), "prompt": prompt_start(task), "texts": _texts(totals)}
        for task, totals in listed
    ]


def one_score_text(value: float) -> str:
    """One episode's score, where 0 and 1 need no decimals."""
    return f"{value:z.0f}" if value in (0, 1) else score_text(value)


def _texts(totals: Json) -> dict[str, str]:
    texts = {name: measure_text(name, totals[name]) for name in report_queries.MEASURES}
    for name, value in totals["scores"].items():
        if value is not None:
            texts[f"score:{name}"] = one_score_text(value)
    return texts


def explained_rows(store: StoreReader, numbers: Sequence[int]) -> list[Json]:
    """Each with a failed episode's error, or with what a waiting one waits for."""
    return [row | {"why": _why(store, row)} for row in rows(store, numbers)]


def _why(store: StoreReader, row: Json) -> str | None:
    if row["status"] == "failed":
        return viewer_queries.error_of(store, row["number"])
    if row["status"] != "waiting":
        return None
    calls = store.episode(row["number"]).pending_calls
    awaited = dict.fromkeys(f"the {call.awaits} of {call.name}" for call in calls if call.awaits)
    return f"waits for {', '.join(awaited)}" if awaited else None
