"""Has downloads converted in child processes, where a hostile file can neither stall nor crash the runtime."""

import asyncio
import atexit
import contextlib
import functools
import json
import os
import pickle
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from yarl import URL

from agent_runtime_tools.web import converter
from agent_runtime_tools.web.failures import Failure, one_line
from agent_runtime_tools.web.fetching import Download

MAX_CONVERTERS = 4


@dataclass(frozen=True)
class Document:
    url: URL
    title: str
    text: str


async def read(download: Download, seconds: float) -> Document:
    pool = _pool(os.getpid())
    reply = await asyncio.wrap_future(pool.threads.submit(pool.convert, download, seconds))
    if "error" in reply:
        raise Failure(reply["error"])
    return Document(download.url, one_line(reply["title"], 200), reply["text"])


class _Pool:
    """Children are kept, as one takes half a second to start.

    `multiprocessing` would import the user's main script again, and lose every job when one child dies.
    """

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(min(MAX_CONVERTERS, os.cpu_count() or 1), "converter")
        self._idle: queue.LifoQueue[subprocess.Popen[bytes]] = queue.LifoQueue()
        atexit.register(self._close)

    def convert(self, download: Download, seconds: float) -> dict[str, str]:
        child, started = self._child(), time.monotonic()
        assert child.stdin and child.stdout
        try:
            pickle.dump((seconds, str(download.url), download.content_type, download.body), child.stdin)
            child.stdin.flush()
            reply: dict[str, str] = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            _end(child)
            late = time.monotonic() - started >= seconds
            why = f"took more than {seconds:g} s" if late else "failed"
            raise Failure(f"extracting its text {why}", passing=True) from None
        self._idle.put(child)
        return reply

    def _child(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(queue.Empty):
            while (child := self._idle.get_nowait()).poll() is not None:
                _end(child)
            return child
        command = [sys.executable, "-P", converter.__file__]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def _close(self) -> None:
        while not self._idle.empty():
            _end(self._idle.get())


def _end(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), child:
        child.kill()


@functools.cache
def _pool(process: int) -> _Pool:
    return _Pool()
