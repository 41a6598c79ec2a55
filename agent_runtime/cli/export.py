"""`agent-runtime export`."""

import contextlib
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Group, Parameter

from agent_runtime.cli.flags import Flags
from agent_runtime.cli.terminal import emit_json, say, write_line
from agent_runtime.episodes.steps import Status
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.support.score_bounds import BoundsFlag
from agent_runtime.training.exporter import Exporter
from agent_runtime.training.files import JSON_LINES
from agent_runtime.training.formats import FormatName
from agent_runtime.training.formats.base import ExportFormat
from agent_runtime.training.options import (
    Contents,
    Mixing,
    Overlap,
    Rendering,
    Selection,
    Validation,
)
from agent_runtime.training.recipe import Output, read_recipe
from agent_runtime.training.summary import summary

REFUSALS_SHOWN = 10  # where a file lists them all


# These classes say only how an option is typed, where that differs from Python.


@Parameter(name="*", group=Group("Choosing episodes", sort_key=1), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class ChoiceFlags(Flags, Selection):
    status: list[Status] | None = None
    min_score: BoundsFlag = None  # type: ignore[assignment]
    max_score: BoundsFlag = None  # type: ignore[assignment]
    where: list[str] | None = None
    filter: list[str] | None = None


@Parameter(name="*", group=Group("Duplicates and benchmarks", sort_key=2), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class OverlapFlags(Flags, Overlap):
    decontaminate: list[str] | None = None


@Parameter(name="*", group=Group("Validation", sort_key=3), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class ValidationFlags(Flags, Validation):
    pass


@Parameter(name="*", group=Group("What the rows hold", sort_key=4), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class ContentsFlags(Flags, Contents):
    mask: list[str] | None = None
    rewrite: list[str] | None = None
    first_turn: Annotated[bool, Parameter(negative="--no-first-turn")] = True


@Parameter(name="*", group=Group("The student", sort_key=5), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class RenderingFlags(Flags, Rendering):
    tokenizer: str | None = None
    chat_template: Annotated[str | None, Parameter(alias="--template")] = None
    chat_template_kwargs: str | None = None


@Parameter(name="*", group=Group("Mixing runs", sort_key=6), show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class MixingFlags(Flags, Mixing):
    cap: list[str] | None = None  # type: ignore[assignment]
    weight: list[str] | None = None  # type: ignore[assignment]
    column: list[str] | None = None


@Parameter(name="*", show_default=False)
@dataclass(frozen=True, kw_only=True, eq=False)
class OutputFlags(Flags, Output):
    format: FormatName = "episodes"
    out: str | None = None
    recipe: str | None = None


def export(
    *runs: str,
    output: OutputFlags = OutputFlags(),
    json: bool = False,
    quiet: bool = False,
    rendering: RenderingFlags = RenderingFlags(),
    selection: ChoiceFlags = ChoiceFlags(),
    overlap: OverlapFlags = OverlapFlags(),
    validation: ValidationFlags = ValidationFlags(),
    contents: ContentsFlags = ContentsFlags(),
    mixing: MixingFlags = MixingFlags(),
) -> int:
    """Write runs as records, as training data or as tasks. A run may still be going.

    Args:
        runs: Each run's folder, or NAME=FOLDER to give it a name.
        json: Print the report as JSON. It needs --out or --dry-run.
        quiet: Print no counts, only the episodes that were refused.
    """
    groups = (output, selection, overlap, validation, contents, rendering, mixing)
    given = {name: value for group in groups for name, value in group.given().items()}
    recipe = read_recipe(runs or None, given)
    print_row = _row_printer()
    with contextlib.redirect_stdout(sys.stderr):  # what a user's function prints is no row
        exporter = Exporter(recipe, _refusal_printer(is_brief=recipe.dry_run or bool(recipe.out)))
        if recipe.dry_run:
            report = exporter.dry_run()
        elif recipe.out:
            report = exporter.to_file(recipe.out)
        else:
            _check_fits_stdout(exporter.format, json)
            report = exporter.to_stream(print_row)
    if json:
        emit_json(report, indent=2)
    elif not quiet:
        say("\n".join(_summary(report, exporter.published)))
    if exporter.came_to_nothing:
        causes = ("error: no episode was kept", exporter.format.hint_if_empty())
        say("; ".join(filter(None, causes)), "red")
        return 1
    for split, count in report["rows"].items():
        if report["kept"] and not count:
            remedy = "change --validation or --validation-seed"
            say(f"warning: no task fell to {split}; {remedy}", "yellow")
    return 0


def _check_fits_stdout(format: ExportFormat, json: bool) -> None:
    if json:
        raise UsageError(
            "the rows and the report cannot both go to stdout: give --out or --dry-run"
        )
    if format.file_kind is not JSON_LINES:
        raise UsageError(f"{format.file_kind.name} cannot go to stdout: give --out")
    if format.writes_images:
        raise UsageError("images cannot go to stdout: give --out")
    if format.options.validation:
        raise UsageError("a validation split cannot go to stdout: give --out")


def _refusal_printer(*, is_brief: bool) -> Callable[[Json], None]:
    numbers = itertools.count(1)

    def refused(record: Json) -> None:
        if is_brief and next(numbers) > REFUSALS_SHOWN:
            return
        which = f"episode {record['episode']} (task {record['task']}, rollout {record['rollout']})"
        say(f"refused {which}: {record['reason']}: {record['detail']}", "yellow")

    return refused


def _row_printer() -> Callable[[Json], None]:
    stdout = sys.stdout

    def print_row(row: Json) -> None:
        """A reader that has had enough, such as `head`, ends the export."""
        with contextlib.redirect_stdout(stdout):
            write_line(msgspec.json.encode(row).decode())

    return print_row


def _summary(report: Json, files: list[Path]) -> list[str]:
    lines = summary(report)
    if report["student"]:
        lines += _about_student(report["student"])
    if files:
        *others, last = [file.name for file in files[1:]]
        lines.append(f"Wrote {files[0]}, and beside it {', '.join(others)} and {last}.")
    return lines


def _about_student(student: Json) -> list[str]:
    flags = f"--protocol {student['protocol']} --dialect {student['dialect']}"
    lines = [f"Checked for a student run with {flags}."]
    if wording := student["result_template"]:
        lines += [
            f"Under the name {student['name']}, a tool's result is shown as {wording!r}.",
            "If you will run the trained model under another name, export with --student NAME.",
        ]
    return lines
