"""Compares an answer with the sources that its episode, or a sub-agent, really opened."""

from agent_runtime import Episode, Score, UsageError
from agent_runtime_tools.citations import corrections, links, names
from agent_runtime_tools.citations.findings import examine
from agent_runtime_tools.citations.opened import Opened

__all__ = ["documents_read", "only_opened"]


def documents_read(episode: Episode) -> dict[str, str]:
    """The text that an episode has read from its corpus, by each document's id.

    Each text is the document's title, followed by the pages that the tool `read` returned. What
    sub-agents have read counts too. A document that a search only listed does not.
    """
    opened = Opened(episode)
    return {
        id: "\n".join([source.title, *(source.parts[page] for page in sorted(source.parts))])
        for id, source in opened.documents.items()
        if source.parts and id not in opened.attached
    }


def only_opened(answer: str, episode: Episode) -> str | None:
    """A `check_answer` function that sends an answer back if it links to an unopened source.

    Each URL in the answer must have been opened by `visit`, and each `[doc:ID]` by `read`. It
    returns the correction for the model, or `None` to accept the answer. Unlike `answer="report"`,
    it accepts an answer that cites nothing, and ignores numbered citations and quotations.
    """
    if not isinstance(episode, Episode):  # the messages alone lack what sub-agents opened
        raise UsageError(
            "only_opened takes the episode, not its messages. "
            "A check_answer function gets the episode if its second parameter is named `episode`"
        )
    opened = Opened(episode)
    text = links.unescaped(answer)
    cited = [names.by_url(url, opened) for url in links.URL.findall(links.DOCUMENTS.sub("", text))]
    for ids in links.DOCUMENTS.findall(text):
        cited += [names.by_id(id, opened) for id in links.document_ids(ids)]
    unopened = list(dict.fromkeys(named.written for named in cited if not named.source))
    return corrections.for_unopened(unopened) if unopened else None


def check_report(report: str, episode: Episode) -> str | None:
    """For `answer="report"`: what the model must mend, or None if the report is in order."""
    opened = Opened(episode)
    tools = [tool.name for tool in episode.tools]
    return corrections.for_report(examine(report, episode, opened), opened, tools)


def supported_share(episode: Episode) -> Score:
    """For the scorer `citations`."""
    if not episode.answer:
        return Score(0.0, "There is no answer.")
    findings = examine(episode.answer, episode, Opened(episode))
    if not findings.citations:
        return Score(0.0, "The answer cites no source.")
    if not findings.has_text:
        return Score(0.0, "The answer is only a list of sources.")
    total = len(findings.citations) + len(findings.quotations)
    supported = total - len(findings.problems)
    summary = f"{supported} of {total} sources and quotations are supported."
    return Score(supported / total, "\n".join([summary, *findings.problems[:50]]))
