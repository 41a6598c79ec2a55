"""What needs no trainer. The trainers' own classes are in tests/peers."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from agent_runtime import Agent, FunctionModel, UsageError
from agent_runtime.training import collect_rollouts_sync
from agent_runtime.training.adapters.common import policy_of
from agent_runtime.training.adapters.trl import AgentRollouts, episode_reward, pack_task
from tests.support.fake_server import chat
from tests.support.policies import Vocabulary, tokenizer_folder
from tests.support.trainer_tasks import (
    PLAYS,
    Player,
    Sums,
    code_in_trainers_page,
    make_agent,
    trained_text,
)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Vocabulary(tokenizer_folder(tmp_path_factory.mktemp("model"), "qwen2_5"))


def trainer(**changes):
    usual = {"tools": [], "reward_funcs": [episode_reward], "temperature": 1, "eos_token_ids": [7]}
    return SimpleNamespace(**usual | changes)


def prompt(**task):
    return pack_task({"prompt": "Add.", "total": 3} | task)["prompt"]


def rollout_func(vocabulary, *plays, make=make_agent):
    policy = FunctionModel(Player(vocabulary, plays), tokenizer=vocabulary.folder)
    return AgentRollouts(make(policy), concurrency=1)


def test_each_prompt_gets_its_own_task_however_the_groups_were_cut(vocabulary):
    totals = [3, 4, 4, 5, 5, 3, 3, 6]  # with one text, and only 4 is answered
    prompts = [prompt(total=total) for total in totals]
    found = rollout_func(vocabulary, "wrong")(prompts, trainer())
    assert found["episode_rewards"] == [total == 4 for total in totals]


def test_a_failed_rollout_keeps_its_place_and_an_empty_one_is_trained(vocabulary, caplog):
    found = rollout_func(vocabulary, "right", "failed", "empty")([prompt(id="t")] * 3, trainer())
    assert found["episode_rewards"] == [1, None, 0]
    pairs = zip(found["completion_ids"], found["env_mask"], strict=True)
    trained = [trained_text(vocabulary, ids, mask) for ids, mask in pairs]
    assert trained == [PLAYS["right"] + "3<|im_end|>", "", "<|im_end|>"]
    assert "task 't' is left out" in caplog.text and "the grader is broken" in caplog.text


@pytest.mark.parametrize(
    ("play", "changes", "cause"),
    [
        ("split", {}, "2 sequences"),
        ("right", {"temperature": 0.7}, "at 0.7"),
        ("right", {"tools": [len]}, "ignores the mask"),
        ("right", {"reward_funcs": [episode_reward, len]}, "episode_reward alone"),
    ],
)
def test_what_the_trainer_would_get_wrong_is_refused(vocabulary, play, changes, cause):
    with pytest.raises(UsageError, match=cause):
        rollout_func(vocabulary, play)([prompt()], trainer(**changes))


@pytest.mark.parametrize("bare", ["Add.", '{"prompt": "Add."}', [{"role": "user", "content": "A"}]])
def test_a_prompt_without_its_task_is_refused(vocabulary, bare):
    with pytest.raises(UsageError, match="pack_task"):
        rollout_func(vocabulary, "right")([bare], trainer())


def test_rollouts_without_a_reward_or_with_a_folder_are_refused(vocabulary):
    with pytest.raises(UsageError, match="nothing scores"):
        rollout_func(vocabulary, "wrong", make=Agent)([prompt()], trainer())
    with pytest.raises(UsageError, match="out="):
        AgentRollouts(None, out="runs/step")


def test_the_policy_has_the_template_and_the_variables_that_the_trainer_was_given(vocabulary):
    template = (
        "{{ motto }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    tokenizer = SimpleNamespace(name_or_path=str(vocabulary.folder), chat_template=template)
    policy = policy_of(Player(vocabulary, ["wrong"]), tokenizer, {"motto": "Be brief."})
    [rollout] = collect_rollouts_sync(Agent(policy), ["Add."])
    shown = vocabulary.decode(rollout.sequences[0].prompt_ids)
    assert shown == "Be brief.<|im_start|>user\nAdd.<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def recipes():
    namespace = {}
    for code in code_in_trainers_page("python"):
        exec(code, namespace)
    return SimpleNamespace(**namespace)


async def test_the_recipe_for_slime(recipes, server, vocabulary):
    ids = vocabulary.spell("3<|im_end|>")
    about = {"output_token_logprobs": [[-0.5, id] for id in ids], "finish_reason": {"type": "stop"}}
    server.replies = [{"text": "3", "output_ids": ids, "meta_info": about}]
    router = urlsplit(server.url)
    args = SimpleNamespace(
        sglang_router_ip=router.hostname,
        sglang_router_port=router.port,
        hf_checkpoint=str(vocabulary.folder),
    )
    statuses = SimpleNamespace(COMPLETED="completed", TRUNCATED="truncated")
    sample = SimpleNamespace(prompt="Add.", label="3", metadata={}, Status=statuses)
    await recipes.generate(args, sample, {"temperature": 0.7, "max_new_tokens": 9})
    [request] = server.requests
    assert (request.path, request.body["sampling_params"]["temperature"]) == ("/generate", 0.7)
    assert sample.tokens == request.body["input_ids"] + ids
    assert (sample.loss_mask, sample.rollout_log_probs) == ([1, 1], [-0.5, -0.5])
    assert (sample.response_length, sample.reward, sample.status) == (2, 1, "completed")


@pytest.mark.parametrize(("reply", "reward"), [("3", 1), ("", 0)])
async def test_the_recipe_for_an_address_draws_nothing_twice(recipes, server, reply, reward):
    server.replies = [chat(reply), chat("3")]
    task = {"prompt": "Add.", "total": 3}
    found = await recipes.Workflow(Sums).run(task, base_url=server.url, api_key="key")
    assert (found, len(server.requests)) == (reward, 1)
