"""A selection's work in SQLite grows no faster than the run."""

import apsw
import pytest

from agent_runtime import select
from tests.support.scored_runs import stored


@pytest.mark.parametrize("where", ["pass_rate > 0.4", "score > 0.4", "status = completed"])
def test_twice_the_tasks_take_about_twice_the_instructions(where, tmp_path, monkeypatch):
    ticks = []

    def count_on(connection):
        connection.set_progress_handler(lambda: bool(ticks.append(1)), 10)

    def work(tasks):
        run = stored(tmp_path / str(tasks), {f"task {n}": [0, 1] for n in range(tasks)})
        ticks.clear()
        assert len(list(select(run, where=where))) >= tasks
        return len(ticks)

    monkeypatch.setattr(apsw, "connection_hooks", [count_on])
    assert work(200) < 2.2 * work(100)
