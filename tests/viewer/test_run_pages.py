"""What the server says of runs: their states, their searches, and the links from their counts."""

import shutil
import subprocess
import sys

import pytest

from agent_runtime import Message, Score, ScriptedModel, ToolCall, run_batch
from agent_runtime.episodes.scores import Criterion
from agent_runtime.episodes.steps import Change, ChildStep, End, StateChanged, View
from agent_runtime.messages import Turn, Usage
from agent_runtime.runs.run import BatchStopped
from agent_runtime.viewer import table
from agent_runtime.viewer.histograms import histogram
from tests.support.format_samples import STORED
from tests.support.scored_runs import stored
from tests.support.stores import sql
from tests.support.viewing import written

TURN = Turn(model="m", stop_reason="stop", usage=Usage())


async def test_a_search_finds_all_real_text_and_no_word_of_the_store(tmp_path, viewer):
    messages = [{"role": "assistant", "content": [{"type": "text", "text": "Given"}]}]
    fields = {"prompt": None, "messages": messages, "metadata": {"source": {"split": "Dev"}}}
    verdict = Score(1, "Because", label="Rude", criteria=[Criterion("Is brief", reason="Short")])
    stored(tmp_path, {"q": [verdict]}, fields={"q": fields})
    call = ToolCall("lookup", {"content": ['Straße\n"x"', 31337]}, "id1")
    written(
        tmp_path,
        Message("assistant", reasoning="Hmm ЖУК", tool_calls=(call,), turn=TURN),
        ChildStep("id1", Message("user", "Inner"), 1),
        StateChanged((Change(("cart",), {"item": "Kettle"}),)),
        View(summary="Gist"),
        End("failed", "timeout", error="Broke"),
    )
    get = await viewer(tmp_path)

    async def places(search):
        found = await get("episodes", search=search, messages="true")
        return [row["excerpt"][0] for row in found["rows"]]

    for search in ("assistant", "message", "stop", "role", "text", "content", "child", "null"):
        assert await places(search) == []
        assert (await get("episodes", search=search))["total"] == 0
    for search, place in {
        "given": "prompt",
        "dev": "task.source",
        "жук": "turn 1, reasoning",
        'STRAßE\n"X': "turn 1, call",
        "1337": "turn 1, call",
        "inner": "turn 1, sub-agent",
        "kettle": "turn 1, state",
        "gist": "turn 1, summary",
        "broke": "turn 1, error",
        **dict.fromkeys(["because", "rude", "is brief", "short"], "exact"),
    }.items():
        assert await places(search) == [place], search


async def test_a_search_shows_its_first_page_before_it_has_read_all(tmp_path, viewer, monkeypatch):
    monkeypatch.setattr(table, "SEARCHED_AT_ONCE", 11)
    monkeypatch.setattr(table, "SEARCH_THREADS", 5)
    monkeypatch.setattr(table, "SEARCH_SECONDS", 600)
    get = await viewer(stored(tmp_path, {"a": [1] * 60}))
    query = {"search": "a?", "messages": "true"}
    first = await get("episodes", **query)
    last = await get("episodes", more="true", **query)
    assert (first["searched"], first["total"]) == ([55, 60], 55)
    assert (last["searched"], last["total"], last["rows"]) == (None, 60, first["rows"])


async def test_each_count_of_a_fork_leads_to_as_many_episodes(tmp_path, viewer):
    outcomes = {"a": ["failed", "failed", 0.5, None], "b": [0.5, 0.25, Score(error="x"), 1]}
    stored(tmp_path, outcomes, config={"fork": {}})
    sql(tmp_path, "UPDATE episodes SET seconds = (rollout = 2) * 0.01 + (rollout = 3) * 30")
    get = await viewer(tmp_path)
    found = await get("overview")
    missing = found["scores"][0]["missing"]
    assert [each["text"] for each in missing] == [
        "1 failed",
        "1 that the scorer failed on",
        "1 unscored",
    ]
    for each in missing:
        assert (await get("episodes", **each["filters"]))["total"] == 1
    assert {"seconds", "score:exact"} <= {plot["column"] for plot in found["plots"]}
    for plot in found["plots"]:
        for bar in filter(lambda bar: bar["count"], plot["bins"]):
            where = " and ".join(filter(None, [bar["where"], plot["filters"].get("where")]))
            listed = await get("episodes", **plot["filters"] | {"where": where})
            assert listed["total"] == bar["count"], bar


