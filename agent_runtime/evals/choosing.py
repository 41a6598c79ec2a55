"""Majority vote and best of k, from a run's stored rollouts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from agent_runtime.errors import OptionError, UsageError
from agent_runtime.evals.estimators import best_of, majority_of
from agent_runtime.evals.options import chosen
from agent_runtime.evals.outcomes import NEEDS_WHOLE_TASKS, Outcomes
from agent_runtime.evals.scores import Scores
from agent_runtime.evals.statistics import Estimate, change, estimate, mean, rounded, usual_ks
from agent_runtime.store import report_queries, selection_queries
from agent_runtime.support.options import suggestion

Method = Literal["vote", "best"]


class Choice(Struct, frozen=True, kw_only=True):
    """What you would score by sampling k rollouts of each task and keeping one of them."""

    method: Method
    """It is "vote" for `vote_by` and "best" for `best_by`."""

    by: str
    """The scorer that read the answers, or the score that ranked the rollouts."""

    k: int
    """The number of rollouts to choose among."""

    score: Estimate
    """The mean score of the rollout that is kept."""

    gain: Estimate
    """How much higher `score` is than the score of a single rollout of the same tasks."""

    left_out: int
    """How many scored episodes were left out because `by` gave no verdict on them."""


class Chooser(Struct, frozen=True):
    """`keys` has each episode's rank, or the answer that it votes for, which may be None."""

    method: Method
    by: str
    keys: Mapping[int, Any]


def choosers(outcomes: Outcomes, vote_by: Sequence[str], best_by: Sequence[str]) -> list[Chooser]:
    if not (vote_by or best_by):
        return []
    if outcomes.splits_tasks:
        raise UsageError(f"choosing among rollouts {NEEDS_WHOLE_TASKS}")
    rollouts = Counter(outcomes.own_episodes.values())
    _require_rollouts(2, max(rollouts.values(), default=0), outcomes)
    chosen(best_by, outcomes.score_names(), outcomes.folder)
    return [
        *(Chooser("vote", name, _camps(outcomes, name)) for name in vote_by),
        *(Chooser("best", name, Scores(outcomes, name).by_episode) for name in best_by),
    ]


def choices(outcomes: Outcomes, name: str, chooser: Chooser, ks: Sequence[int]) -> list[Choice]:
    """For each k, over the tasks with at least k rollouts that have both a score and a key."""
    scores = Scores(outcomes, name)
    by_task: dict[int, list[tuple[Any, float]]] = defaultdict(list)
    for episode, value in scores.by_episode.items():
        if episode in chooser.keys:
            by_task[outcomes.own_episodes[episode]].append((chooser.keys[episode], value))
    left_out = len(scores.by_episode) - sum(map(len, by_task.values()))
    most = max(map(len, by_task.values()), default=0)
    if scores.by_episode:
        _require_rollouts(max(ks, default=1), most, outcomes)
    expected = best_of if chooser.method == "best" else _vote_of

    def choice(k: int) -> Choice:
        tasks = {task: rollouts for task, rollouts in by_task.items() if len(rollouts) >= k}
        values = {task: rounded(expected(k, rollouts)) for task, rollouts in tasks.items()}
        # The chosen one is itself among the k that it may beat.
        reach = (1 - scores.least) * (k - 1) / k
        gains = {
            task: change(mean([value for _, value in rollouts]), values[task])
            for task, rollouts in tasks.items()
        }
        if scores.bounds:  # which rounding may have passed
            gains = {task: max(-reach, min(reach, gain)) for task, gain in gains.items()}
        return Choice(
            method=chooser.method,
            by=chooser.by,
            k=k,
            score=estimate(outcomes.independent(values), scores.bounds),
            gain=estimate(outcomes.independent(gains), scores.bounds and (-reach, reach)),
            left_out=left_out,
        )

    return [choice(k) for k in sorted(ks or usual_ks(most))] if most else []


def _require_rollouts(k: int, most: int, outcomes: Outcomes) -> None:
    if most < k:
        problem = f"choosing among {k} needs {k} scored rollouts of a task, and the most is {most}"
        raise UsageError(". ".join([problem, *outcomes.notes()]))


def _vote_of(k: int, rollouts: Sequence[tuple[Any, float]]) -> float:
    camps: dict[Any, list[float]] = defaultdict(list)
    for camp, value in rollouts:
        camps[camp].append(value)
    silent = camps.pop(None, [])
    return majority_of(k, [*camps.values()], silent)


def _camps(outcomes: Outcomes, name: str) -> dict[int, Any]:
    """A scorer's label is the answer as it read it. A built-in scorer reads the answers again."""
    from agent_runtime.scorers.readings import READERS  # it compiles many patterns

    store = outcomes.store
    labelled = selection_queries.names_with(store, "label")
    if name in labelled:
        labels = report_queries.labels_given(store, name)
        return {episode: labels[episode] for episode in outcomes.own_episodes if episode in labels}
    described = outcomes.scorers.get(name, {"scorer": name})
    is_built_in = described.keys() <= {"scorer", "rules"}
    reader = READERS.get(described["scorer"]) if is_built_in else None
    if reader is None:
        raise _cannot_vote(name, outcomes, [*READERS, *labelled])

    unreadable = {
        row.episode for row in report_queries.remarkable_scores(store, name) if row.is_unreadable
    }
    by_task: dict[int, list[int]] = defaultdict(list)
    for episode, task in outcomes.own_episodes.items():
        by_task[task].append(episode)
    camps: dict[int, Any] = {}
    for number, episodes in by_task.items():
        fields = report_queries.task(store, number)
        readings = {}
        for episode in episodes:
            answer = None if episode in unreadable else report_queries.answer(store, episode)
            readings[episode] = reader.read(answer, fields) if answer else None
        camp_of = _sorted_into_camps([*readings.values()], reader.are_same)
        camps |= {episode: camp_of.get(reading) for episode, reading in readings.items()}
    return camps


def _sorted_into_camps(readings: list[Any], are_same: Callable[[Any, Any], bool]) -> dict[Any, int]:
    """Each joins the commonest that it equals. The order of the rollouts plays no part."""
    counts = Counter(reading for reading in readings if reading is not None)
    leaders: list[Any] = []
    camps = {}
    for reading in sorted(counts, key=lambda reading: (-counts[reading], repr(reading))):
        equal = (camp for camp, leader in enumerate(leaders) if are_same(leader, reading))
        camps[reading] = next(equal, len(leaders))
        if camps[reading] == len(leaders):
            leaders.append(reading)
    return camps


def _cannot_vote(name: str, outcomes: Outcomes, able: list[str]) -> OptionError:
    if name in outcomes.score_names():
        return OptionError(
            "vote_by",
            f"names {name!r}, which does not say what answer it read. Have it give the answer "
            f"as its label, or read the answers as one of these does: {', '.join(able)}",
        )
    hint = suggestion(name, {*able, *outcomes.score_names()})
    return OptionError("vote_by", f"names {name[:80]!r}, which is no scorer. {hint}")
