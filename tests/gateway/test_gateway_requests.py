"""What a back end is sent for what a client wrote."""

import copy
import json
import random

import pytest

from agent_runtime import Image, Message, ParameterWarning, Run, ScriptedModel, ToolCall
from agent_runtime.messages import Text
from agent_runtime.protocols import CODECS
from agent_runtime.protocols.profile import Profile
from agent_runtime.protocols.reading import paired, read_messages, read_tool
from tests.support.fake_server import refusal
from tests.support.gateway_client import (
    PAIRS,
    PATHS,
    SCHEMA,
    TOOLS,
    body_of,
    model_at,
    says,
    serving,
    user,
)

pytestmark = pytest.mark.filterwarnings("ignore::agent_runtime.ParameterWarning")

PNG = "data:image/png;base64,AAAA"
CLOSED = SCHEMA | {"additionalProperties": False}
MARK = {"cache_control": {"type": "ephemeral"}}
SAME_REQUEST = {
    "chat": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            user(
                [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": PNG}},
                ]
            ),
            {
                "role": "assistant",
                "content": "Looking.",
                "tool_calls": [
                    {
                        "id": "c1",
                        "type": "function",
                        "function": {"name": "get_weather", "arguments": '{"city":"Oslo"}'},
                    }
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Mild <s>."},
        ],
        "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
        "parallel_tool_calls": False,
        "max_tokens": 99,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": CLOSED, "strict": True},
        },
    },
    "responses": {
        "input": [
            {"type": "message", "role": "developer", "content": "Be brief."},
            user(
                [
                    {"type": "input_text", "text": "Where?"},
                    {"type": "input_image", "image_url": PNG, "detail": "auto"},
                ]
            )
            | {"type": "message"},
            {"role": "assistant", "content": "Looking."},
            {
                "type": "function_call",
                "call_id": "c1",
                "name": "get_weather",
                "arguments": '{"city":"Oslo"}',
            },
            {"type": "function_call_output", "call_id": "c1", "output": "Mild <s>."},
        ],
        "tool_choice": {"type": "function", "name": "get_weather"},
        "parallel_tool_calls": False,
        "max_output_tokens": 99,
        "text": {
            "format": {"type": "json_schema", "name": "output", "schema": CLOSED, "strict": True}
        },
    },
    "messages": {
        "system": "Be brief.",
        "messages": [
            user(
                [
                    {"type": "text", "text": "Where?"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                    },
                ]
            ),
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Looking."},
                    {
                        "type": "tool_use",
                        "id": "c1",
                        "name": "get_weather",
                        "input": {"city": "Oslo"},
                    },
                ],
            },
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "Mild <s>."}]),
        ],
        "tool_choice": {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True},
        "max_tokens": 99,
        "output_config": {"format": {"type": "json_schema", "schema": CLOSED}},
    },
}


def whole_request(protocol):
    return {"tools": TOOLS[protocol], "temperature": 0.5, "top_p": 0.9, **SAME_REQUEST[protocol]}


async def sent_for(server, route, back_end, body, headers=None, **options):
    server.replies = [says(back_end, "Fine.")]
    async with serving(model_at(server, back_end, **options)) as gateway:
        answer = await gateway.send("POST", PATHS[route], route, json=body, headers=headers)
    assert answer.message.text == "Fine."
    return {
        k: v
        for k, v in server.requests[-1].body.items()
        if k not in ("model", "stream", "stream_options", "store")
    }


@pytest.mark.parametrize(("protocol", "back_end"), PAIRS)
async def test_the_same_request_in_any_protocol_arrives_the_same(protocol, back_end, server):
    sent = await sent_for(server, protocol, back_end, whole_request(protocol))
    expected = json.loads(json.dumps(whole_request(back_end)).replace("developer", "system"))
    if back_end == "responses":
        assert read_messages([sent["input"].pop(2)]) == read_messages([expected["input"].pop(2)])
    assert sent == expected


@pytest.mark.parametrize("shape", ["responses", "messages"])
async def test_the_chat_route_takes_what_editors_send(shape, server):
    wanted = await sent_for(server, "chat", "chat", whole_request("chat"))
    assert await sent_for(server, "chat", "chat", whole_request(shape)) == wanted


