"""The event loop that owns every connection. It has a thread of its own, so connections outlive the callers' loops."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop() if os.name == "posix" else asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agent-runtime-mcp", daemon=True).start()
    return loop


def loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop(os.getpid())


def submit(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, loop())
