"""Any number of runs in one table, on the tasks that they all have."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.evals.breakdown import natural_order
from agent_runtime.evals.comparisons import (
    PairedTest,
    narrow_all,
    require_todays_rules,
    shared_tasks_by,
)
from agent_runtime.evals.options import CompareOptions, chosen
from agent_runtime.evals.outcomes import (
    EpisodeCounts,
    Outcomes,
    outcomes_of,
    outcomes_of_all,
    selection_warnings,
)
from agent_runtime.evals.pairing import shared_by_all
from agent_runtime.evals.scores import Scores, joint_bounds
from agent_runtime.evals.settings import differing_settings, name_parts
from agent_runtime.evals.statistics import Estimate, estimate, holm
from agent_runtime.messages import Json
from agent_runtime.runs.run import RunLike
from agent_runtime.runs.selecting import folders_of
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.selection.selector import SelectionSummary
from agent_runtime.support.file_names import RUN_FILE
from agent_runtime.support.options import one_or_several

MAX_RUNS = 100

_Task = tuple[int, ...]  # its number in each run


class Column(Struct, frozen=True, kw_only=True):
    """One run. `settings` are those that differ among the runs, and `name` is made from them.

    `measures` are means of the shared tasks' finished episodes.
    """

    name: str
    run: str
    settings: Json
    episodes: EpisodeCounts
    unshared_tasks: int
    measures: dict[str, float]


class Row(Struct, frozen=True, kw_only=True):
    """A mean for each column, or None where that run has no such score.

    `scored` is on the tasks that every run with the score has scored, and `with_missing` on all.
    """

    scored: list[Estimate | None]
    with_missing: list[Estimate | None]


class GroupRow(Row, frozen=True, kw_only=True):
    """The same for the tasks whose `field` has this `value`."""

    field: str
    value: str


class PairTest(Struct, frozen=True, kw_only=True):
    """Column `b` minus column `a`. Only `adjusted_p_value` allows for the number of pairs."""

    a: str
    b: str
    difference: Estimate
    p_value: float | None
    adjusted_p_value: float | None


class ScoreRows(Row, frozen=True, kw_only=True):
    """`missing` counts each run's episodes without a score. `pairs` use the tasks of `scored`."""

    missing: list[int]
    missing_as: float
    groups: list[GroupRow]
    pairs: list[PairTest]


class RunTable(Struct, frozen=True, kw_only=True):
    """Runs side by side. `correction` names the method behind each score's adjusted p-values."""

    columns: list[Column]
    selection: SelectionSummary | None
    shared_tasks: int
    scores: dict[str, ScoreRows]
    correction: str
    notes: list[str]
    warnings: list[str]


@with_keywords_of(CompareOptions)
def compare_runs(runs: RunLike | Iterable[RunLike], **options: Any) -> RunTable:
    """Sets the runs in a folder, or those in a list, side by side, and tests every pair.

    It takes the options of `compare`.
    """
    return compare_runs_with(runs, CompareOptions.read(options, "compare_runs"))


def compare_runs_with(given: RunLike | Iterable[RunLike], options: CompareOptions) -> RunTable:
    with outcomes_of_all(_folders(given)) as runs:
        warnings = [warning for run in runs for warning in run.warnings()]
        selection = narrow_all(runs, options)
        tasks, notes = shared_by_all(runs, reworded=options.reworded)
        groups = {
            field: shared_tasks_by(field, runs, tasks) for field in one_or_several(options.by or ())
        }
        known = list(dict.fromkeys(name for run in runs for name in run.score_names()))
        columns = _columns(runs, tasks)
        scores = {}
        for name in chosen(options.score, known, "these runs"):
            require_todays_rules(name, runs)
            score = _Score(name, runs)
            scores[name] = score.rows(tasks, groups, [column.name for column in columns])
            warnings += score.warnings()
        return RunTable(
            columns=columns,
            selection=selection,
            shared_tasks=len(tasks),
            scores=scores,
            correction="holm",
            notes=[*(note for run in runs for note in run.notes()), *notes],
            warnings=[*warnings, *selection_warnings(selection)],
        )


def is_folder_of_runs(folder: Path) -> bool:
    return bool(_runs_in(folder))


def _runs_in(folder: Path) -> list[Path]:
    if (folder / RUN_FILE).exists():
        return []
    found = [file.parent for file in folder.glob(f"*/{RUN_FILE}")]
    return sorted(found, key=lambda run: natural_order(run.name))


