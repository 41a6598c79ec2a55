"""agent.toml: named models, tools and limits."""

from pathlib import Path
from typing import Any

from agent_runtime.agent.agent import Agent
from agent_runtime.agent.config_file import AgentTable, ConfigFile, read_config_file
from agent_runtime.agent.config_models import ConfigModels
from agent_runtime.agent.config_tools import ConfigTools, ToolChoice
from agent_runtime.environments.settings import environment_in_file
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.models.profiles import NO_MODEL
from agent_runtime.support.declared_options import checked_value
from agent_runtime.support.options import as_path, suggestion
from agent_runtime.tools.cache import ToolCache
from agent_runtime.tools.loading import function_named
from agent_runtime.tools.tool import Tool


class Config:
    """The models and the agent that an agent.toml describes.

    Raises `UsageError` if the file cannot be read or has a mistake. Without a path, it is empty.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self._where = str(path or "config")
        self._folder = as_path(path, "a config").resolve().parent if path else Path()
        self._file = read_config_file(Path(path)) if path else ConfigFile()
        self._models = ConfigModels(self._file, self._folder, self._where)

    @property
    def model_names(self) -> list[str]:
        """The names of the file's `[models.NAME]` tables."""
        return list(self._file.models)

    @property
    def default_model_name(self) -> str | None:
        """Internal. The file's `model`, or else its only one."""
        if not self._file.model and len(self.model_names) == 1:
            return self.model_names[0]
        return self._file.model

    def model(self, name: str | None = None, **options: Any) -> Model:
        """Makes the file's model of this name, or any other model under the file's `[defaults]`.

        Without a name, it makes the file's `model`. Options of `Model` override the file.
        """
        name = checked_value("name", name, str | None) or self.default_model_name
        if name:
            return self._models.build(name, options)
        if self.model_names:
            raise UsageError(f"name a model, as with --model. {suggestion('', self.model_names)}")
        raise UsageError(NO_MODEL)

    def agent(self, model: Model | str | None = None, **options: Any) -> Agent:
        """Makes the agent that the file describes. `model` and options of `Agent` override it."""
        file = self._file
        settings = self._options_of(file)
        if file.environment and "environment" not in options:
            settings["environment"] = environment_in_file(file.environment, self._folder)
        if "tool_cache" not in options:
            settings["tool_cache"] = self.tool_cache()
        if not isinstance(model, Model):
            model = self.model(model)
        if "tools" not in options:
            settings["tools"] = self.load_tools(ToolChoice(), model)
        return Agent(model, **settings | options)

    def tool_cache(
        self, path: Path | str | None = None, *, cache_only: bool = False
    ) -> ToolCache | None:
        """Internal. The cache at `path`, or else the file's."""
        if path is None and self._file.tool_cache:
            path = self._folder / self._file.tool_cache
        cache_only = cache_only or self._file.cache_only
        if path is not None:
            return ToolCache(path, cache_only=cache_only)
        if cache_only:
            raise UsageError("--cache-only needs a --tool-cache to answer from")
        return None

    def load_tools(self, choice: ToolChoice, model: Model | None = None) -> list[Tool]:
        """Internal. `model` is the one that sub-agents inherit, by default the file's."""
        tools = ConfigTools(self._file, self._folder, self._where, self.model, self._options_of)
        return tools.load(choice, model)

    def _options_of(self, table: AgentTable) -> Json:
        options: Json = {"system": table.system, "answer": table.answer}
        options["needs_approval"] = table.needs_approval
        if table.check_answer:
            options["check_answer"] = function_named(table.check_answer, self._folder, self._where)
        return options | table.limits | table.context
