"""The `mcp` toolkit: the tools of MCP servers. See docs/mcp.md."""

from pathlib import Path
from typing import Any

from agent_runtime import Tool, UsageError, import_extra
from agent_runtime_tools.mcp.config import read_file, read_servers

__all__ = ["toolkit"]


def toolkit(*, path: Path | None = None, servers: dict[str, dict[str, Any]] | None = None) -> list[Tool]:
    """Starts or connects to each server. One in `servers` replaces its namesake in the file at `path`."""
    if path is None and not servers:
        raise UsageError("the mcp toolkit needs servers: pass --mcp FILE, or add [mcpServers.NAME] to agent.toml")
    configs = read_servers((read_file(Path(path)) if path else {}) | (servers or {}))
    import_extra("mcp", "mcp")
    from agent_runtime_tools.mcp.tools import connect

    return connect(configs)
