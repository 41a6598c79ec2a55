"""Raw completions through real chat templates, and recorded tokens and replies."""

import importlib.util
import json
from pathlib import Path

import pytest

from agent_runtime import Agent, Model, ParameterWarning, UsageError
from agent_runtime.models.variants import changed
from tests.conftest import needs_module
from tests.support.fake_server import Raw, chat, sse
from tests.support.wire import NOWHERE, TOOLS, reply, served, stream_of

HERMES = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
XML = (
    "<tool_call>\n<function=get_weather>\n"
    "<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
)
GLM = "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>"


def raw_model(template, url=NOWHERE, name="vllm:m", **options):
    needs_module("trl")
    path = (
        Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
        / f"{template}.jinja"
    )
    return Model(name, base_url=url, protocol="completions", chat_template=str(path), **options)


def completion(text):
    chunks = [{"choices": [{"text": text[n : n + 3]}]} for n in range(0, len(text), 3)]
    return served(
        stream_of(*chunks, {"choices": [{"text": "", "finish_reason": "stop"}]}, "[DONE]")
    )


@pytest.mark.parametrize(
    ("template", "dialect", "thought", "call"),
    [
        ("qwen2_5", "hermes", "", HERMES),
        ("qwen3", "hermes", "<think>\nHm.\n</think>\n\n", HERMES),
        ("qwen3_thinking_2507", "hermes", "Hm.\n</think>\n\n", HERMES),
        ("qwen3_5_think", "qwen_xml", "Hm.\n</think>\n\n", XML),
        ("glm4_7", "glm", "Hm.</think>", GLM),
        ("smollm2", "hermes", "", HERMES),
    ],
)
async def test_a_tool_round_trip(template, dialect, thought, call, server):
    server.replies = [completion(thought + call), completion(thought + "Mild.")]
    episode = await Agent(
        raw_model(template, server.url, dialect=dialect), tools=TOOLS, system="Be brief."
    ).run("Hi")
    assert (episode.answer, episode.messages[2].reasoning) == ("Mild.", "Hm." if thought else "")
    first, second = (seen.body["prompt"] for seen in server.requests)
    assert server.requests[0].path == "/v1/completions" and "tools" not in server.requests[0].body
    assert first.count("The forecast.") == first.count("Be brief.") == 1
    assert second.startswith(first + thought + call) and "Mild in Oslo." in second


async def test_a_reply_that_starts_in_reasoning_and_is_cut_is_all_reasoning(server):
    server.replies = [Raw([sse({"choices": [{"text": "Hm, so", "finish_reason": "length"}]})])]
    message = await raw_model("qwen3_thinking_2507", server.url).generate("Hi")
    assert (message.reasoning, message.text) == ("Hm, so", "")


def test_the_reasoning_switch_goes_to_the_template():
    body = raw_model("qwen3", reasoning="off").prepare("Hi").body
    assert body["prompt"].endswith("<think>\n\n</think>\n\n") and "chat_template_kwargs" not in body


