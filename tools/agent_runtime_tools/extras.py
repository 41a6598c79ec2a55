"""Checks for optional dependencies."""

import importlib.util

from agent_runtime import import_extra


def check_installed(*modules: str) -> None:
    """Only looks for these modules of the `research` extra, as importing them takes seconds."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            import_extra(module, "research")
