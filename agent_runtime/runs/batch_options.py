"""The options of a batch, a fork and a scoring, for Python and for the flags."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Self

from msgspec import Meta

from agent_runtime.agent.life_cycle import OnLostState
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.models.model import Model
from agent_runtime.runs.progress import Progress
from agent_runtime.scorers.loading import Scorers
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.support.declared_options import (
    CHECKED_LATER,
    Count,
    Options,
    PathOption,
    Positive,
    ReadWith,
    function_of,
)
from agent_runtime.support.options import check_keys, described, one_or_several, without_none
from agent_runtime.support.score_bounds import BoundsOption
from agent_runtime.tools.approvals import ApprovalPolicy, checked_policy

DEFAULT_CONCURRENCY = 32

NonNegative = Annotated[float, Meta(ge=0)]


def _lazy_mapping(given: object, name: str) -> object:
    """Its values are not looked at, as each may be built only when it is asked for."""
    if not isinstance(given, Mapping):
        raise OptionError(name, f"must be a mapping, such as a dict, not {described(given)}")
    return given


def _ids(given: object, name: str) -> list[str]:
    return [str(id) for id in one_or_several(given)]


@dataclass(frozen=True, kw_only=True, eq=False)
class JobOptions(Options):
    """What every job on a run takes."""

    limit: Count | None = None
    """Take only this many tasks, from the start. Leave it out later to add the rest."""
    concurrency: Count = DEFAULT_CONCURRENCY
    """How many episodes are in flight at once, over all workers."""
    max_run_cost: Positive | None = None
    """Stop when the run's language models, judges included, have cost this many US dollars. What
    tools' services charge is not counted. A batch remembers the cap until you give another, and
    `inf` lifts it."""
    score_timeout: Positive | None = None
    """The seconds that a scorer may take for one episode. The default is 600, except for a judge,
    which has its model's time-outs."""

    @classmethod
    def read(cls, given: Mapping[str, Any], where: str) -> Self:
        """None stands for an option's default."""
        check_keys(given, cls.names(), where)
        required = [field.name for field in fields(cls) if field.default is MISSING]
        values: dict[str, Any] = dict.fromkeys(required) | without_none(given)
        return cls(**values)


