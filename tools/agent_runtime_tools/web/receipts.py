"""The layout of the results of `visit` and `download`, which are read back to check citations.

The numbered lines come before any page's text and end at the first blank line, so no page can add
to them. Each page then has a section.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from yarl import URL

from agent_runtime.support.phrases import one_line
from agent_runtime_tools.web.failures import Failure

EXTRACTED = ", as extracted for the goal"
VERBATIM = "> "  # in an extract, starts a line that was found in the page word for word

_OPENED = re.compile(r"(\d+)\. Opened (\S+)(?: \(redirected to (\S+)\))?")
_SAVED = re.compile(r"Saved (\S+)(?: \(redirected to (\S+)\))? as (\S+) ")
_HEADING = re.compile(
    r"^=== (\d+)\. (.*) \(pages? (\d+)(?:-\d+)? of \d+([^()\n]*)\) ===$\n?", re.MULTILINE
)
_ONWARD = re.compile(r"\n\n\[To read on, visit this URL with page=\d+\.\]\s*\Z")


@dataclass(frozen=True)
class Visit:
    """One page that was opened, with its own text or with what a reader model copied from it."""

    urls: list[str]
    title: str = ""
    page: int = 1
    text: str = ""
    excerpts: tuple[str, ...] = ()


def opened(number: int, asked: URL, final: URL) -> str:
    return f"{number}. Opened {asked}" + (f" (redirected to {final})" if final != asked else "")


def failed(number: int, asked: str, failure: Failure) -> str:
    return f"{number}. Could not open {one_line(asked, 300)} - {failure}"


def saved(asked: URL, final: URL, path: str, size: int, kind: str) -> str:
    redirect = f" (redirected to {final})" if final != asked else ""
    return f"Saved {asked}{redirect} as {path} ({size:,} bytes, {kind})."


def saved_file(result: str) -> tuple[list[str], str] | None:
    """The URLs and the path that a result of `download` gives."""
    found = _SAVED.match(result)
    return (list(filter(None, found.groups()[:2])), found[3]) if found else None


def without_headings(text: str) -> str:
    """Keeps a page from passing its text off as that of the next."""
    return _HEADING.sub(lambda heading: f" {heading[0]}", text)


def visits(result: str) -> Iterator[Visit]:
    head, _, body = result.partition("\n\n")
    lines = filter(None, map(_OPENED.fullmatch, head.split("\n")))
    urls = {line[1]: list(filter(None, line.groups()[1:])) for line in lines}
    fields = _HEADING.split(body)[1:]
    for at in range(0, len(fields), 5):
        number, title, page, note, text = fields[at : at + 5]
        if number not in urls:
            continue
        if note == EXTRACTED:
            excerpts = tuple(line for line in text.split("\n") if line.startswith(VERBATIM))
            yield Visit(urls.pop(number), title, excerpts=excerpts)
        else:
            yield Visit(urls.pop(number), title, int(page), _ONWARD.sub("", text))
    yield from map(Visit, urls.values())
