"""The prompts of one conversation as it grows, without running the template over all of it again.

The template runs for every prompt, on the real messages. Only those passes of its outer loops are
skipped that must do what they did for the last prompt, because all that they read is the same.
"""

import bisect
import math
import operator
from collections.abc import Iterator
from typing import Any

from jinja2.runtime import Context, LoopContext, Undefined
from jinja2.utils import Namespace
from msgspec import Struct

from agent_runtime.dialects.prompt_changes import Change, Overwritten
from agent_runtime.dialects.resumable_loops import Reads, resumable
from agent_runtime.dialects.template_trees import PROMPT, Field
from agent_runtime.dialects.template_values import ALL, DataCheck, same, unchanged
from agent_runtime.messages import Json

_ITEMS = "the loop's items"  # among the names of its variables
_RECENT = 32  # so many checkpoints are kept, and of the earlier ones only one in so many
_ORDERINGS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}


class _Needs(Struct):
    """What the passes of a loop have depended on so far."""

    reach: dict[str, float] = {}  # for a list, how many of its first items
    leeway: dict[Field, tuple[float, float]] = {}  # for a bound, between which numbers it may lie

    def copy(self) -> "_Needs":
        return _Needs(self.reach.copy(), self.leeway.copy())

    def read(self, name: str, count: float) -> None:
        if count > self.reach.get(name, 0):
            self.reach[name] = count

    def narrow(self, bound: Field, least: float, most: float) -> None:
        old_least, old_most = self.leeway.get(bound, (least, most))
        self.leeway[bound] = max(least, old_least), min(most, old_most)

    def are_met(self, shared: dict[str, float], moved: dict[Field, Any]) -> bool:
        """Whether they hold for lists that share so many items, and for these new bounds."""
        for bound in moved.keys() & self.leeway.keys():
            least, most = self.leeway[bound]
            if not (type(moved[bound]) is int and least <= moved[bound] <= most):
                return False
        return all(self.reach.get(name, 0) <= count for name, count in shared.items())


class _Checkpoint(Struct, frozen=True):
    """Where a loop stood after some passes."""

    passes: int
    written: int  # characters since the start of the loop
    namespaces: dict[str, Json]
    needs: _Needs


class _LoopRun(Struct):
    """How a loop began for one prompt, and the checkpoints that it came by."""

    start: int
    variables: Json
    namespaces: dict[str, Json]
    bounds: dict[Field, Any]
    checkpoints: list[_Checkpoint] = []

    def add(self, checkpoint: _Checkpoint) -> None:
        """Not all are kept, since each may hold a copy of the conversation."""
        checkpoints = self.checkpoints
        checkpoints.append(checkpoint)
        if len(checkpoints) > _RECENT and checkpoints[-_RECENT].passes % _RECENT:
            del checkpoints[-_RECENT]

    def checkpoints_for(self, new: "_LoopRun") -> list[_Checkpoint]:
        """Hands over those that the new run would come by too."""
        if not same(self.namespaces, new.namespaces):
            return []
        shared = {name: unchanged(old, new.variables[name]) for name, old in self.variables.items()}
        moved = {key: now for key, now in new.bounds.items() if not same(self.bounds[key], now)}
        while self.checkpoints and not self.checkpoints[-1].needs.are_met(shared, moved):
            self.checkpoints.pop()
        return self.checkpoints


