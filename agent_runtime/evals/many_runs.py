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
    scorer_warnings,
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


class RunColumn(Struct, frozen=True, kw_only=True):
    """One run in a `ComparisonTable`."""

    name: str
    """A name made of the settings that tell this run from the others, such as "temperature=0.7"."""

    run: str
    """The run's folder."""

    settings: Json
    """This run's value of every setting that differs among the runs, in full."""

    episodes: EpisodeCounts
    """The counts of its episodes."""

    unshared_tasks: int
    """How many of its tasks are not in every run."""

    measures: dict[str, float]
    """The mean turns, seconds, tokens, cost and calls of the shared tasks' finished episodes."""


class Row(Struct, frozen=True, kw_only=True):
    """A mean for each column, or None where that run has no such score."""

    scored: list[Estimate | None]
    """Each run's mean on the tasks that all runs scored. It is None for a run without this score.
    """

    with_missing: list[Estimate | None]
    """Each run's mean on all shared tasks, when a missing score counts as `missing_as`."""


class GroupRow(Row, frozen=True, kw_only=True):
    """One score of every run, on the tasks that have one value of a field."""

    field: str
    """The name that was given to `by`."""

    value: str
    """The value of that field as text, or "(none)" where it has no value."""


class PairTest(Struct, frozen=True, kw_only=True):
    """The paired test of two runs in a `ComparisonTable`."""

    a: str
    """The name of one column."""

    b: str
    """The name of the other column."""

    difference: Estimate
    """`b` minus `a`. Its interval is not corrected for the number of pairs."""

    p_value: float | None
    """The two-sided p-value, as if this were the only pair."""

    corrected_p_value: float | None
    """The p-value with Holm's correction for the number of this score's pairs."""


class ScoreRows(Row, frozen=True, kw_only=True):
    """One score in a `ComparisonTable`. Lists of means and counts have an item for each column."""

    missing: list[int]
    """How many episodes of the shared tasks have no score, in each run."""

    missing_as: float
    """What a missing score counts as. It is 0, unless the score can be negative."""

    groups: list[GroupRow]
    """The breakdowns that `by` asked for."""

    pairs: list[PairTest]
    """A test of every two runs, on the tasks of `scored`."""


class ComparisonTable(Struct, frozen=True, kw_only=True):
    """What `compare_many` returns, and what `agent-runtime compare FOLDER --json` prints."""

    columns: list[RunColumn]
    """The runs, in order."""

    selection: SelectionSummary | None
    """What `where` and `filter` removed, or None if neither was given."""

    shared_tasks: int
    """How many tasks all the runs have."""

    scores: dict[str, ScoreRows]
    """Each score that any of the runs has, by name."""

    correction: str
    """The method that corrects the p-values, which is "holm"."""

    notes: list[str]
    """Sentences that say what the figures leave out, and why."""

    warnings: list[str]
    """Sentences that say why the figures may not mean what you expect."""


@with_keywords_of(CompareOptions)
def compare_many(runs: RunLike | Iterable[RunLike], **options: Any) -> ComparisonTable:
    """Sets up to 100 runs side by side, on the tasks that they all have, and tests every pair.

    `runs` is a folder of runs, or a list of runs or their folders. It raises `UsageError` if there
    is only one run, or if no task is in all of them.
    """
    return compare_many_with(runs, CompareOptions.read(options, "compare_many"))


def compare_many_with(
    given: RunLike | Iterable[RunLike], options: CompareOptions
) -> ComparisonTable:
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
        return ComparisonTable(
            columns=columns,
            selection=selection,
            shared_tasks=len(tasks),
            scores=scores,
            correction="holm",
            notes=[*(note for run in runs for note in run.notes()), *notes],
            warnings=[*warnings, *selection_warnings(selection)],
        )


def is_folder_of_runs(folder: Path) -> bool:
    return bool(runs_in(folder))


def runs_in(folder: Path) -> list[Path]:
    if (folder / RUN_FILE).exists():
        return []
    found = [file.parent for file in folder.glob(f"*/{RUN_FILE}")]
    return sorted(found, key=lambda run: natural_order(run.name))


def _folders(given: RunLike | Iterable[RunLike]) -> list[Path]:
    folders = folders_of([run for each in folders_of(given) for run in runs_in(each) or [each]])
    if len(folders) == 1:
        with outcomes_of(folders[0]):  # which says what is wrong with a folder that is no run
            raise UsageError(f"{folders[0]} is the only run. Name another, or a folder of several")
    if len(folders) > MAX_RUNS:
        raise UsageError(f"one table takes up to {MAX_RUNS} runs, and these are {len(folders):,}")
    return folders


def _columns(runs: Sequence[Outcomes], tasks: list[_Task]) -> list[RunColumn]:
    settings = differing_settings(runs)
    names = name_parts(settings, [run.folder for run in runs])
    columns = []
    for side, run in enumerate(runs):
        columns.append(
            RunColumn(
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
        return warnings + scorer_warnings(self._name, [self._runs[side] for side in self._sides])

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
        corrected = holm([test.p_value for test in tests])
        return [
            PairTest(
                a=names[a],
                b=names[b],
                difference=test.difference,
                p_value=test.p_value,
                corrected_p_value=p,
            )
            for (a, b), test, p in zip(pairs, tests, corrected, strict=True)
        ]
