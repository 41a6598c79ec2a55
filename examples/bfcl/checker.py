"""BFCL's rules for a right call, as a scorer: --score examples/bfcl/checker.py:bfcl

A task's target lists the expected calls as {name: {parameter: [accepted values]}}, where "" allows
leaving the parameter out. The rules are BFCL's, odd ones included, so that the verdicts are too.
So -15 equals 1.5 in a string, and live_simple_106-63-0 and live_simple_112-68-0 cannot be passed.
"""

from typing import Any

from agent_runtime import Episode, Score, ToolCall

OMITTED = ""
TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
IGNORED = str.maketrans("'", '"', " ,./-_*^")


def bfcl(episode: Episode) -> Score:
    """Whether the model's first reply makes the expected calls, in any order, and no others."""
    task = episode.task or {}
    if not isinstance(task.get("target"), list) or "tools" not in task:
        raise ValueError(
            "the task lacks BFCL's tools or expected calls; make it with examples/bfcl/tasks.py"
        )
    reply = next((message for message in episode.messages if message.role == "assistant"), None)
    if reply is None:
        return Score(0.0, "the model did not reply")
    fault = find_fault(list(reply.tool_calls), task["target"], task["tools"])
    return Score(float(not fault), fault and fault[:300])


def find_fault(calls: list[ToolCall], expected: list[dict], tools: list[dict]) -> str | None:
    if any(call.arguments is None for call in calls):
        return (
            "a call is malformed" if expected else None
        )  # BFCL takes an undecodable reply for no call
    if len(calls) != len(expected):
        return f"the number of calls is {len(calls)}, not {len(expected)}"
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    unused = list(calls)
    for name, accepted in (pair for wanted in expected for pair in wanted.items()):
        # Each takes the first call that fits, and never gives it back.
        faults = {
            n: call_fault(c.arguments, accepted, schemas[name])
            for n, c in enumerate(unused)
            if c.name == name
        }
        if (fitting := next((n for n, fault in faults.items() if not fault), None)) is None:
            return f"{name}: {next(iter(faults.values()), 'a call is missing')}"
        del unused[fitting]
    return None


def call_fault(arguments: dict, accepted: dict[str, list], schema: dict) -> str | None:
    needed = [
        *schema.get("required", ()),
        *(name for name, values in accepted.items() if OMITTED not in values),
    ]
    if missing := [name for name in needed if name not in arguments]:
        return f"{missing[0]} is missing"
    for name, value in arguments.items():
        if name not in schema["properties"] or name not in accepted:
            return f"{name} is not expected"
        if not fits(value, accepted[name], schema["properties"][name]):
            return f"{name} is {value!r:.80}, not one of {accepted[name]!r}"
    return None


def fits(value: Any, accepted: list, schema: dict) -> bool:
    kind, item_kind = TYPES[schema["type"]], TYPES.get(schema.get("items", {}).get("type"))
    if kind is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if (
        type(value) is kind is list
        and item_kind
        and not any(items_typed(value, one, item_kind) for one in accepted)
    ):
        return False
    if (other_kind := type_of_answers(accepted)) not in (
        kind,
        None,
    ):  # such as null, or a variable's name
        return type(value) in (kind, other_kind) and value in accepted
    if type(value) is not kind:
        return False
    if kind is dict:
        return any(dict_fits(value, one) for one in accepted)
    if kind is not list:
        return loose(value) in map(loose, accepted)
    same = dict_fits if item_kind is dict else lambda item, wanted: loose(item) == loose(wanted)
    lists = [[] if one == OMITTED else one for one in accepted]
    return any(
        isinstance(one, list) and len(one) == len(value) and all(map(same, value, one))
        for one in lists
    )


def items_typed(items: list, accepted: Any, kind: type) -> bool:
    return not isinstance(accepted, list) or {type(item) for item in items} <= {
        kind,
        type_of_answers(accepted),
    }


def type_of_answers(accepted: list) -> type | None:
    return next((type(value) for value in accepted if value != OMITTED), None)


def dict_fits(given: Any, accepted: Any) -> bool:
    return (
        isinstance(given, dict)
        and isinstance(accepted, dict)
        and all(
            key in accepted and loose(value) in map(loose, accepted[key])
            for key, value in given.items()
        )
        and all(key in given or OMITTED in values for key, values in accepted.items())
    )


def loose(value: Any) -> Any:
    return value.translate(IGNORED).lower() if isinstance(value, str) else value