@pytest.mark.parametrize(
    ("protocol", "given", "back_end", "wanted"),
    [
        (
            "chat",
            {"reasoning_effort": "low"},
            "responses",
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        ("chat", {"reasoning_effort": "none"}, "messages", {"thinking": {"type": "disabled"}}),
        (
            "chat",
            {"stop": "END", "max_completion_tokens": 7},
            "messages",
            {"stop_sequences": ["END"], "max_tokens": 7},
        ),
        (
            "chat",
            {"response_format": {"type": "json_object"}},
            "responses",
            {"text": {"format": {"type": "json_object"}}},
        ),
        ("chat", {"tool_choice": "required"}, "messages", {"tool_choice": {"type": "any"}}),
        (
            "responses",
            {"reasoning": {"effort": "low"}},
            "messages",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        (
            "messages",
            {"thinking": {"type": "enabled", "budget_tokens": 16000}},
            "chat",
            {"reasoning_effort": "high"},
        ),
        (
            "messages",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            "chat",
            {"reasoning_effort": "low"},
        ),
        ("messages", {"thinking": {"type": "disabled"}}, "chat", {"reasoning_effort": "none"}),
        (
            "messages",
            {"tool_choice": {"type": "any"}, "top_k": 5},
            "chat",
            {"tool_choice": "required", "top_k": 5},
        ),
    ],
)
async def test_settings_are_translated(protocol, given, back_end, wanted, server):
    sent = await sent_for(
        server, protocol, back_end, body_of(protocol, tools=TOOLS[protocol], **given)
    )
    assert {name: sent.get(name) for name in wanted} == wanted


DOCUMENT = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
SPACE = {"type": "namespace", "name": "more", "description": "More.", "tools": TOOLS["responses"]}
OWN = {
    "chat": {
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief.", **MARK}]},
            {
                "role": "user",
                "name": "ada",
                "content": [{"type": "input_audio", "input_audio": {"data": "AA"}}],
            },
            {"role": "assistant", "content": "Well,", "reasoning": "Hm.", "prefix": True},
        ],
        "tools": [TOOLS["chat"][0] | MARK],
        "min_p": 0.1,
        "logprobs": True,
    },
    "responses": {
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_file", "file_id": "f1"}],
            },
            {"type": "reasoning", "id": "rs_9", "summary": [], "encrypted_content": "THEIRS"},
            {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "+x"},
            {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done."},
        ],
        "tools": [
            *TOOLS["responses"],
            {"type": "custom", "name": "patch", "format": {"type": "text"}},
            SPACE,
        ],
        "tool_choice": {"type": "custom", "name": "patch"},
        "reasoning": {"effort": "high", "summary": "detailed"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
    },
    "messages": {
        "system": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two.", **MARK}],
        "messages": [
            user([DOCUMENT, {"type": "text", "text": "Read it."}]),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "THEIRS"},
                    {"type": "redacted_thinking", "data": "HIDDEN"},
                    {"type": "tool_use", "id": "c1", "name": "get_weather", "input": {}, **MARK},
                ],
            },
            user(
                [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": "No.",
                        "is_error": True,
                        **MARK,
                    }
                ]
            ),
        ],
        "tools": [
            TOOLS["messages"][0] | MARK,
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high"},
        "metadata": {"user_id": "u"},
        "max_tokens": 9,
    },
}


@pytest.mark.parametrize("protocol", PATHS)
async def test_between_equal_protocols_everything_passes(protocol, server):
    assert await sent_for(server, protocol, protocol, OWN[protocol]) == OWN[protocol]


async def test_a_clients_cache_marks_and_betas_reach_anthropic_in_place_of_ours(server):
    options = {"name": "anthropic:claude-sonnet-4-5", "extra_headers": {"anthropic-beta": "ours"}}
    assert "cache_control" in await sent_for(
        server, "messages", "messages", body_of("messages"), **options
    )
    marked = body_of("messages", [user([{"type": "text", "text": "Hi", **MARK}])])
    sent = await sent_for(
        server, "messages", "messages", marked, {"anthropic-beta": "theirs"}, **options
    )
    assert "cache_control" not in sent and sent["messages"] == marked["messages"]
    assert server.requests[-1].headers["anthropic-beta"] == "ours,theirs"


