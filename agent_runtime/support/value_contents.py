"""What counts of one value in a digest: its fields, its items or its cells, in a fixed order."""

import argparse
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import inspect
import itertools
import operator
import re
import string
import typing
import uuid
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection
from pathlib import PurePath
from types import FunctionType, MappingProxyType, SimpleNamespace
from typing import Any

import msgspec

from agent_runtime.support import user_code
from agent_runtime.support.bytecode import Listing

MAX_PLAIN_ITEMS = 1_000_000
"""Of a longer container or table, so many evenly spaced items are read."""
MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict)
_SEQUENCES = (list, tuple, deque, UserList)
SETS = (set, frozenset)
CONTAINERS = (*MAPPINGS, *_SEQUENCES, *SETS)
PRINTABLE = (
    *(bool, float, complex, range, slice, type(None), type(...)),
    *(decimal.Decimal, fractions.Fraction, uuid.UUID, operator.itemgetter, operator.attrgetter),
)
TIMES = (datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo)
_READ = (
    *(*CONTAINERS, *PRINTABLE, *TIMES),
    *(
        type,
        PurePath,
        enum.Enum,
        re.Pattern,
        string.Template,
        functools.partial,
        argparse.Namespace,
    ),
)
_PLAIN_BASES = ("builtins", "abc", "typing")


def is_opaque(value: object) -> bool:
    """Whether it is a library's object whose contents are not read, such as a template."""
    kind = type(value)
    is_read = (
        kind.__module__.partition(".")[0] in ("builtins", "numpy", "pandas")
        or isinstance(value, _READ)
        or user_code.is_users(kind)
        or hasattr(kind, "__fingerprint__")
    )
    return not (is_read or _record_fields(value))


def sort_key(value: Any, depth: int = 3) -> str:
    """A text to sort by, which holds no address and does not depend on the hash seed."""
    if type(value) is int:
        return hex(value)
    if type(value) in (str, bytes, *PRINTABLE) or isinstance(value, (PurePath, *TIMES)):
        return repr(value)
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if depth == 0:
        return ""
    if isinstance(value, tuple):
        return str([sort_key(item, depth - 1) for item in value])
    parts = value if isinstance(value, frozenset) else user_code.attributes(value).items()
    return type(value).__name__ + str(sorted(sort_key(part, depth - 1) for part in parts))


def spaced(items: Collection[Any], most: int) -> list[Any]:
    return list(itertools.islice(items, 0, None, len(items) // most + 1))


def plain_digest(value: Any) -> str | None:
    """The digest of a container of plain data, or None if it holds anything else."""
    if len(value) > MAX_PLAIN_ITEMS and not isinstance(value, SETS):
        value = spaced(value.items() if isinstance(value, MAPPINGS) else value, MAX_PLAIN_ITEMS)
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):
        if isinstance(value, MAPPINGS):
            value = sorted(value.items(), key=operator.itemgetter(0))
        return hashlib.sha256(msgspec.msgpack.encode(value, order="deterministic")).hexdigest()
    return None


def table_label(value: Any) -> object:
    """The label of numpy's and pandas' values, which no other object gets."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "pandas" in packages and hasattr(value, "iloc"):
        rows = value.iloc[:: len(value) // MAX_PLAIN_ITEMS + 1]
        columns = rows.items() if rows.ndim == 2 else [(rows.name, rows)]
        labels = [(str(name), table_label(column.to_numpy())) for name, column in columns]
        return table_label(rows.index.to_numpy()), labels
    if "numpy" in packages and hasattr(value, "flat"):
        cells = value.flat[:: value.size // MAX_PLAIN_ITEMS + 1]
        if cells.dtype.hasobject:
            return value.shape, plain_digest(cells.tolist())
        return value.shape, str(value.dtype), hashlib.sha256(cells.tobytes()).hexdigest()
    return None


def _record_fields(value: Any) -> dict[str, Any]:
    """The fields of a library's record. Its other objects may be live, so they give none."""
    kind = type(value)
    if kind is SimpleNamespace:
        return dict(vars(value))
    if kind.__name__ == "FieldInfo":  # pydantic's
        return {name: getattr(value, name, None) for name in ("default", "metadata", "description")}
    if dataclasses.is_dataclass(kind) and getattr(kind, "__dataclass_params__").frozen:  # noqa: B009
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if issubclass(kind, msgspec.Struct) and kind.__struct_config__.frozen:
        return msgspec.structs.asdict(value)
    return {}


def chosen_fields(record: Any) -> dict[str, Any]:
    """Without those at their defaults, so that a release which adds a field changes no digest."""
    declared: tuple[Any, ...] = ()
    if dataclasses.is_dataclass(type(record)):
        declared = dataclasses.fields(record)
    elif issubclass(type(record), msgspec.Struct):
        with contextlib.suppress(NameError):  # an annotation that only a type checker can read
            declared = msgspec.structs.fields(record)
    chosen = _record_fields(record)
    for field in declared:
        is_container = field.default_factory in (list, dict, set, tuple)
        default = field.default_factory() if is_container else field.default
        if field.name in chosen and _is_same(chosen[field.name], default):
            del chosen[field.name]
    return chosen


def _is_same(value: Any, default: object) -> bool:
    if type(value) is not type(default):
        return False
    if isinstance(value, CONTAINERS):  # their items may not be comparable
        return value is default or not (value or default)
    return value is default or (type(value) in (str, int, float) and value == default)


def own_attributes(value: object) -> dict[str, Any]:
    """An object's attributes, without cached properties and those of a library's base class."""
    classes = type(value).__mro__
    found = {
        name: attribute
        for name, attribute in user_code.attributes(value).items()
        if not isinstance(inspect.getattr_static(type(value), name, 0), functools.cached_property)
    }
    if all(user_code.is_users(kind) or kind.__module__ in _PLAIN_BASES for kind in classes):
        return found
    named: set[str] = set()
    for kind in filter(user_code.is_users, classes):
        named.update(inspect.get_annotations(kind))
        for method in filter(inspect.isfunction, vars(kind).values()):
            named.update(method.__code__.co_names)
    return {name: attribute for name, attribute in found.items() if name in named}


def given_to_library(function: FunctionType, variables: dict[str, Any]) -> dict[str, Any]:
    """What a library's decorator or factory was given: the user's functions, texts and numbers."""
    assigned = {name for action, name in Listing(function.__code__) if action == "STORE_DEREF"}
    plain = () if user_code.is_ours(function) else (str, int, float, bool)
    return {
        name: value
        for name, value in variables.items()
        if name not in assigned and (type(value) in plain or user_code.is_users(value))
    }


def annotated_classes(owner: Any) -> list[type]:
    """The user's classes in annotations. A tool gets its arguments as instances of them."""
    try:
        hints = list(inspect.get_annotations(owner, eval_str=True).values())
    except Exception:  # an annotation may name what only a type checker imports
        return []
    for hint in hints:
        hints.extend(typing.get_args(hint))
    return [hint for hint in hints if isinstance(hint, type) and user_code.is_users(hint)]
