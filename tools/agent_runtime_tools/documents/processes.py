"""Runs conversions in child processes: a small file can cost a parser any amount of time and memory."""

import atexit
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from agent_runtime import import_extra

MAX_SECONDS = 120
MAX_MEMORY_BYTES = 2 * 2**30
MAX_PROCESSES = min(4, os.cpu_count() or 1)


class ConversionError(Exception):
    pass


class _Converter:
    """One child, kept for the next document because it takes seconds to start. It ends when its input closes."""

    def __init__(self) -> None:
        self.child = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("converter.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                "OPENBLAS_NUM_THREADS": "1",  # each thread's buffers count against the memory limit
                "ORT_DISABLE_TELEMETRY": "1",  # markitdown imports onnxruntime
            },
            start_new_session=True,  # Ctrl-C is for the parent
        )

    def ask(self, data: bytes, suffix: str, encoding: str) -> dict[str, str]:
        assert self.child.stdin and self.child.stdout
        limits = {"seconds": MAX_SECONDS, "memory": MAX_MEMORY_BYTES}
        request = {"size": len(data), "suffix": suffix, "encoding": encoding, **limits}
        with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
            self.child.stdin.writelines([json.dumps(request).encode(), b"\n", data])
            self.child.stdin.flush()
        if (line := self.child.stdout.readline()).endswith(b"\n"):
            reply: dict[str, str] = json.loads(line)
            return reply
        status = self.child.wait()
        if sys.platform != "win32" and status == -signal.SIGALRM:
            raise ConversionError(f"converting it took more than {MAX_SECONDS} s")
        raise ConversionError(f"the converter crashed on it (status {status})")

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError), self.child:
            self.child.kill()


_idle: dict[int, list[_Converter]] = {}  # by process, as a fork must not share the pipes
_slots = threading.BoundedSemaphore(MAX_PROCESSES)


@atexit.register
def _stop_idle() -> None:
    for converter in _idle.pop(os.getpid(), []):
        converter.stop()


def _take(idle: list[_Converter]) -> _Converter:
    with contextlib.suppress(IndexError):
        while (converter := idle.pop()).child.poll() is not None:
            converter.stop()
        return converter
    return _Converter()


def check_installed() -> None:
    if importlib.util.find_spec("markitdown") is None:  # only looked for: importing it takes seconds
        import_extra("markitdown", "research")


def convert(data: bytes, suffix: str, encoding: str) -> str:
    idle = _idle.setdefault(os.getpid(), [])
    with _slots:
        converter = _take(idle)
        try:
            reply = converter.ask(data, suffix, encoding)
        except BaseException:
            converter.stop()
            raise
        idle.append(converter)
    if "missing" in reply:
        import_extra(reply["missing"], "research")  # fails here too, with the install command
    if "error" in reply:
        raise ConversionError(reply["error"])
    return reply["text"]
