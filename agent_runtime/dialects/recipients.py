"""Recognises a reply that is addressed to tools: each one's name, and then its arguments as JSON.

Functionary 3.2 writes `>>>` before each name, and addresses its text to `all`. Its prompt ends with
the first `>>>`, so the reply begins with a name. So does a call whose markers a server has removed.
"""

import re
from collections.abc import Collection

from agent_runtime.dialects.base import with_repairs
from agent_runtime.dialects.scanning import after_space, brackets_end
from agent_runtime.messages import ToolCall
from agent_runtime.support.json_repair import read_call

_MARK = ">>>"
_TO_USER = "all\n"
_START = re.compile(r"(?:>>>)?([\w.-]*+)\n?")
# LaTeX's `sqrt{2}` and CSS's `table{width: 0}` are answers, even beside tools of those names.
_BEFORE_JSON = r"""(?=\{\s*+(?:["'}]|\Z))"""
_HEAD = re.compile(rf"(?:>>>)?([\w.-]++)\n?{_BEFORE_JSON}")
_MARKED_HEAD = re.compile(rf">>>([\w.-]++)\n{_BEFORE_JSON}")


def may_begin(text: str, offered: Collection[str]) -> bool:
    """Whether a reply that begins with `text` may turn out to be of this form."""
    start = _START.match(text)
    assert start, "it matches anything"
    name = start[1]
    if start[0].endswith(_TO_USER) and name == "all":
        return True
    if start.end() < len(text):
        return _MARK.startswith(text) or (name in offered and text[start.end()] == "{")
    return f" {name}" in " ".join([" all", *offered])  # whether any of them begins so


def is_settled(text: str) -> bool:
    """Whether `may_begin` has seen all that it looks at."""
    return "{" in text or "\n" in text[:-1]


def read(
    text: str, offered: Collection[str], turn_ends: Collection[str], *, cut: bool
) -> tuple[str, list[ToolCall]]:
    """What the reply says to the user, and its calls. It has none if it is not of this form."""
    said = ""
    position = 0
    if text.removeprefix(_MARK).startswith(_TO_USER):
        heads = (head for head in _MARKED_HEAD.finditer(text) if head[1] in offered)
        position = next((head.start() for head in heads), len(text))
        said = text[:position].partition(_TO_USER)[2]

    calls: list[ToolCall] = []
    while position < len(text) and not text.startswith(tuple(turn_ends), position):
        head = _HEAD.match(text, position)
        if not (head and head[1] in offered):
            return (said, calls) if cut and may_begin(text[position:], offered) else ("", [])
        end = brackets_end(text, head.end()) or len(text)
        call = read_call(head[1], text[head.end() : end])
        calls.append(with_repairs(call, text[position:end], "recovered_from_text"))
        position = after_space(text, end)
    return said, calls
