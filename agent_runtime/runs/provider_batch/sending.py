"""Makes a job of unsent requests, so that the provider never gets one of them twice.

A job is stored before it is sent. If no reply then tells its id, it is looked for among the
account's jobs. If it is not there, only the user can have its requests sent again.
"""

import asyncio
import contextlib
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from agent_runtime.errors import ModelError
from agent_runtime.models.jobs.api import JobApi, JobState
from agent_runtime.store.provider_jobs import Job, JobTable, Unsent
from agent_runtime.support.logs import log

# How long a job is looked for. Its request may still be on its way, or be being checked.
DOUBT_SECONDS = 300.0
GROWTH = 1.5

_REQUESTS_PER_YIELD = 200
_MAY_HAVE_WORKED = (408, 409)  # and every status from 500


def custom_id(job: Job, request: int) -> str:
    return f"{job.name}-{request}"


def request_in(job: Job, custom_id: str) -> int | None:
    """The request that an id names, if it is one of this job's."""
    name, _, number = custom_id.partition("-")
    return int(number) if name == job.name and number.isdecimal() else None


class Sender:
    """Sends the jobs of one lane. Its limits shrink if the provider finds a job too large."""

    def __init__(self, api: JobApi, table: JobTable, folder: Path) -> None:
        self.api = api
        self.max_requests = api.max_requests
        self._table = table
        self._folder = folder
        self._others_jobs: set[tuple[str, str]] = set()  # a job's name, and an id that is not its

    def fits(self, request: Unsent, job: Job) -> bool:
        """Whether a job could take this request alone."""
        entry = self.api.entry(custom_id(job, request.number), self._table.body(request.number))
        return len(entry) + len(b"".join(self.api.frame)) <= self.api.max_bytes

    async def send(self, job: Job, requests: Sequence[Unsent]) -> None:
        """Sends as many as a job holds. After a ModelError, `job` is open if it may exist."""
        with tempfile.TemporaryFile(dir=self._folder) as file:
            numbers = await self._write(job, requests, file)
            job.size = len(numbers)
            job.upload = await self.api.upload(job.name, file)
            if newest := await self.api.newest():
                job.after_id = newest.id
                job.after_time = newest.created_at
            job.sent_at = time.time()
            self._table.add(job, numbers)
            try:
                state = await self.api.create(job.name, file, job.upload)
            except ModelError as error:
                if 400 <= (error.status or 0) < 500 and error.status not in _MAY_HAVE_WORKED:
                    await self.take_back(job)
                raise
        self._adopt(job, state)
        # Whatever has made the jobs smaller may be over.
        self.max_requests = min(self.api.max_requests, math.ceil(self.max_requests * GROWTH))

    async def _write(self, job: Job, requests: Sequence[Unsent], file: IO[bytes]) -> list[int]:
        start, between, end = self.api.frame
        numbers: list[int] = []
        file.write(start)
        for request in requests:
            entry = self.api.entry(custom_id(job, request.number), self._table.body(request.number))
            if numbers:
                entry = between + entry
            if file.tell() + len(entry) + len(end) > self.api.max_bytes:
                break
            file.write(entry)
            numbers.append(request.number)
            if len(numbers) % _REQUESTS_PER_YIELD == 0:
                await asyncio.sleep(0)
        file.write(end)
        file.seek(0)
        return numbers

    def _adopt(self, job: Job, state: JobState) -> None:
        job.id = state.id
        job.doubted_at = None
        self._table.update(job)
        log("info", "job_sent", job=job.id, requests=job.size)

    async def take_back(self, job: Job) -> None:
        self._table.take_back(job)
        await self.discard_upload(job)

    async def discard_upload(self, job: Job) -> None:
        if job.upload:
            with contextlib.suppress(ModelError):  # it only takes up room
                await self.api.discard(job.upload)

    async def look_for(self, job: Job) -> bool:
        """Gives a job its id, if it can be found. False once there is no sign of it."""
        if job.doubted_at is None:
            job.doubted_at = time.time()
            self._table.update(job)
        is_late_enough = time.time() - job.doubted_at >= DOUBT_SECONDS
        known = self._table.known_ids()
        verdicts = []
        for state in await self.api.made_after(job.after_id, job.after_time):
            verdict = state.id not in known and await self._is_same(job, state)
            if verdict:
                self._adopt(job, state)
                return True
            verdicts.append(verdict)
        return None in verdicts or not is_late_enough

    async def _is_same(self, job: Job, state: JobState) -> bool | None:
        """None if it cannot be told yet: without names, only a job's results show whose it is."""
        if self.api.names_jobs:
            return state.name == job.name
        if state.size != job.size or (job.name, state.id) in self._others_jobs:
            return False
        if not state.has_ended:
            return None
        try:
            async with contextlib.aclosing(self.api.results(state)) as results:
                first = await anext(results, None)
        except ModelError as error:
            if error.kind != "not_found":  # else they are gone, and of no use to anyone
                raise
            return False
        if first is None:
            return None
        if request_in(job, first.custom_id) is None:
            self._others_jobs.add((job.name, state.id))
            return False
        return True
