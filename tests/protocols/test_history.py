"""Second-turn requests: what each provider demands to have back, and what it must never be sent."""

import itertools
import json
import re

import pytest

from agent_runtime import Agent, Image, Message, Model, Tool, ToolCall, tool
from agent_runtime.models.backends.base import TurnRequest
from tests.support.fake_server import delta
from tests.support.sdk_types import problems
from tests.support.wire import (
    FORMS,
    NOWHERE,
    PROTOCOLS,
    TOOLS,
    call_item,
    chat_reply,
    get_weather,
    messages_reply,
    reply,
    responses_reply,
    served,
    text_item,
    thought_item,
)

OFFICIAL = {
    "chat": "openai:gpt-5.2",
    "responses": "openai:gpt-6-sol",
    "messages": "anthropic:claude-opus-5-5",
}
OSLO = '{"city":"Oslo"}'
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "get_weather", "arguments": OSLO},
}
USE = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Oslo"}}
SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"}
PNG = Image.from_bytes(b"png", "image/png")

both_modes = pytest.mark.parametrize("stream", [False, True])


async def two_turns(server, name, first, *, tools=TOOLS, prompt="Weather?", **options):
    """The episode, and what its second request held after the system prompt and the question."""
    model = Model(name, base_url=server.url, **options)
    server.replies = [
        served(first),
        served(reply(model.live.settings.profile.protocol, False, text="Done.")),
    ]
    episode = await Agent(model, tools=tools, system="Be brief.").run(prompt)
    assert episode.answer == "Done.", episode.error
    body = server.requests[-1].body
    assert model.prepare(episode.messages[:-1], tools=tools).body == body
    if name in OFFICIAL.values():
        assert problems(model.live.settings.profile.protocol, body) == []
    return episode, history(body)[1 if "system" in body else 2 :]


def history(body):
    return body.get("messages") or body["input"]


def prepared(protocol, messages, tools=TOOLS):
    body = (
        Model(OFFICIAL[protocol], base_url=NOWHERE, protocol=protocol)
        .prepare(messages, tools=tools)
        .body
    )
    assert problems(protocol, body) == []
    return body


def ids_in(body):
    """The ids of the calls, and those of the results."""
    parts = [
        part
        for item in history(body)
        for part in (item, *item.get("tool_calls", ()), *_parts(item))
    ]
    calls = [
        p.get("call_id") or p["id"]
        for p in parts
        if p.get("type") in ("function", "function_call", "tool_use")
    ]
    results = [p["call_id"] for p in parts if p.get("type") == "function_call_output"]
    return calls, results + [
        p[key] for p in parts for key in ("tool_call_id", "tool_use_id") if key in p
    ]


def _parts(item):
    return item["content"] if isinstance(item.get("content"), list) else ()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_type_check_can_fail(protocol):
    call = ToolCall("get_weather", {"city": "Oslo"}, "call_1")
    messages = [
        Message("user", "Hi"),
        Message("assistant", tool_calls=(call,)),
        Message("tool", "Mild."),
    ]
    text = json.dumps(prepared(protocol, messages))
    flaws = [
        ('"call_1"', "1"),
        ('"role": "user"', '"role": "usr"'),
        ('"name"', '"label"'),
        ('"role"', '"x": 1, "role"'),
    ]
    for good, bad in flaws:
        assert problems(protocol, json.loads(text.replace(good, bad, 1))), bad


@both_modes
async def test_anthropic_gets_its_blocks_back_in_order(stream, server):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "TEXTLESS"},
        {"type": "redacted_thinking", "data": "REDACTED"},
        {
            "type": "server_tool_use",
            "id": "srv_1",
            "name": "web_search",
            "input": {"query": "Oslo"},
        },
        {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
        {"type": "text", "text": "Checking."},
        USE | {"caller": {"type": "direct"}},
        SIGNED,
        USE | {"id": "toolu_2", "input": {}},
    ]
    first = messages_reply(stream, [*blocks, {"type": "text", "text": ""}], "tool_use")
    _, (assistant, results) = await two_turns(server, OFFICIAL["messages"], first)
    assert assistant == {"role": "assistant", "content": blocks}
    pairs = [(block["tool_use_id"], block.get("is_error")) for block in results["content"]]
    assert pairs == [("toolu_1", None), ("toolu_2", True)]