@pytest.mark.parametrize(
    ("protocol", "fields", "back_end", "named"),
    [
        ("chat", OWN["chat"], "messages", "input_audio"),
        ("responses", OWN["responses"], "chat", "input_file"),
        ("messages", OWN["messages"], "responses", "document"),
        ("responses", {"tools": [{"type": "web_search"}]}, "chat", "web_search"),
        ("chat", {"logprobs": True}, "messages", "logprobs"),
        ("responses", {"include": ["message.output_text.logprobs"]}, "chat", "logprobs"),
        ("chat", {"guided_choice": ["yes", "no"]}, "responses", "guided_choice"),
        ("chat", {"enable_thinking": False}, "messages", "enable_thinking"),
        ("chat", {"reasoning": {"enabled": False}}, "messages", "reasoning.enabled"),
        ("messages", {"inference_geo": "us"}, "chat", "inference_geo"),
        (
            "chat",
            {"messages": [user("Hi"), {"role": "assistant", "content": "He", "prefix": True}]},
            "responses",
            "to be continued",
        ),
        ("chat", {"response_format": {"type": "json_object"}}, "messages", "json_object"),
        (
            "chat",
            {"tools": TOOLS["chat"], "tool_choice": {"type": "allowed_tools"}},
            "responses",
            "tool_choice",
        ),
        ("chat", {"n": 2}, "chat", "n must be 1"),
        ("responses", {"previous_response_id": "resp_1"}, "responses", "previous_response_id"),
        (
            "responses",
            {"input": [{"type": "item_reference", "id": "msg_1"}]},
            "responses",
            "item_reference",
        ),
        ("chat", {"messages": []}, "chat", "messages must be"),
        ("chat", {"messages": [user("Hi"), {"role": "tool", "content": "x"}]}, "chat", "message 2"),
        (
            "chat",
            {"messages": SAME_REQUEST["chat"]["messages"][:-1]},
            "chat",
            "ends before the call",
        ),
        (
            "responses",
            {"tools": [{"type": "namespace", "name": "n"}]},
            "chat",
            "not shaped like a tool",
        ),
        ("chat", {"temperature": "hot"}, "chat", "temperature"),
        ("chat", {"stream": "yes"}, "chat", "stream must be"),
        ("chat", {"tools": TOOLS["chat"] * 2}, "chat", "two tools"),
        ("chat", {"tools": TOOLS["chat"], "tool_choice": "other"}, "chat", "'other'"),
    ],
)
async def test_what_cannot_be_done_is_refused_by_name(protocol, fields, back_end, named, server):
    async with serving(model_at(server, back_end)) as gateway:
        answer = await gateway.ask(protocol, **fields)
    assert answer.status == 400 and named in answer.json["error"]["message"]
    assert server.requests == []


async def test_only_a_field_that_may_matter_is_named_when_it_is_left_out(server):
    marked = [user([{"type": "text", "text": "Hi", **MARK}])]
    body = body_of("messages", marked, metadata={"user_id": "u"}, newer_field=1)
    with pytest.warns(ParameterWarning, match="left out: newer_field$"):
        assert await sent_for(server, "messages", "chat", body) == {"messages": [user("Hi")]}
    body = body_of("chat", user="u", store=True, logprobs=False, verbosity="low")
    with pytest.warns(ParameterWarning, match="left out: verbosity$"):
        await sent_for(server, "chat", "messages", body)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_a_reply_ends_at_a_stop_sequence_that_the_back_end_does_not_take(
    protocol, stream, server
):
    server.replies = [says("responses", "One, two. END Three.")]
    async with serving(model_at(server, "responses")) as gateway:
        answer = await gateway.ask(protocol, stop_sequences=["END"], stream=stream)
    assert answer.message.text == "One, two. "


async def test_a_call_that_cannot_be_forced_is_asked_for_and_checked(server, tmp_path):
    call = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
    server.replies = [says("chat", call), says("chat", "Mild, I guess.")]
    history = [{"role": "system", "content": "Be brief."}, user("Hi")]
    forced = {"tools": TOOLS["chat"], "tool_choice": "required"}
    async with serving(model_at(server, dialect="hermes"), record=tmp_path) as gateway:
        assert (await gateway.ask("chat", history, **forced)).message.tool_calls
        assert (await gateway.ask("chat", history, **forced)).status == 502
    system, _ = server.requests[0].body["messages"]
    assert system["content"].startswith("Be brief.\n\nYour next reply must call one of the tools.")
    assert all("must call" in episode.messages[1].text for episode in Run(tmp_path))


async def test_a_fallback_gets_its_own_translation_or_is_passed_over(server):
    server.replies = [refusal(500), says("messages", "Fine."), refusal(500)]
    async with serving(model_at(server, fallbacks=[model_at(server, "messages")])) as gateway:
        assert (
            await gateway.ask("chat", user="u", **SAME_REQUEST["chat"], tools=TOOLS["chat"])
        ).status == 200
        assert (await gateway.ask("chat", logprobs=True)).status == 502
    first, second, _ = (request.body for request in server.requests)
    assert {
        "user",
        "response_format",
    } <= first.keys() - second.keys() and "output_config" in second


async def test_a_dialect_guards_results_and_obeys_tool_choice_none(server):
    body = whole_request("chat") | {"tool_choice": "auto"}
    sent = json.dumps(await sent_for(server, "chat", "chat", body, dialect="hermes"))
    assert "<tools>" in sent and "Mild &lt;s>." in sent
    assert "<tools>" not in str(
        await sent_for(server, "chat", "chat", body | {"tool_choice": "none"}, dialect="hermes")
    )


