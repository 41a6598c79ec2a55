"""An agent as the `rollout_func` of TRL's GRPOTrainer."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from agent_runtime.agent.agent import Agent
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.training.adapters.common import (
    WHOLE_TASK,
    check_options,
    check_scored,
    why_left_out,
)
from agent_runtime.training.rollouts import Rollout, collect_rollouts_sync

__all__ = ["AgentRollouts", "episode_reward", "pack_task"]

log = logging.getLogger(__name__)  # the trainer's log, which shows warnings without being set up


class _Packed(msgspec.Struct):
    agent_runtime_task: Json


def pack_task(row: Mapping[str, Any]) -> dict[str, str]:
    """Packs a row of a data set into its `prompt`. Give TRL `dataset.map(pack_task)`.

    TRL shows a rollout only the prompt, so the prompt must hold the whole task. The row is a task,
    or a row of `export --format trl-tasks`.
    """
    task = msgspec.json.decode(row[WHOLE_TASK]) if row.get(WHOLE_TASK) else dict(row)
    return {"prompt": msgspec.json.encode(_Packed(task)).decode()}


def unpack_task(prompt: Any) -> Json:
    try:
        return msgspec.json.decode(prompt, type=_Packed).agent_runtime_task
    except (TypeError, msgspec.DecodeError):
        raise UsageError(
            f"the prompt {prompt!r:.60} holds no task: give the trainer dataset.map(pack_task)"
        ) from None


def episode_reward(
    episode_rewards: list[float | None], log_metric: Callable[[str, float], None], **_: Any
) -> list[float | None]:
    """The only reward function to give `GRPOTrainer`, which calls it with these arguments.

    It passes on each episode's reward, and None for a failed rollout, which keeps that rollout out
    of its group's baseline. It logs the share of those as `rollouts/failed`.
    """
    log_metric("rollouts/failed", episode_rewards.count(None) / len(episode_rewards))
    return episode_rewards


class AgentRollouts:
    """An agent as the `rollout_func` of TRL's `GRPOTrainer`.

    The agent's model must sample from the weights that are being trained, at the trainer's
    temperature. `options` go to `collect_rollouts`, such as `score` and `reward`.
    """

    def __init__(self, agent: Agent, **options: Any) -> None:
        check_options(options)
        self._agent = agent
        self._options = options

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        if trainer.tools:
            raise UsageError("give the tools to the agent: a trainer with tools ignores the mask")
        if trainer.reward_funcs != [episode_reward]:
            raise UsageError(
                "reward_funcs must be episode_reward alone, as another function would also score "
                "failed rollouts: move it into the environment's score, or into a scorer"
            )
        rows = [_row(rollout, trainer) for rollout in self._collect(prompts)]
        return {key: [row[key] for row in rows] for key in rows[0]}

    def _collect(self, prompts: list[Any]) -> list[Rollout]:
        """One for each prompt, in order. A process may hold only a part of a group."""
        tasks = [unpack_task(prompt) for prompt in prompts]
        task_of = dict(zip(prompts, tasks, strict=True))
        sizes = Counter(prompts)
        groups = {}
        for size in sorted(set(sizes.values())):
            alike = [prompt for prompt in sizes if sizes[prompt] == size]
            rollouts = collect_rollouts_sync(
                self._agent, [task_of[prompt] for prompt in alike], rollouts=size, **self._options
            )
            for place, prompt in enumerate(alike):
                groups[prompt] = iter(rollouts[place * size : (place + 1) * size])
        return [next(groups[prompt]) for prompt in prompts]


def _row(rollout: Rollout, trainer: Any) -> Json:
    check_scored(rollout)
    if rollout.error:
        log.warning(why_left_out(rollout))
        filler = [trainer.eos_token_ids[0]]  # groups go by position, so its place must be kept
        return _columns(filler, filler, [0], [0.0], None)
    if len(rollout.sequences) > 1:
        raise UsageError(
            f"an episode has {len(rollout.sequences)} sequences, and GRPOTrainer takes one: use "
            "AsyncGRPOTrainer or verl, or an agent without summaries, views and sub-agents on a "
            "chat template that keeps earlier turns as they are"
        )
    only = rollout.sequences[0]
    if only.temperature != trainer.temperature:
        raise UsageError(
            f"the policy sampled at temperature {only.temperature}, and the trainer computes its "
            f"logprobs at {trainer.temperature}: give both the same"
        )
    return _columns(
        only.prompt_ids,
        only.response_ids,
        only.response_mask,
        only.response_logprobs,
        rollout.reward,
    )


def _columns(
    prompt: list[int], ids: list[int], mask: list[int], logprobs: list[float], reward: float | None
) -> Json:
    return {
        "prompt_ids": prompt,
        "completion_ids": ids,
        "env_mask": mask,
        "logprobs": logprobs,
        "episode_rewards": reward,
    }
