"""Sampling until enough episodes pass."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from agent_runtime.episodes.lost_state import state_it_lacked
from agent_runtime.episodes.scores import Score, given_by
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.runs.batch_options import SamplingOptions
from agent_runtime.runs.progress import Progress
from agent_runtime.runs.task_list import TaskList
from agent_runtime.scorers.built_in import Scorer, as_built_in
from agent_runtime.scorers.judge import Judge
from agent_runtime.store.records import FINISHED
from agent_runtime.store.task_table import Rollout
from agent_runtime.store.writer import Entry, StoreWriter
from agent_runtime.support.options import check_keys
from agent_runtime.support.score_bounds import Bounds, bounds_for

HOPELESS_UNSCORED = 20


class Goal(NamedTuple):
    wanted: int
    per_task: int
    rollouts: int
    scorers: Collection[str]
    least: Bounds  # for every score that they give, or by name

    @classmethod
    def of(
        cls,
        options: SamplingOptions,
        tasks: int,
        rollouts: int,
        scorers: Mapping[str, Scorer | None],
    ) -> "Goal | None":
        """Among the `scorers`, None stands for the environment."""
        wanted = options.accept_until
        if not wanted:
            return None
        if not scorers:
            raise UsageError("--accept-until needs a --score to tell which episodes pass")
        least: Any = 1 if options.min_score is None else options.min_score
        if isinstance(least, Mapping):
            if not least:
                raise OptionError("min_score", "must be a number, or name at least one score")
            if all(map(_gives_one_score, scorers.values())):
                check_keys(least, scorers, "min_score")
        per_task = options.accept_per_task or math.ceil(wanted / tasks)
        most = min(per_task, rollouts)
        if tasks * most < wanted:
            flag = "--rollouts" if rollouts < per_task else "--accept-per-task"
            raise UsageError(
                f"{tasks:,} tasks cannot give {wanted:,} episodes at {most} each; raise {flag}"
            )
        return cls(wanted, per_task, rollouts, list(scorers), least)

    def passes(self, scores: Mapping[str, Score]) -> bool | None:
        """None if a score that counts has no value."""
        given = given_by(self.scorers, scores).items()
        own = {name: score for name, score in given if score.value is not None or not score.label}
        values = {name: score.value for name, score in own.items()}
        passes = True
        for name, least in bounds_for(self.least, own).items():
            value = values.get(name)
            if value is None:
                return None
            passes = passes and value >= least
        return passes if own else None


def _gives_one_score(scorer: Scorer | None) -> bool:
    """Only then are the names of its scores known ahead."""
    return scorer is not None and (isinstance(scorer, Judge) or bool(as_built_in(scorer)))


@dataclass(slots=True, eq=False)
class _Share:
    """One task's part in the quota."""

    task: int
    begun: int = 0
    passed: int = 0
    open: int = 0  # in flight, failed, or without a score
    resumable: list[int] = field(default_factory=list)  # rollouts
    is_queued: bool = False


