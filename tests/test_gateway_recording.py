"""Traffic as a run."""

import asyncio
import contextlib
import sqlite3

import pytest
from fake_server import refusal
from gateway_client import TOOLS, model_at, says, serving, user

from agent_runtime import Run, ScriptedModel, StoreError, ToolCall

SYSTEM = {"role": "system", "content": "Be brief."}


def echo():
    return ScriptedModel(lambda messages: f"Heard {messages[-1].text}")


async def talk(gateway, history, *prompts, protocol="chat"):
    for prompt in prompts:
        history = [*history, user(prompt)]
        history.append(
            {"role": "assistant", "content": (await gateway.ask(protocol, history, stream=True)).message.text}
        )
    return history


def texts(folder):
    return [[message.text for message in episode.messages] for episode in Run(folder)]


def stored_messages(folder):
    with contextlib.closing(sqlite3.connect(folder / "run.sqlite")) as store:
        return sum(b'"type":"message"' in data for (data,) in store.execute("SELECT data FROM steps"))


async def test_a_conversation_is_one_episode_across_protocols_and_restarts(tmp_path):
    history = [SYSTEM]
    for protocol in ("chat", "responses", "messages"):
        async with serving(echo(), record=tmp_path) as gateway:
            history = await talk(gateway, history, f"{protocol} 1", f"{protocol} 2", protocol=protocol)
    [episode] = Run(tmp_path)
    assert texts(tmp_path) == [[message["content"] for message in history]]
    assert (episode.status, episode.answer, episode.turns, episode.task["prompt"]) == (
        "completed",
        "Heard messages 2",
        6,
        "chat 1",
    )
    assert stored_messages(tmp_path) == len(history)


async def test_branches_and_rewritten_histories_share_what_came_before(tmp_path):
    async with serving(echo(), record=tmp_path) as gateway:
        history = await talk(gateway, [SYSTEM], "a", "b", "c")
        branch = await talk(gateway, history[:3], "other", "more")
        rewritten = await talk(gateway, [*history[:3], user("b, shortened"), history[4]], "d", "e")
        history = await talk(gateway, history, "last")
    assert texts(tmp_path) == [[message["content"] for message in each] for each in (history, branch, rewritten)]
    assert stored_messages(tmp_path) == len(history) + len(branch[3:]) + len(rewritten[3:])
    episodes = list(Run(tmp_path))
    assert [episode.rollout for episode in episodes] == [0, 1, 2]
    assert episodes[2].messages[4].turn is None  # the model did not write it after this history
    turns = {id(m): m.turn for e, start in zip(episodes, (0, 3, 3), strict=True) for m in e.messages[start:] if m.turn}
    assert len(turns) == 8 and Run(tmp_path).usage.input_tokens == sum(t.usage.input_tokens for t in turns.values())


async def test_identical_conversations_at_once_stay_apart(tmp_path):
    async with serving(echo(), record=tmp_path) as gateway:
        histories = await asyncio.gather(*(talk(gateway, [SYSTEM], "same", "same", f"own {n}") for n in range(8)))
    assert sorted(texts(tmp_path)) == [[message["content"] for message in history] for history in histories]


async def test_results_are_shown_and_recorded_in_the_order_of_their_calls(tmp_path):
    calls = [ToolCall("get_weather", {"city": city}, city) for city in ("Oslo", "Lima")]
    model = ScriptedModel(lambda messages: calls if len(messages) == 1 else " ".join(m.text for m in messages[2:]))
    async with serving(model, record=tmp_path) as gateway:
        reply = (await gateway.ask("chat", tools=TOOLS["chat"])).json["choices"][0]["message"]
        assert [(e.status, e.stop_reason) for e in Run(tmp_path)] == [("completed", "tool_calls")]
        results = [{"role": "tool", "tool_call_id": city, "content": city} for city in ("Lima", "Oslo")]
        await gateway.ask("chat", [user("Hi"), reply, *results], tools=TOOLS["chat"])
    assert texts(tmp_path) == [["Hi", "", "Oslo", "Lima", "Oslo Lima"]]


async def test_a_failure_is_recorded_and_the_clients_retry_goes_on_from_it(server, tmp_path):
    server.replies = [refusal(500), says("chat", "So", stop="length")]
    async with serving(model_at(server, api_key="upstream-secret"), record=tmp_path) as gateway:
        await gateway.ask("chat", headers={"Authorization": "Bearer client-secret"})
        assert [episode.status for episode in Run(tmp_path)] == ["failed"]
        await gateway.ask("chat", mcp_servers=[{"authorization_token": "third-secret"}])
    assert [(e.status, e.stop_reason, len(e.messages)) for e in Run(tmp_path)] == [("limit", "length", 2)]
    assert b"-secret" not in (tmp_path / "run.sqlite").read_bytes()


async def test_documents_are_kept_and_tell_conversations_apart(server, tmp_path):
    server.replies = [says("messages", "Read.")]
    documents = [{"type": "document", "source": {"type": "text", "data": data}} for data in "ab"]
    async with serving(model_at(server, "messages"), record=tmp_path) as gateway:
        for document in documents:
            await gateway.ask("messages", [user([document])])
    assert [episode.messages[0].native.data["content"][0] for episode in Run(tmp_path)] == documents


async def test_a_reply_that_cannot_be_stored_still_reaches_the_client(tmp_path, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    failures = []
    with pytest.raises(StoreError):
        async with serving(echo(), record=tmp_path, on_failure=failures.append) as gateway:
            monkeypatch.setattr("agent_runtime.runs.store.Store._write", full)
            assert (await gateway.ask("chat")).message.text == "Heard Hi"
    assert [str(failure) for failure in failures] == ["the disk is full"]
