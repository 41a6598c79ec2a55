"""Traffic as a run."""

import asyncio
import contextlib
import json
import re
import resource

import aiohttp
import pytest

from agent_runtime import Run, ScriptedModel, StoreError, ToolCall, run_batch
from agent_runtime.cli import main
from agent_runtime.training import export_run
from tests.support.command import start
from tests.support.fake_server import refusal
from tests.support.gateway_client import TOOLS, Client, model_at, says, serving, user
from tests.support.stores import sql

OWN_SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}

INDEX = ("gateway_messages", "gateway_replies", "gateway_histories", "gateway_episodes")
SYSTEM = {"role": "system", "content": "Be brief."}


def echo():
    return ScriptedModel(lambda messages: f"Heard {messages[-1].text}")


async def talk(gateway, history, *prompts, protocol="chat"):
    for prompt in prompts:
        history = [*history, user(prompt)]
        history.append(
            {
                "role": "assistant",
                "content": (await gateway.ask(protocol, history, stream=True)).message.text,
            }
        )
    return history


def texts(folder):
    return [[message.text for message in episode.messages] for episode in Run(folder)]


def stored_messages(folder):
    return sum('"type":"message"' in str(data) for (data,) in sql(folder, "SELECT data FROM steps"))


def exported(folder):
    """For each reply that is trained on, the texts up to it."""
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(folder), "--format", "messages", "--out", str(folder / "rows.jsonl")])
    rows = [
        json.loads(line)["messages"] for line in (folder / "rows.jsonl").read_text().splitlines()
    ]
    return [
        [m["content"] for m in row[: n + 1]]
        for row in rows
        for n, m in enumerate(row)
        if m.get("weight")
    ]


async def test_a_conversation_is_one_episode_across_protocols_and_restarts(tmp_path):
    history = [SYSTEM]
    for protocol in ("chat", "responses", "messages"):
        async with serving(echo(), record=tmp_path) as gateway:
            history = await talk(
                gateway, history, f"{protocol} 1", f"{protocol} 2", protocol=protocol
            )
    [episode] = Run(tmp_path)
    assert texts(tmp_path) == [[message["content"] for message in history]]
    assert (episode.status, episode.answer, episode.turns, episode.task["prompt"]) == (
        "completed",
        "Heard messages 2",
        6,
        "chat 1",
    )
    assert stored_messages(tmp_path) == len(history)


@pytest.mark.parametrize("remove", ["DELETE FROM", "DROP TABLE"])
async def test_the_gateways_tables_are_only_an_index(tmp_path, remove):
    async with serving(echo(), record=tmp_path) as gateway:
        history = await talk(gateway, [SYSTEM], "a", "b")
    before = exported(tmp_path)
    for table in INDEX:
        sql(tmp_path, f"{remove} {table}")
    assert exported(tmp_path) == before
    async with serving(echo(), record=tmp_path) as gateway:
        longer = [message["content"] for message in await talk(gateway, history, "c")]
    assert [(episode.rollout, episode.turns) for episode in Run(tmp_path)] == [(0, 2), (1, 1)]
    assert exported(tmp_path) == [*before, longer]


async def test_the_index_keeps_the_digests_of_format_1(server, tmp_path):
    """With others, a gateway would not know the conversations that an earlier release recorded."""
    call = {
        "id": "c",
        "type": "function",
        "function": {"name": "f", "arguments": '{"b": 1, "a": "é"}'},
    }
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,eA=="}}
    history = [
        SYSTEM,
        user([image]),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "T"},
    ]
    server.replies = [says("chat", "So it is.", reasoning="Hm.")]
    async with serving(model_at(server), record=tmp_path) as gateway:
        await gateway.ask("chat", history)
    rows = [sql(tmp_path, f"SELECT * FROM {table}") for table in INDEX]
    found = [
        " ".join(v.hex()[:8] for row in table for v in row if isinstance(v, bytes))
        for table in rows
    ]
    assert found == [
        "6228fc1d 82de6415 b9d9e620 f48a6a43",
        "48c09460",
        "24eb66eb 67b1cda7 96b7b240 b69f5cf2 bfe66040",
        "24eb66eb",
    ]


