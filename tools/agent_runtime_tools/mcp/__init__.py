"""The `mcp` toolkit: the tools of MCP servers."""

from pathlib import Path
from typing import Any

from agent_runtime import Tool, UsageError
from agent_runtime_tools.mcp.config import Settings, read_servers
from agent_runtime_tools.mcp.editors import Source, read_file
from agent_runtime_tools.options import check_installed


def toolkit(
    *, path: Path | None = None, servers: dict[str, dict[str, Any]] | None = None
) -> list[Tool]:
    """Gives the model the tools of Model Context Protocol servers.

    It needs the `mcp` extra. Loading it starts or connects to each server, to list its tools.

    Args:
        path: A JSON or TOML file that names the servers, such as your editor's. `--mcp FILE` sets
            this option and adds the toolkit.
        servers: Each server's settings by its name, as `[mcpServers.NAME]` gives them in
            agent.toml. A server here replaces the server of the same name in `path`.
    """
    if path is None and not servers:
        raise UsageError(
            "the mcp toolkit needs servers: pass --mcp FILE, or add [mcpServers.NAME] to agent.toml"
        )
    configs = read_settings(path, servers or {})
    check_installed("mcp", "PIL", extra="mcp")
    from agent_runtime_tools.mcp.tools import connect

    return connect(configs)


def read_settings(path: Path | None, servers: dict[str, dict[str, Any]]) -> list[Settings]:
    """The file's servers and then the others, each of which replaces its namesake in the file."""
    in_file, source = read_file(path) if path else ({}, Source())
    if not in_file and not servers:
        raise UsageError(f"{path} names no MCP server")
    found = []
    for name, entry in (in_file | servers).items():
        found += read_servers({name: entry}, Source() if name in servers else source)
    return found
