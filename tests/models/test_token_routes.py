"""Ids over HTTP, in each server's own form."""

import json

import pytest

from agent_runtime import Agent, BatchStopped, Model, TextDelta, UsageError, run_batch
from agent_runtime.training import collect_rollouts
from tests.support.command import command, lines
from tests.support.fake_server import FakeServer, Raw, chat, refusal
from tests.support.policies import Vocabulary, add, hermes_call, masked_in, tokenizer_folder

CALL = hermes_call(a=1, b=2)
ANSWER = "3<|im_end|>"


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Vocabulary(tokenizer_folder(tmp_path_factory.mktemp("model")))


def vllm(ids, finish="stop", version="1", text=""):
    choice = {
        "text": text,
        "token_ids": ids,
        "logprobs": {"token_logprobs": [-0.5] * len(ids)},
        "finish_reason": finish,
        "weight_versions": [{"version": version, "start": 0, "end": len(ids)}],
    }
    return {"choices": [choice]}


def sglang(ids, finish="stop", version="1"):
    about = {
        "output_token_logprobs": [[-0.5, id, None] for id in ids],
        "finish_reason": {"type": finish},
        "weight_version": version,
    }
    return {"text": "", "output_ids": ids, "meta_info": about}


def llamacpp(ids):
    entries = [{"id": id, "logprob": -0.5} for id in ids]
    return {"content": "", "tokens": ids, "completion_probabilities": entries, "stop_type": "eos"}


def agent_at(server, vocabulary, name="vllm:m", **options):
    options.setdefault("base_url", server.url)
    return Agent(Model(name, tokenizer=vocabulary.folder, **options), tools=[add])


@pytest.mark.parametrize(
    ("reply", "path", "ids_key", "limit_key", "logprobs_from"),
    [
        (vllm, "/v1/completions", "prompt", "max_tokens", "before_temperature"),
        (sglang, "/generate", "input_ids", "max_new_tokens", "after_temperature"),
        (llamacpp, "/completion", "prompt", "n_predict", "before_temperature"),
    ],
)
async def test_each_route(server, vocabulary, reply, path, ids_key, limit_key, logprobs_from):
    call, answer = vocabulary.spell(CALL), vocabulary.spell(ANSWER)
    server.replies = [reply(call), reply(answer)]
    agent = agent_at(server, vocabulary, f"{reply.__name__}:m", reasoning="off", api_key="secret-1")
    [rollout] = await collect_rollouts(agent, [{"prompt": "Add."}])

    first, second = server.requests
    assert (first.path, first.headers["authorization"]) == (path, "Bearer secret-1")
    assert vocabulary.decode(first.body[ids_key]).endswith("<think>\n\n</think>\n\n")
    sampling = first.body.get("sampling_params", first.body)
    assert (sampling[limit_key], sampling["temperature"], sampling["top_p"]) == (4096, 1, 1)
    assert "chat_template_kwargs" not in json.dumps(first.body)
    [sequence] = rollout.sequences
    assert sequence.prompt_ids + sequence.response_ids == second.body[ids_key] + answer
    assert masked_in(sequence, sequence.response_ids) == call + answer
    assert sequence.logprobs_from == logprobs_from
    assert rollout.episode.usage.output_tokens == len(call + answer)


@pytest.mark.parametrize("reply", [vllm, sglang])
async def test_a_weight_update_in_mid_reply_loses_no_id(server, vocabulary, reply, quick_retries):
    before, after = vocabulary.spell("12"), vocabulary.spell(ANSWER)
    paused = refusal(503, "paused")
    server.replies = [reply(before, "abort"), paused, Raw([b"{", None]), reply(after, version="2")]
    episode = await agent_at(server, vocabulary, f"{reply.__name__}:m").run("Add.")
    assert episode.answer == "123"
    first, *later = (seen.body.get("prompt") or seen.body["input_ids"] for seen in server.requests)
    assert later == [first + before] * 3
    spans = episode.messages[-1].turn.weight_versions
    assert [(s.version, s.start, s.end) for s in spans] == [("1", 0, 2), ("2", 2, 4)]


async def test_a_replica_that_fails_is_left_for_another(vocabulary, quick_retries):
    with FakeServer(refusal(500)) as bad, FakeServer(vllm(vocabulary.spell(ANSWER))) as good:
        agent = agent_at(good, vocabulary, base_url=[bad.url, good.url])
        found = await collect_rollouts(agent, [{"prompt": "Add."}], rollouts=4)
    assert bad.requests
    assert [rollout.episode.answer for rollout in found] == ["3"] * 4
    assert len({seen.body["seed"] for seen in good.requests}) > 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"choices": [{"text": "3", "finish_reason": "stop"}]}, "returned no token ids"),
        (vllm([40, 41], text="Hello there"), "it is not this model's"),
    ],
)
async def test_ids_that_cannot_be_right_stop_the_batch(server, vocabulary, tmp_path, reply, cause):
    server.replies = [reply]
    tasks = [{"prompt": str(number)} for number in range(9)]
    with pytest.raises(BatchStopped, match=cause):
        await run_batch(agent_at(server, vocabulary), tasks, out=tmp_path, concurrency=1)
    assert len(server.requests) == 1


