"""Reports on stored runs, and comparisons of two."""

from agent_runtime.evals.comparisons import Comparison, Difference, Flip, ScoreComparison, compare
from agent_runtime.evals.outcomes import EpisodeCounts
from agent_runtime.evals.reports import Group, PassRate, Report, ScoreReport, Spread, report
from agent_runtime.evals.statistics import Estimate

__all__ = [
    "Comparison",
    "Difference",
    "EpisodeCounts",
    "Estimate",
    "Flip",
    "Group",
    "PassRate",
    "Report",
    "ScoreComparison",
    "ScoreReport",
    "Spread",
    "compare",
    "report",
]
