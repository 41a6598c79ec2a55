"""A task's `script` and `expect`, read and checked. docs/scenarios.md describes every key."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

from msgspec import UNSET, Meta, Struct

from agent_runtime.episodes.steps import ENDED, LIMIT_NAMES
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, ToolSpec
from agent_runtime.scenarios.patterns import check_pattern, mismatches, shown
from agent_runtime.support.declared_options import Count, CountFromZero
from agent_runtime.support.options import check_keys, convert, suggestion, without_none

T = TypeVar("T")
_TEXT_OPERATORS = ("equals", "includes", "excludes", "regex", "one_of")
_CALL_LISTS = ("calls", "ordered_calls", "not_called")
_STOP_REASONS = (
    *("answer", "tool_calls", "length", "refusal", "content_filter", "context_overflow"),
    *("repetition", "invalid_answer", "tool_choice", "max_user_turns", ENDED, *LIMIT_NAMES),
)


class CallPattern(Struct, frozen=True, kw_only=True):
    name: str
    arguments: Json | None = None  # None for any

    def faults(
        self, arguments: Json | None, tool: ToolSpec | None, *, exact: bool = False
    ) -> Iterator[str]:
        """How a call's arguments differ. One that is left out counts as its default."""
        if self.arguments is None:
            return iter(())
        defaults = _defaults_of(tool) if tool else {}
        if arguments is not None:
            arguments = defaults | without_none(arguments)
        has_operators = any(key.startswith("$") for key in self.arguments)
        if has_operators or (self.arguments and not exact):
            return mismatches(self.arguments, arguments, "")
        return mismatches(defaults | self.arguments, arguments, "", exact=True)

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({shown(self.arguments)})"


def _defaults_of(tool: ToolSpec) -> Json:
    return {
        name: schema["default"]
        for name, schema in tool.parameters.get("properties", {}).items()
        if isinstance(schema, dict) and "default" in schema
    }


class CannedResult(CallPattern, frozen=True, kw_only=True):
    result: Any = UNSET
    error: str | None = None
    run: bool = False  # let the real tool answer
    times: Count | None = None


class SimulatedUser(Struct, frozen=True, kw_only=True):
    goal: Annotated[str, Meta(pattern=r"\S")]
    model: str | None = None
    max_turns: Count = 10


class Script(Struct, frozen=True, kw_only=True):
    user: list[str] | SimulatedUser = []
    results: list[CannedResult] = []
    state: Json = {}


class Expectations(Struct, frozen=True, kw_only=True):
    calls: list[CallPattern] = []
    ordered_calls: list[CallPattern] = []
    not_called: list[CallPattern] = []
    max_calls: CountFromZero | None = None
    answer: Any = None
    said: Any = None
    state: Json | None = None
    stop_reason: str | None = None


SCENARIO_KEYS = {"script": Script.__struct_fields__, "expect": Expectations.__struct_fields__}


def is_scenario(task: Mapping[str, Any] | None) -> bool:
    return task is not None and ("script" in task or "expect" in task)


def read_script(task: Mapping[str, Any]) -> Script:
    return _read(task.get("script", {}), Script, "script", user=_user, results=_results)


def read_expectations(task: Mapping[str, Any]) -> Expectations:
    readers: Json = dict.fromkeys(_CALL_LISTS, read_calls) | {"answer": _text, "said": _text}
    expected = _read(task.get("expect", {}), Expectations, "expect", **readers)
    check_pattern(expected.state, "expect.state")
    if expected.stop_reason:
        check_keys([expected.stop_reason], _STOP_REASONS, "expect.stop_reason")
    if "expect" in task and expected == Expectations():
        raise UsageError(
            "expect is empty, so it could never fail. For no calls at all, write max_calls: 0"
        )
    return expected


