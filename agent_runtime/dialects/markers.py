"""Keeps untrusted text from forging a turn, a call or a result."""

import functools
import re

_registered: set[str] = set()

_TAGS = (
    "tool_call|tool_calls|tool_response|tool_result|tools|think|thought|answer|arg_key|arg_value|function|parameter"
    "|function_results|s|sop|eop|bos|eos|start_of_turn|end_of_turn|<SYS>|</SYS>"
)
_ANGLED = re.compile(rf"<(?=/?(?:{_TAGS})>|(?:function|parameter)=|/?[|｜][^\s<>|｜]{{1,60}}[|｜>])")
_SQUARE = re.compile(r"\[(?=/?(?:INST|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|SYSTEM_PROMPT|gMASK)\])")


def add_markers(*markers: str) -> None:
    _registered.update(marker for marker in markers if _escape_known(marker) == marker)
    _registered_pattern.cache_clear()


@functools.cache
def _registered_pattern() -> re.Pattern[str]:
    return re.compile(f"(?=(?:{'|'.join(map(re.escape, sorted(_registered)))})).", re.DOTALL)


def _escape_known(text: str) -> str:
    if "<" in text:
        text = _ANGLED.sub("&lt;", text)
    return _SQUARE.sub("&#91;", text) if "[" in text else text


def neutralise(text: str) -> str:
    """Writes the first character of every marker and control token as an HTML entity.

    It covers all dialects at once, since any episode may be exported in any of them. An entity stays readable,
    and no tokenizer's normalisation turns it back.
    """
    text = _escape_known(text)
    return _registered_pattern().sub(lambda found: f"&#{ord(found[0])};", text) if _registered else text
