"""Lists all that users' programs, scripts and files may rely on. `python tests/public_surface.py` records additions."""

import importlib
import inspect
import typing
from importlib.metadata import entry_points
from pathlib import Path

import msgspec

import agent_runtime
from agent_runtime import Agent, Episode, Model, ScriptedModel, Tool, ToolCache, ToolCall, load_tools, run_batch_sync
from agent_runtime.agent import config, patterns, scenario, steps
from agent_runtime.agent.views import ViewRules
from agent_runtime.cli import _COMMANDS, app
from agent_runtime.dialects import ChatTemplate, registered_dialects
from agent_runtime.errors import ErrorKind
from agent_runtime.evals.pytest_plugin import RECORD_FLAG, Scenario
from agent_runtime.gateway.server import _ROUTES
from agent_runtime.messages import Role, Setup, StopReason
from agent_runtime.models.prices import Prices
from agent_runtime.models.profiles import providers
from agent_runtime.models.transport import Timeouts
from agent_runtime.probes import check, findings, measures
from agent_runtime.protocols.profile import Profile
from agent_runtime.registry.loading import TOOLKIT_GROUP
from agent_runtime.runs.task_input.reader import _ALIASES
from agent_runtime.scorers import Judge
from agent_runtime_tools.citations import only_opened

RECORD = Path(__file__).with_suffix(".txt")
PACKAGES = ["agent_runtime", *(f"agent_runtime.{name}" for name in ("dialects", "scorers", "evals", "training"))]

# Users read these, and only we make them.
RESULTS = {"BatchStopped", "Comparison", "Estimate", "ImportResult", "Progress", "Report", "ToolContext"}


def default(value):
    if value is inspect.Parameter.empty:
        return "!"
    plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return f"={value!r}".replace(" ", "") if plain else "=…"


