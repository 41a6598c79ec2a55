"""What coding agents send: tools declared on the way, high limits and later system messages."""

import json

import pytest

from agent_runtime import ParameterWarning, Run
from tests.support.fake_server import refusal
from tests.support.gateway_client import TOOLS, model_at, says, serving, user
from tests.support.wire import responses_reply, served, text_item

pytestmark = pytest.mark.filterwarnings("ignore::agent_runtime.ParameterWarning")

[WEATHER] = TOOLS["responses"]
SCRIPT = {"type": "custom", "name": "run"}
SPACE = {"type": "namespace", "name": "code", "tools": [SCRIPT]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": WEATHER["parameters"]}


def added(*tools):
    return {"type": "additional_tools", "role": "developer", "tools": list(tools)}


def sent(server):
    return server.requests[-1].body


def offered(server):
    return {tool["function"]["name"]: tool["function"] for tool in sent(server)["tools"]}


def said(server):
    return [(message["role"], message["content"]) for message in sent(server)["messages"]]


async def test_additional_tools_join_the_requests_and_the_latest_of_a_name_counts(server):
    server.replies = [says("chat", calls=[("c1", "code__run", '{"input": "go()"}')])]
    history = [added(SPACE), user("Hi"), added(WEATHER | {"description": "Newer."})]
    async with serving(model_at(server)) as gateway:
        answer = await gateway.ask("responses", history, tools=[WEATHER])
        misshapen = await gateway.ask("responses", [user("Hi"), added() | {"tools": "all"}])
        hosted = await gateway.ask("responses", [user("Hi"), added({"type": "web_search"})])
    [call] = answer.json["output"]
    assert (call["type"], call["namespace"], call["input"]) == ("custom_tool_call", "code", "go()")
    assert list(offered(server)) == ["code__run", "get_weather"]
    assert offered(server)["get_weather"]["description"] == "Newer."
    assert said(server) == [("user", "Hi")]
    assert "message 2: additional_tools needs a list" in misshapen.json["error"]["message"]
    assert "'web_search' cannot be translated" in hosted.json["error"]["message"]


@pytest.mark.parametrize("one_system_message", [False, True])
async def test_additional_tools_stay_in_place_for_a_responses_back_end(server, one_system_message):
    server.replies = [says("responses", "Hello.")]
    settings = {"tool_choice": {"type": "function", "name": "get_weather"}}
    settings["parallel_tool_calls"] = False
    model = model_at(server, "responses", profile={"one_system_message": one_system_message})
    async with serving(model) as gateway:
        await gateway.ask("responses", [added(SPACE), user("Hi"), added(WEATHER)], **settings)
    assert sent(server)["input"][::2] == [added(SPACE), added(WEATHER)]
    assert settings.items() <= sent(server).items()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_clients_search_for_tools_is_a_function(server, stream):
    server.replies = [says("chat", calls=[("c1", "tool_search", '{"city": "Oslo"}')])]
    async with serving(model_at(server)) as gateway:
        answer = await gateway.ask("responses", tools=[SEARCH], stream=stream)
        [call] = (answer.events[-1]["response"] if stream else answer.json)["output"]
        found = {"type": "tool_search_output", "call_id": "c1", "tools": [WEATHER]}
        await gateway.ask("responses", [user("Hi"), call, found], tools=[SEARCH])
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"city": "Oslo"})
    assert list(offered(server)) == ["tool_search", "get_weather"]
    assert said(server)[-1] == ("tool", "The tool get_weather is now available.")


@pytest.mark.parametrize("back_end", ["chat", "responses", "messages"])
async def test_a_reference_to_a_tool_is_put_in_words_for_another_protocol(server, back_end):
    server.replies = [says(back_end, "Found.")]
    reference = {"type": "tool_reference", "tool_name": "get_weather"}
    call = {"type": "tool_use", "id": "t", "name": "find", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [reference]}
    history = [user("Hi"), {"role": "assistant", "content": [call]}, user([result])]
    async with serving(model_at(server, back_end)) as gateway:
        await gateway.ask("messages", history, tools=TOOLS["messages"])
    wanted = json.dumps(reference) if back_end == "messages" else "get_weather is now available"
    assert wanted in json.dumps(sent(server))


async def test_further_outputs_and_other_agents_messages_become_the_users(server):
    def output(id, text):
        return {"type": "custom_tool_call_output", "call_id": id, "output": text}

    def from_agent(text):
        part = {"type": "encrypted_content", "encrypted_content": text}
        return {"type": "agent_message", "author": "a", "recipient": "b", "content": [part]}

    server.replies = [says("chat", "Yes.")]
    calls = [{"type": "custom_tool_call", "call_id": id, "name": "run", "input": ""} for id in "ab"]
    history = [user("Hi"), *calls, output("a", "1"), output("a", "2"), output("b", "3")]
    async with serving(model_at(server)) as gateway:
        await gateway.ask("responses", [*history, from_agent("Count.")], tools=[SCRIPT])
        encrypted = await gateway.ask("responses", [from_agent("gAAAAABpQ-x_9==")])
    further = "Further output of the call a:\n2"
    assert said(server)[2:] == [("tool", "1"), ("tool", "3"), ("user", further), ("user", "Count.")]
    assert "'encrypted_content' cannot be translated" in encrypted.json["error"]["message"]


