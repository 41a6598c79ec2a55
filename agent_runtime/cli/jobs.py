"""Runs a job that writes to a store, such as a batch: its progress, signals and last words."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from agent_runtime.cli.limits import limit_text
from agent_runtime.cli.progress import ProgressDisplay, used
from agent_runtime.cli.signals import INTERRUPTED, STOP_SIGNALS
from agent_runtime.cli.terminal import run_async, say
from agent_runtime.evals.labels import label_reports
from agent_runtime.evals.outcomes import Outcomes, outcomes_of
from agent_runtime.evals.scores import Scores
from agent_runtime.evals.statistics import mean
from agent_runtime.runs.progress import GRACE_SECONDS, Progress, dollars
from agent_runtime.runs.run import BatchStopped, Run

_STATUS_WORDS = {"limit": "at a limit", "running": "unfinished"}
_STOPPING = (
    f"Stopping. Replies in flight get up to {GRACE_SECONDS:g} s; press Ctrl-C again to drop them."
)


class Job(Protocol):
    def load(self) -> Iterator[None]: ...

    async def run(self) -> Run: ...

    def interrupt(self) -> bool: ...


def run_job(
    job: Job,
    out: Path,
    display: ProgressDisplay,
    *,
    again: str | None = "the same command again",
    runs_episodes: bool = True,
) -> int:
    """Returns the exit status. `again` is how to go on, if there is a way."""
    resume = f"Every finished step is stored in {out}."
    if again:
        resume += f" To resume, run {again}."
    try:
        for _ in job.load():
            pass
        with contextlib.closing(display):
            run = run_async(_until_stopped(job))
    except (KeyboardInterrupt, asyncio.CancelledError, BatchStopped) as stop:
        if isinstance(stop, BatchStopped) and stop.reason != "interrupted":
            say(f"stopped: {stop}\n{resume}", "yellow")
            return 1
        say(f"Interrupted. {resume}", "yellow")
        return INTERRUPTED
    last = display.last
    assert last
    if not display.quiet:
        if runs_episodes:  # or the agent's tokens would pass for the judge's
            say(_summary(run, last))
            _say_which_limit(run)
        if scores := _scores(run):
            say(scores)
            say(f"For intervals, run `agent-runtime report {out}`; for each episode, `view`.")
    _say_what_failed(run, last, again)
    return int(bool(last.failed or last.score_errors))


async def _until_stopped(job: Job) -> Run:
    loop = asyncio.get_running_loop()
    running = asyncio.ensure_future(job.run())
    signals = 0

    def on_signal() -> None:
        nonlocal signals
        signals += 1
        if signals == 1 and job.interrupt():
            say(_STOPPING, "yellow")
        elif not running.cancelling():
            running.cancel()

    def handler(*_: object) -> None:
        loop.call_soon_threadsafe(on_signal)

    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        return await running
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _summary(run: Run, last: Progress) -> str:
    facts = [
        f"{count:,} {_STATUS_WORDS.get(status, status)}"
        for status, count in run.counts.items()
        if count
    ]
    if run.config.get("replay"):
        facts.append("replayed, at no cost")
    else:
        facts += used(run.usage, run.cache_hits, run.cache_misses)
    if last.accept_until:
        facts.append(f"{last.accepted:,} accepted")
    return " · ".join(facts)


def _say_which_limit(run: Run) -> None:
    if run.counts["limit"]:
        first = next(run.episodes(status="limit"))
        say(f"The first episode at a limit stopped for {limit_text(first)}.", "yellow")


def _scores(run: Run) -> str:
    """The means that `report` gives."""
    with outcomes_of(run) as outcomes:
        facts = [_mean(outcomes, name) for name in sorted(outcomes.score_names())]
        facts += [
            f"{name}: {labels.labelled:,} labelled"
            for name, labels in label_reports(outcomes, [*outcomes.label_names], None).items()
        ]
        if cost := outcomes.store.scoring_cost():
            facts.append(f"scoring cost {dollars(cost)}")
    text = " · ".join(facts)
    left_out = outcomes.counts.total - outcomes.sample.total
    if text and left_out:
        what = (
            "are copies" if outcomes.is_fork else "were bought as earlier rollouts had not passed"
        )
        text += f"\nThe means leave out {left_out:,} episodes that {what}."
    return text


def _mean(outcomes: Outcomes, name: str) -> str:
    scores = Scores(outcomes, name)
    if not scores.all:
        return f"{name}: no episode has a score"
    text = f"{name}: {mean(outcomes.independent(scores.means)):.3f} over {len(scores.all):,}"
    finished = len(outcomes.own_episodes)
    if len(scores.all) < finished:
        text += f" of {finished:,}, the others have no score"
    if outcomes.fallback_episodes:
        text += f", without {len(outcomes.fallback_episodes):,} with a fallback's turns"
    return text


def _say_what_failed(run: Run, last: Progress, again: str | None) -> None:
    if last.failed:
        first = next(run.episodes(status="failed"))
        can_go_on = again and not last.accept_until
        advice = " The same command again continues them." if can_go_on else ""
        say(f"{last.failed:,} failed.{advice} The first: {first.error}", "red")
    if last.score_errors:
        advice = f" Once the cause is fixed, run {again}." if again else ""
        say(f"Scorer errors: {last.score_errors:,}.{advice}", "red")
