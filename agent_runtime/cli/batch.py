"""`agent-runtime batch`."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agent_runtime.agent.config import Config
from agent_runtime.cli.flags import AgentFlags, ModelFlags
from agent_runtime.cli.progress import ProgressDisplay
from agent_runtime.cli.run import show_request
from agent_runtime.cli.terminal import run_async, say
from agent_runtime.errors import UsageError
from agent_runtime.models.model import Model
from agent_runtime.models.params import SECRET_PARAMS, Params
from agent_runtime.runs.batch import DEFAULT_CONCURRENCY, DEFAULT_OUTAGE_WAIT, Batch, BatchOptions
from agent_runtime.runs.coordinator import GRACE_SECONDS
from agent_runtime.runs.progress import dollars
from agent_runtime.runs.run import BatchStopped, Run
from agent_runtime.runs.tasks import TASK_FIELDS


def batch(
    tasks: Path,
    /,
    *,
    out: Path,
    rollouts: int = 1,
    limit: int | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    workers: int | None = None,
    ray: str | None = None,
    max_run_cost: float | None = None,
    outage_wait: float = DEFAULT_OUTAGE_WAIT,
    jsonl: Path | None = None,
    prompt_template: str | None = None,
    prompt_field: str | None = None,
    target_field: str | None = None,
    id_field: str | None = None,
    metadata_field: list[str] | None = None,
    encoding: str | None = None,
    allow_changes: bool = False,
    dry_run: bool = False,
    model: ModelFlags = ModelFlags(),
    loop: AgentFlags = AgentFlags(),
) -> int:
    """Run many episodes, storing every step. The same command again resumes.

    Args:
        tasks: A .jsonl, .json, .csv, .tsv or .parquet file, or a .txt file with a prompt on each line.
        out: The run's folder.
        rollouts: Episodes for each task.
        limit: Take only the first tasks.
        concurrency: Episodes in flight, over all workers.
        workers: Run the episodes in this many processes, or Ray actors.
        ray: A Ray cluster's address, auto, or local to start one.
        max_run_cost: Stop when the run has cost this many US dollars. It is remembered; inf lifts it.
        outage_wait: Seconds to wait for an endpoint that has gone down, before stopping.
        jsonl: Also write each episode to this file as it ends.
        prompt_template: A prompt made of the task's fields, as in 'Translate {text} into {language}'.
        prompt_field: The field that holds the prompt, if not prompt, question, query or input.
        target_field: The field that holds the right answer, if not target or answer.
        id_field: The field that holds the id, if not id.
        metadata_field: A field named like one of ours, such as model or id, that is only metadata. Repeatable.
        encoding: The file's encoding, such as cp1252, if it is not Unicode.
        allow_changes: Resume although the model, prompt, tools, limits or a task's target have changed.
        dry_run: Print the first task's request, and neither send nor store anything.
    """
    fields: dict[str, str | None] = dict.fromkeys(name.lower() for name in metadata_field or ())
    if others := fields.keys() - {*TASK_FIELDS}:
        raise UsageError(f"--metadata-field takes one of {', '.join(TASK_FIELDS)}, not {others.pop()!r}")
    fields |= {k: v for k, v in {"prompt": prompt_field, "target": target_field, "id": id_field}.items() if v}
    display = ProgressDisplay(quiet=model.quiet)
    options = BatchOptions(
        rollouts=rollouts,
        limit=limit,
        fields=fields,
        prompt_template=prompt_template,
        encoding=encoding,
        models=_ConfiguredModels(model),
        concurrency=concurrency,
        workers=workers,
        ray=ray,
        max_run_cost=max_run_cost,
        outage_wait=outage_wait,
        allow_changes=allow_changes,
        jsonl=jsonl,
        on_progress=display.show,
    )
    with contextlib.closing(Batch(loop.build(model), tasks, out, options)) as work:
        if dry_run:
            task = work.first_task()
            agent, params = work.agents.for_task(task)
            return show_request(agent, task.get("messages") or task["prompt"], work.agents.files_of(task), **params)
        return _run(work, out, display, quiet=model.quiet)


def _run(work: Batch, out: Path, display: ProgressDisplay, *, quiet: bool) -> int:
    resume = f"Every finished step is stored in {out}. To resume, run the same command again."
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for _ in work.load():
            pass
        with contextlib.closing(display):
            run = run_async(_until_stopped(work))
    except (KeyboardInterrupt, asyncio.CancelledError):
        say(f"Interrupted. {resume}", "yellow")
        return 130
    except BatchStopped as stop:
        interrupted = stop.reason == "interrupted"
        say(f"Interrupted. {resume}" if interrupted else f"stopped: {stop}\n{resume}", "yellow")
        return 130 if interrupted else 1
    if not quiet:
        say(_summary(run))
    if failed := display.failed:
        first = next(run.episodes(status="failed"))
        say(f"{failed:,} failed. The same command again continues them. The first: {first.error}", "red")
    return int(failed > 0)


async def _until_stopped(work: Batch) -> Run:
    loop, running, signals = asyncio.get_running_loop(), asyncio.ensure_future(work.run()), 0

    def on_signal() -> None:
        nonlocal signals
        if (signals := signals + 1) == 1 and work.interrupt():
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


class _ConfiguredModels(Mapping[str, Model]):
    """The config's models, each built only if a task names it, with the sampling flags on top."""

    def __init__(self, flags: ModelFlags) -> None:
        self._config = Config(flags.config)
        sampling = Params.__annotations__.keys() - {*SECRET_PARAMS, "extra_body"}
        self._options: dict[str, Any] = {name: value for name, value in flags.options().items() if name in sampling}

    def __getitem__(self, name: str) -> Model:
        if name not in self._config.model_names:
            raise KeyError(name)
        return self._config.model(name, **self._options)

    def __iter__(self) -> Iterator[str]:
        return iter(self._config.model_names)

    def __len__(self) -> int:
        return len(self._config.model_names)
