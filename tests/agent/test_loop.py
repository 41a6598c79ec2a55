import asyncio
import contextlib
import json

import pytest
import structlog
from pydantic import BaseModel

from agent_runtime import (
    Agent,
    Episode,
    Finished,
    Message,
    MessageAdded,
    Model,
    ReasoningDelta,
    ScriptedModel,
    TextDelta,
    Tool,
    ToolCall,
    ToolContext,
    UsageError,
    tool,
)
from agent_runtime.models.backends.base import TurnRequest
from tests.support.fake_server import Raw, chat, delta, refusal, sse

ADD = ToolCall("add", {"a": 1, "b": 2})


@tool
async def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


def roles(episode):
    return [message.role for message in episode.messages]


def insists(messages):
    return "My guess." if messages[-1].injected else ADD


async def test_an_episode_and_its_record():
    model = ScriptedModel([Message("assistant", reasoning="Add them.", tool_calls=(ADD,)), " 3 "])
    episode = await Agent(model, tools=[add], system="Be brief.").run("1 + 2?")
    record = json.loads(json.dumps(episode.to_dict()))
    turns = [
        message.pop("turn") for message in record["messages"] if message["role"] == "assistant"
    ]
    record["messages"][2].pop("native", None)
    id = episode.messages[2].tool_calls[0].id
    assert record["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "1 + 2?"},
        {
            "role": "assistant",
            "reasoning": "Add them.",
            "content": "",
            "tool_calls": [{"id": id, "name": "add", "arguments": {"a": 1, "b": 2}}],
        },
        {"role": "tool", "tool_call_id": id, "name": "add", "content": "3", "is_error": False},
        {"role": "assistant", "reasoning": "", "content": " 3 ", "tool_calls": []},
    ]
    assert (record["version"], record["status"], record["answer"], record["error"]) == (
        1,
        "completed",
        "3",
        None,
    )
    assert record["usage"]["output_tokens"] == sum(turn["usage"]["output_tokens"] for turn in turns)
    assert (record["usage"]["cost"], record["usage"]["cached_tokens"]) == (None, None)
    assert record["setups"][turns[0]["setup"]]["model"] == "scripted"
    assert episode.transcript("hermes").endswith(
        "<think>\nAdd them.\n</think>\n\n"
        '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
        "<|im_end|>\n<|im_start|>user\n<tool_response>\n3\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n 3 <|im_end|>\n"
    )


async def test_a_dialect_runs_the_loop_on_a_server_without_tools(server):
    call = (
        "<think>Sum.</think>\n"
        '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
    )
    server.replies = [chat(call + "\n<tool_response>\n4\n</tool_response>\nIt is 4."), chat("3")]
    episode = await Agent(Model("m", base_url=server.url, dialect="hermes"), tools=[add]).run(
        "1 + 2?"
    )
    body = server.requests[1].body
    assert episode.answer == "3"
    assert "tools" not in body
    assert "<tools>" in body["messages"][0]["content"]
    assert body["messages"][2]["content"] == call.replace("Sum.</think>", "\nSum.\n</think>\n")
    assert body["messages"][3] == {
        "role": "user",
        "content": "<tool_response>\n3\n</tool_response>",
    }
    assert episode.messages[1].turn.repairs == ("invented_result",)


async def test_continuing_with_a_new_message_and_another_model():
    episode = await Agent(ScriptedModel(["Hello."]), system="S", max_turns=1).run("Hi.")
    other = Agent(
        ScriptedModel(lambda messages: f"{len(messages)} so far", name="other"),
        system="S",
        max_turns=1,
    )
    assert await other.run("And?", episode=episode) is episode
    assert (episode.answer, episode.turns) == ("4 so far", 2)
    assert [message.turn.model for message in episode.messages if message.turn] == [
        "scripted",
        "other",
    ]


async def test_a_tool_without_a_function_hands_its_calls_to_the_caller():
    ask = Tool("ask", parameters={"properties": {"q": {"type": "string"}}, "required": ["q"]})
    agent = Agent(
        ScriptedModel([[ToolCall("ask", {"q": "?"}), ADD, ToolCall("ask", {})], "Thanks."]),
        tools=[ask, add],
    )
    episode = await agent.run("Go.")
    assert (episode.status, episode.stop_reason, episode.answer) == (
        "waiting",
        "result",
        None,
    )
    [pending] = episode.pending_calls
    with pytest.raises(UsageError, match="no call with id"):
        await agent.run(episode=episode, results={"other": 1})
    await agent.run(episode=episode, results={pending.id: "<tool_call>"})
    assert [message.content for message in episode.messages[2:4]] == ["&lt;tool_call>", "3"]
    assert (episode.messages[4].is_error, episode.answer) == (True, "Thanks.")


async def test_a_new_prompt_first_closes_pending_calls():
    agent = Agent(ScriptedModel([ToolCall("ask", {}), "Fine."]), tools=[Tool("ask")])
    episode = await agent.run("Never mind.", episode=await agent.run("Go."))
    assert roles(episode) == ["user", "assistant", "tool", "user", "assistant"]
    assert (episode.messages[2].is_error, episode.messages[2].injected) == (True, "no_result")


