"""TRL's own GRPOTrainer takes a step on our rollouts."""

import runpy
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM
from trl import GRPOConfig

from agent_runtime import Agent, FunctionModel, UsageError
from agent_runtime.training import collect_rollouts
from tests.support.paths import ROOT
from tests.support.trainer_tasks import (
    PLAYS,
    Player,
    code_in_trainers_page,
    make_agent,
    trained_text,
)


def trainer_for(vocabulary, folder, *plays):
    policy = FunctionModel(Player(vocabulary, plays), tokenizer=vocabulary.folder)
    settings = GRPOConfig(
        output_dir=folder,
        max_steps=1,
        num_generations=len(plays),
        per_device_train_batch_size=len(plays),
        scale_rewards="none",
        learning_rate=0.01,
        logging_steps=1,
        bf16=False,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
    )
    rows = [{"prompt": [{"role": "user", "content": "Add."}], "total": 3}]
    docs = {}
    exec(code_in_trainers_page("py")[0], docs)
    trainer = docs["make_trainer"](str(vocabulary.folder), settings, make_agent(policy), rows)
    trainer.compute_loss = Mock(wraps=trainer.compute_loss)
    return trainer


def test_a_failed_rollout_is_outside_the_baseline_and_an_empty_one_inside(vocabulary, tmp_path):
    trainer = trainer_for(vocabulary, tmp_path, "right", "failed", "empty", "wrong")
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    _, batch = trainer.compute_loss.call_args.args
    masks = batch["completion_mask"] * batch["tool_mask"]
    rows = zip(batch["completion_ids"], masks, batch["advantages"].tolist(), strict=True)
    advantages = {trained_text(vocabulary, ids, mask): value for ids, mask, value in rows}
    right = PLAYS["right"] + "3<|im_end|>"
    wanted = {right: 2 / 3, "": 0, PLAYS["empty"]: -1 / 3, PLAYS["wrong"]: -1 / 3}
    assert advantages == pytest.approx(wanted)
    assert trainer.state.log_history[0]["rollouts/failed"] == 0.25
    assert trainer.model.lm_head.weight.isfinite().all()
    assert not torch.equal(before, trainer.model.lm_head.weight)


def test_a_group_that_failed_whole_changes_no_weight(vocabulary, tmp_path):
    trainer = trainer_for(vocabulary, tmp_path, "failed", "failed")
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    assert torch.equal(before, trainer.model.lm_head.weight)


def test_an_episode_of_several_sequences_stops_the_training(vocabulary, tmp_path):
    with pytest.raises(UsageError, match="2 sequences"):
        trainer_for(vocabulary, tmp_path, "right", "split").train()


async def test_the_examples_sampler_gives_the_logprobs_of_one_forward_pass(vocabulary):
    network = AutoModelForCausalLM.from_pretrained(vocabulary.folder)
    for weights in network.parameters():  # large enough for a wrong position to show
        torch.nn.init.normal_(weights, std=0.5)
    sampler = runpy.run_path(str(ROOT / "examples/grpo/sampler.py"))["Sampler"](network)
    policy = FunctionModel(sampler, tokenizer=vocabulary.folder, temperature=0.7, max_tokens=9)
    tasks = [{"prompt": "Go on. " * n, "script": {"user": ["More."]}} for n in (1, 4, 9)]
    for rollout in await collect_rollouts(Agent(policy), tasks * 2, rollouts=2, concurrency=5):
        [sequence] = rollout.sequences
        ids = torch.tensor(sequence.prompt_ids + sequence.response_ids)
        start = len(sequence.prompt_ids)
        logits = network(ids[None]).logits[0, start - 1 : -1]
        found = (logits / 0.7).log_softmax(-1).gather(1, ids[start:, None])[:, 0]
        found = found * torch.tensor(sequence.response_mask)
        assert found.tolist() == pytest.approx(sequence.response_logprobs, abs=1e-3)
