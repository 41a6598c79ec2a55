"""The flags that shape an agent, which several commands share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Group, Parameter

from agent_runtime.agent.agent import Agent
from agent_runtime.agent.config import Config
from agent_runtime.agent.config_tools import ToolChoice
from agent_runtime.agent.options import AnswerForm, PlainOptions
from agent_runtime.cli.flags import Flags
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.environments.settings import environment_in_file
from agent_runtime.errors import UsageError
from agent_runtime.support.declared_options import PathOption

_PATH_TOOLKITS = ("corpus", "skills", "mcp")


@Parameter(name="*", group=Group("Agent", sort_key=2))
@dataclass(frozen=True, kw_only=True, eq=False)
class AgentFlags(Flags, PlainOptions):
    tools: list[str] | None = None
    """A toolkit (research, corpus, web, files, code, calculator) or a Python file of tools. Repeat
    the flag for several. They replace the tools of --config.
    """
    environment: str | None = None
    """A Python file with an Environment, as FILE.py or FILE.py:CLASS."""
    tool_option: list[str] | None = None
    """A toolkit's option, as in web.backend=searxng. You can give several."""
    corpus: list[Path] | None = None
    """Documents to search: a folder, or a JSONL file of id, title and text.
    You can give several."""
    skills: PathOption | None = None
    """A folder of skills."""
    mcp: PathOption | None = None
    """A JSON or TOML file of MCP servers, such as your editor's."""
    tool_cache: PathOption | None = None
    """A file that keeps the results of cacheable tools, for this run and later ones."""
    cache_only: Annotated[bool, Parameter(show_default=False)] = False
    """Never run cacheable tools, and answer their calls only from --tool-cache."""
    answer: AnswerForm = "text"
    """The form of the answer: the last reply, what its `<answer>` tags hold, or a report that cites
    only sources that were opened.
    """
    last_turn: Annotated[bool, Parameter(show_default=False)] = False  # as a flag, only a switch
    recall: Annotated[bool, Parameter(negative="--no-recall")] = True
    """Once a result is hidden, offer the model a tool that shows it again."""

    def build(self, model: ModelFlags) -> Agent:
        config = Config(model.config)
        chosen = model.build()
        given = self.given()
        options = {name: given[name] for name in given.keys() & {*PlainOptions.names(), "answer"}}
        options["tools"] = config.load_tools(self._tool_choice(), chosen)
        options["tool_cache"] = config.tool_cache(self.tool_cache, cache_only=self.cache_only)
        if self.environment:
            options["environment"] = environment_in_file(self.environment)
        return config.agent(chosen, **options)

    def _tool_choice(self) -> ToolChoice:
        options = _toolkit_options(self.tool_option or ())
        added = [name for name in _PATH_TOOLKITS if getattr(self, name)]
        for name in added:
            options.setdefault(name, {})["path"] = getattr(self, name)
        return ToolChoice(instead=self.tools, added=added, options=options)


def _toolkit_options(settings: Iterable[str]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for setting in settings:
        parts = re.fullmatch(r"([\w-]+)\.([\w-]+)=(.*)", setting, re.DOTALL)
        if not parts:
            raise UsageError("--tool-option takes TOOLKIT.OPTION=VALUE, as in web.backend=searxng")
        toolkit, option, text = parts.groups()
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            value = text
        options.setdefault(toolkit, {})[option.replace("-", "_")] = value
    return options
