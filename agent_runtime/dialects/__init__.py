"""Dialects: reasoning, calls and results as text, and back."""

from collections.abc import Iterable

from agent_runtime.dialects.assembler import Assembler
from agent_runtime.dialects.base import Dialect
from agent_runtime.dialects.hermes import Hermes
from agent_runtime.dialects.markers import add_markers
from agent_runtime.dialects.qwen_xml import QwenXml
from agent_runtime.errors import UsageError
from agent_runtime.events import TextDelta
from agent_runtime.messages import Message, ToolSpec
from agent_runtime.options import suggestion

__all__ = ["Dialect", "get_dialect", "parse_reply", "register_dialect"]

_DIALECTS: dict[str, Dialect] = {}


def register_dialect(dialect: Dialect) -> None:
    """Makes a dialect available by its name, and its markers unforgeable by tools."""
    _DIALECTS[dialect.name] = dialect
    add_markers(dialect.call_open, dialect.call_close, dialect.result_open, *dialect.markers)


def get_dialect(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise UsageError(f"unknown dialect {name!r}. {suggestion(name, _DIALECTS)}")
    return _DIALECTS[name]


def parse_reply(text: str, dialect: str = "hermes", *, tools: Iterable[ToolSpec] = ()) -> Message:
    """The assistant message that a model's text stands for. `tools` give types to untyped values."""
    assembler = Assembler(get_dialect(dialect), {tool.name: tool for tool in tools})
    assembler.add([TextDelta(text)])
    return assembler.finish()


for _dialect in (Hermes(), QwenXml()):
    register_dialect(_dialect)
