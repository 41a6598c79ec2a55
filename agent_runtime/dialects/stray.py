"""The calls that servers leave unparsed in a reply's text: Hermes or Qwen XML, in the same tags."""

import re
from collections.abc import Mapping

from agent_runtime.dialects.base import CallSyntax
from agent_runtime.dialects.hermes import Hermes
from agent_runtime.dialects.qwen_xml import QwenXml
from agent_runtime.messages import ToolCall, ToolSpec

_XML = re.compile(r"\s*<function=")
_QWEN_XML, _HERMES = QwenXml(), Hermes()


class _StrayCalls(CallSyntax):
    calls_end_themselves = True

    def block_end(self, text: str, start: int) -> int | None:
        return _syntax_at(text, start).block_end(text, start)

    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        return _syntax_at(body, 0).read_calls(body, tools)


def _syntax_at(text: str, start: int) -> CallSyntax:
    return _QWEN_XML if _XML.match(text, start) else _HERMES


STRAY_CALLS = _StrayCalls()
