import csv
import io
import json

import pytest

from agent_runtime import ScriptedModel, UsageError, run_batch_sync
from agent_runtime.evals import compare
from agent_runtime.evals.comparisons import Flip
from tests.support.scored_runs import HOSTILE, cli, markdown_texts, stored


def runs(folder, a, b):
    return stored(folder / "a", a), stored(folder / "b", b)


def test_runs_are_paired_by_id_whatever_their_order(tmp_path):
    a = {f"t{n}": [int(n >= 9)] for n in range(30)} | {"only a": [0]}
    b = {"only b": [1], "also": [1]} | {f"t{n}": [int(n != 29)] for n in reversed(range(30))}
    folders = runs(tmp_path, a, b)
    found = compare(*folders)
    assert (found.shared_tasks, found.unshared_tasks) == (30, (1, 2))
    assert found.config_changes == found.warnings == found.notes == []
    score = found.scores["exact"]
    assert (score.scored.a.mean, score.scored.b.mean) == pytest.approx((21 / 30, 29 / 30))
    assert score.scored.difference.mean == pytest.approx(8 / 30) and score.scored.difference.low > 0
    assert score.scored.p_value == pytest.approx(2 * 11 / 1024)  # 9 of 10 flips one way
    assert score.fell == [Flip(task="t29", prompt="t29?", a=1, b=0)] and [
        flip.task for flip in score.rose
    ] == [f"t{n}" for n in range(9)]
    back = compare(*reversed(folders)).scores["exact"].scored
    assert (back.p_value, back.difference.high) == pytest.approx(
        (score.scored.p_value, -score.scored.difference.low)
    )
    out = cli("compare", *folders, "--flips", 2)[1]
    assert (
        "B is higher; 9 tasks rose and 1 fell." in out and "t1    t1?" in out and "t2 " not in out
    )


def test_a_run_does_not_differ_from_itself_and_rounding_is_no_flip(tmp_path):
    score = compare(
        *runs(tmp_path, {"x": [0.1, 0.2], "y": [1]}, {"x": [0.15], "y": [1, 1]})
    ).scores["exact"]
    assert score.rose == score.fell == []
    assert (score.scored.p_value, score.scored.difference.mean) == (1, 0)
    assert score.scored.difference.low < -0.5  # two tasks prove little


def test_failures_are_no_flips_and_cannot_hide(tmp_path):
    folders = runs(
        tmp_path,
        {f"t{n}": [1] for n in range(10)},
        {f"t{n}": [1 if n < 3 else "failed"] for n in range(10)},
    )
    score = compare(*folders).scores["exact"]
    assert (score.scored.difference.mean, score.scored.difference.tasks, score.fell) == (0, 3, [])
    assert (score.with_missing.difference.mean, score.missing) == (-0.7, (0, 7))
    assert "0 in A, 7 in B. With them as 0, B is lower." in cli("compare", *folders)[1]


def test_the_largest_changes_come_first_on_any_scale(tmp_path):
    score = compare(
        *runs(tmp_path, {"x": [1], "y": [0], "z": [1]}, {"x": [2], "y": [40], "z": [-3]})
    ).scores["exact"]
    assert [flip.task for flip in score.rose + score.fell] == ["y", "x", "z"]
    assert score.scored.difference.high > 40 and score.missing_as == -3


def test_what_differs_is_shown(tmp_path):
    def run(name, judge):
        scorers = {"exact": {}, "judge": {"model": judge, "rubric": f"Be {name}."}, name: {}}
        config = {"model": name, "params": {"temperature": 1}}
        return stored(tmp_path / name, {"x": [1], "y": [1]}, config=config, scorers=scorers)

    folders = run("kind", "small"), run("harsh", "large")
    found = compare(*folders)
    assert found.config_changes[:3] == [
        'model: "kind" -> "harsh"',
        'scorers.judge.model: "small" -> "large"',
        'scorers.judge.rubric: "Be kind." -> "Be harsh."',
    ]
    assert found.warnings == [
        "only one of the runs has the score harsh, kind",
        "the score 'judge' does not come from one scorer in all runs",
    ]
    assert found.scores["judge"].scored is None
    assert found.warnings[0] in cli("compare", *folders)[1]
    assert found.warnings[0] in cli("compare", *folders, "--format", "csv")[2]


def test_the_models_named_are_those_that_answered(tmp_path):
    for out, name in (("a", "good"), ("b", "good"), ("b", "weak")):
        run_batch_sync(
            ScriptedModel(["x"], name=name), ["Go."], out=tmp_path / out, allow_changes=True
        )
    assert compare(tmp_path / "a", tmp_path / "b").models == (["good"], ["good"])
    assert (
        f"B: {tmp_path / 'b'} · good, 1 episode"
        in cli("compare", tmp_path / "a", tmp_path / "b")[1]
    )


def test_runs_with_nothing_in_common(tmp_path):
    with pytest.raises(UsageError, match="share no task"):
        compare(*runs(tmp_path, {"x": [1]}, {"y": [1]}))
    with pytest.raises(UsageError, match="no score 'exact' in both runs"):
        compare(tmp_path / "a", stored(tmp_path / "c", {"x": [None]}), score="exact")


def test_every_format_keeps_text_plain(tmp_path):
    a = stored(
        tmp_path / "a", {text: [1] for text in HOSTILE}, config=dict.fromkeys(HOSTILE, HOSTILE[4])
    )
    arguments = (
        "compare",
        a,
        stored(tmp_path / "b", {text: [0] for text in HOSTILE}),
        "--flips",
        9,
        "--format",
    )
    assert [
        flip["task"] for flip in json.loads(cli(*arguments, "json")[1])["scores"]["exact"]["fell"]
    ] == HOSTILE
    texts = {format: cli(*arguments, format)[1] for format in ("text", "markdown", "csv")}
    assert not any(sign in text for sign in "\x1b\x9b\u202e\r" for text in texts.values())
    assert {"-1.000", "0.0312", HOSTILE[4]} <= {*markdown_texts(texts["markdown"])}
    rows = list(csv.DictReader(io.StringIO(texts["csv"])))
    assert (float(rows[0]["difference"]), float(rows[0]["p_value"])) == (-1, 2 / 64)
    assert "'=HYPERLINK(1)" in [row["task"] for row in rows]
    assert "'=HYPERLINK(1)?" in [row["prompt"] for row in rows] and all(
        None not in row.values() for row in rows
    )