def check_tool_names(task: Mapping[str, Any], tools: Iterable[ToolSpec]) -> None:
    """A misspelt name matches no call: `not_called` would hold, and the real tool would run."""
    schemas = {tool.name: tool.parameters for tool in tools}
    expected = read_expectations(task)
    lists = {f"expect.{key}": getattr(expected, key) for key in _CALL_LISTS}
    lists["script.results"] = read_script(task).results
    for where, calls in lists.items():
        for call in calls:
            _check_names(call, schemas, where)


def _check_names(call: CallPattern, schemas: Mapping[str, Json], where: str) -> None:
    if call.name not in schemas:
        hint = suggestion(call.name, schemas)
        raise UsageError(f"{where}: the agent has no tool {call.name!r}. {hint}")
    schema = schemas[call.name]
    if schema.get("properties") and not schema.get("additionalProperties"):
        named = (key for key in call.arguments or () if not key.startswith("$"))
        check_keys(named, schema["properties"], f"{where}, the arguments of {call.name}")


def read_calls(given: Any, where: str) -> list[CallPattern]:
    calls = []
    for item, place in _items(given, where):
        table = {"name": item} if isinstance(item, str) else item
        calls.append(_call(table, CallPattern, place))
    return calls


def _read(given: Any, record: type[T], where: str, **readers: Callable[[Any, str], Any]) -> T:
    """`readers` read the keys that people may write in several forms."""
    if isinstance(given, Mapping):
        check_keys(given, SCENARIO_KEYS[where], where)
        given = without_none(given)
        for key, value in given.items():
            if key in readers:
                given[key] = readers[key](value, f"{where}.{key}")
    return convert(given, record, where)


def _items(given: Any, where: str) -> list[tuple[Any, str]]:
    """Each item with its place. One item may stand for a list of it."""
    items = given if isinstance(given, list) else [given]
    return [(item, f"{where}, item {number}") for number, item in enumerate(items, 1)]


def _call(given: Any, record: type[T], where: str) -> T:
    call = convert(given, record, where)
    check_pattern(given.get("arguments"), f"{where}: arguments")
    return call


def _results(given: Any, where: str) -> list[CannedResult]:
    results = []
    for item, place in _items(given, where):
        canned = _call(item, CannedResult, place)
        has_error = canned.error is not None
        # A null result is a result, unless it only stands beside something else.
        stands_alone = not (has_error or canned.run)
        has_result = canned.result is not UNSET and (canned.result is not None or stands_alone)
        if has_result + has_error + canned.run != 1:
            raise UsageError(f"{place}: give either a result or an error, or else run: true")
        if canned.run and canned.times:
            raise UsageError(f"{place}: run: true holds for every call that fits, so drop `times`")
        results.append(canned)
    return results


def _user(given: Any, where: str) -> list[str] | SimulatedUser:
    if isinstance(given, Mapping):
        return convert(given, SimulatedUser, where)
    if not isinstance(given, list):
        raise UsageError(
            f"{where} is a list of the user's turns, or a table with a simulated user's goal"
        )
    for item, place in _items(given, where):
        if type(item) not in (str, int) or not str(item).strip():
            raise UsageError(f"{place}: a user's turn is text, not {shown(item)}; put it in quotes")
    return [str(item) for item in given]


def _text(given: Any, where: str) -> Json:
    """A pattern for text. Text is never an object, so here the operators need no `$`."""
    tests = {"equals": given}
    if isinstance(given, Mapping) and given:
        tests = {key.removeprefix("$"): operand for key, operand in given.items()}
    check_keys(tests, _TEXT_OPERATORS, where)
    pattern = {f"${name}": _text_operand(name, operand, where) for name, operand in tests.items()}
    check_pattern(pattern, where)
    return pattern


def _text_operand(name: str, operand: Any, where: str) -> str | list[str]:
    is_several = isinstance(operand, list) and name not in ("equals", "regex")
    items = operand if is_several else [operand]
    if not all(type(item) in (str, int) for item in items):
        raise UsageError(f"{where}: {name} takes text, not {shown(operand)}; put it in quotes")
    texts = [str(item) for item in items]
    if name in ("equals", "one_of"):
        texts = [text.strip() for text in texts]
    return texts if is_several else texts[0]
