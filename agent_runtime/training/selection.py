"""Decides, for one episode at a time, whether it is exported and in which form."""

import copy
from collections.abc import Mapping

from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.lost_state import WITHOUT_ITS_STATE, state_it_lacked
from agent_runtime.errors import UsageError
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.selection.selector import Selector
from agent_runtime.store.export_queries import score_names
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.records import FINISHED
from agent_runtime.support.options import one_or_several, suggestion
from agent_runtime.support.score_bounds import bounds_for
from agent_runtime.training.columns import SOURCE, Columns
from agent_runtime.training.decontamination import Benchmarks
from agent_runtime.training.formats.base import ExportFormat
from agent_runtime.training.listing import Listed
from agent_runtime.training.outcomes import Omitted, Rollout
from agent_runtime.training.redaction import redact, redacted_data, redacted_id
from agent_runtime.training.rewriting import BROKEN, rewrite_episode, rewritten
from agent_runtime.training.ruler import characters
from agent_runtime.training.samples import LeftOut

BY_A_FALLBACK = "a fallback model answered"


class Intake:
    """Takes a stored episode through the selection and the rewrites, and then checks the result."""

    def __init__(self, format: ExportFormat, stores: Mapping[str, StoreReader]) -> None:
        options = format.options
        self._options = options
        self._format = format
        self._stores = stores
        self._selector = Selector(
            SelectionOptions(where=options.where, filter=options.filters),
            list(stores.values()),
        )
        self._statuses = one_or_several(options.status or ())
        if format.is_training_data and not self._statuses:
            self._statuses = list(FINISHED)
        self.scores = _Scores(format, stores)
        self.benchmarks = Benchmarks(options)
        source = [SOURCE] if len(stores) > 1 and format.names_its_source else []
        self._columns = Columns([*source, *(options.column or ())], stores)

    def take(self, listed: Listed) -> Rollout | Omitted | None:
        """None for a conversation that has been deleted since it was listed."""
        store = self._stores[listed.origin.source]
        try:
            self._check_unread(listed, store)
            episode = store.episode_unless_deleted(listed.number)
            if episode is None:
                return None
            episode = rewritten(self._selected(listed, episode), self._options.rewrites)
        except LeftOut as why:
            return self._unwritten(listed, why)
        origin = replace(listed.origin, episode=episode.id, task=(episode.task or {}).get("id"))
        score = episode.scores.get(self.scores.name or "")
        try:
            self._check_result(episode, score)
        except LeftOut as why:
            return Omitted(origin, why)
        columns = self._columns.of(listed, episode)
        return Rollout(episode, score, listed.has_relatives, origin, listed.task, columns)

    def _check_unread(self, listed: Listed, store: StoreReader) -> None:
        """The tests that need no messages come first, as decoding those is most of the work."""
        if listed.is_retired:
            raise LeftOut("its task has left the task file")
        if condition := self._selector.of(store).failed_condition(listed.number):
            raise LeftOut(f"fails {condition}")

    def _selected(self, listed: Listed, episode: Episode) -> Episode:
        """Raises LeftOut for the first test that the stored episode fails."""
        store = self._stores[listed.origin.source]
        if self._statuses and episode.status not in self._statuses:
            raise LeftOut(f"status {episode.status}", episode.error or episode.stop_reason or "")
        if self._format.is_training_data and listed.has_fallback:
            raise LeftOut(BY_A_FALLBACK)
        self._check_state(episode)
        self.scores.check(episode)
        if self._selector.filters:
            # A filter may change what it is given, and the episodes of a run share their tools.
            given = rewrite_episode(episode, tools=copy.deepcopy(episode.tools))
            if function := self._selector.of(store).failed_filter(given):
                raise LeftOut(f"fails {function}")
            episode = store.episode_unless_deleted(listed.number) or episode
        _give_ids(episode, listed)
        if self._options.rewrites:  # which may disguise a passage
            self.benchmarks.check(episode)
        return episode

    def _check_state(self, episode: Episode) -> None:
        needs_state = self._format.is_training_data and not self._options.keep_lost_state
        if needs_state and (lost := state_it_lacked(episode)):
            raise LeftOut(f"{WITHOUT_ITS_STATE}; --keep-lost-state keeps it", lost)

    def _unwritten(self, listed: Listed, why: LeftOut) -> Omitted:
        """What has not been through the rewrites must not be quoted beside the rows either."""
        rewrites = [rewrite.function for rewrite in self._options.rewrites]
        if not rewrites:
            return Omitted(listed.origin, why)
        origin = replace(listed.origin, task=None)
        reason = why.reason
        if redact in rewrites:
            origin = replace(origin, episode=redacted_id(origin.episode))
            reason = redacted_data(reason)  # which may quote a condition
        return Omitted(origin, type(why)(reason, why.detail if reason == BROKEN else ""))

    def _check_result(self, episode: Episode, score: float | None) -> None:
        options = self._options
        if score is None and self.scores.is_needed and self._format.needs_own_score:
            raise LeftOut("no score, as a rewrite changed its answer")
        _check_range("turns", episode.turns, options.min_turns, options.max_turns)
        written = episode.walk() if options.subagents or self._format.holds_subagents else [episode]
        messages = [message for each in written for message in each.messages]
        if options.max_tool_errors is not None:
            errors = sum(message.is_error for message in messages)
            _check_range("tool errors", errors, None, options.max_tool_errors)
        if options.max_repairs is not None:
            calls = [call for message in messages for call in message.tool_calls]
            flawed = sum(bool(call.repairs) or call.arguments is None for call in calls)
            _check_range("repairs", flawed, None, options.max_repairs)
        if options.max_chars:
            _check_range("chars", sum(map(characters, messages)), None, options.max_chars)
        self.benchmarks.check(episode)


