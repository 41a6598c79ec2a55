"""A document in the pages that are searched and read."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agent_runtime_tools.corpus.documents import CorpusDocument
from agent_runtime_tools.corpus.escapes import with_spaces
from agent_runtime_tools.paging import split_pages
from agent_runtime_tools.table_heads import table_heads

ONWARD_CHARS = 300

_PDF_HEADING = re.compile(r"^## PDF page ((\d{1,9})(?: \(printed as .*\))?)$", re.MULTILINE)


class Section(NamedTuple):
    """A stretch of a page that lies on one page of a PDF. Any other page is one section."""

    start: int
    end: int
    pdf_page: str


class Page(NamedTuple):
    position: int
    """Its place among all the pages of the corpus, from 0."""
    id: str
    title: str
    text: str
    number: int
    total: int
    table_head: str
    """The head of the table that the page starts in, if it does."""
    onward: str
    """The start of the next page, into which a phrase may run."""
    sections: list[Section]

    def searchable(self, start: int = 0, end: int | None = None) -> str:
        return with_spaces(self.text[start:end], self.id)


def pages_of(document: CorpusDocument, page_chars: int, first_position: int) -> Iterator[Page]:
    texts = split_pages(document.text, page_chars)
    heads = table_heads(texts) if len(texts) > 1 else [""]
    pdf_pages = _pdf_pages(document)
    start = 0
    for index, (text, head) in enumerate(zip(texts, heads, strict=True)):
        end = start + len(text)
        yield Page(
            position=first_position + index,
            id=document.id,
            title=document.title,
            text=text,
            number=index + 1,
            total=len(texts),
            table_head=head,
            onward=document.text[end : end + ONWARD_CHARS],
            sections=_sections(pdf_pages, start, end),
        )
        start = end


def _pdf_pages(document: CorpusDocument) -> list[Section]:
    """Where the text of each page lies, without the heading that the PDF's reader gave it."""
    if not document.text.startswith("## PDF page 1"):
        return []
    headings: list[re.Match[str]] = []
    for heading in _PDF_HEADING.finditer(document.text):
        if int(heading[2]) == len(headings) + 1:  # or else the page only quotes such a line
            headings.append(heading)
    ends = [*(heading.start() for heading in headings[1:]), len(document.text)]
    return [
        Section(heading.end() + 2, end, heading[1])
        for heading, end in zip(headings, ends, strict=False)
    ]


def _sections(pdf_pages: list[Section], start: int, end: int) -> list[Section]:
    sections = [
        Section(max(each.start, start) - start, min(each.end, end) - start, each.pdf_page)
        for each in pdf_pages
        if each.start < end and each.end > start
    ]
    return sections or [Section(0, end - start, "")]