async def test_recording_tokens_stops_where_there_are_none(server, tmp_path):
    server.replies = [chat("3")]
    model = Model("m", base_url=server.url, record_tokens=True)
    with pytest.raises(BatchStopped, match="no token ids"), pytest.warns(match="token ids"):
        await run_batch(model, [{"prompt": "a"}, {"prompt": "b"}], out=tmp_path, concurrency=1)
    assert len(server.requests) == 1


async def test_an_empty_reply_with_ids_is_not_asked_for_again(server):
    reply = chat("") | {"prompt_token_ids": [1]}
    reply["choices"][0] |= {"token_ids": [7], "logprobs": {"content": [{"logprob": -0.5}]}}
    server.replies = [reply]
    turn = (await Model("m", base_url=server.url, record_tokens=True).generate("Hi")).turn
    assert (turn.tokens.output_ids, len(server.requests)) == ((7,), 1)


async def test_the_space_before_a_call_is_not_sent_back(server):
    server.replies = [chat("Checking.\n", [("add", {"a": 1, "b": 2})]), chat("3")]
    await Agent(Model("m", base_url=server.url), tools=[add]).run("Add.")
    assert server.requests[1].body["messages"][1]["content"] == "Checking."


async def test_a_stop_text_is_not_part_of_the_answer_or_its_preview(server, vocabulary):
    server.replies = [vllm(vocabulary.spell("3 END"))]
    events = [event async for event in agent_at(server, vocabulary, stop=" END").stream("Add.")]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "3"
    assert events[-1].episode.answer == "3"


def test_a_prepared_request_shows_the_ids_and_no_key(server, vocabulary):
    model = agent_at(server, vocabulary, "sglang:m", api_key="secret-12345").model
    prepared = model.prepare("Hi")
    assert vocabulary.decode(prepared.body["input_ids"]).startswith("<|im_start|>user\nHi")
    assert prepared.url.endswith("/generate") and "secret" not in repr(prepared)


def test_options_that_do_not_fit_are_refused(vocabulary, tmp_path):
    with pytest.raises(UsageError, match="needs protocol completions"):
        Model("vllm:m", tokenizer=vocabulary.folder, protocol="chat")
    with pytest.raises(UsageError, match="needs a tokenizer"):
        Model("vllm:m", max_sequence_tokens=9)
    with pytest.raises(UsageError, match=r"cannot read the tokenizer\.json"):
        Model("vllm:m", tokenizer=tmp_path)


@pytest.mark.slow
def test_the_command_with_workers(server, vocabulary, tmp_path):
    call = hermes_call("calculator", expression="1 + 2")

    def answer(body):
        has_result = "<tool_response>" in vocabulary.decode(body["prompt"])
        return vllm(vocabulary.spell(ANSWER if has_result else call))

    server.replies = [answer]
    (tmp_path / "tasks.jsonl").write_text('{"prompt": "Add.", "target": 3}\n')
    flags = "--model m --protocol completions --tools calculator --score numeric --workers 1"
    where = ["--base-url", server.url, "--tokenizer", vocabulary.folder]
    done = command("batch", "tasks.jsonl", "--out", "run", *flags.split(), *where, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [row] = lines(command("export", "run", "--format", "rl", cwd=tmp_path).stdout)
    assert (row["reward"], sum(row["response_mask"])) == (1, len(vocabulary.spell(call + ANSWER)))


async def test_logprobs_that_llama_cpp_leaves_out_are_asked_for(server, vocabulary):
    ids = vocabulary.spell("a\u2000<|im_end|>")  # its last two bytes are the same token
    reply = llamacpp(ids)
    del reply["completion_probabilities"][1:3]

    def listing(body):
        place = len(body["prompt"]) - len(server.requests[0].body["prompt"])
        listed = [{"id": ids[place], "logprob": -place}] if body["n_probs"] > 64 else []
        return {"completion_probabilities": [{"top_logprobs": listed}]}

    server.replies = [reply, listing]
    message = await agent_at(server, vocabulary, "llamacpp:m").model.generate("Hi")
    assert message.turn.tokens.logprobs == (-0.5, -1, -2, -3, -0.5)
