"""The `corpus` toolkit: search, list and read JSONL files or folders of documents."""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from agent_runtime import Tool, UsageError, tool
from agent_runtime_tools.conversion.pool import READERS
from agent_runtime_tools.corpus.documents import CorpusDocument
from agent_runtime_tools.corpus.hybrid.options import HybridOptions
from agent_runtime_tools.corpus.terms import Language
from agent_runtime_tools.options import Count, PageChars, check_installed
from agent_runtime_tools.paging import PAGE_CHARS

__all__ = ["CorpusDocument", "sample_documents"]


def toolkit(
    *,
    path: list[Path] | Path,
    description: str | None = None,
    exclude: list[str] | None = None,
    index_dir: Path | None = None,
    language: Language = "english",
    encoding: str | None = None,
    max_results: Count = 20,
    snippet_chars: Annotated[int, Meta(ge=20)] = 400,
    page_chars: PageChars = PAGE_CHARS,
    mount: bool = True,
    embeddings: str | None = None,
    embeddings_url: str | None = None,
    embeddings_api_key_env: str | None = None,
    query_prefix: str | None = None,
    passage_prefix: str | None = None,
    reranker: str | None = None,
) -> list[Tool]:
    """Gives the model `search`, `read` and `list_documents` over a collection of your documents.

    It needs the `research` extra. Loading it builds the index, or brings the index up to date.

    Args:
        path: A folder of documents or a JSONL file, or a list of them. `--corpus PATH` sets this
            option and adds the toolkit.
        description: A sentence that tells the model what the documents are about.
        exclude: Files and subfolders to leave out. Each is a name or a path inside the folder, in
            which `*` stands for any characters, or an absolute path. Letter case counts.
        index_dir: The folder in which indexes are kept, for any number of corpora. The default
            is `agent-runtime/corpus` in your cache folder.
        language: The language whose word endings and stop words the search knows.
        encoding: The encoding of a folder's files that are not Unicode, such as `cp1252`. If the
            corpus is a single JSONL file, it is the encoding of that file.
        max_results: The most matches that one search returns, whatever the model asks for.
        snippet_chars: How many characters are shown of each match, 20 or more.
        page_chars: How many characters `read` returns at a time, from 100 to 90,000.
        mount: Whether the `code` toolkit's sandbox gets a copy of the corpus's files.
        embeddings: The embedding model that turns on search by meaning. Write `local:` before a
            Hugging Face repository or a folder's full path, or `openai:` before a model of
            OpenAI's API. With `embeddings_url`, give the model's name on that server.
        embeddings_url: The base URL of a server that has OpenAI's `/embeddings` route, such as
            `http://127.0.0.1:8080/v1`.
        embeddings_api_key_env: The environment variable that holds the key for `embeddings_url`.
            `OPENAI_API_KEY` is sent there only if you name it here.
        query_prefix: The text that the embedding model expects before a query. The default is
            right for E5, English BGE and Nomic models, and for a local model that declares it.
        passage_prefix: The text that the embedding model expects before a passage. Its default is
            found in the same way.
        reranker: A cross-encoder that puts the best 20 matches in a new order, written as `local:`
            and its repository or folder. It also works without `embeddings`.
    """
    hybrid = HybridOptions(
        embeddings, embeddings_url, embeddings_api_key_env, query_prefix, passage_prefix, reranker
    )
    hybrid.check()
    check_installed("tantivy", "platformdirs", *READERS)
    from agent_runtime_tools.corpus.cache import Corpus
    from agent_runtime_tools.corpus.copies import Copy
    from agent_runtime_tools.corpus.ranking import Ranker, best_by_words
    from agent_runtime_tools.corpus.tools import CorpusTools

    corpus = Corpus(_paths(path), exclude or [], index_dir, language, encoding, page_chars)
    ranker: Ranker = functools.partial(best_by_words, corpus.index)
    version = (
        f"corpus {corpus.index.contents.digest[:16]}, {language}, {max_results} results, "
        f"snippets of {snippet_chars}, pages of {page_chars}"
    )
    if hybrid.is_on:
        from agent_runtime_tools.corpus.hybrid.loading import hybrid_ranker

        with corpus.blaming():
            ranker, models = hybrid_ranker(corpus, hybrid)
        version += models
    shown = CorpusTools(corpus.index, ranker, max_results, snippet_chars)
    search, *others = shown.functions()
    as_tool = functools.partial(
        tool, version=version, repeatable=True, reveals=corpus.sources.holds
    )
    tools = [as_tool(search, description=shown.search_description(description))]
    tools += map(as_tool, others)
    copy = Copy(corpus) if mount else None
    for each in tools:
        each.handler.shares = copy
    return tools


def sample_documents(
    path: str | Path | Sequence[str | Path],
    count: int,
    *,
    seed: int = 0,
    exclude: str | Sequence[str] = (),
    index_dir: str | Path | None = None,
    encoding: str | None = None,
) -> list[CorpusDocument]:
    """Draws `count` documents from a corpus at random, or all of them if it has fewer.

    The same `seed` gives the same documents on any machine, and a larger `count` only adds to the
    end of the list. `path`, `exclude`, `index_dir` and `encoding` are the `corpus` toolkit's
    options. The corpus is indexed first if need be, and `UsageError` says if it cannot be read.
    """
    for name, value in (("count", count), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, int):
            raise UsageError(f"{name} must be a whole number, not {value!r}")
    if count < 0:
        raise UsageError(f"count must be 0 or more, not {count}")
    check_installed("tantivy", "platformdirs", *READERS)
    from agent_runtime_tools.corpus.cache import Corpus

    def rank(id: str) -> bytes:
        # An export's split hashes a seed and an id too, and must not favour the same documents.
        return hashlib.sha256(f"sample {seed} {id}".encode()).digest()

    excluded = [exclude] if isinstance(exclude, str) else list(map(str, exclude))
    cache = Path(index_dir).expanduser() if index_dir else None
    index = Corpus(_paths(path), excluded, cache, "english", encoding, PAGE_CHARS).index
    chosen = index.catalog.first_by(rank, min(count, index.contents.documents))
    return [index.document(listed) for listed in chosen]


def _paths(path: str | Path | Sequence[str | Path]) -> list[Path]:
    paths = [path] if isinstance(path, str | Path) else path
    return [Path(os.path.expanduser(each)) for each in paths]
