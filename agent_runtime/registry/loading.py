"""Finds tools by a toolkit's name or in a Python file."""

import hashlib
import importlib.util
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from agent_runtime.errors import UsageError
from agent_runtime.options import suggestion
from agent_runtime.registry.tool import Tool, as_tools

TOOLKIT_GROUP = "agent_runtime.toolkits"
TOOL_FILE_PREFIX = "_tool_file_"


def is_tool_file(source: str | Path) -> bool:
    return isinstance(source, Path) or source.lower().endswith(".py")


def load_tools(source: str | Path) -> list[Tool]:
    """A toolkit's tools; or a Python file's `TOOLS` list, or else every `@tool` in it."""
    if not is_tool_file(source):
        toolkits = entry_points(group=TOOLKIT_GROUP)
        if source not in toolkits.names:
            hint = suggestion(str(source), toolkits.names)
            raise UsageError(f"{source!r} is neither a toolkit nor a .py file. {hint}")
        return as_tools(toolkits[str(source)].load())
    module = import_file(Path(source))
    found = getattr(module, "TOOLS", None)
    if found is None:
        found = [value for value in vars(module).values() if isinstance(value, Tool)]
    if not found:
        raise UsageError(f"{source} has no tools: mark functions with @tool, or list them in TOOLS")
    return as_tools(found)


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"{path}: no such file of tools")
    full = path.resolve()
    name = f"{TOOL_FILE_PREFIX}{hashlib.sha256(bytes(full)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, full)
    if not (spec and spec.loader):
        raise UsageError(f"{path} is not a Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if str(full.parent) not in sys.path:
        sys.path.append(str(full.parent))  # so that it can import the files beside it
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(full)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"{place}: {type(error).__name__}: {error}") from error
    return module
