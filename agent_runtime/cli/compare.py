"""`agent-runtime compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter
from msgspec.structs import astuple

from agent_runtime.cli import run_table
from agent_runtime.cli.selection_flags import SelectionFlags
from agent_runtime.cli.tables import MAX_CELL, Block, FormatFlags, Table, show
from agent_runtime.evals import figures
from agent_runtime.evals.comparisons import Comparison, Difference, ScoreComparison, compare_with
from agent_runtime.evals.figures import (
    mean_text,
    measure_text,
    p_text,
    score_text,
)
from agent_runtime.evals.many_runs import compare_many_with, is_folder_of_runs
from agent_runtime.evals.options import CompareOptions
from agent_runtime.evals.statistics import rounded
from agent_runtime.support.declared_options import CountFromZero


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class CompareFlags(FormatFlags, SelectionFlags, CompareOptions):
    flips: CountFromZero = 5
    """List this many of the tasks that rose, and of the tasks that fell. JSON and CSV list all."""


_DEFAULTS = CompareFlags()


def compare(a: Path, /, *others: Path, flags: CompareFlags = _DEFAULTS) -> None:
    """Compare runs on the tasks that they share: B minus A, with a 95% interval and a test.

    More than two runs, or a folder of runs, give one table with a column for each.

    Args:
        a: The baseline run's folder, or a folder of runs.
        others: The other runs' folders.
    """
    folders = [a, *others]
    if len(folders) != 2 or any(map(is_folder_of_runs, folders)):
        table = compare_many_with(folders, flags)
        show(flags.chosen_format, table, run_table.blocks(table), run_table.rows(table))
        return
    result = compare_with(a, others[0], flags)
    show(flags.chosen_format, result, _blocks(result, flags.flips), _rows(result))


def _blocks(result: Comparison, flips: int) -> Iterator[Block]:
    suffix = " (selection)" if result.selection else ""
    scores = [(name + suffix, score) for name, score in result.scores.items()]
    yield _heading(result)
    rows = [row for name, score in scores for row in _score_rows(name, score)]
    yield Table(["score", *figures.DIFFERENCE_COLUMNS], rows)
    yield [f"{name}: {figures.verdict_text(score)}" for name, score in scores]
    if not scores:
        yield ["The runs have no score in common. To add one: agent-runtime score"]
    for name, score in scores:
        yield from _groups(name, score)
        yield _flips(name, score, flips)
    rows = [
        [name.replace("_", " "), measure_text(name, a), measure_text(name, b)]
        for name, (a, b) in result.measures.items()
    ]
    yield Table(["mean of an episode", "A", "B"], rows)
    if result.config_changes:
        yield ["The configurations differ (A -> B):", *result.config_changes]
    else:
        yield ["The configurations are the same."]


def _heading(result: Comparison) -> list[str]:
    lines = []
    for index, side in enumerate("AB"):
        run = figures.run_text(result.runs[index], result.models[index])
        lines.append(f"{side}: {run}, {figures.counts_text(result.episodes[index])}")
    return [*lines, *figures.selection_lines(result.selection), figures.shared_text(result)]


def _score_rows(name: str, score: ScoreComparison) -> Iterator[list[str]]:
    yield [name, *figures.difference_cells(score.scored)]
    if any(score.missing):
        yield [
            f"{name}, missing as {score.missing_as:g}",
            *figures.difference_cells(score.with_missing),
        ]
    if any(score.fallback):
        yield [f"{name}, with a fallback's turns", *figures.fallback_cells(score)]


def _groups(name: str, score: ScoreComparison) -> Iterator[Block]:
    extra = [f"B − A, missing as {score.missing_as:g}"] if any(score.missing) else []
    for field in dict.fromkeys(group.field for group in score.groups):
        rows = [
            [
                group.value,
                *figures.difference_cells(group.scored),
                p_text(group.corrected_p_value),
                *(mean_text(group.with_missing.difference, "+") for _ in extra),
            ]
            for group in score.groups
            if group.field == field
        ]
        yield Table(
            [f"{name} by {field}", *figures.DIFFERENCE_COLUMNS, "corrected p", *extra], rows
        )
    if score.groups:
        yield ["The corrected p allows for a field's many groups, by Holm's method."]


def _flips(name: str, score: ScoreComparison, most: int) -> Table:
    rows = [
        [way, flip.task, flip.prompt[:MAX_CELL], score_text(flip.a), score_text(flip.b)]
        for way, flips in (("fell", score.fell), ("rose", score.rose))
        for flip in flips[:most]
    ]
    return Table([name, "task", "prompt", "A", "B"], rows, labels=3)


def _rows(result: Comparison) -> Iterator[Sequence[object]]:
    """The last three columns are there only with a breakdown."""
    has_groups = any(score.groups for score in result.scores.values())
    estimate = "difference", "low", "high", "tasks"
    more = ("field", "group", "corrected_p_value") if has_groups else ()
    yield "name", "statistic", "task", "a", "b", *estimate, "p_value", "prompt", *more
    prefix = "selected_" if result.selection else ""
    for row in _ungrouped_rows(result, prefix):
        yield *row, *(("", "", None) if has_groups else ())
    for name, score in result.scores.items():
        for group in score.groups:
            place = group.field, group.value
            if group.scored:
                row = _difference_row(name, f"{prefix}scored", group.scored)
                yield *row, *place, group.corrected_p_value
            yield *_difference_row(name, f"{prefix}with_missing", group.with_missing), *place, None


def _difference_row(name: str, kind: str, found: Difference) -> Sequence[object]:
    return name, kind, "", found.a.mean, found.b.mean, *astuple(found.difference), found.p_value, ""


def _ungrouped_rows(result: Comparison, prefix: str) -> Iterator[Sequence[object]]:
    for name, score in result.scores.items():
        for kind, found in (("scored", score.scored), ("with_missing", score.with_missing)):
            if found:
                yield _difference_row(name, prefix + kind, found)
        yield _plain_row(name, "missing", *score.missing)
        yield _plain_row(name, "unreadable", *score.unreadable)
        if any(score.fallback):
            a, b = (found.mean if found else None for found in score.fallback)
            yield _plain_row(name, "fallback", a, b)
        for flip in (*score.fell, *score.rose):
            change = rounded(flip.b - flip.a)
            yield name, "flip", flip.task, flip.a, flip.b, change, *[None] * 4, flip.prompt
    for name, (a, b) in result.measures.items():
        yield _plain_row(name, "measure", a, b, None if a is None or b is None else rounded(b - a))


def _plain_row(
    name: str, statistic: str, a: float | None, b: float | None, change: float | None = None
) -> Sequence[object]:
    return name, statistic, "", a, b, change, *[None] * 4, ""
