"""A digest of a user's function that changes when its behaviour may."""

import argparse
import ast
import contextlib
import enum
import functools
import hashlib
import inspect
import os
import re
import string
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from agent_runtime.support import user_code
from agent_runtime.support.bytecode import Listing, with_inner_code
from agent_runtime.support.definitions import Definition, definitions
from agent_runtime.support.value_contents import (
    CONTAINERS,
    MAPPINGS,
    PRINTABLE,
    SETS,
    TIMES,
    annotated_classes,
    chosen_fields,
    given_to_library,
    is_opaque,
    own_attributes,
    plain_digest,
    sort_key,
    spaced,
    table_label,
)
from agent_runtime.support.working_state import WorkingState

MAX_VALUES = 100_000
"""So many values are looked at one by one. Further containers are digested as plain data."""
MAX_ITEMS = 1000
"""A longer container is digested as plain data."""


_KEY_NAME = re.compile(
    r"(api.?(key|token)|(access|auth|bearer|refresh|secret|private).?(key|token)|.secret"
    r"|passw(or)?d|authorization|credentials?|cookie)s?$",
    re.IGNORECASE,
)
_POSSIBLE_KEY_NAME = re.compile(r"((?<!answer.)key|token|secret|auth)s?$", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"(?=.*\d)[\w.+/=:-]{16,}")
_KEY_IN_TEXT = re.compile(
    r"\b(?:sk|hf|gh[pos]|tvly|xox[bp])[-_][\w-]{16,}|(?<=Bearer )\S+"
    r"|(?<=://)[^\s/:@]{0,200}:[^\s/@]{1,200}(?=@)"
    r"|(?:(?<=[?&_]key=)|(?<=[?&]apikey=)|(?<=[?&_]token=))[^\s&]+"
)
_KEY_IN_SOURCE = re.compile(r"(?:key|token|secret|password|authorization)'?(?:=|: )'[^']*'", re.I)


def fingerprint(value: object, *, beside: WorkingState | None = None) -> str:
    """A digest of a function, or of any other callable or value.

    It covers the code, its defaults and bound values, and the user's own functions, classes and
    constants that the code reaches. A library's function or live object counts by its name, and by
    the expression that makes it if it is a global. A class can say instead what identifies its
    objects, with a method `__fingerprint__`, and name in `__may_change__` those of its own
    attributes that do not count.

    It leaves out comments, layout, the file's folder, keys, what differs at each start, and the
    state that the function changes as it runs.
    `beside` is what other functions change, such as the agent's other tools, which is left out
    too. Each minor version of Python gives its own digests.
    """
    state = beside.including(value) if beside else WorkingState([value])
    return _Digest(state).of(value)


