"""Dialects: reasoning, calls and results as text, and back."""

from collections.abc import Iterable

from agent_runtime.dialects.assembler import Assembler
from agent_runtime.dialects.base import Dialect
from agent_runtime.dialects.deepseek import DeepSeek
from agent_runtime.dialects.deepseek_dsml import Dsml, DsmlV32
from agent_runtime.dialects.glm import Glm
from agent_runtime.dialects.hermes import Hermes
from agent_runtime.dialects.kimi import Kimi
from agent_runtime.dialects.markers import add_markers
from agent_runtime.dialects.qwen_xml import QwenXml
from agent_runtime.dialects.template import ChatTemplate
from agent_runtime.errors import UsageError
from agent_runtime.events import TextDelta
from agent_runtime.messages import Message, ToolSpec
from agent_runtime.options import suggestion

__all__ = ["ChatTemplate", "Dialect", "get_dialect", "parse_reply", "register_dialect"]

_DIALECTS: dict[str, Dialect] = {}


def register_dialect(dialect: Dialect) -> None:
    """Makes a dialect available by its name, and its markers unforgeable by tools."""
    if not (isinstance(dialect, Dialect) and hasattr(dialect, "name")):
        raise UsageError(f"register_dialect takes an instance of a Dialect subclass that has a name, not {dialect!r}")
    if isinstance(dialect.markers, str) or any(len(marker) < 2 for marker in (*dialect.block_ends, *dialect.markers)):
        raise UsageError(
            f"dialect {dialect.name!r}: each marker needs two characters or more, and `markers` is a tuple"
        )
    _DIALECTS[dialect.name] = dialect
    add_markers(*dialect.block_ends, *dialect.markers)


def registered_dialects() -> list[Dialect]:
    return list(_DIALECTS.values())


def get_dialect(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise UsageError(f"unknown dialect {name!r}. {suggestion(name, _DIALECTS)}")
    return _DIALECTS[name]


def parse_reply(text: str, dialect: str = "hermes", *, tools: Iterable[ToolSpec] = ()) -> Message:
    """The assistant message that a model's text stands for. `tools` give types to untyped values."""
    assembler = Assembler(get_dialect(dialect), {tool.name: tool for tool in tools})
    assembler.add([TextDelta(text)])
    return assembler.finish()


for _dialect in (Hermes(), QwenXml(), Glm(), DeepSeek(), Dsml(), DsmlV32(), Kimi()):
    register_dialect(_dialect)
