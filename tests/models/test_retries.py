"""Retries, time-outs, connections, cancellation and fallbacks."""

import asyncio
import email.utils
import itertools
import socket
import time

import pytest

from agent_runtime import (
    Agent,
    FatalError,
    Message,
    Model,
    Restarted,
    RetryableError,
    ScriptedModel,
    TextDelta,
    UsageError,
)
from agent_runtime.models.backends.exchange import retry_after
from agent_runtime.models.backends.http import backoff
from agent_runtime.models.conversation import Conversation
from tests.support.fake_server import FakeServer, Raw, chat, delta, refusal, sse
from tests.support.wire import PROTOCOLS, TOOLS, reply, served

GOOD = chat("Done.")


class WatchedServer(FakeServer):
    """Remembers each request's connection."""

    def __init__(self, *replies):
        super().__init__(*replies)
        self.connections = []

    async def _answer(self, request):
        self.connections.append(request.transport)
        return await super()._answer(request)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def test_backoff_doubles_to_a_ceiling_with_jitter():
    for retries, longest in [(0, 0.5), (1, 1), (3, 4), (4, 8), (5000, 8)]:
        delays = [backoff(retries) for _ in range(200)]
        assert longest / 2 <= min(delays) < 0.6 * longest < 0.9 * longest < max(delays) <= longest


