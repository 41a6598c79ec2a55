"""One attempt: send a request and read its reply, within the time-outs."""

import asyncio
import email.utils
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping

from agent_runtime.errors import ContextOverflowError, FatalError, ModelError, RetryableError
from agent_runtime.events import Delta, ModelEvent
from agent_runtime.models.reply import Reply
from agent_runtime.models.sink import Sink
from agent_runtime.models.transport import Request, Response, Timeouts, Transport, read_all
from agent_runtime.protocols.failures import provider_error

Listener = Callable[[ModelEvent], Awaitable[object]]

MAX_ERROR_BYTES = 2**20
LINGER = 0.25  # seconds to wait, after the last event, for the end that lets the connection be used again
USAGE_WAIT = 10.0  # seconds to wait, after the model has finished, for its usage


class _Watchdog:
    """One timer for a whole reply. It looks at the reply when it fires, so that a read costs nothing."""

    def __init__(self, scope: asyncio.Timeout, reply: Reply, timeouts: Timeouts) -> None:
        self._scope, self._reply, self._timeouts = scope, reply, timeouts
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(min(timeouts.first_token, timeouts.idle, timeouts.total), self._check)
        self.reading_since: float | None = reply.sent_at  # None while a slow listener holds the reply up
        self.complaint = ""

    def _check(self) -> None:
        reply, limits, now = self._reply, self._timeouts, time.monotonic()
        deadlines = {f"the reply took more than {limits.total:g} s (time-out: total)": reply.sent_at + limits.total}
        if reply.output_times:
            quiet_since = max(reply.last_event_at, self.reading_since or now)
            deadlines[f"the reply stalled for {limits.idle:g} s (time-out: idle)"] = quiet_since + limits.idle
        else:
            deadlines[f"no output in {limits.first_token:g} s (time-out: first_token)"] = (
                reply.sent_at + limits.first_token
            )
        self.complaint = min(deadlines, key=deadlines.__getitem__)
        if (left := deadlines[self.complaint] - now) > 0:
            self._timer = self._loop.call_later(min(left, limits.idle), self._check)
        else:
            self._scope.reschedule(0)

    def stop(self) -> None:
        self._timer.cancel()


async def exchange(
    transport: Transport,
    request: Request,
    reply: Reply,
    timeouts: Timeouts,
    listener: Listener | None,
    retry_codes: Collection[str],
) -> None:
    """Feeds `reply`. Once the model has finished, a connection that breaks or stalls does not lose the reply."""
    deltas: list[Delta] = []
    reply.assembler.deltas = deltas if listener else None
    decoder, scope, response = reply.decoder, asyncio.timeout(None), None
    watchdog = _Watchdog(scope, reply, timeouts)
    try:
        async with scope:
            response = await transport.post(request)
            if response.status >= 300:
                raise await _refusal(response, retry_codes)
            while data := await response.read():
                if decoder.ended:
                    continue
                reply.feed(data, time.monotonic())
                if listener and deltas:
                    watchdog.reading_since = None
                    await deliver(deltas, listener)
                    watchdog.reading_since = time.monotonic()
                if decoder.complete:
                    watchdog.stop()
                    wait = LINGER if decoder.ended else min(USAGE_WAIT, timeouts.idle)
                    scope.reschedule(asyncio.get_running_loop().time() + wait)
    except transport.read_errors as error:
        if not decoder.complete:
            if scope.expired():
                raise RetryableError(watchdog.complaint, kind="timeout") from None
            raise RetryableError(f"the connection broke: {type(error).__name__}: {error}", kind="connection") from None
    finally:
        watchdog.stop()
        if response and response.close:
            await response.close()


async def deliver(deltas: list[Delta], listener: Listener) -> None:
    if isinstance(listener, Sink):
        batch = deltas.copy()
        deltas.clear()
        await listener.take(batch)
        return
    sent = 0
    try:
        for delta in deltas:
            await listener(delta)
            sent += 1
    finally:  # a time-out may interrupt this, and the rest is delivered later
        del deltas[:sent]


async def _refusal(response: Response, retry_codes: Collection[str]) -> ModelError:
    status, headers = response.status, response.headers
    if status < 400:
        target = headers.get("location", "elsewhere").partition("?")[0]
        return FatalError(f"HTTP {status}: redirected to {target}; use that base URL", kind="not_found", status=status)
    error = provider_error(await read_all(response.read, MAX_ERROR_BYTES), status, retry_codes)
    advice = headers.get("x-should-retry")
    if advice and not isinstance(error, ContextOverflowError) and error.kind not in ("quota", "auth"):
        retry = advice == "true" and status != 400
        error = (RetryableError if retry else FatalError)(str(error), kind=error.kind, status=status)
    error.retry_after = retry_after(headers)
    return error


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = email.utils.parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    return None