def test_a_plot_of_one_whole_number_names_that_number():
    [bar] = histogram("input_tokens", [1452, 1452])["bins"]
    assert (bar["tick"], bar["label"], bar["count"]) == ("1,452", "1,452", 2)


async def test_a_field_of_the_rollouts_groups_them_under_either_name(tmp_path, viewer):
    stored(tmp_path, {"a": [1, 0]}, fields={"a": {"metadata": {"trial": 0}}})
    sql(tmp_path, "UPDATE episodes SET metadata = json_object('trial', rollout)")
    get = await viewer(tmp_path)
    assert await get("fields") == ["trial", "stop_reason"]
    for by in ("trial", "metadata.trial"):
        [score] = (await get("overview", by=by))["scores"]
        assert [line["cells"][0] for line in score["tables"][1]["lines"]] == ["1.000", "0.000"]


async def test_tasks_in_other_words_are_paired_on_request(tmp_path, viewer):
    stored(tmp_path / "a", {"t": [1]})
    stored(tmp_path / "b", {"t": [0]}, fields={"t": {"prompt": "Other words."}})
    get = await viewer(tmp_path)
    assert "but no task" in (await get("comparison", 400, a="a", b="b"))["error"]
    assert (await get("comparison", a="a", b="b", reworded="true"))["total"] == 1


async def test_runs_of_format_1_are_shown_and_left_as_they_are(tmp_path, viewer):
    runs = shutil.copytree(STORED / "format-1", tmp_path / "runs")
    before = {file: file.read_bytes() for file in runs.glob("*/run.sqlite")}
    get = await viewer(runs)
    for run in (file.parent.name for file in before):
        summary = await get("summary", run=run)
        assert summary["state"]["name"] in ("finished", "stopped")
        assert (await get("overview", run=run))["episodes"]["total"] == summary["total"]
        assert (await get("episodes", run=run, search="e", messages="true"))["rows"][0]["excerpt"]
    assert {file: file.read_bytes() for file in runs.glob("*/run.sqlite")} == before


async def test_a_run_says_why_it_stopped_until_it_is_finished(tmp_path, viewer):
    model, options = ScriptedModel(["no"]), {"out": tmp_path, "score": "exact"}
    tasks = [{"prompt": "Well?", "target": "yes"}]
    with pytest.raises(BatchStopped) as stop:
        await run_batch(model, tasks, accept_until=1, rollouts=1, **options)
    get = await viewer(tmp_path)
    assert await get("run_state") == {"name": "stopped", "why": str(stop.value)}
    await run_batch(model, tasks, **options)
    assert await get("run_state") == {"name": "finished", "why": ""}
    # As format 1 leaves a run that was killed.
    sql(tmp_path, "DELETE FROM settings WHERE name = 'stopped'")
    sql(tmp_path, "UPDATE episodes SET status = 'running'")
    assert (await get("run_state"))["name"] == "stopped"


@pytest.mark.slow
async def test_conversations_are_running_while_a_process_answers_one(tmp_path, viewer):
    program = """if True:
        import sys, agent_runtime as ar
        model = ar.ScriptedModel(lambda messages: input("asked\\n"))
        ar.Agent(model, store=sys.argv[1]).run_sync("Hello.", episode="customer-1")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as process:
        try:
            assert process.stdout.readline() == b"asked\n"
            get = await viewer(tmp_path)
            assert (await get("run_state"))["name"] == "running"
        finally:
            process.kill()
    assert (await get("run_state"))["name"] == "idle"
