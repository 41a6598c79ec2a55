"""Decides whose fault a tool's failure is, and words it.

The model's mistake becomes an error result that it can learn from. The infrastructure's failure
never reaches the model: it halts the episode.
"""

import contextlib
import errno
from collections.abc import Iterator, Mapping

from agent_runtime.errors import (
    REQUESTS_OWN_FAULT,
    ModelError,
    RetryableError,
    ToolError,
    ToolUnavailableError,
)
from agent_runtime.messages import Json, Message, ToolCall, well_formed
from agent_runtime.support.json_repair import read_arguments
from agent_runtime.support.logs import log
from agent_runtime.support.masking import masked
from agent_runtime.support.options import MissingExtraError, suggestion
from agent_runtime.support.shortening import shortened
from agent_runtime.tools.context import Failure, Halt
from agent_runtime.tools.results import result_message

MAX_ERROR_CHARS = 10_000

# The stop reasons of an episode whose tool is unavailable: for now, or until someone mends it.
TOOL_OUTAGE = "tool_outage"
TOOL_UNAVAILABLE = "tool_unavailable"
HOOK_FAILED = "hook"

# Descriptors and memory come back as other episodes end. A full disk stays full.
_SHORTAGES: dict[int | None, str] = {
    errno.EMFILE: TOOL_OUTAGE,
    errno.ENFILE: TOOL_OUTAGE,
    errno.ENOMEM: TOOL_OUTAGE,
    errno.ENOSPC: TOOL_UNAVAILABLE,
    errno.EDQUOT: TOOL_UNAVAILABLE,
}


def shortage_in(error: BaseException) -> str | None:
    """The stop reason, if the machine lacks disk space, file descriptors or memory."""
    for cause in _with_causes(error):
        if isinstance(cause, OSError) and cause.errno in _SHORTAGES:
            return _SHORTAGES[cause.errno]
    return None


def halt_for(error: BaseException, name: str) -> Halt | None:
    """What stops the episode, unless the model should hear of the error. `name` is the tool's."""
    for cause in _with_causes(error):
        if isinstance(cause, Halt):
            return cause
        if isinstance(cause, ToolUnavailableError):
            may_pass = cause.retryable and shortage_in(cause) != TOOL_UNAVAILABLE
            reason = TOOL_OUTAGE if may_pass else TOOL_UNAVAILABLE
            return Failure(reason, _outage_text(name, cause), name)
        if isinstance(cause, MissingExtraError):
            return Failure(TOOL_UNAVAILABLE, _outage_text(name, cause), name)
        if isinstance(cause, OSError) and cause.errno in _SHORTAGES:
            return Failure(_SHORTAGES[cause.errno], _outage_text(name, cause), name)
        if isinstance(cause, ModelError) and cause.kind not in REQUESTS_OWN_FAULT:
            reason = TOOL_OUTAGE if isinstance(cause, RetryableError) else TOOL_UNAVAILABLE
            return Failure(reason, _outage_text(name, cause), name)
    return None


@contextlib.contextmanager
def halting_on_outage(name: str) -> Iterator[None]:
    """Around a user's hook, which may rely on services as a tool does."""
    try:
        yield
    except Exception as error:
        if halt := halt_for(error, name):
            raise halt from None
        raise


@contextlib.contextmanager
def failing_as_hook(name: str) -> Iterator[None]:
    """Around a user's function that guards something. If it raises, the episode fails."""
    try:
        with halting_on_outage(name):
            yield
    except Exception as error:
        log("debug", "hook_exception", hook=name, exc_info=error)
        text = well_formed(masked(f"{name} failed: {type(error).__name__}: {error}"))
        raise Failure(HOOK_FAILED, shortened(text, MAX_ERROR_CHARS), name) from None


def _with_causes(error: BaseException, depth: int = 0) -> Iterator[BaseException]:
    """Libraries wrap an error in their own, and a task group gathers several."""
    yield error
    if isinstance(error, ToolError) or depth > 20:  # a ToolError is the tool's own last word
        return
    inner = [error.__cause__ or error.__context__]
    if isinstance(error, BaseExceptionGroup):
        inner += error.exceptions
    for cause in filter(None, inner):
        yield from _with_causes(cause, depth + 1)


def _outage_text(name: str, error: BaseException) -> str:
    return shortened(masked(f"{name} is unavailable: {error}"), MAX_ERROR_CHARS)


def error_result(call: ToolCall, error: BaseException) -> Message:
    if isinstance(error, ToolError):
        text = str(error)
    else:
        text = f"The tool failed with {type(error).__name__}: {error}"
        log("debug", "tool_exception", tool=call.name, exc_info=error)
    return result_message(call, masked(text), is_error=True, max_chars=MAX_ERROR_CHARS)


def unknown_tool(name: str, tools: Mapping[str, object]) -> ToolError:
    hint = suggestion(name, tools)
    if hint.startswith("Did"):
        hint += f" The tools are: {', '.join(tools)}."
    return ToolError(f"There is no tool named {name!r}. {hint}")


def unusable_call(call: ToolCall) -> ToolError:
    why = "it is cut off, or does not have the form of a call with a name and its arguments"
    text = call.raw or ""
    if not text.lstrip().startswith("<"):  # tags are not JSON
        try:
            read_arguments(text)
        except ValueError as error:
            why = f"it is cut off, or its arguments are not one valid JSON object ({error})"
    return ToolError(f"The call was not run: {why}. Send the whole call again, well-formed.")


def invalid_arguments(name: str, schema: Json, faults: ToolError) -> ToolError:
    required = schema.get("required", ())
    takes = [f"{key} (required)" if key in required else key for key in schema["properties"]]
    return ToolError(
        f"The call was not run, as its arguments are invalid:\n{faults}\n"
        f"Correct them and call again. {name} takes: {', '.join(takes) or 'no arguments'}."
    )