@pytest.mark.parametrize(
    ("name", "binds"), [("claude-opus-5-5", True), ("claude-sonnet-4-6", False)]
)
async def test_bound_thinking_is_dropped_after_another_prefix(name, binds, server):
    episode, _ = await two_turns(
        server, f"anthropic:{name}", messages_reply(True, [SIGNED, USE], "tool_use")
    )
    model, (system, question, *rest) = (
        Model(f"anthropic:{name}", base_url=NOWHERE),
        episode.messages[:-1],
    )
    assert (
        b"SIGNED"
        in model.prepare([system, question, *rest], tools=TOOLS, tool_choice="none").content
    )
    for messages, tools in [
        ([Message("system", "Be long."), question, *rest], TOOLS),
        ([system, Message("user", "A summary."), *rest], TOOLS),
        ([system, question, *rest], [get_weather]),
    ]:
        assert (b"SIGNED" not in model.prepare(messages, tools=tools).content) == binds


@pytest.mark.parametrize(("name", "kept"), [(OFFICIAL["messages"], False), ("llamacpp:m", True)])
async def test_unsigned_thinking(name, kept, server):
    unsigned = SIGNED | {"signature": ""}
    _, (assistant, _) = await two_turns(
        server, name, messages_reply(True, [unsigned, USE]), protocol="messages"
    )
    assert assistant["content"] == [unsigned] * kept + [USE]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_turn_that_was_cut_while_reasoning_can_be_continued(protocol, server):
    stop = {"chat": "length", "responses": "max_output_tokens", "messages": "max_tokens"}[protocol]
    server.replies = [served(reply(protocol, True, reasoning="Hm.", stop=stop))]
    agent = Agent(Model(OFFICIAL[protocol], base_url=server.url, protocol=protocol))
    await agent.run("Go on.", episode=await agent.run("Hi"))
    _, assistant, _ = history(server.requests[1].body)
    assert assistant["content"] in ("(no reply)", [SIGNED, {"type": "text", "text": "(no reply)"}])


@both_modes
async def test_responses_get_their_items_back(stream, server):
    items = [
        thought_item("Hm.", encrypted_content="ENCRYPTED"),
        text_item("Checking.", phase="commentary"),
        call_item("call_1", "get_weather", OSLO),
    ]
    _, sent = await two_turns(server, OFFICIAL["responses"], responses_reply(stream, items))
    assert sent == [
        *items,
        {"type": "function_call_output", "call_id": "call_1", "output": "Mild in Oslo."},
    ]
    assert server.requests[1].body["store"] is False
    assert "instructions" not in server.requests[1].body


async def test_reasoning_without_encrypted_content_goes_with_the_ids_that_need_it(server):
    items = [
        thought_item("Hm."),
        text_item("Checking.", phase="commentary"),
        call_item("call_1", "get_weather", OSLO),
    ]
    _, sent = await two_turns(server, OFFICIAL["responses"], responses_reply(True, items))
    assert sent[0] == {
        "type": "message",
        "role": "assistant",
        "content": "Checking.",
        "phase": "commentary",
    }
    assert sent[1] == {
        "type": "function_call",
        "call_id": "call_1",
        "name": "get_weather",
        "arguments": OSLO,
    }


async def test_readable_reasoning_goes_back_to_a_self_hosted_server(server):
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm."}],
    }
    first = responses_reply(True, [thought, call_item("call_1", "get_weather", OSLO)])
    assert (await two_turns(server, "llamacpp:m", first, protocol="responses"))[1][0] == thought


async def test_encrypted_items_stay_with_their_service(server):
    first = reply("responses", True, reasoning="Hm.", calls=[("call_1", "get_weather", OSLO)])
    episode, _ = await two_turns(server, OFFICIAL["responses"], first)
    assert (
        b"ENCRYPTED"
        not in Model("azure:gpt-6-sol", base_url=NOWHERE).prepare(episode.messages).content
    )


DETAILS = [
    {"type": "reasoning.text", "text": "Hm.", "signature": "A"},
    {"type": "reasoning.text", "text": "So.", "signature": "B"},
    {"type": "reasoning.encrypted", "data": "C"},
]
PARTS = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
    {"type": "text", "text": "Checking."},
]
IN_CONTENT, IN_REASONING = {"reasoning_content": "Hm."}, {"reasoning": "Hm."}


