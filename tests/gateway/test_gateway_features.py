"""PDFs, schemas, providers' own tools, commentary, refusals and token ids are never just lost."""

import json

import pytest

from agent_runtime import Document, FunctionModel, ParameterWarning, Run
from tests.support.gateway_client import PAIRS, PATHS, SCHEMA, TOOLS, model_at, says, serving, user
from tests.support.policies import Policy, Vocabulary, tokenizer_folder
from tests.support.sample_documents import TIDE_PDF
from tests.support.wire import messages_reply, responses_reply, served, text_item

pytestmark = pytest.mark.filterwarnings("ignore::agent_runtime.ParameterWarning")

URL = Document.from_bytes(TIDE_PDF).url
DATA = URL.partition(",")[2]
PDFS = {
    "chat": {"type": "file", "file": {"filename": "a.pdf", "file_data": URL}},
    "responses": {"type": "input_file", "filename": "a.pdf", "file_data": URL},
    "messages": {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": DATA},
    },
}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
REFUSALS = {"chat": "content_filter", "responses": "content_filter", "messages": "refusal"}
CALL = ("call_1", "get_weather", '{"city": "Oslo"}')
COMMENTARY = text_item("Let me see.", phase="commentary")
ANSWER = text_item('{"city": "Oslo"}', id="msg_2", phase="final_answer")


def sent(server):
    return json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("back_end", PATHS)
async def test_a_pdf_reaches_a_model_that_takes_one_in_its_own_form(server, back_end):
    server.replies = [says(back_end, "Noon.")]
    async with serving(model_at(server, back_end, profile={"max_pdf_bytes": 10**6})) as gateway:
        for client, part in [*PDFS.items(), ("chat", PDFS["responses"])]:
            assert (await gateway.ask(client, [user([part])])).status == 200
            assert f'"type": "{PDFS[back_end]["type"]}"' in sent(server)
            assert DATA in sent(server)


@pytest.mark.slow
async def test_a_pdf_is_read_for_other_models_and_what_is_lost_is_named(server):
    server.replies = [says("chat", "Noon.")]
    cited = PDFS["messages"] | {"citations": {"enabled": True}}
    in_system = [{"role": "developer", "content": [PDFS["responses"]]}, user("When?")]
    async with serving(model_at(server)) as gateway:
        await gateway.ask("messages", [user([PDFS["messages"]])])
        uncited = await gateway.ask("messages", [user([cited])])
        refused = await gateway.ask("responses", in_system)
    assert "High tide is at noon." in sent(server)
    assert "citations" in uncited.json["error"]["message"]
    assert "a PDF in a system message" in refused.json["error"]["message"]


async def test_the_older_field_for_a_schema_is_translated(server):
    server.replies = [says("chat", "{}")]
    async with serving(model_at(server)) as gateway:
        await gateway.ask("messages", output_format=FORMAT)
    assert server.requests[0].body["response_format"]["json_schema"]["schema"] == SCHEMA


@pytest.mark.parametrize(("client", "back_end"), PAIRS)
async def test_no_client_gets_a_finished_call_of_a_refused_reply(
    server, client, back_end, tmp_path
):
    server.replies = [says(back_end, "Well.", calls=[CALL], stop=REFUSALS[back_end])]
    async with serving(model_at(server, back_end), record=tmp_path) as gateway:
        whole = await gateway.ask(client, tools=TOOLS[client])
        streamed = await gateway.ask(client, tools=TOOLS[client], stream=True)
    assert b"call_1" not in whole.data
    for answer in (whole, streamed):
        assert f'"{REFUSALS[client]}"'.encode() in answer.data
    events = streamed.events
    if client == "chat":
        assert b'\\"}' not in streamed.data
    elif client == "messages":
        assert {"type": "content_block_stop", "index": 1} not in events
    else:
        done = [event["item"] for event in events if event["type"].endswith("item.done")]
        assert [item["type"] for item in done + events[-1]["response"]["output"]] == ["message"] * 2
    for episode in Run(tmp_path):
        reply = episode.messages[-1]
        assert (episode.status, reply.tool_calls) == ("limit", ())
        assert [call.name for call in reply.turn.refused_calls] == ["get_weather"]


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_commentary_is_not_taken_for_the_answer(server, client):
    server.replies = [served(responses_reply(True, [COMMENTARY, ANSWER]))]
    async with serving(model_at(server, "responses")) as gateway:
        with pytest.warns(ParameterWarning, match="commentary"):
            whole = await gateway.ask(client)
        typed = await gateway.ask(client, stream=True, response_format=FORMAT)
        streamed = await gateway.ask(client, stream=True)
        earlier = {"role": "assistant", "content": whole.message.text}
        await gateway.ask(client, [user("Hi"), earlier, user("And?")])
        assert server.requests[-1].body["input"][1:3] == [COMMENTARY, ANSWER]

        server.replies = [served(responses_reply(True, [COMMENTARY]))]
        unfinished = await gateway.ask(client)
    assert whole.message.text == typed.message.text == '{"city": "Oslo"}'
    assert streamed.message.text == 'Let me see.\n\n{"city": "Oslo"}'
    assert unfinished.message.text == "Let me see."
    assert {"chat": b'"length"', "messages": b'"pause_turn"'}[client] in unfinished.data