class _Digest:
    """Goes through all that a value reaches, breadth first, and digests a label for each part."""

    def __init__(self, state: WorkingState) -> None:
        self._state = state
        self._hash = hashlib.sha256()
        self._waiting: deque[tuple[Any, str]] = deque()
        self._seen: dict[int, tuple[int, object]] = {}
        self._count = 0
        self._folder = ""  # of the file whose value is being read
        self._names: set[str] = set()  # that the code reached so far mentions
        self._modules: list[tuple[object, set[str]]] = []  # each with the names read from it
        self._keys = {
            text
            for name, text in os.environ.items()
            if text and (_KEY_NAME.search(name) or _POSSIBLE_KEY_NAME.search(name))
        }

    def of(self, root: object) -> str:
        self._add(root)
        while self._waiting:
            value, self._folder = self._waiting.popleft()
            self._count += 1
            self._write(self._label(value))
            if not self._waiting:
                self._add_from_modules()
        return self._hash.hexdigest()[:32]

    def _write(self, label: object) -> None:
        self._hash.update(ascii(label).encode() + b"\n")

    def _add(self, *values: Any) -> None:
        self._waiting.extend((value, self._folder) for value in values)

    def _add_named(self, owner: object, values: Mapping[Any, Any]) -> None:
        """Variables, attributes or items, without those that are working state or keys."""
        kept = [
            (name, value)
            for name, value in values.items()
            if not self._state.is_assigned(owner, name) and not self._is_key(name, value)
        ]
        self._write(len(kept))
        for name, value in sorted(kept, key=lambda pair: sort_key(pair[0])):
            self._add(name, value)

    def _add_globals(self, namespace: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        defined = definitions(namespace)
        described = {
            name: self._described(value, defined[name], namespace) if name in defined else value
            for name, value in values.items()
            if not self._is_key(name, value)
        }
        self._add_named(namespace, described)

    def _described(self, value: Any, definition: Definition, namespace: Mapping[str, Any]) -> Any:
        """A global's value, with its definition or in its place."""
        # A table that was read from a temporary folder is still the same at each start.
        is_table = isinstance(value, CONTAINERS) or hasattr(type(value), "shape")
        if definition.is_fresh or (definition.uses_fresh and not is_table):
            return self._source(definition, namespace)
        if self._state.is_changed(value) or is_opaque(value):
            return value, self._source(definition, namespace)
        if definition.uses_set and type(value) in (list, tuple, str, re.Pattern):
            items = value.pattern if isinstance(value, re.Pattern) else value
            return sorted(items, key=sort_key), self._source(definition, {})
        return value

    def _source(self, definition: Definition, namespace: Mapping[str, Any]) -> Any:
        """The expression without its keys, and the texts and tables that it reads."""
        defined = definitions(namespace)
        # A number that a live object is made with is mostly a limit or a time-out.
        numbers = (int, float) if definition.is_fresh or definition.uses_fresh else ()
        read = {
            name: self._described(namespace[name], defined[name], namespace)
            for name in definition.names & defined.keys()
            if type(namespace.get(name)) in (str, dict, list, tuple, *numbers)
            and defined[name].expression.lineno < definition.expression.lineno
            and not self._state.is_assigned(namespace, name)
        }
        return _KEY_IN_SOURCE.sub("<key>", ast.unparse(definition.expression)), read

    def _is_key(self, name: object, value: object) -> bool:
        """`key="answer"` is no key. One that is missing is, so that it can be supplied later."""
        if not isinstance(name, str) or not isinstance(value, str | bytes | None):
            return False
        if _KEY_NAME.search(name):
            return True
        if not _POSSIBLE_KEY_NAME.search(name):
            return False
        return not value or value in self._keys or bool(_RANDOM_TEXT.fullmatch(str(value)))

    def _label(self, value: Any) -> object:
        """What a value is by itself. Its parts are added to those that wait."""
        kind = type(value)
        if kind in PRINTABLE:
            return repr(value)
        if kind is int:
            return hex(value)
        if kind is str or issubclass(kind, PurePath):
            return kind.__name__, self._without_folder(self._without_keys(str(value)))
        if self._state.is_changed(value):
            self._add(kind)
            return "working state"
        if kind not in (tuple, frozenset, bytes, MethodType):
            if id(value) in self._seen:
                return "again", self._seen[id(value)][0]
            self._seen[id(value)] = (len(self._seen), value)
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return self._module(value)
        if kind is argparse.Namespace:  # it also holds flags that the function does not read
            self._modules.append((value, set()))
            return "flags"
        self._add(kind)
        if hasattr(kind, "__fingerprint__"):
            self._add(value.__fingerprint__())
            return "described"
        if user_code.is_users(kind):
            self._add_named(value, own_attributes(value))
        return self._data(value) or self._library_object(value)

    def _without_keys(self, text: str) -> str:
        for key in sorted(self._keys, key=len, reverse=True):
            if len(key) >= 12:
                text = text.replace(key, "<key>")
        return _KEY_IN_TEXT.sub("<key>", text) if len(text) < 10_000 else text

    def _without_folder(self, text: str) -> str:
        """A path that was made from `__file__` moves with the file."""
        for mark, folder in (("<.>", self._folder), ("<..>", os.path.dirname(self._folder))):
            if folder.count(os.sep) > 1 and (text + os.sep).startswith(folder + os.sep):
                return mark + text.removeprefix(folder)
        return text

    def _function(self, function: FunctionType) -> object:
        variables = {}
        for name, cell in user_code.cells(function).items():
            if not self._state.is_assigned(cell, None):
                with contextlib.suppress(ValueError):  # the cell is empty
                    variables[name] = cell.cell_contents
        if not user_code.is_users(function):
            self._add(*user_code.wrapped(function))
            self._add_named(None, given_to_library(function, variables))
            return function.__globals__.get("__name__"), function.__code__.co_qualname
        self._folder = _folder_of(function.__globals__)
        self._add_named(None, variables)
        self._add_named(None, user_code.defaults(function))
        self._add_named(function, vars(function))
        self._add(*annotated_classes(function))
        used = {}
        for code in with_inner_code(function.__code__):
            self._names.update(code.co_names)
            for name in self._read_code(code, function.__globals__):
                if name in function.__globals__ and not _is_special(name):
                    used[name] = function.__globals__[name]
        self._add_globals(function.__globals__, used)
        return "function"

    def _read_code(self, code: CodeType, namespace: Mapping[str, Any]) -> Iterator[str]:
        """Digests the instructions, and yields the global names that they read."""
        kinds = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_COROUTINE
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._write((parameters, code.co_argcount, code.co_flags & kinds))
        level = 0
        for name, argument in Listing(code):
            self._write((name, self._constant(argument)))
            if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield argument
            elif name == "IMPORT_NAME":
                self._add(user_code.imported(argument, level, namespace))
            elif type(argument) is int and name.startswith("LOAD"):
                level = argument

    def _constant(self, value: object) -> object:
        if isinstance(value, CodeType):
            return "code"
        if isinstance(value, str):
            return self._without_keys(value)
        if isinstance(value, tuple):
            return [self._constant(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(map(sort_key, value))
        return sort_key(value)

    def _class(self, kind: type) -> object:
        if not user_code.is_users(kind):
            return kind.__module__.partition(".")[0], kind.__qualname__
        may_change = getattr(kind, "__may_change__", ())
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in may_change
            if not _is_special(name) or (inspect.isfunction(member) and "annotate" not in name)
        }
        if module := sys.modules.get(kind.__module__):
            self._folder = _folder_of(vars(module))
        self._add(*kind.__bases__, *annotated_classes(kind))
        self._add_named(kind, members)
        self._add(vars(kind).get("__pydantic_fields__"), vars(kind).get("__struct_defaults__"))
        return "class", kind.__name__

    def _module(self, module: ModuleType) -> object:
        if not user_code.is_users(module):
            return module.__name__
        self._modules.append((module, set()))
        return "module"

    def _add_from_modules(self) -> None:
        """Of a user's module, only what the code names counts."""
        for module, read in self._modules:
            names = (self._names & vars(module).keys()) - read
            read.update(names)
            values = {name: vars(module)[name] for name in names if not _is_special(name)}
            if values:
                self._folder = _folder_of(vars(module))
                self._add_globals(vars(module), values)

    def _data(self, value: Any) -> object:
        """The label of a container or a plain value, or None for anything else."""
        if issubclass(type(value), CONTAINERS):
            return self._container(value)
        if issubclass(type(value), bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if issubclass(type(value), enum.Enum):
            self._add(value.value)
            return "member", value.name
        if issubclass(type(value), TIMES):
            return str(value).partition(" at 0x")[0]
        if issubclass(type(value), str | int | float):
            return "plain", str(value)
        return table_label(value)

    def _container(self, value: Any) -> object:
        is_mapping = isinstance(value, MAPPINGS)
        if len(value) > MAX_ITEMS or self._count + len(self._waiting) > MAX_VALUES:
            if digest := plain_digest(value):
                return len(value), digest
            if self._count + len(self._waiting) > 2 * MAX_VALUES:
                return "unread", len(value)
        if is_mapping:
            self._add_named(value, dict(spaced(value.items(), MAX_VALUES // 4)))
            return "mapping"
        items = sorted(value, key=sort_key) if isinstance(value, SETS) else value
        self._add(*spaced(items, MAX_VALUES // 4))
        return "items", len(value)

    def _library_object(self, value: Any) -> object:
        """What a library's object was made from, where it is a value and not a live thing."""
        kind = type(value)
        if kind is MethodType:
            self._add(value.__func__, value.__self__)
        elif issubclass(kind, functools.partial | functools.partialmethod):
            self._add_partial(value)
        elif inspect.isbuiltin(value):
            self._add(value.__name__, value.__self__)
        elif kind.__name__ == "Pattern" and hasattr(kind, "flags"):
            self._add(value.pattern, int(value.flags))
        elif kind is string.Template:
            self._add(value.template)
        elif not user_code.is_users(kind):
            self._add_named(value, chosen_fields(value))
            self._add(*user_code.wrapped(value))
        return "object"

    def _add_partial(self, partial: Any) -> None:
        """Positional values go by their parameters' names, which tell a key from other text."""
        names: list[str] = []
        with contextlib.suppress(TypeError, ValueError):
            for name, parameter in inspect.signature(partial.func).parameters.items():
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    names.append(name)
        if isinstance(partial.func, FunctionType):
            self._folder = _folder_of(partial.func.__globals__)
        self._add(partial.func, partial.args[len(names) :])
        self._add_named(None, dict(zip(names, partial.args, strict=False)) | partial.keywords)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _folder_of(namespace: Mapping[str, Any]) -> str:
    file = namespace.get("__file__")
    return os.path.dirname(os.path.abspath(file)) if file else ""
