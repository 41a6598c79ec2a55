"""What a model is told about its citations. A small model needs lines that it can copy."""

from agent_runtime.support.phrases import one_line
from agent_runtime_tools.citations.findings import Findings
from agent_runtime_tools.citations.opened import Opened

MAX_LISTED = 20


def for_unopened(unopened: list[str]) -> str:
    return (
        f"Your answer cites sources that you have not opened:\n{_listed(unopened)}\n"
        "A search result or a failed attempt does not count. Open each one and check that it "
        "supports your claim, or remove it along with what rests on it. "
        "Then give the whole answer again."
    )


def for_report(findings: Findings, opened: Opened, tools: list[str]) -> str | None:
    problems = findings.problems
    if not findings.citations:
        problems.insert(0, "It cites no source.")
    elif not findings.has_text:
        problems.insert(0, "It has only sources, and no answer.")
    if not problems:
        return None
    found = f"Your answer was not accepted:\n{_listed(problems)}\n\n"
    if not opened.sources:
        return f"{found}A search result does not count as opened. Now {_how_to_open(tools)}."
    lines = [f"[{n}] {source.name}" for n, source in enumerate(opened.sources[:MAX_LISTED], 1)]
    if more := opened.sources[MAX_LISTED:]:
        lines.append(f"(You have opened {len(more)} more.)")
    if any(citation.problem for citation in findings.citations):
        found += f"To cite another source, first {_how_to_open(tools)}. Or else:\n"
    return (
        f"{found}Write the whole answer again. After each fact, put its source's number, like [1]. "
        "End with the lines that you need from this list of what you have opened:\n\n"
        "Sources:\n" + "\n".join(lines)
    )


def _how_to_open(tools: list[str]) -> str:
    ways = {"read": "call read with its id", "visit": "call visit with its URL"}
    offered = [way for tool, way in ways.items() if tool in tools]
    return "open the source" + (f": {', or '.join(offered)}" if offered else "")


def _listed(items: list[str]) -> str:
    lines = [f"- {one_line(item, 500)}" for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        lines.append(f"- and {len(items) - MAX_LISTED} more")
    return "\n".join(lines)
