"""Opens a run's store, and reads its settings, totals and episodes."""

import contextlib
import math
from pathlib import Path
from typing import Any

import msgspec

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.scores import Criterion, Score
from agent_runtime.episodes.steps import Step
from agent_runtime.errors import StoreError, UsageError
from agent_runtime.messages import Usage
from agent_runtime.store import damage, migration, schema
from agent_runtime.store.records import IS_FINISHED, StepDecoder
from agent_runtime.support.file_names import RUN_FILE, folder_name
from agent_runtime.support.sqlite import Database
from agent_runtime.workspaces.contents import FOLDER

WORKSPACES = "workspaces"
CONVERSATIONS = "conversations"  # the source of a run that is an agent's store
USAGE_COLUMNS = Usage.__struct_fields__

SCORE_COLUMNS = """episode, name, value, cost, error, usage, explanation, unreadable, scorer,
    label, turns, criteria"""
# A score of an episode that has gone on since it was read is left out.
PUT_SCORE = f"""REPLACE INTO scores ({SCORE_COLUMNS})
    SELECT number, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13
    FROM episodes WHERE number = ?1 AND head = ?2"""

# A step comes after its parent. Asking for that keeps a damaged file from making this endless.
_CHAIN = """
    WITH RECURSIVE chain (number, parent, data) AS (
        SELECT number, parent, data FROM steps WHERE number = ?
        UNION ALL
        SELECT steps.number, steps.parent, steps.data FROM chain JOIN steps
        ON steps.number = chain.parent AND chain.parent < chain.number)
    SELECT parent,
        iif(typeof(data) = 'integer', (SELECT data FROM steps WHERE number = chain.data), data)
    FROM chain"""
_EPISODE = """
    SELECT episodes.id, data, rollout, head, model, tools, seconds, metadata
    FROM episodes JOIN tasks ON tasks.number = task WHERE episodes.number = ?"""


def score_row(episode: int, head: int, name: str, score: Score) -> tuple[object, ...]:
    """The parameters of PUT_SCORE."""
    cost = usage = None
    if score.usage:
        cost = score.usage.cost
        usage = msgspec.json.encode(score.usage).decode()
    row: tuple[object, ...] = episode, head, name, score.value, cost
    row += score.error, usage, score.explanation, score.unreadable, score.scorer
    return *row, score.label, json_or_null(score.turns), json_or_null(score.criteria)


def json_or_null(value: object) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


