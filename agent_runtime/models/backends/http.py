"""The backend for a model that takes requests in one of the HTTP protocols."""

import asyncio
import random
import time
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from agent_runtime.errors import ModelError, RetryableError
from agent_runtime.events import Restarted
from agent_runtime.messages import CHARS_PER_TOKEN, Message, Tokens, well_formed
from agent_runtime.models.backends.base import Attempts, Listener, TurnRequest
from agent_runtime.models.backends.exchange import deliver, exchange
from agent_runtime.models.backends.failover import LONGEST_RETRY_AFTER, Failover, prefers_fallback
from agent_runtime.models.backends.prompt_ids import fetch_prompt_ids
from agent_runtime.models.backends.reply import Reply
from agent_runtime.models.backends.turn_record import with_record
from agent_runtime.models.fleet import Binding, Fleet, Replica
from agent_runtime.models.history import History
from agent_runtime.models.parameter_warnings import Warn
from agent_runtime.models.prompt_cache import FirstWrites, Write
from agent_runtime.models.reply_stream import ReplyStream, has_sent
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.template_cache import TemplateCache
from agent_runtime.models.throttle import Gate, RateLimits
from agent_runtime.models.transports.base import Request, Transport
from agent_runtime.support.logs import log
from agent_runtime.support.masking import masked, query_values

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
MAX_ERROR_CHARS = 1000

_jitter = random.SystemRandom()  # workers that were seeded alike must not retry in step


class HttpResources(Struct, frozen=True):
    """What all the backends of one model share."""

    settings: ModelSettings
    templates: TemplateCache
    transport: Transport
    fleet: Fleet
    limits: RateLimits
    warn: Warn
    first_writes: FirstWrites = field(default_factory=FirstWrites)


