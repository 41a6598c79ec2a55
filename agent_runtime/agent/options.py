"""An agent's options, for Python, agent.toml and the flags."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from agent_runtime.agent.answer_check import checked_function
from agent_runtime.agent.limits import Limits
from agent_runtime.agent.view_rules import ViewRules
from agent_runtime.environments.settings import MakeEnvironment, checked_maker
from agent_runtime.errors import OptionError
from agent_runtime.support.declared_options import CHECKED_LATER, ReadWith, function_of
from agent_runtime.support.options import as_path, check_function, described
from agent_runtime.tools.cache import ToolCache
from agent_runtime.tools.context import Deps
from agent_runtime.tools.gate import BeforeCall
from agent_runtime.tools.hooks import AfterCall, BeforeRequest

SystemOf = Callable[[Deps], str | Awaitable[str]]
AnswerForm = Literal["text", "tags", "report"]
CheckAnswer = Callable[..., bool | str | Awaitable[bool | str | None] | None]


def _writable_folder(given: object, name: str) -> Path:
    folder = as_path(given, name).absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise OptionError(name, f"must be a folder, and {nearest} is a file")
    if not os.access(nearest, os.W_OK):
        raise OptionError(name, f"must be a folder that can be written to, and {nearest} is not")
    return folder


def checked_system(given: object, name: str) -> object:
    if callable(given):
        check_function(name, given, "deps")
    elif not isinstance(given, str):
        raise OptionError(name, f"must be text or a function of (deps), not {described(given)}")
    return given


def _tool_cache(given: Any, name: str) -> ToolCache:
    return given if isinstance(given, ToolCache) else ToolCache(given)


@dataclass(frozen=True, kw_only=True, eq=False)
class PlainOptions(ViewRules, Limits):
    """The options whose values are plain data, and so can be flags."""

    system: str | None = None
    """The system prompt."""
    workspaces: Annotated[Path | str, ReadWith(_writable_folder)] | None = None
    """The folder in which each episode gets a folder of its own for its files."""
    needs_approval: list[str] | None = None
    """The names of the tools whose calls wait for approval, also in sub-agents. A `*` stands for
    any characters.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentOptions(PlainOptions):
    system: Annotated[Any, ReadWith(checked_system)] | None = None
    """The system prompt, or a function of the deps that returns it."""
    answer: Annotated[AnswerForm | Any, CHECKED_LATER] = "text"
    """The form of the answer. `"text"` is the last reply, `"tags"` is what its `<answer>` tags
    hold, and `"report"` is a report with checked citations. A type asks for JSON that fits it.
    """
    check_answer: Annotated[CheckAnswer, ReadWith(checked_function)] | None = None
    """A function of `(answer, messages)` that accepts the answer's text by returning `None` or
    `True`, or sends it back with `False` or a reason. A parameter named `episode` gets the running
    episode.

    It may also end in `return re.fullmatch(...)`, whose `None` then rejects. A function that
    returns a match in one place and `None` in another is refused, since `None` could mean either.
    """
    before_call: Annotated[BeforeCall, function_of("call", "context")] | None = None
    """A function of `(call, context)` that sees each valid call before it runs. `None` or `True`
    lets the call run, a dict replaces its arguments, and `False`, a reason or an exception refuses
    it. A regular expression's match is read as for `check_answer`.
    """
    after_call: Annotated[AfterCall, function_of("call", "result", "context")] | None = None
    """A function of `(call, result, context)` that sees a result, as a `Message`, before the model
    does. It returns `None` to keep it or any tool's result to replace it, or raises `ToolError`.

    It also sees tools' errors, sub-agents' answers and results from the tool cache, which keeps
    them as the tool gave them. It does not see refused calls, `results` that you supply, or results
    that a replay takes from its recording.
    """
    before_request: Annotated[BeforeRequest, function_of("request", "context")] | None = None
    """A function of `(request, context)` that gets a `NextRequest` before each turn. It runs once
    for a turn, even if the request is sent again or the episode is resumed.
    """
    environment: Annotated[MakeEnvironment, ReadWith(checked_maker)] | None = None
    """A subclass of `Environment`, or a function that makes one. Each episode gets its own."""
    tool_cache: Annotated[ToolCache | Path | str, ReadWith(_tool_cache)] | None = None
    """A `ToolCache`, or its path. It keeps cacheable tools' results for this run and later ones."""
