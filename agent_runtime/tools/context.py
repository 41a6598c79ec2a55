"""What a tool may know about, and ask of, the episode that calls it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

import msgspec

from agent_runtime.errors import ToolError
from agent_runtime.messages import Json, Message, ToolCall
from agent_runtime.tools.cache import NOT_CACHED, ToolCache, cache_key
from agent_runtime.tools.past import Past

if TYPE_CHECKING:  # only type checkers need the default, which Python has from 3.13 on
    import typing_extensions

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")

WaitReason = Literal["approval", "result", "provider_batch"]


class Halt(BaseException):
    """Stops the episode from inside a tool, and leaves the call pending.

    It is no Exception, which a tool may catch.
    """


class Suspend(Halt):
    """The episode cannot go on yet. The loop stores why, and returns without an end.

    `call_id` names the call that waits. Without one, it is the model's turn.
    """

    def __init__(self, reason: WaitReason, data: Json, call_id: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.data = data
        self.call_id = call_id


class Failure(Halt):
    """What the episode relies on is down. The episode fails, so it is resumed and not scored."""

    def __init__(self, stop_reason: str, message: str, helper: str) -> None:
        super().__init__(message)
        self.stop_reason = stop_reason
        self.helper = helper  # the name of the model or tool that is down


class LostState(Failure):
    """Something that the episode had did not come back after a resume or a fork."""

    ADVICE = "To start it over or go on without that, pass --lost-state restart or continue."

    def __init__(self, what: str) -> None:
        super().__init__("state_lost", f"the episode has lost {what}. {self.ADVICE}", "the state")
        self.what = what


class OverBudget(ToolError):
    """A model was needed after the episode had reached `limit`."""

    def __init__(self, limit: str) -> None:
        super().__init__(
            f"The tool needs a model, and the episode has reached its limit ({limit})."
        )
        self.limit = limit


class Scope(Protocol):
    """An episode as its tools see it, for as long as the loop works on it."""

    episode_id: str
    task: Mapping[str, Any] | None
    messages: Sequence[Message]
    resources: dict[str, Any]
    deps: Any

    def state_for(self, call: ToolCall) -> dict[str, Any]: ...

    def end(self, call: ToolCall, reason: str, limit: bool, answer: str | None) -> None: ...

    def report_lost_state(self, what: str) -> None: ...

    def keep_open(self, what: str) -> None: ...

    def replies_to(self, call_id: str) -> list[Message]:
        """The stored replies of models to that call's own requests."""

    def workspace(self) -> Path: ...

    def past(self) -> Past: ...

    def keep_note(self, call: ToolCall, note: Any, running: str) -> None: ...

    def on_close(self, cleanup: Callable[[], object]) -> None: ...

    async def generate(self, call: ToolCall, prompt: Any, model: Any) -> Message: ...


