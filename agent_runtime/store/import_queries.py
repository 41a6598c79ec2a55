"""What an import asks of the run that it adds to."""

from agent_runtime.messages import Json
from agent_runtime.store.reader import StoreReader


def episode_numbers(store: StoreReader) -> dict[str, int]:
    """The number of each episode, by its id."""
    return dict(store.sql.rows("SELECT id, number FROM episodes"))


def stored_task(store: StoreReader, id: str) -> Json | None:
    data = store.sql.value("SELECT data FROM tasks WHERE id = ?", (id,))
    return store.sql.decode(data, Json) if data else None