async def test_branches_and_rewritten_histories_share_what_came_before(tmp_path):
    async with serving(echo(), record=tmp_path) as gateway:
        history = await talk(gateway, [SYSTEM], "a", "b", "c")
        branch = await talk(gateway, history[:3], "other", "more")
        rewritten = await talk(gateway, [*history[:3], user("b, shortened"), history[4]], "d", "e")
        history = await talk(gateway, history, "last")
    assert texts(tmp_path) == [
        [message["content"] for message in each] for each in (history, branch, rewritten)
    ]
    assert stored_messages(tmp_path) == len(history) + len(branch[3:]) + len(rewritten[3:])
    episodes = list(Run(tmp_path))
    assert [episode.rollout for episode in episodes] == [0, 1, 2]
    assert episodes[2].messages[4].turn is None  # the model did not write it after this history
    turns = {
        id(m): m.turn
        for e, start in zip(episodes, (0, 3, 3), strict=True)
        for m in e.messages[start:]
        if m.turn
    }
    assert len(turns) == 8 and Run(tmp_path).usage.input_tokens == sum(
        t.usage.input_tokens for t in turns.values()
    )


async def test_a_system_prompt_that_always_changes_does_not_store_the_history_again(tmp_path):
    model, history, seen = ScriptedModel(lambda messages: f"Reply {len(messages)}"), [SYSTEM], []
    for restart in range(3):
        async with serving(model, record=tmp_path) as gateway:
            for turn in range(10):
                now = {"role": "system", "content": f"It is {restart}:0{turn}."}
                history = await talk(
                    gateway, [now, *history[1:]], f"File {restart}{turn}: " + "x" * 30_000
                )
                seen.append([message["content"] for message in history])
    assert texts(tmp_path) == seen
    assert (
        tmp_path / "run.sqlite"
    ).stat().st_size < 2 * 30 * 30_000  # 15 times, if each request were stored whole
    assert [(episode.rollout, episode.turns) for episode in Run(tmp_path)] == [
        (n, 1) for n in range(30)
    ]


async def test_each_reply_is_trained_on_once_under_the_history_that_it_saw(tmp_path):
    seen = []

    def answer(messages):
        seen.append([*(message.text for message in messages), f"Reply {len(seen)}." + " So." * 50])
        return seen[-1][-1]

    async with serving(ScriptedModel(answer), record=tmp_path) as gateway:
        history = await talk(gateway, [SYSTEM], "a", "b", "c")
        await talk(gateway, history[:3], "a branch")
        await talk(gateway, [*history[:3], user("b, shortened"), *history[4:]], "d", "e")
        await talk(gateway, [{"role": "system", "content": "Later."}, *history[1:]], "f", "g")
        await talk(gateway, [SYSTEM, user("A summary."), *history[4:]], "h")
        await talk(gateway, [{"role": "system", "content": "Another job."}], "a")
    assert [episode.rollout for episode in Run(tmp_path)] == [0, 1, 2, 3, 4, 0]
    assert sorted(exported(tmp_path)) == sorted(seen)


async def test_a_short_reply_does_not_join_strangers(tmp_path):
    async with serving(ScriptedModel(lambda _: "Yes"), record=tmp_path) as gateway:
        history = await talk(gateway, [], "One?")
        await talk(gateway, [user("An example?"), history[1]], "Two?")
    assert [episode.rollout for episode in Run(tmp_path)] == [0, 0]


async def test_reasoning_that_a_restart_has_lost_is_not_recorded_as_seen(server, tmp_path):
    server.replies, history = [says("chat", "So.", reasoning="Hm.")], []
    for prompts in ("ab", "cd"):
        async with serving(model_at(server), record=tmp_path) as gateway:
            history = await talk(gateway, history, *prompts)
    recorded = [
        [message.reasoning for message in episode.messages[:-1]] for episode in Run(tmp_path)
    ]
    sent = [
        [m.get("reasoning_content", "") for m in request.body["messages"]]
        for request in server.requests
    ]
    assert recorded == sent[1::2] and sent[1][1] == sent[3][5] == "Hm."
    assert [(episode.rollout, episode.turns) for episode in Run(tmp_path)] == [(0, 2), (1, 2)]


async def test_identical_conversations_at_once_stay_apart(tmp_path):
    async with serving(echo(), record=tmp_path) as gateway:
        histories = await asyncio.gather(
            *(talk(gateway, [SYSTEM], "same", "same", f"own {n}") for n in range(8))
        )
    assert sorted(texts(tmp_path)) == [
        [message["content"] for message in history] for history in histories
    ]


async def test_results_are_shown_and_recorded_in_the_order_of_their_calls(tmp_path):
    calls = [ToolCall("get_weather", {"city": city}, city) for city in ("Oslo", "Lima")]
    model = ScriptedModel(
        lambda messages: calls if len(messages) == 1 else " ".join(m.text for m in messages[2:])
    )
    async with serving(model, record=tmp_path) as gateway:
        reply = (await gateway.ask("chat", tools=TOOLS["chat"])).json["choices"][0]["message"]
        assert [(e.status, e.stop_reason) for e in Run(tmp_path)] == [("completed", "tool_calls")]
        results = [
            {"role": "tool", "tool_call_id": city, "content": city} for city in ("Lima", "Oslo")
        ]
        await gateway.ask("chat", [user("Hi"), reply, *results], tools=TOOLS["chat"])
    assert texts(tmp_path) == [["Hi", "", "Oslo", "Lima", "Oslo Lima"]]


