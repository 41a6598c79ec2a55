"""Two runs, paired on the tasks that they share."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.evals.breakdown import field_to_group_by, tasks_by
from agent_runtime.evals.options import CompareOptions, chosen
from agent_runtime.evals.outcomes import (
    EpisodeCounts,
    Outcomes,
    outcomes_of_all,
    selection_warnings,
)
from agent_runtime.evals.pairing import Pair, paired
from agent_runtime.evals.scores import Scores, joint_bounds
from agent_runtime.evals.statistics import (
    Bounds,
    Estimate,
    change,
    estimate,
    holm,
    mean,
    p_value,
)
from agent_runtime.runs.changes import each_difference
from agent_runtime.runs.run import RunLike
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.selection.selector import SelectionSummary, Selector
from agent_runtime.store.report_queries import MEASURES
from agent_runtime.support.options import one_or_several


class Difference(Struct, frozen=True, kw_only=True):
    """Both runs on the same tasks. `difference` is B minus A, and `p_value` tests if it is 0."""

    a: Estimate
    b: Estimate
    difference: Estimate
    p_value: float | None


class GroupDifference(Struct, frozen=True, kw_only=True):
    """The shared tasks whose `field` has this `value`.

    `adjusted_p_value` is that of `scored`, after Holm's correction for the field's many groups.
    """

    field: str
    value: str
    scored: Difference | None
    with_missing: Difference
    adjusted_p_value: float | None = None


class Flip(Struct, frozen=True, kw_only=True, gc=False):
    """A task whose mean score is not the same in both runs."""

    task: str
    prompt: str  # its start
    a: float
    b: float


class ScoreComparison(Struct, frozen=True, kw_only=True):
    """`scored` is on the tasks that both runs scored, and `with_missing` on all shared ones.

    Each pair is A's and B's, and means what it does in a report. The largest changes come first.
    """

    scored: Difference | None
    with_missing: Difference
    fallback: tuple[Estimate | None, Estimate | None]
    missing: tuple[int, int]
    missing_as: float
    unreadable: tuple[int, int]
    rose: list[Flip]
    fell: list[Flip]
    groups: list[GroupDifference]


class Comparison(Struct, frozen=True, kw_only=True):
    """Each pair is A's and B's. `measures` are means of the shared tasks' finished episodes.

    `unpaired` are the ids that stand for another task in each run, and so count as unshared.
    """

    runs: tuple[str, str]
    selection: SelectionSummary | None
    models: tuple[list[str], list[str]]
    shared_tasks: int
    unshared_tasks: tuple[int, int]
    unpaired: list[str]
    episodes: tuple[EpisodeCounts, EpisodeCounts]
    scores: dict[str, ScoreComparison]
    measures: dict[str, tuple[float | None, float | None]]
    config_changes: list[str]
    notes: list[str]
    warnings: list[str]


@with_keywords_of(CompareOptions)
def compare(a: RunLike, b: RunLike, **options: Any) -> Comparison:
    """Compares run B with run A on the tasks that they share, with the `CompareOptions`."""
    return compare_with(a, b, CompareOptions.read(options, "compare"))


def compare_with(
    a: RunLike, b: RunLike, options: CompareOptions, *, own_intervals: bool = True
) -> Comparison:
    """Without `own_intervals`, only differences get an interval, which takes a third as long."""
    with outcomes_of_all([a, b]) as (first, second):
        selection = narrow_all([first, second], options)
        pairing = paired(first, second, reworded=options.reworded)
        pairs = pairing.pairs
        members = [(pair.a, pair.b) for pair in pairs] if options.by else []
        groups = {
            field: {
                value: [pairs[place] for place in places]
                for value, places in shared_tasks_by(field, [first, second], members).items()
            }
            for field in one_or_several(options.by or ())
        }
        names_a = first.score_names()
        names_b = second.score_names()
        names = chosen(options.score, [name for name in names_a if name in names_b], "both runs")
        for name in names:
            require_todays_rules(name, [first, second])
        warnings = [*first.warnings(), *second.warnings(), *selection_warnings(selection)]
        lone = sorted({*names_a} ^ {*names_b})
        if lone and not options.score:
            warnings.append(f"only one of the runs has the score {', '.join(lone)}")
        values = [(Scores(first, name), Scores(second, name)) for name in names]
        with ThreadPoolExecutor(1) as pool:  # SQLite works there while the intervals are found
            pool.submit(lambda: [scores.remarks for both in values for scores in both])
            models = pool.submit(lambda: (first.models, second.models))
            measures = pool.submit(_measures, first, second, pairs)
            scores = {
                ours.name: _compared(first, ours, theirs, pairs, groups, own_intervals)
                for ours, theirs in values
            }
        return Comparison(
            runs=(first.folder, second.folder),
            selection=selection,
            models=models.result(),
            shared_tasks=len(pairs),
            unshared_tasks=(len(first.wanted) - len(pairs), len(second.wanted) - len(pairs)),
            unpaired=pairing.unpaired,
            episodes=(first.counts, second.counts),
            scores=scores,
            measures=measures.result(),
            config_changes=_config_changes(first, second),
            notes=[*first.notes(), *second.notes(), *pairing.notes],
            warnings=warnings,
        )


def narrow_all(runs: Sequence[Outcomes], options: CompareOptions) -> SelectionSummary | None:
    """Applies the selection to each run, and says what it did to them all."""
    selector = Selector(options, [run.store for run in runs])
    if not selector:
        return None
    for run in runs:
        run.narrow(selector)
        if not run.wanted:
            raise UsageError(f"the selection keeps no episode of {run.folder}")
    return selector.summary()


def shared_tasks_by(
    name: str, runs: Sequence[Outcomes], tasks: Sequence[Sequence[int]]
) -> dict[str, list[int]]:
    """The places in `tasks` for each value. A task is its numbers in the runs.

    The first run that has the field decides, since an import may lack it.
    """
    errors = []
    for side, run in enumerate(runs):
        try:
            field = field_to_group_by(name, run.store)
        except UsageError as error:
            errors.append(error)
            continue
        if not field.planned:
            raise UsageError(
                f"a comparison pairs tasks, so it is broken down by their fields, and {name!r} "
                "belongs to one run's episodes. Use `report --by` on each run"
            )
        places = {task[side]: place for place, task in enumerate(tasks)}
        groups = tasks_by(field, run.store, places)
        return {value: [places[task] for task in found] for value, found in groups.items()}
    raise errors[0]


def require_todays_rules(name: str, runs: Sequence[Outcomes]) -> None:
    """Or a scorer's fault, or its correction, would pass for a difference between the models."""
    renewals = [run.renewal(name) for run in runs if run.older_rules(name) is not None]
    if renewals:
        commands = " and ".join(dict.fromkeys(renewals))
        raise UsageError(
            f"the score {name!r} is by rules that were corrected since. First run {commands}."
        )


