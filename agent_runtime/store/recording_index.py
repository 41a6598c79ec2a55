"""The gateway's index of a recording: where a history, a message or a reply is already stored."""

from collections.abc import Iterable, Mapping

from agent_runtime.store.writer import Entry, StoreWriter


class RecordingIndex:
    """A mark is a digest of a history, from its first message to its last."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._sql = store.sql
        with store.transaction():  # a user may have dropped the index to save space
            store.create_tables()

    def step_holding(self, digest: bytes) -> int | None:
        """The step that holds a message in full."""
        query = "SELECT step FROM gateway_messages WHERE digest = ?"
        step: int | None = self._sql.value(query, (digest,))
        return step

    def task_of_reply(self, sign: bytes) -> int | None:
        query = "SELECT task FROM gateway_replies WHERE mark = ?"
        task: int | None = self._sql.value(query, (sign,))
        return task

    def end_of(self, mark: bytes) -> tuple[int, int] | None:
        """The step that a history ends in, and its task."""
        return self._sql.row("SELECT step, task FROM gateway_histories WHERE mark = ?", (mark,))

    def episode_at(self, mark: bytes) -> Entry | None:
        """The latest episode whose messages are this history.

        The index is committed after the steps. If a kill came between the two, the heads differ,
        and the next turn begins a branch.
        """
        query = """SELECT task, rollout FROM gateway_episodes JOIN episodes ON number = episode
            WHERE mark = ? AND episodes.head = gateway_episodes.head
            ORDER BY episode DESC LIMIT 1"""
        found = self._sql.row(query, (mark,))
        return self._store.entry(*found, begun=True) if found else None

    def add(
        self,
        entry: Entry,
        mark: bytes,
        *,
        contents: Mapping[bytes, int],
        histories: Mapping[bytes, int],
        replies: Iterable[bytes],
    ) -> None:
        """Notes that the episode now stands at `mark`, with its new steps by digest and by mark."""
        with self._sql.transaction():
            self._sql.execute_many(
                "REPLACE INTO gateway_messages (digest, step) VALUES (?, ?)", contents.items()
            )
            self._sql.execute_many(
                "REPLACE INTO gateway_replies (mark, task) VALUES (?, ?)",
                [(sign, entry.task) for sign in replies],
            )
            self._sql.execute_many(
                "REPLACE INTO gateway_histories (mark, step, task) VALUES (?, ?, ?)",
                [(history, step, entry.task) for history, step in histories.items()],
            )
            self._sql.execute(
                "REPLACE INTO gateway_episodes (episode, mark, head) VALUES (?, ?, ?)",
                (entry.number, mark, entry.head),
            )