class GrowingPrompt:
    """Call `up_to` with rising numbers. The other public methods are for the template."""

    def __init__(self, text: str, variables: Json, messages: list[Json]) -> None:
        self._resumable = resumable(text)
        self._variables = {"namespace": _Namespace} | variables | {PROMPT: self}
        self._messages = messages
        self._users = [n for n, message in enumerate(messages) if message["role"] == "user"]
        self._count = 0
        self._text = Overwritten()
        self._runs: dict[int, _LoopRun] = {}
        self._earlier_runs: dict[int, _LoopRun] = {}
        self._needs = _Needs()  # of the loop that is running
        self._is_data = DataCheck().is_data

    def up_to(self, count: int) -> Change:
        """The prompt for the first `count` messages. It raises if the template does."""
        self._count = count
        self._earlier_runs, self._runs = self._runs, {}
        variables = self._variables | {"messages": self._messages[:count]}
        write = self._text.pending.append
        for piece in self._resumable.template.generate(variables):
            write(piece)
        return self._text.finish()

    def passes(self, number: int, items: Any, context: Context) -> Iterator[tuple[Any, Any]]:
        """The items that a loop has to go through, each with its `loop`."""
        reads = self._resumable.loops[number]
        variables = {name: context.resolve_or_missing(name) for name in reads.names}
        spaces = {n: vars(value) for n, value in variables.items() if type(value) is _Namespace}
        has_alias = len(set(map(id, spaces.values()))) < len(spaces)
        if type(items) not in (list, range) or has_alias:
            yield from LoopContext(items, context.environment.undefined)
            return

        run = self._runs[number] = _LoopRun(
            self._text.flush(),
            {name: value for name, value in variables.items() if name not in spaces}
            | {_ITEMS: items},
            _copies(spaces, reads),
            _bounds(spaces, reads),
        )
        resumed = self._resume(run, self._earlier_runs.get(number), spaces)
        needs = self._needs = resumed.needs.copy() if resumed else _Needs()
        for place in range(resumed.passes if resumed else 0, len(items)):
            needs.read(_ITEMS, place + 1)
            yield items[place], _Loop(items, place, needs)
            written = self._text.flush() - run.start
            run.add(_Checkpoint(place + 1, written, _copies(spaces, reads), needs.copy()))

    def users_backwards(self) -> Iterator[tuple[Json, int]]:
        for number in reversed(range(bisect.bisect_left(self._users, self._count))):
            yield self._messages[self._users[number]], self._users[number]

    def unchanging(self, items: Any) -> Any:
        if not (type(items) is list and self._is_data(items)):
            raise TypeError("only a list of plain values can be searched ahead of time")
        return items

    def whole(self, name: str, value: Any) -> Any:
        self._needs.reach[name] = ALL
        return value

    def index(self, name: str, value: Any, index: Any) -> Any:
        is_inside = type(value) is list and type(index) is int and 0 <= index < len(value)
        self._needs.read(name, index + 1 if is_inside else ALL)
        return index

    def places(self, name: str, places: Any) -> Iterator[Any]:
        """Goes through a `range` that ends with the list `name`."""
        for place in places:
            self._needs.read(name, place + 1 if type(places) is range else ALL)
            yield place
        self._needs.read(name, ALL)

    def compared(self, other: Any, ordering: str, value: Any, bound: Field) -> Any:
        if type(other) is not int or type(value) is not int:
            self._needs.narrow(bound, math.inf, -math.inf)
        elif value < other:
            self._needs.narrow(bound, -math.inf, other - 1)
        elif value > other:
            self._needs.narrow(bound, other + 1, math.inf)
        else:
            self._needs.narrow(bound, other, other)
        return _ORDERINGS[ordering](other, value)

    def _resume(
        self, run: _LoopRun, earlier: _LoopRun | None, spaces: dict[str, Json]
    ) -> _Checkpoint | None:
        """Goes to the earlier run's last checkpoint that still holds, if there is one."""
        if not (earlier and (checkpoints := earlier.checkpoints_for(run))):
            return None
        last = checkpoints[-1]
        if not all(self._is_data([*space.values()]) for space in last.namespaces.values()):
            return None
        if last.written and not (run.start == earlier.start and self._text.keep(last.written)):
            return None
        for name, attributes in last.namespaces.items():
            spaces[name].update(attributes)
        run.checkpoints = checkpoints
        return last


def _bounds(spaces: dict[str, Json], reads: Reads) -> dict[Field, Any]:
    fields = [(name, key) for name, key in reads.bounds if name in spaces]
    return {(name, key): spaces[name].get(key, Undefined()) for name, key in fields}


def _copies(spaces: dict[str, Json], reads: Reads) -> dict[str, Json]:
    """The namespaces' attributes, without the bounds."""
    copies = {name: space.copy() for name, space in spaces.items()}
    for name, key in reads.bounds:
        copies.get(name, {}).pop(key, None)
    return copies


class _Namespace(Namespace):
    """Jinja's, with its attributes where `vars` finds them."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *mappings: Any, **attributes: Any) -> None:
        vars(self).update(*mappings, **attributes)

    def __setitem__(self, name: str, value: Any) -> None:
        vars(self)[name] = value


class _Loop:
    """Jinja's `loop`, for a loop that may begin in the middle."""

    def __init__(self, items: Any, place: int, needs: _Needs) -> None:
        self._items = items
        self._needs = needs
        self.index0 = place
        self.index = place + 1
        self.first = place == 0

    @property
    def previtem(self) -> Any:
        return Undefined() if self.first else self._items[self.index0 - 1]

    @property
    def last(self) -> bool:
        is_last = self.index == len(self._items)
        self._needs.read(_ITEMS, ALL if is_last else self.index + 1)
        return is_last

    @property
    def nextitem(self) -> Any:
        return Undefined() if self.last else self._items[self.index]

    @property
    def length(self) -> int:
        self._needs.read(_ITEMS, ALL)
        return len(self._items)
