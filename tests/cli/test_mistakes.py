"""What new users get wrong. Each mistake is named at once, and costs no request."""

import functools
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    Config,
    FatalError,
    Image,
    ParameterWarning,
    Run,
    ScriptedModel,
    UsageError,
    fork_run,
    load_tools,
    run_batch,
    run_batch_sync,
    score_run,
)
from agent_runtime.agent.config_tools import ToolChoice
from agent_runtime.cli import _status_of
from agent_runtime.runs.task_list import TaskList
from agent_runtime.scorers import Judge, exact
from tests.support.command import COMMAND, start
from tests.support.fake_server import chat, refusal

YES = [{"id": "a", "prompt": "Yes?", "target": "yes"}]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("question,gold\nYes?,yes\nNo?,no\n")


@pytest.fixture
def command(server, capfd):
    server.replies = [chat("yes")]

    def run(line, *, status, model="m"):
        flags = (
            ["--model", model, "--base-url", server.url]
            if line.startswith(("batch", "fork"))
            else []
        )
        assert _status_of([*line.split(), *flags]) == status, capfd.readouterr().err
        return capfd.readouterr().err

    return run


def never(messages):
    raise AssertionError("a request was made")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": None}, "tasks must be a file's path, or rows"),
        ({"tasks": "What is 2 + 2?"}, "no such file of tasks; for one prompt"),
        ({"tasks": io.StringIO("question\nWhy?")}, "not the open file"),
        ({"out": None}, "out must be a path"),
        ({"out": "tasks.csv"}, "tasks.csv is a file"),
        ({"out": "tasks.csv/run"}, "is a file or lies under one"),
        ({"jsonl": True}, "jsonl must be a path"),
        ({"replay": True}, "replay must be a path"),
        ({"models": ["a"]}, "models must be a mapping"),
        ({"fields": ["prompt"]}, "fields must be a mapping"),
        ({"fields": {"prompt": 1}}, r"fields\['prompt'\] must be text"),
        ({"rollouts": 2.5}, "rollouts must be a whole number"),
        ({"prompt_template": 5}, "prompt_template must be text"),
        ({"on_progress": True}, "on_progress must be a function"),
        ({"tasks": "tasks.csv", "score": "exact"}, r"no task has one \(their other fields: gold\)"),
        ({"tasks": "tasks.csv", "score": Judge(ScriptedModel(never))}, "'judge' needs a target"),
    ],
)
async def test_a_wrong_argument_to_a_batch_is_named_before_any_request(options, message):
    with pytest.raises(UsageError, match=message):
        await run_batch(ScriptedModel(never), **{"tasks": YES, "out": "run"} | options)


