"""What the adapters share."""

import atexit
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.models.tokens.function import FunctionModel, Generate
from agent_runtime.training.rollouts import Rollout

WHOLE_TASK = "agent_runtime_task"  # the column in which an exported table has each task, as JSON


def policy_of(
    generate: Generate, tokenizer: Any, variables: Mapping[str, Any], **options: Any
) -> FunctionModel:
    """A model with a trainer's transformers tokenizer, and that template's `variables`."""
    source = tokenizer.name_or_path
    given = {"tokenizer": source, "name": source}
    if variables:
        given["extra_body"] = {"chat_template_kwargs": dict(variables)}
    if isinstance(tokenizer.chat_template, str):  # a trainer may have replaced the model's own
        given["chat_template"] = _as_file(tokenizer.chat_template)
    return FunctionModel(generate, **given | options)


def _as_file(template: str) -> Path:
    folder = tempfile.mkdtemp(prefix="template-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    file = Path(folder, "chat_template.jinja")
    file.write_text(template, encoding="utf-8")
    return file


def check_options(options: Mapping[str, Any]) -> None:
    """The adapter says what is sampled, and a second call would resume the run in `out`."""
    if refused := sorted(options.keys() & {"out", "limit", "rollouts"}):
        raise UsageError(
            f"a trainer's adapter does not take {refused[0]}=, since the trainer decides what is "
            "sampled in each step"
        )


def check_scored(rollout: Rollout) -> None:
    if rollout.error is None and rollout.reward is None:
        raise UsageError("nothing scores the episodes: give the environment a score, or use score=")


def why_left_out(rollout: Rollout) -> str:
    task = rollout.episode.task or {}
    return f"a rollout of task {task.get('id')!r} is left out of its group: {rollout.error!r}"
