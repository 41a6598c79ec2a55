"""Where a reply comes from. Fallbacks and prices sit above this seam, and HTTP below it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.events import ModelEvent
from agent_runtime.messages import CHARS_PER_TOKEN, Json, Message, Setup, ToolSpec, Usage
from agent_runtime.models.parameter_warnings import Warn
from agent_runtime.models.prompt_cache import FirstWrites
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.throttle import RateLimits
from agent_runtime.models.transports.base import PreparedRequest

Listener = Callable[[ModelEvent], Awaitable[object]]


class TurnRequest(Struct, frozen=True):
    """What a turn is asked with, besides its messages.

    A conversation passes the same object for as long as nothing in it changes.
    """

    tools: Sequence[ToolSpec] = ()
    params: Mapping[str, Any] = {}  # over those of the model
    may_call: bool = True  # false if the user's own tool_choice is none
    is_answer: Callable[[str], bool] | None = None  # tells a JSON answer from a call in bare JSON
    answer_schema: Json | None = None  # for a provider that can enforce it


class Attempts:
    """What one turn has cost so far, over all replicas and fallbacks."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        # The conversation sets these for the model that it is asking.
        self.max_retries = 0
        self.has_fallback = False
        self.wants_reply_bytes = False  # tracing sets this
        # The backend keeps these.
        self.reply_bytes: Sequence[bytes] = ()  # of the latest attempt, if they are wanted
        self.failures = 0
        self.queued = 0.0  # seconds
        self.output_times: list[float] = []  # of the attempt that succeeded
        self.wasted: list[Usage] = []  # of failed attempts, until the conversation prices them
        # The sum of what was wasted, with its cost.
        self.discarded: Usage | None = None


class Backend(Protocol):
    """One conversation's line to one model."""

    async def generate(
        self,
        messages: Sequence[Message],
        request: TurnRequest,
        listener: Listener | None,
        attempts: Attempts,
    ) -> Message:
        """The model's reply, with its `turn`. The usage needs no cost. Raises ModelError."""

    def close(self) -> None:
        """Gives up whatever the conversation holds, such as its replica."""


class Service(ABC):
    """What all the conversations with one model share. It opens a backend for each."""

    def __init__(self, settings: ModelSettings, limits: RateLimits, warn: Warn) -> None:
        self.settings = settings
        self.limits = limits
        self.warn = warn
        self.first_writes = FirstWrites()  # a worker replaces it with the run's own

    @abstractmethod
    def open(self, affinity: str | None) -> Backend:
        """A backend for one conversation. Those with one `affinity` share a replica."""

    def setup(self, request: TurnRequest) -> Setup:
        """What a turn would record of the request. Raises UsageError if it cannot be made."""
        return self.settings.setup(request.tools, self.settings.params_for(request.params))

    def require_ready(self, request: TurnRequest, *, keys: bool = True) -> None:
        """Raises UsageError if anything is missing that the request needs, such as a key."""
        self.setup(request)

    def altered_params(self, request: TurnRequest) -> dict[str, str]:
        """The user's sampling parameters that would be left out or changed, each with why."""
        return {}

    def prepare(self, messages: Sequence[Message], request: TurnRequest) -> PreparedRequest:
        """The request as it would be sent, with keys masked."""
        raise UsageError(f"{self.settings.name} sends no request that could be shown")

    async def count_tokens(
        self, messages: Sequence[Message], request: TurnRequest, affinity: str | None
    ) -> tuple[int, bool]:
        """The prompt's length, and whether that is only an estimate."""
        return sum(len(message.text) for message in messages) // CHARS_PER_TOKEN + 1, True

    async def served_names(self) -> list[str]:
        """The models that the first replica lists, if it lists any."""
        return []

    @property
    def is_warm(self) -> bool:
        return True

    async def warm_up(self) -> None:  # noqa: B027
        """Does the slow set-up that must not count against any time limit."""


ServiceMaker = Callable[[ModelSettings, RateLimits, Warn], Service]
