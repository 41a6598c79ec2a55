"""The queries behind reports. They read totals and scores, and steps only for a vote."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from agent_runtime.messages import Json, Usage
from agent_runtime.store.plan import first_own_rollout
from agent_runtime.store.reader import USAGE_COLUMNS, StoreReader
from agent_runtime.store.records import ANSWER_CHARS, IS_FINISHED

MEASURES = (
    "turns",
    "seconds",
    "input_tokens",
    "output_tokens",
    "cost",
    "tool_calls",
    "tool_errors",
)
MAX_SCORE = 1e150  # beyond it, sums and squares overflow
WITH_PROVIDER = "SELECT episode FROM provider_requests WHERE seconds IS NULL"


class Episodes(NamedTuple):
    """Each list has one value for each episode."""

    numbers: list[int]
    tasks: list[int]
    rollouts: list[int]
    statuses: list[str]
    fallback_turns: list[int]

    def of_rollouts(self, rollouts: range) -> "Episodes":
        if not self.rollouts or (min(self.rollouts) in rollouts and max(self.rollouts) in rollouts):
            return self
        is_kept = [rollout in rollouts for rollout in self.rollouts]
        columns: Iterable[list[Any]] = self
        return Episodes._make([*itertools.compress(column, is_kept)] for column in columns)


def narrow(store: StoreReader, numbers: Iterable[int]) -> None:
    """From now on only these episodes count, for this connection alone.

    SQLite finds a temporary view before the file's own of the same name.
    """
    store.sql.execute("CREATE TEMP TABLE selected (number INTEGER PRIMARY KEY)")
    store.sql.execute_many("INSERT INTO selected VALUES (?)", ((number,) for number in numbers))
    store.sql.execute("DROP VIEW IF EXISTS temp.counted_episodes")
    store.sql.execute(
        "CREATE TEMP VIEW counted_episodes AS SELECT * FROM episodes WHERE number IN selected"
    )


def _spenders(store: StoreReader) -> str:
    """The episodes whose cost counts. Without a selection, those of retired tasks do too."""
    is_narrowed = store.sql.value("SELECT 1 FROM temp.sqlite_master WHERE name = 'selected'")
    return "counted_episodes" if is_narrowed else "episodes"


def with_provider(store: StoreReader) -> set[int]:
    """The episodes that wait for the answer of a provider's batch job."""
    return {*store.sql.column(WITH_PROVIDER)}


def episodes(store: StoreReader) -> Episodes:
    """Each column comes as one JSON array, which is quicker than a row for each episode."""
    columns = ("number", "task", "rollout", "status", "fallback_turns")
    arrays = ", ".join(f"json_group_array({column})" for column in columns)
    [row] = store.sql.rows(f"SELECT {arrays} FROM counted_episodes")
    return Episodes(*map(store.sql.decode, row))


def retired_tasks(store: StoreReader) -> int:
    """How many of the tasks that have left their file have episodes."""
    query = """SELECT count(*) FROM tasks
        WHERE retired AND EXISTS (SELECT 1 FROM episodes WHERE task = tasks.number)"""
    return int(store.sql.value(query))


def tasks(store: StoreReader) -> Iterator[tuple[int, Json]]:
    """Each task with its number, in order."""
    return ((number, store.sql.decode(data)) for number, _, data in stored_tasks(store))


def stored_tasks(store: StoreReader) -> Iterator[tuple[int, str, bytes]]:
    """Each task's number, id and JSON, in order."""
    query = """SELECT number, id, data FROM task_order CROSS JOIN tasks ON number = task
        ORDER BY position"""
    return store.sql.stream(query)


def task(store: StoreReader, number: int) -> Json:
    return decoded_task(
        store, store.sql.value("SELECT data FROM tasks WHERE number = ?", (number,))
    )


def decoded_task(store: StoreReader, data: bytes) -> Json:
    found: Json = store.sql.decode(data)
    return found


def fork_origins(store: StoreReader) -> dict[int, str]:
    """For each task of a fork, the id of the task that it was made from."""
    query = """SELECT number, coalesce(json_extract(CAST(data AS TEXT), '$.metadata.fork.task'), id)
        FROM tasks"""
    return dict(store.sql.rows(query))


def score_names(store: StoreReader) -> list[str]:
    return store.sql.column("SELECT DISTINCT name FROM scores ORDER BY name")


def scorers_of_several(store: StoreReader) -> list[str]:
    """The scorers whose scores have names of their own."""
    return store.sql.column("SELECT DISTINCT scorer FROM scores WHERE scorer IS NOT NULL")


def _scores_named(store: StoreReader) -> str:
    """The selected rows of the score whose name is the query's parameter."""
    selected = "" if _spenders(store) == "episodes" else " AND episode IN selected"
    return f"scores WHERE name = ?{selected}"


def score_values(store: StoreReader, name: str) -> dict[int, float]:
    """By episode, for those that have a value."""
    query = f"SELECT episode, value FROM {_scores_named(store)} AND abs(value) < {MAX_SCORE}"
    return dict(store.sql.rows(query, (name,)))


class Remark(msgspec.Struct, gc=False):
    episode: int
    is_unreadable: int
    has_failed: int
    cost: float | None


def remarkable_scores(store: StoreReader, name: str) -> list[Remark]:
    """The scores that have no value, or more than a value."""
    has_no_value = f"(value IS NULL OR abs(value) >= {MAX_SCORE})"
    query = f"""SELECT episode, unreadable, iif({has_no_value}, error IS NOT NULL, 0), cost
        FROM {_scores_named(store)} AND ({has_no_value} OR unreadable OR cost IS NOT NULL)"""
    return [*itertools.starmap(Remark, store.sql.rows(query, (name,)))]


