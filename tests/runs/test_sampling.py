import asyncio
import itertools
import random
from collections import Counter

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    FatalError,
    Run,
    ScriptedModel,
    Tool,
    ToolCall,
    ToolContext,
    UsageError,
    fork_run,
    run_batch,
    tool,
)
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.steps import End
from agent_runtime.runs.batch_options import ForkOptions
from agent_runtime.runs.forking import open_fork
from agent_runtime.store.run_writer import RunWriter
from tests.support.stores import sql

PRICES = {"input": 0, "output": 1e6}


def tasks(count):
    return [{"id": f"t{n}", "prompt": f"t{n}", "target": "yes"} for n in range(count)]


def lucky(rate, seed=0, **options):
    chance = random.Random(seed)
    return ScriptedModel(lambda messages: "yes" if chance.random() < rate else "no", **options)


def passed(run):
    return Counter(episode.task["id"] for episode in run if episode.scores.get("exact") == 1)


@pytest.mark.parametrize("seed", range(3))
async def test_sampling_ends_soon_after_enough_pass_and_leaves_tasks_that_have_their_share(
    tmp_path, seed
):
    run = await run_batch(
        lucky(0.3, seed), tasks(30), out=tmp_path, score="exact", rollouts=50, accept_until=40
    )
    assert 40 <= passed(run).total() <= 48 and max(passed(run).values()) == 2
    for _, group in itertools.groupby(run, lambda episode: episode.task["id"]):
        assert sum(episode.scores["exact"] for episode in list(group)[:-1]) < 2


async def test_nothing_is_bought_beyond_the_quota_when_all_pass_and_a_higher_one_goes_on(tmp_path):
    run = await run_batch(lucky(1), tasks(50), out=tmp_path, score="exact", accept_until=7)
    assert run.counts["completed"] == 7
    await run_batch(ScriptedModel([]), tasks(50), out=tmp_path, score="exact", accept_until=7)
    await run_batch(lucky(1), tasks(50), out=tmp_path, score="exact", accept_until=9)
    assert (run.counts["completed"], run.counts["failed"], len(passed(run))) == (9, 0, 9)


async def test_the_rollout_and_spending_caps_hold(tmp_path):
    options = {"score": "exact", "accept_until": 4}
    with pytest.raises(
        BatchStopped, match="only 0 of 4 episodes passed; to go on, raise --rollouts"
    ) as stop:
        await run_batch(lucky(0), tasks(4), out=tmp_path / "a", rollouts=3, **options)
    assert stop.value.run.counts["completed"] == 12
    assert (
        passed(
            await run_batch(lucky(1), tasks(4), out=tmp_path / "a", rollouts=9, **options)
        ).total()
        == 4
    )
    with pytest.raises(BatchStopped, match=r"only 0 of 4 episodes passed; .* its cap") as stop:
        await run_batch(
            lucky(0, prices=PRICES),
            tasks(4),
            out=tmp_path / "b",
            rollouts=99,
            max_run_cost=10,
            **options,
        )
    assert 10 <= stop.value.run.usage.cost < 14


async def test_thresholds_go_by_name_and_a_failure_is_continued_and_not_replaced(tmp_path):
    options = {
        "out": tmp_path,
        "score": ["exact", "f1"],
        "min_score": {"f1": 0.5},
        "accept_until": 2,
        "rollouts": 5,
    }
    half = ScriptedModel(
        lambda messages: "yes sir" if messages[-1].text == "t0" else FatalError("no")
    )
    with pytest.raises(BatchStopped, match="only 1 of 2 episodes passed; 1 failed"):
        await run_batch(half, tasks(2), **options)
    run = await run_batch(ScriptedModel(["yes"]), tasks(2), **options)
    assert [(episode.task["id"], episode.rollout, episode.answer) for episode in run] == [
        ("t0", 0, "yes sir"),
        ("t1", 0, "yes"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accept_until": 2}, "needs a --score"),
        (
            {"accept_until": 9, "score": "exact"},
            "2 tasks cannot give 9 episodes at 1 each; raise --rollouts",
        ),
        ({"accept_until": 1, "score": "exact", "min_score": {"exakt": 1}}, "Did you mean 'exact'"),
        ({"accept_until": 1, "score": "exact", "min_score": {}}, "min_score must be a number"),
        ({"accept_until": 1, "score": "exact", "min_score": ""}, "min_score must be a number"),
        ({"min_score": 0.5, "score": "exact"}, "are for --accept-until"),
    ],
)
async def test_a_quota_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        await run_batch(lucky(1), tasks(2), out=tmp_path, **options)


def adder(ran, last="no", name="scripted", **options):
    def add(a: int) -> int:
        ran.append(a)
        return a + 1

    script = [ToolCall("add", {"a": 1}), ToolCall("add", {"a": 2}), last]
    return Agent(ScriptedModel(script, name=name, prices=PRICES), tools=[tool(add, **options)])


