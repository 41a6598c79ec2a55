"""A tool: a schema, usually a function, and the rules for running it."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MethodType
from typing import Annotated, Any, Literal, ParamSpec, Protocol, overload

from agent_runtime.errors import UsageError
from agent_runtime.messages import ToolSpec
from agent_runtime.support.declared_options import (
    CHECKED_LATER,
    Count,
    Options,
    Positive,
    ReadWith,
    SwitchOrText,
    function_of,
)
from agent_runtime.support.options import check_keys, described
from agent_runtime.tools.approvals import NeedsApproval, checked_need
from agent_runtime.tools.handler import ToolHandler

P = ParamSpec("P")

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass(frozen=True, kw_only=True, eq=False)
class ToolOptions(Options):
    name: str | None = None
    """What the model calls the tool. The default is the function's name."""
    description: str | None = None
    """What the model is told about the tool. The default is the function's docstring."""
    timeout: Positive | None = 600.0
    """The most seconds for one call. A blocking function cannot be stopped, so its thread is
    abandoned and no longer counts for `max_concurrency` or `sequential`.
    """
    max_concurrency: Count | None = None
    """The most calls that run at once, over all episodes and workers."""
    max_result_chars: Count | None = 100_000
    """The most characters of a result. The middle of a longer one is cut, with a note of how much.
    """
    pinned: bool = False
    """Keep showing the tool's results when a long episode drops or summarises the others."""
    sequential: bool = False
    """Run a call alone, in its place among the turn's calls, which otherwise run in parallel."""
    needs_approval: Annotated[bool | NeedsApproval, ReadWith(checked_need)] = False
    """Whether a call waits until it is approved. A function of `(call, context)` decides for each
    call.
    """
    repeatable: bool | None = None
    """Whether a call that was interrupted is run again. If not, the model is told that the outcome
    is unknown. By default it is run again, unless it was approved or the agent has a `store`.
    """
    strict: bool = False
    """Have the provider enforce the schema while it decodes, where it can."""
    cacheable: SwitchOrText = False
    """Whether the tool cache may keep the results. A string says yes, and becomes part of the key.
    """
    workspace: bool | Literal["read", "only"] = False
    """Whether the tool uses the episode's workspace. `"read"` promises that it changes nothing
    there. `"only"` promises that it changes nothing elsewhere, so that an interrupted call can be
    undone and run again.
    """
    instructions: str | None = None
    """Text to add to the system prompt. `{{today}}` in it becomes the date on which the episode
    starts, or on which `run` continues it.
    """
    answer_tags: bool = False
    """Internal. Its instructions ask for the answer in <answer> tags, as `answer="tags"` would."""
    version: str | None = None
    """Text that stands for what the tool reads besides its code, such as a data file's digest. A
    resumed run and the tool cache notice when it changes.
    """
    reveals: Annotated[Callable[[Path], bool], function_of("path")] | None = None
    """A function that says whether the model can read a given path through this tool. A batch is
    refused if a tool reveals its task file, its folder or its `jsonl` file.
    """


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tool(ToolOptions):
    """Something that a model can call. Make one with `@tool`, or here from a JSON Schema.

    For example: `Tool("search", description="...", parameters=SCHEMA, function=search)`. Each
    option is also an attribute, for reading. Calling a tool calls its function, with no validation.
    """

    name: Annotated[str, CHECKED_LATER] = field(kw_only=False)
    """What the model calls the tool. `@tool` takes the function's name by default."""
    parameters: Annotated[Mapping[str, Any] | None, CHECKED_LATER] = None
    """The arguments' JSON Schema. The default is made from the function's type hints."""
    function: Annotated[Callable[..., Any] | None, CHECKED_LATER] = None
    """The sync or async function to run. Without one, a call makes the episode wait for the result
    that you supply.
    """
    validate: bool = True
    """Whether arguments are checked against `parameters`. With `False`, the schema is only shown to
    the model, and the function gets any JSON object.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise UsageError(
                f"a tool's name must be text, not {self.name!r}; for a function, use @tool"
            )
        try:
            super().__post_init__()
            description = self.handler.description
        except RecursionError:
            raise UsageError(f"tool {self.name!r}: its schema is nested too deeply") from None
        except UsageError as error:
            raise UsageError(f"tool {self.name!r}: {error}") from None
        if self.description is None:
            object.__setattr__(self, "description", description)

    @functools.cached_property
    def handler(self) -> ToolHandler:
        """Internal. The runtime's side of the tool."""
        return ToolHandler(
            self.function, self.parameters, self.strict, self.max_concurrency, self.validate
        )

    @property
    def writes_workspace(self) -> bool:
        """Internal. Whether a call may change the workspace."""
        return self.workspace in (True, "only")

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """The name, description and schema that a model is offered."""
        return ToolSpec(self.name, self.description or "", self.handler.schema, self.strict)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Internal. Changes with the tool's code, its bound values and its `version`.

        A toolkit's options count as bound values, unless the toolkit sums them up in a `version`.
        """
        from agent_runtime.support.fingerprint import fingerprint

        toolkit = self.handler.toolkit
        if toolkit is None:
            parts = [f"code {fingerprint(self.function)}", self.version]
        elif self.version is None:
            parts = [f"toolkit {toolkit.name}", f"options {fingerprint(toolkit.chosen_options())}"]
        else:
            parts = [f"toolkit {toolkit.name}", self.version]
        return ", ".join(filter(None, parts))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function itself, unchecked."""
        if self.function is None:
            raise UsageError(f"tool {self.name!r} has no function")
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On an environment, it is the plain method."""
        if instance is None or not (self.function and self.handler.is_method):
            return self
        return MethodType(self.function, instance)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Validators do not pickle, so a worker finds the tool again, or builds it again."""
        if toolkit := self.handler.toolkit:
            return type(toolkit).pick, (toolkit, self.name)
        function = self.function
        if inspect.isfunction(function):
            module = sys.modules.get(function.__module__)
            is_importable = getattr(module, function.__name__, None) is self
            if is_importable and function.__module__ != "__main__":
                return pkgutil.resolve_name, (f"{function.__module__}:{function.__name__}",)
            # A function that travels by value loses the globals that only its annotations name.
            function.__annotations__ = inspect.get_annotations(function, eval_str=True)
        return functools.partial(Tool, **self.as_dict()), ()


