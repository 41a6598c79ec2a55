"""Results as the deep-research models know them, and the reading of a visit's for citations."""

import re
from collections.abc import Iterator

from agent_runtime.support.phrases import one_line
from agent_runtime_tools.web.failures import Failure
from agent_runtime_tools.web.receipts import VERBATIM, Visit
from agent_runtime_tools.web.searching import (
    MAX_QUERY_CHARS,
    MAX_SNIPPET_CHARS,
    openable,
)
from agent_runtime_tools.web.services import Found, Hit

VISITED = "The useful information in "

_NO_EVIDENCE = (
    "The provided webpage content could not be accessed. Please check the URL or file format."
)
_NO_SUMMARY = (
    "The webpage content could not be processed, and therefore, no information is available."
)
_OWN_LINE = re.compile(rf"^(?={VISITED}|Evidence in page: |Summary: )", re.MULTILINE)
_VISIT = re.compile(
    rf"^{VISITED}(\S+) for user goal [^\n]*\n\nEvidence in page: \n(.*?)\n\nSummary: \n",
    re.DOTALL | re.MULTILINE,
)


def searched(search: str, query: str, outcome: Found | Failure, *, scholarly: bool) -> str:
    query = one_line(query, MAX_QUERY_CHARS)
    if isinstance(outcome, Failure):
        return f"The search for '{query}' failed: {outcome}"
    if not outcome.hits:
        return f"No results found for '{query}'. Try with a more general query."
    entry, kind = (_paper, "Scholar") if scholarly else (_page, "Web")
    entries = [f"{number}. {entry(hit)}" for number, hit in enumerate(outcome.hits, 1)]
    heading = f"{search} for '{query}' found {len(entries)} results:\n\n## {kind} Results\n"
    return heading + "\n\n".join(entries)


def _page(hit: Hit) -> str:
    return _entry(hit, str(openable(hit.url)), "Date published")


def _paper(hit: Hit) -> str:
    link = openable(hit.full_text_url) or openable(hit.url)
    return _entry(hit, f"pdfUrl: {link}", "publicationInfo")


def _entry(hit: Hit, link: str, label: str) -> str:
    details = f"\n{label}: {one_line(hit.details, 300)}" if hit.details else ""
    snippet = f"\n{one_line(hit.snippet, MAX_SNIPPET_CHARS)}" if hit.snippet else ""
    return f"[{one_line(hit.title, 200)}]({link}){details}\n{snippet}"


def visited(url: str, goal: str, extract: str) -> str:
    """The lines of the extract that are in the page are the evidence, and the rest the summary."""
    lines = extract.split("\n")
    evidence = [line.removeprefix(VERBATIM) for line in lines if line.startswith(VERBATIM)]
    summary = [line for line in lines if line.strip() and not line.startswith(VERBATIM)]
    return _visit(url, goal, "\n".join(evidence), "\n".join(summary))


def not_visited(url: str, goal: str) -> str:
    return _visit(url, goal, _NO_EVIDENCE, _NO_SUMMARY)


def _visit(url: str, goal: str, evidence: str, summary: str) -> str:
    # No page, reader or goal may start a line that would pass for another page's.
    evidence, summary = _OWN_LINE.sub(" ", evidence), _OWN_LINE.sub(" ", summary)
    return (
        f"{VISITED}{one_line(url, 8000)} for user goal {one_line(goal, 2000)} as follows: \n\n"
        f"Evidence in page: \n{evidence}\n\nSummary: \n{summary}\n\n"
    )


def visits(result: str) -> Iterator[Visit]:
    for url, evidence in _VISIT.findall(result):
        if evidence != _NO_EVIDENCE:
            yield Visit([url], excerpts=tuple(evidence.split("\n")))