async def test_a_failed_episode_keeps_its_turns_and_continues_there(server):
    server.replies = [chat(calls=[("add", {"a": 1, "b": 2})]), refusal(400), chat("3")]
    agent = Agent(Model("m", base_url=server.url), tools=[add])
    episode = await agent.run("Go.")
    assert (episode.status, episode.stop_reason, episode.answer) == ("failed", "bad_request", None)
    await agent.run(episode=episode)
    assert (episode.status, episode.error, roles(episode)) == (
        "completed",
        None,
        ["user", "assistant", "tool", "assistant"],
    )
    assert server.requests[1].body == server.requests[2].body


@pytest.mark.parametrize(
    ("limit", "turns"),
    [({"max_turns": 3}, 3), ({"max_total_tokens": 40}, 3), ({"max_cost": 0.03}, 2)],
)
async def test_limits_name_themselves_and_leave_no_call_unanswered(server, limit, turns):
    server.replies = [chat(calls=[("add", {"a": 1, "b": 2})], usage=(10, 5))]
    model = Model("m", base_url=server.url, prices={"input": 1000, "output": 2000})
    episode = await Agent(model, tools=[add], **limit).run("Go.")
    assert (episode.status, [episode.stop_reason], episode.turns) == ("limit", list(limit), turns)
    assert (episode.answer, episode.pending_calls) == (None, [])


@pytest.mark.parametrize("limit", [{"max_total_tokens": 30}, {"max_cost": 0.03}])
async def test_limits_hold_when_the_server_reports_no_usage(server, limit):
    server.replies = [chat(calls=[("add", {"a": 1, "b": 2})], usage=None)]
    model = Model("m", base_url=server.url, prices={"input": 1000, "output": 2000})
    episode = await Agent(model, tools=[add], **limit).run("Go.")
    assert ([episode.stop_reason], episode.usage.input_tokens) == (list(limit), None)


def test_a_cost_limit_needs_a_price():
    with pytest.raises(UsageError, match="prices"):
        Agent(ScriptedModel([]), max_cost=1)


async def test_the_last_turn_asks_for_an_answer_and_forbids_calls(server):
    server.replies = [chat(calls=[("add", {"a": 1, "b": 2})]), chat("My guess.")]
    episode = await Agent(
        Model("m", base_url=server.url), tools=[add], max_turns=1, last_turn="Answer now."
    ).run("Go.")
    assert (episode.status, episode.stop_reason, episode.answer) == (
        "limit",
        "max_turns",
        "My guess.",
    )
    assert (episode.messages[3].content, episode.messages[3].injected) == (
        "Answer now.",
        "max_turns",
    )
    first, last = (request.body for request in server.requests)
    assert (last["tool_choice"], last["tools"]) == ("none", first["tools"])


async def test_calls_in_the_last_turn_are_not_run():
    episode = await Agent(ScriptedModel([ADD, ADD]), tools=[add], max_turns=1, last_turn=True).run(
        "Go."
    )
    assert (episode.stop_reason, episode.turns, episode.messages[-1].is_error) == (
        "max_turns",
        2,
        True,
    )


@pytest.mark.parametrize(("last_turn", "answer"), [(False, None), (True, "My guess.")])
async def test_the_time_limit_interrupts_a_tool(last_turn, answer):
    async def slow(a: int, b: int):
        await asyncio.Event().wait()

    agent = Agent(
        ScriptedModel(insists), tools=[tool(slow, name="add")], max_seconds=1, last_turn=last_turn
    )
    episode = await agent.run("Go.")
    assert (episode.status, episode.stop_reason, episode.answer) == ("limit", "max_seconds", answer)
    assert "ran out of time" in episode.messages[2].content


async def test_the_time_limit_interrupts_a_request(server):
    server.replies = [Raw([delta(content="Half"), 60])]
    episode = await Agent(Model("m", base_url=server.url), max_seconds=0.1).run("Go.")
    assert (episode.stop_reason, roles(episode)) == ("max_seconds", ["user"])


async def test_a_forced_call_is_forced_once(server):
    server.replies = [chat(calls=[("add", {"a": 1, "b": 2})]), chat("3")]
    await Agent(Model("m", base_url=server.url, tool_choice="required"), tools=[add]).run("Go.")
    assert [request.body["tool_choice"] for request in server.requests] == ["required", "auto"]


async def test_an_answer_in_tags_is_asked_for_again_when_missing():
    model = ScriptedModel(
        ["It is 3.", "Use <answer> tags? <answer>2</answer> No: <answer> 3 </answer>"]
    )
    episode = await Agent(model, answer="tags").run("Go.")
    assert "<answer>" in episode.messages[0].content
    assert (episode.answer, episode.messages[3].injected) == ("3", "invalid_answer")


class City(BaseModel):
    name: str
    people: int


