"""The text and the pages of one source, as far as a model was shown them."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_runtime_tools.wording import Wording

_FOOTER = re.compile(r"\n\[Page (\d+) of \d+\.[^\n]*\]\Z")
_TABLE_HEAD = re.compile(r"\A\[The table goes on\. It begins: .*\]\n")
_PDF_HEADING = re.compile(r"^## PDF page (\d{1,6}(?: \(printed as .*\))?)$", re.MULTILINE)
_PAGE_NUMBERS = re.compile(r"(\d{1,6})(?: \(printed as (\d{1,6})\))?")


class Stretch(NamedTuple):
    """Text that lies on one page. A PDF's page has its own number, and perhaps a printed one."""

    numbers: frozenset[int]
    text: str


@dataclass(eq=False)
class Source:
    """A web page or a document, as far as it was opened."""

    name: str  # its URL or its id
    title: str
    parts: dict[int, str] = field(default_factory=dict)  # by the tool's page
    excerpts: list[str] = field(default_factory=list)  # what a reader model has copied from it
    _of_pdf: list[Stretch] = field(default_factory=list)

    def add_result(self, text: str, first_pdf_page: str = "") -> None:
        """A page as `read` and `read_file` give it, with its number in a footer."""
        footer = _FOOTER.search(text)
        self.add(int(footer[1]) if footer else 1, _FOOTER.sub("", text), first_pdf_page)

    def add(self, page: int, text: str, first_pdf_page: str = "") -> None:
        """`first_pdf_page` names the PDF's page on which the text starts, if the result says so."""
        self.parts[page] = _TABLE_HEAD.sub("", text)
        start, *rest = _PDF_HEADING.split(self.parts[page])
        named = list(zip(rest[::2], rest[1::2], strict=True))
        if named and not first_pdf_page:
            first_pdf_page = str(int(named[0][0].split()[0]) - 1)
        if first_pdf_page and start.strip():
            named.append((first_pdf_page, start))
        self._of_pdf += [Stretch(_page_numbers(name), part) for name, part in named]

    @property
    def pages(self) -> set[int]:
        """The pages that may be cited: a PDF's own, or else those of the tool."""
        return {number for stretch in self._stretches() for number in stretch.numbers}

    def pages_with(self, quotation: str) -> set[int]:
        """There are none if it runs on from one page to the next."""
        found = (each for each, wording in self._page_wordings if wording.holds(quotation))
        return {number for stretch in found for number in stretch.numbers}

    def _stretches(self) -> list[Stretch]:
        return self._of_pdf or [Stretch(frozenset([n]), text) for n, text in self.parts.items()]

    @functools.cached_property
    def _page_wordings(self) -> list[tuple[Stretch, Wording]]:
        return [(stretch, Wording(stretch.text)) for stretch in self._stretches()]

    def holds(self, quotation: str) -> bool:
        return any(wording.holds(quotation) for wording in self._wordings)

    @functools.cached_property
    def _wordings(self) -> list[Wording]:
        runs: list[list[str]] = []  # a quotation may run on from one page to the next
        for page in sorted(self.parts):
            if page - 1 not in self.parts:
                runs.append([])
            runs[-1].append(self.parts[page])
        return [Wording(text) for text in (*map("\n".join, runs), *self.excerpts, self.title)]


def _page_numbers(name: str) -> frozenset[int]:
    """Those of the first page in a text such as `8 (printed as 5) to 12 (printed as 9)`."""
    found = _PAGE_NUMBERS.match(name)
    return frozenset(int(number) for number in found.groups() if number) if found else frozenset()
