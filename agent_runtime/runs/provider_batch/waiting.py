"""Keeps the episodes that wait for jobs. In memory, each is only its number."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec.structs import replace

from agent_runtime.errors import ModelError, RetryableError, StoreError
from agent_runtime.models.jobs.mail import Mail
from agent_runtime.models.live import LiveModel
from agent_runtime.runs.batch_options import RunningOptions, SamplingOptions
from agent_runtime.runs.progress import Progress, dollars
from agent_runtime.runs.provider_batch.jobs import Jobs, JobStop
from agent_runtime.store.provider_jobs import JobTable
from agent_runtime.store.records import FINISHED, Record
from agent_runtime.store.writer import Entry, StoreWriter
from agent_runtime.support.logs import log

SHORTEST_PAUSE = 0.25  # seconds between two looks at the jobs
LONGEST_PAUSE = 60.0
PAUSE_SHARE = 0.5  # of the time for which nothing has happened


class Host(Protocol):
    """The batch, as its waiting room sees it."""

    @property
    def is_quiet(self) -> bool:
        """Whether no episode is running, and none could be started."""

    @property
    def dollars_left(self) -> float: ...

    def stop(self, reason: str, message: str, *, grace: float | None = ...) -> None: ...

    def wake(self) -> None: ...


class WaitingRoom:
    """Without `models` that are asked through jobs, it stays empty."""

    def __init__(
        self,
        store: StoreWriter,
        models: Mapping[str, LiveModel],
        options: SamplingOptions,
        running: RunningOptions,
    ) -> None:
        self._store = store
        self._table = JobTable(store)
        self._jobs = Jobs(
            self._table,
            models,
            store.path.parent,
            self._wake,
            to_resend=list(options.resend_job or ()),
        )
        self._lanes = tuple(models)
        self._options = options
        self._longest_outage = running.outage_wait

        self._waiting: set[int] = set()
        self._ready: deque[int] = deque()
        self._asking: set[int] = set()  # running episodes that have posted a request
        self._finishes_live = False
        self._kept_open = 0
        self._first_kept_open_for: str | None = None
        self.was_used = False

        self._nudged = asyncio.Event()
        self._was_quiet = False
        self._changed_at = time.monotonic()
        self._failing_since: float | None = None
        self.outage: str | None = None

    # Episodes

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def holds_episodes(self) -> bool:
        return bool(self._waiting or self._ready)

    def take_ready(self) -> Entry:
        return self._store.entry_numbered(self._ready.popleft())

    def keeps(self, entry: Entry) -> bool:
        """Takes an episode that an earlier start has left with a request in a job."""
        if not (self._lanes and entry.head) or not self._table.waits(entry.number):
            return False
        self._waiting.add(entry.number)
        self.was_used = True
        return True

    def mail_for(self, entry: Entry) -> Mail | None:
        if not self._lanes:
            return None
        answers = self._table.answers(entry.number) if entry.head else {}
        return Mail(self._lanes, answers, may_wait=not self._finishes_live)

    def saw(self, record: Record) -> None:
        """Stores what comes with a step, in the same commit."""
        if outgoing := record.outgoing:
            self._table.take(record.episode, outgoing)
            if outgoing.questions:
                self._asking.add(record.episode)
            if outgoing.kept_open_for:
                self._kept_open += 1
                self._first_kept_open_for = self._first_kept_open_for or outgoing.kept_open_for
        if self._lanes and record.summary.status in FINISHED:
            self._table.drop_all(record.episode)

    def left(self, entry: Entry, *, is_open: bool) -> bool:
        """Takes an episode that has left its worker. Returns whether it waits here."""
        has_asked = entry.number in self._asking
        self._asking.discard(entry.number)
        if has_asked and is_open:
            self._waiting.add(entry.number)
            self.was_used = True
            return True
        if has_asked:
            self._table.drop_unsent(entry.number)
        return False

    def _wake(self, episodes: Iterable[int]) -> None:
        self._store.flush_or_raise()
        self._changed_at = time.monotonic()
        for number in episodes:
            if number in self._waiting and not self._table.waits(number):
                self._waiting.remove(number)
                self._ready.append(number)

    def describe(self, progress: Progress) -> Progress:
        if not self._lanes:
            return progress
        return replace(
            progress,
            with_provider=len(self._waiting),
            provider_jobs=self._jobs.shown(),
            kept_open=self._kept_open,
            kept_open_for=self._first_kept_open_for,
            paused=progress.paused or self.outage,
            seconds_left=None,
        )

    # Jobs

    def note_quiet(self, is_quiet: bool) -> None:
        """Jobs are sent as soon as the batch becomes quiet."""
        if is_quiet and not self._was_quiet:
            self._nudged.set()
        self._was_quiet = is_quiet

    async def attend(self, host: Host) -> None:
        """Works until it is cancelled, or has stopped the batch."""
        wait = self._options.provider_wait
        give_up_at = time.monotonic() + (math.inf if wait is None else wait)
        try:
            while self._lanes:
                self._nudged.clear()
                was_quiet = host.is_quiet  # or it may have requests that are not yet sent
                await self._attend_once(host)
                if self._ready:
                    host.wake()
                elif was_quiet and self._only_waits(host) and time.monotonic() >= give_up_at:
                    raise JobStop("waiting", self._what_is_awaited())
                await self._pause(give_up_at)
        except JobStop as stop:
            host.stop(stop.reason, str(stop), grace=None)
        except ModelError as error:
            host.stop(error.kind, str(error), grace=None)
        except (StoreError, OSError) as error:
            host.stop("store", str(error))

    def _only_waits(self, host: Host) -> bool:
        return host.is_quiet and bool(self._waiting)

    def _has_only_stragglers(self, host: Host) -> bool:
        if self._only_waits(host) and len(self._waiting) <= (self._options.finish_live or 0):
            self._finishes_live = True
        return self._finishes_live

    async def _attend_once(self, host: Host) -> None:
        try:
            await self._jobs.look(cancel=self._has_only_stragglers(host))
            await self._send(host)
        except RetryableError as error:
            self._bear(error)
        else:
            self._failing_since = None
            self.outage = None

    async def _send(self, host: Host) -> None:
        self._store.flush_or_raise()
        while self._only_waits(host):
            if self._has_only_stragglers(host):
                self._wake(self._table.withdraw_unsent())
                return
            if await self._jobs.send_one(host.dollars_left - self._table.most_owed()):
                self._changed_at = time.monotonic()
            elif self._jobs.open:
                return
            else:
                message = (
                    f"the next request could cost more than the {dollars(host.dollars_left)} "
                    "that the cap leaves; to go on, raise --max-run-cost"
                )
                raise JobStop("max_run_cost", message)

    def _bear(self, error: RetryableError) -> None:
        """Raises the error once the provider has been failing for too long."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if now - self._failing_since >= self._longest_outage:
            raise error
        self.outage = str(error)
        log("warning", "retry", kind=error.kind, error=str(error))

    async def _pause(self, give_up_at: float) -> None:
        now = time.monotonic()
        seconds = min((now - self._changed_at) * PAUSE_SHARE, LONGEST_PAUSE)
        if now < give_up_at:
            seconds = min(seconds, give_up_at - now)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(seconds, SHORTEST_PAUSE)):
                await self._nudged.wait()

    def _what_is_awaited(self) -> str:
        jobs = "".join(f"\n  {job}" for job in self._jobs.shown())
        cause = f" ({self.outage})" if self.outage else ""
        return f"{len(self._waiting):,} episodes are waiting for the provider{cause}{jobs}"
