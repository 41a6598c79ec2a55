"""Dialects: reasoning, calls and results as text, and back."""

from collections.abc import Iterable

from agent_runtime.dialects.assembler import Assembler
from agent_runtime.dialects.base import Dialect, HasSpec, as_specs
from agent_runtime.dialects.families import BUILT_IN
from agent_runtime.dialects.markers import add_markers
from agent_runtime.dialects.template import ChatTemplate
from agent_runtime.errors import UsageError
from agent_runtime.events import TextDelta
from agent_runtime.messages import Message, ToolSpec
from agent_runtime.support.options import suggestion

__all__ = ["ChatTemplate", "Dialect", "get_dialect", "parse_reply", "register_dialect"]

_DIALECTS: dict[str, Dialect] = {}


def register_dialect(dialect: Dialect) -> None:
    """Makes a dialect available under its `name`, in place of any other of that name.

    From then on, its markers are escaped in tool results.
    """
    if not (isinstance(dialect, Dialect) and isinstance(getattr(dialect, "name", None), str)):
        raise UsageError(
            "register_dialect takes an instance of a Dialect subclass that has a name, "
            f"not {dialect!r}"
        )
    if not isinstance(dialect.markers, tuple | list):
        raise UsageError(
            f"dialect {dialect.name!r}: markers must be a tuple, not {dialect.markers!r:.80}"
        )
    markers = [dialect.call_open, dialect.result_open, dialect.turn_end, *dialect.markers]
    markers += [dialect.think_open, dialect.think_close]
    if dialect.call_close or type(dialect).block_end is Dialect.block_end:
        markers.append(dialect.call_close)
    for marker in markers:
        if not isinstance(marker, str) or len(marker) < 2:
            raise UsageError(
                f"dialect {dialect.name!r}: a marker is text of two characters or more, "
                f"not {marker!r}"
            )
    _DIALECTS[dialect.name] = dialect
    add_markers(*markers)


def registered_dialects() -> list[Dialect]:
    return list(_DIALECTS.values())


def get_dialect(name: str) -> Dialect:
    """Gives the built-in or registered dialect of this name, or raises `UsageError`."""
    if not isinstance(name, str):
        raise UsageError(
            f"a dialect is chosen by its name, not by {name!r:.80}. "
            "Give a new one to register_dialect first."
        )
    if name not in _DIALECTS:
        raise UsageError(f"unknown dialect {name!r}. {suggestion(name, _DIALECTS)}")
    return _DIALECTS[name]


def parse_reply(
    text: str, dialect: str = "hermes", *, tools: Iterable[ToolSpec | HasSpec] = ()
) -> Message:
    """Reads a model's text into an assistant message, with its reasoning and its calls.

    Pass the offered `tools`, as `Tool` or `ToolSpec` objects, to have their schemas decide the
    types of bare values. Calls in other families' forms are then read too.
    """
    if not isinstance(text, str):
        raise UsageError(f"parse_reply takes a reply's text, not {text!r:.80}")
    assembler = Assembler(get_dialect(dialect), {spec.name: spec for spec in as_specs(tools)})
    assembler.add([TextDelta(text)])
    return assembler.finish()


for _dialect in BUILT_IN:
    register_dialect(_dialect)
