"""How often each label was given, and how well that agrees with labels that are known."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.evals.known_labels import KnownLabels
from agent_runtime.evals.outcomes import Outcomes
from agent_runtime.evals.shares import Shares
from agent_runtime.evals.statistics import Estimate
from agent_runtime.scorers.labels import spelling
from agent_runtime.store import label_queries as queries
from agent_runtime.store.label_queries import Labelled

EXAMPLES = 3


class LabelExample(Struct, frozen=True, kw_only=True):
    """An episode that has a certain label."""

    episode: str
    """The episode's id."""

    task: str
    """The id of its task."""

    turns: list[int | str]
    """The turns that the scorer cited. A turn of a sub-agent is written as "CALL_ID/NUMBER"."""


class LabelCount(Struct, frozen=True, kw_only=True):
    """How often one label was given."""

    label: str
    """The label."""

    meaning: str
    """The description that the judge had of it, or an empty text."""

    episodes: int
    """How many episodes have it."""

    share: Estimate | None
    """Its share of the episodes that have any label from this scorer."""

    examples: list[LabelExample]
    """Up to three of the episodes, from different tasks where possible."""


class LabelPair(Struct, frozen=True, kw_only=True):
    """The episodes that have one known label and one given label. It is a cell of a confusion
    matrix.
    """

    known: str
    """The label in your file."""

    given: str
    """The label that the scorer gave."""

    episodes: int
    """How many episodes have both."""

    examples: list[LabelExample]
    """Up to three of the episodes."""


class Agreement(Struct, frozen=True, kw_only=True):
    """How well a scorer's labels agree with the file that was given as `known_labels`."""

    compared: int
    """How many episodes have both a known label and a given label."""

    agreed: int
    """How many of the compared episodes have the same label in both."""

    share: Estimate | None
    """The share that agreed, or None if nothing was compared."""

    baseline: float | None
    """The share that always giving the commonest known label would reach."""

    kappa: float | None
    """Cohen's kappa. It is 1 for full agreement, and 0 for no more than chance gives."""

    unlabelled: int
    """How many episodes have a known label and were given none."""

    errors: int
    """How many of the unlabelled episodes the scorer failed on."""

    pairs: list[LabelPair]
    """Each combination of a known and a given label, the commonest first."""

    warnings: list[str]
    """Sentences about the file, such as on rows that name no episode of the run."""


class LabelReport(Struct, frozen=True, kw_only=True):
    """All that a report says about the labels of one scorer."""

    finished: int
    """How many finished episodes the report is about."""

    labelled: int
    """How many of the finished episodes have a label."""

    errors: int
    """How many of the finished episodes the scorer failed on."""

    first_error: str | None
    """The scorer's first error message, if it failed."""

    cost: float | None
    """What the labelling cost in dollars, or None if that is unknown."""

    counts: list[LabelCount]
    """Each label, the commonest first."""

    agreement: Agreement | None
    """The agreement with `known_labels`, or None without that option."""


def label_reports(
    outcomes: Outcomes, names: Sequence[str], known_file: Path | str | None
) -> dict[str, LabelReport]:
    if known_file and not names:
        raise UsageError(f"there are no labels in this report to compare with {known_file}")
    known = KnownLabels(Path(known_file), outcomes.store, names) if known_file else None
    return {name: _label_report(outcomes, name, known) for name in names}


def agreement_warnings(reports: Mapping[str, LabelReport]) -> list[str]:
    agreements = filter(None, (report.agreement for report in reports.values()))
    return list(dict.fromkeys(warning for each in agreements for warning in each.warnings))


def _label_report(outcomes: Outcomes, name: str, known: KnownLabels | None) -> LabelReport:
    everything = list(queries.labelled(outcomes.store, name))
    rows = [row for row in everything if row.number in outcomes.own_episodes]
    meanings = queries.listed_labels(outcomes.store, name, outcomes.scorers.get(name, {}))
    by_label: dict[str, list[Labelled]] = {label: [] for label in meanings}
    for row in rows:
        if row.label:
            by_label.setdefault(row.label, []).append(row)
    shares = Shares(outcomes, (row.number for row in rows if row.label))
    errors = [row.error for row in rows if row.error]
    costs = [row.cost for row in everything if row.cost is not None]
    costs += queries.proposal_costs(outcomes.store, name)
    counts = [
        LabelCount(
            label=label,
            meaning=meanings.get(label, ""),
            episodes=len(members),
            share=shares.of(len(members)),
            examples=_examples(members),
        )
        for label, members in sorted(by_label.items(), key=lambda pair: -len(pair[1]))
    ]
    agreement = None
    if known and name in known.by_name:
        warnings = [*known.warnings, *_never_given(known.by_name[name], meanings)]
        agreement = _agreement(outcomes, rows, known.by_name[name], warnings)
    return LabelReport(
        finished=len(outcomes.own_episodes),
        labelled=sum(count.episodes for count in counts),
        errors=len(errors),
        first_error=errors[0] if errors else None,
        cost=math.fsum(costs) if costs else None,
        counts=counts,
        agreement=agreement,
    )


def _examples(rows: Sequence[Labelled]) -> list[LabelExample]:
    """From different tasks, where there are enough."""
    seen: Counter[str] = Counter()
    ranks = {}
    for row in rows:
        ranks[row.number] = seen[row.task_id]
        seen[row.task_id] += 1
    chosen = sorted(rows, key=lambda row: ranks[row.number])[:EXAMPLES]
    return [LabelExample(episode=row.id, task=row.task_id, turns=row.turns) for row in chosen]


def _never_given(known: Mapping[int, str], listed: Mapping[str, str]) -> list[str]:
    possible = set(map(spelling, listed))
    strange = sorted({label for label in known.values() if spelling(label) not in possible})
    if not (listed and strange):
        return []
    return [f"these known labels are not on the judge's list: {', '.join(strange):.300}"]


def _agreement(
    outcomes: Outcomes, rows: Sequence[Labelled], known: Mapping[int, str], warnings: list[str]
) -> Agreement:
    # The scorer's spelling of a label stands for all the others.
    given_labels = sorted({row.label for row in rows if row.label})
    names = {spelling(label): label for label in (*sorted(set(known.values())), *given_labels)}
    pairs: dict[tuple[str, str], list[Labelled]] = defaultdict(list)
    for row in rows:
        if row.label and row.number in known:
            pairs[names[spelling(known[row.number])], names[spelling(row.label)]].append(row)

    as_known: Counter[str] = Counter()
    as_given: Counter[str] = Counter()
    for (known_label, given), members in pairs.items():
        as_known[known_label] += len(members)
        as_given[given] += len(members)
    compared = as_known.total()
    agreed = sum(len(members) for pair, members in pairs.items() if pair[0] == pair[1])
    by_chance = sum(count * as_given[label] for label, count in as_known.items())
    room = compared**2 - by_chance
    shares = Shares(outcomes, (row.number for members in pairs.values() for row in members))
    return Agreement(
        compared=compared,
        agreed=agreed,
        share=shares.of(agreed),
        baseline=max(as_known.values()) / compared if compared else None,
        kappa=(agreed * compared - by_chance) / room if room else None,
        unlabelled=len(known.keys() & outcomes.own_episodes.keys()) - compared,
        errors=sum(row.number in known for row in rows if row.error),
        pairs=[
            LabelPair(
                known=pair[0], given=pair[1], episodes=len(members), examples=_examples(members)
            )
            for pair, members in sorted(pairs.items(), key=lambda item: (-len(item[1]), item[0]))
        ],
        warnings=warnings,
    )