async def test_what_is_no_run_or_status_is_named():
    run = await run_batch(ScriptedModel(["yes"]), YES, out="runs/a")
    assert (len(run), Run(run).folder) == (1, run.folder)
    for call, message in [
        (lambda: Run(None), "a run is a Run, or the path"),
        (lambda: Run("runs"), "Runs in it: runs/a"),
        (lambda: Run("runs/b"), "there is no such folder"),
        (lambda: Run("runs/a/run.sqlite"), "name the run's folder, runs/a"),
        (lambda: run.episodes(status="faild"), "Did you mean 'failed'"),
        (lambda: Config({"model": "m"}), "a config must be a path"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    with pytest.raises(UsageError, match="choose a scorer"):
        await score_run(run, [])
    with pytest.raises(UsageError, match="expected an agent"):
        await fork_run(run, ScriptedModel(never), out="fork", turn=1)


async def test_a_run_that_no_model_has_answered_takes_another_model_but_no_other_opening():
    wrong = ScriptedModel([FatalError("No such model.", kind="not_found")], name="goood")
    assert (await run_batch(wrong, YES, out="run")).counts["failed"] == 1
    right = ScriptedModel(["yes"], name="good")
    with pytest.raises(UsageError, match="other settings"):
        await run_batch(Agent(right, system="Be brief."), YES, out="run")
    run = await run_batch(right, YES, out="run")
    with run._open() as database:
        assert [config["model"] for config in database.setting("configs")] == ["good"]
    with pytest.raises(UsageError, match=r"have finished \(1 so far\) then keep"):
        await run_batch(wrong, YES, out="run")


def refusing(name="typo", kind="bad_request"):
    return ScriptedModel(lambda messages: FatalError("No.", kind=kind), name=name)


async def test_a_tasks_own_model_may_be_corrected_until_one_has_answered():
    tasks, unused = [{"prompt": "Yes?", "model": "own"}], ScriptedModel(never)
    await run_batch(unused, tasks, out="run", models={"own": refusing()})
    [episode] = await run_batch(
        unused, tasks, out="run", models={"own": ScriptedModel(["yes"], name="good")}
    )
    assert (episode.model, episode.answer) == ("good", "yes")
    with pytest.raises(UsageError, match="other settings"):
        await run_batch(unused, tasks, out="run", models={"own": refusing()})


async def test_a_second_mistyped_name_stops_the_run_as_the_first_did():
    for name in ("goood", "godo"):
        with pytest.raises(BatchStopped) as stop:
            await run_batch(refusing(name, "not_found"), list("abcde"), out="run")
        assert (stop.value.reason, stop.value.run.counts["failed"]) == ("not_found", 0)


async def test_settings_that_have_shaped_an_unanswered_episode_are_not_forgotten():
    await run_batch(Agent(refusing(), system="Old."), YES, out="run")
    await run_batch(Agent(refusing(), system="New."), YES, out="run", allow_changes=True)
    run = await run_batch(Agent(refusing(), system="New."), YES, out="run")
    with run._open() as database:
        assert [config["system"] for config in database.setting("configs")] == ["Old.", "New."]

    messages = [{"role": "user", "content": "Look."}]
    for id in "abc":
        call = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": id},
        ]
    await run_batch(Agent(refusing(), keep_results=1), [{"messages": messages}], out="viewed")
    with pytest.raises(UsageError, match="keep_results"):
        await run_batch(refusing(), [{"messages": messages}], out="viewed")


async def test_unusual_but_valid_functions_are_taken():
    def with_limit(check):
        @functools.wraps(check)
        def wrapper(answer, messages):
            return check(answer, messages, 3)

        return wrapper

    class Lenient(Judge):
        async def __call__(self, episode):
            return 1

    async def note(progress):
        done.append(progress.done)

    agent = Agent(
        ScriptedModel(["yes"]),
        check_answer=with_limit(lambda answer, _, limit: len(answer) <= limit),
    )
    scorers, done = [functools.wraps(exact)(lambda episode: 1), Lenient(ScriptedModel(never))], []
    [episode] = await run_batch(
        agent, ["Has no target."], out="run", score=scorers, on_progress=note
    )
    assert (episode.answer, episode.scores, done[-1]) == ("yes", {"exact": 1, "lenient": 1}, 1)


def test_help_before_the_command_is_given_whatever_follows(capfd):
    assert _status_of(["-h", "run", "--temperature", "0.5"]) == 0
    assert "Usage" in capfd.readouterr().out


@pytest.mark.parametrize("method", ["__init__", "add"])
def test_ctrl_c_while_tasks_are_read_says_only_that(command, monkeypatch, method):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    command("batch tasks.csv --out run --limit 1", status=0)
    monkeypatch.setattr(TaskList, method, interrupt)
    [line] = command("batch tasks.csv --out run", status=130).splitlines()
    assert line.startswith("Interrupted.")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("batch tasks.csv --out answers.jsonl", "add --jsonl FILE"),
        ("batch tasks.csv", "--out is required"),
        ("batch tasks.csv --out run --score exact f1", "'f1' is one argument too many"),
        ("batch tasks.csv --out run --rollouts 2.5", "--rollouts takes a whole number, not 2.5"),
        ("batch tasks.csv --out run --limit=0.9", "--limit takes a whole number"),
        ("batch tasks.csv --out run --max-run-cost nan", "--max-run-cost must be a number above 0"),
        ("batch tasks.csv --out run --config one.toml", "a model's table is [models.NAME]"),
        (
            "batch tasks.csv --out run --config good.toml --dialect hermess",
            "error: unknown dialect",
        ),
        (
            "batch tasks.csv --out run --config bad.toml --temperature 1",
            "bad.toml, [models.m]: unknown dialect",
        ),
    ],
)
def test_a_wrong_flag_is_named_as_it_was_typed(command, server, line, message):
    Path("one.toml").write_text("[model.m]")
    Path("good.toml").write_text("[models.m]")
    Path("bad.toml").write_text('[models.m]\ndialect = "hermess"')
    assert message in command(line, status=2)
    assert not server.requests


