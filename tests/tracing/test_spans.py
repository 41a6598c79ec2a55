"""Spans, as OpenTelemetry's own SDK hands them on."""

import asyncio
import json
import os
import time
from contextlib import aclosing

import pytest
from opentelemetry import trace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from agent_runtime import (
    Agent,
    CallStarted,
    Image,
    Model,
    RetryableError,
    ScriptedModel,
    ToolCall,
    ToolContext,
    ToolUnavailableError,
    UsageError,
    instrument,
    run_batch,
    tool,
)
from agent_runtime.models.backends import http
from agent_runtime.runs.provider_batch import waiting
from agent_runtime.tracing.response_names import response_names
from tests.support.fake_server import Raw, chat, delta, refusal, sse
from tests.support.job_server import JobServer
from tests.support.spans import Recorded

STATUS = "agent_runtime.status"
LOOK = ToolCall("look", {"what": "private-argument"})


@pytest.fixture
def spans():
    recorded = Recorded()
    with instrument(recorded.provider):
        yield recorded


def look(what: str) -> str:
    """Looks."""
    return "private-result"


def agent_of(turn, *tools, **options):
    return Agent(ScriptedModel([turn, "private-answer"], name="m"), tools=tools, **options)


@pytest.mark.parametrize("way", ["run", "run_sync", "stream"])
async def test_spans_nest_from_the_callers_through_parallel_subagents_into_threads(spans, way):
    def look(what: str) -> str:
        with spans.span("query"):
            return "Seen."

    helper = agent_of(LOOK, look)
    calls = [ToolCall(name, {"task": "Look."}) for name in "ab"]
    agent = agent_of(calls, helper.as_tool("a"), helper.as_tool("b"))
    with spans.span("request") as own:
        if way == "stream":
            async for _ in agent.stream("Go."):
                assert trace.get_current_span() is own
        else:
            await agent.run("Go.") if way == "run" else agent.run_sync("Go.")
    top = "request > invoke_agent"
    expected = ["request", top, *[f"{top} > chat m"] * 2]
    for name in "ab":
        inner = f"{top} > execute_tool {name} > invoke_agent {name}"
        expected += [f"{top} > execute_tool {name}", inner, *[f"{inner} > chat m"] * 2]
        expected += [f"{inner} > execute_tool look", f"{inner} > execute_tool look > query"]
    assert spans.paths() == sorted(expected)
    assert len(set(spans.values("gen_ai.conversation.id", "invoke_agent"))) == 1


async def test_a_request_has_the_conventions_names_and_its_retries(server, monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    pieces = [delta(content="Hi."), delta("stop"), sse({"choices": [], "usage": usage})]
    stream = Raw([*pieces, sse("[DONE]")], headers={"content-type": "text/event-stream"})
    server.replies = [refusal(500), chat(calls=[("look", {"what": "x"})]), stream]
    prices = {"input": 1, "output": 2}
    model = Model("m", base_url=server.url, temperature=0.5, stop=["END"], prices=prices)
    spans = Recorded()
    with instrument(spans.provider, content=True):
        episode = await Agent(model, tools=[look], system="Be brief.").run("Go.")

    first, last = spans.all("chat")
    assert [(it.name, it.attributes["error.type"]) for it in first.events] == [
        ("retry", "server_error")
    ]
    assert first.status.is_ok and last.kind is trace.SpanKind.CLIENT
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "server.port": server.port,
    }
    assert {name: last.attributes[name] for name in expected} == expected
    assert last.attributes["gen_ai.response.time_to_first_chunk"] > 0
    cost = sum(filter(None, spans.values("agent_runtime.cost")))
    assert cost == pytest.approx(episode.usage.cost)
    used = {name for span in spans.all() for name in span.attributes if name.startswith("gen_ai")}
    assert used - set(filter(lambda it: type(it) is str, vars(gen_ai_attributes).values())) == set()
    history = json.loads(last.attributes["gen_ai.input.messages"])
    kinds = [part["type"] for message in history for part in message["parts"]]
    assert kinds == ["text", "tool_call", "tool_call_response"]


@pytest.mark.parametrize("wrapper", [None, "message", "response"])
def test_a_replys_names_are_found_in_each_protocols_stream(wrapper):
    names = {"id": "r1", "model": "m-2026"}
    body = (
        b": wait\n\n" + sse({"id": "", "model": ""}) + sse({wrapper: names} if wrapper else names)
    )
    found = response_names([body[:20], body[20:]])
    assert found == {"gen_ai.response.id": "r1", "gen_ai.response.model": "m-2026"}


