"""The report on one run."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.evals.breakdown import Breakdown, breakdowns
from agent_runtime.evals.choosing import Choice, choices, choosers
from agent_runtime.evals.criteria import CriteriaReport, criteria_report
from agent_runtime.evals.labels import LabelReport, agreement_warnings, label_reports
from agent_runtime.evals.options import ReportOptions, chosen, thresholds
from agent_runtime.evals.outcomes import (
    NEEDS_WHOLE_TASKS,
    EpisodeCounts,
    Outcomes,
    outcomes_of,
    selection_warnings,
)
from agent_runtime.evals.scores import Scores, means_of
from agent_runtime.evals.statistics import (
    UNIT,
    Estimate,
    estimate,
    mean,
    pass_all,
    pass_at,
    usual_ks,
)
from agent_runtime.messages import Usage
from agent_runtime.runs.run import RunLike
from agent_runtime.runs.signatures import with_keywords_of
from agent_runtime.selection.selector import SelectionSummary, Selector
from agent_runtime.store import report_queries
from agent_runtime.support.options import one_or_several


class PassRate(Struct, frozen=True, kw_only=True):
    """pass@k and pass^k, over the tasks that have at least k scored rollouts."""

    k: int
    """The number of rollouts."""

    any: Estimate
    """pass@k, the chance that at least one of k rollouts passes."""

    all: Estimate
    """pass^k, the chance that all k rollouts pass."""


class Group(Struct, frozen=True, kw_only=True):
    """A score on the tasks or episodes that have one value of a field."""

    field: str
    """The name that was given to `by`."""

    value: str
    """The value of that field as text, or "(none)" where it has no value."""

    episodes: int
    """How many episodes the group has, with or without a score."""

    scored: Estimate | None
    """The mean of the episodes that have a score, or None if none has."""

    with_missing: Estimate
    """The mean when each episode without a score counts as `missing_as`."""


class ScoreReport(Struct, frozen=True, kw_only=True):
    """All that a report says about one score. An estimate is None if no episode counts for it."""

    scored: Estimate | None
    """The mean of the episodes that have the score."""

    with_missing: Estimate | None
    """The mean when each episode without the score counts as `missing_as`."""

    fallback: Estimate | None
    """The mean of the episodes in which a fallback model wrote a turn. They count as missing in the
    other means.
    """

    missing: int
    """How many episodes have no score that counts, for whatever reason."""

    missing_as: float
    """What a missing score counts as. It is 0, unless the score can be negative."""

    unscored: int
    """How many of the missing episodes finished without a fallback model."""

    errors: int
    """How many of the unscored episodes the scorer failed on."""

    unreadable: int
    """How many answers the scorer could not read with confidence."""

    first_error: str | None
    """The scorer's first error message, if it failed."""

    renewal: str | None
    """The command that scores the run again, if the scorer's rules were corrected after it gave
    this score. Otherwise it is None.
    """

    cost: float | None
    """What the scoring cost in dollars, or None if that is unknown."""

    pass_rates: list[PassRate]
    """pass@k and pass^k for each k."""

    groups: list[Group]
    """The breakdowns that `by` asked for. A run of several models is also broken down by model."""

    choices: list[Choice] = []
    """The results of `vote_by` and `best_by`, for each k."""

    whole_run: Estimate | None = None
    """In a report on a selection, what `scored` is for the whole run. Otherwise it is None."""


class Spread(Struct, frozen=True, kw_only=True):
    """How a measure, such as turns or cost, is spread over the finished episodes."""

    episodes: int
    """How many finished episodes the measure is known for."""

    mean: float
    """The mean over these episodes."""

    median: float
    """The middle value."""

    p95: float
    """The 95th percentile."""

    max: float
    """The highest value."""

    total: float
    """The sum."""


