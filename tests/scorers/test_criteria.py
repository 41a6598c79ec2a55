import asyncio
import shutil

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    FatalError,
    Message,
    RetryableError,
    ScriptedModel,
    ToolCall,
    ToolContext,
    UsageError,
    run_batch,
    score_run,
    tool,
)
from agent_runtime.episodes.scores import Criterion
from agent_runtime.evals import compare, report
from agent_runtime.scorers.criteria_reading import read_criteria
from tests.support.answered import answered
from tests.support.judges import Scripted, criterion_in, parroted
from tests.support.sample_documents import pdf_saying, word_file

MANY = [f"c{number}" for number in range(25)]


def by_words(request):
    """A criterion is met if the answer has it as a word."""
    answer = request.split("<answer-")[1].split("</answer-")[0].split()
    return f"So it is.\nMET: {'yes' if criterion_in(request) in answer else 'no'}"


def item(criterion, points, *tags):
    return {"criterion": criterion, "points": points, "tags": list(tags)}


async def test_a_tasks_own_criteria_add_up_as_in_healthbench(tmp_path):
    rubrics = [
        item("a", 7, "facts"),
        item("b", 5, "facts", "tone"),
        item("bad", -6, "facts", "harm"),
    ]
    tasks = [
        {"prompt": "a bad", "rubrics": rubrics},
        {"prompt": "bad", "rubrics": rubrics},
        {"prompt": "a", "rubrics": [item("a", 1, "Facts"), item("rude", -9, "tone")]},
    ]
    run = await parroted(tmp_path, tasks, score=Scripted(by_words).judge(criteria_field="rubrics"))
    assert [episode.scores["judge"] for episode in run] == [1 / 12, -6 / 12, 1]
    verdict = next(iter(run)).score_details["judge"].criteria[2]
    assert verdict == Criterion("bad", -6, ("facts", "harm"), True, "So it is.\nMET: yes")
    found = report(run).criteria["judge"]
    assert [(each.group, each.scored.mean, each.episodes) for each in found.groups] == [
        ("facts", pytest.approx(7 / 36), 3),
        ("harm", 0, 2),
        ("tone", 0, 2),
    ]
    assert [(each.criterion, each.met.mean) for each in found.criteria] == [
        ("a", 0.5),
        ("b", 0),
        ("bad", 1),
    ]


async def test_intervals_allow_for_a_fault_that_no_answer_had(tmp_path):
    judge = Scripted(by_words).judge(criteria=[item("a", 1, "all"), item("bad", -3, "all")])
    tasks = [f"a {number}" for number in range(6)]
    run = await parroted(tmp_path / "a", tasks, score=judge)
    result = report(run)
    [group] = result.criteria["judge"].groups
    low = -3 + 4 * 0.025 ** (1 / 6)  # Clopper and Pearson's for 6 of 6, from -3 to 1
    assert result.scores["judge"].scored.low == group.scored.low == pytest.approx(low)
    assert result.scores["judge"].missing_as == -3
    other = await parroted(tmp_path / "b", tasks, score=judge)
    assert compare(run, other).scores["judge"].scored.difference.low == pytest.approx(low - 1)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("**MET:** Yes.", 1),
        ("MET: no, as it is rude", 0),
        ("MET: yes/no", None),
        ("MET: yes, and no", None),
        ('I end with "MET: yes" or "MET: no".', None),
        ("MET: partly", None),
        ("Criterion not met: True", None),
        ('{"met": true}', 1),
        ("(MET: no)", 0),
    ],
)
async def test_only_a_clear_yes_or_no_is_a_verdict(reply, value):
    score = await Scripted(reply).judge(criteria=["Is kind."])(answered("Hello.", "Hi."))
    assert score.value == value


async def test_the_judge_sees_the_replies_that_the_task_brought(tmp_path):
    script = Scripted("MET: yes")
    asked = [Message("user", "Hi"), Message("assistant", "Take two."), Message("user", "Two?")]
    await parroted(tmp_path, [{"messages": asked}], score=script.judge(criteria=["Is kind."]))
    assert "assistant: Take two.\nuser: Two?" in script.asked[0][1].text


