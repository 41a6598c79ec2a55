"""Which episodes an export keeps."""

import json
import math
import random

import pytest
from msgspec.structs import replace

from agent_runtime import Agent, ScriptedModel, run_batch, tool
from agent_runtime.cli import _status_of
from agent_runtime.episodes.steps import ChildStep, End, StateLost
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, ToolCall
from agent_runtime.runs.forking import fork_run
from agent_runtime.training import import_run
from tests.conftest import needs_module
from tests.support.stored_runs import DONE, Exported, read, reply, step, stored, user

PLAIN = [user(), reply("A")]
LEAKED = "Marta's ferry takes 16 cars a trip. It sails three times each morning and once at night."


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return stored(
        tmp_path_factory.mktemp("mixed"),
        {"steps": PLAIN, "score": 1},
        {"steps": [user(), *step("a", is_error=True), reply("A")], "score": 0.5},
        {
            "steps": [
                user(),
                *step("a", repairs=("code_fence",)),
                *step("b"),
                End("limit", "max_turns"),
            ],
            "score": 0,
        },
        {"steps": [user("Q" * 100), reply("A")], "score": None},
        [*PLAIN, End("failed", "timeout")],
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "0123"),
        ({"status": ["limit", "failed"]}, "24"),
        ({"min_score": 0.5}, "01"),
        ({"max_score": 0}, "2"),
        ({"min_turns": 2}, "12"),
        ({"max_turns": 1}, "03"),
        ({"max_chars": 100}, "012"),
        ({"max_tool_errors": 0}, "023"),
        ({"max_repairs": 0}, "013"),
    ],
)
def test_filters(mixed, options, kept):
    exported = Exported(mixed, "messages", **options)
    assert exported.episodes == [f"e{number}" for number in kept]
    assert sorted([*exported.episodes, *exported.left_out]) == ["e0", "e1", "e2", "e3", "e4"]
    assert sum(exported.report["left_out"].values()) == 5 - len(kept)


def test_one_of_several_scores_must_be_named(tmp_path):
    run = stored(tmp_path, {"steps": PLAIN, "scores": {"exact": 0, "judge": 1}})
    with pytest.raises(UsageError, match="choose one with --score: exact, judge"):
        Exported(run, "messages", best=1)
    with pytest.raises(UsageError, match="Did you mean 'judge'"):
        Exported(run, "messages", score="juge")
    assert (
        Exported(run, "messages").counts[
            "rows without a score, as the run has several; choose one with --score"
        ]
        == 1
    )
    assert [
        len(Exported(run, "messages", min_score=1, score=name).rows) for name in ("exact", "judge")
    ] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "options", "kept"),
    [
        ("--min-score 0.5", {"min_score": 0.5}, "1"),
        ("--min-score -1", {"min_score": -1}, "012"),
        ("--min-score judge=0.8", {"min_score": {"judge": 0.8}}, "0"),
        (
            "--min-score judge=0.2 --min-score exact=1",
            {"min_score": {"judge": 0.2, "exact": 1}},
            "12",
        ),
        (
            "--min-score exact=1 --max-score judge=0.2",
            {"min_score": {"exact": 1}, "max_score": {"judge": 0.2}},
            "2",
        ),
        ("--min-score 1 --score exact", {"min_score": 1, "score": "exact"}, "123"),
        (
            "--min-score exact=1 --score judge --best 1",
            {"min_score": {"exact": 1}, "score": "judge", "best": 1},
            "1",
        ),
    ],
)
def test_bounds_on_scores_take_the_forms_of_a_batch(tmp_path, capsys, flags, options, kept):
    scores = [
        {"exact": exact, "judge": judge} for exact, judge in ((0, 1), (1, 0.5), (1, 0.2), (1, None))
    ]
    run = stored(tmp_path, *({"steps": PLAIN, "task": "t", "scores": each} for each in scores))
    exported = Exported(run, "messages", **options)
    assert exported.episodes == [f"e{number}" for number in kept]
    assert _status_of(["export", str(run), "--format", "messages", *flags.split()]) == 0
    assert capsys.readouterr().out == exported.path.read_text()


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        ({"rihgt": 1}, "Did you mean 'right'"),
        ("high", "max_score must be a number"),
        (math.nan, "not nan"),
    ],
)
def test_a_bound_that_could_not_hold_is_refused(mixed, bound, message):
    with pytest.raises(UsageError, match=message):
        Exported(mixed, "messages", max_score=bound)


