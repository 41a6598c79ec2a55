"""A BM25 index in which each page of a document is one entry."""

import hashlib
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from pathlib import Path

import msgspec
import tantivy
from tantivy import Occur
from tantivy import Query as Clause

from agent_runtime_tools.corpus.catalog import Catalog, Listed, catalog_writer
from agent_runtime_tools.corpus.documents import CorpusDocument
from agent_runtime_tools.corpus.pages import Page, pages_of
from agent_runtime_tools.corpus.queries import Query
from agent_runtime_tools.corpus.terms import Terms, words_of_path

WRITER_BYTES = 128_000_000
COMMIT_CHARS = 50_000_000  # an interrupted build loses no more work than this
MAX_FOLDER_DEPTH = 64

_CATALOG = "catalog.sqlite"
_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("position", tokenizer_name="raw", index_option="basic")
    .add_text_field("id", tokenizer_name="raw", index_option="basic")
    .add_text_field("within", tokenizer_name="raw", index_option="basic")
    .add_text_field("words", tokenizer_name="terms", index_option="freq")
    .add_text_field("exact", tokenizer_name="exact", index_option="position")
    .add_bytes_field("page", stored=True)
    .build()
)


class Contents(msgspec.Struct):
    digest: str
    """Of the documents. It does not depend on where or how they are stored."""
    documents: int
    has_paths: bool
    """Whether a search can be narrowed to a file or a folder."""


def begin_with(documents: Iterable[tuple[CorpusDocument, bool]], earlier: Contents) -> bool:
    """Whether they only add to the end of what an index holds."""
    digest = hashlib.sha256()
    for document, _ in itertools.islice(documents, earlier.documents):
        digest.update(msgspec.json.encode(document))
    return digest.hexdigest() == earlier.digest


def write_index(
    folder: Path, documents: Iterable[tuple[CorpusDocument, bool]], terms: Terms, page_chars: int
) -> Contents:
    """The folder may hold the first of these documents already. It goes on after them."""
    index = tantivy.Index(_SCHEMA, str(folder))
    index.register_tokenizer("terms", terms.analyzer)
    index.register_tokenizer("exact", terms.exact_analyzer)
    written = index.searcher().num_docs
    writer = index.writer(WRITER_BYTES, num_threads=1)  # so that ties keep the corpus's order
    digest = hashlib.sha256()
    position = count = uncommitted = 0
    has_paths = False
    try:
        with catalog_writer(folder / _CATALOG) as add_to_catalog:
            for document, is_file in documents:
                digest.update(msgspec.json.encode(document))
                is_path = is_file or "/" in document.id
                pages = list(pages_of(document, page_chars, position))
                add_to_catalog(Listed(document.id, document.title, position, len(pages)))
                if position >= written:
                    for page in pages:
                        writer.add_document(_entry(page, terms, is_path))
                    uncommitted += len(document.text)
                if uncommitted >= COMMIT_CHARS:
                    writer.commit()
                    uncommitted = 0
                position += len(pages)
                count += 1
                has_paths |= is_path
        writer.commit()
    finally:
        writer.wait_merging_threads()
    return Contents(digest.hexdigest(), count, has_paths)


def _entry(page: Page, terms: Terms, is_path: bool) -> tantivy.Document:
    name = words_of_path(page.id) if is_path else ""
    text = page.searchable()
    parts = page.id.split("/", MAX_FOLDER_DEPTH)
    entry = tantivy.Document(
        position=str(page.position),
        id=page.id,
        within=["/".join(parts[:count]) for count in range(1, len(parts) + 1)],
        words=terms.prepared(f"{name}\n{page.title}\n{text}"),
        exact=[terms.spelled(each) for each in (name, page.title, text + page.onward)],
    )
    entry.add_bytes("page", msgspec.json.encode(page))
    return entry


class Index:
    """Stays readable after a rebuild removes its files, as it holds them open."""

    def __init__(self, folder: Path, terms: Terms, contents: Contents) -> None:
        index = tantivy.Index.open(str(folder))
        index.config_reader("manual")
        self.terms = terms
        self.contents = contents
        self.catalog = Catalog(folder / _CATALOG)
        self._searcher = index.searcher()
        self.size = self._searcher.num_docs

    def search(self, query: Query, limit: int, without: Collection[str] = ()) -> list[Page]:
        """The best pages, but for those of the documents `without`."""
        # Built from terms and never parsed, so nothing in a query is syntax.
        wanted = [(Occur.Should, _term("words", term, "freq")) for term in query.terms]
        wanted += [(Occur.Must, _phrase(words)) for words in query.phrases]
        clauses = [(Occur.Must, Clause.boolean_query(wanted))]
        if query.path:
            clauses.append((Occur.Must, Clause.const_score_query(_term("within", query.path), 0)))
        clauses += [(Occur.MustNot, _term("id", id)) for id in without]
        whole = Clause.boolean_query(clauses if len(clauses) > 1 else wanted)
        if not query.phrases:
            return self._pages(whole, limit)
        # A phrase that lies wholly at the start of a page also matches the page before.
        pages = self._pages(whole, 2 * limit)
        return [page for page in pages if not self._is_on_next_page(query, page)][:limit]

    def weights(self, query: Query) -> dict[str, float]:
        """The query's terms; the rarer in the corpus, the heavier."""
        return {
            term: math.log(1 + self.size / (1 + self._searcher.doc_freq("words", term)))
            for term in query.terms
        }

    def page(self, position: int) -> Page:
        return self._pages(_term("position", str(position)), 1)[0]

    def pages(self) -> Iterator[Page]:
        return map(self.page, range(self.size))

    def documents(self) -> Iterator[CorpusDocument]:
        for (id, title), pages in itertools.groupby(self.pages(), attrgetter("id", "title")):
            yield CorpusDocument(id, title, "".join(page.text for page in pages))

    def document(self, listed: Listed) -> CorpusDocument:
        positions = range(listed.position, listed.position + listed.pages)
        return CorpusDocument(
            listed.id, listed.title, "".join(self.page(at).text for at in positions)
        )

    def _is_on_next_page(self, query: Query, page: Page) -> bool:
        there = query.phrases_in(page.onward)
        return bool(there) and there == set(query.phrases) - query.phrases_in(page.searchable())

    def _pages(self, clause: Clause, limit: int) -> list[Page]:
        scored = [
            (-score, msgspec.json.decode(self._searcher.doc(address)["page"][0], type=Page))
            for score, address in self._searcher.search(clause, limit, count=False).hits
        ]
        return [page for _, page in sorted(scored)]


def _term(field: str, term: str, detail: str = "basic") -> Clause:
    return Clause.term_query(_SCHEMA, field, term, detail)


def _phrase(words: tuple[str, ...]) -> Clause:
    if len(words) == 1:
        return _term("exact", words[0], "freq")
    return Clause.phrase_query(_SCHEMA, "exact", list(words))
