"""Runs a job that writes to a store, such as a batch, with its progress, its signals and its last words."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from agent_runtime.cli.progress import ProgressDisplay
from agent_runtime.cli.terminal import run_async, say
from agent_runtime.runs.coordinator import GRACE_SECONDS
from agent_runtime.runs.progress import dollars
from agent_runtime.runs.run import BatchStopped, Run


class Job(Protocol):
    def load(self) -> Iterator[None]: ...

    async def run(self) -> Run: ...

    def interrupt(self) -> bool: ...


def run_job(job: Job, out: Path, display: ProgressDisplay, *, again: str = "the same command again") -> int:
    """Returns the exit status."""
    resume = f"Every finished step is stored in {out}. To resume, run {again}."
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for _ in job.load():
            pass
        with contextlib.closing(display):
            run = run_async(_until_stopped(job))
    except (KeyboardInterrupt, asyncio.CancelledError):
        say(f"Interrupted. {resume}", "yellow")
        return 130
    except BatchStopped as stop:
        interrupted = stop.reason == "interrupted"
        say(f"Interrupted. {resume}" if interrupted else f"stopped: {stop}\n{resume}", "yellow")
        return 130 if interrupted else 1
    last = display.last
    assert last
    if not display.quiet:
        say(_summary(run) + (f" · {last.accepted:,} accepted" if last.accept_until else ""))
        if means := _means(run):
            say(f"{means}\nFor intervals and more: agent-runtime report {out}")
    if last.failed:
        first = next(run.episodes(status="failed"))
        advice = "" if run.config.get("replay") or last.accept_until else " The same command again continues them."
        say(f"{last.failed:,} failed.{advice} The first: {first.error}", "red")
    if last.score_errors:
        say(f"Scorer errors: {last.score_errors:,}. To try those again, run {again}.", "red")
    return int(bool(last.failed or last.score_errors))


async def _until_stopped(job: Job) -> Run:
    loop, running, signals = asyncio.get_running_loop(), asyncio.ensure_future(job.run()), 0

    def on_signal() -> None:
        nonlocal signals
        if (signals := signals + 1) == 1 and job.interrupt():
            say(
                f"Stopping. Replies in flight get up to {GRACE_SECONDS:g} s; press Ctrl-C again to drop them.", "yellow"
            )
        elif not running.cancelling():
            running.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
    try:
        return await running
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)


def _summary(run: Run) -> str:
    names = {"completed": "completed", "limit": "at a limit", "failed": "failed", "running": "unfinished"}
    counts, usage = run.counts, run.usage
    facts = [f"{counts[status]:,} {name}" for status, name in names.items() if counts[status]]  # type: ignore[index]
    if usage.input_tokens is not None:
        facts.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens or 0:,} out")
    if usage.cost is not None:
        facts.append(dollars(usage.cost))
    if (hits := run.cache_hits) + (misses := run.cache_misses):
        facts.append(f"tool cache: {hits:,} hits, {misses:,} misses")
    return " · ".join(facts)


def _means(run: Run) -> str:
    with run._open() as database:
        return " · ".join(f"{name}: {mean:.3f} over {count:,}" for name, mean, count in database.mean_scores())
