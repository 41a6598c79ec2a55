"""Rollouts for a trainer: a batch, whose episodes come back as sequences of ids with rewards."""

import asyncio
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from agent_runtime.agent.settings import AgentSettings
from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.lost_state import WITHOUT_ITS_STATE, state_it_lacked
from agent_runtime.errors import UsageError
from agent_runtime.runs.batch import Batch
from agent_runtime.runs.batch_options import BatchOptions, SamplingOptions
from agent_runtime.runs.run import Run
from agent_runtime.runs.task_input import TaskInput, Tasks
from agent_runtime.runs.workers.shipping import AgentSource
from agent_runtime.store.records import FINISHED
from agent_runtime.support.concurrency import run_sync
from agent_runtime.support.declared_options import Count, checked_value
from agent_runtime.support.options import check_keys, suggestion
from agent_runtime.training import outcomes
from agent_runtime.training.formats.rl import Rl
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.samples import Counts, LeftOut
from agent_runtime.training.sequences import TokenSequence

CONCURRENCY = 256  # a trainer's engine is built for many requests at once

# Sampling until enough episodes pass, or from a recording, would bias the groups.
_BATCH_OPTIONS = set(BatchOptions.names()) - set(SamplingOptions.names())


class Rollout(Struct, frozen=True, kw_only=True):
    """One episode of a task, as `collect_rollouts` hands it to a trainer."""

    episode: Episode
    """The whole record, with its `task`, `scores` and `messages`."""
    sequences: list[TokenSequence] = []
    """The token ids to train on. Most episodes give one sequence."""
    reward: float | None = None
    """The episode's only score, or the one that `reward=` names. It is None if nothing scores."""
    error: str | None = None
    """Why the rollout cannot be trained on, if so. It then has no sequences and no reward, and you
    should leave it out of its group's baseline."""

    @property
    def stop_reason(self) -> str | None:
        """Why the episode ended, such as `answer` or `max_turns`."""
        return self.episode.stop_reason


async def collect_rollouts(
    agent: AgentSource,
    tasks: Tasks,
    *,
    rollouts: int = 1,
    reward: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> list[Rollout]:
    """Runs each task `rollouts` times, and returns the episodes as token ids with rewards.

    The list holds all rollouts of the first task, then those of the second, and so on. The agent's
    model must be a `FunctionModel`, or have a `tokenizer` or `record_tokens`. `reward` names the
    score that is the reward, if there are several. With `out`, the episodes are kept as a run in
    that folder, and the same call resumes it.

    The further `options` are those of `run_batch`, such as `score`, except those for sampling until
    enough pass, replay and providers' batch jobs. `concurrency` is 256 by default. In an outage the
    call waits for `outage_wait` seconds, and then raises `BatchStopped`.
    """
    with _batch_of(agent, tasks, rollouts, out, options) as batch:
        for _ in batch.load():
            await asyncio.sleep(0)
        return _rollouts(batch, await batch.run(), rollouts, reward)


def collect_rollouts_sync(
    agent: AgentSource,
    tasks: Tasks,
    *,
    rollouts: int = 1,
    reward: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> list[Rollout]:
    """`collect_rollouts` for code that is not async."""
    with _batch_of(agent, tasks, rollouts, out, options) as batch:
        for _ in batch.load():  # here, as the user's iterable may belong to this thread
            pass
        return _rollouts(batch, run_sync(batch.run()), rollouts, reward)


@contextlib.contextmanager
def _batch_of(
    agent: AgentSource, tasks: Tasks, rollouts: int, out: object, given: dict[str, Any]
) -> Iterator[Batch]:
    check_keys(given, {*_BATCH_OPTIONS, "reward"}, "collect_rollouts")
    with contextlib.ExitStack() as stack:
        if out is None:
            out = stack.enter_context(tempfile.TemporaryDirectory(prefix="rollouts-"))
        own = {"out": out, "rollouts": checked_value("rollouts", rollouts, Count)}
        options = BatchOptions.read({"concurrency": CONCURRENCY} | given | own, "collect_rollouts")
        batch = Batch(agent, TaskInput(tasks, options), options)
        stack.callback(batch.close)
        _check_policy(batch.agents.agent)
        yield batch


def _check_policy(agent: AgentSettings) -> None:
    policy = agent.model.live
    if not (policy.settings.options.get("tokenizer") or policy.settings.record_tokens):
        raise UsageError(f"{policy.name} records no token ids: give the model a tokenizer")
    for member in agent.family():
        other = member.model.live
        is_elsewhere = other.settings.endpoints != policy.settings.endpoints
        is_another_function = other.settings.in_process and other is not policy
        if other.name == policy.name and (is_elsewhere or is_another_function):
            raise UsageError(
                f"a sub-agent has another model named {policy.name!r}, whose turns would be "
                "trained as the policy's: give it the policy, or a model of another name"
            )


def _rollouts(batch: Batch, run: Run, group_size: int, reward: str | None) -> list[Rollout]:
    """A folder that was used before can hold further tasks, which come last, and rollouts."""
    wanted = (episode for episode in run if episode.rollout < group_size)
    episodes = list(itertools.islice(wanted, batch.tasks.size * group_size))
    score = _reward_score(episodes, reward)
    policy = batch.agents.agent.model.name
    return [_rollout(episode, policy, score) for episode in episodes]


def _reward_score(episodes: list[Episode], reward: str | None) -> str | None:
    """The name of the score that is the reward, or None if the trainer does its own scoring."""
    names = sorted({name for episode in episodes for name in episode.scores})
    any_finished = any(episode.status in FINISHED for episode in episodes)
    if reward is not None and reward not in names and any_finished:
        raise UsageError(f"reward: there is no score {reward!r}. {suggestion(reward, names)}")
    if reward is None and len(names) > 1:
        raise UsageError(f"there are several scores; choose one with reward=: {', '.join(names)}")
    return reward or next(iter(names), None)


def _rollout(episode: Episode, policy: str, score: str | None) -> Rollout:
    if error := _why_unusable(episode, policy, score):
        return Rollout(episode=episode, error=error)
    try:
        format = Rl(ExportOptions(subagents=True))
        rows = format.rows(outcomes.Rollout(episode), (), Counts(), outcomes.Measures())
    except LeftOut as why:
        return Rollout(episode=episode, error=f"{why.reason}: {why.detail or episode.error}")
    return Rollout(
        episode=episode,
        sequences=msgspec.convert(rows, list[TokenSequence]),
        reward=episode.scores[score] if score else None,
    )


def _why_unusable(episode: Episode, policy: str, score: str | None) -> str | None:
    if episode.status not in FINISHED:
        return f"{episode.status}: {episode.error or episode.stop_reason}"
    if episode.progress.fallback_turns:
        return "a fallback wrote some of it, so its reward is not the policy's"
    if lost := state_it_lacked(episode):
        return f"{WITHOUT_ITS_STATE}: {lost}"
    if episode.model != policy:
        return f"its task names the model {episode.model}, which is not the policy"
    if score and episode.scores.get(score) is None:
        found = episode.score_details.get(score)
        return f"it has no score {score!r}" + (f": {found.error}" if found and found.error else "")
    return None