def test_retry_after_in_all_its_forms():
    assert retry_after({"retry-after": "2"}) == 2
    assert retry_after({"retry-after": "0.25"}) == 0.25
    assert retry_after({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert retry_after({"retry-after-ms": "soon", "retry-after": "9"}) == 9
    assert (
        25
        < retry_after({"retry-after": email.utils.formatdate(time.time() + 30, usegmt=True)})
        <= 30
    )
    assert (
        retry_after({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"})
        == retry_after({"retry-after": "-1"})
        == 0
    )
    assert {retry_after({"retry-after": value}) for value in ("", "soon", "nan", "inf")} == {None}


async def test_the_wait_is_the_servers_or_else_our_own(server, monkeypatch):
    monkeypatch.setattr("agent_runtime.models.backends.http.FIRST_BACKOFF", 0.02)
    server.replies = [
        refusal(429, headers={"Retry-After": "0.2"}),
        refusal(500, headers={"Retry-After": "0"}),
        GOOD,
    ]
    events = [event async for event in Agent(Model("m", base_url=server.url)).stream("Hi")]
    asked, own = (event.delay for event in events if isinstance(event, Restarted))
    assert 0.2 <= asked <= 0.24 and 0.02 <= own <= 0.04
    assert events[-1].episode.messages[1].turn.timing.retrying >= 0.21


async def test_a_very_long_wait_is_not_sat_out(server, quick_retries):
    server.replies = [refusal(429, headers={"Retry-After": "86400"})]
    model = Model("m", base_url=server.url)
    async with asyncio.timeout(20):
        for _ in range(4):
            with pytest.raises(RetryableError, match="a wait of 86400 s"):
                await model.generate("Hi")
    assert len(server.requests) == 4


@pytest.mark.parametrize("status", [307, 400, 401, 403, 404, 422])
async def test_refusals_that_are_not_retried(status, server):
    server.replies = [refusal(status, headers={"location": server.url})]
    with pytest.raises(FatalError) as caught:
        await Model("m", base_url=server.url).generate("Hi")
    assert (caught.value.status, len(server.requests)) == (status, 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("asked", "spoken"), list(itertools.permutations(PROTOCOLS, 2)))
async def test_a_reply_in_another_protocol_is_named_at_once(asked, spoken, stream, server):
    server.replies = [served(reply(spoken, stream, text="Hello."))]
    with pytest.raises(FatalError, match=f"Use --protocol {spoken}"):
        await Model("m", base_url=server.url, protocol=asked).generate("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "said", "ending"),
    [
        ("m", "Not Found", "/chat/completions is added; it usually ends in /v1"),
        ("openai:m", "Not Found", "speaks Chat Completions, use --protocol chat"),
        ("m", "The model `m` does not exist.", "does not exist."),
    ],
)
async def test_a_path_that_is_not_served_says_what_to_try(name, said, ending, server):
    server.replies = [refusal(404, said)]
    with pytest.raises(FatalError) as caught:
        await Model(name, base_url=server.url).generate("Hi")
    assert str(caught.value).endswith(ending)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_spoilt_replies_leave_nothing_behind(protocol, server, quick_retries):
    events = reply(
        protocol, True, text="Spoilt.", reasoning="Spoilt.", calls=[("a", "list_files", "{}")]
    ).split(b"\n\n")
    begun = b"\n\n".join(events[:-5]) + b"\n\n"
    faults = [
        Raw([begun, 0.02, None]),
        Raw([begun]),
        Raw([begun, 60]),
        Raw([begun, b"data: {not JSON\n\n"]),
        Raw([begun, sse({"type": "error", "error": {"message": "Oops."}})]),
        Raw([]),
        Raw([b"<html>Sign in</html>"]),
        served(reply(protocol, True)),
    ]
    server.replies = [*faults, served(reply(protocol, True, text="Done."))]
    agent = Agent(
        Model("m", base_url=server.url, protocol=protocol, timeouts={"idle": 0.3}), tools=TOOLS
    )
    previews = [""]
    async for event in agent.stream("Hi"):
        if isinstance(event, Restarted):
            previews.append("")
        elif isinstance(event, TextDelta):
            previews[-1] += event.text
    assert (len(previews), previews[1], previews[-1]) == (len(faults) + 1, "Spoilt.", "Done.")
    assert "Spoilt" not in str(event.episode.to_dict()) and event.episode.messages[
        1
    ].turn.retries == len(faults)
    assert all(seen.body == server.requests[0].body for seen in server.requests)


async def test_used_up_retries_keep_the_turns_and_count_what_was_discarded(server, quick_retries):
    empty = chat("", usage=(100, 1))
    server.replies = [empty, chat(calls=[("list_files", {})], usage=(10, 5)), empty]
    agent = Agent(
        Model("m", base_url=server.url, max_retries=2, prices={"input": 1e6, "output": 0}),
        tools=TOOLS,
    )
    episode = await agent.run("Hi")
    assert (episode.status, episode.stop_reason, episode.answer) == ("failed", "bad_reply", None)
    assert [message.role for message in episode.messages] == ["user", "assistant", "tool"]
    assert (
        episode.messages[1].turn.usage.input_tokens,
        episode.messages[1].turn.discarded.input_tokens,
    ) == (10, 100)
    assert (episode.usage.input_tokens, episode.usage.output_tokens, episode.usage.cost) == (
        410,
        9,
        410,
    )

    server.replies = [GOOD]
    assert (await agent.run(episode=episode)).answer == "Done."


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("first_token", [60]),
        ("first_token", [delta(role="assistant"), *[b": ping\n\n", 0.02] * 1000]),
        ("first_token", [b" ", 0.02] * 1000),
        ("idle", [delta(content="a"), *[b": ping\n\n", 0.02] * 1000]),
        ("total", [delta(content="a"), 0.02] * 1000),
    ],
)
async def test_each_time_out(name, pieces, server):
    server.replies = [Raw(pieces)]
    started = time.monotonic()
    with pytest.raises(RetryableError, match=f"time-out: {name}"):
        await Model("m", base_url=server.url, max_retries=0, timeouts={name: 0.15}).generate("Hi")
    assert 0.14 < time.monotonic() - started < 10


async def test_the_connect_time_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it never answers the TLS handshake
        model = Model(
            "m",
            base_url=f"https://127.0.0.1:{silent.getsockname()[1]}",
            max_retries=0,
            timeouts={"connect": 0.1},
        )
        with pytest.raises(RetryableError, match=r"no connection within 0\.1 s"):
            await model.generate("Hi")


async def test_a_slow_start_is_not_a_stall(server):
    server.replies = [Raw([delta(role="assistant"), 0.3, delta("stop", content="Done.")])]
    model = Model("m", base_url=server.url, max_retries=0, timeouts={"idle": 0.1})
    assert (await model.generate("Hi")).text == "Done."


async def test_a_slow_consumer_loses_and_repeats_nothing(server):
    server.replies = [
        Raw([delta(content="a"), 0.01, delta(content="b") + delta("stop", content="c"), 60])
    ]
    seen = []

    async def listener(event):
        await asyncio.sleep(0.25)
        seen.append(event.text)

    conversation = Conversation(
        Model("m", base_url=server.url, max_retries=0, timeouts={"idle": 0.2}).live, (), {}
    )
    message = await conversation.generate([Message("user", "Hi")], listener)
    assert message.text == "".join(seen) == "abc"


@pytest.mark.parametrize(
    "ending", [[60], [0.02, None], [b'data: {"usage": {"pro'], [sse("[DONE]"), 60]]
)
async def test_a_finished_reply_survives_what_follows(ending, server, monkeypatch):
    monkeypatch.setattr("agent_runtime.models.backends.exchange.USAGE_WAIT", 0.1)
    server.replies = [Raw([delta("stop", content="Done."), *ending])]
    async with asyncio.timeout(20):
        assert (await Model("m", base_url=server.url, max_retries=0).generate("Hi")).text == "Done."


@pytest.mark.parametrize("transport", ["http", "sdk"])
async def test_connections_are_reused(transport, monkeypatch, quick_retries):
    with WatchedServer(
        refusal(500), Raw([reply("chat", True, text="Done."), 0.01]), GOOD
    ) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        address = {"base_url": server.url} if transport == "http" else {}
        model = Model("openai:gpt-4o", protocol="chat", api_key="k", **address)
        for _ in range(3):
            await model.generate("Hi")
        assert (len(server.connections), len(set(server.connections))) == (4, 1)


@pytest.mark.parametrize("pieces", [[60], [delta(content="a"), 60]])
async def test_cancelling_closes_the_request_and_frees_its_place(pieces):
    with WatchedServer(Raw(pieces)) as server:
        model = Model("m", base_url=server.url)
        (replica,) = model.live.service.fleet.replicas
        replica.gate.limit = 1
        tasks = [asyncio.create_task(Agent(model).run("Hi")) for _ in range(3)]
        await until(lambda: server.requests)
        assert (replica.bound, replica.gate.active) == (3, 1)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await until(server.connections[0].is_closing)
        assert (replica.bound, replica.gate.active, len(server.requests)) == (0, 0, 1)


async def test_a_fallback_serves_the_turn_and_gets_no_foreign_key(server, quick_retries):
    server.replies = [refusal(500)]
    with FakeServer(chat(calls=[("list_files", {})]), GOOD) as spare:
        model = Model(
            "main",
            base_url=server.url,
            max_retries=1,
            fallbacks=[Model("spare", base_url=spare.url)],
        )
        episode = await Agent(model, tools=TOOLS).run(
            "Hi", params={"api_key": "for-main", "seed": 3}
        )
    turns = [
        (message.turn.model, message.turn.retries) for message in episode.messages if message.turn
    ]
    assert turns == [("spare", 2), ("spare", 0)] and len(server.requests) == 2
    assert spare.requests[0].body["seed"] == 3 and "authorization" not in spare.requests[0].headers


async def test_a_resting_model_is_asked_when_its_fallback_fails(server):
    server.replies = [refusal(500), GOOD]
    with FakeServer(GOOD, refusal(500)) as spare:
        fallback = Model("spare", base_url=spare.url, max_retries=0)
        model = Model("main", base_url=server.url, max_retries=0, fallbacks=[fallback])
        assert [(await model.generate("Hi")).turn.model for _ in range(3)] == [
            "spare",
            "main",
            "main",
        ]


OVERFLOW = refusal(400, "prompt is too long")


@pytest.mark.parametrize(
    ("first", "second", "ending"),
    [
        (refusal(400), GOOD, ("failed", "bad_request")),
        (refusal(400, code="content_filter"), GOOD, ("limit", "content_filter")),
        (refusal(400, code="data_inspection_failed"), GOOD, ("limit", "content_filter")),
        (refusal(400, code="InputTextSensitiveContentDetected"), GOOD, ("limit", "content_filter")),
        (
            refusal(400, "Content Exists Risk", type="invalid_request_error"),
            GOOD,
            ("limit", "content_filter"),
        ),
        (refusal(500, "input new_sensitive (1026)"), GOOD, ("limit", "content_filter")),
        (
            refusal(400, "We've limited access to this content for safety reasons."),
            GOOD,
            ("limit", "content_filter"),
        ),
        (
            refusal(403, 'm requires moderation. Your input was flagged for "x"'),
            GOOD,
            ("limit", "content_filter"),
        ),
        (
            refusal(403, "This key was suspended for violating our usage policies."),
            GOOD,
            ("completed", "answer"),
        ),
        (refusal(500, "The worker was stopped for safety reasons."), GOOD, ("completed", "answer")),
        (refusal(503, code="1027"), GOOD, ("completed", "answer")),
        (
            refusal(400, "Wrong type: {'input': 'Closed for safety reasons'}"),
            GOOD,
            ("failed", "bad_request"),
        ),
        (
            refusal(400, "Invalid prompt: bad schema", code="invalid_prompt"),
            GOOD,
            ("failed", "bad_request"),
        ),
        (refusal(401), GOOD, ("completed", "answer")),
        (OVERFLOW, GOOD, ("completed", "answer")),
        (OVERFLOW, OVERFLOW, ("limit", "context_overflow")),
        (refusal(503), OVERFLOW, ("failed", "overloaded")),
    ],
)
async def test_which_failures_fall_back(first, second, ending, server):
    server.replies = [first, second]
    model = Model(
        "main", base_url=server.url, max_retries=0, fallbacks=[Model("spare", base_url=server.url)]
    )
    episode = await Agent(model).run("Hi")
    assert (episode.status, episode.stop_reason) == ending


async def test_a_fallbacks_missing_key_is_noticed_at_once(server):
    spare = Model("spare", base_url=server.url, api_key_env="SPARE_KEY")
    with pytest.raises(UsageError, match="SPARE_KEY"):
        await Model("main", base_url=server.url, fallbacks=[spare]).generate("Hi")


async def test_a_crowd_leaves_an_overloaded_model_together(server):
    server.replies = [refusal(529, headers={"retry-after": "0.05"})]
    model = Model("main", base_url=server.url, max_retries=4, fallbacks=[ScriptedModel(["Done."])])
    replies = await asyncio.gather(*(model.generate("Hi") for _ in range(60)))
    assert {message.turn.model for message in replies} == {"scripted"}
    assert len(server.requests) < 2 * 60