class _Decorator(Protocol[P]):
    @overload
    def __call__(
        self, function: Callable[..., Any], /, *args: P.args, **options: P.kwargs
    ) -> Tool: ...
    @overload
    def __call__(
        self, *args: P.args, **options: P.kwargs
    ) -> Callable[[Callable[..., Any]], Tool]: ...


def _with_keywords_of(options: Callable[P, object]) -> Callable[[Any], _Decorator[P]]:
    """Tells type checkers which keywords the decorator takes."""
    return lambda decorator: decorator


@_with_keywords_of(ToolOptions)
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a `Tool` of a sync or async function, from its type hints and its docstring.

    Write `@tool`, `@tool(timeout=10)` or `tool(function)`. Raises `UsageError` if the function's
    parameters cannot be described to a model.
    """
    check_keys(options, ToolOptions.names(), "@tool")
    if function is None:
        return functools.partial(tool, **options)
    if not callable(function):
        raise UsageError(
            f"@tool takes a function, not {function!r}; to name the tool, write @tool(name=...)"
        )
    if isinstance(function, Tool):
        raise UsageError(
            f"{function.name!r} is a tool already; to make another of it, pass its .function"
        )
    name = options.pop("name", None) or _name_of(function)
    return Tool(name, function=function, **options)


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


ToolLike = Tool | ToolSpec | Callable[..., Any] | Mapping[str, Any]


def as_tools(given: Iterable[ToolLike]) -> list[Tool]:
    """Takes tools, plain functions, and definitions in OpenAI's, Anthropic's or MCP's shape."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        hint = "; for a toolkit, use load_tools(NAME)" if isinstance(given, str) else ""
        raise UsageError(f"tools must be a list, not {described(given)}{hint}")
    tools: dict[str, Tool] = {}
    for item in map(_as_tool, given):
        if tools.setdefault(item.name, item) is not item:
            kit = item.handler.toolkit or tools[item.name].handler.toolkit
            source = f", one of them in the toolkit {kit.name!r}" if kit else ""
            raise UsageError(
                f"two tools are named {item.name!r}{source}; rename one, as in @tool(name=...)"
            )
    return list(tools.values())


def _as_tool(item: ToolLike) -> Tool:
    if isinstance(item, Tool):
        return item
    if isinstance(item, ToolSpec):
        return Tool(
            item.name, description=item.description, parameters=item.parameters, strict=item.strict
        )
    if callable(item):
        return tool(item)
    if isinstance(item, str):
        raise UsageError(
            f"{item!r} is no tool; for a toolkit or a file of tools, use load_tools({item!r})"
        )
    if isinstance(item, list):
        raise UsageError("tools holds a list; unpack it, as in tools=[*load_tools(NAME), other]")
    return _from_definition(item)


def is_providers_tool(definition: object) -> bool:
    """Whether it defines a tool that a provider runs itself, such as its web search."""
    if not isinstance(definition, Mapping):
        return False
    has_schema = any(definition.get(key) for key in ("function", *_SCHEMA_KEYS))
    return not has_schema and definition.get("type") not in (None, "function", "custom")


def _from_definition(item: object) -> Tool:
    if is_providers_tool(item):
        raise UsageError(
            f"{str(item)[:200]} is a provider's own tool; "
            "give it to the model, as in extra_body={'tools': [...]}"
        )
    definition = item.get("function", item) if isinstance(item, Mapping) else None
    if not isinstance(definition, Mapping) or "name" not in definition:
        raise UsageError(
            f"a tool must be a function or a definition with a name, not {str(item)[:200]}"
        )
    schemas = (definition[key] for key in _SCHEMA_KEYS if definition.get(key))
    return Tool(
        definition["name"],
        description=str(definition.get("description") or ""),
        parameters=next(schemas, {}),
        strict=bool(definition.get("strict")),
    )
