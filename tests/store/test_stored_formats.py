"""What a release stored opens, whole, in every later one, and work on it goes on."""

import json
import re
import shutil
import typing
from pathlib import Path

import pytest

from agent_runtime import Run, ToolCache, fork_run, run_batch
from agent_runtime.episodes.steps import Step
from agent_runtime.evals import report
from agent_runtime.store import schema
from agent_runtime.store.writer import StoreWriter
from agent_runtime.tasks.reader import TaskReader
from agent_runtime.training import export_run, import_run
from tests.support.format_samples import STORED, has_this_pythons_digests, unpack, write
from tests.support.gateway_client import serving, user
from tests.support.sample_agents import CONVERSATION, TASKS, brief, echo, sample_agent
from tests.support.stores import sql

KINDS = ["batch", "fork", "recording", "import"]
COLUMNS = """SELECT m.name, c.name, c.type, c."notnull", c.dflt_value, c.pk
    FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"""
INDEXES = """SELECT m.name, i.name, i."unique", c.name
    FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_info(i.name) c
    ORDER BY 1, 2, 4"""
STEP_KINDS = "SELECT DISTINCT json_extract(CAST(data AS TEXT), '$.type') FROM steps"


@pytest.fixture(params=["format-1", "migrated", "format-2"])
def stored(request, tmp_path):
    name = "format-1" if request.param == "migrated" else request.param
    folder = unpack(STORED / name, tmp_path / "stored")
    if request.param == "migrated":
        for kind in KINDS:
            StoreWriter(folder / kind).close()
    return folder


@pytest.fixture(scope="module", params=["latest", pytest.param("today", marks=pytest.mark.slow)])
def current(request, tmp_path_factory):
    """The samples of the current format: those that are kept, or new ones."""
    folder = tmp_path_factory.mktemp("samples")
    samples = STORED / f"format-{schema.FORMAT_VERSION}"
    if request.param == "today":
        write(samples := folder / "today")
    return unpack(samples, folder / "unpacked")


