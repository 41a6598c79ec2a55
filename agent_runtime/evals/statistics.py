"""Intervals and tests for a mean over tasks.

Each task gives one value, so its rollouts never count as independent.

The method is Gaffke's bound (2005): weight the values at random (a flat Dirichlet) together with
one more at the worst that was possible, and take the 2.5% quantile of their mean. On values of 0
and 1 that is the Clopper-Pearson interval, and on their paired differences its test is McNemar's
exact one.
"""

import functools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from operator import mul, neg
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct

from agent_runtime.evals.numerics import beta_cdf, normal_cdf, root, student_reach, student_tail

Bounds = tuple[float, float]
UNIT: Bounds = (0.0, 1.0)
TAIL = 0.025
DIGITS = 12  # what differs beyond them is rounding


class _Counts(NamedTuple):
    """Distinct values in order, and how often each occurs. Floats multiply faster than integers."""

    values: tuple[float, ...]
    times: tuple[float, ...]


class Estimate(Struct, frozen=True, kw_only=True):
    """A mean over tasks, with its 95% interval."""

    mean: float
    """The mean, in which each task weighs the same."""

    low: float | None
    """The lower end of the interval. It is None if the score has no known bounds and all of its
    values are the same.
    """

    high: float | None
    """The upper end of the interval, or None if `low` is None."""

    tasks: int
    """How many tasks the mean is over."""


def rounded(value: float) -> float:
    """The value without the noise of rounding, so that a mean of 0.7 is not under a bar of 0.7."""
    return float(f"{value:.{DIGITS}g}") if value % 1 else value


def mean(values: Collection[float]) -> float:
    return rounded(math.fsum(values) / len(values))


def change(a: float, b: float) -> float:
    return 0.0 if math.isclose(a, b, rel_tol=10.0**-DIGITS) else rounded(b - a)


def estimate(values: Collection[float], bounds: Bounds | None) -> Estimate:
    """`bounds` are the least and the most that a value could have been, if they are known."""
    counts = _counted(values)
    centre = mean(values)
    if bounds is None and len(counts.values) == 1:
        return Estimate(mean=centre, low=None, high=None, tasks=len(values))
    # The groups of a breakdown are often alike.
    interval = _remembered_interval if len(counts.values) < 20 else _interval
    low, high = interval(counts, bounds or _range(counts))
    if bounds is None:
        # The observed range stood in for the bounds, which is too bold with very few values.
        reach = student_reach(len(values) - 1, TAIL) * _standard_error(values)
        low = min(low, centre - reach)
        high = max(high, centre + reach)
    return Estimate(mean=centre, low=low, high=high, tasks=len(values))


