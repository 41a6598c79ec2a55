"""A function's instructions, without the traces that the layout of its source leaves in them."""

import dis
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

JUMPS = frozenset(dis.hasjrel)
GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
EXITS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")

_WITHOUT_EFFECT = ("NOP", "EXTENDED_ARG", "NOT_TAKEN", "PUSH_NULL", "PRECALL")
_OPPOSITES = {"POP_JUMP_IF_FALSE": "POP_JUMP_IF_TRUE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_COMMON_CONSTANT": "LOAD_CONST"}
_CLASS_NOTES = ("__doc__", "__qualname__", "__firstlineno__")
_JOINED = re.compile("(LOAD_FAST|STORE_FAST)_(LOAD_FAST|STORE_FAST)")


def operations(instruction: dis.Instruction) -> list[tuple[str, Any]]:
    """An instruction's name and argument. Python joins two into one if they share a line."""
    name = instruction.opname.replace("_BORROW", "").replace("FAST_CHECK", "FAST")
    if joined := _JOINED.fullmatch(name):
        return list(zip(joined.groups(), instruction.argval, strict=True))
    return [(_SAME_AS.get(name, name), instruction.argval)]


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


class Listing:
    """Lists instructions in the order in which control reaches them."""

    def __init__(self, code: CodeType) -> None:
        bytecode: Any = dis.Bytecode(code)
        self._code = code
        self._instructions: list[dis.Instruction] = list(bytecode)
        self._index_at = {each.offset: index for index, each in enumerate(self._instructions)}
        self._handler_at = {
            offset: self._index_at[entry.target]
            for entry in bytecode.exception_entries
            for offset in range(entry.start, entry.end, 2)
        }

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Each operation's name and argument. One that was listed before is given by its number."""
        numbers: dict[int, int] = {}
        count = 0
        waiting = [self._landing(0)]
        while waiting:
            index = waiting.pop()
            if index in numbers:
                yield "AGAIN", numbers[index]
                continue
            numbers[index] = count
            steps, following = self._step(index)
            count += len(steps)
            yield from steps
            waiting += reversed(following)

    def _step(self, index: int) -> tuple[list[tuple[str, Any]], list[int]]:
        """What an instruction does, and the instructions that can come next."""
        instruction = self._instructions[index]
        name = instruction.opname
        if name in GOTOS:  # an empty loop without end
            return [], []
        following = [] if name in EXITS else [self._landing(index + 1)]
        if instruction.opcode in JUMPS:
            name, target = self._jump(instruction)
            if name in _OPPOSITES:
                return [(_OPPOSITES[name], None)], [target, *following]
            return [(name, None)], [*following, target]
        if instruction.offset in self._handler_at and name.startswith(("CALL", "BINARY", "RAISE")):
            following.append(self._landing(self._handler_at[instruction.offset]))
            return [("GUARDED", None), *operations(instruction)], following
        if name == "KW_NAMES":
            return [(name, self._code.co_consts[instruction.arg or 0])], following
        if any(map(_stores_class_note, self._instructions[index : index + 2])):
            return [], following
        return operations(instruction), following

    def _jump(self, instruction: dis.Instruction) -> tuple[str, int]:
        """Python 3.11 shortens the jumps of `a and b or c` only within a line. This always does."""
        name = re.sub("_(FOR|BACK)WARD", "", instruction.opname)
        target = self._landing(self._index_at[instruction.argval])
        if not name.endswith("_OR_POP"):
            return name, target
        then = self._instructions[target]
        if not re.search("IF_(TRUE|FALSE)", then.opname):
            return name, target
        truth = "TRUE" if "TRUE" in name else "FALSE"
        if truth in then.opname:
            return self._jump(then)
        return f"POP_JUMP_IF_{truth}", self._landing(target + 1)

    def _landing(self, index: int) -> int:
        """The first instruction from here on that does something."""
        passed = set()
        while index not in passed:
            passed.add(index)
            instruction = self._instructions[index]
            if instruction.opname in GOTOS:
                index = self._index_at[instruction.argval]
            elif instruction.opname in _WITHOUT_EFFECT:
                index += 1
        return index


def _stores_class_note(instruction: dis.Instruction) -> bool:
    return instruction.opname == "STORE_NAME" and instruction.argval in _CLASS_NOTES