def within(now, then):
    """`now` without the fields that were added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


def test_every_field_of_every_episode_is_read_as_it_was(stored):
    files = list(stored.glob("*/episodes.jsonl"))
    assert len(files) == len(list(stored.glob("*/run.sqlite"))) >= len(KINDS)
    for file in files:
        then = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
        now = [episode.to_dict() | {"version": then[0]["version"]} for episode in Run(file.parent)]
        assert len(then) >= 2 and within(now, then) == then, file.parent.name


def test_the_batch_holds_what_its_script_says(stored):
    run = Run(stored / "batch")
    long, image, scenario, outage = run
    assert run.counts == {"running": 0, "completed": 3, "limit": 0, "failed": 1}
    assert (long.answer, long.scores) == ("Done.", {"brief": 0, "exact": 1, "expect": None})
    assert (long.task["metadata"], long.messages[2].reasoning) == (
        {"subject": "größe"},
        "Pages first.",
    )
    assert "dropped" in long.shown_before(-1)[3].text and long.messages[3].text.startswith(
        "Page 1."
    )
    assert [child.answer for child in long.subagents.values()] == ["Helped."]
    assert image.messages[1].images[0].url == "data:image/png;base64,iVBORw=="
    assert (scenario.state, scenario.messages[3].text) == ({"sent": 1}, "Dear all.")
    assert (outage.status, outage.stop_reason, outage.turns) == ("failed", "bad_request", 1)
    assert report(run).scores["exact"].scored.mean == 0.5
    kinds = sql(stored / "batch", STEP_KINDS)
    assert {kind for (kind,) in kinds} - {"state_unstored"} == {
        "message",
        "tool_started",
        "tool_turn",
        "view",
        "state",
        "child",
        "end",
    }


async def test_the_batch_resumes_with_its_tool_cache_and_buys_nothing_twice(stored):
    # On another Python the code may count as changed, for a run, a scorer and a cache alike.
    is_same = has_this_pythons_digests(stored)
    cache = ToolCache(stored / "tool-cache.sqlite", cache_only=is_same)
    agent = sample_agent(cache, requests=(requests := []))
    options = {"score": ["exact", brief]} if is_same else {"score": "exact", "allow_changes": True}
    *_, resumed = await run_batch(agent, TASKS, out=stored / "batch", **options)
    assert requests == [("Look it up.", 1), ("Look it up.", 2)]
    assert resumed.scores["exact"] == 1
    assert "Page 1." in resumed.messages[-2].text
    assert resumed.messages[-2].cached or not is_same


async def test_the_batch_replays_forks_and_exports(stored, tmp_path):
    agent = sample_agent(None, requests=(requests := []))
    replayed = await run_batch(agent, TASKS[:3], out=tmp_path / "replay", replay=stored / "batch")
    assert ([episode.answer for episode in replayed], requests) == (
        ["Done.", "A line.", "Sent."],
        [],
    )
    options = {"turn": 1, "allow_changes": not has_this_pythons_digests(stored)}
    forked = await fork_run(agent, stored / "batch", out=tmp_path / "fork", **options)
    assert [episode.answer for episode in forked] == [
        "Done.",
        "Done.",
        "A line.",
        "A line.",
        "Sent.",
        "Sent.",
    ]
    export_run(
        stored / "batch", out=tmp_path / "rows.jsonl", format="messages", score="exact", min_score=1
    )
    last = json.loads((tmp_path / "rows.jsonl").read_text("utf-8").splitlines()[-1])
    assert last["messages"][-1]["content"] == "Done."


async def test_a_recorded_conversation_goes_on_in_its_episode(stored):
    async with serving(echo(), record=stored / "recording") as gateway:
        await gateway.ask(
            "chat", [*CONVERSATION, {"role": "assistant", "content": "Heard Two?"}, user("Four?")]
        )
    assert [episode.answer for episode in Run(stored / "recording")] == [
        "Heard Four?",
        "Heard Three?",
    ]


def test_exported_episodes_import_again(stored, tmp_path):
    imported = import_run(stored / "batch/episodes.jsonl", out=tmp_path / "again").run
    assert [episode.messages for episode in imported] == [
        episode.messages for episode in Run(stored / "batch")
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_migrated_store_has_the_tables_of_a_new_one(current, tmp_path, kind):
    migrated = shutil.copytree(STORED / "format-1" / kind, tmp_path / kind)
    StoreWriter(migrated).close()
    for query in (COLUMNS, INDEXES, "PRAGMA user_version"):
        assert sql(migrated, query) == sql(current / kind, query), "add to the migration"
    # Under a new name, a stored spending cap would be overlooked.
    names = "SELECT name FROM settings"
    assert {*sql(current / kind, names)} >= {*sql(migrated, names)}


def test_every_kind_of_step_and_every_table_has_a_sample(current):
    stores = list(current.glob("*/run.sqlite"))
    kinds = {kind for store in stores for (kind,) in sql(store, STEP_KINDS)}
    assert {step.__struct_config__.tag for step in typing.get_args(Step)} - kinds == set()
    for table in schema.TABLES:
        assert any(sql(store, f"SELECT 1 FROM {table} LIMIT 1") for store in stores), table


async def test_a_store_of_the_current_format_has_the_tables_of_a_new_one(current, tmp_path):
    await run_batch(echo(), ["One?"], out=tmp_path)
    for query in (COLUMNS, INDEXES):
        assert sql(current / "batch", query) == sql(tmp_path, query), "this needs a new format"


def test_no_sample_names_a_path_or_an_address(current):
    for file in filter(Path.is_file, current.rglob("*")):
        assert not re.search(rb"/(tmp|home|root|work|Users)/|127\.0\.0\.1", file.read_bytes()), file


def test_a_tool_cache_has_the_tables_that_it_had(current, tmp_path):
    released = shutil.copy(STORED / "format-1/tool-cache.sqlite", tmp_path)
    for query in (COLUMNS, INDEXES):
        assert sql(current / "tool-cache.sqlite", query) == sql(released, query)


@pytest.mark.parametrize(
    ("row", "id"),
    [
        ("Größe?", "18a0549da84d"),
        (
            {"messages": [{"role": "user", "content": "Hi."}], "model": "m", "params": {"seed": 1}},
            "5c44c1462bf5",
        ),
        (
            {"prompt": "Hi.", "tools": ["send"], "files": ["a.txt"], "script": {"user": ["More."]}},
            "e0a5ac2ebd90",
        ),
        ({"text": "Hi.", "language": "Basque"}, "a40412eb6ed0"),
    ],
)
def test_a_task_without_an_id_gets_the_one_that_it_always_got(row, id):
    """With another, a resumed run would be paid for again."""
    assert TaskReader(template="{text}" if "language" in row else None).read(row)[0]["id"] == id
