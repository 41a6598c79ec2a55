"""Long text in pages that a model asks for by number."""

from agent_runtime import ToolError
from agent_runtime_tools.table_heads import table_heads

PAGE_CHARS = 8000

_BREAKS = ("\n\n", "\n", "\r", ". ", "。", " ")  # the strongest first


def split_pages(text: str, page_chars: int) -> list[str]:
    """At least one page, which joined are the text. Each ends at a break in its last quarter."""
    pages = []
    start = 0
    while len(text) - start > page_chars:
        end = start + page_chars
        for mark in _BREAKS:
            found = text.rfind(mark, end - page_chars // 4, end)
            if found >= 0:
                end = found + len(mark)
                break
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]


def with_table_head(pages: list[str], page: int) -> str:
    """A page's text. If it starts inside a table, the table's head is repeated above it."""
    return under_head(table_heads(pages[:page])[-1], pages[page - 1])


def under_head(head: str, text: str) -> str:
    return f"[The table goes on. It begins: {head}]\n{text}" if head else text


def check_page(page: int, pages: int) -> None:
    if not 1 <= page <= pages:
        advice = "there is only page 1" if pages == 1 else f"use 1 to {pages}"
        raise ToolError(f"There is no page {page}: {advice}.")


def with_footer(text: str, page: int, pages: int) -> str:
    if pages == 1:
        return text
    onward = f" Ask for page {page + 1} to read on." if page < pages else ""
    return f"{text}\n[Page {page} of {pages}.{onward}]"


def page_of(text: str, page: int, page_chars: int) -> str:
    pages = split_pages(text, page_chars)
    check_page(page, len(pages))
    return with_footer(with_table_head(pages, page), page, len(pages))
