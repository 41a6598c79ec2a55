"""BFCL's multi-turn categories as an environment, on the classes of the installed bfcl-eval.

An episode differs from BFCL's own in these ways:

- BFCL evaluates a call as Python. Here a call is a method's name and its JSON arguments, and a
  precision or an exponent over 10,000 is refused.
- A malformed call gets an error result, where BFCL goes on to the user's next message.
- A function that is called before it is offered, as in the category miss_func, gets an error result
  too. The verdict counts it as run, as BFCL's does.
- The functions' descriptions lack BFCL's closing note on Python's syntax.
"""

import ast
import copy
import importlib
import inspect
import json
from collections import Counter

from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING, STATELESS_CLASSES

from agent_runtime import Environment, Episode, Message, Score, Tool, ToolCall, ToolContext

# BFCL's mathematics would work for hours on more, and hold up every other episode.
MAX_DIGITS = 10_000


class Services:
    """A fresh instance of each class that a task involves."""

    def __init__(self, facts: dict) -> None:
        self.instances = {name: _instance(name, facts) for name in facts["classes"]}
        self._methods = {
            name: method
            for instance in self.instances.values()
            for name, method in inspect.getmembers(instance, inspect.ismethod)
            if not name.startswith("_")
        }

    def call(self, name: str, positional: list, named: dict) -> str:
        """The result as BFCL writes it, since its checker compares these texts."""
        try:
            _refuse_huge_numbers(name, named)
            return _as_text(self._methods[name](*positional, **copy.deepcopy(named)))
        except Exception as error:
            return f"Error during execution: {error}"

    def call_as_written(self, reference: str) -> str:
        """A reference call is Python's text for a call with plain values."""
        call = ast.parse(reference.strip(), mode="eval").body
        positional = [ast.literal_eval(value) for value in call.args]
        named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return self.call(call.func.id, positional, named)


class MultiTurn(Environment):
    """Its methods are async so that all run in one thread: mpmath's precision is a global."""

    replayable = True

    def start(self) -> None:
        self.services = Services(self.task["metadata"])
        self.turn = 0
        self.offer_tools()

    def offer_tools(self) -> None:
        """In `miss_func`, some functions come only with a later message of the user's."""
        for definition in self.task["metadata"]["turns"][self.turn]["functions"]:
            options = {"function": self.call, "validate": False, "max_result_chars": None}
            self.tools.append(Tool(**definition, **options))

    async def call(self, context: ToolContext, **arguments: object) -> str:
        return self.services.call(context.call.name, [], arguments)

    async def respond(self, context: ToolContext) -> str | None:
        turns = self.task["metadata"]["turns"]
        if self.turn + 1 == len(turns):
            return None
        self.turn += 1
        self.offer_tools()
        return turns[self.turn]["message"]

    async def score(self, episode: Episode) -> dict[str, Score]:
        fault = find_fault(calls_by_turn(episode.messages), self.task)
        return {"bfcl": Score(float(not fault), fault and fault[:300])}


def calls_by_turn(messages: list[Message]) -> list[list[ToolCall]]:
    turns = []
    for message in messages:
        if message.role == "user" and not message.injected:
            turns.append([])
        elif turns:
            turns[-1] += [call for call in message.tool_calls if call.arguments is not None]
    return turns


def find_fault(turns: list[list[ToolCall]], task: dict) -> str | None:
    """Runs the model's calls beside the reference's, and compares them after each turn."""
    if len(turns) != len(task["target"]):
        return f"the episode ended in turn {len(turns)} of {len(task['target'])}"
    models, references = Services(task["metadata"]), Services(task["metadata"])
    results = Counter()  # a result of an earlier turn counts too
    for number, (calls, wanted) in enumerate(zip(turns, task["target"], strict=True), 1):
        results.update(models.call(call.name, [], call.arguments) for call in calls)
        needed = Counter(map(references.call_as_written, wanted))
        if not wanted:
            continue
        if not calls:
            return f"turn {number} has no call"
        if place := _first_difference(models, references):
            return f"after turn {number}, {place} differs from the reference's"
        if missing := needed - results:
            return f"by turn {number}, no call has given {next(iter(missing))}"
    return None


def _first_difference(models: Services, references: Services) -> str | None:
    for name, reference in references.instances.items():
        for attribute, value in vars(reference).items():
            if not attribute.startswith("_") and vars(models.instances[name])[attribute] != value:
                return f"{name}.{attribute}"
    return None


def _instance(name: str, facts: dict) -> object:
    instance = getattr(importlib.import_module(CLASS_FILE_PATH_MAPPING[name]), name)()
    if name not in STATELESS_CLASSES:
        scenario = copy.deepcopy(facts["initial_config"].get(name, {}))
        instance._load_scenario(scenario, long_context="long_context" in facts["category"])
    return copy.deepcopy(instance)  # a long context shares its filling with other instances


def _as_text(result: object) -> str:
    try:
        return json.dumps(result) if type(result) is dict else str(result)
    except (TypeError, ValueError):
        return str(result)


def _refuse_huge_numbers(name: str, arguments: dict) -> None:
    sizes = [arguments.get(key) for key in ("precision", "decimal_places", "exponent")]
    if any(isinstance(size, int | float | str) and abs(float(size)) > MAX_DIGITS for size in sizes):
        raise ValueError(f"{name} takes no precision or exponent over {MAX_DIGITS}")