@both_modes
@pytest.mark.parametrize(
    ("name", "returned", "sent_back"),
    [
        ("openai:gpt-5.2", IN_CONTENT, {}),
        ("azure:gpt-5.2", IN_CONTENT, {}),
        ("vllm:m", IN_REASONING, IN_REASONING),
        ("sglang:m", IN_CONTENT, IN_CONTENT),
        ("llamacpp:m", {"content": "<think>Hm.</think>"}, IN_CONTENT),
        ("ollama:m", IN_REASONING, IN_REASONING),
        ("deepseek:deepseek-v4", IN_CONTENT, IN_CONTENT),
        ("deepseek:deepseek-v4", {}, {"reasoning_content": ""}),
        ("dashscope:qwen3.8-max", IN_CONTENT, IN_CONTENT),
        (
            "ark:doubao-seed-2",
            IN_CONTENT | {"encrypted_content": "ENC"},
            IN_CONTENT | {"encrypted_content": "ENC"},
        ),
        ("glm:glm-5.3", IN_CONTENT, IN_CONTENT),
        ("kimi:kimi-k3", IN_CONTENT, IN_CONTENT),
        ("kimi:kimi-k3", {}, {"reasoning_content": " "}),
        (
            "minimax:MiniMax-M2",
            {"content": "<think>Hm.</think>"},
            {"content": "<think>\nHm.\n</think>\n\n"},
        ),
        (
            "minimax:MiniMax-M2",
            {"reasoning_details": DETAILS[:1]},
            {"reasoning_details": DETAILS[:1]},
        ),
        (
            "openrouter:anthropic/claude-opus-5.5",
            {"reasoning_details": DETAILS},
            {"reasoning_details": DETAILS},
        ),
        ("aihubmix:m", IN_CONTENT, IN_CONTENT),
        ("aihubmix:m", IN_REASONING, IN_REASONING),
        ("mistral:mistral-large-4", {"content": PARTS}, {"content": PARTS}),
        ("m", {}, {}),
    ],
)
async def test_chat_reasoning_goes_back(name, returned, sent_back, stream, server):
    first = chat_reply(stream, returned | {"tool_calls": [CALL]})
    _, sent = await two_turns(server, name, first, protocol="chat")
    assert sent == [
        {"role": "assistant", "content": None, "tool_calls": [CALL]} | sent_back,
        {"role": "tool", "tool_call_id": CALL["id"], "content": "Mild in Oslo."},
    ]


@pytest.mark.parametrize(
    ("name", "texts"),
    [("openrouter:x/y", ["ha", "ha", "!"]), ("minimax:MiniMax-M2", ["ha", "haha", "haha!"])],
)
async def test_streamed_details_are_merged(name, texts, server):
    kind = {"type": "reasoning.text", "index": 0}
    fragments = [*({"text": text} for text in texts), {"signature": "LAST"}]
    first = b"".join(delta(reasoning_details=[kind | fragment]) for fragment in fragments)
    episode, (assistant, _) = await two_turns(
        server, name, first + delta("tool_calls", tool_calls=[CALL])
    )
    assert episode.messages[2].reasoning == "haha!"
    assert assistant["reasoning_details"] == [kind | {"text": "haha!", "signature": "LAST"}]


@both_modes
async def test_gemini_gets_each_calls_signature_back(stream, server):
    calls = [
        CALL | {"extra_content": {"google": {"thought_signature": "SIGNED"}}},
        CALL | {"id": "second"},
    ]
    first = chat_reply(stream, {"content": "<thought>Hm.</thought>", "tool_calls": calls})
    episode, (assistant, *_) = await two_turns(server, "gemini:gemini-3-pro", first)
    assert episode.messages[2].reasoning == "Hm."
    assert assistant == {"role": "assistant", "content": None, "tool_calls": calls}


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(PROTOCOLS, 2)))
async def test_changing_provider_midway(source, target, server):
    calls = [
        ("functions.get_weather:0", "get_weather", OSLO),
        ("x" * 90, "no.such tool", '{"city":'),
    ]
    first = reply(source, True, text="Checking.", reasoning="Private.", calls=calls)
    episode, _ = await two_turns(server, OFFICIAL[source], first, protocol=source)
    body = prepared(target, [*episode.messages, Message("user", "And Lima?")])
    call_ids, result_ids = ids_in(body)
    assert call_ids == result_ids and len(set(call_ids)) == 2
    assert all(
        re.fullmatch(r"[\w-]{1,64}" if target == "messages" else ".{1,64}", id) for id in call_ids
    )
    assert not re.search(r"SIGNED|ENCRYPTED|Private|no\.such tool\"", json.dumps(body))


def test_foreign_history_for_the_providers_that_demand_more():
    call = ToolCall("get_weather", None, "toolu_" + "x" * 40, '{"city":')
    messages = [
        Message("user", "Hi"),
        Message("assistant", "", "Hm.", (call,)),
        Message("tool", "Bad."),
    ]

    def sent(name):
        return Model(name, base_url=NOWHERE, protocol="chat").prepare(messages).body["messages"][1]

    assert sent("vllm:m")["tool_calls"][0]["function"]["arguments"] == "{}"
    assert sent("deepseek:m")["reasoning_content"] == "Hm."
    assert sent("gemini:gemini-3-pro")["tool_calls"][0]["extra_content"]["google"][
        "thought_signature"
    ]
    assert (
        sent("mistral:m").keys() == {"role", "content", "tool_calls"}
        and sent("mistral:m")["content"] is None
    )
    for name in ("mistral:m", "azure:mistral-large", "vllm:Devstral-Small"):
        assert re.fullmatch("[A-Za-z0-9]{9}", sent(name)["tool_calls"][0]["id"])
    assert sent("vllm:Kimi-K2")["tool_calls"][0]["id"] == call.id


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_history_that_reuses_call_ids(protocol):
    turn = [
        Message("assistant", tool_calls=(ToolCall("list_files", {}, "call_0"),)),
        Message("tool", "a.txt"),
    ]
    call_ids, result_ids = ids_in(prepared(protocol, [Message("user", "Hi"), *turn * 3]))
    assert call_ids == result_ids and len(set(call_ids)) == 3