def p_value(differences: Collection[float], bounds: Bounds | None) -> float | None:
    """Two-sided, for a mean of 0. It is under 0.05 when the interval of `estimate` leaves out 0."""
    counts = _counted(differences)
    if bounds is None and len(counts.values) == 1:
        return None if counts.values[0] else 1.0
    least, most = bounds or _range(counts)
    sides = [(counts, least), (_negated(counts), -most)]
    nearer, farther = sides if sum(differences) > 0 else reversed(sides)
    tail = _Weighted(*nearer).at_most(0)
    if tail > 0.45:  # the two tails add up to 1 or more, so a clearly small one is the smaller
        tail = min(tail, _Weighted(*farther).at_most(0))
    if bounds is None:
        t = abs(mean(differences)) / _standard_error(differences)
        tail = max(tail, student_tail(len(differences) - 1, t))
    return rounded(min(1.0, 2 * tail))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction. Of the results under 0.05, any is false with a chance of 5% at most."""
    tests = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(tests):
        highest = max(highest, min(1.0, p * (len(tests) - rank)))
        corrected[place] = rounded(highest)
    return corrected


def usual_ks(rollouts: int) -> set[int]:
    """1, 2, 4… and the number of rollouts."""
    return {rollouts, *(2**power for power in range(rollouts.bit_length()))}


def pass_at(k: int, rollouts: int, passed: int) -> float:
    """The chance that any of k rollouts passes, without bias (Chen et al., 2021)."""
    return 1 - pass_all(k, rollouts, rollouts - passed)


def pass_all(k: int, rollouts: int, passed: int) -> float:
    """The chance that all of k rollouts pass, without bias."""
    return math.comb(passed, k) / math.comb(rollouts, k)


def _interval(counts: _Counts, bounds: Bounds) -> Bounds:
    least, most = bounds
    low = _Weighted(counts, least).quantile(TAIL)
    negated_high = _Weighted(_negated(counts), -most).quantile(TAIL)
    return low, 0.0 - negated_high  # which is never -0.0


_remembered_interval = functools.lru_cache(maxsize=4096)(_interval)


class _Weighted:
    """The distribution of the randomly weighted mean of the values and of `least`.

    The weights are exponentials over their sum. So the mean is at most some limit when the sum of
    each value's gap from that limit, times an exponential, is at most 0.
    """

    def __init__(self, counts: _Counts, least: float) -> None:
        values, times = counts
        if values[0] == least:
            self._counts = [times[0] + 1, *times[1:]]
        else:
            values = (least, *values)
            self._counts = [1.0, *times]
        self._least = least
        self._span = values[-1] - least
        scale = self._span or 1
        self._places = [(value - least) / scale for value in values]  # from 0 to 1

    def quantile(self, share: float) -> float:
        """`share` is under a half."""
        if not self._span:
            return self._least
        if len(self._counts) == 2:
            below, above = self._counts
            guess = above / (above + below)
            place = root(lambda x: beta_cdf(above, below, x) - share, 0, 1, (guess, guess * 0.99))
        else:
            place = _quantile_by_saddlepoint(self._places, self._counts, share)
        return self._least + place * self._span

    def at_most(self, limit: float) -> float:
        at = (limit - self._least) / (self._span or 1)
        noise = 10.0**-DIGITS
        apart = [n for n, place in enumerate(self._places) if abs(place - at) > noise]
        gaps = [self._places[n] - at for n in apart]
        counts = [self._counts[n] for n in apart]
        if not gaps or gaps[-1] < 0:
            return 1.0
        if gaps[0] > 0:
            return 0.0
        if len(gaps) == 2:
            return beta_cdf(counts[1], counts[0], gaps[0] / (gaps[0] - gaps[1]))
        edge = 1 - 0.5 / sum(counts)
        guesses = 0, -_slope(gaps, counts, 0) / _curvature(gaps, counts, 0)
        t = root(lambda t: _slope(gaps, counts, t), edge / gaps[0], edge / gaps[-1], guesses)
        return normal_cdf(_r_star(gaps, counts, t))


def _quantile_by_saddlepoint(places: list[float], counts: list[float], share: float) -> float:
    """Each tilt of the weights is the saddlepoint of one limit, so one search finds both.

    A tilt of 0 gives the mean, and one of -1 the least value.
    """
    total = sum(counts)
    centre = sum(map(mul, places, counts)) / total
    offsets = [place / centre - 1.0 for place in places]
    wanted = NormalDist().inv_cdf(share)

    def shift(tilt: float) -> float:
        slope = _slope(offsets, counts, tilt)
        return slope / (total + tilt * slope)

    def excess(tilt: float) -> float:
        limit = shift(tilt)
        gaps = [offset - limit for offset in offsets]
        return _r_star(gaps, counts, tilt / (1 - tilt * limit)) - wanted

    guess = max(-0.9, wanted / math.sqrt(_curvature(offsets, counts, 0)))
    return centre * (1 + shift(root(excess, 1e-15 - 1, 0, (guess, guess * 0.99))))


# The cumulant function of the sum of gap × exponential is -Σ log(1 - t × gap).


def _slope(gaps: list[float], counts: list[float], t: float) -> float:
    return math.fsum(map(mul, counts, [gap / (1.0 - t * gap) for gap in gaps]))


def _curvature(gaps: list[float], counts: list[float], t: float) -> float:
    return math.fsum(map(mul, counts, [(term := gap / (1.0 - t * gap)) * term for gap in gaps]))


def _r_star(gaps: list[float], counts: list[float], t: float) -> float:
    """Barndorff-Nielsen's normal deviate for the chance that the sum is at most 0."""
    logs = sum(map(mul, counts, map(math.log1p, [-t * gap for gap in gaps])))
    r = math.copysign(math.sqrt(max(0, 2 * logs)), t)
    if abs(r) < 1e-4:  # at the mean, where the formula is 0 / 0
        return 0.0
    return r + math.log(t * math.sqrt(_curvature(gaps, counts, t)) / r) / r


def _counted(values: Collection[float]) -> _Counts:
    counts = Counter(values)
    in_order = sorted(counts)
    return _Counts(tuple(in_order), tuple(map(float, map(counts.__getitem__, in_order))))


def _negated(counts: _Counts) -> _Counts:
    return _Counts(tuple(map(neg, reversed(counts.values))), counts.times[::-1])


def _range(counts: _Counts) -> Bounds:
    return counts.values[0], counts.values[-1]


def _standard_error(values: Collection[float]) -> float:
    count = len(values)
    centre = math.fsum(values) / count
    return math.hypot(*(value - centre for value in values)) / math.sqrt(count * (count - 1))
