"""Rewrites a chat template so that its outer loops report what they read, and can be resumed.

The rewritten template writes the same text. It calls the methods of a `GrowingPrompt` as filters.
A loop that is not understood is left as it is, and then runs in full every time.
"""

import copy
import functools
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer
from msgspec import Struct

from agent_runtime.dialects.jinja import sandbox_environment
from agent_runtime.dialects.template_searches import shorten_searches
from agent_runtime.dialects.template_trees import (
    Field,
    assigned_in,
    call,
    fields_in,
    filter_name,
    find_all,
    names_in,
    plain_loops,
    statements,
)

_LOOP = "agent_runtime_loop"  # stands in for Jinja's `loop`
_METHODS = ("passes", "users_backwards", "unchanging", "whole", "index", "places", "compared")
_LOOP_ATTRIBUTES = {"index", "index0", "first", "last", "previtem", "nextitem", "length"}
_ORDERINGS = {"eq", "ne", "lt", "lteq", "gt", "gteq"}


class Reads(Struct, frozen=True):
    """The variables that a loop may use, of those that can differ from one prompt to the next.

    It only ever compares `bounds` with something.
    """

    names: frozenset[str]
    bounds: frozenset[Field]


class Resumable(Struct, frozen=True):
    template: Any
    loops: list[Reads]


@functools.lru_cache(maxsize=8)
def resumable(text: str) -> Resumable:
    environment = sandbox_environment().overlay()
    methods = {filter_name(name): _method(name) for name in _METHODS}
    environment.filters = environment.filters | methods
    tree = environment.parse(text)
    loops = _rewrite(tree) if _has_plain_scopes(tree) and not _asks_for_identity(tree) else []
    tree.set_lineno(1).set_environment(environment)
    return Resumable(environment.from_string(tree), loops)


def _has_plain_scopes(tree: nodes.Template) -> bool:
    """Whether all code is in sight, and a macro's name says which it is and what it sees."""
    elsewhere = (nodes.Block, nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)
    outer_macros = {node.name for node in statements(tree.body) if isinstance(node, nodes.Macro)}
    all_macros = find_all([tree], nodes.Macro)
    return not find_all([tree], elsewhere) and len(outer_macros) == len(all_macros)


def _asks_for_identity(tree: nodes.Template) -> bool:
    """Whether it can tell two equal values apart, which `is sameas true` cannot."""
    tests = [test for test in find_all([tree], nodes.Test) if test.name == "sameas"]
    singletons = [[nodes.Const(value)] for value in (True, False, None)]
    is_named = nodes.Const("sameas") in find_all([tree], nodes.Const)  # for `select` and the like
    return is_named or any(test.args not in singletons for test in tests)


def _rewrite(tree: nodes.Template) -> list[Reads]:
    shorten_searches(tree)
    _loop_around_calls(tree.body, {macro.name for macro in find_all([tree], nodes.Macro)})
    outer = list(statements(tree.body))
    macros = [node for node in outer if isinstance(node, nodes.Macro)]
    assignments = [node for node in outer if isinstance(node, nodes.Assign | nodes.AssignBlock)]
    variables = {"messages", *assigned_in([node.target for node in assignments])}
    watcher = _ListWatcher(variables)

    loops: list[Reads] = []
    for loop in filter(_uses_loop_plainly, plain_loops(outer)):
        reads = _reads(loop, macros, variables)
        for rewriter in (_LoopRenamer(), _BoundWatcher(reads.bounds), watcher):
            loop.body = [rewriter.visit(node) for node in loop.body]
        loop.target = nodes.Tuple([loop.target, nodes.Name(_LOOP, "store")], "store")
        loop.iter = call("passes", nodes.Const(len(loops)), loop.iter, nodes.ContextReference())
        loops.append(reads)
    for macro in macros:
        watcher.visit(macro)
    return loops


def _loop_around_calls(body: list[Any], macros: set[str]) -> None:
    """Makes a loop of one pass of what a macro writes, such as the tools, so it can be skipped."""
    for place, node in enumerate(body):
        if isinstance(node, nodes.If):
            for branch in (node.body, node.elif_, node.else_):
                _loop_around_calls(branch, macros)
        elif isinstance(node, nodes.Output):
            names = names_in([node])
            if names & macros and "loop" not in names:
                once = nodes.Name("agent_runtime_once", "store")
                body[place] = nodes.For(once, nodes.Const([0]), [node], [], None, False)


