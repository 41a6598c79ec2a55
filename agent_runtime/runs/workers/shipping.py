"""Gets an agent, and the code that it needs, from the coordinator to a worker."""

import atexit
import pickle
import secrets
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec import Struct

from agent_runtime.agent.agent import Agent
from agent_runtime.dialects import register_dialect, registered_dialects
from agent_runtime.errors import UsageError
from agent_runtime.runs.task_agents import TaskAgents
from agent_runtime.support.file_names import RUN_FILE
from agent_runtime.tools.loading import TOOL_FILE_PREFIX, import_file

MAX_SOURCE_BYTES = 32 * 2**20
_NEVER_SHIPPED = ("agent_runtime", "agent_runtime_tools", "__main__", "__mp_main__")

AgentSource = Agent | Callable[[], Agent]


class Shipment(Struct, frozen=True, tag=True):
    versions: str
    agents: bytes
    import_path: list[str] = []  # for a worker on this machine
    tool_files: list[str] = []
    sources: dict[str, bytes] = {}  # for one elsewhere
    must_see: dict[str, str] = {}


def _versions() -> str:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"agent-runtime {version('agent-runtime')} on Python {python}"


def pack(source: AgentSource, agents: TaskAgents, *, same_machine: bool) -> Shipment:
    pickled = _pickled(source, agents)
    modules = _module_files()
    tool_files = {
        name: path
        for name, path in modules.items()
        if name.startswith(TOOL_FILE_PREFIX) and path.is_file()
    }
    if same_machine:
        # Only the files that the agent refers to, as a scorer's may load a model.
        needed = [str(path) for name, path in tool_files.items() if name.encode() in pickled]
        return Shipment(_versions(), pickled, list(map(str, sys.path)), needed)
    files = dict(_own_modules(modules, list(tool_files.values())))
    if sum(path.stat().st_size for path in files.values()) > MAX_SOURCE_BYTES:
        raise UsageError(
            f"your own modules exceed {MAX_SOURCE_BYTES >> 20} MiB; "
            "install them on the workers instead"
        )
    sources = {name: path.read_bytes() for name, path in files.items()}
    return Shipment(_versions(), pickled, sources=sources, must_see=_shared_paths(agents))


def _pickled(source: AgentSource, agents: TaskAgents) -> bytes:
    import cloudpickle

    settings = agents.models, agents.folders, agents.needs_prices, agents.recording
    try:
        cloudpickle.dumps(agents.deps)
    except Exception as error:
        raise UsageError(
            f"deps cannot be sent to workers ({error}). Have them connect at their first use"
        ) from None
    try:
        given = agents.lost_state, agents.approvals, agents.deps
        shipped = (source, *settings, given, registered_dialects())
        pickled: bytes = cloudpickle.dumps(shipped)
    except Exception as error:
        raise UsageError(
            f"the agent cannot be sent to workers ({error}). Pass a function that builds it, "
            "or move its tools into a module that can be imported"
        ) from None
    return pickled


def _module_files() -> dict[str, Path]:
    files = {}
    for name, module in list(sys.modules.items()):
        if file := getattr(module, "__dict__", {}).get("__file__"):
            files[name] = Path(file)
    return files


def _shared_paths(agents: TaskAgents) -> dict[str, str]:
    """Paths that prove a shared file system to a worker, with what needs one."""
    paths = {}
    if agents.an_attachment:
        paths[str(agents.an_attachment)] = "the tasks' attachments"
    if agents.recording:
        paths[str(agents.recording.folder / RUN_FILE)] = "the recording"
    if agents.agent.uses_workspace:
        root = agents.agent.workspaces or agents.folders.workspaces
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in root.glob(".shared-*"):
            old.unlink()
        token = root / f".shared-{secrets.token_hex(8)}"
        token.touch()
        paths[str(token)] = "workspaces, so that an episode can move between nodes"
    return paths


def _own_modules(modules: dict[str, Path], tool_files: list[Path]) -> Iterator[tuple[str, Path]]:
    """The Python files that no package manager installed, by the path that imports them."""
    for file in tool_files:  # a tool may import its neighbours only once it runs
        for path in file.parent.glob("*.py"):
            if _is_free(path, modules):
                yield path.name, path
    for name, path in modules.items():
        is_there_already = name.partition(".")[0] in _NEVER_SHIPPED or _is_installed(path)
        if path.suffix == ".py" and not is_there_already and path.is_file():
            ending = "/__init__.py" if path.name == "__init__.py" else ".py"
            yield name.replace(".", "/") + ending, path


def _is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def _is_free(path: Path, modules: dict[str, Path]) -> bool:
    return path.stem not in sys.stdlib_module_names and modules.get(path.stem, path) == path


def unpack(shipment: Shipment) -> TaskAgents:
    if shipment.versions != _versions():
        raise UsageError(f"the worker has {_versions()}, and this machine has {shipment.versions}")
    for path, purpose in shipment.must_see.items():
        if not Path(path).exists():
            raise UsageError(
                f"{Path(path).parent} must be one shared folder on every node, for {purpose}"
            )
    sys.path[:0] = [entry for entry in shipment.import_path if entry not in sys.path]
    if shipment.sources:
        folder = Path(tempfile.mkdtemp(prefix="agent-runtime-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, source in shipment.sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)
        sys.path.append(str(folder))
    for file in shipment.tool_files:
        import_file(Path(file))
    shipped = pickle.loads(shipment.agents)
    agent, models, folders, needs_prices, recording, given, dialects = shipped
    for dialect in dialects:
        register_dialect(dialect)
    built = agent if isinstance(agent, Agent) else agent()
    agents = TaskAgents(built.settings, models.get, folders)
    agents.needs_prices = needs_prices
    agents.recording = recording
    agents.lost_state, agents.approvals, agents.deps = given
    agents.require_ready(agents.agent)
    for name in models:
        agents.require_ready(agents.for_task({"model": name})[0])
    return agents


def shared_resources(agents: TaskAgents) -> list[tuple[Any, str]]:
    """Each limit and cache that all workers share, as its owner and attribute.

    The order is the same in every process.
    """
    resources: list[tuple[Any, str]] = []
    named = [live for model in agents.models.values() for live in model.live.chain]
    for live in (*(model.live for model in agents.agent.models()), *named):
        resources += [(live.limits, "requests"), (live.limits, "tokens")]
        resources.append((live.service, "first_writes"))
    for agent in agents.agent.family():
        resources += [(tool.handler, "slots") for tool in agent.tools.values()]
        if agent.tool_cache:
            resources.append((agent.tool_cache.file, "slot"))
    if agents.agent.environment:
        resources.append((agents.agent.environment, "slots"))
    return resources
