"""Reports on stored runs, and comparisons of them."""

from agent_runtime.evals.choosing import Choice
from agent_runtime.evals.comparisons import (
    Comparison,
    Difference,
    Flip,
    GroupDifference,
    ScoreComparison,
    compare,
)
from agent_runtime.evals.criteria import CriteriaGroup, CriteriaReport, CriterionRate
from agent_runtime.evals.labels import Agreement, LabelCount, LabelExample, LabelPair, LabelReport
from agent_runtime.evals.many_runs import (
    ComparisonTable,
    GroupRow,
    PairTest,
    RunColumn,
    ScoreRows,
    compare_many,
)
from agent_runtime.evals.outcomes import EpisodeCounts
from agent_runtime.evals.reports import Group, PassRate, Report, ScoreReport, Spread, report
from agent_runtime.evals.statistics import Estimate
from agent_runtime.selection.selector import Removed, SelectionSummary

__all__ = [
    "Agreement",
    "Choice",
    "Comparison",
    "ComparisonTable",
    "CriteriaGroup",
    "CriteriaReport",
    "CriterionRate",
    "Difference",
    "EpisodeCounts",
    "Estimate",
    "Flip",
    "Group",
    "GroupDifference",
    "GroupRow",
    "LabelCount",
    "LabelExample",
    "LabelPair",
    "LabelReport",
    "PairTest",
    "PassRate",
    "Removed",
    "Report",
    "RunColumn",
    "ScoreComparison",
    "ScoreReport",
    "ScoreRows",
    "SelectionSummary",
    "Spread",
    "compare",
    "compare_many",
    "report",
]
