"""One scorer's values on a run."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.evals.statistics import Bounds, Estimate, estimate
from agent_runtime.store import report_queries as queries


class Remarks(NamedTuple):
    unreadable: Counter[int]  # answers, by task
    failed: list[int]  # the episodes on which the scorer failed
    cost: float | None


class Scores:
    """One scorer's values on the sample, by task. A wanted episode without one is missing."""

    def __init__(self, outcomes: Outcomes, name: str) -> None:
        self.name = name
        self._outcomes = outcomes
        tasks = outcomes.own_episodes
        self.by_episode = queries.score_values(outcomes.store, name)
        self.of_fallbacks: dict[int, list[float]] = defaultdict(list)
        self.by_task: dict[int, list[float]] = defaultdict(list)
        others = []
        for episode, value in self.by_episode.items():
            if episode in tasks:
                self.by_task[tasks[episode]].append(value)
            else:
                others.append(episode)
        for episode in others:
            value = self.by_episode.pop(episode)
            if episode in outcomes.fallback_episodes:
                self.of_fallbacks[outcomes.fallback_episodes[episode]].append(value)
        self.all = [*self.by_episode.values()]

        extremes = [min(self.all), max(self.all)] if self.all else []
        # What is possible does not depend on what was selected.
        seen = queries.score_range(outcomes.store, name) if outcomes.selection else extremes
        floor = outcomes.floor(name)
        self.least = min([floor, *seen])
        self.bounds = bounds_of(seen, floor)
        self.means = means_of(self.by_task)

    @functools.cached_property
    def remarks(self) -> Remarks:
        """What the scorer gave beside values, or in their place."""
        tasks = self._outcomes.own_episodes
        rows = queries.remarkable_scores(self._outcomes.store, self.name)
        own = [row for row in rows if row.episode in tasks]
        costs = [row.cost for row in rows if row.cost is not None]
        return Remarks(
            unreadable=Counter(tasks[row.episode] for row in own if row.is_unreadable),
            failed=[row.episode for row in own if row.has_failed],
            cost=math.fsum(costs) if costs else None,
        )

    @functools.cached_property
    def _missing_by_task(self) -> dict[int, int]:
        """Only the tasks that miss some."""
        return {
            task: missing
            for task, wanted in self._outcomes.wanted.items()
            if (missing := wanted - len(self.by_task.get(task, ())))
        }

    def missing(self, tasks: Container[int]) -> int:
        """How many of the wanted episodes of these tasks have no value."""
        return sum(count for task, count in self._missing_by_task.items() if task in tasks)

    def means_with_missing(self, missing_as: float) -> dict[int, float]:
        means = self.means.copy()
        for task, missing in self._missing_by_task.items():
            total = math.fsum(self.by_task.get(task, ())) + missing_as * missing
            means[task] = total / self._outcomes.wanted[task]
        return means

    def fallback_estimate(self, tasks: Container[int]) -> Estimate | None:
        """The score of those episodes of the tasks in which a fallback wrote a turn."""
        means = {task: mean for task, mean in means_of(self.of_fallbacks).items() if task in tasks}
        values = self._outcomes.independent(means)
        return estimate(values, self.bounds and bounds_of(values, self.least)) if values else None


def means_of(values_by_task: Mapping[int, list[float]]) -> dict[int, float]:
    return {task: math.fsum(values) / len(values) for task, values in values_by_task.items()}


def bounds_of(values: Collection[float], floor: float) -> Bounds | None:
    """Scores that all lie between the floor and 1 are taken to have those bounds."""
    if min(values, default=0) >= floor and max(values, default=0) <= 1:
        return floor, 1.0
    return None


def joint_bounds(scores: Collection[Scores]) -> Bounds | None:
    """Those that hold for one score in several runs."""
    return (
        (min(each.least for each in scores), 1.0) if all(each.bounds for each in scores) else None
    )