class Quota:
    """Goes round the tasks that need more, until enough episodes reach the thresholds.

    Only as many are in flight as are expected to fill the quota, so little is bought beyond it.
    An episode does not pass if a fallback model answered in it, or if it went on without its state,
    as an export would leave it out.
    """

    def __init__(
        self, store: StoreWriter, tasks: TaskList, being_scored: Collection[int], goal: Goal
    ) -> None:
        self._store = store
        self._goal = goal
        self._being_scored = being_scored
        self._may_lack_state = bool(store.setting("allowed_lost_state"))
        self._accepted = 0
        self._decided = 0
        self._undecided = 0  # episodes that failed or have no score
        self._newly_unscored = 0
        self._shares: dict[int, _Share] = {}
        self._in_flight: dict[int, Entry] = {}
        self._queue: deque[_Share] = deque()
        for found in tasks.rollouts():
            self._take_over(found)
        # What is half paid for comes first, then the tasks that were tried least.
        for share in sorted(self._shares.values(), key=lambda it: (not it.resumable, it.begun)):
            self._enqueue(share)

    def _take_over(self, found: Rollout) -> None:
        share = self._shares.setdefault(found.task, _Share(found.task))
        if found.number is None:
            return
        share.begun = max(share.begun, found.rollout + 1)
        if found.status not in FINISHED:
            share.resumable.append(found.rollout)
            return
        share.open += 1
        if found.number in self._being_scored:
            self._in_flight[found.number] = self._store.entry(found.task, found.rollout, begun=True)
            return
        self._count(share, found.number, self._store.scores(found.number), found.fallback_turns)

    @property
    def is_ready(self) -> bool:
        if self._newly_unscored >= HOPELESS_UNSCORED and not self._decided:
            return False
        pass_rate = (self._accepted + 1) / (self._decided + 1)
        expected = self._accepted + len(self._in_flight) * pass_rate
        return bool(self._queue) and expected < self._goal.wanted

    @property
    def is_left(self) -> bool:
        return self._accepted < self._goal.wanted and bool(self._queue or self._in_flight)

    def take(self) -> Entry:
        share = self._queue.popleft()
        share.is_queued = False
        if share.resumable:
            entry = self._store.entry(share.task, share.resumable.pop(), begun=True)
        else:
            entry = self._store.entry(share.task, share.begun, begun=False)
            share.begun += 1
        share.open += 1
        self._in_flight[entry.number] = entry
        self._enqueue(share)
        return entry

    def settle(self, number: int, *, failed: bool) -> None:
        entry = self._in_flight.pop(number, None)
        if entry is None:
            return
        share = self._shares[entry.task]
        scores = {} if failed else self._store.scores(number)
        if not failed:  # an episode that has waited for a job goes on under a new entry
            entry = self._store.entry_numbered(number)
        if self._count(share, number, scores, entry.summary.fallback_turns):
            self._enqueue(share)
        elif not failed and number not in self._being_scored:
            self._newly_unscored += 1

    def describe(self, progress: Progress) -> Progress:
        wanted = self._goal.wanted
        return replace(progress, accepted=self._accepted, accept_until=wanted, seconds_left=None)

    def shortfall(self, stop: str | None) -> str | None:
        if self._accepted >= self._goal.wanted:
            return stop
        passed = f"only {self._accepted:,} of {self._goal.wanted:,} episodes passed"
        return f"{passed}; {stop or self._advice()}"

    def _advice(self) -> str:
        goal = self._goal
        if self._undecided:
            names = ", ".join(bounds_for(goal.least, goal.scorers))
            return f"{self._undecided:,} failed or have no score ({names})"
        shares = self._shares.values()
        if any(share.passed >= goal.per_task and share.begun < goal.rollouts for share in shares):
            return "to go on, raise --rollouts or --accept-per-task"
        return "to go on, raise --rollouts"

    def _count(
        self, share: _Share, number: int, scores: Mapping[str, Score], fallbacks: int
    ) -> bool:
        """Returns whether the episode is decided.

        An undecided one keeps its place in the share: another would likely be bought for nothing.
        """
        passes = self._goal.passes(scores)
        if passes is None:
            self._undecided += 1
            return False
        share.open -= 1
        self._decided += 1
        if passes and not (fallbacks or self._lacked_state(number)):
            share.passed += 1
            if share.passed <= self._goal.per_task:
                self._accepted += 1
        return True

    def _lacked_state(self, number: int) -> bool:
        """Only the steps say so, and they are read only in a run that has allowed it."""
        return self._may_lack_state and bool(state_it_lacked(self._store.episode(number)))

    def _enqueue(self, share: _Share) -> None:
        can_start = share.resumable or share.begun < self._goal.rollouts
        needs_more = share.passed + share.open < self._goal.per_task
        if can_start and needs_more and not share.is_queued:
            self._queue.append(share)
            share.is_queued = True
