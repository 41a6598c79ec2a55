"""Reads what a user's hook returns: `check_answer` on an answer, and `before_call` on a call.

Both take None for a yes. A regular expression gives None for a miss, so a hook that returns a
match would let exactly the wrong things through. Such hooks are told apart here.
"""

import dis
import functools
import inspect
import itertools
import numbers
import re
from collections.abc import Callable
from typing import Any

from agent_runtime.errors import OptionError
from agent_runtime.support.bytecode import operations
from agent_runtime.support.concurrency import as_async
from agent_runtime.support.options import described, plain_number

_MATCHERS = ("match", "fullmatch", "search")


class Hook:
    """Calls a sync or async function. Its verdict is True, False, or whatever else it said."""

    def __init__(self, option: str, function: Callable[..., Any]) -> None:
        self.function = function
        self._option = option
        self._call = as_async(function)
        returns = _what_it_returns(function)
        self._none_is_a_miss = "a match" in returns
        if returns == {"a match", "None"}:
            raise self._ambiguous()

    async def __call__(self, *arguments: object, **named: object) -> object:
        verdict = plain_number(await self._call(*arguments, **named))
        if verdict is None:
            return not self._none_is_a_miss
        if isinstance(verdict, re.Match) or type(verdict).__name__ == "Match":
            if not self._none_is_a_miss:
                raise self._ambiguous()
            return True
        is_number = isinstance(verdict, numbers.Number)
        if is_number and verdict in (0, 1):
            return bool(verdict)
        if is_number or hasattr(verdict, "ndim"):
            problem = f"must return True, False or what is wrong, not {described(verdict)}"
            raise OptionError(self._option, problem)
        return verdict

    def _ambiguous(self) -> OptionError:
        problem = "returns a regular expression's match, whose None for a miss would mean yes"
        return OptionError(self._option, f"{problem}. Return bool(...) of it")


def _what_it_returns(function: Callable[..., Any]) -> set[str]:
    """Whether the function's code has `return None`, and returns a call such as `re.match(…)`."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    if not inspect.isroutine(function):
        function = type(function).__call__
    code = getattr(function, "__code__", None)
    if code is None:
        return set()
    instructions = list(dis.get_instructions(code))
    found = set()
    for before, instruction in itertools.pairwise(instructions):
        if instruction.opname == "RETURN_CONST" and instruction.argval is None:
            found.add("None")
        elif instruction.opname != "RETURN_VALUE":
            continue
        elif operations(before) == [("LOAD_CONST", None)]:
            found.add("None")
        elif before.opname.startswith("CALL") and _name_called(before, instructions) in _MATCHERS:
            found.add("a match")
    return found


def _name_called(call: dis.Instruction, instructions: list[dis.Instruction]) -> object:
    """The last name that is loaded, of those whose source text starts where the call's does."""

    def start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
        positions = instruction.positions or dis.Positions()
        return positions.lineno, positions.col_offset

    names = [
        instruction.argval
        for instruction in instructions[: instructions.index(call)]
        if instruction.opname.startswith("LOAD_") and start(instruction) == start(call)
    ]
    return names[-1] if names else None
