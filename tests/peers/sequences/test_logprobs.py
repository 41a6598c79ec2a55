"""One forward pass over a sequence gives the logprobs that were sampled turn by turn."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from agent_runtime import Agent, FunctionModel, Model
from agent_runtime.training import collect_rollouts
from tests.real.conftest import QUICK, llama_server, weights
from tests.support.policies import Vocabulary, add, masked_in

# A model this small calls no tool by itself. The emoji takes several ids.
ONE_CALL = r"""
root ::= [a-z ]{3,12} "😀\n<tool_call>\n{\"name\": \"add\", \"arguments\": " pair "}\n</tool_call>"
pair ::= "{\"a\": " [1-9] ", \"b\": " [1-9] "}"
"""


def differences(network, sequence, temperature=1.0):
    ids = torch.tensor([sequence.prompt_ids + sequence.response_ids])
    with torch.no_grad():
        logits = network(ids).logits[0, len(sequence.prompt_ids) - 1 : -1]
    chosen = torch.tensor(sequence.response_ids)[:, None]
    found = (logits / temperature).log_softmax(-1).gather(1, chosen)[:, 0]
    return masked_in(sequence, (found - torch.tensor(sequence.response_logprobs)).abs().tolist())


def report(name, rollouts, found, capsys):
    vocabulary = Vocabulary(weights(QUICK))
    turns = [turn.output_ids for each in rollouts for turn in each.episode.token_ids()]
    odd = sum(list(ids) != vocabulary.encode(vocabulary.decode(ids)) for ids in turns)
    with capsys.disabled():
        print(
            f"\n{name}: {len(found)} ids in {len(turns)} turns ({odd} not as the tokenizer would "
            f"split them); largest difference {max(found):.2g}, mean {sum(found) / len(found):.2g}"
        )


async def test_a_transformers_model_as_the_function(capsys):
    network = AutoModelForCausalLM.from_pretrained(weights(QUICK), dtype=torch.float32)
    torch.manual_seed(0)

    def generate(ids, params):
        output = network.generate(
            torch.tensor([ids]),
            do_sample=True,
            top_k=0,
            temperature=params["temperature"],
            max_new_tokens=params["max_tokens"],
            eos_token_id=params["stop_token_ids"],
            output_scores=True,
            return_dict_in_generate=True,
        )
        logprobs = network.compute_transition_scores(
            output.sequences, output.scores, normalize_logits=True
        )
        return output.sequences[0, len(ids) :], logprobs[0], "stop"

    model = FunctionModel(generate, tokenizer=weights(QUICK), temperature=0.7, max_tokens=60)
    task = {"prompt": "Say hi.", "script": {"user": ["Say yes.", "Say no.", "Say bye."]}}
    rollouts = await collect_rollouts(Agent(model), [task], rollouts=3)
    assert [len(rollout.sequences) for rollout in rollouts] == [1] * 3
    assert max(rollout.episode.turns for rollout in rollouts) == 4
    found = [gap for each in rollouts for gap in differences(network, each.sequences[0], 0.7)]
    report("transformers", rollouts, found, capsys)
    assert max(found) < 1e-3


@pytest.fixture
def llama_cpp(tmp_path):
    """In full precision, since rounding would hide a small mistake."""
    options = ("-c", "1024", "-np", "1", "-ctk", "f32", "-ctv", "f32", "-fa", "off")
    with llama_server(QUICK, tmp_path / "log", *options, precision="F32") as url:
        yield url


async def test_llama_cpp(llama_cpp, capsys):
    model = Model(
        "llamacpp:m",
        base_url=llama_cpp,
        tokenizer=weights(QUICK),
        temperature=0.7,
        seed=1,
        extra_body={"grammar": ONE_CALL},
    )
    agent = Agent(model, tools=[add], max_turns=4)
    rollouts = await collect_rollouts(agent, [{"prompt": "Add."}], rollouts=2, concurrency=1)
    assert [len(rollout.sequences) for rollout in rollouts] == [1] * 2
    results = [m for each in rollouts for m in each.episode.messages if m.role == "tool"]
    assert len(results) == 8 and not any(result.is_error for result in results)

    network = AutoModelForCausalLM.from_pretrained(weights(QUICK), dtype=torch.float32)
    found = [gap for each in rollouts for gap in differences(network, each.sequences[0])]
    report("llama.cpp", rollouts, found, capsys)
    assert max(found) < 0.01
