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
# These are the episode's own doing. They end it as `limit`, so it counts in a score.
LIMIT_KINDS = ("context_overflow", "content_filter", "tool_choice")
REQUESTS_OWN_FAULT = ("bad_request", *LIMIT_KINDS)  # they say nothing about the endpoint's health
REFUSALS_OF_ALL = ("auth", "quota", "not_found")  # any other request would fail in the same way


class AgentRuntimeError(Exception):
    """The base class of every error that the runtime raises on purpose."""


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
    """Raise this in a tool when something that it relies on has failed, such as a service or a key.

    The model never hears of it. The episode ends as `failed` with the call still open, so it is not
    scored and can be resumed.
    """

    def __init__(self, message: str, *, retryable: bool = True, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run
        """Whether the call may have taken effect. It is then run again only if it is repeatable."""
        self.retryable = retryable
        """Whether a batch should pause and try again. If not, the batch stops."""


class StoreError(AgentRuntimeError):
    """A run's store cannot be read or written."""


class BusyError(AgentRuntimeError):
    """The episode was still in use when `busy_timeout` ran out. Nothing was added to it."""

    @classmethod
    def after(cls, id: str, seconds: float) -> "BusyError":
        """Internal. The error for a wait of so many seconds."""
        return cls(f"the episode {id!r} is still in use by another caller after {seconds:g} s")


class ModelError(AgentRuntimeError):
    """A request to a model failed.

    `Model.generate` raises it. `Agent.run` does not, and reports it in the episode's status.
    """

    kind: ErrorKind = "server_error"
    """The cause, in the same words for every provider."""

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
        """The reply's HTTP status, if there was one."""
        self.retry_after = retry_after
        """The seconds for which the server asked you to wait, if it did."""


class RetryableError(ModelError):
    """A `ModelError` after which the same request may succeed later."""


class FatalError(ModelError):
    """A `ModelError` after which the same request would fail again."""

    kind = "bad_request"


class ContextOverflowError(ModelError):
    """A `ModelError` for a request that is larger than the model's context window."""

    kind = "context_overflow"


class ParameterWarning(UserWarning):
    """A setting was left out or changed, as when the model would refuse it, or looks mistaken."""
