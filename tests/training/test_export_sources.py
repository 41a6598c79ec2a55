"""Several runs in one export."""

import json
from collections import Counter

import pytest

from agent_runtime.cli import _status_of
from agent_runtime.errors import UsageError
from agent_runtime.messages import Tokens
from agent_runtime.training import export_run, import_run
from tests.support.stored_runs import read, reply, stored, user

IDS = Tokens(prompt_ids=(1,), output_ids=(2,), logprobs=(-0.5,))


def solved(id, question, answer="A", score=1, **metadata):
    task = {"id": id, "prompt": question} | ({"metadata": metadata} if metadata else {})
    return {"task": task, "steps": [user(question), reply(answer, tokens=IDS)], "score": score}


@pytest.fixture
def export(tmp_path):
    def export(runs, format="messages", **options):
        out = tmp_path / "data" / f"{format}.jsonl"
        export.report = export_run(runs, out=out, format=format, **options)
        if "validation" in options:
            return read(out), read(out.with_stem(f"{format}.validation"))
        return read(out)

    return export


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    """Each numbers its own questions from 0."""
    folder = tmp_path_factory.mktemp("teachers")
    return {
        name: stored(folder / name, *(solved(str(n), f"{name} {n}") for n in range(size)))
        for name, size in {"a": 40, "b": 20, "c": 10}.items()
    }


def sources(rows):
    return Counter(row["source"] for row in rows)


def test_the_same_ids_do_not_collide(teachers, export, tmp_path):
    rows = export(teachers, best=1)
    assert sources(rows) == {"a": 40, "b": 20, "c": 10}
    assert len({row["episode"] for row in rows}) == len({row["task"] for row in rows}) == 70
    assert [(rows[n]["episode"], rows[n]["task"]) for n in (39, 40)] == [
        ("e39", "39"),
        ("b/e0", "b/0"),
    ]
    export(teachers, "episodes")
    assert len(import_run(tmp_path / "data" / "episodes.jsonl", out=tmp_path / "all").run) == 70


def test_runs_are_named_by_their_folders(teachers, export):
    assert sources(export([teachers["a"], f"second={teachers['b']}", teachers["c"]])).keys() == {
        *("a/run", "second", "c/run")
    }
    with pytest.raises(UsageError, match="named twice"):
        export([teachers["a"], teachers["a"]])


def test_teachers_compete_on_the_same_task(tmp_path, export):
    runs = {
        "a": stored(tmp_path / "a", solved("1", "Q1", "a1", 0), solved("2", "Q2", "a2", 1)),
        "b": stored(tmp_path / "b", solved("2", "Q2", "b2", 0), solved("1", "Q1", "b1", 1)),
    }
    assert [(row["task"], row["source"]) for row in export(runs, best=1)] == [
        ("1", "b"),
        ("2", "a"),
    ]
    pairs = export(runs, "preference")
    assert [(row["source"], row["rejected_source"]) for row in pairs] == [("b", "a"), ("a", "b")]
    assert [task["id"] for task in export(runs, "tasks", where="pass_rate = 0.5")] == ["1", "2"]


def test_duplicates_and_benchmarks_hold_across_runs(tmp_path, export):
    long = " ".join(f"word{n}" for n in range(200))
    leaked = "how many legs have three spiders and two hens"
    (tmp_path / "test.jsonl").write_text(json.dumps({"question": leaked}))
    runs = {
        "a": stored(tmp_path / "a", solved("1", "Q"), solved("2", long)),
        "b": stored(tmp_path / "b", solved("x", "Q"), solved("y", long, "B"), solved("z", leaked)),
    }
    rows = export(runs, near_duplicates=0.8, decontaminate=tmp_path / "test.jsonl")
    assert sources(rows) == {"a": 2}
    examples = {"duplicate": ["b/e0"], "near duplicate": ["b/e1"], "contaminated": ["e2"]}
    assert export.report["examples"] == examples


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cap": 15}, {"a": 15, "b": 15, "c": 10}),
        ({"cap": {"a": 5}}, {"a": 5, "b": 20, "c": 10}),
        ({"weight": {"a": 0.5, "b": 0.3, "c": 0.2}}, {"a": 25, "b": 15, "c": 10}),
        ({"weight": {"a": 2, "b": 2, "c": 1}, "cap": {"b": 8}}, {"a": 8, "b": 8, "c": 4}),
    ],
)
def test_caps_and_weights(teachers, export, options, expected):
    rows = export(teachers, **options)
    assert sources(rows) == expected
    assert {name: each["rows"] for name, each in export.report["sources"].items()} == expected
    assert sum(export.report["left_out"].values()) == 70 - len(rows)
    assert export.report["statistics"]["turns"] == len(rows)
    assert rows != export(teachers, seed=1, **options)  # so they are not just the first


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--cap d=5", "--cap names 'd', which is no run"),
        ("--cap 0.5", "--cap must be a whole number"),
        ("--weight a=1", "b has none"),
        ("--weight a=1 --weight b=-1", "--weight must be a number above 0"),
        ("--weight a=1 --weight b=1 --where task.id=39", "no episode of b was kept"),
        ("--seed 3", "--seed is for --shuffle"),
        ("--column task.promt", "Did you mean 'prompt'?"),
        ("--column score", "which the rows have already"),
    ],
)
def test_mistakes(teachers, capsys, flags, said):
    runs = [f"{name}={teachers[name]}" for name in "ab"]
    assert _status_of(["export", *runs, "--format=messages", "--dry-run", *flags.split()]) == 2
    assert said in capsys.readouterr().err


