"""Calls that wait for whoever runs the episode: for their approval, or for their result."""

import fnmatch
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agent_runtime.errors import OptionError, UsageError
from agent_runtime.messages import Json, ToolCall, to_plain
from agent_runtime.support.options import check_function, described, plain_number
from agent_runtime.tools.context import ToolContext

Awaited = Literal["approval", "result"]
Approval = bool | Mapping[str, Any]
NeedsApproval = Callable[[ToolCall, ToolContext], bool | Awaitable[bool]]
Approver = Callable[[ToolCall, ToolContext], Approval | Awaitable[Approval]]
ApprovalPolicy = Literal["allow", "refuse"] | Approver

REFUSED = "The call was refused: the user did not approve it."


class PendingCall(ToolCall, frozen=True, omit_defaults=True):
    """A call that has no result yet, with the arguments that it would run with.

    Its `id` is unique in the whole episode. A sub-agent's call therefore has another id here than
    in the sub-agent's messages.
    """

    awaits: Awaited | None = None
    """What you must give: `"approval"` for `run(approvals=)`, or `"result"` for `run(results=)`. It
    is `None` for a call that was only interrupted, and needs no answer.
    """


class Held(Struct, frozen=True, omit_defaults=True, tag="held"):
    """A step: the call is valid, `before_call` has let it pass, and now it waits."""

    call_id: str
    awaits: Awaited
    arguments: Json | None = None  # where they are not the model's


class Decided(Struct, frozen=True, omit_defaults=True, tag="decided"):
    """A step: the answer to a call that waited for approval."""

    call_id: str
    allowed: bool
    arguments: Json | None = None  # where the answer has changed them


def decision_on(call: ToolCall, answer: object) -> Decided:
    """Raises UsageError if the answer is not clear."""
    answer = plain_number(answer)
    if isinstance(answer, bool):
        return Decided(call.id, answer)
    problem = f"the approval of the call to {call.name} must be True, False, or other arguments"
    if not (isinstance(answer, Mapping) and answer):  # {} may be a form that was left empty
        raise UsageError(f"{problem}, not {described(answer)}")
    try:
        arguments = to_plain(dict(answer))
    except (TypeError, AttributeError, msgspec.MsgspecError):
        raise UsageError(f"{problem}, and these arguments are not JSON") from None
    return Decided(call.id, True, None if arguments == call.arguments else arguments)


def is_listed(name: str, patterns: Iterable[str]) -> bool:
    """Whether an agent's `needs_approval` names the tool."""
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def checked_need(given: object, name: str) -> object:
    given = plain_number(given)
    if callable(given):
        check_function(name, given, "call", "context")
    elif not isinstance(given, bool):
        wanted = "True, False or a function of (call, context)"
        raise OptionError(name, f"must be {wanted}, not {described(given)}")
    return given


def checked_policy(given: object, name: str) -> object:
    if callable(given):
        check_function(name, given, "call", "context")
    elif not (isinstance(given, str) and given in ("allow", "refuse")):
        wanted = "allow, refuse, or a function of (call, context)"
        raise OptionError(name, f"must be {wanted}, not {described(given)}")
    return given