def parameters(function):
    """`1:name` may be given by position, and `name!` must be given."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        yield "async"
    for position, p in enumerate(found, 1):
        if typing.get_origin(p.annotation) is typing.Unpack:
            yield from (f"{name}=…" for name in typing.get_args(p.annotation)[0].__annotations__)
        elif p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
            yield "**" if p.kind is p.VAR_KEYWORD else "*"
        else:
            yield f"{'' if p.kind is p.KEYWORD_ONLY else f'{position}:'}{p.name}{default(p.default)}"


def examples(folder):
    """An instance of each class that sets attributes on itself."""
    model = ScriptedModel([ToolCall("look", {}), "Done."])
    contexts = []

    def look(context: agent_runtime.ToolContext):
        contexts.append(context)

    run = run_batch_sync(Agent(model, tools=[look]), ["Look."], out=folder / "run")
    [episode] = run
    errors = [agent_runtime.ModelError(""), agent_runtime.BatchStopped("", "", run)]
    made = [Agent(model), Model("m", base_url="localhost:1"), Tool("t"), ToolCache(folder / "cache"), Judge(model)]
    template = ChatTemplate("{% for message in messages %}{{ message.content }}{% endfor %}")
    return {
        type(it): it
        for it in (run, model, episode, episode.messages[1].turn.setup, template, *contexts, *errors, *made)
    }


def records_in(hint):
    if inspect.isclass(hint) and issubclass(hint, msgspec.Struct):
        yield hint
    for part in typing.get_args(hint):
        yield from records_in(part)


def describe_class(name, kind, example, surface):
    if typing.is_typeddict(kind):
        surface[name] = list(kind.__annotations__)
        return
    inherited = dir(Exception) if issubclass(kind, BaseException) else ()
    surface[name] = [member for member in dir(example or kind) if member[0] != "_" and member not in inherited]
    surface[name] += [member for member in ("__iter__", "__len__", "__call__", "__add__") if member in vars(kind)]
    if issubclass(kind, BaseException):
        surface[name] += [f"is:{base.__name__}" for base in kind.__mro__[1:-2]]
    is_made_by_users = any(name in surface.get(package, ()) for package in PACKAGES) and name not in RESULTS
    if is_made_by_users and ("__init__" in vars(kind) or issubclass(kind, msgspec.Struct)):
        surface[f"{name}()"] = list(parameters(kind))
    for member in surface[name]:
        if member in vars(kind) and inspect.isroutine(getattr(kind, member)):
            surface[f"{name}.{member}()"] = list(parameters(getattr(kind, member)))


def python_names(folder):
    surface, instances, described, reached = {}, examples(folder), set(), []
    for package in map(importlib.import_module, PACKAGES):
        surface[package.__name__] = list(package.__all__)
        for name in package.__all__:
            if inspect.isclass(value := getattr(package, name)):
                reached.append(value)
            elif inspect.isfunction(value):
                surface[f"{name}()"] = list(parameters(value))
    reached.append(Setup)
    for kind in reached:  # grows by the records that public ones hold
        if kind not in described:
            described.add(kind)
            describe_class(kind.__name__, kind, instances.get(kind), surface)
            if issubclass(kind, msgspec.Struct):
                reached += [record for hint in typing.get_type_hints(kind).values() for record in records_in(hint)]
    surface["only_opened()"] = list(parameters(only_opened))
    surface["an episode as JSON"] = list(Episode().to_dict())
    return surface


def stored_records():
    """A reader passes over a field that it does not know, so a renamed one would be lost in silence."""
    reached = list(records_in(steps.Step))
    for kind in reached:
        tag = kind.__struct_config__.tag
        yield f"a stored {kind.__name__}", [*kind.__struct_encode_fields__, *([f"type:{tag}"] if tag else [])]
        held = (record for hint in typing.get_type_hints(kind).values() for record in records_in(hint))
        reached += [record for record in dict.fromkeys(held) if record not in reached]


def flags(command):
    for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter):
        if argument.show:
            value = argument.field_info.default
            yield from (f"{name}{'' if value is None else default(value)}" for name in argument.names)
            yield from (f"{argument.name}:{choice}" for choice in argument.get_choices() or ())
            if list in map(typing.get_origin, (argument.hint, *typing.get_args(argument.hint))):
                yield f"{argument.name}:repeats"


def toolkits(folder):
    (folder / "skills/a").mkdir(parents=True)
    (folder / "skills/a/SKILL.md").write_text("---\nname: a\ndescription: A skill.\n---\nDo it.")
    needs = {
        "code": {"unconfined": True},
        "corpus": {"path": folder / "skills", "index_dir": folder / "index"},
        "files": {"image_model": ScriptedModel([])},
        "skills": {"path": folder / "skills"},
    }
    for entry in entry_points(group=TOOLKIT_GROUP):
        if entry.module.startswith("agent_runtime_tools"):
            yield f"toolkit {entry.name}", list(parameters(factory)) if callable(factory := entry.load()) else []
            for tool in () if entry.name == "mcp" else load_tools(entry.name, **needs.get(entry.name, {})):
                schema = tool.spec.parameters
                yield (
                    f"tool {tool.name}",
                    [name + "!" * (name in schema.get("required", ())) for name in schema["properties"]],
                )


def surface(folder):
    keys = {
        "agent.toml": config._File,
        "agent.toml [limits]": config._Limits,
        "a profile": Profile,
        "a scenario's script": scenario.Script,
        "a scenario's expect": scenario.Expectations,
        "a canned result": scenario.CannedResult,
        "a simulated user": scenario.SimulatedUser,
        "agent.toml [context]": ViewRules,
        "a model's timeouts": Timeouts,
        "a model's prices": Prices,
        "check --json": check.Report,
        "a finding of check": findings.Finding,
        "bench --json": measures.Row,
    }
    words = {"a status": steps.Status, "a turn's stop reason": StopReason, "an error's kind": ErrorKind, "a role": Role}
    return {
        **python_names(folder),
        **{f"agent-runtime {command}": list(flags(command)) for command in _COMMANDS},
        **dict(toolkits(folder)),
        **dict(stored_records()),
        **{name: list(record.__struct_fields__) for name, record in keys.items()},
        "a task": [alias for aliases in _ALIASES.values() for alias in aliases],
        **{name: list(typing.get_args(values)) for name, values in words.items()},
        "a pattern": list(patterns.OPERATORS),
        "the pytest plugin": [RECORD_FLAG, *(name for name in vars(Scenario) if name[0] != "_")],
        "providers": sorted(providers()),
        "dialects": [it.name for it in registered_dialects() if type(it).__module__.startswith("agent_runtime.")],
        "the gateway's routes": list(_ROUTES),
    }


def recorded():
    lines = RECORD.read_text("utf-8").splitlines() if RECORD.exists() else ()
    return {name: items.split() for name, _, items in (line.partition(" ->") for line in lines)}


def missing(items, *, among):
    lacks = [name for name in items if name not in among]
    return lacks + [f"{name} -> {item}" for name in items for item in items[name] if item not in among.get(name, item)]


def broken(today):
    """What is gone or changed, and what has become required or async."""
    then = recorded()
    return missing(then, among=today) + [item for item in missing(today, among=then) if item.endswith(("!", "> async"))]


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        today = surface(Path(scratch))
    if faults := broken(today):
        raise SystemExit("These would break programs written against a release:\n" + "\n".join(faults))
    RECORD.write_text("".join(" ".join([name, "->", *items]) + "\n" for name, items in today.items()), "utf-8")