class Report(Struct, frozen=True, kw_only=True):
    """What `report` returns, and what `agent-runtime report --json` prints.

    It and its parts are frozen msgspec structs. With `where` or `filter`, every figure is about the
    selected episodes.
    """

    run: str
    """The run's folder."""

    selection: SelectionSummary | None
    """What `where` and `filter` removed, or None if neither was given."""

    models: list[str]
    """The models that were asked, the commonest first."""

    replaced_models: list[str]
    """The models that wrote episodes before the run was resumed with another model."""

    altered_params: list[str]
    """One sentence for each sampling parameter that was not sent as it was given."""

    tasks: int
    """How many tasks the scores are about."""

    episodes: EpisodeCounts
    """The counts of all the run's episodes."""

    sample: EpisodeCounts
    """The counts of the episodes that the scores are about. They leave out a fork's copies, and the
    rollouts that were sampled only because earlier ones did not pass.
    """

    scores: dict[str, ScoreReport]
    """Each score, by name."""

    labels: dict[str, LabelReport]
    """The counts of labels, by the name of the score that gave them."""

    criteria: dict[str, CriteriaReport]
    """The results for single criteria and their groups, by the name of the score."""

    measures: dict[str, Spread]
    """The spread of `turns`, `seconds`, `input_tokens`, `output_tokens`, `cost`, `tool_calls` and
    `tool_errors`. A measure that is never known is left out.
    """

    usage: Usage
    """The tokens and cost of the agent and its sub-agents, in all episodes, without scoring."""

    user_usage: Usage
    """The tokens and cost of a simulated user."""

    estimated_costs: int
    """How many episodes have a cost that is only an estimate."""

    stop_reasons: dict[str, int]
    """How many episodes have each stop reason."""

    tools_called: dict[str, int]
    """How many episodes called each tool."""

    notes: list[str]
    """Sentences that say what the figures leave out, and why."""

    warnings: list[str]
    """Sentences that say why the figures may not mean what you expect."""


@with_keywords_of(ReportOptions)
def report(run: RunLike, **options: Any) -> Report:
    """Summarises a stored run: its scores with 95% intervals, its labels, and what it used.

    `run` is a `Run` or its folder, and may still be going. No model is asked. It raises
    `UsageError` if the folder holds no run, or if an option names a score or a field that the run
    lacks.
    """
    return report_with(run, ReportOptions.read(options, "report"))


def report_with(run: RunLike, options: ReportOptions) -> Report:
    with outcomes_of(run) as outcomes:
        with_values = outcomes.score_names()
        known = list(dict.fromkeys([*with_values, *outcomes.label_names]))
        asked = chosen(options.score, known, outcomes.folder)
        names = [name for name in asked if name in with_values]
        selector = Selector(options, [outcomes.store])
        wholes = {name: _mean_score(outcomes, name) for name in names} if selector else {}
        outcomes.narrow(selector)
        groups = breakdowns(outcomes, one_or_several(options.by or ()))
        least = thresholds(options.min_score, names)
        ks = one_or_several(options.k or ())
        scores = {
            name: score_report(outcomes, Scores(outcomes, name), groups, ks, least.get(name))
            for name in names
        }
        ways = choosers(
            outcomes, one_or_several(options.vote_by or ()), one_or_several(options.best_by or ())
        )
        for name in names:
            picks = [each for way in ways for each in choices(outcomes, name, way, ks)]
            scores[name] = replace(scores[name], choices=picks, whole_run=wholes.get(name))
        label_names = [name for name in asked if name in outcomes.label_names]
        labels = label_reports(outcomes, label_names, options.known_labels)
        rubrics = {name: criteria_report(outcomes, name) for name in names}
        measures = report_queries.measures(outcomes.store)
        spending = report_queries.spending(outcomes.store)
        stop_reasons, tools_called = outcomes.stop_reasons_and_tools()
        return Report(
            run=outcomes.folder,
            selection=outcomes.selection,
            models=outcomes.models,
            replaced_models=outcomes.replaced_models(),
            altered_params=outcomes.altered_params,
            tasks=len(outcomes.wanted),
            episodes=outcomes.counts,
            sample=outcomes.sample,
            scores=scores,
            labels=labels,
            criteria={name: rubric for name, rubric in rubrics.items() if rubric},
            measures={name: _spread(values) for name, values in measures.items() if values},
            usage=spending.agent,
            user_usage=spending.user,
            estimated_costs=spending.estimated,
            stop_reasons=stop_reasons,
            tools_called=tools_called,
            notes=outcomes.notes(),
            warnings=[
                *outcomes.warnings(),
                *agreement_warnings(labels),
                *selection_warnings(outcomes.selection),
            ],
        )


def _mean_score(outcomes: Outcomes, name: str) -> Estimate | None:
    scores = Scores(outcomes, name)
    return estimate(outcomes.independent(scores.means), scores.bounds) if scores.means else None


