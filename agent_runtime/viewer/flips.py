"""Two runs, and the tasks that flipped between them."""

from typing import Literal

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.evals import figures
from agent_runtime.evals.comparisons import (
    Comparison,
    Difference,
    Flip,
    ScoreComparison,
    compare_with,
)
from agent_runtime.evals.options import CompareOptions
from agent_runtime.evals.statistics import change
from agent_runtime.messages import Json
from agent_runtime.store.viewer_queries import extreme_episode
from agent_runtime.viewer.catalog import RunCatalog
from agent_runtime.viewer.episodes import described, place_in
from agent_runtime.viewer.score_tables import Line, Table
from agent_runtime.viewer.table import PAGE, Number, page_start


class FlipQuery(Struct):
    """`task` is the one to show side by side. `left` and `right` choose among its episodes."""

    a: str
    b: str
    score: str = ""
    reworded: bool = False
    way: Literal["", "rose", "fell"] = ""
    offset: Number = 0
    task: str = ""
    left: Number = 0
    right: Number = 0


def comparison(catalog: RunCatalog, query: FlipQuery) -> Json:
    """What `compare` prints, in its words, and a page of the flips."""
    found, name, flips = _flips(catalog, query, stale=False)
    offset = page_start(query.offset, len(flips))
    return {
        "sides": [
            {"models": models, "counts": figures.counts_text(counts)}
            for models, counts in zip(found.models, found.episodes, strict=True)
        ],
        "shared": figures.shared_text(found),
        "notes": found.notes,
        "warnings": found.warnings,
        "scores": [_score(*each) for each in found.scores.items()],
        "measures": [
            (measure, *(figures.measure_text(measure, value) for value in both))
            for measure, both in found.measures.items()
        ],
        "config_changes": found.config_changes,
        "score": name,
        "total": len(flips),
        "offset": offset,
        "size": PAGE,
        "rows": [_flip(flip) for flip in flips[offset : offset + PAGE]],
    }


def _score(name: str, score: ScoreComparison) -> Json:
    def line(label: str, found: Difference | None) -> Line:
        return Line(label, figures.difference_cells(found), found.difference if found else None)

    lines = [line(name, score.scored)]
    if any(score.missing):
        lines.append(line(f"missing as {score.missing_as:g}", score.with_missing))
    if any(score.fallback):
        lines.append(Line("with a fallback's turns", figures.fallback_cells(score), None))
    return {
        "name": name,
        "table": Table(["", *figures.DIFFERENCE_COLUMNS], lines),
        "verdict": f"{name}: {figures.verdict_text(score)}",
        "rose": len(score.rose),
        "fell": len(score.fell),
    }


def _flip(flip: Flip) -> Json:
    return {
        "task": flip.task,
        "prompt": flip.prompt,
        "a": figures.score_text(flip.a),
        "b": figures.score_text(flip.b),
        "change": figures.score_text(change(flip.a, flip.b), "+"),
        "rose": flip.b > flip.a,
    }


def pair(catalog: RunCatalog, query: FlipQuery) -> Json:
    """A flipped task's episodes: by default the better run's best, and the other's worst."""
    _, name, flips = _flips(catalog, query, stale=True)
    index = next((n for n, flip in enumerate(flips) if flip.task == query.task), None)
    rose = index is not None and flips[index].b > flips[index].a
    sides = []
    for run, chosen, best in ((query.a, query.left, not rose), (query.b, query.right, rose)):
        with catalog.open(run) as store:
            number = chosen or extreme_episode(store, query.task, name, best=best)
            if not number:
                raise UsageError(f"{run} has no episode of the task {query.task!r}")
            sides.append(described(store, number))
    if index is None:
        return {"score": name, "sides": sides}
    return {
        "score": name,
        "sides": sides,
        "flip": _flip(flips[index]),
        "place": place_in([f.task for f in flips], index),
    }


def _flips(
    catalog: RunCatalog, query: FlipQuery, *, stale: bool
) -> tuple[Comparison, str, list[Flip]]:
    runs = [query.a, query.b]

    def work() -> Comparison:
        a, b = map(catalog.folder, runs)
        return compare_with(a, b, CompareOptions(reworded=query.reworded), own_intervals=False)

    found = catalog.remember(("comparison", query.reworded), runs, work, stale=stale)
    name = query.score if query.score in found.scores else next(iter(found.scores), "")
    if not (score := found.scores.get(name)):
        return found, name, []
    return found, name, getattr(score, query.way) if query.way else score.fell + score.rose
