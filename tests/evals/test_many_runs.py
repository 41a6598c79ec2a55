import csv
import json

import pytest

from agent_runtime import UsageError
from agent_runtime.evals import compare, compare_many
from agent_runtime.evals.statistics import holm
from tests.support.scored_runs import HOSTILE, cli, markdown_texts, stored

FIELDS = {f"t{n}": {"metadata": {"half": n // 10}} for n in range(20)}


def solving(folder, solved, changes=None, **config):
    outcomes = {f"t{n}": [int(n < solved)] for n in range(20)} | (changes or {})
    return stored(folder, outcomes, config=config, fields=FIELDS)


def names(folder):
    return [column.name for column in compare_many(folder).columns]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    solving(folder / "r1", 2, model="small", protocol="chat", params={"temperature": 0})
    solving(folder / "r2", 8, model="small", protocol="chat", params={"temperature": 1})
    solving(folder / "r10", 18, model="large", protocol="messages", params={"temperature": 0})
    (folder / "plots").mkdir()
    return folder


def test_holm():
    assert holm([0.01, None, 0.04, 0.03, 0.005]) == [0.03, None, 0.06, 0.06, 0.02]
    assert holm([0.9, 0.6]) == [1, 1]


def test_a_folder_is_one_table_with_corrected_pairs(sweep):
    assert names(sweep) == [
        "model=small, temperature=0",
        "model=small, temperature=1",
        "model=large, temperature=0",
    ]
    score = compare_many(sweep, by="half").scores["exact"]
    assert [each.mean for each in score.scored] == [0.1, 0.4, 0.9]
    assert [[each.mean for each in group.scored] for group in score.groups] == [
        [0.2, 0.8, 1],
        [0, 0, 0.8],
    ]
    # McNemar's exact test of 6, 16 and 10 flips one way.
    assert [pair.p_value for pair in score.pairs] == pytest.approx([2**-5, 2**-15, 2**-9])
    adjusted = [pair.corrected_p_value for pair in score.pairs]
    assert adjusted == pytest.approx([2**-5, 3 * 2**-15, 2 * 2**-9])
    two = compare(sweep / "r1", sweep / "r2").scores["exact"]
    assert score.pairs[0].difference == two.scored.difference


def test_every_form_of_output(sweep):
    status, text, _ = cli("compare", sweep)
    assert status == 0
    assert "3 of 3 pairs, after Holm's correction" in text
    assert text == cli("compare", sweep / "r1", sweep / "r2", sweep / "r10")[1]
    assert json.loads(cli("compare", sweep, "--json")[1])["correction"] == "holm"
    for runs in ([sweep], [sweep / "r1", sweep / "r2"]):
        printed = cli("compare", *runs, "--by", "half", "--format", "csv")[1]
        rows = [*csv.reader(printed.splitlines())]
        assert {len(row) for row in rows} == {len(rows[0])}
        assert any("half" in row for row in rows)


def test_all_means_are_of_the_same_tasks(tmp_path):
    solving(tmp_path / "a", 10, {"extra": [1]})
    solving(tmp_path / "b", 10, {"t0": ["failed"]})
    stored(tmp_path / "c", {f"t{n}": [None] for n in range(20)}, fields={"t19": {"prompt": "Else"}})
    table = compare_many(tmp_path)
    score = table.scores["exact"]
    assert [column.name for column in table.columns] == ["a", "b", "c"]
    assert [column.unshared_tasks for column in table.columns] == [2, 1, 1]
    assert [each and (each.mean, each.tasks) for each in score.scored] == [(0.5, 18)] * 2 + [None]
    assert [each.mean for each in score.with_missing[:2]] == pytest.approx([10 / 19, 9 / 19])
    assert (score.missing, len(score.pairs)) == ([0, 1, 19], 1)
    assert "c has no score 'exact'" in table.warnings[0]


def test_names_are_short_distinct_and_plain(tmp_path):
    for name, system in {"a": "Think. " * 20, "b": None, "c": "Act. " * 20, "d": None}.items():
        solving(tmp_path / "long" / name, 1, system=system)
    assert names(tmp_path / "long") == [
        "system=#1",
        "system=none, b",
        "system=#2",
        "system=none, d",
    ]
    for number, text in enumerate(HOSTILE[:3]):
        solving(tmp_path / "odd" / str(number), 1, system=text)
    assert "\x1b" not in cli("compare", tmp_path / "odd")[1]
    assert "system==HYPERLINK(1)" in markdown_texts(
        cli("compare", tmp_path / "odd", "--format", "markdown")[1]
    )


def test_what_cannot_be_compared(sweep):
    for runs, problem in [
        (sweep / "r1", "the only run"),
        (sweep / "plots", "not a run's folder"),
        ([sweep, sweep / "r1"], "named twice"),
    ]:
        with pytest.raises(UsageError, match=problem):
            compare_many(runs)
    with pytest.raises(UsageError, match="Use `report --by stop_reason`"):
        compare_many(sweep, by="stop_reason")


def test_two_runs_by_a_field_and_on_a_selection(sweep):
    first, second = compare(sweep / "r1", sweep / "r10", by="half").scores["exact"].groups
    assert (first.value, first.scored.difference.mean, second.scored.b.mean) == ("0", 0.8, 0.8)
    assert first.corrected_p_value == pytest.approx(2 * 2**-7)
    part = compare(sweep / "r1", sweep / "r10", where="task.half = 0")
    assert part.scores["exact"].scored == first.scored
    assert (part.selection.kept, part.warnings) == (20, [])
    with pytest.raises(UsageError, match=r"keeps no episode of .*r1"):
        compare(sweep / "r1", sweep / "r10", where="task.half = 1 and score = 1")
