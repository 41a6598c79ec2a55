"""A run as a whole. Its figures are the report's, all of one moment, and in its words."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from agent_runtime.evals.breakdown import breakdowns
from agent_runtime.evals.criteria import criteria_report
from agent_runtime.evals.figures import UNKNOWN, cost_text, measure_text, status_counts
from agent_runtime.evals.labels import label_reports
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.evals.reports import score_report
from agent_runtime.evals.scores import Scores
from agent_runtime.messages import Json
from agent_runtime.selection.values import items_of, task_fields
from agent_runtime.store import report_queries, selection_queries, viewer_queries
from agent_runtime.support.phrases import counted
from agent_runtime.viewer import score_tables
from agent_runtime.viewer.catalog import RunCatalog
from agent_runtime.viewer.histograms import histogram
from agent_runtime.viewer.table import RunQuery, explained_rows

MAX_FIELDS = 500
MAX_DEPTH = 4
EXAMPLES = 3  # of the episodes that wait for one kind of thing

_NO_GROUPS = ("id", "prompt", "messages", "metadata")  # no two tasks share these


class OverviewQuery(RunQuery):
    by: str = ""


def overview(catalog: RunCatalog, query: OverviewQuery) -> Json:
    def work() -> Json:
        with catalog.outcomes(query.run) as outcomes:
            return _overview(outcomes, query.by)

    return catalog.remember(("overview", query.by), [query.run], work)


def _facts(outcomes: Outcomes) -> Json:
    config = dict(outcomes.configs[-1])
    if outcomes.scorers:
        config["scorers"] = outcomes.scorers
    counts = outcomes.counts
    stop_reasons, tools = outcomes.stop_reasons_and_tools()
    return {
        "models": outcomes.models,
        "notes": outcomes.notes(),
        "warnings": outcomes.warnings(),
        "tiles": _tiles(outcomes),
        "episodes": counts,
        "progress": status_counts(counts),
        "failed": _by_stop_reason(outcomes, "failed", 1) if counts.failed else [],
        "waiting": _by_stop_reason(outcomes, "waiting", EXAMPLES) if counts.waiting else [],
        "stop_reasons": [*stop_reasons.items()],
        "tools": [*tools.items()],
        "config": msgspec.json.format(msgspec.json.encode(config)).decode(),
    }


def _tiles(outcomes: Outcomes) -> list[tuple[str, str, str]]:
    """Each has a name, a figure and a remark."""
    counts = outcomes.counts
    usage, user, estimated = report_queries.spending(outcomes.store)
    scoring_cost = outcomes.store.scoring_cost()

    def tokens(count: int | None, *others: tuple[int | None, str]) -> tuple[str, str]:
        remarks = (f"{number:,} {what}" for number, what in others if number)
        return UNKNOWN if count is None else f"{count:,}", ", ".join(remarks)

    costs = [(user.cost, "the user"), (scoring_cost, "scoring")]
    remarks = [f"and {cost_text(cost)} for {what}" for cost, what in costs if cost is not None]
    if estimated and usage.cost:
        remarks.append(f"only an estimate for {counted(estimated, 'episode')}")
    of_all = f"of {counted(counts.total, 'episode')} on {counted(len(outcomes.wanted), 'task')}"
    users = "more for the user"
    read = (usage.cached_tokens, "of them cached"), (user.input_tokens, users)
    written = (usage.reasoning_tokens, "of them reasoning"), (user.output_tokens, users)
    return [
        ("Finished", f"{counts.completed + counts.limit:,}", of_all),
        ("Tokens in", *tokens(usage.input_tokens, *read)),
        ("Tokens out", *tokens(usage.output_tokens, *written)),
        ("Cost", measure_text("cost", usage.cost), ", ".join(remarks)),
    ]


def _by_stop_reason(outcomes: Outcomes, status: str, examples: int) -> list[Json]:
    store = outcomes.store
    return [
        {"stop": stop, "count": len(numbers), "rows": explained_rows(store, numbers[:examples])}
        for stop, numbers in viewer_queries.by_stop_reason(store, status).items()
    ]


def _overview(outcomes: Outcomes, by: str) -> Json:
    groups = breakdowns(outcomes, [by] if by else [])
    measures = report_queries.measures(outcomes.store)
    all_scores = [Scores(outcomes, name) for name in outcomes.score_names()]
    rubrics = [criteria_report(outcomes, scores.name) for scores in all_scores]
    labels = label_reports(outcomes, [*outcomes.label_names], None)
    with ThreadPoolExecutor(1) as pool:  # SQLite works there while the intervals are found
        facts = pool.submit(_facts, outcomes)
        plots = [
            histogram(name, sorted(values)) | {"filters": {"status": "finished"}}
            for name, values in measures.items()
            if values
        ]
        reports = []
        for scores, rubric in zip(all_scores, rubrics, strict=True):
            report = score_report(outcomes, scores, groups, (), None)
            reports.append(score_tables.of_score(outcomes, scores.name, report, rubric))
            if not {0, 1}.issuperset(scores.all):
                plot = histogram(f"score:{scores.name}", sorted(scores.all))
                plots.append(
                    plot | {"filters": score_tables.in_sample(outcomes, status="finished")}
                )
    return facts.result() | {
        "scores": reports,
        "labels": [score_tables.of_labels(outcomes, *each) for each in labels.items()],
        "plots": plots,
    }


def fields(catalog: RunCatalog, query: RunQuery) -> list[str]:
    """What the scores can be broken down by, as `report --by` names it."""

    def work() -> list[str]:
        with catalog.open(query.run) as store:
            of_tasks = dict.fromkeys(
                path
                for _, task in report_queries.tasks(store)
                for name, value in task_fields(task).items()
                if name not in _NO_GROUPS
                for path in _leaves(name, value)
            )
            own = dict.fromkeys(
                path
                for metadata in selection_queries.all_metadata(store)
                for path in _leaves("metadata", metadata)
                if path.removeprefix("metadata.") not in of_tasks
            )
            labels = [f"label.{name}" for name in selection_queries.names_with(store, "label")]
        return [*itertools.islice(of_tasks | own, MAX_FIELDS), *labels, "stop_reason"]

    return catalog.remember("fields", [query.run], work)


def _leaves(path: str, value: object) -> Iterator[str]:
    """The paths that hold a plain value, or a list of such."""
    if isinstance(value, dict):
        for name, item in value.items() if path.count(".") < MAX_DEPTH else ():
            yield from _leaves(f"{path}.{name}", item)
    elif any(not isinstance(item, dict | list) for item in items_of(value)):
        yield path
