"""Loads toolkits with options as people write them: models by name, and relative paths."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from agent_runtime.errors import ParameterWarning, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.tools import loading
from agent_runtime.tools.tool import Tool

RESEARCH = "research"


def load_tools(source: str | Path, /, **options: Any) -> list[Tool]:
    """Returns the tools of a toolkit, as in `load_tools("web", timeout=10)`, or of a Python file.

    A file gives its `TOOLS` list, or else every `@tool` in it. `research` takes options by toolkit,
    as in `load_tools("research", corpus={"path": "notes"})`. Raises `UsageError` for an unknown
    name, a wrong option, or something that the toolkit needs and the machine lacks.
    """
    if source == RESEARCH:
        return _load_all(source, options)
    if loading.is_tool_file(source) and options:
        raise UsageError(f"{source} is a file, and only toolkits take options")
    return _load_all(source, {str(source): options} if options else {})


def _load_all(source: str | Path, options: Mapping[str, Json]) -> list[Tool]:
    for name, own in options.items():
        if not isinstance(own, Mapping):
            raise UsageError(
                f'research takes options by toolkit, as in corpus={{"path": ...}}; check {name!r}'
            )
    chosen = with_research_spelled_out([source], options)
    check_are_loaded(options, chosen)
    return [tool for each in chosen for tool in load_source(each, options.get(str(each), {}))]


def check_are_loaded(
    options: Mapping[str, Json], chosen: Collection[str | Path], replaced: Collection[str] = ()
) -> None:
    """A toolkit that has options must be loaded, unless the command line has `replaced` it."""
    for name in options:
        loading.find_toolkit(name)
    for name in sorted(options.keys() - chosen):
        advice = "name it in `tools`, or in --tools, which replaces that"
        text = f"the toolkit {name!r} has options, but is left out: {advice}"
        if name not in replaced:
            raise UsageError(f"{text}, or remove its options")
        warnings.warn(text, ParameterWarning, stacklevel=2)


def load_source(
    source: str | Path, options: Json, find_model: Callable[[str], Model] = Model
) -> list[Tool]:
    """The tools of one file, or of one toolkit with its options."""
    if loading.is_tool_file(source):
        return loading.tools_in_file(Path(source))
    return loading.build_toolkit(str(source), _converted(str(source), options, Model, find_model))


def toolkit_names() -> set[str]:
    return {*entry_points(group=loading.TOOLKIT_GROUP).names, RESEARCH}


def with_research_spelled_out(
    sources: Iterable[str | Path], options: Mapping[str, Json]
) -> list[str | Path]:
    # Whoever names a corpus asks about it, so the web joins in only if it is chosen too.
    has_corpus = options.get("corpus", {}).get("path")
    research = ["corpus" if has_corpus else "web", "files", "code"]
    chosen: list[str | Path] = []
    for source in sources:
        chosen += research if source == RESEARCH else [source]
    return list(dict.fromkeys(chosen))


def with_paths_from(folder: Path, options: Mapping[str, Json]) -> dict[str, Json]:
    return {
        name: _converted(name, own, Path, lambda path: folder / Path(path).expanduser())
        for name, own in options.items()
    }


def _converted(toolkit: str, options: Json, kind: type, convert: Callable[[str], Any]) -> Json:
    types = loading.option_types(toolkit)

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return [converted(item) for item in value]
        return convert(value) if isinstance(value, str) else value

    return {
        key: converted(value) if loading.takes(types.get(key), kind) else value
        for key, value in options.items()
    }