class _Scores:
    """The score that the rows hold, and the bounds on the scores."""

    def __init__(self, format: ExportFormat, stores: Mapping[str, StoreReader]) -> None:
        options = format.options
        by_run = {source: score_names(store) for source, store in stores.items()}
        names = sorted({name for of_run in by_run.values() for name in of_run})
        self.is_needed = format.needs_score(bool(names))
        has_bounds = options.min_score is not None or options.max_score is not None
        chosen = [options.score] if options.score else names
        self._least = bounds_for(options.min_score, chosen)
        self._most = bounds_for(options.max_score, chosen)
        self._needed = sorted({*self._least, *self._most, *(chosen if self.is_needed else ())})
        if self.is_needed and len(chosen) > 1:
            raise UsageError(
                f"the run has several scores; choose one with --score: {', '.join(names)}"
            )
        for source, of_run in by_run.items():
            run = "the run" if len(by_run) == 1 else f"the run {source}"
            if (self.is_needed or has_bounds) and not of_run:
                raise UsageError(
                    f"this needs scores, and {run} has none; add them with `agent-runtime score`"
                )
            for name in [*self._needed, *filter(None, [options.score])]:
                if name not in of_run:
                    raise UsageError(f"{run} has no score {name!r}. {suggestion(name, of_run)}")
        self.name = chosen[0] if len(chosen) == 1 else None
        self.is_ambiguous = len(chosen) > 1

    def check(self, episode: Episode) -> None:
        for name in self._needed:
            score = episode.scores.get(name)
            if score is None:
                raise LeftOut("no score", name)
            _check_range("score", score, self._least.get(name), self._most.get(name), label=name)


def _give_ids(episode: Episode, listed: Listed) -> None:
    """The listing's ids differ from the stored ones where two runs use the same."""
    prefix = listed.origin.episode.removesuffix(episode.id)
    task = {**(episode.task or {}), "id": listed.origin.task}
    for each in episode.progress.walk():
        each.id = prefix + each.id
        each.task = task


def _check_range(
    name: str, value: float, least: float | None, most: float | None, *, label: str = ""
) -> None:
    flag = name.replace(" ", "-")
    if least is not None and value < least:
        raise LeftOut(f"below --min-{flag}", f"{label or name}: {value}")
    if most is not None and value > most:
        raise LeftOut(f"above --max-{flag}", f"{label or name}: {value}")
