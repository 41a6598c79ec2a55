"""Joins the fragments in which a server streams a call that it has read itself."""

from itertools import pairwise

from agent_runtime.dialects.base import with_repairs
from agent_runtime.events import CallDelta
from agent_runtime.messages import ToolCall
from agent_runtime.support.json_repair import read_call


class NativeCall:
    def __init__(self) -> None:
        self._id = ""
        self._name: list[str] = []
        self._arguments: list[str] = []

    def add(self, fragment: CallDelta) -> None:
        self._id = self._id or fragment.id
        self._name.append(fragment.name)
        self._arguments.append(fragment.arguments)

    def read(self, *, is_cut: bool) -> tuple[ToolCall, int]:
        """The call, and the length of its arguments' text."""
        name = "".join(self._name)
        call_id = self._id
        pieces = self._arguments
        text = "".join(pieces)
        if is_cut and not text.strip():  # cut before its arguments began
            return ToolCall(name, None, call_id, ""), len(text)

        call = read_call(name, text, call_id)
        if call.arguments is None and _each_repeats_the_last(pieces):
            last = read_call(name, pieces[-1], call_id)
            if last.arguments is not None:
                return with_repairs(last, pieces[-1], "repeated_arguments"), len(pieces[-1])
        return call, len(text)


def _each_repeats_the_last(pieces: list[str]) -> bool:
    return len(pieces) > 1 and all(later.startswith(earlier) for earlier, later in pairwise(pieces))
