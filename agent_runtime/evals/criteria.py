"""A rubric's score in each group of its criteria, and how often each criterion was met."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from agent_runtime.episodes.scores import Criterion
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.evals.statistics import Estimate, estimate, mean
from agent_runtime.scorers.criteria import lowest_share, share_of_points
from agent_runtime.store import label_queries as queries


class CriteriaGroup(Struct, frozen=True, kw_only=True):
    """The score that results from one group of criteria alone."""

    group: str
    """The group's name."""

    episodes: int
    """How many episodes have criteria of this group."""

    scored: Estimate
    """The mean score of these episodes."""


class CriterionRate(Struct, frozen=True, kw_only=True):
    """How often one criterion was met."""

    criterion: str
    """The criterion's text."""

    weight: float
    """Its weight. A negative weight describes a fault."""

    episodes: int
    """How many episodes were judged on it."""

    met: Estimate
    """The share that met it, as a mean over tasks."""


class CriteriaReport(Struct, frozen=True, kw_only=True):
    """The details of a score that is made of criteria."""

    groups: list[CriteriaGroup]
    """The score in each group of criteria."""

    criteria: list[CriterionRate]
    """The criteria that several tasks share, or all criteria if the run has only one task."""


class _Group(NamedTuple):
    name: str
    has_points: bool  # and not only faults to avoid


class _Line(NamedTuple):
    text: str
    weight: float


class _Value(NamedTuple):
    reached: float
    floor: float = 0.0  # the lowest that was possible


class _TaskMeans:
    """Arrays, as there is a mean for each task and each criterion."""

    def __init__(self) -> None:
        self.episodes = 0
        self.tasks = array("q")
        self._means = array("d")
        self._floor = 0.0

    def add(self, task: int, values: list[_Value]) -> None:
        self.episodes += len(values)
        self.tasks.append(task)
        self._means.append(mean([value.reached for value in values]))
        self._floor = min(self._floor, *(value.floor for value in values))

    def estimate(self, outcomes: Outcomes) -> Estimate:
        values = outcomes.independent(dict(zip(self.tasks, self._means, strict=True)))
        return estimate(values, (self._floor, 1.0))


def criteria_report(outcomes: Outcomes, name: str) -> CriteriaReport | None:
    """None for a score that is not made of criteria."""
    means: dict[_Group | _Line, _TaskMeans] = defaultdict(_TaskMeans)
    names: dict[str, str] = {}  # each group as it was first spelt
    tasks = outcomes.own_episodes
    rows = (row for row in queries.criteria(outcomes.store, name) if row[0] in tasks)
    for task, episodes in itertools.groupby(rows, key=lambda row: tasks[row[0]]):
        values: dict[_Group | _Line, list[_Value]] = defaultdict(list)
        for _, criteria in episodes:
            for key, value in dict(_values(criteria, names)).items():
                values[key].append(value)
        for key, of_task in values.items():
            means[key].add(task, of_task)
    if not means:
        return None

    # As in HealthBench, an episode with no points to earn in a group does not count for it.
    groups = {key.name: key for key in sorted(key for key in means if isinstance(key, _Group))}
    return CriteriaReport(
        groups=[
            CriteriaGroup(
                group=group, episodes=means[key].episodes, scored=means[key].estimate(outcomes)
            )
            for group, key in groups.items()
        ],
        criteria=[
            CriterionRate(
                criterion=key.text,
                weight=key.weight,
                episodes=found.episodes,
                met=found.estimate(outcomes),
            )
            for key, found in means.items()
            if isinstance(key, _Line) and len(found.tasks) >= min(2, len(outcomes.wanted))
        ],
    )


def _values(
    criteria: Sequence[Criterion], names: dict[str, str]
) -> Iterator[tuple[_Group | _Line, _Value]]:
    by_group = defaultdict(list)
    for criterion in criteria:
        if criterion.met is None:  # a user's own scorer may leave one out
            continue
        yield _Line(criterion.text, criterion.weight), _Value(float(criterion.met))
        for group in criterion.groups if criterion.weight else ():
            by_group[names.setdefault(group.casefold(), group)].append(criterion)
    for group, members in by_group.items():
        has_points = any(each.weight > 0 for each in members)
        yield _Group(group, has_points), _Value(share_of_points(members), lowest_share(members))