def test_the_last_words_say_what_a_mean_leaves_out_or_takes_in(command):
    Path("mine.py").write_text(
        "def forgetful(episode): pass\ndef broken(episode):\n    return episode.task['gold']"
    )
    batch = "batch tasks.csv --out run --target-field gold --score exact"
    assert "forgetful: no episode has a score" in command(
        f"{batch} --score mine.py:forgetful", status=0
    )
    scored = command("score run --score mine.py:broken", status=1)
    assert "KeyError: 'gold' (mine.py, line 3)" in scored and "tokens in" not in scored
    partly = command("score run --score f1 --limit 1", status=0)
    assert "over 1 of 2, the others have no score" in partly
    forked = command("fork run --out fork --turn 1", status=0)
    assert "exact: no episode has a score" in forked
    assert "leave out 2 episodes that are copies" in forked
    Path("tasks.csv").write_text("question,gold\nYes?,yes\nNo ?,no\n")
    assert "Tasks that have left tasks.csv: 1." in command(batch, status=0)


@pytest.mark.parametrize(("reply", "status"), [(chat("yes"), 0), (refusal(400), 1)])
def test_a_closed_pipe_changes_neither_the_work_nor_the_status(server, reply, status):
    server.replies = [reply]
    reader, closed = os.pipe()
    os.close(reader)
    commands = [("batch", "tasks.csv", "--out", "run"), ("run", "Yes?", "--json")]
    started = [
        start(*it, "--model", "m", "--base-url", server.url, stdout=closed, stderr=closed)
        for it in commands
    ]
    os.close(closed)
    assert [process.wait() for process in started] == [status, status]
    assert Run("run").counts["failed" if status else "completed"] == 2


def test_a_batch_runs_with_no_standard_streams_at_all(server):
    server.replies = [chat("yes")]
    batch = [
        COMMAND,
        "batch",
        "tasks.csv",
        "--out",
        "run",
        "--model",
        "m",
        "--base-url",
        server.url,
    ]
    assert (
        subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *batch], check=False).returncode == 0
    )
    assert Run("run").counts["completed"] == 2