def _folders(given: RunLike | Iterable[RunLike]) -> list[Path]:
    folders = folders_of([run for each in folders_of(given) for run in _runs_in(each) or [each]])
    if len(folders) == 1:
        with outcomes_of(folders[0]):  # which says what is wrong with a folder that is no run
            raise UsageError(f"{folders[0]} is the only run. Name another, or a folder of several")
    if len(folders) > MAX_RUNS:
        raise UsageError(f"one table takes up to {MAX_RUNS} runs, and these are {len(folders):,}")
    return folders


def _columns(runs: Sequence[Outcomes], tasks: list[_Task]) -> list[Column]:
    settings = differing_settings(runs)
    names = name_parts(settings, [run.folder for run in runs])
    columns = []
    for side, run in enumerate(runs):
        columns.append(
            Column(
                name=", ".join(names[side]),
                run=run.folder,
                settings=settings[side],
                episodes=run.counts,
                unshared_tasks=len(run.wanted) - len(tasks),
                measures=run.mean_measures(task[side] for task in tasks),
            )
        )
    return columns


class _Score:
    """One score in all the runs. A run that has no value of it takes no part."""

    def __init__(self, name: str, runs: Sequence[Outcomes]) -> None:
        self._name = name
        self._runs = runs
        self._scores = [Scores(run, name) for run in runs]
        self._sides = [side for side, scores in enumerate(self._scores) if scores.all]
        self._bounds = joint_bounds(self._scores)
        self._least = min(scores.least for scores in self._scores)
        self._means = [scores.means for scores in self._scores]
        self._filled = [scores.means_with_missing(self._least) for scores in self._scores]

    def rows(
        self, tasks: list[_Task], groups: Mapping[str, Mapping[str, list[int]]], names: list[str]
    ) -> ScoreRows:
        return ScoreRows(
            scored=self._estimates(self._means, self._scored_by_all(tasks)),
            with_missing=self._estimates(self._filled, tasks),
            missing=[
                scores.missing({task[side] for task in tasks})
                for side, scores in enumerate(self._scores)
            ],
            missing_as=self._least,
            groups=[
                self._group(field, value, [tasks[place] for place in places])
                for field, by_value in groups.items()
                for value, places in by_value.items()
            ],
            pairs=self._pairs(self._scored_by_all(tasks), names),
        )

    def warnings(self) -> list[str]:
        warnings = [
            f"{run.folder} has no score {self._name!r}"
            for side, run in enumerate(self._runs)
            if side not in self._sides
        ]
        scorers = [self._runs[side].scorers.get(self._name) for side in self._sides]
        known = [scorer for scorer in scorers if scorer]
        if any(scorer != known[0] for scorer in known):
            warnings.append(f"the score {self._name!r} does not come from one scorer in all runs")
        return warnings

    def _group(self, field: str, value: str, tasks: list[_Task]) -> GroupRow:
        return GroupRow(
            field=field,
            value=value,
            scored=self._estimates(self._means, self._scored_by_all(tasks)),
            with_missing=self._estimates(self._filled, tasks),
        )

    def _scored_by_all(self, tasks: list[_Task]) -> list[_Task]:
        return [
            task for task in tasks if all(task[side] in self._means[side] for side in self._sides)
        ]

    def _values(self, means: Mapping[int, float], side: int, tasks: list[_Task]) -> list[float]:
        return self._runs[0].independent({task[0]: means[task[side]] for task in tasks})

    def _estimates(
        self, means: Sequence[Mapping[int, float]], tasks: list[_Task]
    ) -> list[Estimate | None]:
        estimates: list[Estimate | None] = [None] * len(self._runs)
        for side in self._sides if tasks else ():
            estimates[side] = estimate(self._values(means[side], side, tasks), self._bounds)
        return estimates

    def _pairs(self, tasks: list[_Task], names: list[str]) -> list[PairTest]:
        if not tasks:
            return []
        values = {side: self._values(self._means[side], side, tasks) for side in self._sides}
        pairs = list(itertools.combinations(self._sides, 2))
        tests = [
            PairedTest(self._bounds, own_intervals=False).of(values[a], values[b]) for a, b in pairs
        ]
        adjusted = holm([test.p_value for test in tests])
        return [
            PairTest(
                a=names[a],
                b=names[b],
                difference=test.difference,
                p_value=test.p_value,
                adjusted_p_value=p,
            )
            for (a, b), test, p in zip(pairs, tests, adjusted, strict=True)
        ]
