"""Lets type checkers see a function's keywords, where a dataclass of options declares them."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Function(Protocol[P, R]):
    def __call__(self, run: Any = None, *args: P.args, **options: P.kwargs) -> R: ...


class _Decorator(Protocol[P]):
    def __call__(self, function: Callable[..., R]) -> _Function[P, R]: ...


def with_keywords_of(options: Callable[P, object]) -> _Decorator[P]:
    """As in runs/signatures.py, but for a function whose first argument can be left out."""

    def unchanged(function: Callable[..., R]) -> _Function[P, R]:
        return function

    return unchanged
