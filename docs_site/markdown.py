"""The few pieces of Markdown that the reference is made of."""

import re
import textwrap
from collections.abc import Iterable

_CODE = re.compile(r"(`[^`]*`)")


def prose(text: str) -> str:
    """Keeps what stands outside backticks from being read as a tag, a link or emphasis."""
    parts = _CODE.split(text)
    parts[::2] = [re.sub(r"([*\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def one_line(text: str) -> str:
    return prose(" ".join(text.split()))


def paragraphs(text: str) -> str:
    """A docstring. An indented paragraph is code, and stays as it is."""
    blocks = text.split("\n\n")
    return "\n\n".join(block if block.startswith("    ") else prose(block) for block in blocks)


def item(name: str, facts: Iterable[str | None], text: str) -> str:
    known = ", ".join(filter(None, facts))
    head = f"**`{name}`** ({known})" if known else f"**`{name}`**"
    return f"- {head}: {one_line(text)}"


def field(name: str, kind: str | None, default: str | None, text: str) -> str:
    has_default = default not in (None, "None")
    return item(name, [kind and f"`{kind}`", f"default `{default}`" if has_default else None], text)


def names(given: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in given)


def signature(start: str, parameters: list[str], end: str = "") -> str:
    line = f"{start}({', '.join(parameters)}){end}"
    if len(line) > 100:
        inside = textwrap.indent(",\n".join(parameters), "    ")
        line = f"{start}(\n{inside},\n){end}"
    return f"```py\n{line}\n```"


def page(blocks: Iterable[str]) -> str:
    note = "<!-- Written from the source by `make docs`. Edit the docstrings, not this page. -->"
    return "\n\n".join([note, *filter(None, blocks)]) + "\n"
