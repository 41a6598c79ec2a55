"""The public names: each is there, and each is shown in the docs."""

import importlib
import re

import pytest

from tests.support.paths import ROOT

# What the last release showed. A name leaves only with an upgrade step in CHANGELOG.md.
RELEASED = {
    "agent_runtime": """
        Agent AgentRuntimeError BatchStopped CallDelta Config ContextOverflowError Episode Event
        FatalError Finished Image Message MessageAdded Model ModelError ParameterWarning Params
        PreparedRequest Progress ReasoningDelta Restarted RetryableError Run Score ScriptedModel
        StoreError Text TextDelta Timing Tokens Tool ToolCache ToolCall ToolContext ToolError
        ToolSpec Turn Usage UsageError fork_run fork_run_sync load_tools run_batch run_batch_sync
        score_run score_run_sync tool
    """,
    "agent_runtime.dialects": "ChatTemplate Dialect get_dialect parse_reply register_dialect",
    "agent_runtime.scorers": """
        Judge calls choice exact expect f1 gaia includes math numeric ordered_calls regex
    """,
    "agent_runtime.evals": "Comparison Estimate Report compare report",
    "agent_runtime.training": "ImportResult export_run import_run",
}


@pytest.mark.parametrize("name", RELEASED)
def test_every_released_name_is_still_there(name):
    package = importlib.import_module(name)
    assert set(RELEASED[name].split()) - set(package.__all__) == set()
    assert [public for public in package.__all__ if not hasattr(package, public)] == []


@pytest.mark.parametrize("name", RELEASED)
def test_every_public_name_is_documented(name):
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text())}
    assert set(importlib.import_module(name).__all__) - words == set()