def _measures(
    first: Outcomes, second: Outcomes, pairs: list[Pair]
) -> dict[str, tuple[float | None, float | None]]:
    a = first.mean_measures(pair.a for pair in pairs)
    b = second.mean_measures(pair.b for pair in pairs)
    return {name: (a.get(name), b.get(name)) for name in MEASURES if name in a or name in b}


def _config_changes(first: Outcomes, second: Outcomes) -> list[str]:
    a = first.configs[-1] | {"scorers": first.scorers}
    b = second.configs[-1] | {"scorers": second.scorers}
    return [line.strip() for line in each_difference(a, b)]


def _compared(
    first: Outcomes,
    a: Scores,
    b: Scores,
    pairs: list[Pair],
    groups: Mapping[str, Mapping[str, list[Pair]]],
    own_intervals: bool,
) -> ScoreComparison:
    tasks_a = {pair.a for pair in pairs}
    tasks_b = {pair.b for pair in pairs}
    missing = a.missing(tasks_a), b.missing(tasks_b)
    test = PairedTest(joint_bounds([a, b]), own_intervals=own_intervals)
    least = min(a.least, b.least)

    filled_a = a.means_with_missing(least) if any(missing) else a.means
    filled_b = b.means_with_missing(least) if any(missing) else b.means

    def scored_in_both(some: list[Pair]) -> list[Pair]:
        return [pair for pair in some if pair.a in a.means and pair.b in b.means]

    def difference(
        some: list[Pair], of_a: Mapping[int, float], of_b: Mapping[int, float]
    ) -> Difference:
        values_a = first.independent({pair.a: of_a[pair.a] for pair in some})
        values_b = first.independent({pair.a: of_b[pair.b] for pair in some})
        return test.of(values_a, values_b)

    def differences(some: list[Pair]) -> tuple[Difference | None, Difference]:
        both = scored_in_both(some)
        scored = difference(both, a.means, b.means) if both else None
        if scored and not any(missing):
            return scored, scored
        return scored, difference(some, filled_a, filled_b)

    def broken_down(field: str) -> list[GroupDifference]:
        found = []
        for value, some in groups[field].items():
            scored, filled = differences(some)
            found.append(
                GroupDifference(field=field, value=value, scored=scored, with_missing=filled)
            )
        adjusted = holm([group.scored.p_value if group.scored else None for group in found])
        return [
            replace(group, adjusted_p_value=p) for group, p in zip(found, adjusted, strict=True)
        ]

    scored, with_missing = differences(pairs)
    flips = test.largest_first(
        [
            Flip(task=pair.id, prompt=pair.prompt, a=a.means[pair.a], b=b.means[pair.b])
            for pair in scored_in_both(pairs)
        ]
    )
    return ScoreComparison(
        scored=scored,
        with_missing=with_missing,
        fallback=(a.fallback_estimate(tasks_a), b.fallback_estimate(tasks_b)),
        missing=missing,
        missing_as=least,
        unreadable=(_unreadable(a, tasks_a), _unreadable(b, tasks_b)),
        rose=[flip for flip in flips if flip.b > flip.a],
        fell=[flip for flip in flips if flip.b < flip.a],
        groups=[group for field in groups for group in broken_down(field)],
    )


def _unreadable(scores: Scores, tasks: set[int]) -> int:
    return sum(count for task, count in scores.remarks.unreadable.items() if task in tasks)


class PairedTest:
    """Sets one score of two runs against each other, task by task."""

    def __init__(self, bounds: Bounds | None, *, own_intervals: bool) -> None:
        self._bounds = bounds
        self._own_intervals = own_intervals
        self._change = functools.cache(change)  # a task's change is asked for several times

    def of(self, values_a: list[float], values_b: list[float]) -> Difference:
        """The values are those of the same independent tasks, in the same order."""
        bounds = self._bounds
        changes = list(map(self._change, values_a, values_b))
        reach = bounds and (bounds[0] - bounds[1], bounds[1] - bounds[0])
        return Difference(
            a=self._own(values_a),
            b=self._own(values_b),
            difference=estimate(changes, reach),
            p_value=p_value(changes, reach),
        )

    def _own(self, values: list[float]) -> Estimate:
        if self._own_intervals:
            return estimate(values, self._bounds)
        return Estimate(mean=mean(values), low=None, high=None, tasks=len(values))

    def largest_first(self, flips: list[Flip]) -> list[Flip]:
        """Those that did not change are left out."""
        sizes = [abs(self._change(flip.a, flip.b)) for flip in flips]
        order = sorted(range(len(flips)), key=sizes.__getitem__, reverse=True)
        return [flips[place] for place in order if sizes[place]]
