"""Reads names, types and docstrings from the source, without running it."""

import functools
import re
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PACKAGES = ("agent_runtime", "agent_runtime_tools")


@functools.cache
def _modules() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "tools"], allow_inspection=False)
    for package in PACKAGES:
        loader.load(package)
    return loader.modules_collection


def find(path: str) -> griffe.Object:
    found = _modules()[path]
    return found.final_target if found.is_alias else found


def is_ours(path: str) -> bool:
    return path.partition(".")[0] in PACKAGES


def text_of(item: griffe.Object) -> str:
    return item.docstring.value if item.docstring else ""


def is_public(member: griffe.Object) -> bool:
    """The runtime's packages call each other's members, which then say that they are internal."""
    return not (member.name.startswith("_") or text_of(member).startswith("Internal."))


def members_of(cls: griffe.Class) -> list[griffe.Object]:
    """A class's public members in the order of their declaration, and then the inherited ones."""
    members: dict[str, griffe.Object] = {}
    for owner in [cls, *cls.mro()]:
        for name, member in owner.members.items():
            # What a set of options works out from its fields is for the runtime.
            is_helper = owner is not cls and _declares_options(owner) and not is_field(member)
            is_described = name in members and members[name].docstring
            if not (member.is_alias or is_helper or is_described):
                members[name] = member
    return list(filter(is_public, members.values()))


def _declares_options(cls: griffe.Class) -> bool:
    return any(base.name == "Options" for base in [cls, *cls.mro()])


def is_field(member: griffe.Object) -> bool:
    """Whether it is declared in its class's body, and is no property."""
    if not member.is_attribute or "property" in member.labels:
        return False
    return "instance-attribute" not in member.labels or not _is_set_in_init(member)


def _is_set_in_init(member: griffe.Object) -> bool:
    return bool(re.match(r"\s*self\.", member.source))


def keywords_of(function: griffe.Function) -> griffe.Class | None:
    """The class that declares what a function takes as `**options`."""
    for decorator in function.decorators:
        if decorator.callable_path.endswith(".with_keywords_of"):
            return find(decorator.value.arguments[0].canonical_path)
    for parameter in function.parameters:
        if str(parameter.annotation).startswith("Unpack["):
            return find(parameter.annotation.slice.canonical_path)
    return None


def spelled_out(code: griffe.Expr | str | None, depth: int = 0) -> str:
    """A type or a default as a user would write it, without our checks and our short names."""
    if isinstance(code, griffe.ExprName):
        value = _value_of(code)
        return code.name if value is None or depth > 5 else spelled_out(value, depth + 1)
    if isinstance(code, griffe.ExprSubscript):
        if str(code.left) in ("Annotated", "Required", "NotRequired", "ClassVar"):
            is_several = isinstance(code.slice, griffe.ExprTuple)
            return spelled_out(code.slice.elements[0] if is_several else code.slice, depth)
        if _value_of(code.left) is not None:  # a generic short name, such as SystemOf[Deps]
            return spelled_out(code.left, depth)
    if isinstance(code, griffe.ExprAttribute):
        return str(code)
    if isinstance(code, griffe.Expr):
        return "".join(spelled_out(part, depth) for part in code.iterate(flat=False))
    return str(code)


def _value_of(name: griffe.Expr | str) -> griffe.Expr | str | None:
    if not (isinstance(name, griffe.ExprName) and is_ours(name.canonical_path)):
        return None
    try:
        target = find(name.canonical_path)
    except (KeyError, griffe.AliasResolutionError):  # it is imported from another package
        return None
    if not target.is_attribute or "TypeVar(" in str(target.value):
        return None
    return target.value


def keyword_in(code: griffe.Expr | str | None, name: str) -> griffe.Expr | str | None:
    """What a call such as `field(default=3)` gives for this keyword."""
    for given in code.arguments if isinstance(code, griffe.ExprCall) else ():
        if isinstance(given, griffe.ExprKeyword) and given.name == name:
            return given.value
    return None


def default_of(field: griffe.Attribute) -> str | None:
    value = field.value
    if isinstance(value, griffe.ExprCall):
        value = keyword_in(value, "default")
    return None if value is None else spelled_out(value)
