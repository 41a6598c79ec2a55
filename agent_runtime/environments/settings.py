"""An agent's environment as the runtime works with it: found, and checked once."""

import asyncio
import functools
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from agent_runtime.environments.base import Environment, overrides, provide
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.support.concurrency import PerLoop
from agent_runtime.support.declared_options import Count, Positive, checked_value
from agent_runtime.support.options import described, suggestion
from agent_runtime.tools.loading import import_file
from agent_runtime.tools.tool import Tool, as_tools

MakeEnvironment = Callable[..., Environment]

# What the base class gives a meaning. Any other attribute is the user's own, and so is
# `workspace` in a class that has not asked for one.
OWN_NAMES = frozenset((*vars(Environment), *Environment.__annotations__)) - {"workspace"}


class EnvironmentSettings:
    """A function that is no class is called once here, to see what it makes."""

    def __init__(self, make: MakeEnvironment) -> None:
        self.make = make
        self._sample: Environment | None = None
        sample: Any = make if inspect.isclass(make) else self()
        self.kind: type[Environment] = sample if isinstance(sample, type) else type(sample)
        self._sample = sample
        # What the function hands to each instance, such as a client, is no episode's own.
        self.given_objects = [] if sample is make else list(vars(sample).values())
        _check_class(self.kind)
        self._listed_tools = as_tools(sample.tools)
        self.tools = self._with_methods(self._listed_tools)
        self.instructions = checked_value("instructions", sample.instructions, str | None)
        self.speaks_first = checked_value("speaks_first", sample.speaks_first, bool)
        self.uses_workspace = checked_value("uses_workspace", sample.uses_workspace, bool)
        self.start_timeout = checked_value("start_timeout", sample.start_timeout, Positive | None)
        self.user_model = sample.user_model
        # A worker puts the coordinator's slots in place of these.
        self.slots: PerLoop[AbstractAsyncContextManager[Any]] | None = None
        if max_open := checked_value("max_open", sample.max_open, Count | None):
            self.slots = PerLoop(functools.partial(asyncio.Semaphore, max_open))

    @classmethod
    def of(cls, make: MakeEnvironment) -> "EnvironmentSettings":
        return make if isinstance(make, EnvironmentSettings) else cls(make)

    def __call__(self) -> Environment:
        environment = self.make()
        if not isinstance(environment, Environment):
            problem = f"must make an Environment, and made {described(environment)}"
            raise OptionError("environment", problem)
        if environment is self._sample:
            raise OptionError("environment", "must make a new instance each time it is called")
        return environment

    def new(self) -> Environment:
        """An instance with containers of its own, also where its class has defined them."""
        environment = self()
        provide(environment, "tools", list(vars(environment).get("tools", self._listed_tools)))
        provide(environment, "resources", dict(getattr(environment, "resources", {})))
        return environment

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvironmentSettings, (self.make,)

    def restored_tools(self) -> set[str]:
        """The names of the tools whose effects it says it can bring back, whatever they are."""
        restores = self.kind.replayable or overrides(self.kind, "restore")
        return {tool.name for tool in self.tools if restores}

    def tools_of(self, started: Environment) -> list[Tool]:
        """All the tools of one instance, of which those that are not known ahead are its own."""
        return self._with_methods(as_tools(started.tools))

    def _with_methods(self, listed: list[Tool]) -> list[Tool]:
        tools = as_tools([*_method_tools(self.kind), *listed])
        _refuse_caching(tools)
        return tools


def checked_maker(given: Any, name: str) -> MakeEnvironment:
    if isinstance(given, Environment):
        problem = "is an instance, but each episode needs its own; pass the class, or a function"
        raise OptionError(name, f"{problem} that makes one")
    if not callable(given) or (inspect.isclass(given) and not issubclass(given, Environment)):
        wanted = "a subclass of Environment, or a function that makes one"
        raise OptionError(name, f"must be {wanted}, not {described(given)}")
    try:
        inspect.signature(given).bind()
    except TypeError as error:
        advice = "bind them, as with functools.partial"
        raise OptionError(name, f"is called with no arguments ({error}); {advice}") from None
    make: MakeEnvironment = given
    return make


def _method_tools(kind: type[Environment]) -> list[Tool]:
    """In the order in which they were written, a base class's first."""
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        members |= vars(base)
    return [member for member in members.values() if isinstance(member, Tool)]


def _check_class(kind: type[Environment]) -> None:
    for name in OWN_NAMES:
        if isinstance(getattr(kind, name, None), Tool):
            raise UsageError(
                f"{kind.__name__}.{name} is a tool, but Environment uses that name. "
                f"Rename the method, and write @tool(name={name!r})"
            )
        method = getattr(kind, name, None)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise UsageError(
                f"{kind.__name__}.{name} has a `yield`, so it would never run. "
                "Let it return, and clean up in `close`"
            )
    given = ["task", "deps", "state", "resources"]
    if kind.uses_workspace is True:
        given.append("workspace")
    for name in given:
        member = getattr(kind, name, None)
        if isinstance(member, property) and member.fset is None:
            raise UsageError(
                f"{kind.__name__}.{name} is a read-only property, but the runtime sets "
                "an attribute of that name. Rename the property"
            )
    if callable(kind.tools):
        raise UsageError(f"{kind.__name__}.tools must be a list; set it in the class or in `start`")
    if overrides(kind, "snapshot") != overrides(kind, "restore"):
        raise UsageError(f"{kind.__name__} needs both `snapshot` and `restore`, or neither")


def _refuse_caching(tools: list[Tool]) -> None:
    for tool in tools:
        if tool.cacheable:
            raise UsageError(
                f"the environment's tool {tool.name!r} cannot be cacheable, as its results "
                "belong to one episode; give it to the agent's `tools` instead"
            )


def environment_in_file(source: str, folder: Path = Path()) -> MakeEnvironment:
    """`FILE.py` stands for the file's one Environment, and `FILE.py:NAME` for that one."""
    parts = re.fullmatch(r"(.+\.py)(?::(\w+))?", source, re.IGNORECASE)
    if not parts:
        raise UsageError(f"an environment is named as FILE.py or FILE.py:CLASS, not {source!r}")
    path = folder / parts[1]
    if not path.is_file():
        raise UsageError(f"{path}: no such file of an environment")
    members = vars(import_file(path))
    found = {name: value for name, value in members.items() if _is_environment(value)}
    if name := parts[2]:
        if name not in members:
            raise UsageError(f"{path} has no {name!r}. {suggestion(name, found)}")
        return checked_maker(members[name], source)
    own = {kind for kind in found.values() if kind.__module__ == members["__name__"]}
    candidates = own or set(found.values())
    if not candidates:
        raise UsageError(f"{path} has no subclass of Environment")
    if len(candidates) > 1:
        names = sorted(name for name, kind in found.items() if kind in candidates)
        raise UsageError(
            f"{path} has the environments {', '.join(names)}; name one, as in {path}:{names[0]}"
        )
    return checked_maker(candidates.pop(), source)


def _is_environment(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, Environment) and value is not Environment
