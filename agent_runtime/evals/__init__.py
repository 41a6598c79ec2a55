"""Reports on stored runs, and comparisons of two."""

from agent_runtime.evals.comparisons import Comparison, compare
from agent_runtime.evals.reports import Report, report
from agent_runtime.evals.statistics import Estimate

__all__ = ["Comparison", "Estimate", "Report", "compare", "report"]
