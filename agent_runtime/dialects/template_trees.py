"""Looks into the syntax tree of a chat template, and adds calls to a `GrowingPrompt`."""

from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import nodes

PROMPT = "agent_runtime_prompt"  # the variable that holds the GrowingPrompt

Field = tuple[str, str]  # a namespace and one of its attributes


def statements(body: Iterable[nodes.Node]) -> Iterator[nodes.Node]:
    """Those that run at most once when `body` does, and in its own scope."""
    for node in body:
        if isinstance(node, nodes.If):
            yield from statements([*node.body, *node.elif_, *node.else_])
        else:
            yield node


def plain_loops(code: Iterable[nodes.Node]) -> list[nodes.For]:
    """Those of these nodes that are loops without a condition, an `else` or recursion."""
    loops = [node for node in code if isinstance(node, nodes.For)]
    return [loop for loop in loops if not (loop.test or loop.else_ or loop.recursive)]


def find_all(code: Iterable[nodes.Node], kind: Any) -> list[Any]:
    return list(nodes.Template(list(code)).find_all(kind))


def names_in(code: Iterable[nodes.Node]) -> set[str]:
    return {name.name for name in find_all(code, nodes.Name)}


def assigned_in(code: list[nodes.Node]) -> set[str]:
    variables = {name.name for name in find_all(code, nodes.Name) if name.ctx != "load"}
    return variables | {macro.name for macro in find_all(code, nodes.Macro)}


def fields_in(code: Iterable[nodes.Node]) -> list[Field]:
    reads = find_all(code, nodes.Getattr)
    return [(read.node.name, read.attr) for read in reads if isinstance(read.node, nodes.Name)]


def call(method: str, *arguments: nodes.Node) -> nodes.Filter:
    """A call of the prompt's method. As a filter it is spared the sandbox's slow checks."""
    prompt = nodes.Name(PROMPT, "load")
    return nodes.Filter(prompt, filter_name(method), [*arguments], [], None, None)


def filter_name(method: str) -> str:
    return f"agent_runtime_{method}"
