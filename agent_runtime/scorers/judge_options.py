"""The options of a judge."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from agent_runtime.errors import OptionError, UsageError
from agent_runtime.scorers.answer_file import read_file_name
from agent_runtime.scorers.criteria_reading import read_criteria
from agent_runtime.scorers.labels import read_labels
from agent_runtime.support.declared_options import Count, ReadWith, checked_keywords
from agent_runtime.support.text_files import read_text

MAX_RUBRIC_BYTES = 2**20


def _read_rubric(rubric: object, name: str) -> str:
    if isinstance(rubric, Path):
        text = _rubric_in(rubric)
    elif isinstance(rubric, str) and not _names_a_file(rubric):
        text = rubric
    else:
        raise OptionError(
            name, f"takes the rubric's text, or its file as a Path, not {rubric!r:.80}"
        )
    if not text.strip():
        raise UsageError("the judge's rubric is empty")
    return text.strip()


def _names_a_file(text: str) -> bool:
    return bool(re.fullmatch(r"\S+\.[A-Za-z]{2,8}", text)) or os.path.isfile(text)


def _rubric_in(path: Path) -> str:
    if path.is_dir() or not path.exists():  # it may be a pipe
        raise UsageError(f"{path}: there is no such file for the rubric")
    return re.sub(r"\r\n?", "\n", read_text(path, MAX_RUBRIC_BYTES))


class JudgeOptions(TypedDict, total=False):
    rubric: Annotated[str | Path | None, ReadWith(_read_rubric)]
    """The judge's instructions, as text or as the `Path` of a file of up to 1 MiB. The default
    asks whether the answer agrees with the task's target."""

    transcript: bool
    """Show the judge the whole episode with its sub-agents' work, and not only its answer. Without
    it, an episode that has no answer gets 0 and the judge is not asked."""

    labels: Annotated[Sequence[str] | Mapping[str, str] | Path | None, ReadWith(read_labels)]
    """Give each episode one of these labels, from its transcript. Pass a list, a dict with their
    meanings, or a `Path`. There may be 200 labels, of up to 100 characters each."""

    propose_labels: Count | None
    """Propose labels from this many stored episodes, and then label with them. It works only in
    `score_run`."""

    criteria: Annotated[Sequence[Any] | Path | None, ReadWith(read_criteria)]
    """Give a verdict on each of these criteria. Pass a `Path`, or a list of texts or of dicts with
    `criterion`, `weight` and `group`. There may be 1,000."""

    criteria_field: str | None
    """Give a verdict on each of the criteria that a task has in this field, and on `criteria`."""

    answer_file: Annotated[str | None, ReadWith(read_file_name)]
    """Grade this text file or document of the episode's workspace, in place of its answer. The file
    may have up to 16 MiB."""

    context_window: Count | None
    """The judge's context window in tokens. A longer transcript is read in parts. Without it, a
    transcript is split only after the server has refused it."""

    max_message_chars: Count | None
    """Shorten each message of the transcript to this many characters, by cutting out its middle.
    Tool calls stay whole."""


def checked_options(given: JudgeOptions) -> dict[str, Any]:
    """Those that are set, with their files read."""
    checked = checked_keywords(given, JudgeOptions, "Judge")
    options: dict[str, Any] = {name: value for name, value in checked.items() if value}
    for_labels = sorted(options.keys() & {"labels", "propose_labels"})
    for_criteria = sorted(options.keys() & {"criteria", "criteria_field"})
    if len(clashing := for_labels + for_criteria[:1]) > 1:
        raise UsageError(f"a judge takes either {clashing[0]} or {clashing[1]}, not both")
    if for_labels:
        options["transcript"] = True
    if "max_message_chars" in options and "transcript" not in options:
        raise OptionError(
            "max_message_chars", "shortens the transcript, which this judge is not shown"
        )
    return options