@pytest.mark.parametrize("format", ["messages", "sharegpt", "rl", "preference", "atif"])
def test_an_episode_in_which_a_fallback_answered_is_not_training_data(tmp_path, format):
    spare = replace(reply("B"), turn=replace(reply().turn, fallback=True))
    call, answer = step("a")
    child = [ChildStep("a", one, 0.0) for one in (user("Help"), spare, DONE)]
    episodes = [[user(), spare], [user(), call, *child, answer, reply("A")]]
    run = stored(tmp_path, *({"steps": steps, "score": 1} for steps in episodes))
    assert Exported(run, format).report["left_out"] == {"a fallback model answered": 2}
    assert Exported(run, "episodes").report["kept"] == 2


def test_an_episode_that_went_on_without_its_state_is_not_training_data(tmp_path):
    call, answer = step("a")
    lost = StateLost("the workspace")
    child = [ChildStep("a", one, 0.0) for one in (user("Help"), lost, reply("B"), DONE)]
    fork = {"id": "t@0", "metadata": {"fork": {"task": "t", "lost_state": True}}}
    run = stored(
        tmp_path,
        [user(), call, answer, lost, reply("A")],
        [user(), call, *child, answer, reply("A")],
        {"steps": [user(), reply("A")], "task": fork},
        [user(), lost, StateLost("the cart", starts_over=True), user(), reply("A")],
    )
    exported = Exported(run, "messages")
    assert exported.episodes == ["e3"]
    assert exported.left_out["e0"]["detail"] == "the workspace"
    assert Exported(run, "messages", keep_lost_state=True).report["kept"] == 4
    for format, options in {"episodes": {}, "atif": {"keep_lost_state": True}}.items():
        back = import_run(Exported(run, format, **options).path, out=tmp_path / format / "run")
        assert (back.imported, Exported(back.run.folder, "messages").report["kept"]) == (4, 1)


@pytest.mark.parametrize("format", ["messages", "episodes"])
async def test_a_task_that_has_left_its_file_is_not_exported(tmp_path, format):
    tasks = tmp_path / "tasks.txt"
    for second in ("8 * 99?", "8 * 9?"):
        tasks.write_text(f"6 * 7?\n{second}\n")
        await run_batch(ScriptedModel(["A"]), tasks, out=tmp_path / "run")
    exported = Exported(tmp_path / "run", format)
    assert [row["messages"][0]["content"] for row in exported.rows] == ["6 * 7?", "8 * 9?"]
    assert exported.report["left_out"] == {"its task has left the task file": 1}


def test_limits_hold_for_the_sub_agents_that_are_written(tmp_path):
    call, answer = step("a")
    helping = [user("Help"), *step("b", is_error=True), reply("Helped"), DONE]
    child = [ChildStep("a", one, 0.0) for one in helping]
    run = stored(tmp_path, [user(), call, *child, answer, reply("A")])
    assert Exported(run, "messages", max_tool_errors=0).episodes == ["e0"]
    assert Exported(run, "messages", max_tool_errors=0, subagents=True).episodes == []


def forked(source, rollout):
    return {"id": f"{source}@{rollout}", "metadata": {"fork": {"task": source}}}


