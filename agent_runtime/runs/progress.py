"""How far a batch has come."""

import asyncio
import contextlib
import inspect
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from agent_runtime.support.concurrency import cancel_and_wait

# For replies in flight after a stop. Container runtimes allow 10 seconds.
GRACE_SECONDS = 8.0
REPORT_SECONDS = 0.5
JOBS_SHOWN = 2
RATE_WINDOW = 60.0  # seconds


class Stop(NamedTuple):
    """Why a job stops early: a BatchStopped's reason, and its message."""

    reason: str
    message: str


class ProviderJob(Struct, frozen=True, kw_only=True):
    """A provider's batch job that a run waits for."""

    id: str | None
    """The provider's id for the job, or `None` until the provider has confirmed it."""
    status: str
    """The provider's word for the job's state, or else `sent` or `unconfirmed`."""
    requests: int
    """How many requests the job holds."""
    finished: int
    """How many of the requests the provider reports as finished."""
    seconds: float
    """The time since the job was sent."""

    def __str__(self) -> str:
        name = self.id or "a job"
        counts = f"{self.finished:,}/{self.requests:,} requests"
        return f"{name} {self.status}, {counts}, sent {_clock(self.seconds)} ago"


class Progress(Struct, frozen=True, kw_only=True):
    """How far a batch or a scoring has come. `on_progress` is given one twice a second.

    `str(progress)` is the line that the command shows.
    """

    total: int
    """The number of episodes that are planned."""
    done: int
    """Episodes that have ended and not failed, including those of earlier starts."""
    running: int
    """Episodes that are in flight."""
    failed: int
    """Episodes that have failed in this start."""
    tokens_per_second: float | None
    """Output tokens per second over the last minute, or `None` if none were reported."""
    cost: float | None
    """What the whole run has cost in US dollars, or `None` if no price is known."""
    seconds_left: float | None
    """An estimate of the time that is left, or `None` if there is none."""
    paused: str | None = None
    """Why the batch is paused, if it is."""
    scoring: int = 0
    """Episodes that are done and wait for their scores."""
    score_errors: int = 0
    """How often a scorer has given an error."""
    first_score_error: str | None = None
    """The text of the first error that a scorer gave."""
    accepted: int | None = None
    """With `accept_until`, the number of episodes that have passed."""
    accept_until: int | None = None
    """The number of passing episodes at which the batch ends, if it has one."""
    with_provider: int = 0
    """With `provider_batch`, the episodes that wait for a job."""
    provider_jobs: tuple[ProviderJob, ...] = ()
    """The open jobs. Each has an `id`, a `status`, its numbers of `requests` and of `finished`
    ones, and the `seconds` since it was sent."""
    kept_open: int = 0
    """Episodes that could not be closed to wait for a job, and have gone on at the full price."""
    kept_open_for: str | None = None
    """What the first of the `kept_open` episodes would have lost, in the words that a tool gave to
    `context.keep_open`."""

    def __str__(self) -> str:
        facts = [
            f"{self.done:,}/{self.total:,} done",
            f"{self.running:,} running",
            f"{self.failed:,} failed",
        ]
        if self.accept_until:
            facts[0] = f"{self.accepted:,}/{self.accept_until:,} accepted of {self.done:,} done"
        if self.with_provider:
            facts.append(f"{self.with_provider:,} waiting")
        if self.kept_open:
            facts.append(f"{self.kept_open:,} kept open at the full price")
        if self.scoring:
            facts.append(f"{self.scoring:,} to score")
        if self.score_errors:
            facts.append(f"{self.score_errors:,} scorer errors")
        if self.tokens_per_second is not None:
            facts.append(f"{self.tokens_per_second:,.0f} tokens/s")
        if self.cost is not None:
            facts.append(dollars(self.cost))
        if self.paused:
            facts.append("paused")
        elif self.seconds_left is not None:
            facts.append(f"{_clock(self.seconds_left)} left")
        facts += map(str, self.provider_jobs[:JOBS_SHOWN])
        if len(self.provider_jobs) > JOBS_SHOWN:
            facts.append(f"{len(self.provider_jobs):,} jobs in all")
        return " · ".join(facts)


def _clock(duration: float) -> str:
    minutes, seconds = divmod(round(duration), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def over_cap(cost: float | None, cap: float | None) -> str | None:
    if not (cost and cap and cost >= cap):
        return None
    return (
        f"the run has cost {dollars(cost)}, which reaches its cap of {dollars(cap)}; "
        "to go on, raise --max-run-cost"
    )


@contextlib.asynccontextmanager
async def reporting(
    progress: Callable[[], Progress], report: Callable[[Progress], object] | None
) -> AsyncIterator[None]:
    """Reports now and then, and once more at the end."""

    async def report_now() -> None:
        result = report(progress()) if report else None
        if inspect.isawaitable(result):
            await result

    async def keep_reporting() -> None:
        while report:
            await report_now()
            await asyncio.sleep(REPORT_SECONDS)

    task = asyncio.create_task(keep_reporting())
    try:
        yield
    finally:
        await cancel_and_wait(task)
    await report_now()


class Tally:
    """A job's running totals."""

    def __init__(self, total: int, done: int, cost: float | None) -> None:
        self.total = total
        self.done = done
        self.cost = cost
        self.failed = 0
        self._done_before = done
        self._output_tokens: int | None = None
        self._started = time.monotonic()
        self._samples = deque([(self._started, 0)])  # of the time and the tokens so far

    @property
    def newly_done(self) -> int:
        return self.done - self._done_before

    def spend(self, dollars: float) -> None:
        self.cost = (self.cost or 0) + dollars

    def add_tokens(self, count: int) -> None:
        self._output_tokens = (self._output_tokens or 0) + count

    def progress(self, **further: Any) -> Progress:
        return Progress(
            total=self.total,
            done=self.done,
            failed=self.failed,
            tokens_per_second=self._tokens_per_second(),
            cost=self.cost,
            seconds_left=self._seconds_left(),
            **further,
        )

    def _tokens_per_second(self) -> float | None:
        now = time.monotonic()
        while len(self._samples) > 1 and now - self._samples[0][0] > RATE_WINDOW:
            self._samples.popleft()
        then, tokens_then = self._samples[0]
        self._samples.append((now, self._output_tokens or 0))
        if self._output_tokens is None:
            return None
        return (self._output_tokens - tokens_then) / max(now - then, 1e-6)

    def _seconds_left(self) -> float | None:
        ended = self.newly_done + self.failed
        left = self.total - self.done - self.failed
        if not (ended and left):
            return None
        return left * (time.monotonic() - self._started) / ended
