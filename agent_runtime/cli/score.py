"""`agent-runtime score`."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from agent_runtime.cli.batch_flags import ScoreFlags
from agent_runtime.cli.jobs import run_job
from agent_runtime.cli.model_flags import NOT_OFFERED, ModelFlags
from agent_runtime.cli.progress import ProgressDisplay
from agent_runtime.cli.selection_flags import SelectionFlags
from agent_runtime.cli.signals import INTERRUPTED
from agent_runtime.cli.tables import one_line
from agent_runtime.cli.terminal import say
from agent_runtime.errors import UsageError
from agent_runtime.runs.batch_options import RescoringOptions, ScoreOptions
from agent_runtime.runs.rescoring import ScoreJob


@Parameter(name="*", group=Group("Running", sort_key=0))
@dataclass(frozen=True, kw_only=True, eq=False)
class RescoringFlags(SelectionFlags, RescoringOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class JudgeModelFlags(ModelFlags):
    """A judge has no tools and no fallback, and only its verdict is kept."""

    fallback: Annotated[list[str] | None, NOT_OFFERED] = None
    dialect: Annotated[str | None, NOT_OFFERED] = None
    tool_choice: Annotated[str | None, NOT_OFFERED] = None
    record_tokens: Annotated[bool | None, NOT_OFFERED] = None
    record_raw: Annotated[bool | None, NOT_OFFERED] = None
    tokenizer: Annotated[str | None, NOT_OFFERED] = None
    max_sequence_tokens: Annotated[str | None, NOT_OFFERED] = None


def score(
    folder: Path,
    /,
    *,
    running: RescoringFlags = RescoringFlags(),
    scoring: ScoreFlags = ScoreFlags(),
    model: JudgeModelFlags = JudgeModelFlags(),
) -> int:
    """Score a stored run, without calling the agent again. The model's flags are for the judge.

    Args:
        folder: The run's folder.
    """
    if not scoring.score:
        raise UsageError("choose a scorer, as in --score exact")
    if scoring.judge_model and model.model:
        raise UsageError(
            "here the model's flags are the judge's, so give either --model or --judge-model"
        )
    for_the_judge: dict[str, Any] = {
        "model": scoring.judge_model or model.model,
        "base_url": scoring.judge_base_url or model.base_url,
    }
    judge = replace(model, **for_the_judge)
    scorers = scoring.build(model.config, judge.build if judge.model or model.config else None)
    display = ProgressDisplay(quiet=model.quiet)
    options = ScoreOptions(**running.as_dict(), on_progress=display.show)
    with contextlib.closing(ScoreJob(folder, scorers, options)) as job:
        again = "it again without --rescore" if running.rescore else "the same command again"
        status = run_job(job, folder, display, again=again, runs_episodes=False)
    if status != INTERRUPTED and not model.quiet:
        _say_what_was_chosen(job)
    return status


def _say_what_was_chosen(job: ScoreJob) -> None:
    if job.scope.is_narrowed:
        say(f"Chosen: {len(job.scope.episodes):,} of {job.scope.finished:,} finished episodes.")
    for name, labels in job.proposed.items():
        say(f"The labels that {name!r} proposed. To change them, save them in a file for --labels:")
        for label, meaning in labels.items():
            say(one_line(f"{label}: {meaning}"))
