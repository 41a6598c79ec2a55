"""Installs the project as a user would, and uses it outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from tests.conftest import unavailable
from tests.support.command import lines
from tests.support.fake_server import chat
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow  # no model, but as slow, and it too needs the network

IMPORT_ALL = """
import importlib, importlib.metadata, importlib.resources, sys
distribution = importlib.metadata.distribution("agent-runtime")
assert "MIT License" in distribution.read_text("licenses/LICENSE")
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
    environment["PATH"] = f"{tmp_path / 'venv/bin'}{os.pathsep}{environment['PATH']}"

    def run(*command, status=0):
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran

    return run


def test_an_install_from_git_works_without_extras(run, tmp_path, server):
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    run(sys.executable, "-m", "venv", "venv")
    run(
        "python",
        "-m",
        "pip",
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        f"git+{ROOT.as_uri()}",
    )
    run("python", "-c", IMPORT_ALL)
    run("agent-runtime", "rnu", status=2)  # to suggest a command, it imports them all

    server.replies = [chat(calls=[("calculator", {"expression": "6 * 7"})]), chat("It is 42.")]
    ran = run(
        "agent-runtime",
        "run",
        "6 * 7?",
        "--model",
        "vllm:m",
        "--base-url",
        server.url,
        "--tools",
        "calculator",
    )
    assert (
        ran.stdout == "It is 42.\n" and server.requests[1].body["messages"][-1]["content"] == "42"
    )

    (line,) = run(
        "agent-runtime", "run", "Hello", "--model", "local", "--quiet", status=2
    ).stderr.splitlines()
    assert "pip install" in line and "[local]" in line


def reply(body):
    """It calls its one kind of tool, and answers with the result."""
    last, tool = body["messages"][-1], body["tools"][0]["function"]["name"]
    if last["role"] == "tool":
        return chat(last["content"])
    arguments = {
        "calculator": {"expression": last["content"].removeprefix("What is ").rstrip("?")},
        "stock": {"product": "kettle"},
        "search": {"query": last["content"]},
    }
    return chat(calls=[(tool, arguments[tool])])


JOBS = """
mkdir notes; echo "The ferry leaves at 07:40." > notes/ferry.md
agent-runtime run "When does the ferry leave?" --config agent.toml --corpus notes
printf 'question,answer\\nWhat is 89 * 76?,6764\\nWhat is 7 * 6?,41\\n' > tasks.csv
agent-runtime batch tasks.csv --out run --config agent.toml --tools calculator --score math
agent-runtime export run --format tokens --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct \\
    --min-score 1 --out train.jsonl
"""


def test_the_first_steps_work_from_the_wheel_with_the_newest_dependencies(run, tmp_path, server):
    """Without the constraints, which hold some packages back, as a user gets them."""
    uv = (sys.executable, "-m", "uv")
    run(*uv, "venv", "--python", sys.executable, "venv")
    run(*uv, "build", "--wheel", "--out-dir", ".", ROOT)
    (wheel,) = tmp_path.glob("agent_runtime-*.whl")
    run(*uv, "pip", "install", "--python", "venv", f"{wheel}[research,train,evals]")
    run("python", "-c", IMPORT_ALL)

    server.replies = [reply]
    page = (ROOT / "docs/getting-started.md").read_text()
    config, *commands = re.findall(r"^```(?:toml|sh)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "agent.toml").write_text(config.replace("http://localhost:8000/v1", server.url))
    assert [run("bash", "-ec", block).stdout for block in commands] == ["699678\n", "12\n"]

    assert "07:40" in run("bash", "-ec", JOBS).stdout
    (row,) = lines((tmp_path / "train.jsonl").read_text())
    assert 0 < row["labels"].count(-100) < len(row["input_ids"])