class StoreReader:
    """An open store, which is in the current format whatever its file is in.

    Each query is its own short transaction, so a slow reader never holds back a writer.
    `sql` is for the modules of this package alone.
    """

    def __init__(self, folder: Path, *, writable: bool = False) -> None:
        self.path = folder / RUN_FILE
        if not (writable or self.path.is_file()):
            raise UsageError(_why_no_run(folder))
        if writable:
            damage.refuse_emptied(self.path)
            _create_if_missing(self.path.resolve())
        self.sql = Database(self.path, schema.KIND, write=writable)
        self.decoder = StepDecoder(self.shared)
        self._has_many_writers = False
        self._checkpoints: damage.Checkpoints | None = None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.sql.close)
            self.is_new = self.sql.is_empty
            if not self.is_new:
                damage.check(self.sql)
            if writable:
                self._prepare_to_write()
            else:
                self._prepare_to_read()
            on_failure.pop_all()

    def _prepare_to_read(self) -> None:
        if self.is_new:
            raise UsageError(
                f"{self.path.parent} holds no run yet. If it held one, {RUN_FILE} is damaged: "
                f"it was emptied, or copied without {RUN_FILE}-wal."
            )
        if self.sql.version < schema.FORMAT_VERSION:
            migration.disguise(self.sql)

    def _prepare_to_write(self) -> None:
        if not self.is_new and self.sql.version < schema.FORMAT_VERSION:
            migration.migrate(self.sql)
        self.sql.use_log()
        self.sql.execute("PRAGMA journal_size_limit = 67108864")
        self._has_many_writers = self.source == CONVERSATIONS
        if self._has_many_writers:  # what one of them replaces today must not outlast a deletion
            self.sql.execute("PRAGMA secure_delete = ON")
        self._checkpoints = damage.Checkpoints(self.sql)

    def create_tables(self) -> None:
        """Gives a new store its tables. It is called inside the first transaction."""
        schema.create_missing(self.sql)

    def close(self) -> None:
        checkpoints = self._checkpoints
        self._checkpoints = None
        if checkpoints:
            # To take up the log again, a writer would have to wait for every reader.
            checkpoints.finish(leave_log=not self._has_many_writers)
        self.sql.close()

    def empty_log(self) -> bool:
        """For a writer. False if a reader still needs the log."""
        assert self._checkpoints
        return self._checkpoints.empty_log()

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """All that is read in the block is one state of a run that may be going on."""
        return self.sql.snapshot()

    def setting(self, name: str) -> Any:
        stored = self.sql.value("SELECT value FROM settings WHERE name = ?", (name,))
        return None if stored is None else self.sql.decode(stored)

    @property
    def source(self) -> str | None:
        """What makes the run's episodes, such as "batch". None if nothing has begun to."""
        configs = None if self.is_new else self.setting("configs")
        return configs[-1].get("source", "batch") if configs else None

    def shared(self, id: str) -> bytes:
        data: bytes | None = self.sql.value("SELECT data FROM shared WHERE id = ?", (id,))
        if data is None:
            raise self.sql.damaged("a turn's setup or tools are missing")
        return data

    def steps(self, head: int | None) -> list[bytes]:
        """The stored steps that end with this one, from the first."""
        if head is None:
            return []
        chain = self.sql.rows(_CHAIN, (head,))
        if not chain or chain[-1][0] is not None:
            raise self.sql.damaged("some steps of an episode are missing")
        return [data for _, data in reversed(chain)]

    def decoded_steps(self, head: int | None) -> list[Step]:
        with self.sql.decoding():
            return self.decoder.steps(self.steps(head))

    def usage(self) -> Usage:
        """What all episodes used, without the prefixes that they took over from others."""
        sums = ", ".join(
            f"sum({column} - coalesce(json_extract(inherited, '$.{column}'), 0))"
            for column in USAGE_COLUMNS
        )
        [totals] = self.sql.rows(f"SELECT {sums} FROM episodes")
        return Usage(**dict(zip(USAGE_COLUMNS, totals, strict=True)))

    def cost(self) -> float | None:
        """What the episodes and their scoring cost."""
        return (self.usage() + Usage(cost=self.scoring_cost())).cost

    def scoring_cost(self) -> float | None:
        query = """SELECT sum(cost)
            FROM (SELECT cost FROM scores UNION ALL SELECT cost FROM new_scores)"""
        cost: float | None = self.sql.value(query)
        return cost

    def finished(self, *, before: float = math.inf, rollouts: float = math.inf) -> int:
        """How many episodes are finished, of the tasks before a position and the first rollouts."""
        query = f"""SELECT count(*) FROM task_order CROSS JOIN counted_episodes USING (task)
            WHERE position < ? AND rollout < ? AND {IS_FINISHED}"""
        return int(self.sql.value(query, (before, rollouts)))

    def tasks_begun_from(self, position: int) -> int:
        """How many tasks that count, at this position or a later one, have episodes."""
        query = """SELECT count(DISTINCT task) FROM task_order JOIN counted_episodes USING (task)
            WHERE position >= ?"""
        return int(self.sql.value(query, (position,)))

    def episode(self, number: int) -> Episode:
        row = self.sql.row(_EPISODE, (number,))
        if row is None:
            raise self.sql.damaged("an episode or its task is missing")
        id, task, rollout, head, model, tools, seconds, metadata = row
        own = self.sql.decode(metadata) if metadata else {}
        progress = EpisodeProgress(id, self.sql.decode(task), rollout, own)
        progress.model = model
        progress.seconds = seconds
        with self.sql.decoding():
            progress.tools = self.decoder.tools(tools) if tools else ()
        workspace = self.path.parent / WORKSPACES / folder_name(id)
        if workspace.is_dir():
            progress.workspace = workspace
        progress.extend(self.decoded_steps(head))
        if progress.workspace_changes and self.source == CONVERSATIONS:
            progress.workspace_contents = own_contents(self.path.parent, id)
        progress.score_details = self.scores(number)
        return Episode.of(progress)

    def episode_unless_deleted(self, number: int) -> Episode | None:
        """For one that was listed earlier, as a conversation can be deleted at any time."""
        try:
            return self.episode(number)
        except StoreError:
            if self.source != CONVERSATIONS or self.sql.row(_EPISODE, (number,)):
                raise
            return None

    def scores(self, episode: int, table: str = "scores") -> dict[str, Score]:
        query = f"""SELECT name, value, explanation, error, usage, unreadable, scorer,
            label, turns, criteria FROM {table} WHERE episode = ? ORDER BY name"""
        return {name: self._score(*row) for name, *row in self.sql.rows(query, (episode,))}

    def _score(self, *row: Any) -> Score:
        value, explanation, error, usage, unreadable, scorer, label, turns, criteria = row
        return Score(
            value,
            explanation,
            error,
            usage=self.sql.decode(usage, Usage) if usage else None,
            unreadable=bool(unreadable),
            scorer=scorer,
            label=label,
            turns=self.sql.decode(turns) if turns else (),
            criteria=self.sql.decode(criteria, list[Criterion]) if criteria else (),
        )


def _create_if_missing(path: Path) -> None:
    """It appears with its first page, as an empty file that a kill left would count as damaged."""
    if path.exists():
        return
    draft = path.with_name(f"{path.name}.new")
    try:
        for leftover in (draft, *(Path(f"{path}-{end}") for end in ("wal", "shm", "journal"))):
            leftover.unlink(missing_ok=True)
        with contextlib.closing(Database(draft, schema.KIND, write=True)) as sql:
            sql.execute("PRAGMA page_size = 16384")  # several usual steps fit, so little is wasted
            sql.execute("PRAGMA journal_mode = OFF")
            sql.execute("PRAGMA user_version = 0")
        draft.rename(path)
    except OSError as error:
        raise StoreError(f"{path} cannot be made: {error.strerror}") from None


def own_contents(folder: Path, id: str) -> Path:
    """The versions of a conversation's files. No other shares them, so they can be deleted."""
    return folder / WORKSPACES / FOLDER / "own" / folder_name(id)


def _why_no_run(folder: Path) -> str:
    if folder.name == RUN_FILE:
        return f"name the run's folder, {folder.parent}, and not its {RUN_FILE}"
    if not folder.exists():
        return f"{folder} is not a run's folder: there is no such folder"
    if not folder.is_dir():
        return f"{folder} is not a run's folder: it is a file"
    problem = f"{folder} is not a run's folder: it has no {RUN_FILE}"
    inside = sorted(str(store.parent) for store in folder.glob(f"*/{RUN_FILE}"))
    return f"{problem}. Runs in it: {', '.join(inside[:5])}" if inside else problem
