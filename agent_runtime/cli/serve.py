"""`agent-runtime serve`."""

import asyncio
import contextlib
import signal
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec import Meta

from agent_runtime.agent.config import Config
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.terminal import log_to_stderr, run_async, say
from agent_runtime.errors import (
    AgentRuntimeError,
    OptionError,
    ParameterWarning,
    StoreError,
    UsageError,
)
from agent_runtime.gateway.client_key import kept_key, key_file, key_in_variable
from agent_runtime.models.model import Model
from agent_runtime.runs.workers.tuning import SPARE_FILES, tuned_process
from agent_runtime.store.run_state import removed_if_unused
from agent_runtime.support.declared_options import Options, PathOption
from agent_runtime.support.hosts import is_loopback
from agent_runtime.support.logs import log
from agent_runtime.support.masking import remember_secrets

MAX_CONNECTIONS = 10_000

# These say where a model is and how to reach it. Given to every model, they would carry one
# provider's key to another's address.
_FOR_ONE_MODEL = (
    *("base_url", "api_key_env", "protocol", "dialect", "chat_template"),
    *("tokenizer", "max_sequence_tokens"),
    *("extra_headers", "extra_body", "fallbacks", "prices"),
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class ServeOptions(Options):
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    """The port to listen on. With 0, a free one is taken and printed."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but a loopback address needs --client-key-env."""
    client_key_env: str | None = None
    """The environment variable with the key that clients must send. Without it, the gateway makes a
    key and prints it."""
    record: PathOption | None = None
    """Record the traffic as a run in this folder, with an episode for each conversation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "/" in self.host or self.host.count(":") == 1:
            problem = f"takes an address alone, such as 127.0.0.1, not {self.host!r}"
            raise OptionError("host", f"{problem}; the port goes in --port")
        if self.client_key_env is None and not is_loopback(self.host):
            raise UsageError(
                f"{self.host!r} is not a loopback address, so clients need a key of your choice: "
                "give --client-key-env"
            )


def serve(*, options: ServeOptions = ServeOptions(), model: ModelFlags = ModelFlags()) -> None:
    """Let any client speak to any model, in Chat Completions, Responses or Messages.

    The config's models are served by name, and the default one under any other name.
    """
    models, default = served_models(model)
    if options.client_key_env is None:
        key = kept_key(key_file())
    else:
        key = key_in_variable(options.client_key_env)
    remember_secrets(key)
    start_log(_log_level(model))
    with tuned_process(_connections()):
        run_async(_serve(models, default, key, options))


def served_models(flags: ModelFlags) -> tuple[dict[str, Model], str | None]:
    """The models by the names that clients use, and the name of the default one."""
    config = Config(flags.config)
    options = flags.options()
    shared = {name: value for name, value in options.items() if name not in _FOR_ONE_MODEL}
    default = flags.model or config.default_model_name

    models = {}
    if default or not config.model_names or shared != options:
        chosen = config.model(default, **options)  # without a name, this asks for one
        chosen.live.require_ready()
        models[default or chosen.name] = chosen
    for name in config.model_names:
        if name != default:
            models[name] = config.model(name, **shared)
            models[name].live.require_ready(keys=False)  # so no client waits for a chat template
    return models, default


def _connections() -> int:
    """How many to prepare for. A system that allows fewer is no reason to refuse to start."""
    if sys.platform == "win32":
        return 0
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return MAX_CONNECTIONS if hard < 0 else min(MAX_CONNECTIONS, hard - SPARE_FILES)


def _log_level(flags: ModelFlags) -> str:
    if flags.verbose:
        return "debug"
    return "warning" if flags.quiet else "info"


def start_log(level: str) -> None:
    import structlog

    log_to_stderr()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(level))
    # Otherwise Python would keep the text of each warning, and clients choose those.
    warnings.simplefilter("always", ParameterWarning)
    warnings.showwarning = lambda message, *_, **__: log("warning", "setting", message=str(message))


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    """Once the recording is open, an error of its store is no mistake in the command."""
    try:
        yield
    except StoreError as error:
        raise AgentRuntimeError(f"the gateway stopped, as it could not record: {error}") from None


async def _serve(
    models: dict[str, Model], default: str | None, key: str, options: ServeOptions
) -> None:
    from agent_runtime.gateway.recorder import Recorder
    from agent_runtime.gateway.server import Gateway

    stops: asyncio.Queue[StoreError | None] = asyncio.Queue()
    with contextlib.suppress(NotImplementedError):  # on Windows
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, None)

    async with contextlib.AsyncExitStack() as stack:
        recorder = None
        if options.record:
            stack.enter_context(removed_if_unused(Path(options.record)))
            recorder = Recorder(Path(options.record), stops.put_nowait)
            stack.enter_context(_as_failure())
            stack.callback(recorder.close)
        gateway = Gateway(models, default=default, key=key, recorder=recorder)
        url = await stack.enter_async_context(gateway.listening(options.host, options.port))

        recording = f", recording to {options.record}" if options.record else ""
        say(f"serving {', '.join(models)} at {url}{recording}")
        if options.client_key_env is None:
            say(f"clients must send the key {key} (it is kept in {key_file()})")
        if failure := await stops.get():
            raise failure
