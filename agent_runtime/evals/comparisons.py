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
    """One score of two runs, on the same tasks."""

    a: Estimate
    """The mean of run A."""

    b: Estimate
    """The mean of run B."""

    difference: Estimate
    """B minus A."""

    p_value: float | None
    """The two-sided p-value for there being no difference. It is None if the difference is not 0
    and has no interval.
    """


class GroupDifference(Struct, frozen=True, kw_only=True):
    """A comparison on the shared tasks that have one value of a field."""

    field: str
    """The name that was given to `by`."""

    value: str
    """The value of that field as text, or "(none)" where it has no value."""

    scored: Difference | None
    """The comparison on the tasks that both runs scored, or None if there are none."""

    with_missing: Difference
    """The comparison when each episode without a score counts as `missing_as`."""

    corrected_p_value: float | None = None
    """The p-value of `scored`, with Holm's correction for the number of the field's groups."""


class Flip(Struct, frozen=True, kw_only=True, gc=False):
    """A task whose mean score differs between two runs."""

    task: str
    """The task's id."""

    prompt: str
    """The first 200 characters of its prompt in run A."""

    a: float
    """Its mean score in run A."""

    b: float
    """Its mean score in run B."""


class ScoreComparison(Struct, frozen=True, kw_only=True):
    """All that a comparison says about one score. Each tuple holds A's value and then B's."""

    scored: Difference | None
    """The comparison on the tasks that both runs scored, or None if there are none."""

    with_missing: Difference
    """The comparison on all shared tasks, when each episode without a score counts as `missing_as`.
    """

    fallback: tuple[Estimate | None, Estimate | None]
    """The mean of the episodes in which a fallback model wrote a turn, if there are any."""

    missing: tuple[int, int]
    """How many episodes of the shared tasks have no score."""

    missing_as: float
    """What a missing score counts as. It is 0, unless the score can be negative."""

    unreadable: tuple[int, int]
    """How many answers the scorer could not read with confidence."""

    rose: list[Flip]
    """The tasks that scored higher in B, the largest change first."""

    fell: list[Flip]
    """The tasks that scored lower in B, the largest change first."""

    groups: list[GroupDifference]
    """The breakdowns that `by` asked for."""


class Comparison(Struct, frozen=True, kw_only=True):
    """What `compare` returns, and what `agent-runtime compare A B --json` prints.

    Each tuple holds A's value and then B's.
    """

    runs: tuple[str, str]
    """The runs' folders."""

    selection: SelectionSummary | None
    """What `where` and `filter` removed, or None if neither was given."""

    models: tuple[list[str], list[str]]
    """The models that each run asked."""

    shared_tasks: int
    """How many tasks were paired."""

    unshared_tasks: tuple[int, int]
    """How many tasks of each run were not paired."""

    unpaired: list[str]
    """The ids that both runs have, but for different questions."""

    episodes: tuple[EpisodeCounts, EpisodeCounts]
    """The counts of each run's episodes."""

    scores: dict[str, ScoreComparison]
    """Each score that both runs have, by name."""

    measures: dict[str, tuple[float | None, float | None]]
    """The mean turns, seconds, tokens, cost and calls of the shared tasks' finished episodes. The
    names are those of `Report.measures`.
    """

    config_changes: list[str]
    """One line for each setting that differs between the runs."""

    notes: list[str]
    """Sentences that say what the figures leave out, and why."""

    warnings: list[str]
    """Sentences that say why the figures may not mean what you expect."""


@with_keywords_of(CompareOptions)
def compare(a: RunLike, b: RunLike, **options: Any) -> Comparison:
    """Compares run `b` with the baseline `a`, task by task, on the tasks that they share.

    Each is a `Run` or its folder. It raises `UsageError` if the runs share no task, or if a score
    was given by a built-in scorer whose rules have been corrected since. For more than two runs,
    use `compare_many`.
    """
    return compare_with(a, b, CompareOptions.read(options, "compare"))


def compare_with(
    a: RunLike, b: RunLike, options: CompareOptions, *, own_intervals: bool = True
) -> Comparison:
    """Without `own_intervals`, only differences get an interval, which is quicker."""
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
        warnings += [each for name in names for each in scorer_warnings(name, [first, second])]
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
                f"`compare --by` takes only fields of the tasks, and {name!r} describes how one "
                "run's episodes went. Grouping by that would favour the other run. "
                f"Use `report --by {name}` on each run"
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


def scorer_warnings(name: str, runs: Sequence[Outcomes]) -> list[str]:
    """A stricter judge would pass for a worse model. An import does not know its scorer."""
    known = [scorer for run in runs if (scorer := run.scorers.get(name))]
    if all(scorer == known[0] for scorer in known):
        return []
    return [f"the score {name!r} does not come from one scorer in all runs"]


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
        corrected = holm([group.scored.p_value if group.scored else None for group in found])
        return [
            replace(group, corrected_p_value=p) for group, p in zip(found, corrected, strict=True)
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
