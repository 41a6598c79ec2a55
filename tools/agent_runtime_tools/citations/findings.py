"""Holds each citation and each quotation of a report against what the episode opened."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent_runtime import Episode
from agent_runtime.support.phrases import one_line
from agent_runtime_tools.citations import links, names
from agent_runtime_tools.citations.marks import Mark, blank, find_marks
from agent_runtime_tools.citations.names import Named
from agent_runtime_tools.citations.opened import Opened
from agent_runtime_tools.citations.quotations import (
    QUOTED,
    Quotation,
    find_quotations,
    is_sentence,
    without_quoted,
)
from agent_runtime_tools.citations.source_list import Entry, split_report
from agent_runtime_tools.wording import Wording, words

MAX_REPORT_CHARS = 500_000

# A number or an address in the middle of a quotation is the source's own, not a citation.
_INNER_URL = re.compile(r"(?:(?:https?://|www\.)\S++|(?<=\])\([^\s():]++\),?)(?= +[a-z])")
_INNER_NOTE = re.compile(r"(?:\[\d{1,3}\])+(?=[\s,.;]*\w)")
_QUOTED_BELOW = re.compile(r"(?:\n *>.*)+\Z")
_CODE = re.compile(r"`[^`\n]+`|\$\$[^$]+\$\$|(?<![\w$])\$(?![\s\d])[^$\n]+(?<!\s)\$(?!\d)")


class Finding(NamedTuple):
    """One source or one quotation. It is supported if there is no `problem` to tell the model."""

    key: object  # the same for a thing that the report repeats, which counts once
    problem: str = ""


class Findings(NamedTuple):
    citations: list[Finding]
    quotations: list[Finding]
    has_text: bool  # whether the report is more than a list of sources

    @property
    def problems(self) -> list[str]:
        return [found.problem for found in (*self.citations, *self.quotations) if found.problem]


def examine(report: str, episode: Episode, opened: Opened) -> Findings:
    if len(report) > MAX_REPORT_CHARS:
        problem = f"The report is longer than {MAX_REPORT_CHARS:,} characters. Shorten it."
        return Findings([Finding("length", problem)], [], True)
    text, entries = split_report(links.unescaped(report))
    prose = _CODE.sub(blank, text)
    named = [(entry, names.by_entry(_name_in(entry), opened)) for entry in entries]
    listed: dict[str, list[Named]] = {}
    for entry, sources in named:
        listed.setdefault(entry.label, []).extend(sources)
    marks = find_marks(
        without_quoted(_INNER_URL, text), without_quoted(_INNER_NOTE, prose), listed, opened
    )

    cited = [source for _, sources in named for source in sources]
    cited += [source for mark in marks for source in mark.cited]
    citations = [*map(_of_citation, cited), *_of_unlisted(marks)]
    quotations = [*find_quotations(text, prose, marks), *_in_entries(named)]
    asked = [m.text for m in episode.messages if m.role == "user" and not m.injected]
    question = Wording("\n".join(asked))
    checked = (_of_quotation(quotation, opened, question) for quotation in quotations)
    return Findings(_once(citations), _once(filter(None, checked)), bool(words(text)))


def _name_in(entry: Entry) -> str:
    """An entry may end with the passage that it stands for."""
    passage = _passage_in(entry)
    return entry.text[: passage.start()].rstrip(" :,—–-\n>") if passage else entry.text


def _passage_in(entry: Entry) -> re.Match[str] | None:
    """A quotation that ends the entry. One that comes before the URL or the id is a title."""
    if below := _QUOTED_BELOW.search(entry.text):
        return below
    for found in QUOTED.finditer(entry.text):
        before, after = entry.text[: found.start()], entry.text[found.end() :]
        if words(before) and not words(after) and is_sentence(found[0]):
            return found
    return None


def _in_entries(named: list[tuple[Entry, list[Named]]]) -> Iterator[Quotation]:
    for entry, sources in named:
        if passage := _passage_in(entry):
            yield Quotation(passage[0].strip('>\n "“”'), [Mark(0, 0, sources)])


def _of_citation(named: Named) -> Finding:
    written = one_line(named.written, 300)
    if not named.source:
        return Finding(written, f"You have not opened {written}")
    pages = named.source.pages
    missing = next((page for page in named.pages if page not in pages), None)
    if missing is not None:
        problem = f"You have not opened page {missing} of {named.source.name}. Leave the page out."
        return Finding((named.source, missing), problem)
    return Finding(named.source)


def _of_unlisted(marks: list[Mark]) -> Iterator[Finding]:
    for mark in marks:
        for label in mark.unlisted:
            yield Finding(label, f"[{one_line(label, 80)}] has no line under Sources.")


def _of_quotation(quotation: Quotation, opened: Opened, question: Wording) -> Finding | None:
    """None for words of the user's own, which need no source."""
    cited = [named for mark in quotation.marks for named in mark.cited]
    if not quotation.marks:
        cited = [Named(source.name, source) for source in opened.sources]
    key = tuple(words(quotation.text))
    quoted = f'"{one_line(quotation.text, 200)}"'
    holding = (named for named in cited if named.source and named.source.holds(quotation.text))
    wrong_page = None
    for named in holding:
        if not _is_on_another_page(quotation.text, named):
            return Finding(key)
        wrong_page = f"{quoted} is not on page {named.pages[0]}. Leave the page out."
    if wrong_page:
        return Finding((key, "page"), wrong_page)
    if not key or question.holds(quotation.text):
        return None
    if home := next((source for source in opened.sources if source.holds(quotation.text)), None):
        return Finding(
            (key, "misplaced"), f"{quoted} is from {home.name}. Cite that source for it."
        )
    advice = "Copy the exact words, or say it in your own words without quotation marks."
    return Finding((key, "missing"), f"{quoted} is not in the source. {advice}")


def _is_on_another_page(quotation: str, named: Named) -> bool:
    """A page that was not opened is the citation's fault, and is counted there."""
    if not (named.source and named.pages and named.source.pages.issuperset(named.pages)):
        return False
    pages = named.source.pages_with(quotation)
    return bool(pages) and pages.isdisjoint(named.pages)


def _once(findings: Iterable[Finding]) -> list[Finding]:
    return list({finding.key: finding for finding in findings}.values())