async def test_a_failure_is_recorded_and_the_clients_retry_goes_on_from_it(server, tmp_path):
    server.replies = [refusal(500), says("chat", "So", stop="length")]
    async with serving(model_at(server, api_key="upstream-secret"), record=tmp_path) as gateway:
        await gateway.ask("chat", headers={"Authorization": "Bearer client-secret"})
        assert [episode.status for episode in Run(tmp_path)] == ["failed"]
        mcp = {
            "authorization_token": "a-secret",
            "headers": {"X-Token": "b-secret"},
            "url": "/mcp?key=c-secret",
        }
        await gateway.ask("chat", mcp_servers=[mcp], api_key="client-secret")
    assert "client-secret" not in str(server.requests)
    assert [(e.status, e.stop_reason, len(e.messages)) for e in Run(tmp_path)] == [
        ("limit", "length", 2)
    ]
    assert b"-secret" not in (tmp_path / "run.sqlite").read_bytes()


async def test_documents_are_kept_and_tell_conversations_apart(server, tmp_path):
    server.replies = [says("messages", "Read.")]
    documents = [{"type": "document", "source": {"type": "text", "data": data}} for data in "ab"]
    async with serving(model_at(server, "messages"), record=tmp_path) as gateway:
        for document in documents:
            await gateway.ask("messages", [user([document])])
    assert [episode.messages[0].native.data["content"][0] for episode in Run(tmp_path)] == documents
    report = export_run(tmp_path, out=tmp_path / "rows.jsonl", format="messages")
    assert (report["kept"], report["refused"]) == (0, {"content that no format holds": 2})


@pytest.mark.parametrize(
    ("block", "kept"), [({"type": "redacted_thinking", "data": "x"}, 1), (OWN_SEARCH, 0)]
)
async def test_an_export_refuses_a_reply_that_used_the_providers_own_tool(
    server, tmp_path, block, kept
):
    server.replies = [
        {
            "type": "message",
            "content": [block, {"type": "text", "text": "Found."}],
            "stop_reason": "end_turn",
        }
    ]
    run = await run_batch(model_at(server, "messages"), ["Look."], out=tmp_path)
    assert export_run(run, out=tmp_path / "rows.jsonl", format="transcript")["kept"] == kept


async def test_a_reply_that_cannot_be_stored_still_reaches_the_client(tmp_path, monkeypatch):
    def full(*_):
        raise StoreError("the disk is full")

    failures = []
    with pytest.raises(StoreError):
        async with serving(echo(), record=tmp_path, on_failure=failures.append) as gateway:
            monkeypatch.setattr("agent_runtime.store.writer.StoreWriter._write", full)
            assert (await gateway.ask("chat")).message.text == "Heard Hi"
            refused = await gateway.ask("chat")
            health = await gateway.send("GET", "/health")
    assert (refused.status, health.status) == (503, 503)
    assert "cannot write its recording" in refused.json["error"]["message"]
    assert [str(failure) for failure in failures] == ["the disk is full"]


@pytest.mark.slow
async def test_a_gateway_whose_disk_is_full_takes_no_more_and_fails(server, tmp_path):
    async def ask_until_refused(client, name):
        history = []
        with contextlib.suppress(aiohttp.ClientError):
            while (answer := await client.ask("chat", [*history, user(name)])).status == 200:
                history += [user(name), {"role": "assistant", "content": answer.message.text}]
            assert answer.status == 503, answer.data
        return len(history) // 2

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    clients = 8
    server.replies = [says("chat", "word " * 400)]
    flags = ["--model", "m", "--base-url", server.url, "--port", 0, "--record", tmp_path, "--quiet"]
    flags += ["--client-key-env", "KEY"]
    with start("serve", *flags, env={"KEY": "key"}, preexec_fn=limit_files) as gateway:
        try:
            url = re.search(r"http://\S+/v1", gateway.stderr.readline())[0]
            async with aiohttp.ClientSession(headers={"api-key": "key"}) as session:
                asking = (ask_until_refused(Client(session, url), str(n)) for n in range(clients))
                delivered = sum(await asyncio.gather(*asking))
            assert "could not record" in gateway.communicate(timeout=60)[1]
        finally:
            gateway.kill()
    assert gateway.returncode == 1
    assert delivered == len(server.requests)
    recorded = sum(episode.turns for episode in Run(tmp_path))
    assert 0 <= delivered - recorded <= clients
