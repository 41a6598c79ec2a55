"""Stitches requests into the episodes of a run. All that it knows is in the store, so nothing grows in memory."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent_runtime.agent.episode import Episode
from agent_runtime.agent.steps import End
from agent_runtime.errors import ContextOverflowError, ModelError, StoreError
from agent_runtime.messages import Message, ToolSpec
from agent_runtime.runs.database import store_errors
from agent_runtime.runs.store import Entry
from agent_runtime.runs.writer import RunWriter

_SCHEMA = (
    # The step that each history ends in, and the history at which each episode stands.
    "CREATE TABLE IF NOT EXISTS histories (mark BLOB PRIMARY KEY, step INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS episode_ends (episode INTEGER PRIMARY KEY, mark BLOB NOT NULL, head INTEGER NOT NULL)",
    "CREATE INDEX IF NOT EXISTS episode_ends_by_mark ON episode_ends (mark)",
)
# The marks are committed after the steps. If a kill comes between the two, the head tells, and the next turn branches.
_STANDING_AT = """SELECT task, rollout FROM episode_ends JOIN episodes ON number = episode
    WHERE mark = ? AND episodes.head = episode_ends.head ORDER BY episode DESC LIMIT 1"""


class Recorder:
    def __init__(self, folder: Path, on_failure: Callable[[StoreError], None]) -> None:
        self.on_failure = on_failure
        self._writer = RunWriter(folder, {"source": "serve"})
        self._store = self._writer.store
        with self._store.transaction() as connection:
            for statement in _SCHEMA:
                connection.execute(statement)

    def close(self) -> None:
        self._writer.close()

    def record(
        self, messages: Sequence[Message], marks: Sequence[bytes], tools: Sequence[ToolSpec], error: ModelError | None
    ) -> str:
        """Commits a request with its reply as the last message, or with its error. Returns the episode's id."""
        writer, store = self._writer, self._store
        with store_errors(store.path):
            entry, episode = self._episode_for(messages[: None if error else -1], marks)
            known, episode.tools = len(episode.messages), tools
            if turn := messages[-1].turn:
                episode.model = turn.model
                episode.seconds += turn.timing.e2el if turn.timing else 0.0
            steps = [writer.append(entry, episode, message) for message in messages[known:]]
            head = writer.append(entry, episode, _failure(error) if error else _end(messages[-1]))
            writer.flush()
            with store.transaction() as connection:
                connection.executemany("REPLACE INTO histories VALUES (?, ?)", zip(marks[known:], steps, strict=True))
                connection.execute("REPLACE INTO episode_ends VALUES (?, ?, ?)", (entry.number, marks[-1], head))
        return episode.id

    def _episode_for(self, history: Sequence[Message], marks: Sequence[bytes]) -> tuple[Entry, Episode]:
        """The episode that the history continues, or a new one that shares the longest start of it that is stored."""
        store, step = self._store, None
        for index in reversed(range(len(history))):
            if step := step or store.value("SELECT step FROM histories WHERE mark = ?", marks[index]):
                for task, rollout in store.connection.execute(_STANDING_AT, (marks[index],)).fetchall():
                    entry = store.entry(task, rollout, begun=True)
                    return entry, store.episode(entry.number)
                if history[index].role == "assistant":  # what follows it may have been stored by a twin conversation
                    break
        opening = next((n for n, message in enumerate(history) if n and message.role == "assistant"), len(history))
        prompt = next((message.text for message in reversed(history[:opening]) if message.role == "user"), "")
        task = self._writer.task({"id": marks[opening - 1].hex()[:16], "prompt": prompt})
        episode = Episode()
        episode._extend(store.decoder.steps(store.steps(step)))
        return self._writer.begin(task, episode, after=step), episode


def for_record(messages: Sequence[Message]) -> list[Message]:
    """Without the client's own form of each, which only repeats it."""
    return [
        replace(message, native=None) if message.native and message.native.origin.startswith("client/") else message
        for message in messages
    ]


def _end(reply: Message) -> End:
    reason = reply.turn.stop_reason if reply.turn else "stop"
    if reason == "stop":
        return End("completed", "answer", reply.text.strip())
    return End("completed", reason) if reason == "tool_calls" else End("limit", reason, reply.text.strip() or None)


def _failure(error: ModelError) -> End:
    return End("limit" if isinstance(error, ContextOverflowError) else "failed", error.kind, error=str(error))
