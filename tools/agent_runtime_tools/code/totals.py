"""Holds a whole sandbox to its limits on memory, processes and disk, by measuring it.

Linux can enforce such totals itself only through control groups and quotas, which a program
cannot count on being allowed to make.
"""

import asyncio
import contextlib
import mmap
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agent_runtime.support.concurrency import in_thread
from agent_runtime_tools.code.disk import size_of
from agent_runtime_tools.code.sandbox import Limits

PROCESS_SECONDS = 0.1  # between looks at the processes
DISK_SECONDS = 1.0
IDLE_SECONDS = 5.0  # between looks while nothing is known to run
_REST = 10  # a look at the disk is followed by a pause that is at least this many times as long
_SLACK = 1 << 20  # what a workspace over its limit may still gain, so that it can be tidied


class Totals:
    """Calls `stop` when a limit is passed, and then has the `excess` in words for the model."""

    def __init__(self, limits: Limits, workspace: Path, stop: Callable[[], None]) -> None:
        self.excess = ""
        self._limits = limits
        self._workspace = workspace
        self._stop = stop
        self._root: Path | None = None  # the file system as the sandbox sees it
        self._allowed_bytes = limits.workspace_mb << 20
        self._busy = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def watch(self, first_process: int | None) -> None:
        """Without a sandbox, and so without a first process, only the disk is watched."""
        if first_process:
            self._root = Path(f"/proc/{first_process}/root")
        size = await in_thread(size_of, self._workspace)
        self._allowed_bytes = max(self._allowed_bytes, size + _SLACK)
        self._task = asyncio.create_task(self._keep_looking())

    def set_busy(self, busy: bool) -> None:
        """Says whether a call or a job is running."""
        if busy:
            self._busy.set()
        else:
            self._busy.clear()

    async def check(self) -> None:
        await self._check_processes()
        await self._check_disk()

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _keep_looking(self) -> None:
        disk_is_due = time.monotonic() + DISK_SECONDS
        while not self.excess:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._busy.wait()
            await asyncio.sleep(PROCESS_SECONDS)
            await self._check_processes()
            began = time.monotonic()
            if self._busy.is_set() and began > disk_is_due:
                await self._check_disk()
                pause = max(DISK_SECONDS, (time.monotonic() - began) * _REST)
                disk_is_due = time.monotonic() + pause

    async def _check_disk(self) -> None:
        limit = self._limits.workspace_mb
        size = await in_thread(size_of, self._workspace)
        if size <= (limit << 20) - _SLACK:
            self._allowed_bytes = limit << 20
        elif size > self._allowed_bytes:
            self._passed(f"the workspace holds more than {limit:,} MiB. Delete some files")

    async def _check_processes(self) -> None:
        if self._root is None:
            return
        self._check_temporary_folders(self._root)
        processes = self._root / "proc"
        limits = self._limits
        threads = 0
        resident = 0
        for status in _of_each_process(processes, "stat"):
            fields = status.rpartition(b")")[2].split()
            threads += int(fields[17])
            resident += int(fields[21]) * mmap.PAGESIZE
            if threads > limits.processes:
                self._passed(f"more than {limits.processes:,} processes and threads were running")
                return
        allowed = limits.memory_mb << 20
        # The quick sum counts shared memory once for each process, so it can only clear them.
        if resident > allowed and await in_thread(_memory_of, processes) > allowed:
            self._passed(f"the processes together used more than {limits.memory_mb:,} MiB")

    def _check_temporary_folders(self, root: Path) -> None:
        """Before version 0.8, bubblewrap does not limit their size itself."""
        limit = self._limits.tmp_mb
        for folder in ("tmp", "dev/shm"):
            with contextlib.suppress(OSError):  # the sandbox has ended
                if shutil.disk_usage(root / folder).used > limit << 20:
                    self._passed(f"/{folder} held more than {limit:,} MiB")

    def _passed(self, excess: str) -> None:
        if not self.excess:
            self.excess = excess
            self._stop()


def _of_each_process(processes: Path, name: str) -> Iterator[bytes]:
    pids: list[str] = []
    with contextlib.suppress(OSError):  # the sandbox has ended
        pids = os.listdir(processes)
    for pid in filter(str.isdigit, pids):
        with contextlib.suppress(OSError), open(f"{processes}/{pid}/{name}", "rb") as file:
            if text := file.read():
                yield text


def _memory_of(processes: Path) -> int:
    """Each process's share. Files are left out, as other sandboxes' use of them would count."""
    summaries = b"".join(_of_each_process(processes, "smaps_rollup"))
    return sum(map(int, re.findall(rb"Pss_(?:Anon|Shmem): +(\d+)", summaries))) << 10
