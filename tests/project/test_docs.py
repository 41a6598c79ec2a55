"""Runs the code in the docs, each page in one namespace and an empty folder."""

import ast
import inspect
import itertools
import re
import shlex
from pathlib import Path

import pytest

from agent_runtime import dialects
from agent_runtime.cli import app
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore::agent_runtime.ParameterWarning")
async def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # A dialect that a page registers must not outlive it.
    monkeypatch.setattr(dialects, "_DIALECTS", dict(dialects._DIALECTS))
    monkeypatch.setattr(dialects.markers, "_registered", dict(dialects.markers._registered))
    namespace = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "toml" and (named := re.match(r"# (\S+\.toml)\n", text)):
            Path(named[1]).write_text(text)
        elif language == "python":
            result = eval(
                compile(text, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace
            )
            if inspect.isawaitable(result):
                await result
    assert len(namespace) > 2


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {name}#{anchor}"
            )


def test_every_documented_command_parses():
    pages = [page for page in PAGES if page.parent.name != "reference"]  # it shows only usage
    pages += [*(ROOT / "examples").rglob("*.md"), *(ROOT / "examples").rglob("*.toml")]
    text = re.sub(r"\\\n#?", " ", "\n".join(page.read_text() for page in pages))
    commands = re.findall(r"^(?:# +)?agent-runtime (.*)", text, re.MULTILINE)
    assert len(commands) > 50
    for command in commands:
        words = itertools.takewhile(
            lambda word: word not in (">", ">>", "|", "&"), shlex.split(command, comments=True)
        )
        app.parse_args(list(words), print_error=False, exit_on_error=False)
