"""Builds the tools that agent.toml names, its sub-agents among them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from agent_runtime.agent.agent import Agent
from agent_runtime.agent.config_file import AgentTable, ConfigFile
from agent_runtime.agent.subagent import SubAgent
from agent_runtime.agent.toolkits import (
    check_are_loaded,
    load_source,
    toolkit_names,
    with_paths_from,
    with_research_spelled_out,
)
from agent_runtime.errors import ParameterWarning, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.support.options import merge, suggestion
from agent_runtime.tools.loading import is_tool_file
from agent_runtime.tools.tool import Tool

Source = str | Path  # a toolkit, a file of tools or a sub-agent


@dataclass(frozen=True, kw_only=True)
class ToolChoice:
    """What the command line says about tools."""

    instead: Sequence[str] | None = None  # of those that the file lists
    added: Sequence[str] = ()
    options: Mapping[str, Json] = field(default_factory=dict)  # by toolkit, over the file's


class _Plan(NamedTuple):
    """One agent's tools, before any is built."""

    sources: list[Source]  # toolkits and files
    options: Mapping[str, Json]  # by toolkit
    subagents: dict[str, "_Plan"]

    def walk(self) -> Iterator["_Plan"]:
        yield self
        for below in self.subagents.values():
            yield from below.walk()

    def all_sources(self) -> set[Source]:
        return {source for plan in self.walk() for source in plan.sources}


class ConfigTools:
    """`options_of` gives the options of `Agent` that a table sets, but for its model and tools."""

    def __init__(
        self,
        file: ConfigFile,
        folder: Path,
        where: str,
        find_model: Callable[[str | None], Model],
        options_of: Callable[[AgentTable], Json],
    ) -> None:
        self._file = file
        self._folder = folder
        self._where = where
        self._find_model = find_model
        self._options_of = options_of
        self._tables = file.subagents()
        self._loaded: list[tuple[Source, Json, list[Tool]]] = []

    def load(self, choice: ToolChoice, model: Model | None) -> list[Tool]:
        """The main agent's tools. `model` is its model, which sub-agents inherit."""
        self._check_names(choice)
        options = with_paths_from(self._folder, self._file.toolkits)
        if self._file.mcpServers:
            options = merge(options, {"mcp": {"servers": self._file.mcpServers}})
        replaced = self._replaceable(choice, options) - choice.options.keys()
        sources = [*(choice.instead or self._main_sources()), *choice.added]
        plan = self._plan(sources, merge(options, choice.options))
        check_are_loaded(plan.options, plan.all_sources(), replaced)
        self._warn_of_unused(plan)
        return self._tools(plan, model)

    def _replaceable(self, choice: ToolChoice, options: Mapping[str, Json]) -> set[str]:
        """The toolkits whose absence may be the flags' doing, and so is no mistake in the file."""
        if choice.instead:
            return set(options)
        if choice.added:  # a corpus takes the web's place in `research`
            return set(map(str, self._plan(self._main_sources(), options).all_sources()))
        return set()

    def _check_names(self, choice: ToolChoice) -> None:
        if not self._tables:
            return
        toolkits = toolkit_names()
        known = {*toolkits, *self._tables}
        lists = {self._where: self._file.tools, "--tools": choice.instead}
        for name, table in self._tables.items():
            if name in toolkits or is_tool_file(name):
                problem = f"{name!r} is the name of a toolkit or a file; give the sub-agent another"
                raise UsageError(f"{self._place(name)}: {problem}")
            lists[self._place(name)] = table.tools
        for place, names in lists.items():
            for name in names or ():
                if name not in known and not is_tool_file(name):
                    problem = f"{name!r} is no toolkit, .py file or sub-agent"
                    raise UsageError(f"{place}: {problem}. {suggestion(name, known)}")

    def _place(self, name: str) -> str:
        return f"{self._where}, [agents.{name}]"

    def _main_sources(self) -> list[Source]:
        """A sub-agent that no other one names is the main agent's."""
        named = {name for table in self._tables.values() for name in table.tools or ()}
        sources = self._listed(self._file.tools)
        sources += ["mcp"] if self._file.mcpServers else []
        return sources + [name for name in self._tables if name not in named]

    def _listed(self, names: Sequence[str]) -> list[Source]:
        return [self._folder / name if is_tool_file(name) else name for name in names]

    def _plan(self, sources: Sequence[Source], options: Mapping[str, Json]) -> _Plan:
        own = [source for source in sources if source not in self._tables]
        plan = _Plan(with_research_spelled_out(own, options), options, {})
        for name in sources:
            if isinstance(name, str) and name in self._tables:
                plan.subagents[name] = self._plan_below(plan, name)
        return plan

    def _plan_below(self, caller: _Plan, name: str) -> _Plan:
        table = self._tables[name]
        own_options = with_paths_from(self._folder, table.toolkits)
        sources = caller.sources if table.tools is None else self._listed(table.tools)
        plan = self._plan(sources, merge(caller.options, own_options))
        try:
            check_are_loaded(own_options, plan.all_sources())
        except UsageError as error:
            raise UsageError(f"{self._place(name)}: {error}") from None
        return plan

    def _warn_of_unused(self, main: _Plan) -> None:
        used = {name for plan in main.walk() for name in plan.subagents}
        for name in sorted(self._tables.keys() - used):
            text = f"the sub-agent {name!r} is left out: --tools replaces all tools, so name it too"
            warnings.warn(text, ParameterWarning, stacklevel=2)

    def _tools(self, plan: _Plan, model: Model | None) -> list[Tool]:
        tools = [tool for source in plan.sources for tool in self._load_once(source, plan.options)]
        return tools + [self._subagent(name, own, model) for name, own in plan.subagents.items()]

    def _load_once(self, source: Source, options: Mapping[str, Json]) -> list[Tool]:
        """Agents with the same options share a toolkit, and so its index and its connections."""
        own = options.get(str(source), {})
        for loaded_source, loaded_options, tools in self._loaded:
            if (loaded_source, loaded_options) == (source, own):
                return tools
        tools = load_source(source, own, self._find_model)
        self._loaded.append((source, own, tools))
        return tools

    def _subagent(self, name: str, plan: _Plan, callers_model: Model | None) -> Tool:
        table = self._tables[name]
        try:
            inherited = None if table.model else callers_model
            model = inherited or self._find_model(table.model)
            agent = Agent(model, tools=self._tools(plan, model), **self._options_of(table))
        except UsageError as error:
            if str(error).startswith(f"{self._where}, "):  # it names its place
                raise
            problem = str(error).removeprefix(f"{self._where}: ")
            raise UsageError(f"{self._place(name)}: {problem}") from None
        tool = agent.as_tool(
            name, description=table.description, max_concurrency=table.max_concurrency
        )
        return replace(tool, function=SubAgent(agent.settings, follows_caller=not table.model))
