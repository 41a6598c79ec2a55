"""What a run's episodes came to, and which of them say how good its model is."""

import array
import contextlib
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from agent_runtime.evals.statistics import rounded
from agent_runtime.messages import Json
from agent_runtime.runs.run import RunLike, folder_of
from agent_runtime.scorers.built_in import BUILT_IN
from agent_runtime.scorers.criteria import lowest_share
from agent_runtime.scorers.identity import is_outdated
from agent_runtime.selection.selector import SelectionSummary, Selector
from agent_runtime.store import report_queries as queries
from agent_runtime.store.label_queries import label_names, rubrics_with_faults
from agent_runtime.store.migration import WITHOUT_SUBAGENTS
from agent_runtime.store.plan import Plan
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.records import FINISHED
from agent_runtime.store.report_queries import Episodes

OPENED_AT_ONCE = 4
NEEDS_WHOLE_TASKS = (
    "needs each task's rollouts as they came, and the selection drops some for how they went. "
    "Select whole tasks, as with 'task.level = hard' or 'pass_rate < 1'"
)


class EpisodeCounts(Struct, frozen=True, kw_only=True):
    """How many episodes have each status."""

    total: int
    """All episodes, including those that have not begun."""

    completed: int
    """The episodes that ended normally."""

    limit: int
    """The episodes that ended at a limit."""

    failed: int
    """The episodes that failed. Running the batch again continues them."""

    running: int
    """The episodes that are running or were interrupted."""

    not_begun: int
    """The episodes that the last batch planned and has not reached."""

    fallback: int = 0
    """How many of the finished episodes have a turn that a fallback model wrote."""

    waiting: int = 0
    """The episodes that wait for an approval, or for a result from their caller."""

    with_provider: int = 0
    """How many of the `running` episodes wait for a provider's batch job."""


