"""How `report`, `compare` and the viewer write numbers."""

from decimal import Decimal

from agent_runtime.evals.comparisons import Comparison, Difference, ScoreComparison
from agent_runtime.evals.outcomes import EpisodeCounts
from agent_runtime.evals.reports import ScoreReport
from agent_runtime.evals.statistics import TAIL, Estimate
from agent_runtime.runs.progress import dollars
from agent_runtime.selection.selector import SelectionSummary
from agent_runtime.support.phrases import counted

UNKNOWN = "–"
MAX_LISTED = 12
DIFFERENCE_COLUMNS = ("A", "B", "B − A", "95% interval", "p", "tasks")
CAUSES = {
    "limit": "at a limit",
    "failed": "failed",
    "waiting": "waiting for an approval or a result",
    "provider": "waiting for a provider's job",
    "running": "unfinished",
    "not_begun": "not begun",
    "fallback": "with a fallback's turns",
    "errors": "that the scorer failed on",
    "unscored": "unscored",
}


def score_text(value: float, sign: str = "") -> str:
    """Three decimals, or as many as keep a score that is not quite 0 or 1 from looking so."""
    decimals = next((n for n in (3, 4, 5, 6) if round(value, n) not in (0, 1)), 3)
    return f"{value:{sign}z,.{decimals}f}" if abs(value) < 1e12 else f"{value:{sign}.3e}"


def mean_text(estimate: Estimate | None, sign: str = "") -> str:
    return score_text(estimate.mean, sign) if estimate else UNKNOWN


def interval_text(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return UNKNOWN
    return f"{score_text(estimate.low, sign)} to {score_text(estimate.high, sign)}"


def estimate_cells(estimate: Estimate | None) -> list[str]:
    return [mean_text(estimate), interval_text(estimate), f"{estimate.tasks if estimate else 0:,}"]


def p_text(p: float | None) -> str:
    if p is None:
        return UNKNOWN
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def cost_text(value: float) -> str:
    """An episode, or a small run, may cost far less than a cent."""
    return f"${Decimal(f'{value:.3g}'):f}" if value < 0.01 else dollars(value)


def measure_text(name: str, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if name == "cost":
        return cost_text(value)
    return f"{value:,.0f}" if value >= 100 or not value % 1 else f"{value:.3g}"


def run_text(run: str, models: list[str]) -> str:
    return " · ".join([run, *models[:MAX_LISTED]])


def counts_text(counts: EpisodeCounts) -> str:
    if not counts.total:
        return "0 episodes"
    text = f"{counted(counts.total, 'episode')}: {_causes_text(status_counts(counts))}"
    if counts.fallback:
        text += f"; a fallback wrote turns of {counts.fallback:,}"
    return text


def missing_text(sample: EpisodeCounts, score: ScoreReport) -> str:
    causes = _causes_text(missing_causes(sample, score))
    return f"{counted(score.missing, 'episode')} without a score ({causes})"


def missing_causes(sample: EpisodeCounts, score: ScoreReport) -> dict[str, int]:
    """How many episodes lack the score for each of the CAUSES."""
    return _unfinished(sample) | {
        "fallback": sample.fallback,
        "errors": score.errors,
        "unscored": score.unscored - score.errors,
    }


def status_counts(counts: EpisodeCounts) -> dict[str, int]:
    """Each episode is in one of these."""
    return {"completed": counts.completed, "limit": counts.limit} | _unfinished(counts)


def _unfinished(counts: EpisodeCounts) -> dict[str, int]:
    return {
        "failed": counts.failed,
        "waiting": counts.waiting,
        "provider": counts.with_provider,
        "running": counts.running - counts.with_provider,
        "not_begun": counts.not_begun,
    }


def _causes_text(counts: dict[str, int]) -> str:
    return parts_text({CAUSES.get(cause, cause): count for cause, count in counts.items()})


def unreadable_text(answers: int) -> str:
    return f"{counted(answers, 'answer')} could not be read with confidence"


def selection_lines(selection: SelectionSummary | None) -> list[str]:
    if selection is None:
        return []
    lines = [f"This is a selection of {selection.kept:,} of {counted(selection.seen, 'episode')}."]
    for removed in selection.removed:
        line = f"{removed.by} removed {removed.episodes:,}"
        if removed.without_value:
            line += f" ({removed.without_value:,} without a value)"
        if removed.examples:
            line += f", such as {', '.join(removed.examples)}"
        lines.append(line)
    return lines


def parts_text(parts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in parts.items() if number)


def shared_text(result: Comparison) -> str:
    alone = dict(zip(("only in A", "only in B"), result.unshared_tasks, strict=True))
    return ", ".join(filter(None, [counted(result.shared_tasks, "shared task"), parts_text(alone)]))


def fallback_cells(score: ScoreComparison) -> list[str]:
    return [*map(mean_text, score.fallback), *[UNKNOWN] * 4]


def verdict_text(score: ScoreComparison) -> str:
    finding = _finding(score.scored)
    verdict = f"{finding}; {counted(len(score.rose), 'task')} rose and {len(score.fell):,} fell."
    if any(score.missing):
        verdict += f" Episodes without a score: {_in_each(score.missing)}."
        if _finding(score.with_missing) != finding:
            verdict += f" With them as {score.missing_as:g}, {_finding(score.with_missing)}."
    if any(score.unreadable):
        verdict += f" Answers that could not be read with confidence: {_in_each(score.unreadable)}."
    return verdict


def _in_each(counts: tuple[int, int]) -> str:
    return f"{counts[0]:,} in A, {counts[1]:,} in B"


def _finding(found: Difference | None) -> str:
    if found is None or found.p_value is None or found.p_value >= 2 * TAIL:
        return "no difference is shown"
    return f"B is {'higher' if found.difference.mean > 0 else 'lower'}"


def difference_cells(found: Difference | None) -> list[str]:
    """One for each of the DIFFERENCE_COLUMNS."""
    if found is None:
        return [UNKNOWN] * 5 + ["0"]
    change = found.difference
    means = [mean_text(found.a), mean_text(found.b), mean_text(change, "+")]
    return [*means, interval_text(change, "+"), p_text(found.p_value), f"{change.tasks:,}"]