async def test_a_fork_shares_the_prefix_and_pays_only_for_what_is_new(tmp_path):
    ran = []
    original = await run_batch(adder(ran), tasks(2), out=tmp_path / "a", score="exact")
    ran.clear()
    run = await fork_run(
        adder(ran, "yes", "student"),
        original,
        out=tmp_path / "b",
        turn=2,
        rollouts=2,
        score="exact",
    )
    old, (copy, *new) = next(iter(original)), list(run)[:3]
    assert ran == [2] * 4
    assert (copy.messages, copy.scores, copy.model) == (old.messages, {"exact": 0}, "scripted")
    assert copy.task["metadata"]["fork"] == {"episode": old.id, "task": "t0", "turn": 2}
    for episode in new:
        assert (episode.task["id"], episode.messages[:3], episode.scores) == (
            "t0@0",
            old.messages[:3],
            {"exact": 1},
        )
        assert [m.turn.model for m in episode.messages if m.turn] == [
            "scripted",
            "student",
            "student",
        ]
    assert run.usage.cost == 4 * sum(m.turn.usage.cost for m in new[0].messages[3:] if m.turn)
    assert sql(tmp_path / "b", "SELECT count(*) FROM steps") == [(2 * (7 + 2 * 4),)]


async def test_a_fork_resumes_and_takes_more_rollouts(tmp_path):
    original, options = (
        await run_batch(adder([]), tasks(1), out=tmp_path / "a"),
        {"out": tmp_path / "b", "turn": -1},
    )
    assert (await fork_run(adder([], FatalError("no")), original, **options)).counts["failed"] == 1
    run = await fork_run(adder([], "yes"), original, rollouts=2, **options)
    assert [(episode.answer, episode.turns) for episode in run] == [
        ("no", 3),
        ("yes", 3),
        ("yes", 3),
    ]
    with pytest.raises(UsageError, match=r"fork.turn: -1 -> 1"):
        await fork_run(adder([]), original, out=tmp_path / "b", turn=1)
    with pytest.raises(UsageError, match="made by `fork`"):
        await run_batch(adder([]), tasks(1), out=tmp_path / "b")


@pytest.mark.parametrize(
    "marked", [{"workspace": True, "repeatable": False}, {"repeatable": False}]
)
async def test_state_that_cannot_be_restored_is_refused_or_named(tmp_path, marked):
    agent = adder([], **marked)
    original = await run_batch(agent, tasks(1), out=tmp_path / "a")
    with pytest.raises(UsageError, match=r"cannot be restored to turn 2.*'add'"):
        await fork_run(agent, original, out=tmp_path / "b", turn=2)
    early, late = await asyncio.gather(
        fork_run(agent, original, out=tmp_path / "c", turn=1),
        fork_run(agent, original, out=tmp_path / "b", turn=2, lost_state="continue"),
    )
    assert [e.task["metadata"]["fork"].get("lost_state") for e in (*early, *late)] == [
        None,
        None,
        True,
        True,
    ]


async def test_a_fork_gets_the_state_as_it_was_at_that_turn(tmp_path):
    def count(context: ToolContext) -> int:
        context.state["n"] = context.state.get("n", 0) + 1
        return context.state["n"]

    agent = Agent(ScriptedModel([ToolCall("count", {})] * 3 + ["Done."]), tools=[count])
    original = await run_batch(agent, tasks(1), out=tmp_path / "a")
    fork = await fork_run(agent, original, out=tmp_path / "b", turn=3)
    assert [(e.state, e.messages[-2].text) for e in fork] == [({"n": 3}, "3")] * 2


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        (Agent(ScriptedModel([]), tools=[Tool("other")]), {"turn": 1}, "had other tools"),
        (adder([]), {"turn": 4}, "no finished episode with 4 turns"),
        (adder([]), {"turn": 0}, "counts from 1"),
        (adder([]), {"turn": 1, "episodes": ["nope"]}, "no finished episode with the id 'nope'"),
    ],
)
async def test_a_fork_that_cannot_work_is_refused(tmp_path, agent, options, message):
    original = await run_batch(adder([]), tasks(1), out=tmp_path / "a")
    with pytest.raises(UsageError, match=message):
        await fork_run(agent, original, out=tmp_path / "b", **options)


def broken(episode):
    raise KeyError("a typo")


async def test_a_broken_scorer_does_not_use_up_the_rollouts_or_the_tasks(tmp_path):
    options = {"score": broken, "rollouts": 16, "accept_until": 6, "concurrency": 1}
    for out, count, most in (("few", 3, 6), ("few", 3, 6), ("many", 100, 26)):
        with pytest.raises(BatchStopped, match=r"only 0 of 6 .* have no score \(broken\)") as stop:
            await run_batch(lucky(1), tasks(count), out=tmp_path / out, **options)
        assert stop.value.run.counts["completed"] <= most


