"""The flags of the commands that run or score many episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from agent_runtime.agent.config import Config
from agent_runtime.cli.approval_flag import ApprovalFlag
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.progress import ProgressDisplay
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.models.model import Model
from agent_runtime.models.params import SECRET_PARAMS, Params
from agent_runtime.runs.batch_options import RunningOptions
from agent_runtime.scorers.built_in import Scorer
from agent_runtime.scorers.judge import Judge
from agent_runtime.scorers.judge_options import JudgeOptions
from agent_runtime.scorers.loading import load_scorers
from agent_runtime.support.options import without_none


@Parameter(name="*", group=Group("Scoring", sort_key=0.5))
@dataclass(frozen=True, kw_only=True)
class ScoreFlags:
    score: list[str] | None = None
    """A scorer: exact, f1, squad_exact, squad_f1, numeric, math, choice, includes, regex, gaia,
    calls, ordered_calls, expect, citations, judge, or your own as FILE.py:FUNCTION. NAME=SCORER
    gives the score another name. You can give several."""
    judge_model: str | None = None
    """The model for --score judge, as provider:name or as a name from the config."""
    judge_base_url: list[str] | None = None
    """The address of the judge's server. Give several to spread the requests over replicas."""
    rubric: Path | None = None
    """A text file of instructions for the judge. By default it compares the answer with the
    target."""
    labels: Path | None = None
    """Have the judge give one of the labels in this file, which has lines of "LABEL: MEANING"."""
    propose_labels: int | None = None
    """Have the judge propose labels from this many stored episodes, and then label with them."""
    criteria: Path | None = None
    """Have the judge give a verdict on each criterion in this file. A table has the columns
    criterion, weight and group."""
    criteria_field: str | None = None
    """Have the judge give a verdict on each of the criteria that a task has in this field."""
    judge_transcript: Annotated[bool, Parameter(show_default=False)] = False
    """Show the judge the whole episode, and not only its answer."""
    judge_answer_file: str | None = None
    """Show the judge this text file or document of the workspace, in place of the answer."""
    judge_context_window: int | None = None
    """The judge's context window in tokens. A longer transcript is read in parts."""
    judge_max_message_chars: int | None = None
    """Shorten each message of the judge's transcript to this many characters, by cutting out its
    middle."""

    def build(
        self, config: Path | None, judge_model: Callable[[], Model] | None = None
    ) -> dict[str, Scorer]:
        options = self._judge_options()

        def judge() -> Judge:
            model = judge_model() if judge_model else self._judge_model(config)
            try:
                return Judge(model, **options)
            except OptionError as error:
                prefix = "" if hasattr(self, error.option) else "judge_"
                raise OptionError(prefix + error.option, error.problem) from None

        scorers = load_scorers(self.score or (), judge)
        for_judge = self.judge_model or self.judge_base_url or options
        if for_judge and not any(isinstance(scorer, Judge) for scorer in scorers.values()):
            raise UsageError("the judge's flags need --score judge")
        return scorers

    def _judge_options(self) -> dict[str, Any]:
        """Those that were typed. A flag for what the judge is shown has `judge-` before it."""
        flags = {name.removeprefix("judge_"): value for name, value in vars(self).items()}
        given = {name: flags[name] for name in JudgeOptions.__annotations__}
        return without_none(given | {"transcript": self.judge_transcript or None})

    def _judge_model(self, config: Path | None) -> Model:
        if not self.judge_model:
            raise UsageError("--score judge needs a --judge-model")
        options = without_none({"base_url": self.judge_base_url})
        try:
            return Config(config).model(self.judge_model, **options)
        except UsageError as error:
            problem = str(error).replace("--base-url", "--judge-base-url")
            raise UsageError(f"--judge-model: {problem}") from None


@Parameter(name="*", group=Group("Running", sort_key=0))
@dataclass(frozen=True, kw_only=True, eq=False)
class RunningFlags(ApprovalFlag, RunningOptions):
    def options(
        self, model: ModelFlags, scoring: ScoreFlags, display: ProgressDisplay
    ) -> dict[str, Any]:
        """These, and the options that are built from other flags."""
        return self.as_dict() | {
            "approvals": self.policy(),
            "models": _ConfiguredModels(model),
            "score": scoring.build(model.config),
            "on_progress": display.show,
        }


class _ConfiguredModels(Mapping[str, Model]):
    """The config's models, each built only if a task names it, with the sampling flags on top."""

    def __init__(self, flags: ModelFlags) -> None:
        self._config = Config(flags.config)
        sampling = Params.__annotations__.keys() - {*SECRET_PARAMS, "extra_body"}
        self._options: dict[str, Any] = {
            name: value for name, value in flags.options().items() if name in sampling
        }

    def __getitem__(self, name: str) -> Model:
        if name not in self._config.model_names:
            raise KeyError(name)
        return self._config.model(name, **self._options)

    def __iter__(self) -> Iterator[str]:
        return iter(self._config.model_names)

    def __len__(self) -> int:
        return len(self._config.model_names)