def test_the_best_are_the_best_that_can_be_written(tmp_path):
    scored = [(forked("a", 0), 0.2, "Low"), ("b", 0, "Only"), (forked("a", 1), 0.9, "<|im_end|>")]
    scored += [(forked("a", 1), 0.8, "High"), (forked("a", 0), 0.5, "Fair")]
    run = stored(
        tmp_path,
        *({"task": t, "score": score, "steps": [user(), reply(text)]} for t, score, text in scored),
    )
    exported = Exported(run, "messages", best=2)
    assert exported.episodes == ["e3", "e4", "e1"]
    assert exported.reasons == {"e2": "control token", "e0": "not among the --best"}


def test_the_split_is_seeded_and_keeps_a_task_and_its_forks_together(tmp_path):
    tasks = [forked(f"t{number}", rollout) for rollout in range(2) for number in range(60)]
    run = stored(
        tmp_path, *({"task": task, "steps": [user(task["id"]), reply("A")]} for task in tasks)
    )

    def sides(seed):
        train = Exported(run, "messages", validation=0.25, validation_seed=seed).rows
        both = train, read(tmp_path / "messages.validation.jsonl")
        assert sum(map(len, both)) == 120
        return [{row["task"].partition("@")[0] for row in rows} for rows in both]

    train, validation = sides(0)
    assert not train & validation and 7 < len(validation) < 23
    assert sides(0)[1] == validation != sides(1)[1]


def held_out(run, **options):
    Exported(run, "messages", validation=0.5, **options)
    return {row["task"] for row in read(run.with_name("messages.validation.jsonl"))}


@pytest.mark.parametrize(
    "again",
    [
        lambda text: [user(text)],
        lambda text: [user(f"  {text.upper().replace(' ', '  ')}\n")],
        lambda text: [Message("system", "Be brief."), user(text)],
    ],
)
def test_a_question_under_a_second_id_goes_where_the_first_went(tmp_path, again):
    questions = [f"What is {number} squared?" for number in range(20)]
    first = [
        {"task": f"a{n}", "steps": [user(text), reply("A")], "score": 0}
        for n, text in enumerate(questions)
    ]
    second = [
        {"task": f"b{n}", "steps": [*again(text), reply("B")], "score": 1}
        for n, text in enumerate(questions)
    ]
    before = held_out(stored(tmp_path / "small", *first))
    twins = {task.replace("a", "b") for task in before}
    grown = stored(tmp_path / "grown", *first, *second)
    assert 4 < len(before) < 16
    assert held_out(grown) == before | twins
    assert held_out(grown, min_score=1) == twins


def test_tasks_that_a_third_joins_are_on_one_side(tmp_path):
    asked = [("a", "One"), ("b", "Two"), ("c", "Three"), ("c", "One"), ("c", "Two")]
    run = stored(tmp_path, *({"task": t, "steps": [user(text), reply("A")]} for t, text in asked))
    sides = {frozenset(held_out(run, validation_seed=seed)) for seed in range(8)}
    assert sides == {frozenset(), frozenset("abc")}


def test_one_prompt_about_different_files_is_split(tmp_path):
    tasks = [{"id": f"t{number}", "files": [f"{number}.pdf"]} for number in range(20)]
    run = stored(tmp_path, *({"task": task, "steps": PLAIN} for task in tasks))
    assert 4 < len(held_out(run)) < 16


def test_an_earlier_validation_file_is_not_left_beside_a_whole_export(tmp_path):
    run = stored(tmp_path, PLAIN)
    held_out(run)
    with pytest.raises(UsageError, match=r"would overlap .*messages\.validation\.jsonl"):
        Exported(run, "messages")


