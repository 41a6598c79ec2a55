"""Rewrites the loops with which chat templates search a conversation, so that they read less.

Jinja has no `break` by default, so a search goes through all messages even once it has its answer.
Each rewrite leaves out only passes that would do nothing.
"""

import string

from jinja2 import nodes

from agent_runtime.dialects.jinja import sandbox_environment
from agent_runtime.dialects.template_trees import (
    assigned_in,
    call,
    find_all,
    names_in,
    plain_loops,
    statements,
)

# How Qwen's templates look for the user's last message. The condition may go on with `and`.
_FOR_LAST_USER = """{% for message in messages[::-1] %}
{%- set index = (messages|length - 1) - loop.index0 %}
{%- if ns.multi_step_tool and message.role == "user" %}{% endif %}
{%- endfor %}"""

# Lists the items that pass a test, and then goes through those that come after the present one.
_AMONG_MATCHES = """{% set $list = namespace(found=[]) %}
{%- for $item in to_be_given %}
{%- if to_be_given %}{% set $list.found = $list.found + [(loop.index, $item)] %}{% endif %}
{%- endfor %}
{%- for ${list}_place, $item in $list.found if ${list}_place > loop.index %}{% endfor %}"""


def shorten_searches(tree: nodes.Template) -> None:
    for loop in plain_loops(find_all([tree], nodes.For)):
        _stop_at_flag(loop)
    if "messages" not in assigned_in([tree]):
        for loop in plain_loops(statements(tree.body)):
            _visit_only_users(loop)
    for outer in plain_loops(tree.body):
        for inner in plain_loops(statements(outer.body)):
            _list_matches_first(tree, outer, inner)


def _stop_at_flag(loop: nodes.For) -> None:
    """Ends a loop over a `range` that does nothing once a flag is up, as in Gemma's templates."""
    match loop.body:
        case [nodes.If(test=flag, body=[])]:
            pass
        case [nodes.If(test=nodes.Not(node=flag), elif_=[], else_=[])]:
            pass
        case _:
            return
    match loop.iter, flag:
        case nodes.Call(node=nodes.Name(name="range")), nodes.Getattr(node=nodes.Name(name=name)):
            if name not in names_in([loop.target]) | {"loop"}:
                loop.body.insert(0, nodes.If(flag, [nodes.Break()], [], []))


def _visit_only_users(loop: nodes.For) -> None:
    """Qwen's search does nothing with others' messages, and nothing more once its flag is down."""
    search = sandbox_environment().parse(_FOR_LAST_USER).body[0]
    match loop.body:
        case [first, nodes.If(test=test, elif_=[], else_=[]) as found]:
            while isinstance(test, nodes.And) and test != search.body[1].test:
                test = test.left
        case _:
            return
    expected = (search.target, search.iter, search.body[0], search.body[1].test)
    if (loop.target, loop.iter, first, test) == expected and "loop" not in names_in([found]):
        flag = nodes.Getattr(nodes.Name("ns", "load"), "multi_step_tool", "load")
        loop.target = nodes.Tuple([loop.target, nodes.Name("index", "store")], "store")
        loop.iter = call("users_backwards")
        loop.body[0] = nodes.If(nodes.Not(flag), [nodes.Break()], [], [])


def _list_matches_first(tree: nodes.Template, outer: nodes.For, inner: nodes.For) -> None:
    """Tests each item once, where each pass tests all later items, as in gpt-oss's template."""
    match outer.iter, inner.target, inner.body:
        case nodes.Name(name=items), nodes.Name(name=item), [nodes.If(elif_=[], else_=[]) as found]:
            later = sandbox_environment().parse(f"{{{{ {items}[loop.index:] }}}}").body[0].nodes[0]
        case _:
            return
    tests_only_the_item = names_in([found.test]) <= {item} and "loop" not in names_in([found])
    if inner.iter != later or not tests_only_the_item or assigned_in([outer]) & {items, "loop"}:
        return
    place = next(place for place, node in enumerate(tree.body) if node is outer)
    code = string.Template(_AMONG_MATCHES).substitute(item=item, list=f"agent_runtime_{place}")
    start, listing, search = sandbox_environment().parse(code).body
    listing.iter = call("unchanging", nodes.Name(items, "load"))
    listing.body[0].test = found.test
    tree.body[place:place] = [start, listing]
    inner.target, inner.iter, inner.test = search.target, search.iter, search.test
    inner.body = found.body
