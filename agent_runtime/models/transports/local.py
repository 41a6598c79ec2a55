"""The transport for `local:` models, which mistral.rs runs in a child process.

The engine holds the GIL for as long as it loads, so in a thread it would freeze the event loop and
ignore Ctrl-C.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import os
import threading
from collections.abc import Callable

import msgspec
from msgspec import Struct

from agent_runtime.errors import ContextOverflowError, ErrorKind, FatalError, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.transports.base import Request, Response, Transport
from agent_runtime.models.transports.local_files import download_settings
from agent_runtime.support.child_environment import inherited
from agent_runtime.support.child_process import ChildError, ChildProcess

LOADING = 0  # the id under which the child reports on loading

_ENGINE_SETTINGS = (
    *("MISTRALRS_*", "CANDLE_*", "RUST_*", "RAYON_*", "TOKENIZERS_*"),
    *("OMP_*", "MKL_*", "OPENBLAS_*", "CUDA_*", "NVIDIA_*", "NCCL_*", "METAL_*"),
)


class Order(Struct):
    """A message to the child: a Chat Completions request. With no body, it cancels that request."""

    id: int
    body: Json | None = None


class Report(Struct):
    """A message from the child: a chunk of a reply, or else its end."""

    id: int
    chunk: Json | None = None
    error: str | None = None
    overflow: bool = False


class _Engine:
    """One child with one model. Any thread and any event loop may use it."""

    def __init__(self, name: str) -> None:
        self.alive = True
        self.loaded: concurrent.futures.Future[None] = concurrent.futures.Future()
        # A waiter that is cancelled must not cancel the loading for the others.
        self.loaded.set_running_or_notify_cancel()
        self._name = name
        self._ids = itertools.count(LOADING + 1)
        self._listeners: dict[int, Callable[[Report], object]] = {}
        self._child = ChildProcess(
            "agent_runtime.models.transports.local_engine",
            [name],
            environment=inherited(*_ENGINE_SETTINGS) | download_settings(name),
            show_stderr=True,  # for a download's progress
        )
        threading.Thread(target=self._read, name="agent-runtime-local", daemon=True).start()

    def stop(self) -> None:
        self.alive = False
        self._child.stop()

    def start_request(self, body: Json, listener: Callable[[Report], object]) -> int:
        id = next(self._ids)
        self._listeners[id] = listener
        if self.alive:
            self._child.send(Order(id, body))
        else:  # the reader may have told the others already
            listener(Report(id, error="the engine has stopped"))
        return id

    def end_request(self, id: int) -> None:
        del self._listeners[id]
        self._child.send(Order(id))

    def _read(self) -> None:
        try:
            while True:
                self._deliver(self._child.receive(Report))
        except ChildError as error:
            self.stop()
            for id in (LOADING, *self._listeners):
                self._deliver(Report(id, error=f"the engine {error}; RUST_LOG=info shows its log"))

    def _deliver(self, report: Report) -> None:
        if listener := self._listeners.get(report.id):
            with contextlib.suppress(RuntimeError):  # its event loop has closed
                listener(report)
        elif report.id == LOADING and not self.loaded.done():
            if report.error:
                self.stop()
                self.loaded.set_exception(UsageError(f"local:{self._name}: {report.error}"))
            else:
                self.loaded.set_result(None)


_engines: dict[tuple[int, str], _Engine] = {}  # by process too, as a fork must not share the pipes
_starting = threading.Lock()


async def _loaded_engine(name: str) -> _Engine:
    with _starting:
        engine = _engines.get((os.getpid(), name))
        if engine is None or not engine.alive:
            engine = _Engine(name)
            _engines[os.getpid(), name] = engine
    await asyncio.wrap_future(engine.loaded)
    return engine


class LocalTransport(Transport):
    max_concurrency = 1

    def __init__(self, name: str) -> None:
        self._name = name
        self.ready = False

    async def warm_up(self) -> None:
        await _loaded_engine(self._name)
        self.ready = True

    async def post(self, request: Request) -> Response:
        if request.path != "/chat/completions":
            raise UsageError("local models speak protocol chat only")
        if any(message.images for message in request.messages):
            raise FatalError("local models take text only, no images")
        engine = await _loaded_engine(self._name)
        loop = asyncio.get_running_loop()
        reports: asyncio.Queue[Report] = asyncio.Queue()
        id = engine.start_request(
            msgspec.json.decode(bytes(request.body)),
            lambda report: loop.call_soon_threadsafe(reports.put_nowait, report),
        )

        async def read() -> bytes:
            report = await reports.get()
            if report.overflow:
                raise ContextOverflowError(report.error or "")
            if report.error:
                kind: ErrorKind = "bad_request" if engine.alive else "server_error"
                raise FatalError(report.error, kind=kind)
            if report.chunk is None:
                return b""
            return b"data: %b\n\n" % msgspec.json.encode(report.chunk)

        async def close() -> None:
            engine.end_request(id)

        return Response(200, {}, read, close)