def _uses_loop_plainly(loop: nodes.For) -> bool:
    """Whether it only reads those attributes of `loop` that our stand-in has."""
    body = [_LoopRenamer().visit(node) for node in _copied(loop.body)]
    uses = [name for name in find_all(body, nodes.Name) if name.name == _LOOP]
    attributes = [attribute for name, attribute in fields_in(body) if name == _LOOP]
    return len(uses) == len(attributes) and set(attributes) <= _LOOP_ATTRIBUTES


def _copied(body: list[nodes.Node]) -> list[nodes.Node]:
    environments = {id(node.environment): node.environment for node in find_all(body, nodes.Node)}
    return copy.deepcopy(body, environments)


def _reads(loop: nodes.For, macros: list[nodes.Macro], variables: set[str]) -> Reads:
    code = [loop.target, *loop.body, *macros]
    fields = fields_in(code)
    names = [name.name for name in find_all(code, nodes.Name)]
    changed = {(target.name, target.attr) for target in find_all(code, nodes.NSRef)}
    compared = [field for test in find_all(loop.body, nodes.Compare) if (field := _bound_in(test))]

    def is_bound(field: Field) -> bool:
        uses_of_attributes = sum(name == field[0] for name, _ in fields)
        is_never_used_whole = names.count(field[0]) == uses_of_attributes
        return is_never_used_whole and compared.count(field) == fields.count(field)

    bounds = frozenset(filter(is_bound, set(compared) - changed))
    used = frozenset(names) | {name for name, _ in changed}
    return Reads(used & (variables | {macro.name for macro in macros}), bounds)


def _bound_in(test: nodes.Compare) -> Field | None:
    """The `ns.last` of `loop.index0 > ns.last`."""
    match test.ops:
        case [nodes.Operand(op=op, expr=nodes.Getattr(node=nodes.Name(name=name), attr=attribute))]:
            return (name, attribute) if op in _ORDERINGS and name != "loop" else None
    return None


class _LoopRenamer(NodeTransformer):
    def visit_Name(self, node: nodes.Name) -> nodes.Name:
        return nodes.Name(_LOOP, node.ctx) if node.name == "loop" else node

    def visit_For(self, node: nodes.For) -> nodes.For:
        """An inner loop has a `loop` of its own, but only in its body."""
        body, node.body = node.body, []
        self.generic_visit(node)
        node.body = body
        return node


class _BoundWatcher(NodeTransformer):
    def __init__(self, bounds: frozenset[Field]) -> None:
        self._bounds = bounds

    def visit_Compare(self, node: nodes.Compare) -> nodes.Expr:
        self.generic_visit(node)
        field = _bound_in(node)
        if field not in self._bounds:
            return node
        right = node.ops[0]
        return call("compared", node.expr, nodes.Const(right.op), right.expr, nodes.Const(field))


class _ListWatcher(NodeTransformer):
    """Reports each use of the variables that may hold a list which grows with the conversation."""

    def __init__(self, variables: set[str]) -> None:
        self._variables = variables

    def visit_Name(self, node: nodes.Name) -> nodes.Expr:
        name = self._watched(node)
        return call("whole", name, node) if name else node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        name = self._watched(node.node)
        if not name or isinstance(node.arg, nodes.Slice):
            return self.generic_visit(node)
        node.arg = call("index", name, node.node, self.visit(node.arg))
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        """A loop over `range(start, messages|length)` learns the length only if it gets there."""
        match node.iter:
            case (
                nodes.Call(
                    node=nodes.Name(name="range"),
                    args=[start, nodes.Filter(name="length", node=nodes.Name() as items)],
                    dyn_args=None,
                ) as places
            ) if name := self._watched(items):
                node.iter = nodes.Const(None)
                self.generic_visit(node)
                places.args[0] = self.visit(start)
                node.iter = call("places", name, places)
                return node
        return self.generic_visit(node)

    def _watched(self, node: nodes.Node) -> nodes.Const | None:
        if isinstance(node, nodes.Name) and node.ctx == "load" and node.name in self._variables:
            return nodes.Const(node.name)
        return None


def _method(name: str) -> Any:
    return lambda prompt, *arguments: getattr(prompt, name)(*arguments)
