"""`agent-runtime view`."""

import asyncio
import contextlib
import errno
import gc
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec import Meta

from agent_runtime.cli.terminal import emit, run_async, say
from agent_runtime.errors import UsageError
from agent_runtime.support.declared_options import Options
from agent_runtime.viewer.catalog import RunCatalog
from agent_runtime.viewer.server import serving

USUAL_PORTS = range(7878, 7898)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class ViewFlags(Options):
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """The port on 127.0.0.1 (default: the first free one from 7878)."""

    open: Annotated[bool, Parameter(negative="--no-open")] = True
    """Open the page in your browser. This happens only in a terminal on a desktop."""


_DEFAULTS = ViewFlags()


def view(folders: list[Path], /, *, flags: ViewFlags = _DEFAULTS) -> None:
    """Read runs in a browser, also while they are going. It changes nothing.

    Args:
        folders: The folders of one or more runs, or a folder that holds runs.
    """
    catalog = RunCatalog(folders)
    with contextlib.suppress(KeyboardInterrupt):
        run_async(_serve(catalog, flags))


async def _serve(catalog: RunCatalog, flags: ViewFlags) -> None:
    # Enough that a quick page finds a thread while others wait for a large run's report.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    async with contextlib.AsyncExitStack() as stack:
        address = await _listen(catalog, flags.port, stack)
        # Otherwise a page waits at each row for a thread that is working out a report.
        sys.setswitchinterval(0.0005)
        gc.set_threshold(100_000)  # a report makes a row for each episode, and none is garbage
        emit(address)
        say(f"Showing {', '.join(catalog.folders)}. Press Ctrl-C to stop.")
        if flags.open and _is_on_a_desktop():
            page = stack.enter_context(forwarding_page(address))
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        await asyncio.Event().wait()


async def _listen(catalog: RunCatalog, port: int | None, stack: contextlib.AsyncExitStack) -> str:
    if port is None:
        for usual in USUAL_PORTS:
            with contextlib.suppress(OSError):
                return await stack.enter_async_context(serving(catalog, usual))
    try:
        return await stack.enter_async_context(serving(catalog, port or 0))
    except OSError as error:
        is_taken = error.errno == errno.EADDRINUSE
        why = "is in use" if is_taken else f"cannot be used: {error.strerror}"
        raise UsageError(f"port {port or 0} {why}; choose another with --port") from None


def _is_on_a_desktop() -> bool:
    """Without a screen, webbrowser would start a text browser in this terminal."""
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return sys.stdout.isatty() and (has_screen or sys.platform != "linux")


@contextlib.contextmanager
def forwarding_page(address: str) -> Iterator[Path]:
    """A private file that leads to the address, as all users can see a browser's arguments."""
    with tempfile.TemporaryDirectory(prefix="agent-runtime-") as folder:
        page = Path(folder, "view.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
        yield page
