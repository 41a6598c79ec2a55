"""`agent-runtime report`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter
from msgspec.structs import asdict, astuple

from agent_runtime.cli import label_tables
from agent_runtime.cli.gate import verdicts
from agent_runtime.cli.selection_flags import SelectionFlags
from agent_runtime.cli.tables import Block, FormatFlags, Table, one_line, show
from agent_runtime.cli.terminal import say
from agent_runtime.evals import Estimate, Report, figures
from agent_runtime.evals.figures import (
    MAX_LISTED,
    cost_text,
    estimate_cells,
    interval_text,
    mean_text,
    measure_text,
)
from agent_runtime.evals.options import ReportOptions
from agent_runtime.evals.reports import ScoreReport, report_with
from agent_runtime.messages import Usage
from agent_runtime.support.phrases import counted
from agent_runtime.support.score_bounds import BoundsFlag, read_bounds


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class ReportFlags(FormatFlags, SelectionFlags, ReportOptions):
    min_score: BoundsFlag = None  # type: ignore[assignment]  # the parser is given texts

    known_labels: Path | None = None

    fail_under: BoundsFlag = None
    """Exit with 1 if the mean of any score is under this number. Write `NAME=NUMBER` to check one
    score. An episode without a score counts as 0.
    """


_DEFAULTS = ReportFlags()


def report(folder: Path, /, *, flags: ReportFlags = _DEFAULTS) -> int:
    """Summarise a run: its scores with 95% intervals, its labels, its tokens and its cost.

    The run may still be going.

    Args:
        folder: The run's folder.
    """
    result = report_with(folder, flags)
    gate = verdicts(result, read_bounds(flags.fail_under, "fail_under"))
    blocks = [*_blocks(result)]
    if flags.chosen_format == "markdown":  # a CI summary does not show stderr
        blocks.insert(0, [verdict.text for verdict in gate])
    show(flags.chosen_format, result, blocks, _rows(result))
    for verdict in gate:
        say(one_line(verdict.text), "green" if verdict.passed else "red")
    return 0 if all(verdict.passed for verdict in gate) else 1


def _blocks(result: Report) -> Iterator[Block]:
    yield [
        figures.run_text(result.run, result.models),
        *figures.selection_lines(result.selection),
        f"{counted(result.tasks, 'task')}, {figures.counts_text(result.episodes)}",
    ]
    suffix = " (selection)" if result.selection else ""
    scores = [(name + suffix, score) for name, score in result.scores.items()]
    rows = [row for name, score in scores for row in _score_rows(result, name, score)]
    rows += [
        [f"{name} (whole run)", *estimate_cells(score.whole_run), ""]
        for name, score in result.scores.items()
        if score.whole_run
    ]
    yield Table(["score", "mean", "95% interval", "tasks", "episodes"], rows)
    yield [f"{name}: {note}" for name, score in scores for note in _score_notes(result, score)]
    if not (scores or result.labels):
        yield ["No scores. To add them: agent-runtime score"]
    for name, score in scores:
        yield from _details(name, score)
    yield from label_tables.blocks(result)
    yield _measures(result)
    yield [f"{title}: {text}" for title, text in _totals(result).items() if text]


def _score_rows(result: Report, name: str, score: ScoreReport) -> Iterator[list[str]]:
    sample = result.sample
    yield [name, *estimate_cells(score.scored), f"{sample.total - score.missing:,}"]
    if score.missing:
        label = f"{name}, missing as {score.missing_as:g}"
        yield [label, *estimate_cells(score.with_missing), f"{sample.total:,}"]
    if sample.fallback:
        yield [
            f"{name}, with a fallback's turns",
            *estimate_cells(score.fallback),
            f"{sample.fallback:,}",
        ]


def _score_notes(result: Report, score: ScoreReport) -> Iterator[str]:
    if score.missing:
        yield figures.missing_text(result.sample, score)
    if score.unreadable:
        yield figures.unreadable_text(score.unreadable)
    if score.first_error:
        yield f"the scorer's first error: {score.first_error:.300}"


def _measures(result: Report) -> Table:
    rows = []
    for name, spread in result.measures.items():
        if result.tools_called or not name.startswith("tool_"):
            values = spread.mean, spread.median, spread.p95, spread.max, spread.total
            cells = [measure_text(name, value) for value in values]
            rows.append([name.replace("_", " "), *cells, f"{spread.episodes:,}"])
    return Table(["finished episodes", "mean", "median", "p95", "max", "total", "known for"], rows)


def _details(name: str, score: ScoreReport) -> Iterator[Block]:
    yield Table(
        [name, "pass@k", "95% interval", "pass^k", "95% interval", "tasks"],
        [
            [f"k = {rate.k}", *estimate_cells(rate.any)[:2], *estimate_cells(rate.all)]
            for rate in score.pass_rates
        ],
    )
    yield from _choices(name, score)
    extra = [f"missing as {score.missing_as:g}"] if score.missing else []
    for field in dict.fromkeys(group.field for group in score.groups):
        rows = [
            [
                group.value,
                *estimate_cells(group.scored),
                f"{group.episodes:,}",
                *(mean_text(group.with_missing) for _ in extra),
            ]
            for group in score.groups
            if group.field == field
        ]
        yield Table(
            [f"{name} by {field}", "mean", "95% interval", "tasks", "episodes", *extra], rows
        )


def _choices(name: str, score: ScoreReport) -> Iterator[Block]:
    for (method, by), group in itertools.groupby(
        score.choices, lambda each: (each.method, each.by)
    ):
        choices = list(group)
        rows = [
            [
                f"k = {choice.k}",
                *estimate_cells(choice.score)[:2],
                mean_text(choice.gain, "+"),
                interval_text(choice.gain, "+"),
                f"{choice.score.tasks:,}",
            ]
            for choice in choices
        ]
        title = f"{name}, {'majority vote' if method == 'vote' else 'best of k'} by {by}"
        yield Table([title, "mean", "95% interval", "gain", "95% interval", "tasks"], rows)
        if left_out := choices[0].left_out:
            yield [f"This leaves out {counted(left_out, 'episode')} without a verdict from {by}."]


def _totals(result: Report) -> dict[str, str]:
    usage = result.usage
    user = result.user_usage
    estimated = result.estimated_costs
    users_tokens = {"in": user.input_tokens or 0, "out": user.output_tokens or 0}
    tokens = {
        "in": usage.input_tokens,
        "of them cached": usage.cached_tokens,
        "out": usage.output_tokens,
    }
    costs = [
        ("the agent", usage.cost),
        ("the user", user.cost),
        *((f"scoring {name}", score.cost) for name, score in result.scores.items()),
        *(
            (f"the labels of {name}", labels.cost)
            for name, labels in result.labels.items()
            if name not in result.scores
        ),
    ]
    return {
        "Stop reasons": _commonest(result.stop_reasons),
        "Episodes that called": _commonest(result.tools_called),
        "Tokens spent": figures.parts_text({name: count or 0 for name, count in tokens.items()}),
        "Tokens of the user": figures.parts_text(users_tokens),
        "Prompt cache": _cache_text(usage),
        "Provider's web searches": f"{usage.web_searches:,}" if usage.web_searches else "",
        "Cost": ", ".join(
            f"{cost_text(cost)} for {name}" for name, cost in costs if cost is not None
        ),
        "Episodes whose cost is only an estimate": f"{estimated:,}" if estimated else "",
    }


def _cache_text(usage: Usage) -> str:
    if not (usage.input_tokens and (usage.cached_tokens or usage.cache_write_tokens)):
        return ""
    share = f"{(usage.cached_tokens or 0) / usage.input_tokens:.1%} of the input was read from it"
    if usage.cache_savings is None:
        return share
    if usage.cache_savings < 0:
        return (
            f"{share}, and writing to it cost {cost_text(-usage.cache_savings)} more than it saved"
        )
    return f"{share}, which saved {cost_text(usage.cache_savings)}"


def _commonest(counts: dict[str, int]) -> str:
    shown = ", ".join(f"{name:.60} {count:,}" for name, count in [*counts.items()][:MAX_LISTED])
    more = len(counts) - MAX_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def _rows(result: Report) -> Iterator[Sequence[object]]:
    """One figure a row, for a pivot table."""
    yield "section", "name", "statistic", "field", "group", "value", "low", "high", "tasks"
    section = "selected_score" if result.selection else "score"
    for name, score in result.scores.items():
        if score.whole_run:
            yield "score", name, "scored", "", "", *astuple(score.whole_run)
        for *labels, found in _estimates(score):
            if found:
                yield section, name, *labels, *astuple(found)
        for group in score.groups:
            yield section, name, "episodes", group.field, group.value, group.episodes, *[None] * 3
        for kind in ("missing", "unscored", "errors", "unreadable", "cost"):
            yield _plain_row(section, name, kind, getattr(score, kind))
    for removed in result.selection.removed if result.selection else ():
        yield _plain_row("selection", removed.by, "removed", removed.episodes)
    yield from label_tables.rows(result)
    for name, spread in result.measures.items():
        for kind, value in asdict(spread).items():
            yield _plain_row("measure", name, kind, value)
    totals = {
        "episodes": asdict(result.episodes),
        "sample": asdict(result.sample),
        "usage": asdict(result.usage) | {"estimated_costs": result.estimated_costs},
        "user_usage": asdict(result.user_usage),
        "stop_reason": result.stop_reasons,
        "tool": result.tools_called,
    }
    for section, counts in totals.items():
        for name, count in counts.items():
            yield _plain_row(section, name, "total", count)


def _estimates(score: ScoreReport) -> Iterator[tuple[str, str, str, Estimate | None]]:
    """Each with its statistic, field and group."""
    yield "scored", "", "", score.scored
    yield "with_missing", "", "", score.with_missing
    yield "fallback", "", "", score.fallback
    for rate in score.pass_rates:
        yield f"pass@{rate.k}", "", "", rate.any
        yield f"pass^{rate.k}", "", "", rate.all
    for choice in score.choices:
        yield f"{choice.method}@{choice.k}", "by", choice.by, choice.score
        yield f"{choice.method}@{choice.k}_gain", "by", choice.by, choice.gain
    for group in score.groups:
        yield "scored", group.field, group.value, group.scored
        yield "with_missing", group.field, group.value, group.with_missing


def _plain_row(section: str, name: str, statistic: str, value: object) -> Sequence[object]:
    return section, name, statistic, "", "", value, None, None, None
