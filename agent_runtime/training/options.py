"""The options of an export. They are the command's flags and the keywords of `export_run`."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.steps import Status
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.messages import Json, Message
from agent_runtime.selection.functions import NamedFunction, load_function
from agent_runtime.selection.options import SelectionOptions
from agent_runtime.support.declared_options import (
    Count,
    CountFromZero,
    Options,
    Positive,
    ReadWith,
    checked_value,
)
from agent_runtime.support.options import as_path, one_or_several
from agent_runtime.support.score_bounds import Bounds, BoundsOption, read_bounds
from agent_runtime.support.user_code import is_users
from agent_runtime.training.redaction import redact

Mask = Literal[
    "bad_calls",
    "rejected_answers",
    "loops",
    "tool_errors",
    "repaired_calls",
    "partial_reasoning",
    "none",
]

DEFAULT_MASKS: tuple[Mask, ...] = ("bad_calls", "rejected_answers", "loops")
DEFAULT_NGRAM = 13
FUNCTION_OPTIONS = ("filter", "rewrite", "mask")
REDACT = "redact"
IN_PYTHON = "a function in Python: "  # before the name of one that no file can be named for

MaskFunction = Callable[[Episode, int], bool] | str
Rewrite = Callable[[Episode], Episode | Sequence[Message]] | str

_SET_BY_THE_EXPORT = {"messages", "tools", "add_generation_prompt", "self"}
_PART_OF = {
    "ngram": "decontaminate",
    "prompt_field": "decontaminate",
    "encoding": "decontaminate",
    "validation_seed": "validation",
    "validation_by": "validation",
}


def _path_text(value: object, name: str) -> str:
    """A path as it was written, since it may be a Hugging Face name."""
    return value if isinstance(value, str) else str(as_path(value, name))


def _several(item_type: Any) -> ReadWith:
    """Marks an option that takes one value or several, and holds a list."""

    def read(value: object, name: str) -> list[Any]:
        return [checked_value(name, item, item_type) for item in one_or_several(value)]

    return ReadWith(read)


def _masks(given: object, name: str) -> list[Any]:
    masks = one_or_several(given)
    for mask in masks:
        if not (callable(mask) or mask in get_args(Mask) or ".py:" in str(mask).lower()):
            kinds = ", ".join(get_args(Mask))
            raise OptionError(name, f"must be FILE.py:FUNCTION or one of {kinds}, not {mask!r:.80}")
    return masks


def _rewrites(given: object, name: str) -> list[Any]:
    rewrites = one_or_several(given)
    for rewrite in rewrites:
        if isinstance(rewrite, str) and rewrite != REDACT and ".py:" not in rewrite.lower():
            raise OptionError(name, f"must be FILE.py:FUNCTION or {REDACT}, not {rewrite!r:.80}")
    return rewrites


def _by_source(given: object, name: str) -> Bounds | None:
    try:
        numbers = read_bounds(given, name)
    except OptionError:
        wanted = "a number, or one for each run that is named, as in NAME=NUMBER"
        raise OptionError(name, f"must be {wanted}") from None
    for number in numbers.values() if isinstance(numbers, Mapping) else [numbers]:
        checked_value(name, number, Count if name == "cap" else Positive)
    return numbers


def _template_variables(value: object, name: str) -> Json:
    try:
        plain = dict(value) if isinstance(value, Mapping) else value
        text = plain if isinstance(plain, str) else msgspec.json.encode(plain)
        variables = msgspec.json.decode(text, type=Json)
    except (ValueError, TypeError, RecursionError) as error:
        raise OptionError(name, f"must be a JSON object: {error}") from None
    if taken := _SET_BY_THE_EXPORT & variables.keys():
        raise OptionError(name, f"cannot set {min(taken)!r}: the export does")
    return variables


PathLike = str | os.PathLike[str]
Source = Annotated[PathLike, ReadWith(_path_text)]
BySource = Annotated[Bounds | None, ReadWith(_by_source)]
Variables = Annotated[Mapping[str, Any] | str, ReadWith(_template_variables)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Rendering(Options):
    """How the student is to see an episode."""

    tokenizer: Source | None = None
    """The folder or Hugging Face name of the student, which is the model that you will train. Its
    `tokenizer.json` and its chat template are used."""

    chat_template: Source | None = None
    """Another chat template than the tokenizer's: a .jinja file, a model's folder or its Hugging
    Face name. It is enough for the format `text`, but a bare .jinja file names no BOS token."""

    chat_template_kwargs: Variables | None = None
    """A JSON object of variables for the template, such as `{"enable_thinking": false}`. Run the
    student with the same `chat_template_kwargs` in `--extra-body`."""

    dialect: str | None = None
    """Write tools and calls as text in this dialect, such as `hermes` or `glm`. A chat template's
    dialect is detected, and `hermes` is used for a template that shows no calls."""

    student: str | None = None
    """The model name under which you will run the student, by default the template's. The name
    chooses a profile, which can change how a tool's result is worded."""

    inline_reasoning: bool = False
    """Write reasoning as a think block before the reply's text. This applies to the format
    `messages`, and to a template that has no place for reasoning."""

    drop_reasoning: bool = False
    """Leave all reasoning out."""

    escape_control_tokens: bool = False
    """Escape a control token such as `<|im_end|>` inside a text, by writing its first character as
    an HTML entity. Otherwise the episode is refused."""

    images: bool = False
    """Keep images, as files beside the rows, in the formats `sharegpt`, `swift` and `verl`."""

    string_arguments: bool = False
    """Write each call's arguments as a JSON string instead of an object, as OpenAI requires."""

    @property
    def template_variables(self) -> Json:
        return _template_variables(self.chat_template_kwargs or {}, "chat_template_kwargs")


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection(SelectionOptions):
    """Which episodes to write."""

    min_score: BoundsOption = None
    """The lowest score to keep. A number holds for every score, or for the one that `--score`
    names, and NAME=NUMBER (a mapping in Python) holds for one. You can give several."""

    max_score: BoundsOption = None
    """The highest score to keep, in the same forms as `--min-score`."""

    score: str | None = None
    """The score that ranks the episodes and that the rows hold, if the run has several."""

    best: Count | None = None
    """Keep at most this many episodes or pairs of each task, those with the highest scores. Of
    two with equal scores, the earlier is kept."""

    status: Annotated[Status | Iterable[Status], _several(Status)] | None = None
    """Keep only episodes with this status. The default is `completed` and `limit`, or every
    status in the format `episodes`. You can give several."""

    min_turns: Count | None = None
    """Keep only episodes with at least this many turns."""

    max_turns: Count | None = None
    """Keep only episodes with at most this many turns."""

    max_chars: Count | None = None
    """Keep only episodes with at most this many characters of text, reasoning, arguments and
    results."""

    max_row_tokens: Count | None = None
    """Keep only episodes whose every row has at most this many tokens, in the formats `tokens`
    and `rl`."""

    max_tool_errors: CountFromZero | None = None
    """Keep only episodes in which at most this many calls gave an error."""

    max_repairs: CountFromZero | None = None
    """Keep only episodes with at most this many calls that were repaired or unusable."""

    keep_lost_state: bool = False
    """Also train on episodes that went on without their state, under `--lost-state continue`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Contents(Options):
    """What is made of an episode that was selected."""

    mask: Annotated[MaskFunction | Iterable[MaskFunction] | None, ReadWith(_masks)] = None
    """The turns that are not trained: a FILE.py:FUNCTION, or a kind of turn. The default kinds are
    `bad_calls`, `rejected_answers` and `loops`, and the others are `tool_errors`,
    `repaired_calls`, `partial_reasoning` and `none`. You can give several."""

    rewrite: Annotated[Rewrite | Iterable[Rewrite] | None, ReadWith(_rewrites)] = None
    """Change each episode with a FILE.py:FUNCTION, or with `redact`, which replaces keys and
    personal details. You can give several."""

    subagents: bool = False
    """Also write the conversation of each finished sub-agent, with its caller's task and score. Its
    errors, repairs and characters then count towards its caller's limits."""

    from_answers: bool = False
    """In the formats of tasks, write the new tasks that the episodes give as typed answers."""

    min_margin: Annotated[float, Meta(ge=0)] | None = None
    """In the format `preference`, the least difference between the two scores of a pair."""

    first_turn: bool = True
    """In the format `preference`, end both sides after the first turn that differs, which is the
    default. Otherwise each side also holds all later turns and results."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Overlap(Options):
    """Episodes that repeat each other, or a benchmark."""

    dedupe: bool = False
    """Leave out an episode whose tools and messages equal those of one that was kept."""

    near_duplicates: Annotated[float, Meta(ge=0.3, le=1)] | None = None
    """Leave out an episode that is at least this similar to one that was kept. The value is from
    0.3 to 1, and 0.8 is usual."""

    decontaminate: Annotated[PathLike | Iterable[PathLike], _several(Source)] | None = None
    """Leave out episodes that share a passage with a prompt of this benchmark's task file.
    You can give several."""

    ngram: Count | None = None
    """The number of words in a row that `--decontaminate` counts as a passage (default 13)."""

    prompt_field: str | None = None
    """The field of the benchmark that holds the prompt, if it is not `prompt`, `question`, `query`
    or `input`."""

    encoding: str | None = None
    """The encoding of the benchmark's file, such as cp1252, if it is not Unicode."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Validation(Options):
    """Which tasks are held out."""

    validation: Annotated[float, Meta(gt=0, lt=1)] | None = None
    """The share of the tasks, such as 0.05, that go to a second file, NAME.validation.EXT."""

    validation_by: str | None = None
    """Keep tasks on the same side of the split if they have the same value of this field, such as
    `task.document`."""

    validation_seed: int | None = None
    """Another number holds out other tasks (default 0)."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixing(Options):
    """How the rows of the runs are put together."""

    cap: BySource = None
    """Keep at most this many episodes of each run, drawn at random. NAME=NUMBER (a mapping in
    Python) caps one run. You can give several."""

    weight: BySource = None
    """Each run's share of the episodes, as NAME=NUMBER (a mapping in Python). A bare number gives
    all runs equal shares. You can give several."""

    shuffle: bool = False
    """Write the episodes in a random order. The rows of an episode stay together."""

    seed: int | None = None
    """The seed for `--shuffle`, `--cap` and `--weight` (default 0). It does not change the
    validation split."""

    column: Annotated[str | Iterable[str], _several(str)] | None = None
    """Add a column to each row, as FIELD or NAME=FIELD. A field is `source` or anything that
    `--where` can name, such as `model` or `task.level`. You can give several."""

    @property
    def mixes(self) -> bool:
        return bool(self.cap or self.weight or self.shuffle)


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportOptions(Selection, Contents, Overlap, Validation, Mixing, Rendering):
    """All of an export's options, with the rules between them that hold in every format."""

    def __post_init__(self) -> None:
        super().__post_init__()
        chosen = self.chosen()
        for part, whole in _PART_OF.items():
            if part in chosen and whole not in chosen:
                raise OptionError(part, f"is for --{whole}, which is not given")
        if self.seed is not None and not self.mixes:
            raise OptionError("seed", "is for --shuffle, --cap and --weight, and none is given")
        if self.inline_reasoning and self.drop_reasoning:
            raise UsageError("give either --inline-reasoning or --drop-reasoning")
        if "none" in self.masks and len(self.masks) > 1:
            raise UsageError("give either --mask none or the kinds to mask")
        if self.string_arguments and self.dialect:
            raise UsageError(
                "--string-arguments is for structured calls, and --dialect writes them as text"
            )

    @property
    def masks(self) -> frozenset[str]:
        """The kinds of turn that are masked. A function adds to the default kinds."""
        given = one_or_several(self.mask or ())
        kinds = [mask for mask in given if mask in get_args(Mask)]
        return frozenset(kinds if kinds or self.mask == [] else DEFAULT_MASKS)

    @functools.cached_property
    def mask_functions(self) -> list[NamedFunction]:
        given = [mask for mask in one_or_several(self.mask or ()) if mask not in get_args(Mask)]
        return [load_function(mask, "mask", "index") for mask in given]

    @functools.cached_property
    def rewrites(self) -> list[NamedFunction]:
        given = one_or_several(self.rewrite or ())
        return [load_function(redact if each == REDACT else each, "rewrite") for each in given]

    @functools.cached_property
    def filters(self) -> list[NamedFunction]:
        return [load_function(each, "filter") for each in one_or_several(self.filter or ())]

    @property
    def functions(self) -> list[NamedFunction]:
        return [*self.filters, *self.rewrites, *self.mask_functions]

    def as_written(self) -> Json:
        """The chosen options as a recipe's file would hold them."""
        chosen = self.chosen()
        for name in chosen.keys() & FUNCTION_OPTIONS:
            chosen[name] = [_as_written(each) for each in chosen[name]]
        return chosen

    def chosen(self) -> Json:
        """The options that are not at their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }


def _as_written(function: Any) -> str:
    if isinstance(function, str):
        return function
    if function is redact:
        return REDACT
    name = getattr(function, "__name__", type(function).__name__)
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    # To load a function of the program itself would run that program again.
    if (
        file
        and is_users(function)
        and function.__module__ != "__main__"
        and getattr(module, name, None) is function
    ):
        return f"{file}:{name}"
    return IN_PYTHON + name
