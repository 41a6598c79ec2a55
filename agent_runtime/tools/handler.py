"""The runtime's side of a tool: what checks a call's arguments, and what runs it."""

import asyncio
import copy
import functools
import inspect
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from types import MethodType
from typing import Any, Protocol

import msgspec

from agent_runtime.errors import ToolError, UsageError
from agent_runtime.messages import Json, Part
from agent_runtime.support.concurrency import OwnThread, PerLoop, in_thread
from agent_runtime.support.shared_folder import FolderMaker, SharedFolder
from agent_runtime.tools.nulls import without_placeholder_nulls
from agent_runtime.tools.schemas import can_be_slow, portable
from agent_runtime.tools.values import MAX_ITEMS, as_data, is_plain

LARGE_ARGUMENTS = 10_000  # bytes of JSON, beyond which they are checked in a thread

_NESTED = (dict, list)


class ToolSource(Protocol):
    """The toolkit that built a tool."""

    name: str
    options: Mapping[str, Any]

    def chosen_options(self) -> Mapping[str, Any]:
        """Those that differ from their defaults."""

    def pick(self, name: str) -> object: ...


class ToolHost(Protocol):
    """The instance of an environment that a tool belongs to."""

    thread: OwnThread

    @property
    def environment(self) -> object: ...


class ToolHandler:
    def __init__(
        self,
        function: Callable[..., Any] | None,
        parameters: Mapping[str, Any] | None,
        strict: bool,
        max_concurrency: int | None,
        validate: bool,
    ) -> None:
        # pydantic and jsonschema are slow to import, and only those who define tools need them.
        from agent_runtime.tools.signature import Signature, context_parameter
        from agent_runtime.tools.validation import SchemaValidator, checked_parameters

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError("it yields, but a tool must return its whole result")
        self._function = function
        self.is_method = is_method(function)
        if function and self.is_method:  # the model does not fill `self`
            function = MethodType(function, object())
        self._strict = strict
        self._validate: Callable[[Json], Json]
        if function and parameters is None:
            if not validate:
                raise UsageError("validate=False needs `parameters`; type hints are always checked")
            signature = Signature(function)
            self._validate = signature
            self.description = signature.description
            schema = signature.schema
        else:
            schema = checked_parameters(parameters or {})
            self._validate = SchemaValidator(schema) if validate else dict
            self.description = ""
        self.schema = portable(schema)
        self._can_be_slow = can_be_slow(schema)

        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.context_parameter = context_parameter(function) if function else None
        self.toolkit: ToolSource | None = None
        # A corpus's tools offer its files, and the tools that run code show them: see sharing.py.
        self.shares: FolderMaker | None = None
        self.showing: Callable[[SharedFolder | None], Any] | None = None
        # A worker puts the coordinator's slots in place of these.
        self.slots: PerLoop[AbstractAsyncContextManager[Any]] | None = None
        if max_concurrency:
            self.slots = PerLoop(functools.partial(asyncio.Semaphore, max_concurrency))

    async def keywords(self, arguments: Json) -> Json:
        """The function's keyword arguments for a call. Raises ToolError if they are invalid."""
        is_nested = any(isinstance(value, _NESTED) for value in arguments.values())
        is_large = is_nested and len(msgspec.json.encode(arguments)) > LARGE_ARGUMENTS
        if self._can_be_slow or is_large:
            return await in_thread(self._keywords, arguments, is_nested)
        return self._keywords(arguments, is_nested)

    def _keywords(self, arguments: Json, is_nested: bool) -> Json:
        # A tool that edits a list that it was given must not edit the log.
        arguments = copy.deepcopy(arguments) if is_nested else dict(arguments)
        if self._strict:
            arguments = without_placeholder_nulls(arguments, self.schema)
        return self._validate(arguments)

    async def run(self, keywords: Json, host: ToolHost | None = None) -> Any:
        """The function's result as plain values. Nothing that may block runs on the event loop."""
        function = self._function
        assert function
        if host and self.is_method:
            function = MethodType(function, host.environment)
        if self._is_async:
            value = await function(**keywords)
        elif host:
            value = await host.thread.run(_call_blocking, function, keywords)
        else:
            value = await in_thread(_call_blocking, function, keywords)
        if type(value) is str:
            return value
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, AsyncIterable):
            value = await _collected(value)
        return value if is_plain(value) else await in_thread(_made_plain, value)


def is_method(function: object) -> bool:
    """Whether it is a function of an environment, which it takes as `self`."""
    if not inspect.isfunction(function):
        return False
    return list(inspect.signature(function).parameters)[:1] == ["self"]


def _call_blocking(function: Callable[..., Any], keywords: Json) -> Any:
    """Reads the result in the same thread, to which a database's cursor may belong."""
    value = function(**keywords)
    if inspect.isawaitable(value) or isinstance(value, AsyncIterable):
        return value
    return _made_plain(value)


def _made_plain(value: Any) -> Any:
    """A list of text and pictures stays one."""
    if type(value) in (list, tuple):
        return [item if isinstance(item, Part) else as_data(item) for item in value]
    return as_data(value)


async def _collected(items: AsyncIterable[Any]) -> list[Any]:
    collected = []
    async for item in items:
        collected.append(item)
        if len(collected) > MAX_ITEMS:
            raise ToolError(f"The tool's result has more than {MAX_ITEMS:,} items. Ask for less.")
    return collected
