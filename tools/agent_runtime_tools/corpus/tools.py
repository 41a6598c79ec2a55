"""What the model sees of a corpus: three tools and their results."""

import math
from collections.abc import Callable

from agent_runtime import ToolError
from agent_runtime.support.phrases import counted
from agent_runtime_tools.corpus.catalog import Entry
from agent_runtime_tools.corpus.documents import MAX_ID_CHARS, well_formed
from agent_runtime_tools.corpus.index import Index
from agent_runtime_tools.corpus.pages import Page
from agent_runtime_tools.corpus.queries import Query
from agent_runtime_tools.corpus.ranking import Hit, Ranker
from agent_runtime_tools.corpus.snippets import best_snippet
from agent_runtime_tools.paging import check_page, under_head, with_footer

MAX_QUERY_CHARS = 2000
ENTRIES_A_PAGE = 50
MAX_NAMED = 8  # of the corpus's folders and files, in the description of `search`
MAX_NAME_CHARS = 60
MOUNT = "/corpus"

_NO_PHRASE = "These do not have the exact words in quotes:"


class CorpusTools:
    def __init__(self, index: Index, ranker: Ranker, max_results: int, snippet_chars: int) -> None:
        self._index = index
        self._ranker = ranker
        self._max_results = max_results
        self._snippet_chars = snippet_chars

    def search_description(self, about: str | None) -> str:
        held = counted(self._index.contents.documents, "document")
        if self._index.contents.has_paths:
            held += f" in {self._top_names()}"
        sentences = [f"Searches {held}.", about, "Gives the id, title and a snippet of each match."]
        return " ".join(filter(None, sentences))

    def functions(self) -> list[Callable[..., str]]:
        """A small model fills in whatever it is offered, so `path` is there only if it can work."""
        usual_limit = min(5, self._max_results)
        if self._index.contents.has_paths:
            return [self._search_in_paths(usual_limit), self.read, self._list_in_paths()]

        def search(query: str, limit: int = usual_limit) -> str:
            """Searches.

            Args:
                query: Keywords, or a "phrase in quotes".
                limit: How many matches.
            """
            return self._search(query, limit, "")

        def list_documents(page: int = 1) -> str:
            """Lists the documents."""
            return self._list("", page)

        return [search, self.read, list_documents]

    def _search_in_paths(self, usual_limit: int) -> Callable[..., str]:
        def search(query: str, limit: int = usual_limit, path: str = "") -> str:
            """Searches.

            Args:
                query: Keywords, or a "phrase in quotes".
                limit: How many matches.
                path: Search only this folder or document.
            """
            return self._search(query, limit, path)

        return search

    def _list_in_paths(self) -> Callable[..., str]:
        def list_documents(path: str = "", page: int = 1) -> str:
            """Lists the documents and folders, or those in the folder `path`."""
            return self._list(path, page)

        return list_documents

    def read(self, id: str, page: int = 1) -> str:
        """Reads a document.

        Args:
            id: An id that search gave.
        """
        id = well_formed(id)
        catalog = self._index.catalog
        listed = catalog.find(id) or catalog.find(id.strip()) or catalog.find(_inner_path(id))
        if listed is None:
            raise ToolError(
                f"No document has the id {id[:MAX_ID_CHARS]!r}. "
                "Use an id exactly as search gives it."
            )
        check_page(page, listed.pages)
        found = self._index.page(listed.position + page - 1)
        head = [f"id: {found.id}", f"title: {found.title}", *_pdf_pages(found)]
        text = with_footer(under_head(found.table_head, found.text), page, found.total)
        return "\n".join([*head, "", text])

    def _search(self, text: str, limit: int, path: str) -> str:
        if limit < 1:
            raise ToolError("The limit must be at least 1.")
        if len(text) > MAX_QUERY_CHARS:
            raise ToolError(
                f"The query is longer than {MAX_QUERY_CHARS} characters. Use a few keywords."
            )
        limit = min(limit, self._max_results)
        query = Query(text, self._known(path), self._index.terms)
        hits = self._ranker(query, limit)
        weights = self._index.weights(query)
        blocks = [self._match(hit, query, weights) for hit in hits]
        if query.phrases and len(hits) < limit and (query.has_other_words or not hits):
            # Models quote loosely, so near misses follow, and are marked as such.
            loose = Query(text, query.path, self._index.terms, phrases=False)
            shown = {hit.page.position for hit in hits}
            more = self._ranker(loose, limit)
            more = [hit for hit in more if hit.page.position not in shown][: limit - len(hits)]
            if more:
                blocks += [_NO_PHRASE, *(self._match(hit, loose, weights) for hit in more)]
        where = f" in {query.path}" if query.path else ""
        return "\n\n".join(blocks) or f"No document matches{where}. Try other keywords."

    def _match(self, hit: Hit, query: Query, weights: dict[str, float]) -> str:
        page = hit.page
        snippet = best_snippet(hit, query, weights, self._index.terms, self._snippet_chars)
        lines = [f"id: {page.id}", f"title: {page.title}"]
        if page.total > 1:
            lines.append(f"page: {page.number} of {page.total}")
        if snippet.pdf_page:
            lines.append(f"pdf page: {snippet.pdf_page}")
        return "\n".join([*lines, snippet.text])

    def _list(self, path: str, page: int) -> str:
        catalog = self._index.catalog
        path = self._known(path)
        folder = catalog.first_fork(f"{path}/" if path else "")
        count = catalog.count_entries(folder)
        if not count and (listed := catalog.find(path) or catalog.find(folder)):
            return _entry_line(Entry(listed.id, False, 1, listed.title, listed.pages))
        pages = math.ceil(count / ENTRIES_A_PAGE)
        check_page(page, pages)
        entries = catalog.entries(folder, ENTRIES_A_PAGE, (page - 1) * ENTRIES_A_PAGE)
        return with_footer("\n".join(map(_entry_line, entries)), page, pages)

    def _known(self, path: str) -> str:
        """The folder or document that the model means, or "" for the whole corpus."""
        path = well_formed(path)
        for reading in (path.removesuffix("/"), _inner_path(path)):
            if not reading or self._index.catalog.has(reading):
                return reading
        raise ToolError(
            f"There is no folder or document {path[:MAX_ID_CHARS]!r}. "
            f"Leave path out, or start it with one of: {self._top_names()}."
        )

    def _top_names(self) -> str:
        catalog = self._index.catalog
        entries = catalog.entries(catalog.first_fork(""), MAX_NAMED + 1)
        names = [_short_name(entry) for entry in entries[:MAX_NAMED]]
        return ", ".join(names) + (" and more" if len(entries) > MAX_NAMED else "")


def _inner_path(path: str) -> str:
    """Models also write ./notes/, notes/* and the sandbox's /corpus/notes."""
    path = f"{path.strip().removesuffix('*').removesuffix('*')}/".removeprefix(f"{MOUNT}/")
    return path.removeprefix("./").strip("/")


def _short_name(entry: Entry) -> str:
    name = " ".join(entry.name.split())
    if len(name) > MAX_NAME_CHARS:
        name = f"{name[:MAX_NAME_CHARS]}…"
    return f"{name} ({entry.documents:,})" if entry.is_folder else name


def _entry_line(entry: Entry) -> str:
    if entry.is_folder:
        return f"{entry.name} ({counted(entry.documents, 'document')})"
    title = "" if entry.title in entry.name else f": {entry.title}"
    pages = f" ({entry.pages} pages)" if entry.pages > 1 else ""
    return f"{entry.name}{title}{pages}"


def _pdf_pages(page: Page) -> list[str]:
    first, last = page.sections[0].pdf_page, page.sections[-1].pdf_page
    if not first:
        return []
    return [f"pdf page: {first}" if first == last else f"pdf pages: {first} to {last}"]