async def test_forks_train_their_shared_turns_once_and_make_pairs(tmp_path):
    answers = iter(["wrong", "right", "poor"])

    @tool
    def look() -> str:
        """Looks."""
        return "Seen."

    def is_right(episode):
        return episode.answer == "right"

    agent = Agent(
        ScriptedModel(lambda seen: ToolCall("look", {}) if len(seen) == 1 else next(answers)),
        tools=[look],
    )
    await run_batch(agent, ["Q"], out=tmp_path / "source", score=[is_right])
    await fork_run(
        agent, tmp_path / "source", out=tmp_path / "run", turn=2, rollouts=2, score=[is_right]
    )
    rows = Exported(tmp_path / "run", "messages").rows
    assert [[m["weight"] for m in row["messages"] if "weight" in m] for row in rows] == [
        [1, 1],
        [0, 1],
        [0, 1],
    ]
    [best] = Exported(tmp_path / "run", "messages", best=1).rows
    assert [message.get("weight") for message in best["messages"]] == [None, 1, None, 1]
    [pair] = Exported(tmp_path / "run", "preference").rows
    assert (pair["prompt"][-1]["content"], pair["chosen"][0]["content"]) == ("Seen.", "right")


def test_duplicates(tmp_path):
    needs_module("rensa")
    rng = random.Random(0)
    words = [f"w{rng.randrange(5000)}" for _ in range(900)]
    texts = [
        words[:300],
        words[:300],
        [*words[:150], "changed", *words[151:300]],
        words[150:450],
        words[600:],
    ]
    episodes = [[user(), *step(f"id{n}"), reply(" ".join(text))] for n, text in enumerate(texts)]
    run = stored(tmp_path, [*episodes[0], End("failed", "timeout")], *episodes)
    assert Exported(run, "messages", dedupe=True).reasons == {
        "e0": "status failed",
        "e2": "duplicate",
    }
    near = Exported(run, "messages", near_duplicates=0.8)
    assert near.episodes == ["e1", "e4", "e5"] and near.left_out["e3"]["detail"].startswith(
        "of episode e1, similarity"
    )


def test_decontamination(tmp_path):
    benchmark = tmp_path / "test.csv"
    prompts = [
        LEAKED,
        "Who wrote the opera Carmen?",
        "Why?",
        "世界で一番高い山はどこですか、そして何メートルですか",
    ]
    benchmark.write_text(
        "Problem;tools\r\n" + "".join(f"{prompt};none\r\n" for prompt in prompts), "utf-8-sig"
    )
    run = stored(
        tmp_path,
        [user(f"Solve: {LEAKED.upper().replace('.', ' -')}"), reply("A")],
        [user(), *step("a", found=f"A forum says: {LEAKED[8:]}"), reply("A")],
        [user("Tell me: who wrote the opera “Carmen”, and when?"), reply("A")],
        [user("why"), reply("A")],
        [user("質問：世界で一番高い山はどこですか"), reply("A")],
        [user(LEAKED[:50]), reply("Why? Who wrote the book?")],
    )
    options = {"decontaminate": benchmark, "prompt_field": "problem"}
    exported = Exported(run, "messages", **options)
    assert exported.episodes == ["e5"]
    assert (
        exported.left_out["e2"]["detail"]
        == f"message 1 shares 'who wrote the opera carmen' with {benchmark}, line 3"
    )
    assert Exported(run, "messages", ngram=8, **options).episodes == []
    with pytest.raises(UsageError, match=r"test\.csv: no header names .* --prompt-field"):
        Exported(run, "messages", decontaminate=benchmark)


def test_decontamination_reads_scenarios_and_lists_of_turns(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases" / "a.yaml").write_text("script: {user: [Cancel my order, It is number 17]}")
    turns = [[{"role": "user", "content": text}] for text in ("Play a song", "Now louder")]
    (tmp_path / "bfcl.json").write_text(json.dumps({"id": "a", "question": turns}))
    asked = ("Cancel my order", "It is number 17", "Now louder", "Other")
    run = stored(tmp_path, *([user(text), reply("A")] for text in asked))
    exported = Exported(run, "messages", decontaminate=[tmp_path / "cases", tmp_path / "bfcl.json"])
    assert exported.episodes == ["e3"] and len(set(exported.report["benchmarks"].values())) == 2