async def test_a_score_that_does_not_apply_is_named_and_buys_nothing_more(tmp_path):
    for _ in range(2):
        with pytest.raises(BatchStopped, match=r"2 failed or have no score \(no\)") as stop:
            await run_batch(
                lucky(1),
                tasks(2),
                out=tmp_path,
                score={"no": lambda e: None},
                rollouts=9,
                accept_until=2,
            )
        assert stop.value.run.counts["completed"] == 2


async def test_a_task_that_never_passes_points_to_the_share(tmp_path):
    model = ScriptedModel(lambda messages: "yes" if messages[-1].text == "t0" else "no")
    with pytest.raises(BatchStopped, match=r"only 1 of 2 .* --accept-per-task"):
        await run_batch(model, tasks(2), out=tmp_path, score="exact", rollouts=3, accept_until=2)


async def test_a_copy_keeps_only_the_scores_of_the_same_scorer(tmp_path):
    original = await run_batch(
        adder([]), tasks(1), out=tmp_path / "a", score={"s": lambda e: 0, "t": lambda e: 5}
    )
    run = await fork_run(adder([]), original, out=tmp_path / "b", turn=2, score={"s": lambda e: 1})
    assert [episode.scores for episode in run] == [{"s": 1, "t": 5}, {"s": 1}]


async def test_a_stored_fork_cannot_be_moved_to_another_turn_or_run(tmp_path):
    first, second = [await run_batch(adder([]), tasks(1), out=tmp_path / name) for name in "ab"]
    await fork_run(adder([]), first, out=tmp_path / "c", turn=2)
    for original, turn in ((first, 1), (second, 2)):
        with pytest.raises(UsageError, match=r"holds a fork of episode \w+ at turn 2"):
            await fork_run(adder([]), original, out=tmp_path / "c", turn=turn, allow_changes=True)


async def test_a_fork_takes_a_column_named_fork_and_leaves_out_the_originals_failure(tmp_path):
    for last in (FatalError("no"), "no"):
        original = await run_batch(
            adder([], last), [{"id": "r", "prompt": "Go.", "fork": True}], out=tmp_path / "a"
        )
    with open_fork(adder([]), original, ForkOptions(out=tmp_path / "b", turn=3)) as (batch, _):
        list(batch.load())
    assert [(e.status, e.task["metadata"]["fork"]["task"]) for e in Run(tmp_path / "b")] == [
        ("completed", "r"),
        ("running", "r"),
    ]


@pytest.mark.parametrize(
    "opening",
    [{"prompt": ""}, {"messages": []}, {"messages": [{"role": "system", "content": "s"}]}],
)
async def test_an_import_whose_task_could_not_be_run_is_forked(tmp_path, opening):
    said = await Agent(ScriptedModel(["old"])).run("Hi.")
    writer = RunWriter(tmp_path / "a", {"source": "import"})
    entry = writer.begin(writer.task({"id": "i"} | opening), episode := Episode())
    for step in (*said.messages, End("completed", "answer", "old")):
        writer.append(entry, episode, step)
    writer.close()
    run = await fork_run(ScriptedModel(["new"]), tmp_path / "a", out=tmp_path / "b", turn=1)
    assert [(episode.task["prompt"], episode.answer) for episode in run] == [
        ("Hi.", "old"),
        ("Hi.", "new"),
    ]


async def test_with_a_seed_no_fork_repeats_the_episode_that_it_came_from(tmp_path):
    model, run = ScriptedModel(lambda messages: "yes", seed=10), tmp_path / "0"
    await run_batch(model, tasks(1), out=run, rollouts=3)
    for depth in (1, 2):
        run = await fork_run(model, run, out=tmp_path / str(depth), turn=1, rollouts=2)
        for _, group in itertools.groupby(run, lambda episode: episode.task["id"]):
            copied, *new = (episode.messages[-1].turn.setup.params["seed"] for episode in group)
            assert new == [copied + 1, copied + 2]


async def test_an_episode_that_went_on_without_its_state_does_not_pass(tmp_path):
    @tool
    def look(context: ToolContext) -> str:
        """Looks."""
        if not context.deps:
            context.deps.append(1)
            context.report_lost_state("the cart")
        return "seen"

    agent = Agent(ScriptedModel([ToolCall("look", {}), "yes"]), tools=[look])
    options = {"out": tmp_path, "score": "exact", "rollouts": 5, "deps": []}
    run = await run_batch(agent, tasks(1), accept_until=1, lost_state="continue", **options)
    assert [bool(episode.lost_state) for episode in run] == [True, False]
    assert passed(await run_batch(agent, tasks(1), accept_until=2, **options)) == {"t0": 3}