async def test_phases_pass_between_equals_and_are_left_out_for_others(server):
    server.replies = [served(responses_reply(True, [COMMENTARY])), says("chat", "Yes.")]
    models = {name: model_at(server, name) for name in ("responses", "chat")}
    async with serving(models) as gateway:
        answer = await gateway.ask("responses", model="responses")
        await gateway.ask("responses", [user("Other"), COMMENTARY, user("And?")], model="chat")
    assert "phase" not in sent(server)
    assert (answer.json["status"], answer.json["output"]) == ("completed", [COMMENTARY])


async def test_a_providers_own_calls_are_recorded_and_named_where_they_cannot_pass(
    server, tmp_path
):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    blocks = [search, {"type": "text", "text": "Noon."}]
    server.replies = [served(messages_reply(True, blocks))]
    options = {"api_key": "key", "provider_tools": ["web_search"]}
    model = model_at(server, "messages", "anthropic:claude-opus-5", **options)
    async with serving(model, record=tmp_path) as gateway:
        with pytest.warns(ParameterWarning, match="the provider's own tools"):
            assert (await gateway.ask("chat")).message.text == "Noon."
        assert (await gateway.ask("messages")).json["content"] == blocks
    for episode in Run(tmp_path):
        assert [call.name for call in episode.messages[-1].turn.provider_calls] == ["web_search"]


@pytest.mark.slow
async def test_a_model_that_is_sent_token_ids(tmp_path):
    vocabulary = Vocabulary(tokenizer_folder(tmp_path, "qwen3_6"))
    call = "<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>"
    texts = [f"Look.\n</think>\n\n<tool_call>\n{call}\n</tool_call>", "Done.\n</think>\n\nMild."]
    policy = Policy(vocabulary, [f"{text}<|im_end|>" for text in texts])
    history = [user([PDFS["messages"]]), {"role": "system", "content": "Be brief."}]
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    model = FunctionModel(policy, tokenizer=vocabulary.folder)
    async with serving(model, record=tmp_path / "run") as gateway:
        first = (await gateway.ask("messages", history, tools=TOOLS["messages"])).json["content"]
        result = {"type": "tool_result", "tool_use_id": first[-1]["id"], "content": "12 C"}
        history += [{"role": "assistant", "content": first}, user([result])]
        second = await gateway.ask("messages", history, tools=TOOLS["messages"], stream=True)
        typed = await gateway.ask("chat", response_format=FORMAT)
        shown = await gateway.ask("messages", [user([image])])
    assert (first[-1]["input"], second.message.text.strip()) == ({"city": "Oslo"}, "Mild.")
    prompt = vocabulary.decode(policy.prompts[0])
    assert "High tide is at noon." in prompt
    assert "<|im_start|>user\nBe brief." in prompt
    assert "takes no output format" in typed.json["error"]["message"]
    assert "cannot carry images" in shown.json["error"]["message"]
    [episode] = Run(tmp_path / "run")
    tokens = [message.turn.tokens for message in episode.messages if message.turn]
    assert [list(each.prompt_ids) for each in tokens] == policy.prompts
    assert [list(each.output_ids) for each in tokens] == policy.samples
