"""How `compare` shows more than two runs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from agent_runtime.cli.tables import Block, Table
from agent_runtime.evals import Estimate, figures
from agent_runtime.evals.figures import UNKNOWN, interval_text, mean_text, p_text
from agent_runtime.evals.many_runs import ComparisonTable, PairTest, ScoreRows
from agent_runtime.evals.statistics import TAIL
from agent_runtime.support.phrases import counted

MAX_PAIRS = 45  # all those of ten runs


def blocks(result: ComparisonTable) -> Iterator[Block]:
    yield _heading(result)
    names = [column.name for column in result.columns]
    suffix = " (selection)" if result.selection else ""
    scores = [(name + suffix, score) for name, score in result.scores.items()]
    rows = [row for name, score in scores for row in _score_rows(name, score)]
    yield Table(["", *names], [*rows, *_measure_rows(result)], is_stacked=True)
    if not scores:
        yield ["The runs have no score. To add one: agent-runtime score"]
    for name, score in scores:
        yield from _groups(name, score, names)
        yield from _pairs(name, score.pairs)


def _heading(result: ComparisonTable) -> list[str]:
    lines = []
    for column in result.columns:
        line = f"{column.name}: {column.run}, {figures.counts_text(column.episodes)}"
        if column.unshared_tasks:
            line += f"; {counted(column.unshared_tasks, 'task')} not in every run"
        lines.append(line)
    lines += figures.selection_lines(result.selection)
    lines.append(counted(result.shared_tasks, "shared task"))
    if result.columns[0].settings:
        lines.append(f"The settings that differ: {', '.join(result.columns[0].settings)}")
    return lines


def _score_rows(name: str, score: ScoreRows) -> Iterator[list[str]]:
    yield [f"{name}, on {counted(_tasks(score.scored), 'task')}", *map(mean_text, score.scored)]
    yield ["95% interval", *map(interval_text, score.scored)]
    if _has_missing(score):
        yield [f"{name}, missing as {score.missing_as:g}", *map(mean_text, score.with_missing)]
        yield ["episodes without a score", *(f"{count:,}" for count in score.missing)]


def _has_missing(score: ScoreRows) -> bool:
    return any(count for count, has in zip(score.missing, score.with_missing, strict=True) if has)


def _tasks(estimates: list[Estimate | None]) -> int:
    return next((estimate.tasks for estimate in estimates if estimate), 0)


def _measure_rows(result: ComparisonTable) -> Iterator[list[str]]:
    columns = result.columns
    for name in dict.fromkeys(name for column in columns for name in column.measures):
        values = [column.measures.get(name) for column in columns]
        if any(values):
            cells = [figures.measure_text(name, value) for value in values]
            yield [f"mean {name.replace('_', ' ')}", *cells]


def _groups(name: str, score: ScoreRows, names: list[str]) -> Iterator[Table]:
    for field in dict.fromkeys(group.field for group in score.groups):
        rows = [
            [group.value, *map(_with_interval, group.scored), f"{_tasks(group.scored):,}"]
            for group in score.groups
            if group.field == field
        ]
        yield Table([f"{name} by {field}", *names, "tasks"], rows, is_stacked=True)


def _with_interval(estimate: Estimate | None) -> str:
    return f"{mean_text(estimate)} ({interval_text(estimate)})" if estimate else UNKNOWN


def _pairs(name: str, pairs: list[PairTest]) -> Iterator[Block]:
    if not pairs:
        return
    ranked = sorted(pairs, key=lambda pair: 1 if pair.p_value is None else pair.p_value)
    rows = [
        [
            pair.a,
            pair.b,
            mean_text(pair.difference, "+"),
            interval_text(pair.difference, "+"),
            p_text(pair.p_value),
            p_text(pair.corrected_p_value),
        ]
        for pair in ranked[:MAX_PAIRS]
    ]
    yield Table([f"{name}: A", "B", "B − A", "95% interval", "p", "corrected p"], rows, labels=2)
    corrected = [pair.corrected_p_value for pair in pairs if pair.corrected_p_value is not None]
    shown = sum(p < 2 * TAIL for p in corrected)
    lines = [
        f"{name}: a difference is shown for {shown:,} of {counted(len(pairs), 'pair')}, after "
        "Holm's correction for their number. The intervals are not corrected."
    ]
    if len(pairs) > MAX_PAIRS:
        lines.append(f"These are the {MAX_PAIRS} clearest pairs. JSON and CSV list all.")
    yield lines


def rows(result: ComparisonTable) -> Iterator[Sequence[object]]:
    """One figure a row, for a pivot table. A difference is `column` minus `against`."""
    place = "name", "statistic", "field", "group", "column", "run", "against"
    yield *place, "value", "low", "high", "tasks", "p_value", "corrected_p_value"
    prefix = "selected_" if result.selection else ""
    runs = {column.name: column.run for column in result.columns}
    for name, score in result.scores.items():
        parts = [("", "", score), *((group.field, group.value, group) for group in score.groups)]
        for field, value, row in parts:
            for kind, estimates in (("scored", row.scored), ("with_missing", row.with_missing)):
                for column, found in zip(runs.items(), estimates, strict=True):
                    if found:
                        figure = *astuple(found), None, None
                        yield name, prefix + kind, field, value, *column, "", *figure
        for column, count in zip(runs.items(), score.missing, strict=True):
            yield name, "missing", "", "", *column, "", count, *[None] * 5
        for pair in score.pairs:
            test = *astuple(pair.difference), pair.p_value, pair.corrected_p_value
            yield name, f"{prefix}difference", "", "", pair.b, runs[pair.b], pair.a, *test
    for each in result.columns:
        for name, mean in each.measures.items():
            yield name, "measure", "", "", each.name, each.run, "", mean, *[None] * 5
