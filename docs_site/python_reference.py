"""The reference's page on Python: every public name, from its docstring."""

from collections.abc import Iterator

import griffe

from docs_site import markdown, source

MODULES = (
    "agent_runtime",
    "agent_runtime.scorers",
    "agent_runtime.evals",
    "agent_runtime.training",
    "agent_runtime.training.adapters.trl",
    "agent_runtime.training.adapters.trl_async",
    "agent_runtime.training.adapters.verl",
    "agent_runtime.dialects",
    "agent_runtime.environments.openenv",
    "agent_runtime_tools.citations",
    "agent_runtime_tools.corpus",
)
BASES = ("agent_runtime.models.model.Model", "agent_runtime.environments.base.Environment")
PROFILE = "agent_runtime.protocols.profile.Profile"  # users give its fields as a dict
FIRST = (
    *("Agent", "Model", "tool", "Tool", "Episode", "run_batch", "Run", "report", "export_run"),
    *("ToolCall", "ModelError"),  # before their subclasses, which link to their fields
)
INTRODUCTION = """\
This page lists every public name, by the module that you import it from. Options are keyword-only.
Whatever is not on this page or elsewhere in the manual is internal, and may change."""

_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def exported(module: str) -> list[griffe.Object]:
    """The names that most programs use come first, and the rest in alphabetical order."""
    names = sorted(map(str, source.find(module).exports or ()), key=str.lower)
    names = list(dict.fromkeys([*(name for name in FIRST if name in names), *names]))
    return [source.find(f"{module}.{name}") for name in names]


def heading_of(item: griffe.Object) -> str:
    """`Tool` and `tool` need different anchors."""
    return f"class {item.name}" if item.is_class else item.name


def link_to(item: griffe.Object) -> str:
    return f"[`{item.name}`](#{heading_of(item).replace(' ', '-').lower()})"


class PythonPage:
    def __init__(self) -> None:
        self.undocumented: list[str] = []
        self._listed_under: dict[str, str] = {}  # each field is described once, and then linked

    def text(self) -> str:
        blocks = ["# Python reference", INTRODUCTION]
        for module in MODULES:
            items = exported(module)
            blocks += [f"## {module}", ", ".join(map(link_to, items))]
            for item in items:
                blocks += self._entry(item)
        profile = source.find(PROFILE)
        blocks += ["## Profile fields", markdown.paragraphs(self._text_of(profile))]
        blocks += self._fields(source.members_of(profile), "")
        return markdown.page(blocks)

    def _entry(self, item: griffe.Object) -> Iterator[str]:
        yield f"### {heading_of(item)}"
        if item.is_class:
            yield from self._class(item)
        elif item.is_function:
            yield from self._function(item, item.name, link_to(item))
        else:
            yield markdown.paragraphs(self._text_of(item))

    def _class(self, cls: griffe.Class) -> Iterator[str]:
        link = link_to(cls)
        maker = cls.members.get("__init__")
        is_written = maker is not None and bool(maker.lineno) and _is_for_users(maker)
        if is_written:
            yield markdown.signature(cls.name, _parameters(maker))
        yield markdown.paragraphs(self._text_of(cls))
        if is_written:
            yield markdown.paragraphs(source.text_of(maker))
            yield from self._options(maker, link)
        members = source.members_of(cls)
        if base := next((base for base in cls.mro() if base.path in BASES), None):
            yield f"It has the attributes and methods of {link_to(base)}."
            inherited = {member.name for member in source.members_of(base)}
            members = [member for member in members if member.name not in inherited]
        attributes = [member for member in members if member.is_attribute]
        if attributes and is_written:
            yield "It has these attributes:"
        yield from self._fields(attributes, link)
        for method in members:
            if method.is_function:
                name = f"{cls.name}.{method.name}"
                yield f"#### {name}"
                method_link = f"[`{name}`](#{name.replace('.', '').lower()})"
                yield from self._function(method, method.name, method_link)

    def _function(self, function: griffe.Function, name: str, link: str) -> Iterator[str]:
        start = f"async {name}" if "async" in function.labels else name
        end = f" -> {source.spelled_out(function.returns)}"
        yield markdown.signature(start, _parameters(function), end)
        yield markdown.paragraphs(self._text_of(function))
        if not name.endswith("_sync"):
            yield from self._options(function, link)

    def _options(self, function: griffe.Function, link: str) -> Iterator[str]:
        if declaration := source.keywords_of(function):
            yield from self._fields(
                list(filter(source.is_field, source.members_of(declaration))), link
            )

    def _fields(self, fields: list[griffe.Attribute], link: str) -> Iterator[str]:
        elsewhere: dict[str, list[str]] = {}
        items = []
        for field in fields:
            first = self._listed_under.setdefault(field.path, link)
            if first == link:
                items.append(self._field(field))
            else:
                elsewhere.setdefault(first, []).append(field.name)
        yield "\n".join(items)
        for other, names in elsewhere.items():
            yield f"These are described under {other}: {markdown.names(names)}."

    def _field(self, field: griffe.Attribute) -> str:
        kind = field.annotation and source.spelled_out(field.annotation)
        default = source.default_of(field) if source.is_field(field) else None
        return markdown.field(field.name, kind, default, self._text_of(field))

    def _text_of(self, item: griffe.Object) -> str:
        if not source.text_of(item):
            self.undocumented.append(item.path)
        return source.text_of(item)


def _is_for_users(maker: griffe.Function) -> bool:
    return not source.text_of(maker).startswith("Internal.")


def _parameters(function: griffe.Function) -> list[str]:
    shown: list[str] = []
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind in _STARS:
            shown.append(_STARS[parameter.kind] + parameter.name)
            continue
        is_keyword = parameter.kind is griffe.ParameterKind.keyword_only
        if is_keyword and not any(text.startswith("*") for text in shown):
            shown.append("*")
        text = f"{parameter.name}: {source.spelled_out(parameter.annotation)}"
        if parameter.default is not None:
            text += f" = {source.spelled_out(parameter.default)}"
        shown.append(text)
    return shown
