"""The `web_search` and `scholar_search` tools."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from yarl import URL

from agent_runtime import ToolContext, ToolError
from agent_runtime.support.phrases import one_line
from agent_runtime_tools.web.attempts import search_reliably
from agent_runtime_tools.web.blocklist import BlockList
from agent_runtime_tools.web.failures import Failure, each
from agent_runtime_tools.web.services import Engine, Found, Hit
from agent_runtime_tools.web.urls import parse_url

MAX_QUERIES = 5
MAX_QUERY_CHARS = 400
MAX_SNIPPET_CHARS = 600
MAX_ANSWERS = 3
MAX_ANSWER_CHARS = 1500

Queries = Annotated[list[str], Field(min_length=1, max_length=MAX_QUERIES)]


@dataclass(frozen=True)
class Searcher:
    web: Engine
    scholarly: Mapping[str, Engine]
    block: BlockList
    count: int

    async def web_search(self, context: ToolContext, queries: Queries) -> str:
        """Searches the web, and returns titles, URLs and snippets.

        Args:
            queries: Searches to run at once, each a few keywords.
        """
        return await self._search(context, self.web, queries)

    async def scholar_search(
        self,
        context: ToolContext,
        queries: Queries,
        source: Literal["openalex", "arxiv"] = "openalex",
    ) -> str:
        """Searches scholarly papers, and returns titles, authors, URLs and abstracts.

        Args:
            queries: Searches to run at once, each a few keywords or "quoted phrases" that must all occur.
            source: openalex covers all fields; arxiv has the newest preprints.
        """  # noqa: E501 - stored runs hold this text, and a break in the line would change it
        return await self._search(context, self.scholarly[source], queries)

    async def _search(self, context: ToolContext, engine: Engine, queries: list[str]) -> str:
        queries = list(dict.fromkeys(" ".join(query.split()) for query in queries))
        outcomes = await self.find_each(context, engine, queries)
        text = "\n\n".join(map(_section, queries, outcomes))
        if all(isinstance(outcome, Failure) for outcome in outcomes):
            raise ToolError(text)
        return text

    async def find_each(
        self, context: ToolContext, engine: Engine, queries: list[str]
    ) -> list[Found | Failure]:
        outcomes = await each(self._find(engine, query) for query in queries)
        if any(isinstance(outcome, Failure) or outcome.is_partial for outcome in outcomes):
            context.cacheable = False
        return outcomes

    async def _find(self, engine: Engine, query: str) -> Found:
        if not 0 < len(query) <= MAX_QUERY_CHARS:
            raise Failure(f"a query must have 1 to {MAX_QUERY_CHARS} characters")
        found = await search_reliably(engine, query, self.count)
        hits: dict[str, Hit] = {}
        for hit in filter(self._may_show, found.hits):
            hits.setdefault(hit.url, hit)
        answers = list(filter(self._may_show_answer, found.answers))
        return dataclasses.replace(
            found, hits=list(hits.values())[: self.count], answers=answers[:MAX_ANSWERS]
        )

    def _may_show(self, hit: Hit) -> bool:
        urls = [openable(url) for url in (hit.url, hit.full_text_url, hit.hidden_url)]
        return bool(urls[0]) and not any(url and self.block.blocks(url) for url in urls)

    def _may_show_answer(self, answer: Hit) -> bool:
        if not answer.snippet:
            return False
        if answer.url:
            return self._may_show(answer)
        return not self.block.rules  # it may come from a blocked site


def openable(text: str) -> URL | None:
    try:
        return parse_url(text)
    except Failure:
        return None


def _section(query: str, outcome: Found | Failure) -> str:
    heading = f"## {one_line(query, MAX_QUERY_CHARS)}"
    if isinstance(outcome, Failure):
        return f"{heading}\nThe search failed: {outcome}"
    entries = [
        _entry(f"Answer box: {one_line(answer.title, 200)}".strip(), answer, MAX_ANSWER_CHARS)
        for answer in outcome.answers
    ]
    for number, hit in enumerate(outcome.hits, 1):
        title = one_line(hit.title, 200) or "Untitled"
        entries.append(_entry(f"{number}. {title}", hit, MAX_SNIPPET_CHARS))
    return "\n".join([heading, *(entries or ["No results."])])


def _entry(first_line: str, hit: Hit, snippet_chars: int) -> str:
    url = openable(hit.url)
    full_text = openable(hit.full_text_url)
    lines = (
        first_line,
        str(url or ""),
        one_line(hit.details, 300),
        f"Full text: {full_text}" if full_text not in (None, url) else "",
        one_line(hit.snippet, snippet_chars),
    )
    return "\n   ".join(filter(None, lines))
