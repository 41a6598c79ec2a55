"""Checks on what users choose, with errors that say how to fix it."""

import difflib
import functools
import importlib
import inspect
import io
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_type_hints

import msgspec

from agent_runtime.errors import OptionError, UsageError

T = TypeVar("T")

_fields_of: Callable[[type], Iterable[str]] = functools.cache(get_type_hints)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name[:200], names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def described(value: object) -> str:
    """A wrong argument, for an error. A collection may hold a key, so only its kind is told."""
    is_collection = isinstance(value, Mapping | list | tuple | functools.partial) and value
    return f"a {type(value).__name__}" if is_collection else repr(value)[:80]


def check_keys(given: Iterable[str], known: Iterable[str], where: str) -> None:
    names = set(known)
    for key in given:
        if key not in names:
            raise UsageError(f"{where}: unknown key {key!r}. {suggestion(str(key), names)}")


def convert(given: Mapping[str, Any], record: type[T], where: str) -> T:
    """Validates a mapping as a Struct or TypedDict."""
    if not isinstance(given, Mapping):
        raise UsageError(f"{where}: expected a table of settings, got {type(given).__name__}")
    check_keys(given, getattr(record, "__struct_fields__", None) or _fields_of(record), where)
    try:
        return msgspec.convert({key: plain_number(value) for key, value in given.items()}, record)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {str(error).replace('`$.', '`')}") from None


def plain_number(value: Any) -> Any:
    """Python's own number or truth value for one of numpy's, as a sweep or a comparison gives."""
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return value


def check_function(name: str, value: object, *takes: str) -> None:
    """`takes` names the arguments that it will be called with."""
    try:
        if value is not None:  # a decorator may supply some arguments itself
            inspect.signature(value, follow_wrapped=False).bind(*takes)  # type: ignore[arg-type]
    except TypeError:
        wanted = f"a function of ({', '.join(takes)})"
        raise OptionError(name, f"must be {wanted}, not {described(value)}") from None
    except ValueError:  # a built-in with no signature
        pass


def as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise OptionError(name, f"must be a path, not {described(value)}")
    return Path(value)


def one_or_several(value: object) -> list[Any]:
    return (
        [*value]
        if isinstance(value, Iterable) and not isinstance(value, str | Mapping | io.IOBase)
        else [value]
    )


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Lays one mapping over another, nested ones too."""
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


class MissingExtraError(UsageError):
    """A package is not installed. Only the user can mend that, so no model is told of it."""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, from the extra {extra!r}. Run pip install '.[{extra}]' "
            f"in a clone of the project, or pip install 'agent-runtime[{extra}] @ URL' with the "
            "URL that you installed it from"
        ) from None
