"""The sections of `report` on labels and on a rubric's criteria."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from agent_runtime.cli.tables import MAX_CELL, Block, Table
from agent_runtime.evals import Estimate, Report
from agent_runtime.evals.criteria import CriteriaReport
from agent_runtime.evals.figures import interval_text, mean_text, parts_text, score_text
from agent_runtime.evals.labels import Agreement, LabelExample, LabelReport
from agent_runtime.support.phrases import counted

MAX_ROWS = 50


def blocks(result: Report) -> Iterator[Block]:
    for name, criteria in result.criteria.items():
        yield from _criteria(name, criteria)
    for name, labels in result.labels.items():
        yield from _labels(name, labels)
        if labels.agreement:
            yield from _agreement(name, labels.agreement)


def _table(header: list[str], rows: list[list[str]], labels: int = 1) -> Iterator[Block]:
    yield Table(header, rows[:MAX_ROWS], labels)
    if len(rows) > MAX_ROWS:
        yield [f"and {len(rows) - MAX_ROWS:,} more, which --format csv or json lists"]


def _cells(estimate: Estimate | None) -> list[str]:
    return [mean_text(estimate), interval_text(estimate)]


def _criteria(name: str, report: CriteriaReport) -> Iterator[Block]:
    yield from _table(
        [f"{name} by group of criteria", "mean", "95% interval", "tasks", "episodes"],
        [
            [each.group, *_cells(each.scored), f"{each.scored.tasks:,}", f"{each.episodes:,}"]
            for each in report.groups
        ],
    )
    yield from _table(
        [f"{name}'s criterion", "weight", "met", "95% interval", "episodes"],
        [
            [each.criterion, f"{each.weight:+g}", *_cells(each.met), f"{each.episodes:,}"]
            for each in report.criteria
        ],
    )


def _labels(name: str, report: LabelReport) -> Iterator[Block]:
    yield from _table(
        [name, "episodes", "share", "95% interval", "examples"],
        [
            [count.label, f"{count.episodes:,}", *_cells(count.share), _ids(count.examples)]
            for count in report.counts
        ],
    )
    yield [f"{name}: {note}" for note in _notes(report)]


def _notes(report: LabelReport) -> Iterator[str]:
    if without := report.finished - report.labelled:
        causes = {"that the scorer failed on": report.errors, "unlabelled": without - report.errors}
        yield (
            f"the shares are of the {counted(report.labelled, 'labelled episode')}, "
            f"out of {report.finished:,} finished ({parts_text(causes)})"
        )
    if report.first_error:
        yield f"the scorer's first error: {report.first_error:.300}"


def _ids(examples: Sequence[LabelExample]) -> str:
    """As many as a cell holds whole."""
    ids = [example.episode for example in examples]
    while len(ids) > 1 and len(" ".join(ids)) > MAX_CELL:
        ids.pop()
    return " ".join(ids)


def _agreement(name: str, found: Agreement) -> Iterator[Block]:
    lines = ["no episode has both a label and a known one"]
    if found.share and found.baseline:
        lines = [
            f"agrees with the known label on {found.agreed:,} of {found.compared:,} episodes: "
            f"{mean_text(found.share)} ({interval_text(found.share)})",
            f"always giving the commonest known label would reach {score_text(found.baseline)}",
        ]
    if found.kappa is not None:
        lines[-1] += f"; Cohen's kappa is {score_text(found.kappa)}"
    if found.unlabelled:
        failed = f", as the scorer failed on {found.errors:,}" if found.errors else ""
        lines.append(f"known episodes without a label are left out: {found.unlabelled:,}{failed}")
    yield [f"{name}: {line}" for line in lines]
    yield from _table(
        ["known label", f"{name}'s label", "episodes", "examples"],
        [
            [pair.known, pair.given, f"{pair.episodes:,}", _ids(pair.examples)]
            for pair in found.pairs
        ],
        labels=2,
    )


def rows(result: Report) -> Iterator[Sequence[object]]:
    """In the columns of the report's other rows."""
    for name, criteria in result.criteria.items():
        for group in criteria.groups:
            yield _row("criteria", name, "scored", "group", group.group, group.scored)
        for each in criteria.criteria:
            yield _row("criteria", name, "met", "criterion", each.criterion, each.met)
    for name, labels in result.labels.items():
        for kind in ("finished", "labelled", "errors", "cost"):
            yield _row("label", name, kind, "", "", getattr(labels, kind))
        for count in labels.counts:
            yield _row("label", name, "episodes", "label", count.label, count.episodes)
            yield _row("label", name, "share", "label", count.label, count.share)
        if found := labels.agreement:
            for kind in ("compared", "agreed", "share", "baseline", "kappa", "unlabelled"):
                yield _row("agreement", name, kind, "", "", getattr(found, kind))
            for pair in found.pairs:
                yield _row("agreement", name, "episodes", pair.known, pair.given, pair.episodes)


def _row(*cells: object) -> Sequence[object]:
    *names, value = cells
    return [*names, *(astuple(value) if isinstance(value, Estimate) else (value, None, None, None))]
