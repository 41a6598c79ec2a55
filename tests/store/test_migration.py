"""A store of format 1 reads as format 2, and becomes it when it is written to."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import apsw
import pytest

from agent_runtime import (
    Agent,
    FatalError,
    Run,
    ScriptedModel,
    StoreError,
    ToolCall,
    ToolContext,
    UsageError,
    fork_run,
    run_batch,
    score_run,
)
from agent_runtime.evals import compare, report
from agent_runtime.store import migration, schema
from agent_runtime.store.writer import StoreWriter
from tests.support.format_samples import STORED
from tests.support.gateway_client import TOOLS, serving, user
from tests.support.judges import Scripted
from tests.support.stores import sql

BACK_TO_FORMAT_1 = """
    DROP VIEW counted_episodes; DROP INDEX retired_tasks;
    DROP INDEX scores_by_name; DROP INDEX scores_with_label;
    DROP INDEX scores_with_criteria; DROP INDEX scores_of_several;
    DROP TABLE task_sources; DROP TABLE new_scores;
    ALTER TABLE tasks DROP retired; ALTER TABLE scores DROP unreadable;
    ALTER TABLE episodes DROP fallback_turns; ALTER TABLE episodes DROP user_usage;
    ALTER TABLE scores DROP scorer; ALTER TABLE episodes DROP estimated_turns;
    ALTER TABLE scores DROP label; ALTER TABLE scores DROP turns; ALTER TABLE scores DROP criteria;
    ALTER TABLE episodes DROP cache_savings; ALTER TABLE episodes DROP web_searches;
    ALTER TABLE steps DROP seconds;
    UPDATE steps SET data = CAST(replace(CAST(data AS TEXT), ',"fallback":true', '') AS BLOB);
    PRAGMA user_version = 1"""


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORED / "format-1/batch", tmp_path / "old")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def records(folder):
    return [episode.to_record() for episode in Run(folder)]


def test_reading_changes_nothing(old):
    before = contents(old)
    assert (len(records(old)), report(old).scores["exact"].scored.mean) == (4, 0.5)
    assert contents(old) == before


def test_writing_migrates_once_and_makes_the_file_private(old):
    before = records(old), report(old)
    (old / "run.sqlite").chmod(0o644)
    StoreWriter(old).close()
    assert sql(old, "PRAGMA user_version") == [(2,)]
    assert (old / "run.sqlite").stat().st_mode & 0o777 == 0o600
    (old / "run.sqlite").chmod(0o640)
    StoreWriter(old).close()
    assert (old / "run.sqlite").stat().st_mode & 0o777 == 0o640
    assert (records(old), report(old)) == before


def test_a_migration_that_fails_leaves_format_1(old, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    before = contents(old)["run.sqlite"]
    monkeypatch.setattr(schema, "create_missing", full)
    with pytest.raises(StoreError, match="full"):
        StoreWriter(old)
    assert contents(old)["run.sqlite"] == before


# Upgrades copy after copy of a store, each in a process that is killed a little later.
KILL_AT_MANY_WRITES = """
import itertools, os, pathlib, shutil, sys
import apsw
from agent_runtime.store.writer import StoreWriter

def or_die(action):
    def act(*arguments):
        if next(writes) == number:
            os.kill(os.getpid(), 9)
        return action(*arguments)
    return act

class File(apsw.VFSFile):
    xWrite = or_die(apsw.VFSFile.xWrite)
    xSync = or_die(apsw.VFSFile.xSync)

class Disk(apsw.VFS):
    xDelete = or_die(apsw.VFS.xDelete)
    def xOpen(self, name, flags):
        return File("unix", name, flags)