@dataclass(frozen=True, kw_only=True, eq=False)
class RunningOptions(JobOptions):
    """How many episodes run, and where."""

    rollouts: Count = 1
    """How many episodes to sample for each task. Rollout n adds n to the model's seed, if any."""
    workers: Count | None = None
    """Run the episodes in this many processes or Ray actors, for tools that need much CPU."""
    ray: str | None = None
    """Run the episodes on Ray. Give a cluster's address, `auto` to find a running cluster, or
    `local` to start one."""
    outage_wait: NonNegative = 3600.0
    """The seconds to wait for a model's server or a tool that has gone down, before stopping."""
    jsonl: PathOption | None = None
    """Also write each episode to this JSON Lines file, once it has ended and has its scores."""
    allow_changes: bool = False
    """Resume although the model, the prompt, the tools, the limits or a task's target have changed.
    Finished episodes are not run again."""
    lost_state: OnLostState = "fail"
    """What an episode does if it cannot get all its state back after a resume or a fork. It can
    `fail`, `restart` from its prompt, or `continue` without the state."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadingOptions(Options):
    """How rows become tasks."""

    prompt_template: str | None = None
    """Build each prompt from the task's fields, as in `Translate {text} into {language}`."""
    encoding: str | None = None
    """The task file's encoding, such as `cp1252`, if it is neither UTF-8 nor UTF-16."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SamplingOptions(Options):
    """Where replies come from, and when there are enough."""

    replay: PathOption | None = None
    """Take the models' replies from this stored run, offline, and fail where a request differs."""
    provider_batch: bool = False
    """Ask the model through OpenAI's or Anthropic's batch jobs, at half the price. Each job gives
    every waiting episode one turn, and may take a day."""
    provider_wait: NonNegative | None = None
    """Stop after this many seconds, once there is nothing to do but wait for the provider's jobs.
    The jobs go on, and the same command picks them up. The default is to wait until they end."""
    finish_live: Count | None = None
    """When at most this many episodes still wait for the provider, cancel their jobs and finish
    them with ordinary requests, at the full price."""
    resend_job: Annotated[Iterable[str], ReadWith(_ids)] | None = None
    """If the provider's job with this name is still missing, send its unanswered requests again.
    A batch that stops for a missing job tells you the name. You can give several."""
    accept_until: Count | None = None
    """Sample until this many episodes have passed. No task gets more than `rollouts` episodes."""
    accept_per_task: Count | None = None
    """Keep at most this many passing episodes of each task, and then stop sampling it. The default
    is an even share of `accept_until`."""
    min_score: BoundsOption = None
    """The score that an episode needs to pass, by default 1. A number applies to every score, and
    `NAME=NUMBER` to one. You can give several."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.accept_until and (self.accept_per_task or self.min_score is not None):
            raise UsageError("--min-score and --accept-per-task are for --accept-until")
        is_about_jobs = self.finish_live or self.resend_job or self.provider_wait is not None
        if is_about_jobs and not self.provider_batch:
            raise UsageError(
                "--provider-wait, --finish-live and --resend-job need --provider-batch"
            )
        if self.provider_batch and self.replay:
            raise UsageError("a replay asks no model, so it takes no --provider-batch")


@dataclass(frozen=True, kw_only=True, eq=False)
class ForkingOptions(Options):
    """Which episodes are forked."""

    episodes: Annotated[Iterable[str], ReadWith(_ids)] | None = None
    """Fork only the episode with this id. You can give several."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RescoringOptions(JobOptions, SelectionOptions):
    sample: Count | None = None
    """Score only this many of the selected episodes, drawn at random. A larger sample includes a
    smaller one, so you pay only for the added episodes."""
    sample_seed: int = 0
    """The seed that draws the sample, and the episodes from which a judge proposes labels."""
    rescore: bool = False
    """Score every episode anew. The old scores stay until the new ones are there."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.limit and self.rescore:
            raise UsageError(
                "--rescore replaces the scores of all episodes, so it takes no --limit. "
                "To try a scorer, give it a new name, as in --score NAME=SCORER."
            )


# What follows adds the options that a command takes as arguments, or builds from other flags.


@dataclass(frozen=True, kw_only=True, eq=False)
class _Watched(Options):
    on_progress: Annotated[Callable[[Progress], object], function_of("progress")] | None = None
    """A function, sync or async, that is called with a `Progress` twice a second."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EpisodeOptions(RunningOptions, _Watched):
    """What a batch and a fork share."""

    out: PathOption
    """The folder in which the run is stored. If it holds a run, that run is resumed."""
    models: Annotated[Mapping[str, Model], ReadWith(_lazy_mapping)] | None = None
    """The models that a task's `model` field may name, by their names."""
    score: Annotated[Scorers, CHECKED_LATER] = ()
    """The scorers to apply to each episode as it ends. Give a built-in scorer's name, a function or
    `"FILE.py:FUNCTION"`, a list of them, or a dict of them by the scores' names."""
    approvals: Annotated[ApprovalPolicy, ReadWith(checked_policy)] | None = None
    """What answers the calls that need approval: `"allow"`, `"refuse"`, or a function of the call
    and the context."""
    deps: Annotated[Any, CHECKED_LATER] = None
    """What tools find as `context.deps` in every episode. Each worker gets a copy."""


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchOptions(EpisodeOptions, ReadingOptions, SamplingOptions):
    fields: Annotated[Mapping[str, str | None], ReadWith(_lazy_mapping)] | None = None
    """Where your rows hold a task's fields, as in `{"prompt": "problem"}`. `{"choices": None}` says
    that your column `choices` means something else, and is only metadata."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ForkOptions(EpisodeOptions, ForkingOptions):
    turn: int
    """The first turn to sample again, counted from 1, or back from -1 for the last."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.turn:
            raise OptionError("turn", "counts from 1, or back from -1 for the last")
        if self.lost_state == "restart":
            problem = "cannot be restart in a fork, whose episodes must share their beginning"
            raise OptionError("lost_state", problem)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreOptions(RescoringOptions, _Watched):
    pass