class ToolContext(Generic[Deps]):
    """What a tool or a hook can know about, and ask of, the episode that calls it.

    Annotate one of a tool's parameters with this class to be given one. The model never sees that
    parameter. With `ToolContext[Services]`, a type checker knows that `deps` is a `Services`.
    """

    def __init__(self, scope: Scope, call: ToolCall, cache: ToolCache | None = None) -> None:
        """Internal. The runtime makes one for each call."""
        self._scope = scope
        self._cache = cache
        self.was_cached: bool | None = None
        """Internal. What `through_cache` found."""
        self._call = call
        self.cacheable = True
        """Set it to `False` to keep this call's result out of the tool cache."""

    @property
    def call(self) -> ToolCall:
        """The call that is being answered."""
        return self._call

    @property
    def episode_id(self) -> str:
        """The id of the episode that made the call."""
        return self._scope.episode_id

    @property
    def task(self) -> Mapping[str, Any] | None:
        """The episode's task, if it has one. It includes the target, so keep it from the model."""
        return self._scope.task

    @property
    def messages(self) -> Sequence[Message]:
        """The episode's messages so far."""
        return tuple(self._scope.messages)

    @property
    def state(self) -> dict[str, Any]:
        """A dict of JSON that the episode's tools, hooks and sub-agents share.

        It is stored with each result, and comes back after a resume or a fork.
        """
        return self._scope.state_for(self._call)

    @property
    def deps(self) -> Deps:
        """What you gave to `run(deps=)`, or `None`.

        Reading it sets `cacheable` to `False`, since the result may then be one user's own.
        """
        deps: Deps = self._scope.deps
        if deps is not None:
            self.cacheable = False
        return deps

    @property
    def resources(self) -> dict[str, Any]:
        """A dict for live objects and caches, which sub-agents share. A resume finds it empty.

        When the episode ends, waits or is stopped, each value that has `aclose` or `close` is
        closed. A blocking tool gets a new thread for each call unless it belongs to an environment,
        which matters for SQLite.
        """
        return self._scope.resources

    @property
    def workspace(self) -> Path:
        """The episode's own folder. Mark a tool that uses it with `workspace=True`."""
        return self._scope.workspace()

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Has a sync or async function called when the episode ends, waits or is stopped.

        The function that was added last is called first.
        """
        self._scope.on_close(cleanup)

    def end(self, reason: str = "ended", *, answer: str | None = None, limit: bool = False) -> None:
        """Ends the whole episode once this call has its result, even from a sub-agent.

        `reason` becomes the episode's stop reason, and `answer` its answer. The status is
        `completed`, or `limit` if you pass `limit=True`. Calls that have not begun do not run.
        """
        if not (isinstance(reason, str) and reason and isinstance(answer, str | None)):
            raise TypeError("the reason and the answer of `end` must be text")
        self.cacheable = False
        self._scope.end(self._call, reason, limit, answer)

    def report_lost_state(self, what: str) -> None:
        """Reports that something, such as `"its database session"`, is gone after a resume.

        By default the episode then fails as `state_lost`. The method returns only under
        `lost_state="continue"`.
        """
        self._scope.report_lost_state(what)

    def keep_open(self, what: str) -> None:
        """Reports that the episode holds something, named by `what`, that closing would lose.

        The episode is then not closed to wait for a provider's batch job, and asks its model
        directly.
        """
        self._scope.keep_open(what)

    @property
    def past(self) -> Past:
        """Internal. The earlier calls, from which a toolkit gets its state back."""
        return self._scope.past()

    def keep_note(self, note: Any, *, running: str = "") -> None:
        """Internal. Stores JSON with this call's result, for `past` to give back.

        `running` names work that goes on by itself. If the episode is taken up again before the
        tool's next result, that work is lost state.
        """
        self._scope.keep_note(self._call, note, running)

    async def through_cache(self, key: str, fetch: Callable[[], Awaitable[str]]) -> str:
        """Internal. What `fetch` gives, kept in the tool cache.

        It is for a tool that must run every time, such as one that writes a file.
        """
        if self._cache is None:
            return await fetch()
        async with self._cache.file.slot(cache_key(self._call.name, key, {}, "", {})) as slot:
            self.was_cached = slot.value is not None
            if slot.value is not None:
                return msgspec.json.decode(slot.value, type=str)
            if self._cache.cache_only:
                raise ToolError(NOT_CACHED)
            value = await fetch()
            slot.value = msgspec.json.encode(value)
        return value

    async def generate(self, prompt: Any, *, model: Any = None) -> Message:
        """Asks a model for one reply to a prompt, which is text or a list of messages.

        `model` is a `Model` or a name. The default is the agent's, or the environment's
        `user_model` in `respond`. The reply is stored and counts against the episode's limits. If
        the model is down, the episode fails and can be resumed.
        """
        return await self._scope.generate(self._call, prompt, model)


class CallContext(ToolContext):
    """The context as the runtime's own tools know it: a sub-agent runs within the scope."""

    @property
    def scope(self) -> Scope:
        return self._scope
