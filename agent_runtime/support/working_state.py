"""Finds the values that a function changes as it runs, such as a call log, a counter or a memo.

Nothing is run. The function's instructions are followed once, with the real objects that it can
reach on a model of the stack, so a change is also found through an alias or in a helper.
"""

import contextlib
import copy
import dis
import functools
import inspect
import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from agent_runtime.support import user_code
from agent_runtime.support.bytecode import EXITS, GOTOS, JUMPS, operations

MAX_CALLS = 5000  # that are followed from one function
MAX_ITEMS = 100

CONTAINERS = (list, dict, set, deque, bytearray)
_CHANGING_METHODS = (
    *("add", "append", "appendleft", "extend", "extendleft", "insert", "setdefault", "update"),
    *("clear", "discard", "pop", "popitem", "popleft", "remove", "subtract"),
    *("difference_update", "intersection_update", "__setitem__", "__delitem__"),
    *("fill", "move_to_end", "reverse", "rotate", "sort"),
)
_CHANGING_FUNCTIONS = (
    *("heappush", "heappop", "heappushpop", "heapreplace"),
    *("insort", "insort_left", "insort_right", "setattr", "shuffle"),
)
_VIEWS = ("get", "setdefault", "values", "items")
_PASSING_ON = ("GET_ITER", "FOR_ITER", "UNPACK_SEQUENCE")
_ENTERING = ("BEFORE_WITH", "BEFORE_ASYNC_WITH", "LOAD_SPECIAL")
_WITHOUT_RESULT = ("POP_", "JUMP", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "RESUME", "END_FOR")
_BUILT_INS = {"setattr": setattr, "super": super, "type": type}
_UNKNOWN: Any = object()


class _Inside(NamedTuple):
    """Some part of a container, where the key is only known when the function runs."""

    container: Any


class _Arguments(NamedTuple):
    """What a function got as *args, which a decorator passes on."""

    values: Sequence[Any]


class _Method(NamedTuple):
    """A method of a container or of a library's object."""

    owner: Any
    name: str