@pytest.mark.parametrize(("name", "prompt"), [("vllm:m", "<s>Hi"), ("llamacpp:m", "Hi")])
def test_the_first_token_is_added_once(name, prompt, tmp_path):
    config = {"chat_template": "{{ bos_token }}{{ messages[0].content }}", "bos_token": "<s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    body = Model(name, protocol="completions", chat_template=str(tmp_path)).prepare("Hi").body
    assert (body["prompt"], body.get("add_special_tokens", True)) == (prompt, prompt == "Hi")


def test_tools_need_a_dialect():
    with pytest.raises(UsageError, match="give a dialect"):
        raw_model("qwen3").prepare("Hi", tools=TOOLS)


CALL = {
    "tool_calls": [{"index": 0, "id": "a", "function": {"name": "list_files", "arguments": "{}"}}]
}
# The third prompt departs from what came before, as when a template drops old reasoning.
TURNS = [
    ([1, 2, 3], [4, 5], CALL),
    ([1, 2, 3, 4, 5, 6], [7, 8], CALL),
    ([1, 2, 9], [10, 11], {"content": "Done."}),
]


def logprobs(ids):
    return {"content": [{"token": "t", "logprob": -id / 4} for id in ids]}


def as_vllm(prompt, output, message):
    chunks = [{"prompt_token_ids": prompt, "choices": [{"delta": {"role": "assistant"}}]}]
    for id, delta in zip(output, ({}, message), strict=True):
        chunks.append(
            {"choices": [{"delta": delta, "token_ids": [id], "logprobs": logprobs([id])}]}
        )
    return served(stream_of(*chunks, "[DONE]"))


def as_sglang(prompt, output, message):
    ids = {"prompt_token_ids": prompt, "response_token_ids": output, "logprobs": logprobs(output)}
    return {"choices": [{"message": message, "finish_reason": "stop", **ids}]}


@pytest.mark.parametrize(
    ("name", "shape", "streams"), [("vllm:m", as_vllm, True), ("sglang:m", as_sglang, False)]
)
async def test_recorded_tokens(name, shape, streams, server):
    server.replies = [shape(*turn) for turn in TURNS]
    episode = await Agent(Model(name, base_url=server.url, record_tokens=True), tools=TOOLS).run(
        "Hi"
    )
    body = server.requests[0].body
    assert (body["return_token_ids"], body["logprobs"], body.get("stream", False)) == (
        True,
        True,
        streams,
    )
    stored = [(m.turn.tokens.shared, m.turn.tokens.prompt_ids) for m in episode.messages if m.turn]
    assert stored == [(0, (1, 2, 3)), (5, (6,)), (2, (9,))]
    whole = [
        (list(t.prompt_ids), list(t.output_ids), list(t.logprobs)) for t in episode.token_ids()
    ]
    assert whole == [(prompt, output, [-id / 4 for id in output]) for prompt, output, _ in TURNS]


@pytest.mark.parametrize(("logprob", "kept"), [(-0.5, (-0.5,)), (None, None)])
async def test_recorded_tokens_of_a_completion(logprob, kept, server):
    ids = {"prompt_token_ids": [1], "token_ids": [2], "logprobs": {"token_logprobs": [logprob]}}
    server.replies = [{"choices": [{"text": "Hi.", "finish_reason": "stop", **ids}]}]
    tokens = (await raw_model("qwen3", server.url, record_tokens=True).generate("Hi")).turn.tokens
    assert (tokens.prompt_ids, tokens.output_ids, tokens.logprobs) == ((1,), (2,), kept)


async def test_llamacpp_is_asked_for_the_prompts_ids(server):
    first = chat("Hi.", usage=(2, 1))
    first["choices"][0]["logprobs"] = {"content": [{"id": 7, "logprob": -0.5}]}
    model = Model("llamacpp:m", base_url=server.url, record_tokens=True)
    server.replies = [first, {"prompt": "text"}, {"tokens": [1, 2]}]
    assert (await model.generate("Hi")).turn.tokens.prompt_ids == (1, 2)
    assert [seen.path for seen in server.requests[1:]] == ["/apply-template", "/tokenize"]

    server.replies = [
        first,
        {"prompt": "text"},
        {"tokens": [1, 2, 3]},
    ]  # not as many as were billed
    with pytest.warns(ParameterWarning, match="token ids are missing"):
        assert (await model.generate("Hi")).turn.tokens.prompt_ids is None


@pytest.mark.parametrize("stream", [False, True])
async def test_raw_replies_are_kept_on_request(stream, server):
    body = reply("chat", stream, text="Hi.")
    server.replies = [Raw([body[:30], 0.01, body[30:]])]
    model = Model("m", base_url=server.url)
    assert (await model.generate("Hi")).turn.raw_reply is None
    assert (await changed(model, record_raw=True).generate("Hi")).turn.raw_reply == body.decode()
