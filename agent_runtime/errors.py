"""Every error and warning that the runtime raises on purpose."""

from typing import Literal

ErrorKind = Literal[
    "unreachable",
    "connection",
    "timeout",
    "rate_limit",
    "overloaded",
    "server_error",
    "bad_reply",
    "auth",
    "quota",
    "not_found",
    "bad_request",
    "context_overflow",
    "content_filter",
    "token_ids",
    "tool_choice",
]
# These end an episode as `limit`, not as `failed`.
LIMIT_KINDS = ("context_overflow", "content_filter")
REQUESTS_OWN_FAULT = ("bad_request", *LIMIT_KINDS)  # they say nothing about the endpoint's health


class AgentRuntimeError(Exception):
    """The root of the tree."""


class UsageError(AgentRuntimeError, ValueError):
    """An argument, a setting or an input file is wrong. The message says which."""


class OptionError(UsageError):
    """One option has a wrong value. The command line shows it under the flag's name."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option = option
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.option} {self.problem}"


class ToolError(AgentRuntimeError):
    """Raise this in a tool to give the model exactly this text as an error result."""


class ToolUnavailableError(AgentRuntimeError):
    """Raise this in a tool when what it relies on has failed: a service, a key, the disk.

    The model never hears of it. The episode ends as `failed` with the call still open, so it can be
    resumed. A batch pauses and tries again if the error is `retryable`, and stops if it is not.
    The call is then run again, unless it `may_have_run` and its tool is not repeatable.
    """

    def __init__(self, message: str, *, retryable: bool = True, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run
        self.retryable = retryable


class StoreError(AgentRuntimeError):
    """A run's store cannot be read or written."""


class BusyError(AgentRuntimeError):
    """Another run still had the episode when `busy_timeout` ran out. Nothing was added to it."""

    @classmethod
    def after(cls, id: str, seconds: float) -> "BusyError":
        return cls(f"the episode {id!r} is busy with another run, after a wait of {seconds:g} s")


class ModelError(AgentRuntimeError):
    """A request to a model failed. `kind` names the cause alike for every provider."""

    kind: ErrorKind = "server_error"

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind | None = None,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind or self.kind
        self.status = status
        self.retry_after = retry_after


class RetryableError(ModelError):
    """The same request may succeed later."""


class FatalError(ModelError):
    """The same request would fail again."""

    kind = "bad_request"


class ContextOverflowError(ModelError):
    """The request is larger than the model's context window."""

    kind = "context_overflow"


class ParameterWarning(UserWarning):
    """A setting was left out or changed, as when the model would refuse it, or looks mistaken."""
