import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time
import types

import pytest
import structlog

from agent_runtime import (
    Agent,
    BatchStopped,
    Model,
    ScriptedModel,
    ToolCall,
    UsageError,
    load_tools,
    run_batch,
    tool,
)
from agent_runtime.runs.workers import ray_actors
from tests.conftest import needs_module
from tests.support.fake_server import chat

SCRIPT = """
from __future__ import annotations
import os, sys
from pydantic import BaseModel
from agent_runtime import Agent, ScriptedModel, ToolCall, ToolContext, run_batch_sync, tool
from mine.words import shout

class Word(BaseModel):
    text: str

@tool
def say(word: Word, context: ToolContext) -> str:
    return f"{shout(word.text)} {context.task['prompt']} {os.getpid()}"

call = ToolCall("say", {"word": {"text": "hi"}})
agent = Agent(ScriptedModel(lambda m: m[-1].content if len(m) > 1 else call), tools=[say])
run = run_batch_sync(agent, list("abcd"), out="run", workers=2, ray=sys.argv[1] or None)
said, _, processes = zip(*(episode.answer.rpartition(" ") for episode in run))
print(list(said), len(set(processes)))
if sys.argv[1]:
    import glob
    print(glob.glob(os.environ["RAY_TMPDIR"] + "/ray/session_latest/logs/dashboard.log"))
"""


@pytest.mark.parametrize("ray", ["", pytest.param("local", marks=pytest.mark.slow)])
@pytest.mark.timeout(300)
def test_a_scripts_own_tools_and_modules_reach_the_workers(tmp_path, ray):
    if ray:
        needs_module("ray")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/words.py").write_text("def shout(text): return text.upper()")
    (tmp_path / "script.py").write_text(SCRIPT)
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths have a length limit
        done = subprocess.run(
            [sys.executable, "script.py", ray],
            cwd=tmp_path,
            env=os.environ | {"RAY_TMPDIR": short},
            capture_output=True,
            text=True,
            check=False,
        )
    # No dashboard log: that is the process that would probe cloud metadata addresses.
    assert done.stdout == "['HI a', 'HI b', 'HI c', 'HI d'] 2\n" + "[]\n" * bool(ray), done.stderr


@pytest.mark.slow
async def test_limits_hold_across_workers(server, tmp_path):
    times, in_flight, most = [], set(), []

    async def reply(body):
        times.append(time.monotonic())
        in_flight.add(token := object())
        most.append(len(in_flight))
        await asyncio.sleep(0.01)
        in_flight.remove(token)
        return chat(calls=[("scarce", {})]) if len(body["messages"]) == 1 else chat("ok")

    @tool(max_concurrency=1)
    async def scarce():
        (tmp_path / "held").mkdir()  # fails if another process holds it
        await asyncio.sleep(0.04)
        (tmp_path / "held").rmdir()

    server.replies = [reply]
    model = Model(
        "m", base_url=server.url, requests_per_minute=1200, prices={"input": 100_000, "output": 0}
    )
    with pytest.raises(BatchStopped) as stop:
        options = {"workers": 2, "concurrency": 5, "max_run_cost": 40}
        await run_batch(
            Agent(model, tools=[scarce]), map(str, range(100)), out=tmp_path / "run", **options
        )
    assert 40 <= stop.value.run.usage.cost == len(times) <= 45
    assert not any(message.is_error for episode in stop.value.run for message in episode.messages)
    assert max(most) <= 5
    assert times[-1] - times[0] > (len(times) - 10) / 20


@pytest.mark.slow
async def test_an_episode_that_kills_its_worker_fails_alone(tmp_path):
    async def risky(name: str):
        await asyncio.sleep(0.02)
        if name == "3":
            os._exit(1)

    model = ScriptedModel(
        lambda m: "ok" if len(m) > 1 else ToolCall("risky", {"name": m[0].content})
    )
    run = await run_batch(
        Agent(model, tools=[risky]), map(str, range(12)), out=tmp_path, workers=2, concurrency=6
    )
    assert [episode.stop_reason for episode in run] == ["answer"] * 3 + ["worker_died"] + [
        "answer"
    ] * 8


