"""The hooks around the model: `before_request`, and `after_call` on what a tool has returned."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_runtime.dialects.markers import escape_control_tokens
from agent_runtime.errors import ToolError, UsageError
from agent_runtime.messages import Message, ToolCall, well_formed
from agent_runtime.support.masking import known_secrets
from agent_runtime.support.options import described, suggestion
from agent_runtime.tools import failures
from agent_runtime.tools.context import ToolContext
from agent_runtime.tools.results import result_message

ADDED = "before_request"  # the `injected` of a message that the hook has added


class NextRequest:
    """The request that is about to be sent, as the hook `before_request` is given it."""

    def __init__(self, tools: Iterable[str], known_tools: Callable[[], Iterable[str]]) -> None:
        """Internal. The runtime makes one for each turn."""
        self._tools = tuple(tools)
        self._known_tools = known_tools
        self._added: list[Message] = []

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools that will be offered."""
        return self._tools

    @property
    def added(self) -> tuple[Message, ...]:
        """Internal. The messages that `add` has made."""
        return tuple(self._added)

    def withhold(self, *names: str) -> None:
        """Takes these tools out of this one request.

        If the model calls one all the same, it gets an error result and the tool does not run. A
        name that none of the episode's agents has raises `UsageError`.
        """
        for name in names:
            if name not in self._tools and name not in (known := list(self._known_tools())):
                hint = suggestion(str(name), known)
                raise UsageError(f"there is no tool named {name!r} to withhold. {hint}")
        self._tools = tuple(name for name in self._tools if name not in names)

    def add(self, text: str) -> None:
        """Adds a message in the user's role, with control tokens such as `<|im_end|>` escaped.

        The message stays in the conversation, marked with `injected="before_request"`.
        """
        if not (isinstance(text, str) and text.strip()):
            raise UsageError(f"request.add takes text that is not empty, not {described(text)}")
        text = escape_control_tokens(well_formed(text))
        self._added.append(Message("user", text, injected=ADDED))


BeforeRequest = Callable[[NextRequest, ToolContext], Awaitable[None] | None]
AfterCall = Callable[[ToolCall, Message, ToolContext], Any]
AsyncHook = Callable[..., Awaitable[Any]]


async def after_hook(
    hook: AsyncHook, call: ToolCall, result: Message, context: ToolContext, max_chars: int | None
) -> Message:
    """The result as the model is to see it. If the hook fails, the model sees none of it."""
    with failures.failing_as_hook("after_call"):
        try:
            value = await hook(call, result, context)
        except ToolError as error:
            return replace(failures.error_result(call, error), cached=result.cached)
        if value is None or value is result:
            return result
        if isinstance(value, bool | Message):
            raise TypeError(f"it must return None or a new result, not a {type(value).__name__}")
        new = result_message(call, value, max_chars=max_chars, secrets=known_secrets())
    return replace(result, content=new.content)


def result_digest(result: Message) -> str:
    """Stands for a result that the hook has changed, so that a call run again can be compared."""
    return hashlib.sha256(msgspec.json.encode([result.content, result.is_error])).hexdigest()[:16]