async def test_an_input_item_after_a_remembered_reply_is_not_lost(server):
    server.replies = [served(responses_reply(True, [text_item("Yes.", phase="final_answer")]))]
    item = {"type": "current_time_reminder", "current_time": "2026-01-01T00:00:00Z"}
    async with serving(model_at(server, "responses")) as gateway:
        first = await gateway.ask("responses")
        await gateway.ask("responses", [user("Hi"), *first.json["output"], item])
    assert sent(server)["input"][-1] == item


TOO_HIGH = {
    "max_completion_tokens=32000 cannot be greater than max_model_len=16384.": 500,
    "'max_tokens' or 'max_completion_tokens' is too large: 32000. This model's maximum context "
    "length is 32768 tokens and your request has 900 input tokens": 500,
    "This model's maximum context length is 32768 tokens. However, you requested 32900 tokens "
    "(900 in the messages, 32000 in the completion).": 500,
    "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000": 500,
    "max_tokens is too large: 32000. This model supports at most 16384 completion tokens": 16384,
    "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens": 8192,
    "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]": 8192,
    "`max_tokens` must be less than or equal to `8192`": 8192,
    "maxOutputTokens is 32000 but the range is from 1 (inclusive) to 8193 (exclusive)": 8192,
}


async def test_a_limit_that_is_too_high_is_lowered_or_left_to_the_model(server):
    async with serving(model_at(server, max_tokens=500)) as gateway:
        for words, limit in TOO_HIGH.items():
            server.replies = [refusal(400, words), says("chat", "Hello.")]
            answer = await gateway.ask("messages", max_tokens=32000, stream=True)
            assert (answer.message.text, sent(server)["max_tokens"]) == ("Hello.", limit), words


@pytest.mark.parametrize(
    ("words", "requests"),
    [
        ("max_tokens is below the minimum of 16", 1),
        ("the valid range of max_tokens is [1, 64000]", 1),
        ("This model's maximum context length is 8192 tokens. Your prompt has 9000", 1),
        ("maximum context length is 8192 tokens (9000 in the messages, 32000 in the output)", 2),
    ],
)
async def test_other_refusals_reach_the_client(server, words, requests):
    server.replies = [refusal(400, words)]
    async with serving(model_at(server)) as gateway:
        answer = await gateway.ask("messages", max_tokens=32000)
    assert words in answer.json["error"]["message"]
    assert len(server.requests) == requests


async def test_a_low_limit_is_never_lifted(server):
    server.replies = [refusal(400, "max_tokens is out of range"), says("chat", "A long reply.")]
    async with serving(model_at(server)) as gateway:
        assert (await gateway.ask("messages", max_tokens=1)).status == 400


LATER = {"role": "system", "content": "In French.", "output_config": {"effort": "low"}}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "System message must be at the beginning."),
        (400, "Unexpected role 'system' after role 'user'"),
        (500, "Only user and assistant roles are supported, but for an initial system message"),
    ],
)
async def test_a_later_system_message_that_is_refused_becomes_the_users(
    server, status, words, tmp_path
):
    server.replies = [refusal(status, words), says("chat", "Bonjour.")]
    async with serving(model_at(server), record=tmp_path) as gateway:
        with pytest.warns(ParameterWarning, match="a later system message is sent as the user's"):
            await gateway.ask("messages", [user("Hi"), LATER], system="Be brief.")
        await gateway.ask("messages", [user("Hi"), LATER], system="Be brief.")
    assert len(server.requests) == 3
    assert said(server) == [("system", "Be brief."), ("user", "Hi"), ("user", "In French.")]
    for episode in Run(tmp_path):
        assert [(each.role, each.text) for each in episode.messages[:-1]] == said(server)


@pytest.mark.parametrize(
    ("name", "role", "fields"),
    [("claude-opus-5", "system", {"output_config"}), ("claude-sonnet-5", "user", set())],
)
async def test_only_a_system_message_keeps_the_fields_of_one(server, name, role, fields):
    server.replies = [says("messages", "Bonjour.")]
    model = model_at(server, "messages", f"anthropic:{name}", api_key="key")
    async with serving(model) as gateway:
        await gateway.ask("messages", [user("Hi"), LATER])
    later = sent(server)["messages"][-1]
    assert (later["role"], later.keys() - {"role", "content"}) == (role, fields)
