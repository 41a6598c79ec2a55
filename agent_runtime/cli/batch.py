"""`agent-runtime batch`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter

from agent_runtime.cli.agent_flags import AgentFlags
from agent_runtime.cli.batch_flags import RunningFlags, ScoreFlags
from agent_runtime.cli.jobs import run_job
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.progress import ProgressDisplay
from agent_runtime.cli.run import show_request
from agent_runtime.cli.signals import INTERRUPTED
from agent_runtime.cli.terminal import say
from agent_runtime.environments.base import overrides
from agent_runtime.errors import UsageError
from agent_runtime.runs.batch import Batch
from agent_runtime.runs.batch_options import BatchOptions, ReadingOptions, SamplingOptions
from agent_runtime.runs.task_input import TaskInput
from agent_runtime.support.score_bounds import BoundsFlag
from agent_runtime.tasks.fields import TASK_FIELDS


@Parameter(name="*", group=Group("Tasks", sort_key=-1))
@dataclass(frozen=True, kw_only=True, eq=False)
class ReadingFlags(ReadingOptions):
    prompt_field: str | None = None
    """The field that holds the prompt, if it is not called prompt, question, query or input."""
    target_field: str | None = None
    """The field that holds the right answer, if it is not called target or answer."""
    id_field: str | None = None
    """The field that holds the task's id, if it is not called id."""
    model_field: str | None = None
    """The field that names the model for each task, in place of --model."""
    metadata_field: list[str] | None = None
    """Keep this field as metadata, although its name, such as model or choices, has a meaning in a
    task. You can give several."""

    def fields(self) -> dict[str, str | None]:
        fields: dict[str, str | None] = {name.lower(): None for name in self.metadata_field or ()}
        for name in fields.keys() - TASK_FIELDS:
            choices = ", ".join(TASK_FIELDS)
            raise UsageError(f"--metadata-field takes one of {choices}, not {name!r}")
        named = {
            "prompt": self.prompt_field,
            "target": self.target_field,
            "id": self.id_field,
            "model": self.model_field,
        }
        return fields | {field: name for field, name in named.items() if name}


@Parameter(name="*", group=Group("Sampling episodes", sort_key=0.7))
@dataclass(frozen=True, kw_only=True, eq=False)
class SamplingFlags(SamplingOptions):
    resend_job: list[str] | None = None
    min_score: BoundsFlag = None  # type: ignore[assignment]


def batch(
    tasks: Path,
    /,
    *,
    out: Path,
    dry_run: bool = False,
    reading: ReadingFlags = ReadingFlags(),
    sampling: SamplingFlags = SamplingFlags(),
    running: RunningFlags = RunningFlags(),
    scoring: ScoreFlags = ScoreFlags(),
    model: ModelFlags = ModelFlags(),
    loop: AgentFlags = AgentFlags(),
) -> int:
    """Run many episodes, storing every step. The same command again resumes.

    Args:
        tasks: A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file, or a .txt file with a prompt on
            each line, also with .gz; or a folder of YAML or TOML scenarios.
        out: The folder in which the run is stored. If it holds a run, that run is resumed.
        dry_run: Print the first task's request, and neither send nor store anything.
    """
    if out.suffix.lower() in (".jsonl", ".json", ".csv") and not out.exists():
        raise UsageError(
            f"--out names the run's folder, and {out} looks like a file; "
            "for lines, add --jsonl FILE"
        )
    display = ProgressDisplay(quiet=model.quiet)
    options = BatchOptions(
        out=out,
        fields=reading.fields(),
        **ReadingOptions.taken_from(reading).as_dict(),
        **sampling.as_dict(),
        **running.options(model, scoring, display),
    )
    source = TaskInput(tasks, options)
    agent = loop.build(model)
    with contextlib.closing(Batch(agent, source, options, options)) as job:
        if dry_run:
            return _show_first_request(job, source)
        again = None if options.replay else "the same command again"
        status = run_job(job, out, display, again=again)
        if status != INTERRUPTED:
            _say_what_counts(job, tasks, is_whole_file=not options.limit)
        return status


def _show_first_request(job: Batch, source: TaskInput) -> int:
    task = source.first_task(job.agents.agent)
    settings, params = job.agents.for_task(task)
    prompt = task.get("messages") or task.get("prompt")
    if prompt is None:
        raise UsageError("the first request cannot be shown, as the environment writes its prompt")
    if settings.environment and overrides(settings.environment.kind, "start"):
        say("The environment is not started, so what `start` adds is not shown.", "yellow")
    return show_request(settings, prompt, job.agents.attachments(task), **params)


def _say_what_counts(job: Batch, tasks: Path, *, is_whole_file: bool) -> None:
    environment = job.agents.agent.environment
    users = environment.user_model if environment else None
    if named := [name for name in job.agents.models if name != users]:
        say(f"Tasks named models of their own: {', '.join(named):.300}.", "yellow")
    if job.tasks.retired:
        say(
            f"Tasks that have left {tasks}: {job.tasks.retired:,}. They no longer count. "
            "Their episodes are kept, and count again if they return.",
            "yellow",
        )
    others = job.earlier_tasks() if is_whole_file else 0
    if others:
        say(f"The run also counts tasks that did not come from {tasks}: {others:,}.", "yellow")
