"""Reads agent.toml, and checks its keys and values."""

import itertools
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent_runtime.agent.limits import Limits
from agent_runtime.agent.options import AnswerForm
from agent_runtime.agent.view_rules import ViewRules
from agent_runtime.errors import OptionError, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.options import MODEL_KEYS
from agent_runtime.support.declared_options import Count, Options
from agent_runtime.support.options import check_keys
from agent_runtime.support.text_files import read_text

MAX_CONFIG_BYTES = 16 * 2**20
MAX_NESTING = 8
MAX_BELOW = 200  # each counted once for every way to reach it

_OPTION_TABLES: dict[str, type[Options]] = {"limits": Limits, "context": ViewRules}
_TOP = "above the first table"
_IN_MODELS = "under [models.NAME] or [defaults]"


@dataclass(frozen=True, kw_only=True)
class AgentTable(Options):
    """The keys that the main agent and the sub-agents both have."""

    model: str | None = None
    system: str | None = None
    answer: AnswerForm = "text"
    toolkits: dict[str, Json] = field(default_factory=dict)
    check_answer: str | None = None
    needs_approval: list[str] | None = None
    limits: Json = field(default_factory=dict)
    context: Json = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SubAgentTable(AgentTable):
    """The keys of [agents.NAME]."""

    tools: list[str] | None = None  # None for its caller's
    description: str | None = None
    max_concurrency: Count | None = None


@dataclass(frozen=True, kw_only=True)
class ConfigFile(AgentTable):
    """The file's keys. docs/configuration.md describes each."""

    tools: list[str] = field(default_factory=list)
    environment: str | None = None
    mcpServers: dict[str, Json] = field(default_factory=dict)
    tool_cache: str | None = None
    cache_only: bool = False
    defaults: Json = field(default_factory=dict)
    models: dict[str, Json] = field(default_factory=dict)
    agents: Json = field(default_factory=dict)

    def subagents(self) -> dict[str, SubAgentTable]:
        return {name: SubAgentTable(**table) for name, table in self.agents.items()}


def read_config_file(path: Path) -> ConfigFile:
    settings = _read_toml(path)
    _check_places(settings, path)
    _check(ConfigFile, settings, str(path))
    file = ConfigFile(**settings)
    for name, options in _OPTION_TABLES.items():
        _check(options, settings.get(name, {}), f"{path}, [{name}]")
    check_keys(file.defaults, MODEL_KEYS - {"name", "fallbacks"}, f"{path}, [defaults]")
    for name, table in file.models.items():
        check_keys(table, MODEL_KEYS, f"{path}, [models.{name}]")
    for name, table in file.agents.items():
        _check_subagent(name, table, path)
    subagents = file.subagents()
    for name in subagents:
        lines = _lines_of_calls([name], subagents, path)
        if any(itertools.islice(lines, MAX_BELOW, None)):
            raise UsageError(f"{path}, [agents.{name}]: it has over {MAX_BELOW} agents below it")
    return file


def _check_subagent(name: str, table: object, path: Path) -> None:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: a sub-agent's table is [agents.NAME], and {name!r} goes in one")
    where = f"{path}, [agents.{name}]"
    homes = dict.fromkeys(MODEL_KEYS - {"name"}, _IN_MODELS) | dict.fromkeys(
        ConfigFile.names(), _TOP
    )
    homes["agents"] = "at the top, as [agents.NAME], and this one names it in `tools`"
    for key, options in _OPTION_TABLES.items():
        homes |= dict.fromkeys(options.names(), f"under [agents.{name}.{key}]")
    for key in table:
        if key in homes and key not in SubAgentTable.names():
            raise UsageError(f"{where}: {key!r} goes {homes[key]}")
    _check(SubAgentTable, table, where)
    for key, options in _OPTION_TABLES.items():
        _check(options, table.get(key, {}), f"{path}, [agents.{name}.{key}]")


def _lines_of_calls(
    line: list[str], subagents: dict[str, SubAgentTable], path: Path
) -> Iterator[list[str]]:
    """Every line of callers that goes on from this one. It refuses a circle."""
    if line[-1] in line[:-1]:
        circle = " -> ".join(line[line.index(line[-1]) :])
        raise UsageError(f"{path}: sub-agents name each other in `tools` in a circle: {circle}")
    if len(line) > MAX_NESTING:
        raise UsageError(
            f"{path}: sub-agents are nested more than {MAX_NESTING} deep: {' -> '.join(line)}"
        )
    for name in subagents[line[-1]].tools or ():
        if name in subagents:
            yield [*line, name]
            yield from _lines_of_calls([*line, name], subagents, path)


def _check(options: type[Options], table: Json, where: str) -> None:
    try:
        options.read(table, where)
    except OptionError as error:
        raise UsageError(f"{where}: {error}") from None


def _read_toml(path: Path) -> Json:
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _check_places(settings: Json, path: Path) -> None:
    """Says where a known key belongs. In TOML, a line added at the end lands in the last table."""
    if isinstance(settings.get("model"), dict):
        raise UsageError(
            f"{path}: a model's table is [models.NAME]; `model` only names the one to use"
        )
    keys_at: dict[str, Collection[str]] = {
        _TOP: ConfigFile.names(),
        **{f"under [{name}]": options.names() for name, options in _OPTION_TABLES.items()},
        _IN_MODELS: MODEL_KEYS,
    }
    for place, key in _keys_with_places(settings):
        if key == "model" and place == _IN_MODELS:
            raise UsageError(f"{path}: in a model's table, its name is `name`; `model` goes {_TOP}")
        homes = [home for home, keys in keys_at.items() if key in keys]
        if homes and place not in homes:
            raise UsageError(f"{path}: {key!r} goes {homes[0]}, not {place}")


def _keys_with_places(settings: Json) -> Iterator[tuple[str, str]]:
    tables = [(_TOP, settings), (_IN_MODELS, settings.get("defaults"))]
    tables += [(f"under [{name}]", settings.get(name)) for name in _OPTION_TABLES]
    if isinstance(settings.get("models"), dict):
        tables += [(_IN_MODELS, table) for table in settings["models"].values()]
    for place, table in tables:
        if isinstance(table, dict):
            yield from ((place, key) for key in table)
