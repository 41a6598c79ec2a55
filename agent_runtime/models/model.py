"""A model: where it is served, how to ask it, and how hard to try."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from agent_runtime.errors import OptionError
from agent_runtime.messages import Message
from agent_runtime.models.backends.base import TurnRequest
from agent_runtime.models.conversation import Conversation
from agent_runtime.models.inputs import Prompt, as_messages
from agent_runtime.models.live import LiveModel
from agent_runtime.models.media import MediaFitter
from agent_runtime.models.options import ModelOptions, check_request_params
from agent_runtime.models.params import Params
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.tokens.service import service_for
from agent_runtime.models.transports.base import PreparedRequest
from agent_runtime.support.concurrency import run_sync
from agent_runtime.support.declared_options import checked_value
from agent_runtime.tools.tool import ToolLike, as_tools


class Model:
    """A language model: where it is served, how to ask it, and how hard to try.

    `name` is `provider:name`, `local`, or with a `base_url` the name that the server knows.
    `fallbacks` are models, or their names, that are asked in order when this one fails. Each option
    below is also a key of a model's table in agent.toml, except for `client`. A wrong option raises
    `UsageError`.

    One object can serve any number of episodes at once. It cannot be changed, and has nothing to
    close.
    """

    live: LiveModel
    """Internal. The runtime's side of this model."""

    def __init__(
        self, name: str, *, fallbacks: Sequence["Model | str"] = (), **options: Unpack[ModelOptions]
    ) -> None:
        settings = ModelSettings.read(name, options)
        vars(self)["live"] = LiveModel(settings, service_for, read_fallbacks(fallbacks))

    @property
    def name(self) -> str:
        """The name under which turns record the model, such as `openai:gpt-5.5`."""
        return self.live.name

    async def generate(
        self,
        messages: Prompt,
        *,
        tools: Iterable[ToolLike] = (),
        affinity: str | None = None,
        **params: Unpack[Params],
    ) -> Message:
        """Asks for one turn, with retries, and returns the reply without running its calls.

        `messages` is text, a list of text, `Image`s and `Document`s, or a list of `Message`s or of
        dicts in any protocol's form. Requests with the same `affinity` go to the same replica.
        `params` override the model's, and None unsets one that the model set. Raises `ModelError`
        if no reply comes.
        """
        conversation = Conversation(
            self.live,
            [tool.spec for tool in as_tools(tools)],
            check_request_params(params, "generate"),
            checked_value("affinity", affinity, str | None),
        )
        try:
            return await conversation.generate(as_messages(messages))
        finally:
            conversation.close()

    def generate_sync(
        self,
        messages: Prompt,
        *,
        tools: Iterable[ToolLike] = (),
        affinity: str | None = None,
        **params: Unpack[Params],
    ) -> Message:
        """Like `generate`, for code that is not async."""
        return run_sync(self.generate(messages, tools=tools, affinity=affinity, **params))

    def prepare(
        self, messages: Prompt, *, tools: Iterable[ToolLike] = (), **params: Unpack[Params]
    ) -> PreparedRequest:
        """Shows the request that `generate` would send, without sending it or needing a key.

        With a `client`, this is the request before the client rewrites it. The clients of Bedrock,
        Vertex and Azure then move the model's name into the URL.
        """
        specs = [tool.spec for tool in as_tools(tools)]
        request = TurnRequest(specs, check_request_params(params, "prepare"))
        history: Sequence[Message] = as_messages(messages)
        if any(message.media for message in history):
            history = run_sync(MediaFitter(self.live.settings).fitted(history))
        return self.live.service.prepare(history, request)

    def __fingerprint__(self) -> object:
        """What shapes its replies, for a scorer or a tool that asks it. No key and no address."""
        settings = self.live.settings
        return settings.setup((), settings.params).to_dict(with_tools=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A model's {name} cannot be assigned. Make a new Model instead.")
        super().__setattr__(name, value)


def as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else Model(model)


def model_on(live: LiveModel) -> Model:
    """A `Model` for a live one, such as one with a service of its own."""
    model = Model.__new__(Model)
    vars(model)["live"] = live
    return model


def read_fallbacks(given: object) -> list[LiveModel]:
    """The `fallbacks` option as one flat list, in the order in which they are asked."""
    if not isinstance(given, list | tuple) or not all(isinstance(m, str | Model) for m in given):
        raise OptionError("fallbacks", "must be a list of models or their names")
    return [model for other in given for model in as_model(other).live.chain]
