"""The flags that choose a model. They are made from the declaration of its options."""

import ast
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
from cyclopts import Group, Parameter

from agent_runtime.agent.config import Config
from agent_runtime.cli.terminal import log_to_stderr
from agent_runtime.errors import UsageError
from agent_runtime.models.model import Model
from agent_runtime.models.options import ModelOptions, check_options
from agent_runtime.models.params import Params, hints_of
from agent_runtime.models.prices import Prices
from agent_runtime.models.transports.base import Timeouts
from agent_runtime.support.declared_options import checked_value


def _json_object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        example = """'{"top_k": 20}'"""
        raise UsageError(f"--extra-body takes a JSON object, such as {example}: {error}") from None


def _headers(lines: list[str]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise UsageError("--header takes 'Name: value'")
    parts = [line.partition(":") for line in lines]
    return {name.strip(): value.strip() for name, _, value in parts}


def _prices(text: str) -> dict[str, str]:
    numbers = [number.strip() for number in text.split(",")]
    names = Prices.__struct_fields__
    if not 2 <= len(numbers) <= len(names):
        raise UsageError(
            f"--prices takes INPUT,OUTPUT[,CACHED[,CACHE_WRITE]], such as 0.5,2, not {text!r}"
        )
    return dict(zip(names, numbers, strict=False))


class _Spelling(NamedTuple):
    """How an option is typed, where that is not one flag of its name with one word."""

    flag: str
    hint: str  # is added to the option's help
    repeats: bool = False
    read: Callable[[Any], object] = lambda typed: typed


_SPELLINGS = {
    "base_url": _Spelling("base_url", "You can give several.", repeats=True),
    "stop": _Spelling("stop", "You can give several.", repeats=True),
    "provider_tools": _Spelling("provider_tools", "You can give several.", repeats=True),
    "extra_body": _Spelling("extra_body", "", read=_json_object),
    "extra_headers": _Spelling(
        "header", "Type 'Name: value'. You can give several.", True, _headers
    ),
    "prices": _Spelling("prices", "Type INPUT,OUTPUT[,CACHED[,CACHE_WRITE]].", read=_prices),
}
# Other users could read a key on a command line. The rest is for agent.toml or --extra-body.
_WITHOUT_FLAG = {
    *("api_key", "client", "profile", "timeouts"),
    *("top_k", "presence_penalty", "frequency_penalty", "parallel_tool_calls"),
}


def _help_texts(declaration: type) -> Iterator[tuple[str, str]]:
    """Each field of a class, with the text below it."""
    (definition,) = ast.parse(inspect.getsource(declaration)).body
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, " ".join(text.split())


def _placeholder(hint: Any) -> str | None:
    """What the help shows in the place of a number."""
    while get_args(hint):
        hint = get_args(hint)[0]
    return hint.__name__.upper() if hint in (int, float) else None


def _flag_fields() -> Iterator[tuple[str, Any, None]]:
    """The flags take text, so that the options' own checks give the verdict on a value."""
    hints = hints_of(ModelOptions)
    for name, text in (*_help_texts(ModelOptions), *_help_texts(Params)):
        if name in _WITHOUT_FLAG:
            continue
        spelling = _SPELLINGS.get(name, _Spelling(name, ""))
        kind: Any = list[str] if spelling.repeats else str
        if hints[name] is bool:
            kind = bool
        negative = "--no-stream" if name == "stream" else ()
        text = f"{text} {spelling.hint}".strip()
        shown = Parameter(help=text, negative=negative, metavar=_placeholder(hints[name]))
        yield spelling.flag, Annotated[kind | None, shown], None
    for name, text in _help_texts(Timeouts):
        yield f"{name}_timeout", Annotated[str | None, Parameter(help=text, metavar="FLOAT")], None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Choice:
    model: str | None = None
    """The model, as provider:name, a name from the config, or any name with --base-url.
    `local` runs a small one on this machine, without a key."""
    config: Path | None = None
    """An agent.toml with named models, tools and limits. Flags override it."""


_OptionFlags: Any = dataclasses.make_dataclass(
    "_OptionFlags", _flag_fields(), bases=(_Choice,), frozen=True, kw_only=True
)


# For a flag that has no effect in some command. It is still taken there, so that the same model
# flags can be given to every command.
NOT_OFFERED = Parameter(show=False)


@Parameter(name="*", group=Group("Model", sort_key=1))
@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFlags(_OptionFlags):  # type: ignore[misc]
    """Which model, and how to ask it."""

    fallback: list[str] | None = None
    """A model to use when this one fails. You can give several."""
    quiet: Annotated[bool, Parameter(show_default=False)] = False
    """Print only the result, warnings and errors."""
    verbose: Annotated[bool, Parameter(show_default=False)] = False
    """Log every turn, call and retry to stderr, as JSON lines."""
    otel: Annotated[bool, Parameter(show_default=False)] = False
    """Send OpenTelemetry spans to the collector at OTEL_EXPORTER_OTLP_ENDPOINT."""
    otel_content: Annotated[bool, Parameter(show_default=False)] = False
    """Like --otel, and put messages, arguments and results into the spans."""

    def build(self) -> Model:
        if self.verbose:
            log_to_stderr()
        return Config(self.config).model(self.model, **self.options())

    def options(self) -> dict[str, Any]:
        """The flags that were given, checked, as `Model`'s keywords."""
        given: dict[str, Any] = {}
        for name in ModelOptions.__annotations__.keys() - _WITHOUT_FLAG:
            spelling = _SPELLINGS.get(name, _Spelling(name, ""))
            typed = getattr(self, spelling.flag)
            if typed is not None:
                given[name] = spelling.read(typed)
        options = dict(check_options(given))
        if timeouts := self._timeouts():
            options["timeouts"] = timeouts
        if self.fallback:
            options["fallbacks"] = self.fallback
        return options

    def _timeouts(self) -> dict[str, float]:
        timeouts = {}
        for name, hint in hints_of(Timeouts).items():
            flag = f"{name}_timeout"
            typed = getattr(self, flag)
            if typed is not None:
                timeouts[name] = checked_value(flag, typed, hint)
        return timeouts