async def test_a_span_has_the_replys_id_and_model_and_the_turn_keeps_no_bytes(server, spans):
    first = sse({"id": "r2", "model": "m-2026", "choices": []})
    pieces = [b": wait\n\n", 0.01, first, delta(content="Hi."), delta("stop"), sse("[DONE]")]
    stream = Raw(pieces, headers={"content-type": "text/event-stream"})
    server.replies = [chat(calls=[("look", {"what": "x"})]) | {"id": "r1"}, stream]
    episode = await Agent(Model("m", base_url=server.url), tools=[look]).run("Go.")
    assert spans.values("gen_ai.response.id", "chat") == ["r1", "r2"]
    assert spans.values("gen_ai.response.model", "chat")[-1] == "m-2026"
    assert episode.messages[-1].turn.raw_reply is None


async def test_a_fallback_has_its_own_span_and_a_failure_is_an_error(spans):
    down = RetryableError("private-error", kind="overloaded")
    spare = ScriptedModel(["Hi."], name="spare")
    await Agent(ScriptedModel([down], name="m", fallbacks=[spare])).run("Go.")
    await Agent(ScriptedModel([down], name="m")).run("Go.")
    assert [(it.name, it.attributes.get("error.type"), it.status.is_ok) for it in spans.all()] == [
        ("chat m", "overloaded", False),
        ("chat spare", None, True),
        ("invoke_agent", None, True),
        ("chat m", "overloaded", False),
        ("invoke_agent", "overloaded", False),
    ]
    assert "private" not in spans.text()


@pytest.mark.parametrize(
    ("call", "error", "kinds"),
    [
        (LOOK, KeyError("private-error"), ["tool_error", None]),
        (LOOK, ToolUnavailableError("private-error"), ["tool_outage", "tool_outage"]),
        (ToolCall("look", {}), None, ["not_run", None]),
        (ToolCall("private-name", {}), None, ["not_run", None]),
    ],
)
async def test_a_call_that_fails_names_the_cause_and_quotes_nothing(spans, call, error, kinds):
    def look(what: str) -> str:
        raise error

    await agent_of(call, look, system="private-system").run("private-prompt")
    assert spans.values("error.type", ("execute_tool", "invoke_agent")) == kinds
    assert "private" not in spans.text()


@pytest.mark.parametrize(("answer", "status"), [(True, "completed"), (False, "refused")])
async def test_waiting_is_no_error_and_stored_turns_are_not_counted_again(spans, answer, status):
    helper = agent_of(LOOK, tool(look, needs_approval=True))
    agent = agent_of(ToolCall("helper", {"task": "Look."}), helper.as_tool("helper"))
    episode = await agent.run("Go.")
    assert spans.values(STATUS, ("execute_tool", "invoke_agent")) == ["waiting"] * 4
    await agent.run(episode=episode)
    await agent.run(episode=episode, approvals={episode.pending_calls[0].id: answer})
    assert spans.values(STATUS, "execute_tool look") == ["waiting", status]
    assert all(span.status.is_ok for span in spans.all())
    tokens = spans.values("gen_ai.usage.input_tokens")
    assert sum(filter(None, tokens)) == episode.usage.input_tokens


async def test_closing_a_stream_ends_its_spans_as_cancelled(spans):
    async def look(what: str) -> str:
        await asyncio.Event().wait()

    async with aclosing(agent_of(LOOK, look).stream("Go.")) as events:
        async for event in events:
            if isinstance(event, CallStarted):
                break
    assert spans.values(STATUS) == ["completed", "cancelled", "cancelled"]
    assert all(span.status.is_ok for span in spans.all())


async def test_content_comes_on_request_but_never_keys_deps_or_images(monkeypatch):
    key = "sk-0123456789abcdefghijklmnop"
    monkeypatch.setenv("SHOP_API_KEY", key)

    def look(what: str, context: ToolContext) -> str:
        raise ValueError(f"private-result {key}")

    spans = Recorded()
    prompt = [f"private-prompt {key}", Image.from_bytes(b"pixels" * 9, "image/png")]
    agent = agent_of(ToolCall("look", {"what": key}), look, system="private-system")
    with instrument(spans.provider, content=True):
        await agent.run(prompt, deps={"password": "in-the-deps"})
    text = spans.text()
    assert all(f"private-{part}" in text for part in ("prompt", "system", "result", "answer"))
    assert [secret for secret in (key, "in-the-deps", "cGl4ZWxz") if secret in text] == []