class Outcomes:
    """A run's episodes, and the sample of them that its scores are about.

    The sample leaves out a fork's copies, and the rollouts that a quota bought because earlier
    ones had failed. Tasks and episodes go by their numbers in the store.
    """

    def __init__(self, store: StoreReader) -> None:
        self.store = store
        self.folder = str(store.path.parent)
        self.configs: list[Json] = store.setting("configs") or [{}]
        self.scorers: Json = store.setting("scorers") or {}
        self.altered_params: list[str] = store.setting("altered_params") or []
        self._plan = Plan(store)
        self._floors: dict[str, float] = {}
        self.rollouts = self._plan.fair_rollouts  # of each task, which are in the sample
        self.selection: SelectionSummary | None = None
        self.splits_tasks = False  # whether a task lost some rollouts for their outcome
        begun = queries.episodes(store)
        self._count(begun, Counter(task for task, _ in self._not_begun(begun)))

    def narrow(self, selector: Selector) -> None:
        """From now on, everything here and every report's query is about the selected episodes."""
        if not selector:
            return
        run = selector.of(self.store)
        awaited = Counter(
            task
            for task, rollout in self._not_begun(queries.episodes(self.store))
            if run.awaits(task, rollout)
        )
        queries.narrow(self.store, array.array("q", run.numbers()))
        before = Counter(self.sample_episodes.values())
        self._count(queries.episodes(self.store), awaited)
        after = Counter(self.sample_episodes.values())
        self.selection = selector.summary()
        self.splits_tasks = selector.is_by_outcome and any(
            count < before[task] for task, count in after.items()
        )

    def _not_begun(self, begun: Episodes) -> Iterator[tuple[int, int]]:
        """Tasks and rollouts. Earlier batches' other ones do not make up for them."""
        wanted = range(self.rollouts.start, min(self.rollouts.stop, self._plan.rollouts))
        planned = self._plan.tasks()
        counts = Counter(begun.of_rollouts(wanted).tasks if planned else ())
        short = {task for task in planned if counts[task] < len(wanted)}
        if not short:
            return iter(())
        there = {pair for pair in zip(begun.tasks, begun.rollouts, strict=True) if pair[0] in short}
        return (pair for pair in itertools.product(sorted(short), wanted) if pair not in there)

    def _count(self, begun: Episodes, not_begun: Counter[int]) -> None:
        sample = begun.of_rollouts(self.rollouts)
        with_provider = queries.with_provider(self.store)
        self.counts = _counted(begun, not_begun.total(), with_provider)
        self.sample = self.counts
        if sample is not begun:
            self.sample = _counted(sample, not_begun.total(), with_provider)

        self.wanted = Counter(sample.tasks)  # episodes by task
        self.wanted.update(not_begun)
        # Each of these gives the tasks of some of the sample's episodes.
        self.sample_episodes = dict(zip(sample.numbers, sample.tasks, strict=True))  # if begun
        self.own_episodes = self.sample_episodes.copy()  # if finished, without a fallback
        self.fallback_episodes: dict[int, int] = {}  # if finished, with one
        for number, status, fallback_turns in zip(
            sample.numbers, sample.statuses, sample.fallback_turns, strict=True
        ):
            if status not in FINISHED:
                del self.own_episodes[number]
            elif fallback_turns:
                self.fallback_episodes[number] = self.own_episodes.pop(number)

    @property
    def is_fork(self) -> bool:
        return self.rollouts.start > 0

    @functools.cached_property
    def models(self) -> list[str]:
        return queries.models(self.store)

    def replaced_models(self) -> list[str]:
        """The models that wrote episodes before the run was resumed with another."""
        earlier = {config.get("model") for config in self.configs} - {self.configs[-1].get("model")}
        return [model for model in self.models if model in earlier]

    def score_names(self) -> list[str]:
        """A scorer that has given nothing yet counts by its own name. Labels are no scores."""
        by_other_names = queries.scorers_of_several(self.store)
        own = [name for name in self.scorers if name not in by_other_names]
        names = dict.fromkeys([*own, *queries.score_names(self.store)])
        return [name for name in names if self.label_names.get(name, True)]

    @functools.cached_property
    def label_names(self) -> dict[str, bool]:
        """The names that hold labels, each with whether it holds values too."""
        return label_names(self.store)

    def floor(self, name: str) -> float:
        """The lowest score that a rubric's weights allow. It is 0 for any other score."""
        if name not in self._floors:
            rubrics = rubrics_with_faults(self.store, name)
            self._floors[name] = min(map(lowest_share, rubrics), default=0.0)
        return self._floors[name]

    def older_rules(self, name: str) -> int | None:
        """The version of our rules that gave this score, if it is not today's."""
        stored = self.scorers.get(name, {})
        if stored.get("transcript") == WITHOUT_SUBAGENTS:
            return 1
        built_in = BUILT_IN.get(stored.get("scorer", ""))
        if built_in and is_outdated(stored, built_in.scorer):
            return int(stored.get("rules", 1))
        return None

    def renewal(self, name: str) -> str:
        """The command that scores the run by today's rules."""
        scorer = self.scorers[name]["scorer"]
        named = scorer if scorer == name else f"{name}={scorer}"
        if scorer == "judge":
            return (
                f"`agent-runtime score {self.folder} --score {named} --judge-transcript --rescore` "
                "with the judge's model and rubric, as the judge did not see the sub-agents' work"
            )
        return f"`agent-runtime score {self.folder} --score {named}`, which costs nothing"

    def independent(self, by_task: Mapping[int, float]) -> list[float]:
        """One value for each task. The forks of one task are alike, so they give their mean."""
        if not self.is_fork:
            return list(by_task.values())
        families: dict[str, list[float]] = defaultdict(list)
        for task, value in by_task.items():
            families[self._origins[task]].append(value)
        return [math.fsum(values) / len(values) for values in families.values()]

    @functools.cached_property
    def _origins(self) -> dict[int, str]:
        return queries.fork_origins(self.store)

    def mean_measures(self, tasks: Iterable[int]) -> dict[str, float]:
        """Of the model's own finished episodes of these tasks."""
        means = queries.mean_measures(self.store, tasks)
        return {name: rounded(mean) for name, mean in means.items()}

    def stop_reasons_and_tools(self) -> tuple[dict[str, int], dict[str, int]]:
        """How many episodes have each stop reason, and how many called each tool."""
        stop_reasons: Counter[str] = Counter()
        tool_sets: Counter[str] = Counter()
        for stop_reason, called, count in queries.stops_and_tools(self.store):
            if stop_reason is not None:
                stop_reasons[stop_reason] += count
            tool_sets[called or ""] += count
        tools: Counter[str] = Counter()
        for called, count in _commonest_first(tool_sets).items():
            tools.update({name: count for name in called.split("\n") if name})
        return _commonest_first(stop_reasons), dict(tools.most_common())

    def notes(self) -> list[str]:
        """What the scores leave out, and why."""
        notes = []
        if retired := queries.retired_tasks(self.store):
            notes.append(f"leaves out the tasks that are no longer in their file: {retired:,}")
        if self.is_fork:
            notes.append(
                "is a fork, so its scores leave out the copied episodes, "
                "and count the forks of one task as one"
            )
        if self._plan.was_sampled:
            rollouts = len(self.rollouts)
            first = "first rollout" if rollouts == 1 else f"first {rollouts} rollouts"
            notes.append(
                f"was sampled until enough episodes passed, so it is scored on each task's {first}"
            )
        return [f"{self.folder} {note}" for note in notes]

    def warnings(self) -> list[str]:
        """How the run is not simply what its last batch asked for."""
        warnings = []
        if self._plan.earlier_tasks:
            warnings.append(
                f"was last run without {self._plan.earlier_tasks:,} of its tasks, "
                "as with --limit or another task file, and counts them too"
            )
        if len(self.configs) > 1:
            warnings.append(
                f"was resumed with changes, so it mixes {len(self.configs)} configurations"
            )
        warnings += [f"was not sampled as asked: {problem}" for problem in self.altered_params]
        warnings += [
            f"has the score {name!r} by rules that were corrected since; run {self.renewal(name)}"
            for name in self.scorers
            if self.older_rules(name) is not None
        ]
        return [f"{self.folder} {warning}" for warning in warnings]


