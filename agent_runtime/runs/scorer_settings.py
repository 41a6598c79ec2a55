"""Keeps the scores under one name those of one scorer."""

import contextlib
from collections.abc import Mapping

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.runs.batch_options import JobOptions
from agent_runtime.runs.changes import differences
from agent_runtime.runs.scoring import Scoring
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.identity import comparable, describe, is_outdated
from agent_runtime.scorers.judge import NEEDS_A_STORED_RUN, Judge
from agent_runtime.scorers.loading import check_targets_together, needs_target
from agent_runtime.store import jsonl
from agent_runtime.store.folder import locked
from agent_runtime.store.score_table import ScoreTable
from agent_runtime.store.task_table import TaskTable
from agent_runtime.store.writer import StoreWriter

_IMPORTED = {"scorer": "imported"}


class ScorerSettings:
    """Compares scorers with those that gave the stored scores, and stores their descriptions.

    A rescoring writes beside the old scores, which it replaces at the end. So a paid verdict is
    never lost to a rescoring that fails, and no report sees two scorers under one name.
    """

    def __init__(self, store: StoreWriter, scorers: Mapping[str, Scorer]) -> None:
        self._store = store
        self._scorers = scorers
        self._descriptions = {name: describe(scorer) for name, scorer in scorers.items()}
        self._changed: set[str] = set()
        self._outdated: set[str] = set()
        self.rescored: set[str] = set()

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return locked(self._store.path.parent, "score.lock", "is scoring")

    def accept(
        self, *, capped: bool, rescore: bool = False, resume: bool = False, is_batch: bool = True
    ) -> None:
        """With `resume`, a rescoring that was left unfinished goes on. It needs a transaction."""
        for name, scorer in self._scorers.items():
            if is_batch and isinstance(scorer, Judge) and scorer.sample_for_labels:
                raise UsageError(NEEDS_A_STORED_RUN)
            self._require_ready(name, scorer, capped)
            then = (self._store.setting("scorers") or {}).get(name, _IMPORTED)
            changes = differences(comparable(then, scorer), self._descriptions[name])
            if not ScoreTable(self._store, name).has_verdicts():
                self._describe("scorers", name)
            elif is_outdated(then, scorer):
                self._begin_rescoring(name)
                self._outdated.add(name)
            elif rescore or (resume and self._is_under_way(name)):
                self._begin_rescoring(name)
                self.rescored.add(name)
            elif changes:
                raise UsageError(
                    f"the run's scores called {name!r} come from another scorer:\n{changes}\n"
                    "Keep both under two names, as in --score NAME=SCORER, "
                    "or replace them with `score --rescore`."
                )
            else:
                self._describe("scorers", name)
            if changes:
                self._changed.add(name)

    def require_all_replaced(self, episodes: set[int]) -> None:
        """Another scorer takes a name over whole, which would drop the other episodes' verdicts."""
        for name in sorted(self.rescored & self._changed):
            if others := ScoreTable(self._store, name).with_verdicts() - episodes:
                raise UsageError(
                    f"{len(others):,} episodes that are not selected have a score called {name!r} "
                    "from another scorer, and would lose it. Select them too, or give this scorer "
                    "a new name, as in --score NAME=SCORER."
                )

    async def renew_outdated(self, options: JobOptions) -> None:
        """Scores again what a built-in scorer scored by older rules. That costs nothing."""
        if not self._outdated:
            return
        scorers = {name: self._scorers[name] for name in self._outdated}
        scoring = Scoring(self._store, scorers, options, rescored=self._outdated)
        await scoring.score_all()
        self.publish(self._outdated, finished=self._outdated)

    def publish(self, names: set[str], *, finished: set[str]) -> None:
        """Puts new verdicts in place of the old: another scorer's, only once all are there."""
        self._store.flush_or_raise()
        with self._store.transaction():
            for name in names:
                scores = ScoreTable(self._store, name)
                if name in self._changed:
                    if name not in finished:
                        continue
                    scores.clear()
                scores.take_over_new()
                jsonl.mark_as_outdated(self._store)
                if name in finished:
                    ScoreTable(self._store, name, new=True).clear()
                    self._describe("scorers", name)

    def _is_under_way(self, name: str) -> bool:
        begun_with = (self._store.setting("new_scorers") or {}).get(name)
        if begun_with is None or differences(begun_with, self._descriptions[name]):
            return False
        return ScoreTable(self._store, name, new=True).has_verdicts()

    def _begin_rescoring(self, name: str) -> None:
        if not self._is_under_way(name):
            ScoreTable(self._store, name, new=True).clear()
            self._describe("new_scorers", name)

    def _describe(self, setting: str, name: str) -> None:
        stored: Json = self._store.setting(setting) or {}
        self._store.set_setting(setting, stored | {name: self._descriptions[name]})

    def _require_ready(self, name: str, scorer: Scorer, capped: bool) -> None:
        """Or the whole run would be paid for before the scorer could say what it lacks."""
        if isinstance(scorer, Judge):
            scorer.model.live.require_ready()
            if capped:
                scorer.model.live.require_prices()
        if not needs_target(scorer):
            return
        tasks = TaskTable(self._store)
        first = tasks.first()
        if first and not tasks.any_has("target"):
            fields = ", ".join(first.get("metadata") or ()) or "none"
            raise UsageError(
                f"the scorer {name!r} needs a target, and no task has one (their other fields: "
                f"{fields:.300}). Name its field with the --target-field of `batch` or `import`"
            )
        check_targets_together(scorer, tasks.text_targets())