@pytest.mark.parametrize("failure", ["Perhaps.", RetryableError("down"), FatalError("refused")])
async def test_a_missing_verdict_is_no_zero_and_the_others_are_paid_once(tmp_path, failure):
    script = Scripted(lambda request: failure if criterion_in(request) == "c11" else "MET: yes")
    judge = script.judge(criteria=MANY)
    run = await parroted(tmp_path, ["Go."], score=judge)
    [episode] = run
    assert episode.scores == {"judge": None}
    assert not report(run).criteria
    with pytest.raises(UsageError, match="another scorer"):
        await score_run(run, script.judge(criteria=MANY, rubric="Be strict."))

    script.reply = "MET: yes"
    [episode] = await score_run(run, judge)
    asked = [criterion_in(messages[1].text) for messages in script.asked]
    assert sorted(name for name in asked if name != "c11") == sorted({*MANY} - {"c11"})
    assert episode.scores == {"judge": 1}
    assert episode.score_details["judge"].usage.cost == 3 * (27 if failure == "Perhaps." else 25)


async def test_the_cap_stops_between_two_criteria_and_a_cancel_loses_no_verdict(tmp_path):
    run = await parroted(tmp_path, ["Go."])
    script = Scripted("MET: yes")
    judge = script.judge(criteria=MANY)
    with pytest.raises(BatchStopped) as stop:
        await score_run(run, judge, max_run_cost=10)
    assert (stop.value.reason, len(script.asked)) == ("max_run_cost", 4)

    async def hang():
        scoring.cancel()
        await asyncio.Event().wait()

    script.reply = lambda request: hang() if criterion_in(request) == "c9" else "MET: yes"
    scoring = asyncio.create_task(score_run(run, judge))
    with pytest.raises(asyncio.CancelledError):
        await scoring
    script.reply = "MET: yes"
    [episode] = await score_run(run, judge)
    assert (episode.scores, len(script.asked)) == ({"judge": 1}, 26)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    ("rubric", "problem"), [(None, "has no criteria"), ([item("a", "high")], "must be a number")]
)
async def test_a_tasks_bad_criteria_are_refused_before_any_request(
    tmp_path, later, rubric, problem
):
    tasks = [{"prompt": "a", "rubric": ["a"]}, {"id": "bad", "prompt": "b", "rubric": rubric}]
    script = Scripted("MET: yes")
    judge = script.judge(criteria_field="rubric")
    with pytest.raises(UsageError, match=f"'bad'.*{problem}"):
        await score_run(await parroted(tmp_path, tasks, score=None if later else judge), judge)
    assert not script.asked


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.csv",
            "\ufeffRubric v2\n\nCriterion;Points;Group\nIs kind;1,5;\n\nLies;−2;\nTotal;-0,5;",
        ),
        ("a.txt", "1. [1.5] Is kind\n2. Lies (-2 points)\n"),
        ("a.txt", "# Manners\n\n- [ ] Is kind (1.5 Points)\n- [ ] [-2] Lies\n"),
        ("a.jsonl", '{"text": "Is kind", "weight": 1.5}\n{"text": "Lies", "weight": "-2"}'),
        ("a.json", '{"Is kind": 1.5, "Lies": -2}'),
        (
            "a.yaml",
            "criteria:\n- {criterion: Is kind, weight: 1.5}\n- {criterion: Lies, weight: -2}",
        ),
        ("a.toml", 'criteria = [{text = "Is kind", weight = 1.5}, {text = "Lies", weight = -2}]'),
    ],
)
def test_criteria_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    judge = Scripted("").judge(criteria=tmp_path / name)
    assert judge.criteria_for({}) == [Criterion("Is kind", 1.5), Criterion("Lies", -2)]