class WorkingState:
    """What some functions, and the user's code that they call, can change."""

    def __init__(self, functions: Iterable[object]) -> None:
        # The objects are kept so that their ids stay theirs.
        self._changed: dict[int, object] = {}
        self._assigned: dict[tuple[int, object], object] = {}
        self._followed: dict[tuple[object, ...], object] = {}
        self._results: dict[tuple[object, ...], Any] = {}
        self._calls_left = 0
        for function in functions:
            self.add(function)

    def add(self, function: object) -> None:
        self._calls_left = MAX_CALLS
        with contextlib.suppress(RecursionError):
            self.call(function, [], {})

    def including(self, function: object) -> "WorkingState":
        """A copy with one more function. Those that it has already are not followed again."""
        state = WorkingState([])
        vars(state).update({name: copy.copy(known) for name, known in vars(self).items()})
        state.add(function)
        return state

    def is_changed(self, value: object) -> bool:
        return id(value) in self._changed

    def is_assigned(self, owner: object, key: object) -> bool:
        """Whether a variable, an attribute or an item is set. A cell's key is None."""
        return (id(owner), key) in self._assigned

    def change(self, value: Any) -> None:
        if isinstance(value, _Inside):
            value = value.container
        if not isinstance(value, str | bytes | int | float | frozenset | None):
            self._changed[id(value)] = value

    def assign(self, owner: Any, key: object) -> None:
        if isinstance(owner, _Inside):
            self.change(owner)
        elif isinstance(owner, ModuleType):
            self._assigned[id(vars(owner)), key] = owner
        else:
            self._assigned[id(owner), key] = owner

    def call(self, callee: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Follows a call, and gives its result where that is a known object."""
        kind = type(callee)
        if kind is _Method:
            return self._call_method(callee, arguments)
        if kind is MethodType:
            return self.call(callee.__func__, [callee.__self__, *arguments], keywords)
        if issubclass(kind, functools.partial):
            return self.call(callee.func, [*callee.args, *arguments], callee.keywords | keywords)
        if callee is super:
            return super
        if callee is type and len(arguments) == 1:
            return type(arguments[0])
        if not callable(callee):
            return _UNKNOWN
        if inspect.isbuiltin(callee) and isinstance(callee.__self__, CONTAINERS):
            return self._call_method(_Method(callee.__self__, callee.__name__), arguments)
        for inner in user_code.wrapped(callee):
            self.call(inner, arguments, keywords)
        if kind is FunctionType and user_code.is_users(callee):
            return self._follow(callee, arguments, keywords)
        if user_code.is_users(kind):
            return self.call(_attribute(callee, "__call__"), arguments, keywords)
        if user_code.is_users(callee):  # a class
            self.call(_attribute(callee, "__init__"), [_UNKNOWN, *arguments], keywords)
        elif inspect.isroutine(callee):
            self._call_library(getattr(callee, "__name__", ""), arguments, keywords)
        return _UNKNOWN

    def _call_method(self, method: _Method, arguments: Sequence[Any]) -> Any:
        if method.name in _CHANGING_METHODS:
            self.change(method.owner)
        if method.name not in _VIEWS:
            self._call_library(method.name, arguments, {})
            return _UNKNOWN
        return self.item(method.owner, arguments[0] if arguments else _UNKNOWN)

    def _call_library(self, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        if arguments and name in _CHANGING_FUNCTIONS:
            self.change(arguments[0])
        for place, argument in enumerate(arguments):  # as in to_thread(helper, log)
            if type(argument) in (FunctionType, MethodType):
                self.call(argument, arguments[place + 1 :], keywords)

    def item(self, container: Any, key: Any) -> Any:
        if isinstance(key, slice):  # a copy
            return _UNKNOWN
        if container is _UNKNOWN or isinstance(container, _Inside):
            return container
        if hasattr(type(container), "__missing__") and hasattr(container, "default_factory"):
            self.change(container)  # reading a defaultdict fills it
        if type(container) is dict and isinstance(key, str) and key in container:
            return container[key]
        for item in _first_items(container):
            self.call(item, [], {})  # it may be a table of functions
        return _Inside(container)

    def _follow(
        self, function: FunctionType, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        code = function.__code__
        positional = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
        given = positional | keywords
        if code.co_flags & inspect.CO_VARARGS:
            name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
            given[name] = _Arguments(arguments[code.co_argcount :])
        key = (function, *((name, _identity(value)) for name, value in given.items()))
        if key not in self._followed and self._calls_left:
            self._calls_left -= 1
            self._followed[key] = given
            variables = user_code.defaults(function)
            for name, cell in user_code.cells(function).items():
                with contextlib.suppress(ValueError):  # the cell is empty
                    variables[name] = cell.cell_contents
            self._results[key] = _Frame(self, function, code, variables | given).follow()
        return self._results.get(key, _UNKNOWN)


class _Frame:
    """One pass through one function's instructions."""

    def __init__(
        self, state: WorkingState, function: FunctionType, code: CodeType, variables: dict[str, Any]
    ) -> None:
        self._state = state
        self._function = function
        self._code = code
        self._variables = variables
        self._stack: list[Any] = []
        self._keyword_names: Any = ()
        self._result = _UNKNOWN

    def follow(self) -> Any:
        stacks_at: dict[int, list[Any]] = {}
        falls_through = True
        for instruction in dis.get_instructions(self._code):
            if not falls_through:
                self._stack = stacks_at.get(instruction.offset, [])
            if instruction.opcode in JUMPS:
                effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=True)
                kept = self._stack[: len(self._stack) + effect]
                stacks_at[instruction.argval] = kept + [_UNKNOWN] * effect
            for name, argument in operations(instruction):
                self._step(name, argument, instruction)
            falls_through = instruction.opname not in (*GOTOS, *EXITS)
        return self._result

    def _pop(self, count: int) -> list[Any]:
        taken = [self._stack.pop() if self._stack else _UNKNOWN for _ in range(count)]
        return taken[::-1]

    def _step(self, name: str, argument: Any, instruction: dis.Instruction) -> None:
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if name.startswith(("STORE_", "DELETE_")):
            self._store(name, argument)
        elif name in ("LOAD_FAST", "LOAD_DEREF"):
            self._load(self._variables.get(argument, _UNKNOWN), 1)
        elif name == "LOAD_GLOBAL":
            built_in = _BUILT_INS.get(argument, _UNKNOWN)
            self._load(self._function.__globals__.get(argument, built_in), effect)
        elif name == "LOAD_SUPER_ATTR":
            self._pop(3)
            self._load(self._inherited(argument), effect + 3)
        elif name in ("LOAD_ATTR", "IMPORT_FROM"):
            [owner] = self._pop(1) if name == "LOAD_ATTR" else self._stack[-1:] or [_UNKNOWN]
            self._load(self._attribute(owner, argument), effect + (name == "LOAD_ATTR"))
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._stack.append(argument)
            if isinstance(argument, CodeType):
                self._follow_inner(argument, [])
        elif name == "IMPORT_NAME":
            level, _ = self._pop(2)
            module = user_code.imported(argument, level, self._function.__globals__)
            self._stack.append(module or _UNKNOWN)
        elif name == "KW_NAMES":
            self._keyword_names = self._code.co_consts[instruction.arg or 0]
        elif name in ("CALL", "CALL_KW"):
            self._call(name, argument)
        elif name == "CALL_FUNCTION_EX":
            first, second, starred, *_ = self._pop(1 - effect)
            arguments = starred.values if isinstance(starred, _Arguments) else []
            self._stack.append(self._state.call(_callee(first, second), arguments, {}))
        elif name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]"):
            self._stack.append(self._state.item(*self._pop(2)))
        elif name == "BINARY_OP" and instruction.argrepr.endswith("="):
            target, _ = self._pop(2)
            if isinstance(target, CONTAINERS):
                self._state.change(target)
            self._stack.append(_UNKNOWN)
        else:
            self._move(name, argument, effect)

    def _move(self, name: str, argument: Any, effect: int) -> None:
        """An instruction that changes nothing but the stack."""
        if name == "COPY":
            values = self._pop(argument)
            self._stack += [*values, values[0]]
        elif name == "SWAP":
            values = self._pop(argument)
            self._stack += [values[-1], *values[1:-1], values[0]]
        elif name in _PASSING_ON:
            [value] = self._pop(1)
            self._stack += [self._state.item(value, _UNKNOWN)] * (1 + effect)
        elif name in _ENTERING:
            [value] = self._pop(1)
            for method in ("__enter__", "__exit__", "__aenter__", "__aexit__"):
                self._state.call(self._attribute(value, method), [], {})
            self._stack += [value] * (1 + effect)
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            self._stack.append(self._pop(1 - effect)[-1])  # its code stands for it
        elif name == "BUILD_SLICE":
            self._pop(argument)
            self._stack.append(slice(None))
        elif name == "RETURN_VALUE":
            [value] = self._pop(1)
            if self._result is _UNKNOWN or self._result is None:
                self._result = value
        elif name != "PRECALL":
            has_result = effect <= 0 and not name.startswith(_WITHOUT_RESULT)
            self._pop(has_result - effect)
            self._stack += [_UNKNOWN] * max(effect, has_result)

    def _load(self, value: Any, slots: int) -> None:
        """A function that is only passed on may still be called."""
        if type(value) in (FunctionType, MethodType, functools.partial):
            self._state.call(value, [], {})
        self._stack += [_UNKNOWN] * (slots - 1) + [value]

    def _attribute(self, owner: Any, name: str) -> Any:
        if owner is _UNKNOWN:
            return _Method(owner, name)
        if owner is super:
            return self._inherited(name)
        if isinstance(owner, _Inside):
            for item in _first_items(owner.container):
                if user_code.is_users(type(item)):
                    self._state.call(self._attribute(item, name), [], {})
            return _Method(owner, name) if name in (*_CHANGING_METHODS, *_VIEWS) else owner
        value = _attribute(owner, name)
        if isinstance(value, functools.cached_property):
            return self._state.call(value.func, [owner], {})
        if isinstance(value, property):
            return self._state.call(value.fget, [owner], {})
        return value

    def _inherited(self, name: str) -> Any:
        """The method that `super()` gives."""
        for base in getattr(self._variables.get("__class__"), "__mro__", ())[1:]:
            if callable(vars(base).get(name)) and self._code.co_argcount:
                instance = self._variables.get(self._code.co_varnames[0], _UNKNOWN)
                return functools.partial(vars(base)[name], instance)
        return _UNKNOWN

    def _store(self, name: str, argument: Any) -> None:
        action, _, place = name.partition("_")
        value_count = int(action == "STORE")
        if place == "ATTR":
            self._state.assign(self._pop(value_count + 1)[-1], argument)
        elif place == "SLICE":
            self._state.change(self._pop(4)[1])
        elif place == "SUBSCR":
            container, key = self._pop(value_count + 2)[-2:]
            is_named = isinstance(key, str) and key in self._code.co_consts
            if is_named and isinstance(container, dict):
                self._state.assign(container, key)
            else:
                self._state.change(container)
        else:
            self._store_variable(place, argument, (self._pop(value_count) or [_UNKNOWN])[0])

    def _store_variable(self, place: str, name: str, value: Any) -> None:
        cells = user_code.cells(self._function)
        if place == "GLOBAL":
            self._state.assign(self._function.__globals__, name)
        elif place == "DEREF" and name in cells and name in self._code.co_freevars:
            self._state.assign(cells[name], None)
        else:
            self._variables[name] = value

    def _call(self, name: str, count: int) -> None:
        if name == "CALL_KW":
            [self._keyword_names] = self._pop(1)
        first, second, *arguments = self._pop(count + 2)
        names = self._keyword_names if isinstance(self._keyword_names, tuple) else ()
        self._keyword_names = ()
        positional = arguments[: len(arguments) - len(names)]
        keywords = dict(zip(names, arguments[len(positional) :], strict=False))
        callee = _callee(first, second)
        if not isinstance(callee, CodeType):
            self._stack.append(self._state.call(callee, positional, keywords))
        elif ".0" in callee.co_varnames:  # a comprehension gets its iterator in the other slot
            self._stack.append(self._follow_inner(callee, [second]))
        else:
            self._stack.append(self._follow_inner(callee, positional))

    def _follow_inner(self, code: CodeType, arguments: Sequence[Any]) -> Any:
        variables = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
        for name in code.co_freevars:
            value = self._variables.get(name, _UNKNOWN)
            if not isinstance(value, CodeType):  # or a recursion would have no end
                variables[name] = value
        return _Frame(self._state, self._function, code, variables).follow()


