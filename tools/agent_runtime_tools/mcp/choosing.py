"""Decides which of a server's tools the model is offered."""

import difflib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from agent_runtime import UsageError
from agent_runtime.support.options import suggestion
from agent_runtime_tools.mcp.config import Settings

_LIKELY_TYPO = 0.8


class Choice:
    """A server's patterns, which match a tool's own name or its name with the prefix."""

    def __init__(self, settings: Settings) -> None:
        config = settings.config
        # Always a prefix, so that adding a server never renames another's tools.
        self.prefix = f"{settings.name}__" if config.prefix is None else config.prefix
        self._settings = settings
        self._include = ["*"] if config.include_tools is None else config.include_tools
        self._exclude = config.exclude_tools
        if isinstance(config.cacheable, list):
            self._cacheable = config.cacheable
        else:
            self._cacheable = ["*"] if config.cacheable else []

    def offers(self, tool: str) -> bool:
        return self._matches(tool, self._include) and not self.forbids(tool)

    def forbids(self, tool: str) -> bool:
        is_allowed = self._settings.restrictions.allows_tool(self._settings.name, tool)
        return self._matches(tool, self._exclude) or not is_allowed

    def may_cache(self, tool: str) -> bool:
        return self._matches(tool, self._cacheable)

    def check(self, tools: Sequence[str]) -> None:
        """Refuses a pattern that does not do what it was written for."""
        for pattern in self._idle([*self._include, *self._cacheable], tools):
            raise UsageError(f"{pattern!r} matches none of its tools. {suggestion(pattern, tools)}")
        # A name that is like no tool's may be that of a tool which the server has dropped.
        offered = {tool.lower(): tool for tool in tools if self.offers(tool)}
        for pattern in self._idle(self._exclude, tools):
            if near := difflib.get_close_matches(pattern.lower(), offered, 1, _LIKELY_TYPO):
                raise UsageError(
                    f"it has no tool {pattern!r} to exclude. Did you mean {offered[near[0]]!r}?"
                )

    def _idle(self, patterns: Iterable[str], tools: Sequence[str]) -> list[str]:
        return [
            pattern
            for pattern in patterns
            if pattern != "*" and not any(self._matches(tool, [pattern]) for tool in tools)
        ]

    def _matches(self, tool: str, patterns: Iterable[str]) -> bool:
        return any(
            fnmatchcase(tool, pattern) or self._matches_with_prefix(tool, pattern)
            for pattern in patterns
        )

    def _matches_with_prefix(self, tool: str, pattern: str) -> bool:
        return pattern.startswith(self.prefix) and fnmatchcase(self.prefix + tool, pattern)