def test_anthropic_is_sent_nothing_empty():
    call = Message("assistant", " ", tool_calls=(ToolCall("list_files", {}, "a"),))
    messages = [
        Message("user"),
        call,
        Message("tool", is_error=True),
        Message("assistant"),
        Message("user", " "),
    ]
    assert not re.search(
        r'"(content|text)": (" ?"|\[\])', json.dumps(prepared("messages", messages)["messages"])
    )


def test_one_system_message_for_templates_that_allow_no_more():
    messages = [
        Message("system", "A"),
        Message("system", "B"),
        Message("user", "Hi"),
        Message("system", "C"),
    ]
    sent = Model("vllm:m").prepare(messages).body["messages"]
    assert [(m["role"], m["content"]) for m in sent] == [
        ("system", "A\n\nB"),
        ("user", "Hi"),
        ("user", "C"),
    ]


@pytest.mark.parametrize("result", ["Text.", (PNG,)])
def test_self_hosted_mistral_never_has_a_user_after_a_tool(result):
    call = Message("assistant", tool_calls=(ToolCall("list_files", {}, "a"),))
    messages = [Message("user", "Hi"), call, Message("tool", result), Message("user", "More.")]
    roles = [
        item["role"] for item in Model("vllm:Mistral-Small").prepare(messages).body["messages"]
    ]
    assert roles[-1] == "user" and ("tool", "user") not in itertools.pairwise(roles)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_images_from_users_and_tools(protocol, server):
    @tool
    def photo():
        return ["A cat.", PNG]

    first = reply(protocol, True, calls=[("a", "photo", "{}"), ("b", "photo", "{}")])
    prompt = ["Like this?", Image("https://example.invalid/cat.png")]
    _, sent = await two_turns(
        server, OFFICIAL[protocol], first, tools=[photo], prompt=prompt, protocol=protocol
    )
    assert "example.invalid/cat.png" in json.dumps(server.requests[0].body)
    assert json.dumps(sent).count("cG5n") == json.dumps(sent).count("A cat.") == 2
    assert protocol != "chat" or [item["role"] for item in sent] == [
        "assistant",
        "tool",
        "tool",
        "user",
    ]


@pytest.mark.parametrize(("protocol", "stream"), FORMS)
async def test_tool_names_there_and_back(protocol, stream, server):
    names = ["math.sum", "math_sum", "math/sum", "天气", "时间", "x" * 70 + "a", "x" * 70 + "b"]
    tools = [Tool(name, parameters={}, function=lambda name=name: name) for name in names]
    wire = [item.get("function", item)["name"] for item in prepared(protocol, "Hi", tools)["tools"]]
    assert len(set(wire)) == len(names) and all(
        re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in wire
    )

    first = reply(protocol, stream, calls=[(f"id{n}", name, "{}") for n, name in enumerate(wire)])
    episode, sent = await two_turns(
        server, OFFICIAL[protocol], first, tools=tools, protocol=protocol
    )
    assert [(m.name, m.text) for m in episode.messages if m.role == "tool"] == [
        (name, name) for name in names
    ]
    assert re.findall(r'"name": "(.*?)"', json.dumps(sent)) == wire


@pytest.mark.parametrize(
    ("name", "roles", "sent"),
    [
        ("anthropic:claude-opus-5", "user system", "user system"),
        ("anthropic:claude-opus-4-8", "user system assistant user", "user system assistant user"),
        ("anthropic:claude-opus-5", "user system user", "user user user"),
        ("anthropic:claude-opus-5", "user assistant system", "user assistant user"),
        ("anthropic:claude-sonnet-5", "user system", "user user"),
        ("anthropic:claude-opus-4-7", "user system", "user user"),
        ("Qwen/Qwen3.8-27B", "user system", "user user"),
        ("m", "user system user", "user system user"),
    ],
)
def test_a_later_system_message_keeps_its_role_where_it_may(name, roles, sent):
    templates = Model(name, base_url=NOWHERE).live.service.templates
    history = templates.new_history(templates.get(TurnRequest()))
    messages = [Message(role, "Text.") for role in roles.split()]
    for count in range(len(messages)):
        history.update(messages[: count + 1])
    body = json.loads(bytes(history.body(b"{")))
    assert [message["role"] for message in body["messages"]] == sent.split()