async def test_what_cannot_reach_a_worker_is_refused_at_the_start_and_a_factory_helps(
    server, tmp_path
):
    server.replies, url, coordinator = [chat("ok")], server.url, os.getpid()

    def build():
        lock = threading.Lock()
        return Agent(Model("m", base_url=url), tools=[tool(lambda: lock.locked(), name="f")])

    def build_only_here():
        return build() if os.getpid() == coordinator else open(tmp_path / "corpus")

    with pytest.raises(UsageError, match=r"cannot be sent to workers .*lock"):
        await run_batch(build(), ["a"], out=tmp_path, workers=1)
    with pytest.raises(UsageError, match=r"a worker could not start: FileNotFoundError.*corpus"):
        await run_batch(build_only_here, ["a"], out=tmp_path, workers=2)
    assert server.requests == []
    assert [
        episode.answer for episode in await run_batch(build, ["a"], out=tmp_path, workers=1)
    ] == ["ok"]


async def test_an_episode_that_gets_on_is_not_blamed_for_earlier_deaths_and_its_logs_arrive(
    tmp_path, monkeypatch
):
    async def preempted(turn: int):
        if not (tmp_path / str(turn)).exists():
            (tmp_path / str(turn)).touch()
            os._exit(1)

    monkeypatch.setattr("agent_runtime.runs.coordinator.CRASHES_TO_FAIL", 2)
    model = ScriptedModel(
        [ToolCall("preempted", {"turn": 1}), ToolCall("preempted", {"turn": 2}), "ok"]
    )
    try:
        with structlog.testing.capture_logs() as logs:
            [episode] = await run_batch(
                Agent(model, tools=[preempted]), ["a"], out=tmp_path / "run", workers=1
            )
    finally:
        structlog.reset_defaults()
    assert episode.answer == "ok"
    assert [(log["episode"], log["turn"]) for log in logs if log["event"] == "turn"][-1] == (
        episode.id,
        3,
    )


@pytest.mark.parametrize("missing", ["start_api_server", "_get_tpu_metadata"])
async def test_ray_is_not_started_if_its_cloud_probes_cannot_be_turned_off(
    tmp_path, monkeypatch, missing
):
    started = []
    probes = {name: None for name in ("start_api_server", "_get_tpu_metadata") if name != missing}
    node = types.SimpleNamespace(Node=type("Node", (), probes))
    accelerators = types.SimpleNamespace(tpu=types.SimpleNamespace(**probes))
    ray = types.SimpleNamespace(
        __version__="9.0",
        _private=types.SimpleNamespace(node=node, accelerators=accelerators),
        is_initialized=lambda: False,
        init=lambda *arguments, **options: started.append(arguments),
    )
    for name, module in {
        "ray": ray,
        "ray._private": ray._private,
        "ray._private.node": node,
        "ray._private.accelerators": accelerators,
        "ray._private.accelerators.tpu": accelerators.tpu,
    }.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with pytest.raises(UsageError, match=rf"Ray 9\.0 has no .*{missing}"):
        await run_batch(ScriptedModel(["ok"]), ["a"], out=tmp_path, ray="local")
    assert started == []


@pytest.mark.parametrize(
    ("python", "advice"), [((3, 14), "from the extra 'ray'"), ((3, 15), "no build for Python 3.15")]
)
async def test_whoever_asks_for_a_missing_ray_is_told_how_to_get_it(python, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(ray_actors, "sys", types.SimpleNamespace(version_info=python))
    with pytest.raises(UsageError, match=advice):
        async with ray_actors.ray_cluster("auto", None):
            pass


@pytest.mark.slow
def test_a_machine_with_tpus_asks_no_metadata_server(monkeypatch):
    """Ray is not started. Its own code describes a node, with fake devices and a fake client."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    needs_module("ray")
    import ray
    from ray._private.accelerators import tpu
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    asked = []

    def get(url, **options):
        asked.append(url)
        return types.SimpleNamespace(status_code=404, text="")

    def describe_the_node(*arguments, **options):
        spec = ResourceAndLabelSpec(num_gpus=0).resolve(is_head=True, node_ip_address="127.0.0.1")
        assert spec.resources["TPU"] == 4

    monkeypatch.setattr(tpu, "requests", types.SimpleNamespace(get=get))
    monkeypatch.setattr(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setattr(ray, "init", describe_the_node)
    ray_actors._connect(ray, "local", 1)
    assert asked == []
    describe_the_node()
    assert asked, "without the guard, the fake client is asked"


@pytest.mark.parametrize(("toolkits", "needed"), [([], 1064), (["code", "files"], 5064)])
async def test_the_open_file_check_counts_what_toolkits_hold(
    tmp_path, monkeypatch, toolkits, needed
):
    tools = [tool for name in toolkits for tool in load_tools(name)]
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 1024))
    with pytest.raises(UsageError, match=f"needs {needed} open files"):
        await run_batch(
            Agent(ScriptedModel([]), tools=tools), ["a"], out=tmp_path, concurrency=1000
        )