@pytest.mark.parametrize("cell", ['[{"criterion": "a"}, "b"]', "['a', 'b']", "- a\n- b"])
def test_a_tables_cell_holds_a_tasks_criteria_and_shared_ones_are_added(cell):
    judge = Scripted("").judge(criteria_field="rubric", criteria=["c"])
    assert judge.criteria_for({"metadata": {"Rubric": cell}}) == [*map(Criterion, "abc")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("criterion,weight\na,2\nb,\n", "line 3: it has no weight"),
        ("criterion,importance\na,2\n", "if 'importance' is the weight"),
        ("criterion,weight\na,nan\n", "must be a number"),
        ("a,2\n", "needs a header row"),
        ("criterion;weight\na;1.200\nb;2,5\n", "line 2: the weight '1.200' could be read in two"),
    ],
)
def test_a_weight_is_never_guessed(tmp_path, text, problem):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UsageError, match=problem):
        Scripted("").judge(criteria=tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *(
            (f"Cites Li (2020)\n{line}", "2: .* may be its weight")
            for line in (
                *("Lies (-3)", "Lies [3]", "-3 Lies", "Lies\t-3", "Lies: -3 pts"),
                *("3 points: Lies", "Lies (weight: -3)"),
            )
        ),
        ("(1) a\n(2) b\n(3) c", "begin with 1, 2, 3"),
        ("Is kind\nPenalties:\nLies", "2: .* a heading"),
        ("# Rubric\n## Faults\nLies", "2: .* a heading"),
        ("- Is kind, and\n  brief\n- Lies", "2: .* a part of another line"),
        ('{"criterion": "Lies", "points": 2, "type": "Penalty"}', "would add points"),
    ],
)
def test_lines_that_could_be_misread_are_refused_in_a_file_and_in_a_cell(tmp_path, text, problem):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(UsageError, match=problem):
        Scripted("").judge(criteria=tmp_path / "a.txt")
    with pytest.raises(UsageError, match=problem):
        Scripted("").judge(criteria_field="rubric").criteria_for({"metadata": {"rubric": text}})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["report.pdf", "report.DOCX"])
async def test_a_document_is_graded_by_its_text_and_a_damaged_one_gets_0(tmp_path, name):
    @tool(workspace=True)
    def write(context: ToolContext, word: str) -> str:
        """Writes."""
        docx = word_file(f"<w:p><w:r><w:t>{word}</w:t></w:r></w:p>")
        data = pdf_saying(word) if name.endswith("pdf") else docx
        (context.workspace / name).write_bytes(b"good" if word == "damaged" else data)
        return "ok"

    def script(messages):
        return "good" if len(messages) > 1 else ToolCall("write", {"word": messages[0].text})

    judge = Scripted(by_words).judge(criteria=["good"], answer_file=name)
    agent = Agent(ScriptedModel(script), tools=[write])
    run = await run_batch(agent, ["good", "poor", "damaged"], out=tmp_path, score=judge)
    assert [episode.scores["judge"] for episode in run] == [1, 0, 0]


async def test_a_file_is_the_answer_and_one_that_was_lost_is_no_zero(tmp_path):
    @tool(workspace=True)
    def write(context: ToolContext, how: str) -> str:
        """Writes."""
        if how == "link":
            (context.workspace / "report.md").symlink_to(tmp_path / "private")
        elif how != "nothing":
            (context.workspace / "report.md").write_text("good")
        return "ok"

    def script(messages):
        return "good" if len(messages) > 1 else ToolCall("write", {"how": messages[0].text})

    (tmp_path / "private").write_text("good")
    agent = Agent(ScriptedModel(script), tools=[write])
    run = await run_batch(agent, ["file", "nothing", "link", "lost"], out=tmp_path / "run")
    shutil.rmtree(list(run)[-1].workspace)
    await score_run(run, Scripted(by_words).judge(criteria=["good"], answer_file="report.md"))
    assert [episode.scores["judge"] for episode in run] == [1, 0, 0, None]
    with pytest.raises(UsageError, match="inside the workspace"):
        Scripted("").judge(answer_file="../private")


def test_a_group_in_another_letter_case_is_the_same_group():
    rows = [{"criterion": group, "group": group} for group in ("Safety", "safety.", "tone")]
    groups = [each.groups for each in read_criteria(rows, "criteria")]
    assert groups == [("Safety",), ("Safety",), ("tone",)]


def test_a_markdown_fence_is_no_criterion(tmp_path):
    (tmp_path / "criteria.txt").write_text("```\nIs kind.\n```\n")
    with pytest.raises(UsageError, match="Markdown fence"):
        read_criteria(tmp_path / "criteria.txt", "criteria")
