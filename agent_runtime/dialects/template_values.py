"""Compares the values that a chat template worked with for one prompt and for the next."""

import itertools
import math
import operator
from typing import Any

from jinja2.runtime import Macro, Undefined

ALL = math.inf  # the items of a list, and also where it ends
NOTHING = -1  # not even that it is a list


def same(old: Any, new: Any) -> bool:
    """Whether no template could tell them apart. To `==`, 1 is true and keys have no order."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, dict):
        return same([*old], [*new]) and all(map(same, old.values(), new.values()))
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, Macro):
        return bool(old.name) and old.name == new.name
    return isinstance(old, Undefined) or (isinstance(old, str | int) and old == new)


def unchanged(old: Any, new: Any) -> float:
    """How many of their first items two lists share. Other values share ALL or NOTHING."""
    if old is new:
        return ALL
    if type(old) is type(new) is range and (old.start, old.step) == (new.start, new.step):
        return ALL if old.stop == new.stop else min(len(old), len(new))
    if not (type(old) is type(new) is list):
        return ALL if same(old, new) else NOTHING
    for place in itertools.compress(itertools.count(), map(operator.is_not, old, new)):
        if not same(old[place], new[place]):
            return place
    return ALL if len(old) == len(new) else min(len(old), len(new))


class DataCheck:
    """Tells whether a value can never change, as an iterator or a namespace could."""

    def __init__(self) -> None:
        self._passed: dict[int, object] = {}  # by id; holding a dict keeps its id from reuse

    def is_data(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(self.is_data(item) for item in value if id(item) not in self._passed)
        if not isinstance(value, dict):
            return isinstance(value, str | int | float | Undefined | None)
        if self.is_data([*value, *value.values()]):
            self._passed[id(value)] = value
        return id(value) in self._passed