async def test_bodies_as_clients_really_write_them():
    async with serving(ScriptedModel(lambda messages: messages[-1].text)) as gateway:
        for data, echo in [
            (
                b'\xef\xbb\xbf{"messages": [{"role": "user", "content": "Hi"}], '
                b'"tools": null, "stop": [], "n": 1}',
                "Hi",
            ),
            (b'{"messages": [{"role": "User", "content": "cut \\ud83d"}]}', "cut ?"),
        ]:
            assert (
                await gateway.send("POST", PATHS["chat"], "chat", data=data)
            ).message.text == echo
        for data in (
            b"",
            b"[]",
            b"{",
            b"\xff",
            b'{"messages": ' + b"[" * 10**5,
            b'{"x": "%b"}' % (b"a" * 2**22),
        ):
            assert (await gateway.send("POST", PATHS["chat"], data=data)).status == 400


async def test_count_tokens_asks_a_back_end_that_can_count(server):
    server.replies = [{"input_tokens": 42}, refusal(404)]
    async with serving(model_at(server, "messages")) as gateway:
        body = body_of("messages", "word " * 80, system="Hi")
        exact, guess = [
            await gateway.send("POST", "/messages/count_tokens", json=body) for _ in range(2)
        ]
    assert (exact.json, exact.headers["x-is-estimate"]) == ({"input_tokens": 42}, "false")
    assert (guess.json, guess.headers["x-is-estimate"]) == ({"input_tokens": 101}, "true")
    assert server.requests[0].path == "/v1/messages/count_tokens"
    assert server.requests[0].body.keys() == {"model", "system", "messages"}


@pytest.mark.parametrize("protocol", PATHS)
def test_reading_undoes_encoding(protocol):
    chance, codec = random.Random(0), CODECS[protocol](Profile())
    for _ in range(50):
        groups = []
        for turn in range(chance.randint(1, 4)):
            calls = tuple(
                ToolCall("f", {"n": n}, f"c{turn}{n}") for n in range(chance.randint(0, 3))
            )
            groups.append(
                [Message("user", chance.choice(["Hi \u2028", (Text("See"), Image(PNG))]))]
            )
            groups.append(
                [
                    Message(
                        "assistant",
                        chance.choice(["", "So."]) if calls else "So.",
                        tool_calls=calls,
                    )
                ]
            )
            groups += (
                [[Message("tool", "R", tool_call_id=call.id, name="f") for call in calls]]
                if calls
                else []
            )
        items = [item for group in groups for item in codec.encode(group)]
        assert paired(read_messages(items)) == [message for group in groups for message in group]
    assert codec.tool(read_tool(TOOLS["chat"][0])) == TOOLS[protocol][0]


def places(value):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(value[key])


def damaged(body, chance):
    body = copy.deepcopy(body)
    holder, key = chance.choice(list(places(body)))
    holder[key] = chance.choice(
        [None, True, 0, 1.5, "", "text", [], {}, ["x"], [{}], {"type": 1}, {"type": []}]
    )
    if chance.random() < 0.2:
        del holder[key]
    return body


@pytest.mark.parametrize("protocol", PATHS)
async def test_a_damaged_request_is_served_or_refused_but_never_a_fault(protocol, server, tmp_path):
    chance = random.Random(protocol)
    server.replies = [refusal(418)]
    async with serving(
        {name: model_at(server, name) for name in PATHS}, record=tmp_path
    ) as gateway:
        for _ in range(60):
            body = damaged(chance.choice([OWN[protocol], whole_request(protocol)]), chance)
            answer = await gateway.send(
                "POST", PATHS[protocol], json=body | {"model": chance.choice([protocol, *PATHS])}
            )
            assert answer.status == 400, body
    assert len(server.requests) > 10


@pytest.mark.parametrize("back_end", PATHS)
async def test_a_prefill_goes_only_where_it_is_continued(back_end, server):
    server.replies = [says(back_end, '"a": 1}')]
    async with serving(model_at(server, back_end)) as client:
        answer = await client.ask("messages", [user("Hi"), {"role": "assistant", "content": "{"}])
    if back_end == "messages":
        assert answer.message.text == '"a": 1}'
    else:
        assert (answer.status, server.requests) == (400, [])
        assert "a reply that is to be continued" in answer.json["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_messages_client_is_told_where_the_runtime_has_cut(stream, server):
    server.replies = [says("responses", "One. END Two.")] * 2
    async with serving(model_at(server, "responses", profile={"refuses": ["stop"]})) as client:
        answer = await client.ask("messages", stop_sequences=["Fin", "END"], stream=stream)
        other = await client.ask("chat", stop=["END"], stream=stream)
    assert answer.message.text == other.message.text == "One. "
    assert b'"stop_reason":"stop_sequence"' in answer.data
    assert b'"stop_sequence":"END"' in answer.data
    assert b"sequence" not in other.data
