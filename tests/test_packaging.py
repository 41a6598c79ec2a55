"""Installs the project as a user would, and uses it outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import unavailable
from fake_server import chat

pytestmark = pytest.mark.slow  # no model, but as slow, and it too needs the network

ROOT = Path(__file__).parent.parent
IMPORT_ALL = """
import importlib, importlib.metadata, importlib.resources, sys
assert "MIT License" in importlib.metadata.distribution("agent-runtime").read_text("licenses/LICENSE")
for name in ("agent_runtime", "agent_runtime_tools"):
    package = importlib.import_module(name)
    assert package.__file__.startswith(sys.prefix), package.__file__
    assert importlib.resources.files(name).joinpath("py.typed").is_file()
assert importlib.resources.files("agent_runtime").joinpath("viewer/static/index.html").is_file()
for name in importlib.import_module("agent_runtime").__all__:
    getattr(sys.modules["agent_runtime"], name)
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, status=0):
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran

    return run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(source, run, tmp_path, server):
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/agent-runtime"
    run(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("agent_runtime-*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        unavailable("this is not a git checkout")
    run(python, "-m", "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", package)
    run(python, "-c", IMPORT_ALL)

    server.replies = [chat(calls=[("calculator", {"expression": "6 * 7"})]), chat("It is 42.")]
    ran = run(command, "run", "6 * 7?", "--model", "vllm:m", "--base-url", server.url, "--tools", "calculator")
    assert ran.stdout == "It is 42.\n" and server.requests[1].body["messages"][-1]["content"] == "42"

    (line,) = run(command, "run", "Hello", "--model", "local", "--quiet", status=2).stderr.splitlines()
    assert "pip install" in line and "[local]" in line
