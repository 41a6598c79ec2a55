"""An agent as the rollout loop of TRL's AsyncGRPOTrainer. Importing this needs TRL."""

import dataclasses
import logging
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

from trl.trainer import async_grpo_trainer as trl

from agent_runtime.agent.agent import Agent
from agent_runtime.errors import ContextOverflowError, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.training.adapters.common import (
    check_options,
    check_scored,
    policy_of,
    why_left_out,
)
from agent_runtime.training.adapters.trl import unpack_task
from agent_runtime.training.rollouts import collect_rollouts
from agent_runtime.training.sequences import TokenSequence

__all__ = ["AgentRolloutLoop"]

log = logging.getLogger(__name__)

_turns: ContextVar[list[Any]] = ContextVar("turns")  # what TRL has sampled for this rollout


class AgentRolloutLoop(trl.AsyncRolloutLoop):  # type: ignore[misc]
    """An agent as the rollout loop of TRL's `AsyncGRPOTrainer`.

    Subclass it with a `make_agent`, and set your class as the trainer's `loop_cls`. What the server
    reports for score centering, `top_p` and `top_k` is passed on with each sampled id.
    """

    options: ClassVar[Mapping[str, Any]] = {}
    """Keywords for `collect_rollouts`, such as `score` and `reward`."""
    model_options: ClassVar[Mapping[str, Any]] = {}
    """Keywords for the policy's `FunctionModel`, such as `dialect`."""

    def make_agent(self, policy: Model) -> Agent:
        """Override this to return your agent, with `policy` as its model.

        `policy` samples through the trainer, with the trainer's tokenizer, chat template and
        sampling settings. A task's own sampling parameters do not apply.
        """
        raise NotImplementedError("define make_agent(self, policy) in your subclass")

    async def setup(self) -> None:
        """Internal. TRL calls this once, in the loop's process."""
        check_options(self.options)
        if self.reward_funcs or self.tools or self.environment_factories:
            raise UsageError(
                "give the trainer no reward_funcs, tools or environment_factory: those are the "
                "agent's, and a reward function would also score failed rollouts"
            )
        self._window = await self._servers_window()
        limits = {
            "max_tokens": self.config.max_completion_length,
            "max_sequence_tokens": self.config.token_budget or self._window,  # TRL drops the longer
        }
        options = limits | dict(self.model_options)
        policy = policy_of(self._sample, self.tokenizer, self.chat_template_kwargs, **options)
        self._agent = self.make_agent(policy)

    async def _servers_window(self) -> int:
        async with self.session.get(f"{self.vllm_server_url}/v1/models") as response:
            response.raise_for_status()
            models = (await response.json())["data"]
        return max(int(model["max_model_len"] or 0) for model in models)

    async def _sample(self, ids: list[int], params: Json) -> tuple[list[int], list[float], str]:
        # The server would refuse. That would fail the long episodes, and keep them from a reward.
        if len(ids) + self.config.max_completion_length > self._window:
            raise ContextOverflowError(
                f"{len(ids)} tokens and max_completion_length exceed the window of {self._window}"
            )
        turn = await self.generate_one_turn(ids)
        sampled = turn.output_ids[: params["max_tokens"]]  # TRL has asked with limits of its own
        stop = "length" if len(turn.output_ids) >= self.config.max_completion_length else "abort"
        stop_ids = {*params["stop_token_ids"], *self.eos_token_ids}
        if ends := [end for end, token in enumerate(sampled, start=1) if token in stop_ids]:
            sampled, stop = sampled[: ends[0]], "stop"
        _turns.get().append(dataclasses.replace(turn, output_ids=sampled))
        return sampled, turn.output_log_probs[: len(sampled)], stop

    async def generate_one(self, prompt: Any, tools: list[Any], group_id: int = 0) -> Any:
        """Internal. TRL calls this for each rollout."""
        _turns.set([])
        [rollout] = await collect_rollouts(self._agent, [unpack_task(prompt)], **self.options)
        check_scored(rollout)
        if rollout.error:  # without turns and a reward, it is neither trained nor in the baseline
            log.warning(why_left_out(rollout))
        turns = [_as_one_turn(sequence, _turns.get()) for sequence in rollout.sequences]
        messages = rollout.episode.messages
        return trl.Rollout(
            completion=[{"role": "assistant", "content": rollout.episode.answer or ""}],
            completion_ids=[token for turn in turns for token in turn.output_ids],
            turns=turns,
            tool_call_count=sum(len(message.tool_calls) for message in messages),
            tool_failure_count=sum(message.is_error for message in messages),
            reward=rollout.reward,
        )


def _as_one_turn(sequence: TokenSequence, turns: list[Any]) -> Any:
    """With the other ids that the sampler weighed, for TRL's score centering, top_p and top_k.

    Not all `turns` are this sequence's: some are another's, or a simulated user's.
    """
    ids = sequence.prompt_ids + sequence.response_ids
    likeliest: list[dict[int, float]] = [{} for _ in sequence.response_ids]
    candidates: list[list[int]] = [[] for _ in sequence.response_ids]
    for turn in turns:
        start = len(turn.prompt_ids) - len(sequence.prompt_ids)
        whole = turn.prompt_ids + turn.output_ids
        if start < 0 or ids[: len(whole)] != whole:
            continue
        count = len(turn.output_ids)
        if turn.output_sampler_logprobs:
            likeliest[start : start + count] = turn.output_sampler_logprobs[:count]
        if turn.output_sampling_mask:
            candidates[start : start + count] = turn.output_sampling_mask[:count]
    return trl.TurnRecord(
        sequence.prompt_ids,
        sequence.response_ids,
        sequence.response_logprobs,
        sequence.response_mask,
        output_sampling_mask=candidates,
        output_sampler_logprobs=likeliest,
    )
