"""Printing. Whatever a model, a tool or a server wrote reaches a terminal as plain text."""

import asyncio
import functools
import os
import re
import sys
from collections.abc import Coroutine
from typing import IO, TYPE_CHECKING, Any, TypeVar

import msgspec

from agent_runtime.cli.signals import sigterm_cancelling_this_task, watchdog
from agent_runtime.support.concurrency import fast_loop

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Control characters as JSON writes them, so the same function keeps JSON valid."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def fill_closed_streams() -> None:
    """Reopens a standard stream that was closed, as by `>&-`.

    The next file to be opened would take its number, and uvloop aborts on that.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            os.set_inheritable(number := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(number, mode, encoding="utf-8"))


def discard(stream: IO[str]) -> None:
    """Silences a pipe whose reader has gone, as after `| head`, so that the command can go on."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@functools.cache
def console() -> "Console":
    from rich.console import Console

    class Lasting(Console):
        def on_broken_pipe(self) -> None:
            discard(self.file)

    return Lasting(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str, style: str | None = None, *, end: str = "\n") -> None:
    console().print(plain(text), style=style, end=end)


def write_line(text: str) -> None:
    """Exact in a pipe, escaped in a terminal. Raises BrokenPipeError once nobody reads."""
    sys.stdout.buffer.write((plain(text) if sys.stdout.isatty() else text).encode() + b"\n")
    sys.stdout.flush()


def emit(text: str) -> None:
    """A line of the command's result."""
    try:
        write_line(text)
    except BrokenPipeError:
        discard(sys.stdout)


def emit_json(value: object, *, indent: int = 0) -> None:
    encoded = msgspec.json.encode(value)
    emit((msgspec.json.format(encoded, indent=indent) if indent else encoded).decode())


def log_to_stderr() -> None:
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )


def run_async(coroutine: Coroutine[Any, Any, T]) -> T:
    async def watched() -> T:
        with watchdog.ahead_of_the_loop(), sigterm_cancelling_this_task():
            return await coroutine

    with asyncio.Runner(loop_factory=fast_loop) as runner:
        return runner.run(watched())
