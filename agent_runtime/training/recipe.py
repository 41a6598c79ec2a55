"""All that an export is asked for, from flags or keywords, a TOML file or a provenance file."""

import json
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from agent_runtime.errors import OptionError, UsageError
from agent_runtime.messages import Json
from agent_runtime.support.declared_options import CHECKED_LATER, Count, Options
from agent_runtime.support.options import as_path, check_keys, without_none
from agent_runtime.training.files import file_path
from agent_runtime.training.formats import FormatName
from agent_runtime.training.options import FUNCTION_OPTIONS, IN_PYTHON, ExportOptions, PathLike
from agent_runtime.training.sources import Runs, named_runs, renamed_as

_PATH_OPTIONS = ("decontaminate", "tokenizer", "chat_template")


@dataclass(frozen=True, kw_only=True, eq=False)
class Output(Options):
    """What is written, and where."""

    format: Annotated[FormatName, CHECKED_LATER] = "episodes"
    """What a row holds. The default, `episodes`, is the whole record of an episode."""

    out: Annotated[PathLike | None, CHECKED_LATER] = None
    """The file to write. A report and a list of what was left out go beside it. Without it, the
    command prints the rows."""

    card: bool = False
    """Also write a data set card, README.md, with which `datasets` loads the folder."""

    dry_run: bool = False
    """Give the counts and statistics, and write nothing."""

    workers: Count = 1
    """Make the rows in this many processes. The files are the same as from one process."""

    recipe: Annotated[PathLike | None, CHECKED_LATER] = None
    """A TOML file with the runs and any of these options, or an export's provenance file."""


class Recipe(Struct, frozen=True, kw_only=True):
    runs: dict[str, Path]
    options: ExportOptions
    format: str
    out: Path | None
    card: bool
    dry_run: bool
    workers: int
    earlier: Json | None  # the report of the export that this one must come out the same as


def read_recipe(runs: Runs | None, given: Json) -> Recipe:
    """What is `given` beats what its recipe's file says."""
    given = without_none(given)
    settings: Json = {}
    earlier = None
    if "recipe" in given:
        file = as_path(given.pop("recipe"), "recipe")
        settings, earlier = _read_file(file)
        python_only = {name for name in FUNCTION_OPTIONS if IN_PYTHON in str(settings.get(name))}
        if missing := sorted(python_only - given.keys()):
            raise UsageError(
                f"{file}: its {missing[0]} was a function in a Python program; give it again"
            )
        if given.keys() - {"out", "card", "workers", *python_only}:
            earlier = None  # other rows are asked for
    own_runs = settings.pop("runs", None)
    if runs is None and own_runs is None:
        raise UsageError("name a run's folder, or a recipe that has `runs`")
    named = own_runs if runs is None else named_runs(runs)
    settings |= given
    output = Output(**{name: settings.pop(name) for name in Output.names() if name in settings})
    if output.card and output.out is None and not output.dry_run:
        raise OptionError("card", "needs --out")
    return Recipe(
        runs=renamed_as(own_runs, named) if earlier and own_runs and runs is not None else named,
        options=ExportOptions(**settings),
        format=output.format,
        out=None if output.out is None else file_path(output.out),
        card=output.card,
        dry_run=output.dry_run,
        workers=output.workers,
        earlier=earlier,
    )


def _read_file(file: Path) -> tuple[Json, Json | None]:
    """The settings with their paths made to start here, and the report if the file is one."""
    report = None
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
        if text.lstrip().startswith("{"):
            report = msgspec.json.decode(text, type=Json)
            if not isinstance(report.get("recipe"), dict):
                raise UsageError("it holds no recipe; the provenance file of a later export would")
        settings: Json = dict(report["recipe"]) if report else tomllib.loads(text)
        _check_names(settings, is_written_by_hand=report is None)
        if "runs" in settings:
            settings["runs"] = named_runs(settings["runs"], file.parent)
        if isinstance(settings.get("out"), str):
            settings["out"] = os.path.join(file.parent, os.path.expanduser(settings["out"]))
        return with_paths(settings, lambda path: _from_folder(file.parent, path)), report
    except OSError as error:
        raise UsageError(f"cannot read the recipe {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: {error}") from None


def _check_names(settings: Json, *, is_written_by_hand: bool) -> None:
    known = {"runs", *Output.names(), *ExportOptions.names()} - {"recipe"}
    check_keys(settings, known, "the recipe")
    for table in ("runs", "cap", "weight"):
        inside = settings.get(table)
        if is_written_by_hand and isinstance(inside, dict) and (stray := inside.keys() & known):
            raise UsageError(f"{min(stray)} stands under [{table}]; move it above the first table")


def _from_folder(folder: Path, path: str) -> str:
    """A tokenizer or a template that is no file there may be a Hugging Face name."""
    joined = os.path.join(folder, os.path.expanduser(path))
    is_name = not os.path.exists(joined) and not Path(path).suffix[1:].isalpha()
    return path if is_name else joined


def with_paths(settings: Mapping[str, Any], move: Callable[[str], str]) -> Json:
    """The settings with each file that an option names put through `move`."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [moved(name, item) for item in value]
        if not isinstance(value, str):
            return value
        if name in _PATH_OPTIONS:
            return move(value)
        file, _, function = value.rpartition(":")
        if name in FUNCTION_OPTIONS and file.lower().endswith(".py"):
            return f"{move(file)}:{function}"
        return value

    return {name: moved(name, value) for name, value in settings.items()}