def test_ctrl_c_while_the_command_starts_prints_no_traceback():
    Path("cyclopts.py").write_text(
        "import os, signal\nos.kill(os.getpid(), signal.SIGINT)\nsignal.pause()"
    )
    code = "import agent_runtime_launcher as it; it.main()"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stderr) == (130, "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Agent(m, system=Path("prompt.txt")), "system must be text"),
        (lambda m: Agent(m, last_turn=["Answer."]), "last_turn must be text"),
        (
            lambda m: Agent(m, check_answer="mine.py:check"),
            r"check_answer must be a function of \(answer, messages\)",
        ),
        (
            lambda m: Agent(m, before_call=lambda call: True),
            r"before_call must be a function of \(call, context\)",
        ),
        (lambda m: Agent(m, answer={"type": "object"}), "such as a pydantic model"),
        (lambda m: Agent(m, workspaces="tasks.csv"), "tasks.csv is a file"),
        (lambda m: Agent(m, tool_cache=True), "tool_cache must be a path"),
        (
            lambda m: Agent(m).run_sync("a", episode={"id": "a"}),
            "episode must be an Episode, or an id as text",
        ),
        (lambda m: Agent(m).run_sync("a", params=5), "params must be a mapping"),
        (lambda m: Agent(m).run_sync("a", files=[5]), "each of files must be a path"),
        (lambda m: ScriptedModel(lambda: "Hi."), r"a script must be a function of \(messages\)"),
        (lambda m: Image.from_file("none.png"), "no such image file"),
        (lambda m: load_tools(["corpus", "files"]), "one toolkit's name"),
        (lambda m: load_tools("research", corpus="notes"), 'as in corpus={"path"'),
    ],
)
def test_a_wrong_argument_to_an_agent_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        call(ScriptedModel(never))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[models.m]\ntools = []", "'tools' goes above the first table, not under .models.NAME."),
        ("max_turns = 3", "'max_turns' goes under .limits., not above"),
        ("[limits]\ntemperature = 1", "'temperature' goes under .models.NAME. or .defaults."),
        ("[models.m]\nmodel = 'x'", "its name is `name`"),
        ("[toolkits.research]\npath = 'notes'", "research has no options of its own"),
    ],
)
def test_a_key_in_the_wrong_table_is_shown_its_place(text, message):
    Path("agent.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        Config("agent.toml").agent(ScriptedModel(never))


async def test_a_toolkit_that_is_left_out_or_that_reads_targets_is_refused(
    monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    Path("agent.toml").write_text("[toolkits.corpus]\npath = '.'")
    model = ScriptedModel(["yes"])
    config = Config("agent.toml")
    with pytest.raises(UsageError, match="'corpus' has options, but is left out"):
        config.agent(model)
    with pytest.warns(ParameterWarning, match="'corpus' has options, but is left out"):
        config.load_tools(ToolChoice(instead=["calculator"]))
    with pytest.raises(UsageError, match="'corpus' has options, but is left out"):
        config.load_tools(ToolChoice(instead=["calculator"], options={"corpus": {"path": "."}}))
    agent = Agent(model, tools=load_tools("corpus", path="."))
    with pytest.raises(UsageError, match=r"can read tasks.csv, so the model could find"):
        await run_batch(agent, "tasks.csv", out=tmp_path_factory.mktemp("run"))


def test_what_a_tool_prints_stays_out_of_the_result(server, capfd):
    Path("loud.py").write_text("def shout():\n    print('Hey!')\nTOOLS = [shout]\nprint('Loaded.')")
    server.replies = [chat(calls=[("shout", {})]), chat("Done.")]
    assert (
        _status_of(
            [
                "run",
                "Go.",
                "--model",
                "m",
                "--base-url",
                server.url,
                "--tools",
                "loud.py",
                "--quiet",
            ]
        )
        == 0
    )
    assert capfd.readouterr() == ("Done.\n", "Loaded.\nHey!\n")


def test_workspaces_that_cannot_be_written_are_refused(monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    with pytest.raises(UsageError, match="a folder that can be written to"):
        Agent(ScriptedModel(never), workspaces="new/folder")


async def test_numpy_numbers_and_a_scorer_whose_decorator_supplies_an_argument_are_no_mistakes():
    import numpy

    def against(episode, wanted):
        return episode.answer == wanted

    scorer = functools.wraps(against)(lambda episode: against(episode, "yes"))
    model = ScriptedModel(["yes"], temperature=numpy.float64(0.5), seed=numpy.int64(3))
    [episode] = await run_batch(model, YES, out="run", score=scorer)
    assert (episode.scores, episode.messages[1].turn.setup.params) == (
        {"against": 1},
        {"temperature": 0.5, "seed": 3},
    )


async def test_settings_in_the_wrong_place_show_no_key():
    settings = {"api_key": "sk-secret"}
    for call in (
        lambda: Config(settings),
        lambda: Agent(ScriptedModel(never), tools=settings),
        lambda: Agent(ScriptedModel(never)).run_sync("a", params=[settings]),
        lambda: load_tools(settings),
        lambda: run_batch_sync(settings, YES, out="run"),
        lambda: run_batch_sync(ScriptedModel(never), YES, out="run", models=[settings]),
    ):
        with pytest.raises(UsageError, match=r"not a (dict|list)") as caught:
            call()
        assert "sk-secret" not in str(caught.value)


async def test_an_export_ends_when_its_reader_has_gone():
    await run_batch(ScriptedModel(["yes"]), YES, out="run")
    reader, closed = os.pipe()
    os.close(reader)
    process = start("export", "run", stdout=closed)
    os.close(closed)
    assert (process.communicate()[1], process.returncode) == (
        "",
        0,
    )  # no counts, as it did not get to the end


def test_an_export_that_keeps_nothing_exits_with_1_and_a_damaged_store_with_2(command):
    command("batch tasks.csv --out run", status=0)
    command("export run --format messages --out rows.jsonl", status=0)
    assert "stays as it was" in command(
        "export run --format messages --out rows.jsonl --min-turns 9", status=1
    )
    Path("run/run.sqlite").write_text("Not a database. " * 100)
    assert "run.sqlite" in command("export run", status=2)
