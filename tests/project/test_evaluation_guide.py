"""Follows docs/guides/evaluation.md with the installed command."""

import math
import os
import re
import shlex
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.support.command import COMMAND, command, start
from tests.support.fake_server import chat
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def reply(body):
    """Without a calculator, it rounds large products."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return chat(f"Answer: {last['content']}")
    expression = last["content"].removeprefix("What is ").rstrip("?")
    if body.get("tools"):
        return chat(calls=[("calculator", {"expression": expression})])
    numbers = [int(number) for number in re.findall(r"\d+", expression)]
    if "+" in expression:
        return chat(f"Answer: {sum(numbers)}")
    product = math.prod(numbers)
    return chat(f"Answer: {round(product, -2) if product > 10_000 else product}")


def check_viewer(line, folder):
    with start(*shlex.split(line)[1:], "--port", 0, cwd=folder, stderr=subprocess.STDOUT) as viewer:
        try:
            address = re.search(r"http://127\.0\.0\.1:\S+", viewer.stdout.readline())[0]
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            )
            with opener.open(address) as page:
                assert b"<html" in page.read()
        finally:
            viewer.terminate()


def test_the_guide_gives_the_output_that_it_shows(server, tmp_path):
    server.replies = [reply]
    guide = (ROOT / "docs/guides/evaluation.md").read_text()
    environment = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE):
        if language == "toml":
            own_server = f'"m"\nbase_url = "{server.url}"'
            (tmp_path / "agent.toml").write_text(re.sub('"openai:.*"', own_server, text))
        elif language == "text":
            assert text in printed
        elif text.startswith("agent-runtime view"):
            check_viewer(text, tmp_path)
        elif not text.startswith("pip "):
            ran = subprocess.run(
                ["bash", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            printed = ran.stdout + ran.stderr
            assert ran.returncode == 0, printed
    assert command("report", "runs/plain", "--fail-under", 0.9, cwd=tmp_path).returncode == 1