def _commonest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _counted(begun: Episodes, not_begun: int, with_provider: set[int]) -> EpisodeCounts:
    statuses = Counter(begun.statuses)
    with_fallback = itertools.compress(begun.statuses, begun.fallback_turns)
    by_number = zip(begun.numbers, begun.statuses, strict=True) if with_provider else ()
    return EpisodeCounts(
        total=len(begun.numbers) + not_begun,
        completed=statuses["completed"],
        limit=statuses["limit"],
        failed=statuses["failed"],
        running=statuses["running"],
        not_begun=not_begun,
        fallback=sum(status in FINISHED for status in with_fallback),
        waiting=statuses["waiting"],
        with_provider=sum(
            status == "running" for number, status in by_number if number in with_provider
        ),
    )


def selection_warnings(selection: SelectionSummary | None) -> list[str]:
    if not (selection and selection.by_outcome):
        return []
    return [
        "the selection can depend on how the episodes went, "
        "so these means describe the selected episodes and are no run's score"
    ]


@contextlib.contextmanager
def outcomes_of(run: RunLike) -> Iterator[Outcomes]:
    with contextlib.closing(StoreReader(folder_of(run))) as store, store.snapshot():
        yield Outcomes(store)


@contextlib.contextmanager
def outcomes_of_all(runs: Sequence[RunLike]) -> Iterator[list[Outcomes]]:
    """The runs are opened side by side, as most of that work is SQLite's."""
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(OPENED_AT_ONCE) as pool:
            opened = [*pool.map(stack.enter_context, map(outcomes_of, runs))]
        yield opened
