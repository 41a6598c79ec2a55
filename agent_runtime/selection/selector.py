"""Takes stored episodes through conditions and functions, and counts what each one removes."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import UsageError
from agent_runtime.selection.checks import check_values
from agent_runtime.selection.conditions import Condition, parse, refusal
from agent_runtime.selection.fields import Field, field_named
from agent_runtime.selection.functions import NamedFunction, load_function
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.selection.values import items_of
from agent_runtime.store import selection_queries as queries
from agent_runtime.store.reader import StoreReader
from agent_runtime.support.options import described, one_or_several, plain_number

EXAMPLES = 3


class Removed(Struct, kw_only=True):
    """What one condition or filter removed. An episode counts under the first that it fails."""

    by: str
    """The text of the condition, or the name of the filter."""

    episodes: int = 0
    """How many episodes it removed."""

    without_value: int = 0
    """How many of these episodes were removed because they have no value for the field."""

    examples: list[str] = []  # msgspec makes a new one each time
    """The ids of the first three of these episodes."""


class SelectionSummary(Struct, frozen=True, kw_only=True):
    """How many episodes `where` and `filter` kept, and what removed the others."""

    conditions: list[str]
    """The text of each condition, and then the name of each filter."""

    by_outcome: bool
    """Whether the selection can depend on how the episodes went. A mean of such a selection is not
    the run's score.
    """

    seen: int
    """How many episodes were tested."""

    kept: int
    """How many episodes were selected."""

    removed: list[Removed]
    """What each condition and filter removed, in the order of `conditions`."""


class Selector:
    """A selection on open runs. Making it refuses what none of them could meet by its spelling."""

    def __init__(self, options: SelectionOptions, stores: Sequence[StoreReader]) -> None:
        conditions = [each for text in one_or_several(options.where or ()) for each in parse(text)]
        self.tests = [(condition, _checked_field(condition, stores)) for condition in conditions]
        self.filters = [
            load_function(each, "filter") for each in one_or_several(options.filter or ())
        ]
        names = [*(each.text for each in conditions), *(each.name for each in self.filters)]
        self.removed = [Removed(by=name) for name in names]
        self.seen = 0

    def __bool__(self) -> bool:
        return bool(self.removed)

    @property
    def is_by_outcome(self) -> bool:
        """What a function looks at is unknown, so it may be the outcome."""
        return bool(self.filters) or not all(field.is_given for _, field in self.tests)

    def of(self, store: StoreReader) -> "RunSelector":
        return RunSelector(self, store)

    def summary(self) -> SelectionSummary:
        """What has been counted so far. An episode counts each time that it is tested."""
        return SelectionSummary(
            conditions=[removed.by for removed in self.removed],
            by_outcome=self.is_by_outcome,
            seen=self.seen,
            kept=self.seen - sum(removed.episodes for removed in self.removed),
            removed=[replace(each, examples=[*each.examples]) for each in self.removed],
        )


class RunSelector:
    """A selection at work on one run, whose episodes go by their numbers in the store."""

    def __init__(self, selector: Selector, store: StoreReader) -> None:
        self._selector = selector
        self._store = store

    def numbers(self) -> Iterator[int]:
        """The selected episodes, in the order of the tasks. Only a function has them decoded."""
        return filter(self.keeps, queries.numbers(self._store))

    def episodes(self) -> Iterator[tuple[int, Episode]]:
        for number in queries.numbers(self._store):
            if not self.failed_condition(number):
                episode = self._store.episode_unless_deleted(number)
                if episode and not self.failed_filter(episode):
                    yield number, episode

    def keeps(self, number: int) -> bool:
        if self.failed_condition(number):
            return False
        if not self._selector.filters:
            return True
        episode = self._store.episode_unless_deleted(number)
        return episode is not None and not self.failed_filter(episode)

    def awaits(self, task: int, rollout: int) -> bool:
        """Whether an episode that has not begun belongs here. No outcome is assumed for it."""
        return not self._selector.is_by_outcome and all(
            condition.holds(field.planned(self._store, task, rollout))
            for condition, field in self._selector.tests
            if field.planned
        )

    def failed_condition(self, number: int) -> str | None:
        """The first condition that the episode fails, if any. It counts the episode as seen."""
        selector = self._selector
        selector.seen += 1
        for (condition, field), removed in zip(selector.tests, selector.removed, strict=False):
            value = field.read(self._store, number)
            if not condition.holds(value):
                removed.episodes += 1
                removed.without_value += not (isinstance(value, list) or items_of(value))
                if len(removed.examples) < EXAMPLES:
                    removed.examples.append(queries.column(self._store, "id", number))
                return removed.by
        return None

    def failed_filter(self, episode: Episode) -> str | None:
        """The first function that rejects an episode which has met the conditions, if any."""
        selector = self._selector
        counts = selector.removed[len(selector.tests) :]
        for function, removed in zip(selector.filters, counts, strict=True):
            if not _accepts(function, episode):
                removed.episodes += 1
                if len(removed.examples) < EXAMPLES:
                    removed.examples.append(episode.id)
                return removed.by
        return None


def _checked_field(condition: Condition, stores: Sequence[StoreReader]) -> Field:
    try:
        found = field_named(condition.field, stores)
        check_values(condition, found)
    except UsageError as error:
        raise refusal(condition.text, str(error)) from None
    return found


def _accepts(function: NamedFunction, episode: Episode) -> bool:
    """A function that forgets to return would otherwise reject everything."""
    verdict = plain_number(function.call(episode))
    if not isinstance(verdict, bool):
        raise function.fault(episode, f"returned {described(verdict)}, and not True or False")
    return verdict
