"""Stores the results of a job that has ended. Doing so twice does no harm."""

import asyncio
import contextlib
import time

import msgspec

from agent_runtime.errors import REFUSALS_OF_ALL, FatalError
from agent_runtime.models.jobs.api import Fault, JobApi, JobState, error_outcome
from agent_runtime.models.jobs.mail import Outcome
from agent_runtime.protocols.failures import provider_error
from agent_runtime.runs.provider_batch.sending import request_in
from agent_runtime.store.provider_jobs import Job, JobTable

LATE_SECONDS = 60.0  # to wait for replies that the provider has counted, and its results lack
RESULTS_PER_COMMIT = 200

_MISSING = error_outcome("the job's results hold nothing for this request", 500)


async def fetch(api: JobApi, table: JobTable, job: Job, state: JobState) -> bool:
    """Returns whether the job is read: only cancelled or unbegun requests then lack an answer.

    Raises an error of the kind `not_found` if replies that were paid for stay away.
    """
    replies = await _download(api, table, job, state)
    if replies < state.replies and table.unanswered(job):
        if job.doubted_at is None:
            job.doubted_at = time.time()
            table.update(job)
        if time.time() - job.doubted_at < LATE_SECONDS:
            return False
        message = f"the provider counts {state.replies:,} replies, and so far gives {replies:,}"
        raise FatalError(message, kind="not_found")
    if state.faults:
        _answer_faulty(table, job, state)
    elif not state.was_cancelled:
        table.answer(job, [(request, _MISSING) for request in table.unanswered(job)])
    return True


async def _download(api: JobApi, table: JobTable, job: Job, state: JobState) -> int:
    """Returns how many replies there were."""
    replies = 0
    outcomes: list[tuple[int, Outcome]] = []
    async with contextlib.aclosing(api.results(state)) as results:
        async for custom_id, outcome in results:
            request = request_in(job, custom_id)
            if request is None or outcome is None:
                continue
            replies += outcome.is_reply
            outcomes.append((request, outcome))
            if len(outcomes) == RESULTS_PER_COMMIT:
                table.answer(job, outcomes)
                outcomes = []
                await asyncio.sleep(0)
    table.answer(job, outcomes)
    return replies


def _answer_faulty(table: JobTable, job: Job, state: JobState) -> None:
    """The requests for which the provider has refused the whole job."""
    requests = table.requests_of(job)
    outcomes = [
        (requests[fault.line - 1], Outcome(msgspec.json.encode({"error": fault.error}), status=400))
        for fault in state.faults
        if fault.line and is_of_one_request(fault, job)
    ]
    table.answer(job, outcomes)


def is_of_one_request(fault: Fault, job: Job) -> bool:
    is_general = provider_error({"error": fault.error}).kind in REFUSALS_OF_ALL
    return 1 <= (fault.line or 0) <= job.size and not (is_general or fault.is_queue_full)
