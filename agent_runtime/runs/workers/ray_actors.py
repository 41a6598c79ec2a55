"""Workers as Ray actors. They share only frames with the coordinator, which Ray carries."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.runs.workers.link import Link
from agent_runtime.runs.workers.remote import Launch
from agent_runtime.runs.workers.worker import WorkerSide
from agent_runtime.support.concurrency import cancel_and_wait
from agent_runtime.support.options import import_extra

PLACEMENT_SECONDS = 300
_CLOUD_PROBES = (
    "ray._private.node.Node.start_api_server",  # even with its dashboard and statistics off
    "ray._private.accelerators.tpu._get_tpu_metadata",  # on a machine with TPU devices
)


def _take_all(frames: asyncio.Queue[Any], first: Any) -> list[Any]:
    return [first, *(frames.get_nowait() for _ in range(frames.qsize()))]


class _Actor:
    """The worker's end of the link, and the worker behind it."""

    def __init__(self) -> None:
        self._commands: asyncio.Queue[bytes] = asyncio.Queue()
        self._reports: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def begin(self) -> None:
        self._serving = asyncio.create_task(WorkerSide(self).serve())
        self._serving.add_done_callback(lambda _: self._reports.put_nowait(None))

    async def push(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._commands.put_nowait(frame)

    async def pull(self) -> list[bytes | None]:
        return _take_all(self._reports, await self._reports.get())

    def send(self, frame: bytes) -> None:
        self._reports.put_nowait(frame)

    async def receive(self) -> bytes:
        return await self._commands.get()

    async def close(self) -> None:
        pass


class _ActorLink:
    """Keeps one call in flight each way, since Ray does not order the calls of an async actor."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray = ray
        self._actor = actor
        self._outgoing: asyncio.Queue[bytes] = asyncio.Queue()
        self._incoming: list[bytes | None] = []
        self._pushing = asyncio.create_task(self._push())

    async def _push(self) -> None:
        try:
            while True:
                await self._actor.push.remote(_take_all(self._outgoing, await self._outgoing.get()))
        except self._ray.exceptions.RayError:
            self._ray.kill(self._actor)  # frames are lost, so it must not go on

    def send(self, frame: bytes) -> None:
        self._outgoing.put_nowait(frame)

    async def receive(self) -> bytes:
        try:
            self._incoming = self._incoming or await self._actor.pull.remote()
        except self._ray.exceptions.RayError as error:
            raise EOFError(_first_lines(error)) from None
        frame = self._incoming.pop(0)
        if frame is None:
            raise EOFError
        return frame

    async def close(self) -> None:
        self._ray.kill(self._actor)
        await cancel_and_wait(self._pushing)


def _first_lines(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


@contextlib.contextmanager
def _without_cloud_probes(ray: Any) -> Iterator[None]:
    """Ray has no setting that keeps it from cloud metadata addresses, so the callers are replaced.

    Both are called only by the process that starts a node.
    """
    from unittest import mock

    with contextlib.ExitStack() as patches:
        for function in _CLOUD_PROBES:
            try:
                patches.enter_context(mock.patch(function, return_value=None))
            except (AttributeError, ImportError):
                raise UsageError(
                    f"Ray {ray.__version__} has no {function}, so it cannot be kept from probing "
                    "cloud metadata addresses. Install an earlier Ray, or call ray.init() yourself."
                ) from None
        yield


def _connect(ray: Any, address: str, workers: int | None) -> None:
    """Blocks on purpose: the processes of a local cluster die with the thread that started them."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    local = {"include_dashboard": False, "num_cpus": workers} if address == "local" else {}
    with _without_cloud_probes(ray):
        try:
            ray.init(address, logging_level="error", **local)
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"cannot connect to Ray at {address}: {_first_lines(error)}") from None
        finally:
            if on_sigterm is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)


def _import_ray() -> Any:
    try:
        return import_extra("ray", "ray")
    except UsageError:
        if sys.version_info < (3, 15):
            raise
        raise UsageError(
            "Ray is not installed. Ray 2.61 has no build for Python 3.15 or later, so the extra "
            "'all' leaves it out. Use --workers without --ray, or run pip install '.[ray]' in a "
            "clone of the project with Python 3.11 to 3.14"
        ) from None


@contextlib.asynccontextmanager
async def ray_cluster(address: str, workers: int | None) -> AsyncIterator[tuple[Launch, int]]:
    """How to launch an actor, and how many: by default, one for each CPU of the cluster."""
    if address == "local":
        # Ray reads this when it is imported. Despite its name, it keeps any cluster on loopback.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = _import_ray()
    ours = not ray.is_initialized()
    if ours:
        _connect(ray, address, workers)
    try:
        cpus = int(ray.cluster_resources().get("CPU", 0))
        actor_class = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_Actor)

        async def launch() -> Link:
            actor = actor_class.remote()
            try:
                async with asyncio.timeout(PLACEMENT_SECONDS):
                    await actor.begin.remote()
            except TimeoutError:
                ray.kill(actor)
                raise UsageError(
                    f"Ray found no free CPU for a worker in {PLACEMENT_SECONDS} s; lower --workers"
                ) from None
            except ray.exceptions.RayError as error:
                raise UsageError(
                    "a worker could not start. Is agent-runtime installed on every node? "
                    + _first_lines(error)
                ) from None
            return _ActorLink(ray, actor)

        yield launch, workers or max(1, cpus)
    finally:
        if ours:
            ray.shutdown()
