"""Our searching, visiting and reading, with the deep-research models' arguments and results."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from agent_runtime import Tool, ToolContext, ToolError
from agent_runtime.support.concurrency import in_thread
from agent_runtime.support.phrases import one_line
from agent_runtime_tools.documents import to_text
from agent_runtime_tools.files.folder import Folder, naming
from agent_runtime_tools.paging import split_pages
from agent_runtime_tools.web.extracts import with_verbatim_marked
from agent_runtime_tools.web.failures import Failure, each
from agent_runtime_tools.web.receipts import VERBATIM
from agent_runtime_tools.web.searching import Searcher
from agent_runtime_tools.web.services import Engine
from agent_runtime_tools.web.styles import layout
from agent_runtime_tools.web.styles.prompts import Style
from agent_runtime_tools.web.urls import parse_url
from agent_runtime_tools.web.visiting import Visitor

MAX_ITEMS = 20  # S1-DeepResearch writes ten queries in a call
MAX_REQUESTS = 6  # to the reader, for one page
MAX_FILE_CHARS = 90_000  # of all the files of one call


@dataclass(frozen=True)
class StyledTools:
    """The models also write one text where the schema has a list, so each tool checks it."""

    style: Style
    searcher: Searcher
    visitor: Visitor
    options: str  # those that decide what a page's text is

    async def search(self, context: ToolContext, **arguments: Any) -> str:
        return await self._search(context, self.searcher.web, self.style.search, arguments)

    async def google_scholar(self, context: ToolContext, **arguments: Any) -> str:
        engine = self.searcher.scholarly["openalex"]
        return await self._search(context, engine, "A Google scholar", arguments)

    async def _search(
        self, context: ToolContext, engine: Engine, name: str, arguments: dict[str, Any]
    ) -> str:
        queries = _texts(arguments, "query")
        outcomes = await self.searcher.find_each(context, engine, queries)
        scholarly = engine is not self.searcher.web
        text = self.style.separator.join(
            layout.searched(name, query, outcome, scholarly=scholarly)
            for query, outcome in zip(queries, outcomes, strict=True)
        )
        if all(isinstance(outcome, Failure) for outcome in outcomes):
            raise ToolError(text)
        return text

    async def visit(self, context: ToolContext, **arguments: Any) -> str:
        urls = _texts(arguments, "url")
        goal = arguments.get("goal")
        if not (isinstance(goal, str) and goal.strip()):
            raise ToolError("`goal` must say what you want to learn from the pages.")
        outcomes = await each(self._visit(context, url, goal) for url in urls)
        if any(isinstance(outcome, Failure) and outcome.passing for outcome in outcomes):
            context.cacheable = False
        sections = [
            layout.not_visited(url, goal) if isinstance(outcome, Failure) else outcome
            for url, outcome in zip(urls, outcomes, strict=True)
        ]
        text = self.style.separator.join(sections).strip()
        if all(isinstance(outcome, Failure) for outcome in outcomes):
            raise ToolError(text)
        return text

    async def _visit(self, context: ToolContext, url: str, goal: str) -> str:
        """These models cannot turn a page, so the reader gets a long one in several requests."""
        visitor = self.visitor
        asked = parse_url(url)
        document = await visitor.document(context, asked)
        size = visitor.page_chars * visitor.reader_pages
        parts = split_pages(document.text, size)
        extracts = []
        for part in parts[:MAX_REQUESTS]:
            if extract := await visitor.extract(context, part, goal):
                extracts.append(with_verbatim_marked(extract, part))
                continue
            context.cacheable = False
            start = split_pages(part, visitor.page_chars)[0]
            extracts += [VERBATIM + line for line in start.strip().split("\n")]
            extracts.append("The page could not be summarised, so a part of its text is given.")
            break
        if len(parts) > MAX_REQUESTS:
            extracts.append("The page is very long, and its end was not read.")
        shown = url if " " not in url else str(asked)
        return layout.visited(shown, goal, "\n".join(extracts))

    async def parse_file(self, context: ToolContext, **arguments: Any) -> str:
        names = _texts(arguments, "files")
        sections = []
        failures = 0
        for name in names:
            shown = one_line(PurePosixPath(name).name, 200)
            try:
                text = await self._text_of(context, name)
            except (ToolError, Failure) as error:
                sections.append(f"# Error processing {shown}: {error}")
                failures += 1
                continue
            start, *rest = split_pages(text, MAX_FILE_CHARS // len(names))
            cut = f"\n[Cut after {len(start):,} of {len(text):,} characters.]" if rest else ""
            sections.append(f"# File: {shown}\n{start}{cut}")
        content = " ".join(sections)
        parts = [f"File token number: {len(content.split())}\nFile content:\n", *sections]
        result = self.style.separator.join(sections) if self.style.parses_urls else str(parts)
        if failures == len(names):
            raise ToolError(result)
        return result

    async def _text_of(self, context: ToolContext, name: str) -> str:
        if not (self.style.parses_urls and name.lower().startswith(("http://", "https://"))):
            return await in_thread(_file_text, context.workspace, name)
        url = parse_url(name)

        async def fetch() -> str:
            return (await self.visitor.document(context, url)).text

        return await context.through_cache(f"{self.options} {url}", fetch)


def with_stream_name(python: Tool) -> Any:
    """The interpreter's function, with its output under the heading that Tongyi knows."""

    async def run(code: str, context: ToolContext) -> str:
        try:
            output = await python(code, context)
        except ToolError as error:
            raise ToolError(f"stderr:\n{error}") from None
        return "Finished execution." if output == "[no output]" else f"stdout:\n{output}"

    return run


def _file_text(workspace: Path, name: str) -> str:
    with naming(name):
        return to_text(Folder(workspace).read(name.removeprefix("/workspace/")), name)


def _texts(arguments: dict[str, Any], name: str) -> list[str]:
    given = arguments.get(name)
    items = [given] if isinstance(given, str) else given
    if not (isinstance(items, list) and items and all(isinstance(item, str) for item in items)):
        raise ToolError(f"`{name}` must be a list of strings.")
    if len(items) > MAX_ITEMS:
        raise ToolError(f"`{name}` may have at most {MAX_ITEMS} items. Split the call.")
    return list(
        dict.fromkeys(" ".join(item.split()) if name != "files" else item for item in items)
    )
