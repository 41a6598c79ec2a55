"""Caps, weights and the shuffle. The rows wait in a temporary file until all of them are known."""

import hashlib
import pickle
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from agent_runtime.errors import OptionError
from agent_runtime.support.options import suggestion
from agent_runtime.support.score_bounds import bounds_for
from agent_runtime.training.options import Mixing
from agent_runtime.training.outcomes import Omitted, Written
from agent_runtime.training.samples import LeftOut
from agent_runtime.training.scratch import scratch_database

_SCHEMA = """CREATE TABLE waiting (
    source TEXT, split TEXT, start INTEGER, lot BLOB, place BLOB, is_drawn INTEGER DEFAULT 0)"""
_DRAW = """UPDATE waiting SET is_drawn = 1
    WHERE rowid IN (SELECT rowid FROM waiting WHERE source = ? ORDER BY lot, rowid LIMIT ?)"""
# A task's rollouts have the same lot. Part of a group would give its rollouts other advantages.
_DRAW_GROUPS = """UPDATE waiting SET is_drawn = 1 WHERE source = ?1 AND lot IN (
    SELECT lot FROM (SELECT lot, sum(count(*)) OVER (ORDER BY lot) AS total
                     FROM waiting WHERE source = ?1 GROUP BY lot)
    WHERE total <= ?2)"""


class Mixer:
    """With `by_task`, a task's rollouts are drawn and shuffled together.

    `folder` is where the rows wait, if not in the system's folder for temporary files.
    """

    def __init__(
        self, options: Mixing, sources: Collection[str], folder: Path | None, *, by_task: bool
    ) -> None:
        self._options = options
        self._by_task = by_task
        self._caps = bounds_for(options.cap, sources)
        self._weights = bounds_for(options.weight, sources)
        _check_names("cap", self._caps, sources)
        _check_names("weight", self._weights, sources)
        if self._weights and (missing := [name for name in sources if name not in self._weights]):
            raise OptionError("weight", f"must be given for every run, and {missing[0]} has none")
        self._available: Counter[str] = Counter()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._sql = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._sql.close()
        self._file.close()

    def add(self, split: str, written: Written) -> None:
        origin = written.origins[0]
        # Not the episode's id, which is random: the same tasks are drawn in any run of them.
        unit = (origin.task,) if self._by_task else (origin.task, origin.rollout)
        lot = self._hash("draw", origin.source, *unit)
        place = self._hash("shuffle", "" if self._by_task else origin.source, *unit)
        row = (origin.source, split, self._file.tell(), lot, place)
        self._sql.execute("INSERT INTO waiting VALUES (?, ?, ?, ?, ?, 0)", row)
        pickle.dump(written, self._file)
        self._available[origin.source] += 1

    def mixed(self) -> Iterator[tuple[str, Written | Omitted]]:
        """All that was added, each with its split."""
        quotas = self._quotas()
        self._sql.executemany(_DRAW_GROUPS if self._by_task else _DRAW, quotas.items())
        order = "place, rowid" if self._options.shuffle else "rowid"
        query = f"SELECT source, split, start, is_drawn FROM waiting ORDER BY {order}"
        for source, split, start, is_drawn in self._sql.execute(query):
            self._file.seek(start)
            written: Written = pickle.load(self._file)
            if is_drawn:
                yield split, written
                continue
            flag = "--cap" if quotas[source] == self._caps.get(source) else "--weight"
            why = LeftOut(f"beyond its run's {flag}")
            yield from ((split, Omitted(origin, why)) for origin in written.origins)

    def _hash(self, *parts: object) -> bytes:
        return hashlib.sha256(repr((self._options.seed or 0, *parts)).encode()).digest()[:8]

    def _quotas(self) -> dict[str, int]:
        """The largest set that has the weights' proportions, and holds nothing twice."""
        most = {name: int(min(n, self._caps.get(name, n))) for name, n in self._available.items()}
        if not (self._weights and most):
            return most
        if empty := [name for name in self._weights if name not in most]:
            raise OptionError("weight", f"cannot be met, as no episode of {empty[0]} was kept")
        scale = min(most[name] / weight for name, weight in self._weights.items())
        return {name: round(scale * weight) for name, weight in self._weights.items()}


def _check_names(option: str, given: Mapping[str, float], sources: Collection[str]) -> None:
    for name in given:
        if name not in sources:
            raise OptionError(
                option, f"names {name!r}, which is no run. {suggestion(name, sources)}"
            )
