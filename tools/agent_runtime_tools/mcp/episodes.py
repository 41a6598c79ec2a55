"""Gives each episode a server of its own, so that episodes do not see each other's state."""

import copy
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agent_runtime import ToolContext, ToolError
from agent_runtime_tools.mcp import results
from agent_runtime_tools.mcp.config import WORKSPACE, Settings
from agent_runtime_tools.mcp.server import Load, Send, Server, SessionLost

T = TypeVar("T")

# The workspace as the model knows it, from the code toolkit too. The real path differs in a fork.
SHOWN_WORKSPACE = "/workspace"

_PATH_IN_WORKSPACE = re.compile(rf"(file://)?{SHOWN_WORKSPACE}(/.*)?")


def in_workspace(settings: Settings, folder: Path) -> Settings:
    """The settings with `${workspace}` filled in."""

    def filled_in(text: str) -> str:
        return text.replace(WORKSPACE, str(folder))

    config = settings.config
    own = copy.copy(settings)
    own.config = msgspec.structs.replace(
        config,
        args=[filled_in(argument) for argument in config.args],
        env={name: filled_in(value) for name, value in config.env.items()},
        cwd=filled_in(config.cwd),
    )
    return own


def _with_real_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _with_real_paths(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_real_paths(item, folder) for item in value]
    if isinstance(value, str) and _PATH_IN_WORKSPACE.fullmatch(value):
        return value.replace(SHOWN_WORKSPACE, str(folder), 1)
    return value


class OwnServers:
    """Starts an episode's server at its first call. Sub-agents share it, as they do the files.

    A call to one of the tools in `stateful` may leave something that a new session would lack.
    """

    def __init__(self, settings: Settings, stateful: Collection[str]) -> None:
        self._settings = settings
        self._stateful = stateful
        self._load = Load(settings)
        self._key = f"mcp.{settings.name} {id(self)}"

    async def request(self, context: ToolContext, send: Send[T], *, repeatable: bool) -> T:
        server = self._server_of(context)
        changes_state = context.call.name in self._stateful
        if changes_state:
            context.keep_open(f"what the MCP server {self._settings.name!r} keeps")
        while True:
            try:
                return await server.request(send, repeatable=repeatable, keeps_state=changes_state)
            except SessionLost:
                self._report_loss(context)
                server.forget_state()

    def _server_of(self, context: ToolContext) -> Server:
        if self._key not in context.resources:
            if context.past.calls(self._stateful, of_all_agents=True):
                self._report_loss(context)
            settings = self._settings
            if settings.uses_workspace:
                settings = in_workspace(settings, context.workspace.resolve())
            context.resources[self._key] = Server(settings, self._load)  # closed with the episode
        server: Server = context.resources[self._key]
        return server

    def _report_loss(self, context: ToolContext) -> None:
        context.report_lost_state(
            f"what the MCP server {self._settings.name!r} kept (if it keeps nothing for an "
            "episode, set its `shared`; if only files in the workspace, its `workspaceOnly`)"
        )


class Route:
    """The way from a call to its episode's server, and back."""

    def __init__(self, settings: Settings, target: Server | OwnServers) -> None:
        self._settings = settings
        self._target = target

    async def request(self, context: ToolContext, send: Send[T], *, repeatable: bool) -> T:
        if isinstance(self._target, Server):
            return await self._target.request(send, repeatable=repeatable)
        return await self._target.request(context, send, repeatable=repeatable)

    def for_server(self, context: ToolContext, arguments: Any) -> Any:
        if not self._settings.uses_workspace:
            return arguments
        return _with_real_paths(arguments, context.workspace.resolve())

    def for_model(
        self, context: ToolContext, parts: list[results.Part], is_error: bool = False
    ) -> str | list[results.Part]:
        if self._settings.uses_workspace:
            real = str(context.workspace.resolve())
            parts = [
                part.replace(real, SHOWN_WORKSPACE) if isinstance(part, str) else part
                for part in parts
            ]
        if is_error:
            reason = self._settings.secrets.mask(results.as_text(parts))
            raise ToolError(reason or "The tool failed, and gave no reason.")
        return results.as_result(parts, self._settings.secrets)
