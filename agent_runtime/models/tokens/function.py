"""A function from ids to ids as a model, which is how a trainer lends its policy."""

import functools
import inspect
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from agent_runtime.errors import FatalError, UsageError
from agent_runtime.messages import Json, LogprobsFrom, Message
from agent_runtime.models.backends.base import TurnRequest
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.live import LiveModel
from agent_runtime.models.model import Model, read_fallbacks
from agent_runtime.models.parameter_warnings import Warn
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.throttle import RateLimits
from agent_runtime.models.tokens.sampling import (
    Sample,
    Sampler,
    SampleRequest,
    SampleStop,
    one_version,
)
from agent_runtime.models.tokens.service import TokenService
from agent_runtime.models.transports.base import PreparedRequest, Request, Response, Transport
from agent_runtime.support.options import check_function

Generate = Callable[[list[int], Json], Awaitable[Sequence[Any]] | Sequence[Any]]


class FunctionModel(Model):
    """A model whose replies come from your function, as a trainer's policy does.

    `generate(ids, params)` may be sync or async. It gets the prompt's token ids and the sampling
    parameters, which include `max_tokens` and `stop_token_ids`. It returns the sampled ids, their
    logprobs, and `"stop"`, `"length"` or `"abort"`. It may add the version of the weights as a
    fourth value.

    `tokenizer` is the model's folder or Hugging Face name. `logprobs_from` says whether the
    logprobs are from `"before_temperature"` or `"after_temperature"`. `options` are those of
    `Model`.
    """

    def __init__(
        self,
        generate: Generate,
        *,
        tokenizer: str | os.PathLike[str],
        name: str = "policy",
        logprobs_from: LogprobsFrom | None = None,
        **options: Any,
    ) -> None:
        check_function("generate", generate, "ids", "params")
        fallbacks = read_fallbacks(options.pop("fallbacks", ()))
        if logprobs_from:
            options["profile"] = {**options.get("profile", {}), "logprobs_from": logprobs_from}
        settings = ModelSettings.read(name, options | {"tokenizer": tokenizer}, in_process=True)
        make_service = functools.partial(_FunctionService, generate=generate)
        vars(self)["live"] = LiveModel(settings, make_service, fallbacks)


class _Returned(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    stop: SampleStop
    version: int | str | None = None


class _FunctionSampler:
    def __init__(self, generate: Generate) -> None:
        self._generate = generate

    async def sample(self, endpoint: Endpoint, request: SampleRequest) -> Sample:
        given = self._generate(request.ids, request.params | request.extra_body)
        returned = _checked(await given if inspect.isawaitable(given) else given)
        if not set(request.params["stop_token_ids"]).isdisjoint(returned.ids[:-1]):
            raise _mistake("it must end at the first of params['stop_token_ids'], without padding")
        if len(returned.ids) > request.params["max_tokens"]:
            raise _mistake("it must return at most params['max_tokens'] ids, without the prompt")
        return Sample(
            ids=returned.ids,
            logprobs=returned.logprobs,
            stop=returned.stop,
            versions=one_version(returned.version, len(returned.ids)),
        )


def _checked(given: Any) -> _Returned:
    try:
        plain = [value.tolist() if hasattr(value, "tolist") else value for value in given]
        returned = msgspec.convert(plain, _Returned)
    except (TypeError, msgspec.ValidationError) as error:
        form = "(ids, logprobs, stop), where stop is 'stop', 'length' or 'abort'"
        raise _mistake(f"it must return {form}: {error}") from None
    if not returned.ids and returned.stop != "abort":
        raise _mistake("it returned no ids; the token that stopped the reply is one of them")
    if min(returned.ids, default=0) < 0 or not all(map(math.isfinite, returned.logprobs)):
        raise _mistake("it returned a negative id, or a logprob that is not a finite number")
    return returned


def _mistake(problem: str) -> FatalError:
    return FatalError(f"the function's token ids cannot be used: {problem}", kind="token_ids")


class _NoServer(Transport):
    async def post(self, request: Request) -> Response:
        raise UsageError("a FunctionModel has no server to send a request to")


class _FunctionService(TokenService):
    def __init__(
        self, settings: ModelSettings, limits: RateLimits, warn: Warn, generate: Generate
    ) -> None:
        super().__init__(settings, limits, warn)
        self.transport = _NoServer()
        self._generate = generate

    def _sampler(self) -> Sampler:
        return _FunctionSampler(self._generate)

    def prepare(self, messages: Sequence[Message], request: TurnRequest) -> PreparedRequest:
        raise UsageError(f"{self.settings.name} sends no request that could be shown")