def score_range(store: StoreReader, name: str) -> list[float]:
    """The least and the highest value in the whole run, whatever is selected. It may be empty."""
    query = f"SELECT min(value), max(value) FROM scores WHERE name = ? AND abs(value) < {MAX_SCORE}"
    return [value for value in store.sql.rows(query, (name,))[0] if value is not None]


def labels_given(store: StoreReader, name: str) -> dict[int, str | None]:
    """By episode, where the scorer did not fail. It is None if the scorer could read no answer."""
    query = """SELECT episode, iif(unreadable, NULL, label) FROM scores
        WHERE name = ? AND error IS NULL"""
    return dict(store.sql.rows(query, (name,)))


def answer(store: StoreReader, episode: int) -> str | None:
    """The whole answer. Only a long one is read from the episode's steps."""
    start: str | None = store.sql.value("SELECT answer FROM episodes WHERE number = ?", (episode,))
    if len(start or "") < ANSWER_CHARS:
        return start
    whole = store.episode_unless_deleted(episode)
    return whole.answer if whole else None


def scoring_error(store: StoreReader, episode: int, name: str) -> str:
    query = "SELECT error FROM scores WHERE episode = ? AND name = ?"
    return str(store.sql.value(query, (episode, name)))


_MEASURED = f"counted_episodes WHERE {IS_FINISHED} AND NOT fallback_turns AND rollout >= ?"


def measures(store: StoreReader) -> dict[str, list[float]]:
    """The known values of the MEASURES, of the finished episodes that are their model's own."""
    query = f"SELECT {', '.join(map(agents_own, MEASURES))} FROM {_MEASURED}"
    rows = store.sql.rows(query, (first_own_rollout(store),))
    cells = [*itertools.chain.from_iterable(rows)]
    return {
        name: [value for value in cells[column :: len(MEASURES)] if value is not None]
        for column, name in enumerate(MEASURES)
    }


def mean_measures(store: StoreReader, tasks: Iterable[int]) -> dict[str, float]:
    """The means of `measures` on some tasks. A measure that is never known is left out."""
    means = ", ".join(f"avg({agents_own(name)})" for name in MEASURES)
    # The plus sign keeps SQLite from looking up each task, which is slower than reading them all.
    query = f"SELECT {means} FROM {_MEASURED} AND +task IN (SELECT value FROM json_each(?))"
    listed = msgspec.json.encode([*tasks]).decode()
    [row] = store.sql.rows(query, (first_own_rollout(store), listed))
    return {name: mean for name, mean in zip(MEASURES, row, strict=True) if mean is not None}


def agents_own(column: str) -> str:
    """A column as SQL. One of usage is without what playing the user took."""
    if column == "seconds":  # imports were not timed
        return "nullif(seconds, 0)"
    if column not in USAGE_COLUMNS:
        return column
    return f"{column} - {_from_json('user_usage', column)}"


def _from_json(column: str, path: str) -> str:
    return f"iif({column} IS NULL, 0, coalesce(json_extract({column}, '$.{path}'), 0))"


class Spending(NamedTuple):
    agent: Usage
    user: Usage
    estimated: int  # how many episodes' cost is partly a guess


def spending(store: StoreReader) -> Spending:
    """What all episodes used, without the prefixes that they took over from others."""
    wholes = [f"sum({name} - {_from_json('inherited', name)})" for name in USAGE_COLUMNS]
    query = f"""SELECT sum(estimated_turns != 0), count(user_usage), {", ".join(wholes)}
        FROM {_spenders(store)}"""
    [(estimated, with_user, *totals)] = store.sql.rows(query)
    user = _users_usage(store) if with_user else dict.fromkeys(USAGE_COLUMNS)
    agent = {
        name: total and total - (user[name] or 0)
        for name, total in zip(USAGE_COLUMNS, totals, strict=True)
    }
    return Spending(Usage(**agent), Usage(**user), estimated or 0)


def _users_usage(store: StoreReader) -> dict[str, Any]:
    sums = ", ".join(
        f"sum(json_extract(user_usage, '$.{name}') - {_from_json('inherited', f'user.{name}')})"
        for name in USAGE_COLUMNS
    )
    [row] = store.sql.rows(f"SELECT {sums} FROM {_spenders(store)} WHERE user_usage IS NOT NULL")
    return dict(zip(USAGE_COLUMNS, row, strict=True))


def stops_and_tools(store: StoreReader) -> list[tuple[str | None, str | None, int]]:
    """Each pair of a stop reason and the tools that were called, and how many episodes have it."""
    query = "SELECT stop_reason, called, count(*) FROM counted_episodes GROUP BY 1, 2"
    return store.sql.rows(query)


def models(store: StoreReader) -> list[str]:
    """The models that were asked, the commonest first."""
    asked = "counted_episodes WHERE model IS NOT NULL AND rollout >= ?"
    first = (first_own_rollout(store),)
    names = store.sql.column(f"SELECT DISTINCT model FROM {asked}", first)
    if len(names) < 2:  # counting takes longer
        return names
    query = f"SELECT model FROM {asked} GROUP BY 1 ORDER BY count(*) DESC, 1"
    return store.sql.column(query, first)


def models_of_tasks(store: StoreReader) -> list[tuple[int, str]]:
    query = """SELECT DISTINCT task, model FROM counted_episodes
        WHERE model IS NOT NULL AND rollout >= ? ORDER BY model"""
    return store.sql.rows(query, (first_own_rollout(store),))