async def test_a_typed_answer_is_validated_and_corrected():
    model = ScriptedModel(
        ['{"name": "Oslo"}', 'Here:\n```json\n{"name": "Oslo", "people": 7,}\n```']
    )
    episode = await Agent(model, answer=City).run("Go.")
    assert "people: Field required" in episode.messages[3].content
    assert (episode.output, json.loads(episode.answer)) == (
        City(name="Oslo", people=7),
        {"name": "Oslo", "people": 7},
    )


async def test_an_answer_that_stays_invalid_is_a_limit():
    episode = await Agent(ScriptedModel(lambda _: "No."), answer=list[int]).run("Go.")
    assert (episode.status, episode.stop_reason, episode.turns, episode.output) == (
        "limit",
        "invalid_answer",
        3,
        None,
    )


async def test_a_stream_gives_deltas_then_messages_then_the_episode(server):
    server.replies = [
        Raw([delta(content="<thi"), delta("stop", content="nk>Hm.</think>AB"), sse("[DONE]")])
    ]
    events = [event async for event in Agent(Model("m", base_url=server.url)).stream("Go.")]
    assert [type(event) for event in events] == [
        MessageAdded,
        ReasoningDelta,
        TextDelta,
        MessageAdded,
        Finished,
    ]
    assert (events[1].text, events[-1].episode.answer) == ("Hm.", "AB")


@pytest.mark.parametrize("how", ["cancel", "close the stream"])
async def test_cancelling_stops_tools_cleans_up_and_can_be_resumed(how):
    running, trace = asyncio.Event(), []

    async def hang(context: ToolContext):
        if trace:
            return "second time"
        context.on_close(lambda: trace.append("cleaned"))
        running.set()
        try:
            await asyncio.Event().wait()
        finally:
            trace.append("stopped")

    agent, episode = (
        Agent(ScriptedModel([[ADD, ToolCall("hang", {})], "ok"]), tools=[add, hang]),
        Episode(),
    )
    before = asyncio.all_tasks()
    if how == "cancel":
        task = asyncio.create_task(agent.run("Go.", episode=episode))
        await running.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        async with contextlib.aclosing(agent.stream("Go.", episode=episode)) as events:
            await anext(events)
            await running.wait()
    assert (trace, episode.status, asyncio.all_tasks()) == (
        ["stopped", "cleaned"],
        "running",
        before,
    )
    await agent.run(episode=episode)
    assert [message.content for message in episode.messages[2:]] == ["3", "second time", "ok"]


async def test_run_sync_works_inside_a_running_loop_and_inside_a_tool():
    def delegate(question: str):
        return Agent(ScriptedModel(["inner"])).run_sync(question).answer

    agent = Agent(
        ScriptedModel([ToolCall("delegate", {"question": "?"}), "outer"]), tools=[delegate]
    )
    assert [message.content for message in agent.run_sync("Go.").messages[2:]] == ["inner", "outer"]


async def test_a_history_in_chat_completions_form():
    call = {
        "id": "c",
        "type": "function",
        "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'},
    }
    history = [
        {"role": "developer", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "Q"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "3"},
    ]
    agent = Agent(ScriptedModel(lambda messages: messages[-1].name))
    assert (await agent.run(history)).answer == "add"
    with pytest.raises(UsageError, match="message 3: it is a result, but no call"):
        await agent.run([*history[:2], history[3]])
    with pytest.raises(UsageError, match="message 4: the call to add before it has no result"):
        await agent.run([*history[:3], history[1]])


async def test_logs_are_silent_until_configured_and_then_carry_their_place(capsys):
    agent = Agent(ScriptedModel([ADD, "3"]), tools=[add])
    structlog.reset_defaults()
    await agent.run("Go.")
    assert capsys.readouterr() == ("", "")
    with structlog.testing.capture_logs() as logs:
        episode = await agent.run("Go.")
    structlog.reset_defaults()
    assert [
        (entry["event"], entry["episode"], entry["turn"], entry.get("tool")) for entry in logs
    ] == [
        ("turn", episode.id, 1, None),
        ("tool_result", episode.id, 1, "add"),
        ("turn", episode.id, 2, None),
        ("episode_end", episode.id, 2, None),
    ]


async def test_a_check_may_say_true_or_false():
    episode = await Agent(
        ScriptedModel(["many", "42"]), check_answer=lambda answer, _: answer.isdigit()
    ).run("?")
    assert (episode.answer, episode.messages[2].injected) == ("42", "invalid_answer")


def test_a_request_that_is_still_being_sent_is_not_changed_by_the_next():
    model, messages = (
        Model("m", base_url="unused"),
        [Message("user", "a"), Message("assistant", "b")],
    )
    templates = model.live.service.templates
    history = templates.new_history(templates.get(TurnRequest((), {})))
    history.update(messages[:1])
    sending = history.body(b'{"model":"x",')
    history.update(messages)
    bodies = [bytes(history.body(head)) for head in (b'{"model":"x",', b'{"model":"other",')]
    assert [
        (body["model"], len(body["messages"]))
        for body in map(json.loads, [bytes(sending), *bodies])
    ] == [
        ("x", 1),
        ("x", 2),
        ("other", 2),
    ]
