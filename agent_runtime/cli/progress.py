"""A batch's progress: a live bar in a terminal, and a plain line now and then anywhere else."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_runtime.cli.terminal import console, say
from agent_runtime.messages import Usage
from agent_runtime.runs.progress import Progress, dollars

if TYPE_CHECKING:
    from rich.live import Live

LINE_SECONDS = 10.0
WAITING_SECONDS = 300.0  # between lines while there are only a provider's jobs to wait for


def used(usage: Usage, cache_hits: int, cache_misses: int) -> Iterator[str]:
    """The facts that close an episode or a run."""
    if usage.input_tokens is not None:
        yield f"{usage.input_tokens:,} tokens in, {usage.output_tokens or 0:,} out"
    if usage.cost is not None:
        yield dollars(usage.cost)
    if cache_hits + cache_misses:
        yield f"tool cache: {cache_hits:,} hits, {cache_misses:,} misses"


def _jobs_of(progress: Progress | None) -> list[tuple[str | None, str]]:
    return [(job.id, job.status) for job in progress.provider_jobs] if progress else []


class ProgressDisplay:
    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self.last: Progress | None = None
        self._live: Live | None = None
        self._next_line = 0.0

    def show(self, progress: Progress) -> None:
        last = self.last
        self.last = progress
        if progress.first_score_error and not (last and last.first_score_error):
            say(f"A scorer failed: {progress.first_score_error}", "yellow")
        if progress.paused and not (last and last.paused):
            say(f"Paused until this is over: {progress.paused}", "yellow")
        if progress.kept_open and not (last and last.kept_open):
            say(
                f"An episode holds {progress.kept_open_for}, so it cannot wait for a job. "
                "Such episodes stay open, and go on at the full price.",
                "yellow",
            )
        if self.quiet:
            return
        if console().is_terminal:
            self._draw(progress)
        elif time.monotonic() >= self._next_line or _jobs_of(progress) != _jobs_of(last):
            only_waits = progress.provider_jobs and not progress.running
            self._next_line = time.monotonic() + (WAITING_SECONDS if only_waits else LINE_SECONDS)
            say(str(progress))

    def _draw(self, progress: Progress) -> None:
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if self._live is None:
            self._live = Live(
                console=console(), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        row = Table.grid(padding=(0, 2))
        if progress.accept_until:
            bar = ProgressBar(progress.accept_until, progress.accepted or 0, width=16)
        else:
            bar = ProgressBar(progress.total, progress.done + progress.failed, width=16)
        row.add_row(bar, str(progress))
        self._live.update(row, refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
