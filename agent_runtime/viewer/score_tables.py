"""A report's scores, labels and criteria as tables, whose lines lead to their episodes."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from agent_runtime.evals import figures
from agent_runtime.evals.criteria import CriteriaReport
from agent_runtime.evals.figures import estimate_cells, mean_text
from agent_runtime.evals.labels import LabelReport
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.evals.reports import ScoreReport
from agent_runtime.evals.statistics import Estimate
from agent_runtime.messages import Json
from agent_runtime.support.phrases import counted
from agent_runtime.viewer.histograms import field_of

MAX_GROUPS = 200
MAX_ERROR_CHARS = 300


class Line(Struct):
    """`estimate` is drawn beside the cells. `filters` are the table's, for the line's episodes."""

    label: str
    cells: list[str]
    estimate: Estimate | None
    filters: Json | None = None


class Table(Struct):
    header: list[str]
    lines: list[Line]
    note: str = ""


class Link(Struct):
    text: str
    filters: Json | None


def in_sample(outcomes: Outcomes, where: str = "", **filters: Any) -> Json:
    """The table's filters, narrowed to the rollouts that scores are about."""
    conditions = [where] if where else []
    if outcomes.sample != outcomes.counts:
        start, stop = outcomes.rollouts.start, outcomes.rollouts.stop
        conditions.append(f"rollout >= {start}" if outcomes.is_fork else f"rollout < {stop}")
    return filters | {"where": " and ".join(conditions)}


def of_score(
    outcomes: Outcomes, name: str, score: ScoreReport, rubric: CriteriaReport | None
) -> Json:
    tables = [_means(outcomes, name, score), *_groups(score), *_criteria(rubric)]
    warnings = []
    if score.unreadable:
        where = f"{field_of('unreadable', name)} = true"
        text = figures.unreadable_text(score.unreadable)
        warnings.append(Link(text, in_sample(outcomes, where, status="finished")))
    if score.first_error:
        warnings.append(_first_error(outcomes, name, score.first_error))
    return {
        "tables": [table for table in tables if table.lines],
        "missing": [*_missing(outcomes, name, score)],
        "warnings": warnings,
    }


def _means(outcomes: Outcomes, name: str, score: ScoreReport) -> Table:
    def line(label: str, estimate: Estimate | None, filters: Json | None = None) -> Line:
        return Line(label, estimate_cells(estimate), estimate, filters)

    lines = [line(name, score.scored, {"sort": f"score:{name}"})]
    if score.missing:
        lines.append(line(f"missing as {score.missing_as:g}", score.with_missing))
    if outcomes.sample.fallback:
        fallbacks = in_sample(outcomes, status="fallback")
        lines.append(line("with a fallback's turns", score.fallback, fallbacks))
    for rate in score.pass_rates:
        if rate.k > 1 or mean_text(rate.any) != mean_text(score.scored):
            lines.append(line(f"pass@{rate.k}", rate.any))
        if rate.k > 1:
            lines.append(line(f"pass^{rate.k}", rate.all))
    return Table(["", "Mean", "95% interval", "Tasks"], lines)


def _missing(outcomes: Outcomes, name: str, score: ScoreReport) -> Iterator[Link]:
    for cause, count in figures.missing_causes(outcomes.sample, score).items():
        filters: Json | None = in_sample(outcomes, status=cause)
        if cause in ("errors", "unscored"):
            verdict = "failed" if cause == "errors" else "unscored"
            filters = in_sample(outcomes, status="finished", scorer=name, verdict=verdict)
        if count:
            text = f"{count:,} {figures.CAUSES[cause]}"
            yield Link(text, None if cause == "not_begun" else filters)


def _groups(score: ScoreReport) -> Iterator[Table]:
    extra = [f"Missing as {score.missing_as:g}"] if score.missing else []
    for field in dict.fromkeys(group.field for group in score.groups):
        lines = [
            Line(
                group.value,
                [
                    *estimate_cells(group.scored),
                    f"{group.episodes:,}",
                    *(mean_text(group.with_missing) for _ in extra),
                ],
                group.scored,
            )
            for group in score.groups
            if group.field == field
        ]
        yield _capped([f"By {field}", "Mean", "95% interval", "Tasks", "Episodes", *extra], lines)


def _criteria(rubric: CriteriaReport | None) -> Iterator[Table]:
    if rubric is None:
        return
    yield _capped(
        ["By group of criteria", "Mean", "95% interval", "Tasks", "Episodes"],
        [
            Line(each.group, [*estimate_cells(each.scored), f"{each.episodes:,}"], each.scored)
            for each in rubric.groups
        ],
    )
    yield _capped(
        ["Criterion", "Met", "95% interval", "Tasks", "Episodes", "Weight"],
        [
            Line(
                each.criterion,
                [*estimate_cells(each.met), f"{each.episodes:,}", f"{each.weight:+g}"],
                each.met,
            )
            for each in rubric.criteria
        ],
    )


def of_labels(outcomes: Outcomes, name: str, report: LabelReport) -> Json:
    lines = [
        Line(
            count.label,
            [*estimate_cells(count.share)[:2], f"{count.episodes:,}"],
            count.share,
            in_sample(outcomes, status="finished", scorer=name, verdict="label", label=count.label),
        )
        for count in report.counts
    ]
    table = _capped([name, "Share", "95% interval", "Episodes"], lines)
    if report.labelled < report.finished:
        labelled = counted(report.labelled, "labelled episode")
        table.note += f"The shares are of the {labelled}, out of {report.finished:,} finished."
    warnings = [_first_error(outcomes, name, report.first_error)] if report.first_error else []
    return {"tables": [table], "missing": [], "warnings": warnings}


def _first_error(outcomes: Outcomes, name: str, error: str) -> Link:
    filters = in_sample(outcomes, status="finished", scorer=name, verdict="failed")
    return Link(f"The scorer's first error: {error[:MAX_ERROR_CHARS]}", filters)


def _capped(header: list[str], lines: list[Line]) -> Table:
    if len(lines) <= MAX_GROUPS:
        return Table(header, lines)
    note = f"These are {MAX_GROUPS} of {len(lines):,}. `report --format csv` lists all. "
    return Table(header, lines[:MAX_GROUPS], note)