def _callee(first: Any, second: Any) -> Any:
    """A call has two slots on the stack, and which holds the function varies with Python."""
    return second if first is _UNKNOWN else first


def _attribute(owner: Any, name: str) -> Any:
    """An attribute, found without running a property or `__getattr__`."""
    value = inspect.getattr_static(owner, name, _UNKNOWN)
    if isinstance(owner, ModuleType):
        return value
    if isinstance(value, MemberDescriptorType):
        return user_code.attributes(owner).get(name, _UNKNOWN)
    if isinstance(value, staticmethod):
        return value.__func__
    if isinstance(value, classmethod):
        return MethodType(value.__func__, owner if isinstance(owner, type) else type(owner))
    if isinstance(owner, type) or name in user_code.attributes(owner):
        return value
    if isinstance(value, property | functools.cached_property):
        return value
    if callable(value) and (user_code.is_users(value) or user_code.wrapped(value)):
        return MethodType(value, owner)
    return _Method(owner, name) if callable(value) else value


def _first_items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(itertools.islice(container.values(), MAX_ITEMS))
    return list(container[:MAX_ITEMS]) if isinstance(container, list | tuple) else []


def _identity(value: Any) -> object:
    if type(value) is MethodType:
        return id(value.__func__), id(value.__self__)
    if isinstance(value, _Arguments):
        return tuple(map(_identity, value.values))
    if isinstance(value, _Inside | _Method):
        return _identity(value[0]), *value[1:]
    return id(value)