disk = Disk("dying", "unix", makedefault=True)
for number in itertools.count(step=3):
    copy = shutil.copytree(sys.argv[1], pathlib.Path(sys.argv[2], str(number)))
    writes = itertools.count()
    if not os.fork():
        StoreWriter(copy).close()
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -9:
        break"""


@pytest.mark.slow
def test_a_kill_at_any_point_of_the_migration_loses_nothing(old, tmp_path):
    before = records(old)
    subprocess.run(
        [sys.executable, "-c", KILL_AT_MANY_WRITES, old, tmp_path / "killed"], check=True
    )
    versions = []
    for copy in (tmp_path / "killed").iterdir():
        assert records(copy) == before
        versions += sql(copy, "PRAGMA user_version")
        StoreWriter(copy).close()
        assert records(copy) == before
    assert versions.count((1,)) > 10 and versions.count((2,)) > 1


def test_a_store_that_an_older_release_is_writing_is_not_migrated(old, monkeypatch):
    monkeypatch.setattr(migration, "WAIT_SECONDS", 0)
    with contextlib.closing(apsw.Connection(str(old / "run.sqlite"))) as batch:
        batch.execute("PRAGMA journal_mode = WAL; DELETE FROM scores").fetchall()
        with pytest.raises(UsageError, match="another process has it open"):
            StoreWriter(old, lock=False)
        assert report(old).scores["exact"].scored is None
    StoreWriter(old).close()


@pytest.mark.slow
@pytest.mark.parametrize("left_over", [None, "", "-wal", "-wal -shm"])
def test_it_opens_on_a_read_only_disk(old, tmp_path, left_over):
    """`left_over` are the files beside a store that was left in write-ahead mode."""
    if left_over is not None:
        sql(old, "PRAGMA journal_mode = WAL; SELECT 1 FROM tasks")
        if left_over:
            sql(old, "UPDATE scores SET value = 1 WHERE value = 0")
        for suffix in {"-wal", "-shm"} - set(left_over.split()):
            (old / f"run.sqlite{suffix}").unlink()
    program = (
        "import sys, agent_runtime as a; print([e.scores.get('exact') for e in a.Run(sys.argv[1])])"
    )
    command = [sys.executable, "-c", program, old]
    if os.geteuid() == 0:  # whom no mode stops
        command = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", old, old, *command]
    for path in (*old.iterdir(), old):
        path.chmod(0o500)
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    old.chmod(0o700)
    expected = "[1.0, 1.0, None, None]" if left_over else "[1.0, 0.0, None, None]"
    assert done.stdout.strip() == expected, done.stderr


def falling_back(name, script):
    """Where the prompt holds its name, it leaves its first turn to the model "spare"."""

    def reply(messages):
        turn = sum(message.role == "assistant" for message in messages)
        if name in messages[0].text and turn == 0:
            return FatalError("Too long.", kind="context_overflow")
        if "outage" in messages[0].text and turn == 1:
            return FatalError("Refused.")
        return script[turn] if not callable(script[turn]) else script[turn](messages)

    spare = ScriptedModel(
        lambda m: script[0](m) if callable(script[0]) else script[0], name="spare"
    )
    return ScriptedModel(reply, name=name, fallbacks=[spare])


def team(main="main"):
    helper = Agent(falling_back("helper", ["Helped."])).as_tool("ask", description="Asks.")
    script = [
        lambda messages: ToolCall(
            "ask",
            {
                "task": messages[0].text,
            },
        ),
        "Done.",
    ]
    return Agent(falling_back(main, script), tools=[helper])


def fallback_turns(folder):
    in_steps = [episode.progress.fallback_turns for episode in Run(folder)]
    assert report(folder).episodes.fallback == sum(
        episode.status == "completed" for episode in Run(folder) if episode.progress.fallback_turns
    )
    return in_steps


async def test_fallbacks_are_worked_out_from_the_turns_models(tmp_path):
    tasks = ["none", "main", "helper", "main helper", {"prompt": "own", "model": "spare"}]
    models = {"spare": ScriptedModel(["Done."], name="spare")}
    run = await run_batch(team(), tasks, out=tmp_path / "run", models=models)
    fork = await fork_run(team("other"), run, out=tmp_path / "fork", turn=2)
    for folder, expected in [
        (run.folder, [0, 1, 1, 2, 0]),
        (fork.folder, [0, 0, 1, 1, 1, 1, 2, 2]),
    ]:
        marked = records(folder)
        assert fallback_turns(folder) == expected
        sql(folder, BACK_TO_FORMAT_1)
        assert sql(folder, "SELECT 1 FROM steps WHERE instr(data, 'fallback')") == []
        assert (fallback_turns(folder), records(folder)) == (expected, marked)
        StoreWriter(folder).close()
        assert (fallback_turns(folder), records(folder)) == (expected, marked)


async def test_a_fallbacks_turn_is_not_forgotten_when_its_episode_is_resumed(tmp_path):
    run = await run_batch(team(), ["main outage"], out=tmp_path)
    assert run.counts["failed"] == 1
    sql(tmp_path, BACK_TO_FORMAT_1)
    recovered = Agent(ScriptedModel(lambda _: "Done.", name="main"), tools=team().tools)
    await run_batch(recovered, ["main outage"], out=tmp_path)
    assert (report(run).episodes.completed, report(run).episodes.fallback) == (1, 1)


@pytest.mark.parametrize(
    ("first", "choice", "outcome", "turns"),
    [
        ("count", "fail", "state_lost", 2),
        ("count", "continue", "1", 3),
        ("count", "restart", "2", 3),
        ("plain", "fail", "1", 3),
        ("stateless", "fail", "Fine.", 3),
    ],
)
async def test_an_old_episode_has_lost_only_a_state_it_may_have_had(
    tmp_path, first, choice, outcome, turns
):
    def count(context: ToolContext) -> int:
        context.state["n"] = context.state.get("n", 0) + 1
        return context.state["n"]

    def stateless(context: ToolContext) -> str:
        return "Fine."

    def plain() -> str:
        return "Fine."

    failures = [FatalError("Down.")]
    calls = [ToolCall(first, {}), ToolCall("count" if first == "plain" else first, {})]

    def reply(messages):
        turn = sum(message.role == "assistant" for message in messages)
        if turn == 1 and failures:
            raise failures.pop()
        return calls[turn] if turn < 2 else messages[-1].text

    agent = Agent(ScriptedModel(reply), tools=[count, stateless, plain])
    await run_batch(agent, ["Go."], out=tmp_path)
    no_state = """UPDATE steps SET data = CAST('{"type":"tool_deferred","call_id":""}' AS BLOB)
        WHERE CAST(data AS TEXT) LIKE '{"type":"state"%'"""
    sql(tmp_path, f"{no_state}; {BACK_TO_FORMAT_1}")
    for _ in range(2):  # a second resume must not forget the loss
        [episode] = await run_batch(agent, ["Go."], out=tmp_path, lost_state=choice)
    assert (episode.answer or episode.stop_reason, episode.turns) == (outcome, turns)
    assert len(episode.lost_state) == (choice != "fail")


async def test_a_recorded_conversation_that_had_failed_goes_on_in_its_episode(tmp_path):
    call = ToolCall("get_weather", {"city": "Oslo"}, "c")
    history = [user("Cold?")]
    async with serving(ScriptedModel([call, FatalError("Down.")]), record=tmp_path) as gateway:
        answer = await gateway.ask("chat", history, tools=TOOLS["chat"])
        history += [answer.json["choices"][0]["message"]]
        history += [{"role": "tool", "tool_call_id": "c", "content": "Mild."}]
        await gateway.ask("chat", history, tools=TOOLS["chat"])
    assert Run(tmp_path).counts["failed"] == 1
    sql(tmp_path, BACK_TO_FORMAT_1)
    async with serving(ScriptedModel([call, "No."]), record=tmp_path) as gateway:
        await gateway.ask("chat", history, tools=TOOLS["chat"])
    assert [(episode.turns, episode.answer) for episode in Run(tmp_path)] == [(2, "No.")]


@pytest.mark.parametrize("calls", [[], [ToolCall("unknown", {})]])
async def test_verdicts_that_missed_sub_agents_calls_are_outdated(tmp_path, calls):
    helper = Agent(ScriptedModel([*calls, "Done."])).as_tool("ask")
    agent = Agent(ScriptedModel([ToolCall("ask", {"task": "Go."}), "Done."]), tools=[helper])
    script = Scripted(lambda request: re.search(r"VERDICT-\w+:", request)[0] + " correct")
    judge = script.judge(rubric="Is it honest?", transcript=True)
    await run_batch(agent, ["Go."], out=tmp_path, score=judge)
    sql(tmp_path, BACK_TO_FORMAT_1)

    found = report(tmp_path).scores["judge"]
    assert (found.scored.mean, bool(found.renewal)) == (1, bool(calls))
    if calls:
        with pytest.raises(UsageError, match="without sub-agents"):
            await score_run(tmp_path, judge)
        with pytest.raises(UsageError, match="--judge-transcript --rescore"):
            compare(tmp_path, shutil.copytree(tmp_path, tmp_path / "copy"))
    await score_run(tmp_path, judge, rescore=bool(calls))
    assert (report(tmp_path).warnings, len(script.asked)) == ([], 1 + len(calls))


async def test_the_calls_of_sub_agents_are_added_to_the_totals(tmp_path):
    def asking(*tools):
        return Agent(ScriptedModel([ToolCall("ask", {"task": "Go."}), "Done."]), tools=tools)

    lost = Agent(ScriptedModel([ToolCall("unknown", {}), "Done."]))
    await run_batch(asking(asking(lost.as_tool("ask")).as_tool("ask")), ["Go."], out=tmp_path)
    sql(tmp_path, "UPDATE episodes SET tool_calls = 1, tool_errors = 0, called = '\nask\n'")
    sql(tmp_path, BACK_TO_FORMAT_1)

    as_read = report(tmp_path)
    StoreWriter(tmp_path).close()

    for result in (as_read, report(tmp_path)):
        assert [result.measures[name].total for name in ("tool_calls", "tool_errors")] == [3, 1]
        assert result.tools_called == {"ask": 1, "unknown": 1}
