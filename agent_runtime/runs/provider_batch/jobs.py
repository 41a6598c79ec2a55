"""Sends jobs when every episode waits, watches them, and wakes the episodes that they answer."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from agent_runtime.errors import ModelError
from agent_runtime.models.jobs.anthropic import AnthropicJobs
from agent_runtime.models.jobs.api import JobApi, JobState, error_outcome
from agent_runtime.models.jobs.openai import OpenAIJobs
from agent_runtime.models.live import LiveModel
from agent_runtime.protocols.failures import provider_error
from agent_runtime.runs.progress import ProviderJob
from agent_runtime.runs.provider_batch.fetching import fetch, is_of_one_request
from agent_runtime.runs.provider_batch.sending import Sender
from agent_runtime.store.provider_jobs import Job, JobTable, Unsent
from agent_runtime.support.logs import log
from agent_runtime.support.masking import masked

UNCONFIRMED = "unconfirmed"  # the status of a job whose id is not known

_APIS: dict[str, type[JobApi]] = {"openai": OpenAIJobs, "anthropic": AnthropicJobs}
_NEVER_CONFIRMED = "the provider has neither confirmed it nor listed it"
_TOO_LARGE = error_outcome("the request is larger than a whole batch job may be", 413)


class JobStop(Exception):
    """The batch cannot go on by itself. The same command would try again."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Jobs:
    """`wake` is given the episodes whose requests may all have their answers."""

    def __init__(
        self,
        table: JobTable,
        models: Mapping[str, LiveModel],
        folder: Path,
        wake: Callable[[Iterable[int]], None],
        *,
        to_resend: Collection[str],
    ) -> None:
        self._to_resend = to_resend
        self._table = table
        self._wake = wake
        self._senders = {
            lane: Sender(_APIS[model.settings.provider](model), table, folder)
            for lane, model in models.items()
        }
        self._states: dict[int, JobState] = {}  # the latest, by the job's number
        self._full_lanes: set[str] = set()  # whose queue has no room until one of our jobs ends
        self._tight_lanes: set[str] = set()  # whose queue has been full at some time
        self.open = [job for job in table.open_jobs() if job.lane in models]

    def shown(self) -> tuple[ProviderJob, ...]:
        return tuple(map(self._shown, self.open))

    def _shown(self, job: Job) -> ProviderJob:
        state = self._states.get(job.number)
        status = "sent" if job.id else UNCONFIRMED
        return ProviderJob(
            id=job.id,
            status=state.status if state else status,
            requests=job.size,
            finished=state.finished if state else 0,
            seconds=max(0.0, time.time() - job.sent_at),
        )

    # Sending

    async def send_one(self, dollars: float) -> bool:
        """Sends a job that can cost at most so much. False if there is none to send."""
        for lane, sender in self._senders.items():
            if any(map(self._holds_up_its_lane, self._open_in(lane))):
                continue
            if requests := _within(self._table.unsent(lane, sender.max_requests), dollars):
                await self._send(sender, self._table.draft(lane), requests)
                return True
        return False

    def _holds_up_its_lane(self, job: Job) -> bool:
        state = self._states.get(job.number)
        may_be_refused = job.lane in self._tight_lanes and not (state and state.is_accepted)
        return job.lane in self._full_lanes or may_be_refused

    def _open_in(self, lane: str) -> list[Job]:
        return [job for job in self.open if job.lane == lane]

    async def _send(self, sender: Sender, job: Job, requests: list[Unsent]) -> None:
        first = requests[0]
        if not sender.fits(first, job):
            self._table.refuse(first.number, _TOO_LARGE)
            self._wake([first.episode])
            return
        try:
            await sender.send(job, requests)
        except ModelError as error:
            if error.status == 413 and job.size == 1:
                self._table.refuse(first.number, _TOO_LARGE)
                self._wake([first.episode])
            elif error.status == 413:
                sender.max_requests = job.size // 2
            elif error.kind == "rate_limit":
                if not self._make_room(job):
                    raise
            else:
                raise
        finally:
            self.open = [job for job in self._table.open_jobs() if job.lane in self._senders]

    def _make_room(self, refused: Job) -> bool:
        """The provider limits what is queued. Returns whether our other jobs are what fills it.

        If so, the next job waits for one of them to end. If not, it will be half as large.
        """
        self._tight_lanes.add(refused.lane)
        if self._open_in(refused.lane):
            self._full_lanes.add(refused.lane)
            return True
        self._full_lanes.discard(refused.lane)
        self._senders[refused.lane].max_requests = max(1, refused.size // 2)
        return False

    # Watching

    async def look(self, *, cancel: bool) -> None:
        """Asks about each open job once, and stores the results of those that have ended."""
        for job in list(self.open):
            sender = self._senders[job.lane]
            if not job.id and not await sender.look_for(job):
                await self._give_up_on(job, _NEVER_CONFIRMED)
            elif job.id:
                await self._look_at(job, job.id, cancel=cancel)

    async def _look_at(self, job: Job, id: str, *, cancel: bool) -> None:
        api = self._senders[job.lane].api
        try:
            state = self._states[job.number] = await api.state(id)
            is_read = state.has_ended and await fetch(api, self._table, job, state)
        except ModelError as error:
            if error.kind != "not_found":
                raise
            await self._give_up_on(job, f"it or its results are not found ({error})")
            return
        if is_read:
            await self._close(job)
            self._note_end(job, state)
        elif cancel and not (state.has_ended or state.was_cancelled):
            job.is_cancelled = True
            self._table.update(job)
            with contextlib.suppress(ModelError):  # it may just have ended, and is asked again
                await api.cancel(id)

    async def _give_up_on(self, job: Job, problem: str) -> None:
        """The job may be late, or another account's, so only the user can have it sent again."""
        name = job.id or job.name
        if name in self._to_resend:
            await self._close(job)
            return
        sent = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(job.sent_at))
        message = (
            f"the job {name} ({job.size:,} requests, sent {sent}) is missing: {problem}. "
            "Use the key and the address with which it was sent, or try again later. "
            f"If the provider's console does not have it either, add --resend-job {name} "
            "to send its unanswered requests again, which may pay for them twice."
        )
        raise JobStop("not_found", message)

    async def _close(self, job: Job) -> None:
        """The requests that have no answer are unsent again."""
        episodes = self._table.episodes_of(job)
        self._table.take_back(job)
        self.open.remove(job)
        self._states.pop(job.number, None)
        self._wake(episodes)
        await self._senders[job.lane].discard_upload(job)

    def _note_end(self, job: Job, state: JobState) -> None:
        log("info", "job_ended", job=job.id, status=state.status, replies=state.replies)
        self._full_lanes.discard(job.lane)
        if state.was_cancelled and not job.is_cancelled:
            message = f"the job {job.id} was cancelled at the provider. Its replies so far are kept"
            raise JobStop("cancelled", message)
        for fault in state.faults:
            error = provider_error({"error": fault.error})
            message = masked(f"the job {job.id} failed: {fault.error['message']}")
            if fault.is_queue_full:
                if not self._make_room(job) and job.size == 1:
                    raise JobStop("rate_limit", message)
            elif not is_of_one_request(fault, job):
                raise JobStop(error.kind, message)


def _within(requests: list[Unsent], dollars: float) -> list[Unsent]:
    for count, request in enumerate(requests):
        dollars -= request.most_cost
        if dollars < 0:
            return requests[:count]
    return requests
