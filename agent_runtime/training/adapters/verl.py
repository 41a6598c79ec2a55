"""An agent as one of verl's agent loops. Importing this needs verl."""

import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

import msgspec
from verl.experimental.agent_loop import agent_loop as verl

from agent_runtime.agent.agent import Agent
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.training.adapters.common import (
    WHOLE_TASK,
    check_options,
    policy_of,
    why_left_out,
)
from agent_runtime.training.rollouts import collect_rollouts

__all__ = ["AgentLoop"]


class _Requests:
    """One rollout's requests to verl's servers."""

    def __init__(self, servers: Any, sampling_params: Json) -> None:
        self._servers = servers
        self._sampling_params = sampling_params | {"logprobs": True}
        self._id = uuid.uuid4().hex  # keeps them on one replica, which has their prefix
        self.steps: list[int] = []  # the training steps whose weights have sampled

    async def sample(self, ids: list[int], params: Json) -> tuple[list[int], list[float], str]:
        limits = {name: params[name] for name in ("max_tokens", "stop_token_ids")}
        output = await self._servers.generate(
            self._id, prompt_ids=ids, sampling_params=self._sampling_params | limits
        )
        steps = map(output.extra_fields.get, ("min_global_steps", "max_global_steps"))
        self.steps += [step for step in steps if step is not None]
        # verl calls a reply "completed" also where the server's window has cut it.
        stop = "abort" if output.stop_reason in ("abort", "aborted") else "length"
        if output.token_ids and output.token_ids[-1] in params["stop_token_ids"]:
            stop = "stop"
        return output.token_ids, output.log_probs or [], stop


# verl makes a loop for each rollout. They share one agent, so that limits such as max_open hold.
_agents: dict[type, Agent] = {}
_requests: ContextVar[_Requests] = ContextVar("requests")


async def _sample(ids: list[int], params: Json) -> tuple[list[int], list[float], str]:
    return await _requests.get().sample(ids, params)


class AgentLoop(verl.AgentLoopBase):  # type: ignore[misc]
    """An agent as one of verl's agent loops.

    Subclass it with a `make_agent`, and list your class in verl's file of agent loops.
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

    def make_task(self, row: Json) -> Json:
        """Returns the task for a row of verl's data set. Override this for another layout.

        The row's messages become the prompt, and `reward_model.ground_truth` the target. Further
        columns, such as `extra_info`, go under `metadata`.
        """
        if row.get(WHOLE_TASK):
            return msgspec.json.decode(row[WHOLE_TASK], type=Json)
        prompts = ("raw_prompt", self.data_config.get("prompt_key", "prompt"))
        task = {name: value for name, value in row.items() if name not in prompts}
        task["prompt"] = row["raw_prompt"]
        plain: Json = msgspec.to_builtins(task, enc_hook=lambda array: array.tolist())
        return plain

    async def run(self, sampling_params: Json, **row: Any) -> list[Any]:
        """Internal. verl calls this for each rollout."""
        requests = _Requests(self.server_manager, sampling_params)
        _requests.set(requests)
        [rollout] = await collect_rollouts(self._agent(), [self.make_task(row)], **self.options)
        if rollout.error:  # verl logs it, and goes on with the rest of the group
            raise RuntimeError(why_left_out(rollout))
        scores = rollout.episode.scores
        extra_fields = {
            "min_global_steps": min(requests.steps, default=None),
            "max_global_steps": max(requests.steps, default=None),
            "reward_extra_info": {name: v for name, v in scores.items() if v is not None},
        }
        # verl's own reward functions, where nothing else scores, read the last one.
        sequences = sorted(rollout.sequences, key=lambda sequence: sequence.kind == "agent")
        return [
            verl.AgentLoopOutput(
                prompt_ids=sequence.prompt_ids,
                response_ids=sequence.response_ids,
                response_mask=sequence.response_mask,
                response_logprobs=sequence.response_logprobs,
                reward_score=rollout.reward,
                num_turns=len(rollout.episode.messages),
                metrics={},
                extra_fields=extra_fields,
            )
            for sequence in sequences
        ]

    def _agent(self) -> Agent:
        if type(self) not in _agents:
            check_options(self.options)
            if not self.config.trainer.use_v1:
                raise UsageError("set trainer.use_v1: the old trainer takes one sequence, padded")
            config = self.rollout_config
            limits = {
                "max_tokens": config.response_length,
                "max_sequence_tokens": config.prompt_length + config.response_length,
            }
            options = limits | dict(self.model_options)
            policy = policy_of(_sample, self.tokenizer, self.apply_chat_template_kwargs, **options)
            _agents[type(self)] = self.make_agent(policy)
        return _agents[type(self)]