async def test_a_long_history_is_cut_to_its_latest_messages():
    spans = Recorded()
    messages = [{"role": "user", "content": f"{n} " + "x" * 30_000} for n in range(20)]
    with instrument(spans.provider, content=True):
        await ScriptedModel(["Hi."]).generate(messages)
    [history] = map(json.loads, spans.values("gen_ai.input.messages"))
    assert [it["parts"][0]["content"][:2] for it in history] == ["16", "17", "18", "19"]
    assert spans.values("agent_runtime.messages_left_out") == [16]


async def test_tracing_that_is_started_twice_gives_each_span_once_and_can_be_stopped():
    spans = Recorded()
    with instrument(spans.provider), instrument(spans.provider):
        await agent_of("Hi.").run("Go.")
    await agent_of("Hi.").run("Go.")
    assert spans.paths() == ["invoke_agent", "invoke_agent > chat m"]
    with pytest.raises(UsageError, match="content must be True or False"):
        instrument(content="false")


async def test_a_batchs_episodes_and_scorers_do_not_nest_in_each_other(spans, tmp_path):
    async def judged(episode):
        await ScriptedModel(["Good."], name="judge").generate("Well?")
        return 1.0

    with spans.span("job"):
        await run_batch(
            agent_of("Hi."), [*"abc"], out=tmp_path / "run", concurrency=1, score=[judged]
        )
    each = ["job > chat judge", "job > invoke_agent", "job > invoke_agent > chat m"]
    assert spans.paths() == sorted(["job", *each * 3])


async def test_a_replay_reports_no_request(spans, tmp_path):
    agent = agent_of(LOOK, tool(look, cacheable=True))
    await run_batch(agent, ["Go."], out=tmp_path / "first")
    spans.exporter.clear()
    await run_batch(agent, ["Go."], out=tmp_path / "again", replay=tmp_path / "first")
    assert spans.paths() == ["invoke_agent", "invoke_agent > execute_tool look"]
    assert spans.values("agent_runtime.replayed", "execute_tool") == [True]


@pytest.mark.slow
async def test_workers_spans_reach_the_callers_provider_also_if_one_dies(spans, tmp_path):
    marker = tmp_path / "died"

    def look(what: str) -> str:
        if not marker.exists():
            marker.touch()
            time.sleep(0.5)  # until the span's start has been sent
            os._exit(1)
        with trace.get_tracer("shop").start_as_current_span("query", attributes={"n": 2**80}):
            return "Seen."

    with spans.span("job"):
        await run_batch(agent_of(LOOK, look), ["Go."], out=tmp_path / "run", workers=1)
    top = "job > invoke_agent"
    each = [top, f"{top} > chat m", f"{top} > execute_tool look"]
    assert spans.paths() == sorted(["job", *each * 2, f"{top} > execute_tool look > query"])
    assert spans.values("error.type", "invoke_agent") == ["worker_died", None]
    assert "private" not in spans.text()


@pytest.mark.slow
async def test_anthropics_sdk_adds_no_span_that_would_count_the_tokens_twice(spans, server):
    import anthropic

    server.replies = [
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": "Hi."}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 3, "output_tokens": 1, "cache_creation_input_tokens": 7},
        }
    ]
    async with anthropic.AsyncAnthropic(
        base_url=server.url.removesuffix("/v1"),
        api_key="unused",
        open_telemetry={"tracer_provider": spans.provider},
    ) as client:
        await Model("claude", client=client, stream=False).generate("Go.")
    assert spans.values("gen_ai.usage.input_tokens") == [10]
    assert spans.values("gen_ai.usage.cache_write.input_tokens") == [7]
    assert spans.values("gen_ai.provider.name") == ["anthropic"]


@pytest.mark.slow
async def test_a_providers_batch_job_is_counted_once(spans, tmp_path, monkeypatch):
    def double(number: int) -> int:
        return 2 * number

    monkeypatch.setattr(waiting, "SHORTEST_PAUSE", 0.001)
    monkeypatch.setattr(waiting, "LONGEST_PAUSE", 0.01)
    with JobServer() as server:
        options = {"api_key": "unused", "prices": {"input": 1, "output": 10}}
        agent = Agent(Model("openai:gpt-5.5", base_url=server.url, **options), tools=[double])
        [episode] = await run_batch(agent, ["3 1"], out=tmp_path / "run", provider_batch=True)
    assert spans.values(STATUS, "chat") == ["waiting", "completed"] * 2
    assert spans.values(STATUS, "invoke_agent") == ["waiting", "waiting", "completed"]
    cost = sum(filter(None, spans.values("agent_runtime.cost")))
    assert cost == pytest.approx(episode.usage.cost) and cost > 0
