"""Plots of a measure or a score. Each bar has the condition that selects just its episodes."""

import bisect
import itertools
import math
import re
from decimal import Decimal

from agent_runtime.evals.figures import measure_text, score_text
from agent_runtime.evals.reports import median_and_p95
from agent_runtime.evals.statistics import rounded
from agent_runtime.messages import Json

BINS = 24  # at most


def field_of(kind: str, name: str) -> str:
    """A field such as `score.judge`, as a condition names it."""
    if re.fullmatch(r"[\w.-]+", name):
        return f"{kind}.{name}"
    return f"{kind}.'{name}'" if '"' in name else f'{kind}."{name}"'


def histogram(column: str, values: list[float]) -> Json:
    """`column` is a measure, or `score:NAME`. The values are in order."""
    is_score = column.startswith("score:")
    field = field_of("score", column.removeprefix("score:")) if is_score else column
    whole = not any(value % 1 for value, _ in itertools.groupby(values))
    edges = _edges(values, whole=whole)
    below = [0, *(bisect.bisect_left(values, edge) for edge in edges[1:]), len(values)]
    bins = []
    for n, edge in enumerate(edges):
        if below[n] == len(values):
            break
        end = edges[n + 1] if n + 1 < len(edges) else None
        label = _exactly(column, edge)
        is_single = values[-1] == edge or (whole and end == edge + 1)
        if not is_single:
            label += " or more" if end is None else f" to under {_exactly(column, end)}"
        bins.append(
            {
                "from": edge,
                "to": end,
                "count": below[n + 1] - below[n],
                "label": label,
                "tick": _exactly(column, edge) + ("+" if end is None and not is_single else ""),
                "where": f"{edge} <= {field}" + ("" if end is None else f" < {end}"),
            }
        )
    median, p95 = (
        score_text(value) if is_score else measure_text(column, value)
        for value in median_and_p95(values)
    )
    return {"column": column, "bins": bins, "spread": f"median {median} · p95 {p95}"}


def _edges(values: list[float], *, whole: bool) -> list[float]:
    """A round width apart. The last bin is open, so that a few outliers do not flatten the rest."""
    least = values[0]
    most = values[math.ceil(0.99 * len(values)) - 1]
    span = most - least or (1 if whole else abs(most) / 2) or 1
    rough = max(
        span / (BINS - 2),
        1 if whole else 0,
        abs(most) * 1e-9,
        1e-300,
    )
    power = 10.0 ** math.floor(math.log10(rough))
    width = next(step * power for step in (1, 2, 5, 10) if step * power >= rough)
    first = math.floor(rounded(least / width))
    count = math.floor(rounded(most / width)) - first + 1
    edges = [rounded((first + n) * width) for n in range(count + 1)]
    edges[0] = min(edges[0], least)  # which rounding may have passed
    return edges


def _exactly(column: str, edge: float) -> str:
    """With all its digits, so that no two edges read the same."""
    digits = f"{Decimal(f'{edge:z.12g}'):,f}"
    return f"${digits}" if column == "cost" else digits
