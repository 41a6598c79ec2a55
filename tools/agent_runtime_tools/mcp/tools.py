"""Makes our tools of the ones that servers list."""

import asyncio
import json
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from mcp import Client, MCPError, types

from agent_runtime import Tool, ToolContext, UsageError
from agent_runtime.support.concurrency import in_thread
from agent_runtime_tools.mcp import results
from agent_runtime_tools.mcp.choosing import Choice
from agent_runtime_tools.mcp.config import Settings
from agent_runtime_tools.mcp.connection import MAX_PAGES, Connection, StartError, background
from agent_runtime_tools.mcp.episodes import SHOWN_WORKSPACE, OwnServers, Route, in_workspace
from agent_runtime_tools.mcp.server import Server
from agent_runtime_tools.mcp.tolerance import ListedTool, has_object_schema

T = TypeVar("T")

MAX_INSTRUCTION_CHARS = 100_000

_NO_SUCH_METHOD = (types.METHOD_NOT_FOUND, types.INVALID_REQUEST, types.INVALID_PARAMS)


def connect(configs: Sequence[Settings]) -> list[Tool]:
    """Starts the servers side by side to list their tools, and leaves the shared ones running.

    If that fails, none is left running.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()  # stands in for an episode's workspace
        servers = [Server(in_workspace(settings, folder)) for settings in configs]
        connections = background.submit(_begin(servers)).result()
        unneeded = connections
        try:
            makers = [
                _ToolMaker(*each, folder)
                for each in zip(configs, servers, connections, strict=True)
            ]
            tools = _tools_of(makers)
            unneeded = [maker.connection for maker in makers if not maker.is_shared]
        finally:
            background.submit(_close(unneeded)).result()
    return tools


async def _begin(servers: Sequence[Server]) -> list[Connection]:
    return [server.connection() for server in servers]


async def _close(connections: Sequence[Connection]) -> None:
    await asyncio.gather(*(connection.close() for connection in connections))


def _tools_of(makers: Sequence["_ToolMaker"]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    owners: dict[str, str] = {}
    for maker in makers:
        for tool in maker.tools():
            if tool.name in tools:
                raise UsageError(
                    f"the MCP servers {owners[tool.name]!r} and {maker.name!r} both give a tool "
                    f"{tool.name!r}: set another `prefix`, or `excludeTools`"
                )
            tools[tool.name] = tool
            owners[tool.name] = maker.name
    return list(tools.values())


class _ToolMaker:
    """Makes the tools of one server, once it has started."""

    def __init__(
        self, settings: Settings, server: Server, connection: Connection, folder: Path
    ) -> None:
        self.name = settings.name
        self.connection = connection
        self._settings = settings
        self._folder = folder
        self._secrets = settings.secrets
        self._choice = Choice(settings)
        try:
            self._client = background.submit(connection.client()).result()
        except StartError as error:
            raise UsageError(f"MCP server {self.name!r} did not start: {error}") from None
        about = self._client.server_info
        self._version = settings.identity(*((about.name, about.version) if about else ()))
        self._offered = [tool for tool in connection.tools if self._choice.offers(tool.name)]
        self.is_shared = self._can_be_shared()
        self._route = Route(settings, server if self.is_shared else self._own_servers())

    def _can_be_shared(self) -> bool:
        if self._settings.config.shared is not None:
            return self._settings.config.shared
        if self._settings.uses_workspace:
            return False
        return not self.connection.has_session or all(map(self._only_reads, self._offered))

    def _only_reads(self, tool: ListedTool) -> bool:
        return tool.read_only or self._choice.may_cache(tool.name)

    def _own_servers(self) -> OwnServers:
        stateful = [tool for tool in self._offered if not self._only_reads(tool)]
        if not stateful and self._settings.config.shared is False:  # its annotations mislead
            stateful = self._offered
        if self._settings.config.workspace_only:
            stateful = []
        return OwnServers(self._settings, {self._choice.prefix + tool.name for tool in stateful})

    def tools(self) -> list[Tool]:
        try:
            return self._tools()
        except UsageError as error:
            reason = self._secrets.hide_keys(str(error))
            raise UsageError(f"MCP server {self.name!r}: {reason}") from None

    def _tools(self) -> list[Tool]:
        instructions = self._introduced(self._client.instructions)
        resource_tools = self._resource_tools() if self._settings.config.resources else {}
        self._choice.check([*(tool.name for tool in self.connection.tools), *resource_tools])
        made = []
        faults = []
        for tool in self._offered:
            try:
                made.append(self._tool(tool, instructions))
            except Exception as error:  # go on, so that the user hears of all such tools at once
                reason = self._secrets.mask(str(error))
                faults.append(f"the tool {tool.name!r} cannot be used: {reason}")
        if faults:
            advice = "To go on without such a tool, name it in `excludeTools`"
            raise UsageError(f"{'; '.join(faults)}. {advice}")
        made += [tool for name, tool in resource_tools.items() if not self._choice.forbids(name)]
        return made

    def _shown(self, text: str) -> str:
        return self._secrets.hide_keys(text).replace(str(self._folder), SHOWN_WORKSPACE)

    def _workspace_use(self, *, only_reads: bool) -> bool | Literal["read", "only"]:
        if not self._settings.uses_workspace:
            return False
        if only_reads:
            return "read"
        return "only" if self._settings.config.workspace_only else True

    def _introduced(self, instructions: str | None) -> str | None:
        if not instructions or not self._settings.config.instructions:
            return None
        if len(instructions) > MAX_INSTRUCTION_CHARS:
            raise UsageError(
                f"its instructions are over {MAX_INSTRUCTION_CHARS:,} characters; set "
                "`instructions` to false"
            )
        heading = f"From the MCP server {self._settings.name!r}"
        if self._choice.prefix:
            heading += f", whose tools start with {self._choice.prefix}"
        return f"{heading}:\n{self._shown(instructions.strip())}"

    def _tool(self, listed: ListedTool, instructions: str | None) -> Tool:
        if not has_object_schema(listed):
            raise UsageError("its inputSchema is not of type 'object'")
        route = self._route
        cacheable = self._choice.may_cache(listed.name)
        repeatable = listed.read_only or listed.idempotent or cacheable

        # The context has a name that none of the server's parameters will have.
        async def call(_tool_context: ToolContext, **arguments: Any) -> str | list[results.Part]:
            arguments = route.for_server(_tool_context, arguments)
            result = await route.request(
                _tool_context,
                lambda client: client.call_tool(listed.name, arguments),
                repeatable=repeatable,
            )
            parts = await in_thread(results.call_parts, result)
            return await in_thread(route.for_model, _tool_context, parts, result.is_error)

        return Tool(
            self._choice.prefix + listed.name,
            description=self._shown(listed.description),
            parameters=self._without_keys(listed.schema),
            function=_without_context(call) if self.is_shared else call,
            timeout=None,  # the server has one, which leaves out the wait for a slot or a restart
            sequential=not self._only_reads(listed),
            repeatable=repeatable,
            cacheable=cacheable,
            workspace=self._workspace_use(only_reads=self._only_reads(listed)),
            instructions=instructions,
            version=self._version,
        )

    def _without_keys(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A server may put its own key into a parameter's default or description."""

        def hidden(fields: dict[str, Any]) -> dict[str, Any]:
            for name in ("default", "description"):
                if isinstance(fields.get(name), str):
                    fields[name] = self._shown(fields[name])
            return fields

        return dict(json.loads(json.dumps(schema), object_hook=hidden))

    def _resource_tools(self) -> dict[str, Tool]:
        if self._client.server_capabilities.resources is None:
            raise UsageError("it has no resources; leave `resources` out")
        route = self._route

        async def list_resources(
            context: ToolContext, cursor: str | None = None
        ) -> str | list[results.Part]:
            """Lists the resources that the server offers.

            Args:
                cursor: Where to go on, as the page before says.
            """
            lines = await route.request(
                context, lambda client: _resource_lines(client, cursor), repeatable=True
            )
            return route.for_model(context, lines or ["There are none."])

        async def read_resource(context: ToolContext, uri: str) -> str | list[results.Part]:
            """Reads one of the server's resources.

            Args:
                uri: Its URI.
            """
            uri = route.for_server(context, uri)
            result = await route.request(
                context, lambda client: client.read_resource(uri), repeatable=True
            )
            parts = await in_thread(results.resource_parts, result.contents)
            return route.for_model(context, parts)

        return {
            function.__name__: Tool(
                self._choice.prefix + function.__name__,
                function=function,
                timeout=None,
                workspace=self._workspace_use(only_reads=True),
                cacheable=self._choice.may_cache(function.__name__),
                version=self._version,
            )
            for function in (list_resources, read_resource)
        }


def _without_context(call: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    """A shared server needs no episode, so its tools can also be called directly."""

    async def plain_call(**arguments: Any) -> T:
        return await call(None, **arguments)

    return plain_call


async def _resource_lines(client: Client, cursor: str | None) -> list[results.Part]:
    """One page of resources. The first page also has the templates."""
    lines: list[results.Part] = []
    if not cursor:
        for template in await _templates(client):
            details = (template.uri_template, template.name, template.description)
            lines.append(results.resource_line("Resource template", *details))
    page = await client.list_resources(cursor=cursor or None)
    for item in page.resources:
        lines.append(results.resource_line("Resource", item.uri, item.name, item.description))
    if page.next_cursor:
        lines.append(f"There are more, at the cursor {page.next_cursor!r}.")
    return lines


async def _templates(client: Client) -> list[types.ResourceTemplate]:
    templates: list[types.ResourceTemplate] = []
    cursor = None
    try:
        for _ in range(MAX_PAGES):
            page = await client.list_resource_templates(cursor=cursor)
            templates += page.resource_templates
            cursor = page.next_cursor
            if not cursor:
                break
    except MCPError as error:
        if error.code not in _NO_SUCH_METHOD:
            raise
    return templates
