"""Drives an endpoint with a fixed number of conversations in flight."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

from agent_runtime.errors import REFUSALS_OF_ALL, AgentRuntimeError, ModelError, RetryableError
from agent_runtime.events import ModelEvent, Restarted
from agent_runtime.messages import Message
from agent_runtime.models.backends.base import Attempts
from agent_runtime.models.backends.http import backoff
from agent_runtime.models.conversation import Conversation
from agent_runtime.models.model import Model
from agent_runtime.probes.measures import Row, Summary
from agent_runtime.probes.workloads import Script
from agent_runtime.support.concurrency import cancel_and_wait


class GaveUpError(AgentRuntimeError):
    """The endpoint is not worth more requests."""


class _Outage:
    """The time since the last success in which requests have been failing."""

    def __init__(self, patience: float, notify: Callable[[str], object]) -> None:
        self._patience = patience
        self._notify = notify
        self._since: float | None = None
        self._pauses = 0
        self._told = False

    def end(self) -> None:
        self._since = None
        self._pauses = 0
        self._told = False

    async def listen(self, event: ModelEvent) -> None:
        if isinstance(event, Restarted):
            self._note(event.error, event.delay)

    async def pause_after(self, error: ModelError) -> None:
        """Waits after a request's last retry, or a dead server would use up all the prompts."""
        if error.kind in REFUSALS_OF_ALL:
            raise GaveUpError(f"gave up: {error}")
        if isinstance(error, RetryableError):
            delay = max(backoff(self._pauses), error.retry_after or 0)
            self._pauses += 1
            self._note(str(error), delay)
            await asyncio.sleep(delay)

    def _note(self, error: str, delay: float) -> None:
        now = time.monotonic()
        self._since = self._since or now
        if now + delay - self._since > self._patience:
            raise GaveUpError(
                f"gave up, as no request can succeed within {self._patience:g} s: {error}"
            )
        if not self._told and now - self._since > 1:
            self._told = True
            self._notify(f"backing off for up to {self._patience:g} s: {error}")


class Bench:
    def __init__(
        self,
        model: Model,
        params: Mapping[str, Any],
        *,
        patience: float,
        on_row: Callable[[Row], object],
        notify: Callable[[str], object],
    ) -> None:
        self._model = model.live.alone()  # a fallback would be measured in its place
        self._params = params
        self._on_row = on_row
        self._outage = _Outage(patience, notify)

    async def warm_up(self) -> None:
        """Makes one unmeasured request, which waits for the server and pays for any loading."""
        while True:
            conversation = Conversation(self._model, (), self._params)
            try:
                await conversation.generate([Message("user", "Say hello.")], self._outage.listen)
                return self._outage.end()
            except RetryableError as error:
                await self._outage.pause_after(error)
            finally:
                conversation.close()

    async def measure(self, scripts: Iterable[Script], concurrency: int) -> Summary:
        waiting = enumerate(scripts)
        rows: list[Row] = []
        started = ended = time.monotonic()

        async def converse(conversation: Conversation, number: int, script: Script) -> None:
            nonlocal ended
            for turn, cut in enumerate(script.cuts):
                place = {
                    "concurrency": concurrency,
                    "conversation": number,
                    "turn": turn,
                    "started": time.monotonic() - started,
                }
                result = await self._ask(conversation, script.messages[:cut])
                ended = time.monotonic()
                rows.append(_row(result, conversation.attempts, place))
                self._on_row(rows[-1])
                if isinstance(result, ModelError):
                    await self._outage.pause_after(result)

        async def work() -> None:
            for number, script in waiting:
                with closing(Conversation(self._model, script.tools, self._params)) as conversation:
                    await converse(conversation, number, script)

        workers = [asyncio.create_task(work()) for _ in range(concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            await cancel_and_wait(*workers)
        return Summary(rows, ended - started)

    async def _ask(
        self, conversation: Conversation, messages: Sequence[Message]
    ) -> Message | ModelError:
        try:
            reply = await conversation.generate(messages, self._outage.listen)
        except ModelError as error:
            return error
        self._outage.end()
        return reply


def _row(result: Message | ModelError, attempts: Attempts, place: Mapping[str, Any]) -> Row:
    if isinstance(result, ModelError):
        retries = attempts.failures - 1
        retrying = time.monotonic() - attempts.started - attempts.queued if retries else 0.0
        error = str(result)
        return Row(
            **place,
            retries=retries,
            queued=attempts.queued,
            retrying=retrying,
            error=error,
            error_kind=result.kind,
        )
    turn = result.turn
    assert turn and turn.timing
    return Row(
        **place,
        retries=turn.retries,
        queued=turn.timing.queued,
        retrying=turn.timing.retrying,
        replica=turn.replica,
        stop_reason=turn.stop_reason,
        ttft=turn.timing.ttft,
        tpot=turn.timing.tpot,
        e2el=turn.timing.e2el,
        itl=[round(later - earlier, 6) for earlier, later in pairwise(attempts.output_times)],
        input_tokens=turn.usage.input_tokens,
        cached_tokens=turn.usage.cached_tokens,
        output_tokens=turn.usage.output_tokens,
        prompt_chars=turn.prompt_chars,
        output_chars=turn.output_chars,
        reasoning_chars=turn.reasoning_chars,
    )