class HttpBackend:
    """Asks for one conversation's turns, with retries. It keeps a replica and the history."""

    _template: RequestTemplate
    _history: History

    def __init__(self, shared: HttpResources, affinity: str | None) -> None:
        self._shared = shared
        self._binding = Binding(shared.fleet, affinity)
        self._request: TurnRequest | None = None

    def close(self) -> None:
        self._binding.release()

    async def generate(
        self,
        messages: Sequence[Message],
        request: TurnRequest,
        listener: Listener | None,
        attempts: Attempts,
    ) -> Message:
        shared = self._shared
        if request is not self._request:
            self._switch_to(request)
        if not shared.transport.ready:
            await shared.transport.warm_up()
            attempts.started = time.monotonic()
        self._history.update(messages)

        replica = self._binding.healthy_replica()
        failover = None
        while True:
            try:
                message = await self._attempt(replica, messages, request, listener, attempts)
            except ModelError as failure:
                error = self._explained(failure, replica)
            else:
                shared.fleet.succeeded(replica)
                return message
            if error.kind == "bad_request" and self._template.enforces_answer:
                self._stop_enforcing_answer(request)
                continue
            attempts.failures += 1
            shared.fleet.failed(replica, error)
            failover = failover or Failover(self._binding, attempts)
            replica = await self._recover(error, replica, failover, listener)

    def _switch_to(self, request: TurnRequest) -> None:
        templates = self._shared.templates
        template = templates.get(request)
        template.require_key()
        if self._request is None or request.tools is not self._request.tools:
            self._history = templates.new_history(template)
        self._template = template
        self._request = request

    def _stop_enforcing_answer(self, request: TurnRequest) -> None:
        """A provider may find a schema too complex, and a proxy may take none."""
        self._shared.warn(
            "a request with the answer's schema was refused, so it is sent again without; "
            "the answer is still validated"
        )
        self._template = self._shared.templates.get(replace(request, answer_schema=None))

    async def _attempt(
        self,
        replica: Replica,
        messages: Sequence[Message],
        request: TurnRequest,
        listener: Listener | None,
        attempts: Attempts,
    ) -> Message:
        """Asks one replica once."""
        shared = self._shared
        gate = replica.gate
        asked_at = time.monotonic()
        write = await self._enter(gate)
        reply = None
        try:
            reserved = await self._wait_for_turn(replica, attempts)
            sent = self._template.request(replica.endpoint, self._history.body, messages)
            reply = self._new_reply(request, listener)
            if attempts.wants_reply_bytes:
                attempts.reply_bytes = reply.kept_chunks()
            reply.on_output = write.finish if write else None
            attempts.queued += reply.sent_at - asked_at
            await exchange(shared.transport, sent, reply, shared.settings.timeouts, listener)
            message, stop_reason = reply.finish()
            gate.succeeded()
        except BaseException as error:
            if reply:
                close_if_refused(error, gate)
                _note_waste(reply, attempts)
                if isinstance(error, RetryableError) and (cause := reply.in_wrong_protocol()):
                    raise cause from None
            raise
        finally:
            gate.leave()
            if write:
                write.finish()

        if reserved:
            shared.limits.settle(reserved, self._prompt_tokens(), reply.assembler.usage)
        if listener and reply.assembler.deltas:
            await deliver(reply.assembler.deltas, listener)
        tokens = await self._token_ids(reply, sent) if shared.settings.record_tokens else None
        label = replica.label if len(shared.fleet.replicas) > 1 else None
        attempts.output_times = reply.output_times
        name = replica.endpoint.name
        return with_record(
            message, stop_reason, reply, attempts, replica=label, served_name=name, tokens=tokens
        )

    async def _enter(self, gate: Gate) -> Write | None:
        """Waits for whoever is caching this request's prefix, and then for a place at the gate."""
        write = None
        if prefixes := self._history.new_prefixes:
            self._history.new_prefixes = []
            write = await self._shared.first_writes.wait_or_claim(prefixes)
        try:
            await gate.enter()
        except BaseException:
            if write:
                write.finish()
            raise
        return write

    async def _wait_for_turn(self, replica: Replica, attempts: Attempts) -> int:
        """Waits for a closed gate and for the rate limits. Returns the tokens that it reserved."""
        gate = replica.gate
        pause = gate.closed_until - time.monotonic() if gate.closings else 0
        if pause > 0:
            if prefers_fallback(replica, attempts):
                message = f"it refused {gate.closings} requests in a row"
                raise RetryableError(message, kind="overloaded")
            await asyncio.sleep(pause)

        limits = self._shared.limits
        if limits.requests:
            await limits.requests.take(1)
        if limits.tokens:
            return await limits.reserve(self._prompt_tokens())
        return 0

    def _prompt_tokens(self) -> int:
        return self._history.chars // CHARS_PER_TOKEN

    def _new_reply(self, request: TurnRequest, listener: Listener | None) -> Reply:
        template = self._template
        reply = Reply(
            template,
            self._history,
            time.monotonic(),
            asked=request,
            keep_raw=self._shared.settings.record_raw,
            relays=isinstance(listener, ReplyStream),
        )
        if isinstance(listener, ReplyStream):
            protocol = None if template.dialect else template.profile.protocol
            reply.decoder.relays = listener.begin(template.codec.real_names, protocol)
        return reply

    async def _token_ids(self, reply: Reply, sent: Request) -> Tokens | None:
        tokens = reply.assembler.tokens
        if tokens and tokens.output_ids and not tokens.prompt_ids:
            count = reply.assembler.usage.input_tokens
            prompt_ids = await fetch_prompt_ids(self._shared.transport, sent, count)
            tokens = replace(tokens, prompt_ids=prompt_ids)
        if not (tokens and tokens.output_ids and tokens.prompt_ids):
            self._shared.warn(
                "token ids are missing from a reply; "
                "vLLM, SGLang and llama.cpp give them, on protocol chat"
            )
        return tokens

    def _explained(self, error: ModelError, replica: Replica) -> ModelError:
        """The error with the model's name and address, and without any key."""
        secrets = [*self._template.secrets, *query_values(replica.endpoint.url)]
        text = well_formed(masked(str(error), secrets))[:MAX_ERROR_CHARS]
        if (error.retry_after or 0) > LONGEST_RETRY_AFTER:
            text += f" (the server asks for a wait of {error.retry_after:.0f} s)"
        if error.status in (404, 405) and "model" not in text.lower():
            text += self._route_advice()
        place = self._shared.settings.name
        if replica.label:
            place += f" at {replica.label}"
        return type(error)(
            f"{place}: {text}", kind=error.kind, status=error.status, retry_after=error.retry_after
        )

    def _route_advice(self) -> str:
        """What to try when a server does not know the path that it was asked for."""
        if not self._shared.settings.options.get("base_url"):
            return ""
        advice = f". Check the base URL, to which {self._template.codec.path} is added"
        if self._template.profile.protocol == "chat":
            return f"{advice}; it usually ends in /v1"
        return f"{advice}; if the server speaks Chat Completions, use --protocol chat"

    async def _recover(
        self, error: ModelError, failed: Replica, failover: Failover, listener: Listener | None
    ) -> Replica:
        """Moves or waits, and returns the replica to ask next. Raises if neither would help."""
        if has_sent(listener):
            raise error
        other = failover.move_on(error, failed)
        if other:
            delay = 0.0
        elif failover.can_wait(error, failed):
            delay = _retry_delay(error, failover.retries)
            failover.retries += 1
        else:
            raise error

        name = self._shared.settings.name
        log(
            "warning", "retry", model=name, kind=error.kind, error=str(error), delay=round(delay, 2)
        )
        if listener:
            await listener(Restarted(str(error), delay))
        await asyncio.sleep(delay)
        return other or self._binding.healthy_replica(failover.barred)


def close_if_refused(error: BaseException, gate: Gate) -> None:
    if isinstance(error, ModelError) and error.kind in ("rate_limit", "overloaded"):
        asked = error.retry_after or 0
        gate.refused(asked if 0 < asked <= LONGEST_RETRY_AFTER else backoff(0))


def _note_waste(reply: Reply, attempts: Attempts) -> None:
    usage = reply.assembler.usage
    if usage.input_tokens or usage.output_tokens:
        attempts.wasted.append(usage)


def _retry_delay(error: ModelError, retries: int) -> float:
    if error.retry_after:
        return error.retry_after * _jitter.uniform(1, 1.2)
    return backoff(retries)


def backoff(retries: int) -> float:
    """The seconds to wait after this many retries."""
    longest = min(FIRST_BACKOFF * 2.0 ** min(retries, 16), LONGEST_BACKOFF)
    return longest * _jitter.uniform(0.5, 1)