def test_a_shuffle_is_a_seeded_order_of_the_same_rows(teachers, export):
    plain = export(teachers)
    shuffled = export(teachers, shuffle=True)
    assert sorted(shuffled, key=plain.index) == plain
    assert len(sources(shuffled[:20])) == 3
    assert (
        shuffled == export(teachers, shuffle=True, seed=0) != export(teachers, shuffle=True, seed=1)
    )
    capped = export(teachers, shuffle=True, cap={"a": 10})
    assert "a" in sources(capped[20:])  # what is drawn does not come first


@pytest.mark.parametrize(
    ("options", "groups"), [({"cap": 8}, 4), ({"weight": {"a": 4, "b": 9}}, 8)]
)
def test_a_cap_or_a_weight_keeps_the_groups_of_rl_whole(tmp_path, export, options, groups):
    runs = {
        name: stored(tmp_path / name, *(solved(f"{name}{n // 3}", "Q") for n in range(18)))
        for name in "ab"
    }
    sizes = Counter(row["task"] for row in export(runs, "rl", **options))
    assert list(sizes.values()) == [3] * groups


def test_a_shuffle_keeps_the_groups_of_rl_together(tmp_path, export):
    run = stored(tmp_path, *(solved(str(n // 3), f"Q{n // 3}") for n in range(18)))
    tasks = [row["task"] for row in export(run, "rl", shuffle=True)]
    assert tasks != sorted(tasks) and tasks[::3] == tasks[1::3] == tasks[2::3]


def test_a_question_is_on_one_side_whatever_its_run_and_id(tmp_path, export):
    runs = [
        stored(tmp_path / str(shift), *(solved(str(n + shift), f"Q{n}") for n in range(20)))
        for shift in (0, 1)
    ]
    train, held = (
        {row["messages"][0]["content"] for row in rows} for rows in export(runs, validation=0.5)
    )
    assert train and held and not train & held


def test_a_split_by_a_field(tmp_path, export):
    pages = {n: [f"p{n % 10}", *(["p0"] if n == 11 else [])] for n in range(30)}
    first, second = (
        stored(tmp_path / str(start), *(solved(str(n), f"Q{n}", pages=pages[n]) for n in part))
        for start, part in enumerate([range(15), range(15, 30)])
    )
    options = {"validation": 0.5, "validation_by": "task.pages", "column": "task.pages"}
    train, held = (
        {page for row in rows for page in row["pages"]}
        for rows in export([first, second], **options)
    )
    assert train and held and not train & held
    _, alone = export(first, "tasks", **options)
    assert {page for task in alone for page in task["metadata"]["pages"]} == held


def test_columns(tmp_path, export):
    run = stored(tmp_path, solved("1", "Q", level={"name": "hard"}), solved("2", "Q2"))
    rows = export({"mine": run}, column=["source", "task.level.name", "rate=pass_rate", "turns"])
    found = [[row[name] for name in ("source", "name", "rate", "turns")] for row in rows]
    assert found == [["mine", "hard", 1, 1], ["mine", None, 1, 1]]


def test_a_run_without_the_score_is_named(teachers, tmp_path, export):
    unscored = stored(tmp_path, [user(), reply("A")])
    with pytest.raises(UsageError, match="the run new has none"):
        export({"a": teachers["a"], "new": unscored}, min_score=1)


def test_a_task_that_one_teacher_got_in_other_words_stays_on_its_side(tmp_path):
    def teacher(name, prefix, wording):
        episodes = [
            {"task": {"id": f"{prefix}{n}", "prompt": wording.format(n), "target": n}}
            | {"steps": [user(wording.format(n)), reply(str(n))]}
            for n in range(20)
        ]
        return stored(tmp_path / name, *episodes)

    runs = [teacher("a", "row-", "{}?"), teacher("b", "t", "{}?"), teacher("c", "t", "Solve: {}?")]
    export_run(runs, out=tmp_path / "set.jsonl", format="messages", validation=0.4)
    trained, held_out = (
        {row["messages"][-1]["content"] for row in read(tmp_path / name)}
        for name in ("set.jsonl", "set.validation.jsonl")
    )
    assert trained and held_out and not trained & held_out