def score_report(
    outcomes: Outcomes,
    scores: Scores,
    groups: Sequence[Breakdown],
    ks: Sequence[int],
    min_score: float | None,
) -> ScoreReport:
    name = scores.name
    missing = outcomes.sample.total - len(scores.all)
    filled = scores.means_with_missing(scores.least) if missing else scores.means

    def over(means: Mapping[int, float], tasks: Iterable[int]) -> Estimate | None:
        values = outcomes.independent({task: means[task] for task in tasks if task in means})
        return estimate(values, scores.bounds) if values else None

    def group(field: str, value: str, tasks: list[int]) -> Group:
        values = outcomes.independent({task: filled[task] for task in tasks})
        with_missing = estimate(values, scores.bounds)
        scored = over(scores.means, tasks) if missing else with_missing
        episodes = sum(outcomes.wanted[task] for task in tasks)
        return Group(
            field=field, value=value, episodes=episodes, scored=scored, with_missing=with_missing
        )

    def group_of_episodes(field: str, value: str, episodes: list[int]) -> Group:
        known: dict[int, list[float]] = defaultdict(list)
        everyone: dict[int, list[float]] = defaultdict(list)
        for episode in episodes:
            task = outcomes.sample_episodes[episode]
            everyone[task].append(scores.by_episode.get(episode, scores.least))
            if episode in scores.by_episode:
                known[task].append(scores.by_episode[episode])
        return Group(
            field=field,
            value=value,
            episodes=len(episodes),
            scored=over(means_of(known), known),
            with_missing=estimate(outcomes.independent(means_of(everyone)), scores.bounds),
        )

    scored = over(scores.means, outcomes.wanted)
    first_error = None
    unreadable, failed, cost = scores.remarks
    if failed:
        first_error = report_queries.scoring_error(outcomes.store, min(failed), name)
    return ScoreReport(
        scored=scored,
        with_missing=over(filled, outcomes.wanted) if missing else scored,
        fallback=scores.fallback_estimate(outcomes.wanted),
        missing=missing,
        missing_as=scores.least,
        unscored=len(outcomes.own_episodes) - len(scores.all),
        errors=len(failed),
        unreadable=unreadable.total(),
        first_error=first_error,
        renewal=outcomes.renewal(name) if outcomes.older_rules(name) else None,
        cost=cost,
        pass_rates=_pass_rates(outcomes, name, scores, ks, min_score),
        groups=[
            (group_of_episodes if by.is_of_episodes else group)(by.field, value, members)
            for by in groups
            for value, members in by.groups.items()
        ],
    )


def _pass_rates(
    outcomes: Outcomes, name: str, scores: Scores, ks: Sequence[int], min_score: float | None
) -> list[PassRate]:
    if outcomes.splits_tasks:
        if ks or min_score is not None:
            raise UsageError(f"pass@k {NEEDS_WHOLE_TASKS}")
        return []
    most = max(map(len, scores.by_task.values()), default=0)
    is_usual = scores.bounds == UNIT and (ks or most > 1)
    if not most or (min_score is None and not is_usual):
        return []
    if max(ks, default=0) > most:
        problem = (
            f"pass@{max(ks)} needs {max(ks)} rollouts of a task, "
            f"and {name!r} has scored at most {most}"
        )
        raise UsageError(". ".join([problem, *outcomes.notes()]))
    least = 1 if min_score is None else min_score
    tallies = {
        task: (len(values), len([value for value in values if value >= least]))
        for task, values in scores.by_task.items()
    }
    kinds = Counter(tallies.values())

    def rate(chance: Callable[[int, int, int], float], k: int) -> Estimate:
        chances = {tally: chance(k, *tally) for tally in kinds if tally[0] >= k}
        if not outcomes.is_fork:  # tasks that are alike are then not gone through one by one
            values = ([chances[tally]] * kinds[tally] for tally in chances)
            return estimate([*itertools.chain.from_iterable(values)], UNIT)
        by_task = {task: chances[tally] for task, tally in tallies.items() if tally in chances}
        return estimate(outcomes.independent(by_task), UNIT)

    return [
        PassRate(k=k, any=rate(pass_at, k), all=rate(pass_all, k))
        for k in sorted(ks or usual_ks(most))
    ]


def _spread(values: list[float]) -> Spread:
    values = sorted(values)
    median, p95 = median_and_p95(values)
    return Spread(
        episodes=len(values),
        mean=mean(values),
        median=median,
        p95=p95,
        max=values[-1],
        total=sum(values),
    )


def median_and_p95(in_order: list[float]) -> tuple[float, float]:
    count = len(in_order)
    median = (in_order[(count - 1) // 2] + in_order[count // 2]) / 2
    return median, in_order[math.ceil(0.95 * count) - 1]
