"""A silent stream is kept alive, and can still be retried."""

import asyncio

import pytest

from agent_runtime.gateway import client_stream
from tests.support.fake_server import Raw, refusal
from tests.support.gateway_client import PATHS, body_of, model_at, says, sdk_client, serving, user
from tests.support.wire import reply

PINGS = {"chat": b": ping", "responses": b"event: response.in_progress", "messages": b"event: ping"}
BACK_END_PINGS = {
    "chat": b": still working\n\n",
    "responses": b'event: keepalive\ndata: {"type": "keepalive"}\n\n',
    "messages": b'event: ping\ndata: {"type": "ping"}\n\n',
}


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(client_stream, "PING_SECONDS", 0.01)
    monkeypatch.setattr("agent_runtime.models.backends.http.FIRST_BACKOFF", 0.001)


def after_pings(answer):
    async def late(_):
        await asyncio.sleep(0.05)
        return answer

    return late


async def read_pings(gateway, protocol, count):
    """The back end never goes on, so this ends only if the pings come."""
    body = body_of(protocol, stream=True)
    async with gateway.session.post(gateway.url + PATHS[protocol], json=body) as response:
        async with asyncio.timeout(8):
            for _ in range(count):
                assert (await response.content.readuntil(PINGS[protocol])).endswith(PINGS[protocol])


@pytest.mark.parametrize("client", PATHS)
async def test_a_back_ends_pings_are_forwarded(server, client):
    async with serving({name: model_at(server, name) for name in PATHS}) as gateway:
        for back_end, ping in BACK_END_PINGS.items():
            server.replies = [Raw([ping, 0.1, reply(back_end, True, text="Late.")])]
            answer = await gateway.ask(client, model=back_end, stream=True)
            assert answer.data.index(PINGS[client]) < answer.data.index(b"La")
            assert answer.message.text == "Late."


@pytest.mark.parametrize("client", PATHS)
@pytest.mark.parametrize("start", [b"", b'data: {"choices": [{"delta": {"content": "A"}}]}\n\n'])
async def test_the_gateway_pings_while_a_back_end_is_silent(server, eager, client, start):
    server.replies = [Raw([start, 60])]
    async with serving(model_at(server)) as gateway:
        await read_pings(gateway, client, 3)


@pytest.mark.parametrize("client", PATHS)
async def test_a_failure_after_pings_is_retried_or_ends_the_stream(server, eager, client):
    server.replies = [after_pings(refusal(500)), says("chat", "Hello."), after_pings(refusal(400))]
    async with serving(model_at(server, max_retries=1)) as gateway:
        retried = await gateway.ask(client, stream=True)
        failed = await gateway.ask(client, stream=True)
    assert PINGS[client] in retried.data
    assert retried.message.text == "Hello."
    assert any("No." in str(event.get("error")) for event in failed.events)
    if client == "responses":
        numbers = [event["sequence_number"] for event in retried.events]
        assert numbers == list(range(len(numbers)))
        assert retried.data.count(b"event: response.created") == 1


async def test_a_whole_reply_gets_no_pings(server, eager):
    server.replies = [Raw([BACK_END_PINGS["chat"], 0.03, reply("chat", True, text="Late.")])]
    async with serving(model_at(server)) as gateway:
        assert (await gateway.ask("messages")).json["content"][0]["text"] == "Late."


@pytest.mark.slow
async def test_the_sdks_read_a_stream_with_pings_and_a_retry(server, eager):
    first, _, rest = reply("chat", True, text="Hello.").partition(b'"lo."')
    turn = [after_pings(refusal(500)), Raw([first, 0.05, b'"lo."' + rest])]
    server.replies = turn * 3
    async with serving(model_at(server, max_retries=1)) as gateway:
        async with sdk_client("chat", gateway.url) as openai:
            async with openai.responses.stream(model="m", input="Hi") as stream:
                assert (await stream.get_final_response()).output_text == "Hello."
            async with openai.chat.completions.stream(model="m", messages=[user("Hi")]) as stream:
                assert (await stream.get_final_completion()).choices[0].message.content == "Hello."
        async with sdk_client("messages", gateway.url) as anthropic:
            asked = {"model": "m", "max_tokens": 9, "messages": [user("Hi")]}
            async with anthropic.messages.stream(**asked) as stream:
                assert await stream.get_final_text() == "Hello."
