"""Which episodes an export keeps."""

import random

import pytest
from conftest import needs_module
from stored_runs import Exported, read, reply, step, stored, user

from agent_runtime import Agent, ScriptedModel, run_batch, tool
from agent_runtime.agent.steps import End
from agent_runtime.errors import UsageError
from agent_runtime.messages import ToolCall
from agent_runtime.runs.forking import fork_run

PLAIN = [user(), reply("A")]
LEAKED = "Janet's ducks lay 16 eggs per day. She eats three for breakfast every morning and bakes muffins."


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return stored(
        tmp_path_factory.mktemp("mixed"),
        {"steps": PLAIN, "score": 1},
        {"steps": [user(), *step("a", is_error=True), reply("A")], "score": 0.5},
        {"steps": [user(), *step("a", repairs=("code_fence",)), *step("b"), End("limit", "max_turns")], "score": 0},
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
        Exported(run, "messages", min_score=1)
    with pytest.raises(UsageError, match="Did you mean 'judge'"):
        Exported(run, "messages", score="juge")
    assert [len(Exported(run, "messages", min_score=1, score=name).rows) for name in ("exact", "judge")] == [0, 1]


def forked(source, rollout):
    return {"id": f"{source}@{rollout}", "metadata": {"fork": {"task": source}}}


def test_the_best_are_the_best_that_can_be_written(tmp_path):
    scored = [(forked("a", 0), 0.2, "Low"), ("b", 0, "Only"), (forked("a", 1), 0.9, "<|im_end|>")]
    scored += [(forked("a", 1), 0.8, "High"), (forked("a", 0), 0.5, "Fair")]
    run = stored(tmp_path, *({"task": t, "score": score, "steps": [user(), reply(text)]} for t, score, text in scored))
    exported = Exported(run, "messages", best=2)
    assert exported.episodes == ["e3", "e4", "e1"]
    assert exported.reasons == {"e2": "control token", "e0": "not among the --best"}


def test_the_split_is_seeded_and_keeps_a_task_and_its_forks_together(tmp_path):
    tasks = [forked(f"t{number}", rollout) for rollout in range(2) for number in range(60)]
    run = stored(tmp_path, *({"task": task, "steps": [user(), reply(task["id"])]} for task in tasks))

    def sides(seed):
        train = Exported(run, "messages", validation=0.25, seed=seed).rows
        both = train, read(tmp_path / "messages.validation.jsonl")
        assert sum(map(len, both)) == 120
        return [{row["task"].partition("@")[0] for row in rows} for rows in both]

    train, validation = sides(0)
    assert not train & validation and 7 < len(validation) < 23
    assert sides(0)[1] == validation != sides(1)[1]


async def test_forks_train_their_shared_turns_once_and_make_pairs(tmp_path):
    answers = iter(["wrong", "right", "poor"])

    @tool
    def look() -> str:
        """Looks."""
        return "Seen."

    def is_right(episode):
        return episode.answer == "right"

    agent = Agent(ScriptedModel(lambda seen: ToolCall("look", {}) if len(seen) == 1 else next(answers)), tools=[look])
    await run_batch(agent, ["Q"], out=tmp_path / "source", score=[is_right])
    await fork_run(agent, tmp_path / "source", out=tmp_path / "run", turn=2, rollouts=2, score=[is_right])
    rows = Exported(tmp_path / "run", "messages").rows
    assert [[m["weight"] for m in row["messages"] if "weight" in m] for row in rows] == [[1, 1], [0, 1], [0, 1]]
    [best] = Exported(tmp_path / "run", "messages", best=1).rows
    assert [message.get("weight") for message in best["messages"]] == [None, 1, None, 1]
    [pair] = Exported(tmp_path / "run", "preference").rows
    assert (pair["prompt"][-1]["content"], pair["chosen"][0]["content"]) == ("Seen.", "right")


def test_duplicates(tmp_path):
    needs_module("rensa")
    rng = random.Random(0)
    words = [f"w{rng.randrange(5000)}" for _ in range(900)]
    texts = [words[:300], words[:300], [*words[:150], "changed", *words[151:300]], words[150:450], words[600:]]
    episodes = [[user(), *step(f"id{n}"), reply(" ".join(text))] for n, text in enumerate(texts)]
    run = stored(tmp_path, [*episodes[0], End("failed", "timeout")], *episodes)
    assert Exported(run, "messages", dedupe=True).reasons == {"e0": "status failed", "e2": "duplicate"}
    near = Exported(run, "messages", near_duplicates=0.8)
    assert near.episodes == ["e1", "e4", "e5"] and near.left_out["e3"]["detail"].startswith("of episode e1, similarity")


def test_decontamination(tmp_path):
    benchmark = tmp_path / "test.csv"
    prompts = [LEAKED, "Who wrote the opera Carmen?", "Why?", "世界で一番高い山はどこですか、そして何メートルですか"]
    benchmark.write_text("Problem;tools\r\n" + "".join(f"{prompt};none\r\n" for prompt in prompts), "utf-8-sig")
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
        exported.left_out["e2"]["detail"] == f"message 1 shares 'who wrote the opera carmen' with {benchmark}, line 3"
    )
    assert Exported(run, "messages", ngram=8, **options).episodes == []
    with pytest.raises(UsageError, match=r"test\.csv: no header names .* --prompt-field"):
        Exported(run, "messages", decontaminate=benchmark)
